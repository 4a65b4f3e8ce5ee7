"""The filter of one series, under as many candidates as there are lanes.

One step serves every family. With a Normal one and no slots it is the Kalman filter, and exact.
"""

import functools
from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jaxtyping import Array, Bool, Float, Int

from jts.kernels import surprises
from jts.kernels.batching import take
from jts.kernels.compiling import blend, lanewise, stored, whole
from jts.kernels.families import Local, Signal, Value
from jts.kernels.record import Ladder, Record
from jts.kernels.surprises import Pending, Spikes
from jts.kernels.system import Moments, System, advanced, predicted
from jts.kernels.transforms import Transform

# The latest errors that are kept, to tell how series move together.
WINDOW = 128
# A peak is less likely at a slot that has had n values without one, by the factor (1 + n)^this.
FAMILIARITY = -1.5
# The long-run scale counts as this many of the latest errors.
LONG_RUN_WEIGHT = 3.0
# A first guess of the scale is forgotten by this factor with each value.
GUESS_FADING = 0.85
# The least that the squared scale can be, over that guess.
FAINTEST = 1e-20
# The steps that one kernel takes. With all of a long series' in reach, XLA would not make it one.
BLOCK = 256


class Sums(NamedTuple):
    """Over the values so far. `weight` and `square` are as in `Local`."""

    log_likelihood: Float[Array, " lanes"]
    weight: Float[Array, " lanes"]
    square: Float[Array, " lanes"]


class Slots(NamedTuple):
    """A table, or without the first axis one slot of it."""

    mean: Float[Array, "*slots lanes"]
    variance: Float[Array, "*slots lanes"]
    peak: Pending | None
    # The mean at each rung's origin, if the slots come round within a lead.
    at_origins: Float[Array, "*slots rungs lanes"] | None
    seen: Int[Array, "*slots"]  # how many values it has had
    last: Int[Array, "*slots"]  # the step that last used it


class State(NamedTuple):
    """All that the filter knows before a step."""

    moments: Moments
    slots: tuple[Slots, ...]
    places: Int[Array, " tables"]  # the slots of the last value
    shift: Pending | None
    spikes: Spikes | None
    plain: Sums
    faded: Sums
    record: Record | None
    errors: Float[Array, "window lanes"]  # standardised, in a ring
    age: Int[Array, ""]  # steps so far
    values: Float[Array, "2"]  # so far: plain and faded


class ScalePrior(NamedTuple):
    """Of the squared overall scale: a guess, and how many errors it counts as."""

    guess: Float[Array, " lanes"]
    weight: Float[Array, " lanes"]
    passing_weight: Float[Array, " lanes"]  # more, which is soon forgotten
    discount: Float[Array, " lanes"]  # of what earlier errors say, at each value


class Lanes(NamedTuple):
    """All that stays the same from step to step."""

    system: System
    kinds: Int[Array, " lanes"]  # which of the transforms each reads
    transform: Transform
    scale_prior: ScalePrior
    fading: Float[Array, ""]  # of the faded likelihood and the record, at each value
    ladder: Ladder | None


class Steps(NamedTuple):
    """One series' data. Where a leaf has an axis of transforms, each lane reads its own."""

    seen: Bool[Array, " steps"]
    censored: Float[Array, " steps"] | None  # as in `Value`
    counts: Float[Array, " steps"]
    changes: Float[Array, " steps"]  # as `Transform.changes` has them
    transformed: Float[Array, "steps transforms"]
    log_slopes: Float[Array, "steps transforms"]
    design: Float[Array, "steps transforms q"]
    places: Int[Array, "steps tables"]  # −1 where a table has no slot
    loadings: Float[Array, "steps transforms tables"]  # of those slots
    above: Bool[Array, " steps"] | None = None  # where it is censored from above, if it can be


class Change(NamedTuple):
    """At one place: what stays pending, and what the mean and the variance gain."""

    pending: Pending | None
    size: Any = 0.0
    variance: Any = 0.0


