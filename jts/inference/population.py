"""The candidates that a table's series share: how they are bred, thinned and weighed together."""

import math
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax.scipy.special import logsumexp, ndtri
from jaxtyping import Array, Bool, Float, Int, PRNGKeyArray

from jts.inference import importance
from jts.inference.filtering import Worth
from jts.inference.importance import effective_size, normalised
from jts.inference.lowering import Problem
from jts.inference.space import TRANSFORM

# The candidates of a generation; and those that a large table is left with, unless it keeps more.
BROOD, THINNED = 64, 32
# The share of those that follows the prior, for series unlike the pilot's.
RESERVE = 0.25
# Parents are among about this many of the best, and a child is so correlated with them.
PARENTS, HEREDITY = 5.0, 0.9
VOTING_ROUNDS = 8
# So that one series cannot veto a candidate, none counts as further behind the best than this.
FURTHEST_BEHIND = 30


class Population(NamedTuple):
    """The candidates, and what each pool has learned of them."""

    scores: Float[Array, "candidates k"]
    values: Float[Array, "candidates k"]  # of the parameters
    log_prior: Float[Array, " candidates"]  # the log of the prior mass that each stands for
    votes: Float[Array, "pools candidates"]  # the sum of the series' weights
    totals: Float[Array, "pools candidates"]  # the sum of their scores, each from its best
    counts: Float[Array, " pools"]

    @staticmethod
    def of(scores: Array, log_prior: Array, problem: Problem) -> "Population":
        blank = jnp.zeros((1, len(scores)))
        return Population(
            scores, problem.space.values(scores), log_prior, blank, blank, blank[:, 0]
        )


class Series(NamedTuple):
    worth: Worth
    pools: Int[Array, " series"]
    real: Bool[Any, " series"]  # and not padding


class Weights(NamedTuple):
    picks: Int[Array, "series kept"]
    log_weights: Float[Array, "series kept"]
    log_evidence: Float[Array, " series"]
    effective_size: Float[Array, " series"]


def first(key: PRNGKeyArray, problem: Problem) -> Population:
    space, count = problem.space, problem.bank.candidates
    if set(space.priors) - {TRANSFORM}:
        scores = importance.candidates(key, count, len(space.priors))
    else:
        # Six even lots give each of two or three transforms exactly its share.
        scores = ndtri((jnp.arange(6.0) + 0.5) / 6)[:, None][:, : len(space.priors)]
    return Population.of(scores, jnp.full(len(scores), -np.log(len(scores))), problem)


def advanced(
    key: PRNGKeyArray, scores: Array, done: Array, series: Series, problem: Problem, pools: int
) -> tuple[Population, Population, Population]:
    """From the first `done` of these candidates: their children; themselves; and a part of them.

    Each child mixes two of one series' best candidates, and takes a step that keeps the prior.
    """
    log_prior = jnp.where(jnp.arange(len(scores)) < done, -jnp.log(1.0 * done), -jnp.inf)
    whole = Population.of(scores, log_prior, problem)
    log_weights, _ = _voted(whole, series, problem, pools)
    keys, count = jax.random.split(jax.random.fold_in(key, done), 4), series.real.sum()
    own = log_weights[(jnp.arange(BROOD) + done) % count]
    ranks = jnp.where(
        log_prior > -jnp.inf, jnp.sum(own[:, :, None] < own[:, None], axis=2), jnp.inf
    )
    parents = scores[jax.random.categorical(keys[0], -ranks / PARENTS, shape=(2, BROOD))]
    mixed = jnp.where(jax.random.uniform(keys[1], parents.shape[1:]) < 0.5, parents[0], parents[1])
    children = HEREDITY * mixed + math.sqrt(1 - HEREDITY**2) * jax.random.normal(
        keys[2], mixed.shape
    )

    demand = (1 - RESERVE) * series.real @ normalised(log_weights) / count + RESERVE * jnp.exp(
        log_prior
    )
    picks, chances = importance.thinned(demand, max(THINNED, problem.kept))
    part = Population.of(scores[picks], log_prior[picks] - jnp.log(chances), problem)
    return Population.of(children, children[:, 0], problem), whole, part


def learned(
    population: Population, series: Series, problem: Problem, pools: int
) -> tuple[Weights, Population]:
    log_weights, population = _voted(population, series, problem, pools)
    return _weights(population, series, log_weights, problem), population


def informed(population: Population, series: Series, problem: Problem) -> Weights:
    """Of series that did not vote."""
    scores = lent(problem, population, series.worth.score(problem.bank), series.pools)
    return _weights(population, series, scores + population.log_prior[None], problem)


def lent(
    problem: Problem, population: Population, scores: Array, pools: Array, own: Any = 0
) -> Array:
    """The scores with what their pools say. `own` are the votes that these series gave."""
    bank, votes, counts = problem.bank, population.votes[pools], population.counts[pools][..., None]
    share = bank.agreement * counts / (counts + 3)
    pooled = (1 - share) * scores + share * population.totals[pools] / jnp.maximum(counts, 1)
    mass = bank.pooling * jnp.exp(jnp.broadcast_to(population.log_prior, votes.shape)) + 1e-30
    return pooled + jnp.log1p(jnp.maximum(votes - own, 0) / mass)


def _voted(
    population: Population, series: Series, problem: Problem, count: int
) -> tuple[Array, Population]:
    """Series draw their candidates from one unknown distribution, which has a Dirichlet prior.

    Each is weighed against the others' votes and not its own, which would only confirm it
    (collapsed variational Bayes, Asuncion et al. 2009).
    """
    scores, pools = series.worth.score(problem.bank), series.pools
    real = series.real & jnp.isfinite(scores).any(axis=1)
    members = (jnp.arange(count)[:, None] == pools[None]) * real[None] * 1.0
    behind = jnp.nan_to_num(scores - scores.max(axis=1, keepdims=True)).clip(-FURTHEST_BEHIND)
    population = population._replace(totals=members @ behind, counts=members.sum(axis=1))

    def log_weights(weights: Array) -> Array:
        voted = population._replace(votes=members @ weights)
        return lent(problem, voted, scores, pools, weights) + population.log_prior[None]

    start = jnp.zeros_like(scores, float)
    weights = jax.lax.fori_loop(
        0, VOTING_ROUNDS, lambda _, now: normalised(log_weights(now)), start
    )
    return log_weights(weights), population._replace(votes=members @ weights)


def _weights(
    population: Population, series: Series, log_weights: Array, problem: Problem
) -> Weights:
    log_evidence = logsumexp(series.worth.log_likelihood + population.log_prior[None], axis=1)
    weights = normalised(log_weights)
    picks = jnp.broadcast_to(jnp.arange(weights.shape[1]), weights.shape)
    if weights.shape[1] != problem.kept:
        picks, chances = jax.vmap(importance.thinned, (0, None))(weights, problem.kept)
        log_weights = jnp.log(jnp.take_along_axis(weights, picks, axis=1) / (chances + 1e-30))
    return Weights(picks, log_weights, log_evidence, effective_size(weights))
