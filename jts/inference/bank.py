"""The candidate bank: importance sampling over a model's parameters, with a lane for each candidate.

Where series teach each other, all weigh the same candidates, and the table of their scores gives
the pooled prior. Where the bank refines, each series then draws more of its own, as it needs.
"""

import math
import os
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax.scipy.special import logsumexp, ndtri
from jaxtyping import Array, Float, PRNGKeyArray

from jts.data.panel import Panel
from jts.inference import coefficients, filtering, importance
from jts.inference.coefficients import Beliefs
from jts.inference.filtering import Filtered, Worth
from jts.inference.importance import Effort, effective_size, normalised
from jts.inference.lowering import Problem
from jts.inference.space import TRANSFORM, Space
from jts.inference.tables import Table
from jts.kernels import devices
from jts.kernels.batching import power_of_two, take
from jts.kernels.lanes import WINDOW, Lanes, overall_scale
from jts.kernels.precision import is_traced

O = dict(PILOT=128, WIDE=32, RES=0.25)
O.update(eval("dict(%s)" % os.environ.get("OB", "")))
# The candidates that are filtered at once, and that a series keeps unless it is told otherwise.
LANES = 32
# In a larger table, this many series weigh the whole bank, and choose the part that all will.
PILOT, THINNED = O["PILOT"], O["WIDE"]
# The share of that part which follows the prior, for series unlike those.
RESERVE = O["RES"]
# Parents are among about this many of the best, and a child is so correlated with them.
PARENTS, HEREDITY = 5.0, 0.9
# This many series learn the pooled prior, and the rest take it from them.
LENDERS, POOLING_ROUNDS = 2048, 8
# A series is refined until its weights are worth this many candidates, for up to so many rounds.
WANTED, ROUND, MOST_ROUNDS = 100, 64, 64
# The draws of the parameters that a refined series keeps for its summaries.
DRAWS = 256


class Population(NamedTuple):
    """The candidates that a table's series share, and what each pool has learned of them."""

    scores: Float[Array, "candidates k"]
    log_prior: Float[Array, " candidates"]  # the log of the prior mass that each stands for
    votes: Float[Array, "pools candidates"]  # the sum of the series' weights
    totals: Float[Array, "pools candidates"]  # the sum of their scores, each from its best
    counts: Float[Array, " pools"]


class Particles(NamedTuple):
    """One series' kept candidates, and where they stand. Stacked, they have an axis of series."""

    filtered: Filtered
    worth: Worth
    log_weights: Float[Array, " lanes"]
    effects: tuple[Float[Array, "columns lanes"], Array]  # as in `Columns.marginals`


class Found(NamedTuple):
    particles: Particles
    # More parameters, of equal weight, and the squared overall scale under each.
    draws: tuple[Float[Array, "series draws k"], Float[Array, "series draws"]] | None
    log_evidence: Float[Array, " series"]
    effective_size: Float[Array, " series"]
    population: Population | None


def fit(
    key: PRNGKeyArray,
    problem: Problem,
    table: Table,
    measured: tuple,
    known: Population | None = None,
) -> Found:
    """A `known` population, of a larger table, supplies the candidates and the pooled prior."""
    bank, space, rows = problem.bank, problem.space, np.arange(len(table))
    kept, refines = bank.kept or LANES, bank.refine and set(space.priors) - {TRANSFORM}
    if refines and math.isinf(bank.pooling):
        return _refined(key, problem, table, measured, None)
    population = known or devices.run(_first, key, problem=problem)
    worth, large = None, len(table) > PILOT
    if not known and math.isfinite(bank.pooling) and (bank.generations or large):
        worth = _weighed(problem, table, measured, population, rows[:PILOT])
        for generation in range(bank.generations):
            weights, _ = _pooled(problem, population, worth, table.pools[:PILOT], known=False)
            children = devices.run(
                _bred,
                jax.random.fold_in(key, generation),
                population.scores,
                weights.log_weights,
            )
            more = _weighed(
                problem, table, measured, population._replace(scores=children), rows[:PILOT]
            )
            worth = Worth(
                *(_joined(a, b, axis=-1) for a, b in zip(worth[:3], more[:3], strict=True)),
                *worth[3:],
            )
            scores = _joined(population.scores, children)
            population = devices.run(_unpooled, scores, np.full(len(scores), -np.log(len(scores))))
        if large:
            weights, _ = _pooled(problem, population, worth, table.pools[:PILOT], known=False)
            population, worth = (
                devices.run(_thinned, population, weights.log_weights, count=THINNED),
                None,
            )
    if once := len(population.scores) == kept and not refines:
        values = devices.run(_values, population.scores, problem=problem)
        particles = table.map(_settle, problem, rows, measured, _repeated(values, len(rows)))
    worth = (
        particles.worth if once else worth or _weighed(problem, table, measured, population, rows)
    )
    weights, population = _pooled(problem, population, worth, table.pools, bool(known))
    if refines:
        return _refined(key, problem, table, measured, population)
    log_weights = weights.log_weights
    if not once:
        values, log_weights = _in_parts(_kept, (log_weights,), population.scores, problem=problem)
        particles = table.map(_settle, problem, rows, measured, values)
    return Found(particles._replace(log_weights=log_weights), None, *weights[1:], population)


