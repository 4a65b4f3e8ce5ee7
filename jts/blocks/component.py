"""What a linear-Gaussian block lowers to, and the algebra that composes such pieces."""

import dataclasses
import functools
import operator
from collections.abc import Sequence
from typing import Any, Literal, NamedTuple

import equinox as eqx
import jax.numpy as jnp
import numpy as np
from jax.scipy.linalg import block_diag
from jaxtyping import Array, ArrayLike, Float

from jts.kernels.kalman import Gaussian, StateSpace

Wave = tuple[float, bool]  # cycles per step, and whether it is the sine


class Column(NamedTuple):
    """A column of the design, made from the regressor `name`."""

    name: str
    # "spread": from its usual value, in its sds. "model": as it is. "data": likewise, for a
    # coefficient in the data's units. The others: as their blocks say.
    kind: Literal["spread", "model", "data", "bend", "delay", "interaction", "profile"]
    setting: Any = None
    sign: int = 0
    pooled: bool = False


class Place(NamedTuple):
    """How a table of `size` slots is indexed: by a period in steps, or by a named index."""

    by: float | str
    size: int
    times: Column | None = None  # multiplies the slots
    peaks: bool = False


def _empty(*shape: int) -> Array:
    return eqx.field(default_factory=lambda: np.zeros(shape))


class Component(eqx.Module):
    """A signal made of p dynamic states, q waves with drifting coefficients, and white noise.

    Spreads are variances. `level` is the index of the state that adds a constant to the
    signal, if the block leaves that constant open. `has_level` is true also if the block fixes it.

    Only the bank's filter reads the fields from `columns` on. Other methods unroll their blocks.
    """

    transition: Float[Array, "p p"] = _empty(0, 0)
    disturbance: Float[Array, "p p"] = _empty(0, 0)
    loading: Float[Array, " p"] = _empty(0)
    mean: Float[Array, " p"] = _empty(0)
    covariance: Float[Array, "p p"] = _empty(0, 0)
    amplitude: Float[Array, " q"] = _empty(0)
    drift: Float[Array, " q"] = _empty(0)
    noise: Float[Array, ""] = _empty()
    waves: tuple[Wave, ...] = eqx.field(static=True, default=())
    level: int | None = eqx.field(static=True, default=None)
    has_level: bool = eqx.field(static=True, default=False)
    # The states that move others. By default, all may.
    sources: tuple[int, ...] | None = eqx.field(static=True, default=None)
    columns: tuple[Column, ...] = eqx.field(static=True, default=())
    coefficients: Float[Array, "r 3"] = _empty(0, 3)  # the mean, variance and drift of each
    places: tuple[Place, ...] = eqx.field(static=True, default=())
    tables: Float[Array, "tables 3"] = _empty(0, 3)  # each one's variance, drift and peaks
    jumps: Float[Array, " p"] | None = None  # the rate at which each state jumps
    shifts: Float[Array, ""] = _empty()  # that of jumps in a state which this signal drives
    spikes: Float[Array, ""] = _empty()
    tail: Float[Array, ""] = _empty()  # one over the noise's degrees of freedom
    forgetting: Float[Array, ""] = _empty()  # of the overall scale, at each value

    @property
    def fixes_level(self) -> bool:
        return self.has_level and self.level is None

    @property
    def moving(self) -> tuple[int, ...]:
        """The states that move others."""
        size = len(self.loading)
        return tuple(range(size * (size > 1))) if self.sources is None else self.sources

    @property
    def jump_rates(self) -> Float[Array, " p"]:
        return jnp.zeros(len(self.loading)) if self.jumps is None else self.jumps

    @property
    def initial(self) -> Gaussian:
        """The prior of the dynamic states and then the coefficients, at the first step."""
        mean = jnp.concatenate([self.mean, jnp.zeros_like(self.amplitude)])
        return Gaussian(mean, block_diag(self.covariance, jnp.diag(self.amplitude)))

    def state_space(self) -> StateSpace:
        """The same signal for the Kalman kernels, with each pair of waves as a rotation."""
        rotations, visible = [self.transition], []
        for frequency, sine in self.waves:
            cos, sin = np.cos(2 * np.pi * frequency), np.sin(2 * np.pi * frequency)
            visible.append(0.0 if sine else 1.0)
            if sine:
                rotations[-1] = jnp.array([[cos, sin], [-sin, cos]])
            else:
                rotations.append(jnp.array([[cos]]))
        return StateSpace(
            initial=self.initial,
            transition=block_diag(*rotations),
            disturbance=block_diag(self.disturbance, jnp.diag(self.drift)),
            loading=jnp.concatenate([self.loading, jnp.array(visible)]),
            noise=self.noise,
        )


def design(waves: Sequence[Wave], clock: Float[Any, " steps"]) -> Any:
    """The value of each wave at each time, counted in steps, in NumPy or JAX."""
    frequency, sine = np.array(waves, dtype=float).reshape(-1, 2).T
    return clock.__array_namespace__().cos(
        2 * np.pi * (clock[:, None] * frequency[None] % 1 - sine[None] / 4)
    )


