"""`Posterior`, the result of every method, and the functions that make it and read it.

It takes one of three forms. The bank leaves weighted particles with their states. Samplers
leave draws of all the scores. Conjugate updates of a shared model leave a factor for each term.
"""

import functools
from collections.abc import Iterator
from typing import Any

import equinox as eqx
import numpy as np
from jaxtyping import Float, PRNGKeyArray

from jts.data.panel import Panel
from jts.inference import bank, decomposition, filtering, forecasting, methods, sampled, sampling
from jts.inference.coefficients import Beliefs
from jts.inference.density import Data, Density
from jts.inference.forecasting import Past
from jts.inference.lowering import Problem
from jts.inference.methods import Method
from jts.inference.sampling import Draws
from jts.inference.settings import Conjugate
from jts.inference.shared import joint, sweeps
from jts.inference.shared.factors import Factors
from jts.inference.shared.groups import Groups
from jts.inference.space import Space
from jts.inference.tables import Table
from jts.kernels import devices, paths
from jts.kernels.batching import take
from jts.kernels.lanes import WINDOW

# Each item is some positions among the rows that were asked for, and their results.
Stream = Iterator[tuple[np.ndarray, Any]]


class Posterior(eqx.Module):
    """What is known of a model's parameters and states, for each series of a panel."""

    method: Method = eqx.field(static=True)
    # Of the bank's filter.
    found: bank.Found | None = None
    beliefs: Beliefs | None = None
    # Of the other methods. A shared model has one set of draws, and each series its places in them.
    measured: tuple | None = None
    draws: Draws | None = None
    places: joint.Places | None = None
    sizes: Data | None = None
    factors: sweeps.State | None = None
    history: Panel | None = None  # kept by `jts.core`, which is not given it again

    @property
    def log_evidence(self) -> Float[Any, " series"]:
        """The log marginal likelihood in the data's units, or NaN where the method gives none."""
        if self.found:
            return self.found.log_evidence
        unknown = self.measures.origin * np.nan
        return self.draws.log_evidence if self.draws and not self.places else unknown

    @property
    def measures(self) -> Any:
        return self.found.particles.filtered.measures if self.found else self.measured[0]  # type: ignore[index]

    def take(self, rows: Any) -> "Posterior":
        """Of those series alone, in a model that shares nothing."""
        found = self.found and take(self.found._replace(population=None), rows)._replace(
            population=self.found.population
        )
        own = take((self.beliefs, self.measured, self.draws), rows)
        return Posterior(self.method, found, *own)


def fit(
    key: PRNGKeyArray, space: Space, method: Method, table: Table, groups: Groups | None = None
) -> Posterior:
    """`groups` are what a shared model shares by."""
    filtered = methods.is_filtered(space, method)
    space = space if filtered else Density.of(space).space
    measured = table.measured(functools.partial(filtering.measured, space))
    if filtered:
        return of_particles(
            space, method, bank.fit(key, Problem.of(space, method, measured[0]), table, measured)
        )
    density, rows, table = Density.of(space), np.arange(len(table)), table.singly()
    if not space.shared:
        sampling.require_room(len(rows), density.dimensions(table.steps), method)
        draws = table.map(sampling.sample, (density, method), rows, measured, common=key)
        return Posterior(method, measured=measured, draws=draws)
    assert groups
    data, measured = joint.data_of(space, table, measured)
    sizes = take(data.sizes, 0) if space.own_units else data.sizes
    if isinstance(method, Conjugate):
        factors = sweeps.fit(density, data, groups, method)
        return Posterior(method, measured=measured, sizes=sizes, factors=factors)
    draws, places = sampling.jointly(key, density, data, groups, method)
    return Posterior(method, measured=measured, draws=draws, places=places, sizes=sizes)


def of_particles(space: Space, method: Method, found: bank.Found) -> Posterior:
    return Posterior(method, found, bank.beliefs(space, found.particles))


def continued(space: Space, posterior: Posterior, table: Table, rows: np.ndarray) -> bank.Found:
    """The bank's particles of `rows`, with the steps of `table` taken in."""
    old = posterior.take(rows).found
    assert old
    particles, gain = table.map(bank.continued, _problem(space, posterior), rows, old.particles)
    return bank.reweighed(old, particles, gain)


def errors(space: Space, posterior: Posterior, table: Table) -> Float[Any, "series window"]:
    """The latest standardised errors, which tell how series move together; zero where unknown."""
    if posterior.found:
        state = posterior.found.particles.filtered.state
        return forecasting.latest_errors(state.errors, state.age)
    scores = past(space, posterior, table).scores
    xp, places = scores.__array_namespace__(), table.lengths[:, None] + np.arange(-WINDOW, 0)[None]
    return xp.nan_to_num(xp.take_along_axis(scores, places.clip(0), axis=1)) * (places >= 0)


def sample(
    key: PRNGKeyArray,
    space: Space,
    posterior: Posterior,
    table: Table,
    rows: np.ndarray,
    shape: tuple[int, int],
    loadings: Float[Any, "series window"] | None,
    keep: Any = None,
) -> Stream:
    """Paths of the `shape` horizon × draws. `keep` is applied to each series' on its device.

    `table` holds the horizon: alone for the bank's filter, and otherwise after the history.
    """
    if found := posterior.found:
        count = forecasting.path_count(found.particles.log_weights.shape[1], shape[1])
        noise = devices.run(
            paths.Noise.of,
            key,
            horizon=shape[0],
            paths=count,
            window=WINDOW * (loadings is not None),
        )
        loadings = np.zeros((len(table), 0), np.float32) if loadings is None else loadings
        each, static = (
            (found.particles, posterior.beliefs, loadings),
            (_problem(space, posterior), shape[1], keep),
        )
        return table.stream(
            forecasting.sample, static, rows, *_lazily(each, rows), common=(key, noise)
        )
    if posterior.factors:
        return _factors(space, posterior, table).sample(key, rows, *shape)
    return _drawn(
        sampled.sample, (Density.of(space), *shape), key, posterior, table, rows, loadings
    )


