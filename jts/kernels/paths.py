"""Sample paths of one series, from where its lanes stand.

A path continues the filter with simulated errors, so it takes one normal score a step whatever the
size of the state. The state moves by that score, and the value is the family's quantile at it.
Paths come in mirrored pairs, which steadies means and medians.
"""

import math
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jaxtyping import Array, Bool, Float, Int, PRNGKeyArray, UInt32

from jts.kernels import lanes as filtering
from jts.kernels import record, surprises
from jts.kernels.compiling import lanewise, stored, whole
from jts.kernels.families import Signal
from jts.kernels.lanes import Lanes, State, Steps
from jts.kernels.system import Gain, advanced, predicted

# Random numbers are read from pools, since JAX takes ten times as long to make them.
POOL_BITS, USES = 18, 32
# What a series reads them for. Each table's peaks follow.
SHOCKS, SCALES, SHIFT, SPIKES, PEAKS = range(1, 6)
# The latest errors that tell how series move together count against this many of independence.
INDEPENDENT_COUNT = 3
# Past this many steps × pairs of paths, the mixes of those errors are used again.
MOST_MIXES = 2**15
# Where the scale drifts, its future is no surer than this many errors would make it.
SUREST = 30.0
# The latest scale returns to the usual one at this share of the pace at which it is forgotten.
SCALE_RETURN = 0.1
# Candidates that are weighed by their record are a forecast combination, whose spread overstates
# the doubt. So each moves this share of the way to their mean, from up to so many sds away.
CONSENSUS, CONSENSUS_REACH = 0.7, 2.0
# The mean of a standard normal's part above −z is about softplus(z·this)/this.
SOFTNESS = 1.74


