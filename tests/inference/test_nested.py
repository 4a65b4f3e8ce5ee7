import functools

import jax
import jax.numpy as jnp
import numpy as np
import numpyro
import numpyro.distributions as dist
import pytest
from numpyro.contrib import control_flow
from scipy import integrate, special, stats

import jts
from jts import nested
from jts.nested import Settings, Status

pytestmark = pytest.mark.usefixtures("released")
KEY = jax.random.key(0)
Y = np.random.default_rng(0).normal(1.0, 0.5, (20, 2))


def normal_prior(u):
    return 3 * jax.scipy.special.ndtri(u)


def box(u):
    return 10 * u - 5


def normal_means(means, y):
    return jax.scipy.stats.norm.logpdf(y, means[None], 0.5).sum()


def exact_evidence(y):
    return stats.multivariate_normal(cov=0.25 * np.eye(len(y)) + 9).logpdf(y.T).sum()


def assert_close(result, truth, most=0.05):
    assert result.status == Status.OK and result.log_evidence_error < most
    assert abs(result.log_evidence - truth) < 4 * result.log_evidence_error


def test_evidence_and_posterior_of_a_conjugate_model():
    result = nested.run(KEY, normal_means, normal_prior, 2, args=(Y,))
    assert_close(result, exact_evidence(Y), 0.015)
    variance = 1 / (80 + 1 / 9)
    mean = variance * Y.sum(axis=0) * 4
    np.testing.assert_allclose(result.weights @ result.draws, mean, atol=0.005)
    np.testing.assert_allclose(result.weights @ (result.draws - mean) ** 2, variance, rtol=0.06)
    draws = result.resample(KEY, 2000)
    assert stats.kstest(draws[:, 0], stats.norm(mean[0], variance**0.5).cdf).pvalue > 0.001
    assert result.effective_size > 4000 and result.calls > 10_000 and "±" in repr(result)
    assert result.draws.dtype == np.float64 and not jax.config.jax_enable_x64


@pytest.mark.slow
def test_stated_errors_hold_over_seeds_with_and_without_the_bridge():
    runs = [
        nested.run(jax.random.key(s), normal_means, normal_prior, 2, args=(Y,)) for s in range(60)
    ]
    for estimate in ("log_evidence", "nested_log_evidence"):
        z = [
            (getattr(r, estimate) - exact_evidence(Y)) / getattr(r, f"{estimate}_error")
            for r in runs
        ]
        assert abs(np.mean(z)) < 0.5 and 0.5 < np.std(z) < 1.3


@pytest.mark.slow
def test_float32_under_vmap_over_data_that_a_closure_holds():
    sets = Y[None] + np.arange(3)[:, None, None]
    results = jax.vmap(lambda y: nested.run(KEY, lambda m: normal_means(m, y), normal_prior, 2))(
        sets
    )
    assert results.log_evidence.dtype == np.float32 and not results.status.any()
    np.testing.assert_allclose(results.log_evidence, [exact_evidence(y) for y in sets], atol=0.04)


@pytest.mark.slow
def test_modes_get_their_masses():
    centres, masses = np.array([[-3.0, -3, 0], [3, 3, 0], [3, -3, 3]]), np.array([0.6, 0.3, 0.1])
    scales = np.array([0.2, 0.1, 0.1])

    def log_likelihood(x):
        parts = jax.scipy.stats.norm.logpdf(x[None], centres, scales[:, None]).sum(axis=1)
        return jax.nn.logsumexp(parts + np.log(masses))

    result = jax.jit(lambda key: nested.run(key, log_likelihood, box, 3))(KEY)
    assert_close(result, -np.log(1000))
    nearest = np.argmin(np.linalg.norm(np.asarray(result.draws)[:, None] - centres, axis=2), axis=1)
    np.testing.assert_allclose(np.bincount(nearest, result.weights), masses, atol=0.02)


def stepped(x, floor, hole):
    return jnp.where(x[0] < -4, hole, jnp.where(jnp.all(abs(x) < 1), 3.0, floor))


