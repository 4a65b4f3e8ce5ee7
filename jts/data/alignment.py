"""Bring series onto the same times: by a join, a given list of times, or resampling."""

import dataclasses
from collections.abc import Iterator
from typing import Literal

import numpy as np
import pandas as pd

from jts.data import cycles, layout, opening, stepping
from jts.data.calendar import Calendar
from jts.data.layout import Rows
from jts.data.steps import DAY, WEEK, Step
from jts.errors import InputError

Aggregate = Literal["mean", "sum", "median", "first", "last", "min", "max"]
Fill = Literal["linear", "previous", "next", "nearest", "zero", "none"]


def union(rows: Rows, trim: bool = False, dropna: bool = False) -> np.ndarray:
    """The times that any series has. `trim` keeps those within the span of every series."""
    parts = list(_times(rows, dropna))
    if trim and parts:
        if not all(map(len, parts)):
            return np.empty(0, np.int64)
        start, end = max(part[0] for part in parts), min(part[-1] for part in parts)
        parts = [part[part.searchsorted(start) : part.searchsorted(end, "right")] for part in parts]
    if len(parts) == 1:
        return parts[0]
    ticks = np.concatenate([np.empty(0, np.int64), *parts])
    ticks.sort()
    return ticks[np.append(True, ticks[1:] != ticks[:-1])[: len(ticks)]]


def intersection(rows: Rows) -> np.ndarray:
    """The times at which every series has a value."""
    common, *parts = sorted(_times(rows, dropna=True), key=len) or [np.empty(0, np.int64)]
    for part in parts:
        common = common[part.take(part.searchsorted(common), mode="clip") == common]
    return common


def at(rows: Rows, ticks: np.ndarray, fill: Fill) -> Rows:
    """Every series at `ticks`, filled in where it has no value there."""
    layout.require_room(len(rows.lengths), len(ticks))
    result = np.empty((len(rows.lengths), len(ticks)))
    for members, own, values in _complete_blocks(rows):
        _fill(result[members], ticks, own, values, fill)
    return layout.aligned(result, ticks)


def resample(
    rows: Rows, calendar: Calendar, origin: int | None, aggregate: Aggregate, fill: Fill, trim: bool
) -> Rows:
    """Aggregate into bins of the calendar's step, each closed and labelled on the left.

    Each series is binned on its own times, so their union is never built.
    """
    spans = np.array([(part[0], part[-1]) for part in _times(rows, dropna=True) if len(part)])
    if not len(spans):
        return at(rows, np.empty(0, np.int64), fill)
    edges = bin_edges(calendar, spans.min(), spans.max(), origin, len(rows.lengths))
    labels = edges[:-1]
    if trim:
        first, last = edges.searchsorted([spans[:, 0].max(), spans[:, 1].min()], "right") - 1
        labels = labels[first : last + 1]
    result = np.empty((len(rows.lengths), len(labels)))
    for members, ticks, values in _complete_blocks(rows):
        if len(edges) < len(ticks):
            bounds = ticks.searchsorted(edges)
            bins = np.flatnonzero(bounds[1:] != bounds[:-1])
            starts = bounds[bins]
        else:
            bins = edges.searchsorted(ticks, "right") - 1
            starts = np.flatnonzero(np.diff(bins, prepend=-1))
            bins = bins[starts]
        _fill(result[members], labels, edges[bins], _reduced(values, starts, aggregate), fill)
    return layout.aligned(result, labels)


def binning(calendar: Calendar, step: Step, origin: int | None) -> Calendar:
    """The calendar of bins of `step`, dated by their start.

    Months begin on their first day, or on `origin`'s. Closed times get no bins.
    """
    calendar.require_suits(step)
    own, anchor = calendar.step, step.anchor
    if step.unit == "month" and (anchor is None or (origin is None and _ends(step))):
        day = 1 if origin is None else calendar.index(np.array([origin]))[0].day
        step = dataclasses.replace(step, anchor=day)
    elif step.unit == "half month" and (anchor is None or (origin is None and _ends(step))):
        step = dataclasses.replace(step, anchor=(1, (*step.numbers, 15)[0] + 1))
    elif step.unit == "fiscal month" and len(step.numbers) < 2:
        if origin is None:
            raise InputError(
                "Periods of 4 and 5 weeks need the first day of a year: see the origin of"
                " `TimeSeries.align`."
            )
        step = stepping.with_fiscal_years(step, calendar.nominal(np.array([origin])))
        step = dataclasses.replace(step, ends=False)
    elif step.is_weeks and step.ends and origin is None:
        first = (anchor + 1) % 7 if isinstance(anchor, int) else 0
        step = dataclasses.replace(step, anchor=first, ends=False)
    elif own and own.unit == "open" and step.unit in ("clock", "elapsed") and not DAY % step.count:
        step = opening.of_whole(own, step.count) if step.count >= own.numbers[0] else step
    return dataclasses.replace(calendar, step=step)


def dated_as(step: Step, bins: Calendar, starts: np.ndarray) -> tuple[np.ndarray, Calendar]:
    """The dates and calendar of the `bins` made for `step`: their last days if it says so."""
    if not _ends(step) or step.unit == "fiscal month" or step == bins.step:
        return starts, bins
    wall = bins.nominal(bins.advance(starts, np.ones(1, int))) - DAY
    if step.anchor == "last business day":
        wall = cycles.moved(wall, np.zeros(1, int), step)
    step = dataclasses.replace(step, anchor=None) if step.is_weeks else step
    return bins.from_wall(wall), dataclasses.replace(bins, step=step)


def _ends(step: Step) -> bool:
    if step.unit == "half month":
        return 31 in step.numbers
    return step.anchor in (31, "last business day") or bool(step.ends)


