"""From a model's parameters and one series, to what the filter reads."""

import dataclasses
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float, Int

from jts.blocks import binding
from jts.blocks.base import Block, Units
from jts.blocks.component import Component, Place
from jts.blocks.observations import Bernoulli, Counts
from jts.data.panel import CENSORED, Panel
from jts.errors import InputError
from jts.inference import design
from jts.inference.design import Design
from jts.inference.measures import Measures
from jts.inference.settings import Bank
from jts.inference.space import FAMILY, OVERALL_SCALE, TRANSFORM, Space, signal_of
from jts.kernels import families
from jts.kernels.compiling import lanewise
from jts.kernels.lanes import WINDOW, Lanes, ScalePrior, Slots, State, Steps, Sums
from jts.kernels.precision import is_traced
from jts.kernels.record import Ladder, Record
from jts.kernels.surprises import Pending, Spikes
from jts.kernels.system import Jumps, Moments, System, Table, Transition, diagonal_matrix

# A short series takes the step that it expects as firmly as this many errors would tell it.
BORROWED_COUNT = 4
# A filter that judges surprises starts from a guess of the scale, worth this many errors.
GUESS_COUNT = 3.0
# The ratio of variance to mean that `Counts` expects, and how many values that is worth.
LUMPINESS, LUMPINESS_COUNT = 1.5, 2.0
# The record counts an origin by half once the series has had this many cycles, or steps.
SETTLING_CYCLES, SETTLING_STEPS = 1.5, 4.0
# In whole numbers, errors of less than this count by their square.
RESOLUTION = 1.5
# The prior variance of the first level, over that of the first values.
FIRST_LEVEL = 4.0
CERTAIN, LANES = 1e15, 32


class Problem(NamedTuple):
    """What is static in the filter's programs."""

    space: Space
    bank: Bank
    zeros: bool = True  # some value may be censored
    counts: bool = True  # some series may follow the model's alternative for counts

    @staticmethod
    def of(space: Space, bank: Any, measures: Measures) -> "Problem":
        """Without the work that none of these series needs, where that can be seen."""
        if is_traced(measures):
            return Problem(space, bank)
        zeros = space.censored and np.any(measures.support.one_sided & ~measures.support.positive)
        return Problem(
            space, bank, bool(zeros), bool(space.counts and np.any(measures.allowed[:, -1]))
        )

    @property
    def dtype(self) -> Any:
        """An approximate filter has no use for double precision, on values that it standardises."""
        return jnp.float32 if self.space.has_jumps else jnp.result_type(float)

    @property
    def kept(self) -> int:
        """The candidates that a series keeps, which are also those that are filtered at once."""
        return self.bank.kept or LANES

    @property
    def leads(self) -> tuple[int, ...]:
        return self.bank.leads * (self.bank.foresight > 0)


class Prior(NamedTuple):
    """Of each lane's state at the first step."""

    moments: Moments
    slots: Float[Array, "tables lanes"]  # their variances


def kinds_of(
    space: Space, values: Float[Any, "*n lanes k"], measures: Measures
) -> Int[Any, "*n lanes"]:
    """The transform that each lane draws, among those that the series allows. In NumPy or JAX."""
    xp, count = values.__array_namespace__(), len(space.transforms)
    lots = dict(zip(space.names, xp.moveaxis(values, -1, 0), strict=True))
    ranks = xp.cumsum(measures.allowed[..., :count], axis=-1)
    turn = lots.get(TRANSFORM, xp.zeros(values.shape[:-1])) * ranks[..., -1:]
    kinds = xp.minimum(xp.sum(ranks[..., None] <= turn[..., None, :], axis=-2), count - 1)
    if space.counts is not None:
        kinds = xp.where(measures.allowed[..., -1:] & (lots[FAMILY] < space.chance), count, kinds)
    return kinds.astype(np.int32)


def bound(
    space: Space,
    model: Block,
    values: Float[Array, " k"],
    measures: Measures,
    kind: Array,
    sigma: Any = 1.0,
) -> binding.Bound:
    """One lane's model. Where the overall scale is integrated out, it is `sigma`."""
    named = dict(zip(space.names, values, strict=True))
    if OVERALL_SCALE in named:
        low, high = (end[kind] for end in measures.scale_range)
        sigma = low * (high / low) ** named[OVERALL_SCALE]
    elif not space.scale_free:
        sigma = measures.step[kind]
    size = measures.spread[kind] if model is space.model else measures.usual
    found = binding.bind(
        model, lambda name, *_: named[name], Units(sigma, size, measures.step[kind])
    )
    return found._replace(values=found.values | {OVERALL_SCALE: sigma})


