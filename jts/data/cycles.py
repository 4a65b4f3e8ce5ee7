"""Count and date the steps of unequal length. Times here are on the local clock."""

import numpy as np

from jts.data.steps import DAY, WEEK, YEAR_DAYS, Anchor, Step

MONDAY = -3 * DAY  # 1970 began on a Thursday
# The units whose times are all fixed by the anchor, so that any other time is off the step.
LISTED = ("open", "half month", "fiscal month")


def ordinals(wall: np.ndarray, step: Step) -> np.ndarray:
    """Each time as a count of the step's units since 1970."""
    days = wall // DAY
    match step.unit:
        case "business day":
            return np.busday_count(np.datetime64(0, "D"), days.astype("datetime64[D]"))
        case "open":
            starts, (weeks, within) = np.array(step.numbers[1:]), np.divmod(wall - MONDAY, WEEK)
            return weeks * len(starts) + starts.searchsorted(within, "right") - 1
        case "half month":
            own = months(wall)
            return 2 * own - 1 + sum(days >= anchored(own, day) for day in step.numbers)
        case "fiscal month":
            mean = (YEAR_DAYS if step.numbers[2] else 364) / 12
            near = np.round((days - fiscal_days(np.zeros(1, int), step)) / mean).astype(np.int64)
            return near - (fiscal_days(near, step) > days)
        case "month":
            return months(wall)
    return wall


def moved(wall: np.ndarray, units: np.ndarray, step: Step) -> np.ndarray:
    """The times so many of the step's units later. The two broadcast."""
    if step.unit == "clock":
        return wall + units
    target = ordinals(wall, step) + units
    match step.unit:
        case "open":
            starts = np.array(step.numbers[1:])
            return MONDAY + target // len(starts) * WEEK + starts[target % len(starts)]
        case "business day":
            days = np.busday_offset(np.datetime64(0, "D"), target).astype(np.int64)
        case "half month":
            days = anchored(target // 2, np.array(step.numbers)[target % 2])
        case "fiscal month":
            days = fiscal_days(target, step)
        case _:
            days = anchored(target, own_day(wall) if step.anchor is None else step.anchor)
    return days * DAY + wall % DAY


def is_on(wall: np.ndarray, step: Step) -> np.ndarray:
    """Which times are neither closed nor between the dates that the step allows."""
    if step.unit not in (*LISTED, "business day"):
        return np.ones(wall.shape, bool)
    return moved(wall, np.zeros(1, int), step) == wall


def fiscal_days(periods: np.ndarray, step: Step) -> np.ndarray:
    """The day of each period of 4 or 5 weeks, twelve to a year.

    The anchor is (long, origin, month, shift). Period `long` of each three has 5 weeks. A year
    turns on the first day with the weekday of the day `origin` that is at least `shift` days after
    the first of `month`, so some years end in a 53rd week. With month 0, all have 52 from `origin`.
    """
    long, origin, month, shift = step.numbers
    years, within = np.divmod(periods, 12)
    earliest = anchored(12 * years + month - 1, 1) + shift if month else origin + 364 * years
    return earliest + (origin - earliest) % 7 + 7 * (4 * within + (within + 2 - long) // 3)


def is_dated_by_end(wall: np.ndarray, step: Step) -> np.ndarray:
    """Whether the period of each time ends with its day, and does not begin there."""
    if step.is_weeks or step.unit == "fiscal month":
        usual = np.isin(weekdays(wall), (4, 5))
        return usual if step.ends is None else np.full(wall.shape, step.ends)
    return np.full(wall.shape, step.unit == "half month" and step.numbers[-1] == 31)


def days_covered(wall: np.ndarray, step: Step) -> tuple[np.ndarray, np.ndarray]:
    """The first day of each time's period, and the day after its last."""
    days, count = wall // DAY, step.count
    if step.unit == "month":
        own = months(wall)
        if step.anchor in (31, "last business day"):
            own = own - count + 1
        elif 12 % count == 0:
            # Quarters and years that are labelled by their last month.
            own = own - (count - 1) * (own % count == count - 1)
        return anchored(own, 1), anchored(own + count, 1)
    if step.unit in ("business day", "open"):
        return days, moved(wall, np.array(count - 1), step) // DAY + 1
    if step.unit in ("clock", "elapsed"):
        before, after = (days + sign * max(count // DAY, 1) for sign in (-1, 1))
    else:
        before, after = (moved(wall, np.array(sign * count), step) // DAY for sign in (-1, 1))
    ends = is_dated_by_end(wall, step)
    return np.where(ends, before + 1, days), np.where(ends, days + 1, after)


def anchored(months: np.ndarray, anchor: Anchor | np.ndarray) -> np.ndarray:
    """The day on which `anchor` falls in each month. Both count from 1970."""
    first, stop = (
        own.astype("datetime64[M]").astype("datetime64[D]").astype(np.int64)
        for own in (months, months + 1)
    )
    if not isinstance(anchor, str):
        return np.minimum(first + np.asarray(anchor), stop) - 1
    if anchor == "first business day":
        return np.busday_offset(first.astype("datetime64[D]"), 0, "forward").astype(np.int64)
    return np.busday_offset((stop - 1).astype("datetime64[D]"), 0, "backward").astype(np.int64)


def own_day(wall: np.ndarray) -> np.ndarray:
    """The day of the month, with 31 for any month's last."""
    day, own = wall // DAY, months(wall)
    return np.where(day == anchored(own, 31), 31, day - anchored(own, 1) + 1)


def weekdays(wall: np.ndarray) -> np.ndarray:
    """From 0 for Monday."""
    return (wall - MONDAY) // DAY % 7


def months(wall: np.ndarray) -> np.ndarray:
    return wall.astype("datetime64[us]").astype("datetime64[M]").astype(np.int64)