def bin_edges(
    calendar: Calendar, first: int, last: int, origin: int | None, series: int
) -> np.ndarray:
    """Bin edges through `origin`, from it or before `first` to after `last`."""
    step, start = calendar.even_step, np.array([first if origin is None else origin])
    in_days = step.unit not in ("clock", "elapsed") or step.count % DAY == 0
    if origin is None and calendar.dated and in_days:
        start = calendar.from_wall(calendar.wall(start) // DAY * DAY)
    zero, low, high = calendar.ordinals(np.array([start[0], first, last]), step)
    # Weeks, quarters and years begin where the calendar's do.
    shift = 0
    if origin is None and step.unit == "month" and 12 % step.count == 0:
        shift = zero % step.count
    elif origin is None and step.is_weeks and (step.count == WEEK or step.anchor is not None):
        weekday = step.anchor if isinstance(step.anchor, int) else 0
        shift = (zero - cycles.MONDAY - weekday * DAY) % WEEK
    single = dataclasses.replace(calendar, step=dataclasses.replace(step, count=1))
    layout.require_room(series, (high - min(low, zero)) // step.count)
    counts = np.arange(min((low - zero) // step.count, 0) - 1, (high - zero) // step.count + 3)
    edges = single.advance(start, counts * step.count - shift)
    begin = edges.searchsorted(first if origin is None else min(first, origin), "right") - 1
    return edges[begin : edges.searchsorted(last, "right") + 1]


def _reduced(values: np.ndarray, starts: np.ndarray, aggregate: Aggregate) -> np.ndarray:
    """One value for each run of columns, which begin at `starts`."""
    if len(starts) == values.shape[1]:
        return values
    sizes = np.diff(starts, append=values.shape[1])
    if aggregate in ("first", "last"):
        return values.take(starts if aggregate == "first" else starts + sizes - 1, axis=1)
    if aggregate == "median":
        return _medians(values, starts, sizes)
    function = {"min": np.minimum, "max": np.maximum}.get(aggregate, np.add)
    reduced = function.reduceat(values, starts, axis=1)
    return reduced / sizes if aggregate == "mean" else reduced


def _medians(values: np.ndarray, starts: np.ndarray, sizes: np.ndarray) -> np.ndarray:
    """Bins of one size are sorted together."""
    medians = np.empty((len(values), len(starts)))
    for size in pd.unique(sizes):
        bins = np.flatnonzero(sizes == size)
        ordered = values.take(starts[bins, None] + np.arange(size), axis=1)
        ordered.sort(axis=2)
        medians[:, bins] = (ordered[..., (size - 1) // 2] + ordered[..., size // 2]) / 2
    return medians


def _fill(
    out: np.ndarray, wanted: np.ndarray, ticks: np.ndarray, values: np.ndarray, fill: Fill
) -> None:
    """Write into `out` the rows of `values`, known at `ticks`, as they stand at `wanted`.

    Outside the span of `ticks`, the fills that copy or interpolate hold the nearest value.
    """
    if not len(ticks) or not len(wanted):
        out[:] = 0.0 if fill == "zero" else np.nan
        return
    offset = ticks.searchsorted(wanted[0])
    if np.array_equal(ticks[offset : offset + len(wanted)], wanted):
        out[:] = values[:, offset : offset + len(wanted)]
    elif fill == "linear":
        # Measured from the first time, ticks are exact as floats.
        x, known = (wanted - ticks[0]).astype(float), (ticks - ticks[0]).astype(float)
        for row, own in zip(out, values, strict=True):
            row[:] = np.interp(x, known, own)
    elif fill in ("zero", "none"):
        places = _sources(ticks[1:], wanted)
        values.take(places, axis=1, out=out, mode="clip")
        np.copyto(out, 0.0 if fill == "zero" else np.nan, where=ticks[places] != wanted)
    else:
        halfway = ticks[:-1] + np.diff(ticks) // 2 if fill == "nearest" else ticks[:-1]
        switches = ticks[1:] if fill == "previous" else halfway + 1
        values.take(_sources(switches, wanted), axis=1, out=out, mode="clip")


def _sources(switches: np.ndarray, wanted: np.ndarray) -> np.ndarray:
    """How many of `switches` each wanted time has reached. The shorter list is looked up."""
    if len(wanted) <= len(switches):
        return switches.searchsorted(wanted, "right")
    return np.bincount(wanted.searchsorted(switches), minlength=len(wanted) + 1)[:-1].cumsum()


def _times(rows: Rows, dropna: bool) -> Iterator[np.ndarray]:
    if dropna:
        return (ticks for _, ticks, _ in _complete_blocks(rows))
    count = 1 if rows.share_times else len(rows.lengths)
    return (rows.ticks[row, :length] for row, length in enumerate(rows.lengths[:count]))


def _complete_blocks(rows: Rows) -> Iterator[tuple[slice, np.ndarray, np.ndarray]]:
    """Series without their missing values: all together if they have the same times left."""
    missing = np.isnan(rows.values)
    if rows.share_times and len(missing):
        if not missing.any():
            yield slice(None), rows.ticks[0], rows.values
            return
        if (missing == missing[0]).all():
            yield slice(None), rows.ticks[0, ~missing[0]], rows.values.compress(~missing[0], axis=1)
            return
    gappy = np.count_nonzero(missing, axis=1) > missing.shape[1] - rows.lengths
    for row, length in enumerate(rows.lengths.tolist()):
        known = ~missing[row] if gappy[row] else slice(length)
        yield slice(row, row + 1), rows.ticks[row, known], rows.values[row, known][None]
