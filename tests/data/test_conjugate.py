import json

import jax
import jax.numpy as jnp
import numpy as np
import pandas as pd
import pytest
import statsmodels.api as sm
from scipy import integrate, special, stats

import jts
from jts import conjugate as c

RNG = np.random.default_rng(0)
N = 12
DESIGN = np.column_stack([np.ones(N), RNG.normal(size=N)])
PAIRS = RNG.normal(size=(N, 2)) @ [[1, 0.5], [0, 1]] + DESIGN[:, 1:]
SCALE, PRECISION = np.array([[6.0, 1], [1, 7]]), np.array([[2.0, 0.5], [0.5, 3]])
WIDE = RNG.normal(size=(N, 7))
CASES = {
    "bernoulli": (c.BetaBernoulli(2.0, 3.0), (RNG.random(N) < 0.6) * 1.0, None),
    "poisson": (c.GammaPoisson(2.0, 0.5), RNG.poisson(3, N) * 1.0, None),
    "normal": (c.NormalInverseGamma(0.5, 2.0, 3.0, 2.0), PAIRS[:, 0], None),
    "wishart": (c.NormalInverseWishart(np.array([0.2, 0]), 2.0, 7.0, SCALE), PAIRS, None),
    "regression": (c.Regression(np.array([0, 0.5]), PRECISION, 6.0, 5.0), PAIRS[:, 0], DESIGN),
    "outputs": (c.Regression(np.array([[0, 0], [0.5, 1]]), PRECISION, 7.0, SCALE), PAIRS, DESIGN),
    "seven inputs": (c.Regression(np.zeros(7), np.eye(7), 6.0, 5.0), PAIRS[:, 0], WIDE),
}
every_case = pytest.mark.parametrize(("prior", "x", "at"), CASES.values(), ids=CASES)


def part(at, where):
    return None if at is None else at[where]


def assert_same(left, right, rtol=1e-9):
    for one, other in zip(jax.tree.leaves(left), jax.tree.leaves(right), strict=True):
        np.testing.assert_allclose(one, other, rtol=rtol, atol=rtol * np.abs(other).max())


@pytest.mark.parametrize(
    ("name", "density", "likelihood", "high", "variance"),
    [
        ("bernoulli", stats.beta(2, 3), stats.bernoulli, 1, lambda p: p * (1 - p)),
        ("poisson", stats.gamma(2, scale=2), stats.poisson, 30, lambda rate: rate),
    ],
)
def test_count_families_agree_with_quadrature(name, density, likelihood, high, variance):
    prior, x, _ = CASES[name]

    def integral(f):
        weighted = lambda p: f(p) * density.pdf(p) * likelihood.pmf(x, p).prod()  # noqa: E731
        return integrate.quad(weighted, 0, high, epsabs=0)[0]

    evidence, posterior = integral(lambda p: 1), c.update(prior, x)
    mean = integral(lambda p: p) / evidence
    spread = integral(lambda p: variance(p) + (p - mean) ** 2) / evidence
    chance = integral(lambda p: likelihood.pmf(1, p)) / evidence
    assert c.log_evidence(prior, x) == pytest.approx(np.log(evidence), abs=1e-8)
    assert c.forecast(posterior) == pytest.approx((mean, spread**0.5), rel=1e-8)
    assert c.log_predictive(posterior, [1]) == pytest.approx(np.log(chance), abs=1e-8)
    assert c.predictive(posterior).log_prob(1) == pytest.approx(np.log(chance), abs=1e-4)
    (parameter,) = c.parameters(posterior).values()
    assert parameter.mean == pytest.approx(mean, rel=1e-5)


