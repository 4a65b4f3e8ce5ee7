"""The priors of the automatic model, for each pace of data."""

import dataclasses
from collections.abc import Sequence
from typing import Literal

Pace = Literal["monthly", "weekly", "daily", "hourly"]
Range = tuple[float, float]
# A season of up to this many steps has all its harmonics.
DENSE = 13


def pace(seasons: Sequence[float], days: float | None = None) -> Pace:
    """What the steps are like: by their length, or else to judge by the seasons."""
    if days is not None:
        return (
            "hourly"
            if days < 0.9
            else "daily"
            if days < 5
            else "weekly"
            if days < 12
            else "monthly"
        )
    shortest = min(seasons, default=1)
    if shortest % 24 == 0:
        return "hourly"
    return "daily" if shortest in (5, 7) else "weekly" if shortest > DENSE else "monthly"


@dataclasses.dataclass(frozen=True)
class Priors:
    """The ends of each prior. Sizes are sds over the overall scale, and None leaves a block out."""

    level: Range = (0.003, 0.3)
    shifts: Range = (1e-7, 1e-3)
    damped: Range | None = (0.005, 0.1)
    damping: Range = (0.6, 0.97)
    damped_chance: float = 0.2
    slope: Range | None = (0.0005, 0.01)
    turning: Range | None = None  # of that slope
    slope_chance: float = 0.3
    # Two departures from the level that die away, and the steps that they last.
    fast: Range = (0.17, 1.7)
    fast_steps: Range = (0.5, 8)
    fast_chance: float = 1.0
    fast_shifts: Range | None = None
    slow: Range | None = (0.1, 2.2)
    slow_steps: Range = (4, 100)
    slow_shifts: Range = (1e-7, 3e-3)
    # The shortest season.
    season: Range = (0.2, 6.0)
    drift: Range = (0.01, 0.25)
    decay: Range = (0, 1.0)
    harmonics: int = 3
    season_chance: float = 0.9
    slots: Range | None = None
    slot_drift: Range = (0.01, 0.3)
    slots_chance: float = 0.9
    peaks: float = 0.03
    # Longer seasons: those made of whole shortest ones, and the others.
    week: Range = (0.045, 1.0)
    week_drift: Range = (0.005, 0.1)
    week_chance: float = 0.7
    rare_peaks: float = 0.003
    year: Range = (0.1, 2.5)
    year_drift: Range = (0.01, 0.3)
    year_harmonics: int = 3
    year_chance: float = 0.65
    year_slots: Range | None = None
    year_slots_chance: float = 0.5
    # The shares by which a series follows its group's season, and its own in other years.
    group: Range | None = (0.0, 1.0)
    group_spread: Range = (0.05, 0.5)
    own: Range | None = (0.0, 0.8)
    own_spread: Range = (0.05, 0.4)
    own_chance: float = 1.0
    # The calendar.
    day_of_month: Range = (0.01, 0.4)
    day_of_year: Range = (0.01, 0.5)
    working_days: Range | None = (0.1, 1.0)
    holiday: Range = (0.3, 3)
    named: Range = (0.1, 3)
    day_off: Range = (0.2, 1.0)
    day_off_spread: Range = (0.1, 0.5)
    named_day_off: Range = (0.3, 10)
    # Regressors.
    effect: Range = (0.3, 3)
    control: Range = (0.1, 5)
    effect_drift: Range = (0.0003, 0.03)
    bend: Range = (0.05, 1)
    delay: Range = (0.1, 1.5)
    interaction: Range | None = (0.1, 2.0)
    # What is left.
    noise: Range = (0.1, 1.0)
    freedom: Range = (4, 40)
    volatility: Range = (20, 300)
    spikes: Range = (1e-4, 1e-2)
    count_unit: Range = (4.0, 20.0)  # the ends of the sizes for counts, over the others
    count_chance: float = 0.85
    count_fast_chance: float = 0.1  # dispersion does much the same
    count_slope_chance: float = 0.2  # a lasting one makes a count grow without bound
    dispersion: Range = (0.0005, 2.0)


PRIORS: dict[Pace, Priors] = {
    "monthly": Priors(
        level=(0.025, 0.7),
        damped=(0.004, 0.14),
        damping=(0.45, 0.99),
        damped_chance=0.5,
        slope=(0.02, 0.4),
        turning=(0.0003, 0.02),
        slope_chance=0.8,
        fast=(0.1, 2.0),
        fast_steps=(0.8, 30),
        fast_chance=0.5,
        slow=(0.01, 0.5),
        slow_steps=(8, 50),
        slow_shifts=(1e-4, 1e-2),
        season=(0.08, 6.0),
        drift=(0.04, 0.4),
        decay=(0, 1.8),
        season_chance=0.8,
        noise=(0.02, 1.0),
        volatility=(12, 100),
    ),
    "weekly": Priors(
        damped=(0.01, 0.17),
        slope=(0.002, 0.05),
        season=(0.1, 3.0),
        drift=(0.02, 0.4),
        decay=(0.3, 1.3),
        season_chance=0.7,
        slots=(0.14, 5),
        slots_chance=0.8,
        own_chance=0.5,
        volatility=(15, 200),
    ),
    "daily": Priors(year_slots=(0.1, 2.2)),
    "hourly": Priors(
        level=(0.0002, 0.03),
        damped=None,
        slope=(0.0005, 0.03),
        turning=(1e-5, 1e-3),
        slope_chance=0.2,
        fast_steps=(3, 50),
        slow_steps=(50, 1300),
        slow=(0.02, 5.0),
        season=(1, 15.0),
        drift=(0.02, 0.4),
        slots=(0.14, 15.0),
        slot_drift=(0.01, 0.6),
        own=None,
        week=(0.1, 1.5),
        season_chance=0.95,
        slots_chance=0.95,
        slow_shifts=(1e-7, 1e-3),
        noise=(0.02, 1.0),
        volatility=(20, 500),
    ),
}
