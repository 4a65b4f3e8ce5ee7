"""Run a method on each series of a panel, for a model that the shared bank does not serve."""

from collections.abc import Callable
from typing import Any, NamedTuple

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jax.scipy.special import ndtri
from jaxtyping import Array, Float, PRNGKeyArray
from scipy.special import logsumexp

from jts.blocks.base import Landscape
from jts.errors import InputError
from jts.inference import evidence, problems
from jts.inference.batching import batches, concatenate, power_of_two, take
from jts.inference.density import Data, Density
from jts.inference.evidence import Settings as Nested
from jts.inference.samplers import importance
from jts.inference.samplers.importance import Effort, Weighted
from jts.inference.settings import NUTS, Bank, Metropolis, Variational
from jts.reporting import listing, track

Method = Bank | Nested | NUTS | Metropolis | Variational
METHODS: dict[str, Callable[[], Method]] = {
    "bank": Bank,
    "nested": lambda: Nested(live=256, draws=4096, error=0.03),
    "nuts": NUTS,
    "mh": Metropolis,
    "vi": Variational,
}
# With more unknowns, candidates and random walks are hopeless, and a full covariance is dear.
FEW = 24
# With more unknowns than this, the bank of one series is not the surest choice.
VERY_FEW = 6
DRAWS, PILOT_SIZE, EVIDENCE_RUNS = 1024, 40, 4
# Numbers that all the draws of a fit may hold, and states × steps that one call works on.
MAX_DRAWN, WORKING_SET = 2**29, 2**16


class Found(NamedTuple):
    """Each leaf has a leading axis of series. What a method cannot tell is NaN."""

    scores: Float[Any, "n chains draws dimensions"]
    sound: Any = True  # as far as the method itself can tell
    effective_size: Any = np.nan
    log_evidence: Any = np.nan
    log_evidence_error: Any = np.nan
    divergent: Any = False  # of each draw


def default(density: Density) -> str:
    """The name of the method that suits a model."""
    unknowns, rugged = density.dimensions(0), len(density.marked(Landscape.RUGGED))
    if is_shared(density):
        return "bank"
    if density.width or (density.starts and unknowns > VERY_FEW and not rugged):
        return "nuts"
    return "nested" if unknowns > VERY_FEW else "bank"


def is_shared(density: Density) -> bool:
    """Whether one bank can serve a whole panel."""
    rugged = len(density.marked(Landscape.RUGGED))
    return density.space.survey.steady and (not rugged or len(density.space.transforms) > 1)


def name_of(method: Method) -> str:
    return next(name for name, make in METHODS.items() if type(make()) is type(method))


def require_suited(density: Density, method: Method, steps: int) -> None:
    """Refuse a method that cannot serve a model, and say why."""
    name, unknowns = name_of(method), density.dimensions(steps)
    if len(density.space.transforms) > 1:
        raise InputError(
            "Only the bank weighs several transforms, and only for a linear-Gaussian model that is"
            " the same at every step. Choose one, or weigh them with compare."
        )
    most = {"bank": FEW, "mh": FEW, "nested": problems.MAX_DIMENSIONS}.get(name, np.inf)
    if unknowns > most or (density.width and name == "bank"):
        why = "has a path that cannot be integrated out, and so " * bool(density.width)
        raise InputError(
            f"This model {why}has {unknowns:,} unknowns. The method {name} serves up to {most},"
            " with no such path for the bank. Use nuts or vi."
        )
    if name == "vi" and len(rugged := density.marked(Landscape.RUGGED, Landscape.SWITCH)):
        raise InputError(
            f"vi follows gradients to one peak, which cannot find"
            f" {listing(density.names[i] for i in rugged)}. Use {default(density)}."
        )


