"""Take new rows into series that lie on an even step."""

import dataclasses
from typing import Any, get_args

import numpy as np

from jts.choices import Absent
from jts.data import layout
from jts.data.calendar import Calendar
from jts.data.labels import Labels
from jts.data.parsing import times
from jts.data.parsing.keys import same_text
from jts.data.parsing.table import Options, Table
from jts.data.timeseries import TimeSeries
from jts.errors import InputError, require_choice
from jts.reporting import listing, log

LONGEST_GAP = 400  # steps, or the longest history if that is more
# The options of reading that hold for every table of a job.
COMMON = ("time", "keys", "time_unit", "date_order", "decimal")


def read_like(
    series: TimeSeries, data: Any, options: Options | None = None, value: str | None = None
) -> TimeSeries:
    """A table with the columns, step and zone of `series`. Another `value` may have fewer keys."""
    if isinstance(data, TimeSeries):
        return data
    table, labels = _named_like(series, data), series.labels
    columns = list(table.frame.columns)
    known: dict[str, Any] = {"step": series.step, "timezone": series.timezone}
    keys = [name for name in labels.columns if name in columns]
    if labels.time in columns:
        known["time"] = [labels.time]
    if value is not None or labels.value in columns:
        if value is None and len(keys) < len(labels.columns):
            raise InputError(f"The new rows need the key columns {listing(labels.columns)}.")
        known |= {"value": [value or labels.value], "keys": keys}
        when = table.named(known.get("time") or (options or {}).get("time"))
        kept = [*when, *keys, *table.named([value or labels.value])]
        table = table.with_frame(table.frame[kept]) if when else table
    given = {name: choice for name, choice in (options or {}).items() if choice is not None}
    chosen: Any = {"absent": "missing"} | given | {n: c for n, c in known.items() if c is not None}
    return TimeSeries.from_frame(table, **chosen)


def regressor(series: TimeSeries, table: Table, options: Any, name: str) -> TimeSeries:
    """Another column of a table that is read with these options."""
    own: Any = {option: options.get(option) for option in COMMON}
    # Rows that are combined are of one time, and a price is not their sum.
    own["duplicates"] = "mean" if options.get("duplicates") == "sum" else options.get("duplicates")
    return read_like(series, table, own, name)


def taken_in(old: TimeSeries, data: Any, options: Options) -> TimeSeries:
    """With `absent="zero"`, only times after a series' end become zeros, never those it had."""
    require_choice("absent", absent := options.get("absent") or "missing", get_args(Absent))
    new = read_like(old, data, {**options, "absent": "missing"})
    _, ticks, values = new.rows.flat()
    if (known := ticks[~np.isnan(values)]).size and known.max() < ticks.max():
        log.info("Left out the empty rows after %s.", new.calendar.text(known.max()))
        stops = new.rows.before(known.max() + 1)
        new = TimeSeries.of(new.rows.cut(0 * stops, stops), new.labels, new.calendar)
    _require_clear_hour(old, new, data)
    result = merged(old, new)
    if absent == "missing" or result.span[1] == old.span[1]:
        return result
    return _with_zeros(old, result, read_like(old, data, options))


def merged(old: TimeSeries, new: TimeSeries, quiet: bool = False) -> TimeSeries:
    """New values take the place of old ones. An empty one only makes its series longer."""
    calendar, keys = old.calendar, _keys(old, new)
    places = {key: row for row, key in enumerate(dict.fromkeys((*old.labels.keys, *keys)))}
    labels = (
        old.labels
        if len(places) == len(old.names)
        else dataclasses.replace(old.labels, keys=tuple(places))
    )
    before, (owners, ticks, values) = old.rows, new.rows.flat()
    owners = np.array([places[key] for key in keys], int)[owners]
    if not len(owners):
        return old
    had = np.flatnonzero(before.lengths)
    firsts = np.full(len(places), ticks.max())
    np.minimum.at(firsts, np.append(had, owners), np.append(before.ticks[had, 0], ticks))

    def position(rows: np.ndarray, when: np.ndarray) -> np.ndarray:
        found = calendar.steps_between(firsts[rows], when)
        if (off := calendar.advance(firsts[rows], found) != when).any():
            raise InputError(
                f"{labels.describe(rows[off][0])}: {calendar.text(when[off][0])} falls between its"
                f" steps of {calendar.step}."
            )
        return found

    steps, moved, lengths = position(owners, ticks), *np.zeros((2, len(places)), np.int64)
    moved[had] = position(had, before.ticks[had, 0])
    lengths[had] = moved[had] + before.lengths[had]
    kept = lengths.copy()
    np.maximum.at(lengths, owners, steps + 1)
    _require_near(labels, calendar, kept, owners, steps, ticks)
    layout.require_room(len(places), lengths.max())

    table = np.full((len(places), lengths.max()), np.nan)
    table[: len(before.values), : before.values.shape[1]] = before.values
    for row in np.flatnonzero(moved):
        table[row] = np.roll(table[row], moved[row])
    given = ~np.isnan(values)
    earlier = np.where(steps < kept[owners], table[owners, steps], np.nan)
    revised = np.flatnonzero(given & (earlier != values) & ~np.isnan(earlier))
    if len(revised) and not quiet:
        told = (
            f"{labels.describe(owners[i])} at {calendar.text(ticks[i])}"
            f" from {earlier[i]:g} to {values[i]:g}"
            for i in revised[:3]
        )
        log.warning(
            "Revised %s past values: %s.",
            f"{len(revised):,}",
            "; ".join(told) + "; …" * (len(revised) > 3),
        )
    if not quiet and len(added := range(len(old.names), len(places))):
        log.info("New series: %s.", listing(map(labels.describe, added), separator="; "))
    table[owners[given], steps[given]] = values[given]
    starts, which = np.unique(firsts, return_inverse=True)
    grid = calendar.advance(starts[:, None], np.arange(table.shape[1]))
    grid = np.broadcast_to(grid, table.shape) if len(starts) == 1 else grid[which]
    return TimeSeries.of(layout.Rows(table, grid, lengths), labels, calendar)


