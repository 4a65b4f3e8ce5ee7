"""Importance sampling over standard normal scores, with more draws where the weight lies.

This is adaptive multiple importance sampling (Cornuet et al. 2012). Each round fits a Gaussian to
the weights. Every candidate, old or new, is then weighed against the mixture of all the proposals.
"""

import functools
from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax.scipy.special import logsumexp, ndtri
from jaxtyping import Array, Float, Int, PRNGKeyArray

from jts.kernels import compiling, linalg
from jts.kernels.lattice import lattice
from jts.kernels.resampling import resampled

# A proposal is this much wider than the weights that it follows, so that it covers their tails.
INFLATION = 1.25
EDGE = 1e-6
# Once the weights are worth this many candidates, the evidence is known within this many nats.
ROUGH_SIZE, ROUGH_ERROR = 4, 3.0


class Effort(NamedTuple):
    first: int  # rounds from the prior
    most: int  # rounds in all, once it is `suited`
    size: int  # candidates in a round
    wanted: Any  # refine until the weights are worth this many candidates,
    floor: Any = -jnp.inf  # or until the log evidence is clearly below this

    def suited(self, dimensions: int, rugged: bool) -> "Effort":
        """Proposals overfit their own candidates, which lowers the evidence by about d²/(8·wanted).

        A narrow peak must be met by chance before it can be refined.
        """
        first = self.first * (4 if rugged else 1)
        return self._replace(
            first=first, most=self.most + first, wanted=self.wanted * max(dimensions / 8, 1) ** 2
        )


class Weighted(NamedTuple):
    """Candidates that were not needed have a `log_prior` of −inf."""

    scores: Float[Array, "n k"]
    log_prior: Float[Array, " n"]  # the log of the prior mass that each stands for
    logs: Float[Array, "n m"]  # what the likelihood gave; the weights follow the last

    @property
    def log_weights(self) -> Float[Array, " n"]:
        return self.log_prior + self.logs[:, -1]

    @property
    def error(self) -> Float[Array, ""]:
        """Of the log evidence. In NumPy or JAX."""
        size, used = effective_size(normalised(self.log_weights)), (self.log_prior > -np.inf).sum()
        return (1 / (size + 1e-30) - 1 / used).clip(0) ** 0.5


def candidates(key: PRNGKeyArray, count: int, dimensions: int) -> Float[Array, "count k"]:
    """Standard normal scores that spread evenly: a lattice, shifted at random."""
    shift = jax.random.uniform(key, (1, dimensions), jnp.float32)
    return ndtri(
        ((lattice(count, dimensions).astype(np.float32) + shift) % 1)
        .astype(float)
        .clip(EDGE, 1 - EDGE)
    )


def normalised(log_weights: Float[Any, "*n k"]) -> Float[Any, "*n k"]:
    """Rows that sum to one. A row with no finite entry is all zeros. In NumPy or JAX."""
    xp = log_weights.__array_namespace__()
    top = xp.max(log_weights, axis=-1, keepdims=True)
    weights = xp.exp(log_weights - xp.where(xp.isfinite(top), top, 0))
    return weights / xp.maximum(xp.sum(weights, axis=-1, keepdims=True), 1)


def effective_size(weights: Float[Array, "*n k"]) -> Float[Array, "*n"]:
    """How many equally weighted candidates a row is worth; zero for a row of zeros."""
    return weights.sum(axis=-1) ** 2 / ((weights**2).sum(axis=-1) + 1e-30)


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


class _Progress(NamedTuple):
    done: Int[Array, ""]  # rounds
    scores: Float[Array, "n k"]
    mixture: Float[Array, " n"]  # the log of the proposals' summed density, over the prior's
    logs: Float[Array, "n m"]
    means: Float[Array, "rounds k"]  # of the proposals
    inverses: Float[Array, "rounds k k"]  # of their covariances' roots

    @property
    def size(self) -> int:
        return len(self.scores) // len(self.means)

    def weighted(self) -> Weighted:
        used = jnp.arange(len(self.scores)) < self.done * self.size
        return Weighted(
            self.scores, jnp.where(used, -self.mixture - np.log(self.size), -jnp.inf), self.logs
        )


