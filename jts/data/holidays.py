"""Holidays, as columns that count them in each step."""

import dataclasses
from typing import Any

import numpy as np
import pandas as pd
from jaxtyping import Float, Int

from jts.data import cycles
from jts.data.calendar import DAY, YEAR_DAYS, Calendar
from jts.data.parsing import times
from jts.data.parsing.cells import coded, texts
from jts.data.parsing.keys import alike
from jts.data.parsing.table import Table
from jts.data.timeseries import TimeSeries
from jts.errors import InputError, require_count
from jts.reporting import listing, log
lazy from jts.data import countries

ANY, MOST_DAYS = "any holiday", 30
NAME_COLUMNS, DATE_COLUMNS = ("holiday", "name"), ("date", "ds", "day", "time")
# Weeks are dated the other way only if holidays then explain this much more of the values.
CLEARLY = 2
SAMPLED_SERIES = 200
STRAY_YEARS = 15


@dataclasses.dataclass(frozen=True, eq=False)
class Holidays:
    """Days with an effect of their own, and one for each of `before` and `after` days around them.

    `source` is a country such as "DE" or "US-CA", or a table with the columns `holiday` and `date`.
    A country also has its Black Friday, Christmas Eve and Easter Sunday, if it keeps those.
    """

    source: Any
    before: int = 0
    after: int = 0

    def __post_init__(self) -> None:
        require_count("before", self.before, MOST_DAYS, least=0)
        require_count("after", self.after, MOST_DAYS, least=0)
        if not isinstance(self.source, str):
            object.__setattr__(self, "source", _read(Table.of(self.source)))
        self.days(2000, 2000)

    @staticmethod
    def of(given: Any, series: TimeSeries, before: int = 0, after: int = 0) -> "Holidays":
        """From any of the forms that the verbs take. A table is read as that of `series` was."""
        if isinstance(given, Holidays):
            return given
        if not isinstance(given, str):
            given = dataclasses.replace(Table.of(given), earlier=series.labels.choices)
        return Holidays(given, before, after)

    def days(self, first: int, last: int) -> dict[str, np.ndarray]:
        """Each holiday's days since 1970; a country's for those years.

        "any holiday" has them all, but for a country's shopping days.
        """
        if isinstance(self.source, pd.DataFrame):
            table, count = self.source, len(self.source)
        else:
            public = countries.public_holidays(self.source, first, last)
            rows = [*public, *countries.shopping_days(self.source, first, last)]
            table, count = pd.DataFrame(rows, columns=["holiday", "date"]), len(public)
        found = table["date"].to_numpy("datetime64[D]").astype(np.int64)
        return {ANY: np.unique(found[:count])} | {
            str(name): np.unique(found[rows])
            for name, rows in table.groupby("holiday").indices.items()
            if name != ANY
        }

    def names(self, calendar: Calendar, ticks: np.ndarray) -> tuple[str, ...]:
        """Those that come twice or more from the first of `ticks` to two years after the last."""
        if not calendar.dated:
            raise InputError("Holidays need dates, and these times are integers.")
        first, last = calendar.wall(np.array([ticks.min(), ticks.max()])) // DAY + [0, 731]
        days = self.days(*_years(first, last))
        if not ((days[ANY] >= first - 31) & (days[ANY] <= last - 700)).any():
            log.warning("None of the holidays falls within the history, which cannot teach them.")
        elif _years(first, last)[0] < (known := self._years_known()[0]):
            log.warning(
                "The holidays of %s are known from %d on. Earlier days count as ordinary ones.",
                self.source,
                known,
            )
        return tuple(
            n for n, d in days.items() if n == ANY or np.sum((d >= first) & (d <= last)) > 1
        )

    def require_cover(self, calendar: Calendar, ticks: np.ndarray) -> None:
        """Refuse a forecast at `ticks` that reaches past the end of the holidays, if one is due."""
        starts, stops = calendar.days_covered(np.array([ticks.min(), ticks.max()]))
        first, last = int(starts[0]), int(stops[1]) - 1
        if _years(first, last)[1] > (known := self._years_known()[1]):
            raise InputError(
                f"The holidays of {self.source} are known up to {known}, and the forecast goes"
                " further. Shorten the horizon, or give the holidays as a table."
            )
        if isinstance(self.source, str) or (end := (days := self.days(0, 0))[ANY][-1]) >= last:
            return
        named = {name: own for name, own in days.items() if name != ANY} or days
        # A lockdown will not come again. A table of one year has no holiday twice.
        yearly = {name: own for name, own in named.items() if np.ptp(own) > 300}
        yearly = yearly or (named if len(named) > 2 else {})
        due = [n for n, own in yearly.items() if _recurs(own, max(first, end + 1), last)]
        if due:
            until, needed = np.array([end, last], "datetime64[D]")
            raise InputError(
                f"The holidays end on {until}, and the forecast on {needed}, so {listing(due)}"
                f" would count as ordinary. Give --holidays their dates up to {needed}; if there"
                " are none, add any later date."
            )

    def dating(self, series: TimeSeries) -> TimeSeries:
        """With its weeks dated by their first or their last day, as the holidays' effects show.

        Nothing changes where the dating was given, or the weeks are dated by Mondays.
        """
        step, calendar = series.step, series.calendar
        if not step or not step.is_weeks or step.ends is not None or series.is_empty:
            return series
        largest = np.argsort(-series.rows.lengths, kind="stable")[:SAMPLED_SERIES]
        rows = series.rows.take(largest)
        owners, ticks, _ = rows.flat()
        if not cycles.weekdays(wall := calendar.nominal(ticks[:1]))[0]:
            return series
        values = pd.DataFrame(np.where(np.isfinite(rows.values), rows.values, np.nan).T)
        errors = values - values.rolling(9, center=True, min_periods=1).median()
        scores = np.nan_to_num((errors / errors.std()).to_numpy().T[rows.inside])
        days = self.days(*_years(*calendar.wall(np.array([ticks.min(), ticks.max()])) // DAY))

        def explained(ends: bool) -> float:
            """The sum of squares that an effect for each series and holiday would take away."""
            starts, stops = _dated(calendar, ends).days_covered(ticks)
            hits = (own.searchsorted(stops) > own.searchsorted(starts) for own in days.values())
            sums = ((np.bincount(owners, scores * hit), np.bincount(owners, hit)) for hit in hits)
            return sum(np.sum(total**2 / np.maximum(count, 1)) for total, count in sums)

        usual = bool(cycles.is_dated_by_end(wall, step)[0])
        # By chance, each effect takes away about one.
        chance = len(days) * len(largest)
        ends = usual ^ bool(explained(not usual) > CLEARLY * (explained(usual) + chance))
        log.info(
            'Each week is dated by its %s day. If not, pass --step "week %s".',
            *(("last", "starting") if ends else ("first", "ending")),
        )
        return dataclasses.replace(series, calendar=_dated(calendar, ends))

    def columns(self, names: tuple[str, ...]) -> list[str]:
        return [f"{name} {day:+d}" if day else name for name in names for day in self._window]

    def counts(
        self, names: tuple[str, ...], calendar: Calendar, ticks: Int[np.ndarray, "n steps"]
    ) -> Float[np.ndarray, "n steps columns"]:
        """How many of each fall in the period that each step stands for."""
        distinct, places = np.unique(ticks, return_inverse=True)
        starts, stops = calendar.days_covered(distinct)
        days = self.days(*_years(starts.min() - MOST_DAYS, stops.max() + MOST_DAYS))
        shifted = [days.get(name, np.zeros(0, int)) + day for name in names for day in self._window]
        table = np.stack([own.searchsorted(stops) - own.searchsorted(starts) for own in shifted], 1)
        return table.astype(float)[places.reshape(ticks.shape)]

    def _years_known(self) -> tuple[float, float]:
        if not isinstance(self.source, str):
            return -np.inf, np.inf
        return countries.years_known(self.source)

    @property
    def _window(self) -> range:
        return range(-self.before, self.after + 1)


def _years(first: int, last: int) -> list[int]:
    return (
        np.array([first, last], "datetime64[D]").astype("datetime64[Y]").astype(int) + 1970
    ).tolist()


def _dated(calendar: Calendar, ends: bool) -> Calendar:
    return dataclasses.replace(calendar, step=dataclasses.replace(calendar.even_step, ends=ends))


def _recurs(days: np.ndarray, first: int, last: int) -> bool:
    """Whether one of `days` has an anniversary from `first` to `last`, in a year that lacks it."""
    first = max(first, days[-1] + (300 if np.diff(days).min(initial=365) > 300 else 1))
    again = days + np.ceil((first - 1 - days) / YEAR_DAYS) * YEAR_DAYS
    return bool(first <= last and (again <= last + 1).any())


def _read(table: Table) -> pd.DataFrame:
    lowered = {name.lower(): name for name in table.frame.columns}
    name, date = (
        next((lowered[n] for n in names if n in lowered), None)
        for names in (NAME_COLUMNS, DATE_COLUMNS)
    )
    cells = table.frame.apply(lambda column: texts(column).str.strip())
    if date is None or table.frame.empty or (cells[date] == "").all():
        raise InputError(
            "A table of holidays has the columns holiday and date, and a row for each day."
        )
    # Below the last date, a row of one cell is a footer.
    is_below = np.arange(len(cells)) > np.flatnonzero(cells[date] != "")[-1]
    filled = ((cells != "").sum(axis=1) > is_below) & ~cells.iloc[:, 0].str.startswith("#")
    if len(footer := np.flatnonzero(is_below & ~filled)):
        log.info("Left out %s of the holidays: no date.", table.rows(footer))
    table, cells = table.with_frame(table.frame[filled]), cells[filled]
    # They must be dates, so five digits can only be a spreadsheet's count of days.
    unit = "excel" if cells[date].str.fullmatch(r"\d{5}").all() else table.earlier.get("time_unit")
    when = times.parse(table.frame[date], unit, usual=table.earlier.get("date_order"))
    if (when.codes < 0).any() or not when.calendar.dated:
        where = table.rows((when.codes < 0) | (not when.calendar.dated))
        raise InputError(f"The holidays' {date} is not a date in {where}.")
    # Where offsets vary, the dates are still those that were written.
    if when.calendar.zone == times.VARYING_OFFSETS:
        when = times.parse(cells[date].str[:10])
    days = when.calendar.wall(when.ticks)[when.codes] // DAY
    distinct, gaps = np.unique(days), np.diff(np.unique(days))
    if len(gaps) > 2 and gaps.max() > max(STRAY_YEARS * YEAR_DAYS, gaps.sum() - gaps.max()):
        stray = distinct[gaps.argmax() + (gaps.argmax() >= len(gaps) / 2)]
        raise InputError(
            f"{np.datetime64(int(stray), 'D')} ({table.rows(days == stray)}) lies far from the"
            " other holidays. Correct it, or remove the row."
        )
    names: Any = ANY
    if name is not None:
        codes, spellings = coded(cells[name].mask(cells[name] == "", ANY), alike)
        names = spellings.to_numpy(object)[codes]
    return pd.DataFrame({"holiday": names, "date": days.astype("datetime64[D]")})
