"""The bank for one series alone: candidates from the prior, and then where the weight fell."""

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
from jaxtyping import Float
from scipy.special import logsumexp, ndtri

from jts.inference import pooling, refinement
from jts.inference.pooling import resampled
from jts.kernels.lattice import lattice

ROUND = 128
# A narrow peak must be met by chance before it can be refined.
RUGGED_ROUNDS = 8
# Once the weights are worth this many candidates, the evidence is known within this many nats.
ROUGH_SIZE, ROUGH_ERROR = 4, 3.0
SHAPE_KNOWN = 60  # effective candidates


class Effort(NamedTuple):
    wanted: float  # refine until the weights are worth this many candidates,
    rounds: int = 80  # or for this many rounds,
    floor: float = -np.inf  # or until the log evidence is clearly below this

    def for_evidence(self, dimensions: int) -> "Effort":
        """Proposals overfit their own candidates, which lowers it by about d²/(8·wanted)."""
        return self._replace(wanted=self.wanted * max(dimensions / 8, 1) ** 2)


class Weighted(NamedTuple):
    scores: Float[np.ndarray, "k d"]
    weights: Float[np.ndarray, " k"]
    log_evidence: float
    effective_size: float

    @property
    def error(self) -> float:
        """Of the log evidence."""
        with np.errstate(divide="ignore"):
            return np.sqrt(max(1 / np.float64(self.effective_size) - 1 / len(self.weights), 0))

    def resampled(self, count: int) -> Float[np.ndarray, "count d"]:
        """Draws of equal weight, in no order."""
        (picks,) = resampled(self.weights[None], count)
        return self.scores[np.random.default_rng(0).permutation(picks)]

    @property
    def frame(self) -> tuple[Float[np.ndarray, " d"], Float[np.ndarray, "d d"]]:
        """The mean, and a covariance that stays sound where the weights are few."""
        return next(refinement.moments(self.scores, np.log(self.weights[None] + 1e-300)))


def weigh(
    log_likelihoods: Callable[[Any], Any],
    dimensions: int,
    effort: Effort,
    rugged: bool,
) -> Weighted:
    """Each call of `log_likelihoods` gets `ROUND` candidates."""

    def weighed(points: np.ndarray) -> np.ndarray:
        rounds = np.split(ndtri(points), len(points) // ROUND)
        return np.concatenate([log_likelihoods(scores) for scores in rounds])

    points = lattice(ROUND * (RUGGED_ROUNDS if rugged else 2), dimensions)
    logs = weighed(points)
    proposals: list[refinement.Proposal] = []
    for number in range(effort.rounds + 1):
        log_weights = (logs + refinement.log_prior_weights(points, proposals))[None]
        weights = pooling.normalised(log_weights)
        size = refinement.effective_sizes(weights)[0]
        # The likelihood's peak bounds the evidence, and is nearer with each round.
        best = (
            logsumexp(log_weights)
            if size > ROUGH_SIZE
            else logs.max() + dimensions * 10 / (number + 1)
        )
        hopeless = best + ROUGH_ERROR < effort.floor
        if not 0 < size < effort.wanted or number == effort.rounds or hopeless or not dimensions:
            break
        # Once the weights show the posterior's shape, a candidate is worth about half of one.
        rounds = 1 if size < SHAPE_KNOWN else min(1 + int(2 * (effort.wanted - size)) // ROUND, 8)
        added, sources = refinement.propose(points, log_weights, rounds * ROUND)
        points, logs = np.concatenate([points, added]), np.append(logs, weighed(added))
        proposals += sources
    return Weighted(ndtri(points), weights[0], logsumexp(log_weights), size)
