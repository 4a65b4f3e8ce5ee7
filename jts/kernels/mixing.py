"""Random factors that turn a normal into a heavy-tailed variable, as functions of plain noise."""

import functools

import jax.numpy as jnp
import numpy as np
from jax.scipy.ndimage import map_coordinates
from jaxtyping import Array, ArrayLike
lazy from scipy.special import gammainccinv, gammaincinv, ndtr

# The table of `student` covers scores up to this far out, and df from 0.5 up.
WIDEST_SCORE, WIDEST_SPREAD = 8.0, 2.0
SCORES, SPREADS = 513, 129
EDGE = 1e-7


def student(df: ArrayLike, score: Array) -> Array:
    """√(df/χ²), at the quantile of a standard normal `score`, to about four digits.

    JAX has no inverse of the incomplete gamma function, so it is read from a table.
    """
    spread = jnp.broadcast_to(jnp.sqrt(2 / jnp.asarray(df)), score.shape)
    places = [spread / WIDEST_SPREAD * (SPREADS - 1), (score / WIDEST_SCORE + 1) / 2 * (SCORES - 1)]
    table = jnp.asarray(_standardised_logs(), score.dtype)
    return jnp.exp(map_coordinates(table, places, order=1, mode="nearest") * spread / 2)


@functools.cache
def _standardised_logs() -> np.ndarray:
    """log(df/χ²)/√(2/df), which tends to the score as df grows."""
    spread = np.linspace(0, WIDEST_SPREAD, SPREADS)[1:, None]
    score, shape = np.linspace(-WIDEST_SCORE, WIDEST_SCORE, SCORES), spread**-2
    tail = ndtr(-abs(score))
    gamma = np.where(score > 0, gammaincinv(shape, tail), gammainccinv(shape, tail))
    return np.vstack([score, np.log(shape / gamma) / spread])


def stable(stability: ArrayLike, uniform: Array, exponential: Array) -> Array:
    """√(2A), for A positive stable with half the index. Kanter (1975)."""
    half = jnp.minimum(jnp.asarray(stability) / 2, 1 - EDGE)
    angle = jnp.pi * jnp.clip(uniform, EDGE, 1 - EDGE)
    logs = (
        jnp.log(jnp.sin(half * angle))
        - jnp.log(jnp.sin(angle)) / half
        + jnp.log(jnp.sin((1 - half) * angle) / exponential) * (1 - half) / half
    )
    return jnp.sqrt(2) * jnp.exp(logs / 2)
