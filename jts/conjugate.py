"""Conjugate updates, on arrays or a `TimeSeries`, under `jit`, `vmap` and `grad`. NaN is skipped.

A family with one output takes values of shape (n,). Given (series, n), or several series, it learns
each by itself, and the posterior's fields gain that leading axis. A family with d outputs takes
(n, d), or d aligned series. A regression also needs `at`: the n rows of its design, or on time,
the n times, which a `TimeSeries` brings with it.

>>> prior = NormalInverseGamma(mean=0.0, count=1.0, shape=2.0, scale=1.0)
>>> print(update(prior, [1.0, float("nan"), 2.0, 5.0]).mean)
2.0
"""

import dataclasses
import functools
from collections.abc import Callable, Mapping
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
import pandas as pd
lazy import numpyro.distributions as dist

from jts.data import conjugate_data, stamps
from jts.data.calendar import Calendar, Step
from jts.data.timeseries import TimeSeries
from jts.errors import InputError
from jts.kernels import conjugate as kernel
from jts.kernels import linalg
from jts.kernels.conjugate import (
    BetaBernoulli,
    Family,
    GammaPoisson,
    Gaussian,
    Moments,
    NormalInverseGamma,
    NormalInverseWishart,
    Regression,
)
from jts.kernels.precision import is_traced, precise

__all__ = [
    "BetaBernoulli",
    "GammaPoisson",
    "NormalInverseGamma",
    "NormalInverseWishart",
    "Regression",
    "forecast",
    "from_dict",
    "log_evidence",
    "log_predictive",
    "on_time",
    "parameters",
    "predictive",
    "scan",
    "to_dict",
    "update",
]

FAMILIES = (BetaBernoulli, GammaPoisson, NormalInverseGamma, NormalInverseWishart, Regression)
FORMAT = 1


class Scanned(NamedTuple):
    """The last posterior, and each value's log density given those before it.

    A density is NaN where the value is missing, or the belief before it is still improper.
    """

    posterior: Any
    log_densities: Any


def on_time(
    origin: Any,
    unit: str | int | Step | None = None,
    *,
    outputs: int | None = None,
    prior: Regression | None = None,
) -> Regression:
    """A straight line in time, whose weights are its value at `origin` and its rise per `unit`.

    Both are fixed here, so the slope does not depend on how the data are batched.

    Args:
        origin: A time, or a `TimeSeries`, which gives its first time and by default its step.
        unit: Such as "day". Months and years have their average length. By default a day, or 1.
        outputs: How many series share the line's noise covariance. By default, each stands alone.
        prior: A regression with two inputs. By default, the flat one.
    """
    series = origin if isinstance(origin, TimeSeries) else TimeSeries.from_array([0.0], [origin])
    calendar = Calendar(series.calendar.dated, series.timezone)
    step = Step.parse(unit or series.step or ("day" if calendar.dated else 1))
    calendar.require_suits(step)
    first = stamps.from_ticks(np.array(calendar.tick(series.span[0])))
    prior = Regression.flat(2, outputs) if prior is None else prior
    return dataclasses.replace(prior, origin=first, unit=float(step.ticks), calendar=calendar)


def update[F: Family](prior: F, x: Any, at: Any = None) -> F:
    """The posterior after `x`. One batch gives the same as any split of it."""
    posterior = _over(_absorb, prior, x, at)[0]
    conjugate_data.require_conditioned(posterior)
    return posterior


def log_evidence(prior: Family, x: Any, at: Any = None) -> Any:
    """The joint log density of `x`, which is the sum of `scan`'s. It needs a proper prior."""
    evidence = _over(_log_evidence, prior, x, at)[0]
    if not is_traced(evidence) and np.isnan(evidence).any():
        raise InputError(
            "An improper prior gives no evidence. Give a proper one, or update on the first few"
            " values and weigh the rest."
        )
    return evidence


def log_predictive(belief: Family, x: Any, at: Any = None) -> Any:
    """The log density that each value of `x` would have as the next observation."""
    densities, count = _over(_log_densities, belief, x, at)
    return densities[..., :count]


