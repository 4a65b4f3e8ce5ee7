"""Kalman filter, smoother and simulation for one series. NaN marks a missing value.

Durbin and Koopman (2012), "Time Series Analysis by State Space Methods", chapter 4.
"""

import functools
from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float, PRNGKeyArray

from jts.kernels import compiling, linalg
from jts.kernels.precision import precise

# The axes of each part of a `StateSpace` at one step.
AXES = {"transition": 2, "disturbance": 2, "loading": 1, "noise": 0}
# Up to this size, a transition is applied without a matrix product.
SMALL = 8


class Gaussian(NamedTuple):
    """A normal distribution over the state, or one for each step."""

    mean: Float[Array, "*steps d"]
    covariance: Float[Array, "*steps d d"]


class StateSpace(NamedTuple):
    """y(t) = loading(t)·x(t) + N(0, noise(t)),  x(t+1) = transition·x(t) + N(0, disturbance).

    `initial` is the distribution of x(0), before y(0) is seen. The others may have a leading axis
    of steps. `noise` and `disturbance` are variances, and may be singular. A `transition` smaller
    than the state moves its first entries, and the rest stay as they are.
    """

    initial: Gaussian
    transition: Float[Array, "*steps p p"]
    disturbance: Float[Array, "*steps d d"]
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
@compiling.jit
def filter(model: StateSpace, y: Float[Array, " steps"]) -> Filtered:
    """Condition on `y` one step at a time.

    >>> import numpy as np
    >>> start = Gaussian(np.zeros(1), np.eye(1))
    >>> level = StateSpace(start, np.eye(1), np.eye(1), loading=np.ones(1), noise=1.0)
    >>> filter(level, np.array([2.0, np.nan, 1.0])).mean.tolist()
    [0.0, 1.0, 1.0]
    """
    model, y = _promoted(model, y)
    return _filter(model, y, jnp.isnan(y))[0]


def _filter(model: StateSpace, y: Array, missing: Array) -> tuple[Filtered, Array]:
    """With each value's covariance with the state, which spares callers the states' own.

    Under `vmap`, series that share `missing` share their covariances too.
    """

    def step(state: Gaussian, now: StateSpace, inputs: tuple) -> tuple[Gaussian, tuple]:
        mean, cross = _dot(now.loading, state.mean), _dot(state.covariance, now.loading)
        variance = _dot(now.loading, cross) + now.noise
        error, precision = _surprise(inputs[0], inputs[1], mean, variance)
        filtered = Gaussian(
            state.mean + cross * error * precision,
            state.covariance - jnp.outer(cross, cross) * precision,
        )
        spread = _spread(now.transition, filtered.covariance) + now.disturbance
        following = Gaussian(_moved(now.transition, filtered.mean), spread)
        return following, (state, filtered, mean, variance, cross)

    _, (predicted, filtered, mean, variance, cross) = _scan(
        step, model.initial, model, (y, missing)
    )
    error, precision = _surprise(y, missing, mean, variance)
    log_variance = jnp.log(jnp.where(missing, 1, 2 * jnp.pi * variance))
    log_likelihood = -jnp.sum(log_variance + error**2 * precision) / 2
    return Filtered(log_likelihood, predicted, filtered, mean, variance), cross


@precise
@compiling.jit
def smooth(model: StateSpace, y: Float[Array, " steps"]) -> Gaussian:
    """Each state given all of `y`. De Jong's backward pass inverts no covariance."""
    model, y = _promoted(model, y)
    forward = filter(model, y)

    def step(carry: tuple[Array, Array], now: StateSpace, inputs: tuple) -> tuple[tuple, Gaussian]:
        (mean, covariance), error, precision = inputs
        loading, identity = now.loading, jnp.eye(len(mean), dtype=mean.dtype)
        passed = _moved(
            now.transition, identity - jnp.outer(covariance @ loading, loading) * precision
        )
        score = loading * error * precision + passed.T @ carry[0]
        information = jnp.outer(loading, loading) * precision + passed.T @ carry[1] @ passed
        smoothed = Gaussian(
            mean + covariance @ score, covariance - covariance @ information @ covariance
        )
        return (score, information), smoothed

    inputs = (forward.predicted, *_surprise(y, jnp.isnan(y), forward.mean, forward.variance))
    end = jax.tree.map(jnp.zeros_like, tuple(model.initial))
    return _scan(step, end, model, inputs, reverse=True)[1]