@lanewise
def lowered(
    problem: Problem, values: Float[Array, "lanes k"], measures: Measures
) -> tuple[Lanes, Prior]:
    space, bank = problem.space, problem.bank
    kinds = kinds_of(space, values, measures)

    def lower(model: Block) -> tuple[Component, Array]:
        def one(values: Array, kind: Array) -> tuple[Component, Array]:
            own = bound(space, model, values, measures, kind).model
            signal = signal_of(own).lower()
            signal = dataclasses.replace(signal, jumps=signal.jump_rates)
            return signal, jnp.asarray(getattr(own, "dispersion", 0.0))

        return jax.vmap(one, out_axes=-1)(values, kinds)

    signal, dispersion = lower(space.model)
    family, counted = (
        _family(space, space.model, signal, dispersion),
        jnp.full(len(kinds), space.observed),
    )
    if space.counts is not None and problem.counts:
        other, dispersion = lower(space.counts)
        if jax.tree.structure(other) != jax.tree.structure(signal):  # type: ignore[operator]
            raise InputError("The two models of Either must have the same states, in one order.")
        counted = kinds == len(space.transforms)
        family = families.Either(counted, family, _family(space, space.counts, other, dispersion))
        signal = jax.tree.map(lambda *pair: _where(counted, *pair), other, signal)

    step_variance = signal.noise + jnp.sum(
        signal.disturbance * signal.loading[:, None] * signal.loading, (0, 1)
    )
    prior = _scale_prior(problem, measures.borrowed[kinds], signal, step_variance, counted)
    transform = jax.tree.map(lambda field: field[kinds], measures.transform)
    drift = jnp.concatenate([signal.drift, signal.coefficients[:, 2]])
    system = System(
        Transition.of(signal.transition, space.shape.moving),
        signal.disturbance,
        signal.loading,
        diagonal_matrix(drift),
        tuple(Table(*table) for table in signal.tables),
        Jumps.of(signal.jump_rates, signal.spikes) if space.has_jumps else None,
        family,
    )
    ladder = None
    if problem.leads:
        periods = [1 / frequency for frequency, _ in space.shape.waves[:1]]
        settling = max(SETTLING_CYCLES * min(periods, default=0), SETTLING_STEPS)
        resolution = RESOLUTION * measures.support.whole / measures.size
        floor = jnp.where(
            measures.support.one_sided & space.censored, measures.changes(0.0), -jnp.inf
        )
        ladder = Ladder(
            jnp.array(problem.leads, jnp.int32), jnp.asarray(settling), resolution, floor
        )
    lanes = Lanes(system, kinds, transform, prior, jnp.asarray(1 - 1 / bank.memory), ladder)
    scale = jnp.where(counted, 1, prior.guess)
    start = Prior(
        _first_moments(space, signal, measures, kinds, scale, counted), signal.tables[:, 0]
    )
    return cast((lanes, start), problem.dtype)


def first_state(problem: Problem, prior: Prior) -> State:
    space, lane = problem.space, jnp.zeros_like(prior.moments.states.sum(axis=0))

    def table(place: Place, variance: Array) -> Slots:
        period = place.size if isinstance(place.by, str) else place.by
        recurs = period < max(problem.leads, default=0) and place.by != "holiday"
        zeros, counts = (
            jnp.zeros((place.size, len(lane)), lane.dtype),
            jnp.zeros(place.size, jnp.int32),
        )
        at_origins = jnp.stack([zeros] * len(problem.leads), axis=1) if recurs else None
        peak = Pending(zeros, zeros) if place.peaks else None
        return Slots(zeros, zeros + variance[None], peak, at_origins, counts, counts - 1)

    places = space.places
    return State(
        prior.moments,
        tuple(map(table, places, prior.slots, strict=True)),
        jnp.zeros(len(places), jnp.int32),
        Pending(lane, lane) if space.has_jumps else None,
        Spikes(lane, lane, lane, lane, lane) if space.has_jumps else None,
        Sums(lane, lane, lane),
        Sums(lane, lane, lane),
        Record.blank(prior.moments, len(problem.leads)) if problem.leads else None,
        jnp.zeros((WINDOW, len(lane)), lane.dtype),
        jnp.int32(0),
        jnp.zeros(2, lane.dtype),
    )


