"""Series that share factors, with those integrated out by one Kalman filter for each group.

Samplers then see only the parameters. The factors' normals are drawn afterwards, so that all else
can treat a factor like any other path that is shared.
"""

import dataclasses
from collections import Counter
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
import pandas as pd
from jax.scipy.linalg import block_diag
from jaxtyping import Array, Float, Int, PRNGKeyArray

from jts.blocks import binding, completion
from jts.blocks.base import Block, everything, terms
from jts.blocks.linear import GlobalTrend, Intercept, Noise
from jts.blocks.nonlinear import Changepoint, HeavyNoise, Nonlinear
from jts.blocks.regression import Regression
from jts.blocks.robust import Slots
from jts.blocks.switching import Switching
from jts.blocks.vectors import Factor, MixedFrequency
from jts.errors import InputError
from jts.inference.density import Data, Density
from jts.inference.settings import NUTS
from jts.inference.shared.groups import Groups
from jts.inference.shared.joint import Places
from jts.kernels import kalman, vectors
from jts.kernels.batching import take
from jts.kernels.kalman import Gaussian, StateSpace

# Of the series' own states in one group. A step costs their square for each series.
MOST_STATES = 128
FIRST_LOADING = 0.6  # in sds of its prior
Members = Int[Any, "groups most"]  # the series of each, and then −1


class _Series(NamedTuple):
    factors: StateSpace  # with a loading for each of its outputs: a factor, or a lag of one
    loadings: Float[Array, " outputs"]
    own: StateSpace
    y: Float[Array, " steps"]  # less what is known


def suits(density: Density) -> bool:
    """Whether all is linear and Gaussian, and the factors are terms that have the same groups."""
    space, factors = density.space, _factors(density.space.model)
    return (
        space.factored
        and not (space.observed or space.survey.moving or len(density.jumpy))
        and not space.has(Nonlinear | HeavyNoise | Switching | Slots | Changepoint)
        and len({factor.by for factor in factors}) == 1
        and sum(isinstance(block, Factor) for block in everything(space.model)) == len(factors)
        and all(binding.survey(factor.model).steady for factor in factors)
    )


def members(density: Density, groups: Groups, method: Any) -> Members | None:
    """None if the factors are to be drawn as paths."""
    if not suits(density):
        return None
    ids = groups(_factors(density.space.model)[0].by)
    ranks = np.empty_like(ids)
    ranks[np.argsort(ids, kind="stable")] = np.arange(len(ids)) - np.searchsorted(
        np.sort(ids), np.sort(ids)
    )
    found = np.full((ids.max() + 1, ranks.max() + 1), -1)
    found[ids, ranks] = np.arange(len(ids))
    if (states := found.shape[1] * _own_states(density)) <= MOST_STATES:
        return found
    if isinstance(method, NUTS):
        return None
    raise InputError(
        f"The series that share a factor have {states:,} states of their own, and the limit is"
        f" {MOST_STATES}. Give them fewer blocks that move, or smaller groups, or use nuts."
    )


def log_likelihood(
    u: Float[Array, " named"], density: Density, data: Data, places: Places, members: Members
) -> Float[Array, ""]:
    return _of_groups(_all(u, density, data, places), members).sum()


def of_numbers(
    model: Block, density: Density, data: Data, members: Members
) -> Float[Array, " groups"]:
    """Of a model that leaves nothing to be learned. Its arrays have a number for each series."""

    (leaves, structure), count = jax.tree.flatten(model), len(data.y)
    if any(np.shape(leaf) not in ((), (count,)) for leaf in leaves):
        raise InputError(f"An array in this model needs a number for each of the {count} series.")

    def one(row: Array, data: Data) -> _Series:
        own = jax.tree.unflatten(
            structure, [jnp.asarray(x)[row] if np.ndim(x) else x for x in leaves]
        )
        return _series(binding.bind(own, lambda *_: 0).model, density, data)

    return _of_groups(jax.vmap(one)(jnp.arange(count), data), members)


