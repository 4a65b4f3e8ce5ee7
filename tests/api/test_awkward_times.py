"""Times that trip forecasters up, under the default settings."""

import numpy as np
import pandas as pd
import pytest

import jts


def frame(times, period=12, seed=0):
    noise = np.random.default_rng(seed).normal(0, 0.3, len(times))
    return pd.DataFrame(
        {"when": times, "y": 50 + 10 * np.sin(2 * np.pi * np.arange(len(times)) / period) + noise}
    )


def forecast(table, horizon=12, **options):
    return jts.forecast(jts.fit(jts.TimeSeries.from_frame(table, **options)), horizon).to_frame()


MONTHLY = frame(pd.date_range("2018-01", periods=72, freq="MS"))


@pytest.mark.slow
def test_absent_rows_and_empty_values_are_both_missing_and_keep_the_phase():
    history, holes = MONTHLY[:60], [13, 14, 15, 30, 41, 58]
    absent = forecast(history.drop(holes))
    pd.testing.assert_frame_equal(absent, forecast(history.assign(y=history.y.drop(holes))))
    np.testing.assert_allclose(absent["mean"], MONTHLY.y[60:], atol=1.2)


@pytest.mark.slow
def test_a_series_is_forecast_from_its_last_row_even_if_empty():
    result = forecast(MONTHLY[:60].assign(y=MONTHLY.y[2:57]))
    assert result.when.tolist() == MONTHLY.when[60:].tolist()
    np.testing.assert_allclose(result["mean"], MONTHLY.y[60:], atol=1.2)


def test_a_sales_export_is_ambiguous_until_told():
    rng = np.random.default_rng(0)
    days = pd.date_range("2024-01-01", periods=100)
    sales = pd.DataFrame(
        {"day": days.repeat(2), "item": ["a", "b"] * 100, "n": rng.poisson(0.7, 200)}
    )
    sales.loc[[0, 1, 198], "n"], sales.loc[199, "n"] = 1, 0
    export = sales[sales.n > 0]
    with pytest.raises(jts.InputError, match=r"--absent zero.*--absent missing"):
        jts.TimeSeries.from_frame(export)
    assert jts.TimeSeries.from_frame(export, absent="zero").equals(jts.TimeSeries.from_frame(sales))
    assert np.nanmin(jts.TimeSeries.from_frame(export, absent="missing").values) == 1


@pytest.mark.parametrize(
    "times",
    [
        pd.date_range("2019-01", periods=72, freq="MS"),
        pd.date_range("2018-03", periods=72, freq="ME"),
        pd.date_range("2019-01", periods=72, freq="MS") + pd.Timedelta(days=14, hours=9),
        pd.DatetimeIndex([pd.Timestamp("2018-03-30") + pd.DateOffset(months=n) for n in range(72)]),
        pd.date_range("2019-01", periods=72, freq="BME"),
        pd.date_range("2000-03", periods=72, freq="QE"),
        pd.date_range("1950-07", periods=72, freq="YS-JUL"),
        pd.date_range("2024-01-03", periods=72, freq="B"),
        pd.date_range("2024-01-05", periods=72, freq="4W-FRI"),
        pd.date_range("2024-01-27", periods=72, freq="D", tz="Europe/Berlin"),
        pd.Index(np.arange(1900, 2260, 5)),
    ],
    ids=lambda times: f"{times[1]}",
)
def test_future_times_keep_the_calendar(times):
    fit = jts.fit(jts.TimeSeries.from_frame(pd.DataFrame({"t": times[:60], "y": 1.0})))
    assert jts.forecast(fit, 12).times.tolist() == times[60:].tolist()


def test_a_last_row_in_an_unfinished_month_does_not_move_the_anchor():
    times = pd.date_range("2021-01", periods=30, freq="ME").append(pd.to_datetime(["2023-07-14"]))
    fit = jts.fit(jts.TimeSeries.from_frame(pd.Series(1.0, times)))
    assert jts.forecast(fit, 1).times[0] == pd.Timestamp("2023-08-31")


