"""Regimes that are written alike are put in the order of one of their parameters.

Otherwise the posterior would have a mode for each way to number them. The order changes nothing
else, so any parameter will do. It is best one in which the regimes clearly differ.
"""

import dataclasses
from collections.abc import Callable
from typing import Any

import jax.numpy as jnp
from jax.scipy.special import ndtri

from jts.blocks.priors import from_scores
from jts.kernels.precision import eagerly

EDGE = 1e-7


@dataclasses.dataclass
class Ordering:
    """Of `count` regimes, which are bound one after another."""

    count: int
    lead: Any  # the position, among a regime's free parameters, of the one that orders them
    quantiles: list[list] = dataclasses.field(default_factory=list)  # of each regime's so far
    common: list = dataclasses.field(default_factory=list)
    used: int = 0  # of those, by the regime in hand

    def next_regime(self) -> None:
        self.quantiles.append([])
        self.used = 0

    def value(self, prior: Any, lot: Any) -> Any:
        """The leading one is the least of the draws that are left, which lie above the last."""
        *earlier, own = self.quantiles
        if isinstance(lot, float):  # a survey, for which nothing need be compiled
            own.append(lot)
            return lot
        last, lot = earlier[-1][len(own)] if earlier else 0.0, jnp.clip(lot, EDGE, 1 - EDGE)
        least = 1 - (1 - last) * (1 - lot) ** (1 / (self.count - len(earlier)))
        own.append(jnp.where(self.lead == len(own), least, lot).clip(EDGE, 1 - EDGE))
        with eagerly():
            quantile = from_scores(prior)
        return quantile(ndtri(own[-1]))

    def shared(self, draw: Callable[[], Any]) -> Any:
        """A prior's own scale is one for all, or its draws would not keep their order."""
        self.common += [draw()] if len(self.quantiles) == 1 else []
        self.used += 1
        return self.common[self.used - 1]

    def gaps(self) -> Any:
        """For each parameter, how near two regimes come, in its prior's sds."""
        return jnp.diff(jnp.sort(ndtri(jnp.array(self.quantiles)), axis=0), axis=0).min(axis=0)
