"""The pure functions, plainly and under the caller's transformations."""

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
import pytest
from oracles import conditioned, observations
from scipy import stats

import jts
from jts import blocks as b
from jts import core

KEY = jax.random.key(0)
RNG = np.random.default_rng(0)
Y = np.cumsum(0.5 * RNG.normal(size=(3, 40)), axis=1) + RNG.normal(size=(3, 40))
Y[1, [5, 6, 30]] = np.nan


def level(scale=0.5):
    return b.RandomWalk(scale=scale, initial=b.Normal(0.0, 2.0)) + b.Noise(1.0)


def exact(y, scale=0.5):
    mean, covariance = observations(b.state_space(level(scale)), len(y))
    seen = ~np.isnan(y)
    return stats.multivariate_normal(mean[seen], covariance[np.ix_(seen, seen)]).logpdf(y[seen])


def test_a_fit_an_update_and_a_forecast_under_jit_and_vmap_are_the_dense_gaussians():
    def job(values):
        posterior = core.fit(KEY, level(), core.Panel(values[:, :30]))
        posterior = core.update(level(), posterior, core.Panel(values[:, 30:]))
        return posterior.log_evidence, core.forecast(KEY, level(), posterior, 4, 2048)

    evidence, draws = jax.jit(jax.vmap(job))(np.stack([Y, -Y]))
    np.testing.assert_allclose(evidence, [[exact(y) for y in Y]] * 2, rtol=1e-4)
    mean, covariance = conditioned(*observations(b.state_space(level()), 44), np.arange(40), Y[0])
    np.testing.assert_allclose(draws[:, :, 0].mean(axis=1), [mean[-4:], -mean[-4:]], atol=1e-3)
    np.testing.assert_allclose(draws[0, :, 0].var(axis=0), np.diag(covariance)[-4:], rtol=0.15)


@pytest.mark.slow
def test_series_of_uneven_lengths_go_on_from_their_own_ends():
    lengths = np.array([30, 25, 28])
    later = np.stack([y[length : length + 10] for y, length in zip(Y, lengths, strict=True)])
    first = core.fit(KEY, level(), core.Panel(Y, lengths=lengths))
    posterior = core.update(level(), first, core.Panel(later))
    expected = [exact(y[: length + 10]) for y, length in zip(Y, lengths, strict=True)]
    np.testing.assert_allclose(posterior.log_evidence, expected, rtol=1e-9)
    plain = jts.kalman.filter(b.state_space(level()), Y[0])
    np.testing.assert_allclose(
        core.fitted(level(), posterior).expected[0, :40], plain.mean, atol=1e-9
    )
    parts = core.components(KEY, level(), posterior, 1024)
    smooth = jts.kalman.smooth(b.state_space(level()), Y[0])
    np.testing.assert_allclose(
        parts["moving level"][:, 0, :40].mean(0), smooth.mean[:, 0], atol=0.08
    )


@pytest.mark.parametrize("one_by_one", [True, False], ids=["as on a CPU", "as on an accelerator"])
def test_a_series_may_begin_and_end_anywhere_in_the_filters_blocks(one_by_one, monkeypatch):
    monkeypatch.setattr("jts.kernels.lanes.BLOCK", 16)
    monkeypatch.setattr("jts.kernels.devices.is_cpu", lambda: one_by_one)
    y, lengths = Y.copy(), np.array([40, 32, 37])
    y[1, :16], y[2, :19] = np.nan, np.nan

    def job(values):
        return core.fit(KEY, level(), core.Panel(values, lengths=lengths)).log_evidence

    expected = [
        exact(own[first:last]) for own, first, last in zip(y, (0, 16, 19), lengths, strict=True)
    ]
    np.testing.assert_allclose(jax.jit(job)(y), expected, rtol=1e-4)


def test_the_log_likelihood_has_its_true_gradient():
    value, slope = jax.value_and_grad(lambda s: core.log_likelihood(level(s), core.Panel(Y)).sum())(
        0.4
    )
    total = lambda scale: sum(exact(y, scale) for y in Y)  # noqa: E731
    assert value == pytest.approx(total(0.4), rel=1e-4)
    assert slope == pytest.approx((total(0.4001) - total(0.3999)) / 2e-4, rel=1e-3)


@pytest.mark.slow
def test_learned_parameters_and_regressors_run_under_jit():
    x = RNG.normal(size=43)
    model = b.RandomWalk() + b.Regression("x")

    @eqx.filter_jit
    def job(key, model, panel, future):
        return core.forecast(key, model, core.fit(key, model, panel), 3, 256, future)

    panel = core.Panel(jnp.asarray(Y + 5 * x[:40]), {"x": x[:40]})
    draws = job(KEY, model, panel, core.Panel(None, {"x": x[40:]}))
    np.testing.assert_allclose(np.diff(draws.mean(axis=0)), [5 * np.diff(x[40:])] * 3, atol=1.5)


def test_the_verbs_point_to_the_core_under_a_trace():
    with pytest.raises(jts.InputError, match=r"jts\.core"):
        jax.jit(lambda y: jts.fit(jts.TimeSeries.from_array(Y).with_values(y)))(Y)
    with pytest.raises(jts.InputError, match="filter_jit"):
        jax.jit(core.fit)(KEY, level(), core.Panel(Y))