@pytest.mark.parametrize("name", ["normal", "wishart", "regression", "outputs"])
@pytest.mark.slow
def test_gaussian_families_agree_with_monte_carlo(name):
    """Parameters are drawn from the prior with SciPy, and weighted by the likelihood."""
    prior, x, at = CASES[name]
    x, at, rng, count = x[:5], part(at, slice(5)), np.random.default_rng(1), 400_000
    if name == "normal":
        weights, precision, dof, scale = [[0.5]], [[2.0]], 6.0, [[4.0]]
    elif name == "wishart":
        weights, precision, dof, scale = prior.mean[None], [[2.0]], prior.dof, prior.scale
    else:
        weights = prior.weights.reshape(2, -1)
        precision = PRECISION
        dof = prior.dof
        scale = np.atleast_2d(prior.scale)
    design, y = np.ones((5, 1)) if at is None else at, x.reshape(5, -1)
    p, d = np.shape(weights)
    noise = stats.invwishart(dof, scale).rvs(count, rng).reshape(count, d, d)
    root = np.linalg.cholesky(noise)
    drawn = (
        weights
        + np.linalg.cholesky(np.linalg.inv(precision)) @ rng.normal(size=(count, p, d)) @ root.mT
    )
    whitened = np.linalg.solve(root, (y - design @ drawn).mT)
    logs = stats.norm.logpdf(whitened).sum(axis=(1, 2)) - 2.5 * np.linalg.slogdet(noise)[1]
    share = special.softmax(logs)
    assert c.log_evidence(prior, x, at) == pytest.approx(
        special.logsumexp(logs) - np.log(count), abs=0.03
    )

    posterior, row = c.update(prior, x, at), design[-1]
    future = row @ drawn + (root @ rng.normal(size=(count, d, 1)))[..., 0]
    mean, stderr = (np.ravel(field) for field in c.forecast(posterior, part(at, [-1])))
    np.testing.assert_allclose(mean, share @ future, atol=0.03)
    np.testing.assert_allclose(stderr, np.sqrt(share @ (future - mean) ** 2), rtol=0.03)
    location, spread = c.parameters(posterior).values()
    np.testing.assert_allclose(np.ravel(spread.mean), share @ noise.reshape(count, -1), atol=0.03)
    flat = drawn.mT.reshape(count, -1)
    np.testing.assert_allclose(np.ravel(location.mean), share @ flat, atol=0.02)
    np.testing.assert_allclose(
        np.ravel(location.variance), share @ (flat - share @ flat) ** 2, rtol=0.06
    )


@every_case
def test_evidence_is_the_sum_of_one_step_densities(prior, x, at):
    posterior, densities = c.scan(prior, x, at)
    assert densities.sum() == pytest.approx(c.log_evidence(prior, x, at), abs=1e-9)
    assert_same(posterior, c.update(prior, x, at))
    before = c.update(prior, x[:-1], part(at, slice(-1)))
    assert c.log_predictive(before, x[-1:], part(at, [-1])) == pytest.approx(
        densities[-1], abs=1e-9
    )
    assert c.predictive(before, part(at, [-1])).log_prob(x[-1]) == pytest.approx(
        densities[-1], abs=1e-4
    )


@every_case
def test_one_batch_equals_any_split(prior, x, at):
    for cut in range(N + 1):
        head, tail = slice(cut), slice(cut, None)
        assert_same(
            c.update(c.update(prior, x[head], part(at, head)), x[tail], part(at, tail)),
            c.update(prior, x, at),
        )


@pytest.mark.parametrize(
    ("prior", "x", "at"),
    [
        (c.NormalInverseGamma(), PAIRS[:, 0], None),
        (c.NormalInverseWishart.flat(2), PAIRS, None),
        (c.Regression.flat(2), PAIRS[:, 0], DESIGN),
        (c.Regression.flat(2, 2), PAIRS, DESIGN),
    ],
)
def test_an_offset_of_1e8_changes_nothing_but_the_level(prior, x, at):
    near = c.update(prior, x, at)
    for cut in range(N + 1):
        head, tail = slice(cut), slice(cut, None)
        far = c.update(
            c.update(prior, 1e8 + x[head], part(at, head)), 1e8 + x[tail], part(at, tail)
        )
        np.testing.assert_allclose(far.scale, near.scale, rtol=1e-6)
        np.testing.assert_allclose(
            c.forecast(far, at).mean - 1e8, c.forecast(near, at).mean, atol=1e-6
        )
    np.testing.assert_allclose(
        c.scan(prior, 1e8 + x, at).log_densities[5:],
        c.scan(prior, x, at).log_densities[5:],
        atol=1e-5,
    )


