"""`Step`: how far it is from one time to the next, and the names that users give it."""

import dataclasses
import datetime
import re
from typing import Literal

from jts.errors import InputError

SECOND = 1_000_000
HOUR = 3600 * SECOND
DAY = 24 * HOUR
WEEK = 7 * DAY
YEAR_DAYS = 365.2425
WEEKDAYS = ("Mon", "Tue", "Wed", "Thu", "Fri", "Sat", "Sun")

Unit = Literal[
    "integer", "elapsed", "clock", "business day", "open", "half month", "fiscal month", "month"
]
Anchor = int | Literal["first business day", "last business day"] | tuple[int, ...] | None

NAMED_STEPS: dict[str, tuple[Unit, int]] = {
    "year": ("month", 12),
    "quarter": ("month", 3),
    "month": ("month", 1),
    "4-4-5 period": ("fiscal month", 1),
    "half month": ("half month", 1),
    "business day": ("business day", 1),
    "week": ("clock", WEEK),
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
    **dict.fromkeys(("semi-monthly", "semimonthly", "half-month"), "half month"),
    **{"B": "business day", "W": "week", "min": "minute", "s": "second"},
    **{"ms": "millisecond", "us": "microsecond"},
    **{"yearly": "year", "quarterly": "quarter", "monthly": "month", "weekly": "week"},
    **{"daily": "day", "hourly": "hour"},
}
# Names that also say where a step's dates fall: the step, its anchor, and whether they end it.
ANCHORED_NAMES: dict[str, tuple[str, Anchor, bool | None]] = {
    **dict.fromkeys(("YE", "year end"), ("year", 31, None)),
    **dict.fromkeys(("QE", "quarter end"), ("quarter", 31, None)),
    **dict.fromkeys(("ME", "month end"), ("month", 31, None)),
    "BMS": ("month", "first business day", None),
    "BME": ("month", "last business day", None),
    "SMS": ("half month", (1, 15), None),
    "SME": ("half month", (15, 31), None),
    "week starting": ("week", None, False),
    "week ending": ("week", None, True),
    **{f"W-{day.upper()}": ("week", number, True) for number, day in enumerate(WEEKDAYS)},
    **{
        name + ending: ("4-4-5 period", (long,), ends)
        for long, name in enumerate(("5-4-4", "4-5-4", "4-4-5"))
        for ending, ends in (("", None), (" starting", False), (" ending", True))
    },
}
MEAN_DAYS = {
    "month": YEAR_DAYS / 12,
    "fiscal month": YEAR_DAYS / 12,
    "half month": YEAR_DAYS / 24,
    "business day": 7 / 5,
}


@dataclasses.dataclass(frozen=True)
class Step:
    """`count` units from one time to the next.

    "elapsed" and "clock" both count microseconds: as they pass, and on the local clock. They
    differ across daylight saving. `anchor` says where the times fall:

    - "month": a day of the month (31 is the last), the first or last business day, or with None,
      the day that the series last had.
    - "half month": two days of the month.
    - "open", for a week that has closed times: the length of a step, and then when each open one
      begins, in microseconds from Monday's midnight.
    - "fiscal month", of 4 or 5 weeks: see `jts.data.cycles.fiscal_days`.
    - "clock", for weeks that are still to be dated: the weekday, from 0 for Monday.

    `ends` says whether weeks and fiscal months are dated by their last day. With None, those
    dated on a Friday or a Saturday are.
    """

    unit: Unit
    count: int = 1
    anchor: Anchor = None
    ends: bool | None = None

    @staticmethod
    def parse(step: "str | int | datetime.timedelta | Step") -> "Step":
        """Read a step such as "month", "15 minutes", "15min" or, for integer times, 5.

        >>> Step.parse("QE")
        Step(unit='month', count=3, anchor=31, ends=None)
        """
        if isinstance(step, Step):
            return step
        if (
            isinstance(step, datetime.timedelta)
            and (count := step // datetime.timedelta.resolution) > 0
        ):
            return Step("elapsed" if count % DAY else "clock", count)
        pattern = r"([1-9]\d{0,17}(?![\d-]))? ?((?:\d-\d-\d)?[A-Za-z -]*)"
        if match := re.fullmatch(pattern, str(step).strip()):
            count, word = int(match[1] or 1), match[2]
            plain = SHORT_NAMES.get(word, word.lower().removesuffix("s"))
            name, anchor, ends = ANCHORED_NAMES.get(word, (plain, None, None))
            if name in NAMED_STEPS and count <= 10**6:
                unit, size = NAMED_STEPS[name]
                return Step(unit, count * size, anchor, ends)
            if match[0] == match[1]:
                return Step("integer", count)
        raise InputError(
            f"{step!r} is not a step. Write a count and a unit, such as '15 minutes'. The units are"
            f" {', '.join(NAMED_STEPS)}, and pandas' ME, QE, YE, SME and W-SAT."
        )

    @property
    def numbers(self) -> tuple[int, ...]:
        """The anchor, where it is several numbers."""
        return self.anchor if isinstance(self.anchor, tuple) else ()

    @property
    def ticks(self) -> float:
        """The mean ticks from one time to the next, closed times included."""
        if self.unit == "open":
            return self.count * WEEK / (len(self.numbers) - 1)
        return self.count * (MEAN_DAYS[self.unit] * DAY if self.unit in MEAN_DAYS else 1)

    @property
    def seconds(self) -> float:
        return self.ticks / SECOND

    @property
    def is_weeks(self) -> bool:
        return self.unit == "clock" and self.count % WEEK == 0

    def __str__(self) -> str:
        if self.unit == "open":
            length, *starts = self.numbers
            return f"{Step('clock', self.count * length)} ({_open_times(length, starts)})"
        if self.unit == "fiscal month":
            return f"{self.count} period{'s' * (self.count > 1)} of 4 or 5 weeks"
        family = {"clock", "elapsed"} if self.unit == "clock" else {self.unit}
        for name, (unit, size) in NAMED_STEPS.items():
            if unit in family and self.count % size == 0:
                return f"{self.count // size} {name}{'s' * (self.count > size)}"
        return str(self.count)


def _open_times(length: int, starts: list[int]) -> str:
    """`open Mon, Tue, Wed, 09:00 to 16:00`: the days, and the first and last step of any."""
    days = sorted({start // DAY for start in starts})
    words = [WEEKDAYS[day] for day in days]
    if len(days) > 2 and days[-1] - days[0] == len(days) - 1:
        words = [f"{words[0]} to {words[-1]}"]
    if length < DAY:
        minutes = [start % DAY // (60 * SECOND) for start in starts]
        words.append(" to ".join(f"{m // 60:02}:{m % 60:02}" for m in (min(minutes), max(minutes))))
    return f"open {', '.join(words)}"