def with_factors(
    key: PRNGKeyArray,
    u: Float[Array, " named"],
    size: int,
    density: Density,
    data: Data,
    places: Places,
    members: Members,
) -> Float[Array, " size"]:
    """`u`, and then a draw of the factors' normals given it and the values.

    This is Durbin and Koopman's simulation smoother. The mean of standard normals given some
    errors is the gradient of those errors' log likelihood.
    """
    (first, second), (count, steps) = jax.random.split(key), data.y.shape
    normals, each = jax.random.normal(first, (size - len(u),)), _all(u, density, data, places)
    simulated = jax.vmap(lambda *own: kalman.simulate(*own, steps).observations)(
        jax.random.split(second, count), each.own
    )
    each = each._replace(factors=_centred(each.factors), own=_centred(each.own))

    def logs(normals: Array) -> Array:
        def left(data: Data, places: Places) -> Array:
            z = places.scores(jnp.concatenate([u, normals]), steps)
            return density.at(z, data.step, data).observed(data.y)[1]

        return _of_groups(each._replace(y=jax.vmap(left)(data, places) - simulated), members).sum()

    return jnp.concatenate([u, normals + jax.grad(logs)(normals)])


def first_scores(
    density: Density, y: np.ndarray, places: Places, groups: Groups, size: int
) -> np.ndarray:
    """With loadings along the principal components. At zero, both signs would be as good."""
    scores, model = np.zeros(size), density.space.model
    parts = density.terms_of(model)
    start = f"{type(model).__name__}." * density.space.observed
    names = [f"{start}{name}.loading" for name in binding.term_names(parts)]
    table = pd.DataFrame(y.T)
    standard = ((table - table.mean()) / table.std()).fillna(0).to_numpy().T
    ranks: Counter = Counter()
    for term, name in zip(parts, names, strict=True):
        if isinstance(term, Factor) and term.loading is None:
            for rows in pd.Series(ids := groups(term.by)).groupby(ids).indices.values():
                directions = np.linalg.svd(standard[rows], full_matrices=False)[0].T
                own = directions[ranks[term.by] % len(directions)] * len(rows) ** 0.5
                scores[places.own[rows, density.names.index(name)]] = FIRST_LOADING * own
            ranks[term.by] += 1
    return scores


def aligned(
    density: Density,
    scores: Float[np.ndarray, "chains draws named"],
    places: Places,
    members: Members,
) -> np.ndarray:
    """With one sign for each factor that has two: that in which its first loading is positive."""
    scores, model = scores.copy(), density.space.model
    for term, name in zip(terms(model), binding.term_names(terms(model)), strict=True):
        if isinstance(term, Factor) and _is_symmetric(term):
            column = places.own[:, density.names.index(f"{name}.loading")]
            for own in (column[rows[rows >= 0]] for rows in members):
                loadings = scores[..., own]
                loadings *= np.where(loadings @ loadings[0, 0] < 0, -1, 1)[..., None]
                scores[..., own] = loadings * np.copysign(1, loadings[..., 0].mean())
    return scores


def _all(u: Array, density: Density, data: Data, places: Places) -> _Series:
    def one(data: Data, places: Places) -> _Series:
        own, families, shares = take(places[:3], slice(len(density.names)))
        named = Places(own, families, shares, places.shocks[:0])
        return _series(density.bound(named.scores(u, 0), data.step, data).model, density, data)

    return jax.vmap(one)(data, places)


