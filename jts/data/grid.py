"""Put observations on an even step, with NaN where a row is absent."""

import dataclasses
from collections.abc import Callable

import numpy as np

from jts.data import layout, stepping
from jts.data.calendar import Calendar, Step, Unit
from jts.data.labels import Labels
from jts.data.layout import Flat, Rows
from jts.errors import InputError

# Names the observations at some positions of a `Flat`, for a message.
Namer = Callable[[np.ndarray], str]

# A gap is taken for a typing error when it is this many times any other...
STRAY_GAP = 10
# ...and longer than half of the time that the other rows span, and cuts off this few of the times.
STRAY_SHARE = 0.01
# Sales exports have no zeros, counts down to this, and at least this share of rows absent.
SMALL_COUNT, ABSENT_SHARE = 2, 0.1
LAST_FEW = 40
ONE_TIME = "One time alone shows no step. Give it with --step, such as --step month."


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
    """
    if absent is None:
        _refuse_stray_time(flat, ticks, calendar, name)
    calendar = _with_step(flat, calendar, step, name)
    if calendar.step is None:
        return layout.pack(flat, len(labels.keys)), calendar
    rows = _gridded(flat, len(labels.keys), calendar, 0.0 if absent == "zero" else np.nan)
    if absent is None:
        _refuse_sales_export(flat, rows, labels)
    return rows, calendar


def gaps_of(flat: Flat, calendar: Calendar) -> stepping.Gaps:
    follows = flat.series[1:] == flat.series[:-1]
    before, after = flat.ticks[:-1][follows], flat.ticks[1:][follows]
    if not len(before):
        # Series of one point each may still show the step between them.
        ticks = np.unique(flat.ticks)
        before, after = ticks[:-1], ticks[1:]
    return stepping.Gaps.of(calendar, before, after)


def _with_step(flat: Flat, calendar: Calendar, step: Step | None, name: Namer) -> Calendar:
    """`calendar` with the given step, or else the one that the times show, if any."""
    gaps = gaps_of(flat, calendar)
    if step is None:
        return dataclasses.replace(calendar, step=stepping.infer(gaps))
    step = stepping.fitted_to(step, gaps, np.union1d(flat.ticks[:1], gaps.ticks))
    if gaps.off(step).any() and (np.diff(flat.series) == 0).any():
        raise InputError(
            f"{_off_step(flat, gaps, step, name)}. Correct it, or pass another --step."
        )
    return dataclasses.replace(calendar, step=step)


def exact(rows: Rows, calendar: Calendar) -> Calendar:
    """`calendar` with the step from every entry to the next, or with none."""
    if rows.values.shape[1] < 2:
        return calendar
    shared = Rows(*(field[:1] for field in rows)) if rows.share_times else rows
    # The last few entries of the longest series propose a step, which most uneven times fail.
    ticks = shared.ticks[np.argmax(shared.lengths), : shared.lengths.max()][-LAST_FEW:]
    head = stepping.Gaps(calendar, ticks[:-1], ticks[1:], np.ones(len(ticks) - 1))
    for step in stepping.usual_steps(head):
        if (head.sizes(step.unit) == step.count).all():
            ordinals = calendar.ordinals(shared.ticks, step.unit)
            if not ((np.diff(ordinals) != step.count) & shared.inside[:, 1:]).any():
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
        f" pass {options}, or resample them with `TimeSeries.align`."
    )


def _off_step(flat: Flat, gaps: stepping.Gaps, step: Step, name: Namer) -> str:
    first = np.argmax(gaps.off(step))
    before, after = gaps.before[first], gaps.after[first]
    position = 1 + np.flatnonzero((flat.ticks[:-1] == before) & (flat.ticks[1:] == after))[:1]
    return (
        f"{gaps.calendar.text(after)} ({name(position)}) is not a whole number of steps of {step}"
        f" after {gaps.calendar.text(before)}"
    )


def _refuse_stray_time(flat: Flat, ticks: np.ndarray, calendar: Calendar, name: Namer) -> None:
    """Refuse a few times far from all the others. `ticks` are the distinct times, in order."""
    if len(ticks) < 6:
        return
    gaps = np.diff(ticks).astype(float)
    few = max(2, int(STRAY_SHARE * len(ticks)))
    inner = gaps[few:-few] if len(gaps) > 2 * few + 1 else np.sort(gaps)[:-1]
    far = np.flatnonzero((gaps > STRAY_GAP * inner.max()) & (gaps > inner.sum() / 2))
    if not len(far) or gaps[far[0]] < 30 * np.median(gaps):
        return
    early = far[0] < len(gaps) / 2
    stray, neighbour = (ticks[far[0]], ticks[far[0] + 1])[:: 1 if early else -1]
    raise InputError(
        f"{calendar.text(stray)} ({name(np.flatnonzero(flat.ticks == stray))}) lies far from the"
        f" other times, which {'begin' if early else 'end'} at {calendar.text(neighbour)}."
        " Correct it, or pass --absent missing if the gap is real."
    )


def _gridded(flat: Flat, count: int, calendar: Calendar, absent: float) -> Rows:
    """`count` series on the calendar's step, with `absent` at the times that have no row.

    A number for `absent` also carries every series on to the table's last time.
    """
    step, sizes = calendar.even_step, np.bincount(flat.series, minlength=count)
    if not len(flat.ticks):
        return layout.blank(sizes)
    firsts = np.minimum(np.cumsum(sizes) - sizes, len(flat.ticks) - 1)
    ordinals = calendar.ordinals(flat.ticks, step.unit)
    places = (ordinals - ordinals[firsts][flat.series]) // step.count
    lasts = ordinals[firsts + np.maximum(sizes - 1, 0)] if np.isnan(absent) else ordinals.max()
    lengths = np.where(sizes > 0, (lasts - ordinals[firsts]) // step.count + 1, 0)
    layout.require_room(count, lengths.max())
    values = np.where(np.arange(lengths.max()) < lengths[:, None], absent, np.nan)
    values[flat.series, places] = flat.values
    starts, start_of = np.unique(flat.ticks[firsts], return_inverse=True)
    ticks = calendar.advance(starts[:, None], np.arange(lengths.max()))
    if len(starts) == 1 and (ticks[0, places] == flat.ticks).all():
        return Rows(values, np.broadcast_to(ticks, values.shape), lengths)
    ticks = ticks[start_of]
    ticks[flat.series, places] = flat.ticks
    return Rows(values, ticks, lengths)


def _refuse_sales_export(flat: Flat, rows: Rows, labels: Labels) -> None:
    """Where counts are small and never zero, an absent row may well be a zero."""
    absent = rows.lengths - np.bincount(flat.series, minlength=len(rows.lengths))
    if not absent.any():
        return
    known = flat.values[np.isfinite(flat.values)]
    small = (rows.values <= SMALL_COUNT).any(axis=1)
    count = absent[small].sum()
    if (
        count > max(2, ABSENT_SHARE * rows.lengths[small].sum())
        and ((known >= 1) & (known % 1 == 0)).all()
    ):
        worst = int(np.argmax(absent * small))
        raise InputError(
            f"The values are small counts with no zeros, and {count:,} rows are absent"
            f" ({absent[worst]:,} of {labels.describe(worst)}). Pass --absent zero if nothing"
            " happened then, or --absent missing if the values are unknown."
        )
