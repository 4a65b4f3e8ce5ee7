"""Systematic resampling. BlackJAX's is as fast, but would add its import to every forecast."""

from typing import Any

import jax.numpy as jnp
from jaxtyping import Array, Float, Int

# Up to this many pairs, comparing all is quicker than a search, to compile and to run.
FEW_PAIRS = 2**15


def resampled(weights: Float[Array, " n"], count: int, offset: Any = 0.5) -> Int[Array, " count"]:
    """Positions in proportion to `weights`, for an offset from 0 to 1."""
    sums = jnp.cumsum(weights)
    levels = (jnp.arange(count) + offset) / count * sums[-1]
    method = "compare_all" if len(weights) * count <= FEW_PAIRS else "scan"
    return jnp.minimum(jnp.searchsorted(sums, levels, "right", method=method), jnp.argmax(sums))