def scan(prior: Family, x: Any, at: Any = None, *, forgetting: float = 0.0) -> Scanned:
    """Score each value and then absorb it.

    Before each value the belief loses the share `forgetting` of its evidence, so it remembers about
    1/forgetting values.
    """
    if not is_traced(forgetting) and not 0 <= forgetting < 1:
        raise InputError(f"forgetting must be at least 0 and less than 1, not {forgetting}.")
    (posterior, densities), count = _over(kernel.scan, prior, x, at, 1 - forgetting)
    conjugate_data.require_conditioned(posterior)
    return Scanned(posterior, densities[..., :count])


def forecast(belief: Family, at: Any = None) -> Moments:
    """The mean and standard error of a new observation at each of `at`, or of just the next.

    `at` is a design, times, or for a family with no design, a number of steps. Times given as a
    pandas index give two `TimeSeries`.
    """
    shape = conjugate_data.shape_of(belief)
    design = conjugate_data.future(belief, at)
    moments = _run(_moments, (shape.batched, design.ndim > 2), belief, design)
    if shape.outputs is None:
        moments = Moments(*(field[..., 0] for field in moments))
    if isinstance(at, pd.Index) and not is_traced(moments):
        rows = (field.T if shape.outputs else field for field in moments)
        return Moments(*(TimeSeries.from_array(field, at) for field in rows))
    step = (..., 0) if shape.outputs is None else (..., 0, slice(None))
    return Moments(*(field[step] for field in moments)) if at is None else moments


def predictive(belief: Family, at: Any = None) -> Any:
    """The NumPyro distribution of the next observation, or of one at each of `at`."""
    shape, design = conjugate_data.shape_of(belief), conjugate_data.future(belief, at)
    if not isinstance(belief, Gaussian):
        steps = np.ones(() if at is None else len(design))
        first, second = (
            (field if at is None else field[..., None]) * steps
            for field in jax.tree.leaves(conjugate_data.with_arrays(belief))
        )
        if isinstance(belief, BetaBernoulli):
            return dist.Bernoulli(first / (first + second))
        return dist.GammaPoisson(first, _proper(second))
    dof, loc, root = _run(_students, (shape.batched, design.ndim > 2), belief, design)
    if at is None:
        dof, loc, root = dof[..., 0], loc[..., 0, :], root[..., 0, :, :]
    if shape.outputs is None:
        return dist.StudentT(_proper(dof), loc[..., 0], root[..., 0, 0])
    return dist.MultivariateStudentT(_proper(dof), loc, root)


def parameters(belief: Family) -> dict[str, Any]:
    """The marginal NumPyro distribution of each parameter, by name.

    A regression's `weights` with many outputs are a batch: one distribution for each output.
    """
    if isinstance(belief, BetaBernoulli):
        return {"probability": dist.Beta(belief.alpha, belief.beta)}
    if isinstance(belief, GammaPoisson):
        return {"rate": dist.Gamma(belief.shape, _proper(belief.rate))}
    shape = conjugate_data.shape_of(belief)
    own, dof, inverse_root, scale_root = _run(_marginals, (shape.batched,), belief)
    _proper(dof)
    if shape.outputs is None:
        noise = {"variance": dist.InverseGamma(own.dof / 2, own.scale[..., 0, 0] / 2)}
    else:
        noise = {"covariance": dist.InverseWishart(own.dof, scale_matrix=own.scale)}
    if isinstance(belief, NormalInverseGamma):
        mean = dist.StudentT(dof, belief.mean, (inverse_root * scale_root)[..., 0, 0])
        return {"mean": mean, **noise}
    if isinstance(belief, NormalInverseWishart):
        return {
            "mean": dist.MultivariateStudentT(dof, belief.mean, inverse_root * scale_root),
            **noise,
        }
    spreads = (scale_root**2).sum(axis=-1) ** 0.5
    loc = own.weights.swapaxes(-1, -2)
    root = spreads[..., None, None] * inverse_root[..., None, :, :]
    if shape.outputs is None:
        return {
            "weights": dist.MultivariateStudentT(dof, loc[..., 0, :], root[..., 0, :, :]),
            **noise,
        }
    return {"weights": dist.MultivariateStudentT(dof[..., None], loc, root), **noise}


