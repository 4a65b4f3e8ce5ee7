"""Draw the scores of any model by any method, for one series or for all that share a model."""

import functools
from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax.scipy.special import logsumexp, ndtri
from jaxtyping import Array, Float, PRNGKeyArray

from jts.blocks.vectors import Factor
from jts.data.panel import Panel
from jts.errors import InputError
from jts.inference import importance
from jts.inference.density import DRAWS_AT_ONCE, Data, Density, over_draws
from jts.inference.importance import Effort, Weighted
from jts.inference.methods import FEW, Method
from jts.inference.nested import evidence, problems
from jts.inference.nested.evidence import Settings as Nested
from jts.inference.settings import NUTS, Bank, Metropolis, Variational
from jts.inference.shared import collapsed, joint
from jts.inference.shared.groups import Groups
from jts.inference.space import Space
from jts.kernels import compiling, linalg
from jts.kernels.resampling import resampled
lazy from jts.inference.samplers import annealing, markov, variational

DRAWS, EVIDENCE_RUNS = 1024, 4
PILOT, BANK = Effort(2, 20, 128, 40), Effort(2, 80, 128, 512)
# Numbers that all the draws of a fit may hold.
MAX_DRAWN = 2**29
# A large shared model keeps fewer draws of a fitted Gaussian: about this many numbers.
JOINT_DRAWN = 2**25
# Regimes differ clearly in a parameter if its gap is so many of that gap's sds.
CLEAR = 5.0


class Draws(NamedTuple):
    """What a method cannot tell is NaN. Stacked, the leaves have an axis of series."""

    scores: Float[Any, "chains draws dimensions"]
    sound: Any = True  # as far as the method itself can tell
    effective_size: Any = np.nan
    log_evidence: Any = np.nan
    log_evidence_error: Any = np.nan
    divergent: Any = False  # of each draw
    sigmas: Any = 1.0  # the overall scale of each draw
    possible: Any = True  # the model gives the values some probability
    lead: Any = None  # as in `Data`


def require_room(count: int, unknowns: int, method: Method) -> None:
    kept = method.chains * method.draws if isinstance(method, NUTS | Metropolis) else DRAWS
    if count * kept * unknowns > MAX_DRAWN:
        raise InputError(
            f"{count:,} series with {unknowns:,} unknowns and {kept:,} draws each are more than the"
            f" limit of {MAX_DRAWN:,} numbers. Fit fewer at a time."
        )


def sample(static: tuple[Density, Method], key: PRNGKeyArray, row: Panel, measured: tuple) -> Draws:
    """Of one series."""
    density, method = static
    data, keys = (
        Data.of(density.space, row, measured),
        jax.random.split(jax.random.fold_in(key, row.streams), 3),
    )

    if density.space.survey.leads > 1 and not density.width and density.dimensions(0) <= FEW:
        data = data._replace(lead=_clearest(keys[2], density, data))

    def log_likelihood(z: Array, _: Any = None) -> Array:
        return density.log_likelihood(z, data)

    if by_bank := isinstance(method, Bank) or not density.dimensions(len(data.y)):
        wanted = method.candidates * 4 * method.refine if isinstance(method, Bank) else 0
        weighted = weigh(keys[0], density, data, BANK._replace(wanted=wanted))
        size = importance.effective_size(importance.normalised(weighted.log_weights))
        figures = size, logsumexp(weighted.log_weights), weighted.error
        found = Draws(_resampled(weighted, DRAWS)[None], True, *figures)
    else:
        pilot, tied = _pilot(keys[0], density, data, method), min(density.dimensions(0), FEW)
        found = _run(keys[1], log_likelihood, pilot, method, density.jumpy, tied, DRAWS)
    flat = jax.lax.collapse(found.scores, 0, 2)
    weighed = over_draws(lambda z: density.weigh(z, data), flat)
    if density.space.scale_free:
        sigmas = (weighed.scale / jax.random.gamma(keys[2], weighed.shape)) ** 0.5
    else:
        sigmas = jax.vmap(lambda z: density.overall_scale(density.split(z).parameters, data))(flat)
    found = found._replace(
        log_evidence=found.log_evidence + log_jacobian(density.space, row, measured),
        sigmas=sigmas.reshape(found.scores.shape[:2]),
        possible=found.log_evidence > -np.inf
        if by_bank
        else (weighed.log_likelihood > -np.inf).all(),
        lead=data.lead,
    )
    return jax.tree.map(jnp.asarray, found)


