"""The candidate bank: importance sampling over a model's parameters, with a lane for each one.

Where series teach each other, all weigh the same candidates, and the table of their scores gives
the pooled prior. Where the bank refines, each series then draws more of its own, as it needs.
"""

import dataclasses
import functools
import math
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax.scipy.special import logsumexp
from jaxtyping import Array, Float, PRNGKeyArray

from jts.data.panel import Panel
from jts.inference import coefficients, filtering, importance
from jts.inference import population as populations
from jts.inference.coefficients import Beliefs
from jts.inference.filtering import Filtered, Worth
from jts.inference.importance import Effort, effective_size, normalised
from jts.inference.lowering import Problem
from jts.inference.population import Population, Series, Weights
from jts.inference.space import TRANSFORM, Space
from jts.inference.tables import Table, gathered
from jts.kernels import devices
from jts.kernels.batching import power_of_two, take
from jts.kernels.lanes import WINDOW, Lanes, overall_scale
from jts.kernels.precision import is_traced
from jts.kernels.resampling import resampled

# A pilot sample breeds the candidates: up to this many series, or as many as have this many steps.
PILOT, PILOT_STEPS = 128, 2**16
# Where this share of a series' score is the table's, half of those steps do as well.
AGREEING = 0.5
# It is filtered over this many times the bank's memory, and at least this many steps.
MEMORIES, SHORTEST_TAIL = 4, 1024
# This many series learn the pooled prior, and the rest take it from them.
LENDERS = 2048
# A series is refined until its weights are worth this many candidates, for up to so many rounds.
WANTED, ROUND, MOST_ROUNDS = 100, 64, 64
# The draws of the parameters that a refined series keeps for its summaries.
DRAWS = 256
ALL_STEPS = 2**30
# In a table of more series than this, each keeps only a few candidates, which saves most memory.
CROWD, FEW_KEPT = 2**14, 8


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
    larger: Found | None = None,
) -> Found:
    """That of a `larger` table supplies the candidates, the pooled prior and how many to keep."""
    known = larger.population if larger else None
    bank, rows = problem.bank, np.arange(len(table))
    pools, refines = (
        math.isfinite(bank.pooling),
        bank.refine and set(problem.space.priors) - {TRANSFORM},
    )
    if refines and not pools:
        return _refined(key, problem, table, measured, None)
    population, worth = known or devices.run(populations.first, key, problem=problem), None
    if pools and not known:
        population, worth = _searched(key, problem, table, measured, population)
    if len(population.scores) == problem.kept and not (refines or worth):
        kept = FEW_KEPT if pools and not bank.kept and len(rows) > CROWD else problem.kept
        kept = larger.particles.log_weights.shape[1] if larger else kept
        return _filtered_once(problem, table, measured, population, pools and not known, kept)
    worth = worth or _weighed(problem, table, measured, population.values, rows, ALL_STEPS)
    parts: list[Weights] = []
    for own in _slabs(rows):
        learn = pools and not (known or parts)
        part, population = _pooled(problem, population, take(worth, own), table, own, learn)
        parts.append(part)
    weights = jax.tree.map(_joined, *parts)
    if refines:
        return _refined(key, problem, table, measured, population)
    particles = _settled(problem, table, measured, population.values[weights.picks], rows)
    particles = particles._replace(log_weights=weights.log_weights)
    return Found(particles, None, weights.log_evidence, weights.effective_size, population)


def continued(problem: Problem, _: Any, row: Panel, old: Particles) -> tuple[Particles, Array]:
    """With the steps of `row` taken in. And the log predictive probability of its values."""
    state = old.filtered.state
    state = state._replace(errors=jnp.broadcast_to(state.errors, (WINDOW, len(old.log_weights))))
    new = _particles(
        problem, *filtering.continued(problem, old.filtered._replace(state=state), row)
    )
    before, after = (
        (each.log_likelihood, each.score(problem.bank)) for each in (old.worth, new.worth)
    )
    gains = [jnp.where(b > -jnp.inf, a - b, -jnp.inf) for a, b in zip(after, before, strict=True)]
    # The evidence goes by the plain likelihood, whatever tempers the weights.
    plain = jnp.where(before[0] > -jnp.inf, old.log_weights - before[1] + before[0], -jnp.inf)
    log_probability = logsumexp(plain + gains[0]) - logsumexp(plain)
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
        return Beliefs(np.zeros((count, columns)), np.zeros((count, columns)))
    inputs = _rounded(
        (*particles.effects, particles.log_weights, np.arange(count) < LENDERS), count
    )
    return take(devices.run(_beliefs, *inputs), slice(count))


