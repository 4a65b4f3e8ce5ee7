"""A prior and a likelihood, as functions of a point of the unit cube."""

from collections.abc import Callable, Collection
from typing import Any

import equinox as eqx
import jax
import jax.numpy as jnp
from jaxtyping import Array, Float

from jts.errors import InputError, require_count
from jts.inference.nested.base import Problem
lazy from jts.inference.nested.programs import Program

MAX_DIMENSIONS = 200


class Transformed(Problem):
    likelihood: Callable[..., Any]
    transform: Callable[[Array], Any]
    args: tuple
    periodic: tuple[bool, ...] = eqx.field(static=True)

    def parameters(self, point: Array) -> Any:
        return self.transform(point)

    def log_likelihood(self, point: Array) -> Array:
        value = jnp.asarray(self.likelihood(self.transform(point), *self.args))
        if value.shape:
            raise InputError(
                f"The log likelihood of one point must be one number, not of shape {value.shape}."
                " Sum it over the observations."
            )
        return value


def problem(
    likelihood: Callable[..., Any],
    transform: Callable[[Array], Any] | None,
    ndim: int | None,
    args: tuple = (),
    kwargs: dict[str, Any] | None = None,
    periodic: Collection[int | str] = (),
) -> Problem:
    """With no `transform`, `likelihood` is a NumPyro model."""
    if not isinstance(args, tuple | list):
        raise InputError("args must be a tuple: write args=(data,).")
    if transform is None:
        if ndim is not None:
            raise InputError("With ndim, give a prior transform. A NumPyro model needs neither.")
        found: Problem = Program.of(likelihood, tuple(args), kwargs or {}, periodic)
        require_count("The number of parameters", len(found.periodic), MAX_DIMENSIONS)
        return found
    if kwargs:
        raise InputError("kwargs are for NumPyro models. Pass a likelihood's data in args.")
    require_count("ndim", ndim, MAX_DIMENSIONS)
    axes = range(ndim or 0)
    if any(axis not in axes for axis in periodic):
        raise InputError(f"periodic takes positions from 0 to {axes[-1]}, not {list(periodic)}.")
    return Transformed(
        likelihood=likelihood,
        transform=transform,
        args=tuple(args),
        periodic=tuple(i in periodic for i in axes),
    )


def parameters_of(problem: Problem, points: Float[Array, "n d"]) -> Any:
    return jax.vmap(problem.parameters)(points)