def completed(
    key: PRNGKeyArray, space: Space, posterior: Posterior, table: Table, shape: tuple[int, int]
) -> Stream:
    """Steps × draws of each series' values, from samplers. The arguments are as in `sample`."""
    static = Density.of(space), *shape
    return _drawn(sampled.completed, static, key, posterior, table, np.arange(len(table)))


def past(space: Space, posterior: Posterior, table: Table) -> Past:
    """Each value's prediction and its error, for all series."""
    rows = np.arange(len(table))
    if posterior.found:
        return table.padded(
            table.stream(
                forecasting.past, _problem(space, posterior), rows, posterior.found.particles
            )
        )
    if posterior.factors:
        return _factors(space, posterior, table).past()
    return table.padded(_drawn(sampled.past, Density.of(space), None, posterior, table, rows))


def parameters(
    key: PRNGKeyArray, space: Space, posterior: Posterior, table: Table, rows: np.ndarray
) -> Stream:
    """For each series, each parameter's draws by chain."""
    if found := posterior.found:
        each = _lazily((found.particles, found.draws), rows)
        return table.stream(
            forecasting.parameters, _problem(space, posterior), rows, *each, common=key
        )
    if posterior.factors:
        return _one_by_one(map(_factors(space, posterior, table).parameters, rows))
    return _drawn(sampled.parameters, Density.of(space), key, posterior, table, rows)


def pointwise(
    key: PRNGKeyArray, space: Space, posterior: Posterior, table: Table, rows: np.ndarray
) -> Stream:
    """For each series, draws × steps of its values' log densities. The draws are `parameters`'."""
    if found := posterior.found:
        each, problem = _lazily((found.particles, found.draws), rows), _problem(space, posterior)
        return table.singly().stream(forecasting.pointwise, problem, rows, *each, common=key)
    if posterior.factors:
        return _one_by_one(_factors(space, posterior, table).pointwise(key, rows))
    return _drawn(sampled.pointwise, Density.of(space), key, posterior, table, rows)


def parts(
    key: PRNGKeyArray,
    space: Space,
    posterior: Posterior,
    table: Table,
    rows: np.ndarray,
    count: int,
    labels: tuple[str, ...],
    horizon: int = 0,
) -> Stream:
    """For each series, `count` draws of its `decomposition.Parts`. `labels` name the columns.

    `table` runs on over the `horizon`.
    """
    if found := posterior.found:
        static = _problem(space, posterior), count, labels
        return table.singly().stream(
            decomposition.parts, static, rows, *_lazily((found.particles,), rows), common=key
        )
    if posterior.factors:
        return _one_by_one(
            _factors(space, posterior, table, horizon).parts(key, rows, count, labels)
        )
    return _drawn(
        sampled.parts, (Density.of(space), count, labels, horizon), key, posterior, table, rows
    )


def effects(
    key: PRNGKeyArray, space: Space, posterior: Posterior, table: Table, count: int
) -> Stream:
    """About `count` draws of each column's effect, as a share of each series' usual value."""
    rows = np.arange(len(table))
    if found := posterior.found:
        static = _problem(space, posterior), count
        return table.stream(
            forecasting.effects, static, rows, found.particles, posterior.beliefs, common=key
        )
    if posterior.factors:
        return _one_by_one(_factors(space, posterior, table).effects(key, count))
    return _drawn(sampled.effects, (Density.of(space), count), key, posterior, table, rows)


def _problem(space: Space, posterior: Posterior) -> Problem:
    return Problem.of(space, posterior.method, posterior.measures)


def _factors(space: Space, posterior: Posterior, table: Table, horizon: int = 0) -> Factors:
    assert posterior.sizes and posterior.factors and posterior.measured
    density = Density.of(space)
    every = joint.each(density.space, table, posterior.measured)
    data = posterior.sizes._replace(y=every.y, clock=every.clock[0], columns=every.columns)
    return Factors(density, data, posterior.factors, posterior.measured, horizon)


def _lazily(each: tuple, rows: np.ndarray) -> tuple:
    """Without a copy where the rows are all."""
    whole = len(rows) == len(each[0].log_weights) and (rows == np.arange(len(rows))).all()
    return each if whole else take(each, rows)


def _drawn(
    function: Any,
    static: Any,
    key: Any,
    posterior: Posterior,
    table: Table,
    rows: np.ndarray,
    loadings: Any = None,
) -> Stream:
    assert posterior.draws and posterior.measured
    draws, places = posterior.draws, posterior.places
    sigmas = (
        np.broadcast_to(draws.sigmas, (len(table), *draws.sigmas.shape)) if places else draws.sigmas
    )
    own = sampled.Own(posterior.measured, places or draws.scores, sigmas, loadings, draws.lead)
    common = sampled.Common(key, posterior.sizes, draws.scores if places else None)
    return table.singly().stream(function, static, rows, take(own, rows), common=common)


def _one_by_one(results: Iterator) -> Stream:
    return ((np.array([place]), take(found, None)) for place, found in enumerate(results))
