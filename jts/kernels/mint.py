"""Minimum-trace reconciliation (Wickramasuriya et al. 2019), with no n × n matrix.

The projection is P = I − W·Cᵀ(C·W·Cᵀ)⁻¹C, where C·y = 0 says that y adds up. It is built in three
parts. The forest's sums under W's diagonal take two exact passes. W's factors enter by Woodbury's
identity. The border's sums are then a dense system if they are few, and go to conjugate gradients
if not. A variance of zero marks a forecast that must not move.
"""

from collections.abc import Callable
from typing import NamedTuple

import jax
import jax.numpy as jnp
import jax.scipy.linalg
from jaxtyping import Array, Bool, Float

from jts.kernels.covariance import Covariance
from jts.kernels.summing import Structure

# The border is solved densely up to this many sums, and this many nodes × sums.
DENSE_BORDER, DENSE_CELLS = 2048, 2**25
MOST_ITERATIONS = 1000
CELLS_AT_ONCE = 2**21


class Projection(NamedTuple):
    """P = Q − gains·probesᵀ, with Q the forest's. A border that is not dense is left out."""

    weights: Covariance
    precisions: Float[Array, " uppers"]  # of each sum's gap; zero outside the forest
    gains: Float[Array, "nodes rank"]
    probes: Float[Array, "nodes rank"]


def is_dense(structure: Structure) -> bool:
    size = structure.border_size
    return size <= DENSE_BORDER and size * len(structure.parents) <= DENSE_CELLS


def projection(structure: Structure, weights: Covariance) -> Projection:
    """Prepare the projection that takes `weights` for the covariance of the base errors."""
    diagonal, factors = weights
    forest = Projection(weights, _precisions(structure, diagonal), *[factors[:, :0]] * 2)
    if factors.shape[1]:
        probes = _pull(structure, forest, factors)
        capacity = jnp.eye(factors.shape[1], dtype=factors.dtype) + factors.T @ probes
        gains = (factors - diagonal[:, None] * probes) @ _inverse(capacity)
        forest = forest._replace(gains=gains, probes=probes)
    if not structure.border_size or not is_dense(structure):
        return forest
    rows, columns, entries = structure.border
    sums = jnp.zeros((len(diagonal), structure.border_size), diagonal.dtype)
    sums = sums.at[columns, rows].add(entries.astype(diagonal.dtype))
    probes = sums - _pull(structure, forest, diagonal[:, None] * sums)
    probes -= forest.probes @ (forest.gains.T @ sums)
    spread = weights.times(probes)
    # Forecasts that must not move can make one sum follow from the others.
    ridge = 1000 * jnp.finfo(diagonal.dtype).eps * _border_scales(structure, diagonal)
    gains = spread @ _inverse(probes.T @ spread + jnp.diag(ridge))
    return forest._replace(
        gains=jnp.hstack([forest.gains, gains]), probes=jnp.hstack([forest.probes, probes])
    )


def project(
    structure: Structure, prepared: Projection, y: Float[Array, "nodes k"]
) -> tuple[Float[Array, "leaves k"], Bool[Array, ""]]:
    """The reconciled leaves of each column, and whether the solver converged."""
    result, converged = _apply(structure, prepared, y), jnp.array(True)
    if not is_dense(structure):
        result, converged = _across_border(structure, prepared, result)
    return result[structure.uppers :], converged & jnp.isfinite(result).all()


def variances(
    structure: Structure, prepared: Projection, errors: Covariance
) -> Float[Array, " nodes"]:
    """The diagonal of P·Σ·Pᵀ, for base errors of covariance Σ. The border must be dense."""

    def low_rank(gains: Array, probes: Array) -> Array:
        weighted = errors.diagonal[:, None] * probes
        back = prepared.gains @ (prepared.probes.T @ weighted)
        return gains * (back - 2 * _through_forest(structure, prepared, weighted))

    return jnp.maximum(
        _forest_variances(structure, prepared, errors.diagonal)
        + _row_sums(low_rank, prepared.gains, prepared.probes)
        + _row_sums(lambda factors: _apply(structure, prepared, factors) ** 2, errors.factors),
        0,
    )


