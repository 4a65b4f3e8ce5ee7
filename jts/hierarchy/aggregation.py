"""Sum series over a hierarchy, when leaves begin, end and have gaps."""

import numbers
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
from jaxtyping import Bool, Float, Int
from scipy import sparse

from jts.data import layout
from jts.data.calendar import Calendar
from jts.data.labels import Key, Labels
from jts.data.timeseries import TimeSeries
from jts.errors import InputError, require_count
from jts.reporting import listing, log

# The names of the leaves that have ended, or how many steps without a row mean that one has.
Ended = int | Sequence[str | Key] | None

# With nothing declared, a leaf may lack this many last rows, or this share of the table's times.
LATE_STEPS, LATE_SHARE = 3, 0.05


class Leaves(NamedTuple):
    """Leaves on one grid. Each is alive from `starts`, its first value, up to `stops`."""

    values: Float[np.ndarray, "leaves steps"]
    ticks: Int[np.ndarray, " steps"]
    calendar: Calendar
    starts: Int[np.ndarray, " leaves"]
    stops: Int[np.ndarray, " leaves"]
    ended: Bool[np.ndarray, " leaves"]

    @staticmethod
    def of(series: TimeSeries, ended: Ended) -> "Leaves":
        series = series if series.is_aligned else series.regular()
        values, ticks, stops = on_one_grid(series)
        known = ~np.isnan(values)
        starts = np.where(known.any(axis=1), np.argmax(known, axis=1), len(ticks))
        silences = np.where(starts < len(ticks), len(ticks) - stops, 0)
        over = _have_ended(series.labels, silences, len(ticks), ended)
        return Leaves(
            values, ticks, series.calendar, starts, np.where(over, stops, len(ticks)), over
        )

    @property
    def alive(self) -> Bool[np.ndarray, "leaves steps"]:
        steps = np.arange(len(self.ticks))
        return (steps >= self.starts[:, None]) & (steps < self.stops[:, None])

    @property
    def terms(self) -> Float[np.ndarray, "leaves steps"]:
        """What each adds to its parents: nothing outside its life, and NaN in a gap."""
        return np.where(self.alive, self.values, 0)


def aggregate(
    sums: sparse.csr_array, leaves: Leaves, labels: Labels, uppers: np.ndarray | None = None
) -> TimeSeries:
    """All nodes, each from its first leaf's start. `uppers` may give their values on the grid."""
    steps, terms = len(leaves.ticks), leaves.terms
    layout.require_room(sum(sums.shape), steps)
    values = np.concatenate([sums @ terms if uppers is None else uppers, terms])
    firsts = np.minimum.reduceat(leaves.starts[sums.indices], sums.indptr[:-1])
    starts = np.append(firsts, leaves.starts)
    # A node with no value at all keeps one empty row, from which its forecast starts.
    values[starts == steps] = np.nan
    rows = layout.aligned(values, leaves.ticks)
    rows = rows.cut(np.minimum(starts, steps - 1), rows.lengths)
    return TimeSeries.of(rows, labels, leaves.calendar)


def on_one_grid(series: TimeSeries) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """The values at every step of the table, those times, and the step after each last row."""
    rows, calendar = series.rows, series.calendar
    if series.is_empty:
        raise InputError("There are no values to add up.")
    if rows.share_times:
        return rows.values, rows.ticks[0], rows.lengths
    filled = rows.lengths > 0
    ends = np.array([rows.ticks[filled, 0].min(), rows.lasts[filled].max()])
    steps = calendar.steps_between(*ends)[0] + 1
    layout.require_room(len(filled), steps)
    ticks = calendar.advance(ends[:1], np.arange(steps))
    owners, times, entries = rows.flat()
    places = np.minimum(ticks.searchsorted(times), steps - 1)
    if (off := ticks[places] != times).any():
        raise InputError(
            f"{series.labels.describe(owners[np.argmax(off)])} has the time"
            f" {calendar.text(times[np.argmax(off)])}, which falls between the steps from"
            f" {calendar.text(ticks[0])}. Series that are added up, or share, need the same times."
        )
    values = np.full((len(filled), steps), np.nan)
    values[owners, places] = entries
    return values, ticks, np.where(filled, ticks.searchsorted(rows.lasts) + 1, 0)


def _have_ended(labels: Labels, silences: np.ndarray, steps: int, ended: Ended) -> np.ndarray:
    """`silences` are the steps from each leaf's last row to the table's."""

    def named(mask: np.ndarray) -> str:
        return listing(map(labels.describe, np.flatnonzero(mask).tolist()), separator="; ")

    over = np.zeros(len(silences), bool)
    if isinstance(ended, numbers.Number):
        require_count("ended", ended, most=layout.MAX_CELLS)
        over = silences >= ended
    elif ended is not None:
        names: Any = [ended] if isinstance(ended, str) else ended
        over[labels.find(list(names), {}) if len(names) else []] = True
    elif (long := silences > max(LATE_STEPS, LATE_SHARE * steps)).any():
        raise InputError(
            f"{named(long)}: no row in the table's last {silences[long].min()} steps. Pass"
            f" --ended {silences[long].min()} if such leaves have ended and add nothing from then"
            " on, --ended none if their values are unknown, or --absent zero if they were zero."
        )
    if over.any():
        log.info("Ended, and so adding nothing from then on: %s.", named(over))
    if ended is None and silences.any():
        log.warning(
            "%s: the last rows are absent, and taken as unknown. See --ended.", named(silences > 0)
        )
    return over
