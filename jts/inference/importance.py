"""Importance sampling over standard normal scores, with more draws where the weight lies.

This is adaptive multiple importance sampling (Cornuet et al. 2012). Each round fits a Gaussian to
the weights. Every candidate, old or new, is then weighed against the mixture of all the proposals.
"""

from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax.scipy.special import logsumexp, ndtri
from jaxtyping import Array, Float, Int, PRNGKeyArray

from jts.kernels import linalg
from jts.kernels.lattice import lattice

# A proposal is this much wider than the weights that it follows, so that it covers their tails.
INFLATION = 1.25
EDGE = 1e-6


class Effort(NamedTuple):
    first: int  # rounds from the prior
    most: int  # rounds in all
    size: int  # candidates in a round
    wanted: Any  # refine until the weights are worth this many candidates,
    floor: Any = -jnp.inf  # or until the log evidence is clearly below this


class Weighted(NamedTuple):
    """Candidates that were not needed have a `log_prior` of −inf."""

    scores: Float[Array, "n k"]
    log_prior: Float[Array, " n"]  # the log of the prior mass that each stands for
    logs: Float[Array, "n m"]  # what the likelihood gave; the weights follow the last

    @property
    def log_weights(self) -> Float[Array, " n"]:
        return self.log_prior + self.logs[:, -1]


def candidates(key: PRNGKeyArray, count: int, dimensions: int) -> Float[Array, "count k"]:
    """Standard normal scores that spread evenly: a lattice, shifted at random."""
    shift = jax.random.uniform(key, (1, dimensions), jnp.float32)
    return ndtri(((lattice(count, dimensions) + shift) % 1).astype(float).clip(EDGE, 1 - EDGE))


def normalised(log_weights: Float[Array, "*n k"]) -> Float[Array, "*n k"]:
    """Rows that sum to one. A row with no finite entry is all zeros. In NumPy or JAX."""
    xp = log_weights.__array_namespace__()
    top = xp.max(log_weights, axis=-1, keepdims=True)
    weights = xp.exp(log_weights - xp.where(xp.isfinite(top), top, 0))
    return weights / xp.maximum(xp.sum(weights, axis=-1, keepdims=True), 1)


def effective_size(weights: Float[Array, "*n k"]) -> Float[Array, "*n"]:
    """How many equally weighted candidates a row is worth; zero for a row of zeros."""
    return weights.sum(axis=-1) ** 2 / ((weights**2).sum(axis=-1) + 1e-30)


def resampled(weights: Float[Array, " k"], count: int, offset: Any = 0.5) -> Int[Array, " count"]:
    """Systematic resampling."""
    sums = jnp.cumsum(weights)
    levels = (jnp.arange(count) + offset) / count * sums[-1]
    return jnp.minimum(jnp.searchsorted(sums, levels, method="compare_all"), len(weights) - 1)


def thinned(weights: Float[Array, " k"], count: int) -> tuple[Int[Array, " count"], Array]:
    """Keep `count` candidates, nearly all different. Returns them, and the chance that each had.

    A weight over its chance leaves sums unbiased (Fearnhead and Clifford, 2003).
    """

    def lowered(_: int, threshold: Array) -> Array:
        sure = weights >= threshold
        rest = jnp.sum(jnp.where(sure, 0, weights)) / jnp.maximum(count - sure.sum(), 1)
        return jnp.maximum(rest, 1e-3 * threshold)

    capped = jnp.minimum(weights, jax.lax.fori_loop(0, 6, lowered, weights.sum() / count))
    picks = resampled(capped, count)
    return picks, (count * capped / (capped.sum() + 1e-30))[picks]


