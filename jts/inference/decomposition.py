"""Draws of the terms of one series, given all of its values.

The bank's filter leaves a Gaussian stand-in for each value. Given those, each slot is smoothed by
itself, and the other states by a simulation smoother. For a linear-Gaussian model that is exact.
"""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax.scipy.linalg import block_diag
from jaxtyping import Array, Float, PRNGKeyArray

from jts.blocks import completion
from jts.blocks.base import Block, terms
from jts.blocks.linear import Cycle, DiscreteSeasonal, Noise, Seasonal, Zero
from jts.blocks.nonlinear import HeavyNoise
from jts.blocks.regression import Columns
from jts.blocks.robust import Slots, Volatility
from jts.blocks.vectors import Factor, MixedFrequency
from jts.data.panel import Panel
from jts.inference import design, filtering, importance, lowering
from jts.inference.bank import Particles
from jts.inference.lowering import Problem
from jts.inference.space import Space, unwrapped
from jts.kernels import kalman
from jts.kernels import lanes as kernel
from jts.kernels.lanes import Lanes, Outcome
from jts.kernels.resampling import resampled
from jts.kernels.system import Moments, System, Table
from jts.reporting import listing, unused

# The candidates that stand for all, where the filter is exact and where it is not.
EXACT_LANES, APPROXIMATE_LANES = 32, 8
RECURRING = Seasonal | DiscreteSeasonal | Cycle | Slots


class Parts(NamedTuple):
    totals: Float[Array, "draws parts steps"]  # in the data's units, of the parts up to each
    moving: dict[str, Float[Array, "draws steps"]]  # the parameters that are paths


class Layout(NamedTuple):
    """The parts, and the one that each term and column belongs to; −1 for none."""

    names: list[str]
    terms: list[int]
    columns: list[int]
    levels: list[int]  # the parts that follow neither the calendar nor a regressor

    @staticmethod
    def of(space: Space, labels: tuple[str, ...]) -> "Layout":
        """`labels` name the columns. Terms of the automatic model with one name are added up."""
        names: list[str] = []

        def place(name: str, joins: bool) -> int:
            names.extend([] if joins and name in names else [name := unused(name, names)])
            return names.index(name)

        blocks = [unwrapped(term) for term in terms(space.signal)]
        own = [
            -1
            if _is_silent(block) or isinstance(block, Columns)
            else place(block.label + sharers(block), space.bank_only or isinstance(block, Slots))
            for block in blocks
        ]
        outer = {
            column for block in blocks if isinstance(block, Columns) for column in block.columns
        }
        names.extend([] if names else ["constant"])
        pairs = zip(space.columns, labels, strict=True)
        columns = [place(name, True) if column in outer else -1 for column, name in pairs]
        timed = {at for at, b in zip(own, blocks, strict=True) if isinstance(b, RECURRING)}
        return Layout(names, own, columns, sorted(set(range(len(names))) - timed - set(columns)))

    def adding(self, owners: Any) -> Float[np.ndarray, "parts n"]:
        return 1.0 * (np.arange(len(self.names))[:, None] == np.array(owners, int))


def sharers(block: Block) -> str:
    if isinstance(block, Factor) and not block.by:
        return ""
    return "" if block.by is None else f" by {listing(block.by)}" if block.by else " of all"


def of_terms(
    space: Space, labels: tuple[str, ...], parts: Any, coefficients: Any, columns: Any
) -> Float[Array, "parts steps"]:
    """Running totals of the signal. `columns` are measured from their baselines, and the first part
    has what that leaves over. In NumPy or JAX."""
    layout, xp = Layout.of(space, labels), parts.__array_namespace__()
    found = layout.adding(layout.terms) @ parts + layout.adding(layout.columns) @ xp.nan_to_num(
        coefficients * columns
    )
    return xp.cumsum(found, axis=0) + (parts.sum(axis=0) - found.sum(axis=0))[None]


