"""A sharper evidence and posterior, by bridge sampling (Meng and Wong 1996).

A mixture is fitted to half of nested sampling's draws, and fresh draws are taken from it. Where it
covers the posterior well, this is importance sampling. Where it is thin, weights level off and the
other half of the draws stands in. So weights are bounded, and the error holds even then.
"""

import math
from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax.nn import logsumexp, sigmoid
from jaxtyping import Array, Float, Int, UInt32

from jts.kernels.nested import mixture
from jts.kernels.nested.cube import Chart, Points, Target, evaluate
from jts.kernels.nested.noise import stream
from jts.kernels.nested.scouts import Scouted
from jts.kernels.resampling import resampled

# Nested draws are related to each other. One counts as this share of an independent draw.
NESTED_WORTH = 0.05
MOST_ROUNDS = 4
# Another round follows only if this one cut the error to this share.
WORTHWHILE = 0.85
FITTING_ROUNDS, FEW_DIMENSIONS = 8, 5


class Bridged(NamedTuple):
    points: Points  # the fresh ones, and then the nested ones
    weights: Float[Array, " points"]
    log_evidence: Float[Array, ""]
    error: Float[Array, ""]
    rounds: Int[Array, ""]
    invalid: Int[Array, ""]


def bridge(
    seed: UInt32[Array, " 2"],
    target: Target,
    periodic: tuple[bool, ...],
    nested: Points,
    scouted: Scouted,
    log_evidence: Float[Array, ""],
    count: int,
    error: float,
) -> Bridged:
    """Refit the mixture and draw `count` points from it, until the error is `error` or less."""
    chart, (size, d) = Chart.around(nested.cube, periodic), nested.cube.shape
    nested_scores, worth = chart.scores(nested.cube), NESTED_WORTH * size / 2
    # Fitting is most of a small run's time, and few dimensions need few points.
    count_fitted = size // (4 if d <= FEW_DIMENSIONS else 2)
    for_fitting = jnp.append(jnp.ones(count, bool), jnp.arange(size) % 2 == 0)

    def one_round(state: tuple[Bridged, Array, Array]) -> tuple[Bridged, Array, Array]:
        last, scores, _ = state
        picks = resampled(last.weights * for_fitting, count_fitted, 0.5)
        # At first, every other point is from the modes that the scouts found.
        others = chart.scores(scouted.cube)[jnp.arange(count_fitted) // 2 % len(scouted.cube)]
        taken = scouted.found & (last.rounds == 0) & (jnp.arange(count_fitted) % 2 == 1)
        fitted = jnp.where(taken[:, None], others, scores[picks])
        proposal = mixture.fit(fitted, mixture.most_components(count_fitted, d), FITTING_ROUNDS)
        drawn = proposal.sample(stream(seed, 2 + last.rounds), count)
        fresh, invalid = evaluate(target, chart.cube(drawn))
        points, scores = fresh.join(nested), jnp.concatenate([drawn, nested_scores])
        log_priors = chart.log_prior(scores)
        # Measured from the nested evidence, so that a large one costs no digits.
        odds = points.log_likelihoods - log_evidence + log_priors - proposal.log_density(scores)
        odds += math.log(worth / count)

        def shares(shift: Array) -> tuple[Array, Array]:
            """How much each fresh point is the posterior's, and each unused one the mixture's."""
            return sigmoid(odds[:count] - shift), sigmoid(shift - odds[count + 1 :: 2])

        def improve(_: int, shift: Array) -> Array:
            ours, theirs = shares(shift)
            return shift + jnp.log(ours.sum() / (worth * theirs.mean()))

        shift = jax.lax.fori_loop(0, 12, improve, logsumexp(odds[:count]) - math.log(worth))
        ours, theirs = shares(shift)
        variance = ours.var() / ours.mean() ** 2 / count + theirs.var() / theirs.mean() ** 2 / worth
        weights = sigmoid(odds - shift) * jnp.where(
            jnp.arange(count + size) < count, 1, worth / size
        )
        found = Bridged(
            points,
            weights / weights.sum(),
            log_evidence + shift,
            jnp.sqrt(variance),
            last.rounds + 1,
            last.invalid + invalid,
        )
        return found, scores, found.error < WORTHWHILE * last.error

    padding = nested.take(jnp.zeros(count, jnp.int32))
    weights = jnp.pad(jnp.ones_like(nested.log_likelihoods), (count, 0))
    zero = jnp.zeros((), jnp.int32)
    start = Bridged(
        padding.join(nested),
        weights,
        log_evidence,
        jnp.full_like(log_evidence, jnp.inf),
        zero,
        zero,
    )
    return jax.lax.while_loop(
        lambda state: (state[0].error > error) & (state[0].rounds < MOST_ROUNDS) & state[2],
        one_round,
        (start, jnp.pad(nested_scores, [(count, 0), (0, 0)]), zero == 0),
    )[0]
