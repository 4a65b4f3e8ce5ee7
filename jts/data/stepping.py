"""Find the step of a table's times."""

import dataclasses
import itertools
from collections.abc import Iterator

import numpy as np
import pandas as pd

from jts.data import cycles, opening
from jts.data.calendar import Calendar
from jts.data.cycles import anchored, own_day
from jts.data.steps import DAY, WEEK, Anchor, Step, Unit
from jts.errors import InputError

# A finer step than the usual gap must be needed by this share of gaps, or a stray row would set it.
FINER_STEP_SHARE = 0.25
# Unless most gaps are one step, rows must fill this share of the grid, or any uneven times would
# have a step of one second. Days may be sparse, as in a list of sales.
LEAST_FILL, LEAST_DAILY_FILL = 0.2, 0.005
ANCHORED_SHARE = 0.8
# A fiscal year turns with the month, nearest to it or before it; a day earlier if dated by ends.
FISCAL_SHIFTS = (-3, -4, -6, -7, 0)


@dataclasses.dataclass(frozen=True)
class Gaps:
    """The pairs of times that follow each other within a series, with their counts."""

    calendar: Calendar
    before: np.ndarray
    after: np.ndarray
    counts: np.ndarray

    @staticmethod
    def of(calendar: Calendar, before: np.ndarray, after: np.ndarray) -> "Gaps":
        codes, starts = pd.factorize(before)
        ends = np.empty_like(starts)
        ends[codes] = after
        # Most times have one successor, so only the exceptions are listed one by one.
        odd = ends[codes] != after
        counts = np.bincount(codes[~odd], minlength=len(starts))
        before, after = np.append(starts, before[odd]), np.append(ends, after[odd])
        return Gaps(calendar, before, after, np.append(counts, np.ones(odd.sum(), int)))

    def sizes(self, unit: Unit | Step) -> np.ndarray:
        return self.calendar.ordinals(self.after, unit) - self.calendar.ordinals(self.before, unit)

    def usual(self, unit: Unit, anchor: Anchor = None) -> Step:
        """The commonest gap; of several, the smallest."""
        totals = pd.Series(self.counts).groupby(self.sizes(Step(unit, 1, anchor))).sum()
        return Step(unit, max(int(totals.idxmax()), 1), anchor)

    def off(self, step: Step) -> np.ndarray:
        """Which gaps are not a whole number of steps."""
        sizes = self.sizes(step)
        off = (sizes <= 0) | (sizes % step.count != 0)
        if step.unit in cycles.LISTED:
            for ticks in (self.before, self.after):
                off |= ~cycles.is_on(self.calendar.nominal(ticks), step)
        return off

    @property
    def ticks(self) -> np.ndarray:
        return pd.unique(np.append(self.before, self.after))


def infer(gaps: Gaps) -> Step | None:
    """The step on which all the times lie, if there is one. Calendar steps come first."""
    if not len(gaps.counts):
        return None if gaps.calendar.dated else Step("integer")
    usual = list(usual_steps(gaps))
    for step in usual:
        if not gaps.off(step).any() and _dense(gaps, step):
            return step
    for step in usual:
        sizes = gaps.sizes(step)
        finer = dataclasses.replace(step, count=max(int(np.gcd.reduce(sizes)), 1))
        needed = np.average(gaps.off(step), weights=gaps.counts)
        if needed >= FINER_STEP_SHARE and sizes.min() == finer.count and _dense(gaps, finer):
            return finer
    return _timetable(gaps) if gaps.calendar.dated else None


def _timetable(gaps: Gaps) -> Step | None:
    """The same few times in every week, such as Monday, Wednesday and Friday."""
    finest = Step("clock", int(np.gcd.reduce(gaps.sizes("clock"), initial=DAY)))
    step = opening.without_closed_times(gaps.calendar, gaps.ticks, finest)
    fits = step.unit == "open" and not gaps.off(step).any()
    return step if fits and np.average(gaps.sizes(step) == 1, weights=gaps.counts) > 0.8 else None


def _dense(gaps: Gaps, step: Step) -> bool:
    steps = gaps.sizes(step) / step.count
    daily = step.unit == "clock" and step.count >= DAY
    fill = 1 / np.average(steps, weights=gaps.counts)
    most_are_one = np.average(steps == 1, weights=gaps.counts) >= 0.5
    return bool(most_are_one or fill >= (LEAST_DAILY_FILL if daily else LEAST_FILL))


