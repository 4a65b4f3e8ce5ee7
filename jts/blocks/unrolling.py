"""A bound model over time: paths for what is not linear, and a state space for the rest.

Every block that stands for a number, or lies inside a nonlinear one, is drawn as a path from
standard normals. What remains is linear-Gaussian, and `lower` is mapped over the steps.
"""

import dataclasses
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax.scipy.linalg import block_diag
from jaxtyping import Array, Bool, Float, Int

from jts.blocks import component
from jts.blocks.base import Block, Role, Sum, are_blocks, terms
from jts.blocks.component import Column, Component, Place
from jts.blocks.keyed import By
from jts.blocks.linear import Given, GlobalTrend, Intercept, Maybe, Moving, Noise
from jts.blocks.nonlinear import HeavyNoise, Known, KnownEffects, Nonlinear, exp
from jts.blocks.observations import Observation
from jts.blocks.vectors import Factor
from jts.errors import InputError
from jts.kernels import kalman
from jts.kernels.kalman import StateSpace
from jts.reporting import unused

Guide = tuple[Float[Array, " steps"], Float[Array, "*steps"]]  # observations, and their variances
CLEAR = 4.0  # standard deviations


class Demand(NamedTuple):
    """Which of a path's normals make a difference."""

    starts: Bool[Any, " d"]
    shocks: Bool[Any, " d"]
    noise: Bool[Any, ""]


class Inputs(NamedTuple):
    """The design's columns and the tables' slots, at each step."""

    columns: dict[Column, Float[Array, " steps"]]
    slots: dict[Place, Int[Array, " steps"]]


class Path(NamedTuple):
    signal: Float[Array, " steps"]
    parts: Float[Array, "terms steps"]
    has_level: bool


class Linear(NamedTuple):
    """A model that is linear-Gaussian, given the paths that have been drawn."""

    space: StateSpace
    owners: Bool[np.ndarray, "terms d"]  # the states of each term
    level: int | None
    has_level: bool
    dynamic: Float[Array, "steps p"]  # the two parts of the loading
    design: Float[Array, "steps q"]
    known: Float[Array, "terms steps"]  # the terms that are drawn paths, which need no states
    coefficients: list[tuple[Column, int]]  # the state of each column's, where its block is a term
    effects: list[tuple[Column, Any]]  # the coefficients that are numbers

    @property
    def offset(self) -> Float[Array, " steps"]:
        return self.known.sum(axis=0)

    def parts(self, states: Float[Array, "steps d"]) -> Float[Array, "terms steps"]:
        return self.known + self.owners.astype(states.dtype) @ (states * self.space.loading).T


