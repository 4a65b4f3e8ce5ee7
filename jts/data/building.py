"""Series from arrays, from dicts and from other series. They keep exactly the entries given."""

import dataclasses
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import pandas as pd

from jts.data import grid, layout, stepping
from jts.data.calendar import Calendar, Step
from jts.data.labels import Labels
from jts.data.layout import Flat, Rows
from jts.data.parsing import times
from jts.errors import InputError
from jts.reporting import listing

Parts = tuple[Rows, Labels, Calendar]


def from_array(values: Any, when: Any, start: Any, step: Any, names: Sequence[str] | None) -> Parts:
    if isinstance(values, pd.DataFrame | pd.Series) and when is None and start is None:
        raise InputError("from_array would ignore the index. Use from_frame, or give the times.")
    try:
        values = np.array(np.ma.asarray(values, float).filled(np.nan), ndmin=2)
    except (TypeError, ValueError) as error:
        raise InputError(f"Expected rows of numbers, all of one length. {error}") from None
    if values.ndim != 2:
        raise InputError(f"Expected one row of values for each series, not shape {values.shape}.")
    if names is None and len(values) == 1:
        labels = Labels()
    else:
        labels = Labels.named(range(len(values)) if names is None else names)
    if len(labels.keys) != len(values):
        raise InputError(f"There are {len(values)} rows of values, and {len(labels.keys)} names.")
    if when is not None:
        if start is not None or step is not None:
            raise InputError("Give either the times, or their start and step.")
        ticks, calendar = _ticks(when)
        if len(ticks) != values.shape[1]:
            raise InputError(f"Each series has {values.shape[1]} values, for {len(ticks)} times.")
        rows = layout.aligned(values, increasing(ticks))
        return rows, labels, grid.exact(rows, calendar)
    step = Step.parse(1 if step is None else step)
    first, calendar = _ticks(
        [start if start is not None else 0 if step.unit == "integer" else "1970-01-01"]
    )
    step = stepping.fitted_to(step, stepping.Gaps.of(calendar, first[:0], first[:0]), first)
    calendar = dataclasses.replace(calendar, step=step)
    return (
        layout.aligned(values, calendar.advance(first, np.arange(values.shape[1]))),
        labels,
        calendar,
    )


def from_dict(series: Mapping[Any, Any]) -> Parts:
    nested = all(isinstance(points, Mapping | pd.Series) for points in series.values())
    parts = []
    for name, points in series.items() if nested and series else [(None, series)]:
        points = points if isinstance(points, pd.Series) else pd.Series(points, dtype=float)
        ticks, calendar = _ticks(points.index)
        values = points.to_numpy(float, na_value=np.nan)
        if (ticks[1:] < ticks[:-1]).any():
            order = np.argsort(ticks)
            ticks, values = ticks[order], values[order]
        labels = Labels() if name is None else Labels.named([name])
        parts.append((layout.aligned(values[None], increasing(ticks)), labels, calendar))
    return stack(parts)


def stack(parts: Sequence[Parts]) -> Parts:
    if not parts:
        raise InputError("There is nothing to stack.")
    tables, labels, _ = zip(*parts, strict=True)
    rows = layout.blank(np.concatenate([table.lengths for table in tables]))
    row = 0
    for values, ticks, _ in tables:
        block = (slice(row, row + len(values)), slice(values.shape[1]))
        rows.values[block], rows.ticks[block] = values, ticks
        row += len(values)
    if rows.share_times:
        rows = layout.aligned(rows.values, rows.ticks[0].copy())
    calendar = _shared(parts)
    return rows, Labels.joined(labels), calendar if calendar.step else grid.exact(rows, calendar)


def concatenate(earlier: Parts, later: Parts) -> Parts:
    labels = earlier[1]
    if labels.columns != later[1].columns:
        raise InputError(f"The key columns differ: {labels.columns} and {later[1].columns}.")
    places = {key: row for row, key in enumerate(dict.fromkeys((*labels.keys, *later[1].keys)))}
    labels = dataclasses.replace(labels, keys=tuple(places))
    head, tail = earlier[0].flat(), later[0].flat()
    tail = tail._replace(series=np.array([places[key] for key in later[1].keys], int)[tail.series])
    flat = Flat(*map(np.concatenate, zip(head, tail, strict=True)))
    flat = flat.where(np.argsort(flat.series, kind="stable"))
    calendar = _shared([earlier, later])
    overlap = (flat.series[1:] == flat.series[:-1]) & (flat.ticks[1:] <= flat.ticks[:-1])
    if overlap.any():
        names = listing(map(labels.describe, flat.series[1:][overlap]))
        raise InputError(
            f"The later part must begin after the earlier ends, but {names} begins at"
            f" {calendar.text(flat.ticks[1:][overlap][0])}."
        )
    rows = layout.pack(flat, len(places))
    return rows, labels, grid.exact(rows, calendar)


def increasing(ticks: np.ndarray) -> np.ndarray:
    if (wrong := ticks[1:] <= ticks[:-1]).any():
        raise InputError(
            f"Times must increase, but the one at position {wrong.argmax() + 1} does not."
        )
    return ticks


def _ticks(when: Any) -> tuple[np.ndarray, Calendar]:
    index = pd.Index(when)
    if isinstance(index, pd.DatetimeIndex) and not index.hasnans:
        ticks, calendar = times.from_dates(index)
        return ticks.copy(), calendar
    if not len(index) or pd.api.types.is_integer_dtype(index):
        return np.array(index, np.int64), Calendar(dated=False)
    codes, ticks, calendar, _ = times.parse(pd.Series(index))
    if (codes < 0).any() or calendar.zone == times.VARYING_OFFSETS:
        raise InputError(f"{index[np.argmin(codes)]!r} is not a time, or not in a known zone.")
    return ticks[codes], calendar


def _shared(parts: Sequence[Parts]) -> Calendar:
    """The calendar of series that come together. It has a step if they all have the same."""
    # An empty part has no times to disagree about.
    calendars = {calendar for rows, _, calendar in parts if rows.lengths.any()} or {parts[0][2]}
    if len(kinds := {calendar.kind for calendar in calendars}) > 1:
        raise InputError(f"The series have different kinds of time: {listing(sorted(kinds))}.")
    calendar = calendars.pop()
    return dataclasses.replace(calendar, step=None) if calendars else calendar
