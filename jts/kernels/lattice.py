"""Evenly spread points in the unit cube."""

import functools

import numpy as np

MULTIPLIERS_TRIED = 128


@functools.cache
def lattice(count: int, dimensions: int) -> np.ndarray:
    """A rank-1 lattice: each coordinate takes each of `count` levels once, and pairs spread evenly.

    Built component by component (Sloan and Reztsov, 2002). It does the job of Sobol points without
    the half second that importing `scipy.stats` takes.
    """
    index = np.arange(count)
    coprime = index[np.gcd(index, count) == 1]
    rng = np.random.default_rng(0)
    multipliers = rng.permutation(coprime)[:MULTIPLIERS_TRIED]
    levels = multipliers[:, None] * index % count
    share = levels / count
    factors = 1 + 2.0 * (share**2 - share + 1 / 6)
    product, columns = np.ones(count), []
    for _ in range(dimensions):
        best = np.argmin(factors @ product)
        product = product * factors[best]
        columns.append((levels[best] + rng.integers(count)) % count)
    points = (np.array(columns).reshape(dimensions, count).T + 0.5) / count
    points.flags.writeable = False
    return points