@dataclasses.dataclass
class Unrolling:
    """Hands out the normals in order, as the blocks ask for them.

    Without `demands` it is a dry run, which draws nothing and records what each path would need.
    """

    clock: Float[Array, " steps"]
    starts: Float[Array, " m"] | None = None
    shocks: Float[Array, "width steps"] | None = None
    demands: tuple[Demand, ...] | None = None
    inputs: Inputs | None = None
    found: list[Demand] = dataclasses.field(default_factory=list)
    moving: dict[str, Array] = dataclasses.field(default_factory=dict)
    coefficients: dict[Column, Array] = dataclasses.field(default_factory=dict)
    by: By | None = None  # of the nearest shared block around
    start_owners: list[By | None] = dataclasses.field(default_factory=list)
    shock_owners: list[By | None] = dataclasses.field(default_factory=list)
    log_weight: Any = 0.0  # corrects for the guides
    choices: tuple[int, ...] = ()  # the regime of each of the `chains`; by default its first
    chains: list[Any] = dataclasses.field(default_factory=list)
    draws_factors: bool = True  # and does not leave them out, to be integrated out

    def fork(self, choices: tuple[int, ...]) -> "Unrolling":
        """One that hands out the same normals from the start, in these regimes."""
        given = self.clock, self.starts, self.shocks, self.demands, self.inputs
        return Unrolling(*given, choices=choices)

    def regime(self, block: Any) -> tuple[float, ...]:
        chosen, count = (*self.choices[len(self.chains) :], 0)[0], len(block.regimes)
        self.chains.append(block)
        return tuple(
            1 / count if self.demands is None else 1.0 * (n == chosen) for n in range(count)
        )

    @property
    def steps(self) -> Array:
        return jnp.arange(len(self.clock))

    def noise(self) -> Array:
        self.shock_owners.append(self.by)
        return 0 * self.clock if self.shocks is None else self.shocks[len(self.shock_owners) - 1]

    def after(self, time: Array) -> Array:
        return jnp.where(self.demands is None, 0.5, self.steps >= time).astype(self.clock.dtype)

    def column(self, column: Column) -> Array:
        return 1 + 0 * self.clock if self.inputs is None else self.inputs.columns[column]

    def slots(self, place: Place) -> Array:
        return 0 * self.steps if self.inputs is None else self.inputs.slots[place]

    def linear(self, model: Block, y: Float[Array, " steps"] | None = None) -> Linear:
        """`y` guides the path of a model that is an exponential plus noise."""
        signals = [part for part in terms(model) if not isinstance(part, Noise | HeavyNoise)]
        noises = [part.scale for part in terms(model) if isinstance(part, Noise | HeavyNoise)]
        guide = None
        if y is not None and len(signals) == 1 and isinstance(signals[0], exp):
            variance = sum(scale**2 for scale in noises if not isinstance(scale, Block))
            size = jnp.fmax(y, jnp.sqrt(variance) + 1e-3 * jnp.nanmean(abs(y)))
            blur = variance / size**2
            # A value that is not well clear of its noise says little of a logarithm.
            guide = jnp.log(size), blur * (1 + (CLEAR**2 * blur) ** 2) + 1e-8
        unrolled = tuple(
            self.block(part, guide if isinstance(part, exp) else None) for part in terms(model)
        )
        return _linear(unrolled, self.clock)

    def observed(self, model: Observation, y: Array | None) -> tuple[Observation, Path]:
        """The distribution with its own parameters' paths, and the signal that it takes."""
        given = self._fields(model, skip="model")
        assert isinstance(given, Observation)
        return given, self.path(model.model, None if y is None else given.guide(y))

    def parts(self, linear: Linear, states: Float[Array, "steps d"]) -> Float[Array, "terms steps"]:
        """`linear.parts`, with a note of the coefficients among the states."""
        for column, at in linear.coefficients:
            self.coefficients[column] = self.coefficients.get(column, 0) + states[:, at]
        for column, effect in linear.effects:
            self.coefficients[column] = self.coefficients.get(column, 0 * self.clock) + effect
        return linear.parts(states)

    def block(self, block: Block, guide: Guide | None = None) -> Block:
        """A linear block, with a path in the place of each parameter that varies."""
        if isinstance(block, Sum):
            return Sum(tuple(map(self.block, block.parts)))
        if isinstance(block, Observation):
            block.lower()
        if isinstance(block, Factor):
            loading = self._fields(block, skip="model").loading.loc  # type: ignore[attr-defined]
            signal = self._shared(block.model, block.by).signal if self.draws_factors else 0.0
            return Known(loading * signal, False)
        if block.by is not None:
            shared = self._shared(dataclasses.replace(block, by=None), block.by)
            return Known(shared.signal, shared.has_level)
        if isinstance(block, Intercept) and isinstance(block.value, Given):
            return Known(block.value.loc, True)
        if isinstance(block, GlobalTrend) and all(
            isinstance(p, Given) for p in (block.intercept, block.slope)
        ):
            return Known(block.intercept.loc + block.slope.loc * self.steps, True)
        return self._fields(block, guide).unrolled(self)

    def _shared(self, block: Block, by: By | None) -> Path:
        outer, self.by = self.by, by
        path = self.path(block)
        self.by = outer
        return path

    def _fields(self, block: Block, guide: Guide | None = None, skip: str = "") -> Block:
        changes: dict[str, Any] = {}
        for field in dataclasses.fields(block):
            value = getattr(block, field.name)
            if are_blocks(value):
                changes[field.name] = tuple(map(self.block, value))
            elif isinstance(value, Moving) and not isinstance(value, Given):
                changes[field.name] = Moving(self.path(value.loc).signal, value.scale)
            elif isinstance(value, Block) and field.name != skip:
                stays = field.metadata.get("role", Role.SIGNAL) is Role.SIGNAL
                changes[field.name] = (
                    self.block(value)
                    if stays and not isinstance(block, Nonlinear)
                    else self.path(value, guide).signal
                )
                if not stays:
                    name = f"{type(block).__name__}.{field.name}"
                    self.moving[unused(name, self.moving)] = changes[field.name]
        return dataclasses.replace(block, **changes)

    def path(self, model: Block, guide: Guide | None = None) -> Path:
        """A draw of the signal. A `guide` changes how the normals map to it, not its distribution.

        With one, the normals give a draw as if the guide's observations had been made, and
        `log_weight` takes those back. If they resemble the data, the normals stay nearly standard.
        """
        linear = self.linear(model)
        space, size = linear.space, len(linear.space.initial.mean)
        if self.demands is None:
            spreads = jnp.atleast_2d(jnp.diagonal(space.disturbance, axis1=-2, axis2=-1))
            starts = jnp.diag(space.initial.covariance) > 0
            self.found.append(Demand(starts, (spreads > 0).any(axis=0), (space.noise > 0).any()))
            return Path(
                0.5 + 0 * self.clock,
                linear.parts(jnp.zeros((len(self.clock), size))),
                linear.has_level,
            )

        assert self.starts is not None
        self.found.append(demand := self.demands[len(self.found)])
        first = len(self.start_owners)
        self.start_owners += [self.by] * int(demand.starts.sum())
        start = jnp.zeros(size).at[demand.starts].set(self.starts[first : len(self.start_owners)])
        if not (size or demand.noise):
            return Path(linear.offset, self.parts(linear, linear.dynamic), linear.has_level)
        if linear.design.size and not (demand.shocks.any() or demand.noise or linear.dynamic.size):
            # Waves that stand still need no state at each step.
            coefficients = start * jnp.sqrt(jnp.diag(space.initial.covariance))
            parts = linear.known + (linear.owners * coefficients[None]) @ linear.design.T
            return Path(parts.sum(axis=0), parts, linear.has_level)
        shocks = [self.noise() if moves else 0 * self.clock for moves in demand.shocks]
        states = kalman.generate(space, start, jnp.array(shocks).reshape(size, len(self.clock)).T)
        white = jnp.sqrt(space.noise) * self.noise() if demand.noise else 0.0
        if guide is None or not (demand.shocks.any() or demand.noise):
            parts = self.parts(linear, states)
            return Path(parts.sum(axis=0) + white, parts, linear.has_level)

        pseudo, variance = guide
        blurred = space._replace(noise=space.noise + variance)
        errors = white + jnp.sqrt(variance) * self.noise()
        drawn = kalman.Simulated(states, linear.parts(states).sum(axis=0) + errors)
        parts = self.parts(linear, kalman.conditioned(blurred, drawn, pseudo))
        signal, seen = parts.sum(axis=0), ~jnp.isnan(pseudo)
        filled = jnp.nan_to_num(pseudo)
        signal += white + seen * (filled - signal - errors) * space.noise / blurred.noise
        misfit = (filled - signal) ** 2 / variance + jnp.log(2 * jnp.pi * variance)
        self.log_weight += (
            kalman.filter(blurred, pseudo - linear.offset).log_likelihood
            + jnp.sum(seen * misfit) / 2
        )
        return Path(signal, parts, linear.has_level)


