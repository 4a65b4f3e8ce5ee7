"""Nested sampling (Skilling 2006) that replaces the lower half of the live points in each pass.

Dead points are not stored. The evidence and its error are running sums, and the posterior is a
reservoir of draws, so the state has the same small size however long a run is.
"""

from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax.nn import logsumexp
from jaxtyping import Array, Bool, Float, Int, PRNGKeyArray, UInt32

from jts.kernels.nested import walks
from jts.kernels.nested.cube import Chart, Points, Target, evaluate, inside
from jts.kernels.nested.noise import Noise, run_of, stream
from jts.kernels.resampling import resampled

# With no possible point after this many passes, there is taken to be none.
SEARCH_PASSES = 40


class Tally(NamedTuple):
    """What the dead points have added up to."""

    log_volume: Float[Array, ""]  # of the prior that is still live
    log_evidence: Float[Array, ""]
    log_partials: Float[Array, " 2"]  # sums over passes of the evidence so far, and of its square
    draws: Points  # of equal weight; even and odd rows come from different dead points


class State(NamedTuple):
    key: UInt32[Array, " 2"]
    live: Points
    labels: Float[Array, " live"]  # exponential; they put points of equal likelihood in order
    tally: Tally
    tuning: walks.Tuning
    passes: Int[Array, ""]
    steps: Int[Array, ""]
    invalid: Int[Array, ""]  # likelihoods that were NaN or +inf
    unmixed: Int[Array, ""]  # walks that ran out of steps


def start(key: PRNGKeyArray, target: Target, ndim: int, live: int, draws: int) -> State:
    uniforms = jax.random.uniform(key, (live, ndim + 1))
    points, invalid = evaluate(target, inside(uniforms[:, :ndim]))
    zero, count = jnp.zeros((), uniforms.dtype), jnp.zeros((), jnp.int32)
    nothing = zero - jnp.inf
    tally = Tally(zero, nothing, jnp.full(2, nothing), points.take(jnp.arange(draws) % live))
    seed = jax.random.key_data(key)[:2]
    tuning = walks.Tuning.first(ndim, uniforms.dtype)
    labels = -jnp.log1p(-uniforms[:, ndim])
    return State(seed, points, labels, tally, tuning, count, count, invalid, count)


def is_done(state: State, remaining: float) -> Bool[Array, ""]:
    """Whether the live points could add no more than the share `remaining` to the evidence."""
    best = state.live.log_likelihoods.max()
    spent = best + state.tally.log_volume < state.tally.log_evidence + np.log(remaining)
    return spent | (jnp.isneginf(best) & (state.passes >= SEARCH_PASSES))


def advance(
    state: State,
    target: Target,
    periodic: tuple[bool, ...],
    until: Int[Array, ""],
    remaining: float,
    memory: float,
    most_steps: int,
) -> State:
    """Make passes until the run is done, or has made `until` in all."""
    (live, ndim), draws = state.live.cube.shape, len(state.tally.draws.cube)
    half, stretches = live // 2, most_steps // walks.STRETCH
    longest = max(walks.STRETCH * half * max(ndim, 5), draws, 2 * stretches)
    noise = Noise.draw(stream(state.key, 0), longest, state.labels.dtype)

    def one_pass(state: State) -> State:
        places = noise.places(state.passes, stretches + 1)
        points, labels = _in_order(state)
        dead, kept = points.take(slice(half)), points.take(slice(half, None))
        floor = walks.Floor(dead.log_likelihoods[-1], labels[half - 1])
        chart = Chart.around(kept.cube, periodic)
        walked = walks.walk(target, chart, kept, floor, state.tuning, noise, places[1:], memory)
        fresh = -jnp.log(run_of(noise.uniforms, places[0, 0], half))
        fresh += floor.label * (walked.points.log_likelihoods == floor.level)
        return State(
            state.key,
            kept.join(walked.points),
            jnp.concatenate([labels[half:], fresh]),
            _bury(state.tally, dead, live, run_of(noise.uniforms, places[0, 1], draws + 1)),
            walked.tuning,
            state.passes + 1,
            state.steps + walked.steps,
            state.invalid + jnp.minimum(walked.invalid, 2**30 - state.invalid),
            state.unmixed + ~walked.mixed,
        )

    return jax.lax.while_loop(
        lambda s: (s.passes < until) & ~is_done(s, remaining), one_pass, state
    )


def finish(state: State, uniforms: Float[Array, " draws+1"]) -> tuple[Tally, Float[Array, ""]]:
    """The tally with the live points in it, and the standard error of its log evidence."""
    live = len(state.labels)
    tally = _bury(state.tally, _in_order(state)[0], live, uniforms)
    # Each pass errs in its log volume, which scales the share of the evidence that comes later.
    shares = jnp.exp(state.tally.log_partials - jnp.array([1, 2]) * tally.log_evidence)
    later_squared = state.passes - 2 * shares[0] + shares[1]
    return tally, jnp.sqrt((later_squared + 1) / live)


def _in_order(state: State) -> tuple[Points, Array]:
    keys = state.live.log_likelihoods, state.labels, jnp.arange(len(state.labels))
    values, labels, order = jax.lax.sort(keys, num_keys=2, is_stable=False)
    return Points(state.live.cube[order], values), labels


def _bury(tally: Tally, dead: Points, live: int, uniforms: Array) -> Tally:
    """Add points, in order of likelihood, that leave a set of `live` one after another."""
    count, dtype = len(dead.cube), uniforms.dtype
    volumes = np.exp(-np.cumsum(1 / (live - np.arange(count)))) * (np.arange(count) < live - 1)
    log_widths = np.log(-np.diff(volumes, prepend=1)).astype(dtype)
    log_masses = dead.log_likelihoods + log_widths + tally.log_volume
    log_mass = logsumexp(log_masses)
    log_evidence = jnp.logaddexp(tally.log_evidence, log_mass)
    pairs = jnp.exp(log_masses - log_mass).reshape(-1, 2)
    picks = jax.vmap(resampled, (1, None, None), 1)(
        pairs + jnp.finfo(dtype).eps ** 2 * (pairs.sum(axis=1, keepdims=True)),
        len(uniforms) // 2,
        uniforms[0],
    )
    picked = dead.take((2 * picks + jnp.arange(2)[None]).ravel())
    replaced = uniforms[1:] < jnp.exp(log_mass - log_evidence)
    return Tally(
        tally.log_volume + float(np.log(volumes[-1] or 1)),
        log_evidence,
        jnp.logaddexp(tally.log_partials, jnp.array([1, 2]) * log_evidence),
        picked.where(replaced, tally.draws),
    )
