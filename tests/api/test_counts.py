"""The automatic model on counts, and on series too short to show their season."""

import dataclasses

import numpy as np
import pandas as pd
import pytest
from scipy import stats

import jts


def test_intermittent_demand_gets_whole_calibrated_draws():
    rng = np.random.default_rng(0)
    rates = rng.lognormal(-0.7, 0.8, (400, 1)) * np.ones(42)
    y = rng.negative_binomial(1.5, 1.5 / (1.5 + rates)).astype(float)
    forecast = jts.forecast(jts.fit(jts.TimeSeries.from_array(y[:, :36])), 6, draws=256)
    draws, actual = forecast.draws, y[:, 36:]
    assert (draws % 1 == 0).all() and draws.min() == 0
    np.testing.assert_allclose(forecast.mean, draws.mean(axis=0))
    assert forecast.mean.mean() == pytest.approx(rates.mean(), rel=0.08)
    pit = (draws < actual).mean(axis=0) + rng.random(actual.shape) * (draws == actual).mean(axis=0)
    assert stats.kstest(pit.ravel(), "uniform").statistic < 0.035
    steps = draws - draws.mean(axis=0)
    assert 0 < np.sum(steps[..., 0] * steps[..., 5]) / np.sum(steps[..., 0] ** 2) < 0.3


@pytest.mark.slow
def test_a_product_that_has_stopped_selling_stays_near_zero():
    y = np.append(np.random.default_rng(0).poisson(6, 30), np.zeros(18))
    forecast = jts.forecast(jts.fit(jts.TimeSeries.from_array(y)), 6)
    assert forecast.mean.max() < 0.5 and not forecast.quantiles([0.5]).any()


@pytest.mark.parametrize("small", [False, True])
def test_three_values_and_a_new_key_get_their_groups_season(small):
    rng, months = np.random.default_rng(0), pd.date_range("2020-01", periods=48, freq="MS")
    wave = np.cos(2 * np.pi * np.arange(60) / 12)
    shapes = {"north": 1 + 0.6 * wave, "south": 1 + 0.3 * np.roll(wave, 3), "new": 1 + 0.3 * wave}
    frames = []
    for shop, region in enumerate(["north"] * 12 + ["south"] * 12 + ["new"]):
        mean = shapes[region][:48] * (2 if small else 100)
        y = rng.poisson(mean) if small else mean * rng.lognormal(0, 0.05, 48)
        frame = pd.DataFrame({"region": region, "shop": f"s{shop}", "month": months, "y": y})
        frames.append(frame.tail(3 if shop in (0, 12, 24) else 48))
    series = jts.TimeSeries.from_frame(pd.concat(frames), keys="region,shop")
    fit = jts.fit(series)
    mean = jts.forecast(fit, 12).mean
    for name in [("north", "s0"), ("south", "s12"), ("new", "s24")]:
        likeness = np.corrcoef(mean[series.names.index(name)], shapes[name[0]][48:])[0, 1]
        assert likeness > (0.55 if small else 0.8)
    if not small:
        assert fit.summary().components.str.contains("borrowed season").sum() == 3
        alone = jts.fit(series, method=dataclasses.replace(fit.method, pooling=np.inf))
        assert not alone.summary().components.str.contains("borrowed").any()


@pytest.mark.slow
def test_large_counts_with_a_few_zeros_keep_their_precision():
    rng = np.random.default_rng(0)
    closed = rng.poisson(1000 * np.tile([1, 1, 1, 1, 1.2, 1.5, 0], 10))
    launched = np.append(np.zeros(55), rng.poisson(1000, 15))
    fit = jts.fit(jts.TimeSeries.from_array([closed, launched]), season=7)
    assert set(fit.diagnostics().method) == {"bank"}
    np.testing.assert_allclose(jts.forecast(fit, 1).quantiles([0.5]), 1000, rtol=0.1)