def steps_of(
    problem: Problem, measures: Measures, columns: Design, row: Panel
) -> tuple[Steps, Design]:
    """And the design as it stands after them."""
    space, shape, y = problem.space, problem.space.shape, row.values
    design.require_inputs(space.columns, space.places, row)
    seen, censored, above = ~jnp.isnan(y), None, None
    y = jnp.where(seen, y, measures.origin)
    y = seen_values = jnp.where(measures.support.one_sided, jnp.maximum(y, 0), y)
    if space.censored and problem.zeros:
        censored = -1.0 * (measures.support.one_sided & (y <= 0))
        y = jnp.where(censored, 0.5 * measures.support.whole, y)
    if space.bank_only and (sides := row.indices.get(CENSORED)) is not None:
        # To be at least zero tells nothing.
        above = sides > 0
        seen &= ~(above & measures.support.one_sided & (seen_values <= 0))
        censored = jnp.where(sides != 0, sides, 0.0 if censored is None else censored)
        y -= 0.5 * (measures.support.whole & above & seen)
    transform = jax.tree.map(lambda field: field[None], measures.transform)
    z, log_slopes = (
        jnp.where(measures.allowed[None], x, 0)
        for x in transform.apply(measures.changes(y)[:, None])
    )
    matrix, columns = design.matrix(space.columns, columns, measures, row, space.centred)
    waves = design.waves(shape.waves, row.clock, problem.dtype)[:, None]
    waves = jnp.broadcast_to(waves, (*z.shape, len(shape.waves)))
    places = design.slots(space.places, row)
    factors = [
        design.profile(p.times, measures, row) if p.times else 1 + 0 * z for p in space.places
    ]
    steps = Steps(
        seen,
        censored,
        jnp.maximum(seen_values, 0),
        measures.changes(seen_values),
        z,
        log_slopes - jnp.log(measures.size),
        jnp.concatenate(
            [waves, jnp.where(measures.allowed[:, None], matrix, 0).astype(waves.dtype)], axis=2
        ),
        places,
        jnp.stack(factors, 2) * (places >= 0)[:, None] if factors else matrix[..., :0],
        above,
    )
    return cast(steps, problem.dtype), columns


def cast(tree: Any, dtype: Any) -> Any:
    """With its floating-point leaves in that type."""

    def leaf(array: Any) -> Array:
        array = jnp.asarray(array)
        return array.astype(dtype) if jnp.issubdtype(array.dtype, jnp.floating) else array

    return jax.tree.map(leaf, tree)


def _where(mask: Array, first: Array, second: Array) -> Array:
    return jnp.where(jnp.broadcast_to(mask, first.shape), first, second)


def _family(space: Space, model: Block, signal: Component, dispersion: Array) -> families.Family:
    if isinstance(model, Bernoulli):
        return families.Bernoulli(signal.noise)
    if signal_of(model) is not model:
        lumpy = jnp.full_like(dispersion, isinstance(model, Counts))
        return families.NegativeBinomial(signal.noise, dispersion, lumpy)
    return (
        families.Normal(signal.noise)
        if space.gaussian
        else families.StudentT(signal.noise, signal.tail)
    )


def _scale_prior(
    problem: Problem, borrowed: Array, signal: Component, step_variance: Array, counted: Array
) -> ScalePrior:
    space, ones = problem.space, jnp.ones_like(step_variance)
    discount = 1 - signal.forgetting if not space.gaussian else ones * (1 - 1 / problem.bank.memory)
    # The second value differs from the first by the noise of both.
    step_variance += signal.noise * (space.open_level and space.gaussian) + 1e-30
    guess = jnp.where(borrowed > 0, borrowed, 1) ** 2 / step_variance
    weight, passing = (
        BORROWED_COUNT * (borrowed > 0) * ones,
        GUESS_COUNT * (not space.gaussian) * ones,
    )
    if not space.scale_free:
        guess, weight, passing = ones, CERTAIN * ones, 0 * ones
    own = guess, weight, passing, discount
    of_counts: tuple = LUMPINESS, LUMPINESS_COUNT, 0, discount
    return ScalePrior(*(jnp.where(counted, *pair) for pair in zip(of_counts, own, strict=True)))


def _first_moments(
    space: Space, signal: Component, measures: Measures, kinds: Array, scale: Array, counted: Array
) -> Moments:
    """`scale` is the first guess of the overall scale's square."""
    states, covariance, level = signal.mean, signal.covariance, space.shape.level
    if level is not None and not (space.gaussian or (space.observed and not space.bank_only)):
        # A flat prior would take the first value at its word.
        spread = FIRST_LEVEL * (measures.first_spread[kinds] ** 2 + 1) / scale
        states = states.at[level].set(measures.first[kinds])
        covariance = covariance.at[level, level].set(jnp.where(counted, 0.5, spread))
    shares = np.array([column.kind == "profile" for column in space.columns], bool)[:, None]
    variances = signal.coefficients[:, 1] / jnp.where(shares, scale[None], 1)
    means = jnp.concatenate([jnp.zeros_like(signal.amplitude), signal.coefficients[:, 0]])
    spreads = diagonal_matrix(jnp.concatenate([signal.amplitude, variances]))
    return Moments(states, means, covariance, jnp.zeros((len(states), *means.shape)), spreads)