def test_the_flat_prior_gives_least_squares():
    x, peer = PAIRS[:, 0], sm.OLS(PAIRS[:, 0], DESIGN).fit()
    posterior, densities = c.scan(c.Regression.flat(2), x, DESIGN)
    np.testing.assert_allclose(posterior.weights, peer.params)
    np.testing.assert_allclose(
        c.predictive(posterior, DESIGN).scale, peer.get_prediction(DESIGN).se_obs
    )
    assert posterior.dof == peer.df_resid
    assert np.isnan(densities).tolist() == [True] * 3 + [False] * (N - 3)
    with pytest.raises(jts.InputError, match="improper prior"):
        c.log_evidence(c.Regression.flat(2), x, DESIGN)


@every_case
def test_nan_is_skipped(prior, x, at):
    holed, kept = x.copy(), np.setdiff1d(np.arange(N), [0, 4])
    holed.reshape(N, -1)[[0, 4], 0] = np.nan
    assert_same(c.update(prior, holed, at), c.update(prior, x[kept], part(at, kept)))
    assert c.log_evidence(prior, holed, at) == pytest.approx(
        c.log_evidence(prior, x[kept], part(at, kept))
    )
    densities = c.scan(prior, holed, at, forgetting=0.1).log_densities
    np.testing.assert_allclose(
        densities[kept], c.scan(prior, x[kept], part(at, kept), forgetting=0.1).log_densities
    )
    assert np.isnan(densities[[0, 4]]).all()


@every_case
@pytest.mark.slow
def test_under_jit_vmap_and_grad(prior, x, at):
    batch = np.stack([x, x[::-1]])
    batch[1, 3] = np.nan
    expected = c.log_evidence(prior, batch, at)
    mapped = jax.jit(jax.vmap(lambda one: c.log_evidence(prior, one, at)))(batch)
    np.testing.assert_allclose(mapped, expected, rtol=1e-4)
    slope = jax.grad(lambda belief: jnp.nansum(c.scan(belief, batch[1], at).log_densities))(prior)
    step = jax.tree.map(lambda leaf, g: leaf + 1e-7 * np.asarray(g, float), prior, slope)
    rise = (c.log_evidence(step, batch[1], at) - expected[1]) / 1e-7
    assert rise == pytest.approx(sum(float(np.sum(g**2)) for g in jax.tree.leaves(slope)), rel=1e-3)


@every_case
def test_a_stored_belief_comes_back(prior, x, at):
    posterior = c.update(prior, x, at)
    assert_same(c.from_dict(json.loads(json.dumps(c.to_dict(posterior)))), posterior, rtol=0)


def test_forgetting_weighs_recent_values_more():
    x = np.append(np.zeros(50), np.full(50, 10.0)) + RNG.normal(size=100)
    weights = 0.9 ** np.arange(99, -1, -1)
    posterior = c.scan(c.NormalInverseGamma(), x, forgetting=0.1).posterior
    mean = np.average(x, weights=weights)
    assert posterior.mean == pytest.approx(mean)
    assert posterior.scale == pytest.approx(weights @ (x - mean) ** 2 / 2)


@pytest.mark.slow
def test_forgetting_can_be_tuned_by_gradient_from_a_flat_prior():
    for prior, x in (
        (c.NormalInverseGamma(), PAIRS[:, 0]),
        (c.GammaPoisson(), CASES["poisson"][1]),
    ):

        def score(forgetting, prior=prior, x=x):
            return c.scan(prior, x, forgetting=forgetting).log_densities[3:].sum()

        slope = (score(0.1 + 1e-6) - score(0.1 - 1e-6)) / 2e-6
        assert jax.grad(score)(0.1) == pytest.approx(slope, abs=0.01)


@pytest.mark.parametrize("prior", [c.BetaBernoulli(), c.GammaPoisson(1, 1)])
def test_a_long_run_of_zeros_does_not_rule_out_a_one(prior):
    assert -4 < c.scan(prior, np.append(np.zeros(9000), 1), forgetting=0.1).log_densities[-1] < -2