def log_jacobian(space: Space, row: Panel, measured: tuple, first: bool = False) -> Array:
    """The log Jacobian into the data's units, without the `first` value of an open level."""
    seen = ~jnp.isnan(row.values)
    scored = seen & (jnp.cumsum(seen) > (space.open_level and not first))
    return jnp.sum(jnp.where(scored, measured[0].log_slopes(row.values) * (not space.observed), 0))


def jointly(
    key: PRNGKeyArray, density: Density, data: Data, groups: Groups, method: Method
) -> tuple[Draws, joint.Places]:
    """Of a shared model's scores. The arrays of `data` that vary have an axis of series.

    Factors are integrated out where they can be, and drawn afterwards.
    """
    places, named, size = joint.Places.of(density, groups, data.y.shape[1])
    members = collapsed.members(density, groups, method)
    chains = method.chains if isinstance(method, NUTS) else 1
    draws = method.draws if isinstance(method, NUTS) else max(min(DRAWS, JOINT_DRAWN // size), 100)
    if chains * draws * size > MAX_DRAWN:
        raise InputError(
            f"{size:,} unknowns are too many to draw. Share more, or fit fewer series."
        )
    starts = np.random.default_rng(0).normal(size=(chains, size if members is None else named))
    starts *= 0.5 * (chains > 1)
    if density.space.has(Factor):
        starts = starts / 5 + collapsed.first_scores(
            density, data.y, places, groups, starts.shape[1]
        )
    rugged = tuple(np.unique(places.own[:, density.jumpy]).tolist())
    found = _jointly(
        *jax.device_put((key, data, places, starts, members)),
        density,
        method,
        rugged,
        min(named, FEW),
        draws,
    )
    found = jax.device_get(found)
    if members is not None:
        scores = collapsed.aligned(density, found.scores, places, members)
        scores = _with_factors(*jax.device_put((key, scores, data, places, members)), density, size)
        found = found._replace(scores=np.asarray(scores))
    sigmas = np.full(found.scores.shape[:2], np.mean(data.step))
    return found._replace(sigmas=sigmas, possible=np.isfinite(found.scores).all()), places


def weigh(key: PRNGKeyArray, density: Density, data: Data, effort: Effort) -> Weighted:
    size = density.dimensions(0)
    logs = functools.partial(_log_likelihoods, data=data, density=density)
    return importance.adapted(key, logs, size, effort.suited(size, density.space.rugged))


def log_evidence(
    key: PRNGKeyArray, density: Density, data: Data, effort: Effort
) -> tuple[float, float]:
    """Of one series, with its standard error."""
    if not density.width and density.dimensions(0) <= FEW:
        found = jax.device_get(weigh(key, density, data, effort))
        return np.logaddexp.reduce(found.log_weights), found.error
    return _mean_evidence(key, lambda own: _anneal(own, data, density))


def joint_log_evidence(
    key: PRNGKeyArray, density: Density, data: Data, groups: Groups
) -> tuple[float, float]:
    """Likewise of all the series of a model whose factors can be integrated out."""
    places, named, _ = joint.Places.of(density, groups, data.y.shape[1])
    members = collapsed.members(density, groups, None)
    return _mean_evidence(
        key, lambda own: _anneal_factors(own, data, places, members, density, named)
    )


def _mean_evidence(key: PRNGKeyArray, run: Callable[[PRNGKeyArray], Array]) -> tuple[float, float]:
    runs = np.array([run(own) for own in jax.random.split(key, EVIDENCE_RUNS)])
    return np.logaddexp.reduce(runs) - np.log(len(runs)), runs.std(ddof=1) / np.sqrt(len(runs))


def _clearest(key: PRNGKeyArray, density: Density, data: Data) -> Array:
    """The parameter that tells regimes apart best. The first will do if it does so clearly."""
    z = _resampled(weigh(key, density, data, PILOT._replace(most=40)), 128)[:, : len(density.names)]
    gaps = jax.vmap(lambda z: density.bound(z, data.step, data).ordering.gaps())(z)  # type: ignore[union-attr]
    clarity = gaps.mean(axis=0) / gaps.std(axis=0)
    return jnp.where(clarity[0] > CLEAR, 0, jnp.argmax(clarity))


def _resampled(found: Weighted, count: int) -> Float[Array, "count d"]:
    """Draws of equal weight, in no order."""
    picks = resampled(importance.normalised(found.log_weights), count)
    return found.scores[picks[np.random.default_rng(0).permutation(count)]]


def _pilot(key: PRNGKeyArray, density: Density, data: Data, method: Method) -> tuple[Any, ...]:
    """A mean and a root for the first scores, and where each chain starts in their frame."""
    chains = method.chains if isinstance(method, NUTS | Metropolis) else 1
    unknowns = density.dimensions(len(data.y))
    if density.width or unknowns > FEW or isinstance(method, Nested):
        starts = jax.random.normal(key, (chains, unknowns)) * 0.5 * (chains > 1)
        return jnp.zeros(0), jnp.zeros((0, 0)), starts
    found = weigh(key, density, data, PILOT)
    mean, covariance = importance.moments(found.scores, found.log_weights)
    rugged = np.isin(np.arange(unknowns), density.jumpy)
    if isinstance(method, NUTS):
        covariance = jnp.where(rugged[:, None] | rugged, np.eye(unknowns), covariance)
    root, inverse = linalg.factors(covariance)
    return mean, root, (_resampled(found, chains) - mean[None]) @ inverse.T


@compiling.filter_jit
def _log_likelihoods(z: Array, data: Data, density: Density) -> Array:
    return jax.vmap(density.log_likelihood, (0, None))(z, data)[:, None]


@compiling.filter_jit
def _anneal(key: PRNGKeyArray, data: Data, density: Density) -> Array:
    sizes = density.dimensions(len(data.y)), density.dimensions(0)
    rugged = density.jumpy
    return annealing.log_evidence(key, lambda z: density.log_likelihood(z, data), *sizes, rugged)


@compiling.filter_jit
def _jointly(
    key: PRNGKeyArray,
    data: Data,
    places: joint.Places,
    starts: Any,
    members: Array | None,
    density: Density,
    method: Method,
    rugged: tuple[int, ...],
    tied: int,
    draws: int,
) -> Draws:
    def log_likelihood(u: Array, key: PRNGKeyArray | None = None) -> Array:
        if members is not None:
            return collapsed.log_likelihood(u, density, data, places, members)
        subsample = method.subsample if isinstance(method, Variational) else None
        return joint.log_likelihood(u, key, density, data, places, subsample)

    pilot = jnp.zeros(0), jnp.zeros((0, 0)), starts
    return _run(key, log_likelihood, pilot, method, np.array(rugged, int), tied, draws)


@compiling.filter_jit
def _with_factors(
    key: PRNGKeyArray,
    scores: Array,
    data: Data,
    places: joint.Places,
    members: Array,
    density: Density,
    size: int,
) -> Array:
    def one(key: PRNGKeyArray, u: Array) -> Array:
        return collapsed.with_factors(key, u, size, density, data, places, members)

    flat = jax.lax.collapse(scores, 0, 2)
    at_once = int(np.clip(JOINT_DRAWN // (data.y.size * 64), 1, DRAWS_AT_ONCE))
    found = over_draws(one, jax.random.split(key, len(flat)), flat, at_once=at_once)
    return found.reshape(*scores.shape[:2], size)


@compiling.filter_jit
def _anneal_factors(
    key: PRNGKeyArray,
    data: Data,
    places: joint.Places,
    members: Array,
    density: Density,
    named: int,
) -> Array:
    logs = functools.partial(
        collapsed.log_likelihood, density=density, data=data, places=places, members=members
    )
    return annealing.log_evidence(key, logs, named, named, np.zeros(0, int))


def _run(
    key: PRNGKeyArray,
    log_likelihood: Callable,
    pilot: tuple,
    method: Method,
    rugged: np.ndarray,
    tied: int,
    draws: int,
) -> Draws:
    (first, second), (mean, root, starts) = jax.random.split(key), pilot
    unknowns = starts.shape[1]
    if isinstance(method, Nested):
        result = evidence.solve(first, problems.problem(log_likelihood, ndtri, unknowns), method)
        sound = (result.status == evidence.Status.OK) | (
            result.status == evidence.Status.UNSHARPENED
        )
        figures = result.effective_size, result.log_evidence, result.log_evidence_error
        return Draws(result.resample(second, draws)[None], sound, *figures)

    frame = markov.Frame(mean, root)
    if isinstance(method, Variational):
        start = frame.scores(starts[0] * (not len(mean)))
        scores, converged = variational.fit(first, log_likelihood, start, tied, method.steps, draws)
        return Draws(scores[None], converged)
    if isinstance(method, NUTS):
        run = markov.nuts(key, log_likelihood, frame, starts, rugged, method)
    else:
        assert isinstance(method, Metropolis)
        run = markov.metropolis(key, log_likelihood, frame, starts, method)
    return Draws(run.scores, divergent=run.divergent)
