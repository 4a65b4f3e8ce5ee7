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
# A year, a month or a quarter, which as the end of a span means all of it.
PERIOD = re.compile(r"\d{4}(-\d\d|-?Q[1-4])?")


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
        if isinstance(data, dict) and not any(map(np.ndim, data.values())):
            data = [data]
        table = Table.of(pd.DataFrame(data) if isinstance(data, list) else data)
        table = table.spelled_as([*labels.columns, labels.time, "start", "end", *names])
        filled = [c.notna() & (c != "" if is_text(c) else True) for _, c in table.frame.items()]
        table = table.with_frame(table.frame[np.array(filled, bool).any(axis=0)])
        matching.refuse_renamed_key(table, labels, None)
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
        (name,), choices, calendar = self.table.named([name]), self.labels.choices, self.calendar
        column = self.table.frame[name]
        if not (filled := (texts(column).str.strip() != "").to_numpy(bool)).any():
            return np.full(len(column), blank or 0)
        if calendar.dated and column.dropna().astype(str).str.fullmatch(r"\d{4}(\.0)?|").all():
            column = (texts(column) + "-01-01").where(filled)
        unit = choices.get("time_unit") if column.dtype.kind in "iuf" else None
        when = times.parse(column, unit, None, not calendar.dated, choices.get("date_order"))
        if (lacking := (when.codes < 0) & (filled | (blank is None))).any():
            raise InputError(f"{name} holds no time in {self.table.rows(lacking)}.")
        found = calendar.ticks(when.calendar.index(when.ticks))
        return np.where(when.codes < 0, blank or 0, found[when.codes])

    def spans(self) -> Spans:
        """From the columns `start` and `end`, which may be open; or else from the time column."""
        names = ["start", "end"]
        if "start" not in self and "end" not in self:
            names = [self.labels.time] * 2
        firsts, lasts = (
            self.ticks(name, None if names[0] == names[1] else blank)
            if name in self
            else np.full(len(self.table.frame), blank)
            for name, blank in zip(names, (EARLIEST, LATEST), strict=True)
        )
        if self.calendar.dated and names[1] in self:
            firsts, lasts = self._whole_periods(firsts, lasts, texts(self.table.frame[names[1]]))
        if (backward := firsts > lasts).any():
            raise InputError(f"The end is before the start in {self.table.rows(backward)}.")
        return Spans(self.keys, firsts, lasts)

    def _whole_periods(self, firsts: np.ndarray, lasts: np.ndarray, ends: pd.Series) -> tuple:
        """An end takes in all of its day, or of the period that it names. Months are whole."""
        calendar, ticks = self.calendar, np.stack([firsts, lasts])
        given = (ticks > EARLIEST) & (ticks < LATEST)
        walls = calendar.wall(ticks * given)
        if (walls % DAY * given).any():
            return firsts, lasts
        unit = "M" if calendar.even_step.unit == "month" else "D"
        walls = (walls.astype("M8[us]").astype(f"M8[{unit}]") + np.array([[0], [1]])).astype(
            "M8[us]"
        )
        for text in filter(PERIOD.fullmatch, ends.unique()):
            walls[1, (ends == text).to_numpy(bool)] = (pd.Period(text) + 1).start_time
        return tuple(
            np.where(given, calendar.from_wall(walls.astype(np.int64)) - [[0], [1]], ticks)
        )