@pytest.mark.parametrize(
    ("floor", "hole"), [(3, 3), (0, 0), (-np.inf, -np.inf), (0, np.nan), (0, np.inf)]
)
def test_plateaus_and_impossible_regions(floor, hole, notes):
    result = nested.run(KEY, stepped, box, 2, args=(np.array(1.0 * floor), np.array(1.0 * hole)))
    truth = np.log(
        0.04 * np.exp(3) + 0.86 * np.exp(floor) + 0.1 * np.exp(hole if hole < np.inf else -np.inf)
    )
    assert_close(result, truth)
    assert abs(result.nested_log_evidence - truth) < 4 * result.nested_log_evidence_error
    assert ("NaN or +inf" in notes()) == (not hole < np.inf)


@pytest.mark.slow
def test_a_run_with_no_possible_point_ends_and_says_so(notes):
    result = nested.run(KEY, lambda x: -jnp.inf, box, 2)
    assert result.log_evidence == -np.inf and result.status == Status.NO_LIKELIHOOD
    assert "No point" in notes()


@pytest.mark.slow
def test_periodic_axes_join_a_mode_across_the_seam():
    def log_likelihood(x):
        return 200 * jnp.cos(x["angles"]).sum()

    result = nested.run(
        KEY, log_likelihood, lambda u: {"angles": 2 * jnp.pi * u}, 6, periodic=range(6)
    )
    assert_close(result, 6 * (200 + np.log(special.i0e(200))), 0.015)
    np.testing.assert_allclose(result.weights @ (result.draws["angles"] < np.pi), 0.5, atol=0.03)


def test_a_cut_run_says_so_and_resumes_to_the_same_result(notes, capsys):
    run = functools.partial(nested.run, KEY, normal_means, normal_prior, 2, args=(Y,))
    cut, whole, states = run(settings=Settings(max_passes=3)), run(), []
    assert cut.status == Status.UNFINISHED and "max_passes" in notes()
    for result in (
        run(resume=cut),
        run(progress=True),
        run(progress=states.append),
        run(resume=states[1]),
    ):
        assert result.log_evidence == whole.log_evidence and result.calls == whole.calls
    assert "Pass 4: log evidence" in capsys.readouterr().err


@pytest.mark.slow
def test_walks_that_cannot_mix_are_reported():
    def ridge(x):
        return -1000 * jnp.sum((x[1:] - jnp.sin(3 * x[:-1])) ** 2)

    assert nested.run(KEY, ridge, box, 12, settings=Settings(max_steps=4, draws=1024)).status


