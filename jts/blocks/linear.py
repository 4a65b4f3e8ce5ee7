"""The linear-Gaussian blocks. ε is standard normal, and new at every step."""

import dataclasses
import math
import numbers
from collections.abc import Iterable

import equinox as eqx
import jax.numpy as jnp
import numpy as np

from jts.blocks import component
from jts.blocks.base import Block, Landscape, Parameter, Role, parameter, require_positive
from jts.blocks.component import Component, Wave
from jts.blocks.priors import LogUniform, Normal, Relative, Uniform
from jts.errors import InputError, require_count

DEFAULT_HARMONICS = 12
MAX_HARMONICS = 200
CYCLE_SIZE = LogUniform(0.3, 100.0)


class OpenLevel(Normal):
    """The default for a level: flat in a model's own sum, and this Normal inside another block."""


class Moving(Normal):
    """A level or slope that was given as a block. `loc` is its value at the step in hand."""


class Given(Moving):
    """A level, slope or coefficient that is the number `loc`, and so needs no state."""


class AnyPhase(Normal):
    """An amplitude that stands for those of both a cosine and a sine."""


OPEN_LEVEL = Relative(OpenLevel(0.0, 1.0))


def _times(shape: Component, factor: Normal) -> Component:
    """The fixed curve `shape`, times a level or slope."""
    if isinstance(factor, Moving):
        return component.seen(shape, factor.loc)
    covariance = factor.scale**2 * jnp.outer(shape.mean, shape.mean)
    return dataclasses.replace(shape, mean=factor.loc * shape.mean, covariance=covariance)


def _levelled(signal: Component, start: Normal) -> Component:
    level = 0 if isinstance(start, OpenLevel) else None
    return dataclasses.replace(signal, level=level, has_level=True)


def _autoregression(coefficient: Parameter, scale: Parameter) -> Component:
    stationary = jnp.where(abs(coefficient) < 1, scale**2 / (1 - coefficient**2), jnp.nan)
    return component.state(0.0, stationary, coefficient, scale**2)


def _waves(period: float, orders: Iterable[int]) -> tuple[Wave, ...]:
    # The sine of the fastest wave that whole steps can carry is always zero.
    return tuple(
        (j / period, sine)
        for j in orders
        for sine in (False, True)
        if not (sine and 2 * j == period)
    )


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
    noisy = True

    def lower(self) -> Component:
        return Component(noise=self.scale**2)


class Intercept(Block):
    """A constant. A model in which no block carries a level gets `Intercept()`."""

    value: Parameter = parameter(Role.CONSTANT, OPEN_LEVEL)
    label = "constant"

    def lower(self) -> Component:
        return _levelled(_times(component.state(1.0, 0.0), self.value), self.value)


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
        states_its_mean = loc.fixes_level and len(loc.loading) > 0
        return dataclasses.replace(signal, has_level=states_its_mean)


class MeanReverting(Block):
    """An `AR1` by other parameters: it has the sd `scale`, and forgets by 1/e in so many `steps`.

    >>> MeanReverting(steps=24)
    MeanReverting(steps=24)
    """

    loc: Parameter = parameter(Role.SIGNAL, 0.0)
    steps: Parameter = parameter(Role.RATIO, LogUniform(1.0, 100.0))
    scale: Parameter = parameter(Role.SCALE, Relative(LogUniform(0.03, 30.0)))
    label = "autocorrelation"

    def __check_init__(self) -> None:
        require_positive("MeanReverting's steps", self.steps)
        if isinstance(self.steps, numbers.Real) and not float(self.steps) > 0:
            raise InputError(f"MeanReverting's steps must be above 0, not {self.steps}.")

    def lower(self) -> Component:
        coefficient, variance = jnp.exp(-1 / self.steps), self.scale**2
        own = component.state(0.0, variance, coefficient, -jnp.expm1(-2 / self.steps) * variance)
        return component.driven(own, self.loc.lower())


