"""Put observations on an even step, with NaN where a row is absent."""

import dataclasses
import re
from collections.abc import Callable

import numpy as np

from jts.data import cycles, doubts, layout, opening, stepping
from jts.data.calendar import Calendar, Step, Unit
from jts.data.doubts import Namer
from jts.data.labels import Labels
from jts.data.layout import Flat, Rows
from jts.errors import InputError

LAST_FEW = 40
ONE_TIME = "One time alone shows no step. Give it with --step, such as --step month."
# Beyond this many steps, a table must have a row for one in so many.
FREE_STEPS, MOST_STEPS_A_ROW = 1_000_000, 1000
# What the name of a column of weeks may say about their dates.
ENDING, STARTING = r"(?i)end(ing|ed|e)?(\b|_)|\bw/e\b", r"(?i)start|begin|commenc|\bw/c\b"

# `settled`, or what takes its place for a table that follows another.
Settler = Callable[
    [Flat, np.ndarray, Labels, Calendar, Step | None, str | None, Namer], tuple[Rows, Calendar]
]


def settled(
    flat: Flat,
    ticks: np.ndarray,
    labels: Labels,
    calendar: Calendar,
    step: Step | None,
    absent: str | None,
    name: Namer,
) -> tuple[Rows, Calendar]:
    """The series on the step that is given or found, or as they are if their times are uneven.

    `ticks` are the distinct times. Unless `absent` says what absent rows mean, doubts are refused.
    Times of the week that never have a row are closed, unless `step` and `absent` are both given.
    """
    if absent is None:
        doubts.refuse_stray_time(flat, ticks, calendar, name)
    found = _step_of(flat, calendar, step, name)
    if found is None:
        return layout.pack(flat, len(labels.keys)), dataclasses.replace(calendar, step=None)
    if step is None or absent is None:
        found = opening.without_closed_times(calendar, ticks, found)
    calendar = dataclasses.replace(calendar, step=found)
    starts, places, lengths = _spans(flat, len(labels.keys), calendar, to_end=absent == "zero")
    require_rows_for(lengths, len(places), labels)
    if absent is None:
        doubts.refuse_sales_export(flat, places, lengths, labels, calendar)
    rows = blank(calendar, starts, lengths)
    if absent == "zero":
        rows.values[rows.entries] = 0
    return filled(rows, flat, places), calendar


def as_named(calendar: Calendar, name: str) -> Calendar:
    """With what a time column's name, such as `week ending`, says about the dates of weeks."""
    step = calendar.step
    if not step or step.ends is not None or not (step.is_weeks or step.unit == "fiscal month"):
        return calendar
    ends = True if re.search(ENDING, name) else False if re.search(STARTING, name) else None
    return dataclasses.replace(calendar, step=dataclasses.replace(step, ends=ends))


def require_rows_for(lengths: np.ndarray, count: int, labels: Labels) -> None:
    """Refuse a grid that would cost far more than the `count` rows that go on it."""
    if lengths.sum() > max(FREE_STEPS, MOST_STEPS_A_ROW * count):
        raise InputError(
            f"The {count:,} rows spread over {lengths.sum():,} steps ({lengths.max():,} of"
            f" {labels.describe(int(lengths.argmax()))}), and the limit is {MOST_STEPS_A_ROW:,}"
            " steps for each row. Check the times, or choose a longer --step."
        )


def blank(calendar: Calendar, starts: np.ndarray, lengths: np.ndarray) -> Rows:
    """Series of missing values on the calendar's step, from the ticks `starts`."""
    layout.require_room(len(lengths), width := lengths.max(initial=0))
    distinct, which = np.unique(starts, return_inverse=True)
    if len(distinct) > 1 and layout.is_ragged(lengths):
        rows, (owners, places) = layout.blank(lengths), layout.places(lengths)
        rows.ticks[owners, places] = calendar.advance(starts[owners], places)
        return rows
    values = np.full((len(lengths), width), np.nan)
    ticks = calendar.advance(distinct[:, None], np.arange(width))
    shared = len(distinct) == 1
    return Rows(values, np.broadcast_to(ticks, values.shape) if shared else ticks[which], lengths)


def filled(rows: Rows, flat: Flat, places: np.ndarray) -> Rows:
    """Blank `rows` with these entries. A month's row keeps its own day."""
    rows.values[flat.series, places] = flat.values
    if (rows.ticks[flat.series, places] != flat.ticks).any():
        rows = rows._replace(ticks=np.array(rows.ticks, order="C"))
        rows.ticks[flat.series, places] = flat.ticks
    return rows


