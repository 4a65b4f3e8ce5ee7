"""Read later tables as the first was read, and take their rows into its series."""

import dataclasses
from collections.abc import Collection
from typing import Any

import numpy as np

from jts.data import doubts, grid, layout, matching, stepping
from jts.data.calendar import Calendar, Step
from jts.data.doubts import Namer
from jts.data.labels import Labels
from jts.data.layout import Flat, Rows
from jts.data.parsing import frames, times
from jts.data.parsing.table import Options, Table, check
from jts.data.timeseries import TimeSeries
from jts.errors import InputError
from jts.reporting import counted, listing, log

# The options of reading that hold for every column of a table.
COMMON = ("time", "keys", "time_unit", "date_order", "decimal", "duplicates", "absent", "new_keys")
# Those that hold for later tables as they were given. The date order and decimal mark of the first
# table only decide what a later one leaves open.
LASTING = ("time_unit", "duplicates", "total")


def table_like(series: TimeSeries, data: Any, names: Collection[str] = ()) -> Table:
    """A later table, with its columns spelled as those of `series` and as `names` are."""
    labels = series.labels
    own = [*labels.columns, labels.time, labels.value, *labels.choices.get("time", ()), *names]
    return dataclasses.replace(
        Table.of(data).spelled_as(own), earlier={"log": None} | labels.choices
    )


def regressor(
    series: TimeSeries,
    table: Table,
    options: Any,
    name: str,
    names: Collection[str] | None = None,
) -> TimeSeries:
    """The column `name` of a table with the times of `series`, and any of its keys.

    `names` are those of all the regressors, if the table may have columns that are none.
    """
    table = table_like(series, table, [name])
    matching.refuse_renamed_key(table, series.labels, names and [*names, name])
    own: Any = {option: options.get(option) for option in COMMON}
    # Rows that are combined are of one time, and a price is not their sum.
    if (own["duplicates"] or series.labels.choices.get("duplicates")) in ("sum", "count"):
        own["duplicates"] = "mean"
    return _read_like(series, table, own, name)


def regressors(
    series: TimeSeries, data: Any, names: Collection[str], options: Any = None
) -> list[TimeSeries]:
    """Those of the regressors `names` that a table has, whatever the case of its columns."""
    table = table_like(series, data, names)
    return [regressor(series, table, options or {}, n, names) for n in names if n in table.frame]


def taken_in(old: TimeSeries, data: Any, options: Options) -> TimeSeries:
    """`old` with new rows, which are read with the choices made for it unless `options` differ.

    With `absent="zero"`, only times outside a series' span become zeros, never those it had.
    """
    check(options)
    if isinstance(data, TimeSeries):
        new = _checked(old, data, options)
    else:
        new = _read_like(old, table := table_like(old, data), options)
        _require_clear_hour(old, new, table)
    _, ticks, values = new.rows.flat()
    if (known := ticks[~np.isnan(values)]).size and known.max() < ticks.max():
        log.info("Left out the empty rows after %s.", new.calendar.text(known.max()))
        stops = new.rows.before(known.max() + 1)
        new = TimeSeries.of(new.rows.cut(0 * stops, stops), new.labels, new.calendar)
    result = merged(old, new, absent=options.get("absent") or old.labels.choices.get("absent"))
    if isinstance(data, TimeSeries):
        return result
    # What the history left open, and where a log now stands.
    learned = new.labels.choices | old.labels.choices | {"log": new.labels.choices.get("log")}
    return dataclasses.replace(result, labels=result.labels.remembering(**learned))


def merged(
    old: TimeSeries, new: TimeSeries, quiet: bool = False, absent: str | None = "missing"
) -> TimeSeries:
    """New values take the place of old ones. An empty one only makes its series longer."""
    keys = _in_order(old, new).keys
    places = {key: row for row, key in enumerate(dict.fromkeys((*old.labels.keys, *keys)))}
    labels = (
        old.labels
        if len(places) == len(old.names)
        else dataclasses.replace(old.labels, keys=tuple(places))
    )
    before, flat = old.rows, new.rows.flat()
    flat = flat._replace(series=np.array([places[key] for key in keys], int)[flat.series])
    if not len(flat.ticks):
        return old
    (owners, ticks, values), calendar = flat, _calendar_for(old, flat.ticks)
    had = np.flatnonzero(before.lengths)
    firsts = np.full(len(places), ticks.max())
    np.minimum.at(firsts, np.append(had, owners), np.append(before.ticks[had, 0], ticks))
    steps = _steps(flat, firsts[owners], labels, calendar)
    moved, kept = np.zeros((2, len(places)), np.int64)
    moved[had] = calendar.steps_between(firsts[had], before.ticks[had, 0])
    kept[had] = moved[had] + before.lengths[had]
    lengths = kept.copy()
    np.maximum.at(lengths, owners, steps + 1)
    if absent == "zero":
        end = before.lasts[had].max(initial=ticks.min() - 1)
        goes_on = (lengths > 0) & ((kept == 0) | (ticks.max() > end))
        lengths = np.where(
            goes_on, calendar.steps_between(firsts, max(end, ticks.max())) + 1, lengths
        )
    grid.require_rows_for(lengths, int(before.lengths.sum()) + len(ticks), labels)
    if absent is None:
        later = steps >= kept[owners]
        own = (steps - kept[owners])[later]
        doubts.refuse_sales_export(flat.where(later), own, lengths - kept, labels, calendar)

    rows = _with_history(grid.blank(calendar, firsts, lengths), old, moved)
    if not quiet:
        _report(labels, calendar, len(old.names), flat, rows.values[owners, steps])
    if absent == "zero":
        for start, stop in ((0 * moved, moved), (kept, lengths)):
            series, offsets = layout.places(stop - start)
            rows.values[series, start[series] + offsets] = 0
    given = ~np.isnan(values) | (steps >= kept[owners]) | (steps < moved[owners])
    return TimeSeries.of(grid.filled(rows, flat.where(given), steps[given]), labels, calendar)


