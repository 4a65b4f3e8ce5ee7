"""Exact times and calendar steps.

A time is one int64 *tick*: microseconds since 1970 (UTC if there is a zone), or a plain integer.
"""

import dataclasses
import datetime
import numbers
import re
from typing import Any, Literal

import numpy as np
import pandas as pd

from jts.errors import InputError

SECOND = 1_000_000
HOUR = 3600 * SECOND
DAY = 24 * HOUR
YEAR_DAYS = 365.2425

Unit = Literal["integer", "elapsed", "clock", "business day", "month"]
Anchor = int | Literal["first business day", "last business day"] | None

NAMED_STEPS: dict[str, tuple[Unit, int]] = {
    "year": ("month", 12),
    "quarter": ("month", 3),
    "month": ("month", 1),
    "business day": ("business day", 1),
    "week": ("clock", 7 * DAY),
    "day": ("clock", DAY),
    "hour": ("elapsed", HOUR),
    "minute": ("elapsed", 60 * SECOND),
    "second": ("elapsed", SECOND),
    "millisecond": ("elapsed", 1000),
    "microsecond": ("elapsed", 1),
}
# The short forms are those of pandas.
SHORT_NAMES = {
    **dict.fromkeys(("Y", "YS"), "year"),
    **dict.fromkeys(("Q", "QS"), "quarter"),
    **dict.fromkeys(("M", "MS"), "month"),
    **dict.fromkeys(("D", "d"), "day"),
    **dict.fromkeys(("h", "H"), "hour"),
    **{"B": "business day", "W": "week", "min": "minute", "s": "second"},
    **{"ms": "millisecond", "us": "microsecond"},
    **{"yearly": "year", "quarterly": "quarter", "monthly": "month", "weekly": "week"},
    **{"daily": "day", "hourly": "hour"},
}


