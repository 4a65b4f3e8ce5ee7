"""Fit a shared model by conjugate updates of one term at a time, each given the others' moments.

This is variational inference with a factor for each term and group. With counts, the likelihood is
replaced at each update by the Gaussian that has its slope and expected curvature.
"""

import dataclasses
from typing import Any, NamedTuple

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array

from jts.blocks import binding, completion
from jts.blocks.base import Block, everything
from jts.blocks.linear import Noise
from jts.blocks.nonlinear import Changepoint, HeavyNoise, Nonlinear
from jts.blocks.observations import Bernoulli, Observation, SelfExciting
from jts.blocks.regression import Columns
from jts.blocks.switching import Switching
from jts.blocks.vectors import Factor, MixedFrequency
from jts.inference.density import Data, Density
from jts.inference.settings import Conjugate
from jts.inference.shared import beliefs
from jts.inference.shared.beliefs import Belief
from jts.inference.shared.dynamic import Dynamic
from jts.inference.shared.fixed import STEADYING_ROUNDS, Fixed, Regressed
from jts.inference.shared.groups import Groups
from jts.inference.shared.terms import Evidence, Term, heavy_in
from jts.kernels import compiling
from jts.reporting import track

# With counts, no update moves a signal by more than this, since Newton's steps can overshoot.
LONGEST_STEP = 1.5
# And a term joins only when those before it move by less than this, in root mean square. Otherwise
# it would take up what they still owe, and sweeps would be very slow to hand that back.
STILL = 0.03


class State(NamedTuple):
    terms: tuple[Term, ...]
    beliefs: tuple[Belief, ...]  # of the noise's scale, or the counts' dispersion
    sweeps: int = 0
    converged: bool = False
    changes: tuple[float, ...] = ()  # of each term when it was last updated, and then of the noise


def obstacle(density: Density) -> str | None:
    """Why these updates cannot serve a model."""
    model, own = density.space.model, [term for term in density.terms if _is_noise(term)]
    if density.space.survey.moving or any(
        isinstance(b, Nonlinear | Changepoint) for b in everything(model)
    ):
        return "a parameter is a block, or a block is not linear"
    if density.space.has(Factor | Switching | MixedFrequency | SelfExciting):
        return "it has a factor, regimes, mixed frequencies or self-excitation"
    if density.space.places or density.space.has_jumps:
        return "it has slots or jumps"
    if len(density.jumpy):
        return "a parameter has no gradient to follow"
    if not isinstance(model, Observation) and len(own) != 1:
        return "each series needs one Gaussian Noise of its own"
    for term in density.terms:
        inner = list(everything(term))[1:]
        if any(isinstance(block, Columns) for block in inner) or (
            isinstance(term, Columns) and getattr(term, "drift", 0) not in (0, None)
        ):
            return "a regressor's coefficient drifts, or is inside another block"
        if any(block.by is not None for block in inner):
            return "a block inside another is shared"
        if isinstance(term, HeavyNoise) or sum(isinstance(b, HeavyNoise) for b in inner) > 1:
            return "heavy tails must be the steps of a block, once in each"
    return None


def fit(density: Density, data: Data, groups: Groups, settings: Conjugate) -> State:
    y, counts = data.y, isinstance(model := density.space.model, Observation)
    prefixes = [
        f"{type(model).__name__}." * counts + f"{n}." for n in binding.term_names(density.terms)
    ]

    def start(prefix: tuple[str, ...], inside: bool, members: np.ndarray) -> tuple[Belief, ...]:
        owners = density.space.survey.owners
        return tuple(
            Belief.of(place, name, owners[name], members, groups)
            for place, name in enumerate(density.names)
            if name.startswith(prefix) == inside
        )

    signals = [n for n, term in enumerate(density.terms) if counts or not _is_noise(term)]
    found = [
        _blank(number, members, start((prefixes[number],), True, members), density, data)
        for number in signals
        for members in [groups(density.terms[number].by)]
    ]
    # Levels first, and then what most series share, so that the rest has only to mend.
    found.sort(key=lambda t: (isinstance(t, Dynamic), t.mean.shape[1] > 1, len(t.mean)))
    found = _levelled(found, density, y)
    state = State(tuple(found), start(tuple(prefixes[n] for n in signals), False, groups(None)))
    on_device = jnp.asarray(y)
    for _ in track(range(settings.sweeps), "Sweeping"):
        state = _swept(state, density, on_device, data.sizes, settings.tolerance)
        if state.converged:
            break
    return state