def _row_sums(term: Callable[..., Array], *matrices: Array) -> Array:
    """Of `term`, which treats each column by itself, taken a few columns at a time."""
    rows, columns = matrices[0].shape
    total = jnp.zeros(rows, matrices[0].dtype)
    if not columns:
        return total
    passes = min(-(-rows * columns // CELLS_AT_ONCE), columns)
    width = -(-columns // passes)

    def add(number: Array, total: Array) -> Array:
        start = jnp.minimum(number * width, columns - width)
        parts = (jax.lax.dynamic_slice_in_dim(matrix, start, width, 1) for matrix in matrices)
        return total + term(*parts) @ (start + jnp.arange(width) >= number * width).astype(
            total.dtype
        )

    return jax.lax.fori_loop(0, passes, add, total)


def _through_forest(structure: Structure, prepared: Projection, y: Array) -> Array:
    return y - prepared.weights.diagonal[:, None] * _pull(structure, prepared, y)


def _apply(structure: Structure, prepared: Projection, y: Array) -> Array:
    return _through_forest(structure, prepared, y) - prepared.gains @ (prepared.probes.T @ y)


def _across_border(structure: Structure, prepared: Projection, y: Array) -> tuple[Array, Array]:
    """Meet the border's sums by moves that keep the forest's."""
    border, size = structure.border, structure.border_size
    scales = jax.lax.rsqrt(_border_scales(structure, prepared.weights.diagonal))[:, None]

    def gaps(x: Array) -> Array:
        return scales * border.times(x, size)

    def moves(multipliers: Array) -> Array:
        spread = border.transposed().times(scales * multipliers, len(y))
        return _apply(structure, prepared, prepared.weights.times(spread))

    eps = jnp.finfo(y.dtype).eps
    rounding = (
        100
        * eps
        * jnp.linalg.norm(scales * border._replace(weights=abs(border.weights)).times(abs(y), size))
    )
    tolerance = eps**0.65 * jnp.linalg.norm(gaps(y)) + rounding
    multipliers, _ = jax.scipy.sparse.linalg.cg(
        lambda x: gaps(moves(x)), gaps(y), tol=0, atol=tolerance, maxiter=MOST_ITERATIONS
    )
    result = y - moves(multipliers)
    return result, jnp.linalg.norm(gaps(result)) <= 10 * tolerance


def _border_scales(structure: Structure, diagonal: Array) -> Array:
    squares = structure.border._replace(weights=structure.border.weights**2)
    scales = squares.times(diagonal[:, None], structure.border_size)[:, 0]
    return jnp.where(scales > 0, scales, 1)


def _precisions(structure: Structure, diagonal: Array) -> Array:
    """One over the variance of each gap between a node and its reconciled children."""
    own, leaves = jnp.split(diagonal, [structure.uppers])
    direct = _of_leaves(structure, leaves)

    def spreads(below: Array) -> Array:
        return direct + _of_uppers(structure, _combined(structure, own, below))

    return _reciprocal((own + structure.settled(spreads, direct)) * structure.in_forest)


def _combined(structure: Structure, own: Array, below: Array) -> Array:
    """The variance of a node once its children have had their say."""
    return jnp.where(structure.in_forest, own * (below * _reciprocal(own + below)), own)


def _pull(structure: Structure, prepared: Projection, y: Array) -> Array:
    """Cᵀ(C·D·Cᵀ)⁻¹C·y, for the forest's sums and W's diagonal D: a pass up, and a pass down."""
    uppers, leaves = jnp.split(y, [structure.uppers])
    precisions = prepared.precisions[:, None]
    passed = prepared.weights.diagonal[: len(uppers), None] * precisions
    gaps = uppers - _of_uppers(structure, uppers) - _of_leaves(structure, leaves)
    own = precisions * structure.settled(lambda x: gaps + _of_uppers(structure, passed * x), gaps)
    multipliers = structure.settled(lambda x: own + passed * _of_parent(structure, x, len(x)), own)
    return jnp.pad(multipliers, [(0, len(leaves)), (0, 0)]) - _of_parent(structure, multipliers)


def _forest_variances(structure: Structure, prepared: Projection, errors: Array) -> Array:
    """The diagonal of Q·diag(errors)·Qᵀ.

    A node's result is `kept` times its estimate from its own subtree, whose variance is `inner`,
    plus a part from the rest of the forest, whose variance is `outer`.
    """
    count, weights, precisions = structure.uppers, prepared.weights.diagonal, prepared.precisions
    passed = weights[:count] * precisions
    direct, own = _of_leaves(structure, errors[count:]), (1 - passed) ** 2 * errors[:count]
    below = structure.settled(lambda x: direct + _of_uppers(structure, own + passed**2 * x), direct)
    inner = jnp.concatenate([own + passed**2 * below, errors[count:]])
    settled = weights.at[:count].multiply(1 - passed)
    shares = settled * _of_parent(
        structure,
        _reciprocal(
            _of_uppers(structure, settled[:count]) + _of_leaves(structure, settled[count:])
        ),
    )

    def descend(state: Array, rows: int | None) -> Array:
        kept, outer = state.T
        slope = kept * passed - 1
        rest = slope**2 * below + kept**2 * own + outer
        slope, rest = _of_parent(structure, jnp.stack([slope, rest], axis=1), rows).T
        share = shares[:rows]
        return jnp.stack([1 + share * slope, share**2 * (rest - slope**2 * inner[:rows])], axis=1)

    start = jnp.stack([jnp.ones_like(own), jnp.zeros_like(own)], axis=1)
    kept, outer = descend(structure.settled(lambda x: descend(x, count), start), None).T
    return kept**2 * inner + outer


def _of_leaves(structure: Structure, x: Array) -> Array:
    return jax.ops.segment_sum(x, structure.parents[structure.uppers :], structure.uppers)


def _of_uppers(structure: Structure, x: Array) -> Array:
    return jax.ops.segment_sum(x, structure.parents[: structure.uppers], structure.uppers)


def _of_parent(structure: Structure, x: Array, rows: int | None = None) -> Array:
    return jnp.concatenate([x, jnp.zeros((1, *x.shape[1:]), x.dtype)])[structure.parents[:rows]]


def _reciprocal(x: Array) -> Array:
    return jnp.where(x > 0, 1 / jnp.where(x > 0, x, 1), 0)


def _inverse(matrix: Array) -> Array:
    identity = jnp.eye(len(matrix), dtype=matrix.dtype)
    return jax.scipy.linalg.cho_solve(jax.scipy.linalg.cho_factor(matrix), identity)
