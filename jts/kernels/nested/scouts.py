"""A search for modes that nested sampling lost, because none of its first points lay near them.

In the basin of a known mode, a small step toward its peak gains about as much as it would on a
parabola. So draws from the prior that do otherwise toward every known peak may lie in another
basin. The oddest of them climb, and if they come to much mass, the bridge is told of them.
"""

import math
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax.extend.core import jaxprs_in_params
from jaxtyping import Array, Bool, Float, Int, UInt32

from jts.kernels.nested.cube import Points, Target, evaluate, inside
from jts.kernels.nested.noise import Noise, run_of, stream
from jts.kernels.resampling import resampled

FEWEST_LANES, MOST_LANES, PEAKS = 64, 256, 8
# A test goes this share of the way to a known mode.
STEP = 0.02
# A point is odd if the gain is off that on a parabola by this share.
ODD = 0.25
# By default, the calls are this over the cube of their cost, and at least so many.
EFFORT, FEWEST_CALLS = 2**45, 2**13
# In more dimensions than this, even a million draws would seldom meet a narrow basin.
MOST_DIMENSIONS = 9
# A mode counts if a rough guess of its log mass is within this of the log evidence.
WORTH_A_LOOK = 7.0


class Scouted(NamedTuple):
    cube: Float[Array, "lanes d"]  # draws from the modes that were found, if any
    found: Bool[Array, ""]
    calls: Int[Array, ""]


class _Climbers(NamedTuple):
    points: Points
    strides: Float[Array, " lanes"]