def sample(keys: PRNGKeyArray, density: Density, data: Data, method: Method) -> Found:
    """`keys` and `data` have a leading axis of series."""
    count, steps = data.y.shape
    unknowns = density.dimensions(steps)
    if isinstance(method, Bank) or not unknowns:
        effort = Effort(method.candidates * 2 * method.refine if isinstance(method, Bank) else 0)
        members = track(range(count), "Weighing candidates")
        found = (weigh(density, take(data, row), effort) for row in members)
        return concatenate([_one(_from_weights(each)) for each in found])
    kept = method.chains * method.draws if isinstance(method, NUTS | Metropolis) else DRAWS
    if count * kept * unknowns > MAX_DRAWN:
        raise InputError(
            f"{count:,} series with {unknowns:,} unknowns and {kept:,} draws each are more than the"
            f" limit of {MAX_DRAWN:,} numbers. Fit fewer at a time."
        )
    work = steps * (density.space.states + 2) ** 2 * (64 if isinstance(method, Nested) else 4)
    size, parts = min(power_of_two(WORKING_SET / work), power_of_two(count), 16), []
    for rows, real in track(list(batches(np.arange(count), size)), "Sampling"):
        pilots = [_pilot(density, take(data, row), method) for row in rows[:real]]
        guesses = take(concatenate([_one(pilot) for pilot in pilots]), np.arange(size) % real)
        drawn = _sample(keys[rows], take(data, rows), guesses, density, method)
        parts.append(take(jax.device_get(drawn), slice(real)))
    return concatenate(parts)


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
        found = weigh(density, data, effort)
        return found.log_evidence, found.error
    runs = np.array([_anneal(own, data, density) for own in jax.random.split(key, EVIDENCE_RUNS)])
    return logsumexp(runs) - np.log(len(runs)), runs.std(ddof=1) / np.sqrt(len(runs))


def _one(tree: Any) -> Any:
    return jax.tree.map(lambda leaf: np.asarray(leaf)[None], tree)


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
    rugged = np.isin(np.arange(unknowns), density.marked(Landscape.RUGGED, Landscape.SWITCH))
    if isinstance(method, NUTS):
        covariance = np.where(rugged[:, None] | rugged, np.eye(unknowns), covariance)
    root = np.linalg.cholesky(covariance)
    return mean, root, np.linalg.solve(root, (found.resampled(chains) - mean).T).T


@eqx.filter_jit
def _log_likelihoods(z: Array, data: Data, density: Density) -> Array:
    return jax.vmap(density.log_likelihood, (0, None))(z, data)


@eqx.filter_jit
def _anneal(key: PRNGKeyArray, data: Data, density: Density) -> Array:
    from jts.inference.samplers import annealing

    sizes = density.dimensions(len(data.y)), density.dimensions(0)
    rugged = density.marked(Landscape.RUGGED, Landscape.SWITCH)
    return annealing.log_evidence(key, lambda z: density.log_likelihood(z, data), *sizes, rugged)


@eqx.filter_jit
def _sample(keys: Array, data: Data, pilots: tuple, density: Density, method: Method) -> Found:
    def one(key: PRNGKeyArray, data: Data, pilot: tuple) -> Found:
        found = _run(key, density, data, pilot, method)
        return jax.tree.map(jnp.asarray, found)

    if len(keys) > 1:
        return jax.vmap(one)(keys, data, pilots)
    # Loops that are not mapped compile to faster code.
    return jax.tree.map(lambda leaf: leaf[None], one(*take((keys, data, pilots), 0)))


def _run(key: PRNGKeyArray, density: Density, data: Data, pilot: tuple, method: Method) -> Found:
    first, second = jax.random.split(key)
    unknowns, (mean, root, starts) = density.dimensions(len(data.y)), pilot

    def log_likelihood(z: Array, _: Any = None) -> Array:
        return density.log_likelihood(z, data)

    if isinstance(method, Nested):
        result = evidence.solve(first, problems.problem(log_likelihood, ndtri, unknowns), method)
        sound = (result.status == evidence.Status.OK) | (
            result.status == evidence.Status.UNSHARPENED
        )
        figures = result.effective_size, result.log_evidence, result.log_evidence_error
        return Found(result.resample(second, DRAWS)[None], sound, *figures)

    from jts.inference.samplers import markov, variational

    frame = markov.Frame(mean, root)
    if isinstance(method, Variational):
        tied = min(density.dimensions(0), FEW)
        found = variational.fit(
            first, log_likelihood, frame.scores(0 * starts[0]), tied, method.steps
        )
        scores = jax.vmap(found.gaussian.scores)(jax.random.normal(second, (DRAWS, unknowns)))
        return Found(scores[None], found.converged)
    if isinstance(method, NUTS):
        rugged = density.marked(Landscape.RUGGED, Landscape.SWITCH)
        run = markov.nuts(key, log_likelihood, frame, starts, rugged, method)
    else:
        assert isinstance(method, Metropolis)
        run = markov.metropolis(key, log_likelihood, frame, starts, method)
    return Found(run.scores, divergent=run.divergent)