def _read_like(
    series: TimeSeries, table: Table, options: Any, value: str | None = None
) -> TimeSeries:
    """The table's rows as they are; or on a grid, a regressor `value`, which may lack keys."""
    labels, choices, columns = series.labels, series.labels.choices, set(table.frame.columns)
    keys = [name for name in labels.columns if name in columns]
    chosen: Any = {name: choices.get(name) for name in LASTING}
    chosen |= {name: choice for name, choice in options.items() if choice is not None}
    chosen |= {"step": series.step, "timezone": series.timezone or chosen.get("timezone")}
    for time in ([labels.time], choices.get("time")):
        chosen |= {"time": time} if time and columns.issuperset(time) else {}
    is_wide = value is None and labels.value not in columns
    if is_wide:
        picked = [name for name in choices.get("value", ()) if name in columns]
        chosen = {"value": picked or None, "keys": keys} | chosen
    else:
        if value is None and len(keys) < len(labels.columns):
            raise InputError(f"The new rows need the key columns {listing(labels.columns)}.")
        chosen |= {"value": [value or labels.value], "keys": keys}
        if when := table.named(chosen.get("time")):
            table = table.with_frame(table.frame[[*when, *keys, *table.named(chosen["value"])]])

    def settle(
        flat: Flat, _: np.ndarray, own: Labels, calendar: Calendar, *rest: Any
    ) -> tuple[Rows, Calendar]:
        _require_same_kind(series, calendar)
        flat, name = _open_rows(series, flat, value is not None, rest[-1])
        if options.get("absent") is None:
            _require_near(series, flat, name)
        if value is None or not len(flat.ticks):
            return layout.pack(flat, len(own.keys)), calendar
        return grid.settled(flat, flat.ticks, own, calendar, series.step, "missing", name)

    rows, own, calendar = frames.parse(table, chosen, settle)
    if is_wide and choices.get("wide") and len(own.columns) < len(labels.columns):
        # One column is all that is left of a wide table.
        named = tuple((own.value, *key) for key in own.keys)
        own = dataclasses.replace(own, columns=(labels.columns[0], *own.columns), keys=named)
    if value is None:
        return _matched(series, TimeSeries.of(rows, own, calendar), options)
    # A regressor is no table of its own, and has nothing to remember.
    own = _matched_keys(series, own, rows, options.get("new_keys") or "refuse")
    return TimeSeries.of(rows, dataclasses.replace(own.checked(), reading=()), calendar)


def _checked(old: TimeSeries, new: TimeSeries, options: Options) -> TimeSeries:
    """New rows that are series already, after the checks that a table's get."""
    _require_same_kind(old, new.calendar)
    flat = new.rows.flat()

    def name(positions: np.ndarray) -> str:
        return listing(map(new.labels.describe, np.unique(flat.series[positions])))

    inside, named = _open_rows(old, flat, False, name)
    if options.get("absent") is None:
        _require_near(old, inside, named)
    if len(inside.ticks) < len(flat.ticks):
        new = TimeSeries.of(layout.pack(inside, len(new.names)), new.labels, new.calendar)
    return _matched(old, new, options)


def _matched(old: TimeSeries, new: TimeSeries, options: Any) -> TimeSeries:
    labels = _matched_keys(old, _in_order(old, new), new.rows, options.get("new_keys"))
    return dataclasses.replace(new, labels=labels)


def _matched_keys(old: TimeSeries, labels: Labels, rows: Rows, choice: str | None) -> Labels:
    if old.is_empty or not rows.lengths.any():
        return labels
    end = old.calendar.tick(old.span[1])
    return matching.matched(old.labels, labels, rows.flat(), end, choice)


def _open_rows(old: TimeSeries, flat: Flat, any_value: bool, name: Namer) -> tuple[Flat, Namer]:
    """Without the rows at closed times. They must be empty or zero, unless `any_value` will do."""
    if old.step is None or not (closed := old.calendar.is_closed(flat.ticks)).any():
        return flat, name
    if not any_value and len(lost := np.flatnonzero(closed & (np.nan_to_num(flat.values) != 0))):
        raise InputError(
            f"{old.calendar.text(flat.ticks[lost[0]])} ({name(lost[:1])}) is at a time of the week"
            f" that never had a row, so the steps of {old.step} skip it. Remove the row, or fit"
            " the whole table again."
        )
    if not any_value:
        log.info("Left out %s with nothing at closed times.", counted(closed.sum(), "row"))
    kept = np.flatnonzero(~closed)
    return flat.where(kept), lambda positions: name(kept[positions])


