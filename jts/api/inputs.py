"""Regressors and holidays, as columns at the times of each series."""

import dataclasses
import functools
import itertools
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import pandas as pd
from jaxtyping import Float, Int

from jts.blocks.effects import Effect
from jts.data import alignment, layout, merging
from jts.data.calendar import DAY, Calendar
from jts.data.holidays import Holidays
from jts.data.labels import Labels
from jts.data.parsing.table import Table
from jts.data.timeseries import TimeSeries
from jts.errors import InputError
from jts.hierarchy.nodes import Hierarchy
from jts.inference.panel import Columns
from jts.reporting import listing, log

MOST_REGRESSORS, COLLINEAR = 50, 0.999
# Values whose regressors are missing are left out, up to this share of them.
MOST_LEFT_OUT = 0.2
# With steps shorter than a day, an effect may build up over about so many hours.
DELAYS, MOST_DELAYED = (3, 12, 48), 8


@dataclasses.dataclass(frozen=True, eq=False)
class Inputs:
    regressors: tuple[TimeSeries, ...] = ()
    effects: tuple[Effect, ...] = ()
    holidays: Holidays | None = None
    holiday_names: tuple[str, ...] = ()
    delayed: tuple[int, ...] = ()  # the regressors whose effects may take time to build up

    @staticmethod
    def of(
        series: TimeSeries, regressors: Any, effects: Mapping[str, Effect] | None, holidays: Any
    ) -> "Inputs | None":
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
        if holidays is None:
            return inputs if found else None
        holidays = holidays if isinstance(holidays, Holidays) else Holidays(holidays)
        known = holidays.names(series.calendar, series.calendar.ticks(list(series.span)))
        return dataclasses.replace(inputs, holidays=holidays, holiday_names=known)

    def with_delays(self, calendar: Calendar) -> "Inputs":
        """For the regressors that are more than a switch."""
        sizes = (pd.Series(each.values.ravel()).nunique() for each in self.regressors)
        smooth = [number for number, size in enumerate(sizes) if size > 2]
        within_days = calendar.dated and calendar.even_step.ticks < DAY
        return dataclasses.replace(self, delayed=tuple(smooth[:MOST_DELAYED]) * within_days)

    @property
    def names(self) -> list[str]:
        days = self.holidays.columns(self.holiday_names) if self.holidays else []
        return [each.labels.value for each in self.regressors] + days

    @property
    def terms(self) -> tuple[tuple[str, int, bool, bool], ...]:
        """The arguments of each `Coefficients.of`."""
        pairs = zip(self.names, self.effects, strict=False)
        own = tuple((name, 1, bool(effect.prior), effect.drift) for name, effect in pairs)
        days = len(self.names) - len(own)
        others = {"holidays": days, "delays": len(self.delayed) * len(DELAYS)}
        return own + tuple((name, size, False, False) for name, size in others.items() if size)

    def extended(
        self, series: TimeSeries, more: Any, quiet: bool = False, options: Any = None
    ) -> "Inputs":
        """With further values, from a table that holds some of the regressors' columns."""
        names = self.names[: len(self.regressors)]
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
        return Lookup(self, labels, calendar, tables)


