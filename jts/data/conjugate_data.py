"""Arrays and `TimeSeries` as the conjugate kernels take them, checked where they are concrete."""

from numbers import Integral
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from jts.data import stamps
from jts.data.layout import MAX_CELLS
from jts.data.timeseries import TimeSeries
from jts.errors import InputError, require_count
from jts.kernels.conjugate import (
    BetaBernoulli,
    Family,
    GammaPoisson,
    Gaussian,
    NormalInverseWishart,
    Regression,
)
from jts.kernels.precision import is_traced


class Shape(NamedTuple):
    batched: bool  # the fields have a leading axis of series
    outputs: int | None  # None for one, which then has no axis


def shape_of(belief: Family) -> Shape:
    if not isinstance(belief, Family):
        raise InputError(f"Expected a family of jts.conjugate, not {type(belief).__name__}.")
    if not isinstance(belief, Regression | NormalInverseWishart):
        return Shape(any(map(np.ndim, vars(belief).values())), None)
    batch, scale = np.ndim(belief.dof), np.shape(belief.scale)
    return Shape(batch > 0, scale[-1] if len(scale) > batch else None)


def with_arrays(belief: Family) -> Family:
    """Lists become arrays, and the fields of a batch of beliefs all get its axis."""
    origin = getattr(belief, "origin", None)
    belief = jax.tree.map(
        lambda leaf: leaf if leaf is origin else _array(leaf),
        belief,
        is_leaf=lambda node: isinstance(node, list | tuple),
    )
    if not is_traced(belief):
        _check_belief(belief)
    if isinstance(belief, Regression | NormalInverseWishart) or not shape_of(belief).batched:
        return belief
    shape = np.broadcast_shapes(*(leaf.shape for leaf in jax.tree.leaves(belief)))
    return jax.tree.map(lambda leaf: _namespace(leaf).broadcast_to(leaf, shape), belief)


def of(belief: Family, x: Any, at: Any) -> tuple[Any, Any, int]:
    """Values as [series ×] n × d, their design as [series ×] n × p, and n before any padding."""
    outputs = shape_of(belief).outputs
    if isinstance(x, TimeSeries):
        together = outputs is not None or (x.values.ndim == 2 and len(x.values) == 1)
        if outputs is not None and not is_traced(x) and not x.is_aligned:
            raise InputError("The outputs of one family need the same times. Call `align` first.")
        if at is None and isinstance(belief, Regression) and belief.origin is not None:
            if belief.calendar.dated != x.calendar.dated or bool(belief.calendar.zone) != bool(
                x.timezone
            ):
                raise InputError(
                    "The series and the regression's origin have different kinds of time."
                )
            at = _line(belief, x.stamps[0] if together else x.stamps)
        x = x.values.T if outputs is not None else x.values[0] if together else x.values
    x = _array(x)
    x = x[..., None] if outputs is None else x
    x = x[None] if x.ndim == 1 else x
    if x.ndim not in (2, 3) or x.shape[-1] != (outputs or 1):
        wanted = "(n,) or (series, n)" if outputs is None else f"(n, {outputs})"
        raise InputError(
            f"Expected values of shape {wanted}, not {x.shape[: -1 if outputs is None else None]}."
        )
    count = x.shape[-2]
    rows = design(belief, at, count)
    if rows.shape[-2] != count:
        raise InputError(f"There are {count} values, and {rows.shape[-2]} rows or times for them.")
    if not is_traced(x):
        _check_support(belief, x)
    if is_traced((belief, x, rows)):
        return x, rows, count
    return _padded(x), _padded(rows), count


def future(belief: Family, at: Any) -> Any:
    """The design of the observations to predict: one, `at` of them, or one for each of `at`."""
    if isinstance(at, Integral):
        require_count("The number of steps", at, MAX_CELLS)
        return design(belief, None, int(at))
    return design(belief, at, 1 if at is None else len(at))


