"""A model of the data's square root or logarithm."""

import equinox as eqx

from jts.blocks.base import Block
from jts.blocks.component import Component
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