def _series(model: Block, density: Density, data: Data) -> _Series:
    unrolling = density.unrolling(
        density.split(jnp.zeros(density.dimensions(0) + density.width)), data
    )
    given = density.conditional(model, dataclasses.replace(unrolling, draws_factors=False), data.y)
    (own, y), weights = (
        given.observed(data.y),
        jnp.ones(1) if given.weights is None else given.weights,
    )
    if not len(given.linear.space.initial.mean):
        own = given.linear.space._replace(noise=given.linear.space.noise * (weights @ weights))
    spaces = [_with_outputs(factor.model, len(weights)) for factor in _factors(model)]
    means, *matrices = zip(
        *((*s.initial, s.transition, s.disturbance, s.loading) for s in spaces), strict=True
    )
    covariance, *rest = (block_diag(*each) for each in matrices)
    factors = StateSpace(Gaussian(jnp.concatenate(means), covariance), *rest, jnp.zeros(()))  # type: ignore[call-arg]
    return _Series(
        factors, jnp.concatenate([f.loading.loc * weights for f in _factors(model)]), own, y
    )


def _with_outputs(model: Block, lags: int) -> StateSpace:
    space = model.lower().state_space()
    if lags == 1 and not any(isinstance(block, Noise) for block in everything(model)):
        return space._replace(loading=space.loading[None])
    size = len(space.initial.mean)
    return vectors.lagged(space, lags)._replace(loading=jnp.eye(lags, size + lags, size))


def _of_groups(each: _Series, members: Members) -> Float[Array, " groups"]:
    def one(rows: Array) -> Array:
        factors, loadings, own, y = take(each, rows)
        factors, (count, steps) = take(factors, 0), y.shape
        y, size = jnp.where(rows[:, None] >= 0, y, jnp.nan).T, own.initial.mean.shape[1]
        noise = own.noise.reshape(count, -1).T
        if not size:
            return vectors.collapsed_log_likelihood(factors._replace(noise=noise), loadings, y)

        def joined(common: Array, blocks: Array) -> Array:
            return jnp.vectorize(lambda b: block_diag(common, *b), signature="(n,d,d)->(e,e)")(
                jnp.moveaxis(blocks, 0, -3)
            )

        own = jax.vmap(vectors.full)(own)
        apart = jnp.broadcast_to(
            own.loading.reshape(count, -1, size), (count, steps, size)
        ).swapaxes(0, 1)
        apart = (np.eye(count)[None, :, :, None] * apart[:, None]).reshape(steps, count, -1)
        common = jnp.broadcast_to(
            loadings @ factors.loading, (steps, count, len(factors.transition))
        )
        space = StateSpace(
            Gaussian(
                jnp.append(factors.initial.mean, own.initial.mean),
                joined(factors.initial.covariance, own.initial.covariance),
            ),
            joined(factors.transition, own.transition),
            joined(factors.disturbance, own.disturbance),
            jnp.concatenate([common, apart], axis=2),
            jnp.broadcast_to(noise, y.shape),
        )
        return vectors.log_likelihood(space, y)

    return jax.vmap(one)(jnp.asarray(members))


def _own_states(density: Density) -> int:
    """Of each series. Levels and coefficients that stand still need none."""

    def moves(term: Block) -> bool:
        still = isinstance(term, Regression) and not term.drift
        return not (still or isinstance(term, Factor | Intercept | GlobalTrend | MixedFrequency))

    shapes = [completion.outline(term) for term in filter(moves, terms(density.space.model))]
    states = sum(len(shape.loading) + len(shape.amplitude) for shape in shapes)
    return states + (mixed.steps if states and (mixed := density.space.mixed) else 0)


def _is_symmetric(factor: Factor) -> bool:
    """Whether nothing changes if it and its loadings change their signs."""
    blocks = list(everything(factor.model))
    return factor.loading is None and not any(
        isinstance(block, Intercept | GlobalTrend)
        or getattr(block, "loc", None) is not None
        or getattr(block, "initial", 0) != 0
        for block in blocks
    )


def _factors(model: Block) -> list[Factor]:
    return [term for term in terms(model) if isinstance(term, Factor)]


def _centred(space: StateSpace) -> StateSpace:
    return space._replace(initial=space.initial._replace(mean=0 * space.initial.mean))
