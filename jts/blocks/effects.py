"""The effects of regressors and holidays."""

import dataclasses
import math
import numbers
from collections.abc import Sequence

import equinox as eqx
import jax.numpy as jnp

from jts.blocks.base import Block, Parameter, Role, parameter
from jts.blocks.component import Component
from jts.blocks.priors import LogUniform, Normal, Relative
from jts.blocks.transformed import Transformed
from jts.errors import InputError

# A coefficient that has a prior of the user's gets as good as none here.
FLAT, DRIFT = Relative(300.0), Relative(LogUniform(0.003, 0.5))


@dataclasses.dataclass(frozen=True)
class Effect:
    """What is known of one regressor's coefficient.

    Attributes:
        prior: A `Normal`, in the data's units for one unit of the regressor, at the series' mean.
        sign: 1 if it cannot be negative, and −1 if it cannot be positive.
        drift: Let it change with time.
    """

    prior: Normal | None = None
    sign: int = 0
    drift: bool = False

    def __post_init__(self) -> None:
        if self.sign not in (-1, 0, 1):
            raise InputError(f"sign must be 1, -1 or 0, not {self.sign!r}.")
        parts = vars(self.prior).values() if isinstance(self.prior, Normal) else [None]
        plain = all(isinstance(x, numbers.Real) and math.isfinite(x) for x in parts)
        if self.prior is not None and not (plain and self.prior.scale > 0):
            raise InputError(
                "An effect's prior is jts.blocks.Normal(mean, sd), with an sd above 0."
            )


class Coefficients(Block):
    """Of columns that the data supply. They are a model's last states, in the columns' order."""

    name: str = eqx.field(static=True)
    size: int = eqx.field(static=True, default=1)
    scale: Parameter = parameter(Role.SCALE, Relative(LogUniform(0.3, 30.0)))
    drift: Parameter = parameter(Role.SCALE, 0.0)

    @staticmethod
    def of(name: str, size: int, flat: bool, drifts: bool) -> "Coefficients":
        return Coefficients(name, size, FLAT if flat else None, DRIFT if drifts else None)

    @property
    def label(self) -> str:
        return self.name

    def lower(self) -> Component:
        amplitude, drift = (jnp.full(self.size, part**2) for part in (self.scale, self.drift))
        return Component(amplitude=amplitude, drift=drift)


def with_coefficients(model: Block, blocks: Sequence[Block]) -> Block:
    if blocks and isinstance(model, Transformed):
        return dataclasses.replace(model, model=with_coefficients(model.model, blocks))
    return sum(blocks, model)
