import jax
import numpy as np
import pytest
from oracles import joint, observations
from scipy import stats
from statsmodels.tsa.statespace.kalman_smoother import KalmanSmoother

from jts.kernels import kalman
from jts.kernels.precision import eagerly

STEPS = 40


def random_model(seed, size=3, varying=False):
    rng = np.random.default_rng(seed)
    shocks, spread = rng.normal(size=(size, size - 1)), rng.normal(size=(size, size))
    transition = rng.normal(size=(size, size))
    model = kalman.StateSpace(
        initial=kalman.Gaussian(rng.normal(size=size), spread @ spread.T),
        transition=transition / abs(np.linalg.eigvals(transition)).max(),
        disturbance=shocks @ shocks.T,
        loading=rng.normal(size=(STEPS, size) if varying else size),
        noise=rng.uniform(0.2, 2, STEPS) if varying else 0.7,
    )
    y = 3 * rng.normal(size=STEPS)
    y[rng.random(STEPS) < 0.25] = np.nan
    y[[0, -1][: seed % 3]] = np.nan
    return model, y


@pytest.mark.parametrize("varying", [False, True])
@pytest.mark.parametrize("seed", range(3))
def test_agrees_with_dense_gaussian(seed, varying):
    model, y = random_model(seed, varying=varying)
    seen = ~np.isnan(y)
    mean, covariance, observe, noise = joint(model, STEPS)
    observe, noise = observe[seen], noise[np.ix_(seen, seen)]
    marginal = observe @ covariance @ observe.T + noise
    gain = np.linalg.solve(marginal, observe @ covariance).T
    spread = (covariance - gain @ observe @ covariance).reshape(STEPS, 3, STEPS, 3)

    expected = stats.multivariate_normal(observe @ mean, marginal).logpdf(y[seen])
    assert kalman.filter(model, y).log_likelihood == pytest.approx(expected, abs=1e-8)
    smoothed = kalman.smooth(model, y)
    expected = (mean + gain @ (y[seen] - observe @ mean)).reshape(STEPS, 3)
    np.testing.assert_allclose(smoothed.mean, expected, rtol=0, atol=1e-8)
    np.testing.assert_allclose(
        smoothed.covariance, np.einsum("titj->tij", spread), rtol=0, atol=1e-8
    )


@pytest.mark.parametrize("seed", range(3))
def test_agrees_with_statsmodels(seed):
    model, y = random_model(seed)
    peer = KalmanSmoother(k_endog=1, k_states=3, tolerance=0)
    peer.bind(y.copy())
    peer["design"], peer["obs_cov"] = model.loading[None], [[model.noise]]
    peer["transition"], peer["state_cov"] = model.transition, model.disturbance
    peer["selection"] = np.eye(3)
    peer.initialize_known(*model.initial)
    expected = peer.smooth()

    filtered, smoothed = kalman.filter(model, y), kalman.smooth(model, y)
    assert filtered.log_likelihood == pytest.approx(expected.llf, abs=1e-8)
    for ours, theirs in [
        (filtered.filtered.mean, expected.filtered_state),
        (smoothed.mean, expected.smoothed_state),
        (smoothed.covariance, expected.smoothed_state_cov),
    ]:
        np.testing.assert_allclose(ours, theirs.T, rtol=0, atol=1e-8)


def test_simulation_has_the_models_moments():
    model, _ = random_model(0)
    keys = jax.random.split(jax.random.key(0), 20_000)
    drawn = jax.vmap(lambda key: kalman.simulate(key, model, 6).observations)(keys)
    mean, covariance = observations(model, 6)
    scale = np.sqrt(np.diag(covariance))
    assert abs((drawn.mean(axis=0) - mean) / scale).max() < 0.03
    assert abs((np.cov(drawn.T) - covariance) / np.outer(scale, scale)).max() < 0.04


def test_sampled_states_follow_the_smoother():
    model, y = random_model(1)
    keys = jax.random.split(jax.random.key(0), 8_000)
    drawn = np.asarray(jax.vmap(lambda key: kalman.sample_states(key, model, y))(keys))
    smoothed = kalman.smooth(model, y)
    scale = np.sqrt(np.einsum("tii->ti", smoothed.covariance))
    assert abs((drawn.mean(axis=0) - smoothed.mean) / scale).max() < 0.05
    np.testing.assert_allclose(drawn.std(axis=0), scale, rtol=0.04)


def test_gradient_passes_through_gaps():
    model, y = random_model(2)

    def log_likelihood(noise):
        return kalman.filter(model._replace(noise=noise), y).log_likelihood

    slope = (log_likelihood(0.7 + 1e-6) - log_likelihood(0.7 - 1e-6)) / 2e-6
    assert jax.jit(jax.grad(log_likelihood))(0.7) == pytest.approx(slope, rel=1e-3)


def test_precision_follows_the_input():
    model, y = random_model(0)
    assert kalman.filter(model, y).mean.dtype == np.float64
    single = jax.tree.map(np.float32, (model, y))
    assert kalman.filter(*single).mean.dtype == np.float32


def test_a_large_state_that_mostly_stands_still_is_smoothed_and_drawn_in_little_memory():
    model, y = random_model(1, size=24, varying=True)
    small = model._replace(transition=model.transition[:2, :2])
    whole = small._replace(transition=np.eye(24))
    whole.transition[:2, :2] = small.transition
    with eagerly():
        exact = kalman.smooth(whole, y)
        np.testing.assert_allclose(kalman.smooth(small, y).mean, exact.mean, atol=1e-7)
        keys = jax.random.split(jax.random.key(0), 2000)
        draw = jax.jit(jax.vmap(lambda key: kalman.sample_states(key, small, y)))
        scores = (np.asarray(draw(keys)) - np.asarray(exact.mean)) / np.sqrt(
            np.einsum("tii->ti", exact.covariance)
        )
        assert abs(scores.mean(axis=0)).max() < 0.1 and abs(scores.std(axis=0) - 1).max() < 0.08
        memory = draw.lower(keys).compile().memory_analysis().temp_size_in_bytes
    assert memory < 10 * scores.nbytes
