"""Regressors and holidays, as columns at the times of each series."""

import dataclasses
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import pandas as pd
from jaxtyping import Float, Int

from jts.api.limits import Limits
from jts.blocks.automatic import Known
from jts.blocks.regression import Effect
from jts.data import alignment, merging
from jts.data.calendar import DAY, Calendar
from jts.data.holidays import ANY, Holidays
from jts.data.labels import Labels
from jts.data.parsing.table import Table
from jts.data.timeseries import TimeSeries
from jts.errors import InputError
from jts.hierarchy.nodes import Hierarchy
from jts.reporting import listing, log

MOST_REGRESSORS, COLLINEAR = 50, 0.999
# Values whose regressors are missing are left out, up to this share of them.
MOST_LEFT_OUT = 0.2
# So many regressors may bend, if they take more than so many values.
MOST_SMOOTH, FEW_VALUES = 8, 8


@dataclasses.dataclass(frozen=True, eq=False)
class Inputs:
    regressors: tuple[TimeSeries, ...] = ()
    effects: tuple[Effect, ...] = ()
    holidays: Holidays | None = None
    holiday_names: tuple[str, ...] = ()
    limits: Limits = dataclasses.field(default_factory=Limits)

    @staticmethod
    def of(
        series: TimeSeries, regressors: Any, effects: Mapping[str, Effect] | None, holidays: Any
    ) -> "Inputs":
        found = read(series, regressors)
        names, effects = [each.labels.value for each in found], effects or {}
        if len(set(names)) < len(names) or len(names) > MOST_REGRESSORS:
            raise InputError(
                f"Regressors need different names, and may be {MOST_REGRESSORS} at most."
            )
        if unknown := [
            n for n, effect in effects.items() if n not in names or not isinstance(effect, Effect)
        ]:
            raise InputError(
                f"{listing(unknown)}: effects maps the names of regressors to jts.Effect."
            )
        inputs = Inputs(found, tuple(effects.get(name, Effect()) for name in names))
        return inputs.with_holidays(series, holidays)

    def with_holidays(self, series: TimeSeries, holidays: Any) -> "Inputs":
        if holidays is None:
            return self
        holidays = Holidays.of(holidays, series)
        known = holidays.names(series.calendar, series.calendar.ticks(list(series.span)))
        return dataclasses.replace(self, holidays=holidays, holiday_names=known)

    @property
    def names(self) -> list[str]:
        """Of the regressors."""
        return [each.labels.value for each in self.regressors]

    @property
    def holiday_columns(self) -> tuple[list[str], list[str]]:
        """For any holiday and the days around one, and for each that has a name."""
        if not self.holidays:
            return [], []
        named = tuple(name for name in self.holiday_names if name != ANY)
        return self.holidays.columns((ANY,)), self.holidays.columns(named)

    def known(self, series: TimeSeries) -> Known:
        """What the automatic model is made for."""
        smooth = [
            each.labels.value
            for each in self.regressors
            if pd.Series(each.values[:: max(each.values.size // 2**16, 1)].ravel()).nunique()
            > FEW_VALUES
        ]
        calendar, (columns, named) = series.calendar, self.holiday_columns
        days = calendar.even_step.ticks / DAY if calendar.dated else None
        effects = dict(zip(self.names, self.effects, strict=True))
        return Known(
            days,
            effects,
            tuple(smooth[:MOST_SMOOTH]),
            tuple(columns),
            len(named),
            len(series.names) > 1,
        )

    def holiday_features(
        self, calendar: Calendar, ticks: np.ndarray, wanted: Sequence[str]
    ) -> dict:
        """The `wanted` columns; whether each step is a day "off"; and the slot of its "holiday".

        Of several holidays in one step, the slot is that of the nearest.
        """
        assert self.holidays
        (columns, named), window = (
            self.holiday_columns,
            range(-self.holidays.before, self.holidays.after + 1),
        )
        names = (ANY, *(name for name in self.holiday_names if name != ANY))
        counts = self.holidays.counts(names, calendar, ticks[None])[0]
        found = {name: counts[:, at] for at, name in enumerate(columns + named) if name in wanted}
        distances = np.where(
            counts[:, len(columns) :] > 0, np.resize(np.abs(window), len(named)), np.inf
        )
        nearest = (
            np.pad(distances, [(0, 0), (1, 0)], constant_values=len(window)).argmin(axis=1) - 1
        )
        return found | {"off": counts[:, self.holidays.before] > 0, "holiday": nearest}

    def extended(
        self, series: TimeSeries, more: Any, quiet: bool = False, options: Any = None
    ) -> "Inputs":
        """With further values, from a table that holds some of the regressors' columns."""
        names = self.names
        added = {each.labels.value: each for each in read(series, more, names, options)}
        if unknown := set(added) - set(names):
            raise InputError(
                f"{listing(unknown)} is no regressor. They are {listing(names) or 'none'}."
            )
        joined = (
            merging.merged(*_alike(old, added[name], series.labels), quiet=quiet)
            if name in added
            else old
            for name, old in zip(names, self.regressors, strict=True)
        )
        return dataclasses.replace(self, regressors=tuple(joined))

    def lookup(self, labels: Labels, calendar: Calendar, hierarchy: Hierarchy | None) -> "Lookup":
        """`labels` are those of the series, or of the hierarchy's nodes."""
        tables = tuple(_table(each, labels, hierarchy) for each in self.regressors)
        uppers = hierarchy.shape[0] - hierarchy.shape[1] if hierarchy else 0
        return Lookup(self, labels, calendar, tables, uppers)


@dataclasses.dataclass(frozen=True, eq=False)
class Lookup:
    inputs: Inputs
    labels: Labels
    calendar: Calendar
    tables: tuple[tuple[np.ndarray, np.ndarray, np.ndarray], ...]  # values, ticks, each series' row
    uppers: int = 0  # the first so many series are sums of the others

    def at(
        self, rows: np.ndarray, ticks: Int[np.ndarray, "n steps"], hold: bool = False
    ) -> dict[str, Float[np.ndarray, "n steps"]]:
        """The regressors of those series. With `hold`, the last value fills each gap."""

        def read(values: np.ndarray, known: np.ndarray, sources: np.ndarray) -> np.ndarray:
            places = np.maximum(known.searchsorted(ticks, "right") - 1, 0)
            found = values[sources[rows, None], places]
            if hold and np.isnan(found).any():
                found = np.take_along_axis(_held(values[sources[rows]]), places, 1)
            return found if hold else np.where(known[places] == ticks, found, np.nan)

        return {
            name: read(*table) for name, table in zip(self.inputs.names, self.tables, strict=True)
        }

    def replayed(self, last: int, horizon: int) -> "Lookup | None":
        """After `last`, regressors that have keys repeat their latest values. None if none has.

        Means would not do: a leaf sells less at its mean price than it does on average.
        """
        later = self.calendar.advance(np.array([last]), np.arange(1, horizon + 1))

        def again(values: np.ndarray, ticks: np.ndarray, sources: np.ndarray) -> tuple:
            known = values[:, ticks <= last]
            latest = _held(known)[:, np.arange(-horizon, 0) % known.shape[1]]
            return np.hstack([known, latest]), np.append(ticks[ticks <= last], later), sources

        keyed = [bool(each.labels.columns) for each in self.inputs.regressors]
        tables = (again(*t) if own else t for t, own in zip(self.tables, keyed, strict=True))
        return dataclasses.replace(self, tables=tuple(tables)) if any(keyed) else None

    def missing(self, rows: np.ndarray, ticks: Int[np.ndarray, "n steps"]) -> np.ndarray:
        """Where some regressor has no value."""
        parts = np.array_split(np.arange(len(rows)), max(ticks.size // 2**20, 1))
        return np.concatenate([np.isnan(sum(self.at(rows[p], ticks[p]).values())) for p in parts])

    def require_future(self, rows: np.ndarray, ticks: np.ndarray, stopped: np.ndarray) -> None:
        """Refuse a future that lacks a value, but for series that `stopped` before the others."""
        if self.tables and (lacking := self.missing(rows, ticks).any(axis=1)).any():
            place = np.argmax(lacking * (2 - stopped))
            what = self.lacking(rows[place], ticks[place])
            if not stopped[place]:
                raise InputError(f"{what} Give the regressors' future values with --future.")
            log.warning("%s Series that have stopped keep their regressors' last values.", what)

    def usable(self, series: TimeSeries, wanted: np.ndarray) -> TimeSeries:
        """Without the values that are excluded, or whose regressors are missing."""
        series = self.inputs.limits.included(series)
        rows = series.rows
        if not self.tables:
            return series
        seen = ~np.isnan(rows.values) & wanted[:, None]
        if not (lost := seen & self.missing(np.arange(len(wanted)), rows.ticks)).any():
            return series
        shares = lost.sum(axis=1) / np.maximum(seen.sum(axis=1), 1)
        row = shares.argmax()
        what = self.lacking(row, rows.ticks[row, seen[row]])
        if shares[row] == 1 or lost.sum() > MOST_LEFT_OUT * seen.sum():
            raise InputError(f"{what} Regressors need a value at each of the series' times.")
        log.warning("%s Left out %s values that lack a regressor.", what, f"{lost.sum():,}")
        return series.with_values(np.where(lost, np.nan, rows.values))

    def lacking(self, row: int, ticks: np.ndarray) -> str:
        gaps = np.isnan(np.vstack(list(self.at(np.array([row]), ticks[None]).values())))
        names, times = (
            listing(np.array(self.inputs.names)[gaps.any(axis=1)]),
            ticks[gaps.any(axis=0)],
        )
        dates = [*map(self.calendar.text, times[:4]), *[""] * (len(times) - 4)]
        whose = f" for {self.labels.describe(row)}" * bool(self.labels.columns)
        return f"{names} has no value{whose} at {listing(dates, 4 - (len(dates) > 4))}."


def read(
    series: TimeSeries, given: Any, names: Sequence[str] | None = None, options: Any = None
) -> tuple[TimeSeries, ...]:
    """From a TimeSeries for each, or a table: its columns `names`, or all that `series` has not."""
    if isinstance(given, dict) and all(isinstance(each, TimeSeries) for each in given.values()):
        given = [
            dataclasses.replace(each, labels=dataclasses.replace(each.labels, value=name))
            for name, each in given.items()
        ]
    if given is None or isinstance(given, TimeSeries | list | tuple):
        found = [given] if isinstance(given, TimeSeries) else list(given or ())
        if not all(isinstance(each, TimeSeries) for each in found):
            raise InputError("Give regressors as a table, or as a TimeSeries for each.")
    elif names is not None:
        found = merging.regressors(series, given, names, options)
    else:
        own = *series.labels.columns, series.labels.time, series.labels.value
        table = Table.of(given).spelled_as(own)
        others = [name for name in table.frame.columns if name not in own]
        found = [merging.regressor(series, table, options or {}, n) for n in others]
    for each in found:
        name = each.labels.value
        if each.calendar.kind != series.calendar.kind:
            raise InputError(
                f"{name} has {each.calendar.kind}, and the series {series.calendar.kind}."
            )
        if extra := set(each.labels.columns) - set(series.labels.columns):
            raise InputError(f"{name} has the key {listing(extra)}, which the series have not.")
        if np.isinf(each.values).any() or each.is_empty:
            raise InputError(f"The regressor {name} is empty, or has an infinite value.")
    calendar = series.calendar
    return tuple(
        each if each.step else dataclasses.replace(each, calendar=calendar) for each in found
    )


def report_weak(inputs: Inputs, series: TimeSeries) -> None:
    """Name the regressors whose effects the data cannot tell, or tell apart, in any series."""
    if not (names := inputs.names):
        return
    rows, lookup = series.rows, inputs.lookup(series.labels, series.calendar, None)
    some = np.arange(0, len(rows.values), max(rows.values.size // 2**20, 1))
    values = np.stack(list(lookup.at(some, rows.ticks[some]).values()), axis=2)
    used = ~np.isnan(rows.values[some]) & ~np.isnan(values).any(axis=2)
    columns = (values - values[np.arange(len(values)), used.argmax(axis=1), None])[used]
    moving = columns.any(axis=0)
    if not moving.all():
        log.warning(
            "%s: constant so far, so the prior carries the effect.",
            listing(np.array(names)[~moving]),
        )
    if moving.sum() > 1:
        sizes, directions = np.linalg.eigh(np.corrcoef(columns[:, moving].T))
        if (tied := (abs(directions[:, sizes < 1 - COLLINEAR]) > 0.1).any(axis=1)).any():
            log.warning(
                "%s: collinear, so the prior shares out their effect.",
                listing(np.array(names)[moving][tied]),
            )


def _alike(old: TimeSeries, new: TimeSeries, labels: Labels) -> tuple[TimeSeries, TimeSeries]:
    """With the same keys. Values given for fewer hold for all the series that have those."""

    def spread(regressor: TimeSeries) -> TimeSeries:
        sources = _rows_of(regressor, labels)
        own = labels.take((rows := np.flatnonzero(sources >= 0)).tolist())
        own = dataclasses.replace(own, value=regressor.labels.value)
        return TimeSeries.of(regressor.rows.take(sources[rows]), own, regressor.calendar)

    same = set(old.labels.columns) == set(new.labels.columns)
    return (old, new) if same else (spread(old), spread(new))


def _rows_of(regressor: TimeSeries, labels: Labels) -> np.ndarray:
    """For each series, the regressor's row that has its keys, or −1."""
    if not (columns := list(regressor.labels.columns)):
        return np.zeros(len(labels.keys), int)
    own, theirs = (
        pd.MultiIndex.from_frame(frame[columns])
        for frame in (regressor.labels.texts(), labels.texts())
    )
    return own.get_indexer(theirs)


def _held(values: np.ndarray) -> np.ndarray:
    return pd.DataFrame(values.T).ffill().to_numpy().T


def _table(regressor: TimeSeries, labels: Labels, hierarchy: Hierarchy | None) -> tuple:
    """A sum's regressor moves as its leaves' do on average, and not when one joins or leaves."""
    ticks = alignment.union(regressor.rows)
    values = alignment.at(regressor.rows, ticks, "none").values
    values, rows = np.vstack([values, np.full(len(ticks), np.nan)]), _rows_of(regressor, labels)
    if hierarchy and regressor.labels.columns:
        leaves = values[rows[-hierarchy.shape[1] :]]

        def means(table: np.ndarray) -> np.ndarray:
            counts = hierarchy.totals(~np.isnan(table))
            return hierarchy.totals(np.nan_to_num(table)) / np.where(counts > 0, counts, np.nan)

        plain = means(leaves)
        moves = np.pad(
            np.nan_to_num(means(leaves[:, 1:] - _held(leaves)[:, :-1])), [(0, 0), (1, 0)]
        )
        firsts = np.take_along_axis(plain, np.argmax(~np.isnan(plain), axis=1)[:, None], 1)
        values = np.vstack(
            [(firsts + np.cumsum(moves, axis=1) + 0 * plain)[: -len(leaves)], leaves]
        )
        rows = np.arange(len(values))
    return values, ticks, rows
