"""The automatic model, written in the public blocks. docs/automatic-model.md explains it."""

import dataclasses
from collections.abc import Iterator, Mapping, Sequence
from typing import Any, NamedTuple

from jts.blocks.base import Block, Sum
from jts.blocks.linear import AR1, Intercept, Maybe, MeanReverting, RandomWalk, Seasonal
from jts.blocks.nonlinear import StudentT
from jts.blocks.observations import Counts
from jts.blocks.paces import DENSE, PRIORS, Pace, Priors, Range, pace
from jts.blocks.priors import Horseshoe, LogUniform, Normal, Relative, Uniform
from jts.blocks.regression import Bend, Delay, Effect, Interaction, Profile, Regression
from jts.blocks.robust import Shifts, Slots, Spikes, Volatility
from jts.blocks.transformed import Censored, Either, Transformed

# Growth that is exponential under the log turns linear past its record.
KNEE = 1.0
DELAY_HOURS = (3, 12, 48)
# Regressors that a fit makes from the calendar.
HOLIDAY_LEVEL, USUAL_LEVEL = "level on a day off", "level on that day"
WORKING_DAYS = "working days"


class Known(NamedTuple):
    """What a table offers besides its values."""

    days: float | None = None  # the length of a step, if the times are dates
    effects: Mapping[str, Effect] = {}  # for each regressor
    smooth: tuple[str, ...] = ()  # the regressors that take many values
    holidays: tuple[str, ...] = ()  # the columns that count any holiday, and the days around one
    named_holidays: int = 0  # slots
    company: bool = False  # there are other series, to lend their seasons
    sparse: bool = False  # the regressors are controls, of which few may matter


def group_season(period: float) -> str:
    return f"group's season of {round(period, 2):g}"


def own_season(period: float) -> str:
    return f"own season of {round(period, 2):g}"


def automatic(
    seasons: Sequence[float] = (), transforms: bool = True, known: Known | None = None
) -> Block:
    """A level that moves and shifts, with trends, autocorrelation, `seasons` and heavy tails.

    With `transforms`, series that are never negative stay so. They weigh their square root and log
    too, and small counts a model of counts. `jts.fit` says what is `known` of its table.
    """
    periods, known = sorted(set(seasons)), known or Known()
    for period in periods:
        Seasonal(period)  # refuses an impossible period
    kind = pace(periods, known.days)
    priors = PRIORS[kind]
    writer = _Writer(kind, priors, periods, known, (1.0, 1.0))
    noise = StudentT(LogUniform(*priors.freedom), writer.size(priors.noise))
    continuous = Sum((*writer.terms(), noise, Volatility(LogUniform(*priors.volatility))))
    if not transforms:
        return continuous
    calmer = dataclasses.replace(
        priors,
        fast_chance=priors.count_fast_chance,
        slope_chance=min(priors.slope_chance, priors.count_slope_chance),
    )
    signal = Sum(_Writer(kind, calmer, periods, known, priors.count_unit).terms())
    return Either(
        Censored(Transformed(continuous, ("none", "sqrt", "log"), KNEE)),
        Counts(signal, LogUniform(*priors.dispersion)),
        priors.count_chance,
    )


