"""A pool of random numbers for the sampler's inner loop."""

import math
from typing import NamedTuple

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float, PRNGKeyArray, UInt32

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

    def places(self, number: Array, count: int) -> UInt32[Array, "count 2"]:
        """Random places in the pool, which differ for each `number`."""
        run = run_of(self.uniforms, number.astype(jnp.uint32) * jnp.uint32(2_654_435_761), count, 2)
        return (run * 2**23).astype(jnp.uint32) + number.astype(jnp.uint32) * 7919


def stream(seed: UInt32[Array, " 2"], number: Array | int) -> PRNGKeyArray:
    """One of a seed's keys. Threefry is sound under related keys, and `fold_in` slow to compile."""
    words = seed ^ jnp.array([0x9E3779B9, 0x85EBCA6B], jnp.uint32) * jnp.uint32(number + 1)
    return jax.random.wrap_key_data(words, impl="threefry2x32")


def run_of(pool: Array, place: Array, *shape: int) -> Array:
    size = math.prod(shape)
    return jax.lax.dynamic_slice_in_dim(pool, place % (len(pool) - size), size).reshape(shape)