class Outcome(NamedTuple):
    """What one step saw and did."""

    signal: Signal
    local: Local  # with the score and the information that were taken in
    ordinary: Float[Array, " lanes"]  # the probability that the value was no surprise
    spike: Float[Array, " lanes"]
    jump: Float[Array, " lanes"]  # of the dynamic states
    peaks: list[Float[Array, " lanes"]]  # the jumps of the slots
    slots: list[Slots]  # as they were left


@lanewise
def run(
    lanes: Lanes,
    state: State,
    steps: Steps,
    start: Any,
    stop: Any,
    keep: Callable[[Outcome], Any] = lambda outcome: None,
) -> tuple[State, Any]:
    """Take in the steps from `start` up to `stop`, and `keep` something of each.

    The other steps cost nothing, and keep zeros.
    """
    count, blank = len(steps.seen), keep(_outline(state))
    size = min(count, BLOCK)

    def block(number: Any, carry: tuple) -> tuple:
        state, every = carry
        offset = jnp.minimum(number * size, count - size)
        own, kept = jax.tree.map(
            lambda leaf: jax.lax.dynamic_slice_in_dim(leaf, offset, size), (steps, every)
        )
        first, last = (
            jnp.clip(t, number * size, (number + 1) * size) - offset for t in (start, stop)
        )

        def body(t: Any, carry: tuple) -> tuple:
            state, visit, kept = carry
            state, outcome = step(lanes, state, visit, take(own, t))
            # Were a step to read its own slots, XLA would copy the tables before it wrote to them.
            visit = visited(state, own.places[t + 1])
            return state, visit, jax.tree.map(functools.partial(_put, t), kept, keep(outcome))

        begun = state, visited(state, own.places[first]), kept
        state, _, kept = whole(lambda: jax.lax.fori_loop(first, last, body, begun))
        put = functools.partial(jax.lax.dynamic_update_slice_in_dim, start_index=offset, axis=0)
        return state, jax.tree.map(put, every, kept)

    carry = state, jax.tree.map(lambda leaf: jnp.zeros((count, *leaf.shape), leaf.dtype), blank)
    if count == size:
        return block(jnp.int32(0), carry)
    return jax.lax.fori_loop(start // size, -(-stop // size), block, carry)


def step(lanes: Lanes, state: State, visit: list[Slots], now: Steps) -> tuple[State, Outcome]:
    """Take in one value, which may be missing, and move on to the next step."""
    system, seen = lanes.system, now.seen
    design, loadings = (chosen(lanes.kinds, part) for part in (now.design, now.loadings))
    mean, variance, gain = predicted(system, state.moments, design)
    for row, loading in zip(visit, loadings, strict=True):
        mean, variance = mean + loading * row.mean, variance + loading**2 * row.variance
    signal = stored(Signal(mean, variance, overall_scale(lanes.scale_prior, state)))
    censored = False if now.censored is None else now.censored
    own, slopes = (chosen(lanes.kinds, part) for part in (now.transformed, now.log_slopes))
    value = Value(own, slopes, now.counts, censored, now.above is not None)
    local = stored(system.family.local(value, signal))
    scale, zeros = system.family.overall_scale(signal.scale), jnp.zeros_like(mean)

    if system.jumps is None:
        peaks = [Change(row.peak, zeros) for row in visit]
        shift, spikes, verdict = Change(state.shift, zeros), state.spikes, None
    else:
        local, verdict, (shift, *peaks), spikes = _surprised(
            lanes, state, visit, now, signal, local
        )
    score, information = stored([jnp.where(seen, x, 0) for x in (local.score, local.information)])
    moments = advanced(system, state.moments, gain, score, information)
    if jumps := system.jumps:
        spread = jumps.diagonal * stored(shift.variance) + jumps.choice * (shift.size**2 / scale)
        moments = moments._replace(
            states=moments.states + jumps.shares * shift.size,
            state_covariance=moments.state_covariance + spread,
        )

    rows, slots = [], []
    for number, (table, row, peak) in enumerate(zip(system.tables, visit, peaks, strict=True)):
        place, cross = now.places[number], loadings[number] * row.variance
        new = Slots(
            row.mean + cross * score + peak.size,
            row.variance - cross**2 * information + peak.variance + table.drift,
            peak.pending,
            _at_origins(lanes, state, row),
            row.seen + seen,
            state.age,
        )
        rows.append(jax.tree.map(functools.partial(blend, place >= 0), new, row))
        slots.append(jax.tree.map(functools.partial(_put, place), state.slots[number], rows[-1]))
        if verdict and row.peak:
            # If the last value was the start of a shift, it was no peak of its slot.
            before, (chances, sizes) = jnp.maximum(state.places[number], 0), slots[-1].peak
            denied = chances[before] * (1 - seen * verdict.confirmed[0])
            slots[-1] = slots[-1]._replace(peak=Pending(_put(before, chances, denied), sizes))

    logs = local.log_likelihood + local.log_slope
    sums = Sums(*(jnp.where(seen, part, 0) for part in (logs, local.weight, local.square)))
    fading, discount = (jnp.where(seen, x, 1) for x in (lanes.fading, lanes.scale_prior.discount))
    error = jnp.where(seen, local.error * jax.lax.rsqrt(local.variance * scale), 0)
    following = State(
        moments,
        tuple(slots),
        jnp.where(seen, now.places, state.places),
        shift.pending,
        spikes,
        jax.tree.map(jnp.add, state.plain, sums),
        jax.tree.map(
            lambda a, b, c: a * b + c, Sums(fading, discount, discount), state.faded, sums
        ),
        state.record and _recorded(lanes, state, visit, now, signal, local.error, fading),
        _put(state.age % WINDOW, state.errors, error),
        state.age + 1,
        state.values * jnp.stack([1, fading]) + seen,
    )
    ordinary, spike = (verdict.ordinary, verdict.spike) if verdict else (zeros + 1, zeros)
    local = local._replace(score=score, information=information)
    sizes = [peak.size for peak in peaks]
    return following, Outcome(signal, local, ordinary, spike, shift.size, sizes, rows)


def overall_scale(prior: ScalePrior, state: State, latest: Any = 1.0) -> Float[Array, " lanes"]:
    """Its square, from the latest errors and the long run. With `latest` at 0, the long run's."""
    weight = prior.weight + prior.passing_weight * GUESS_FADING ** state.values[0]
    usual = (state.plain.square + weight * prior.guess) / (state.plain.weight + weight + 1e-20)
    anchor, latest = LONG_RUN_WEIGHT + weight, latest * (prior.discount < 1)
    square, count = latest * state.faded.square, latest * state.faded.weight
    return jnp.maximum((square + anchor * usual) / (count + anchor), FAINTEST * prior.guess)


def visited(state: State, places: Array) -> list[Slots]:
    return [take(table, jnp.maximum(at, 0)) for table, at in zip(state.slots, places, strict=True)]


@lanewise
def chosen(kinds: Int[Array, " lanes"], options: Float[Array, "transforms *n"]) -> Array:
    """Each lane's own, on a new last axis."""
    if len(options) == 1:
        return jnp.broadcast_to(options[0, ..., None], (*options.shape[1:], len(kinds)))
    parts = (option[..., None] * (kinds == kind) for kind, option in enumerate(options))
    return stored(functools.reduce(jnp.add, parts))


def _surprised(
    lanes: Lanes, state: State, visit: list[Slots], now: Steps, signal: Signal, local: Local
) -> tuple[Local, surprises.Verdict, list[Change], Spikes]:
    """The value's likelihood as a mixture, and what it changes in the level and in each slot."""
    system, shift, spikes = lanes.system, state.shift, state.spikes
    assert system.jumps and shift and spikes
    censored = False if now.censored is None else now.censored
    scale = system.family.overall_scale(signal.scale)
    peaked = [number for number, row in enumerate(visit) if row.peak]
    before, pending, rates = [shift], [shift], [system.jumps.rate]
    for number in peaked:
        row, used = visit[number], now.places[number] >= 0
        assert row.peak
        before.append(row.peak)
        pending.append(Pending(row.peak.chance * used, row.peak.size))
        familiarity = (1 + row.seen).astype(scale.dtype) ** FAMILIARITY
        rates.append(system.tables[number].peaks * stored(used * familiarity))
    verdict = surprises.judged(
        local,
        scale,
        censored,
        pending,
        functools.reduce(jnp.add, rates),
        system.jumps.spike_rate,
        spikes,
        state.values[1],
    )
    verdict = stored(verdict)
    local = surprises.taken_in(local, signal, scale, verdict, spikes.run)
    left = (local.error - signal.variance * local.score) * jnp.where(
        censored, surprises.OVERSHOOT, 1
    )
    left, doubt = stored((left, local.variance + (surprises.LOOSENESS * left) ** 2 / scale))
    changes = [
        Change(*surprises.settled(confirmed, rate * verdict.new, left, doubt))
        for confirmed, rate in zip(verdict.confirmed, rates, strict=True)
    ]
    spikes = spikes.faded(lanes.fading).added(spikes.last * (1 - verdict.confirmed[0]), shift.size)
    for change, earlier in zip(changes[1:], before[1:], strict=True):
        # What is now a slot's peak was counted as a spike when it first came.
        spikes = spikes.added(-0.9 * ((change.size != 0) & (spikes.number > 0.9)), earlier.size)
    (first, *others), spikes = jax.tree.map(
        functools.partial(blend, now.seen),
        (changes, spikes.after(verdict, local.error)),
        (list(map(Change, before)), state.spikes),
    )
    peaks, none = dict(zip(peaked, others, strict=True)), Change(None, jnp.zeros_like(scale))
    return (
        local,
        verdict,
        [first, *(peaks.get(number, none) for number in range(len(visit)))],
        spikes,
    )


def _recorded(
    lanes: Lanes,
    state: State,
    visit: list[Slots],
    now: Steps,
    signal: Signal,
    error: Array,
    fading: Array,
) -> Record:
    system, ladder = lanes.system, lanes.ladder
    assert state.record and ladder
    record = state.record.renewed(ladder, state.age, state.moments)
    design, loadings = (chosen(lanes.kinds, part) for part in (now.design, now.loadings))
    far = system.signal(record.states, record.coefficients, design)
    for row, loading in zip(visit, loadings, strict=True):
        far += loading * (row.mean if row.at_origins is None else _at_origins(lanes, state, row))
    gaps = stored(far - signal.mean)
    centre, actual = system.family.centre(signal), now.changes
    if now.above is not None:
        # Above a value that was cut short, the truth is taken to be what the lane expects there.
        actual = jnp.where(now.above, lanes.transform.changes(centre + error), actual)
    misses = jnp.maximum(lanes.transform.changes(centre + gaps), ladder.floor) - actual
    near, far = error, error - gaps
    if now.censored is not None:
        # A forecast below the floor of a censored value was right.
        own = chosen(lanes.kinds, now.transformed) - signal.mean
        gaussian = system.family.overall_scale(0 * error) == 0
        near, far = (
            jnp.where((now.censored < 0) & gaussian, jnp.minimum(own - gap, 0), x)
            for gap, x in ((0, near), (gaps, far))
        )
    record = record.added(ladder, state.age, now.seen, fading, misses, near, far)
    return record._replace(states=system.transition(record.states, 1))


def _at_origins(lanes: Lanes, state: State, row: Slots) -> Array | None:
    if row.at_origins is None or lanes.ladder is None:
        return None
    untouched = row.last < state.age - state.age % lanes.ladder.leads
    return blend(untouched[:, None], row.mean, row.at_origins)


def _put(place: Array, table: Array, row: Array) -> Array:
    return jax.lax.dynamic_update_index_in_dim(table, row, jnp.maximum(place, 0), 0)


def _outline(state: State) -> Outcome:
    """One of the right shapes, without the time that tracing a step takes."""
    lane, rows = state.plain.weight, [take(table, 0) for table in state.slots]
    parts = Signal(*[lane] * 3), Local(*[lane] * len(Local._fields))
    return Outcome(*parts, lane, lane, lane, [lane] * len(rows), rows)