def require_conditioned(belief: Family) -> None:
    """Refuse a regression whose large columns rounding has made collinear."""
    if not isinstance(belief, Regression) or is_traced(belief):
        return
    sizes = np.sqrt(np.diagonal(belief.precision, axis1=-2, axis2=-1))
    live = np.where(sizes > 0, sizes, 1)
    correlation = belief.precision / live[..., None] / live[..., None, :]
    smallest = np.linalg.eigvalsh(correlation + np.eye(sizes.shape[-1]) * (sizes == 0)[..., None])[
        ..., 0
    ]
    far = sizes.max(axis=-1) > 1e4 * np.where(sizes > 0, sizes, np.inf).min(axis=-1)
    if np.any(far & (smallest < 1e-12) & (belief.dof >= 0)):
        raise InputError(
            "A column of the design is so far from zero that rounding hides how it varies. Centre"
            " it, or for a line in time, choose an origin near the data."
        )


def design(belief: Family, at: Any, count: int) -> Any:
    """The rows that `at` stands for; `count` ones for a family that has no design."""
    if not isinstance(belief, Regression):
        return np.ones((count, 1))
    if at is None or isinstance(at, int):
        raise InputError("A regression needs `at`: the rows of its design, or on time, the times.")
    if belief.origin is not None and np.ndim(at) == 1:
        return _line(belief, stamps.from_ticks(belief.calendar.ticks(at)))
    rows, inputs = _array(at), np.shape(belief.precision)[-1]
    rows = rows.reshape(-1, inputs) if rows.ndim == 1 and inputs in (1, len(rows)) else rows
    if rows.ndim not in (2, 3) or rows.shape[-1] != inputs:
        raise InputError(f"Expected a design of shape (n, {inputs}), not {rows.shape}.")
    return rows


def _line(belief: Regression, times: Any) -> Any:
    unit = _array(belief.unit)[..., None]
    time = stamps.difference(times, belief.origin[..., None, :]) / unit
    xp = _namespace(time)
    return xp.stack([xp.ones_like(time), time], axis=-1)


def _check_belief(belief: Family) -> None:
    for name, value in vars(belief).items():
        if name in ("origin", "unit", "calendar"):
            continue
        signed = name in ("mean", "weights", "dof") or (
            name == "shape" and isinstance(belief, Gaussian)
        )
        is_matrix = name == "precision" or (name == "scale" and shape_of(belief).outputs)
        sizes = np.diagonal(np.atleast_2d(value), axis1=-2, axis2=-1) if is_matrix else value
        if not np.isfinite(value).all() or (not signed and (sizes < 0).any()):
            kind = "finite" if signed else "finite and not negative"
            raise InputError(f"{type(belief).__name__}'s {name} must be {kind}.")


def _check_support(belief: Family, x: np.ndarray) -> None:
    wrong, kind = np.isinf(x), "finite values"
    if isinstance(belief, BetaBernoulli):
        wrong, kind = (x != 0) & (x != 1) & (x == x), "only 0 and 1"
    elif isinstance(belief, GammaPoisson):
        wrong, kind = wrong | (x < 0) | (np.floor(x) < x), "whole numbers that are not negative"
    if wrong.any():
        raise InputError(f"{type(belief).__name__} takes {kind}, not {x[wrong][0]}.")


def _padded(array: np.ndarray) -> np.ndarray:
    """With skipped rows up to one of four lengths in each octave, so few lengths are compiled."""
    count = array.shape[-2]
    unit = max(1 << max(count.bit_length() - 3, 0), 64 if count > 1 else 1)
    padded = np.empty((*array.shape[:-2], -(-count // unit) * unit, array.shape[-1]), array.dtype)
    padded[..., :count, :], padded[..., count:, :] = array, np.nan
    return padded


def _array(value: Any) -> Any:
    return jnp.asarray(value) if is_traced(value) else np.asarray(value, float)


def _namespace(array: Any) -> Any:
    return array.__array_namespace__()
