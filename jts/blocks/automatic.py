"""The automatic model, written in the public blocks. docs/automatic-model.md explains it."""

from collections.abc import Sequence

from jts.blocks.base import Block
from jts.blocks.linear import AR1, Intercept, Maybe, Noise, RandomWalk, Seasonal
from jts.blocks.priors import LogUniform, Normal, Relative, Uniform
from jts.blocks.transformed import Transformed

# A week of hours needs more, since its days differ in shape.
MOST_HARMONICS, WEEK_HARMONICS = 26, 48
# Growth that is exponential under the log turns linear past its record.
KNEE = 1.0


def automatic(seasons: Sequence[float] = (), transforms: bool = True) -> Block:
    """A moving level with optional trends, autocorrelation and `seasons`, plus noise.

    With `transforms`, series that are never negative also weigh their square root and log.
    """
    fine, taken = is_fine(seasons), set[float]()
    parts = _returning() if fine else _trending()
    size = _between(0.5, 15.0) if fine else _between(0.08, 6.0)
    for period in sorted(set(seasons)):
        Seasonal(period)  # refuses an impossible period before its harmonics are counted
        # A week's seventh harmonic is the day's first, and one season carries it.
        most = WEEK_HARMONICS if fine and period == 7 * min(seasons) else MOST_HARMONICS
        frequencies = {j: round(j / period, 12) for j in range(1, min(int(period // 2), most) + 1)}
        harmonics = tuple(j for j, frequency in frequencies.items() if frequency not in taken)
        taken |= set(frequencies.values())
        parts += Maybe(
            Seasonal(period, size, _between(0.04, 0.4), Uniform(0.0, 1.8), harmonics), 0.8
        )
    parts += Noise(_between(0.02, 1.0))
    return Transformed(parts, ("none", "sqrt", "log"), KNEE) if transforms else parts


def is_fine(seasons: Sequence[float]) -> bool:
    """Whether the shortest season is like a day of hours, or of parts of hours."""
    return min(seasons, default=1) % 24 == 0


def _trending() -> Block:
    damped = AR1(coefficient=Uniform(0.45, 0.95), scale=_between(0.004, 0.14))
    steady = RandomWalk(scale=_between(0.0003, 0.006), initial=_slope(0.02, 0.4))
    level = RandomWalk(loc=Maybe(damped, 0.5) + Maybe(steady, 0.8), scale=_between(0.025, 0.7))
    return level + Maybe(AR1(coefficient=Uniform(0.3, 0.97), scale=_between(0.08, 1.5)), 0.5)


def _returning() -> Block:
    """From one hour to the next, what will have passed in a day looks like a trend."""
    damped = AR1(coefficient=Uniform(0.45, 0.95), scale=_between(0.0003, 0.05))
    steady = Intercept(_slope(0.001, 0.05))
    level = RandomWalk(loc=Maybe(damped, 0.2) + Maybe(steady, 0.3), scale=_between(0.01, 0.13))
    smooth = AR1(coefficient=Uniform(0.4, 0.95), scale=_between(0.05, 1.0))
    return level + Maybe(AR1(Maybe(smooth, 0.6), Uniform(0.3, 0.97), _between(0.03, 1.0)), 0.9)


def _slope(low: float, high: float) -> Relative:
    return Relative(Normal(0.0, LogUniform(low, high)))


def _between(low: float, high: float) -> Relative:
    return Relative(LogUniform(low, high))