def add(parts: Sequence[Component]) -> Component:
    """The sum of independent signals."""

    def each(name: str) -> list:
        return [getattr(part, name) for part in parts]

    def joined(name: str) -> Array:
        arrays = [array for array in each(name) if len(array)] or each(name)[:1]
        square = name in ("transition", "disturbance", "covariance")
        return (
            arrays[0]
            if len(arrays) == 1
            else block_diag(*arrays)
            if square
            else jnp.concatenate(arrays)
        )

    starts = np.cumsum([0, *(len(part.loading) for part in parts)]).tolist()
    levels = [
        s + part.level for s, part in zip(starts, parts, strict=False) if part.level is not None
    ]
    names = ("transition", "disturbance", "loading", "mean", "covariance", "amplitude", "drift")
    totals = ("noise", "shifts", "spikes", "tail", "forgetting")
    fields: dict[str, Any] = {name: joined(name) for name in (*names, "coefficients", "tables")}
    fields |= {name: functools.reduce(operator.add, each(name)) for name in totals}
    fields |= {name: sum(each(name), ()) for name in ("waves", "columns", "places")}
    return Component(
        **fields,
        jumps=jnp.concatenate(each("jump_rates"))
        if any(p.jumps is not None for p in parts)
        else None,
        sources=tuple(s + j for s, part in zip(starts, parts, strict=False) for j in part.moving),
        level=levels[0] if levels else None,
        has_level=any(part.has_level for part in parts),
    )


def state(
    mean: ArrayLike, variance: ArrayLike, coefficient: ArrayLike = 1.0, shock: ArrayLike = 0.0
) -> Component:
    """z(0) ~ N(mean, variance) and z(t) = coefficient·z(t−1) + N(0, shock)."""
    return Component(
        transition=jnp.full((1, 1), coefficient),
        disturbance=jnp.full((1, 1), shock),
        loading=jnp.ones(1),
        mean=jnp.full(1, mean),
        covariance=jnp.full((1, 1), variance),
    )


def known(value: ArrayLike) -> Component:
    """A signal with nothing left to chance."""
    return dataclasses.replace(state(1.0, 0.0), loading=jnp.full(1, value))


def rotation(angle: ArrayLike, mean: ArrayLike, covariance: ArrayLike) -> Component:
    """The first coordinate of a point that turns by `angle` at each step."""
    cos, sin = jnp.cos(angle), jnp.sin(angle)
    return Component(
        transition=jnp.array([[cos, -sin], [sin, cos]]),
        disturbance=jnp.zeros((2, 2)),
        loading=jnp.eye(2)[0],
        mean=jnp.asarray(mean),
        covariance=jnp.asarray(covariance),
    )


def seen(part: Component, factor: ArrayLike) -> Component:
    """The signal times a `factor` that may change with time, while its states run on."""
    space = part.state_space()
    return Component(
        transition=space.transition,
        disturbance=space.disturbance,
        loading=space.loading * factor,
        mean=space.initial.mean,
        covariance=space.initial.covariance,
        noise=part.noise * factor**2,
    )


def driven(own: Component, loc: Component, start: ArrayLike = 0.0) -> Component:
    """The single state `own` with loc(t) added at each step, and start·loc(0) at the first."""
    if not (len(loc.loading) or loc.waves):
        disturbance, covariance = own.disturbance + loc.noise, own.covariance + start**2 * loc.noise
        jumps = jnp.full(1, loc.shifts)
        return dataclasses.replace(own, disturbance=disturbance, covariance=covariance, jumps=jumps)
    source = loc.state_space()
    size = 1 + len(source.loading)
    feed = jnp.zeros((size, size)).at[0, 1:].set(source.loading)
    mix, first_mix = jnp.eye(size) + feed, jnp.eye(size) + start * feed
    disturbance = block_diag(own.disturbance + source.noise, source.disturbance)
    covariance = block_diag(own.covariance + start**2 * source.noise, source.initial.covariance)
    return Component(
        transition=mix @ block_diag(own.transition, source.transition),
        disturbance=mix @ disturbance @ mix.T,
        loading=jnp.eye(size)[0],
        mean=first_mix @ jnp.concatenate([own.mean, source.initial.mean]),
        covariance=first_mix @ covariance @ first_mix.T,
        jumps=jnp.zeros(size).at[0].set(loc.shifts),
        sources=tuple(range(1, size)),
    )


def scaled(part: Component, factor: ArrayLike) -> Component:
    """The signal times a `factor` of 0 or 1."""
    spreads = ("disturbance", "covariance", "amplitude", "drift", "noise")
    changes = {name: getattr(part, name) * factor**2 for name in spreads}
    changes |= {name: getattr(part, name) * factor for name in ("mean", "shifts", "spikes")}
    changes["coefficients"] = part.coefficients * factor ** np.array([[1, 2, 2]])
    changes["tables"] = part.tables * factor ** np.array([[2, 2, 1]])
    jumps = None if part.jumps is None else part.jumps * factor
    return dataclasses.replace(part, jumps=jumps, **changes)