def usual_calls(target: Target, point: Float[Array, " d"]) -> int:
    """Fewer for a likelihood that costs more."""
    if len(point) > MOST_DIMENSIONS:
        return FEWEST_CALLS
    cost = _cost(jax.make_jaxpr(target)(point).jaxpr) + 8 * len(point)
    return max(min(EFFORT // cost**3, 4 ** (len(point) + 4)), FEWEST_CALLS)


def scout(
    seed: UInt32[Array, " 2"], target: Target, known: Points, log_evidence: Array, calls: int
) -> Scouted:
    d, dtype = known.cube.shape[1], known.cube.dtype
    lanes = MOST_LANES if calls > 2**16 else FEWEST_LANES
    noise = Noise.draw(stream(seed, 100), lanes * (d + 1), dtype)
    some = known.take(slice(None, None, max(len(known.cube) // MOST_LANES, 1)))
    points, oddness = _searched(
        target, some.take(_far_apart(some.cube)[0]), noise, lanes, steps := calls // lanes
    )
    climbs, between = 40 + 20 * d, _squares(some.cube, some.cube)
    # A point is in a known mode if it is about as near to its draws as they are to each other.
    reach = 4 * jnp.where(between > 0, between, 1).min(axis=1).max()

    def climb(state: tuple) -> tuple:
        """And then the lanes are dealt out evenly among the modes that are worth it."""
        climbers, wanted, turn = state
        climbers = _climbed(target, climbers, noise, turn * climbs, climbs)
        masses = climbers.points.log_likelihoods + d * (
            jnp.log(climbers.strides) + math.log(d) / 2 + 0.5
        )
        new = _squares(climbers.points.cube, some.cube).min(axis=1) > reach
        wanted &= new & (masses > log_evidence - WORTH_A_LOOK)
        cube = jnp.where(
            wanted[:, None], climbers.points.cube, climbers.points.cube[wanted.argmax()][None]
        )
        owners = _far_apart(cube)[1]
        sizes = jnp.sum((owners[:, None] == owners[None]) & wanted[None], axis=1)
        picks = resampled((wanted / jnp.maximum(sizes, 1) + 1e-12).astype(dtype), lanes)
        picks = jnp.where(turn == 0, picks, jnp.where(wanted, jnp.arange(lanes), picks))
        return jax.tree.map(lambda leaf: leaf[picks], climbers), wanted[picks], turn + 1

    start = _Climbers(points, jnp.full(lanes, 0.02, dtype)), oddness > ODD, jnp.int32(0)
    climbers, wanted, turns = jax.lax.while_loop(lambda s: s[1].any() & (s[2] < 2), climb, start)
    return Scouted(climbers.points.cube, wanted.any(), lanes * (steps + turns * climbs))


def _searched(
    target: Target, peaks: Points, noise: Noise, lanes: int, steps: int
) -> tuple[Points, Array]:
    """Each lane's oddest point, and how odd it is toward the peak that suits it best.

    A lane takes a new point once some peak shows that this one is no odder than its oddest.
    """
    d, dtype = peaks.cube.shape[1], peaks.cube.dtype
    # A Kronecker sequence in whole numbers spreads evenly, and costs nearly nothing.
    root = np.roots([1, *[0] * (d - 1), -1, -1]).real.max()
    turns = (root ** -np.arange(1.0, d + 1) * 2**32).astype(np.uint32) | 1
    first = np.arange(lanes, dtype=np.uint32)[:, None] * turns[None]
    first = first + ((noise.uniforms[:d] * 2**24).astype(jnp.uint32) << 8)[None]

    def step(_: int, state: tuple) -> tuple:
        points, oddness, turn, words, oddest, most = state
        fresh, peak = turn < 0, peaks.take(jnp.maximum(turn, 0))
        drawn = (words >> 8).astype(jnp.int32).astype(dtype) * 2.0**-24 + 2.0**-25
        toward = points.cube + STEP * (peak.cube - points.cube)
        tried = evaluate(target, inside(jnp.where(fresh[:, None], drawn, toward)))[0]
        gain, whole = (each.log_likelihoods - points.log_likelihoods for each in (tried, peak))
        # Where the likelihood is flat or zero, nothing leads anywhere.
        off = jnp.nan_to_num(abs(gain / (2 * STEP * whole) - 1)) * (gain != 0)
        oddness = jnp.where(fresh, jnp.inf, jnp.minimum(oddness, off))
        kept = (turn == PEAKS - 1) & (oddness > most)
        turn = jnp.where((oddness > most) & ~kept, turn + 1, -1)
        words += fresh[:, None] * (turns * np.uint32(lanes))[None]
        best = points.where(kept, oddest), jnp.where(kept, oddness, most)
        return tried.where(fresh, points), oddness, turn, words, *best

    blank, odd = (
        Points(jnp.full((lanes, d), 0.5, dtype), jnp.zeros(lanes, dtype)),
        jnp.full(lanes, ODD, dtype),
    )
    start = blank, odd, jnp.full(lanes, -1, jnp.int32), first, blank, odd
    return jax.lax.fori_loop(0, steps, step, start)[-2:]


def _climbed(
    target: Target, climbers: _Climbers, noise: Noise, first: Array, steps: int
) -> _Climbers:
    """By Metropolis steps, each lane's of a length at which a quarter succeed."""

    def step(number: Array, now: _Climbers) -> _Climbers:
        places = noise.places(jnp.int32(first + number), 1)[0]
        cube = now.points.cube + now.strides[:, None] * run_of(
            noise.normals, places[0], *now.points.cube.shape
        )
        tried, _ = evaluate(target, inside(cube))
        gain = tried.log_likelihoods - now.points.log_likelihoods
        taken = (jnp.log(run_of(noise.uniforms, places[1], len(cube))) < gain) & jnp.all(
            (cube > 0) & (cube < 1), axis=1
        )
        return _Climbers(
            tried.where(taken, now.points),
            now.strides * jnp.where(taken, 1.3, 1.3 ** (-1 / 3)).astype(cube.dtype),
        )

    return jax.lax.fori_loop(0, steps, step, climbers)


def _squares(first: Float[Array, "n d"], second: Float[Array, "m d"]) -> Float[Array, "n m"]:
    return jnp.sum((first[:, None] - second[None]) ** 2, axis=2)


def _far_apart(x: Float[Array, "n d"]) -> tuple[Int[Array, " peaks"], Int[Array, " n"]]:
    """Points that are each the furthest from those before, and the nearest of them to each."""

    def add(state: tuple, _: Any) -> tuple:
        nearest, owners = state
        distances = jnp.sum((x - x[pick := jnp.argmax(nearest)][None]) ** 2, axis=1)
        return (jnp.minimum(nearest, distances), jnp.where(distances < nearest, pick, owners)), pick

    start = jnp.full(len(x), jnp.inf, x.dtype), jnp.zeros(len(x), int)
    found: tuple = jax.lax.scan(add, start, length=PEAKS)
    return found[1], found[0][1]


def _cost(program: Any) -> int:
    """The numbers that it works out. A loop of unknown length counts as a hundred turns."""

    def of(step: Any) -> int:
        turns = step.params.get("length", 100 if step.primitive.name == "while" else 1)
        inner = sum(map(_cost, jaxprs_in_params(step.params)))
        sizes = (getattr(each.aval, "size", 1) for each in (*step.invars, *step.outvars))
        return turns * inner or max(sizes, default=1)

    return sum(map(of, program.eqns))