def test_densities_keep_their_digits_after_many_counts():
    belief, x = c.GammaPoisson(1e6, 2e5), np.array([3, 5, 9], np.uint32)
    expected = stats.nbinom(1e6, 2e5 / (2e5 + 1)).logpmf(x)
    np.testing.assert_allclose(c.log_predictive(belief, x), expected, atol=1e-7)
    np.testing.assert_allclose(jax.jit(c.log_predictive)(belief, x * 1.0), expected, atol=1e-4)
    assert c.predictive(belief, 4).batch_shape == (4,)


def test_a_line_in_time_has_one_slope_however_it_is_batched():
    days = pd.to_datetime("2024-01-01") + pd.to_timedelta(np.cumsum(RNG.integers(1, 50, N)), "h")
    elapsed = np.asarray((days - days[0]) / pd.Timedelta("1D"))
    series = jts.TimeSeries.from_array(PAIRS.T + 1000, days)
    expected = np.polyfit(elapsed, PAIRS + 1000, 1)[::-1]
    early, late = series.bisect(days[4])

    together = c.update(c.update(c.on_time(series, "day", outputs=2), late), early)
    np.testing.assert_allclose(together.weights, expected)
    apart = c.update(c.update(c.on_time(series, "day"), early), late)
    np.testing.assert_allclose(apart.weights, expected.T)
    restored = c.from_dict(json.loads(json.dumps(c.to_dict(apart))))
    mean, stderr = c.forecast(restored, days[-2:])
    assert mean.times.equals(days[-2:].as_unit("us"))
    np.testing.assert_allclose(mean.values.T, expected[0] + np.outer(elapsed[-2:], expected[1]))
    np.testing.assert_allclose(stderr.values, c.forecast(apart, days[-2:].to_numpy()).stderr)

    prior = c.on_time(days[0])
    traced = jax.jit(jax.vmap(lambda one: c.update(prior, one).weights))(series)
    np.testing.assert_allclose(traced, expected.T, atol=1e-3)


def test_each_series_of_a_table_is_learned_by_itself():
    series = jts.TimeSeries.from_dict({"a": {0: 1, 1: 0, 2: 1}, "b": {5: 0}})
    posterior = c.update(c.BetaBernoulli(), series)
    assert (posterior.alpha.tolist(), posterior.beta.tolist()) == ([3, 1], [2, 2])
    np.testing.assert_allclose(c.forecast(posterior, 2).mean, [[0.6, 0.6], [1 / 3, 1 / 3]])


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: c.update(c.BetaBernoulli(), [0, 0.5]), "only 0 and 1"),
        (lambda: c.update(c.GammaPoisson(), [-1]), "whole numbers"),
        (lambda: c.update(c.NormalInverseGamma(), [np.inf]), "finite"),
        (lambda: c.update(c.NormalInverseGamma(count=-1), [1]), "count"),
        (lambda: c.update(c.Regression.flat(2), [1, 2]), "needs `at`"),
        (lambda: c.update(c.Regression.flat(2), [1, 2], DESIGN), "2 values, and 12 rows"),
        (lambda: c.update(c.NormalInverseWishart.flat(3), PAIRS), r"\(n, 3\)"),
        (
            lambda: c.update(c.Regression.flat(2), PAIRS[:, 0], DESIGN + np.array([0, 2e9])),
            "Centre",
        ),
        (lambda: c.update(c.BetaBernoulli(np.ones(3)), np.ones((4, 2))), "number of series"),
        (lambda: c.forecast(c.BetaBernoulli(), -1), "number of steps"),
        (lambda: c.predictive(c.NormalInverseGamma()), "still improper"),
        (lambda: c.scan(c.BetaBernoulli(), [1], forgetting=1), "less than 1"),
        (lambda: c.from_dict({"format": 1, "family": "BetaBernoulli", "alpha": 1}), "damaged"),
    ],
)
def test_mistakes_are_named(call, message):
    with pytest.raises(jts.InputError, match=message):
        call()
