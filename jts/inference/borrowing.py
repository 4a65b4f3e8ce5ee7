"""Seasonal factors that a panel's series lend each other.

Each series' ratios to its moving mean are averaged by place in the season. The factors are then a
product of effects: the panel's, each key group's, and the series' own. Each effect is shrunk by how
much of it is noise, which shows in the difference between odd and even cycles.
"""

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from jaxtyping import Float, Int
from scipy import sparse

# A season that is no whole number of steps, such as a year of days, has this many places.
COARSE = 26
LEAST_EFFECT, GRADIENT_STEPS = 0.02, 30
# Rows that are worked on at once hold about this many values.
AT_ONCE = 2**20


class Pattern(NamedTuple):
    period: float
    factors: Float[np.ndarray, "n places"]

    def at(self, rows: np.ndarray, clock: Float[np.ndarray, "rows steps"]) -> np.ndarray:
        return self.factors[rows[:, None], places(clock, self.period)]


def places(clock: np.ndarray, period: float) -> np.ndarray:
    return ((clock + 0.25) % period * (_count(period) / period)).astype(np.intp)


def tally(
    values: Float[np.ndarray, "n steps"],
    known: Float[np.ndarray, "n steps"],
    clock: Float[np.ndarray, "n steps"],
    period: float,
) -> Float[np.ndarray, "2 n 2 places"]:
    """The values, and what was expected of them, added up by the cycle's parity and the place.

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
    size = _count(period)
    cells = (
        np.arange(len(values))[:, None] * 2 + ((clock + 0.25) // period).astype(int) % 2
    ) * size
    cells = (cells + places(clock, period))[seen]
    return np.array(
        [np.bincount(cells, part[seen], len(values) * 2 * size) for part in (values, expected)]
    ).reshape(2, -1, 2, size)


def factors(
    tallies: Float[np.ndarray, "2 n 2 places"],
    groupings: Sequence[Int[np.ndarray, " n"]],
    counted: np.ndarray,
) -> Float[np.ndarray, "n places"]:
    """From the coarsest grouping to the finest. Series that are `counted` add their own effect."""
    actual, expected = tallies
    found = np.ones_like(actual[:, 0])
    for members in (*groupings, None):
        exposure = expected * found[:, None]
        halves = _ratio(actual - exposure, exposure)
        both = _ratio(exposure.prod(axis=1), exposure.sum(axis=1))
        noise = _ratio(
            np.sum(both * np.diff(halves, axis=1)[:, 0] ** 2, axis=1), np.sum(both > 0, axis=1)
        )
        level = exposure.sum(axis=(1, 2)) / max(exposure[0].size, 1)
        noise = np.maximum(noise, np.where(counted, 1, 1e-6 * level))[:, None]
        paired = counted | both.any(axis=1)
        precision = _ratio(exposure.sum(axis=1), noise) * paired[:, None]
        excess = _ratio((actual - exposure).sum(axis=1), exposure.sum(axis=1))
        spread = _spread(excess, precision)
        if members is None:
            effect = np.zeros_like(excess)
            weights = _ratio(both, noise + 4 * spread * both)[counted]
            effect[counted] = _smoothed(
                excess[counted], precision[counted], halves[counted], weights
            )
        else:
            weights = precision / (1 + spread * precision)
            adding = sparse.csr_array((np.ones(len(members)), (members, np.arange(len(members)))))
            mass = adding @ weights
            mean = _ratio(adding @ (weights * excess), mass)
            between = _spread(mean, mass)
            effect = (mean * _ratio(between * mass, 1 + between * mass))[members]
        found *= np.maximum(1 + effect, LEAST_EFFECT)
    return found / found.mean(axis=1, keepdims=True)


def _smoothed(
    excess: Float[np.ndarray, "n places"],
    precision: np.ndarray,
    halves: Float[np.ndarray, "n 2 places"],
    weights: np.ndarray,
) -> np.ndarray:
    """Each series' own effect. Sparse counts hide their noise, but what odd and even cycles agree
    on is real; and that shows too how places go together, such as neighbours and like hours."""
    size, spectra = excess.shape[1], np.fft.rfft(halves * weights[:, None])
    power = np.sum(spectra[:, 0] * spectra[:, 1].conj(), axis=0).real
    power = np.maximum(_ratio(power, np.sum(weights**2)), 0)
    found = np.zeros_like(excess)

    # Conjugate gradients on the effects in units of their prior, whose covariance is circulant.
    def rooted(x: np.ndarray) -> np.ndarray:
        return np.fft.irfft(np.fft.rfft(x) * power**0.5, size)

    direction = residual = rooted(precision * excess)
    for _ in range(GRADIENT_STEPS):
        image = direction + rooted(precision * rooted(direction))
        squares = np.sum(residual**2, axis=1, keepdims=True)
        length = _ratio(squares, np.sum(direction * image, axis=1, keepdims=True))
        found, residual = found + length * direction, residual - length * image
        direction = (
            residual + _ratio(np.sum(residual**2, axis=1, keepdims=True), squares) * direction
        )
    return rooted(found)


def _spread(excess: np.ndarray, precision: np.ndarray) -> float:
    """The variance of true effects, from estimates of these precisions. Paule and Mandel's way."""
    spread = 0.0
    for _ in range(4):
        weights = precision / (1 + spread * precision)
        told = np.sum(weights**2 * excess**2 - weights / (1 + spread * precision))
        spread = max(told / max(np.sum(weights**2), 1e-300), 0.0)
    return spread


def _count(period: float) -> int:
    return int(period) if period == int(period) else min(math.ceil(period), COARSE)


def _ratio(top: np.ndarray, bottom: np.ndarray) -> np.ndarray:
    return top / np.where(bottom > 0, bottom, np.inf)
