"""From a long or wide table to series."""

import dataclasses
from numbers import Number

import numpy as np
import pandas as pd

from jts.data import grid, layout, logs
from jts.data.calendar import DAY, HOUR, Calendar, Step
from jts.data.labels import Labels
from jts.data.layout import Flat, Rows
from jts.data.parsing import columns, numbers, times
from jts.data.parsing.cells import is_text, texts
from jts.data.parsing.keys import keys_and_values, labelled, refuse_mistyped_keys
from jts.data.parsing.table import Options, Table, check
from jts.data.parsing.times import Times
from jts.errors import InputError
from jts.reporting import counted, listing, log, track


def parse(
    table: Table, options: Options, settle: grid.Settler = grid.settled
) -> tuple[Rows, Labels, Calendar]:
    """The series of `table`, on a grid if their times have an even step."""
    check(options)
    table, given = _without_empty_columns(table), options
    long = columns.unpivoted(table, options)
    table, options = long or (table, options)
    time, how = columns.time_columns(table, options), options.get("duplicates")
    step = None if (text := options.get("step")) is None else Step.parse(text)
    plain, usual = step is not None and step.unit == "integer", table.earlier.get("date_order")
    written = columns.joined_time(table.frame, time)
    when = times.parse(written, options.get("time_unit"), options.get("date_order"), plain, usual)
    whole, timed, table, when = table, when.codes >= 0, *_timed_rows(table, time, when)
    keys, values = keys_and_values(table, time, when.codes, options)
    matrix, decimal = numbers_of(whole, timed, values, options)
    name = time[0] if len(time) == 1 and time[0] != "column 1" else table.unused("time")
    series, labels = labelled(table, keys, name, options.get("total"))
    refuse_mistyped_keys(table, labels, series, when.codes)
    values = values or [table.unused("count")]
    labels = dataclasses.replace(labels, value=values[0], reading=tuple(table.earlier.items()))
    labels = labels.remembering(
        **{
            option: options.get(option) for option in ("time_unit", "duplicates", "absent", "total")
        },
        **{"time": tuple(time), "decimal": decimal},
        # An order that these dates did not need is for the tables that go with them.
        date_order=when.order or options.get("date_order"),
        **{"periods": bool(long), "wide": len(values) > 1},
        percent=tuple(name for name in values if _is_in_percent(table.frame.get(name))) or None,
        value=tuple(values) if given.get("value") else None,
    )
    when = _localised(table, when, series, options.get("timezone"))

    rows = _complete(series, len(labels.keys), when, matrix) if step is None and not long else None
    calendar = when.calendar if rows is None else grid.exact(rows, when.calendar)
    if rows is None or calendar.step is None:
        flat, source = _ordered(series, when, matrix[:, 0])
        if len(values) > 1:
            flat, source, labels = _stacked(flat, source, labels, matrix, values, options)
        if len(values) > 1 or long:
            inside = _from_first_to_last_value(flat)
            flat, source = flat.where(inside), source[inside]
        if step and how and logs.is_log(flat, labels, when.calendar, step, how):
            rows, labels, calendar = logs.settled(
                flat,
                labels,
                when.calendar,
                step,
                options,
                lambda at: table.rows(source[at]),
                settle,
            )
        else:
            flat, source = _without_duplicates(table, flat, source, labels, when.calendar, how)
            known = (when.ticks, labels, when.calendar, step, options.get("absent"))
            rows, calendar = settle(flat, *known, lambda at: table.rows(source[at]))
    if not table.earlier:
        spacing = f"in steps of {calendar.step}" if calendar.step else "with no even step"
        parts = (listing(time), spacing, listing(values), listing(keys) or "none")
        log.info("%s series. Time: %s, %s. Value: %s. Keys: %s.", f"{len(labels.keys):,}", *parts)
    if len(unused := table.frame.columns.difference([*time, *keys, *values], sort=False)):
        log.info("Not used: %s.", listing(unused))
    return rows, labels, grid.as_named(calendar, name)


def _complete(series: np.ndarray, count: int, when: Times, matrix: np.ndarray) -> Rows | None:
    """The usual long table has one row for every series and time, and needs no sorting."""
    if matrix.shape != (count * len(when.ticks), 1):
        return None
    shape = count, len(when.ticks)
    values, filled = np.empty(shape), np.zeros(shape, bool)
    values[series, when.codes], filled[series, when.codes] = matrix[:, 0], True
    return layout.aligned(values, when.ticks) if filled.all() else None


