"""Joint sample paths from a posterior, a bounded number of series at a time.

A path continues the filter with simulated innovations, so it takes one normal draw per step
whatever the size of the state. Paths come in mirrored pairs, which steadies means and medians.
"""

from collections.abc import Iterator
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float, PRNGKeyArray

from jts.blocks import component
from jts.inference import dependence
from jts.inference.bank import coefficients
from jts.inference.bank.filtering import States
from jts.inference.bank.weighing import Posterior
from jts.inference.candidates import Candidates, Space
from jts.inference.panel import Columns, Panel
from jts.inference.scaling import Scaling
from jts.kernels import compiling, devices, strided
from jts.kernels.batching import batches, concatenate, one_ahead, power_of_two, take
from jts.kernels.precision import seed_of
from jts.reporting import track

# Numbers that one call draws or reads, and that the plans held at one time may take.
CALL_SIZE = 2**20
PLANS_SIZE = 2**25


class Plan(NamedTuple):
    """The strides that cover the horizon, for one candidate and covariance."""

    loadings: Float[Array, "strides stride d"]
    root: Float[Array, "strides stride stride"]
    transition: Float[Array, "strides p p"]
    gains: Float[Array, "strides d stride"]


class Future(NamedTuple):
    clock: Float[np.ndarray, " times"]  # the panel's, run on
    columns: Columns | None  # from each series' next step on
    horizon: int
    draws: int


