"""Sample paths as a stream of blocks, and their sums over series and over time."""

from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

import numpy as np
from jaxtyping import Float, Int

from jts.data import alignment
from jts.data.calendar import Calendar, Step
from jts.errors import InputError, require_count
from jts.reporting import log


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
    source: Source, members: np.ndarray, horizon: int, count: int, skip_empty: bool
) -> Source:
    """One series: the sum of those where the mask `members` is true."""
    add = np.nansum if skip_empty else np.sum

    def blocks(_: np.ndarray) -> Iterator[Paths]:
        total = np.zeros((1, horizon, count))
        for block in source(members):
            total[0, block.steps] += add(block.draws, axis=0)
        yield Paths(np.zeros(1, int), 0, total)

    return blocks


def over_time(source: Source, bounds: Int[np.ndarray, " periods+1"]) -> Source:
    """Each series summed over the steps from one bound up to the next."""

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
                    yield Paths(block.rows, int(period), total)

    return blocks


def periods(
    calendar: Calendar, ticks: Int[np.ndarray, "series horizon"], period: int | str | Step
) -> tuple[np.ndarray, Int[np.ndarray, "series periods"], Calendar]:
    """The bounds of the whole periods among the steps, their times, and their calendar."""
    horizon, step = ticks.shape[1], calendar.even_step
    if not isinstance(period, str | Step) or str(period).isdecimal():
        size: Any = int(period) if isinstance(period, str) else period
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
        edges = alignment.bin_edges(calendar, around[0], around[1], None, 1)[1:-1]
        bounds, times = ticks[0].searchsorted(edges), np.tile(edges[:-1], (len(ticks), 1))
        if len(bounds) < 2:
            raise InputError(f"The horizon holds no whole period of {calendar.step}. Lengthen it.")
    if left := horizon - np.ptp(bounds):
        log.info("Left out %d of the steps, which make no whole period.", left)
    return bounds, times, calendar


def require_same_times(ticks: Int[np.ndarray, "series horizon"]) -> None:
    if np.ptp(ticks[:, 0]):
        raise InputError(
            "These series end at different times, and so do their forecasts. Fit them with a"
            " hierarchy, or align them first."
        )
