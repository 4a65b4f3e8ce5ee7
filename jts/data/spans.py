"""Tables that speak of some of the series and times: targets, exclusions, others' forecasts."""

import dataclasses
import re
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from jaxtyping import Bool, Int

from jts.data import alignment, matching
from jts.data.calendar import DAY, Calendar
from jts.data.labels import Labels
from jts.data.parsing import frames, times
from jts.data.parsing.cells import is_text, texts
from jts.data.parsing.table import Table
from jts.data.text import TEXT
from jts.data.timeseries import TimeSeries
from jts.errors import InputError
from jts.reporting import listing

# Stand for a span's end that is left open.
EARLIEST, LATEST = -(2**62), 2**62
# As a span's end, such a text stands for all of its period. Any other without a time is a day.
DAYLONG = pd.DateOffset(days=1)
PERIODS = {
    r"\d{4}": pd.DateOffset(years=1),
    r".*(q[1-4]|[1-4]q).*": pd.DateOffset(months=3),
    r".*\dw\d.*|.*\d[- ]w\d.*": pd.DateOffset(weeks=1),
    r"\d{6}|\d+[-/.m]\d+|[a-z]+\.?\W*\d+|\d+\W*[a-z]{3,}": pd.DateOffset(months=1),
}


class Spans(NamedTuple):
    """Each row has the series with its keys, from its first tick to its last."""

    keys: pd.DataFrame  # as text, and null for any
    firsts: Int[np.ndarray, " rows"]
    lasts: Int[np.ndarray, " rows"]

    def joined(self, more: "Spans | None") -> "Spans":
        if more is None:
            return self
        keys = pd.concat([self.keys, more.keys], ignore_index=True)
        return Spans(keys, np.append(self.firsts, more.firsts), np.append(self.lasts, more.lasts))

    def members(self, labels: Labels) -> tuple[np.ndarray, np.ndarray]:
        """Pairs of a row and a series that it has."""
        own, count = labels.texts(), len(self.firsts)
        given = self.keys.reindex(range(count), columns=own.columns).astype(TEXT)
        patterns, kinds = np.unique(given.notna().to_numpy(bool), axis=0, return_inverse=True)
        pairs = [np.zeros((0, 2), int)]
        for kind, pattern in enumerate(patterns):
            on = np.flatnonzero(pattern).tolist()
            left, right = (
                each.set_axis(range(len(pattern)), axis=1)[on].reset_index(names=name)
                for each, name in ((given[kinds.ravel() == kind], "row"), (own, "series"))
            )
            both = left.merge(right, on=on) if on else left.merge(right, "cross")
            pairs.append(both[["row", "series"]].to_numpy(int))
        return tuple(np.concatenate(pairs).T)

    def mask(self, series: TimeSeries) -> Bool[np.ndarray, "series steps"]:
        """The entries of `series` that lie in some span."""
        (rows, owners), ticks = self.members(series.labels), alignment.union(series.rows)
        counts = np.zeros((len(series.names), len(ticks) + 1), np.int32)
        np.add.at(counts, (owners, ticks.searchsorted(self.firsts)[rows]), 1)
        np.add.at(counts, (owners, ticks.searchsorted(self.lasts, "right")[rows]), -1)
        inside = np.cumsum(counts, axis=1, dtype=np.int32) > 0
        return np.take_along_axis(inside, ticks.searchsorted(series.rows.ticks), axis=1)