@dataclasses.dataclass(frozen=True)
class Step:
    """`count` units from one time to the next.

    "elapsed" and "clock" both count microseconds: as they pass, and on the local clock. They
    differ across daylight saving. Monthly times fall on `anchor`: a day of the month (31 is the
    last), the first or last business day, or with None, the day that the series last had.
    """

    unit: Unit
    count: int = 1
    anchor: Anchor = None

    @staticmethod
    def parse(step: "str | int | datetime.timedelta | Step") -> "Step":
        """Read a step such as "month", "15 minutes", "15min" or, for integer times, 5.

        >>> Step.parse("2 weeks")
        Step(unit='clock', count=1209600000000, anchor=None)
        """
        if isinstance(step, Step):
            return step
        if (
            isinstance(step, datetime.timedelta)
            and (count := step // datetime.timedelta.resolution) > 0
        ):
            return Step("elapsed" if count % DAY else "clock", count)
        if match := re.fullmatch(r"([1-9]\d{0,17})? ?([A-Za-z ]*)", str(step).strip()):
            count = int(match[1] or 1)
            name = SHORT_NAMES.get(match[2], match[2].lower().removesuffix("s"))
            if name in NAMED_STEPS and count <= 10**6:
                unit, size = NAMED_STEPS[name]
                return Step(unit, count * size)
            if match[0] == match[1]:
                return Step("integer", count)
        raise InputError(
            f"{step!r} is not a step. Write a count and a unit, such as '15 minutes'. The units are"
            f" {', '.join(NAMED_STEPS)}."
        )

    @property
    def ticks(self) -> float:
        """The length in ticks, on average for months and business days."""
        return self.count * {"month": YEAR_DAYS / 12 * DAY, "business day": 7 / 5 * DAY}.get(
            self.unit, 1
        )

    @property
    def seconds(self) -> float:
        return self.ticks / SECOND

    def __str__(self) -> str:
        family = {"clock", "elapsed"} if self.unit == "clock" else {self.unit}
        for name, (unit, size) in NAMED_STEPS.items():
            if unit in family and self.count % size == 0:
                return f"{self.count // size} {name}{'s' * (self.count > size)}"
        return str(self.count)


@dataclasses.dataclass(frozen=True)
class Calendar:
    """How to read ticks: as dates or integers, in which zone, and on what step (None if uneven)."""

    dated: bool
    zone: str | None = None
    step: Step | None = None

    def index(self, ticks: np.ndarray) -> pd.Index:
        """Ticks as pandas times."""
        if not self.dated:
            return pd.Index(ticks)
        times = pd.DatetimeIndex(ticks.astype("datetime64[us]"))
        return times.tz_localize("UTC").tz_convert(self.zone) if self.zone else times

    def tick(self, time: Any) -> int:
        """One time as a tick. A time with no zone is read on the local clock."""
        if not self.dated:
            return int(self.ticks([time])[0])
        try:
            time = time.start_time if isinstance(time, pd.Period) else time
            stamp = pd.NaT if isinstance(time, numbers.Number) else pd.Timestamp(time)
        except (ValueError, TypeError):
            stamp = pd.NaT
        if stamp is pd.NaT or (stamp.tz is not None and not self.zone):
            raise self._not_a_time(time)
        tick = stamp.as_unit("us").asm8.astype(np.int64)
        return int(tick if stamp.tz is not None else self.from_wall(tick[None])[0])

    def ticks(self, times: Any) -> np.ndarray:
        """Several times as ticks."""
        index = pd.Index(times)
        if not self.dated:
            if len(index) and not pd.api.types.is_integer_dtype(index):
                raise self._not_a_time(index[0])
            return np.array(index, np.int64)
        if not isinstance(index, pd.DatetimeIndex) or index.hasnans or (index.tz and not self.zone):
            return np.array([self.tick(time) for time in index], np.int64)
        ticks = index.as_unit("us").asi8
        return np.array(ticks if index.tz else self.from_wall(ticks))

    @property
    def kind(self) -> str:
        """What the times are, for a message."""
        return f"dates in {self.zone or 'no zone'}" if self.dated else "integers"

    def _not_a_time(self, time: Any) -> InputError:
        return InputError(
            f"{time!r} is not a time like those of the series, which are {self.kind}."
        )

    def text(self, tick: int) -> str:
        """One time, for a message."""
        return re.sub(r" 00:00:00$", "", str(self.index(np.array([tick]))[0]))

    def wall(self, ticks: np.ndarray) -> np.ndarray:
        """What the local clock shows."""
        if not self.zone:
            return ticks
        return self.index(ticks.ravel()).tz_localize(None).asi8.reshape(ticks.shape)

    def from_wall(self, wall: np.ndarray, first: bool = True) -> np.ndarray:
        """When the local clock reaches each time: of a repeated hour, the first or the second."""
        if not self.zone:
            return wall
        times = pd.DatetimeIndex(wall.ravel().astype("datetime64[us]"))
        earlier = np.full(len(times), first)
        local = times.tz_localize(self.zone, ambiguous=earlier, nonexistent="shift_forward")
        return local.as_unit("us").asi8.reshape(wall.shape)

    def ordinals(self, ticks: np.ndarray, unit: Unit) -> np.ndarray:
        """Each time as a count of `unit` since 1970."""
        if unit in ("integer", "elapsed"):
            return ticks
        wall = self.wall(ticks)
        if unit == "business day":
            return np.busday_count(np.datetime64(0, "D"), (wall // DAY).astype("datetime64[D]"))
        return wall if unit == "clock" else _months(wall)

    def steps_between(self, start: Any, ticks: Any) -> np.ndarray:
        step = self.even_step
        return (
            self.ordinals(np.atleast_1d(ticks), step.unit)
            - self.ordinals(np.atleast_1d(start), step.unit)
        ) // step.count

    def advance(self, ticks: np.ndarray, steps: np.ndarray) -> np.ndarray:
        """The times `steps` steps after `ticks`. The two broadcast."""
        step = self.even_step
        shift = steps * step.count
        if step.unit in ("integer", "elapsed"):
            return ticks + shift
        wall = self.wall(ticks)
        if step.unit == "clock":
            return self.from_wall(wall + shift)
        if step.unit == "business day":
            days = np.busday_offset((wall // DAY).astype("datetime64[D]"), shift, roll="forward")
        else:
            anchor = own_day(wall) if step.anchor is None else step.anchor
            days = anchored(_months(wall) + shift, anchor)
        return self.from_wall(days.astype(np.int64) * DAY + wall % DAY)

    def require_suits(self, step: Step) -> None:
        if (step.unit == "integer") == self.dated:
            kind, example = ("dates", "'1 month'") if self.dated else ("integers", "1")
            raise InputError(
                f"The times are {kind}, so the step must be like {example}, not {step}."
            )

    @property
    def even_step(self) -> Step:
        if self.step is None:
            raise InputError("The times have no even step.")
        return self.step

    @property
    def seasons(self) -> tuple[float, ...]:
        """The day, week and year in steps, where they hold two steps or more.

        >>> Calendar(dated=True, step=Step.parse("day")).seasons
        (7, 365.2425)
        """
        step = self.even_step
        cycles: dict[Unit, list[float]] = {
            "integer": [],
            "month": [YEAR_DAYS],
            "business day": [7, YEAR_DAYS],
        }
        periods = [
            round(days * DAY / step.ticks, 9) for days in cycles.get(step.unit, [1, 7, YEAR_DAYS])
        ]
        return tuple(int(p) if p.is_integer() else p for p in periods if p >= 2)

    @property
    def may_jump(self) -> bool:
        """Whether daylight saving can make the local clock skip or repeat steps."""
        return bool(self.zone) and self.even_step.unit == "elapsed"

    def clock(self, start: int, steps: int) -> np.ndarray:
        """Steps since `start` as the local clock counts them, which daily patterns follow."""
        count, step = np.arange(steps), self.even_step
        if not self.may_jump:
            return count.astype(float)
        wall = self.wall(start + count * step.count)
        return (wall - wall[0]) / step.count


def anchored(months: np.ndarray, anchor: Anchor | np.ndarray) -> np.ndarray:
    """The date on which `anchor` falls in each month since 1970."""
    first = months.astype("datetime64[M]").astype("datetime64[D]")
    last = (months + 1).astype("datetime64[M]").astype("datetime64[D]") - np.timedelta64(1, "D")
    if not isinstance(anchor, str):
        return np.minimum(first + (np.asarray(anchor) - 1).astype("timedelta64[D]"), last)
    if anchor == "first business day":
        return np.busday_offset(first, 0, roll="forward")
    return np.busday_offset(last, 0, roll="backward")


def own_day(wall: np.ndarray) -> np.ndarray:
    """The day of the month, with 31 for any month's last."""
    day, months = wall // DAY, _months(wall)
    first, last = (anchored(months, anchor).astype(np.int64) for anchor in (1, 31))
    return np.where(day == last, 31, day - first + 1)


def _months(wall: np.ndarray) -> np.ndarray:
    return wall.astype("datetime64[us]").astype("datetime64[M]").astype(np.int64)
