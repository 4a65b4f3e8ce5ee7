"""Reconcile arrays of base forecasts, from any source."""

import functools
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float

from jts.errors import InputError
from jts.hierarchy import methods
from jts.hierarchy.nodes import Hierarchy
from jts.kernels import compiling, mint, summing
from jts.kernels.covariance import Covariance, moments, shrunk_correlation
from jts.kernels.precision import is_traced, precise
from jts.kernels.summing import Structure
from jts.reporting import log

FEWEST_RESIDUALS = 3
# The lesser of residuals and nodes, which sets the size of a dense matrix.
MAX_RANK = 8192


def reconcile(
    hierarchy: Hierarchy,
    forecasts: Any,
    errors: Any,
    residuals: Any,
    method: str | None,
    shares: Any,
    non_negative: bool,
) -> tuple[Any, Any, Any]:
    """The reconciled forecasts, their standard errors or None, and whether the solver converged."""
    nodes = hierarchy.shape[0]
    given = {"forecasts": forecasts, "errors": errors, "residuals": residuals}
    forecasts, errors, residuals = (_array(name, array, nodes) for name, array in given.items())
    default = (
        "shrinkage" if residuals is not None else "structural" if errors is None else "variance"
    )
    method = method or ("top_down" if shares is not None else default)
    shares = _array("shares", shares, hierarchy.shape[1])
    methods.require_method(method, hierarchy)
    if non_negative:
        methods.require_plain(hierarchy, "non_negative")
    _require_shapes(method, forecasts, errors, residuals, shares)
    if eager := not is_traced((forecasts, errors, residuals, shares)):
        _require_values(method, forecasts, errors, residuals, shares)

    steps = forecasts.shape[1] if errors is not None and errors.ndim > 1 else 1
    structure, past = hierarchy.structure, hierarchy.sizes
    correlation = Covariance.independent(np.ones(nodes))
    if residuals is not None:
        # Wickramasuriya et al. take variances about the mean for shrinkage, and else about zero.
        past = _filled(moments(residuals, method == "shrinkage")[1][None], past)[0]
        correlation = shrunk_correlation(residuals)
    stated = past[None] if errors is None else _filled(errors.reshape(nodes, steps).T ** 2, past)
    knows_errors = errors is not None or residuals is not None
    result, spread, converged = _reconciled(
        structure,
        hierarchy.sizes,
        hierarchy.ancestors if non_negative or method == "top_down" else None,
        forecasts.reshape(nodes, steps, -1),
        None if residuals is None and method in methods.NEED_VARIANCES else past,
        stated,
        correlation,
        shares,
        method=method,
        non_negative=non_negative,
        knows_errors=knows_errors,
    )
    if spread is not None:
        spread = spread.__array_namespace__().broadcast_to(spread, result.shape)
        spread = spread.reshape(forecasts.shape)
    elif knows_errors:
        log.warning(
            "No standard errors are given, as %s sums cross the others. Reconcile draws instead.",
            f"{structure.border_size:,}",
        )
    if eager and not converged:
        log.warning(methods.UNCONVERGED)
    if eager and errors is not None and residuals is None and method in methods.NEED_VARIANCES:
        fixed = stated.T == 0
        if not np.allclose(result[fixed], forecasts.reshape(result.shape)[fixed]):
            log.warning("Forecasts with an error of zero do not add up, so some had to move.")
    if eager and result.min() < 0 <= forecasts.min():
        log.warning("Some forecasts have turned negative. Pass --non-negative to prevent that.")
    return result.reshape(forecasts.shape), spread, bool(converged) if eager else converged