def adapted(
    key: PRNGKeyArray,
    weigh: Callable[[Float[Array, "size k"]], Float[Array, "size m"]],
    dimensions: int,
    effort: Effort,
) -> Weighted:
    """`weigh` gives log likelihoods, or −inf."""
    first, most, size = effort[:3]
    prior = candidates(key, first * size, dimensions)
    scores = jnp.zeros((most * size, dimensions)).at[: len(prior)].set(prior)
    rounds = jnp.arange(most * size) // size
    means, roots = jnp.zeros((most, dimensions)), jnp.zeros((most, dimensions, dimensions))

    def log_ratio(x: Array, mean: Array, inverse: Array) -> Array:
        """Of a proposal's density to the prior's."""
        distance = jnp.sum(((x - mean[None]) @ inverse.T) ** 2, axis=1)
        return (jnp.sum(x**2, axis=1) - distance) / 2 + jnp.sum(jnp.log(jnp.diag(inverse)))

    def weighted(done: Array, scores: Array, mixture: Array, logs: Array) -> Weighted:
        mass = jnp.where(done <= first, jnp.log(done * 1.0), mixture) + jnp.log(size * 1.0)
        return Weighted(scores, jnp.where(rounds < done, -mass, -jnp.inf), logs)

    def proposed(done: Array, scores: Array, mixture: Array, logs: Array, frames: tuple) -> tuple:
        mean, covariance = moments(scores, weighted(done, scores, mixture, logs).log_weights)
        root, inverse = linalg.factors(INFLATION**2 * covariance)
        new = mean[None] + candidates(jax.random.fold_in(key, done), size, dimensions) @ root.T
        frames = frames[0].at[done].set(mean), frames[1].at[done].set(inverse)
        used = (jnp.arange(most) >= first) & (jnp.arange(most) < done)
        earlier = jnp.where(used[:, None], jax.vmap(log_ratio, (None, 0, 0))(new, *frames), -jnp.inf)
        own = jnp.logaddexp(jnp.log(first * 1.0), logsumexp(earlier, axis=0))
        scores, mixture = (_put(*pair, done * size) for pair in ((scores, new), (mixture, own)))
        return scores, jnp.logaddexp(mixture, log_ratio(scores, mean, inverse)), frames

    def advance(carry: tuple) -> tuple:
        done, scores, mixture, logs, frames = carry
        if most > first:
            scores, mixture, frames = jax.lax.cond(
                done < first, lambda *_: (scores, mixture, frames), proposed, *carry
            )
        new = weigh(jax.lax.dynamic_slice_in_dim(scores, done * size, size))
        return done + 1, scores, mixture, _put(logs, new, done * size), frames

    def unfinished(carry: tuple) -> Array:
        done, found = carry[0], weighted(*carry[:4])
        worth = effective_size(normalised(found.log_weights))
        # The likelihood's peak bounds the evidence, and is nearer with each round.
        peak = found.logs[:, -1].max() + dimensions * 10 / (done - first + 1)
        hopeful = jnp.where(worth > 4, logsumexp(found.log_weights), peak) + 3 > effort.floor
        return (done < first) | ((done < most) & (worth > 0) & (worth < effort.wanted) & hopeful)

    blank = jnp.full((most * size, jax.eval_shape(weigh, scores[:size]).shape[1]), -jnp.inf, float)
    start = jnp.int32(0), scores, jnp.full(most * size, jnp.log(first * 1.0), float), blank, (means, roots)
    return weighted(*jax.lax.while_loop(unfinished, advance, start)[:4])


def moments(x: Float[Array, "n k"], log_weights: Float[Array, " n"]) -> tuple[Array, Array]:
    """A mean and a covariance, which stay sound where the weights are worth few candidates."""
    size = x.shape[1]

    def bisect(_: int, ends: tuple[Array, Array]) -> tuple[Array, Array]:
        middle = (ends[0] + ends[1]) / 2
        enough = effective_size(normalised(jnp.exp(middle) * log_weights)) >= 2 * size + 4
        return jnp.where(enough, middle, ends[0]), jnp.where(enough, ends[1], middle)

    # The largest power up to 1 that leaves the weights worth enough.
    whole = effective_size(normalised(log_weights)) >= 2 * size + 4
    ends = jnp.where(whole, 0.0, -20.0), jnp.zeros(())
    weights = normalised(jnp.exp(jax.lax.fori_loop(0, 9 * ~whole, bisect, ends)[0]) * log_weights)
    mean = weights @ x
    covariance = ((x - mean[None]) * weights[:, None]).T @ (x - mean[None])
    # Few points estimate correlations badly.
    doubt = jnp.minimum(0.3, 3 * size * jnp.sum(weights**2))
    return mean, (1 - doubt) * covariance + jnp.diag(doubt * jnp.diag(covariance) + 1e-9)


def _put(buffer: Array, new: Array, start: Array) -> Array:
    return jax.lax.dynamic_update_slice_in_dim(buffer, new, start, 0)
