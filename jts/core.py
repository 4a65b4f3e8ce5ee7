"""Fitting and forecasting as pure functions of pytrees. See docs/core.md.

They run under the caller's `jit` and `vmap`, in the caller's precision. Called plainly, they
compile themselves and work in float64.

>>> import jax
>>> from jts import blocks as b
>>> model = b.RandomWalk(scale=1.0) + b.Noise(0.5)
>>> posterior = fit(jax.random.key(0), model, Panel([[1.0, 2.0, 4.0]]))
>>> forecast(jax.random.key(1), model, posterior, horizon=2, draws=10).shape
(10, 1, 2)
"""

import dataclasses
import functools
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
import pandas as pd
from jaxtyping import Array, Float, PRNGKeyArray

from jts.blocks import completion
from jts.blocks.base import Block
from jts.data.panel import Panel
from jts.errors import InputError, require_count
from jts.inference import filtering, methods, sampling
from jts.inference import posterior as posteriors
from jts.inference.decomposition import Layout
from jts.inference.density import Data, Density
from jts.inference.forecasting import Past
from jts.inference.methods import Method
from jts.inference.posterior import Posterior
from jts.inference.shared import collapsed
from jts.inference.shared.groups import Groups
from jts.inference.space import Space
from jts.inference.tables import Chunked, Table, Whole, gathered
from jts.kernels import compiling, paths
from jts.kernels.precision import eagerly, is_traced

__all__ = [
    "Panel",
    "Past",
    "Posterior",
    "components",
    "fit",
    "fitted",
    "forecast",
    "log_likelihood",
    "update",
]


def _pure(function: Callable) -> Any:
    @functools.wraps(function)
    def call(*args: Any, **kwargs: Any) -> Any:
        if compiling.is_tracing():
            return function(*args, **kwargs)
        with eagerly():
            return function(*args, **kwargs)

    return call


@_pure
def fit(
    key: PRNGKeyArray, model: Block, panel: Panel, method: str | Method | None = None
) -> Posterior:
    """The posterior of each series. `method` is as in `jts.fit`."""
    space, panel = _space(model), panel.completed()
    settings = methods.chosen(method, space)
    methods.require_suited(space, settings, panel.values.shape[1])
    groups = None
    if space.shared:
        if compiling.is_tracing():
            raise InputError(
                "A model that shares is laid out by its groups, so fit it outside jit."
            )
        groups = Groups(pd.DataFrame(panel.keys, range(len(panel.values))))
    found = posteriors.fit(key, space, settings, _table(panel), groups)
    return dataclasses.replace(found, history=panel)


@_pure
def update(
    model: Block, posterior: Posterior, panel: Panel, key: PRNGKeyArray | None = None
) -> Posterior:
    """The posterior given further steps of the same series, which `panel` holds alone.

    The bank filters those steps and reweighs its candidates. Other methods start again, from `key`.
    """
    space, new = _space(model), _following(posterior, panel)
    history = _history(posterior).joined(new)
    if not posterior.found:
        return fit(jax.random.key(0) if key is None else key, model, history, posterior.method)
    found = posteriors.continued(space, posterior, _table(new), np.arange(len(new.values)))
    return dataclasses.replace(
        posteriors.of_particles(space, posterior.method, found), history=history
    )


@_pure
def forecast(
    key: PRNGKeyArray,
    model: Block,
    posterior: Posterior,
    horizon: int,
    draws: int = 1024,
    future: Panel | None = None,
) -> Float[Array, "draws series horizon"]:
    """Joint sample paths. `future` holds the regressors and indices over the horizon, if any."""
    require_count("horizon", horizon, 10**5)
    require_count("draws", draws, 2**24)
    space, history = _space(model), _history(posterior)
    rows = np.arange(len(history.values))
    unknown = np.full((len(rows), horizon), np.nan)
    future = _following(posterior, dataclasses.replace(future or Panel(unknown), values=unknown))
    loadings = None
    if len(rows) > 1 and not space.shared:
        loadings = paths.loadings(posteriors.errors(space, posterior, _table(history)))
    table = _table(future if posterior.found else history.joined(future)).singly(draws / 64)
    found = posteriors.sample(key, space, posterior, table, rows, (horizon, draws), loadings)
    return gathered(found, len(rows)).transpose(2, 0, 1)


