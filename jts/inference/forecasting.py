"""What one series' particles say of its future, its past and its coefficients."""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float, PRNGKeyArray

from jts.blocks.observations import Counts
from jts.data.panel import Panel
from jts.inference import design, filtering, importance, lowering
from jts.inference.bank import Particles
from jts.inference.coefficients import Beliefs
from jts.inference.filtering import Filtered
from jts.inference.lowering import Problem
from jts.inference.space import OVERALL_SCALE
from jts.kernels import paths
from jts.kernels.lanes import WINDOW, Lanes, Outcome, overall_scale
from jts.kernels.paths import Noise
from jts.kernels.resampling import resampled

PARAMETER_DRAWS = 1024


class Past(NamedTuple):
    """Of each step, from the values before it."""

    expected: Float[Any, " steps"]
    scores: Float[Any, " steps"]  # the error, in standard deviations
    outliers: Float[Any, " steps"]  # the probability that the value was a spike


def evened(particles: Particles, turn: Any = 0) -> Filtered:
    """With lanes of equal weight. They begin at the one number `turn`."""
    weights = importance.normalised(particles.log_weights)
    picks = resampled(weights, len(weights))
    return filtering.with_lanes(
        particles.filtered, picks[(jnp.arange(len(picks)) + turn) % len(picks)]
    )


def latest_errors(errors: Float[Any, "*n window 1"], ages: Any) -> Float[Any, "*n window"]:
    """The filter's ring, with the latest last. In NumPy or JAX."""
    xp = errors.__array_namespace__()
    turns = xp.arange(WINDOW).reshape((1,) * ages.ndim + (-1,))
    return xp.take_along_axis(errors[..., 0], (ages[..., None] + turns) % WINDOW, axis=-1)


