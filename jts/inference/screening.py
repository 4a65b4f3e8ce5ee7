"""Find outliers and level shifts, from each value's neighbours and the same place in other seasons.

This comes before the fit, since a few of them would set its scale and hide each other.
"""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from jaxtyping import Bool, Float, Int

from jts.inference.panel import ZERO_SHIFT

FEWEST_VALUES, WINDOW, CYCLES, SECOND_LOOKS = 8, 5, 3, 2
# An outlier is this many times as far out as this quantile of its series' deviations.
TIMES, QUANTILE = 8.0, 0.8
# So is a level shift, in its one step and in the medians of this many values on either side.
SHIFT_TIMES, LASTING = 5.5, 3
# With no other season to look at, or neighbours on one side only, it must be further still.
UNSEEN_SEASON, ONE_SIDED = 3.0, 1.4
# And so must a last value or two, which may be the start of something.
RECENT = 3.0
# A value this many levels above its own need only be this many times as far out as usual.
GROSS, GROSS_TIMES = 2.5, 3.0
# If more of a series' values than these shares seem to be so, that is its nature.
MOST_OUTLIERS, MOST_SHIFTS = 0.15, 0.03
# Among small counts, an outlier is this many times the usual large one.
COUNT_TIMES = 12.0
AT_ONCE = 2**16


class Screened(NamedTuple):
    plain: Float[np.ndarray, "n steps"]  # with what was expected in the place of each outlier
    level: Float[np.ndarray, "n steps"]  # and the values before each shift moved to the last level


