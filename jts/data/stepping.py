"""Find the step of a table's times."""

import dataclasses
from collections.abc import Iterator

import numpy as np
import pandas as pd

from jts.data.calendar import DAY, Anchor, Calendar, Step, Unit, anchored, own_day
from jts.errors import InputError

# A finer step than the usual gap must be needed by this share of gaps, or a stray row would set it.
FINER_STEP_SHARE = 0.25
# Unless most gaps are one step, rows must fill this share of the grid, or any uneven times would
# have a step of one second. Days may be sparse, as in a list of sales.
LEAST_FILL, LEAST_DAILY_FILL = 0.2, 0.005
ANCHORED_SHARE = 0.8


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

    def sizes(self, unit: Unit) -> np.ndarray:
        return self.calendar.ordinals(self.after, unit) - self.calendar.ordinals(self.before, unit)

    def usual(self, unit: Unit) -> Step:
        """The commonest gap; of several, the smallest."""
        totals = pd.Series(self.counts).groupby(self.sizes(unit)).sum()
        return Step(unit, max(int(totals.idxmax()), 1))

    def off(self, step: Step) -> np.ndarray:
        """Which gaps are not a whole number of steps."""
        sizes = self.sizes(step.unit)
        return (sizes <= 0) | (sizes % step.count != 0)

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
        sizes = gaps.sizes(step.unit)
        finer = dataclasses.replace(step, count=max(int(np.gcd.reduce(sizes)), 1))
        needed = np.average(gaps.off(step), weights=gaps.counts)
        if needed >= FINER_STEP_SHARE and sizes.min() == finer.count and _dense(gaps, finer):
            return finer
    return None


def _dense(gaps: Gaps, step: Step) -> bool:
    steps = gaps.sizes(step.unit) / step.count
    daily = step.unit == "clock" and step.count >= DAY
    fill = 1 / np.average(steps, weights=gaps.counts)
    most_are_one = np.average(steps == 1, weights=gaps.counts) >= 0.5
    return bool(most_are_one or fill >= (LEAST_DAILY_FILL if daily else LEAST_FILL))


def usual_steps(gaps: Gaps) -> Iterator[Step]:
    """The commonest gap in each unit that could suit the times, the likeliest unit first."""
    if not gaps.calendar.dated:
        yield gaps.usual("integer")
        return
    wall, sizes = gaps.calendar.wall(gaps.ticks), gaps.sizes("clock")
    daily = np.ptp(wall % DAY) == 0
    monthly = np.average(sizes >= 25 * DAY, weights=gaps.counts) > 0.5
    anchor = _anchor(wall) if monthly else None
    # Gaps of 28 or 30 days, again and again, are not months.
    if monthly and (anchor is not None or gaps.off(gaps.usual("clock")).any()):
        yield dataclasses.replace(gaps.usual("month"), anchor=anchor)
    if not daily:
        yield gaps.usual("elapsed")
    elif _on_business_days(wall) and gaps.usual("business day").count == 1 and _spans_weekend(wall):
        yield Step("business day")
    yield gaps.usual("clock")


def fitted_to(step: Step, gaps: Gaps, ticks: np.ndarray) -> Step:
    """A step that the user gave, with what it leaves open taken from the times."""
    gaps.calendar.require_suits(step)
    wall = gaps.calendar.wall(ticks)
    if step.unit == "business day" and not _on_business_days(wall):
        raise InputError("The step is in business days, but some times fall on a weekend.")
    if step.unit == "month" and step.anchor is None:
        return dataclasses.replace(step, anchor=_anchor(wall))
    if step.unit == "elapsed" and gaps.off(step).any():
        return Step("clock", step.count)
    return step


def _anchor(wall: np.ndarray) -> Anchor:
    days = (wall // DAY).astype("datetime64[D]")
    months = days.astype("datetime64[M]").astype(np.int64)
    own = own_day(wall)
    usual = int(np.bincount(own).argmax())
    anchors: list[Anchor] = [usual, int(own.min()), "last business day", "first business day"]
    shares = [np.mean(anchored(months, anchor) == days) for anchor in anchors]
    # A few rows may be off it, such as the last of an unfinished month.
    return anchors[np.argmax(shares)] if max(shares) >= ANCHORED_SHARE else None


def _on_business_days(wall: np.ndarray) -> bool:
    return bool(np.is_busday((wall // DAY).astype("datetime64[D]")).all())


def _spans_weekend(wall: np.ndarray) -> bool:
    weeks = (wall // DAY + 3) // 7  # 1970 began on a Thursday
    return bool(np.ptp(weeks) > 0)