def sample(
    key: PRNGKeyArray,
    space: Space,
    panel: Panel,
    bank: Candidates,
    posterior: Posterior,
    beliefs: coefficients.Beliefs | None,
    future: Future,
    streams: np.ndarray,
    loadings: Float[np.ndarray, "n window"],
    wanted: np.ndarray,
) -> Iterator[tuple[np.ndarray, Float[np.ndarray, "rows horizon draws"]]]:
    """Batches of the `wanted` series with their paths.

    Each series draws from a random stream of its own, named by a row of uint32 in `streams`.
    Their `loadings` tie them to one more stream, which they share. With `beliefs`, coefficients are
    drawn from those, and the other states given them.
    """
    states, kept, (*_, horizon, draws) = posterior.states, posterior.shape.shape[1], future
    strides = -(-horizon // space.stride)
    size = -(-horizon // strides)
    pairs = -(-draws // (2 * kept))
    plan_size = strides * size * (size + 2 * space.states)
    at_once = power_of_two(CALL_SIZE / (kept * (2 * pairs * horizon + plan_size)))
    at_once = devices.batch_size(min(at_once, power_of_two(len(panel.values)), 64), len(wanted))
    scaling = Scaling.of(panel, posterior.choice.transforms)
    seed = seed_of(key)
    mixes = dependence.mixes(
        np.random.default_rng(seed), loadings.shape[1], strides * size, kept * pairs
    )
    if beliefs:
        gains, given = coefficients.split(states.covariances, space.columns)
        states = states._replace(covariances=given)
    # Series have the same plans if they have the same covariances and the same future columns.
    kinds = states.shared * len(states.shared) + (
        future.columns.which[:, None] if future.columns else 0
    )

    def nudges(rng: np.random.Generator, row: int) -> tuple[np.ndarray, np.ndarray]:
        assert beliefs
        moves = coefficients.drawn(rng, posterior, beliefs, row, 2 * pairs)
        moves -= states.means[row, :, -space.columns :, None]
        wider = coefficients.widening(posterior, row, moves, panel.counts[row])
        return gains[states.shared[row]] @ moves, wider

    def drawing(rows: np.ndarray, plans: Plan) -> Array:
        own = [(np.random.default_rng([*seed, *streams[row]]), row) for row in rows]
        scales = np.stack(
            [sigmas(rng, posterior.shape[row], posterior.scale[row], pairs) for rng, row in own]
        )
        # Shuffled, or the draws of different series would share their candidates' order.
        orders = np.stack([rng.permutation(pairs * kept) for rng, _ in own])
        normals = np.stack([rng.standard_normal(mixes.picks.shape, np.float32) for rng, _ in own])
        moved = None
        if beliefs:
            moved, wider = map(np.stack, zip(*(nudges(*pair) for pair in own), strict=True))
            scales = scales * wider
        inputs = plans, states.means[rows], moved, take(scaling, rows), scales, orders
        return _draw(normals, *inputs, loadings[rows], mixes, horizon=horizon)

    sections = -(-len(np.unique(kinds[wanted])) * plan_size // PLANS_SIZE)
    if sections > 1:
        # Every section may need most of the plans, so only few series to each bounds memory.
        sections = -(-len(wanted) // max(PLANS_SIZE // (plan_size * kept), 1))
    for section in track(np.array_split(wanted, sections), "Drawing paths"):
        _, firsts, rows_of_plans = np.unique(kinds[section], True, True)
        owners = section[firsts // kept]
        needed = states.shared[owners, firsts % kept]
        plans = _plans(space, panel, bank, states, future, needed, owners, (strides, size))
        calls = (
            (section[batch[:real]], drawing(section[batch], take(plans, rows_of_plans[batch])))
            for batch, real in track(
                list(batches(np.arange(len(section)), at_once)), "Drawing paths"
            )
        )
        for rows, paths in one_ahead(calls):
            yield rows, np.asarray(paths)[: len(rows), :, :draws]


def sigmas(
    rng: np.random.Generator, shape: np.ndarray, scale: np.ndarray, count: int
) -> np.ndarray:
    """`count` draws of the overall scale for each inverse gamma."""
    if np.isinf(shape).all():
        return np.ones((len(shape), count))
    return np.sqrt(scale[:, None] / rng.standard_gamma(shape[:, None], (len(shape), count)))


def _plans(
    space: Space,
    panel: Panel,
    bank: Candidates,
    states: States,
    future: Future,
    needed: np.ndarray,
    series: np.ndarray,
    shape: tuple[int, int],
) -> Plan:
    """For the covariances `needed`, each with one of the `series` that have it."""
    (strides, size), clock, columns = shape, future.clock, future.columns
    at_once = devices.batch_size(
        min(power_of_two(2**17 / (size + space.states) ** 2), 64), len(needed)
    )

    def design(row: int) -> np.ndarray:
        times = clock[panel.phases[row] + panel.lengths[row] :] - clock[panel.phases[row]]
        waves = component.design(space.waves, np.resize(times, strides * size))
        if columns:
            waves = np.hstack([waves, np.resize(columns.of(row), (len(waves), space.columns))])
        return waves.reshape(strides, size, waves.shape[1])

    starts = panel.phases[series] * (panel.lengths.max() + 1) + panel.lengths[series]
    futures = starts * len(panel.lengths) + (columns.which[series] if columns else 0)
    _, firsts, which = np.unique(futures, return_index=True, return_inverse=True)
    designs = np.stack([design(row) for row in series[firsts]])

    def started(batch: np.ndarray) -> Plan:
        lifted = take(bank.lifted, states.candidates[needed[batch]])
        return _plan(lifted, states.covariances[needed[batch]], designs[which[batch]])

    calls = one_ahead(started(batch) for batch, _ in batches(np.arange(len(needed)), at_once))
    return take(concatenate([jax.device_get(call) for call in calls]), slice(len(needed)))


@devices.spread(effort=compiling.HASTY)
@jax.vmap
def _plan(model: strided.Lifted, covariance: Array, designs: Array) -> Plan:
    def step(covariance: Array, design: Array) -> tuple[Array, Plan]:
        observed = jnp.ones(len(design), bool)
        covariance, block = strided.stride(model, covariance, design, observed, len(design))
        return covariance, Plan(block.loadings, block.root, block.transition, block.gains)

    return jax.lax.scan(step, covariance, designs)[1]


@devices.spread(8)
def _draw(
    normals: Array,
    plans: Plan,
    means: Array,
    nudges: Array | None,
    scaling: Scaling,
    sigmas: Array,
    orders: Array,
    loadings: Array,
    mixes: dependence.Mixes,
    horizon: int,
) -> Array:
    def candidate(plan: Plan, mean: Array, nudges: Array | None, innovations: Array) -> Array:
        def step(states: Array, inputs: tuple[Plan, Array]) -> tuple[Array, Array]:
            block, e = inputs
            y = block.loadings @ states + block.root @ e
            return strided.advance(block.transition, states) + block.gains @ e, y

        # The first column carries the mean, and the others the deviations from it.
        start = jnp.pad(mean[:, None], [(0, 0), (0, innovations.shape[2])])
        _, y = jax.lax.scan(step, start, (plan, jnp.pad(innovations, [(0, 0), (0, 0), (1, 0)])))
        y = y.reshape(-1, y.shape[2])[:horizon]
        pairs = jnp.stack([y[:, :1] + y[:, 1:], y[:, :1] - y[:, 1:]], axis=2)
        if nudges is None:
            return pairs
        _, moves = jax.lax.scan(
            step, nudges, (plan, jnp.zeros((*innovations.shape[:2], nudges.shape[1])))
        )
        return pairs + moves.reshape(-1, *pairs.shape[1:])[:horizon]

    def series(
        own: Array,
        plans: Plan,
        means: Array,
        nudges: Array | None,
        scaling: Scaling,
        sigmas: Array,
        order: Array,
        loading: Array,
    ) -> Array:
        # The pair of paths number order[j] takes the place j among this series' candidates.
        normals = dependence.shocks(mixes, loading, own)[:, order]
        normals = jnp.moveaxis(normals.reshape(*plans.root.shape[1:3], *sigmas.shape), 2, 0)
        z = jax.vmap(candidate)(plans, means, nudges, normals * sigmas[:, None, None, :])
        pairs = scaling.restore(z).swapaxes(0, 1).reshape(horizon, -1, 2)
        return pairs[:, jnp.zeros_like(order).at[order].set(jnp.arange(len(order)))].reshape(
            horizon, -1
        )

    return jax.vmap(series)(normals, plans, means, nudges, scaling, sigmas, orders, loadings)
