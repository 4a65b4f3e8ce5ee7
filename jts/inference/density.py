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
from jaxtyping import Array, Float, PRNGKeyArray

from jts.blocks import binding, priors
from jts.blocks.base import Block, Landscape, Units, terms
from jts.blocks.observations import Observation
from jts.blocks.unrolling import Demand, Linear, Unrolling
from jts.inference.space import OVERALL_SCALE, Space
from jts.inference.panel import BORROWED_COUNT, Panel
from jts.kernels import compiling, kalman
from jts.kernels.conjugate import log_gamma_integral
from jts.kernels.precision import eagerly

REMEMBERED = 128
SAMPLED = 2**20  # values that tell the sizes of a panel
DRAWS_AT_ONCE = 32


class Data(NamedTuple):
    """A series in the panel's units, with the sizes that the default priors adapt to."""

    y: Float[Any, "*n steps"]  # NaN where missing, and past its end
    clock: Float[Any, "*n steps"]
    span: Any  # the step of its last value
    size: Any
    step: Any
    low: Any  # bounds of the overall scale
    high: Any
    borrowed: Any  # as in `Panel.borrowed_steps`
    centre: Any = None  # of the levels left open, in a shared model
    spread: Any = None
    columns: Any = None  # of regressors

    @staticmethod
    def of(panel: Panel, kind: int = 0, clock: np.ndarray | None = None) -> "Data":
        """Under the panel's transform number `kind`. A longer `clock` adds steps to forecast."""
        clock = panel.clock if clock is None else clock
        steps, rows = panel.values.shape[1] + len(clock) - len(panel.clock), slice(None)
        seen = np.pad(panel.observed, [(0, 0), (0, steps - panel.values.shape[1])])
        times = clock[np.minimum(panel.phases[:, None] + np.arange(steps), len(clock) - 1)]
        tables = (panel.spreads, panel.moves, *panel.scale_ranges)
        size, step, low, high = ((table / panel.units)[:, kind] for table in tables)
        return Data(
            np.where(seen, panel.z(rows, steps)[:, kind], np.nan),
            (times - times[:, :1]).astype(float),
            panel.ends - 1.0,
            size,
            step,
            low,
            high,
            panel.borrowed_steps[:, kind],
        )

    @staticmethod
    def common(panel: Panel) -> tuple[Float[np.ndarray, "n steps"], "Data"]:
        """The values of series that share a model and their times, and the sizes of them all."""
        y = np.where(panel.observed, panel.z(slice(None), panel.values.shape[1])[:, 0], np.nan)
        some = y[:: max(y.size // SAMPLED, 1)]
        changes, spread = abs(np.diff(some, axis=1)), np.nanstd(some)
        size = np.nanmean(abs(some)) or 1.0
        step = changes[changes > 0].mean() if (changes > 0).any() else spread or size
        sizes = y.shape[1] - 1, size, step, step, step, 0, np.nanmean(some), 2 * (spread + step)
        return y, Data(None, panel.clock, *map(np.float64, sizes))

    @staticmethod
    def shared(panel: Panel, clock: np.ndarray | None = None) -> "Data":
        """`common`, repeated for each series."""
        own, (_, common) = Data.of(panel, clock=clock), Data.common(panel)
        return Data(own.y, own.clock, *(np.full(len(own.y), size) for size in common[2:-1]))


class Scores(NamedTuple):
    parameters: Float[Array, " k"]
    starts: Float[Array, " m"]
    shocks: Float[Array, "width steps"]


class Weighed(NamedTuple):
    log_likelihood: Float[Array, ""]
    shape: Float[Array, ""]  # of σ²'s inverse gamma, where that is integrated out
    scale: Float[Array, ""]


class Realised(NamedTuple):
    """One draw of the states, given the values, and of values like them."""

    expected: Float[Array, "terms steps"]  # the values' mean, from the terms up to each
    values: Float[Array, " steps"]  # with counts, the signal that `observation` draws them from
    observation: Observation | None
    moving: dict[str, Float[Array, " steps"]]  # the parameters that are paths


@dataclasses.dataclass(frozen=True, eq=False)
class Density:
    space: Space
    values: tuple[Callable[[Array], Array], ...]  # of each parameter, from its score

    @staticmethod
    def of(model: Block) -> "Density":
        """The same model gives the same object, so that what was compiled for it serves again."""
        leaves, structure = jax.tree.flatten(model)
        return _density(_Same((structure, *(np.asarray(leaf).tobytes() for leaf in leaves)), model))

    @property
    def names(self) -> list[str]:
        return list(self.space.priors)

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
            scores = jnp.zeros(len(self.values)).at[self.marked(Landscape.SWITCH)].set(-8.0)
            data = Data(jnp.ones(3), unrolling.clock, *jnp.ones(6))
            self.given(self.bound(scores, data.step, data).model, unrolling, data.y)
            return unrolling.found

        with eagerly():
            clock, steady = jnp.asarray(np.arange(3.0)), self.space.survey.steady
            dry = compiling.jit(lambda: run(Unrolling(clock)), compiling.HASTY)
            demands = () if steady or not jax.eval_shape(dry) else tuple(jax.device_get(dry()))
            starts = np.zeros(sum(int(demand.starts.sum()) for demand in demands))
            used = Unrolling(clock, jnp.asarray(starts), clock[None], demands)
            if not steady:
                jax.eval_shape(lambda: run(used) is None)
        return dataclasses.replace(used, moving={}, log_weight=0.0)

    @property
    def starts(self) -> int:
        return len(self.needs.start_owners)

    @property
    def width(self) -> int:
        return len(self.needs.shock_owners)

    @property
    def jumpy(self) -> np.ndarray:
        """The positions of the parameters that no gradient leads to."""
        return self.marked(Landscape.RUGGED, Landscape.SWITCH)

    def marked(self, *landscapes: Landscape) -> np.ndarray:
        """The positions of the parameters along which the likelihood is so."""
        known = self.space.survey.landscapes
        return np.flatnonzero([known.get(name) in landscapes for name in self.names])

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
            lambda name, _: self.values[places[name]](scores[places[name]]), sigma, data
        )

    @functools.partial(compiling.jit, effort=compiling.HASTY, static_argnums=0)
    def bound_draws(self, z: Array, sigmas: Array, data: Data) -> binding.Bound:
        return jax.vmap(self.bound, (0, 0, None))(z[:, : len(self.values)], sigmas, data)

    def bound_to(self, sample: binding.Sampler, sigma: Array, data: Data) -> binding.Bound:
        level = None if data.centre is None else (data.centre, data.spread)
        units = Units(sigma, data.size, data.step, level, data.spread)
        return binding.bind(self.space.model, sample, units, data.span)

    def unrolling(self, scores: Scores, data: Data) -> Unrolling:
        return Unrolling(data.clock, scores.starts, scores.shocks, self.needs.demands, data.columns)

    def log_likelihood(self, z: Float[Array, " dimensions"], data: Data) -> Float[Array, ""]:
        return self.weigh(z, data).log_likelihood

    def weigh(self, z: Float[Array, " dimensions"], data: Data) -> Weighed:
        scores = self.split(z)
        model = self.bound(scores.parameters, self.overall_scale(scores.parameters, data), data)
        unrolling, none = self.unrolling(scores, data), jnp.zeros(())
        if not self.space.scale_free:
            return Weighed(_finite(self.given(model.model, unrolling, data.y)), none, none)
        linear, y = self.anchored(unrolling.linear(model.model), data.y)
        filtered, seen = kalman.filter(linear.space, y), ~jnp.isnan(y)
        variance = jnp.where(seen, filtered.variance, 1 / (2 * jnp.pi))
        squares = jnp.sum(seen * (jnp.nan_to_num(y) - filtered.mean) ** 2 / variance)
        borrows = data.borrowed > 0
        shape = borrows * BORROWED_COUNT / 2
        scale = shape * data.borrowed**2 / filtered.variance[min(1, len(y) - 1)]
        before = borrows * log_gamma_integral(shape + ~borrows, scale + ~borrows)
        shape, scale = shape + seen.sum() / 2, scale + squares / 2
        logs = log_gamma_integral(shape, scale) - before - jnp.log(2 * jnp.pi * variance).sum() / 2
        return Weighed(_finite(logs), shape, scale)

    def given(self, model: Block, unrolling: Unrolling, y: Array, offset: Any = 0.0) -> Array:
        """The log likelihood of a bound model, whose signal has `offset` added."""
        if isinstance(model, Observation):
            observation, path = unrolling.observed(model, y)
            logs = observation.log_prob(path.signal + offset, jnp.nan_to_num(y))
            return jnp.sum(jnp.where(jnp.isnan(y), 0, logs)) + unrolling.log_weight
        linear, y = self.anchored(unrolling.linear(model, y), y - offset)
        return kalman.filter(linear.space, y).log_likelihood + unrolling.log_weight

    def realise(self, key: PRNGKeyArray, z: Array, sigma: Array, data: Data) -> Realised:
        """`data` may run on past the steps that `z` covers."""
        fresh, states, noise = jax.random.split(key, 3)
        scores, steps = self.split(z), len(data.y)
        shocks = jnp.pad(scores.shocks, [(0, 0), (0, steps - scores.shocks.shape[1])])
        if scores.shocks.shape[1] < steps:
            later = jax.random.normal(fresh, shocks.shape)
            shocks = jnp.where(jnp.arange(steps) <= data.span, shocks, later)
        unrolling = self.unrolling(scores._replace(shocks=shocks), data)
        model = self.bound(scores.parameters, sigma, data).model
        if isinstance(model, Observation):
            observation, (signal, parts, _) = unrolling.observed(model, data.y)
            means = observation.mean(jnp.cumsum(parts, axis=0))
            return Realised(means, signal, _over_steps(observation, signal), unrolling.moving)
        linear, y = self.anchored(unrolling.linear(model, data.y), data.y)
        parts = linear.parts(kalman.sample_states(states, linear.space, y))
        errors = jnp.sqrt(linear.space.noise) * jax.random.normal(noise, (steps,))
        return Realised(
            jnp.cumsum(parts, axis=0), parts.sum(axis=0) + errors, None, unrolling.moving
        )

    def predict(self, z: Array, sigma: Array, data: Data) -> tuple[Array, Array]:
        """Each value's mean and variance, given the earlier ones and the paths that `z` draws."""
        scores = self.split(z)
        unrolling = self.unrolling(scores, data)
        model = self.bound(scores.parameters, sigma, data).model
        if isinstance(model, Observation):
            observation, path = unrolling.observed(model, data.y)
            return (mean := observation.mean(path.signal)), observation.variance(mean)
        linear, y = self.anchored(unrolling.linear(model, data.y), data.y)
        filtered = kalman.filter(linear.space, y)
        return filtered.mean + linear.offset, filtered.variance

    def simulate(
        self, key: PRNGKeyArray, data: Data, level: Array
    ) -> tuple[dict, Array, Array, Any]:
        """Parameters, the mean, and the next two of `Realised`. An open level starts at `level`."""
        first, second = jax.random.split(key)
        scores = self.split(jax.random.normal(first, (self.dimensions(len(data.clock)),)))
        model, values = self.bound(scores.parameters, data.step, data)
        unrolling = self.unrolling(scores, data)
        if isinstance(model, Observation):
            observation, (signal, *_) = unrolling.observed(model, None)
            return values, observation.mean(signal), signal, _over_steps(observation, signal)
        linear = unrolling.linear(model)
        states, y = kalman.simulate(second, linear.space, len(data.clock))
        shift = 0 if linear.level is None else level - states[0, linear.level]
        return values, linear.parts(states).sum(axis=0) + shift, y + linear.offset + shift, None

    def anchored(self, linear: Linear, y: Array) -> tuple[Linear, Array]:
        """With an open level, the first value has only told the level, and is then left out."""
        y = y - linear.offset
        if linear.level is None or self.space.shared:
            return linear, y
        space = linear.space
        level = jnp.eye(len(space.initial.mean))[linear.level]
        start = kalman.anchor(space.initial, level, space.loading[0], space.noise.ravel()[0])
        space = space._replace(initial=start._replace(mean=start.mean + y[0] * level))
        return linear._replace(space=space), jnp.asarray(y).at[0].set(jnp.nan)


def over_draws(function: Callable, *draws: Any, at_once: int = DRAWS_AT_ONCE) -> Any:
    """`vmap`, a few draws at a time, since each may hold a covariance for every step."""
    count = len(draws[0])
    size = min(count, at_once)
    # A remainder would be compiled apart.
    index = np.resize(np.arange(count), (-(-count // size), size))
    results = jax.lax.map(lambda rows: jax.vmap(function)(*(each[rows] for each in draws)), index)
    return jax.tree.map(lambda leaf: leaf.reshape(index.size, *leaf.shape[2:])[:count], results)


def _over_steps(observation: Observation, signal: Array) -> Observation:
    """With a value of each parameter for each step, and no model."""
    bare = dataclasses.replace(observation, model=signal)
    return jax.tree.map(lambda leaf: jnp.broadcast_to(leaf, signal.shape), bare)


def _finite(logs: Array) -> Array:
    return jnp.where(jnp.isfinite(logs), logs, -jnp.inf)


@dataclasses.dataclass(frozen=True)
class _Same:
    key: tuple
    model: Block = dataclasses.field(compare=False)


@functools.lru_cache(REMEMBERED)
def _density(same: _Same) -> Density:
    space = Space.of(same.model)
    values = [jnp.asarray if p is None else priors.from_scores(p) for p in space.priors.values()]
    return Density(space, tuple(values))
