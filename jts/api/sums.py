"""Sample paths as a stream of blocks, and their sums over series and over time."""

import dataclasses
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

import numpy as np
from jaxtyping import Float, Int

from jts.api.results import Fit
from jts.data import alignment, layout
from jts.data.calendar import Calendar, Step
from jts.data.labels import Labels
from jts.data.parsing.table import split_names
from jts.data.timeseries import TimeSeries
from jts.errors import InputError, require_count
from jts.hierarchy import aggregation
from jts.reporting import log

# Numbers in one block.
BLOCK_SIZE = 2**23
MONTHS = (
    *("january", "february", "march", "april", "may", "june"),
    *("july", "august", "september", "october", "november", "december"),
)


class Paths(NamedTuple):
    """Some series over a run of steps. Each series' blocks come in order of time."""

    rows: Int[np.ndarray, " rows"]
    start: int
    draws: Float[np.ndarray, "rows steps count"]

    @property
    def steps(self) -> slice:
        return slice(self.start, self.start + self.draws.shape[1])


# Given a mask of series, it yields blocks that cover exactly those.
Source = Callable[[np.ndarray], Iterator[Paths]]


def over_series(
    source: Source, groups: Int[np.ndarray, " series"], shape: tuple[int, int], skip_empty: bool
) -> Source:
    """The sum of each group's series, whose paths have that `shape`. The group −1 is left out."""

    def blocks(wanted: np.ndarray) -> Iterator[Paths]:
        places, totals = np.cumsum(wanted) - 1, np.zeros((wanted.sum(), *shape))
        for block in source(wanted[groups] & (groups >= 0)):
            draws = np.nan_to_num(block.draws) if skip_empty else block.draws
            for group in np.unique(own := groups[block.rows]):
                totals[places[group], block.steps] += draws[own == group].sum(axis=0)
        yield Paths(np.flatnonzero(wanted), 0, totals)

    return blocks


def grouped(labels: Labels, members: np.ndarray, by: Any) -> tuple[np.ndarray, Labels]:
    """Each series' group by those keys, or −1 if it is no member; and the groups' labels."""
    names, groups = split_names(by, labels.columns), np.where(members, 0, -1)
    if unknown := [name for name in names if name not in labels.columns]:
        raise InputError(f"There is no key {unknown[0]!r}. The keys are {list(labels.columns)}.")
    if not names:
        return groups, Labels(time=labels.time, value=labels.value, library=labels.library)
    own = labels.texts().loc[members, names]
    groups[members] = own.groupby(names, dropna=False, sort=False).ngroup()
    return groups, dataclasses.replace(labels.with_keys(own.drop_duplicates()), nodes=False)