@_pure
def fitted(model: Block, posterior: Posterior) -> Past:
    """Each value's one-step prediction, standardised error, and probability of being a spike."""
    return posteriors.past(_space(model), posterior, _table(_history(posterior)))


@_pure
def components(
    key: PRNGKeyArray, model: Block, posterior: Posterior, draws: int = 256
) -> dict[str, Float[Array, "draws series steps"]]:
    """Each term given all the values, in the data's units: what it adds to the terms before it."""
    space, history = _space(model), _history(posterior)
    labels, rows = tuple(column.name for column in space.columns), np.arange(len(history.values))
    found = posteriors.parts(key, space, posterior, _table(history), rows, draws, labels)
    totals = gathered(found, len(rows)).totals.transpose(2, 1, 0, 3)
    parts = totals[0], *(totals[1:] - totals[:-1])
    return dict(zip(Layout.of(space, labels).names, parts, strict=True))


@_pure
def log_likelihood(model: Block, panel: Panel) -> Float[Array, " series"]:
    """Of a model whose parameters are all numbers, which may be traced, as they are under `grad`.

    Gaussian states and regimes are integrated out. An open level leaves the first value out. With
    a `Factor`, the result is for each group, and a number may be an array with one for each series.
    """
    leaves, structure = jax.tree.flatten(completion.identified(model))
    stand_ins = [np.array(0.5) if is_traced(x) or np.ndim(x) else x for x in leaves]
    density, panel = (
        Density.of(space := Space.of(jax.tree.unflatten(structure, stand_ins))),
        panel.completed(),
    )
    factored = collapsed.suits(density) and not space.names
    if not factored and (
        space.bank_only or space.shared or space.scale_free or density.dimensions(1)
    ):
        raise InputError(
            "log_likelihood takes a number for each parameter, and only states that are Gaussian."
            " See numpyro_model for other models."
        )
    groups = Groups(pd.DataFrame(panel.keys, range(len(panel.values)))) if factored else None
    members = groups and collapsed.members(density, groups, None)
    return _log_likelihood(leaves, panel, filtering.measured(space, panel), members, density)


@functools.partial(compiling.jit, static_argnames="density")
def _log_likelihood(
    numbers: list, panel: Panel, measured: tuple, members: Array | None, density: Density
) -> Array:
    model, space = (
        jax.tree.unflatten(jax.tree.structure(density.space.model), numbers),
        density.space,
    )
    data = jax.vmap(functools.partial(Data.of, space))(panel, measured)
    slopes = jax.vmap(functools.partial(sampling.log_jacobian, space))(panel, measured)
    if members is None:
        return jax.vmap(functools.partial(density.of_numbers, model))(data) + slopes
    slopes = jnp.sum(slopes[members] * (members >= 0), axis=1)
    return collapsed.of_numbers(model, density, data, members) + slopes


def _space(model: Block) -> Space:
    if is_traced(model):
        raise InputError(
            "A model's numbers are compiled in. Close over the model, or use equinox.filter_jit."
        )
    return Space.of(model)


def _history(posterior: Posterior) -> Panel:
    assert posterior.history
    return posterior.history


def _following(posterior: Posterior, panel: Panel) -> Panel:
    """Completed, as the steps that come after the posterior's."""
    old = _history(posterior)
    if np.shape(panel.values)[:1] != old.values.shape[:1]:
        raise InputError(f"The new panel needs a row for each of the {len(old.values):,} series.")
    last = old.clock[np.arange(len(old.values)), old.lengths - 1]
    same = {name: getattr(old, name) for name in ("keys", "pools", "typical", "streams")}
    return dataclasses.replace(panel, **same).completed(last + 1)


def _table(panel: Panel) -> Table:
    if compiling.is_tracing():
        return Whole.of(jax.tree.map(jnp.asarray, panel))
    return Chunked(panel.rows, panel.lengths, panel.pools)
