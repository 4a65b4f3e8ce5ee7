"""Bounds, and values that are excluded or censored."""

import jax
import numpy as np
import pandas as pd
import pytest
from scipy import stats

import jts
from jts.api.limits import Limits
from jts.kernels.families import NegativeBinomial, Signal, Value

pytestmark = pytest.mark.usefixtures("released")
DAYS = pd.date_range("2023-01-02", periods=350)


def long(values):
    names = np.repeat([f"s{row}" for row in range(len(values))], len(DAYS))
    return pd.DataFrame({"shop": names, "day": np.tile(DAYS, len(values)), "sold": values.ravel()})


@pytest.mark.slow
def test_demand_is_recovered_though_a_third_of_the_days_sold_out(tmp_path):
    rng, means = np.random.default_rng(0), np.array([[4], [25], [500]]).repeat(3, axis=0)
    demand = rng.poisson(means * rng.gamma(16, 1 / 16, (9, 350)))
    stock = np.round(
        np.quantile(demand, 0.74, axis=1)[:, None] * rng.uniform(0.8, 1.2, demand.shape)
    )
    data, out = long(np.minimum(demand, stock)), (demand >= stock).ravel()
    assert 0.3 < out.mean() < 0.38 and data.sold.mean() < 0.95 * demand.mean()
    old = (data.day < DAYS[-5]).to_numpy()
    jts.save(jts.fit(data[old], censored=data[old & out]), tmp_path / "fit.jts")
    fit = jts.update(jts.load(tmp_path / "fit.jts"), data[~old], censored=data[~old & out])
    ratios = jts.forecast(fit, 14).mean.mean(axis=1) / demand.mean(axis=1)
    np.testing.assert_allclose(ratios.reshape(3, 3).mean(axis=1), 1, atol=0.05)


@pytest.mark.parametrize(("mean", "least"), [(0.7, 2), (5, 7), (40, 35), (40, 60)])
def test_a_censored_count_has_the_probability_of_its_tail(mean, least):
    one = jax.numpy.ones(1)
    family, signal = (
        NegativeBinomial(0 * one, 0.1 * one, 0 * one),
        Signal(np.log(mean) * one, 0 * one, one),
    )
    local = family.local(Value(0.0, 0.0, least * one, one, True), signal)
    law = stats.nbinom(10, 10 / (10 + mean))
    assert np.exp(local.log_likelihood[0]) == pytest.approx(law.sf(least - 1), rel=0.02)
    expected = law.expect(lb=least, conditional=True)
    assert np.exp(local.error[0]) * (mean + 0.5) - 0.5 == pytest.approx(expected, rel=0.02)


@pytest.mark.slow
def test_excluded_values_teach_nothing_in_a_hierarchy_either():
    values = 100 + np.random.default_rng(0).normal(size=(2, 350)).cumsum(axis=1)
    data, span = long(values), {"shop": "s1", "start": "2023-11", "end": "2023-11"}
    inside = (data.shop == "s1") & (data.day.dt.month == 11)
    fits = [
        jts.fit(
            data.assign(sold=data.sold.mask(inside, wrong)),
            "RandomWalk()",
            hierarchy="shop",
            exclude=span,
        )
        for wrong in (0, 5000)
    ]
    np.testing.assert_array_equal(*(jts.forecast(fit, 3).draws for fit in fits))
    assert fits[1].series.values.max() > 5000


@pytest.mark.slow
def test_bounds_hold_and_one_that_decides_a_forecast_is_named(notes):
    falling = jts.TimeSeries.from_array(np.linspace(60, 13, 30) + np.resize([0.5, -0.5], 30))
    fit = jts.fit(falling, "GlobalTrend()", bounds=(10, 100))
    forecast = jts.forecast(fit, 12)
    assert forecast.draws.min() == 10 and "not forecast below 10" in fit.summary().notes[0]
    assert forecast.to_frame()["q0.5"].iloc[-1] == 10 and "the bound at 10 decides" in notes()
    with pytest.raises(jts.InputError, match="leave out 6 values, such as 60"):
        jts.fit(falling, bounds=(None, 51))


def test_only_shares_and_piles_get_a_cap():
    rng, t = np.random.default_rng(0), np.arange(120)
    rows = {
        "full": np.minimum(rng.normal(75, 10, 120).round(), 80),
        "counts": rng.poisson(0.4, 120),
        "plateau": np.minimum(t, 90),
        "noise": rng.normal(50, 5, 120).round(),
    }
    wide = pd.DataFrame({"time": t, **rows, "share": [f"{x}%" for x in rows["noise"]]})
    series = jts.TimeSeries.from_frame(wide, time="time", keys=[])
    caps = dict(zip(series.names, Limits().ends(series, True, 0)[:, 1], strict=True))
    assert caps == dict.fromkeys(rows, np.inf) | {"full": 80, "share": 100}
