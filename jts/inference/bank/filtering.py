"""Run the strided filter over a panel: every candidate to score, the retained ones for states."""

import functools
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float, Int

from jts.inference.bank import seating
from jts.inference.candidates import Candidates, Space
from jts.inference.dependence import WINDOW
from jts.inference.panel import Panel
from jts.kernels import devices, strided
from jts.kernels.batching import batches, concatenate, groups, one_ahead, power_of_two, stack, take
from jts.reporting import track

# Series that share their gaps are scored in tiles of one of these sizes. The covariance recursion
# costs as much as some 40 series, so finer sizes would only add compilation.
SMALL_TILE, LARGE_TILE = 8, 128
# Numbers that one call works on: few enough to stay in cache, enough to hide the call's cost.
WORKING_SET = 2**18
# Values that are transformed at one time.
SECTION = 2**21
# With more than this many tiles to settle, each device takes this many steps of them in a call.
MANY_TILES, CALL_STEPS = 128, 1024
# A series' innovations are the mean of those under about this many of its kept candidates.
WITNESSES = 4


class Sums(NamedTuple):
    """All that a score needs of a series under a candidate: as `plain`, `near` and `far`."""

    squares: Float[np.ndarray, "3 n k transforms"]
    log_scales: Float[np.ndarray, "3 n k transforms"]


class Choice(NamedTuple):
    """For each series, the candidates and transforms that it keeps."""

    candidates: Int[np.ndarray, "n kept"]
    transforms: Int[np.ndarray, "n kept"]


class States(NamedTuple):
    """Where each kept candidate stands at the step after its series' last row.

    Covariances do not depend on the data, so series with the same gaps and length share them.
    """

    means: Float[np.ndarray, "n kept d"]
    innovations: Float[np.ndarray, "n window"]  # the latest, in no fixed unit; zero where unknown
    shared: Int[np.ndarray, "n kept"]  # rows of the two tables below
    covariances: Float[np.ndarray, "g d d"]
    candidates: Int[np.ndarray, " g"]


class Timeline(NamedTuple):
    """What the series in one call have in common."""

    design: Any  # steps × q
    observed: Any
    length: int
    strides: int


def sums(
    space: Space, panel: Panel, bank: Candidates, rows: np.ndarray, weights: np.ndarray
) -> Sums:
    """Score the series `rows` under every candidate, with a row of `weights` for each."""
    count, kinds = len(bank.initial.mean), len(panel.powers)
    result = Sums(*np.empty((2, 3, len(rows), count, kinds)))
    steps, timeline_of = panel.padded_steps(space.stride), _timelines(space, panel)
    longest_first = np.argsort(-panel.ends[rows], kind="stable")
    alike = groups(panel.patterns[rows[longest_first]])
    tiles = [
        tile
        for group in alike
        for tile in batches(longest_first[group], _tile_size(len(group), len(alike)))
    ]

    @functools.cache
    def on_device(size: int) -> list[Candidates]:
        return [devices.placed(take(bank, batch)) for batch, _ in batches(np.arange(count), size)]

    def started(tile: np.ndarray) -> list:
        members = rows[tile]
        timeline = timeline_of(members[0], panel.ends[members[0]])
        own = np.pad(weights[tile], [(0, 0), (0, steps - weights.shape[1])])
        y, columns = panel.z(members, steps).reshape(-1, steps).T, np.repeat(own, kinds, axis=0).T
        shared = devices.placed((timeline, y, columns), whole=True)
        calls = on_device(devices.batch_size(_at_once(space, y.shape[1]), count))
        return [_score(batch, *shared) for batch in calls]

    working = ((tile[:real], started(tile)) for tile, real in track(tiles, "Scoring candidates"))
    for tile, calls in one_ahead(working):
        parts = concatenate([jax.device_get(call) for call in track(calls, "Scoring candidates")])
        for table, part in zip(result, take(parts, slice(count)), strict=True):
            table[:, tile] = np.moveaxis(part.reshape(count, 3, -1, kinds)[:, :, : len(tile)], 0, 2)
    return result


