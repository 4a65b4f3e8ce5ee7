"""The sentences that lie one production of the grammar away from a given one."""

from collections.abc import Iterator, Sequence

from jts.blocks.arma import ARMA
from jts.blocks.base import Block, Sum, everything, terms
from jts.blocks.linear import AR1, MA1, Cycle, GlobalTrend, Intercept, RandomWalk, Seasonal
from jts.blocks.nonlinear import Changepoint
from jts.blocks.switching import Switching
from jts.blocks.transformed import Transformed

# A model's prior probability falls by this many nats with each block that it has.
BLOCK_COST = 2.0
START = Intercept()
SHIFT = Changepoint(Intercept(), Intercept())
REGIMES = Switching(Intercept(), Intercept())
TRENDS = (Intercept, GlobalTrend, RandomWalk)


def neighbours(model: Block, seasons: Sequence[float], positive: bool) -> Iterator[Block]:
    """S → Q + S, Q → C(S, S) and p → S, applied or undone once; the cheapest first."""
    inner = model.model if isinstance(model, Transformed) else model
    for parts in _changed([part for part in terms(inner) if part != START], seasons):
        parts = sorted(parts, key=lambda part: (not isinstance(part, TRENDS), repr(part)))
        changed = Sum(tuple(parts)) if len(parts) > 1 else (*parts, START)[0]
        yield changed if inner is model else Transformed(changed, ("log",))
    if positive:
        yield Transformed(model, ("log",)) if inner is model else inner


def log_prior(model: Block) -> float:
    """Up to a constant. Each block costs the same, and a constant is free."""
    free = (Sum, Intercept)
    drifts = sum(isinstance(getattr(block, "loc", None), Intercept) for block in everything(model))
    return -BLOCK_COST * (drifts + sum(not isinstance(block, free) for block in everything(model)))


def _changed(parts: list[Block], seasons: Sequence[float]) -> Iterator[list[Block]]:
    without = [(part, parts[:place] + parts[place + 1 :]) for place, part in enumerate(parts)]
    trending = any(isinstance(part, TRENDS) for part in parts)
    wandering = [AR1(), *[RandomWalk()] * (not trending)]
    yield from (others for _, others in without)
    for block in [*map(Seasonal, seasons), *[RandomWalk(), GlobalTrend()] * (not trending)]:
        if block not in parts:
            yield [*parts, block]
    for part, others in without:
        if isinstance(part, TRENDS):
            walks = [RandomWalk(loc) for loc in (None, Intercept(), RandomWalk(), AR1())]
            yield from ([*others, block] for block in (GlobalTrend(), *walks))
        if isinstance(part, AR1 | MA1 | RandomWalk) or part == SHIFT:
            swaps = [*wandering, SHIFT, *[MA1(), ARMA(2, 1)] * isinstance(part, AR1)]
            swaps += [REGIMES] * (not others)
            yield from ([*others, block] for block in swaps if block not in others)
    for block in (AR1(), SHIFT, Cycle(), MA1()):
        if block not in parts or block == SHIFT:
            yield [*parts, block]
    for part, others in without:
        if isinstance(part, GlobalTrend | AR1 | RandomWalk):
            yield [*others, Changepoint(part, part)]