class Noise(NamedTuple):
    """The random numbers that all series share. Each reads the pools at places of its own."""

    normals: Float[Array, " pool"]
    uniforms: Float[Array, " pool"]
    mixes: Float[Array, "window mixes"]
    starts: Int[Array, " horizon"]  # of each step's mixes
    words: UInt32[Array, "3 2 uses"]  # odd, for hashing

    @staticmethod
    def of(key: PRNGKeyArray, horizon: int, paths: int, window: int) -> "Noise":
        keys, pairs = jax.random.split(key, 4), -(-paths // 2)
        count = max(min(horizon * pairs, MOST_MIXES), 4 * pairs * (horizon > 3), pairs)
        in_turn = horizon * pairs <= count
        return Noise(
            jax.random.normal(keys[0], (2**POOL_BITS + paths,), jnp.float32),
            jax.random.uniform(keys[1], (2**POOL_BITS + paths,), jnp.float32),
            jax.random.normal(keys[2], (window, count), jnp.float32),
            jnp.arange(horizon) * pairs
            if in_turn
            else jnp.arange(horizon) * (int(0.618 * (count - pairs)) | 1) % (count - pairs + 1),
            jax.random.bits(keys[3], (3, 2, USES), jnp.uint32) | 1,
        )


class Stream(NamedTuple):
    """One series' places in the pools, for each of its uses of them."""

    noise: Noise
    origins: Int[Array, " uses"]
    strides: Int[Array, " uses"]

    @staticmethod
    def of(noise: Noise, name: UInt32[Array, ""]) -> "Stream":
        """By multiply-shift hashing of the number that names it."""
        words = (noise.words[0] * (name ^ (name >> 16)) + noise.words[1]) * noise.words[2]
        words = (words ^ (words >> 15)) * noise.words[0]
        return Stream(noise, *(words >> (32 - POOL_BITS)).astype(jnp.int32))

    def normals(self, use: int, place: Any, shape: tuple[int, ...]) -> Array:
        return self._read(self.noise.normals, use, place, shape)

    def uniforms(self, use: int, place: Any, shape: tuple[int, ...]) -> Array:
        return self._read(self.noise.uniforms, use, place, shape)

    def _read(self, pool: Array, use: int, place: Any, shape: tuple[int, ...]) -> Array:
        # An odd stride visits every place in the pool before it comes back to one.
        start = (self.origins[use % USES] + (self.strides[use % USES] | 1) * place) % 2**POOL_BITS
        return jax.lax.dynamic_slice_in_dim(pool, start, math.prod(shape)).reshape(shape)


class Impulse(NamedTuple):
    """A move of the state at the origin, whose amount differs from path to path."""

    direction: Gain
    amounts: Float[Array, "2 pairs lanes"]


def loadings(errors: Float[Array, "*n window"]) -> Float[Array, "*n window"]:
    """Rows whose products are the correlations. `errors` are zero where they are unknown."""
    xp = errors.__array_namespace__()
    counts = xp.sum(errors != 0, axis=-1, keepdims=True).astype(errors.dtype)
    squares = xp.sum(errors**2, axis=-1, keepdims=True)
    return errors * xp.sqrt(counts / (counts + INDEPENDENT_COUNT) / (squares + 1e-30))


@lanewise
def scales(stream: Stream, lanes: Lanes, state: State, pairs: int) -> Float[Array, "pairs lanes"]:
    """Draws of the squared overall scale over its estimate, by Wilson and Hilferty's cube."""
    prior = lanes.scale_prior
    freedom = jnp.maximum(state.faded.weight + prior.weight, 3)
    freedom = jnp.where(prior.passing_weight > 0, jnp.minimum(freedom + 2, SUREST), freedom)
    spread = 2 / (9 * freedom)
    normals = stream.normals(SCALES, 0, (pairs, len(spread)))
    return jnp.maximum(1 - spread + jnp.sqrt(spread) * normals, 0.2) ** -3


@lanewise
def sample(
    stream: Stream,
    lanes: Lanes,
    state: State,
    future: Steps,
    loading: Float[Array, " window"],
    factors: Float[Array, "pairs lanes"],
    impulses: list[Impulse],
    steady: Bool[Array, " lanes"] | None,
) -> Float[Array, "horizon 2 pairs lanes"]:
    """Transformed values or counts. `factors` are those of `scales`.

    A series' score at each step is a mix of its own latest errors, by weights that all series
    share, plus a part of its own. So two series are correlated as their errors were. In the
    `steady` lanes, the paths' exponential keeps its mean.
    """
    system, family, shape = lanes.system, lanes.system.family, factors.shape
    horizon, dtype, both = len(future.seen), factors.dtype, (2, *factors.shape)
    noise = stream.noise
    common = (loading.astype(jnp.float32) @ noise.mixes).astype(dtype)
    own = jnp.sqrt(1 - jnp.sum(loading**2)).astype(dtype)
    counts, steady = steady is not None, jnp.zeros(shape[1], bool) if steady is None else steady
    signs = jnp.array([1, -1], dtype)[:, None, None]

    latest, usual = (filtering.overall_scale(lanes.scale_prior, state, x) for x in (1.0, 0.0))
    widths, unscaled = (jnp.ones((horizon, shape[1]), dtype),) * 2, steady
    if state.record and lanes.ladder:
        design = filtering.chosen(lanes.kinds, future.design[0])
        level, doubt, _ = predicted(system, state.moments, design)
        next_variance = family.variance(Signal(level, doubt, latest))
        moves, rest = record.widths(
            state.record, lanes.ladder, system, state.moments, next_variance, horizon
        )
        # Below a floor, only a tail is seen. The record says little there, and widening that tail
        # would multiply the mean.
        hidden = lanes.transform.changes(level) < lanes.ladder.floor
        unscaled = steady | hidden
        moves, rest = (jnp.where(unscaled, jnp.minimum(x, 1), x) for x in (moves, rest))
        widths = moves, jnp.where(steady, 1, rest)
    if system.jumps and state.shift and state.spikes:
        shifts = stream.uniforms(SHIFT, 0, both) < state.shift.chance
        direction = Gain(system.jumps.shares, jnp.zeros_like(state.moments.coefficients))
        impulses = [*impulses, Impulse(direction, shifts * state.shift.size)]
        spike_rate, spike_mean, spike_sd = surprises.recurring(state.spikes, state.values[1])

    def step(carry: tuple, inputs: tuple) -> tuple[tuple, Array]:
        (moments, states, coefficients, directions), (t, now, (reach, width), mixes) = carry, inputs
        design, slots = (filtering.chosen(lanes.kinds, x) for x in (now.design, now.loadings))
        mean, dense, gain = predicted(system, moments, design)
        variance = dense
        events: Any = 0.0
        for number, row in enumerate(filtering.visited(state, now.places)):
            table, place = system.tables[number], now.places[number]
            drift = table.drift * (t // len(state.slots[number].mean)).astype(dtype)
            mean += slots[number] * row.mean
            variance += slots[number] ** 2 * (row.variance + drift)
            if row.peak:
                peak = stream.uniforms(PEAKS + number, place, both) < row.peak.chance * (place >= 0)
                events += peak * row.peak.size
        for direction, impulse in zip(directions, impulses, strict=True):
            events += (
                system.signal(direction.states, direction.coefficients, design) * impulse.amounts
            )
        if counts:
            # A count's mean grows with the doubt about its rate, which must not make it rise.
            first = predicted(system, state.moments, design)[1] + variance - dense
            mean += steady * (jnp.log1p(first / 2) - jnp.log1p(variance / 2))
        memory = lanes.scale_prior.discount ** (t.astype(dtype) * SCALE_RETURN)
        scale = jnp.where(
            lanes.scale_prior.passing_weight > 0, usual + (latest - usual) * memory, latest
        )
        information = 1 / family.variance(Signal(mean, variance, scale))
        varied = jnp.where(unscaled, 1, factors)
        sigma = jnp.sqrt(family.overall_scale(scale * varied))
        if state.record:
            mean += _consensus(lanes, Signal(mean, variance, scale), information)

        scores = jax.lax.dynamic_slice_in_dim(common, mixes, factors.size).reshape(shape)
        scores += own * stream.normals(SHOCKS, t, shape)
        deviations = signs * system.signal(states, coefficients, design) * reach
        if counts:
            deviations -= steady * jnp.log(jnp.cosh(deviations[0] * steady).mean(axis=0))
        if state.record and future.censored is not None:
            squared = sigma.mean(axis=0) ** 2
            total = squared / information * width**2 + (deviations[0] ** 2).mean(axis=0)
            mean += _kept_mean(lanes, mean, squared * next_variance, total) * ~steady
        if system.jumps:
            spike = stream.uniforms(SPIKES, t, both) < spike_rate
            events += spike * (spike_mean + spike_sd * stream.normals(SPIKES, t, both))
        signal = Signal(mean + deviations + events, variance, scale * varied * width**2)
        values = family.sample(signs * stored(scores), stored(signal))

        moves = stored(scores * sigma * jnp.sqrt(information))[:, None]
        states = system.transition(states, 1) + stored(system.transition(gain.states)) * moves
        directions = [each._replace(states=system.transition(each.states)) for each in directions]
        moments = advanced(system, moments, gain, jnp.zeros_like(mean), information)
        return (moments, states, coefficients + gain.coefficients * moves, directions), values

    zeros = (jnp.zeros((shape[0], *mean.shape), dtype) for mean in state.moments[:2])
    start = state.moments, *zeros, [impulse.direction for impulse in impulses]
    steps = jnp.arange(horizon, dtype=jnp.int32)
    return whole(lambda: jax.lax.scan(step, start, (steps, future, widths, noise.starts))[1])


def _kept_mean(lanes: Lanes, mean: Array, first: Array, total: Array) -> Float[Array, " lanes"]:
    """The move that keeps the mean of a signal's part above the floor, as its variance grows."""
    assert lanes.ladder
    floor, before, after = lanes.ladder.floor, *(jnp.sqrt(x) / SOFTNESS for x in (first, total))
    height = (mean - lanes.transform.apply(jnp.full_like(mean, floor))[0]) / before
    kept = jax.nn.softplus(height.clip(-20, 20)) * before / after
    move = after * (kept + jnp.log(-jnp.expm1(-kept))) - before * height.clip(-20, 20)
    return jnp.where((floor > -jnp.inf) & (after > before) & (height < 20), move, 0)


def _consensus(lanes: Lanes, signal: Signal, information: Array) -> Float[Array, " lanes"]:
    """The move of each lane's signal toward the forecast of them all, in the data's units."""
    assert lanes.ladder
    family, floor = lanes.system.family, lanes.ladder.floor
    centre = family.centre(signal)
    own = lanes.transform.changes(centre)
    common = jnp.full_like(own, jnp.maximum(own, floor).mean())
    reach = CONSENSUS_REACH * jnp.sqrt(family.overall_scale(signal.scale) / information)
    return (
        CONSENSUS * (lanes.transform.apply(common)[0] - centre).clip(-reach, reach) * (own > floor)
    )
