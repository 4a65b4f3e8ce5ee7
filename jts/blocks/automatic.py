"""The automatic model, written in the public blocks. docs/automatic-model.md explains it."""

from collections.abc import Mapping, Sequence
from typing import Any, Literal, NamedTuple

from jts.blocks.base import Block, Sum
from jts.blocks.linear import AR1, Intercept, Maybe, MeanReverting, RandomWalk, Seasonal
from jts.blocks.nonlinear import StudentT
from jts.blocks.observations import Counts
from jts.blocks.priors import LogUniform, Normal, Relative, Uniform
from jts.blocks.regression import Bend, Delay, Effect, Profile, Regression
from jts.blocks.robust import Shifts, Slots, Spikes, Volatility
from jts.blocks.transformed import Censored, Either, Transformed

Pace = Literal["monthly", "weekly", "daily", "hourly"]
# Growth that is exponential under the log turns linear past its record.
KNEE = 1.0
DENSE = 13
HOLIDAY_LEVEL, USUAL_LEVEL = "level on a day off", "level on that day"


class Known(NamedTuple):
    """What a table offers besides its values."""

    days: float | None = None  # the length of a step, if the times are dates
    effects: Mapping[str, Effect] = {}  # for each regressor
    smooth: tuple[str, ...] = ()  # the regressors that take many values
    holidays: tuple[str, ...] = ()  # the columns that count any holiday, and the days around one
    named_holidays: int = 0  # slots
    company: bool = False  # there are other series, to lend their seasons


def group_season(period: float) -> str:
    return f"group's season of {round(period, 2):g}"


def own_season(period: float) -> str:
    return f"own season of {round(period, 2):g}"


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


P = dict(
    monthly=dict(
        level=(0.025, 0.7),
        damped=(0.004, 0.14),
        p_damped=0.5,
        damping=(0.45, 0.95),
        slope=(0.02, 0.4),
        p_slope=0.8,
        slope_walk=(0.0003, 0.006),
        fast=(0.1, 2.0),
        fast_steps=(0.8, 30),
        p_fast=0.5,
        slow=None,
        season=(0.08, 6.0),
        drift=(0.04, 0.4),
        decay=(0, 1.8),
        p_season=0.8,
        noise=(0.02, 1.0),
        vol=(12, 100),
    ),
    weekly=dict(
        level=(0.003, 0.3),
        damped=(0.01, 0.17),
        p_damped=0.2,
        damping=(0.6, 0.97),
        slope=(0.002, 0.05),
        p_slope=0.3,
        slope_walk=None,
        fast=(0.17, 1.7),
        fast_steps=(0.5, 8),
        p_fast=0.98,
        slow=(0.1, 2.2),
        slow_steps=(4, 100),
        season=(0.1, 3.0),
        drift=(0.02, 0.4),
        decay=(0.3, 1.3),
        p_season=0.7,
        noise=(0.1, 1.0),
        vol=(15, 200),
        slots=(0.14, 5),
        slot_drift=(0.01, 0.3),
        p_slots=0.8,
    ),
    daily=dict(
        level=(0.003, 0.3),
        damped=(0.005, 0.1),
        p_damped=0.2,
        damping=(0.6, 0.97),
        slope=(0.0005, 0.01),
        p_slope=0.3,
        slope_walk=None,
        fast=(0.17, 1.7),
        fast_steps=(0.5, 8),
        p_fast=0.98,
        slow=(0.1, 2.2),
        slow_steps=(4, 100),
        season=(0.2, 6.0),
        drift=(0.01, 0.25),
        decay=(0, 1.0),
        p_season=0.9,
        noise=(0.1, 1.0),
        vol=(20, 300),
    ),
    hourly=dict(
        level=(0.0006, 0.06),
        damped=None,
        slope=None,
        fast=(0.17, 1.7),
        fast_steps=(3, 50),
        p_fast=0.98,
        slow=(0.1, 2.2),
        slow_steps=(50, 1300),
        season=(1, 4.0),
        drift=(0.02, 0.4),
        decay=(0, 1.0),
        p_season=0.9,
        noise=(0.05, 1.0),
        vol=(30, 1000),
        slots=(0.14, 4.5),
        slot_drift=(0.01, 0.3),
        p_slots=0.9,
    ),
)
G = dict(
    df=(4, 40),
    shifts=(1e-7, 1e-3),
    passing_shifts=(1e-7, 3e-3),
    spikes=(1e-4, 1e-2),
    peaks=0.03,
    peaks2=0.003,
    harm=3,
    week=(0.045, 1.0),
    p_week=0.7,
    week_drift=(0.005, 0.1),
    year=(0.1, 2.5),
    p_year=0.65,
    year_drift=(0.01, 0.3),
    yslots=(0.1, 2.2),
    p_yslots=0.5,
    yharm=3,
    dom=(0.045, 0.4),
    p_dom=0.7,
    doy=(0.03, 0.5),
    p_doy=0.3,
    reg=(0.3, 3),
    reg_drift=(0.0003, 0.03),
    bend=(0.05, 1),
    delay=(0.1, 1.5),
    hol=(0.3, 3),
    named=(0.1, 3),
    restw=(0.2, 1.0),
    rests=(0.1, 0.5),
    named_rest=(0.3, 10),
    gw=(0.0, 1.0),
    gs=(0.05, 0.5),
    own=0,
    group=1,
    ow=(0, 0.6),
    os=(0.05, 0.4),
    cu=0.3,
    disp=(0.003, 0.5),
    p_counts=0.6,
    usevol=1,
)


