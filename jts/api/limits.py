"""What is known of the values themselves: their bounds, and those that tell less than they seem."""

import dataclasses
import math
import numbers
from typing import Any

import numpy as np
from jaxtyping import Bool, Float, Int

from jts.data.spans import SideTable, Spans
from jts.data.timeseries import TimeSeries
from jts.errors import InputError
from jts.reporting import counted, listing, log

# A series piles up at its maximum if it has come back there so many times, for so many values.
RETURNS, PILE = 3, 6
# The pile is so many times that of any of the next few values down, of which it has at least those.
PILE_RATIO, NEXT_VALUES = 3, 7
# A bound holds a mean that is nearer to it than this share of the nearest value's distance.
BINDING = 0.5


@dataclasses.dataclass(frozen=True, eq=False)
class Limits:
    """As `jts.fit` takes them. An end of `bounds` that is None is left to the model."""

    bounds: tuple[float | None, float | None] = (None, None)
    exclude: Spans | None = None
    censored: Spans | None = None

    @staticmethod
    def of(series: TimeSeries, bounds: Any, exclude: Any, censored: Any) -> "Limits":
        ends = (None, None) if bounds is None else bounds
        if not (isinstance(ends, tuple | list) and len(ends) == 2) or not all(
            end is None or (isinstance(end, numbers.Real) and end == end) for end in ends
        ):
            raise InputError(f"bounds is the least and the most, as in (0, 100); not {bounds!r}.")
        low, high = (None if end is None else float(end) for end in ends)
        if (-math.inf if low is None else low) >= (math.inf if high is None else high):
            raise InputError(
                f"The lower bound must be below the upper, and they are {low}, {high}."
            )
        return Limits((low, high)).extended(series, exclude, censored)

    def extended(self, series: TimeSeries, exclude: Any, censored: Any) -> "Limits":
        """With further rows of either kind."""
        more = {"exclude": exclude, "censored": censored}
        found: Any = {
            name: spans_of(series, name, rows).joined(getattr(self, name))
            for name, rows in more.items()
            if rows is not None
        }
        return dataclasses.replace(self, **found)

    def included(self, series: TimeSeries) -> TimeSeries:
        """With the excluded values missing."""
        if self.exclude is None:
            return series
        return series.with_values(np.where(self.exclude.mask(series), np.nan, series.values))

    def require_inside(self, series: TimeSeries) -> None:
        (low, high), values = self._stated, self.included(series).values
        if len(outside := np.argwhere((values < low) | (values > high))):
            row, step = outside[0]
            raise InputError(
                f"The bounds {low:g} and {high:g} leave out {counted(len(outside), 'value')}, such"
                f" as {values[row, step]:g} for {series.labels.describe(row)} at"
                f" {series.calendar.text(series.rows.ticks[row, step])}. Widen --bounds, or"
                " --exclude those."
            )

    def ends(self, series: TimeSeries, guess: bool, uppers: int) -> Float[np.ndarray, "series 2"]:
        """Each series' bounds, beside the model's own floor. The first `uppers` are sums.

        With `guess`, shares and series that pile up at their maximum have a cap.
        """
        ends = np.tile(self._stated, (len(series.names), 1))
        if guess and self.bounds[1] is None:
            values = self.included(series).values
            lowest, highest = np.fmin.reduce(values, axis=1), np.fmax.reduce(values, axis=1)
            ends[_are_shares(series) & (lowest >= 0) & (highest <= 100), 1] = 100
            piled = _pile_up(values, highest) & np.isinf(ends[:, 1])
            # Sales that pile up at the stock say nothing of a cap on demand.
            piled &= True if self.censored is None else ~self.censored.mask(series).any(axis=1)
            ends[piled, 1] = highest[piled]
        ends[:uppers] = -np.inf, np.inf
        return ends

    def sides(self, series: TimeSeries, ends: np.ndarray) -> Int[np.ndarray, "series steps"] | None:
        """1 where the truth is the value or more, −1 where it is that or less; None if nowhere."""
        if self.censored is None and np.isinf(ends).all():
            return None
        above = series.values >= ends[:, 1:]
        above |= False if self.censored is None else self.censored.mask(series)
        return above.astype(np.int8) - ((series.values <= ends[:, :1]) & (ends[:, :1] != 0))

    @property
    def _stated(self) -> tuple[float, float]:
        low, high = self.bounds
        return -math.inf if low is None else low, math.inf if high is None else high


def report_binding(
    series: TimeSeries, rows: np.ndarray, ends: np.ndarray, means: np.ndarray
) -> None:
    """Name the `rows` whose forecasts mostly lie far nearer to a bound than any value did."""
    values = series.values[rows]
    nearest = np.fmin.reduce(values, axis=1), np.fmax.reduce(values, axis=1)
    hints = "--allow-negative if they can be lower", "--bounds ,inf if they can be higher"
    for bound, near, hint in zip(ends[rows].T, nearest, hints, strict=True):
        gaps = np.where(np.isfinite(bound), abs(near - bound), 0)[:, None]
        held = np.mean(abs(means - bound[:, None]) < BINDING * gaps, axis=1) > 0.5
        if held.any():
            names = listing(map(series.labels.describe, rows[held].tolist()), separator="; ")
            log.warning(
                "%s: the bound at %g decides most of the forecast, though no value has reached it."
                " Pass %s.",
                names,
                bound[held][0],
                hint,
            )


def spans_of(series: TimeSeries, name: str, rows: Any) -> Spans:
    if isinstance(rows, Spans):
        return rows
    try:
        table = SideTable.of(rows, series.labels, series.calendar)
        if not any(column in table for column in (series.labels.time, "start", "end")):
            raise InputError(f"It needs the column {series.labels.time}, or start and end.")
        found = table.spans()
    except InputError as error:
        raise InputError(f"In {name}: {error}") from None
    seen = ~np.isnan(series.values)
    inside = found.mask(series) & seen
    if len(lost := np.flatnonzero(inside.any(axis=1) & (inside == seen).all(axis=1))):
        names = listing(map(series.labels.describe, lost.tolist()), separator="; ")
        log.warning("%s: every value is in %s, so none tells what to expect.", names, name)
    if count := np.count_nonzero(inside):
        what = "Excluded" if name == "exclude" else "Taken as lower bounds"
        log.info("%s: %s.", what, counted(count, "value"))
    elif len(found.firsts):
        log.warning("No value lies at the times and keys of %s.", name)
    return found


def _are_shares(series: TimeSeries) -> Bool[np.ndarray, " series"]:
    labels = series.labels
    names = set(labels.choices.get("percent", ()))
    if names and labels.choices.get("wide"):
        return np.array([key[0] in names for key in labels.keys])
    return np.full(len(labels.keys), bool(names))


def _pile_up(values: np.ndarray, highest: np.ndarray) -> Bool[np.ndarray, " series"]:
    top = values == highest[:, None]
    counts, returns = top.sum(axis=1), np.sum(top[:, 1:] & ~top[:, :-1], axis=1)
    rows = np.flatnonzero((counts >= PILE) & (returns >= RETURNS) & (highest > 0))
    level = highest[rows, None]
    for _ in range(NEXT_VALUES):
        below = np.where(values[rows] < level, values[rows], -np.inf)
        level = below.max(axis=1, keepdims=True, initial=-np.inf)
        rare = PILE_RATIO * np.sum(below == level, axis=1) <= counts[rows]
        rows, level = (each[rare & (level[:, 0] > -np.inf)] for each in (rows, level))
    return np.isin(np.arange(len(values)), rows)
