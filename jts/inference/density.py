"""Any model of one series, as a likelihood of independent standard normal scores.

The scores are its parameters through their priors' quantiles, then the starts of its paths, then
their shocks. States that are linear-Gaussian given those are integrated out.
"""

import dataclasses
import functools
from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax.scipy.special import ndtr
from jaxtyping import Array, Float, Int, PRNGKeyArray

from jts.blocks import binding
from jts.blocks.base import Block, Landscape, Units, terms
from jts.blocks.component import Column
from jts.blocks.observations import Observation
from jts.blocks.unrolling import Demand, Inputs, Unrolling
from jts.data.panel import Panel
from jts.inference import conditional, design
from jts.inference.design import Design
from jts.inference.lowering import BORROWED_COUNT
from jts.inference.measures import Measures, mean_of
from jts.inference.space import OVERALL_SCALE, REMEMBERED, Space
from jts.kernels import compiling, kalman
from jts.kernels.batching import take
from jts.kernels.conjugate import log_gamma_integral
from jts.kernels.precision import eagerly

SAMPLED = 2**20  # values that tell the sizes of a panel
DRAWS_AT_ONCE = 32


class Data(NamedTuple):
    """A series from its first value on, with the sizes that the default priors adapt to."""

    y: Float[Any, "*n steps"]  # NaN where missing, and past its end
    clock: Float[Any, "*n steps"]
    span: Any  # the step of its last value
    size: Any
    step: Any
    low: Any  # bounds of the overall scale
    high: Any
    borrowed: Any  # as in `Measures`
    centre: Any = None  # of the levels left open, where their prior is proper
    spread: Any = None
    columns: Float[Any, "*n steps r"] | None = None  # of `Density.columns`
    slots: Int[Any, "*n steps tables"] | None = None
    lead: Any = None  # as in `Ordering`; by default the first

    @staticmethod
    def of(
        space: Space, row: Panel, measured: tuple[Measures, Design], common: "Data | None" = None
    ) -> "Data":
        """Series that share a model have the `common` sizes, and all begin at the first step."""
        (measures, standards), seen = measured, ~jnp.isnan(row.values)
        y = (
            row.values
            if space.observed
            else take(measures.transform, 0).apply(measures.changes(row.values))[0]
        )
        columns = design.matrix(_columns(space), standards, measures, row, space.centred)[0][:, 0]
        own = y, row.clock, columns, design.slots(space.places, row)
        first = jnp.argmax(seen) * (not space.shared)
        y, clock, columns, slots = (jnp.roll(part, -first, axis=0) for part in own)
        if common and not space.own_units:
            return common._replace(y=y, clock=clock, columns=columns, slots=slots)
        span = len(seen) - 1.0 - jnp.argmax(seen[::-1]) - first
        sizes = take((measures.spread, measures.step, *measures.scale_range, measures.borrowed), 0)
        span = common.span if common else span
        data = Data(y, clock - clock[0], span, *sizes, columns=columns, slots=slots)
        return data._around_its_mean(space) if space.own_units else data

    def _around_its_mean(self, space: Space) -> "Data":
        """With a prior for levels, as those of the steps that a value may add up."""
        centre, sd, step = jnp.nanmean(self.y), jnp.nanstd(self.y), self.step
        if mixed := space.mixed:
            weights, moves = mixed.weights(self.y), abs(self.y - jnp.roll(self.y, mixed.steps))
            coarse = mean_of(moves[mixed.steps :], moves[mixed.steps :] > 0) / jnp.linalg.norm(
                weights
            )
            centre, sd = centre / weights.sum(), sd / weights.sum()
            step = jnp.where(mixed.is_coarse(self.y) & (coarse > 0), coarse, step)
        return self._replace(step=step, centre=centre, spread=2 * sd + step / 2)

    @property
    def sizes(self) -> "Data":
        """Without what each series has of its own."""
        return self._replace(y=None, columns=None, slots=None)

    @staticmethod
    def common(y: Float[Any, "n steps"], clock: Any) -> "Data":
        """The sizes of series that share a model and their times. In NumPy or JAX."""
        xp, some = y.__array_namespace__(), y[:: max(y.size // SAMPLED, 1)]
        changes, spread = abs(xp.diff(some, axis=1)), xp.nanstd(some)
        size, step = xp.nanmean(abs(some)), mean_of(changes.ravel(), changes.ravel() > 0)
        size = xp.where(size > 0, size, 1)
        step = xp.where(step > 0, step, xp.where(spread > 0, spread, size))
        sizes = y.shape[1] - 1, size, step, step, step, 0, xp.nanmean(some), 2 * (spread + step)
        return Data(None, clock, *(xp.asarray(each, float)[()] for each in sizes))


class Scores(NamedTuple):
    parameters: Float[Array, " k"]
    starts: Float[Array, " m"]
    shocks: Float[Array, "width steps"]

    def extended(self, data: Data, later: Any) -> "Scores":
        """To the end of `data`, with the shocks `later` after its last value, if any."""
        steps = len(data.y)
        shocks = jnp.pad(self.shocks, [(0, 0), (0, steps - self.shocks.shape[1])])
        if later is not None:
            shocks = jnp.where(jnp.arange(steps)[None] <= data.span, shocks, later)
        return self._replace(shocks=shocks)


class Weighed(NamedTuple):
    log_likelihood: Float[Array, ""]
    shape: Float[Array, ""]  # of σ²'s inverse gamma, where that is integrated out
    scale: Float[Array, ""]


class Realised(NamedTuple):
    """One draw of the states, given the values, and of values like them."""

    parts: Float[Array, "terms steps"]  # of the signal
    values: Float[Array, " steps"]
    coefficients: Float[Array, "columns steps"]  # NaN for a column inside another block
    moving: dict[str, Float[Array, " steps"]]  # the parameters that are paths


@dataclasses.dataclass(frozen=True, eq=False)
class Density:
    space: Space

    @staticmethod
    @functools.lru_cache(REMEMBERED)
    def of(space: Space) -> "Density":
        """The same space gives the same object, so that what was compiled for it serves again."""
        signed = any(column.sign for column in space.columns) and not space.bank_only
        return Density(Space.of(space.given, signs=True) if signed else space)

    @property
    def names(self) -> list[str]:
        return self.space.names

    @property
    def values(self) -> tuple[Callable[[Array], Array], ...]:
        return self.space.quantiles

    @property
    def terms(self) -> tuple[Block, ...]:
        return self.terms_of(self.space.model)

    @staticmethod
    def terms_of(model: Block) -> tuple[Block, ...]:
        return terms(model.model if isinstance(model, Observation) else model)

    @functools.cached_property
    def needs(self) -> Unrolling:
        """One that has run, and so knows the normals that the model's paths take."""

        def run(unrolling: Unrolling) -> list[Demand]:
            scores = jnp.zeros(len(self.values)).at[self.space.marked(Landscape.SWITCH)].set(-8.0)
            data = Data(jnp.ones(3), unrolling.clock, *jnp.ones(6))
            conditional.of(self.bound(scores, data.step, data).model, unrolling, data.y)
            return unrolling.found

        with eagerly():
            clock, steady = jnp.asarray(np.arange(3.0)), self.space.survey.steady
            dry = compiling.jit(lambda: run(Unrolling(clock)))
            demands = () if steady or not jax.eval_shape(dry) else tuple(jax.device_get(dry()))
            starts = np.zeros(sum(int(demand.starts.sum()) for demand in demands))
            used = Unrolling(clock, jnp.asarray(starts), clock[None], demands)
            if not steady:
                jax.eval_shape(lambda: run(used) is None)
        return dataclasses.replace(used, moving={}, coefficients={}, log_weight=0.0, chains=[])

    @property
    def starts(self) -> int:
        return len(self.needs.start_owners)

    @property
    def width(self) -> int:
        return len(self.needs.shock_owners)

    @property
    def jumpy(self) -> np.ndarray:
        """The positions of the parameters that no gradient leads to."""
        return self.space.marked(Landscape.RUGGED, Landscape.SWITCH)

    def dimensions(self, steps: int) -> int:
        return len(self.values) + self.starts + self.width * steps

    def split(self, z: Float[Array, " dimensions"]) -> Scores:
        first, second = len(self.values), len(self.values) + self.starts
        shocks = z[second:].reshape(self.width, -1) if self.width else z[:0].reshape(0, 1)
        return Scores(z[:first], z[first:second], shocks)

    def overall_scale(self, scores: Float[Array, " k"], data: Data) -> Array:
        """Where it is integrated out, 1."""
        if OVERALL_SCALE in self.names:
            return data.low * (data.high / data.low) ** ndtr(scores[-1])
        return jnp.asarray(1.0 if self.space.scale_free else data.step)

    def bound(self, scores: Float[Array, " k"], sigma: Array, data: Data) -> binding.Bound:
        places = {name: place for place, name in enumerate(self.names)}
        return self.bound_to(
            lambda name, *_: self.values[places[name]](scores[places[name]]), sigma, data
        )

    def bound_to(self, sample: binding.Sampler, sigma: Array, data: Data) -> binding.Bound:
        level = None if data.centre is None else (data.centre, data.spread)
        if self.space.own_units:
            sigma = data.step
        lead = 0 if data.lead is None else data.lead
        units = Units(sigma, data.size, data.step, level, data.spread)
        return binding.bind(self.space.model, sample, units, data.span, self.space.signs, lead)

    def unrolling(self, scores: Scores, data: Data) -> Unrolling:
        inputs = None
        if data.columns is not None and data.slots is not None:
            pairs = (_columns(self.space), data.columns.T), (self.space.places, data.slots.T)
            inputs = Inputs(*(dict(zip(*pair, strict=True)) for pair in pairs))
        return Unrolling(data.clock, scores.starts, scores.shocks, self.needs.demands, inputs)

    def log_likelihood(self, z: Float[Array, " dimensions"], data: Data) -> Float[Array, ""]:
        return self.weigh(z, data).log_likelihood

    def weigh(self, z: Float[Array, " dimensions"], data: Data) -> Weighed:
        scores = self.split(z)
        model = self.bound(scores.parameters, self.overall_scale(scores.parameters, data), data)
        unrolling, none = self.unrolling(scores, data), jnp.zeros(())
        if not self.space.scale_free:
            return Weighed(_finite(self.given(model.model, unrolling, data.y)), none, none)
        space, y = self.conditional(model.model, unrolling, None).observed(data.y)
        filtered, seen = kalman.filter(space, y), ~jnp.isnan(y)
        variance = jnp.where(seen, filtered.variance, 1 / (2 * jnp.pi))
        squares = jnp.sum(seen * (jnp.nan_to_num(y) - filtered.mean) ** 2 / variance)
        borrows = data.borrowed > 0
        shape = borrows * BORROWED_COUNT / 2
        scale = shape * data.borrowed**2 / filtered.variance[min(1, len(y) - 1)]
        before = borrows * log_gamma_integral(shape + ~borrows, scale + ~borrows)
        shape, scale = shape + seen.sum() / 2, scale + squares / 2
        logs = log_gamma_integral(shape, scale) - before - jnp.log(2 * jnp.pi * variance).sum() / 2
        return Weighed(_finite(logs), shape, scale)

    def of_numbers(self, model: Block, data: Data) -> Float[Array, ""]:
        """The log likelihood of a model like its own, which leaves nothing to be learned."""
        bound = binding.bind(model, lambda *_: 0, Units(1.0, data.size, data.step), data.span)
        return self.given(bound.model, self.unrolling(self.split(jnp.zeros(0)), data), data.y)

    def conditional(self, model: Block, unrolling: Unrolling, y: Any, offset: Any = 0.0) -> Any:
        """The values' distribution under a bound model, whose signal has `offset` added."""
        return conditional.of(model, unrolling, y, offset, anchors=not self.space.shared)

    def at(self, z: Array, sigma: Array, data: Data) -> Any:
        """Likewise at these scores."""
        scores = self.split(z)
        model = self.bound(scores.parameters, sigma, data).model
        return self.conditional(model, self.unrolling(scores, data), data.y)

    def given(self, model: Block, unrolling: Unrolling, y: Array, offset: Any = 0.0) -> Array:
        """The log likelihood of a bound model."""
        return (
            self.conditional(model, unrolling, y, offset).log_likelihood(y) + unrolling.log_weight
        )

    def realise(
        self, key: PRNGKeyArray, z: Array, sigma: Array, data: Data, later: Any = None
    ) -> Realised:
        """`data` may run on past the steps that `z` covers. `later` has the shocks there."""
        scores = self.split(z)
        unrolling = self.unrolling(scores.extended(data, later), data)
        model = self.bound(scores.parameters, sigma, data).model
        parts, values = self.conditional(model, unrolling, data.y).drawn(key, data.y)
        found = [unrolling.coefficients.get(c, np.nan * data.y) for c in self.space.columns]
        return Realised(parts, values, jnp.array(found).reshape(-1, len(data.y)), unrolling.moving)

    def simulate(
        self, key: PRNGKeyArray, z: Array, data: Data, level: Array
    ) -> tuple[dict, Array, Array]:
        """Parameters, the values' mean, and the values. An open level starts at `level`."""
        model, values, _ = self.bound((scores := self.split(z)).parameters, data.step, data)
        given = self.conditional(model, self.unrolling(scores, data), None)
        if not isinstance(given, conditional.Gaussian):
            parts, y = given.drawn(key, np.nan * data.clock)
            signal = parts.sum(axis=0)
            return values, model.mean(signal) if isinstance(model, Observation) else signal, y
        linear = given.linear
        states, y = kalman.simulate(key, linear.space, len(data.clock))
        shift = 0 if linear.level is None else level - states[0, linear.level]
        return values, linear.parts(states).sum(axis=0) + shift, y + linear.offset + shift

    def shared_scores(self, steps: int) -> np.ndarray:
        """A mask of those that are the same for several series."""
        owners = [self.space.survey.owners[name].by for name in self.names if self.space.shared]
        owners += [
            *self.needs.start_owners,
            *(by for by in self.needs.shock_owners for _ in range(steps)),
        ]
        return np.array([by is not None for by in owners], bool)


def over_draws(function: Callable, *draws: Any, at_once: int = DRAWS_AT_ONCE) -> Any:
    """`vmap`, a few draws at a time, since each may hold a covariance for every step."""
    count = len(draws[0])
    size = min(count, at_once)
    # A remainder would be compiled apart.
    index = np.resize(np.arange(count), (-(-count // size), size))
    results = jax.lax.map(lambda rows: jax.vmap(function)(*(each[rows] for each in draws)), index)
    return jax.tree.map(lambda leaf: leaf.reshape(index.size, *leaf.shape[2:])[:count], results)


def _columns(space: Space) -> tuple[Column, ...]:
    return (*space.columns, *(place.times for place in space.places if place.times))


def _finite(logs: Array) -> Array:
    return jnp.where(jnp.isfinite(logs), logs, -jnp.inf)