@pytest.mark.slow
def test_a_numpyro_model_with_priors_of_every_kind():
    counts, flips = np.array([3, 5, 4]), np.array([1, 1, 0, 1])

    def model(counts, flips=None):
        rate = numpyro.sample("rate", dist.Gamma(2.0, 0.5))
        with numpyro.plate("days", len(counts)):
            numpyro.sample("counts", dist.Poisson(rate), obs=counts)
        shares = numpyro.sample("shares", dist.Dirichlet(jnp.array([1.0, 2, 3])))
        numpyro.sample("flips", dist.Categorical(shares), obs=flips)
        which = numpyro.sample("which", dist.Bernoulli(0.3))
        scale = numpyro.sample("scale", dist.LogNormal(0.0, 0.5))
        angle = numpyro.sample("angle", dist.VonMises(3.0, 2.0))
        pair = numpyro.sample("pair", dist.MultivariateNormal(jnp.zeros(2), 0.5 + jnp.eye(2)))
        numpyro.deterministic("sum", pair.sum())
        numpyro.sample("y", dist.Normal(which + pair.sum(), scale), obs=2.0)
        numpyro.factor("turn", jnp.cos(angle - 3))

    def normal(mean):
        return integrate.quad(
            lambda s: stats.lognorm.pdf(s, 0.5) * stats.norm.pdf(2, mean, np.hypot(2, s)), 0, 50
        )[0]

    poisson = integrate.quad(
        lambda r: stats.gamma.pdf(r, 2, scale=2) * stats.poisson.pmf(counts, r).prod(), 0, 50
    )[0]
    mixed = 0.7 * normal(0) + 0.3 * normal(1)
    truth = np.log(
        poisson * (2 * 3 * 4 * 1) / (6 * 7 * 8 * 9) * mixed * special.i0(3) / special.i0(2)
    )
    result = nested.run(KEY, model, args=(counts,), kwargs={"flips": flips})
    assert_close(result, truth)
    assert result.invalid == 0
    assert result.weights @ result.draws["rate"] == pytest.approx(14 / 3.5, rel=0.02)
    assert result.weights @ result.draws["which"] == pytest.approx(
        0.3 * normal(1) / mixed, abs=0.04
    )
    posterior = result.to_arviz()["posterior"]
    assert posterior["shares"].shape == (1, 1000, 3) and posterior["sum"].shape == (1, 1000)
    assert posterior.attrs["log_evidence"] == result.log_evidence


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"key": 0}, "PRNG key"),
        ({"ndim": None}, "ndim"),
        ({"periodic": [2]}, "positions from 0 to 1"),
        ({"log_likelihood": lambda x: x}, "Sum it"),
        ({"args": Y}, "tuple"),
        ({"log_likelihood": lambda: 0, "prior_transform": None, "ndim": None}, "samples no"),
    ],
)
def test_bad_input_is_named(arguments, message):
    given = {"key": KEY, "log_likelihood": jnp.sum, "prior_transform": box, "ndim": 2}
    with pytest.raises(jts.InputError, match=message):
        nested.run(**given | arguments)


def test_a_posterior_beyond_the_cubes_reach_is_reported():
    assert nested.run(KEY, normal_means, normal_prior, 2, args=(Y + 26,)).status == Status.AT_EDGE


@pytest.mark.slow
def test_masked_observations_tell_nothing():
    def model():
        mean = numpyro.sample("mean", dist.Normal())
        with numpyro.plate("n", 3):
            seen = np.array([True, False, True])
            numpyro.sample("y", dist.Normal(mean), obs=np.array([1.0, 0, 2]), obs_mask=seen)

    assert_close(
        nested.run(KEY, model), stats.multivariate_normal(cov=1 + np.eye(2)).logpdf([1, 2])
    )


def test_a_narrow_mode_beside_a_wide_one_is_kept():
    def log_likelihood(x):
        wide, narrow = (jax.scipy.stats.norm.logpdf(x, *law).sum() for law in ((-4, 0.5), (4, 0.1)))
        return jnp.logaddexp(wide, narrow) - np.log(2)

    def transform(u):
        return 20 * u - 10

    for seed in range(8):
        found = nested.run(jax.random.key(seed), log_likelihood, transform, 5)
        assert found.log_evidence == pytest.approx(-5 * np.log(20), abs=0.1)
        assert found.weights @ (found.draws[:, 0] > 0) == pytest.approx(0.5, abs=0.05)


@pytest.mark.slow
def test_a_model_may_sample_within_a_scan():
    y = np.array([0.5, 1.5, 0.2])

    def model(y):
        def step(level, value):
            level = numpyro.sample("level", dist.Normal(0.8 * level, 1))
            numpyro.sample("y", dist.Normal(level, 0.5), obs=value)
            numpyro.sample("rate", dist.Gamma(3, 2))
            return level, None

        control_flow.scan(step, 0.0, y)

    found = nested.run(jax.random.key(0), model, args=(y,))
    root = np.tril(0.8 ** np.subtract.outer(*[np.arange(3.0)] * 2))
    law = stats.multivariate_normal(cov=root @ root.T + 0.25 * np.eye(3))
    assert found.log_evidence == pytest.approx(law.logpdf(y), abs=0.06)
    np.testing.assert_allclose(found.weights @ found.draws["rate"], 1.5, atol=0.1)
