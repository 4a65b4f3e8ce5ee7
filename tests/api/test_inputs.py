"""Regressors and holidays."""

import numpy as np
import pandas as pd
import pytest
from scipy import signal, special, stats

import jts
from jts import blocks as b

pytestmark = pytest.mark.usefixtures("released")
RNG = np.random.default_rng(0)
X = RNG.normal(size=46)
TABLE = pd.DataFrame({"time": range(46), "x": X, "y": 20 + 2 * X + RNG.normal(size=46)})
PAST, NEXT = TABLE[:40], TABLE[40:].drop(columns="y")
SERIES = jts.TimeSeries.from_frame(PAST.drop(columns="x"))
KNOWN = "Intercept() + Noise(1)"


@pytest.mark.slow
def test_a_prior_combines_with_the_data_and_carries_into_the_forecast():
    fit = jts.fit(
        SERIES, "Intercept()", regressors=PAST, effects={"x": jts.Effect(b.Normal(1, 0.15))}
    )
    # With the level flat and p(σ) ∝ 1/σ, the likelihood of the slope is its sum of squares^(−39/2).
    slopes, x, y = np.linspace(0, 3, 601), X[:40] - X[:40].mean(), PAST.y - PAST.y.mean()
    squares = np.sum((y.to_numpy() - slopes[:, None] * x) ** 2, axis=1)
    weights = special.softmax(-39 / 2 * np.log(squares) - (slopes - 1) ** 2 / 2 / 0.15**2)
    slope = weights @ slopes
    variance = weights @ (slopes - slope) ** 2
    found = fit.coefficients().iloc[0]
    assert found["mean"] == pytest.approx(slope, abs=0.02)
    assert found["sd"] == pytest.approx(variance**0.5, rel=0.08)
    forecast = jts.forecast(fit, 2, draws=8192, future=NEXT.assign(x=30.0))
    assert forecast.mean[0, 1] == pytest.approx(
        PAST.y.mean() + slope * (30 - X[:40].mean()), abs=0.5
    )
    assert forecast.draws[:, 0, 1].std() == pytest.approx(
        (900 * variance + weights @ squares / 37) ** 0.5, rel=0.1
    )


@pytest.mark.slow
def test_a_sign_truncates_the_coefficient():
    flat = jts.Effect(b.Normal(0, 1e3), sign=-1)
    fit = jts.fit(SERIES, "Intercept()", regressors=PAST.assign(x=X[6:]), effects={"x": flat})
    line = stats.linregress(X[6:], PAST.y)
    expected = stats.truncnorm.mean(-np.inf, -line.slope / line.stderr, line.slope, line.stderr)
    found = fit.coefficients([0.999]).iloc[0]
    assert found["q0.999"] < 0 and found["mean"] == pytest.approx(expected, rel=0.12)


@pytest.mark.slow
def test_scenarios_differ_by_the_effect_alone():
    fit = jts.fit(SERIES, "RandomWalk() + Seasonal(4)", regressors=PAST)
    assert fit.coefficients().baseline[0] == pytest.approx(X[:39].mean())
    raised = NEXT.assign(x=NEXT.x + (NEXT.time == 44))
    base, other = (jts.forecast(fit, 6, future=table).mean[0] for table in (NEXT, raised))
    np.testing.assert_allclose(other - base, [0, 0, 0, 0, 2, 0], atol=0.3)
    np.testing.assert_allclose(np.delete(other, 4), np.delete(base, 4))
    assert "x" in set(jts.decompose(fit, draws=8).to_frame().component)
    with pytest.raises(jts.InputError, match="x has no value at 44 and 45"):
        jts.forecast(fit, 6, future=NEXT[:4])


@pytest.mark.slow
def test_a_drifting_coefficient_ends_where_the_data_do():
    y = 5 + np.linspace(0, 4, 120) * (x := RNG.normal(size=120)) + 0.3 * RNG.normal(size=120)
    table = pd.DataFrame({"time": range(120), "x": x})
    fit = jts.fit(
        jts.TimeSeries.from_array(y),
        "Intercept()",
        regressors=table,
        effects={"x": jts.Effect(drift=True)},
    )
    assert fit.coefficients()["mean"][0] == pytest.approx(4, abs=0.6)


