"""Seasonal factors that a table's series lend each other.

Each series' ratios to its moving mean are averaged by place in the season. Its factors are then a
product of effects: the table's and each key group's, from the other series in them. Each effect is
shrunk by how much of it is noise, which shows in the difference between odd and even cycles.
"""

from collections.abc import Sequence

import numpy as np
from jaxtyping import Float, Int
from scipy import sparse

# A season that is no whole number of steps, such as a year of days, has this many places.
COARSE = 52
LEAST_EFFECT = 0.02
# A value counts for at most this many times its moving mean, or times the places of its season.
LARGEST_RATIO = 12


def size_of(period: float) -> int:
    return int(period) if period == int(period) else min(round(period), COARSE)


def places(clock: np.ndarray, period: float) -> tuple[np.ndarray, np.ndarray]:
    """Whether each time's cycle is odd, and its place in it."""
    cycles, rest = np.divmod(clock + 0.25, period)
    return cycles.astype(np.intp) % 2, (rest * (size_of(period) / period)).astype(np.intp)


def between(clock: np.ndarray, period: float) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """The places on each side of each time, and how far it lies toward the second.

    Where a place holds several steps, the season is a line through the places' middles.
    """
    size, place = size_of(period), places(clock, period)[1]
    if period < 2 * size:
        return place, place, np.zeros(place.shape, np.float32)
    below, share = np.divmod((clock + 0.25) % period * (size / period) - 0.5, 1)
    return (
        below.astype(np.intp) % size,
        (below.astype(np.intp) + 1) % size,
        share.astype(np.float32),
    )


def tally(
    values: Float[np.ndarray, "n steps"],
    known: Float[np.ndarray, "n steps"],
    clock: Float[np.ndarray, "n steps"],
    period: float,
) -> Float[np.ndarray, "2 n 2 places"]:
    """The values and what was expected of them, over the moving mean, by parity and place.

    `known` holds the factors of shorter seasons.
    """
    seen, window = ~np.isnan(values), max(round(period), 2)
    ends = values.shape[1] - np.argmax(seen[:, ::-1], axis=1)[:, None]
    starts = np.argmax(seen, axis=1)[:, None]
    first = np.maximum(np.minimum(np.arange(values.shape[1]) - window // 2, ends - window), starts)
    last = np.minimum(first + window, values.shape[1])
    sums = (
        np.pad(np.cumsum(np.where(seen, part, 0), axis=1), [(0, 0), (1, 0)])
        for part in (values, known)
    )
    total, exposure = (
        np.take_along_axis(s, last, 1) - np.take_along_axis(s, first, 1) for s in sums
    )
    seen &= ends - starts >= window
    expected = known * np.maximum(total, 0) / np.where(exposure > 0, exposure, 1)
    size, (odd, place) = size_of(period), places(clock, period)
    cells = ((np.arange(len(values))[:, None] * 2 + odd) * size + place)[seen]
    return np.array(
        [np.bincount(cells, part[seen], len(values) * 2 * size) for part in (values, expected)]
    ).reshape(2, -1, 2, size)


def factors(
    tallies: Float[np.ndarray, "2 n 2 places"], groupings: Sequence[Int[np.ndarray, " n"]]
) -> Float[np.ndarray, "n 3 places"]:
    """For even cycles, for odd ones, and for the future; from the coarsest grouping to the finest.

    A cycle's factors come from the cycles of the other parity. Otherwise a shock that all series
    had would seem to have been foreseen.
    """
    actual, expected = (
        np.concatenate([t[:, ::-1], t.sum(axis=1, keepdims=True)], 1) for t in tallies
    )
    found = np.ones_like(actual)
    for members in groupings:
        exposure = expected * found[:, 2:]
        excess = _ratio(actual - exposure, exposure)
        both = _ratio(exposure[:, 0] * exposure[:, 1], exposure[:, 2])
        squares = np.sum(both * (excess[:, 0] - excess[:, 1]) ** 2, axis=1)
        noise = _ratio(squares, np.sum(both > 0, axis=1))
        level = exposure[:, 2].mean(axis=1)
        # A series with one cycle cannot show its noise, so it is taken to have the usual share.
        usual = np.median(_ratio(noise, level)[noise > 0]) if noise.any() else 0.01
        noise = np.where(both.any(axis=1), np.maximum(noise, 1e-6 * level), usual * level)
        exposure = expected * found
        excess, precision = (
            _ratio(actual - exposure, exposure),
            _ratio(exposure, noise[:, None, None]),
        )
        weights = precision / (1 + _spread(excess[:, 2], precision[:, 2]) * precision)
        adding = sparse.csr_array((np.ones(len(members)), (members, np.arange(len(members)))))
        mass, pull = (
            (adding @ part.reshape(len(part), -1)).reshape(-1, *part.shape[1:])
            for part in (weights, weights * excess)
        )
        between = _spread(_ratio(pull[:, 2], mass[:, 2]), mass[:, 2])
        effect = (
            between * (pull[members] - weights * excess) / (1 + between * (mass[members] - weights))
        )
        found *= np.maximum(1 + effect, LEAST_EFFECT)
    return found / found.mean(axis=2, keepdims=True)


def own(tallies: Float[np.ndarray, "2 n 2 places"]) -> Float[np.ndarray, "n 3 places"]:
    actual, expected = (
        np.concatenate([t[:, ::-1], t.sum(axis=1, keepdims=True)], 1) for t in tallies
    )
    return np.maximum(1 + _ratio(actual - expected, expected), LEAST_EFFECT)


def steadied(factors: Float[np.ndarray, "*n places"]) -> Float[np.ndarray, "*n places"]:
    """A running median of three places, which drops what moves about, such as Easter's week."""
    before, after = np.roll(factors, 1, axis=-1), np.roll(factors, -1, axis=-1)
    return factors.clip(np.minimum(before, after), np.maximum(before, after))


def _spread(excess: np.ndarray, precision: np.ndarray) -> float:
    """The variance of true effects, from estimates of these precisions. Paule and Mandel's way."""
    spread = 0.0
    for _ in range(4):
        weights = precision / (1 + spread * precision)
        told = np.sum(weights**2 * excess**2 - weights / (1 + spread * precision))
        spread = max(told / max(np.sum(weights**2), 1e-300), 0.0)
    return spread


def _ratio(top: np.ndarray, bottom: np.ndarray) -> np.ndarray:
    return top / np.where(bottom > 0, bottom, np.inf)
