import jax
import numpy as np
import numpyro.distributions as dist
import pytest
from scipy import stats

import jts
from jts import sequential

pytestmark = pytest.mark.usefixtures("released")
KEY = jax.random.key(0)
PRIOR = {"w": dist.Normal(np.zeros(2), 2.0)}


def regression(theta, x):
    return dist.Normal(x @ theta["w"], 0.3)


def stream(steps=60, seed=0):
    rng = np.random.default_rng(seed)
    x = np.column_stack([np.ones(steps), rng.normal(2, 1, steps)])
    return x @ [1, -0.5] + 0.3 * rng.normal(size=steps), x


def posterior(y, x, weights=1.0):
    covariance = np.linalg.inv((x.T * weights) @ x / 0.09 + np.eye(2) / 4)
    return covariance @ (x.T * weights) @ y / 0.09, covariance


def evidence(y, x):
    return stats.multivariate_normal(cov=4 * x @ x.T + 0.09 * np.eye(len(y))).logpdf(y)


def assert_posterior(state, mean, covariance):
    white = (state.parameters["w"] - mean) @ np.linalg.inv(np.linalg.cholesky(covariance)).T
    np.testing.assert_allclose(state.weights @ white, 0, atol=0.2)
    np.testing.assert_allclose((white.T * state.weights) @ white, np.eye(2), atol=0.25)


@pytest.mark.parametrize(
    "name", ["MH", *(pytest.param(n, marks=pytest.mark.slow) for n in ("Nested", "HMC", "NUTS"))]
)
def test_posterior_evidence_and_forecasts_match_the_closed_form(name):
    y, x = stream()
    learner = sequential.Learner(regression, PRIOR, method=getattr(sequential, name)())
    state, trace = learner.scan(KEY, y, x)
    assert_posterior(state, *posterior(y, x))
    assert state.log_evidence == pytest.approx(
        evidence(y, x), abs=0.15 if name == "Nested" else 0.5
    )
    assert 2 < state.updates < 20 and not state.failures
    mean, covariance = posterior(y[:-1], x[:-1])
    law = stats.norm(x[-1] @ mean, np.sqrt(0.09 + x[-1] @ covariance @ x[-1]))
    assert trace.point[-1] == pytest.approx(law.mean(), abs=0.01)
    np.testing.assert_allclose(trace.quantiles[-1], law.ppf([0.1, 0.5, 0.9]), atol=0.06)
    assert trace.steps.log_predictive[-1] == pytest.approx(law.logpdf(y[-1]), abs=0.05)


@pytest.fixture(scope="module")
def quick():
    return sequential.Learner(regression, PRIOR, method=sequential.MH())


@pytest.mark.slow
def test_steps_equal_the_scan_and_missing_values_are_skipped(quick):
    y, x = stream(12)
    y[0] = x[5, 1] = np.nan
    state = quick.start(KEY, x=x[0], window=12)
    points = []
    for observed, covariates in zip(y, x, strict=True):
        points.append(quick.predict(state, covariates).point)
        state, _ = quick.update(state, observed, covariates)
    scanned, trace = quick.scan(KEY, y, x)
    np.testing.assert_allclose(points, trace.point)
    np.testing.assert_allclose(state.cube, scanned.cube)
    assert state.seen == 10
    assert_posterior(state, *posterior(np.delete(y, [0, 5]), np.delete(x, [0, 5], axis=0)))


def test_a_window_unlearns_what_leaves_it(quick):
    y, x = stream()
    y[:30] += 3
    state, _ = quick.scan(quick.start(KEY, x=x[0], window=20), y, x)
    assert_posterior(state, *posterior(y[-20:], x[-20:]))


@pytest.mark.slow
def test_forgetting_discounts_the_past_and_follows_a_shift():
    y, x = stream(150)
    y[100:] += 2
    y[140] = np.nan
    state, _ = sequential.Learner(regression, PRIOR, forgetting=0.9, method=sequential.MH()).scan(
        KEY, y, x
    )
    assert_posterior(
        state, *posterior(np.nan_to_num(y), x, 0.9 ** np.arange(150)[::-1] * ~np.isnan(y))
    )


