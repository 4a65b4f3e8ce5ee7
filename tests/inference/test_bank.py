"""The engine against statsmodels, dense Gaussians, quadrature and simulation."""

import jax
import numpy as np
import numpyro.distributions as dist
import pytest
from oracles import conditioned, observations
from scipy import special, stats
from statsmodels.tsa.statespace.structural import UnobservedComponents

import jts
from jts import blocks as b
from jts.blocks import binding
from jts.blocks.base import Units
from jts.blocks.priors import quantiles
from jts.inference import bank, importance
from jts.kernels.lattice import lattice
from jts.kernels.precision import eagerly

KNOWN = (
    b.RandomWalk(loc=b.AR1(coefficient=0.8, scale=0.2), scale=0.5, initial=b.Normal(3, 2))
    + b.Seasonal(5.5, scale=2, drift=0.4, decay=0.5)
    + b.Noise(0.7)
)


def ragged(rows):
    return jts.TimeSeries.from_dict(
        {f"s{i:04}": dict(enumerate(row)) for i, row in enumerate(rows)}
    )


def walk(rng, steps, level=0.5):
    return np.cumsum(level * rng.normal(size=steps)) + rng.normal(size=steps)


@pytest.mark.slow
def test_uneven_lengths_and_gaps_are_exact():
    rng = np.random.default_rng(0)
    rows = [3 + walk(rng, steps) for steps in (1, 9, 31, 32, 33, 70, 70, 70, 64)]
    rows[5][[3, 30, 31, 32, 33, 60]] = rows[6][[3, 68, 69]] = rows[8][[3, 30, 31, 32, 33, 60]] = (
        np.nan
    )
    fit = jts.fit(ragged(rows), KNOWN, allow_negative=True)
    draws = jts.forecast(fit, 40, draws=20_000).draws
    for i, y in enumerate(rows):
        mean, covariance = observations(b.state_space(KNOWN), len(y) + 40)
        seen = np.flatnonzero(~np.isnan(y))
        marginal = stats.multivariate_normal(mean[seen], covariance[np.ix_(seen, seen)])
        assert fit.log_evidence[i] == pytest.approx(marginal.logpdf(y[seen]), abs=1e-8)
        mean, covariance = conditioned(mean, covariance, seen, y[seen])
        mean, covariance = mean[-40:], covariance[-40:, -40:]
        scale = np.sqrt(np.diag(covariance))
        assert abs((draws[:, i].mean(axis=0) - mean) / scale).max() < 0.005
        assert abs((np.cov(draws[:, i].T) - covariance) / np.outer(scale, scale)).max() < 0.08
        plain = jts.kalman.filter(b.state_space(KNOWN), y)
        np.testing.assert_allclose(fit.fitted().values[i, : len(y)], plain.mean, atol=1e-8)


def test_many_series_with_gaps_of_their_own_are_exact():
    rng = np.random.default_rng(0)
    rows = [3 + walk(rng, steps) for steps in rng.choice([30, 70], 300)]
    for y in rows[10:]:
        y[1 + rng.choice(28, 4)] = np.nan
    fit = jts.fit(ragged(rows), KNOWN, allow_negative=True)
    found, ahead = fit.fitted().values, jts.forecast(fit, 1, draws=4096).draws[..., 0]
    space = b.state_space(KNOWN)
    for i, y in enumerate(rows):
        plain = jts.kalman.filter(space, np.append(y, np.nan))
        means, variances = np.asarray(plain.mean), np.asarray(plain.variance)
        np.testing.assert_allclose(found[i, : len(y)], means[:-1], atol=1e-8)
        assert ahead[:, i].mean() == pytest.approx(means[-1], abs=0.01)
        assert ahead[:, i].var() == pytest.approx(variances[-1], rel=0.15)


def test_an_open_level_is_statsmodels_exact_diffuse_start():
    y = 1000 + walk(np.random.default_rng(1), 90)
    y[[4, 5, 50]] = np.nan
    peer = UnobservedComponents(y, level="local level", autoregressive=1, use_exact_diffuse=True)
    peer.ssm.tolerance = 0
    expected = peer.smooth([0.49, 0.25, 0.81, 0.6])
    model = b.RandomWalk(scale=0.5) + b.AR1(coefficient=0.6, scale=0.9) + b.Noise(0.7)
    fit = jts.fit(jts.TimeSeries.from_array(y), model)
    assert fit.log_evidence[0] == pytest.approx(expected.llf_obs[1:].sum(), abs=1e-8)
    np.testing.assert_allclose(jts.forecast(fit, 5).mean[0], expected.forecast(5), atol=1e-8)


def scale_free_evidence(y, ratios):
    """log p(y[1:] | y[0]) of a local level for each ratio, with p(σ²) = 1/σ², from differences."""
    half = (len(y) - 1) / 2
    angles = np.pi * np.arange(1, len(y)) / len(y)
    rotated = np.sqrt(2 / len(y)) * np.sin(np.outer(np.arange(1, len(y)), angles)).T @ np.diff(y)
    variances = ratios[:, None] ** 2 + 2 - 2 * np.cos(angles)
    squares = (rotated**2 / variances).sum(axis=1)
    return (
        special.gammaln(half) - half * np.log(np.pi * squares) - np.log(variances).sum(axis=1) / 2
    )


