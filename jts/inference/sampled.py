"""What draws of one series' scores say of its future, its past and its parameters."""

import functools
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float, PRNGKeyArray

from jts.data.panel import Panel
from jts.inference import decomposition, design
from jts.inference.decomposition import Parts
from jts.inference.density import DRAWS_AT_ONCE, Data, Density, Realised, over_draws
from jts.inference.forecasting import Past
from jts.inference.shared.joint import Places
from jts.inference.space import OVERALL_SCALE
from jts.kernels import vectors

# One-step predictions are the mean over this many draws.
PREDICTORS = 32
# Steps × states × draws that are realised at one time.
REALISED = 2**20


class Common(NamedTuple):
    """What all series have. In a shared model, each reads its own scores from the joint ones."""

    key: PRNGKeyArray
    sizes: Data | None = None
    scores: Float[Array, "chains draws all"] | None = None


class Own(NamedTuple):
    """What each series has."""

    measured: tuple
    scores: Float[Array, "chains draws dimensions"] | Places
    sigmas: Float[Any, "chains draws"]
    loading: Float[Array, " window"] | None = None  # as in `paths.loadings`
    lead: Any = None  # as in `Data`


def sample(
    static: tuple[Density, int, int], common: Common, row: Panel, own: Own
) -> Float[Array, "horizon draws"]:
    """`row` runs on over the horizon. `static` holds the horizon and the number of draws too."""
    (density, horizon, count), key = static, jax.random.fold_in(common.key, row.streams)
    data, steps = _data(density, common, row, own), len(row.values)
    # A group's future shocks are the same for all its series.
    names = (
        own.scores.shocks
        if isinstance(own.scores, Places)
        else row.streams + jnp.arange(density.width, dtype=jnp.uint32)
    )
    start = row.lengths - horizon - _first(density, row)

    def path(number: Array, z: Array, sigma: Array) -> Array:
        later = jax.vmap(
            lambda name: jax.random.normal(_folded(common.key, name, number), (steps,))
        )(names)
        values = density.realise(_folded(key, 1, number), z, sigma, data, later).values
        return jax.lax.dynamic_slice_in_dim(values, start, horizon)

    paths = over_draws(path, jnp.arange(count), *_thinned(common, own, count, steps - horizon))
    paths = _restored(density, own, paths)
    if own.loading is not None:
        # Finished paths are put in an order in which their totals move with other series' totals.
        normals = own.loading @ jax.random.normal(common.key, (len(own.loading), count))
        normals += jnp.sqrt(1 - own.loading @ own.loading) * jax.random.normal(key, (count,))
        paths = paths[jnp.argsort(paths.sum(axis=1))[jnp.argsort(jnp.argsort(normals))]]
    return paths.T


def completed(
    static: tuple[Density, int, int], common: Common, row: Panel, own: Own
) -> Float[Array, "steps draws"]:
    """Draws of the value at every step. `static` is as in `sample`."""
    density, horizon, count = static
    data, found = _realised(density, count, common, row, own, horizon)
    values = found.values
    if mixed := density.space.mixed:
        values = jax.vmap(vectors.summed, (None, 0))(mixed.weights(data.y), values)
    return jnp.roll(_restored(density, own, values), _first(density, row), axis=1).T


def past(density: Density, common: Common, row: Panel, own: Own) -> Past:
    """One step ahead in the states that are integrated out, given the paths that are drawn."""
    data, seen = _data(density, common, row, own), ~jnp.isnan(row.values)
    mean, variance = jax.vmap(lambda z, sigma: density.at(z, sigma, data).predicted(data.y))(
        *_thinned(common, own, PREDICTORS, len(seen))
    )
    scores = ((data.y[None] - mean) * jax.lax.rsqrt(variance + 1e-30)).mean(axis=0)
    first, steps = _first(density, row), jnp.arange(len(seen))
    expected, scores = (
        jnp.roll(part, first) for part in (_restored(density, own, mean).mean(axis=0), scores)
    )
    return Past(
        jnp.where((steps >= first) & (steps < row.lengths), expected, jnp.nan),
        jnp.where(steps >= first + density.space.open_level, scores, jnp.nan),
        jnp.zeros(len(seen)),
    )


