"""Run a method on each series of a panel, for a model that the shared bank does not serve."""

from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax.scipy.special import ndtri
from jaxtyping import Array, Float, PRNGKeyArray
from scipy.special import logsumexp

from jts.blocks.base import Landscape
from jts.errors import InputError
from jts.inference.density import Data, Density
from jts.inference.methods import FEW, Method
from jts.inference.nested import evidence, problems
from jts.inference.nested.evidence import Settings as Nested
from jts.inference.samplers import importance
from jts.inference.samplers.importance import Effort, Weighted
from jts.inference.settings import NUTS, Bank, Metropolis, Variational
from jts.inference.shared import joint
from jts.kernels import compiling, devices
from jts.kernels.batching import batches, concatenate, power_of_two, stack, take
from jts.reporting import track

DRAWS, PILOT_SIZE, EVIDENCE_RUNS = 1024, 40, 4
# Numbers that all the draws of a fit may hold, and states × steps that one call works on.
MAX_DRAWN, WORKING_SET = 2**29, 2**16
# A large shared model keeps fewer draws of a fitted Gaussian: about this many numbers.
JOINT_DRAWN = 2**25


class Found(NamedTuple):
    """Each leaf has a leading axis of series. What a method cannot tell is NaN."""

    scores: Float[Any, "n chains draws dimensions"]
    sound: Any = True  # as far as the method itself can tell
    effective_size: Any = np.nan
    log_evidence: Any = np.nan
    log_evidence_error: Any = np.nan
    divergent: Any = False  # of each draw


def sample(keys: PRNGKeyArray, density: Density, data: Data, method: Method) -> Found:
    """`keys` and `data` have a leading axis of series."""
    count, steps = data.y.shape
    unknowns = density.dimensions(steps)
    if isinstance(method, Bank) or not unknowns:
        effort = Effort(method.candidates * 2 * method.refine if isinstance(method, Bank) else 0)
        members = track(range(count), "Weighing candidates")
        found = (weigh(density, take(data, row), effort.for_evidence(unknowns)) for row in members)
        return stack([_from_weights(each) for each in found])
    kept = method.chains * method.draws if isinstance(method, NUTS | Metropolis) else DRAWS
    if count * kept * unknowns > MAX_DRAWN:
        raise InputError(
            f"{count:,} series with {unknowns:,} unknowns and {kept:,} draws each are more than the"
            f" limit of {MAX_DRAWN:,} numbers. Fit fewer at a time."
        )
    work = steps * (density.space.states + 2) ** 2 * (64 if isinstance(method, Nested) else 4)
    usual = min(power_of_two(WORKING_SET / work), power_of_two(count / len(devices.local())), 16)
    # On a CPU, NUTS takes four times as long in step with other series as it does alone.
    size, parts = devices.batch_size(1 if isinstance(method, NUTS) else usual, count), []
    for rows, real in track(list(batches(np.arange(count), size)), "Sampling"):
        pilots = [_pilot(density, take(data, row), method) for row in rows[:real]]
        guesses = take(stack(pilots), np.arange(size) % real)
        drawn = _sample(keys[rows], take(data, rows), guesses, density=density, method=method)
        parts.append(take(jax.device_get(drawn), slice(real)))
    return concatenate(parts)


