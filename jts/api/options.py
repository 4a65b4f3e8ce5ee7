"""All that a fit is told besides its series, and the model and method that follow from it."""

import dataclasses
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from jaxtyping import PRNGKeyArray

from jts.api.inputs import Inputs
from jts.api.status import LARGEST
from jts.blocks.automatic import automatic
from jts.blocks.base import Block, everything
from jts.blocks.observations import Observation
from jts.blocks.paces import Pace, pace
from jts.blocks.regression import Columns, Effect, Regression
from jts.blocks.robust import Slots
from jts.blocks.transformed import Censored, Either, Transformed
from jts.data.timeseries import TimeSeries
from jts.errors import InputError
from jts.hierarchy.aggregation import Ended
from jts.hierarchy.nodes import Hierarchy
from jts.inference import methods
from jts.inference.methods import Method
from jts.inference.settings import Bank
from jts.inference.space import Space
from jts.reporting import listing, log

# A season of the calendar is modelled once the longest series covers it this many times.
# A year of days or weeks shows its shape sooner.
FEWEST_CYCLES, FEWEST_YEARS = 1.5, 1.1
# Past this many columns, a model that is given holds its named holidays in slots.
MOST_HOLIDAY_COLUMNS = 64
_SHARED = Bank(
    candidates=128, refine=False, pooling=40.0, generations=2, agreement=0.5, foresight=0.95
)
BANKS: dict[Pace, Bank] = {
    "monthly": dataclasses.replace(
        _SHARED, trust=200.0, memory=40.0, leads=(2, 5, 11), foresight=0.25, agreement=0.0
    ),
    "weekly": dataclasses.replace(
        _SHARED, trust=40.0, memory=200.0, leads=(3, 7, 15), generations=4
    ),
    "daily": dataclasses.replace(
        _SHARED, trust=40.0, memory=400.0, leads=(3, 10, 31), generations=4
    ),
    "hourly": dataclasses.replace(
        _SHARED, trust=30.0, memory=1500.0, leads=(5, 25, 121), agreement=0.2, generations=4
    ),
}


class Setup(NamedTuple):
    """What is fitted, and how."""

    model: Block
    method: Method
    allow_negative: (
        bool | None
    )  # False keeps series that were never negative so, whatever the model
    key: PRNGKeyArray
    hosts: bool = False  # all hosts have these series, and divide the work

    @property
    def space(self) -> Space:
        return Space.of(self.model)


@dataclasses.dataclass(frozen=True, eq=False)
class Options:
    """As `jts.fit` takes them. None leaves a choice to be made anew at each update."""

    key: PRNGKeyArray
    model: Block | None = None
    season: tuple[float, ...] | None = None
    method: Method | None = None
    allow_negative: bool | None = None
    inputs: Inputs = dataclasses.field(default_factory=Inputs)
    hierarchy: Hierarchy | None = None
    reconcile: str | None = None
    ended: Ended = None

    def setup(self, series: TimeSeries, sparse: bool = False) -> Setup:
        """`sparse` is as in `Known`."""
        if self.model is not None:
            model = with_inputs(self.model, self.inputs)
            return Setup(
                model, methods.chosen(self.method, Space.of(model)), self.allow_negative, self.key
            )
        periods, known = seasons_of(series, self.season), self.inputs.known(series)
        known = known._replace(company=known.company or bool(self.hierarchy), sparse=sparse)
        method = self.method or automatic_bank(pace(periods, known.days), periods)
        return Setup(
            automatic(periods, not self.allow_negative, known),
            method,
            self.allow_negative,
            self.key,
        )


def automatic_bank(kind: Pace, periods: Sequence[float] = ()) -> Bank:
    """Real series are not drawn from the automatic model, so their evidence is tempered."""
    bank = BANKS[kind]
    if kind == "hourly" and periods and min(periods) > 24:
        factor = (min(periods) / 24) ** 0.5
        return dataclasses.replace(bank, leads=tuple(int(lead * factor) | 1 for lead in bank.leads))
    return bank


def seasons_of(series: TimeSeries, season: Sequence[float] | None) -> tuple[float, ...]:
    """The periods given, or else those of the calendar that the series are long enough to show."""
    if season is not None:
        return tuple(season)
    values = series.rows.values
    known = ~np.isnan(values) & (np.fmax.reduce(abs(values), axis=1, keepdims=True) < LARGEST)
    spans = known.shape[1] - np.argmax(known[:, ::-1], axis=1) - np.argmax(known, axis=1)
    longest = spans.max(initial=0, where=known.any(axis=1))
    return tuple(
        p
        for p in series.calendar.seasons
        if longest >= (FEWEST_YEARS if p % 1 else FEWEST_CYCLES) * p
    )


def checked_season(season: float | Sequence[float] | None) -> tuple[float, ...] | None:
    if season is not None and np.asarray(season).dtype.kind not in "iuf":
        raise InputError(f"season takes periods in steps, or () for none; not {season!r}.")
    return None if season is None else tuple(np.atleast_1d(season).tolist())


def report_seasons(periods: tuple[float, ...]) -> None:
    log.info("Seasons: %s.", listing(f"{round(period, 2):g}" for period in periods) or "none")


def with_inputs(model: Block, inputs: Inputs, rivals: Sequence[Block] = ()) -> Block:
    """With terms for the regressors and holidays that neither it nor its `rivals` name."""
    blocks = [block for each in (model, *rivals) for block in everything(each)]
    used = {
        column.name for block in blocks if isinstance(block, Columns) for column in block.columns
    }
    effects = dict(zip(inputs.names, inputs.effects, strict=True))
    added: list[Block] = [
        effect.block(name) for name, effect in effects.items() if name not in used
    ]
    if twice := [
        name
        for name in used
        if effects.get(name, Effect()) != Effect() and not _states(blocks, name, effects[name])
    ]:
        raise InputError(f"The model has {listing(twice)} already. Say there what effects= would.")
    general, named = inputs.holiday_columns
    if (
        general
        and not used & {*general, *named}
        and not any(isinstance(b, Slots) and b.index == "holiday" for b in blocks)
    ):
        many = len(named) > MOST_HOLIDAY_COLUMNS
        added.append(Regression(*general, *(() if many else named)))
        added += [Slots("holiday", size=len(named))] if many else []
    return _extended(model, added) if added else model


def _states(blocks: list[Block], name: str, effect: Effect) -> bool:
    """Whether the model says of a regressor what `effect` does, as a fit's own model will."""
    own = (block for block in blocks if isinstance(block, Regression) and name in block.names)
    return any(
        b.sign == effect.sign and (not effect.prior or repr(b.prior) == repr(effect.prior))
        for b in own
    )


def _extended(model: Block, added: list[Block]) -> Block:
    if isinstance(model, Either):
        model = dataclasses.replace(model, counts=_extended(model.counts, added))
    if isinstance(model, Either | Censored | Transformed | Observation):
        return dataclasses.replace(model, model=_extended(model.model, added))
    return sum(added, model)