def _with_zeros(old: TimeSeries, result: TimeSeries, filled: TimeSeries) -> TimeSeries:
    """`result` with zeros after each old series' end, but where the new rows were there and empty.

    Those are the ones that are still NaN in `filled`.
    """
    rows, calendar = result.rows, result.calendar
    end = rows.lasts[rows.lengths > 0].max()
    grid = layout.blank(calendar.steps_between(rows.ticks[:, 0], end) + 1)
    grid.ticks[:] = calendar.advance(rows.ticks[:, :1], np.arange(grid.lengths.max()))
    grid.values[:, : rows.values.shape[1]] = rows.values
    later = np.ones(grid.values.shape, bool)
    later[: len(old.names)] = grid.ticks[: len(old.names)] > old.rows.lasts[:, None]
    places = {key: row for row, key in enumerate(result.labels.keys)}
    owners, ticks, values = filled.rows.flat()
    empty = np.isnan(values) & (ticks <= end)
    owners = np.array([places[key] for key in _keys(old, filled)], int)[owners[empty]]
    later[owners, calendar.steps_between(rows.ticks[owners, 0], ticks[empty])] = False
    grid.values[later & grid.inside & np.isnan(grid.values)] = 0
    return TimeSeries.of(grid, result.labels, calendar)


def _require_clear_hour(old: TimeSeries, new: TimeSeries, data: Any) -> None:
    """Local times that begin in the hour that repeats could revise the first, or be the second."""
    calendar, (_, ticks, lengths) = old.calendar, new.rows
    if not calendar.may_jump or isinstance(data, TimeSeries) or new.is_empty:
        return
    firsts = ticks[:, 0]
    seconds = calendar.from_wall(calendar.wall(firsts), first=False)
    again = ((ticks == seconds[:, None]) & ~np.isnan(new.rows.values)).any(axis=1)
    doubtful = (lengths > 0) & (firsts < seconds) & ~again & (firsts <= calendar.tick(old.span[1]))
    if doubtful.any():
        frame = _named_like(old, data).frame
        if old.labels.time not in frame or not times.parse(frame[old.labels.time]).calendar.zone:
            local = Calendar(dated=True).text(calendar.wall(firsts[doubtful])[0])
            raise InputError(
                f"The new rows begin at {local}, which came twice in {calendar.zone}. Give the"
                " times their UTC offsets, or send the hour before as well."
            )


def _named_like(series: TimeSeries, data: Any) -> Table:
    labels = series.labels
    return Table.of(data).spelled_as([*labels.columns, labels.time, labels.value])


def _keys(old: TimeSeries, new: TimeSeries) -> tuple:
    """The new series' keys, with their columns in the old order."""
    if old.calendar.kind != new.calendar.kind:
        raise InputError(f"The new times are {new.calendar.kind}, and the old {old.calendar.kind}.")
    if sorted(old.labels.columns) != sorted(new.labels.columns):
        ours, theirs = (listing(each.labels.columns) or "none" for each in (old, new))
        raise InputError(f"The keys are {ours}, but those of the new rows are {theirs}.")
    keys = new.labels.keys
    if old.labels.columns != new.labels.columns:
        order = [new.labels.columns.index(name) for name in old.labels.columns]
        keys = tuple(tuple(key[place] for place in order) for key in keys)
    if keys == old.labels.keys or not (unknown := set(keys) - set(old.labels.keys)):
        return keys

    def plain(key: tuple) -> tuple:
        return tuple(text and same_text(text) for text in key)

    # Another file may compose its accents differently.
    spellings = {plain(key): key for key in old.labels.keys}
    return tuple(spellings.get(plain(key), key) if key in unknown else key for key in keys)


def _require_near(
    labels: Labels,
    calendar: Calendar,
    kept: np.ndarray,
    owners: np.ndarray,
    steps: np.ndarray,
    ticks: np.ndarray,
) -> None:
    """A mistyped year would leave a gap longer than all the data."""
    gaps = (steps - kept[owners] - np.bincount(owners)[owners]) * (kept[owners] > 0)
    if gaps.max() > max(kept.max(), LONGEST_GAP):
        row = gaps.argmax()
        raise InputError(
            f"{labels.describe(owners[row])}: {calendar.text(ticks[row])} is far past its last"
            " time. Is it mistyped?"
        )