def jointly(
    key: PRNGKeyArray,
    density: Density,
    y: np.ndarray,
    common: Data,
    places: joint.Places,
    named: int,
    size: int,
    method: Method,
) -> Found:
    """Of all the `size` scores of a shared model. The leading axis has one entry."""
    chains = method.chains if isinstance(method, NUTS) else 1
    draws = method.draws if isinstance(method, NUTS) else max(min(DRAWS, JOINT_DRAWN // size), 100)
    if chains * draws * size > MAX_DRAWN:
        raise InputError(
            f"{size:,} unknowns are too many to draw. Share more, or fit fewer series."
        )
    starts = np.random.default_rng(0).normal(size=(chains, size)) * 0.5 * (chains > 1)
    rugged = tuple(np.unique(places.own[:, density.jumpy]).tolist())
    found = _jointly(
        key, y, common, places, starts, density, method, rugged, min(named, FEW), draws
    )
    return stack([jax.device_get(found)])


def weigh(density: Density, data: Data, effort: Effort) -> Weighted:
    rugged, on_device = bool(len(density.marked(Landscape.RUGGED))), jax.device_put(data)
    return importance.weigh(
        lambda z: _log_likelihoods(z, on_device, density), density.dimensions(0), effort, rugged
    )


def log_evidence(
    key: PRNGKeyArray, density: Density, data: Data, effort: Effort
) -> tuple[float, float]:
    """Of one series, with its standard error."""
    if not density.width and density.dimensions(0) <= FEW:
        found = weigh(density, data, effort.for_evidence(density.dimensions(0)))
        return found.log_evidence, found.error
    runs = np.array([_anneal(own, data, density) for own in jax.random.split(key, EVIDENCE_RUNS)])
    return logsumexp(runs) - np.log(len(runs)), runs.std(ddof=1) / np.sqrt(len(runs))


def _from_weights(found: Weighted) -> Found:
    scores = found.resampled(DRAWS)[None]
    return Found(scores, True, found.effective_size, found.log_evidence, found.error)


def _pilot(density: Density, data: Data, method: Method) -> tuple[np.ndarray, ...]:
    """A mean and a root for the first scores, and where each chain starts in their frame."""
    chains = method.chains if isinstance(method, NUTS | Metropolis) else 1
    unknowns = density.dimensions(len(data.y))
    if density.width or unknowns > FEW or isinstance(method, Nested):
        starts = np.random.default_rng(0).normal(size=(chains, unknowns))
        return np.zeros(0), np.zeros((0, 0)), starts * 0.5 * (chains > 1)
    found = weigh(density, data, Effort(PILOT_SIZE))
    mean, covariance = found.frame
    rugged = np.isin(np.arange(unknowns), density.jumpy)
    if isinstance(method, NUTS):
        covariance = np.where(rugged[:, None] | rugged, np.eye(unknowns), covariance)
    root = np.linalg.cholesky(covariance)
    return mean, root, np.linalg.solve(root, (found.resampled(chains) - mean).T).T


@compiling.filter_jit
def _log_likelihoods(z: Array, data: Data, density: Density) -> Array:
    return jax.vmap(density.log_likelihood, (0, None))(z, data)


@compiling.filter_jit
def _anneal(key: PRNGKeyArray, data: Data, density: Density) -> Array:
    from jts.inference.samplers import annealing

    sizes = density.dimensions(len(data.y)), density.dimensions(0)
    rugged = density.jumpy
    return annealing.log_evidence(key, lambda z: density.log_likelihood(z, data), *sizes, rugged)


@devices.spread()
def _sample(keys: Array, data: Data, pilots: tuple, density: Density, method: Method) -> Found:
    def one(key: PRNGKeyArray, data: Data, pilot: tuple) -> Found:
        def log_likelihood(z: Array, _: Any = None) -> Array:
            return density.log_likelihood(z, data)

        tied = min(density.dimensions(0), FEW)
        found = _run(key, log_likelihood, pilot, method, density.jumpy, tied, DRAWS)
        return jax.tree.map(jnp.asarray, found)

    if len(keys) > 1:
        return jax.vmap(one)(keys, data, pilots)
    # Loops that are not mapped compile to faster code.
    return jax.tree.map(lambda leaf: leaf[None], one(*take((keys, data, pilots), 0)))


@compiling.filter_jit
def _jointly(
    key: PRNGKeyArray,
    y: Any,
    common: Data,
    places: joint.Places,
    starts: Any,
    density: Density,
    method: Method,
    rugged: tuple[int, ...],
    tied: int,
    draws: int,
) -> Found:
    def log_likelihood(u: Array, key: PRNGKeyArray | None = None) -> Array:
        subsample = method.subsample if isinstance(method, Variational) else None
        return joint.log_likelihood(u, key, density, y, common, places, subsample)

    pilot = jnp.zeros(0), jnp.zeros((0, 0)), starts
    return _run(key, log_likelihood, pilot, method, np.array(rugged, int), tied, draws)


def _run(
    key: PRNGKeyArray,
    log_likelihood: Callable,
    pilot: tuple,
    method: Method,
    rugged: np.ndarray,
    tied: int,
    draws: int,
) -> Found:
    (first, second), (mean, root, starts) = jax.random.split(key), pilot
    unknowns = starts.shape[1]
    if isinstance(method, Nested):
        result = evidence.solve(first, problems.problem(log_likelihood, ndtri, unknowns), method)
        sound = (result.status == evidence.Status.OK) | (
            result.status == evidence.Status.UNSHARPENED
        )
        figures = result.effective_size, result.log_evidence, result.log_evidence_error
        return Found(result.resample(second, draws)[None], sound, *figures)

    from jts.inference.samplers import markov, variational

    frame = markov.Frame(mean, root)
    if isinstance(method, Variational):
        found = variational.fit(
            first, log_likelihood, frame.scores(0 * starts[0]), tied, method.steps
        )
        scores = jax.vmap(found.gaussian.scores)(jax.random.normal(second, (draws, unknowns)))
        return Found(scores[None], found.converged)
    if isinstance(method, NUTS):
        run = markov.nuts(key, log_likelihood, frame, starts, rugged, method)
    else:
        assert isinstance(method, Metropolis)
        run = markov.metropolis(key, log_likelihood, frame, starts, method)
    return Found(run.scores, divergent=run.divergent)