def usual_steps(gaps: Gaps) -> Iterator[Step]:
    """The commonest gap in each unit that could suit the times, the likeliest unit first."""
    if not gaps.calendar.dated:
        yield gaps.usual("integer")
        return
    wall, sizes = gaps.calendar.nominal(gaps.ticks), gaps.sizes("clock")
    daily = np.ptp(wall % DAY) == 0
    monthly = np.average(sizes >= 25 * DAY, weights=gaps.counts) > 0.5
    anchor = _anchor(wall) if monthly else None
    fiscal = anchor is None and len(wall) > 5 and np.isin([4 * WEEK, 5 * WEEK], sizes).all()
    if monthly and fiscal and (periods := _fiscal_anchor(wall)):
        yield Step("fiscal month", 1, periods)
    # Gaps of 28 or 30 days, again and again, are not months.
    if monthly and (anchor is not None or gaps.off(gaps.usual("clock")).any()):
        yield gaps.usual("month", anchor)
    halves = np.average(abs(sizes - 15 * DAY) <= 3 * DAY, weights=gaps.counts) > 0.5
    if halves and len(wall) > 3 and (days := _two_days(wall)):
        yield Step("half month", 1, days)
    if not daily:
        yield gaps.usual("elapsed")
    elif _on_business_days(wall) and gaps.usual("business day").count == 1 and _spans_weekend(wall):
        yield Step("business day")
    yield gaps.usual("clock")


def fitted_to(step: Step, gaps: Gaps, ticks: np.ndarray) -> Step:
    """A step that the user gave, with what it leaves open taken from the times."""
    gaps.calendar.require_suits(step)
    wall = gaps.calendar.nominal(ticks)
    if step.unit == "business day" and not _on_business_days(wall):
        raise InputError("The step is in business days, but some times fall on a weekend.")
    if step.unit == "month" and step.anchor is None:
        return dataclasses.replace(step, anchor=_anchor(wall))
    if step.unit == "half month" and step.anchor is None:
        usual = {15: (1, 15), 31: (15, 31)}.get(int(own_day(wall).max()), (1, 16))
        return dataclasses.replace(step, anchor=_two_days(wall) or usual)
    if step.unit == "fiscal month":
        return with_fiscal_years(step, wall)
    if step.unit == "elapsed" and gaps.off(step).any():
        return Step("clock", step.count)
    return dataclasses.replace(step, anchor=None) if step.is_weeks else step


def with_fiscal_years(step: Step, wall: np.ndarray) -> Step:
    """`step` of 4 or 5 weeks, with years that suit all these times if there are such."""
    if len(step.numbers) > 1 and cycles.is_on(wall, step).all():
        return step
    long = (*step.numbers, 2)[0]
    otherwise = step.numbers if len(step.numbers) > 1 else (long, int(wall.min() // DAY), 0, 0)
    return dataclasses.replace(step, anchor=_fiscal_anchor(wall, long) or otherwise)


def _fiscal_anchor(wall: np.ndarray, likeliest: int = 2) -> tuple[int, ...] | None:
    """Years have 52 weeks until the times show one of 53."""
    if np.ptp(wall % WEEK):
        return None
    years = [(0, 0), *itertools.product(range(1, 13), FISCAL_SHIFTS)]
    for (month, shift), long in itertools.product(years, dict.fromkeys((likeliest, 2, 1, 0))):
        anchor = (long, int(wall.min() // DAY), month, shift)
        if cycles.is_on(wall, Step("fiscal month", 1, anchor)).all():
            return anchor
    return None


def _two_days(wall: np.ndarray) -> tuple[int, ...] | None:
    """The two days of the month that all the times fall on."""
    counts = np.bincount(own_day(wall), minlength=32)
    days = tuple(sorted(np.argsort(-counts, kind="stable")[:2].tolist()))
    fits = counts[list(days)].all() and cycles.is_on(wall, Step("half month", 1, days)).all()
    return days if fits else None


def _anchor(wall: np.ndarray) -> Anchor:
    months, own = cycles.months(wall), own_day(wall)
    usual = int(np.bincount(own).argmax())
    anchors: list[Anchor] = [usual, int(own.min()), "last business day", "first business day"]
    shares = [np.mean(anchored(months, anchor) == wall // DAY) for anchor in anchors]
    # A few rows may be off it, such as the last of an unfinished month.
    return anchors[np.argmax(shares)] if max(shares) >= ANCHORED_SHARE else None


def _on_business_days(wall: np.ndarray) -> bool:
    return bool(np.is_busday((wall // DAY).astype("datetime64[D]")).all())


def _spans_weekend(wall: np.ndarray) -> bool:
    return bool(np.ptp((wall - cycles.MONDAY) // WEEK) > 0)
