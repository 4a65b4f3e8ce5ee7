"""Seasonal factors from the whole panel, and an engine that works on series divided by them."""

import dataclasses
import itertools
from collections.abc import Iterator, Sequence

import numpy as np
import pandas as pd
from jaxtyping import Bool, Float, PRNGKeyArray

from jts.api.engines.base import Batch, Components, Drawn, Engine, Request
from jts.data.calendar import Calendar
from jts.data.timeseries import TimeSeries
from jts.inference import borrowing, screening
from jts.inference.borrowing import Pattern
from jts.inference.shared.groups import Groups

# A series takes its group's season until it has covered it this many times itself.
OWN_CYCLES = 2
MOST_GROUPINGS = 12
# They are learned anew once the table has grown by this factor.
GROWTH = 1.15
BORROWED = "borrowed season"


@dataclasses.dataclass(frozen=True, eq=False)
class Seasons:
    calendar: Calendar
    start: int  # the tick at which the clock begins
    offsets: np.ndarray  # the steps from then to each series' first row
    counted: np.ndarray
    learned: int  # from this many values
    patterns: tuple[Pattern, ...] = ()

    @staticmethod
    def learn(
        series: TimeSeries,
        periods: Sequence[float],
        usable: np.ndarray,
        counted: np.ndarray,
        lend: bool,
    ) -> "Seasons":
        """Series that are `counted` get all their seasons here, and others those that they lack."""
        rows, calendar = series.rows, series.calendar
        start = int(rows.ticks[rows.lengths > 0, 0].min())
        offsets = np.where(rows.lengths > 0, calendar.steps_between(start, rows.ticks[:, 0]), 0)
        sizes = np.count_nonzero(~np.isnan(rows.values), axis=1)
        found = Seasons(calendar, start, offsets, counted, int(sizes.sum()))
        width = rows.values.shape[1]
        chunks = np.array_split(
            np.arange(len(sizes)), min(-(-rows.values.size // borrowing.AT_ONCE), len(sizes))
        )
        for period in sorted(periods):
            takes = usable & (counted | (lend & (sizes < OWN_CYCLES * period)))
            if takes.any():
                tallies = [
                    borrowing.tally(
                        np.where(
                            usable[part, None] & ~screening.count_outliers(rows.values[part]),
                            rows.values[part],
                            np.nan,
                        ),
                        found.at(part, 0, width),
                        found.clock(part, 0, width),
                        period,
                    )
                    for part in chunks
                ]
                groupings = _groupings(series.keys) if lend else []
                factors = borrowing.factors(np.concatenate(tallies, axis=1), groupings, counted)
                pattern = Pattern(period, np.where(takes[:, None], factors, 1))
                found = dataclasses.replace(found, patterns=(*found.patterns, pattern))
        return found

    def serve(self, series: TimeSeries, counted: np.ndarray) -> bool:
        """Whether they still do, for the same series with some more rows."""
        rows = series.rows
        return bool(
            np.array_equal(counted, self.counted)
            and np.array_equal(
                self.calendar.steps_between(self.start, rows.ticks[:, 0])[rows.lengths > 0],
                self.offsets[rows.lengths > 0],
            )
            and np.count_nonzero(~np.isnan(rows.values)) <= GROWTH * self.learned
        )

    @property
    def taken(self) -> Bool[np.ndarray, " n"]:
        return np.any(
            [0 * self.offsets, *(np.ptp(p.factors, axis=1) for p in self.patterns)], axis=0
        )

    def clock(self, rows: np.ndarray, firsts: np.ndarray | int, steps: int) -> np.ndarray:
        """From the position `firsts` in each row on."""
        places = (self.offsets[rows] + firsts)[:, None] + np.arange(steps)
        return self.calendar.clock(self.start, places.max(initial=0) + 1)[places]

    def at(
        self, rows: np.ndarray, firsts: np.ndarray | int, steps: int
    ) -> Float[np.ndarray, "rows steps"]:
        clock, factors = self.clock(rows, firsts, steps), np.ones((len(rows), steps))
        for pattern in self.patterns:
            factors *= pattern.at(rows, clock)
        return factors


def _groupings(keys: pd.DataFrame) -> list[np.ndarray]:
    """All series, and then by each key and pair of keys that leaves them company."""
    groups = Groups(keys)
    sets = [by for size in (0, 1, 2) for by in itertools.combinations(keys.columns, size)]
    distinct = {ids.tobytes(): ids for ids in map(groups, sets[: 4 * MOST_GROUPINGS])}
    shared = [ids for ids in distinct.values() if 2 * (ids.max() + 1) <= len(ids) or not ids.any()]
    return sorted(shared, key=np.max)[:MOST_GROUPINGS] * (len(keys) > 1)


@dataclasses.dataclass(frozen=True, eq=False)
class Adjusted(Engine):
    inner: Engine
    seasons: Seasons
    lengths: np.ndarray  # of every row of the TimeSeries

    @property
    def rows(self) -> np.ndarray:
        return self.inner.rows

    @property
    def report(self) -> pd.DataFrame:
        # Factors learned from other series are no part of a model that has an evidence.
        report = self.inner.report
        return report.assign(
            log_evidence=report["log_evidence"].mask(self.seasons.taken[self.rows])
        )

    @property
    def loadings(self) -> np.ndarray:
        return self.inner.loadings

    def describe(self) -> pd.DataFrame:
        words = self.inner.describe()
        words.loc[self.seasons.taken[self.rows], "components"] += f", {BORROWED}"
        return words

    def engines(self) -> Iterator[Engine]:
        yield self
        yield from self.inner.engines()

    def surprise(self, values: np.ndarray, scores: np.ndarray) -> None:
        self.inner.surprise(values, scores)

    def predict(self, values: np.ndarray) -> None:
        self.inner.predict(values)
        values[self.rows] *= self.seasons.at(self.rows, 0, values.shape[1])

    def sample(self, request: Request, wanted: np.ndarray) -> Iterator[Batch]:
        for rows, paths in self.inner.sample(request, wanted):
            yield (
                rows,
                paths * self.seasons.at(rows, self.lengths[rows], request.horizon)[..., None],
            )

    def drawn(self, wanted: np.ndarray) -> Iterator[Drawn]:
        return self.inner.drawn(wanted)

    def components(self, wanted: np.ndarray, key: PRNGKeyArray, count: int) -> Iterator[Components]:
        for found in self.inner.components(wanted, key, count):
            if self.seasons.taken[found.row]:
                total = sum(found.parts.values(), np.zeros((1, 1)))
                factors = self.seasons.at(np.array([found.row]), found.first, total.shape[1])
                found = found._replace(parts=found.parts | {BORROWED: total * (factors - 1)})
            yield found
