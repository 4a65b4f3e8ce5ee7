"""More candidates where a series' weight has collapsed onto a few.

This is adaptive multiple importance sampling (Cornuet et al. 2012). Each round fits a Gaussian to
the weights of some collapsed series, on the probit scale where the prior is standard normal. Every
candidate, old or new, is then weighed against the mixture of all the proposals.
"""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
from jaxtyping import Float, Int
from scipy.special import ndtr, ndtri

from jts.inference.pooling import normalised
from jts.kernels.lattice import lattice

SERIES_PER_ROUND = 16
# A proposal is this much wider than the weights that it follows, so that it covers their tails.
INFLATION = 1.3
EDGE = 1e-9


class Proposal(NamedTuple):
    """A Gaussian on the probit scale, and how many candidates came from it."""

    size: int
    mean: Float[np.ndarray, " d"]
    root: Float[np.ndarray, "d d"]


def effective_sizes(weights: Float[np.ndarray, "n k"]) -> Float[np.ndarray, " n"]:
    """How many equally weighted candidates each row is worth; zero for a row of zeros."""
    squares = np.sum(weights**2, axis=1)
    return np.divide(1, squares, out=np.zeros_like(squares), where=squares > 0)


def log_prior_weights(
    points: Float[np.ndarray, "k d"], proposals: list[Proposal]
) -> Float[np.ndarray, " k"]:
    """The log of the prior mass that each point stands for. The others came from the prior."""
    if not proposals:
        return np.full(len(points), -np.log(len(points)))
    x = ndtri(points)
    log_density = np.full(len(x), np.log(len(x) - sum(p.size for p in proposals)))
    for count, mean, root in proposals:
        distance = np.sum(((x - mean) @ np.linalg.inv(root).T) ** 2, axis=1)
        log_ratio = (np.sum(x**2, axis=1) - distance) / 2 - np.sum(np.log(np.diag(root)))
        log_density = np.logaddexp(log_density, np.log(count) + log_ratio)
    return -log_density


def propose(
    points: Float[np.ndarray, "k d"], log_weights: Float[np.ndarray, "n k"], count: int
) -> tuple[Float[np.ndarray, "count d"], list[Proposal]]:
    """`count` new points for the series whose `log_weights` are given, and where they came from."""
    x, size = ndtri(points), points.shape[1]
    chosen = np.unique(np.linspace(0, len(log_weights) - 1, SERIES_PER_ROUND).round().astype(int))
    shift = np.random.default_rng(len(points)).random(size)
    normals = ndtri(np.clip((lattice(count, size) + shift) % 1, EDGE, 1 - EDGE))
    drawn, proposals = [], []
    for number, (mean, covariance) in enumerate(moments(x, log_weights[chosen])):
        root = INFLATION * np.linalg.cholesky(covariance)
        own = normals[number :: len(chosen)]
        drawn.append(mean + own @ root.T)
        proposals.append(Proposal(len(own), mean, root))
    return np.clip(ndtr(np.concatenate(drawn)), EDGE, 1 - EDGE), proposals


def moments(
    x: Float[np.ndarray, "k d"], log_weights: Float[np.ndarray, "n k"]
) -> Iterator[tuple[Float[np.ndarray, " d"], Float[np.ndarray, "d d"]]]:
    """A mean and a covariance for each row of weights, which stay sound where those are few."""
    size = x.shape[1]
    for weights in _flattened(log_weights, 2 * size + 4):
        mean = weights @ x
        covariance = (x - mean).T * weights @ (x - mean)
        # Few points estimate correlations badly.
        doubt = min(0.3, 10 * size * np.sum(weights**2))
        diagonal = np.diag(doubt * np.diag(covariance) + EDGE)
        yield mean, (1 - doubt) * covariance + diagonal


def thinned(
    demand: Float[np.ndarray, " k"], count: int
) -> tuple[Int[np.ndarray, " count"], Float[np.ndarray, " count"]]:
    """Keep `count` points by their `demand`. Returns them, and the chance that each had.

    Dividing a point's prior mass by its chance leaves sums unbiased (Fearnhead and Clifford, 2003).
    """
    ranked = np.sort(demand)[::-1]
    remaining = np.cumsum(ranked[::-1])[::-1]
    threshold = np.min(remaining[:count] / (count - np.arange(count)))
    chances = np.minimum(demand / threshold, 1)
    kept = np.unique(np.searchsorted(np.cumsum(chances), np.arange(count) + 0.5))
    return kept, chances[kept]


def _flattened(log_weights: np.ndarray, size: float) -> np.ndarray:
    """The weights, raised to the largest power up to 1 that leaves them worth `size` candidates."""
    if (effective_sizes(whole := normalised(log_weights)) >= size).all():
        return whole
    low, high = np.full((len(log_weights), 1), -30.0), np.zeros((len(log_weights), 1))
    for _ in range(12):
        middle = (low + high) / 2
        enough = effective_sizes(normalised(np.exp(middle) * log_weights))[:, None] >= size
        low, high = np.where(enough, middle, low), np.where(enough, high, middle)
    return normalised(np.exp(low) * log_weights)