def continued(problem: Problem, _: Any, row: Panel, old: Particles) -> tuple[Particles, Array]:
    """With the steps of `row` taken in. And the log probability of its values, given the earlier."""
    state = old.filtered.state
    state = state._replace(errors=jnp.broadcast_to(state.errors, (WINDOW, len(old.log_weights))))
    new = _particles(
        problem, *filtering.continued(problem, old.filtered._replace(state=state), row)
    )
    before, after = (
        (each.log_likelihood, each.score(problem.bank)) for each in (old.worth, new.worth)
    )
    gains = [jnp.where(b > -jnp.inf, a - b, -jnp.inf) for a, b in zip(after, before, strict=True)]
    log_probability = logsumexp(old.log_weights + gains[0]) - logsumexp(old.log_weights)
    return new._replace(log_weights=old.log_weights + gains[1]), log_probability


def reweighed(old: Found, particles: Particles, gain: Float[Array, " series"]) -> Found:
    """`old` with particles that have been `continued`."""
    before, after = (
        effective_size(normalised(each.log_weights)) for each in (old.particles, particles)
    )
    size = old.effective_size * after / (before + 1e-30)
    return Found(particles, old.draws, old.log_evidence + gain, size, old.population)


def beliefs(space: Space, particles: Particles) -> Beliefs:
    """What the table's other series say of each one's pooled coefficients."""
    (count, columns, _), pools = particles.effects[0].shape, space.columns
    if count <= coefficients.FEWEST_LENDERS or not any(column.pooled for column in pools):
        return Beliefs(np.zeros((count, columns)), np.zeros((count, columns)))  # type: ignore[arg-type]
    inputs = _padded((*particles.effects, particles.log_weights, np.arange(count) < LENDERS))
    return take(devices.run(_beliefs, *inputs), slice(count))


class _Weights(NamedTuple):
    log_weights: Float[Array, "series candidates"]
    log_evidence: Float[Array, " series"]
    effective_size: Float[Array, " series"]