@pytest.mark.parametrize("steps", [30, 2000])
def test_evidence_agrees_with_quadrature(steps):
    y = walk(np.random.default_rng(2), steps)
    ratios = b.LogUniform(0.003, 30).icdf((np.arange(4000) + 0.5) / 4000)
    expected = special.logsumexp(scale_free_evidence(y, ratios)) - np.log(4000)
    fit = jts.fit(jts.TimeSeries.from_array(y), b.RandomWalk())
    assert fit.log_evidence[0] == pytest.approx(expected, abs=0.05)


def test_transforms_are_compared_in_the_datas_units():
    y = np.exp(3 + 0.1 * walk(np.random.default_rng(3), 50))
    series, model = jts.TimeSeries.from_array(y), b.RandomWalk(scale=b.Relative(0.5))
    evidence = {
        "none": scale_free_evidence(y, np.array([0.5]))[0],
        "sqrt": scale_free_evidence(y**0.5, np.array([0.5]))[0] - np.log(2 * y[1:] ** 0.5).sum(),
        "log": scale_free_evidence(np.log(y), np.array([0.5]))[0] - np.log(y[1:]).sum(),
    }
    fit = jts.fit(series, b.Transformed(model, list(evidence)))
    assert fit.log_evidence[0] == pytest.approx(
        special.logsumexp(list(evidence.values())) - np.log(3), abs=1e-8
    )


@pytest.mark.slow
def test_refinement_rescues_collapsed_weights_without_bias():
    """Both scales are free, so the posterior is a small spot in a square."""
    y = walk(np.random.default_rng(4), 2000)
    prior = b.LogUniform(0.01, 100)
    grid = np.exp(np.linspace(-1.2, 0.4, 161))
    angles = np.pi * np.arange(1, 2000) / 2000
    rotated = np.sqrt(2 / 2000) * np.sin(np.outer(np.arange(1, 2000), angles)).T @ np.diff(y)
    logs = [
        stats.norm.logpdf(
            rotated, 0, np.sqrt(grid[:, None] ** 2 + noise**2 * (2 - 2 * np.cos(angles)))
        ).sum(axis=1)
        for noise in grid
    ]
    expected = special.logsumexp(logs) + 2 * np.log(0.01 / np.log(1e4))

    series, model = jts.TimeSeries.from_array(y), b.RandomWalk(scale=prior) + b.Noise(prior)
    coarse, refined = jts.fit(series, model, method=jts.Bank(refine=False)), jts.fit(series, model)
    assert coarse.diagnostics().effective_size[0] < 2
    assert "few candidates" in coarse.summary().notes[0]
    assert refined.diagnostics().effective_size[0] >= bank.WANTED
    assert refined.log_evidence[0] == pytest.approx(expected, abs=0.15)


@pytest.mark.slow
def test_numpyro_priors_serve_like_ours():
    series = jts.TimeSeries.from_array(walk(np.random.default_rng(5), 40))
    ours = b.RandomWalk(scale=b.Uniform(0.1, 2), initial=b.Normal(1, 3)) + b.Noise(1)
    theirs = b.RandomWalk(scale=dist.Uniform(0.1, 2), initial=dist.Normal(1, 3)) + b.Noise(1)
    assert jts.fit(series, theirs).log_evidence == pytest.approx(
        jts.fit(series, ours).log_evidence, abs=1e-5
    )


@pytest.mark.slow
def test_an_omitted_scale_is_learned_beside_one_in_the_datas_units():
    y = 100 * walk(np.random.default_rng(6), 600, level=0.1)
    fit = jts.fit(jts.TimeSeries.from_array(y), b.RandomWalk(scale=10))
    assert jts.forecast(fit, 1, draws=4096).draws.std() == pytest.approx(105, rel=0.1)


@pytest.mark.slow
def test_the_learned_scale_can_be_far_below_the_level():
    y = 1000 + np.random.default_rng(6).normal(0, 0.1, 100)
    fit = jts.fit(jts.TimeSeries.from_array(y), b.Intercept(b.Normal(1000, 10)))
    assert jts.forecast(fit, 1, draws=4096).draws.std() == pytest.approx(y.std(), rel=0.08)


@pytest.mark.parametrize(
    ("prior", "truth"),
    [
        (dist.Gamma(2.0, 4.0), stats.gamma(2, scale=0.25)),
        (dist.Beta(2.0, 5.0), stats.beta(2, 5)),
        (dist.StudentT(4.0), stats.t(4)),
    ],
)
def test_priors_that_lack_an_inverse_cdf_are_inverted(prior, truth):
    shares = np.array([0.001, 0.3, 0.999])
    with eagerly():
        np.testing.assert_allclose(quantiles(prior, shares), truth.ppf(shares), rtol=1e-6)


