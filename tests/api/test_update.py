"""Updates against refits, and outliers."""

import numpy as np
import pandas as pd
import pytest

import jts

pytestmark = pytest.mark.usefixtures("released")
MONTHS = pd.date_range("2018-01", periods=72, freq="MS")
SEASON = 1 + 0.2 * np.sin(np.arange(72) * np.pi / 6)


def sales(count=3, seed=0):
    rng = np.random.default_rng(seed)
    levels = np.cumsum(0.01 * rng.normal(size=(count, 72)), axis=1)
    return 100 * SEASON * np.exp(levels + 0.02 * rng.normal(size=levels.shape))


def monthly(values, names=None):
    return jts.TimeSeries.from_array(values, MONTHS[: np.shape(values)[-1]], names=names)


@pytest.mark.slow
def test_appending_equals_a_refit_with_or_without_regressors():
    values, x = sales(), pd.DataFrame({"time": MONTHS, "x": np.cos(np.arange(72.0))})
    values[0, 64] = values[2, 66:] = np.nan
    model = "RandomWalk(AR1(0, 0.5, 0.3), 1) + Seasonal(12, 10, 1, 1) + Noise(2)"
    for more in ({}, {"regressors": x, "effects": {"x": jts.Effect(jts.blocks.Normal(0, 1))}}):
        refit, fit = (jts.fit(monthly(values[:, :n]), model, **more) for n in (68, 62))
        for part in (slice(62, 63), slice(63, 68)):
            fit = jts.update(fit, monthly(values)[part])
        assert fit.series.equals(refit.series)
        np.testing.assert_allclose(fit.log_evidence, refit.log_evidence, atol=1e-7)
        np.testing.assert_allclose(*(jts.forecast(f, 4).draws for f in (fit, refit)), rtol=1e-7)


def test_the_automatic_models_update_is_a_refit_with_the_same_candidates():
    values, x = sales(1), pd.DataFrame({"time": MONTHS, "x": np.cos(np.arange(72.0))})
    values += 5 * x.x.to_numpy()
    options = {"regressors": x, "method": jts.Bank(32, False, trust=10, foresight=0.5, memory=40)}
    refit, fit = (jts.fit(monthly(values[:, :n]), **options) for n in (66, 62))
    later = jts.update(fit, monthly(values)[62:66])
    assert later.parts[0].weighed == fit.parts[0].weighed != refit.parts[0].weighed
    np.testing.assert_allclose(later.log_evidence, refit.log_evidence, atol=1e-3)
    np.testing.assert_allclose(*(jts.forecast(f, 4).draws for f in (later, refit)), rtol=1e-4)


@pytest.mark.slow
def test_appending_moves_the_weights_as_a_refit_would():
    values = 50 + np.cumsum(np.random.default_rng(0).normal(size=42))
    values[30:] += 0.5 * (-1) ** np.arange(12)
    method = jts.Bank(kept=256)
    fit, refit = (jts.fit(monthly(values[:n]), "RandomWalk()", method=method) for n in (31, 34))
    fit = jts.update(fit, monthly(values)[31:34])
    assert fit.parts[0].weighed != fit.diagnostics().effective_size[0]
    assert fit.log_evidence == pytest.approx(refit.log_evidence, abs=0.2)
    np.testing.assert_allclose(
        *(jts.forecast(f, 2, draws=8192).quantiles() for f in (fit, refit)), atol=0.2
    )