def _searched(
    key: PRNGKeyArray, problem: Problem, table: Table, measured: tuple, population: Population
) -> tuple[Population, Worth | None]:
    """With the pilot's children. A table larger than its pilot gets only a sample of them."""
    bank, scores = problem.bank, population.scores
    tail = int(min(max(MEMORIES * bank.memory, SHORTEST_TAIL), ALL_STEPS))
    room = PILOT_STEPS // (1 + (bank.agreement >= AGREEING)) // min(table.steps, tail)
    rows = np.arange(min(len(table), PILOT, max(room, 4)))
    whole = len(rows) == len(table) and table.steps <= tail
    if (whole and not bank.generations) or len(scores) < problem.kept:
        return population, None
    worth = _weighed(problem, table, measured, population.values, rows, tail)
    size, pools = len(scores) + bank.generations * populations.BROOD, table.pools[rows]
    for generation in range(bank.generations + 1):
        # Every generation has one shape, and so one program.
        more = size - len(scores)
        lanes = worth.by_lane(functools.partial(_padded, more=more, axis=-1, value=-np.inf))
        inputs = _padded(scores, more, 0), len(scores), _series(lanes, pools)
        children, population, part = devices.run(
            populations.advanced, key, *inputs, problem=problem, pools=_count(pools)
        )
        if generation < bank.generations:
            later = _weighed(problem, table, measured, children.values, rows, tail)
            scores = _joined(scores, children.scores)
            worth = worth.by_lane(functools.partial(_joined, axis=-1), later)
    return (population, worth) if whole else (part, None)


