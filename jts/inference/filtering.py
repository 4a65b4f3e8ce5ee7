"""Run the filter over one series, and say what its lanes are worth."""

import functools
from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jaxtyping import Array, Bool, Float

from jts.data.panel import Panel
from jts.inference import design, lowering
from jts.inference.coefficients import Columns
from jts.inference.design import Design
from jts.inference.lowering import Problem
from jts.inference.measures import Measures, kneed, measure
from jts.inference.settings import Bank
from jts.inference.space import Space
from jts.kernels import lanes as kernel
from jts.kernels.conjugate import log_gamma_integral
from jts.kernels.lanes import Lanes, Outcome, State, Steps, Sums
from jts.kernels.system import anchored

# Far errors are few and noisy in a short series. At this length they get half of their share.
HALF_FORESIGHT = 10.0
# Small counts give them this much of their share, since only the likelihood tells the dispersion.
COUNT_FORESIGHT = 0.75


class Filtered(NamedTuple):
    """One series after its last step, under the parameters of each lane."""

    parameters: Float[Array, "lanes k"]
    measures: Measures
    design: Design
    state: State
    time: Float[Array, ""]  # the clock at the next step


class Worth(NamedTuple):
    """The log likelihood is −inf in a lane that cannot explain the series."""

    log_likelihood: Float[Array, " lanes"]  # in the data's units
    recent: Float[Array, " lanes"]  # the same, faded
    losses: Float[Array, "rungs lanes"]  # the log of the absolute errors further ahead
    weights: Float[Array, " rungs"]  # of those
    values: Float[Array, ""]  # their number, faded
    counts: Bool[Array, ""]  # the series may be one of counts

    def by_lane(self, function: Callable[..., Array], *others: "Worth") -> "Worth":
        """With `function` of each field that has an axis of lanes, and of the `others`' too."""
        fields = zip(self._fields[:3], self, *others, strict=False)
        return self._replace(**{name: function(*parts) for name, *parts in fields})

    def score(self, bank: Bank) -> Float[Array, "*n lanes"]:
        """What the weights follow, under the bank's settings."""
        count, score = self.values[..., None], self.recent
        if self.weights.shape[-1]:
            # Under Laplace errors, the log likelihood is −n·log(mean absolute error).
            shares = self.weights / (self.weights.sum(axis=-1, keepdims=True) + 1e-30)
            far = -count * jnp.sum(shares[..., None] * self.losses, axis=-2)
            share = bank.foresight * count / (count + HALF_FORESIGHT)
            share *= jnp.where(self.counts, COUNT_FORESIGHT, 1)[..., None]
            score = (1 - share) * score + share * far
        return jnp.where(self.log_likelihood > -jnp.inf, score / (1 + count / bank.trust), -jnp.inf)


def measured(space: Space, panel: Panel) -> tuple[Measures, Design]:
    design.require_inputs(space.columns, space.places, panel)
    return measure(space, panel), design.measured(space.columns, panel)


def begun(
    problem: Problem,
    parameters: Float[Array, "lanes k"],
    row: Panel,
    measured: tuple[Measures, Design],
) -> tuple[Lanes, State, Steps, Design]:
    """All that the filter needs to run from the series' first value, and the design after it."""
    space = problem.space
    lanes, prior = lowering.lowered(problem, parameters, measured[0])
    steps, after = lowering.steps_of(problem, *measured, row)
    state, start = lowering.first_state(problem, prior), jnp.argmax(steps.seen)
    if space.shape.level is not None and space.open_level and space.gaussian:
        # The first value has only told the level, and is then left out.
        first = (
            kernel.chosen(lanes.kinds, part[start]) for part in (steps.design, steps.transformed)
        )
        state = state._replace(
            moments=anchored(lanes.system, state.moments, space.shape.level, *first)
        )
        steps = steps._replace(seen=steps.seen.at[start].set(False))
    return lanes, state, steps, after