@pytest.mark.slow
def test_three_years_of_weeks_have_a_season_of_52_18():
    weeks = frame(pd.date_range("2020-01-05", periods=157 + 52, freq="W"), period=365.2425 / 7)
    fit = jts.fit(jts.TimeSeries.from_frame(weeks[:157]))
    assert "season of 52.18" in fit.summary().components[0]
    np.testing.assert_allclose(jts.forecast(fit, 52).mean[0], weeks.y[157:], atol=1.5)


@pytest.mark.parametrize("start", ["2024-03-22", "2024-10-18", "2024-10-17"])
@pytest.mark.slow
def test_the_daily_pattern_follows_the_clock_across_daylight_saving(start):
    """The change falls late in the history, or in the last case within the horizon."""
    hours = pd.date_range(start, periods=232 + 48, freq="h", tz="Europe/Berlin")
    y = 20 + 10.0 * (hours.hour == 8) + np.random.default_rng(0).normal(0, 0.2, len(hours))
    history = pd.DataFrame({"when": hours, "y": y})[:232]
    both = pd.concat([history.assign(site="a"), history[5:].assign(site="b")])
    result = forecast(both, 48)
    assert result.when.tolist() == hours[232:].tolist() * 2
    assert str(result.when.dt.tz) == "Europe/Berlin"
    np.testing.assert_allclose(result["mean"], np.tile(y[232:], 2), atol=1)

    local = both.assign(when=both.when.dt.tz_localize(None))
    pd.testing.assert_frame_equal(forecast(local, 48, timezone="Europe/Berlin"), result)


def test_a_mistyped_year_is_named():
    table = MONTHLY.assign(when=MONTHLY.when.astype(str))
    table.loc[40, "when"] = "2204-05-01"
    with pytest.raises(jts.InputError, match=r"2204-05-01 \(row 40\) lies far"):
        jts.TimeSeries.from_frame(table)


def test_a_stray_time_is_named():
    table = MONTHLY[:30].assign(when=pd.date_range("2024-01-01", periods=30, freq="h"))
    table.loc[7, "when"] += pd.Timedelta(minutes=7)
    with pytest.raises(jts.InputError, match=r"07:07:00.*steps of 1 hour"):
        forecast(table)


def test_rows_in_any_order_give_the_same_forecast():
    table = pd.concat([frame(MONTHLY.when[n:60], seed=n).assign(shop=f"s{n}") for n in range(3)])
    pd.testing.assert_frame_equal(
        forecast(table.sample(frac=1, random_state=0)), forecast(table), check_exact=True
    )


def test_two_rows_for_one_key_and_time_are_refused_or_combined():
    table = pd.DataFrame({"shop": "Leeds", "t": [1, 2, 3, 2], "y": [1.0, 2, 3, 6]})
    with pytest.raises(jts.InputError, match=r"2 rows for shop=Leeds at 2 \(rows 1 and 3\)"):
        jts.TimeSeries.from_frame(table)
    for how, expected in {"sum": 8, "mean": 4, "last": 6}.items():
        assert jts.TimeSeries.from_frame(table, duplicates=how).values.tolist() == [
            [1, expected, 3]
        ]


@pytest.mark.slow
def test_gaps_cost_little_accuracy_and_leave_the_evidence_defined():
    model = "RandomWalk(scale=0.5) + Seasonal(4, 3.0, 0.1) + Noise(1.0)"
    values = 100 + jts.simulate(model, 64, draws=80).series.values
    gappy = np.where(np.random.default_rng(0).random(values.shape) < 0.1, np.nan, values)
    fits = [jts.fit(jts.TimeSeries.from_array(y[:, :60]), season=4) for y in (gappy, values)]
    losses = [jts.crps(jts.forecast(f, 4).draws, values[:, 60:]).mean() for f in fits]
    assert losses[0] == pytest.approx(losses[1], rel=0.06)
    assert np.isfinite(fits[0].log_evidence).all()
