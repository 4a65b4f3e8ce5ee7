"""Points of the unit cube, and charts on which to fit Gaussians to them."""

import math
from collections.abc import Callable
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool, Float, Int

# The log likelihood of one point of the cube.
Target = Callable[[Float[Array, " d"]], Float[Array, ""]]


class Points(NamedTuple):
    cube: Float[Array, "*n d"]
    log_likelihoods: Float[Array, "*n"]

    def take(self, index: Array | slice) -> "Points":
        return Points(self.cube[index], self.log_likelihoods[index])

    def join(self, other: "Points") -> "Points":
        return Points(*map(jnp.concatenate, zip(self, other, strict=True)))

    def where(self, keep: Array, other: "Points") -> "Points":
        return Points(
            jnp.where(keep[..., None], self.cube, other.cube),
            jnp.where(keep, self.log_likelihoods, other.log_likelihoods),
        )


def evaluate(target: Target, cube: Float[Array, "*n d"]) -> tuple[Points, Int[Array, ""]]:
    """The points, and how many gave NaN or +inf. Those count as impossible."""
    values = jax.vmap(target)(cube.reshape(-1, cube.shape[-1])).reshape(cube.shape[:-1])
    valid = values < jnp.inf
    points = Points(cube, jnp.where(valid, values, -jnp.inf).astype(cube.dtype))
    return points, jnp.sum(~valid, dtype=jnp.int32)


def inside(cube: Array) -> Array:
    """Off the faces, where an unbounded prior's quantiles are infinite."""
    limits = jnp.finfo(cube.dtype)
    return jnp.clip(cube, limits.tiny, 1 - limits.epsneg)


def at_edge(cube: Float[Array, "n d"], weights: Float[Array, " n"]) -> Bool[Array, ""]:
    """Whether the points pile up at a face, past which floating point cuts the prior's tail off."""
    limits = jnp.finfo(cube.dtype)
    near = (cube > 1 - 32 * limits.epsneg) | (cube < 1e6 * limits.tiny)
    return jnp.sum(weights * near.any(axis=1)) > 0.02


class Chart(NamedTuple):
    """Coordinates for the cube: its logits, or where `flat` is true, its own.

    Each periodic axis is cut opposite to where the points are.
    """

    periodic: tuple[bool, ...]
    turns: Float[Array, " d"] | None
    flat: Bool[Array, ""] | bool = False

    @staticmethod
    def around(cube: Float[Array, "n d"], periodic: tuple[bool, ...]) -> "Chart":
        if not any(periodic):
            return Chart(periodic, None)
        angles = 2 * jnp.pi * cube
        centres = jnp.arctan2(jnp.sin(angles).mean(axis=0), jnp.cos(angles).mean(axis=0))
        return Chart(periodic, centres / (2 * jnp.pi) - 0.5)

    def scores(self, cube: Array) -> Array:
        turned = self._turned(cube, -1)
        return jnp.where(self.flat, turned, jnp.log(turned / (1 - turned)))

    def cube(self, scores: Array) -> Array:
        tails = jnp.exp(-abs(scores))
        curved = jnp.where(scores < 0, tails, 1) / (1 + tails)
        return self._turned(jnp.where(self.flat, scores, curved), 1)

    def log_prior(self, scores: Float[Array, "*n d"]) -> Float[Array, "*n"]:
        # One log serves all axes, as logs would be most of a step's cost.
        d, sizes = scores.shape[-1], abs(scores)
        products = jnp.prod((1 + jnp.exp(-sizes)) / 1.5, axis=-1)
        outside = jnp.where((scores > 0) & (scores < 1), 0, jnp.inf)
        shared = jnp.where(self.flat, 0, 2 * (jnp.log(products) + d * math.log(1.5)))
        return -jnp.where(self.flat, outside, sizes).sum(axis=-1) - shared

    def _turned(self, cube: Array, sign: int) -> Array:
        if self.turns is not None:
            turns = jax.lax.broadcast_to_rank(self.turns, cube.ndim)
            wraps = np.broadcast_to(self.periodic, cube.shape)
            cube = jnp.where(wraps, (cube + sign * turns) % 1, cube)
        return inside(cube)