class MA1(Block):
    """loc(t) + e(t) + coefficient·e(t−1), with e(t) = scale·ε."""

    loc: Parameter = parameter(Role.SIGNAL, 0.0)
    coefficient: Parameter = parameter(Role.RATIO, Uniform(-1.0, 1.0))
    scale: Parameter = parameter(Role.SCALE, Relative(LogUniform(0.03, 30.0)))
    label = "moving average"

    def lower(self) -> Component:
        errors = Component(
            transition=jnp.eye(2, k=-1),
            disturbance=jnp.diag(jnp.array([self.scale**2, 0.0])),
            loading=jnp.array([1.0, self.coefficient]),
            mean=jnp.zeros(2),
            covariance=self.scale**2 * jnp.eye(2),
        )
        loc = self.loc.lower()
        signal = component.add([errors, loc])
        return dataclasses.replace(signal, has_level=loc.has_level and len(loc.loading) > 0)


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
        one = component.state(1.0, 0.0)
        ramp = component.driven(component.state(0.0, 0.0), one)
        parts = [_times(one, self.intercept), _times(ramp, self.slope)]
        return _levelled(component.add(parts), self.intercept)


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
            hint = "" if isinstance(self.period, numbers.Real) else " Cycle can learn its period."
            raise InputError(f"A season must last 2 steps or more, not {self.period!r}.{hint}")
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
        waves = _waves(self.period, self.orders)
        frequency, is_sine = np.array(waves, dtype=float).T
        share = jnp.exp(-2 * self.decay * np.log(np.round(frequency * self.period)))
        share = share / jnp.sum(share * (1 - is_sine))
        drift = share * self.drift**2 / self.period
        return Component(amplitude=share * self.scale**2, drift=drift, waves=waves)


class DiscreteSeasonal(Block):
    """s[t mod period]: a fixed value for each place, independent but for their sum of zero."""

    period: int = eqx.field(static=True)
    scale: Parameter = parameter(Role.SCALE, Relative(LogUniform(0.1, 100.0)))

    def __check_init__(self) -> None:
        require_count("DiscreteSeasonal's period", self.period, 2 * MAX_HARMONICS, least=2)

    @property
    def label(self) -> str:
        return f"season of {self.period}"

    def lower(self) -> Component:
        # Independent values have the same power at every frequency.
        waves = _waves(self.period, range(1, self.period // 2 + 1))
        shares = np.array([2 - (frequency == 0.5) for frequency, _ in waves]) / self.period
        return Component(amplitude=shares * self.scale**2, drift=0 * shares, waves=waves)


class Cycle(Block):
    """amplitude·cos(phase + 2πt/period). The period is in steps, and learned unless it is given."""

    period: Parameter = parameter(Role.RATIO, LogUniform(2.5, 200.0), Landscape.RUGGED)
    amplitude: Parameter = parameter(Role.CONSTANT, Relative(Normal(0.0, CYCLE_SIZE)))
    phase: Parameter = parameter(Role.RATIO, Uniform(-math.pi, math.pi), Landscape.RUGGED)
    label = "cycle"

    def __check_init__(self) -> None:
        require_positive("Cycle's period", self.period)
        if isinstance(self.period, numbers.Real) and not self.period >= 2:  # type: ignore[operator]
            raise InputError(f"A cycle must last 2 steps or more, not {self.period}.")

    def default(self, field: dataclasses.Field) -> Parameter:
        if self.amplitude is None and self.phase is None:
            # Independent normal coefficients make the phase uniform, and are integrated out.
            both = {"amplitude": Relative(AnyPhase(0.0, CYCLE_SIZE)), "phase": 0.0}
            return both.get(field.name, super().default(field))
        return super().default(field)

    def lower(self) -> Component:
        angle = 2 * jnp.pi / self.period
        wave = component.rotation(angle, jnp.eye(2)[0], jnp.zeros((2, 2)))
        loading = jnp.array([jnp.cos(self.phase), -jnp.sin(self.phase)])
        signal = _times(dataclasses.replace(wave, loading=loading), self.amplitude)
        if isinstance(self.amplitude, AnyPhase):
            return dataclasses.replace(signal, covariance=self.amplitude.scale**2 * jnp.eye(2))
        return signal


class Maybe(Block):
    """`block` with prior probability `chance`, and otherwise nothing. The data weigh the two."""

    block: Block
    chance: float = 0.5
    lot: Parameter = parameter(Role.RATIO, Uniform(0.0, 1.0), Landscape.SWITCH)

    def __check_init__(self) -> None:
        if not isinstance(self.block, Block) or not 0.02 <= self.chance <= 0.98:
            # Rarer, and too few candidates would have it.
            raise InputError("Maybe takes a block, and a chance from 0.02 to 0.98.")

    @property
    def present(self) -> Parameter:
        return self.lot < self.chance

    def lower(self) -> Component:
        return component.scaled(self.block.lower(), jnp.where(self.present, 1.0, 0.0))
