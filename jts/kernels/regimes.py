"""Hidden Markov regimes: the filters of Hamilton (1989) and Kim (1994), and their backward passes.

A *branch* is a run of the latest regimes, numbered with the newest as its last digit.
"""

from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float, Int, PRNGKeyArray

from jts.kernels.kalman import Gaussian, StateSpace

# No branch is quite impossible, so that each has a mean and a variance.
FAINT = 1e-30


class Filtered(NamedTuple):
    log_densities: Float[Array, " steps"]  # of each value, given those before it
    predicted: Float[Array, "steps branches regimes"]  # the last branch and the next regime
    # The regime that each branch has dropped, given the values so far.
    origins: Float[Array, "steps regimes branches"]
    last: Float[Array, " branches"]


def stationary(transition: Float[Array, "k k"]) -> Float[Array, " k"]:
    """The long-run share of each regime. A chain that never moves has even shares."""
    if len(transition) == 2:
        arrivals = jnp.array([transition[1, 0], transition[0, 1]]) + FAINT
        return arrivals / arrivals.sum()

    def square(_: int, power: Array) -> Array:
        return (product := power @ power) / product.sum(axis=1, keepdims=True)

    return jax.lax.fori_loop(0, 30, square, (transition + np.eye(len(transition))) / 2).mean(axis=0)


def hamilton(transition: Float[Array, "k k"], logs: Float[Array, "steps k"]) -> Filtered:
    """From each value's log density in each regime."""
    tops = jax.lax.stop_gradient(logs.max(axis=1))
    densities = jnp.exp(logs - tops[:, None])
    found, _ = _forward(transition, 1, lambda _, now: (now[None], 0.0, None, None), None, densities)
    return found._replace(log_densities=found.log_densities + tops)


def kim(
    transition: Float[Array, "k k"], spaces: StateSpace, y: Float[Array, "k steps"], memory: int
) -> tuple[Filtered, tuple[Array, Array]]:
    """With a Gaussian state for each run of `memory` regimes. Older ones are merged.

    `spaces` has an axis of regimes, and full matrices. Step t's are for the move that leads to it.
    The second result is each value's mean and variance, on the axes of `predicted`.
    """
    (count, steps), axes = y.shape, {"transition": 3, "disturbance": 3, "loading": 2, "noise": 1}
    varying = {
        n: p.swapaxes(0, 1) for n, most in axes.items() if (p := getattr(spaces, n)).ndim > most
    }

    def update(state: Gaussian, now: StateSpace, value: Array, first: Array) -> tuple:
        move, seen = now.transition, ~jnp.isnan(value)
        mean = jnp.where(first, now.initial.mean, move @ state.mean)
        spread = move @ state.covariance @ move.T + now.disturbance
        spread = jnp.where(first, now.initial.covariance, spread)
        expected, cross = now.loading @ mean, spread @ now.loading
        variance = now.loading @ cross + now.noise
        error, precision = jnp.where(seen, value, expected) - expected, seen / variance
        logs = -(seen * jnp.log(2 * jnp.pi * variance) + error**2 * precision) / 2
        after = mean + cross * error * precision, spread - jnp.outer(cross, cross) * precision
        return logs, Gaussian(*after), (expected, variance)

    def observe(states: Gaussian, now: tuple) -> tuple:
        each = jax.vmap(jax.vmap(update, (None, 0, 0, None)), (0, None, None, None))
        logs, following, moments = each(states, spaces._replace(**now[0]), *now[1:])
        top = jax.lax.stop_gradient(logs.max())
        return jnp.exp(logs - top), top, following, moments

    blank = jax.tree.map(lambda leaf: jnp.zeros((count**memory, *leaf.shape[1:])), spaces.initial)
    return _forward(transition, memory, observe, blank, (varying, y.T, jnp.arange(steps) == 0))


def smoothed(found: Filtered) -> Float[Array, "steps regimes"]:
    """The probability of each regime, given all the values."""
    count = found.origins.shape[1]

    def back(later: Array, origins: Array) -> tuple[Array, Array]:
        earlier = (origins * later[None]).reshape(-1, count).sum(axis=1)
        return earlier, later.reshape(-1, count).sum(axis=0)

    return jax.lax.scan(back, found.last, found.origins, reverse=True)[1]


def sample(key: PRNGKeyArray, found: Filtered) -> Int[Array, " steps"]:
    """One path of regimes, given all the values."""
    steps, count, branches = found.origins.shape
    lots = jax.random.uniform(key, (steps + 1,), jnp.float32)

    def chosen(chances: Array, lot: Array) -> Array:
        return jnp.sum(jnp.cumsum(chances)[:-1] < lot)

    def back(branch: Array, now: tuple[Array, Array]) -> tuple[Array, Array]:
        return (chosen(now[0][:, branch], now[1]) * branches + branch) // count, branch % count

    last = chosen(found.last, lots[0])
    return jax.lax.scan(back, last, (found.origins, lots[1:]), reverse=True)[1]


def _forward(
    transition: Array, memory: int, observe: Callable, states: Gaussian | None, inputs: Any
) -> tuple[Filtered, Any]:
    """`observe` gives the densities, the log of a factor on them, the states, and what to keep."""
    count, start = len(transition), stationary(transition)
    for _ in range(memory - 1):
        start = (start[:, None] * transition[np.arange(len(start)) % count]).ravel()
    moves = jnp.tile(transition, (len(start) // count, 1))

    def step(carry: tuple, now: Any) -> tuple[tuple, tuple]:
        densities, top, following, kept = observe(carry[1], now)
        predicted = carry[0][:, None] * moves
        total = (joint := predicted * densities + FAINT).sum()
        chances = (joint := joint.reshape(count, -1)).sum(axis=0)
        origins = joint / chances[None]
        merged = following and _merged(origins, following)
        return (chances / total, merged), (total, top, predicted, origins, kept)

    (last, _), (totals, tops, *rest, kept) = jax.lax.scan(step, (start, states), inputs)
    return Filtered(jnp.log(totals) + tops, *rest, last), kept  # type: ignore[call-arg]


def _merged(shares: Float[Array, "regimes branches"], states: Gaussian) -> Gaussian:
    means, covariances = (leaf.reshape(*shares.shape, *leaf.shape[2:]) for leaf in states)
    mean = jnp.sum(shares[..., None] * means, axis=0)
    gaps = means - mean[None]
    spreads = covariances + gaps[..., None] * gaps[..., None, :]
    return Gaussian(mean, jnp.sum(shares[..., None, None] * spreads, axis=0))