@pytest.mark.slow
def test_weak_regressors_are_named_and_pooling_carries_them(notes):
    rng, frames = np.random.default_rng(1), []
    for shop in range(8):
        promo = (rng.random(42) < 0.25) * (shop > 0)
        y = 50 * (shop + 1) * np.exp(0.4 * promo + 0.03 * rng.normal(size=42))
        frames.append(pd.DataFrame({"shop": f"s{shop}", "time": range(42), "promo": promo, "y": y}))
    table = pd.concat(frames).assign(
        tax=1.0, promo=lambda t: 1.0 * t.promo, twin=lambda t: 2 * t.promo
    )
    series = jts.TimeSeries.from_frame(table, value="y", keys="shop")
    jts.fit(series, "Intercept()", regressors=table)
    assert "tax: constant" in notes() and "promo and twin: collinear" in notes()

    fit = jts.fit(series, regressors=table[["shop", "time", "promo"]], hierarchy="shop")
    future = pd.DataFrame({"time": [42, 43], "promo": [0.0, 1.0]})
    mean = jts.forecast(fit, 2, future=future).mean
    np.testing.assert_allclose(mean[1:, 1] / mean[1:, 0], np.exp(0.4), rtol=0.15)
    np.testing.assert_allclose(mean[0], mean[1:].sum(axis=0))


@pytest.mark.parametrize(
    "step", [*(pytest.param(s, marks=pytest.mark.slow) for s in ("D", "ME")), "W-MON"]
)
def test_a_holiday_acts_on_the_period_that_holds_it(step):
    easters = pd.date_range("2016", periods=9, freq=pd.offsets.Easter())
    times = pd.date_range("2016", "2024-06", freq=step)
    periods = times.to_period({"D": "D", "W-MON": "W", "ME": "M"}[step])
    holds = periods.isin(easters.to_period(periods.freq))
    y = 10 + 5 * holds + 0.1 * np.random.default_rng(0).normal(size=len(times))
    split = times.searchsorted(pd.Timestamp("2024"))
    series = jts.TimeSeries.from_array(y[:split], times[:split])
    fit = jts.fit(
        series, "Intercept()", holidays=pd.DataFrame({"holiday": "Easter", "date": easters})
    )
    np.testing.assert_allclose(
        jts.forecast(fit, len(y) - split, draws=64).mean[0], y[split:], atol=0.5
    )


@pytest.mark.parametrize("days", [[45296, 45308], ["45296", "45308"]])
def test_a_holidays_date_may_be_a_spreadsheets_count_of_days(days):
    table = jts.Holidays(pd.DataFrame({"holiday": "Sale", "date": days})).source
    assert table.date.astype(str).tolist() == ["2024-01-05", "2024-01-17"]


@pytest.mark.slow
def test_a_countrys_holidays_have_names_and_windows():
    days = pd.date_range("2021", "2023-12-20")
    y = 10 - 4 * (days.strftime("%m-%d") == "12-24") + 0.1 * RNG.normal(size=len(days))
    fit = jts.fit(jts.TimeSeries.from_array(y, days), "Intercept()", holidays=jts.Holidays("DE", 1))
    assert "Christmas Day -1" in set(fit.coefficients().regressor)
    np.testing.assert_allclose(jts.forecast(fit, 5).mean[0], [10, 10, 10, 6, 10], atol=0.3)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"holidays": "XX"}, "no country"),
        ({"holidays": "DE"}, "need dates"),
        ({"regressors": PAST[:9]}, "x has no value at 9, 10"),
        ({"regressors": PAST, "effects": {"z": jts.Effect()}}, "z: effects"),
        ({"model": "Regression('x')"}, "regressor x, which is not given"),
    ],
)
def test_bad_inputs_are_named(options, message):
    with pytest.raises(jts.InputError, match=message):
        jts.fit(SERIES, **options)


