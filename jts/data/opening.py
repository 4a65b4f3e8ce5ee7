"""Find the hours and weekdays that never have a row, and so are closed."""

import numpy as np

from jts.data import cycles
from jts.data.calendar import Calendar
from jts.data.steps import DAY, SECOND, WEEK, Step

# A time is closed only if an open one would go without rows for so long less often than this.
CHANCE = 0.005
SHORTEST = 60 * SECOND


def without_closed_times(calendar: Calendar, ticks: np.ndarray, step: Step) -> Step:
    """`step`, less the times of the week at which the distinct `ticks` show it to be closed."""
    length = {"business day": DAY, "clock": 1, "elapsed": 1}.get(step.unit, 0) * step.count
    if length < SHORTEST or DAY % length:
        return step
    wall = calendar.nominal(ticks)
    if np.ptp(wall % length):
        return step
    is_open = _open_slots(np.unique((wall - cycles.MONDAY) // length), DAY // length)
    if step.unit == "business day":
        is_open[5:] = False
    if is_open.all() or is_open.sum() < 2:
        return step
    if is_open.ravel().tolist() == [True] * 5 + [False] * 2:
        return Step("business day")
    starts = np.flatnonzero(is_open) * length + wall[0] % length
    found = Step("open", 1, (length, *starts.tolist()))
    return step if _meets_clock_change(calendar, wall, found) else found


def of_whole(step: Step, length: int) -> Step:
    """The open steps of a longer `length`: those that hold one of `step`'s."""
    starts = np.unique(np.array(step.numbers[1:]) // length * length)
    if len(starts) == WEEK // length:
        return Step("clock" if length == DAY else "elapsed", length)
    return Step("open", 1, (length, *starts.tolist()))


def _open_slots(slots: np.ndarray, daily: int) -> np.ndarray:
    """A mask of weekdays × steps of the day. `slots` count the steps from a Monday, in order."""
    weeks, within = np.divmod(slots, 7 * daily)
    every = np.arange(7 * daily)
    rows = np.bincount(within, minlength=len(every)).reshape(7, daily)
    # How often each slot came round. Weeks with no row at all say nothing about it.
    rounds = len(np.unique(weeks)) - (every < within[0]) - (every > within[-1])
    rounds = rounds.reshape(7, daily)
    days, hours = rows.sum(axis=1, keepdims=True) > 0, rows.sum(axis=0, keepdims=True) > 0
    usual = days & hours
    # Laplace's rule of succession: the chance that an open slot lacks its row.
    miss = 1 - (rows.sum() + 1) / (rounds[usual].sum() + 2)
    is_open = np.ones(rows.shape, bool)
    times = (rounds * days).sum(axis=0)[~hours[0]]
    if len(times) and miss ** np.median(times) < CHANCE:
        is_open &= hours
    # One empty day may be an outage, however many hours it has. One empty weekend is not.
    enough = np.where((np.arange(7) > 4) & ~days[5:].any(), 1, 2)
    unlikely = (rounds.min(axis=1) >= enough) & (miss ** (rounds * hours).sum(axis=1) < CHANCE)
    is_open[unlikely & ~days[:, 0]] = False
    # Shorter hours on some days. Among so many slots, one may be empty by chance.
    seen = rows > 0
    hourly_miss = 1 - (rows.sum(axis=0) + 1) / ((rounds * seen).sum(axis=0) + 2)
    return is_open & ~(usual & ~seen & (hourly_miss**rounds * usual.sum() < CHANCE))


def _meets_clock_change(calendar: Calendar, wall: np.ndarray, step: Step) -> bool:
    """Whether the clock skips or repeats an open time. Only elapsed steps can count those."""
    if not calendar.zone or step.numbers[0] == DAY:
        return False
    year = cycles.moved(wall.max(keepdims=True), np.arange(53 * (len(step.numbers) - 1)), step)
    times = np.append(wall, year)
    first, second = (calendar.from_wall(times, first) for first in (True, False))
    return bool((first != second).any() or (calendar.wall(first) != times).any())
