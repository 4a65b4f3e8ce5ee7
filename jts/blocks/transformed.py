"""Blocks that enclose a whole model, and say how its signal is seen."""

import equinox as eqx

from jts.blocks.base import Block
from jts.blocks.component import Component
from jts.blocks.observations import Counts
from jts.errors import InputError
from jts.kernels.transforms import POWERS


class Transformed(Block):
    """`model` describes the data under one of `transforms`: "none", "sqrt", "log", "log1p".

    Given several, each series weighs them by evidence. Numbers in `model` are in transformed units.
    Forecasts follow the inverse transform up to `knee` times the series' largest value, and its
    tangent beyond, which keeps their mean finite.

    >>> from jts.blocks import RandomWalk
    >>> Transformed(RandomWalk(), "log")
    Transformed(RandomWalk(), ('log',))
    """

    model: Block
    transforms: tuple[str, ...] = eqx.field(
        static=True, converter=lambda names: (names,) if isinstance(names, str) else tuple(names)
    )
    knee: float = eqx.field(static=True, default=10.0)

    def __check_init__(self) -> None:
        if self.by is not None or not isinstance(self.model, Block):
            raise InputError("Transformed encloses a model, whose blocks may have by=.")
        if "log1p" in self.transforms and len(self.transforms) > 1:
            raise InputError("log1p cannot be weighed beside other transforms. Use compare.")
        if not 1 <= self.knee <= 1e6:
            raise InputError(f"knee must lie between 1 and a million, not {self.knee}.")
        if not self.transforms or not set(self.transforms) <= set(POWERS):
            raise InputError(f"Choose transforms among {list(POWERS)}, not {self.transforms}.")

    def lower(self) -> Component:
        raise InputError("Transformed must enclose the whole model: Transformed(a + b, 'log').")


class Censored(Block):
    """`model` describes the data, but what it puts below zero is seen as zero: a Tobit model.

    It serves values that are often exactly zero. A few stray negative values, such as returns,
    count as zeros do. A series with more is not censored. Whole values get whole forecasts.
    """

    model: Block

    def __check_init__(self) -> None:
        if self.by is not None or not isinstance(self.model, Block):
            raise InputError("Censored encloses a model, as in Censored(RandomWalk()).")

    def lower(self) -> Component:
        raise InputError("Censored must enclose the whole model, and any Transformed.")


class Either(Block):
    """A series of small counts follows `counts` with the prior probability `chance`.

    Otherwise it follows `model`, as all others do. The two have the same states.
    """

    model: Block
    counts: Block
    chance: float = eqx.field(static=True, default=0.5)

    def __check_init__(self) -> None:
        blocks = isinstance(self.model, Block) and isinstance(self.counts, Counts)
        if self.by is not None or not blocks or not 0.02 <= self.chance <= 0.98:
            raise InputError(
                "Either takes a model, a Counts(model), and a chance from 0.02 to 0.98."
            )

    def lower(self) -> Component:
        raise InputError("Either must enclose the whole model.")
