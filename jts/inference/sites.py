"""A model and a panel as a NumPyro program, with a site for each parameter."""

import contextlib
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
import numpyro
from jaxtyping import Array, Float
from numpyro import distributions

from jts.blocks import priors
from jts.data.panel import Panel
from jts.inference import filtering, sampling
from jts.inference.density import Data, Density, Scores
from jts.inference.measures import Measures
from jts.inference.shared import joint
from jts.inference.shared.groups import Groups
from jts.inference.space import OVERALL_SCALE
from jts.kernels.batching import take


def program(
    density: Density,
    history: Panel,
    extended: Panel | None,
    offset: Float[Array, "series steps"],
    groups: Groups,
) -> None:
    """`extended` is the history with a horizon after it, which `offset` then covers too."""
    space, (count, steps) = density.space, history.values.shape
    measures, design = filtering.measured(space, history)
    measured = jax.vmap(Measures.unscaled)(measures), design
    measured = joint.alike(measured) if space.shared else measured
    data = jax.vmap(lambda *own: Data.of(space, *own))(history, measured)
    if space.shared:
        common, places = Data.common(data.y, data.clock[0]), joint.Places.of(density, groups, steps)
        sizes = data.sizes if space.own_units else common
        drawn, sigmas, scores = _shared_sites(density, sizes, places, steps)
        streams = places[0].shocks
    else:
        common, streams = None, np.arange(count * density.width).reshape(count, -1)
        with numpyro.plate("series", count) if count > 1 else contextlib.nullcontext():
            drawn, sigmas, scores = _own_sites(density, data)

    def bound(row: Panel, own: tuple, shift: Array, drawn: dict, sigma: Array) -> tuple:
        data = Data.of(space, row, own, common)
        model = density.bound_to(lambda name, *_: drawn[name], sigma, data).model
        first = jnp.argmax(~jnp.isnan(row.values)) * (not space.shared)
        return data, model, jnp.roll(shift[: len(data.y)], -first), first

    def log_likelihood(scores: Scores, row: Panel, own: tuple, *rest: Any) -> Array:
        data, model, shift, _ = bound(row, own, *rest)
        logs = density.given(model, density.unrolling(scores, data), data.y, shift)
        return logs + sampling.log_jacobian(space, row, own)

    each = measured, offset, drawn, sigmas
    numpyro.factor("values", jax.vmap(log_likelihood)(scores, history, *each).sum())
    if extended is None:
        return
    key, horizon = numpyro.prng_key(), extended.values.shape[1] - steps

    def forecast(
        number: Array, names: Array, scores: Scores, row: Panel, own: tuple, *rest: Any
    ) -> Array:
        data, model, shift, first = bound(row, own, *rest)
        # A group's future shocks are the same for all its series.
        keys = jax.vmap(jax.random.fold_in, (None, 0))(key, count + names)
        later = jax.vmap(lambda key: jax.random.normal(key, data.y.shape))(keys)
        unrolling = density.unrolling(scores.extended(data, later), data)
        given = density.conditional(model, unrolling, data.y, shift)
        values = given.drawn(jax.random.fold_in(key, number), data.y).values
        values = jax.lax.dynamic_slice_in_dim(values, row.lengths - horizon - first, horizon)
        return values if space.observed else own[0].restored(0, values)

    paths = jax.vmap(forecast)(jnp.arange(count), streams, scores, extended, *each)
    numpyro.deterministic("forecast", paths if count > 1 else paths[0])


def _own_sites(density: Density, data: Data) -> tuple[dict[str, Array], Array, Scores]:
    """Each parameter over its unit, the overall scale and the paths' normals, for each series."""
    count, steps = data.y.shape
    sizes, drawn = data.sizes if count > 1 else take(data.sizes, 0), {}
    sigma = sizes.step
    if density.space.scale_free or OVERALL_SCALE in density.names:
        sigma = numpyro.sample(OVERALL_SCALE, distributions.LogUniform(sizes.low, sizes.high))

    def sample(name: str, prior: Any, unit: Any) -> Array:
        law = priors.to_numpyro(prior)
        if not (isinstance(unit, float) and unit == 1):
            scaled = distributions.transforms.AffineTransform(0.0, unit, law.support)
            law = distributions.TransformedDistribution(law, scaled)
        drawn[name] = numpyro.sample(name, law) / unit
        return drawn[name]

    def normals(name: str, *shape: int) -> Array:
        law = distributions.Normal().expand(shape).to_event()
        return jnp.reshape(numpyro.sample(name, law) if shape[0] else np.zeros(0), (count, *shape))

    density.bound_to(sample, sigma, sizes)
    paths = normals("starts", density.starts), normals("shocks", density.width, steps)
    drawn, sigma = jax.tree.map(lambda leaf: jnp.broadcast_to(leaf, count), (drawn, sigma))
    return drawn, sigma, Scores(paths[0][:, :0], *paths)


def _shared_sites(
    density: Density, sizes: Data, places: tuple[joint.Places, int, int], steps: int
) -> tuple[dict[str, Array], Array, Scores]:
    """Likewise, from one vector of standard normals."""
    u = numpyro.sample("scores", distributions.Normal().expand(places[2:]).to_event())
    scores = jax.vmap(lambda own: density.split(own.scores(u, steps)))(places[0])
    named = zip(density.names, density.values, scores.parameters.T, strict=True)
    drawn = {name: value(column) for name, value, column in named}
    for name, values in density.bound_to(lambda n, *_: drawn[n], sizes.step, sizes).values.items():
        numpyro.deterministic(name, values)
    return drawn, jnp.full(len(scores.starts), sizes.step), scores