def filtered(
    problem: Problem,
    parameters: Float[Array, "lanes k"],
    row: Panel,
    measured: tuple[Measures, Design],
    keep: Callable[[Lanes, Outcome], Any] = lambda lanes, outcome: None,
) -> tuple[Filtered, Lanes, Any]:
    """`keep` says what to keep of each step."""
    lanes, state, steps, after = begun(problem, parameters, row, measured)
    start = jnp.argmax(~jnp.isnan(row.values)).astype(jnp.int32)
    state, kept = kernel.run(
        lanes, state, steps, start, row.lengths, functools.partial(keep, lanes)
    )
    return (
        Filtered(parameters, measured[0], after, state, row.clock[row.lengths - 1] + 1),
        lanes,
        kept,
    )


def continued(problem: Problem, old: Filtered, row: Panel) -> tuple[Filtered, Lanes]:
    """With the steps of `row` taken in as well."""
    measures = kneed(problem.space, old.measures, jnp.nanmax(row.values, initial=-jnp.inf))
    lanes = lanes_of(problem, old._replace(measures=measures))
    steps, after = lowering.steps_of(problem, measures, old.design, row)
    state, _ = kernel.run(lanes, old.state, steps, jnp.int32(0), row.lengths)
    time = jnp.where(row.lengths > 0, row.clock[row.lengths - 1] + 1, old.time)
    return Filtered(old.parameters, measures, after, state, time), lanes


def with_lanes(found: Filtered, picks: Array) -> Filtered:
    state = found.state

    def lanes(tree: Any) -> Any:
        return jax.tree.map(lambda leaf: leaf[..., picks], tree)

    def but(tree: Any, *shared: str) -> Any:
        """The fields that all lanes share have no axis of them."""
        return tree and lanes(tree._replace(**dict.fromkeys(shared)))._replace(
            **{n: getattr(tree, n) for n in shared}
        )

    own = but(state, "slots", "places", "record", "errors", "age", "values")
    slots = tuple(but(table, "seen", "last") for table in state.slots)
    state = own._replace(slots=slots, record=but(state.record, "weights"))
    return found._replace(parameters=found.parameters[picks], state=state)


def lanes_of(problem: Problem, found: Filtered) -> Lanes:
    return lowering.lowered(problem, found.parameters, found.measures)[0]


def columns_of(problem: Problem, lanes: Lanes, found: Filtered) -> Columns:
    return Columns.of(problem.space, lanes, found.state, found.measures, found.design)


def worth(problem: Problem, lanes: Lanes, found: Filtered) -> Worth:
    state, count = found.state, found.state.values[1]
    agreement = columns_of(problem, lanes, found).log_agreement(state.moments)
    exact, recent = (agreement + _integrated(problem, lanes, s) for s in (state.plain, state.faded))
    record = state.record
    losses, weights = (
        (jnp.log(record.losses + 1e-30), record.weights) if record else (exact[None][:0], exact[:0])
    )
    sound = jnp.isfinite(exact + recent + losses.sum(axis=0) + state.moments.states.sum(axis=0))
    exact = jnp.where(sound, exact, -jnp.inf).astype(float)
    counts = found.measures.allowed[-1] & (
        problem.space.counts is not None or problem.space.observed
    )
    return Worth(exact, recent, losses, weights, count, counts)


def _integrated(problem: Problem, lanes: Lanes, sums: Sums) -> Array:
    """The log likelihood. The Normal family has left it to integrate over the overall scale."""
    if not problem.space.gaussian:
        return sums.log_likelihood
    if not problem.space.scale_free:
        return sums.log_likelihood - sums.square / 2
    prior = lanes.scale_prior
    shape, rate, proper = prior.weight / 2, prior.weight * prior.guess / 2, prior.weight > 0
    before = proper * log_gamma_integral(shape + ~proper, rate + ~proper)
    after = log_gamma_integral(shape + sums.weight / 2, rate + sums.square / 2 + 1e-300)
    return sums.log_likelihood + after - before
