"""The effects of regressors, which the data supply by name."""

import abc
import dataclasses
import math
import numbers
from typing import Any, Literal

import equinox as eqx
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float

from jts.blocks.base import Block, Parameter, Role, Timeline, parameter
from jts.blocks.component import Column, Component
from jts.blocks.keyed import By, columns, spelled_by
from jts.blocks.linear import Given
from jts.blocks.nonlinear import KnownEffects
from jts.blocks.priors import LogUniform, Normal, Relative, Uniform, spelled
from jts.errors import InputError
from jts.kernels.precision import is_traced

DRIFT = Relative(LogUniform(0.003, 0.5))
# In sds from the regressor's usual value: about its quartiles.
KNOTS = (-0.7, 0.0, 0.7)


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
        _require_sign(self.sign)
        parts = vars(self.prior).values() if isinstance(self.prior, Normal) else [None]
        plain = all(isinstance(x, numbers.Real) and math.isfinite(x) for x in parts)
        if self.prior is not None and not (plain and self.prior.scale > 0):
            raise InputError(
                "An effect's prior is jts.blocks.Normal(mean, sd), with an sd above 0."
            )

    def block(self, name: str, usual: Parameter = None, pooled: bool = False) -> "Regression":
        """With the prior `usual` if it has none."""
        return Regression(
            name,
            prior=self.prior or usual,
            drift=DRIFT if self.drift else None,
            sign=self.sign,
            pooled=pooled and not self.prior,
            units="data" if self.prior else None,
        )


class Columns(Block):
    """A sum of columns of the design, each times a Gaussian coefficient."""

    filtered = True

    @property
    @abc.abstractmethod
    def columns(self) -> tuple[Column, ...]: ...

    @abc.abstractmethod
    def moments(self) -> tuple[Any, Any, Any]:
        """The coefficients' mean and sd, and the sd of their steps: one, or a tuple with each's."""

    def lower(self) -> Component:
        mean, sd, drift = _each(self.moments(), len(self.columns))
        table = jnp.stack([mean, sd**2, drift**2], axis=1)
        return Component(columns=self.columns, coefficients=table)

    def unrolled(self, timeline: Timeline) -> Block:
        return _Loaded(self.columns, tuple(map(timeline.column, self.columns)), *self.moments())


class Regression(Columns):
    """The named regressors, each times a coefficient.

    Any `prior` will do, `Horseshoe` and `SpikeAndSlab` too. One in numbers is for one unit of a
    regressor, and a `Relative` one for one of its sds.
    With `units="data"`, numbers are in the data's units at the series' mean, under any transform.
    `drift` is the sd of a coefficient's steps. `sign` keeps it above or below zero. With `pooled`,
    the bank draws each series' coefficients toward the table's, as shares of their levels.

    >>> Regression("price", "promo") + Regression("heat", prior=Normal(2, 1))
    Regression('price', 'promo') + Regression('heat', prior=Normal(2, 1))
    """

    names: tuple[str, ...] = eqx.field(static=True)
    prior: Parameter = parameter(Role.CONSTANT, Relative(Normal(0.0, LogUniform(0.3, 30.0))))
    drift: Parameter = parameter(Role.SCALE, 0.0)
    sign: int = eqx.field(static=True, default=0)
    pooled: bool = eqx.field(static=True, default=False)
    units: Literal["spread", "model", "data"] = eqx.field(static=True, default="spread")

    def __init__(
        self,
        *regressors: str,
        prior: Parameter = None,
        drift: Parameter = None,
        sign: int = 0,
        pooled: bool = False,
        units: Any = None,
        by: By | str | None = None,
        names: tuple[str, ...] = (),
    ) -> None:
        self.names, self.prior, self.drift = (*regressors, *names), prior, drift
        self.sign, self.pooled, self.by = sign, bool(pooled), columns(by)
        self.units = units or _units_of(prior)

    def __check_init__(self) -> None:
        _require_names("Regression", self.names)
        _require_sign(self.sign)
        if self.units not in ("spread", "model", "data"):
            raise InputError(f"units must be 'spread', 'model' or 'data', not {self.units!r}.")

    @property
    def label(self) -> str:
        return ", ".join(self.names)

    @property
    def coefficients(self) -> tuple[str, ...]:
        return self.names

    @property
    def columns(self) -> tuple[Column, ...]:
        return tuple(Column(n, self.units, None, self.sign, self.pooled) for n in self.names)

    def moments(self) -> tuple[Any, Any, Any]:
        return self.prior.loc, self.prior.scale, self.drift

    def unrolled(self, timeline: Timeline) -> Block:
        if not isinstance(self.prior, Given) or is_traced(self.drift) or np.any(self.drift):
            return super().unrolled(timeline)
        pairs = zip(self.prior.loc, map(timeline.column, self.columns), strict=True)
        return KnownEffects(sum(a * b for a, b in pairs), False, self.columns, self.prior.loc)

    def __repr__(self) -> str:
        usual = {"prior": None, "drift": None, "sign": 0, "pooled": False}
        words = [
            f"{name}={spelled(value)}"
            for name, default in (usual | {"units": _units_of(self.prior)}).items()
            if (value := getattr(self, name)) is not default and value != default
        ]
        words += [] if self.by is None else [spelled_by(self.by)]
        return f"Regression({', '.join([*map(repr, self.names), *words])})"


