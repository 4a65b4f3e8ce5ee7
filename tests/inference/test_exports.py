"""A model as a NumPyro program, and a fit for ArviZ."""

import arviz
import jax
import numpy as np
import pytest
from numpyro.infer import Predictive
from numpyro.infer.util import log_density
from scipy import stats

import jts

pytestmark = pytest.mark.usefixtures("released")
RNG = np.random.default_rng(0)
X = RNG.normal(size=(2, 33))
Y = np.array([[10], [300]]) * (RNG.normal(size=(2, 30)).cumsum(axis=1) + 2 * X[:, :30])
TABLE, REGRESSORS = jts.TimeSeries.from_array(Y), {"x": jts.TimeSeries.from_array(X)}


def walk(y, step, noise):
    """The log density of a random walk under noise, given its first value."""
    near = np.eye(len(y) - 1, k=1) + np.eye(len(y) - 1, k=-1)
    covariance = (step**2 + 2 * noise**2) * np.eye(len(y) - 1) - noise**2 * near
    return stats.multivariate_normal(cov=covariance).logpdf(np.diff(y))


def test_a_traced_table_has_sites_in_the_datas_units():
    model = "RandomWalk(scale=Relative(Uniform(0, 4))) + Noise(Relative(1))"
    noise, steps = np.array([8.0, 500.0]), np.array([20.0, 600.0])

    @jax.jit
    def density(series, steps):
        values = {"overall scale": noise, "RandomWalk.scale": steps}
        sites = log_density(jts.numpyro_model(model, series), (), {}, values)[1]
        return sites["values"]["fn"].log_factor, sites["RandomWalk.scale"]["fn"].log_prob(steps)

    likelihood, prior = density(TABLE, steps)
    assert likelihood == pytest.approx(sum(map(walk, Y, steps, noise, strict=True)), abs=0.01)
    np.testing.assert_allclose(prior, -np.log(4 * noise), rtol=1e-5)


@pytest.mark.slow
def test_predictive_forecasts_with_future_regressors():
    model = "RandomWalk(scale=LogUniform(1, 1000)) + Regression('x', prior=20) + Noise(0.01)"
    program = jts.numpyro_model(model, TABLE, regressors=REGRESSORS)
    draws = {"RandomWalk.scale": np.tile([10.0, 30.0], (2000, 1))}
    paths = Predictive(program, draws, parallel=True)(jax.random.key(0), horizon=3)["forecast"]
    expected = Y[:, -1:] + 20 * (X[:, 30:] - X[:, 29:30])
    np.testing.assert_allclose(paths.mean(axis=0), expected, atol=4)
    np.testing.assert_allclose(paths.std(axis=0), np.outer([10, 30], np.sqrt([1, 2, 3])), rtol=0.06)
    with pytest.raises(jts.InputError, match="future values"):
        program(horizon=4)


@pytest.mark.slow
def test_a_shared_model_draws_one_future_for_its_group():
    counts = jts.TimeSeries.from_array(RNG.poisson(400, size=(2, 8)))
    program = jts.numpyro_model("Poisson(RandomWalk(0, 0.5, Normal(6, 1), by=()))", counts)
    found = Predictive(program, num_samples=200, parallel=True)(jax.random.key(0), horizon=2)
    assert np.corrcoef(np.log1p(found["forecast"][..., 1].T))[0, 1] > 0.9


@pytest.mark.parametrize("method", ["bank", "mh"])
@pytest.mark.slow
def test_arviz_gets_coefficients_states_and_pointwise_likelihoods(method):
    y = np.where(np.arange(30) == 7, np.nan, Y[0])
    model = "RandomWalk(scale=LogUniform(1, 100)) + Regression('x', prior=Normal(0, 30)) + Noise(3)"
    x = {"x": jts.TimeSeries.from_array(X[0])}
    found = jts.fit(jts.TimeSeries.from_array(y), model, regressors=x, method=method).to_arviz()
    draws, logs = found["posterior"], found["log_likelihood"]["values"]
    assert logs.shape[2:] == (28,) and draws["states"].shape[:2] == logs.shape[:2]
    assert float(draws["coefficients"].sel(regressor="x").mean()) == pytest.approx(20, abs=4)
    totals = draws["states"].sum("component").mean(("chain", "draw"))
    np.testing.assert_allclose(np.delete(totals, 7), np.delete(y, 7), atol=8)

    t, step = np.delete(np.arange(30), 7), float(draws["RandomWalk.scale"][0, 3])
    covariance = (
        step**2 * np.minimum.outer(t, t) + 900 * np.outer(X[0, t], X[0, t]) + 9 * np.eye(29)
    )
    changes = np.diff(np.diff(covariance, axis=0), axis=1)
    exact = stats.multivariate_normal(cov=changes).logpdf(np.diff(y[t]))
    assert float(logs[0, 3].sum()) == pytest.approx(exact, abs=0.01)
    loo = arviz.loo(found)
    assert (getattr(loo, "elpd", None) or loo.elpd_loo) == pytest.approx(exact, abs=4)