def to_dict(belief: Family) -> dict[str, Any]:
    """Plain numbers and lists that JSON keeps exactly, for `from_dict`."""
    stored = {
        name: dataclasses.asdict(value)
        if isinstance(value, Calendar)
        else np.asarray(value).tolist()
        for field in dataclasses.fields(belief)
        if (value := getattr(belief, name := field.name)) is not None
    }
    return {"format": FORMAT, "family": type(belief).__name__, **stored}


def from_dict(stored: Mapping[str, Any]) -> Family:
    """The belief that `to_dict` stored."""
    fields, families = dict(stored), {family.__name__: family for family in FAMILIES}
    if fields.pop("format", None) != FORMAT or fields.get("family") not in families:
        raise InputError("This is not a belief that this version of jts.conjugate.to_dict stored.")
    family, calendar = families[fields.pop("family")], fields.pop("calendar", None)
    try:
        arrays: dict[str, Any] = {
            name: np.array(value, np.uint32 if name == "origin" else float)
            for name, value in fields.items()
        }
        required = {field.name for field in dataclasses.fields(family) if field.default is not None}
        if missing := required - set(arrays):
            raise ValueError(f"It lacks {sorted(missing)}.")
        return family(**arrays, **({"calendar": Calendar(**calendar)} if calendar else {}))
    except (TypeError, ValueError) as error:
        raise InputError(f"The stored {family.__name__} is damaged. {error}") from None


def _over(function: Callable, belief: Family, x: Any, at: Any, *more: Any) -> tuple[Any, int]:
    """`function` of the belief and the observations, and their number before padding."""
    values, design, count = conjugate_data.of(belief, x, at)
    mapped = (conjugate_data.shape_of(belief).batched, values.ndim > 2, design.ndim > 2)
    return _run(function, (*mapped, *[False] * len(more)), belief, values, design, *more), count


def _run(function: Callable, mapped: tuple[bool, ...], belief: Family, *arguments: Any) -> Any:
    inputs = (conjugate_data.with_arrays(belief), *arguments)
    sizes = {
        len(jax.tree.leaves(part)[0]) for part, each in zip(inputs, mapped, strict=True) if each
    }
    if len(sizes) > 1:
        raise InputError(
            f"The belief, values and design disagree on the number of series: {sizes}."
        )
    return _compiled(function, mapped)(*inputs)


@functools.cache
def _compiled(function: Callable, mapped: tuple[bool, ...]) -> Callable:
    def call(*arguments: Any) -> Any:
        dtype = jnp.result_type(float, *jax.tree.leaves(arguments))
        arguments = jax.tree.map(
            lambda a: a if a.dtype == jnp.uint32 else a.astype(dtype), arguments
        )
        axes = [0 if each else None for each in mapped]
        return (jax.vmap(function, axes) if any(mapped) else function)(*arguments)

    return precise(jax.jit(call))


def _absorb(belief: Family, x: Any, design: Any) -> Family:
    return belief.absorb(x, design)


def _log_evidence(belief: Family, x: Any, design: Any) -> Any:
    return belief.log_evidence(x, design)


def _log_densities(belief: Family, x: Any, design: Any) -> Any:
    seen, x, design = kernel.complete_rows(x, design)
    return jnp.where(seen, jax.vmap(lambda *row: belief.log_density(*row))(x, design), jnp.nan)


def _moments(belief: Family, design: Any) -> Moments:
    return jax.vmap(lambda row: belief.moments(row))(design)


def _students(belief: Gaussian, design: Any) -> tuple[Any, Any, Any]:
    dof, loc, spread, scale = jax.vmap(lambda row: belief.predictive(row))(design)
    return dof, loc, jnp.sqrt(spread / dof)[:, None, None] * linalg.root(scale[0])[None]


def _marginals(belief: Gaussian) -> tuple[Regression, Any, Any, Any]:
    own = belief.as_regression()
    identity = jnp.eye(len(own.precision))
    dof = belief.predictive(identity[0]).dof
    inverse = linalg.solve(linalg.root(own.precision), identity)
    return own, dof, linalg.root(inverse), linalg.root(own.scale / dof)


def _proper(number: Any) -> Any:
    if not is_traced(number) and not np.all(np.asarray(number) > 0):
        raise InputError("This belief is still improper. Update it on more values first.")
    return number