def automatic(
    seasons: Sequence[float] = (), transforms: bool = True, known: Known = Known()
) -> Block:
    """A level that moves and shifts, with trends, autocorrelation, `seasons` and heavy-tailed noise.

    With `transforms`, series that are never negative stay so. They weigh their square root and log
    too, and small counts a model of counts.
    """
    periods = sorted(set(seasons))
    for period in periods:
        Seasonal(period)  # refuses an impossible period
    kind = pace(periods, known.days)
    c = {**G, **P[kind]}

    def signal(unit: float | None) -> Block:
        def size(name: str) -> Any:
            low, high = c[name]
            return Relative(
                LogUniform(*(float(f"{(unit or 0.03) / 0.03 * x:.3g}") for x in (low, high)))
            )

        def normal(name: str) -> Any:
            return Relative(Normal(0.0, size(name).value))

        def maybe(block: Block, name: str) -> Block:
            return Maybe(block, 0.5, Uniform(0.0, 0.5 / c[f"p_{name}"]))

        slope = [Shifts(LogUniform(*c["shifts"]))]
        if c["damped"]:
            slope.append(
                maybe(AR1(coefficient=Uniform(*c["damping"]), scale=size("damped")), "damped")
            )
        if c["slope"]:
            lasting = (
                RandomWalk(scale=size("slope_walk"), initial=normal("slope"))
                if c["slope_walk"]
                else Intercept(normal("slope"))
            )
            slope.append(maybe(lasting, "slope"))
        parts = [RandomWalk(_sum(slope), size("level"))]
        passing = Shifts(LogUniform(*c["passing_shifts"]))
        parts.append(
            maybe(
                MeanReverting(
                    None if c["slow"] else passing, LogUniform(*c["fast_steps"]), size("fast")
                ),
                "fast",
            )
        )
        if c["slow"]:
            parts.append(MeanReverting(passing, LogUniform(*c["slow_steps"]), size("slow")))
        for number, period in enumerate(periods):
            whole = period == int(period)
            if number == 0:
                harmonics = int(period // 2) if period <= DENSE else c["harm"]
                parts.append(
                    maybe(
                        Seasonal(
                            period, size("season"), size("drift"), Uniform(*c["decay"]), harmonics
                        ),
                        "season",
                    )
                )
                if period <= DENSE or "slots" not in c:
                    parts.append(Slots(period, 0, peaks=c["peaks"]))
                else:
                    index, count = (
                        ("time of day", 2 * period)
                        if known.days and kind == "hourly" and whole and period * known.days < 1.01
                        else (period, None)
                    )
                    parts.append(
                        maybe(
                            Slots(index, size("slots"), size("slot_drift"), c["peaks"], count),
                            "slots",
                        )
                    )
            elif whole and period % periods[0] == 0:
                parts.append(
                    maybe(Slots(period, size("week"), size("week_drift"), c["peaks2"]), "week")
                )
            elif kind != "hourly" or c.get("hyear", 1):
                parts.append(
                    maybe(
                        Seasonal(
                            period,
                            size("year"),
                            size("year_drift"),
                            1.0,
                            min(c["yharm"], int(period // 2)),
                        ),
                        "year",
                    )
                )
                if kind == "daily":
                    parts.append(maybe(Slots(period, size("yslots"), size=53), "yslots"))
            if kind != "hourly" or whole:
                if known.company and c["group"]:
                    parts.append(
                        Profile(group_season(period), Uniform(*c["gw"]), LogUniform(*c["gs"]))
                    )
                if c["own"] and not whole:
                    parts.append(
                        Profile(own_season(period), Uniform(*c["ow"]), LogUniform(*c["os"]))
                    )
        if kind == "daily" and known.days:
            on = lambda name: Relative(LogUniform(*c[name])) if unit is None else size(name)
            parts.append(Slots("day of month", size("dom"), peaks=c["peaks"]))
            if len(periods) > 1:
                parts.append(Slots("day of year", size("doy"), peaks=c["peaks2"]))
        plain = [name for name, effect in known.effects.items() if effect == Effect()]
        if plain:
            parts.append(
                Regression(*plain, prior=normal("reg"), drift=size("reg_drift"), pooled=True)
            )
        parts += [
            e.block(n, normal("reg"), True) for n, e in known.effects.items() if n not in plain
        ]
        if known.smooth:
            parts.append(Bend(known.smooth, size("bend")))
            if kind == "hourly" and known.days:
                parts.append(
                    Delay(
                        known.smooth,
                        tuple(round(h / 24 / known.days, 2) for h in c.get("delays", (3, 12, 48))),
                        size("delay"),
                    )
                )
        if known.holidays:
            parts.append(Regression(*known.holidays, prior=normal("hol"), pooled=True))
            rests = kind in ("daily", "hourly")
            if rests:
                parts.append(
                    Profile(
                        HOLIDAY_LEVEL, Uniform(*c["restw"]), LogUniform(*c["rests"]), USUAL_LEVEL
                    )
                )
            if known.named_holidays:
                parts.append(
                    Slots("holiday", size("named"), peaks=c["peaks"], size=known.named_holidays)
                )
                if rests:
                    parts.append(
                        Slots(
                            "holiday",
                            size("named_rest"),
                            size=known.named_holidays,
                            times=(HOLIDAY_LEVEL, USUAL_LEVEL),
                        )
                    )
        parts.append(Spikes(LogUniform(*c["spikes"])))
        if unit is None:
            parts.append(StudentT(LogUniform(*c["df"]), size("noise")))
            if c["usevol"]:
                parts.append(Volatility(LogUniform(*c["vol"])))
        return _sum(parts)

    if not transforms:
        return signal(None)
    continuous = Censored(Transformed(signal(None), ("none", "sqrt", "log"), KNEE))
    return Either(continuous, Counts(signal(c["cu"]), LogUniform(*c["disp"])), c["p_counts"])


def _sum(parts: list[Block]) -> Block:
    return parts[0] if len(parts) == 1 else Sum(tuple(parts))