def path_count(lanes: int, draws: int) -> int:
    """Each lane has as many mirrored pairs."""
    return -(-draws // (2 * lanes)) * 2 * lanes


def sample(
    static: tuple[Problem, int, Any],
    common: tuple[PRNGKeyArray, Noise],
    future: Panel,
    particles: Particles,
    beliefs: Beliefs,
    loading: Float[Array, " window"],
) -> Float[Array, "horizon draws"]:
    """`static` holds the number of draws too, and perhaps a summary to give in their place."""
    (problem, draws, keep), (key, noise), space = static, common, static[0].space
    stream = paths.Stream.of(noise, future.streams)
    # Otherwise a path would take like candidates in all series.
    found = evened(particles, stream.origins[0])
    lanes, state, count = filtering.lanes_of(problem, found), found.state, len(found.parameters)
    factors = paths.scales(stream, lanes, state, path_count(count, draws) // (2 * count))
    columns = filtering.columns_of(problem, lanes, found)
    moments, distance = columns.believed(state.moments, beliefs)
    moments, impulses, more = columns.signed(
        jax.random.fold_in(key, future.streams), moments, jnp.stack([factors] * 2)
    )
    if space.scale_free:
        # An effect that the values show and the beliefs deny is left in the noise.
        factors *= (1 + (distance + more) / jnp.maximum(state.values[0], 1))[None]
    steps, _ = lowering.steps_of(problem, found.measures, found.design, future)
    counted = (lanes.kinds == len(space.transforms)) | space.observed
    steady = counted if space.has(Counts) or (space.counts and problem.counts) else None
    drawn = paths.sample(
        stream, lanes, state._replace(moments=moments), steps, loading, factors, impulses, steady
    ).astype(float)
    values = drawn if space.observed else found.measures.restored(lanes.kinds, drawn)
    if space.counts and problem.counts:
        values = jnp.where(counted[None, None, None], drawn, values)
    support = found.measures.support
    if space.censored:
        values = jnp.where(support.one_sided, jnp.maximum(values, 0), values)
        values = jnp.where(support.one_sided & support.whole, jnp.round(values), values)
    # Mirrored paths are neighbours, so that any number of draws has pairs.
    values = jnp.moveaxis(values, 1, 3).reshape(len(values), -1)[:, :draws]
    return (
        keep.of(values, space.observed | (space.censored & support.one_sided & support.whole))
        if keep
        else values
    )


def past(problem: Problem, _: Any, row: Panel, particles: Particles) -> Past:
    """One step ahead, over the kept candidates."""

    def keep(lanes: Lanes, outcome: Outcome) -> tuple[Array, ...]:
        family, signal, local = lanes.system.family, outcome.signal, outcome.local
        sd = jnp.sqrt(
            local.variance * (1 if problem.space.gaussian else family.overall_scale(signal.scale))
        )
        lasting = (outcome.jump != 0) | sum(peak != 0 for peak in outcome.peaks) > 0
        return family.centre(signal), local.error / sd, outcome.spike * ~lasting, outcome.jump != 0

    own = evened(particles)
    found, lanes, (centres, scores, spikes, shifts) = filtering.filtered(
        problem,
        own.parameters,
        row,
        (own.measures, design.rewound(problem.space.columns, own.design)),
        keep,
    )
    if problem.space.gaussian:
        scores /= jnp.sqrt(filtering.columns_of(problem, lanes, found).scale)[None]
    expected = found.measures.restored(lanes.kinds, centres).mean(axis=1)
    if problem.space.censored:
        expected = jnp.where(found.measures.support.one_sided, jnp.maximum(expected, 0), expected)
    steps, seen = jnp.arange(len(expected)), ~jnp.isnan(row.values)
    first, anchored = jnp.argmax(seen), problem.space.open_level and problem.space.gaussian
    # The first value of a shift looked like a spike until the next confirmed it.
    spikes *= ~jnp.pad(shifts[1:], [(0, 1), (0, 0)])
    return Past(
        jnp.where((steps >= first) & (steps < row.lengths), expected, jnp.nan),
        jnp.where(seen & (steps >= first + anchored), scores.mean(axis=1), jnp.nan),
        jnp.where(seen, spikes.mean(axis=1), 0),
    )


def parameters(
    problem: Problem, key: PRNGKeyArray, row: Panel, particles: Particles, more: Any
) -> dict[str, Float[Array, "1 draws"]]:
    """In the units of the data under their transform. `more` are the bank's further draws, if any.

    They are those of the transform, or the model of counts, that has most of the weight.
    """
    space, found = problem.space, particles.filtered
    values, sigmas, kind = _drawn(problem, key, particles, more)
    sigmas *= found.measures.units[kind]

    def of(model: Any, applies: Any) -> dict[str, Array]:
        bound = jax.vmap(
            lambda *both: (
                lowering.bound(space, model, both[0], found.measures, kind, both[1]).values
            )
        )
        return {
            name: jnp.where(applies, draws, jnp.nan)[None]
            for name, draws in bound(values, sigmas).items()
        }

    counted = kind == len(space.transforms)
    named = (of(space.counts, counted) if space.counts and problem.counts else {}) | of(
        space.model, ~counted
    )
    scaled = space.scale_free or OVERALL_SCALE in space.priors
    return {name: draws for name, draws in named.items() if scaled or name != OVERALL_SCALE}


def pointwise(
    problem: Problem, key: PRNGKeyArray, row: Panel, particles: Particles, more: Any
) -> Float[Array, "draws steps"]:
    """The log density of each value given those before it, at each draw of `parameters`."""
    space, own = problem.space, particles.filtered
    values, sigmas, _ = _drawn(problem, key, particles, more)
    squared = sigmas**2 if space.scale_free else 1.0

    def keep(_: Lanes, outcome: Outcome) -> Array:
        logs = (local := outcome.local).log_likelihood + local.log_slope
        return logs - space.gaussian * (local.square / squared + jnp.log(squared)) / 2

    measured = own.measures, design.rewound(space.columns, own.design)
    logs, seen = filtering.filtered(problem, values, row, measured, keep)[2], ~jnp.isnan(row.values)
    scored = seen & (jnp.cumsum(seen) > (space.open_level and space.gaussian))
    return jnp.where(scored[None], logs.T, jnp.nan)


def _drawn(problem: Problem, key: PRNGKeyArray, particles: Particles, more: Any) -> tuple:
    """Parameters and overall scales in no order, and the one kind of lane that they belong to."""
    found = evened(particles)
    prior = filtering.lanes_of(problem, found).scale_prior
    values, scales = more or (found.parameters, overall_scale(prior, found.state))
    kinds = lowering.kinds_of(problem.space, values, found.measures)
    kind = jnp.argmax(jnp.bincount(kinds, length=len(found.measures.units)))
    order = np.random.default_rng(0).permutation(PARAMETER_DRAWS)
    picks = resampled(1.0 * (kinds == kind), PARAMETER_DRAWS)[order]
    freedom = (found.state.faded.weight + prior.weight).mean().astype(float)
    squared = scales[picks] * freedom / jax.random.chisquare(key, freedom, picks.shape)
    return values[picks], jnp.sqrt(squared), kind


def effects(
    static: tuple[Problem, int],
    key: PRNGKeyArray,
    row: Panel,
    particles: Particles,
    beliefs: Beliefs,
) -> Float[Array, "columns draws"]:
    """As `Beliefs` has them. The slots of tables by "holiday" follow the columns."""
    (problem, count), found = static, evened(particles)
    lanes, keys = filtering.lanes_of(problem, found), jax.random.split(key, 3)
    columns, shape = (
        filtering.columns_of(problem, lanes, found),
        (2, path_count(len(lanes.kinds), count) // 2 // len(lanes.kinds), len(lanes.kinds)),
    )
    moments, _ = columns.believed(found.state.moments, beliefs)
    moments, impulses, _ = columns.signed(keys[0], moments, jnp.ones(shape, problem.dtype))
    means, variances = (part[:, None, None] for part in columns.marginals(moments))
    drawn = means + jnp.sqrt(variances) * jax.random.normal(keys[1], (len(means), *shape))
    for direction, amounts in impulses:
        drawn += (direction.coefficients[columns.first :] * columns.shares)[
            :, None, None
        ] * amounts[None]
    for place, table in zip(problem.space.places, found.state.slots, strict=True):
        if place.by == "holiday" and not place.times:
            normals = jax.random.normal(keys[2], (place.size, *shape))
            slots = (
                table.mean[:, None, None]
                + jnp.sqrt(table.variance * columns.scale[None])[:, None, None] * normals
            )
            drawn = jnp.concatenate(
                [drawn, slots / found.measures.slopes[lanes.kinds][None, None, None]]
            )
    return drawn.reshape(len(drawn), -1)