def parameters(
    density: Density, common: Common, row: Panel, own: Own
) -> dict[str, Float[Array, "chains draws"]]:
    """In the units of the data under their transform."""
    data, space = _data(density, common, row, own), density.space
    scores, sigmas = _thinned(common, own, own.sigmas.size, len(data.y))
    sigmas *= own.measured[0].units[0]
    found = jax.vmap(lambda z, sigma: density.bound(z, sigma, data).values)(
        scores[:, : len(space.names)], sigmas
    )
    found |= {OVERALL_SCALE: sigmas} if space.scale_free or OVERALL_SCALE in space.priors else {}
    return {name: values.reshape(own.sigmas.shape) for name, values in found.items()}


def pointwise(
    density: Density, common: Common, row: Panel, own: Own
) -> Float[Array, "draws steps"]:
    """The log density of each value in the data's units, at each draw of `parameters`."""
    data = _data(density, common, row, own)
    draws = _thinned(common, own, own.sigmas.size, len(data.y))
    logs = over_draws(lambda z, sigma: density.at(z, sigma, data).pointwise(data.y), *draws)
    slopes = own.measured[0].log_slopes(row.values) * (not density.space.observed)
    return jnp.roll(logs, _first(density, row), axis=1) + slopes[None]


def parts(
    static: tuple[Density, int, tuple[str, ...], int], common: Common, row: Panel, own: Own
) -> Parts:
    """`static` holds the number of draws, the columns' labels and the horizon too."""
    density, count, labels, horizon = static
    space, (measures, standards) = density.space, own.measured
    data, found = _realised(density, count, common, row, own, horizon)
    baselines = design.baselines(space.columns, standards, measures, space.centred)[0]
    columns = data.columns.T[: len(space.columns)] - baselines[:, None]  # type: ignore[union-attr]
    means = jax.vmap(lambda parts, own: decomposition.of_terms(space, labels, parts, own, columns))(
        found.parts, found.coefficients
    )
    if space.mixed and not horizon:
        # So that they add up to the values.
        add = functools.partial(vectors.summed, space.mixed.weights(data.y))
        means = jax.vmap(jax.vmap(add))(means)
    means = space.model.mean(means) if space.observed else _restored(density, own, means)  # type: ignore[attr-defined]
    return jax.tree.map(
        lambda leaf: jnp.roll(leaf, _first(density, row), axis=-1), Parts(means, found.moving)
    )


def effects(
    static: tuple[Density, int], common: Common, row: Panel, own: Own
) -> Float[Array, "columns draws"]:
    """As `Beliefs` has them, at the last value."""
    (density, count), (measures, standards) = static, own.measured
    data, found = _realised(density, count, common, row, own)
    shares = jnp.array(
        [design.effects(column, standards, measures)[0] for column in density.space.columns]
    )
    return (found.coefficients[..., jnp.asarray(data.span, jnp.int32)] * shares[None]).T


def _data(density: Density, common: Common, row: Panel, own: Own) -> Data:
    return Data.of(density.space, row, own.measured, common.sizes)._replace(lead=own.lead)


def _realised(
    density: Density, count: int, common: Common, row: Panel, own: Own, horizon: int = 0
) -> tuple[Data, Realised]:
    data = _data(density, common, row, own)
    at_once = int(np.clip(REALISED // (len(data.y) * (density.space.states + 1)), 1, DRAWS_AT_ONCE))
    draws = (
        jax.random.split(common.key, count),
        *_thinned(common, own, count, len(data.y) - horizon),
    )

    def one(key: PRNGKeyArray, z: Array, sigma: Array) -> Realised:
        later = (
            jax.random.normal(_folded(key, 1), (density.width, len(data.y))) if horizon else None
        )
        return density.realise(key, z, sigma, data, later)

    return data, over_draws(one, *draws, at_once=at_once)


def _thinned(common: Common, own: Own, count: int, steps: int) -> tuple[Array, Array]:
    """`count` scores and sigmas, spread evenly over the chains."""
    picks = np.arange(count) * own.sigmas.size // count
    if isinstance(places := own.scores, Places):
        assert common.scores is not None
        # To pick the draws first would copy all series' scores.
        flat = jax.lax.collapse(common.scores, 0, 2)
        scores = jax.vmap(lambda u: places.scores(u, steps))(flat)[picks]
    else:
        scores = jax.lax.collapse(places, 0, 2)[picks]
    return scores, own.sigmas.ravel()[picks]


def _first(density: Density, row: Panel) -> Array:
    return jnp.argmax(~jnp.isnan(row.values)) * (not density.space.shared)


def _restored(density: Density, own: Own, z: Array) -> Array:
    return z if density.space.observed else own.measured[0].restored(0, z)


def _folded(key: PRNGKeyArray, *words: Any) -> PRNGKeyArray:
    for word in words:
        key = jax.random.fold_in(key, word)
    return key
