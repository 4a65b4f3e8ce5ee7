"""Kalman filter, smoother and simulation for one series. NaN marks a missing value.

Durbin and Koopman (2012), "Time Series Analysis by State Space Methods", chapter 4.
"""

import functools
from typing import NamedTuple

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float, PRNGKeyArray

from jts.kernels import linalg
from jts.kernels.precision import precise


class Gaussian(NamedTuple):
    """A normal distribution over the state, or one for each step."""

    mean: Float[Array, "*steps d"]
    covariance: Float[Array, "*steps d d"]


class StateSpace(NamedTuple):
    """y(t) = loading(t)·x(t) + N(0, noise(t)),  x(t+1) = transition·x(t) + N(0, disturbance).

    `initial` is the distribution of x(0), before y(0) is seen. `loading` and `noise` may have a
    leading axis of steps. `noise` and `disturbance` are variances, and may be singular.
    """

    initial: Gaussian
    transition: Float[Array, "d d"]
    disturbance: Float[Array, "d d"]
    loading: Float[Array, "*steps d"]
    noise: Float[Array, "*steps"]


class Filtered(NamedTuple):
    """The state before and after each observation, and the one-step prediction of each."""

    log_likelihood: Float[Array, ""]
    predicted: Gaussian
    filtered: Gaussian
    mean: Float[Array, " steps"]
    variance: Float[Array, " steps"]


class Simulated(NamedTuple):
    """One draw of the states and the observations."""

    states: Float[Array, "steps d"]
    observations: Float[Array, " steps"]


@precise
@jax.jit
def filter(model: StateSpace, y: Float[Array, " steps"]) -> Filtered:
    """Condition on `y` one step at a time.

    >>> import numpy as np
    >>> start = Gaussian(np.zeros(1), np.eye(1))
    >>> level = StateSpace(start, np.eye(1), np.eye(1), loading=np.ones(1), noise=1.0)
    >>> filter(level, np.array([2.0, np.nan, 1.0])).mean.tolist()
    [0.0, 1.0, 1.0]
    """
    model, y = _promoted(model, y)

    def step(state: Gaussian, inputs: tuple[Array, Array, Array]) -> tuple[Gaussian, tuple]:
        value, loading, noise = inputs
        mean, cross = loading @ state.mean, state.covariance @ loading
        variance = loading @ cross + noise
        error, precision = _surprise(value, mean, variance)
        filtered = Gaussian(
            state.mean + cross * error * precision,
            state.covariance - jnp.outer(cross, cross) * precision,
        )
        spread = model.transition @ filtered.covariance @ model.transition.T + model.disturbance
        following = Gaussian(model.transition @ filtered.mean, (spread + spread.T) / 2)
        return following, (state, filtered, mean, variance)

    inputs = (y, *_per_step(model, len(y)))
    _, (predicted, filtered, mean, variance) = jax.lax.scan(step, model.initial, inputs)
    error, precision = _surprise(y, mean, variance)
    log_variance = jnp.log(jnp.where(jnp.isnan(y), 1, 2 * jnp.pi * variance))
    log_likelihood = -jnp.sum(log_variance + error**2 * precision) / 2
    return Filtered(log_likelihood, predicted, filtered, mean, variance)


@precise
@jax.jit
def smooth(model: StateSpace, y: Float[Array, " steps"]) -> Gaussian:
    """Each state given all of `y`. De Jong's backward pass inverts no covariance."""
    model, y = _promoted(model, y)
    forward = filter(model, y)

    def step(carry: tuple[Array, Array], inputs: tuple) -> tuple[tuple[Array, Array], Gaussian]:
        score, information = carry
        (mean, covariance), loading, error, precision = inputs
        gain = model.transition @ covariance @ loading * precision
        passed = model.transition - jnp.outer(gain, loading)
        score = loading * error * precision + passed.T @ score
        information = jnp.outer(loading, loading) * precision + passed.T @ information @ passed
        smoothed = Gaussian(
            mean + covariance @ score, covariance - covariance @ information @ covariance
        )
        return (score, information), smoothed

    loadings, _ = _per_step(model, len(y))
    inputs = (forward.predicted, loadings, *_surprise(y, forward.mean, forward.variance))
    end = (jnp.zeros_like(model.initial.mean), jnp.zeros_like(model.transition))
    return jax.lax.scan(step, end, inputs, reverse=True)[1]


@precise
@functools.partial(jax.jit, static_argnames="steps")
def simulate(key: PRNGKeyArray, model: StateSpace, steps: int) -> Simulated:
    """Draw `steps` states and observations from the model."""
    (model,) = _promoted(model)
    state_key, noise_key = jax.random.split(key)
    dtype = model.transition.dtype
    normals = jax.random.normal(state_key, (steps + 1, len(model.transition)), dtype)
    first = model.initial.mean + linalg.root(model.initial.covariance) @ normals[0]
    shocks = normals[1:] @ linalg.root(model.disturbance).T
    _, states = jax.lax.scan(lambda x, shock: (model.transition @ x + shock, x), first, shocks)
    loadings, noise = _per_step(model, steps)
    errors = jnp.sqrt(noise) * jax.random.normal(noise_key, (steps,), dtype)
    return Simulated(states, jnp.sum(states * loadings, axis=1) + errors)


@precise
@jax.jit
def sample_states(
    key: PRNGKeyArray, model: StateSpace, y: Float[Array, " steps"]
) -> Float[Array, "steps d"]:
    """One joint draw of all states given `y`: Durbin and Koopman's simulation smoother."""
    model, y = _promoted(model, y)
    draw = simulate(key, model, len(y))
    centred = model.initial._replace(mean=jnp.zeros_like(model.initial.mean))
    return draw.states + smooth(model._replace(initial=centred), y - draw.observations).mean


def anchor(
    state: Gaussian, level: Float[Array, " d"], loading: Float[Array, " d"], noise: Float[Array, ""]
) -> Gaussian:
    """The state after observing y = 0, under a flat prior along the direction `level`.

    This is the exact diffuse start, and needs loading·level = 1. For another y, add y·level to
    the mean.
    """
    keep = jnp.eye(len(level), dtype=level.dtype) - jnp.outer(level, loading)
    covariance = keep @ state.covariance @ keep.T + noise * jnp.outer(level, level)
    return Gaussian(keep @ state.mean, covariance)


def _promoted(*trees: object) -> tuple:
    dtype = jnp.result_type(float, *jax.tree.leaves(trees))
    return jax.tree.map(lambda leaf: jnp.asarray(leaf, dtype), trees)


def _per_step(model: StateSpace, steps: int) -> tuple[Array, Array]:
    size = len(model.transition)
    return jnp.broadcast_to(model.loading, (steps, size)), jnp.broadcast_to(model.noise, (steps,))


def _surprise(value: Array, mean: Array, variance: Array) -> tuple[Array, Array]:
    """The prediction error and its precision: both zero, with finite gradients, where missing."""
    missing = jnp.isnan(value)
    error = jnp.where(missing, mean, value) - mean
    return error, jnp.where(missing, 0, 1 / jnp.where(missing, 1, variance))
