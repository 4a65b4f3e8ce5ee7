"""A pool of random numbers for the sampler's inner loop."""

import math
from typing import NamedTuple

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float, PRNGKeyArray

POOL = 2**16


class Noise(NamedTuple):
    """Random numbers drawn once, since drawing them in the loop would take most of its time.

    Each step reads a run of them, from a random place.
    """

    normals: Float[Array, " pool"]
    uniforms: Float[Array, " pool"]

    @staticmethod
    def draw(key: PRNGKeyArray, longest: int, dtype: jnp.dtype) -> "Noise":
        uniforms = jax.random.uniform(key, (POOL + 2 * longest,), jnp.float32, 2**-24)
        normals = 2**0.5 * jax.lax.erf_inv(2 * uniforms - 1)
        # Mirrored, so that they are exactly symmetric.
        return Noise(jnp.append(normals, -normals).astype(dtype), uniforms.astype(dtype))


def run_of(pool: Array, place: Array, *shape: int) -> Array:
    size = math.prod(shape)
    return jax.lax.dynamic_slice_in_dim(pool, place % (len(pool) - size), size).reshape(shape)