def lowered(parts: tuple[Block, ...], step: Any = 0) -> list[Component]:
    """Each part as it is at one step."""
    now = jax.tree.map(lambda leaf: jnp.asarray(leaf)[step] if np.ndim(leaf) else leaf, parts)
    return [part.lower() for part in now]


def _linear(parts: tuple[Block, ...], clock: Array) -> Linear:
    shapes = {np.shape(leaf) for leaf in jax.tree.leaves(parts)} - {()}
    if shapes - {clock.shape}:
        raise InputError("A parameter is one number, or a path with a value for each step.")

    known = jnp.stack([0 * clock + (p.value if isinstance(p, Known) else 0) for p in parts])
    effects = [
        pair
        for p in parts
        if isinstance(p, KnownEffects)
        for pair in zip(p.of, p.effects, strict=True)
    ]
    parts = tuple(dataclasses.replace(p, value=None) if isinstance(p, Known) else p for p in parts)
    varies = any(np.ndim(leaf) for leaf in jax.tree.leaves(parts))

    def at(step: Any) -> tuple[tuple[Array, Array], Array, Array]:
        total = component.add(lowered(parts, step))
        moves = total.transition, block_diag(total.disturbance, jnp.diag(total.drift))
        return moves, total.loading, total.noise

    steps = np.arange(len(clock))
    try:
        moves, dynamic, noise = jax.vmap(at, out_axes=(None, 0, 0))(steps) if varies else at(0)
    except ValueError:
        # They vary too. A step's parameters govern the move that leads to it.
        moves, dynamic, noise = jax.vmap(at)(steps)
        moves = jax.tree.map(lambda part: jnp.roll(part, -1, axis=0), moves)
    first = component.add(signals := lowered(parts))
    dynamic = jnp.broadcast_to(dynamic, (len(clock), len(first.loading)))
    design = component.design(first.waves, clock)
    loading = jnp.concatenate([dynamic, design], axis=1)
    sizes = [len(part.loading) for part in signals] + [len(part.amplitude) for part in signals]
    index = np.arange(len(parts))
    owners = index[:, None] == np.repeat(np.tile(index, 2), sizes)
    return Linear(
        StateSpace(first.initial, *moves, loading, noise),
        owners,
        first.level,
        first.has_level,
        dynamic,
        design,
        known,
        [(c, sum(sizes[:n]) + at) for n, p in enumerate(parts) for at, c in enumerate(_columns(p))],
        effects,
    )


def _columns(term: Block) -> tuple[Column, ...]:
    return getattr(term.block if isinstance(term, Maybe) else term, "columns", ())