def gaps_of(flat: Flat, calendar: Calendar) -> stepping.Gaps:
    follows = flat.series[1:] == flat.series[:-1]
    before, after = flat.ticks[:-1][follows], flat.ticks[1:][follows]
    if not len(before):
        # Series of one point each may still show the step between them.
        ticks = np.unique(flat.ticks)
        before, after = ticks[:-1], ticks[1:]
    return stepping.Gaps.of(calendar, before, after)


def _step_of(flat: Flat, calendar: Calendar, step: Step | None, name: Namer) -> Step | None:
    """The given step, or else the one that the times show, if any."""
    gaps = gaps_of(flat, calendar)
    if step is None:
        return stepping.infer(gaps)
    step = stepping.fitted_to(step, gaps, np.union1d(flat.ticks[:1], gaps.ticks))
    if gaps.off(step).any() and (np.diff(flat.series) == 0).any():
        raise InputError(
            f"{_off_step(flat, gaps, step, name)}. Correct it, pass another --step, or if the rows"
            " are to be added up by period, --duplicates sum."
        )
    return step


def exact(rows: Rows, calendar: Calendar) -> Calendar:
    """`calendar` with the step from every entry to the next, or with none."""
    if rows.values.shape[1] < 2:
        return calendar
    shared = Rows(*(field[:1] for field in rows)) if rows.share_times else rows
    # The last few entries of the longest series propose a step, which most uneven times fail.
    ticks = shared.ticks[np.argmax(shared.lengths), : shared.lengths.max()][-LAST_FEW:]
    head = stepping.Gaps(calendar, ticks[:-1], ticks[1:], np.ones(len(ticks) - 1))
    # A few times may not show all that is known of such a step.
    own = calendar.step
    known = [own] if own and (own.numbers or own.ends is not None) else []
    for step in (*known, *stepping.usual_steps(head)):
        if (head.sizes(step) == step.count).all():
            series, ticks, _ = shared.flat()
            uneven = (np.diff(calendar.ordinals(ticks, step)) != step.count) & (
                np.diff(series) == 0
            )
            listed = step.unit in cycles.LISTED
            if not uneven.any() and (
                not listed or cycles.is_on(calendar.nominal(ticks), step).all()
            ):
                return dataclasses.replace(calendar, step=step)
    return dataclasses.replace(calendar, step=None)


def common_step(flat: Flat, calendar: Calendar) -> Step:
    """The calendar step that the times lie on, or else the greatest divisor of their gaps."""
    gaps = gaps_of(flat, calendar)
    if not len(gaps.counts):
        raise InputError(ONE_TIME)
    unit: Unit = "elapsed" if calendar.dated else "integer"
    return stepping.infer(gaps) or Step(unit, int(np.gcd.reduce(gaps.sizes(unit))))


def why_uneven(flat: Flat, calendar: Calendar, name: Namer) -> str:
    """Why `settled` found no step."""
    gaps = gaps_of(flat, calendar)
    if not len(gaps.counts):
        return ONE_TIME
    step = min(stepping.usual_steps(gaps), key=lambda step: gaps.counts @ gaps.off(step))
    if not gaps.off(step).any():
        return f"The times are too sparse for a step of {step}. Pass --step, or resample them."
    options = "their local --timezone or a finer --step" if calendar.zone else "a finer --step"
    return (
        f"The times are not evenly spaced. {_off_step(flat, gaps, step, name)}. Correct the times,"
        f" pass {options}, or resample them with `TimeSeries.align`. To add up a log of"
        " transactions, pass a --step and --duplicates sum or count."
    )


def _off_step(flat: Flat, gaps: stepping.Gaps, step: Step, name: Namer) -> str:
    first = np.argmax(gaps.off(step))
    before, after = gaps.before[first], gaps.after[first]
    position = 1 + np.flatnonzero((flat.ticks[:-1] == before) & (flat.ticks[1:] == after))[:1]
    return (
        f"{gaps.calendar.text(after)} ({name(position)}) is not a whole number of steps of {step}"
        f" after {gaps.calendar.text(before)}"
    )


def _spans(
    flat: Flat, count: int, calendar: Calendar, to_end: bool
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Each series' first tick, each entry's step within its series, and the series' lengths.

    A series ends with its last entry, or with `to_end` at the table's.
    """
    step, sizes = calendar.even_step, np.bincount(flat.series, minlength=count)
    if not len(flat.ticks):
        return sizes, flat.series, sizes
    firsts = np.minimum(np.cumsum(sizes) - sizes, len(flat.ticks) - 1)
    ordinals = calendar.ordinals(flat.ticks, step)
    places = (ordinals - ordinals[firsts][flat.series]) // step.count
    lasts = ordinals.max() if to_end else ordinals[firsts + np.maximum(sizes - 1, 0)]
    lengths = np.where(sizes > 0, (lasts - ordinals[firsts]) // step.count + 1, 0)
    return flat.ticks[firsts], places, lengths
