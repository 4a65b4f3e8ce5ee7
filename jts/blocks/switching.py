"""Markov regimes over any blocks."""

import dataclasses
import numbers
from typing import Any

import equinox as eqx
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float

from jts.blocks import component
from jts.blocks.arma import ARMA
from jts.blocks.base import Block, Parameter, Role, Timeline, children, parameter, terms
from jts.blocks.component import Component
from jts.blocks.linear import AR1, MA1, DampedTrend, MeanReverting, RandomWalk
from jts.blocks.nonlinear import Known, Nonlinear, NonMarkov
from jts.blocks.observations import Observation
from jts.blocks.priors import Uniform, spelled
from jts.errors import InputError, require_count

MOST_REGIMES = 8
# Blocks whose state one regime can hand to the next.
CARRIED = RandomWalk | AR1 | MeanReverting | MA1 | DampedTrend | ARMA


class Switching(Block):
    """One of the `regimes` at each step, as a hidden Markov chain chooses.

    `stay` is the probability that a regime lasts another step: one for each, or one prior for all.
    With three or more, `leave` holds the shares that break up each one's remaining probability.
    Where all regimes have the same kinds of walks and autoregressions, those keep their state and
    their parameters switch. Any other block runs on by itself, and is seen in its regime.

    >>> from jts.blocks import Intercept
    >>> Switching(Intercept(), Intercept(), stay=(0.9, 0.75))
    Switching(Intercept(), Intercept(), stay=(0.9, 0.75))
    """

    regimes: tuple[Block, ...]
    stay: Parameter = parameter(Role.RATIO, Uniform(0.5, 1.0))
    leave: Parameter = parameter(Role.RATIO, Uniform(0.0, 1.0))
    label = "regimes"
    draws_constants = True

    def __init__(
        self,
        *blocks: Block,
        stay: Parameter = None,
        leave: Parameter = None,
        by: None = None,
        regimes: tuple[Block, ...] = (),
    ) -> None:
        self.regimes, self.stay, self.leave, self.by = (*blocks, *regimes), stay, leave, by
        if by is not None or not all(isinstance(each, Block) for each in self.regimes):
            raise InputError(
                "Switching takes a block for each regime: Switching(Intercept(), Intercept())."
                " It takes no by=, since each series has regimes of its own."
            )
        require_count("The number of regimes", len(self.regimes), MOST_REGIMES, least=2)
        for each in (
            x for own in (stay, leave) for x in (own if isinstance(own, tuple) else [own])
        ):
            if isinstance(each, numbers.Real) and not 0 <= float(each) <= 1:
                raise InputError(f"Switching's stay and leave are probabilities, and not {each}.")

    def length(self, field: dataclasses.Field) -> int | None:
        count = len(self.regimes)
        return count if field.name == "stay" else count * (count - 2)

    def from_prior(self, field: dataclasses.Field, draws: tuple) -> tuple:
        """Uniform shares become those that make all other regimes alike."""
        if field.name == "stay":
            return draws
        later = np.resize(np.arange(len(self.regimes) - 2, 0, -1), len(draws))
        return tuple(1 - (1 - draw) ** (1 / int(n)) for draw, n in zip(draws, later, strict=True))

    @property
    def noisy(self) -> bool:  # type: ignore[override]
        return all(any(term.noisy for term in terms(regime)) for regime in self.regimes)

    @property
    def positive(self) -> bool:  # type: ignore[override]
        return all(term.positive for regime in self.regimes for term in terms(regime))

    @property
    def carries(self) -> bool:
        """Whether the regimes hand states to each other."""
        kinds = {
            tuple((type(t), getattr(t, "p", 0), getattr(t, "q", 0)) for t in _carried(regime))
            for regime in self.regimes
        }
        return len(kinds) == 1 and kinds != {()}

    @property
    def transition(self) -> Float[Array, "regimes regimes"]:
        """From each row's regime to each column's."""
        rows, shares = [], iter(self.leave)
        for number, stay in enumerate(self.stay):
            left, row = 1 - stay, []
            for _ in self.regimes[2:]:
                row.append(left * next(shares))
                left = left - row[-1]
            row.append(left)
            rows.append([*row[:number], stay, *row[number:]])
        return jnp.array(rows)

    def unrolled(self, timeline: Timeline) -> Block:
        weights = timeline.regime(self)
        own: list = [[t for t in terms(regime) if _is_known(t)] for regime in self.regimes]
        value = sum(w * t.value for w, known in zip(weights, own, strict=True) for t in known if w)
        return _Regime(value, False, self.regimes, weights, self.carries)

    def lower(self) -> Component:
        raise InputError("Switching has no state space that is the same at every step.")

    def __repr__(self) -> str:
        given = {
            name: value for name in ("stay", "leave") if (value := vars(self)[name]) is not None
        }
        words = [*map(repr, self.regimes), *(f"{n}={spelled(v)}" for n, v in given.items())]
        return f"Switching({', '.join(words)})"


class _Regime(Known):
    """`Switching` in one regime. It has the same states in all, and `value` is what needs none."""

    regimes: tuple[Block, ...]
    weights: tuple[float, ...] = eqx.field(static=True)
    carries: bool = eqx.field(static=True)

    def lower(self) -> Component:
        parts, carried, levelled = [super().lower()], [], False
        for regime, weight in zip(self.regimes, self.weights, strict=True):
            carried.append([t.lower() for t in _carried(regime)] if self.carries else [])
            for term in terms(regime):
                levelled |= (own := term.lower()).has_level
                if _is_known(term) or (self.carries and isinstance(term, CARRIED)):
                    continue
                stateless = not (len(own.loading) or own.waves)
                parts.append((component.scaled if stateless else component.seen)(own, weight))
        if len({tuple(len(each.loading) for each in own) for own in carried}) > 1:
            raise InputError(
                "Give the walks and autoregressions of all regimes the same kind of loc."
            )
        whole = component.add([*parts, *carried[int(np.argmax(self.weights))]])
        return dataclasses.replace(whole, has_level=levelled)


def require_summable(block: Block, drawn: bool = False, lagging: bool = False) -> None:
    """A path that is drawn must follow from the regime at that step, and not from earlier ones."""
    if isinstance(block, Switching) and (lagging or (drawn and block.carries)):
        raise InputError(
            f"{block} would pass its past on within a path that is drawn (under counts, exp or by=,"
            " or as a parameter), so its regimes cannot be summed out. Move it up to that sum."
        )
    drawn |= isinstance(block, Observation | Nonlinear) or block.by is not None
    roles: dict[int, Any] = {
        id(getattr(block, field.name)): field.metadata.get("role")
        for field in dataclasses.fields(block)
    }
    for child in children(block):
        role = roles.get(id(child))
        passes = isinstance(block, NonMarkov) or (drawn and role and isinstance(block, CARRIED))
        require_summable(child, drawn or role not in (None, Role.SIGNAL), lagging or bool(passes))


def _is_known(term: Block) -> bool:
    return isinstance(term, Known) and not isinstance(term, _Regime)


def _carried(regime: Block) -> list[Block]:
    return [term for term in terms(regime) if isinstance(term, CARRIED)]