def parts(
    static: tuple[Problem, int, tuple[str, ...]],
    key: PRNGKeyArray,
    row: Panel,
    particles: Particles,
) -> Parts:
    """`static` holds the number of draws and the columns' labels too."""
    (problem, count, labels), space = static, static[0].space
    width = min(EXACT_LANES if space.exact else APPROXIMATE_LANES, count)
    own = filtering.with_lanes(
        particles.filtered,
        resampled(importance.normalised(particles.log_weights), width),
    )
    measured = own.measures, design.rewound(space.columns, own.design)
    # From its first value on, and with no values after its last step.
    first = jnp.argmax(~jnp.isnan(row.values))
    row = jax.tree.map(lambda leaf: jnp.roll(leaf, -first) if leaf.ndim else leaf, row)
    lanes, state, steps, _ = filtering.begun(problem, own.parameters, row, measured)
    end, past = kernel.run(
        lanes, state, steps, 0, len(steps.seen), lambda outcome: _noted(lanes, outcome)
    )
    scale = lanes.system.family.overall_scale(kernel.overall_scale(lanes.scale_prior, end, 0.0))
    lanes, state, steps, past, scale = lowering.cast((lanes, state, steps, past, scale), float)
    matrix, loadings, z = (
        jax.vmap(kernel.chosen, (None, 0))(lanes.kinds, x)
        for x in (steps.design, steps.loadings, steps.transformed)
    )
    y, noise, jumps = _stand_ins(space, lanes, past, steps.seen, z, scale)
    slots = [
        jax.tree.map(
            lambda moment, at=at: moment * loadings[:, at],
            _smoothed(table, state.slots[at], past, at, steps.places[:, at]),
        )
        for at, table in enumerate(lanes.system.tables)
    ]
    y, noise = y - sum(mean for mean, _ in slots), noise + sum(sd**2 for _, sd in slots)
    baselines = kernel.chosen(
        lanes.kinds, design.baselines(space.columns, own.design, own.measures, space.centred)
    )
    owners, first_column = _owners(space), matrix.shape[1] - len(space.columns)

    def lane(number: Array) -> Array:
        def mine(tree: Any) -> Any:
            return jax.tree.map(lambda leaf: leaf[..., number], tree)

        model = _dense(
            lanes.system, state.moments, mine, mine(matrix), mine(noise), mine(jumps), scale[number]
        )

        def draw(key: PRNGKeyArray) -> Array:
            states = kalman.sample_states(key, model, mine(y))
            normals = jax.random.normal(key, (len(slots), 1)) * jnp.sqrt(scale[number])
            tables = jnp.array(
                [
                    mine(mean) + mine(sd) * normal
                    for (mean, sd), normal in zip(slots, normals, strict=True)
                ]
            )
            signals = jnp.concatenate([(states * model.loading).T, tables.reshape(-1, len(states))])
            columns = mine(matrix)[:, first_column:] - mine(baselines)[None]
            totals = of_terms(
                space,
                labels,
                owners @ signals,
                states[:, states.shape[1] - len(space.columns) :].T,
                columns.T,
            )
            return (
                space.model.mean(totals)  # type: ignore[attr-defined]
                if space.observed
                else own.measures.restored(lanes.kinds[number], totals)
            )

        return jax.vmap(draw)(jax.random.split(jax.random.fold_in(key, number), -(-count // width)))

    totals = jax.lax.collapse(jax.lax.map(lane, jnp.arange(width)).swapaxes(0, 1), 0, 2)[:count]
    if space.censored:
        floor = jnp.where(own.measures.support.one_sided, 0, -jnp.inf)
        totals = totals.at[:, -1].max(floor)
    return Parts(jnp.roll(totals, first, axis=2), {})


def _is_silent(block: Block) -> bool:
    return (
        isinstance(block, Zero | Noise | HeavyNoise | Volatility | MixedFrequency)
        and block.by is None
    )


def _owners(space: Space) -> Float[np.ndarray, "terms states+tables"]:
    shapes = [completion.outline(term, unrolled=False) for term in terms(space.signal)]
    sizes = [
        [len(getattr(shape, name)) for shape in shapes]
        for name in ("loading", "amplitude", "columns", "places")
    ]
    index = np.arange(len(shapes))
    return 1.0 * (index[:, None] == np.repeat(np.tile(index, 4), np.ravel(sizes)))


def _noted(lanes: Lanes, outcome: Outcome) -> Any:
    slots: list = [(slot.mean, slot.variance) for slot in outcome.slots]
    expected = outcome.ordinary / lanes.system.family.variance(outcome.signal)
    return outcome._replace(slots=slots, spike=expected)


def _stand_ins(
    space: Space, lanes: Lanes, past: Outcome, seen: Array, z: Array, scale: Array
) -> tuple[Array, ...]:
    """A Gaussian observation for each step, its variance, and that of a jump after the step."""
    if space.gaussian:
        return jnp.where(seen[:, None], z, jnp.nan), lanes.system.family.noise[None] + 0 * z, 0 * z  # type: ignore[attr-defined]
    # A count of zero leaves the variance as it was, so counts go by their expected information.
    counted = lanes.system.family.overall_scale(0 * scale) == 1
    information = jnp.maximum(jnp.where(counted[None], past.spike, past.local.information), 1e-12)
    # A shift is confirmed by its second value. Both were no outliers after all.
    later = jnp.pad(past.jump, [(0, 2), (0, 0)])
    shifted = (later[:-2] != 0) | (later[1:-1] != 0) | (sum(peak != 0 for peak in past.peaks) > 0)
    y = past.signal.mean + jnp.where(shifted, past.local.error, past.local.score / information)
    variance = jnp.where(shifted, past.local.variance, 1 / information)
    noise = jnp.maximum(variance - past.signal.variance, 1e-4 * variance)
    return (
        jnp.where(seen[:, None], y, jnp.nan),
        jnp.where(seen[:, None], noise, 1),
        later[2:] ** 2 / scale[None],
    )


def _smoothed(
    table: Table, start: Any, past: Outcome, number: int, places: Array
) -> tuple[Array, Array]:
    """The mean and the sd of each step's slot: a Rauch-Tung-Striebel pass through its visits."""

    def back(later: Array, now: tuple) -> tuple[Array, tuple[Array, Array]]:
        place, (mean, variance), peak = now
        following, spread, next_peak, visited = later[jnp.maximum(place, 0)]
        gain = visited * (1 - table.drift / (variance + 1e-30))
        mean += gain * (following - next_peak - mean)
        variance = (1 - gain**2) * variance + gain**2 * spread - (1 - gain) * table.drift
        row = jnp.stack([mean, jnp.maximum(variance, 0), peak, jnp.ones_like(peak)])
        # A peak was there at the visit before the one that confirmed it.
        return jnp.where(place >= 0, later.at[place].set(row), later), (
            mean + next_peak,
            jnp.sqrt(row[1]),
        )

    blank = jnp.zeros((len(start.mean), 4, start.mean.shape[1]))
    return jax.lax.scan(
        back, blank, (places, past.slots[number], past.peaks[number]), reverse=True
    )[1]


def _dense(
    system: System,
    start: Moments,
    mine: Any,
    matrix: Array,
    noise: Array,
    jumps: Array,
    scale: Array,
) -> kalman.StateSpace:
    """One lane as a state space for the plain Kalman kernels."""
    moments, size = mine(start), len(system.loading)
    covariance = jnp.block([
        [moments.state_covariance, moments.cross_covariance],
        [moments.cross_covariance.T, moments.coefficient_covariance],
    ])  # fmt: skip
    disturbance = block_diag(mine(system.disturbance), mine(system.drift))
    if system.jumps:
        shares = jnp.pad(mine(system.jumps.diagonal), (0, len(disturbance) - size))
        disturbance = disturbance[None] + jumps[:, None, None] * shares[None]
    return kalman.StateSpace(
        kalman.Gaussian(jnp.concatenate(moments[:2]), covariance * scale),
        mine(
            system.transition(jnp.broadcast_to(jnp.eye(size)[..., None], system.disturbance.shape))
        ),
        disturbance * scale,
        jnp.concatenate(
            [jnp.broadcast_to(mine(system.loading), (len(matrix), size)), matrix], axis=1
        ),
        noise * scale,
    )
