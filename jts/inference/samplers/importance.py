"""The bank for one series alone: candidates from the prior, and then where the weight fell."""

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
from jaxtyping import Float
from scipy.special import logsumexp, ndtri

from jts.inference import pooling, refinement
from jts.kernels.lattice import lattice

ROUND, MOST_ROUNDS = 256, 40
# A narrow peak must be met by chance before it can be refined.
RUGGED_ROUNDS = 6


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
        totals = np.cumsum(self.weights)
        picks = np.searchsorted(totals, (np.arange(count) + 0.5) / count * totals[-1])
        return self.scores[np.random.default_rng(0).permutation(picks)]

    @property
    def frame(self) -> tuple[Float[np.ndarray, " d"], Float[np.ndarray, "d d"]]:
        """The mean, and a covariance that stays sound where the weights are few."""
        return next(refinement.moments(self.scores, np.log(self.weights[None] + 1e-300)))


def weigh(
    log_likelihoods: Callable[[Any], Any],
    dimensions: int,
    wanted: float,
    rugged: bool,
) -> Weighted:
    """Refine until the weights are worth `wanted` candidates. Each call gets `ROUND` of them."""

    def weighed(points: np.ndarray) -> np.ndarray:
        rounds = np.split(ndtri(points), len(points) // ROUND)
        return np.concatenate([np.asarray(log_likelihoods(scores)) for scores in rounds])

    points = lattice(ROUND * (RUGGED_ROUNDS if rugged else 1), dimensions)
    logs = weighed(points)
    proposals: list[refinement.Proposal] = []
    for number in range(MOST_ROUNDS + 1):
        log_weights = (logs + refinement.log_prior_weights(points, proposals))[None]
        weights = pooling.normalised(log_weights)
        size = refinement.effective_sizes(weights)[0]
        if not 0 < size < wanted or number == MOST_ROUNDS or not dimensions:
            break
        added, sources = refinement.propose(points, log_weights, ROUND)
        points, logs = np.concatenate([points, added]), np.append(logs, weighed(added))
        proposals += sources
    return Weighted(ndtri(points), weights[0], logsumexp(log_weights), size)