def adapted(
    key: PRNGKeyArray,
    weigh: Callable[[Float[Array, "size k"]], Float[Array, "size m"]],
    dimensions: int,
    effort: Effort,
    width: int = 1,
) -> Weighted:
    """`weigh` gives `width` numbers for each candidate. The last is its log likelihood, or −inf.

    Outside a trace the rounds are a Python loop, so that only `weigh` is compiled for each model.
    """

    def advance(carry: tuple[_Progress, Array, Array]) -> tuple[_Progress, Array, Array]:
        return _advanced(key, carry[0], weigh(carry[1]), effort.wanted, effort.floor, effort.first)

    carry = _begun(key, dimensions, width, *effort[:3])
    if compiling.is_tracing():
        return jax.lax.while_loop(lambda carry: carry[2], advance, carry)[0].weighted()
    while carry[2]:
        carry = advance(carry)
    return _weighted(carry[0])


_weighted = compiling.jit(_Progress.weighted)


@functools.partial(compiling.jit, static_argnums=(1, 2, 3, 4, 5))
def _begun(
    key: PRNGKeyArray, dimensions: int, width: int, first: int, most: int, size: int
) -> tuple:
    prior, count = candidates(key, first * size, dimensions), most * size
    scores = jnp.pad(prior, [(0, count - len(prior)), (0, 0)])
    frames = jnp.zeros((most, dimensions)), jnp.zeros((most, dimensions, dimensions))
    blank = jnp.full(count, np.log(first), float), jnp.full((count, width), -jnp.inf, float)
    return _Progress(jnp.int32(0), scores, *blank, *frames), prior[:size], jnp.array(True)


@functools.partial(compiling.jit, static_argnums=5)
def _advanced(
    key: PRNGKeyArray, now: _Progress, logs: Array, wanted: Any, floor: Any, first: int
) -> tuple:
    """With one round's `logs` taken in; the next round's candidates; and if they are needed."""
    size, (most, dimensions) = now.size, now.means.shape
    now = now._replace(done=now.done + 1, logs=_put(now.logs, logs.astype(float), now.done * size))
    log_weights = now.weighted().log_weights
    worth = effective_size(normalised(log_weights))
    # The likelihood's peak bounds the evidence, and is nearer with each round.
    peak = now.logs[:, -1].max() + dimensions * 10 / jnp.maximum(now.done - first + 1, 1)
    hopeful = jnp.where(worth > ROUGH_SIZE, logsumexp(log_weights), peak) + ROUGH_ERROR > floor
    refines = (now.done >= first) & (now.done < most) & (worth > 0) & (worth < wanted) & hopeful

    def log_ratio(x: Array, mean: Array, inverse: Array) -> Array:
        """Of a proposal's density to the prior's."""
        distance = jnp.sum(((x - mean[None]) @ inverse.T) ** 2, axis=1)
        return (jnp.sum(x**2, axis=1) - distance) / 2 + jnp.sum(jnp.log(jnp.diag(inverse)))

    def proposed(now: _Progress) -> _Progress:
        mean, covariance = moments(now.scores, log_weights)
        root, inverse = linalg.factors(INFLATION**2 * covariance)
        new = mean[None] + candidates(jax.random.fold_in(key, now.done), size, dimensions) @ root.T
        used = (jnp.arange(most) >= first) & (jnp.arange(most) < now.done)
        earlier = jax.vmap(log_ratio, (None, 0, 0))(new, now.means, now.inverses)
        own = jnp.logaddexp(
            np.log(first), logsumexp(jnp.where(used[:, None], earlier, -jnp.inf), axis=0)
        )
        scores, mixture = (
            _put(*pair, now.done * size) for pair in ((now.scores, new), (now.mixture, own))
        )
        mixture = jnp.logaddexp(mixture, log_ratio(scores, mean, inverse))
        frames = now.means.at[now.done].set(mean), now.inverses.at[now.done].set(inverse)
        return _Progress(now.done, scores, mixture, now.logs, *frames)

    if most > first and dimensions:
        now = jax.lax.cond(refines, proposed, lambda now: now, now)
    following = jax.lax.dynamic_slice_in_dim(now.scores, now.done * size, size)
    return now, following, (now.done < first) | (refines & (dimensions > 0))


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