def states(
    space: Space, panel: Panel, bank: Candidates, choice: Choice, weights: np.ndarray
) -> tuple[States, Float[np.ndarray, "n kept"]]:
    """Filter each series to its last row under its kept candidates; and sum their squared errors.

    `weights` (n × steps) weigh the squared innovations, from which the overall scale is learned.
    """
    shape = choice.candidates.shape
    means, squares = np.empty((*shape, space.states)), np.empty(shape)
    shared, table_size = np.empty(shape, np.int64), 0
    innovations = np.zeros((shape[0], min(WINDOW, panel.padded_steps(space.stride))))
    spacing, tables = max(shape[1] // WITNESSES, 1), []
    outputs = "means", "near", "covariance", "innovations"
    for call in _calls(space, panel, bank, choice, weights, outputs):
        where, item, column = call.where, call.item, call.column
        means[where] = call.swept["means"][item, :, column]
        squares[where] = call.swept["near"].squares[item, column]
        heard = where[1] % spacing == spacing // 2
        np.add.at(
            innovations, where[0][heard], call.swept["innovations"][item[heard], :, column[heard]]
        )
        _, first, table_row = np.unique(call.recursion, return_index=True, return_inverse=True)
        shared[where] = table_size + table_row
        table_size += len(first)
        covariances = call.swept["covariance"][item[first]].astype(float)
        tables.append((covariances, choice.candidates[where][first]))
    return States(means, innovations, shared, *concatenate(tables)), squares


def predictions(
    space: Space, panel: Panel, bank: Candidates, choice: Choice
) -> Iterator[tuple[tuple[np.ndarray, np.ndarray], np.ndarray, np.ndarray]]:
    """Batches of (series, slots), with transformed one-step predictions and their sds over σ."""
    width = panel.values.shape[1]
    for call in _calls(space, panel, bank, choice, panel.observed, ("predictions", "near")):
        scales = np.exp(call.swept["near"].log_scales[call.item, :width])
        yield call.where, call.swept["predictions"][call.item, :width, call.column], scales


class _Call(NamedTuple):
    """One batch of items. An item is a candidate with a few series that keep it."""

    where: tuple[np.ndarray, np.ndarray]  # the series and slots served
    item: np.ndarray  # ...and where each lies in `swept`
    column: np.ndarray
    recursion: np.ndarray  # the same number where the covariance is the same
    swept: dict[str, Any]


def _calls(
    space: Space,
    panel: Panel,
    bank: Candidates,
    choice: Choice,
    weights: np.ndarray,
    outputs: tuple[str, ...],
) -> Iterator[_Call]:
    steps, timeline_of = panel.padded_steps(space.stride), _timelines(space, panel)
    size = max(min(_at_once(space, seating.WIDTH), 32) // len(devices.local()), 1)
    span = panel.lengths.max() + 1
    histories = (panel.patterns * span + panel.lengths) * span + panel.ends
    order, rows_at_once = np.argsort(histories, kind="stable"), max(SECTION // steps, 1)

    def started(rows: np.ndarray) -> Iterator[_Call]:
        z = panel.z(rows, steps)
        weighted = np.pad(weights[rows], [(0, 0), (0, steps - weights.shape[1])])
        seats = seating.seated(histories[rows], *take(choice, rows), size)
        tiles = seats.tile[-1] + 1
        count = devices.batch_size(max(CALL_STEPS // steps, 1) if tiles > MANY_TILES else 1, tiles)
        for slots in track(groups(seats.tile[seats.of_slot] // count), "Filtering"):
            pair = seats.of_slot[slots]
            own = slice(pair.min(), pair.max() + 1)
            member, tile, item = seats.member[own], seats.tile[own] % count, seats.item[own]
            y, w = np.zeros((2, count, size, steps, seats.width))
            y[tile, item, :, seats.column[own]] = z[member, seats.transform[own]]
            w[tile, item, :, seats.column[own]] = weighted[member]
            candidates, owners = np.zeros((count, size), int), np.full(count, rows[member[0]])
            candidates[tile, item], owners[tile] = seats.candidate[own], rows[member]
            timelines = stack([timeline_of(row, panel.lengths[row]) for row in owners])
            inputs = take(bank, candidates), timelines, y, w
            member, slot = np.divmod(slots, choice.candidates.shape[1])
            yield _Call(
                (rows[member], slot),
                seats.tile[pair] % count * size + seats.item[pair],
                seats.column[pair],
                seats.recursion[pair],
                _settle(*inputs, outputs=outputs),
            )

    sections = np.array_split(order, -(-len(order) // rows_at_once))
    for call in one_ahead(c for rows in track(sections, "Filtering") for c in started(rows)):
        yield call._replace(swept=jax.device_get(call.swept))


def _timelines(space: Space, panel: Panel) -> Callable[[int, int], Timeline]:
    steps = panel.padded_steps(space.stride)
    _, firsts, phase = np.unique(panel.phases, return_index=True, return_inverse=True)

    @functools.lru_cache(maxsize=1)
    def design(row: int) -> np.ndarray:
        return panel.design(space.waves, row, steps)

    def timeline(row: int, length: int) -> Timeline:
        own = design(row if panel.columns else firsts[phase[row]])
        return Timeline(own, panel.filtered(row, steps), int(length), -(-length // space.stride))

    return timeline


def _tile_size(series: int, patterns: int) -> int:
    if series == 1 and patterns > seating.MANY_PATTERNS:
        return 1
    if series <= 4 * SMALL_TILE:
        return SMALL_TILE
    return min(LARGE_TILE * devices.room(), max(power_of_two(series), LARGE_TILE))


def _at_once(space: Space, columns: int) -> int:
    """How many candidates one call takes."""
    width = space.stride + space.states
    return min(power_of_two(WORKING_SET / (width * (width + columns))), 64)


def _sweep(candidate: Candidates, timeline: Timeline, y: Array, weights: Array) -> strided.Swept:
    design, observed, length, strides = timeline
    return strided.sweep(
        candidate.lifted, candidate.initial, design, observed, length, y, weights, strides
    )


@devices.spread(1, 2, 3)
def _score(bank: Candidates, timeline: Timeline, y: Array, weights: Array) -> tuple[Array, Array]:
    swept = jax.vmap(_sweep, (0, None, None, None))(bank, timeline, y, weights)
    kinds = (swept.plain, 1.0 * (weights > 0)), (swept.near, weights), (swept.far, weights)
    return (
        jnp.stack([errors.squares for errors, _ in kinds], axis=1),
        jnp.stack([errors.log_scales @ by for errors, by in kinds], axis=1),
    )


@devices.spread()
def _settle(
    bank: Candidates, timelines: Timeline, y: Array, weights: Array, outputs: tuple[str, ...]
) -> dict[str, Array]:
    """The arguments have an axis of tiles, and the results one of all their items."""

    def tile(inputs: tuple) -> dict[str, Array]:
        swept = jax.vmap(_sweep, (0, None, 0, 0))(*inputs)
        results = swept._asdict() | {"innovations": _latest_innovations(swept, *inputs[1:3])}
        return {name: results[name] for name in outputs}

    # A CPU takes them in turn, so that each stays in its cache.
    together = None if jax.default_backend() == "cpu" else len(y)
    found = jax.lax.map(tile, (bank, timelines, y, weights), batch_size=together)
    return jax.tree.map(lambda leaf: jax.lax.collapse(leaf, 0, 2), found)


def _latest_innovations(swept: strided.Swept, timeline: Timeline, y: Array) -> Array:
    """Those of the steps just before `length`, with a sum of squares of one for each column."""
    steps = timeline.length + jnp.arange(-min(WINDOW, y.shape[1]), 0)
    known = (steps >= 0) & timeline.observed[steps]
    errors = (y - swept.predictions)[:, steps] * jnp.exp(-swept.near.log_scales[:, steps, None])
    errors = jnp.where(known[:, None], errors, 0)
    norms = jnp.linalg.norm(errors, axis=1, keepdims=True)
    return jnp.where(norms > 0, errors / norms, 0)