@dataclasses.dataclass(frozen=True)
class _Writer:
    kind: Pace
    priors: Priors
    periods: list[float]
    known: Known
    unit: Range  # multiplies the ends of every size

    def size(self, ends: Range) -> Any:
        return Relative(
            LogUniform(*(float(f"{a * b:.3g}") for a, b in zip(self.unit, ends, strict=True)))
        )

    def normal(self, ends: Range) -> Any:
        return Relative(Normal(0.0, self.size(ends).value))

    def terms(self) -> tuple[Block, ...]:
        parts = (
            self._levels(),
            self._seasons(),
            self._calendar(),
            self._regressors(),
            self._holidays(),
        )
        return (*(term for part in parts for term in part), Spikes(LogUniform(*self.priors.spikes)))

    def _levels(self) -> Iterator[Block]:
        p = self.priors
        slope: Block = Shifts(LogUniform(*p.shifts))
        if p.damped:
            damped = AR1(coefficient=Uniform(*p.damping), scale=self.size(p.damped))
            slope += Maybe(damped, p.damped_chance)
        if p.slope:
            first = self.normal(p.slope)
            lasting = (
                RandomWalk(None, self.size(p.turning), first) if p.turning else Intercept(first)
            )
            slope += Maybe(lasting, p.slope_chance)
        yield RandomWalk(slope, self.size(p.level))
        fast = MeanReverting(
            p.fast_shifts and Shifts(LogUniform(*p.fast_shifts)),
            LogUniform(*p.fast_steps),
            self.size(p.fast),
        )
        yield Maybe(fast, p.fast_chance) if p.fast_chance < 1 else fast
        if p.slow:
            passing = Shifts(LogUniform(*p.slow_shifts))
            yield MeanReverting(passing, LogUniform(*p.slow_steps), self.size(p.slow))

    def _seasons(self) -> Iterator[Block]:
        p = self.priors
        for period in self.periods:
            whole = period == int(period)
            if period == self.periods[0]:
                yield from self._shortest_season(period)
            elif whole and period % self.periods[0] == 0:
                week = Slots(period, self.size(p.week), self.size(p.week_drift), p.rare_peaks)
                yield Maybe(week, p.week_chance)
            else:
                harmonics = min(p.year_harmonics, int(period // 2))
                year = Seasonal(period, self.size(p.year), self.size(p.year_drift), 1.0, harmonics)
                yield Maybe(year, p.year_chance)
                if p.year_slots:
                    yield Maybe(
                        Slots(period, self.size(p.year_slots), size=53), p.year_slots_chance
                    )
            if self.known.company and p.group and (whole or self.kind != "hourly"):
                yield Profile(group_season(period), Uniform(*p.group), LogUniform(*p.group_spread))
            if p.own and not whole:
                own = Profile(own_season(period), Uniform(*p.own), LogUniform(*p.own_spread))
                yield Maybe(own, p.own_chance) if p.own_chance < 1 else own

    def _shortest_season(self, period: float) -> Iterator[Block]:
        """All its harmonics if they are few. Otherwise a few, and slots for the rest."""
        p, dense = self.priors, period <= DENSE
        harmonics = int(period // 2) if dense else p.harmonics
        waves = Seasonal(
            period, self.size(p.season), self.size(p.drift), Uniform(*p.decay), harmonics
        )
        yield Maybe(waves, p.season_chance)
        if dense or not p.slots:
            yield Slots(period, 0, peaks=p.peaks)
            return
        days = self.known.days
        daily = self.kind == "hourly" and days and period == int(period) and period * days < 1.01
        index, count = ("time of day", 2 * int(period)) if daily else (period, None)
        slots = Slots(index, self.size(p.slots), self.size(p.slot_drift), p.peaks, count)
        yield Maybe(slots, p.slots_chance)

    def _calendar(self) -> Iterator[Block]:
        p, days = self.priors, self.known.days
        if days and self.kind == "daily":
            yield Slots("day of month", self.size(p.day_of_month), peaks=p.peaks)
            if len(self.periods) > 1:
                yield Slots("day of year", self.size(p.day_of_year), peaks=p.rare_peaks)
        if days and 28 <= days <= 31 and p.working_days:
            yield Maybe(Profile(WORKING_DAYS, 0.0, LogUniform(*p.working_days)), 0.5)

    def _regressors(self) -> Iterator[Block]:
        p, (days, effects, smooth, *_) = self.priors, self.known
        prior = self.normal(p.effect)
        plain = [name for name, effect in effects.items() if effect == Effect()]
        if plain and self.known.sparse:
            yield Regression(*plain, prior=Relative(Horseshoe(self.size(p.control).value)))
            smooth = ()
        elif plain:
            yield Regression(*plain, prior=prior, drift=self.size(p.effect_drift), pooled=True)
        yield from (e.block(name, prior, True) for name, e in effects.items() if name not in plain)
        if smooth:
            yield Bend(smooth, self.size(p.bend))
        if smooth and days and self.kind == "hourly":
            steps = tuple(round(hours / 24 / days, 2) for hours in DELAY_HOURS)
            yield Delay(smooth, steps, self.size(p.delay))
            if p.interaction:
                yield Interaction(smooth, round(1 / days, 6), self.size(p.interaction))

    def _holidays(self) -> Iterator[Block]:
        p, named = self.priors, self.known.named_holidays
        if not self.known.holidays:
            return
        yield Regression(*self.known.holidays, prior=self.normal(p.holiday), pooled=True)
        if days_off := self.kind in ("daily", "hourly"):
            yield Profile(
                HOLIDAY_LEVEL, Uniform(*p.day_off), LogUniform(*p.day_off_spread), USUAL_LEVEL
            )
        if named:
            yield Slots("holiday", self.size(p.named), peaks=p.peaks, size=named)
        if named and days_off:
            yield Slots(
                "holiday",
                self.size(p.named_day_off),
                size=named,
                times=(HOLIDAY_LEVEL, USUAL_LEVEL),
            )