class _OfOne(Columns):
    name: str = eqx.field(static=True)

    def __check_init__(self) -> None:
        _require_names(type(self).__name__, (self.name,))

    @property
    def label(self) -> str:
        return self.name


class Offset(_OfOne):
    """The named regressor itself, such as the log of an exposure under `Poisson`."""

    factor: Parameter = parameter(Role.CONSTANT, 1.0)

    @property
    def columns(self) -> tuple[Column, ...]:
        return (Column(self.name, "model"),)

    def moments(self) -> tuple[Any, Any, Any]:
        return self.factor.loc, self.factor.scale, 0 * self.factor.scale


class _Shape(Columns):
    """Further columns for each of some regressors, whose coefficients have one sd."""

    names: tuple[str, ...] = eqx.field(
        static=True, converter=lambda names: (names,) if isinstance(names, str) else tuple(names)
    )
    scale: eqx.AbstractVar[Parameter]

    def __check_init__(self) -> None:
        _require_names(type(self).__name__, self.names)

    def moments(self) -> tuple[Any, Any, Any]:
        return 0 * self.scale, self.scale, 0 * self.scale


class Bend(_Shape):
    """Lets the effect of each named regressor change its slope near its quartiles.

    The hinges have no trend of their own, so a `Regression` beside it has the average slope.
    """

    scale: Parameter = parameter(Role.SCALE, Relative(LogUniform(0.03, 3.0)))
    label = "bends"

    @property
    def columns(self) -> tuple[Column, ...]:
        return tuple(Column(name, "bend", knot) for name in self.names for knot in KNOTS)


class Delay(_Shape):
    """Lets each named regressor's effect build up over about so many `steps`: a distributed lag.

    Each column is a fading mean less the regressor, and vanishes when a value lasts. So a
    `Regression` beside it has the lasting effect.
    """

    steps: tuple[float, ...] = eqx.field(static=True)  # type: ignore[misc]
    scale: Parameter = parameter(Role.SCALE, Relative(LogUniform(0.1, 10.0)))
    label = "delays"

    def __check_init__(self) -> None:
        listed = isinstance(self.steps, tuple) and 0 < len(self.steps) <= 16
        if not (listed and all(isinstance(n, numbers.Real) and n > 0 for n in self.steps)):
            raise InputError(
                f"Delay takes up to 16 steps above 0, as in (3, 12); not {self.steps}."
            )

    @property
    def columns(self) -> tuple[Column, ...]:
        return tuple(Column(name, "delay", steps) for name in self.names for steps in self.steps)


class Interaction(_Shape):
    """Lets the effect of each named regressor rise and fall over a season of `period` steps.

    It averages zero over the season, so a `Regression` beside it has the mean effect.
    """

    period: float = eqx.field(static=True)  # type: ignore[misc]
    scale: Parameter = parameter(Role.SCALE, Relative(LogUniform(0.1, 10.0)))
    label = "interactions"

    def __check_init__(self) -> None:
        if not (isinstance(self.period, numbers.Real) and 1 < self.period < math.inf):
            raise InputError(f"Interaction takes a period above 1 step, not {self.period}.")

    @property
    def columns(self) -> tuple[Column, ...]:
        waves = [(1 / self.period, sine) for sine in (False, True)]
        return tuple(Column(name, "interaction", wave) for name in self.names for wave in waves)


class Profile(_OfOne):
    """The series follows a regressor that holds factors of its usual level, such as 1.2.

    It does so by a share with the mean `weight` and the sd `spread`, under any transform. With
    `versus`, it follows the step from that regressor's factors to this one's.
    """

    weight: Parameter = parameter(Role.RATIO, 1.0)
    spread: Parameter = parameter(Role.RATIO, Uniform(0.05, 0.5))
    versus: str | None = eqx.field(static=True, default=None)

    @property
    def columns(self) -> tuple[Column, ...]:
        return (Column(self.name, "profile", self.versus),)

    def moments(self) -> tuple[Any, Any, Any]:
        return self.weight, self.spread, 0 * self.spread


class _Loaded(Block):
    """Coefficients as states, whose loadings change from step to step."""

    columns: tuple[Column, ...] = eqx.field(static=True)
    values: tuple[Float[Array, " steps"], ...]
    mean: Any
    sd: Any
    drift: Any

    def lower(self) -> Component:
        mean, sd, drift = _each((self.mean, self.sd, self.drift), len(self.values))
        moves = jnp.eye(len(mean)), jnp.diag(drift**2)
        return Component(*moves, jnp.stack(self.values), mean, jnp.diag(sd**2))


def _each(moments: tuple, count: int) -> list[Float[Array, " count"]]:
    return [jnp.broadcast_to(jnp.asarray(moment, float), (count,)) for moment in moments]


def _units_of(prior: Parameter) -> Any:
    return "spread" if prior is None or isinstance(prior, Relative) else "model"


def _require_names(block: str, names: tuple) -> None:
    if (
        not names
        or not all(isinstance(name, str) for name in names)
        or len(set(names)) < len(names)
    ):
        raise InputError(
            f'{block} takes the names of different regressors, as in {block}("price").'
        )


def _require_sign(sign: int) -> None:
    if sign not in (-1, 0, 1):
        raise InputError(f"sign must be 1, -1 or 0, not {sign!r}.")
