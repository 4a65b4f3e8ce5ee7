"""New points from the prior above a likelihood, by Metropolis steps taken in lockstep.

Every lane makes one likelihood call a step, so no lane waits for another. A step is either
Crank-Nicolson about a Gaussian fitted to the live points, or a multiple of the difference of two
of them. Each half of the lanes takes its Gaussian and its differences from the other half, so that
no proposal depends on the point that it moves.
"""

import math
from collections.abc import Callable
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool, Float, Int, PRNGKeyArray, UInt32

from jts.kernels import linalg
from jts.kernels.nested.cube import Chart, Points, Target, evaluate

POOL = 2**16
ACCEPTANCE = 0.25
# This share of the differences is taken whole, which hops between like modes.
HOPS = 0.2
# Steps between tests of mixing. At least one of them is of each kind.
STRETCH = 4
# A neighbourhood reaches to the nearest of this many points.
NEIGHBOURS = 64


class Noise(NamedTuple):
    """Random numbers drawn once, since drawing them in the loop would take most of its time.

    Each step reads a run of them, from a random place.
    """

    normals: Float[Array, " pool"]
    uniforms: Float[Array, " pool"]

    @staticmethod
    def draw(key: PRNGKeyArray, longest: int, dtype: jnp.dtype) -> "Noise":
        uniforms = jax.random.uniform(key, (POOL + 2 * longest,), jnp.float32, 2**-24)
        normals = 2**0.5 * jax.lax.erf_inv(2 * uniforms - 1)
        # Mirrored, so that they are exactly symmetric.
        return Noise(jnp.append(normals, -normals).astype(dtype), uniforms.astype(dtype))


def run_of(pool: Array, place: Array, *shape: int) -> Array:
    size = math.prod(shape)
    return jax.lax.dynamic_slice_in_dim(pool, place % (len(pool) - size), size).reshape(shape)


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


class _Frame(NamedTuple):
    """For each half of the lanes, the other half's Gaussian, and that half in its whitened axes."""

    centres: Float[Array, "2 1 d"]
    roots: Float[Array, "2 d d"]
    starts: Float[Array, "2 lanes d"]
    partners: Float[Array, "2 lanes d"]
    correlation: Float[Array, "d d"]
    log_priors: Float[Array, "2 lanes"]
    misfit: Float[Array, ""]  # the cross-entropy of the Gaussians, up to a constant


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
    # Logits spare walks the cube's faces, but bend a narrow ridge, and make like modes unlike.
    frames = jax.vmap(
        lambda flat: _frame(chart._replace(flat=flat), starts.cube, tuning.correlation)
    )(np.array([False, True]))
    chart = chart._replace(flat=(frames.misfit[1] < frames.misfit[0]) | tuning.stuck)
    frame = jax.tree.map(lambda pair: pair[chart.flat * 1], frames)
    is_mixed = _judge(frame, starts.log_likelihoods, memory)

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
        mixed, stuck = is_mixed(moved, steps / (STRETCH * len(places)))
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


def _moves(frame: _Frame, tuning: Tuning, noise: Noise, places: UInt32[Array, " 2"]) -> _Moves:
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


def _frame(chart: Chart, cube: Float[Array, "2 lanes d"], past: Float[Array, "d d"]) -> _Frame:
    scores, (_, lanes, d) = chart.scores(cube), cube.shape
    centres = scores[::-1].mean(axis=1, keepdims=True)
    both = jnp.concatenate([scores, scores[::-1]], axis=1) - centres
    scatter = both[:, lanes:].mT @ both[:, lanes:] / lanes
    spreads = jnp.sqrt(jnp.diagonal(scatter, axis1=1, axis2=2)) + jnp.finfo(scores.dtype).eps
    scales = spreads[:, :, None] * spreads[:, None, :]
    # In many dimensions one pass has too few points to tell the shape, and changes it little.
    fresh = min(max(lanes / d**2, 4 / d), 1)
    correlations = fresh * scatter / scales + (1 - fresh) * past[None]
    roots, whitening = jax.vmap(linalg.factors)(correlations * scales)
    white = both @ whitening.mT
    starts, partners, log_priors = white[:, :lanes], white[:, lanes:], chart.log_prior(scores)
    log_volume = jnp.log(jnp.diagonal(roots, axis1=1, axis2=2)).sum() / 2
    misfit = log_volume + d / 2 * jnp.log(jnp.mean(starts**2)) + log_priors.mean()
    return _Frame(centres, roots, starts, partners, correlations.mean(axis=0), log_priors, misfit)


def _judge(
    frame: _Frame, log_likelihoods: Float[Array, "2 lanes"], memory: float
) -> Callable[[_Lanes, Array], tuple[Array, Array]]:
    """The test of whether lanes have forgotten their starts, and of whether some axis is stuck.

    They must have left their neighbourhoods, and be correlated with their starts by less than
    `memory` in likelihood and along every axis. An axis that could not get there in the steps left
    is let off: it is one that separates modes.
    """
    lanes, tiny = log_likelihoods.shape[1], jnp.finfo(log_likelihoods.dtype).tiny
    some = frame.partners[:, :: max(lanes // NEIGHBOURS, 1)]
    nearest = (jnp.sum(some**2, axis=2, keepdims=True) - 2 * some @ frame.starts.mT).min(axis=1)
    neighbourhoods = jnp.maximum(jnp.sum(frame.starts**2, axis=2) + nearest, tiny)
    spread = frame.starts - frame.starts.mean(axis=1, keepdims=True)
    spread /= jnp.sum(spread**2, axis=(0, 1), keepdims=True) + tiny
    sides = np.sign(np.arange(lanes) - (lanes - 1) / 2)[None] / lanes

    def is_mixed(state: _Lanes, spent: Array) -> tuple[Array, Array]:
        travelled = jnp.sum((state.white - frame.starts) ** 2, axis=2) / neighbourhoods
        higher = state.points.log_likelihoods > log_likelihoods[0, lanes // 2]
        axes = jnp.sum(state.white * spread, axis=(0, 1))
        lagging = (axes > memory) & (axes < memory**spent)
        local = jnp.maximum(jnp.mean(jnp.maximum(1 - travelled, 0)), jnp.sum(higher * sides))
        return (local <= memory) & ~lagging.any(), axes.max() > (1 + memory) / 2

    return is_mixed
