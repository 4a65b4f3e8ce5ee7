"""From labelled series to panels: their regressors, holidays and calendar, a chunk at a time."""

import dataclasses
import functools
import hashlib
from typing import Any

import numpy as np
from jaxtyping import Int

from jts.api.inputs import Lookup
from jts.api.lending import Lent
from jts.blocks.automatic import HOLIDAY_LEVEL, USUAL_LEVEL, WORKING_DAYS
from jts.data.calendar import DAY
from jts.data.labels import Labels
from jts.data.panel import CENSORED, Panel
from jts.data.timeseries import TimeSeries
from jts.inference import design
from jts.inference.space import Space
from jts.inference.tables import NARROWEST, Chunked
from jts.kernels.batching import power_of_two, take


def hashes(labels: Labels) -> Int[np.ndarray, " n"]:
    """Of each series' key. They put series in an order that that of the table does not affect."""
    digests = (hashlib.blake2b(repr(key).encode(), digest_size=8).digest() for key in labels.keys)
    return np.frombuffer(b"".join(digests), "<i8")


@dataclasses.dataclass(frozen=True, eq=False)
class Features:
    """All that a model reads of some series. The arrays have an entry for each of `rows`."""

    space: Space
    series: TimeSeries
    rows: Int[np.ndarray, " n"]
    hashes: Int[np.ndarray, " n"]
    pools: Int[np.ndarray, " n"]
    lent: Lent | Any
    lookup: Lookup
    hosts: bool = False  # as in `Chunked`

    def __reduce__(self) -> tuple:
        """Without its caches, which cannot be pickled."""
        return Features, tuple(getattr(self, field.name) for field in dataclasses.fields(self))

    @functools.cached_property
    def lengths(self) -> Int[np.ndarray, " n"]:
        return self.series.rows.lengths[self.rows]

    @functools.cached_property
    def sides(self) -> Int[np.ndarray, "series steps"] | None:
        """Of all the table's series, as `Limits.sides` gives them, if the model can take them."""
        limits, space = self.lookup.inputs.limits, self.space
        ends = limits.ends(self.series, space.censored, self.lookup.uppers)
        return limits.sides(self.series, ends) if space.bank_only else None

    def history(self, doing: str = "Filtering", starts: np.ndarray | int = 0) -> Chunked:
        """From each series' step `starts` on."""
        return self._table(starts + 0 * self.lengths, self.lengths - starts, doing)

    def future(self, horizon: int, draws: int, alone: bool) -> Chunked:
        """`alone`, or after the history. A regressor that lacks a value keeps its last."""
        starts = self.lengths * alone
        return self._table(starts, self.lengths + horizon - starts, "Drawing paths").singly(
            draws / 64
        )

    def take(self, members: np.ndarray) -> "Features":
        rows, own, pools, lent = take((self.rows, self.hashes, self.pools, self.lent), members)
        return dataclasses.replace(self, rows=rows, hashes=own, pools=pools, lent=lent)

    def _table(self, starts: np.ndarray, lengths: np.ndarray, doing: str) -> Chunked:
        panel = functools.partial(self._panel, starts, lengths)
        return Chunked(
            panel,
            lengths,
            self.pools,
            doing,
            narrowest=min(NARROWEST, 4 * power_of_two(lengths.max())),
            hosts=self.hosts,
        )

    def _panel(
        self, starts: np.ndarray, lengths: np.ndarray, members: np.ndarray, width: int
    ) -> Panel:
        rows, space, (values, ticks, known) = self.rows[members], self.space, self._rows
        starts, lengths = starts[members], lengths[members]
        inside = np.arange(width) < lengths[:, None]
        steps = starts[:, None] + np.minimum(np.arange(width), np.maximum(lengths - 1, 0)[:, None])
        y = values[rows[:, None], np.minimum(steps, values.shape[1] - 1)]
        y = np.where(inside & (steps < known[rows, None]), y, np.nan)

        # Series that begin together have one calendar.
        spans, which = np.unique(
            np.column_stack([ticks[rows, 0], starts]), axis=0, return_inverse=True
        )
        calendars = [self._calendar(*span, max(int(lengths.max()), 1)) for span in spans.tolist()]
        dated = {
            name: np.stack([each[name] for each in calendars])[
                which[:, None], steps - starts[:, None]
            ]
            for name in calendars[0]
        }
        names, regressors = (
            design.names_of(space.columns, space.places),
            self.lookup.at(rows, dated["ticks"], hold=True),
        )
        regressors |= {
            name: self.lent.season(name, members, steps, dated["clock"])
            for name in self.lent.seasons
        }
        if HOLIDAY_LEVEL in names and "off" in dated:
            levels = self.lent.levels(members, dated["wall"], dated["off"])
            regressors |= zip((HOLIDAY_LEVEL, USUAL_LEVEL), levels, strict=True)
        indices = {str(p.by): dated[p.by].astype(np.int32) for p in space.places if p.by in dated}
        if self.sides is not None:
            sides = self.sides[rows[:, None], np.minimum(steps, values.shape[1] - 1)]
            indices[CENSORED] = sides * ~np.isnan(y) * np.int32(1)
        panel = Panel(
            y,
            {name: own[name] for name in names for own in (dated, regressors) if name in own},
            indices,
            lengths.astype(np.int32),
            dated["clock"],
            pools=self.pools[members].astype(np.int32),
            typical=self.lent.typical[members],
            streams=self.hashes[members].astype(np.uint32),
        )
        design.require_inputs(space.columns, space.places, panel)
        return panel

    @functools.cached_property
    def _rows(self) -> tuple:
        return self.series.rows

    @functools.cached_property
    def _calendar(self):  # type: ignore[no-untyped-def]
        return functools.lru_cache(64)(self._dated)

    def _dated(self, first: int, start: int, count: int) -> dict[str, np.ndarray]:
        """What the calendar says of `count` steps, from the step `start` after the tick `first`."""
        calendar, indices = self.series.calendar, {place.by for place in self.space.places}
        ticks = calendar.advance(np.array([first]), start + np.arange(count))
        clock = (
            calendar.clock(first, start + count)[start:]
            if calendar.may_jump
            else start + np.arange(count) * 1.0
        )
        found = {"ticks": ticks, "clock": clock}
        if not calendar.dated:
            return found
        found["wall"] = wall = calendar.wall(ticks)
        if indices & {"day of month", "day of year"}:
            days = (wall // DAY).astype("datetime64[D]")
            months = days.astype("datetime64[M]")
            day, left = (days - months).astype(int), (months + MONTH - days).astype(int)
            # The last three days are counted from the end, so that all months end in one slot.
            found["day of month"] = np.where(left <= 3, 31 - left, day)
            found["day of year"] = MONTH_STARTS[months.astype(int) % 12] + day
        if WORKING_DAYS in design.names_of(self.space.columns):
            begins, ends = (days.astype("datetime64[D]") for days in calendar.days_covered(ticks))
            found[WORKING_DAYS] = (
                np.busday_count(begins, ends) / (ends - begins).astype(int) * 7 / 5
            )
        if "time of day" in indices:
            size = next(p.size for p in self.space.places if p.by == "time of day") // 2
            found["time of day"] = np.floor(clock + 0.01) % size + size * (
                (wall // DAY + 3) % 7 > 4
            )
        if self.lookup.inputs.holidays:
            found |= self.lookup.inputs.holiday_features(
                calendar, ticks, design.names_of(self.space.columns)
            )
        return found


MONTH = np.timedelta64(1, "M")
MONTH_STARTS = np.cumsum([0, 31, 29, 31, 30, 31, 30, 31, 31, 30, 31, 30])
