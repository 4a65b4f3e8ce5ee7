"""A Gaussian fitted to the posterior of scores, in one compiled loop that decides when to stop.

Steps are measured in the Gaussian's own standard deviations, so one rate serves every model. It is
halved whenever a window of steps has not raised the bound by more than its noise.
"""

from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import optax
from jaxtyping import Array, Float, PRNGKeyArray

FIRST_RATE, HALVINGS, WINDOW = 0.15, 6, 100
FIRST_SPREAD = 0.1


class Gaussian(NamedTuple):
    """z = mean + spread·(ε + lower·ε), where `lower` ties the first few scores together."""

    mean: Float[Array, " d"]
    log_spread: Float[Array, " d"]
    lower: Float[Array, "k k"]

    def scores(self, normals: Float[Array, " d"]) -> Float[Array, " d"]:
        tied = normals.at[: len(self.lower)].add(
            jnp.tril(self.lower, -1) @ normals[: len(self.lower)]
        )
        return self.mean + jnp.exp(self.log_spread) * tied

    @property
    def divergence(self) -> Array:
        """From the standard normal prior."""
        rows = jnp.sum(jnp.tril(self.lower, -1) ** 2, axis=1)
        variances = jnp.exp(2 * self.log_spread) * jnp.ones_like(self.mean).at[: len(rows)].add(
            rows
        )
        return jnp.sum(variances + self.mean**2 - 1 - 2 * self.log_spread) / 2


class Fitted(NamedTuple):
    gaussian: Gaussian
    bound: Float[Array, ""]  # the mean of the last window's ELBO
    variance: Float[Array, ""]  # of that mean
    halvings: Array
    steps: Array

    @property
    def converged(self) -> Array:
        return (self.halvings >= HALVINGS) & jnp.isfinite(self.bound)


def fit(
    key: PRNGKeyArray,
    log_likelihood: Callable[[Array, PRNGKeyArray], Array],
    start: Float[Array, " d"],
    tied: int,
    most_steps: int,
) -> Fitted:
    """`log_likelihood` takes a key, with which it may estimate itself from a subsample."""
    adam = optax.scale_by_adam(b2=0.99)

    def bound(gaussian: Gaussian, key: PRNGKeyArray) -> Array:
        first, second = jax.random.split(key)
        normals = jax.random.normal(first, start.shape, jnp.float32).astype(start.dtype)
        pair = jax.vmap(gaussian.scores)(jnp.stack([normals, -normals]))
        return jax.vmap(log_likelihood, (0, None))(pair, second).mean() - gaussian.divergence

    def window(carry: tuple[Fitted, Any]) -> tuple[Fitted, Any]:
        last, rate = carry[0], FIRST_RATE * 0.5 ** carry[0].halvings

        def step(state: tuple[Gaussian, Any], key: PRNGKeyArray) -> tuple[tuple, Array]:
            gaussian, moments = state
            level, slopes = jax.value_and_grad(bound)(gaussian, key)
            moves, moments = adam.update(jax.tree.map(_finite, slopes), moments)
            moves = moves._replace(mean=moves.mean * jnp.exp(gaussian.log_spread))
            moved = jax.tree.map(lambda old, move: old + rate * move, gaussian, moves)
            return (moved, moments), level

        keys = jax.random.split(jax.random.fold_in(key, last.steps), WINDOW)
        (gaussian, moments), levels = jax.lax.scan(step, (last.gaussian, carry[1]), keys)
        levels = jnp.where(jnp.isfinite(levels), levels, jnp.nan)
        # Differences tell the noise, whatever the trend.
        level, variance = jnp.nanmean(levels), jnp.nanmean(jnp.diff(levels) ** 2) / (2 * WINDOW)
        risen = level > last.bound + jnp.sqrt(jnp.minimum(variance, last.variance))
        return Fitted(
            gaussian, level, variance, last.halvings + ~risen, last.steps + WINDOW
        ), moments

    gaussian = Gaussian(
        start, jnp.log(FIRST_SPREAD) + 0 * start, jnp.zeros((tied, tied), start.dtype)
    )
    never = jnp.array(-jnp.inf, start.dtype)
    first = Fitted(gaussian, never, -never, jnp.int32(0), jnp.int32(0))
    return jax.lax.while_loop(
        lambda carry: (carry[0].halvings < HALVINGS) & (carry[0].steps < most_steps),
        window,
        (first, adam.init(gaussian)),
    )[0]


def _finite(slope: Array) -> Array:
    return jnp.where(jnp.isfinite(slope), slope, 0)