def _require_near(old: TimeSeries, flat: Flat, name: Namer) -> None:
    if old.step and not old.is_empty:
        doubts.refuse_far_rows(flat, old.calendar, old.calendar.ticks(list(old.span)), name)


def _require_same_kind(old: TimeSeries, calendar: Calendar) -> None:
    if old.calendar.kind != calendar.kind:
        raise InputError(f"The new times are {calendar.kind}, and the old {old.calendar.kind}.")


def _require_clear_hour(old: TimeSeries, new: TimeSeries, table: Table) -> None:
    """Local times that begin in the hour that repeats could revise the first, or be the second."""
    calendar, (_, ticks, lengths) = old.calendar, new.rows
    if not calendar.may_jump or new.is_empty:
        return
    firsts = ticks[:, 0]
    seconds = calendar.from_wall(calendar.wall(firsts), first=False)
    again = ((ticks == seconds[:, None]) & ~np.isnan(new.rows.values)).any(axis=1)
    doubtful = (lengths > 0) & (firsts < seconds) & ~again & (firsts <= calendar.tick(old.span[1]))
    if doubtful.any():
        frame = table.frame
        if old.labels.time not in frame or not times.parse(frame[old.labels.time]).calendar.zone:
            local = Calendar(dated=True).text(calendar.wall(firsts[doubtful])[0])
            raise InputError(
                f"The new rows begin at {local}, which came twice in {calendar.zone}. Give the"
                " times their UTC offsets, or send the hour before as well."
            )


def _in_order(old: TimeSeries, new: TimeSeries) -> Labels:
    """The new series' labels, with their key columns in the old order."""
    _require_same_kind(old, new.calendar)
    ours, theirs = old.labels.columns, new.labels.columns
    if sorted(ours) != sorted(theirs):
        raise InputError(
            f"The keys are {listing(ours) or 'none'}, but those of the new rows are"
            f" {listing(theirs) or 'none'}."
        )
    if ours == theirs:
        return new.labels
    order = [theirs.index(name) for name in ours]
    keys = tuple(tuple(key[place] for place in order) for key in new.labels.keys)
    return dataclasses.replace(new.labels, columns=ours, keys=keys)


def _calendar_for(old: TimeSeries, ticks: np.ndarray) -> Calendar:
    """New rows may be the first to show a 53rd week, and so when the fiscal year turns."""
    calendar = old.calendar
    if calendar.even_step.unit != "fiscal month":
        return calendar
    wall = calendar.nominal(np.union1d(old.rows.flat().ticks, ticks))
    return dataclasses.replace(calendar, step=stepping.with_fiscal_years(calendar.even_step, wall))


def _has_loose_days(step: Step) -> bool:
    """Whether these are months whose rows fall on any day."""
    return step.unit == "month" and step.anchor is None


def _steps(flat: Flat, firsts: np.ndarray, labels: Labels, calendar: Calendar) -> np.ndarray:
    """Each entry's step after the first tick of its series."""
    found = calendar.steps_between(firsts, flat.ticks)
    expected, actual = calendar.advance(firsts, found), flat.ticks
    if _has_loose_days(calendar.even_step):
        expected, actual = (calendar.ordinals(ticks, "month") for ticks in (expected, actual))
    if (off := expected != actual).any():
        raise InputError(
            f"{labels.describe(flat.series[off][0])}: {calendar.text(flat.ticks[off][0])} falls"
            f" between its steps of {calendar.step}."
        )
    return found


def _with_history(rows: Rows, old: TimeSeries, moved: np.ndarray) -> Rows:
    """Blank `rows` with the old series, each `moved` so many steps to the right."""
    before = old.rows
    if _has_loose_days(old.calendar.even_step) or layout.is_ragged(before.lengths):
        series, places = layout.places(before.lengths)
        return grid.filled(rows, before.flat(), moved[series] + places)
    rows.values[: len(before.values), : before.values.shape[1]] = before.values
    for row in np.flatnonzero(moved):
        rows.values[row] = np.roll(rows.values[row], moved[row])
    return rows


def _report(
    labels: Labels, calendar: Calendar, known: int, flat: Flat, earlier: np.ndarray
) -> None:
    """Name the revisions of the values `earlier`, and the series after the first `known`."""
    owners, ticks, values = flat
    if len(revised := np.flatnonzero(~np.isnan(values) & ~np.isnan(earlier) & (earlier != values))):
        told = (
            f"{labels.describe(owners[i])} at {calendar.text(ticks[i])}"
            f" from {earlier[i]:g} to {values[i]:g}"
            for i in revised[:3]
        )
        more = "; …" * (len(revised) > 3)
        log.warning("Revised %s: %s.", counted(len(revised), "past value"), "; ".join(told) + more)
    if len(added := range(known, len(labels.keys))):
        log.info("New series: %s.", listing(map(labels.describe, added), separator="; "))