@precise
@functools.partial(compiling.jit, static_argnames=("method", "non_negative", "knows_errors"))
def _reconciled(
    structure: Structure,
    sizes: Float[Array, " nodes"],
    ancestors: Array,
    forecasts: Float[Array, "nodes steps k"],
    past: Float[Array, " nodes"] | None,
    stated: Float[Array, "steps nodes"],
    correlation: Covariance,
    shares: Float[Array, " leaves"] | None,
    *,
    method: str,
    non_negative: bool,
    knows_errors: bool,
) -> tuple[Array, Array | None, Array]:
    """The weights follow the variances `past`, or with none, those `stated` for each step."""
    sizes, past, stated, correlation = jax.tree.map(
        lambda leaf: leaf.astype(forecasts.dtype), (sizes, past, stated, correlation)
    )

    def prepare(variances: Array) -> mint.Projection:
        weights = methods.weights(method, structure.uppers, sizes, variances, correlation)
        return mint.projection(structure, weights)

    shared = None if past is None or method == "top_down" else prepare(past)

    def one_step(inputs: tuple[Array, Array]) -> tuple[Array, Array | None, Array]:
        y, variances = inputs
        spread = None
        if method == "top_down":
            top, converged = ancestors[0, 0], jnp.array(True)
            split = (
                summing.top_down(ancestors, y)
                if shares is None
                else (shares / shares.sum())[:, None]
            )
            leaves = split * y[top][None]
            spread = summing.totals(structure, split) * jnp.sqrt(variances[top])[None, None]
        else:
            prepared = shared or prepare(variances)
            leaves, converged = mint.project(structure, prepared, y)
            if knows_errors and mint.is_dense(structure):
                spread = jnp.sqrt(
                    mint.variances(structure, prepared, correlation.scaled(variances))
                )[:, None]
        if non_negative:
            doubts = (
                summing.doubts(y, variances[:, None])[structure.uppers :] if knows_errors else 1
            )
            leaves = summing.non_negative(structure, ancestors, leaves, doubts)
        return summing.totals(structure, leaves), spread if knows_errors else None, converged

    result, spread, converged = jax.lax.map(one_step, (forecasts.swapaxes(0, 1), stated))
    if spread is not None:
        spread = spread.swapaxes(0, 1)
    return result.swapaxes(0, 1), spread, converged.all()


def _filled(variances: Float[Any, "steps nodes"], guide: Float[Any, " nodes"]) -> Any:
    """Missing variances, in the proportion to `guide` that the others have on average."""
    xp = (guide if is_traced(guide) else variances).__array_namespace__()
    guide, missing = guide[None], xp.isnan(variances)
    telling = ~missing & (guide > 0)
    ratios = xp.where(telling, variances, 0) / xp.where(telling, guide, 1)
    counts = telling.sum(axis=1, keepdims=True)
    ratio = xp.where(counts > 0, ratios.sum(axis=1, keepdims=True) / xp.maximum(counts, 1), 1)
    return xp.where(missing, guide * ratio, variances)


def _array(name: str, given: Any, rows: int) -> Any:
    if given is None:
        return None
    try:
        array = given * 1.0 if is_traced(given) else np.asarray(given, float)
    except TypeError, ValueError:
        raise InputError(f"{name} must be an array of numbers, as the forecasts are.") from None
    if array.shape[:1] != (rows,) or not array.size:
        raise InputError(f"{name} must have {rows:,} rows, and not the shape {array.shape}.")
    return array


def _require_shapes(method: str, forecasts: Any, errors: Any, residuals: Any, shares: Any) -> None:
    if errors is not None and errors.shape not in (forecasts.shape[:1], forecasts.shape[:2]):
        raise InputError(f"errors must have the shape {forecasts.shape[:2]}, not {errors.shape}.")
    if residuals is not None:
        if residuals.ndim != 2 or residuals.shape[1] < FEWEST_RESIDUALS:
            raise InputError(f"Each node needs a row of {FEWEST_RESIDUALS} residuals or more.")
        if min(residuals.shape) > MAX_RANK:
            raise InputError(f"Give at most the latest {MAX_RANK:,} residuals of so many nodes.")
    elif method == "shrinkage":
        raise InputError("The method shrinkage needs residuals.")
    elif method in methods.NEED_VARIANCES and errors is None:
        raise InputError(f"The method {method} needs residuals or standard errors.")
    if shares is not None and (method != "top_down" or shares.ndim != 1):
        raise InputError("shares are one number for each leaf, and only for top_down.")


def _require_values(method: str, forecasts: Any, errors: Any, residuals: Any, shares: Any) -> None:
    if not (finite := np.isfinite(forecasts)).all():
        raise InputError(f"The forecasts in row {np.argwhere(~finite)[0, 0]} are not all finite.")
    if errors is not None and ((errors < 0) | np.isinf(errors)).any():
        raise InputError("Standard errors must be finite and not negative. NaN is a missing one.")
    if residuals is not None and np.isinf(residuals).any():
        raise InputError("Residuals must be finite. NaN is a missing one.")
    if shares is not None and not (shares.min() >= 0 and 0 < shares.sum() < np.inf):
        raise InputError("Every leaf needs a finite share, none negative and not all zero.")
    if method == "top_down" and shares is None and forecasts.min() < 0:
        raise InputError("top_down cannot split in proportion to negative forecasts.")
