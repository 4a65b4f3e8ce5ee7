"""Factors and mixed frequencies, against statsmodels and dense Gaussians."""

import numpy as np
import pandas as pd
import pytest
import statsmodels.api as sm
from scipy import stats

import jts
from jts import blocks as b
from jts.core import Panel, log_likelihood

LOADINGS, SDS = np.array([1.0, -0.5, 2.0, 0.3]), np.array([0.5, 1.0, 0.7, 1.5])


def ragged(steps=60):
    y = np.random.default_rng(0).normal(size=(4, steps))
    y[0, -3:], y[2, :10], y[:, 20] = np.nan, np.nan, np.nan
    return y


def factor(rng, steps, coefficient=0.8):
    path = [rng.normal() / np.sqrt(1 - coefficient**2)]
    for _ in range(steps - 1):
        path.append(coefficient * path[-1] + rng.normal())
    return np.array(path)


@pytest.mark.parametrize("own", [0, 1])
def test_the_likelihood_is_that_of_statsmodels(own):
    y, memories = ragged(), np.array([0.3, -0.2, 0.5, 0.0])
    peer = sm.tsa.DynamicFactor(y.T, k_factors=1, factor_order=2, error_order=own, tolerance=0)
    expected = peer.loglike(np.r_[LOADINGS, SDS**2, 0.5, 0.2, memories[: 4 * own]])
    noise = b.AR1(coefficient=memories, scale=SDS) + b.Noise(0) if own else b.Noise(SDS)
    model = b.Zero() + b.Factor(b.ARMA(2, 0, (0.5, 0.2)), LOADINGS) + noise
    assert log_likelihood(model, Panel(y)).item() == pytest.approx(expected, abs=1e-6)


def test_quarters_and_correlated_noise_have_the_likelihood_of_a_dense_gaussian():
    y, steps = ragged(30), np.arange(30)
    y[3, steps % 3 < 2] = np.nan
    covariance = np.kron(np.outer(LOADINGS, LOADINGS), 0.8 ** abs(steps[:, None] - steps) / 0.36)
    covariance += np.kron(np.outer(SDS, SDS) + np.diag(SDS**2), np.eye(30))
    sums = np.eye(120)
    sums[90:] += np.eye(120, k=-1)[90:] + np.eye(120, k=-2)[90:]
    sums = sums[seen := ~np.isnan(y.ravel())]
    dense = stats.multivariate_normal(sums @ np.full(120, 0.4), sums @ covariance @ sums.T)
    model = b.Intercept(0.4) + b.Factor(b.AR1(coefficient=0.8), LOADINGS) + b.Factor(b.Noise(), SDS)
    model += b.Noise(SDS) + b.MixedFrequency(3)
    assert log_likelihood(model, Panel(y)).item() == pytest.approx(
        dense.logpdf(y.ravel()[seen]), abs=1e-6
    )


@pytest.mark.slow
def test_a_quarter_is_nowcast_from_months_in_any_units():
    rng, months = np.random.default_rng(2), pd.date_range("2005-01-01", periods=180, freq="MS")
    common, sizes = factor(rng, 180), {"orders": 1.0, "jobs": -300.0, "sales": 0.02, "output": 50.0}
    monthly = pd.DataFrame(
        {n: 100 * abs(s) + s * (common + 0.4 * rng.normal(size=180)) for n, s in sizes.items()},
        months,
    )
    table = monthly.assign(output=monthly["output"].resample("QS").sum())
    truth = np.array([table["output"].iloc[-3], table["jobs"].iloc[-1]])
    table.iloc[-3, 3], table.iloc[-1, 1] = np.nan, np.nan
    long = (
        table.rename_axis(index="month", columns="name")
        .stack()
        .dropna()
        .rename("value")
        .reset_index()
    )
    fit = jts.fit(long, "Factor(AR1()) + MixedFrequency(3)")
    assert (fit.status == "ok").all()
    found = fit.parameters().query("parameter == 'Factor.loading'").set_index("name")["mean"]
    np.testing.assert_allclose(
        found[list(sizes)] / found["orders"], list(sizes.values()), rtol=0.12
    )
    now = jts.nowcast(fit, [0.01, 0.99]).set_index("name").loc[["output", "jobs"]]
    assert (now["month"] == months[-1]).all()
    assert ((now["q0.01"] < truth) & (truth < now["q0.99"])).all()
    assert ((now["q0.99"] - now["q0.01"]) < 2 * table[["output", "jobs"]].std()).all()
    parts = jts.decompose(fit).to_frame(series=["output"]).query("component == 'noise'")
    assert parts["mean"].abs().max() < 150
    draws = jts.forecast(fit, 1).draws[:, :, 0]
    order = list(fit.series.keys["name"])
    assert np.corrcoef(draws.T)[order.index("orders"), order.index("jobs")] < -0.75
    assert draws[:, order.index("output")].mean() == pytest.approx(5000 + 40 * common[-1], abs=30)


@pytest.mark.slow
def test_a_factor_is_simulated_and_wins_the_comparison():
    model = "Factor(AR1(coefficient=0.8), loading=Uniform(1, 2)) + Noise(0.5)"
    series = jts.simulate(model, 60, draws=3).series
    assert np.corrcoef(series.values).min() > 0.8
    found = jts.compare(series, ["AR1()", "Factor(AR1())"])
    assert (found.probabilities[:, 1] > 0.999).all()


@pytest.mark.slow
def test_series_with_states_of_their_own_share_correlated_noise(tmp_path):
    rng = np.random.default_rng(0)
    y = (
        0.1 * rng.normal(size=(3, 100)).cumsum(axis=1)
        + rng.normal(size=100)
        + 0.5 * rng.normal(size=(3, 100))
    )
    fit = jts.fit(jts.TimeSeries.from_array(y), b.RandomWalk() + b.CorrelatedNoise())
    jts.save(fit, tmp_path / "fit.jts")
    draws = jts.forecast(jts.load(tmp_path / "fit.jts"), 1).draws[..., 0]
    assert np.corrcoef(draws.T)[0, 1:] == pytest.approx(0.75, abs=0.12)