def screened(
    values: Float[np.ndarray, "n steps"],
    periods: Sequence[float],
    spared: Bool[np.ndarray, "n steps"] | None,
    places: Int[np.ndarray, "n steps"] | None = None,
) -> Screened:
    """Each row begins with a value. Steps that are `spared` are neither outliers nor shifts.

    `places` give the steps on a local clock, by which the seasons are then compared.
    """
    if places is not None:
        return _by_clock(
            values, periods, np.zeros(values.shape, bool) if spared is None else spared, places
        )
    result, size = Screened(values.copy(), values.copy()), max(AT_ONCE // values.shape[1], 1)
    open_to = ~np.isnan(values) & (True if spared is None else ~spared)
    open_to &= open_to.sum(axis=1, keepdims=True) >= FEWEST_VALUES
    for start in range(0, len(values) * (values.shape[1] >= FEWEST_VALUES), size):
        rows = slice(start, start + size)
        lags = [round(period) for period in periods]
        result.plain[rows], result.level[rows] = _screened(values[rows], lags, open_to[rows])
    return result


def _by_clock(
    values: np.ndarray, periods: Sequence[float], spared: np.ndarray, places: np.ndarray
) -> Screened:
    """An hour that comes twice is screened once with each of its values."""
    result, shape = np.array([values, values]), (len(values), places.max() + 1)
    again = np.zeros(values.shape, bool)
    again[:, 1:] = places[:, 1:] <= np.maximum.accumulate(places, axis=1)[:, :-1]
    local, left = np.full(shape, np.nan), np.zeros(shape, bool)
    for turn in (~again, again & ~np.isnan(values)):
        if turn.any():
            cells = np.nonzero(turn)[0], places[turn]
            local[cells], left[cells] = values[turn], spared[turn]
            result[:, turn] = [part[cells] for part in screened(local, periods, left)]
    return Screened(*result)


def count_outliers(values: Float[np.ndarray, "n steps"]) -> Bool[np.ndarray, "n steps"]:
    sales = np.where(values > 0, values, np.nan)
    enough = np.sum(values > 0, axis=1, keepdims=True) >= FEWEST_VALUES
    return enough & (values > COUNT_TIMES * np.maximum(_quantile(sales, 0.9), 2))


def bridged(values: Float[np.ndarray, "n steps"], periods: Sequence[float]) -> np.ndarray:
    """With each gap between two values filled from those and from other seasons."""
    result, steps = values.copy(), np.arange(values.shape[1])
    for rows in np.array_split(np.arange(len(values)), -(-values.size // AT_ONCE)):
        logs, logged, offset, _ = _logs(own := values[rows])
        pattern, gaps = _adjusted(logs, [round(period) for period in periods])[1], np.isnan(own)
        before = np.maximum.accumulate(np.where(gaps, 0, steps), axis=1)
        after = np.minimum.accumulate(np.where(gaps, steps[-1], steps)[:, ::-1], axis=1)[:, ::-1]
        first, last = (np.take_along_axis(logs - pattern, end, 1) for end in (before, after))
        logs = pattern + first + (last - first) * (steps - before) / np.maximum(after - before, 1)
        guesses = np.where(logged, np.exp(np.where(logged, logs, 0)) - offset, logs)
        bounds = (pick.reduce(own, axis=1, keepdims=True) for pick in (np.fmin, np.fmax))
        result[rows] = np.where(gaps, np.clip(guesses, *bounds), own)
    return result


def _logs(values: np.ndarray) -> tuple[np.ndarray, ...]:
    """Logarithms; the rows that have them; what was added first; and the median size."""
    lowest, middle = np.fmin.reduce(values, axis=1, keepdims=True), _quantile(abs(values), 0.5)
    offset = np.where(lowest == 0, ZERO_SHIFT * middle, 0)
    logged = lowest + offset > 0
    logs = np.where(logged, np.log(np.where(logged, values + offset, 1)), values)
    return logs, logged, offset, middle


def _screened(values: np.ndarray, lags: list[int], open_to: np.ndarray) -> Screened:
    logs, logged, offset, middle = _logs(values)
    ends = values.shape[1] - np.argmax(~np.isnan(values[:, ::-1]), axis=1)[:, None]
    # A series that sinks steadily to zero plunges in its logarithm.
    falls = -np.diff(values, axis=1, prepend=np.nan)
    open_to = open_to & ~(
        (falls > 0) & (falls < 2 * _quantile(abs(falls), QUANTILE)) & (values < middle / 4)
    )
    # Mostly zeros, with some sales: there is nothing to stand out from.
    known = logs, logged, ends, open_to & (middle > 0)

    def moved(values: np.ndarray, by: np.ndarray) -> np.ndarray:
        scaled = (values + offset) * np.exp(np.where(logged, by, 0)) - offset
        return np.where(by == 0, values, np.where(logged, np.maximum(scaled, 0), values + by))

    excess, shifts = _departures(*known, lags, doubted := np.zeros(values.shape, bool))
    # Outliers mislead about their neighbours and their season, so look again without them.
    for _ in range(SECOND_LOOKS):
        # Doubt stays, or the two values beside a shift would be accused and cleared by turns.
        doubted |= excess != 0
        if (rows := excess.any(axis=1)).any():
            own = [part[rows] for part in known]
            excess[rows], shifts[rows] = _departures(
                own[0], own[1], own[2], own[3], lags, doubted[rows]
            )
    plain = moved(values, -excess)
    return Screened(plain, moved(plain, np.cumsum(shifts[:, ::-1], axis=1)[:, ::-1] - shifts))


def _departures(
    x: np.ndarray,
    logged: np.ndarray,
    ends: np.ndarray,
    open_to: np.ndarray,
    lags: list[int],
    doubted: np.ndarray,
) -> tuple[np.ndarray, np.ndarray]:
    """The size of each outlier and of each shift, and zeros elsewhere."""
    steps, tiny = np.arange(x.shape[1]), 1e-9 * _quantile(abs(x), 0.5)

    def far(sizes: np.ndarray, among: np.ndarray, times: np.ndarray | float) -> np.ndarray:
        return abs(sizes) > times * (_quantile(abs(among), QUANTILE) + tiny)

    def few(found: np.ndarray, share: float) -> np.ndarray:
        most = np.maximum(share * open_to.sum(axis=1, keepdims=True), 1)
        return found & (found.sum(axis=1, keepdims=True) <= most)

    def relative(excess: np.ndarray) -> np.ndarray:
        # Near zero, a logarithm would make much of little.
        return np.where(logged, np.expm1(np.where(logged, excess, 0)), excess)

    trusted = np.where(doubted, np.nan, x)
    trend, pattern, sure = _adjusted(trusted, lags)
    caution = np.where(sure, 1, UNSEEN_SEASON)
    recent = np.where(steps > ends - LASTING, RECENT, np.where(steps == 0, ONE_SIDED, 1))
    sizes = relative(excess := x - pattern - _nearby(trusted - pattern, ends))
    gross = logged & (sizes > GROSS) & far(sizes, sizes, GROSS_TIMES)
    odd = open_to & (gross | far(sizes, sizes, TIMES * caution * recent))
    if (rows := odd.any(axis=1)).any():
        bare = np.zeros_like(excess)
        bare[rows] = (x - trend)[rows] - _nearby((trusted - trend)[rows], ends[rows])
        odd = few(odd & (abs(relative(bare)) > abs(sizes) / 3), MOST_OUTLIERS)
    excess = np.where(odd, excess, 0)

    adjusted = x - excess - pattern
    jumps, bare = (np.diff(y, axis=1, prepend=np.nan) for y in (adjusted, x - excess - trend))
    shifts = open_to & far(jumps, jumps, SHIFT_TIMES * caution) & (abs(bare) > abs(jumps) / 2)
    if not shifts.any():
        return excess, 0 * excess
    padded = np.pad(adjusted, [(0, 0), (LASTING, LASTING)], constant_values=np.nan)
    before, after = (
        _median([padded[:, k:][:, : len(steps)] for k in range(s, s + LASTING)])
        for s in (0, LASTING)
    )
    shifts &= (abs(after - before - jumps) < abs(jumps) / 2) & (steps + LASTING <= ends)
    return excess, np.where(few(shifts, MOST_SHIFTS), (jumps + after - before) / 2, 0)


def _adjusted(x: np.ndarray, lags: list[int]) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """The usual steps added up; with those that other seasons take; and where these are seen."""
    steps, changes = np.arange(x.shape[1]), np.diff(x, axis=1, prepend=np.nan)
    slope = np.nan_to_num(_quantile(changes, 0.5))
    changes, taken, sure = changes - slope, np.zeros_like(x), np.full(x.shape, not lags)
    for lag in lags:
        padded = np.pad(changes - taken, [(0, 0), (CYCLES * lag,) * 2], constant_values=np.nan)
        places = [k * lag for k in range(2 * CYCLES + 1) if k != CYCLES]
        cycles = [padded[:, place:][:, : len(steps)] for place in places]
        # Of two other seasons, the smaller step is believed: the other may be an outlier's.
        count = sum(~np.isnan(cycle) for cycle in cycles)
        others = _median([*cycles, np.where(count == 2, 0.0, np.nan)])
        sure, taken = sure | ~np.isnan(others), taken + np.nan_to_num(others)
    sure[:, 0] = sure[:, 1]
    return slope * steps, slope * steps + np.cumsum(taken, axis=1), sure


def _nearby(x: np.ndarray, ends: np.ndarray) -> np.ndarray:
    """The median of each value's nearest neighbours."""
    steps, last = np.arange(x.shape[1]), np.maximum(ends - WINDOW, 0)
    firsts = np.clip(steps - WINDOW // 2, 0, last)
    places = (firsts + k + (firsts + k >= steps) for k in range(WINDOW - 1))
    return _median([np.take_along_axis(x, np.minimum(p, steps[-1]), 1) for p in places])


def _median(arrays: list[np.ndarray]) -> np.ndarray:
    """Of those that are not NaN, place by place. A sorting network beats NumPy's own many times."""
    ranked = list(arrays)
    for last in range(len(ranked) - 1, 0, -1):
        for k in range(last):
            ranked[k : k + 2] = np.fmin(*ranked[k : k + 2]), np.maximum(*ranked[k : k + 2])
    low = high = ranked[0]
    for count, array in enumerate(ranked[1:], 2):
        present = ~np.isnan(array)
        if count % 2:
            low = np.where(present, ranked[count // 2], low)
        else:
            high = np.where(present, ranked[count // 2], high)
    return (low + high) / 2


def _quantile(values: np.ndarray, level: float) -> Float[np.ndarray, "n 1"]:
    """Of each row's values that are not NaN. NumPy's own goes row by row."""
    places = (np.maximum(np.sum(~np.isnan(values), axis=1, keepdims=True) - 1, 0) * level).astype(
        int
    )
    return np.take_along_axis(np.sort(values, axis=1), places, axis=1)
