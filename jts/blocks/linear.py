"""The linear-Gaussian blocks. ε is standard normal, and new at every step."""

import dataclasses
import math
import numbers

import equinox as eqx
import jax.numpy as jnp
import numpy as np

from jts.blocks import component
from jts.blocks.base import Block, Parameter, Role, parameter
from jts.blocks.component import Component, Wave
from jts.blocks.priors import LogUniform, Normal, Relative, Uniform
from jts.errors import InputError

DEFAULT_HARMONICS = 12
MAX_HARMONICS = 200


class OpenLevel(Normal):
    """The default for a level: flat in a model's own sum, and this Normal inside another block."""


OPEN_LEVEL = Relative(OpenLevel(0.0, 1.0))


def _levelled(signal: Component, start: Normal) -> Component:
    level = 0 if isinstance(start, OpenLevel) else None
    return dataclasses.replace(signal, level=level, has_level=True)


def _autoregression(coefficient: Parameter, scale: Parameter) -> Component:
    stationary = jnp.where(abs(coefficient) < 1, scale**2 / (1 - coefficient**2), jnp.nan)
    return component.state(0.0, stationary, coefficient, scale**2)


def _require_stationary(where: str, coefficient: Parameter) -> None:
    if isinstance(coefficient, numbers.Real) and not abs(float(coefficient)) < 1:
        raise InputError(f"{where} must lie between -1 and 1. For 1, use RandomWalk.")


class Zero(Block):
    """No signal. It also says that the model's mean is zero, so no `Intercept` is implied."""

    label = "zero"

    def lower(self) -> Component:
        return Component(has_level=True)


class Noise(Block):
    """scale·ε. A model that has none gets `Noise()`, whose scale is the overall scale."""

    scale: Parameter = parameter(Role.SCALE, Relative(1.0))
    label = "noise"

    def lower(self) -> Component:
        return Component(noise=self.scale**2)


class Intercept(Block):
    """A constant. A model in which no block carries a level gets `Intercept()`."""

    value: Parameter = parameter(Role.CONSTANT, OPEN_LEVEL)
    label = "constant"

    def lower(self) -> Component:
        return _levelled(component.state(self.value.loc, self.value.scale**2), self.value)


class RandomWalk(Block):
    """z(t) = z(t−1) + loc(t) + scale·ε, from z(0) = initial.

    >>> RandomWalk(loc=RandomWalk(), scale=0.5) + Noise()
    RandomWalk(loc=RandomWalk(), scale=0.5) + Noise()
    """

    loc: Parameter = parameter(Role.SIGNAL, 0.0)
    scale: Parameter = parameter(Role.SCALE, Relative(LogUniform(0.003, 30.0)))
    initial: Parameter = parameter(Role.CONSTANT, OPEN_LEVEL)
    label = "moving level"

    def lower(self) -> Component:
        own = component.state(self.initial.loc, self.initial.scale**2, shock=self.scale**2)
        return _levelled(component.driven(own, self.loc.lower()), self.initial)


class AR1(Block):
    """z(t) = loc(t) + coefficient·z(t−1) + scale·ε, started as if loc(0) had always held."""

    loc: Parameter = parameter(Role.SIGNAL, 0.0)
    coefficient: Parameter = parameter(Role.RATIO, Uniform(-0.99, 0.99))
    scale: Parameter = parameter(Role.SCALE, Relative(LogUniform(0.03, 30.0)))
    label = "autocorrelation"

    def __check_init__(self) -> None:
        _require_stationary("AR1's coefficient", self.coefficient)

    def lower(self) -> Component:
        loc, own = self.loc.lower(), _autoregression(self.coefficient, self.scale)
        signal = component.driven(own, loc, start=1 / (1 - self.coefficient))
        states_its_mean = loc.has_level and loc.level is None and len(loc.loading) > 0
        return dataclasses.replace(signal, has_level=states_its_mean)


class DampedTrend(Block):
    """z(t) = z(t−1) + s(t), whose slope s(t) = damping·s(t−1) + scale·ε fades unless renewed."""

    damping: Parameter = parameter(Role.RATIO, Uniform(0.7, 0.99))
    scale: Parameter = parameter(Role.SCALE, Relative(LogUniform(0.003, 3.0)))
    initial: Parameter = parameter(Role.CONSTANT, OPEN_LEVEL)
    label = "damped trend"

    def __check_init__(self) -> None:
        _require_stationary("DampedTrend's damping", self.damping)

    def lower(self) -> Component:
        own = component.state(self.initial.loc, self.initial.scale**2)
        slope = _autoregression(self.damping, self.scale)
        return _levelled(component.driven(own, slope), self.initial)


