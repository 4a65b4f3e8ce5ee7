"""Exact times and calendar steps.

A time is one int64 *tick*: microseconds since 1970 (UTC if there is a zone), or a plain integer.
"""

import dataclasses
import numbers
import re
from collections import Counter
from typing import Any

import numpy as np
import pandas as pd

from jts.data import cycles
from jts.data.steps import DAY, HOUR, SECOND, YEAR_DAYS, Step, Unit
from jts.errors import InputError

__all__ = ["DAY", "HOUR", "SECOND", "YEAR_DAYS", "Calendar", "Step", "Unit"]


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
        except ValueError, TypeError:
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

    def nominal(self, ticks: np.ndarray) -> np.ndarray:
        """As `wall`, but a day begins at midnight even where a clock change skips that."""
        wall = self.wall(ticks)
        if not self.zone or not (late := wall % DAY == HOUR).any():
            return wall
        late[late] = self.from_wall(wall[late] - HOUR) == ticks[late]
        return wall - late * HOUR

    def ordinals(self, ticks: np.ndarray, unit: Unit | Step) -> np.ndarray:
        """Each time as a count of `unit`, or of that step's unit, since 1970."""
        if not isinstance(unit, Step):
            unit = self.step if self.step and self.step.unit == unit else Step(unit)
        if unit.unit in ("integer", "elapsed"):
            return ticks
        return cycles.ordinals(self.nominal(ticks), unit)

    def steps_between(self, start: Any, ticks: Any) -> np.ndarray:
        step = self.even_step
        return (
            self.ordinals(np.atleast_1d(ticks), step) - self.ordinals(np.atleast_1d(start), step)
        ) // step.count

    def advance(self, ticks: np.ndarray, steps: np.ndarray) -> np.ndarray:
        """The times `steps` steps after `ticks`. The two broadcast."""
        step = self.even_step
        if step.unit in ("integer", "elapsed"):
            return ticks + steps * step.count
        return self.from_wall(cycles.moved(self.nominal(ticks), steps * step.count, step))

    def is_closed(self, ticks: np.ndarray) -> np.ndarray:
        """Which times fall on a closed day or in closed hours."""
        step = self.even_step
        if step.unit == "business day":
            return cycles.weekdays(self.wall(ticks)) > 4
        if step.unit != "open":
            return np.zeros(ticks.shape, bool)
        wall, length = self.nominal(ticks), step.numbers[0]
        opened = cycles.moved(wall, np.zeros(1, int), step)
        return wall - opened >= length

    def days_covered(self, ticks: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The first local day of the period that each step stands for, and the day after its last.

        Days count from 1970. A step shorter than a day has its own day.

        >>> weeks = Calendar(dated=True, step=Step.parse("week"))
        >>> [str(day.astype("M8[D]")[0]) for day in weeks.days_covered(weeks.ticks(["2024-03-30"]))]
        ['2024-03-24', '2024-03-31']
        """
        if not self.dated:
            raise InputError("The times are integers, which cover no days.")
        return cycles.days_covered(self.nominal(ticks), self.even_step)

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
        """The day, week and year in open steps, where they hold two steps or more.

        >>> Calendar(dated=True, step=Step.parse("day")).seasons
        (7, 365.2425)
        """
        step = self.even_step
        if step.unit == "integer":
            return ()
        periods = [round(days * DAY / step.ticks, 9) for days in (1, 7, YEAR_DAYS)]
        if step.unit == "open":
            # Where some days are shorter than others, only the week repeats.
            sizes = set(Counter(start // DAY for start in step.numbers[1:]).values())
            periods[0] = sizes.pop() / step.count if len(sizes) == 1 else 0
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