def _weighed(
    problem: Problem, table: Table, measured: tuple, values: Array, rows: np.ndarray, tail: int
) -> Worth:
    """Every candidate's worth over the `tail` of each of `rows`, by the program that keeps some."""
    turns = np.resize(np.arange(len(values)), (-(-len(values) // problem.kept), problem.kept))
    own, items = values[np.tile(turns, (len(rows), 1))], np.repeat(rows, len(turns))
    each = take(measured, items), own, np.full(len(items), tail, np.int32)
    worth = table.map(_settle, problem, items, *each, keep=lambda found: found.worth)

    def joined(leaf: Any) -> Any:
        blocks = leaf.reshape(len(rows), len(turns), *leaf.shape[1:])
        return _joined(*(blocks[:, turn] for turn in range(len(turns))), axis=-1)[
            ..., : len(values)
        ]

    return Worth(*map(joined, worth[:3]), *take(worth[3:], slice(None, None, len(turns))))


def _slabs(rows: np.ndarray) -> list[np.ndarray]:
    """The lenders, and then as many at a time."""
    return np.split(rows, range(LENDERS, len(rows), LENDERS))


def _filtered_once(
    problem: Problem, table: Table, measured: tuple, population: Population, learn: bool, kept: int
) -> Found:
    """Where the candidates are as few as are filtered at a time. Each series keeps `kept`."""

    def each(rows: np.ndarray) -> tuple[np.ndarray, tuple]:
        nonlocal population
        values = _repeated(population.values, len(rows))
        particles = _settled(problem, table, measured, values, rows)
        weights, population = _pooled(
            problem, population, particles.worth, table, rows, learn and not rows[0]
        )
        particles = particles._replace(log_weights=weights.log_weights)
        if kept < problem.kept:
            fewer = devices.run(_thinned, _rounded(particles, min(len(table), LENDERS)), count=kept)
            particles = take(fewer, slice(len(rows)))
        return rows, (particles, *weights[2:])

    slabs = map(each, _slabs(np.arange(len(table))))
    whole = is_traced(measured)
    found = (
        jax.tree.map(_joined, *(own for _, own in slabs)) if whole else gathered(slabs, len(table))
    )
    return Found(found[0], None, found[1], found[2], population)


def _thinned(particles: Particles, count: int) -> Particles:
    def one(old: Particles) -> Particles:
        picks, chances = importance.thinned(weights := normalised(old.log_weights), count)
        worth = old.worth.by_lane(lambda leaf: leaf[..., picks])
        logs = jnp.log(weights[picks] / (chances + 1e-30))
        effects = jax.tree.map(lambda leaf: leaf[..., picks], old.effects)
        return Particles(filtering.with_lanes(old.filtered, picks), worth, logs, effects)

    return jax.lax.map(one, particles)


def _pooled(
    problem: Problem,
    population: Population,
    worth: Worth,
    table: Table,
    rows: np.ndarray,
    learn: bool,
) -> tuple[Weights, Population]:
    inputs = population, _series(worth, table.pools[rows], min(len(table), LENDERS))
    if learn:
        found, population = devices.run(
            populations.learned, *inputs, problem=problem, pools=_count(table.pools)
        )
    else:
        found = devices.run(populations.informed, *inputs, problem=problem)
    return take(found, slice(len(rows))), population


def _refined(
    key: PRNGKeyArray,
    problem: Problem,
    table: Table,
    measured: tuple,
    population: Population | None,
) -> Found:
    rows, common = np.arange(len(table)), (key, population)
    values, log_weights, draws, evidence, size = table.map(
        _refine, problem, rows, measured, common=common
    )
    particles = _settled(problem, table, measured, values, rows)
    return Found(particles._replace(log_weights=log_weights), draws, evidence, size, population)


def _settled(
    problem: Problem, table: Table, measured: tuple, values: Array, rows: np.ndarray
) -> Particles:
    tails = np.full(len(rows), ALL_STEPS, np.int32)
    return table.map(_settle, problem, rows, take(measured, rows), values, tails)


def _settle(
    problem: Problem, _: Any, row: Panel, measured: tuple, values: Array, tail: Array
) -> Particles:
    skipped = jnp.arange(len(row.values)) < row.lengths - tail
    # A series that has fallen silent is judged by all its values.
    skipped &= jnp.sum(~skipped & ~jnp.isnan(row.values)) > tail // MEMORIES
    row = dataclasses.replace(row, values=jnp.where(skipped, jnp.nan, row.values))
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
            log_prior, votes, totals = (part[..., nearest] for part in population[2:5])
            own = Population(scores, scores, log_prior, votes, totals, population.counts)
            score = populations.lent(problem, own, score, row.pools)
        return jnp.stack([overall_scale(lanes.scale_prior, found.state), exact, score], axis=1)

    first = -(-bank.candidates // ROUND)
    wanted = jnp.where(row.lengths > 0, max(WANTED, bank.kept or 0), 0)
    effort = Effort(first, MOST_ROUNDS, ROUND, wanted).suited(len(space.priors), space.rugged)
    found = importance.adapted(key, weigh, len(space.priors), effort, width=3)
    weights = normalised(found.log_weights)
    drawn = resampled(weights, DRAWS)
    draws = space.values(found.scores[drawn]), found.logs[drawn, 0]
    picks, chances = importance.thinned(weights, problem.kept)
    log_evidence = logsumexp(found.log_prior + found.logs[:, 1])
    values = space.values(found.scores[picks])
    return values, jnp.log(weights[picks] / chances), draws, log_evidence, effective_size(weights)


def _beliefs(means: Array, variances: Array, log_weights: Array, lends: Array) -> Beliefs:
    weights = normalised(log_weights)[:, None]
    means, variances = (jnp.where(weights > 0, part, 0) for part in (means, variances))
    centres = jnp.sum(weights * means, axis=2)
    spreads = jnp.sum(weights * (variances + (means - centres[..., None]) ** 2), axis=2)
    return coefficients.pooled(centres, spreads, lends & (weights.sum(axis=(1, 2)) > 0))


def _series(worth: Worth, pools: Any, size: int = 0) -> Series:
    return _rounded(Series(worth, pools, np.ones(len(pools), bool)), size or len(pools))


def _count(pools: Any) -> int:
    return len(pools) if is_traced(pools) else int(pools.max()) + 1


def _rounded(tree: Any, size: int) -> Any:
    """Padded to one of a few numbers of series, since each compiles."""
    size = max(power_of_two(size), PILOT)
    return jax.tree.map(lambda leaf: _padded(leaf, size - len(leaf), 0), tree)


def _padded(array: Any, more: int, axis: int, value: Any = 0) -> Any:
    widths = [(0, more * (other == axis % array.ndim)) for other in range(array.ndim)]
    return array.__array_namespace__().pad(array, widths, constant_values=value)


def _joined(*parts: Any, axis: int = 0) -> Any:
    return parts[0].__array_namespace__().concatenate(parts, axis)


def _repeated(array: Any, count: int) -> Any:
    return array.__array_namespace__().broadcast_to(array, (count, *array.shape))