def _blank(number: int, groups: np.ndarray, own: tuple, density: Density, data: Data) -> Term:
    """A term that has seen no evidence."""
    block, given = density.terms[number], (number, groups, own, density, data)
    if isinstance(block, Columns):
        return Regressed.of(*given)
    if not heavy_in(block) and (found := Fixed.of(*given)):
        return found
    zeros = np.zeros((groups.max() + 1, len(data.clock)))
    return Dynamic(number, groups, own, zeros, zeros, zeros + 1)


def _levelled(found: list[Term], density: Density, y: np.ndarray) -> list[Term]:
    """The finest term that has a level starts at its groups' means. Otherwise a shared one would
    jump whenever a series joined or left, and sweeps would be very slow to undo that."""
    levelled = [
        t
        for t in found
        if isinstance(t, Dynamic) and completion.outline(density.terms[t.number]).has_level
    ]
    if not levelled or isinstance(density.space.model, Bernoulli):
        return found
    finest = max(levelled, key=lambda term: len(term.mean))
    sums, counts = (
        np.bincount(finest.members, x) for x in (np.nansum(y, 1), np.sum(~np.isnan(y), 1))
    )
    means = (
        np.log((sums + 0.5) / counts)
        if isinstance(density.space.model, Observation)
        else sums / counts
    )
    others = sum(term.mean.mean() for term in found)
    started = dataclasses.replace(finest, mean=finest.mean + (means - others)[:, None])
    return [started if term is finest else term for term in found]


def _swept(state: State, density: Density, y: Array, data: Data, tolerance: float) -> State:
    found, changes = list(state.terms), list(state.changes or [np.inf] * (len(state.terms) + 1))
    # A term that has all but stopped rests until the others have too.
    resting = [change < tolerance / 3 and max(changes) > 2 * tolerance for change in changes]
    signals = [jax.device_put((term.mean, term.variance, term.members)) for term in found]
    scores = beliefs.scores(state.beliefs, len(y), len(density.names))
    law = observation(scores, data, density)
    stirred = False
    for place, old in enumerate(found):
        if stirred and changes[place] == np.inf:
            return State(tuple(found), state.beliefs, state.sweeps + 1, False, tuple(changes))
        if resting[place]:
            continue
        precision, slope = jax.device_get(_sums(y, signals, law, old.members, old.mean.shape))
        new = old.updated(Evidence(precision, slope + precision * old.mean), density, data)
        moves = new.mean - old.mean
        if isinstance(law, Observation):
            moves /= np.maximum(abs(moves).max(axis=1, keepdims=True) / LONGEST_STEP, 1)
            new = dataclasses.replace(new, mean=old.mean + moves)
        typical = (
            np.mean(moves**2 / (new.variance + 1e-300), where=new.variance > 0)
            if new.variance.any()
            else 0
        )
        # Fixed terms trade what they have in common for ever, which no forecast shows.
        changes[place] = max(
            typical**0.5, beliefs.change(old.beliefs, new.beliefs, not isinstance(new, Dynamic))
        )
        found[place], signals[place] = new, jax.device_put((new.mean, new.variance, new.members))
        if isinstance(law, Observation):
            stirred |= np.sum(precision * moves**2) > STILL**2 * precision.sum()

    if isinstance(law, Observation):
        left_out = _left_out(y, signals, law)

        def objective(scores: np.ndarray) -> np.ndarray:
            return np.asarray(_count_logs(y, *left_out, observation(scores, data, density)))

    else:
        size, squares = jax.device_get(_squares(y, signals))

        def objective(scores: np.ndarray) -> np.ndarray:
            scale = np.asarray(observation(scores, data, density).scale)[:, 0]
            return -size * np.log(scale) - squares / (2 * scale**2)

    own = state.beliefs
    for _ in range(1 if isinstance(law, Observation) else STEADYING_ROUNDS):
        own = beliefs.revised(own, beliefs.scores(own, len(y), len(density.names)), objective)
    changes[-1] = beliefs.change(state.beliefs, own)
    converged = bool(np.max(changes) < tolerance) and not any(resting[:-1])
    return State(tuple(found), own, state.sweeps + 1, converged, tuple(changes))