class GlobalTrend(Block):
    """intercept + slope·t, where t counts steps from the series' first value."""

    intercept: Parameter = parameter(Role.CONSTANT, OPEN_LEVEL)
    slope: Parameter = parameter(Role.CONSTANT, Relative(Normal(0.0, LogUniform(0.003, 30.0))))
    label = "steady trend"

    def lower(self) -> Component:
        own = component.state(self.intercept.loc, self.intercept.scale**2)
        slope = component.state(self.slope.loc, self.slope.scale**2)
        return _levelled(component.driven(own, slope), self.intercept)


class Seasonal(Block):
    """A pattern that repeats every `period` steps, whole or not, made of drifting harmonics.

    `scale` is the pattern's standard deviation at the start, and `drift` that of its change over
    one period. Harmonic j has a share of both variances that is proportional to j^(−2·decay).
    `harmonics` is a count (12 by default, or all that the period holds) or the numbers themselves.

    >>> Seasonal(7) + Seasonal(365.25, harmonics=6)
    Seasonal(7) + Seasonal(365.25, harmonics=6)
    """

    period: float = eqx.field(static=True)
    scale: Parameter = parameter(Role.SCALE, Relative(LogUniform(0.1, 100.0)))
    drift: Parameter = parameter(Role.SCALE, Relative(LogUniform(0.01, 3.0)))
    decay: Parameter = parameter(Role.RATIO, Uniform(0.0, 1.5))
    harmonics: int | tuple[int, ...] | None = eqx.field(static=True, default=None)

    def __check_init__(self) -> None:
        if not isinstance(self.period, numbers.Real) or not 2 <= self.period < math.inf:
            raise InputError(f"A season must last 2 steps or more, not {self.period!r}.")
        most = int(self.period // 2)
        orders = self.orders if isinstance(self.harmonics, int | tuple | None) else ()
        if not 0 < len(orders) <= MAX_HARMONICS or any(j not in range(1, most + 1) for j in orders):
            raise InputError(
                f"harmonics must be a count, or a tuple of up to {MAX_HARMONICS} numbers, from 1 to"
                f" {most} for a period of {self.period:g}; not {self.harmonics!r}."
            )

    @property
    def label(self) -> str:
        return f"season of {round(self.period, 2):g}"

    @property
    def orders(self) -> range | tuple[int, ...]:
        if self.harmonics is None:
            return range(1, min(DEFAULT_HARMONICS, int(self.period // 2)) + 1)
        return self.harmonics if isinstance(self.harmonics, tuple) else range(1, self.harmonics + 1)

    def lower(self) -> Component:
        # The sine of the fastest wave that whole steps can carry is always zero.
        columns = [
            (j, sine) for j in self.orders for sine in (False, True)
            if not (sine and 2 * j == self.period)
        ]  # fmt: skip
        waves: tuple[Wave, ...] = tuple((j / self.period, sine) for j, sine in columns)
        order, is_sine = np.array(columns, dtype=float).T
        share = jnp.exp(-2 * self.decay * np.log(order))
        share = share / jnp.sum(share * (1 - is_sine))
        drift = share * self.drift**2 / self.period
        return Component(amplitude=share * self.scale**2, drift=drift, waves=waves)


class Maybe(Block):
    """`block` with prior probability `chance`, and otherwise nothing. The data weigh the two."""

    block: Block
    chance: float = 0.5
    lot: Parameter = parameter(Role.RATIO, Uniform(0.0, 1.0))

    def __check_init__(self) -> None:
        if not isinstance(self.block, Block) or not 0.02 <= self.chance <= 0.98:
            # Rarer, and too few candidates would have it.
            raise InputError("Maybe takes a block, and a chance from 0.02 to 0.98.")

    @property
    def present(self) -> Parameter:
        return self.lot < self.chance

    def lower(self) -> Component:
        return component.scaled(self.block.lower(), jnp.where(self.present, 1.0, 0.0))
