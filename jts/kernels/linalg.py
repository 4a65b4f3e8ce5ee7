"""Factors and solves for small matrices that may be singular.

LAPACK's refuse singular matrices, cost more than the arithmetic inside a scan, and under `vmap` two
independent calls can deadlock XLA's thread pool on a machine with few cores.
"""

from collections.abc import Callable

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float

UNROLLED = 4


def root(matrix: Float[Array, "d d"]) -> Float[Array, "d d"]:
    """The lower triangular L with L·Lᵀ = matrix. Dependent columns come out as zeros."""
    size, matrix = len(matrix), (matrix + matrix.T) / 2
    floors = 16 * size * jnp.finfo(matrix.dtype).eps * jnp.diag(matrix)
    index = jnp.arange(size)

    def eliminate(j: Array, factor: Array) -> Array:
        column = matrix[:, j] - jnp.sum(factor * factor[j][None, :], axis=1)
        independent = ~(column[j] <= floors[j])
        scale = jnp.where(independent, jax.lax.rsqrt(jnp.where(independent, column[j], 1)), 0)
        return jnp.where(
            (index == j)[None, :] & (index >= j)[:, None], column[:, None] * scale, factor
        )

    return _loop(size, eliminate, jnp.zeros_like(matrix))


def whiten(factor: Float[Array, "d d"], right: Float[Array, "d m"]) -> Float[Array, "d m"]:
    """factor⁻¹·right for a lower triangular factor, with zeros for its dependent columns."""
    index = jnp.arange(len(factor))

    def substitute(j: Array, solved: Array) -> Array:
        pivot = factor[j, j]
        row = right[j] - jnp.sum(factor[j][:, None] * solved, axis=0)
        row = jnp.where(pivot == 0, 0, row / jnp.where(pivot == 0, 1, pivot))
        return jnp.where((index == j)[:, None], row[None, :], solved)

    return _loop(len(factor), substitute, jnp.zeros_like(right))


def solve(factor: Float[Array, "d d"], right: Float[Array, "d m"]) -> Float[Array, "d m"]:
    """A solution of factor·factorᵀ·x = right."""
    return whiten(factor.T[::-1, ::-1], whiten(factor, right)[::-1])[::-1]


def factors(covariance: Float[Array, "d d"]) -> tuple[Float[Array, "d d"], Float[Array, "d d"]]:
    """A root and its inverse, once the diagonal has been raised just enough for there to be one."""
    size, limits = len(covariance), jnp.finfo(covariance.dtype)
    ridge = 32 * size * limits.eps * jnp.diag(covariance) + limits.eps**2
    factor = root(covariance + jnp.diag(ridge))
    return factor, whiten(factor, jnp.eye(size, dtype=factor.dtype))


def log_determinant(factor: Float[Array, "d d"]) -> Float[Array, ""]:
    """Of factor·factorᵀ."""
    return 2 * jnp.sum(jnp.log(jnp.diag(factor)))


def _loop(count: int, step: Callable, start: Array) -> Array:
    if count > UNROLLED:
        return jax.lax.fori_loop(0, count, step, start)
    for number in range(count):
        start = step(number, start)
    return start
