"""How the shocks of different series move together, with no n × n matrix.

Each series' future shock is a random mix of its own recent innovations, and all series use the same
mix. So any two are correlated as their innovations were, and any sum has the variance that its
innovations showed. Each shock by itself is still exactly standard normal.
"""

from typing import Any, NamedTuple

import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float, Int

# The latest innovations that tell the dependence.
WINDOW = 128
# Independence counts as this many of them, which matters for short series alone.
INDEPENDENT_COUNT = 3
# Past this many steps × paths, mixes are used again with random signs.
MOST_MIXES = 2**16


class Mixes(NamedTuple):
    """The random numbers that all series share."""

    weights: Float[Array, "window mixes"]
    picks: Int[Array, "steps paths"]
    signs: Float[Array, "steps paths"]


def loadings(innovations: Float[np.ndarray, "n window"]) -> Float[np.ndarray, "n window"]:
    """Rows whose products are the correlations. `innovations` are zero where they are unknown."""
    counts = np.count_nonzero(innovations, axis=1, keepdims=True)
    squares = np.sum(innovations**2, axis=1, keepdims=True)
    shared = counts / (counts + INDEPENDENT_COUNT)
    return (innovations * np.sqrt(shared / np.where(squares > 0, squares, 1))).astype(np.float32)


def latest(errors: Float[np.ndarray, "n steps"], lengths: np.ndarray) -> np.ndarray:
    """The window of each row that ends at its length, with zeros before its start."""
    places = lengths[:, None] + np.arange(-min(WINDOW, errors.shape[1]), 0)
    return np.take_along_axis(errors, np.maximum(places, 0), axis=1) * (places >= 0)


def coupled(
    rng: np.random.Generator,
    totals: Float[np.ndarray, " paths"],
    loading: Float[np.ndarray, " window"],
    common: Float[np.ndarray, "window paths"],
) -> Int[np.ndarray, " paths"]:
    """An order for finished paths, in which their totals move with other series' totals."""
    normals = loading @ common + np.sqrt(1 - loading @ loading) * rng.normal(size=len(totals))
    return np.argsort(totals, kind="stable")[np.argsort(np.argsort(normals))]


def mixes(rng: np.random.Generator, window: int, steps: int, paths: int) -> Mixes:
    count = min(steps * paths, MOST_MIXES)
    return Mixes(
        jnp.asarray(rng.standard_normal((window, count), np.float32)),
        jnp.asarray(rng.permutation(steps * paths).reshape(steps, paths) % count, jnp.int32),
        jnp.asarray(rng.choice([-1, 1], (steps, paths)), jnp.float32),
    )


def shocks(
    shared: Mixes, loading: Float[Any, " window"], own: Float[Any, "steps paths"]
) -> Float[Any, "steps paths"]:
    """One series' standard normal shocks, given independent ones for what it does not share."""
    common = (loading @ shared.weights)[shared.picks] * shared.signs
    return common + (1 - loading @ loading) ** 0.5 * own
