"""What a table lends each series before it is fitted: seasons, days off and a size of step."""

import itertools
from typing import NamedTuple

import numpy as np
import pandas as pd
from jaxtyping import Float, Int

from jts.blocks.automatic import HOLIDAY_LEVEL, group_season, own_season
from jts.blocks.base import everything
from jts.blocks.linear import Seasonal
from jts.data.calendar import DAY, Calendar
from jts.data.holidays import ANY, Holidays
from jts.data.timeseries import TimeSeries
from jts.inference import borrowing, design
from jts.inference.bank import LENDERS
from jts.inference.measures import SHORT, STRAY_SHARE
from jts.inference.shared.groups import Groups
from jts.inference.space import Space

MOST_GROUPINGS = 12
# A season of more steps, such as a year of days, is taken to be smooth.
LONG = 100
# Rows that are worked on at once hold about this many values.
AT_ONCE = 2**20
# A day off has a level for each of at most this many parts of the day.
DAY_PARTS = 24


class Lent(NamedTuple):
    """Each leaf has an axis of series. An update keeps it, but for series that are fitted anew."""

    phases: Float[np.ndarray, " n"]  # the clock of the seasons at each series' first row
    until: Int[np.ndarray, " n"]  # the steps that it had then
    seasons: dict[str, Float[np.ndarray, "n 3 places"]]  # as `borrowing.factors` gives them
    periods: dict[str, Float[np.ndarray, " n"]]
    weeks: Float[np.ndarray, "n 7 parts"]  # factors by the weekday and the part of the day
    typical: Float[np.ndarray, " n"]  # as in `Panel`

    def season(
        self, name: str, rows: np.ndarray, steps: np.ndarray, clock: np.ndarray
    ) -> np.ndarray:
        """The factors at those steps of each row, whose own clocks show `clock`."""
        times, period = self.phases[rows, None] + clock, self.periods[name][0]
        cycles = np.where(steps < self.until[rows, None], borrowing.places(times, period)[0], 2)
        *ends, share = borrowing.between(times, period)
        first, second = (self.seasons[name][rows[:, None], cycles, places] for places in ends)
        return first + (second - first) * share

    def levels(
        self, rows: np.ndarray, wall: np.ndarray, off: np.ndarray
    ) -> tuple[np.ndarray, np.ndarray]:
        """Each step's factor if a day `off` were a Sunday, and its factor as it is."""
        weekdays, parts = _of_week(wall, self.weeks.shape[2])
        usual = self.weeks[rows[:, None], weekdays, parts]
        return np.where(off, self.weeks[rows[:, None], 6, parts], usual), usual