@pytest.mark.slow
def test_within_a_day_an_effect_builds_up_and_its_coefficient_is_the_lasting_one():
    rng, hours = np.random.default_rng(0), pd.date_range("2024-01", periods=500, freq="h")
    heat = 20 + signal.lfilter([1], [1, -0.95], rng.normal(size=500))
    felt = pd.Series(heat).ewm(alpha=1 - np.exp(-1 / 3)).mean().to_numpy()
    y = 100 + 2 * felt + 0.2 * rng.normal(size=500)
    series = jts.TimeSeries.from_array(y[:450], hours[:450])
    fit = jts.fit(series, season=24, regressors={"time": hours, "heat": heat})
    assert fit.coefficients()["mean"].tolist() == pytest.approx([2], abs=0.15)
    assert abs(jts.forecast(fit, 50).mean[0] - y[450:]).mean() < 0.4


@pytest.fixture(scope="module")
def shops():
    rng = np.random.default_rng(0)
    table = pd.MultiIndex.from_product([list("abc"), range(48)], names=["shop", "time"]).to_frame(
        False
    )
    table["price"] = 10 + rng.normal(size=len(table))
    return table.assign(y=200 - 8 * (table["price"] - 10) + rng.normal(size=len(table)))


@pytest.mark.slow
def test_a_leaf_that_joins_later_does_not_move_its_parents_regressor(shops):
    newcomer = pd.DataFrame({"shop": "new", "time": [46, 47], "price": 30.0, "y": 5.0})
    table = pd.concat([shops, newcomer])
    series = jts.TimeSeries.from_frame(table, time="time", value="y", keys="shop")
    rows = jts.backtest(series, 3, 1, regressors=table, hierarchy="shop").rows
    assert abs(rows["mean"] / rows["actual"] - 1).max() < 0.03


@pytest.mark.slow
def test_a_series_that_stopped_blocks_no_forecast_of_the_others(shops, notes):
    table = shops.query("shop != 'a' or time < 44")
    series = jts.TimeSeries.from_frame(table, time="time", value="y", keys="shop")
    assert jts.backtest(series, 3, 2, regressors=table).scores()["MASE"].item() < 0.3
    plan = {"shop": ["b", "c"], "time": [48, 48], "price": [10.0, 12.0]}
    mean = jts.forecast(jts.fit(series, regressors=table), 1, future=plan).mean[:, 0]
    np.testing.assert_allclose(mean[1:], [200, 184], atol=2)
    assert "have stopped" in notes()


@pytest.mark.slow
def test_an_effect_that_a_sign_denies_becomes_noise(shops):
    series = jts.TimeSeries.from_frame(
        shops.query("time < 40"), time="time", value="y", keys="shop"
    )
    fit = jts.fit(series, regressors=shops, effects={"price": jts.Effect(sign=1)})
    low, high = jts.forecast(fit, 8).quantiles([0.025, 0.975])
    actual = shops.query("time >= 40")["y"].to_numpy().reshape(3, 8)
    assert ((low < actual) & (actual < high)).mean() > 0.85


@pytest.mark.slow
def test_a_flags_component_is_measured_from_zero_though_it_is_on_in_the_first_row():
    promo = 1.0 * (np.arange(40) % 5 == 0)
    series = SERIES.with_values(PAST.y.to_numpy()[None] - 2 * X[:40] + 10 * promo)
    fit = jts.fit(series, "RandomWalk()", regressors={"time": range(40), "promo": promo})
    found = jts.decompose(fit, draws=64).to_frame().query("component == 'promo'")["mean"]
    np.testing.assert_allclose(found, 10 * promo, atol=1)


def test_a_coefficients_prior_is_in_the_evidence():
    for sd in (1.0, 0.001):
        model = f"Intercept(Normal(20, 3)) + Regression('x', prior=Normal(0, {sd})) + Noise(1)"
        x = X[:40]
        exact = stats.multivariate_normal(np.full(40, 20), 9 + sd**2 * np.outer(x, x) + np.eye(40))
        found = jts.fit(SERIES, model, regressors=PAST).log_evidence[0]
        assert found == pytest.approx(exact.logpdf(PAST.y), abs=1e-6)