@dataclasses.dataclass(frozen=True, eq=False)
class SideTable:
    """A table that is read as that of some series was. Any of their keys may be left out."""

    table: Table
    labels: Labels
    calendar: Calendar

    @staticmethod
    def of(data: Any, labels: Labels, calendar: Calendar, *names: str) -> "SideTable":
        """`names` are those of its other columns, in whose spelling case does not matter."""
        if isinstance(data, dict):
            count = max((len(own) for own in data.values() if np.ndim(own)), default=1)
            data = {name: own if np.ndim(own) else [own] * count for name, own in data.items()}
        table = Table.of(pd.DataFrame(data) if isinstance(data, list) else data)
        table = table.spelled_as([*labels.columns, labels.time, "start", "end", *names])
        blanks = [_is_blank(column) for _, column in table.frame.items()]
        table = table.with_frame(table.frame[~np.array(blanks).all(axis=0)])
        matching.refuse_renamed_key(table, labels, ("start", "end", *names))
        return SideTable(dataclasses.replace(table, earlier=labels.choices), labels, calendar)

    def __contains__(self, name: str) -> bool:
        return name in self.table.frame

    @property
    def keys(self) -> pd.DataFrame:
        """Null where a key is empty or left out. One that no series has is refused."""
        frame, known = self.table.frame, self.labels.texts()
        keys = pd.DataFrame(index=range(len(frame)), columns=known.columns, dtype=TEXT)
        for name in known.columns.intersection(frame.columns):
            own = texts(frame[name]).str.strip()
            if (unknown := (~own.isin(known[name]) & (own != "")).to_numpy(bool)).any():
                raise InputError(
                    f"No series has {name}={own[unknown].iloc[0]} ({self.table.rows(unknown)})."
                    f" There are {listing(known[name].dropna().unique())}."
                )
            keys[name] = own.mask(own == "").array
        return keys

    def positions(self) -> Int[np.ndarray, " rows"]:
        """The series that has exactly each row's keys, or −1. The table must have all the keys."""
        if not (names := self.table.named(self.labels.columns)):
            return np.zeros(len(self.table.frame), int)
        given = pd.MultiIndex.from_arrays([texts(self.table.frame[n]).str.strip() for n in names])
        return pd.MultiIndex.from_frame(self.labels.texts().fillna("")).get_indexer(given)

    def numbers(self, name: str) -> np.ndarray:
        """NaN where the cell is empty."""
        every = np.ones(len(self.table.frame), bool)
        return frames.numbers_of(self.table, every, self.table.named([name]), {})[0][:, 0]

    def ticks(self, name: str, blank: int | None = None) -> Int[np.ndarray, " rows"]:
        """An empty cell is refused, unless it is to be `blank`."""
        column = self.table.frame[self.table.named([name])[0]]
        filled, found = ~_is_blank(column), np.full(len(column), EARLIEST)
        found[filled] = self._parsed(column[filled])
        # People spell the few cells of such a table in several ways.
        for cell in column[filled & (found == EARLIEST)].unique()[:100]:
            found[filled & (column == cell).to_numpy(bool, na_value=False)] = self._parsed(
                pd.Series([cell])
            )
        if (lacking := (found == EARLIEST) & (filled | (blank is None))).any():
            raise InputError(f"{name} holds no time in {self.table.rows(lacking)}.")
        return np.where(filled, found, blank or 0)

    def spans(self) -> Spans:
        """From `start` and `end`, either of which may be open; or else from the time column."""
        frame, time = self.table.frame, self.labels.time
        firsts, lasts = np.full((2, len(frame)), [[EARLIEST], [LATEST]])
        if "start" in self:
            firsts = self.ticks("start", EARLIEST)
        if "end" in self:
            lasts = self._ends(frame["end"], self.ticks("end", LATEST), firsts)
        if time in self:
            ticks = self.ticks(time, LATEST if "start" in self or "end" in self else None)
            timed = (firsts == EARLIEST) & (lasts == LATEST) & (ticks < LATEST)
            firsts[timed], lasts[timed] = ticks[timed], self._ends(frame[time], ticks)[timed]
        if self.calendar.even_step.unit == "month":
            # Months may be dated by any of their days.
            firsts, lasts = self._month_starts(firsts, 0), self._month_starts(lasts, 1)
        if (backward := firsts > lasts).any():
            raise InputError(f"The end is before the start in {self.table.rows(backward)}.")
        return Spans(self.keys, firsts, lasts)

    def _parsed(self, cells: pd.Series) -> np.ndarray:
        choices, calendar = self.labels.choices, self.calendar
        if cells.empty:
            return np.zeros(0, np.int64)
        if calendar.dated and texts(cells.drop_duplicates()).str.fullmatch(r"\d{4}").all():
            cells = texts(cells) + "-01-01"
        unit = choices.get("time_unit") if cells.dtype.kind in "iuf" else None
        when = times.parse(cells, unit, None, not calendar.dated, choices.get("date_order"))
        return np.append(calendar.ticks(when.calendar.index(when.ticks)), EARLIEST)[when.codes]

    def _ends(self, cells: pd.Series, ticks: np.ndarray, starts: Any = None) -> np.ndarray:
        """The last tick of the period that each cell names.

        A date that is no text has a time of midnight. It is a whole day only after such `starts`.
        """
        calendar, found = self.calendar, ticks.copy()
        if not calendar.dated:
            return ticks
        spelled, midnights = texts(cells).str.strip().str.lower(), np.zeros(len(ticks), bool)
        if starts is not None:
            given = starts > EARLIEST
            midnights = ~given | (calendar.wall(starts * given) % DAY == 0)
        for text, rows in spelled.groupby(spelled.array).indices.items():
            (tick,) = own = ticks[rows[:1]]
            if tick == LATEST or (wall := calendar.wall(own)) % DAY:
                continue
            if cells.dtype.kind == "M":
                rows = rows[midnights[rows]]
            elif re.search(r"\d:\d\d", text):
                continue
            length = next((n for form, n in PERIODS.items() if re.fullmatch(form, text)), DAYLONG)
            found[rows] = calendar.tick(pd.Timestamp(wall.astype("M8[us]")[0]) + length) - 1
        return found

    def _month_starts(self, ticks: np.ndarray, later: int) -> np.ndarray:
        """The first tick of each one's month; or with `later` at 1, its last."""
        given = (ticks > EARLIEST) & (ticks < LATEST)
        months = self.calendar.wall(ticks * given).astype("M8[us]").astype("M8[M]")
        months += np.timedelta64(later, "M")
        starts = self.calendar.from_wall(months.astype("M8[us]").astype(np.int64))
        return np.where(given, starts - later, ticks)


def _is_blank(column: pd.Series) -> np.ndarray:
    return (texts(column).str.strip() == "" if is_text(column) else column.isna()).to_numpy(bool)
