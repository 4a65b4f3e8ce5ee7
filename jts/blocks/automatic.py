"""The automatic model, written in the public blocks. docs/automatic-model.md explains it."""

from collections.abc import Sequence
from typing import Literal

from jts.blocks.base import Block
from jts.blocks.linear import AR1, Intercept, Maybe, Noise, RandomWalk, Seasonal
from jts.blocks.priors import LogUniform, Normal, Relative, Uniform
from jts.blocks.transformed import Transformed

# A week of hours needs more, since its days differ in shape.
MOST_HARMONICS, WEEK_HARMONICS = 26, 48
# Growth that is exponential under the log turns linear past its record.
KNEE = 1.0
WEEKS = (5, 7)  # in days


def automatic(seasons: Sequence[float] = (), transforms: bool = True) -> Block:
    """A moving level with optional trends, autocorrelation and `seasons`, plus noise.

    With `transforms`, series that are never negative also weigh their square root and log.
    """
    hourly, taken = pace(seasons) == "hourly", set[float]()
    parts = {"monthly": _monthly, "daily": _daily, "hourly": _hourly}[pace(seasons)]()
    size = _between(0.5, 15.0) if hourly else _between(0.08, 6.0)
    for period in sorted(set(seasons)):
        Seasonal(period)  # refuses an impossible period before its harmonics are counted
        most = WEEK_HARMONICS if hourly and period == 7 * min(seasons) else MOST_HARMONICS
        # A week's seventh harmonic is the day's first, and one season carries it.
        frequencies = {j: round(j / period, 12) for j in range(1, min(int(period // 2), most) + 1)}
        harmonics = tuple(j for j, frequency in frequencies.items() if frequency not in taken)
        taken |= set(frequencies.values())
        drift = _between(0.005, 0.15) if period in WEEKS else _between(0.04, 0.4)
        season = Seasonal(period, size, drift, Uniform(0.0, 1.8), harmonics)
        parts += Maybe(season, 0.8)
    parts += Noise(_between(0.02, 1.0))
    return Transformed(parts, ("none", "sqrt", "log"), KNEE) if transforms else parts


def pace(seasons: Sequence[float]) -> Literal["monthly", "daily", "hourly"]:
    """What the steps are like, to judge by the seasons. Weeks go with days."""
    if min(seasons, default=1) % 24 == 0:
        return "hourly"
    return "daily" if any(period in WEEKS or period > 13 for period in seasons) else "monthly"


def _monthly() -> Block:
    lasting = RandomWalk(scale=_between(0.0003, 0.006), initial=_slope(0.02, 0.4))
    slope = Maybe(_damped(0.004, 0.14), 0.5) + Maybe(lasting, 0.8)
    return RandomWalk(slope, _between(0.025, 0.7)) + Maybe(_passing(0.08, 1.5), 0.5)


def _daily() -> Block:
    slope = Maybe(_damped(0.0005, 0.05), 0.3) + Maybe(Intercept(_slope(0.002, 0.1)), 0.7)
    return RandomWalk(slope, _between(0.01, 0.7)) + Maybe(_passing(0.08, 1.5), 0.8)


def _hourly() -> Block:
    """From one hour to the next, what will have passed in a day looks like a trend."""
    slope = Maybe(_damped(0.0003, 0.05), 0.2) + Maybe(Intercept(_slope(0.001, 0.05)), 0.3)
    smooth = Maybe(AR1(coefficient=Uniform(0.4, 0.95), scale=_between(0.05, 1.0)), 0.6)
    return RandomWalk(slope, _between(0.01, 0.13)) + Maybe(_passing(0.03, 1.0, smooth), 0.9)


def _damped(low: float, high: float) -> Block:
    return AR1(coefficient=Uniform(0.45, 0.95), scale=_between(low, high))


def _passing(low: float, high: float, loc: Block | None = None) -> Block:
    return AR1(loc, Uniform(0.3, 0.97), _between(low, high))


def _slope(low: float, high: float) -> Relative:
    return Relative(Normal(0.0, LogUniform(low, high)))


def _between(low: float, high: float) -> Relative:
    return Relative(LogUniform(low, high))