def _is_noise(term: Block) -> bool:
    return isinstance(term, Noise) and term.by is None


@compiling.filter_jit
def observation(scores: Any, data: Data, density: Density) -> Any:
    """The bound `Noise` or `Observation` for each row of `scores`, with a last axis of one."""

    def one(scores: Array) -> Block:
        model = density.bound(scores, data.step, data).model
        if isinstance(model, Observation):
            model = dataclasses.replace(model, model=jnp.zeros(()))
        else:
            model = next(filter(_is_noise, density.terms_of(model)))
        return jax.tree.map(lambda leaf: jnp.reshape(leaf, 1), model)

    return jax.vmap(one)(scores)


def _moments(signals: list) -> tuple[Any, Any]:
    means = sum(mean[members] for mean, _, members in signals)
    return means, sum(variance[members] for _, variance, members in signals)


def _slopes(y: Array, signals: list, law: Any) -> tuple[Array, Array]:
    """Each value's expected curvature and slope in its signal; zeros where it is missing."""
    signal, doubt = _moments(signals)
    if isinstance(law, Observation):
        logistic = isinstance(law, Bernoulli)
        mean = law.mean(signal if logistic else signal + jnp.minimum(doubt, 2) / 2)
        gain = mean * (1 - mean) if logistic else mean
        ratio = 1 if logistic else gain / law.variance(mean)
    else:
        mean, gain, ratio = signal, jnp.ones(()), law.scale**-2
    seen = ~jnp.isnan(y)
    return jnp.where(seen, gain * ratio, 0), jnp.where(seen, (y - mean) * ratio, 0)


@eqx.filter_jit
def _sums(y: Array, signals: list, law: Any, members: Any, shape: tuple) -> tuple[Array, ...]:
    """For each group, and each step unless the term is the same at all."""
    parts = (p.sum(axis=1, keepdims=True) if shape[1] == 1 else p for p in _slopes(y, signals, law))
    return tuple(jax.ops.segment_sum(part, members, shape[0]) for part in parts)


@jax.jit
def _squares(y: Array, signals: list) -> tuple[Array, Array]:
    mean, variance = _moments(signals)
    return jnp.sum(~jnp.isnan(y), axis=1), jnp.nansum((y - mean) ** 2 + variance, axis=1)


@jax.jit
def _left_out(y: Array, signals: list, law: Any) -> tuple[Array, Array]:
    """The signal's moments, had each value not been seen."""
    (mean, variance), (precision, slope) = _moments(signals), _slopes(y, signals, law)
    variance = jnp.minimum(variance / jnp.maximum(1 - variance * precision, 0.2), 2)
    return mean + variance * (0.5 - slope).clip(-1 / variance, 1 / variance), variance


@jax.jit
def _count_logs(y: Array, signal: Array, doubt: Array, law: Any) -> Array:
    wider = dataclasses.replace(law, dispersion=law.dispersion + doubt)
    return jnp.nansum(wider.log_prob(signal, y), axis=1)