def lent(space: Space, series: TimeSeries, lend: bool, holidays: Holidays | None) -> Lent:
    """As far as the model asks for it. Series `lend` to each other only where the method pools."""
    names, blocks = design.names_of(space.columns, space.places), list(everything(space.model))
    seasons = {b.period for b in blocks if isinstance(b, Seasonal)} | {
        p.by for p in space.places if not isinstance(p.by, str)
    }
    rows, calendar = series.rows, series.calendar
    values, count = rows.values, len(rows.values)
    start = int(rows.ticks[rows.lengths > 0, 0].min())
    offsets = np.where(rows.lengths > 0, calendar.steps_between(start, rows.ticks[:, 0]), 0)
    clock = calendar.clock(start, offsets.max() + values.shape[1])
    one_sided, parts = (
        np.mean(values < 0, axis=1) <= STRAY_SHARE,
        np.array_split(np.arange(count), min(-(-values.size // AT_ONCE), count)),
    )
    # A day off is no part of a season: next year it falls elsewhere, or on a Sunday.
    off = np.zeros(len(clock), bool)
    if holidays and HOLIDAY_LEVEL in names:
        ticks = calendar.advance(np.array([start]), np.arange(len(clock)))
        off = holidays.counts((ANY,), calendar, ticks[None])[0, :, holidays.before] > 0
    found, periods = {}, {}
    known: list = []
    for period in sorted(seasons):
        wanted = [name for name in (group_season(period), own_season(period)) if name in names]
        if not any(
            f(p) in names for p in seasons if p >= period for f in (group_season, own_season)
        ):
            continue

        def tallied(part: np.ndarray, period: float = period) -> np.ndarray:
            steps = offsets[part, None] + np.arange(values.shape[1])
            times, shorter = clock[steps], np.ones(steps.shape)
            for length, table in known:
                shorter *= table[part[:, None], 2, borrowing.places(times, length)[1]]
            own = np.where(one_sided[part, None] & ~off[steps], np.maximum(values[part], 0), np.nan)
            return borrowing.tally(own, shorter, times, period)

        tallies = np.concatenate([tallied(part) for part in parts], axis=1)
        tables = {own_season(period): borrowing.own(tallies)}
        if group_season(period) in wanted:
            tables[group_season(period)] = borrowing.factors(
                tallies, _groupings(series.labels.texts()) if lend else []
            )
        known.append((period, tables[own_season(period)]))
        for name in wanted:
            table = borrowing.steadied(tables[name]) if period > LONG else tables[name]
            found[name] = np.where(one_sided[:, None, None], table, 1).astype(np.float32)
            periods[name] = np.full(count, period)
    weeks = np.ones((count, 7, 0), np.float32)
    if HOLIDAY_LEVEL in names:
        weeks = np.concatenate([_weeks(values[part], calendar, rows.ticks[part]) for part in parts])
    typical = _typical(values) if lend else np.full(count, np.nan)
    return Lent(clock[offsets], rows.lengths, found, periods, weeks, typical)


def _of_week(wall: np.ndarray, parts: int) -> tuple[np.ndarray, np.ndarray]:
    return (wall // DAY + 3) % 7, wall % DAY * parts // DAY


def _weeks(values: np.ndarray, calendar: Calendar, ticks: np.ndarray) -> np.ndarray:
    """Where there is no Sunday, its factor is that of a closed day."""
    parts, seen = int(np.clip(DAY // calendar.even_step.ticks, 1, DAY_PARTS)), ~np.isnan(values)
    weekdays, places = _of_week(calendar.wall(ticks), parts)
    cells = ((np.arange(len(values))[:, None] * 7 + weekdays) * parts + places)[seen]
    sums, counts = (
        np.bincount(cells, w, len(values) * 7 * parts).reshape(-1, 7, parts)
        for w in (values[seen], None)
    )
    count = np.maximum(seen.sum(axis=1), 1)[:, None, None]
    mean, size = (np.nansum(x, axis=1)[:, None, None] / count for x in (values, abs(values)))
    return (
        1 + ((sums + mean * (counts > 0) / 4) / (counts + 0.25) - mean) / (size + 1e-300)
    ).astype(np.float32)


def _typical(values: np.ndarray) -> np.ndarray:
    """As a share of the level, a short series expects the upper quartile of the others' steps."""
    counts = np.count_nonzero(~np.isnan(values), axis=1)
    lenders = np.flatnonzero(counts > SHORT)[:LENDERS]
    if not ((counts > 0) & (counts <= SHORT)).any():
        return np.full(len(values), np.nan)
    changes = np.diff(values[lenders], axis=1)
    steps = np.sqrt(
        np.nansum(changes**2, axis=1) / np.maximum(np.sum(changes == changes, axis=1), 1)
    )
    shares = (steps / (np.nanmean(abs(values[lenders]), axis=1) + 1e-300))[steps > 0]
    return np.full(len(values), np.quantile(shares, 0.75) if len(shares) else np.nan)


def _groupings(keys: pd.DataFrame) -> list[np.ndarray]:
    """All series, and then by each key and pair of keys that leaves them company."""
    groups = Groups(keys)
    sets = [by for size in (0, 1, 2) for by in itertools.combinations(keys.columns, size)]
    found = [groups(by) for by in sets[:MOST_GROUPINGS]]
    return [found[0], *(ids for ids in found[1:] if 1 < ids.max() + 1 <= len(ids) / 2)]