def _without_empty_columns(table: Table) -> Table:
    """Drop the nameless columns that a trailing separator, a stray cell or a saved index leaves."""
    frame, names = table.frame, list(table.frame.columns)
    if frame.empty:
        raise InputError("The table has no rows.")
    kept = []
    for position, name in enumerate(names):
        if name in ("", "Unnamed: 0"):
            cells = texts(frame.iloc[:, position])
            numbering = position == 0 and len(names) > 2 and cells.is_unique
            if (cells != "").sum() < min(len(cells), 2 + len(cells) / 20) or (
                numbering and cells.str.fullmatch(r"\d+").all() and cells.iloc[0] in "01"
            ):
                continue
            names[position] = f"column {position + 1}"
        kept.append(position)
    names = [names[position] for position in kept]
    if repeated := sorted(set(pd.Index(names)[pd.Index(names).duplicated()])):
        raise InputError(f"More than one column is named {listing(repeated)}. Rename them.")
    return table.with_frame(frame.iloc[:, kept].set_axis(names, axis=1))


def _timed_rows(table: Table, time: list[str], when: Times) -> tuple[Table, Times]:
    """Leave out the empty, comment and total rows, and refuse any other that has no time."""
    if when.codes.min() >= 0:
        return table, when
    untimed = np.flatnonzero(when.codes < 0)
    cells = table.frame.iloc[untimed].apply(lambda column: texts(column).str.strip())
    written = columns.joined_time(cells, time)
    if not len(when.ticks):
        raise InputError(
            f"{written.iloc[0]!r} in {listing(time)} ({table.rows(untimed[:1])}) is not a time."
            " Write times such as 2024-03-01, 2024 Q1 or 17, or choose the column with --time."
        )
    empty = (cells == "").all(axis=1)
    has_number = cells.drop(columns=time).map(numbers.is_number).any(axis=1)
    is_last = untimed > np.flatnonzero(when.codes >= 0)[-1]
    says_total = cells.map(lambda text: bool(columns.TOTAL.search(text))).any(axis=1)
    total = has_number & (says_total | ((written == "") & is_last))
    comment = cells.iloc[:, 0].str.startswith("#") | ~has_number
    if (bad := (~(total | comment)).to_numpy()).any():
        text = written[bad].iloc[0]
        where = f"{listing(time)} ({table.rows(untimed[bad])})"
        if not text:
            raise InputError(f"There is no time in {where}. Fill it in, or remove the row.")
        usual = str(columns.joined_time(table.frame[when.codes >= 0].head(1), time).iloc[0]).strip()
        kinds = times.kind(text), times.kind(usual)
        if all(kinds) and kinds[0] != kinds[1]:
            raise InputError(
                f"{text!r} in {where} is not like {usual!r}: {kinds[0]} and {kinds[1]} share one"
                " column. Keep the rows of one kind."
            )
        raise InputError(f"{text!r} in {where} is not a time like {usual!r}. Correct it.")
    for reason, rows in (("empty", empty), ("a total", total), ("no data", ~(empty | total))):
        if rows.any():
            log.info("Left out %s: %s.", table.rows(untimed[rows.to_numpy()]), reason)
    timed = when.codes >= 0
    return table.with_frame(table.frame[timed]), when._replace(codes=when.codes[timed])


def numbers_of(table: Table, timed: np.ndarray, names: list[str], options: Options) -> tuple:
    """The values of the `timed` rows, and their decimal mark, which a total row may show."""
    if options.get("duplicates") == "count":
        return np.ones((timed.sum(), max(len(names), 1))), None
    matrix, textual = np.full((len(names), len(timed)), np.nan), {}
    for place, name in enumerate(track(names, "Reading the columns")):
        if pd.api.types.is_numeric_dtype(column := table.frame[name]):
            matrix[place] = column.to_numpy(float, na_value=np.nan)
        elif not is_text(column):
            raise InputError(f"The value column {name} holds times, not numbers.")
        elif column.dtype == object:  # some cells may be numbers already, as in a workbook
            is_number = column.map(lambda cell: isinstance(cell, Number))
            matrix[place] = np.where(is_number, column, np.nan)
            textual[place] = texts(column.mask(is_number))
        else:
            textual[place] = texts(column)
    decimal = {"point": ".", "comma": ","}.get(options.get("decimal") or "")
    if places := list(textual):
        cells, usual = pd.concat(textual.values(), ignore_index=True), table.earlier.get("decimal")
        decimal = decimal or numbers.decimal_mark(cells, len(places), table.separator, usual)
        values, bad = (a.reshape(len(places), -1) for a in numbers.parse(cells, decimal or "."))
        matrix[places] = np.fmax(matrix[places], values)
        for place, wrong in zip(places, bad & timed, strict=True):
            if wrong.any():
                raise InputError(
                    f"{textual[place][wrong].iloc[0]!r} in {names[place]} ({table.rows(wrong)}) is"
                    f" not a number with a decimal {numbers.MARKS[decimal or '.']}. Correct it, or"
                    " leave the cell empty."
                )
    return (matrix if timed.all() else matrix[:, timed]).T, decimal