def _smoothed_means(model: StateSpace, y: Array, missing: Array) -> Float[Array, "steps d"]:
    """The means of `smooth`, in less time. Durbin and Koopman's fast smoother, section 4.6."""
    forward, crosses = _filter(model, y, missing)

    def back(later: Array, now: StateSpace, inputs: tuple) -> tuple[Array, Array]:
        cross, error, precision = inputs
        score = _moved(now.transition.T, later)
        return score + now.loading * (error - _dot(cross, score)) * precision, later

    inputs = (crosses, *_surprise(y, missing, forward.mean, forward.variance))
    first, scores = _scan(back, jnp.zeros_like(model.initial.mean), model, inputs, reverse=True)
    start = model.initial.mean + _dot(model.initial.covariance, first)
    return _walk(model, start, _each_step(model.disturbance, scores))


@precise
@functools.partial(compiling.jit, static_argnames="steps")
def simulate(key: PRNGKeyArray, model: StateSpace, steps: int) -> Simulated:
    """Draw `steps` states and observations from the model."""
    (model,) = _promoted(model)
    state_key, noise_key = jax.random.split(key)
    dtype = model.transition.dtype
    shape = steps + 1, len(model.initial.mean)
    normals = jax.random.normal(state_key, shape, jnp.float32).astype(dtype)  # in half the time
    states = generate(model, normals[0], normals[1:])
    errors = jnp.sqrt(model.noise) * jax.random.normal(noise_key, (steps,), dtype)
    return Simulated(states, _dot(states, model.loading) + errors)


def generate(
    model: StateSpace, start: Float[Array, " d"], shocks: Float[Array, "steps d"]
) -> Float[Array, "steps d"]:
    """The states that these standard normals stand for."""
    first = model.initial.mean + _dot(linalg.root(model.initial.covariance), start)
    root = jax.vmap(linalg.root) if model.disturbance.ndim == 3 else linalg.root
    return _walk(model, first, _each_step(root(model.disturbance), shocks))


@precise
@compiling.jit
def sample_states(
    key: PRNGKeyArray, model: StateSpace, y: Float[Array, " steps"]
) -> Float[Array, "steps d"]:
    """One joint draw of all states given `y`: Durbin and Koopman's simulation smoother."""
    model, y = _promoted(model, y)
    return conditioned(model, simulate(key, model, len(y)), y)


def conditioned(
    model: StateSpace, draw: Simulated, y: Float[Array, " steps"]
) -> Float[Array, "steps d"]:
    """A draw from the model, turned into one of the states given `y`."""
    centred = model.initial._replace(mean=jnp.zeros_like(model.initial.mean))
    model, errors = _promoted(model._replace(initial=centred), y - draw.observations)
    return draw.states + _smoothed_means(model, errors, jnp.isnan(y))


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


def _dot(left: Array, right: Array) -> Array:
    """Along the last axis. Under `vmap`, tiny matrix products cost many times as much."""
    return jnp.sum(jnp.multiply(*jnp.broadcast_arrays(left, right)), axis=-1)


def _each_step(matrix: Float[Array, "*steps d d"], vectors: Float[Array, "steps d"]) -> Array:
    """A large matrix would be copied for every step, were the product written as a sum."""
    if matrix.ndim == 2 and len(matrix) > SMALL:
        return vectors @ matrix.T
    return _dot(matrix, vectors[:, None, :])


def _moved(transition: Float[Array, "p p"], states: Float[Array, "d *n"]) -> Float[Array, "d *n"]:
    size, top = len(transition), states[: len(transition)]
    if size > SMALL:
        return jnp.concatenate([transition @ top, states[size:]])
    return jnp.concatenate([_dot(transition, top.T[..., None, :]).T, states[size:]])


def _spread(transition: Float[Array, "p p"], covariance: Float[Array, "d d"]) -> Array:
    """The covariance once moved. Only its first rows and columns change."""
    size = len(transition)
    top = _moved(transition, covariance[:size])
    corner, side = _moved(transition, top[:, :size].T), top[:, size:]
    return jnp.block([[(corner + corner.T) / 2, side], [side.T, covariance[size:, size:]]])


def _walk(model: StateSpace, first: Array, shocks: Array) -> Array:
    def step(state: Array, now: StateSpace, shock: Array) -> tuple[Array, Array]:
        return _moved(now.transition, state) + shock, state

    return _scan(step, first, model, shocks)[1]


def _scan(step: Callable, start: Any, model: StateSpace, inputs: Any, reverse: bool = False) -> Any:
    """`step` takes the carry, the model as it is at that step, and that step's inputs."""
    fields = model._asdict()
    varying = {name: fields[name] for name, axes in AXES.items() if fields[name].ndim > axes}
    return jax.lax.scan(
        lambda carry, both: step(carry, model._replace(**both[0]), both[1]),
        start,
        (varying, inputs),
        reverse=reverse,
    )


def _surprise(value: Array, missing: Array, mean: Array, variance: Array) -> tuple[Array, Array]:
    """The prediction error and its precision: both zero, with finite gradients, where missing."""
    error = jnp.where(missing, mean, value) - mean
    return error, jnp.where(missing, 0, 1 / jnp.where(missing, 1, variance))