@pytest.mark.slow
def test_a_large_panel_takes_repeats_revisions_newcomers_and_stops(notes):
    values, names = sales(150), [f"s{i}" for i in range(150)]
    fit = jts.fit(monthly(values[:, :62], names))
    before = jts.forecast(fit, 3, draws=64).draws
    again = jts.update(fit, monthly(values, names)[55:62])
    np.testing.assert_array_equal(jts.forecast(again, 3, draws=64).draws, before)
    assert "Revised" not in notes()

    new = monthly(values, names)[62:63].to_frame().query("series != 's1'")
    revised = monthly(2 * values[2], ["s2"])[:63].to_frame()
    newcomer = monthly(values[0], ["new"])[60:63].to_frame()
    later = jts.update(fit, pd.concat([new.query("series != 's2'"), revised, newcomer]))
    assert "Revised 62 past values: series=s2 at 2018-01-01" in notes()
    result = jts.forecast(later, 3, draws=256)
    assert result.times[3] == MONTHS[62] and result.times[0] == MONTHS[63]
    np.testing.assert_allclose(
        result.mean[[2, 3, -1]], values[[2, 3, 0], 63:66] * [[2], [1], [1]], rtol=0.12
    )
    assert np.isin(later.parts[0].weighed, fit.parts[0].weighed).mean() > 0.9
    np.testing.assert_array_equal(jts.forecast(fit, 3, draws=64).draws, before)


@pytest.mark.slow
def test_a_hierarchy_of_counts_grows_by_a_leaf_and_still_adds_up():
    values = np.random.default_rng(0).poisson(2, (4, 41))
    fit = jts.fit(monthly(values[:3, :39], list("abc")), hierarchy="series")
    fit = jts.update(fit, monthly(values[:3], list("abc"))[39:40])
    fit = jts.update(fit, monthly(values, list("abcd"))[40:])
    draws = jts.forecast(fit, 2, draws=64).draws
    assert draws.shape[1] == 5 and (draws[:, 0] == draws[:, 1:].sum(axis=1)).all()


@pytest.mark.parametrize(
    ("row", "message"),
    [
        ({"series": ["0"], "time": ["2023-01-15"], "value": [1]}, "falls between"),
        ({"series": ["0"], "time": ["2203-01-01"], "value": [1]}, "mistyped"),
        ({"time": ["2023-01-01"], "value": [1]}, "key columns"),
    ],
)
def test_bad_rows_are_named(row, message):
    with pytest.raises(jts.InputError, match=message):
        jts.update(jts.fit(monthly(sales()[:, :60])), row)


@pytest.mark.parametrize("place", [0, 30, 59])
def test_a_value_100_times_too_large_is_flagged_and_barely_matters(place):
    values = sales()[:, :60]
    clean = jts.forecast(jts.fit(monthly(values)), 12).quantiles()
    values[1, place] *= 100
    fits = [
        jts.fit(monthly(values)),
        jts.update(jts.fit(monthly(values[:, :59])), monthly(values)[59:]),
    ]
    for fit in fits:
        np.testing.assert_allclose(jts.forecast(fit, 12).quantiles(), clean, rtol=0.04)
        assert fit.anomalies()[["series", "time"]].values.tolist() == [["1", MONTHS[place]]]
    scores = fit.anomalies(flagged_only=False).query("~flagged").score
    assert scores.std() == pytest.approx(1, abs=0.15)


@pytest.mark.parametrize("factor", [0.6, 1.5, 4])
@pytest.mark.slow
def test_the_forecast_follows_a_lasting_shift_within_a_few_points(factor):
    values = sales(1)[0] * np.where(np.arange(72) < 56, 1, factor)
    fit = jts.fit(monthly(values[:56]))
    for month in range(56, 60):
        fit = jts.update(fit, monthly(values)[month : month + 1])
    np.testing.assert_allclose(
        jts.forecast(fit, 6).quantiles([0.5])[0, 0], values[60:66], rtol=0.12
    )


@pytest.mark.parametrize("place", [5, 20, 50])
@pytest.mark.slow
def test_an_outlier_does_not_hide_a_shift(place):
    values = sales(1)[0] * np.where(np.arange(72) < 40, 1, 3)
    clean = jts.forecast(jts.fit(monthly(values)), 3).quantiles()
    values[place] *= 6
    fit = jts.fit(monthly(values))
    assert MONTHS[place] in fit.anomalies().time.tolist()
    np.testing.assert_allclose(jts.forecast(fit, 3).quantiles(), clean, rtol=0.02)