@dataclasses.dataclass(frozen=True, eq=False)
class Lookup:
    inputs: Inputs
    labels: Labels
    calendar: Calendar
    tables: tuple[tuple[np.ndarray, np.ndarray, np.ndarray], ...]  # values, ticks, each series' row

    def at(
        self, rows: np.ndarray, starts: Int[np.ndarray, " n"], steps: int, hold: bool = False
    ) -> tuple[Float[np.ndarray, "distinct steps r"], Int[np.ndarray, " n"]]:
        """The columns of those series from their ticks `starts` on, and which is whose.

        With `hold`, the last value before a missing one takes its place.
        """
        sources = np.column_stack([starts, *(table[2][rows] for table in self.tables)])
        sources, which = np.unique(sources, axis=0, return_inverse=True)
        layout.require_room(len(sources) * len(self.inputs.names), steps)
        ticks = self.calendar.advance(sources[:, :1], np.arange(steps))

        def read(number: int, values: np.ndarray) -> np.ndarray:
            known = self.tables[number][1]
            places = np.maximum(known.searchsorted(ticks, "right") - 1, 0)
            found = values[sources[:, [number + 1]], places]
            if hold and np.isnan(found).any():
                found = _held(values)[sources[:, [number + 1]], places]
            return np.where(hold | (known[places] == ticks), found, np.nan)[..., None]

        parts = [read(number, table[0]) for number, table in enumerate(self.tables)]
        if days := self.inputs.holidays:
            parts.append(days.counts(self.inputs.holiday_names, self.calendar, ticks))
        parts += [np.nan_to_num(read(*arrears)) for arrears in self._arrears]
        return np.concatenate(parts, axis=2), which

    @functools.cached_property
    def _arrears(self) -> list[tuple[int, np.ndarray]]:
        """How far each fading mean lags behind its regressor. These columns vanish when a value
        lasts, so the regressor's own coefficient is its lasting effect."""
        found = []
        for number, hours in itertools.product(self.inputs.delayed, DELAYS):
            values, ticks, _ = self.tables[number]
            means = pd.DataFrame(values.T).ewm(
                halflife=pd.Timedelta(hours=hours * np.log(2)), times=ticks.astype("M8[us]")
            )
            found.append((number, means.mean().to_numpy().T - values))
        return found

    def columns(self, rows: np.ndarray, starts: np.ndarray, seen: np.ndarray) -> Columns:
        """Of series that begin at the ticks `starts`, and have values where they are `seen`."""
        values, which = self.at(rows, starts, seen.shape[1])
        used = np.zeros(values.shape[:2], bool)
        np.logical_or.at(used, which, seen)
        values = np.where(used[..., None] & ~np.isnan(values), values, np.nan)
        origins, spreads = values[:, 0], np.nanstd(values, axis=1)
        still = np.nanmax(values, axis=1) == np.nanmin(values, axis=1)
        scales = np.where(still, np.where(origins == 0, 1, abs(origins)), spreads)
        scales[:, len(self.tables) :] = 1
        scales[:, len(self.inputs.names) :] = scales[:, [number for number, _ in self._arrears]]
        return Columns(np.nan_to_num(values - origins[:, None]), origins, scales, which)

    def require_future(self, rows: np.ndarray, ticks: np.ndarray, stopped: np.ndarray) -> None:
        """Refuse a future that lacks a value, but for series that `stopped` before the others."""
        values, which = self.at(rows, ticks[:, 0], ticks.shape[1])
        lacking = np.isnan(values).any(axis=(1, 2))[which]
        if lacking.any():
            place = np.argmax(lacking * (2 - stopped))
            what = self.lacking(rows[place], values[which[place]], ticks[place])
            if not stopped[place]:
                raise InputError(f"{what} Give the regressors' future values with --future.")
            log.warning("%s Series that have stopped keep their regressors' last values.", what)

    def usable(self, series: TimeSeries, wanted: np.ndarray) -> TimeSeries:
        """Without the values whose regressors are missing."""
        rows = series.rows
        if not self.tables:
            return series
        columns, which = self.at(np.arange(len(wanted)), rows.ticks[:, 0], rows.values.shape[1])
        seen = ~np.isnan(rows.values) & wanted[:, None]
        if not (lost := seen & np.isnan(columns).any(axis=2)[which]).any():
            return series
        shares = lost.sum(axis=1) / np.maximum(seen.sum(axis=1), 1)
        row = shares.argmax()
        what = self.lacking(row, columns[which[row]], rows.ticks[row], seen[row])
        if shares[row] == 1 or lost.sum() > MOST_LEFT_OUT * seen.sum():
            raise InputError(f"{what} Regressors need a value at each of the series' times.")
        log.warning("%s Left out %s values that lack a regressor.", what, f"{lost.sum():,}")
        return series.with_values(np.where(lost, np.nan, rows.values))

    def lacking(self, row: int, columns: np.ndarray, ticks: np.ndarray, needed: Any = True) -> str:
        gaps = np.isnan(columns[:, : len(self.inputs.names)]) & np.reshape(needed, (-1, 1))
        names = listing(np.array(self.inputs.names)[gaps.any(axis=0)])
        times = ticks[gaps.any(axis=1)]
        dates = [*map(self.calendar.text, times[:4]), *[""] * (len(times) - 4)]
        whose = f" for {self.labels.describe(row)}" * bool(self.labels.columns)
        return f"{names} has no value{whose} at {listing(dates, 4 - (len(dates) > 4))}."


def read(
    series: TimeSeries, given: Any, names: Sequence[str] | None = None, options: Any = None
) -> tuple[TimeSeries, ...]:
    """From a TimeSeries for each, or a table: its columns `names`, or all that `series` has not."""
    if given is None or isinstance(given, TimeSeries | list | tuple):
        found = [given] if isinstance(given, TimeSeries) else list(given or ())
        if not all(isinstance(each, TimeSeries) for each in found):
            raise InputError("Give regressors as a table, or as a TimeSeries for each.")
    else:
        own = *series.labels.columns, series.labels.time, series.labels.value
        table = Table.of(given).spelled_as([*own, *(names or ())])
        others = [name for name in table.frame.columns if name not in own]
        found = [
            merging.regressor(series, table, options or {}, n)
            for n in others
            if names is None or n in names
        ]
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
    if not (names := inputs.names[: len(inputs.regressors)]):
        return
    rows, lookup = series.rows, inputs.lookup(series.labels, series.calendar, None)
    values, which = lookup.at(np.arange(len(rows.values)), rows.ticks[:, 0], rows.values.shape[1])
    used = np.zeros(values.shape[:2], bool)
    np.logical_or.at(used, which, ~np.isnan(rows.values))
    used &= ~np.isnan(values).any(axis=2)
    firsts = values[np.arange(len(values)), used.argmax(axis=1), None]
    columns = (values - firsts)[used][:, : len(names)]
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
        pd.MultiIndex.from_frame(frame[columns]) for frame in (regressor.keys, labels.frame())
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
    # Rows that are the same are filtered together.
    kinds = pd.factorize(np.array([row.tobytes() for row in values], object))[0]
    return values[np.unique(kinds, return_index=True)[1]], ticks, kinds[rows]
