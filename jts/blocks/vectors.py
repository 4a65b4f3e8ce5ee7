"""Blocks for series that are observed together: common factors, and mixed frequencies."""

import dataclasses
import functools
import operator
from typing import Any, Literal

import equinox as eqx
import numpy as np
from jaxtyping import Bool, Float

from jts.blocks.base import Block, Parameter, Role, Sum, Timeline, Units, parameter, terms
from jts.blocks.component import Component
from jts.blocks.keyed import By, columns
from jts.blocks.linear import Noise
from jts.blocks.nonlinear import Known
from jts.blocks.priors import Normal, Relative
from jts.errors import InputError, require_choice, require_count

MOST_RANK, LONGEST_PERIOD = 16, 31


class Factor(Block):
    """One hidden signal for all series, or for each group of `by`, times each series' `loading`.

    The signal has no units. Its first term has a scale of 1, and a walk starts at 0, unless they
    say otherwise.

    >>> from jts.blocks import AR1
    >>> Factor(AR1()) + Factor(AR1(), by="country")
    Factor(AR1()) + Factor(AR1(), by='country')
    """

    model: Block
    loading: Parameter = parameter(Role.CONSTANT, Relative(Normal(0.0, 1.0)))
    by: By | None = eqx.field(static=True, default=(), kw_only=True, converter=columns)
    label = "factor"
    draws_constants = True
    each_series = ("loading",)

    def __check_init__(self) -> None:
        if not isinstance(self.model, Block) or self.by is None:
            raise InputError("Factor takes a block, as in Factor(AR1()), and perhaps by= a key.")

    def inside(self, units: Units, bound: dict[str, Any]) -> Units:
        return Units(1.0, of_data=False)

    def identified(self) -> "Factor":
        """With numbers for what the loadings and the series' own levels could stand in for."""
        parts = []
        for number, term in enumerate(terms(self.model)):
            fixed = {"initial": 0.0} | ({} if number else {"scale": 1.0})
            left_out: dict = {n: value for n, value in fixed.items() if getattr(term, n, 0) is None}
            parts.append(dataclasses.replace(term, **left_out))
        return dataclasses.replace(self, model=Sum(tuple(parts)) if parts[1:] else parts[0])

    def lower(self) -> Component:
        raise InputError("A factor has no state space of one series.")


def CorrelatedNoise(rank: int = 1, by: Any = ()) -> Block:
    """White noise whose covariance over the series is a diagonal plus a matrix of that rank.

    >>> CorrelatedNoise()
    Factor(Noise()) + Noise()
    """
    require_count("rank", rank, MOST_RANK)
    return functools.reduce(operator.add, [*[Factor(Noise(), by=by)] * rank, Noise()])


class MixedFrequency(Block):
    """A series that has a value only every so many `steps` holds the sum or the mean of those.

    `dated` says whether such a value is at the "start" or the "end" of its period. By default it is
    the end, but for months that begin a calendar quarter, half or year.

    >>> MixedFrequency(3, how="mean")
    MixedFrequency(3, how='mean')
    """

    steps: int = eqx.field(static=True)
    how: Literal["sum", "mean"] = eqx.field(static=True, default="sum")
    dated: Literal["start", "end"] | None = eqx.field(static=True, default=None)
    label = "mixed frequencies"
    draws_constants = True

    def __check_init__(self) -> None:
        require_count("MixedFrequency's steps", self.steps, LONGEST_PERIOD, least=2)
        require_choice("how", self.how, ["sum", "mean"])
        require_choice("dated", self.dated or "end", ["start", "end"])

    def is_coarse(self, y: Float[Any, "*n steps"]) -> Bool[Any, "*n"]:
        """In NumPy or JAX."""
        xp = y.__array_namespace__()
        seen, places = ~xp.isnan(y), xp.broadcast_to(xp.arange(y.shape[-1]) % self.steps, y.shape)
        first = xp.argmax(seen, axis=-1, keepdims=True) % self.steps
        return xp.all(~seen | (places == first), axis=-1) & (xp.sum(seen, axis=-1) > 1)

    def weights(self, y: Float[Any, " steps"]) -> Float[Any, " lags"]:
        """Of the signal at a value's own step, and at each before it."""
        share = 1 / self.steps if self.how == "mean" else 1.0
        return y.__array_namespace__().where(self.is_coarse(y), share, np.eye(self.steps)[0])

    def unrolled(self, timeline: Timeline) -> Block:
        return Known(0.0, False)

    def lower(self) -> Component:
        return Component()