@pytest.mark.slow
def test_an_outlier_among_small_counts_is_set_aside():
    values = np.random.default_rng(0).poisson(2, 60) * np.append(np.ones(59), 0) + np.append(
        np.zeros(59), 200
    )
    fit = jts.fit(monthly(values))
    assert jts.forecast(fit, 3).quantiles().max() <= 6 and fit.anomalies().time.tolist() == [
        MONTHS[59]
    ]


def test_results_show_text_as_text():
    fit = jts.fit(monthly(sales()[:, :60], ["<b>", "$a$", "\x1b[31m"]))
    for result in (fit, jts.forecast(fit, 2, draws=64)):
        assert "&lt;b&gt;" in result._repr_html_() and "\x1b" not in str(result)


def test_absent_zeros_never_replace_history_or_empty_cells():
    series = jts.TimeSeries.from_array(np.full((3, 10), 5.5) + np.arange(10) % 2, names=list("abc"))
    fit = jts.fit(series, "RandomWalk()")
    revision = {"series": ["a"], "time": [2], "value": [7.0]}
    assert jts.update(fit, revision, absent="zero").series.shape == series.shape
    new = {"series": list("aaba"), "time": [2, 11, 11, 14], "value": [7.0, 1.0, None, None]}
    values = jts.update(fit, new, absent="zero").series.values
    np.testing.assert_array_equal(values[:, 3:10], series.values[:, 3:])
    np.testing.assert_array_equal(values[:, 10:], [[0, 1], [0, np.nan], [0, 0]])


@pytest.mark.parametrize("which", [0, 1])
@pytest.mark.slow
def test_an_outlier_in_either_of_a_repeated_hour_is_set_aside(which):
    hours = pd.date_range("2023-10-20", periods=400, freq="h", tz="Europe/Berlin")
    y = (
        100
        + 10 * np.sin(hours.hour.to_numpy() * np.pi / 12)
        + np.random.default_rng(0).normal(size=400)
    )
    y[place := np.flatnonzero((hours.day == 29) & (hours.hour == 2))[which]] = 1
    found = jts.fit(jts.TimeSeries.from_array(y, hours), season=24).anomalies().query("set_aside")
    assert found["time"].tolist() == [hours[place]]


@pytest.mark.slow
def test_a_key_whose_accent_is_composed_differently_is_the_same_series():
    fit = jts.fit(
        jts.TimeSeries.from_array([[3.5, 4, 4, 6, 5, 7, 8, 7]], names=["K\u00f6ln"]), "RandomWalk()"
    )
    new = {"series": ["Ko\u0308ln"], "time": [8], "value": [9.0]}
    assert jts.update(fit, new).series.shape == (1, 9)


def test_local_times_that_begin_in_the_repeated_hour_are_refused_unless_they_say_which():
    hours = pd.date_range(end="2024-10-27 00:00", periods=30, freq="h", tz="UTC")
    series = jts.TimeSeries.from_array(sales(1)[0, :30], hours.tz_convert("Europe/Berlin"))
    fit = jts.fit(series, "RandomWalk()")
    with pytest.raises(jts.InputError, match="02:00:00, which came twice in Europe/Berlin"):
        jts.update(fit, {"time": ["2024-10-27 02:00", "2024-10-27 03:00"], "value": [91.0, 92.0]})
    last = series.values[0, -1]
    for times, values in (
        (["2024-10-27 02:00+01:00", "2024-10-27 03:00+01:00"], [91.0, 92.0]),
        (["2024-10-27 02:00", "2024-10-27 02:00", "2024-10-27 03:00"], [last, 91.0, 92.0]),
    ):
        updated = jts.update(fit, {"time": times, "value": values})
        assert updated.series.values[0, -3:].tolist() == [last, 91, 92]


def test_new_rows_may_spell_their_columns_in_another_case():
    fit = jts.fit(monthly(sales(2)[:, :60], ["a", "b"]), "RandomWalk()")
    rows = {"Series": ["b", "a"], "TIME": ["2023-01"] * 2, "Value": [91.0, 92.0]}
    assert jts.update(fit, rows).series.values[:, -1].tolist() == [92, 91]