@pytest.mark.parametrize("automatic", [False, True])
@pytest.mark.slow
def test_intervals_cover_at_their_rates(automatic):
    """Each series' parameters are drawn from the prior, at a scale of its own."""
    model = b.RandomWalk(loc=b.AR1()) + b.Seasonal(4)
    y = jts.simulate(model, 54, draws=1000).series.values
    y = y * np.exp(np.random.default_rng(7).normal(size=(len(y), 1)))
    history = y[:, :48].copy()
    history[:300, [7, 8, 20, 46]] = np.nan
    given = {"season": 4} if automatic else {"model": model}
    fit = jts.fit(jts.TimeSeries.from_array(history), allow_negative=True, **given)
    low95, low80, high80, high95 = jts.forecast(fit, 6).quantiles([0.025, 0.1, 0.9, 0.975])
    y, slack = y[:, 48:], 1 + automatic
    assert np.mean((low80 <= y) & (y <= high80)) == pytest.approx(0.80, abs=0.025 * slack)
    assert np.mean((low95 <= y) & (y <= high95)) == pytest.approx(0.95, abs=0.015 * slack)


def test_each_series_of_a_table_gets_its_own_calibrated_posterior():
    """Simulation-based calibration, under priors in the data's units."""
    prior = b.LogUniform(0.01, 100)
    model = b.RandomWalk(scale=prior) + b.Noise(prior)
    drawn = jts.simulate(model, 100, draws=400)
    fit = jts.fit(drawn.series, model)
    found = fit.parameters([0.05, 0.95])
    for name, own in found.groupby("parameter"):
        truth = drawn.parameters[name].to_numpy()
        assert 0.86 <= np.mean((own["q0.05"] < truth) & (truth < own["q0.95"])) <= 0.94
    alone = jts.fit(drawn.series.take([7]), model, key=jax.random.key(1))
    assert 0 < abs(alone.log_evidence[0] - fit.log_evidence[7]) < 0.2


def test_a_given_model_is_not_kept_from_going_negative_unless_asked():
    series, model = jts.TimeSeries.from_array([3.0, 2, 1, 0.5]), "RandomWalk(scale=2) + Noise(0)"
    assert jts.forecast(jts.fit(series, model), 9).mean[0] == pytest.approx([0.5] * 9)
    assert jts.forecast(jts.fit(series, model, allow_negative=False), 9).draws.min() == 0


@pytest.mark.slow
def test_pooling_teaches_a_short_series_what_its_panel_is_like():
    rng = np.random.default_rng(8)
    zigzag = [5.0, 9, 4, 8, 3, 7, 6, 10]
    series = ragged([zigzag, *(np.cumsum(rng.normal(size=(600, 60)), axis=1))])
    pooled, alone = (
        jts.forecast(jts.fit(series, b.RandomWalk(), method=m), 1).mean[0, 0]
        for m in (jts.Bank(pooling=150), None)
    )
    assert alone < 7.5  # by itself it looks like noise around 6.5
    assert pooled > 8  # among random walks it stays nearer its last value


def test_thinning_keeps_the_points_in_demand_and_the_total_mass():
    demand = np.random.default_rng(9).exponential(size=1000) ** 4
    with eagerly():
        kept, chances = jax.device_get(importance.thinned(demand, 200))
    assert len(set(kept)) > 190 and set(np.argsort(demand)[-20:]) <= set(kept)
    assert np.sum(demand[kept] / chances) == pytest.approx(demand.sum(), rel=0.01)


def test_the_lattice_integrates_better_than_random_points():
    points = lattice(256, 12)
    np.testing.assert_allclose(
        np.sort(points, axis=0).T, np.tile(np.arange(0.5, 256) / 256, (12, 1))
    )
    correlations = np.corrcoef(points.T)[np.triu_indices(12, 1)]
    assert np.sqrt(np.mean(correlations**2)) < 0.6 / np.sqrt(256)


def test_binding_scales_relative_values_only():
    model = b.RandomWalk(scale=b.Relative(2)) + b.Noise(3)
    walk, noise = binding.bind(model, None, Units(10)).model.parts
    assert (walk.scale, noise.scale) == (20, 3)


@pytest.mark.slow
def test_a_crowd_keeps_few_candidates_and_much_the_same_forecast(monkeypatch):
    monkeypatch.setattr("jts.inference.bank.PILOT", 8)
    y = 100 + np.random.default_rng(0).normal(size=(40, 41)).cumsum(axis=1)
    series = jts.TimeSeries.from_array(y)
    usual = jts.forecast(jts.fit(series), 3).quantiles()
    monkeypatch.setattr("jts.inference.bank.CROWD", 30)
    monkeypatch.setattr("jts.inference.bank.LENDERS", 32)
    fit = jts.update(jts.fit(series.window(stop=40)), series.window(40))
    assert fit.parts[0].posterior.found.particles.log_weights.shape == (40, 8)
    assert np.mean(abs(jts.forecast(fit, 3).quantiles() - usual) / (usual[2] - usual[0])) < 0.06
