"""The automatic model, written in the public blocks. docs/automatic-model.md explains it."""

from collections.abc import Sequence

from jts.blocks.base import Block
from jts.blocks.linear import AR1, Intercept, Maybe, Noise, RandomWalk, Seasonal
from jts.blocks.priors import LogUniform, Normal, Relative, Uniform
from jts.blocks.transformed import Transformed

MOST_HARMONICS = 26
# Growth that is exponential under the log turns linear once it is this far past its record.
KNEE = 1.15


def automatic(seasons: Sequence[float] = (), transforms: bool = True) -> Block:
    """A moving level with optional trends, autocorrelation and `seasons`, plus noise.

    With `transforms`, series that are never negative also weigh their square root and log.
    """
    damped = AR1(coefficient=Uniform(0.45, 0.95), scale=_between(0.002, 0.25))
    steady = Intercept(Relative(Normal(0.0, LogUniform(0.025, 0.7))))
    model = RandomWalk(loc=Maybe(damped, 0.5) + Maybe(steady, 0.8), scale=_between(0.025, 0.7))
    parts = model + Maybe(AR1(coefficient=Uniform(0.3, 0.97), scale=_between(0.08, 1.5)), 0.5)
    taken: set[float] = set()
    for period in sorted(set(seasons)):
        Seasonal(period)  # refuses an impossible period before its harmonics are counted
        # A week's seventh harmonic is the day's first, and one season carries it.
        frequencies = {
            j: round(j / period, 12) for j in range(1, min(int(period // 2), MOST_HARMONICS) + 1)
        }
        harmonics = tuple(j for j, frequency in frequencies.items() if frequency not in taken)
        taken |= set(frequencies.values())
        season = Seasonal(
            period, _between(0.08, 6.0), _between(0.05, 0.6), Uniform(0.0, 1.8), harmonics
        )
        parts += Maybe(season, 0.8)
    parts += Noise(_between(0.04, 1.0))
    return Transformed(parts, ("none", "sqrt", "log"), KNEE) if transforms else parts


def _between(low: float, high: float) -> Relative:
    return Relative(LogUniform(low, high))
