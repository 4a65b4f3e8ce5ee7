"""Running statistics, on numbers, arrays or a `TimeSeries`, under `jit`, `vmap` and `grad`.

A batch lies along the last axis, and each row of a matrix or series of a table is kept by itself.
NaN is skipped.

>>> stat = add(Variance(), [1e8 + 1, 1e8 + 2, 1e8 + 6])
>>> float(stat.value), float(drop(stat, 1e8 + 6).value)
(7.0, 0.5)
"""

from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from jts.data.timeseries import TimeSeries
from jts.errors import InputError
from jts.kernels.precision import is_traced
from jts.kernels.running import ExponentialMean, Mean, RecencyVariance, Variance

__all__ = ["ExponentialMean", "Mean", "RecencyVariance", "Variance", "add", "drop", "merge"]


def add[S: (Mean, Variance, ExponentialMean, RecencyVariance)](stat: S, x: Any) -> S:
    """`stat` with one more value, or a batch of them."""
    stat, x = _prepared(stat, x)
    return stat.then(stat.of(x))


def drop[S: (Mean, Variance, ExponentialMean, RecencyVariance)](stat: S, x: Any) -> S:
    """`stat` without values that were added to it. Exponential statistics cannot drop any."""
    stat, x = _prepared(stat, x)
    if not isinstance(stat, Mean | Variance):
        raise InputError(f"{type(stat).__name__} depends on the order of values, so it drops none.")
    rest = stat.then(stat.of(x).negated())
    if not is_traced(rest) and np.any(rest.count < 0):
        raise InputError("That would drop more values than were added.")
    return rest


def merge[S: (Mean, Variance, ExponentialMean, RecencyVariance)](earlier: S, later: S) -> S:
    """The statistic of both samples, as if `later`'s values had been added to `earlier`."""
    weights = [getattr(stat, "weight", None) for stat in (earlier, later)]
    if type(earlier) is not type(later) or (
        not is_traced(weights) and np.any(weights[0] != weights[1])
    ):
        raise InputError("Only statistics of one kind, and one weight, can be merged.")
    return _prepared(earlier, 0.0)[0].then(_prepared(later, 0.0)[0])


def _prepared[S: (Mean, Variance, ExponentialMean, RecencyVariance)](
    stat: S, x: Any
) -> tuple[S, Any]:
    """Both as NumPy values, so in float64, unless either is traced."""
    if isinstance(x, TimeSeries):
        x = x.values[0] if x.values.shape[:-1] == (1,) else x.values
    if isinstance(x, jax.Array) or any(isinstance(field, jax.Array) for field in stat):
        if is_traced((stat, x)):
            return stat, jnp.atleast_1d(jnp.asarray(x, jnp.result_type(float, jnp.asarray(x))))
        stat = jax.tree.map(lambda field: np.asarray(field, float)[()], stat)
    return stat, np.array(x, float, copy=None, ndmin=1)