def _weighed(
    problem: Problem, table: Table, measured: tuple, population: Population, rows: np.ndarray
) -> Worth:
    """Every candidate's worth for each of `rows`, through the program that settles the kept ones."""
    lanes, count = problem.bank.kept or LANES, len(population.scores)
    turns = np.resize(np.arange(count), (-(-count // lanes), lanes))
    values = devices.run(_values, population.scores, problem=problem)[turns]
    own = values[np.tile(np.arange(len(turns)), len(rows))]
    items = np.repeat(rows, len(turns))
    worth = table.map(
        _settle, problem, items, take(measured, items), own, keep=lambda found: found.worth
    )

    def joined(leaf: Any) -> Any:
        blocks = leaf.reshape(len(rows), len(turns), *leaf.shape[1:])
        return _joined(*(blocks[:, turn] for turn in range(len(turns))), axis=-1)[..., :count]

    return Worth(*map(joined, worth[:3]), *take(worth[3:], slice(None, None, len(turns))))


def _pooled(
    problem: Problem, population: Population, worth: Worth, pools: Any, known: bool
) -> tuple[_Weights, Population]:
    if known or math.isinf(problem.bank.pooling):
        return _in_parts(_informed, (worth, pools), population, problem=problem), population
    count, kinds = (
        min(len(pools), LENDERS),
        len(pools) if is_traced(pools) else int(pools.max()) + 1,
    )
    inputs = _padded((*take((worth, pools), slice(count)), np.ones(count, bool)))
    first, population = devices.run(_learned, population, *inputs, problem=problem, count=kinds)
    if len(pools) == count:
        return take(first, slice(count)), population
    rest = _in_parts(
        _informed, take((worth, pools), slice(count, None)), population, problem=problem
    )
    return jax.tree.map(_joined, first, rest), population


def _refined(
    key: PRNGKeyArray,
    problem: Problem,
    table: Table,
    measured: tuple,
    population: Population | None,
) -> Found:
    rows = np.arange(len(table))
    values, log_weights, *found = table.map(
        _refine, problem, rows, measured, common=(key, population)
    )
    particles = table.map(_settle, problem, rows, measured, values)
    return Found(particles._replace(log_weights=log_weights), *found, population)


def _settle(problem: Problem, _: Any, row: Panel, measured: tuple, values: Array) -> Particles:
    return _particles(problem, *filtering.filtered(problem, values, row, measured)[:2])


def _particles(problem: Problem, found: Filtered, lanes: Lanes) -> Particles:
    worth = filtering.worth(problem, lanes, found)
    effects = filtering.columns_of(problem, lanes, found).marginals(found.state.moments)
    # One series' errors tell how it moves with others nearly as well under any of its lanes.
    errors = jnp.nan_to_num(found.state.errors).clip(-4, 4).mean(axis=1, keepdims=True)
    found = found._replace(state=found.state._replace(errors=errors))
    return Particles(found, worth, jnp.zeros_like(worth.log_likelihood), effects)


def _refine(problem: Problem, common: tuple, row: Panel, measured: tuple) -> tuple:
    (key, population), space, bank = common, problem.space, problem.bank
    key = jax.random.fold_in(key, row.streams)

    def weigh(scores: Array) -> Array:
        found, lanes, _ = filtering.filtered(problem, space.values(scores), row, measured)
        worth = filtering.worth(problem, lanes, found)
        exact, score = worth.log_likelihood, worth.score(bank)
        if population:
            # A candidate of its own takes the pooled prior of the nearest that all series weighed.
            distances = jnp.sum((scores[:, None] - population.scores[None]) ** 2, axis=2)
            nearest = distances.argmin(axis=1)
            own = Population(
                None, *(part[..., nearest] for part in population[1:4]), population.counts
            )
            score = _lent(problem, own, score, row.pools)
        return jnp.stack([overall_scale(lanes.scale_prior, found.state), exact, score], axis=1)

    first = -(-bank.candidates // ROUND)
    wanted = jnp.where(row.lengths > 0, max(WANTED, bank.kept or 0), 0)
    effort = Effort(first, MOST_ROUNDS, ROUND, wanted).suited(len(space.priors), space.rugged)
    found = importance.adapted(key, weigh, len(space.priors), effort, width=3)
    weights = normalised(found.log_weights)
    drawn = importance.resampled(weights, DRAWS)
    draws = space.values(found.scores[drawn]), found.logs[drawn, 0]
    picks, chances = importance.thinned(weights, bank.kept or LANES)
    log_evidence = logsumexp(found.log_prior + found.logs[:, 1])
    values = space.values(found.scores[picks])
    return values, jnp.log(weights[picks] / chances), draws, log_evidence, effective_size(weights)


def _first(key: PRNGKeyArray, problem: Problem) -> Population:
    space, count = problem.space, problem.bank.candidates
    if set(space.priors) - {TRANSFORM}:
        scores = importance.candidates(key, count, len(space.priors))
    else:
        # Six even lots give each of two or three transforms exactly its share.
        scores = ndtri((jnp.arange(6.0) + 0.5) / 6)[:, None][:, : len(space.priors)]
    return _unpooled(scores, jnp.full(len(scores), -np.log(len(scores))))


def _values(scores: Array, problem: Problem) -> Array:
    return problem.space.values(scores)


def _bred(key: PRNGKeyArray, scores: Array, log_weights: Array) -> Array:
    """Each child mixes two of one series' best candidates, and takes a step that keeps the prior."""
    keys = jax.random.split(key, 4)
    own = log_weights[
        jax.random.permutation(keys[3], len(log_weights))[np.arange(LANES) % len(log_weights)]
    ]
    ranks = jnp.sum(own[:, :, None] < own[:, None], axis=2)
    first, second = scores[jax.random.categorical(keys[0], -ranks / PARENTS, shape=(2, LANES))]
    mixed = jnp.where(jax.random.uniform(keys[1], first.shape) < 0.5, first, second)
    return HEREDITY * mixed + math.sqrt(1 - HEREDITY**2) * jax.random.normal(keys[2], first.shape)


def _thinned(population: Population, log_weights: Array, count: int) -> Population:
    demand = (1 - RESERVE) * normalised(log_weights).mean(axis=0) + RESERVE * jnp.exp(
        population.log_prior
    )
    picks, chances = importance.thinned(demand, count)
    return _unpooled(population.scores[picks], population.log_prior[picks] - jnp.log(chances))


def _unpooled(scores: Array, log_prior: Array) -> Population:
    blank = jnp.zeros((1, len(scores)))
    return Population(scores, log_prior, blank, blank, blank[:, 0])


def _learned(
    population: Population, worth: Worth, pools: Array, real: Array, problem: Problem, count: int
) -> tuple[_Weights, Population]:
    """Series draw their candidates from one unknown distribution, which has a Dirichlet prior.

    Each is weighed against the others' votes and not its own, which would only confirm it
    (collapsed variational Bayes, Asuncion et al. 2009).
    """
    scores = worth.score(problem.bank)
    real &= jnp.isfinite(scores).any(axis=1)
    members = (jnp.arange(count)[:, None] == pools[None]) * real[None] * 1.0
    relative = _from_best(scores) * real[:, None]
    population = population._replace(totals=members @ relative, counts=members.sum(axis=1))

    def vote(_: int, weights: Array) -> Array:
        others = population._replace(votes=members @ weights)
        return normalised(
            _lent(problem, others, scores, pools, weights) + population.log_prior[None]
        )

    weights = jax.lax.fori_loop(0, POOLING_ROUNDS, vote, jnp.zeros_like(scores, float))
    population = population._replace(votes=members @ weights)
    return _informed(population, worth, pools, problem, weights), population


def _informed(
    population: Population, worth: Worth, pools: Array, problem: Problem, own: Array | None = None
) -> _Weights:
    log_prior = population.log_prior[None]
    log_weights = _lent(problem, population, worth.score(problem.bank), pools, own) + log_prior
    log_evidence = logsumexp(worth.log_likelihood + log_prior, axis=1)
    return _Weights(log_weights, log_evidence, effective_size(normalised(log_weights)))


def _lent(
    problem: Problem, population: Population, scores: Array, pools: Array, own: Any = None
) -> Array:
    """The scores with what their pools say. `own` are the votes that these series gave."""
    bank, votes, counts = problem.bank, population.votes[pools], population.counts[pools][..., None]
    share = bank.agreement * counts / (counts + 3)
    scores = (1 - share) * scores + share * population.totals[pools] / jnp.maximum(counts, 1)
    others = jnp.maximum(votes - (0 if own is None else own), 0)
    return scores + jnp.log1p(
        others / (bank.pooling * jnp.exp(jnp.broadcast_to(population.log_prior, others.shape)))
    )


def _from_best(scores: Array) -> Array:
    """So that one series cannot veto a candidate, none is more than 30 behind."""
    return jnp.maximum(jnp.nan_to_num(scores - scores.max(axis=1, keepdims=True), nan=0), -30)


def _kept(scores: Array, log_weights: Array, problem: Problem) -> tuple[Array, Array]:
    def one(weights: Array) -> tuple[Array, Array]:
        picks, chances = importance.thinned(weights, problem.bank.kept or LANES)
        return picks, jnp.log(weights[picks] / (chances + 1e-30))

    picks, log_weights = jax.vmap(one)(normalised(log_weights))
    return problem.space.values(scores)[picks], log_weights


def _beliefs(means: Array, variances: Array, log_weights: Array, lends: Array) -> Beliefs:
    weights = normalised(log_weights)[:, None]
    means, variances = (jnp.where(weights > 0, part, 0) for part in (means, variances))
    centres = jnp.sum(weights * means, axis=2)
    spreads = jnp.sum(weights * (variances + (means - centres[..., None]) ** 2), axis=2)
    return coefficients.pooled(centres, spreads, lends & (weights.sum(axis=(1, 2)) > 0))


def _in_parts(function: Any, each: tuple, common: Any, **static: Any) -> Any:
    """`function(common, *each)`, for up to `LENDERS` series at a time."""
    count = len(jax.tree.leaves(each)[0])
    parts = [
        devices.run(
            function, common, *_padded(take(each, slice(at, at + LENDERS)), count), **static
        )
        for at in range(0, count, LENDERS)
    ]
    return take(jax.tree.map(_joined, *parts), slice(count))


def _padded(tree: Any, most: int | None = None) -> Any:
    """With zeros, to one of a few sizes, since each compiles."""
    count = len(jax.tree.leaves(tree)[0])
    size = max(power_of_two(max(count, min(most or 0, LENDERS))), PILOT)
    return jax.tree.map(
        lambda x: x.__array_namespace__().pad(x, [(0, size - count)] + [(0, 0)] * (x.ndim - 1)),
        tree,
    )


def _joined(*parts: Any, axis: int = 0) -> Any:
    return parts[0].__array_namespace__().concatenate(parts, axis)


def _repeated(array: Any, count: int) -> Any:
    return array.__array_namespace__().broadcast_to(array, (count, *array.shape))
