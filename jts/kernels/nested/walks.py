"""New points from the prior above a likelihood, by Metropolis steps taken in lockstep.

Every lane makes one likelihood call a step, so no lane waits for another. A step is either
Crank-Nicolson about a Gaussian fitted to the live points, or a multiple of the difference of two
of them. Each half of the lanes takes its Gaussian and its differences from the other half, so that
no proposal depends on the point that it moves.
"""

import math
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool, Float, Int, UInt32

from jts.kernels.nested import frames
from jts.kernels.nested.cube import Chart, Points, Target, evaluate
from jts.kernels.nested.frames import Frame
from jts.kernels.nested.noise import Noise, run_of

ACCEPTANCE = 0.25
# This share of the differences is taken whole, which hops between like modes.
HOPS = 0.2
# Steps between tests of mixing. At least one of them is of each kind.
STRETCH = 4


class Floor(NamedTuple):
    """Points must lie above `level`. Those exactly on it have the weight exp(−`label`)."""

    level: Float[Array, ""]
    label: Float[Array, ""]


class Tuning(NamedTuple):
    """What each walk learns for the next. Pairs are for Crank-Nicolson, and for differences."""

    log_scales: Float[Array, " 2"]
    reaches: Float[Array, " 2"]  # the mean squared length of a step
    correlation: Float[Array, "d d"]
    stuck: Bool[Array, ""]  # along some axis, as between modes

    @staticmethod
    def first(d: int, dtype: jnp.dtype) -> "Tuning":
        log_scales = jnp.array([0, -math.log(d) / 2], dtype)
        return Tuning(
            log_scales, jnp.array([1, 0], dtype), jnp.eye(d, dtype=dtype), jnp.array(False)
        )


class Walked(NamedTuple):
    points: Points
    tuning: Tuning
    steps: Int[Array, ""]
    invalid: Int[Array, ""]
    mixed: Bool[Array, ""]


class _Lanes(NamedTuple):
    white: Float[Array, "2 lanes d"]
    points: Points
    log_priors: Float[Array, "2 lanes"]


class _Moves(NamedTuple):
    """A step takes whitened points x to kept·x + added."""

    differs: Bool[Array, ""]
    kept: Float[Array, "2 lanes 1"]
    added: Float[Array, "2 lanes d"]
    log_uniforms: Float[Array, "2 lanes"]


class _Progress(NamedTuple):
    lanes: _Lanes
    tuning: Tuning
    steps: Int[Array, ""]
    invalid: Int[Array, ""]
    mixed: Bool[Array, ""]


def walk(
    target: Target,
    chart: Chart,
    starts: Points,
    floor: Floor,
    tuning: Tuning,
    noise: Noise,
    places: UInt32[Array, "stretches 2"],
    memory: float,
) -> Walked:
    """Step until the lanes have forgotten `starts`, which rise in likelihood, or `places` end."""
    lanes = len(starts.cube) // 2
    starts = jax.tree.map(lambda x: x.reshape(lanes, 2, *x.shape[1:]).swapaxes(0, 1), starts)
    chart, frame = frames.fit(chart, starts.cube, tuning.correlation, tuning.stuck)
    is_mixed = frames.judge(frame, starts.log_likelihoods, memory)

    def step(state: _Lanes, move: _Moves) -> tuple[_Lanes, tuple]:
        white = move.kept * state.white + move.added
        scores = frame.centres + white @ frame.roots.mT
        proposed, invalid = evaluate(target, chart.cube(scores))
        log_priors = chart.log_prior(scores)
        reference = jnp.where(move.differs, 0, jnp.sum(white**2 - state.white**2, axis=2)) / 2
        old, new = state.points.log_likelihoods, proposed.log_likelihoods
        ties = (new == floor.level) * 1 - (old == floor.level)
        log_ratio = log_priors - state.log_priors + reference - floor.label * ties
        accepted = (new >= floor.level) & (move.log_uniforms < log_ratio)
        moved = _Lanes(
            jnp.where(accepted[..., None], white, state.white),
            proposed.where(accepted, state.points),
            jnp.where(accepted, log_priors, state.log_priors),
        )
        return moved, (accepted, invalid)

    def stretch(state: _Progress) -> _Progress:
        moves = _moves(frame, state.tuning, noise, places[state.steps // STRETCH])
        moved, (accepted, invalid) = jax.lax.scan(step, state.lanes, moves)
        steps = state.steps + STRETCH
        mixed, stuck = is_mixed(
            moved.white, moved.points.log_likelihoods, steps / (STRETCH * len(places))
        )
        return _Progress(
            moved,
            _tuned(state.tuning, moves, accepted)._replace(stuck=stuck),
            steps,
            state.invalid + invalid.sum(dtype=jnp.int32),
            mixed,
        )

    zero, tuning = jnp.zeros((), jnp.int32), tuning._replace(correlation=frame.correlation)
    start = _Progress(_Lanes(frame.starts, starts, frame.log_priors), tuning, zero, zero, zero > 0)
    end = jax.lax.while_loop(lambda s: ~s.mixed & (s.steps < STRETCH * len(places)), stretch, start)
    points = jax.tree.map(
        lambda x: x.swapaxes(0, 1).reshape(2 * lanes, *x.shape[2:]), end.lanes.points
    )
    return Walked(points, end.tuning, end.steps, end.invalid, end.mixed)


def _moves(frame: Frame, tuning: Tuning, noise: Noise, places: UInt32[Array, " 2"]) -> _Moves:
    """Those of one stretch. The kind of step that has been going further gets more of them."""
    _, lanes, d = frame.partners.shape
    normals = run_of(noise.normals, places[0], STRETCH, 2, lanes, d)
    size, hop, one, two, accept = run_of(noise.uniforms, places[1], 5, STRETCH, 2, lanes)
    share = tuning.reaches[1] / (tuning.reaches.sum() + 1e-30)
    differs = jnp.array([2, -1, 0.5, 0.25]) < share
    scale = jnp.exp(tuning.log_scales[differs * 1])[:, None, None] * (0.3 + 2 * size**2)
    turn = jnp.where(differs[:, None, None], 0, jnp.minimum(scale, 1))[..., None]
    leap = jnp.where(differs[:, None, None], jnp.where(hop < HOPS, 1, scale), 0)[..., None]
    partners, offsets = frame.partners.reshape(-1, d), np.array([[[0], [lanes]]], np.uint32)
    one, two = (partners[(lanes * u).astype(jnp.uint32) + offsets] for u in (one, two))
    added = turn * normals + leap * (one - two)
    return _Moves(differs, jnp.sqrt(1 - turn**2), added, jnp.log(accept.astype(jnp.float32)))


def _tuned(tuning: Tuning, moves: _Moves, accepted: Bool[Array, "steps 2 lanes"]) -> Tuning:
    lengths = accepted * jnp.mean(moves.added**2, axis=3)
    kinds = jax.nn.one_hot(moves.differs * 1, 2, dtype=lengths.dtype)
    done = jnp.stack([accepted, lengths]).mean(axis=(2, 3)) @ kinds
    rates, reaches = done / kinds.sum(axis=0, keepdims=True)
    log_scales = jnp.clip(tuning.log_scales + jnp.log(0.25 + 0.75 * rates / ACCEPTANCE) / 2, -20, 0)
    return tuning._replace(log_scales=log_scales, reaches=(tuning.reaches + reaches) / 2)