@pytest.mark.slow
def test_streams_are_mapped_in_float32():
    counts = np.random.default_rng(0).poisson([[1], [5], [30]], (3, 40))
    learner = sequential.Learner(
        lambda theta, _: dist.Poisson(theta["rate"]), {"rate": dist.Gamma(2.0, 0.2)}
    )
    states, traces = jax.vmap(learner.scan)(jax.random.split(KEY, 3), counts)
    means = (states.weights * states.parameters["rate"]).sum(axis=1)
    np.testing.assert_allclose(means, (2 + counts.sum(axis=1)) / 40.2, rtol=0.03)
    before = np.cumsum(counts, axis=1) - counts
    exact = stats.nbinom.logpmf(counts, 2 + before, 1 - 1 / (1.2 + np.arange(40))).sum(axis=1)
    np.testing.assert_allclose(states.log_evidence, exact, atol=0.2)
    np.testing.assert_allclose(traces.point[:, -1], means, atol=0.7)


def test_the_papers_scheme_loses_the_correlation():
    y, x = stream()
    state, _ = sequential.Learner(regression, PRIOR, method=sequential.Marginals()).scan(KEY, y, x)
    assert state.updates == 60 and abs(np.corrcoef(state.parameters["w"].T)[0, 1]) < 0.15
    assert state.parameters["w"].mean(axis=0) @ [1, 2] == pytest.approx(0, abs=0.3)


@pytest.mark.parametrize("method", [sequential.Nested(), sequential.MH()])
@pytest.mark.slow
def test_an_impossible_observation_is_reported_and_left_out(method, notes):
    learner = sequential.Learner(
        lambda top, _: dist.Uniform(0, top[0], validate_args=True),
        lambda u: 1 + u,
        1,
        method=method,
    )
    state, trace = learner.scan(KEY, [0.5, 7.0, 1.5])
    assert trace.steps.failed.tolist() == [False, True, False] and "unexplained" in notes()
    assert state.seen == 2 and state.parameters[state.weights > 0].min() > 1.5


def test_bad_input_is_named(quick):
    with pytest.raises(jts.InputError, match="Give a window"):
        quick.start(KEY)
    with pytest.raises(jts.InputError, match="same length"):
        quick.scan(KEY, np.ones(3), np.ones((4, 2)))
    with pytest.raises(jts.InputError, match="started for"):
        quick.update(quick.start(KEY, window=5), 1.0, [1.0, 2.0])
    with pytest.raises(jts.InputError, match="with floats"):
        quick.update(quick.start(KEY, x=[0, 0], window=5), 1.0, [1.5, 2.0])


def test_the_density_estimate_equals_scipys():
    values = np.random.default_rng(0).lognormal(2, 0.5, 500)
    density, logs = jts.likelihoods.Density(values), np.log(values)
    reference = stats.gaussian_kde(logs, density.bandwidth / logs.std(ddof=1))
    x = np.array([3.0, 8, 20])
    np.testing.assert_allclose(density.pdf(x), reference(np.log(x)) / x, rtol=0.005)
    np.testing.assert_allclose(density.ppf(density.cdf(x)), x, rtol=1e-4)


@pytest.mark.parametrize(
    "law", [stats.fisk(3, scale=10), stats.lognorm(0.6, scale=10), stats.gamma(2, scale=5)]
)
def test_the_generating_family_ranks_first_or_second(law):
    table = jts.likelihoods.rank(law.rvs(5000, random_state=0), tolerance=0.3)
    assert law.dist.name in table.index[:2] and table.score.iloc[0] > 80 > table.score["expon"]


@pytest.mark.slow
@jax.numpy_rank_promotion("allow")  # NumPyro's Categorical needs it
def test_a_narrow_prior_with_no_quantiles_and_observations_that_are_categories():
    counts = np.array([300.0, 100, 50])
    learner = sequential.Learner(
        lambda theta, _: dist.Categorical(theta["p"]),
        {"p": dist.Dirichlet(counts)},
        method=sequential.MH(),
    )
    state, trace = learner.scan(KEY, np.full(30, 2))
    exact = np.log((50 + np.arange(30)) / (450 + np.arange(30)))
    np.testing.assert_allclose(trace.steps.log_predictive, exact, atol=0.03)
    assert not state.failures


@pytest.mark.slow
def test_a_bound_is_learned_from_a_surprise_and_unlearned_with_it():
    def law(top, _):
        return dist.Uniform(0, top[0], validate_args=True)

    learner = sequential.Learner(law, lambda u: 10 * u, 1)
    y = np.r_[np.ones(9), 5, np.ones(14)]
    state, trace = learner.scan(learner.start(KEY, window=8), y)
    exact = np.log((5.0**-7 - 1e-7) / 7 / ((1 - 1e-6) / 6))
    assert trace.steps.log_predictive[9] == pytest.approx(exact, abs=0.15)
    assert state.weights @ state.parameters[:, 0] == pytest.approx(7 / 6, abs=0.05)