def _is_in_percent(column: pd.Series | None) -> bool:
    if column is None or not is_text(column):
        return False
    cells = texts(column.iloc[:: len(column) // 1000 + 1])
    return bool((cells := cells[cells.str.contains(r"\d")]).size and cells.str.contains("%").all())


def _localised(table: Table, when: Times, series: np.ndarray, zone: str | None) -> Times:
    """Give local times their zone. In the hour that repeats, the order of rows decides."""
    if zone is None:
        if when.calendar.zone == times.VARYING_OFFSETS:
            raise InputError(
                "The UTC offsets change. Name their zone, as in --timezone Europe/Berlin."
            )
        return when
    if not when.calendar.dated:
        raise InputError("Integer times have no zone. For Unix times, pass --time-unit as well.")
    calendar = Calendar(dated=True, zone=times.require_zone(zone))
    if when.calendar.zone:
        return when._replace(calendar=calendar)
    first, second = (calendar.from_wall(when.ticks, first) for first in (True, False))
    skipped = (calendar.wall(first) != when.ticks) & (when.ticks % DAY != 0)
    if skipped.any():
        raise InputError(
            f"{when.calendar.text(when.ticks[skipped][0])} ({table.rows(skipped[when.codes])})"
            f" never happened in {zone}: daylight saving skipped it. Check --timezone."
        )
    repeats = np.flatnonzero((first != second)[when.codes])
    newest_first = np.sign(np.diff(when.codes)).sum() < 0
    pairs = pd.Series(series[repeats] * len(first) + when.codes[repeats])
    codes = when.codes.copy()
    codes[repeats] += len(first) * pairs.duplicated("last" if newest_first else "first").to_numpy()
    used, codes = np.unique(codes, return_inverse=True)
    return Times.of(codes, np.concatenate([first, second])[used], calendar)


def _ordered(series: np.ndarray, when: Times, values: np.ndarray) -> tuple[Flat, np.ndarray]:
    """The observations in order, and the table's row for each."""
    flat = Flat(series, when.ticks[when.codes], values)
    source = np.argsort(series * len(when.ticks) + when.codes, kind="stable")
    return flat.where(source), source


def _stacked(
    flat: Flat,
    source: np.ndarray,
    labels: Labels,
    matrix: np.ndarray,
    names: list[str],
    options: Options,
) -> tuple[Flat, np.ndarray, Labels]:
    """One series for each value column and key. A new key column holds the value's name."""
    taken = (*labels.columns, labels.time)
    column = next(name for name in ("series", "variable", "series_") if name not in taken)
    words = [None if name == options.get("total") else name for name in names]
    keys = tuple((text, *key) for text in words for key in labels.keys)
    series = (np.arange(len(names))[:, None] * len(labels.keys) + flat.series).ravel()
    stacked = Flat(series, np.tile(flat.ticks, len(names)), matrix[source].ravel(order="F"))
    value = next(name for name in ("value", "y", "value_") if name not in taken)
    return (
        stacked,
        np.tile(source, len(names)),
        dataclasses.replace(labels, columns=(column, *labels.columns), keys=keys, value=value),
    )


def _from_first_to_last_value(flat: Flat) -> np.ndarray:
    values = pd.Series(flat.values).groupby(flat.series)
    return (values.ffill().notna() & values.bfill().notna()).to_numpy()


def _without_duplicates(
    table: Table,
    flat: Flat,
    source: np.ndarray,
    labels: Labels,
    calendar: Calendar,
    how: str | None,
) -> tuple[Flat, np.ndarray]:
    fresh = np.ones(len(source), bool)
    fresh[1:] = (flat.ticks[1:] != flat.ticks[:-1]) | (flat.series[1:] != flat.series[:-1])
    if fresh.all():
        return flat, source
    if how:
        repeats = counted(len(np.unique(source[~fresh])), "repeated row")
        log.info("Combined %s by their %s.", repeats, how)
        return logs.combined(flat, how), source[fresh]
    group = np.cumsum(fresh)
    first = np.flatnonzero(group == group[np.argmin(fresh)])
    repeated = np.unique(flat.ticks[~fresh])
    message = (
        f"There are {len(first)} rows for {labels.describe(flat.series[first[0]])} at"
        f" {calendar.text(flat.ticks[first[0]])} ({table.rows(source[first])})."
    )
    if len(repeated) > 1:
        message += (
            f" {len(repeated):,} times repeat: {listing(calendar.index(repeated).astype(str))}."
        )
    # Clocks go back in the small hours.
    if (
        calendar.dated
        and not calendar.zone
        and (repeated % DAY < 4 * HOUR).all()
        and (flat.ticks % DAY).any()
    ):
        message += " If that is daylight saving, name the zone, as in --timezone Europe/Berlin."
    raise InputError(
        f"{message} Add the column that tells them apart to --keys, or pass --duplicates sum, mean"
        " or last. To add up a log, pass its --step as well."
    )