def of_leaves(leaves: Float[np.ndarray, "leaves horizon count"], matrix: Any, known: Any) -> Source:
    """The nodes that `matrix` sums from these paths. Those that are not `known` are NaN."""

    def blocks(wanted: np.ndarray) -> Iterator[Paths]:
        rows = np.flatnonzero(wanted)
        for part in np.array_split(
            rows, min(len(rows) * leaves[0].size // BLOCK_SIZE + 1, len(rows))
        ):
            totals = (matrix[part] @ leaves.reshape(len(leaves), -1)).reshape(-1, *leaves.shape[1:])
            yield Paths(part, 0, np.where(known[part, None, None], totals, np.nan))

    return blocks


def history(fit: Fit) -> TimeSeries:
    """The series, with each missing value as it was predicted, so that they can be added up."""
    values, _, lengths = fit.series.rows
    gaps = np.isnan(values) & (np.arange(values.shape[1]) < lengths[:, None])
    if not (gaps := gaps & np.logical_or.accumulate(~np.isnan(values), axis=1)).any():
        return fit.series
    log.info("In totals, each missing past value counts as it was predicted.")
    filled = fit.series.with_values(np.where(gaps, fit.fitted().values, values))
    if not fit.hierarchy:
        return filled
    leaves = filled.take(np.arange(len(lengths))[-fit.hierarchy.shape[1] :])
    return history_of_sums(leaves, fit.hierarchy.matrix, fit.series.labels)


def history_of_sums(series: TimeSeries, matrix: Any, labels: Labels) -> TimeSeries:
    values, ticks, _ = aggregation.on_one_grid(series)
    return TimeSeries.of(
        layout.aligned(matrix @ np.nan_to_num(values), ticks), labels, series.calendar
    )


def over_time(
    source: Source, bounds: Int[np.ndarray, " periods+1"], so_far: Float[np.ndarray, " series"]
) -> Source:
    """Each series summed over the steps from one bound to the next. The first gains `so_far`."""

    def blocks(wanted: np.ndarray) -> Iterator[Paths]:
        unfinished: dict[int, np.ndarray] = {}
        for block in source(wanted):
            start, stop, name = block.start, block.steps.stop, int(block.rows[0])
            for period in np.flatnonzero((bounds[:-1] < stop) & (bounds[1:] > start)):
                first, last = bounds[period : period + 2] - start
                total = block.draws[:, max(first, 0) : last].sum(axis=1, keepdims=True)
                total += unfinished.pop(name, 0)
                if start + last > stop:
                    unfinished[name] = total
                else:
                    actual = so_far[block.rows, None, None] * (period == 0)
                    yield Paths(block.rows, int(period), total + actual)

    return blocks


def periods(
    calendar: Calendar,
    ticks: Int[np.ndarray, "series horizon"],
    period: int | str | Step,
    ending: int | str | None,
    begun: bool,
) -> tuple[np.ndarray, Int[np.ndarray, "series periods"], Calendar]:
    """The bounds of the whole periods among the steps, their times, and their calendar.

    With `begun`, one that began before the steps counts as whole.
    """
    horizon, step = ticks.shape[1], calendar.even_step
    if not isinstance(period, str | Step) or str(period).isdecimal():
        size: Any = int(period) if isinstance(period, str) else period
        if begun or ending is not None:
            raise InputError("ending and actuals need a period of the calendar, such as year.")
        require_count("The steps of a period", size, horizon)
        bounds = np.arange(0, horizon + 1, size)
        longer = Step(step.unit, step.count * size, step.anchor)
        times, calendar = ticks[:, bounds[:-1]], Calendar(calendar.dated, calendar.zone, longer)
    else:
        require_same_times(ticks)
        around = calendar.advance(ticks[0, [0, -1]], np.array([-1, 1]))
        calendar = alignment.binning(calendar, Step.parse(period), None)
        if calendar.even_step.ticks < step.ticks:
            raise InputError(f"A period of {calendar.step} is shorter than the step, {step}.")
        origin = None if ending is None else _year_start(calendar, ending, around[0])
        edges = alignment.bin_edges(calendar, around[0], around[1], origin, 1)[:-1]
        edges = edges[max(edges.searchsorted(ticks[0, 0], "right") - 1, 0) :]
        edges = edges if begun else edges[edges > around[0]]
        bounds, times = ticks[0].searchsorted(edges), np.tile(edges[:-1], (len(ticks), 1))
        if len(bounds) < 2:
            raise InputError(f"The horizon holds no whole period of {calendar.step}. Lengthen it.")
    if left := horizon - np.ptp(bounds):
        log.info("Left out %d of the steps, which make no whole period.", left)
    return bounds, times, calendar


def _year_start(calendar: Calendar, ending: int | str, before: int) -> int:
    """Of a fiscal year that ends with that month."""
    word = str(ending).strip().lower()
    found = [n for n, name in enumerate(MONTHS, 1) if word in (name, name[:3], str(n))]
    if not found or calendar.even_step.unit != "month":
        raise InputError(
            f"ending is a fiscal year's last month, such as June, and goes with years or quarters;"
            f" not {ending!r} with {calendar.step}."
        )
    year = calendar.index(np.array([before]))[0].year - 1
    return calendar.tick(f"{year}-{found[0] % 12 + 1:02}-01")


def require_same_times(ticks: Int[np.ndarray, "series horizon"]) -> None:
    if np.ptp(ticks[:, 0]):
        raise InputError(
            "These series end at different times, and so do their forecasts. Fit them with a"
            " hierarchy, or align them first."
        )
