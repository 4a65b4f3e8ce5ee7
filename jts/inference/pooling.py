"""The panel's own prior over candidates, learned from its table of likelihoods."""

import numpy as np
import pandas as pd
from jaxtyping import Float, Int

from jts.kernels.batching import groups

ROUNDS = 8
# This many series learn the pooled prior, and the rest take it from them.
VOTERS = 2048
# Log weights this far below a row's best count as zero, which also spares slow subnormal numbers.
NEGLIGIBLE = -60.0


def normalised(log_weights: Float[np.ndarray, "n k"]) -> Float[np.ndarray, "n k"]:
    """Rows that sum to one. A row with no finite entry is all zeros."""
    top = np.max(log_weights, axis=1, keepdims=True)
    below = log_weights - np.where(np.isfinite(top), top, 0)
    return shares(np.exp(below, out=np.zeros_like(below), where=below > NEGLIGIBLE))


def shares(weights: Float[np.ndarray, "n k"]) -> Float[np.ndarray, "n k"]:
    """Each row over its sum, or zeros."""
    totals = weights.sum(axis=1, keepdims=True)
    return weights / np.where(totals > 0, totals, 1)


def resampled(weights: Float[np.ndarray, "n k"], count: int) -> Int[np.ndarray, "n count"]:
    """Systematic resampling of each row."""
    levels = (np.arange(count) + 0.5) / count
    return np.stack([np.searchsorted(row, levels * row[-1]) for row in np.cumsum(weights, axis=1)])


def in_turns(pools: Int[np.ndarray, " n"]) -> Int[np.ndarray, " n"]:
    """An order in which the pools take turns, so that the small ones have their voters too."""
    return np.argsort(pd.Series(pools).groupby(pools).cumcount().to_numpy(), kind="stable")


def by_pool(
    alone: Float[np.ndarray, "n k"],
    prior: Float[np.ndarray, " k"],
    strength: float,
    pools: Int[np.ndarray, " n"],
    votes: dict[int, np.ndarray],
) -> tuple[Float[np.ndarray, "n k"], dict[int, np.ndarray]]:
    """Weights under each pool's `votes`. A pool that has none yet gets those of these series."""
    weights, votes = np.empty_like(alone), dict(votes)
    for members in groups(pools):
        if (pool := int(pools[members[0]])) in votes:
            weights[members] = informed(alone[members], prior, strength, votes[pool])
        else:
            weights[members] = pooled(alone[members], prior, strength)
            votes[pool] = weights[members].sum(axis=0)
    return weights, votes


def pooled(
    alone: Float[np.ndarray, "n k"], prior: Float[np.ndarray, " k"], strength: float
) -> Float[np.ndarray, "n k"]:
    """Posterior weights when series draw their candidates from one unknown distribution.

    `alone` holds the weights under `prior`. The shared distribution has a Dirichlet prior worth
    `strength` series. Each series is weighed against the votes of the others and not its own, which
    would only confirm it (collapsed variational Bayes, Asuncion et al. 2009).
    """
    weights = alone
    for _ in range(ROUNDS):
        weights = informed(alone, prior, strength, weights.sum(axis=0) - weights)
    return weights


def informed(
    alone: Float[np.ndarray, "n k"],
    prior: Float[np.ndarray, " k"],
    strength: float,
    votes: Float[np.ndarray, "*n k"],
) -> Float[np.ndarray, "n k"]:
    """The weights `alone`, had their prior also counted `votes` from other series."""
    return shares(alone * (1 + np.maximum(votes, 0) / (strength * prior)))
