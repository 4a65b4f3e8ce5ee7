"""Autoregressive moving averages, which are stationary by construction."""

import dataclasses
import numbers
from typing import Any

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float

from jts.blocks.base import Block, Parameter, Role, parameter
from jts.blocks.component import Component
from jts.blocks.priors import LogUniform, Relative, Uniform
from jts.errors import InputError, require_count

MOST_LAGS = 24
# The stationary covariance is a sum over 2 to this power of steps.
DOUBLINGS = 30


class ARMA(Block):
    """z(t) = Σ ar[i]·z(t−i) + e(t) + Σ ma[j]·e(t−j), with e(t) = scale·ε. No `Noise` is implied.

    `ar` and `ma` are tuples of p and q coefficients. Or each is one prior, for all of its partial
    autocorrelations, which keeps the process stationary and invertible (Monahan, 1984).

    >>> ARMA(2, 1, ar=(0.5, -0.2))
    ARMA(2, 1, ar=(0.5, -0.2))
    """

    p: int = eqx.field(static=True)
    q: int = eqx.field(static=True)
    ar: Parameter = parameter(Role.RATIO, Uniform(-0.99, 0.99))
    ma: Parameter = parameter(Role.RATIO, Uniform(-0.99, 0.99))
    scale: Parameter = parameter(Role.SCALE, Relative(LogUniform(0.03, 30.0)))
    label = "autocorrelation"
    noisy = True

    def __check_init__(self) -> None:
        require_count("ARMA's p", self.p, MOST_LAGS, least=0)
        require_count("ARMA's q", self.q, MOST_LAGS, least=0)
        for name, value, order in (("ar", self.ar, self.p), ("ma", self.ma, self.q)):
            if isinstance(value, numbers.Real) and order != 1:
                raise InputError(
                    f"ARMA's {name} takes {order} coefficients in a tuple, or a prior."
                )
        given = self.ar if isinstance(self.ar, tuple) else (self.ar,)
        if all(isinstance(each, int | float) for each in given) and (
            abs(np.roots([1, *np.negative(given)])).max(initial=0) >= 1
        ):
            raise InputError(
                f"ar={self.ar} is not stationary. For a unit root, write RandomWalk(loc=ARMA(...))."
            )

    def length(self, field: dataclasses.Field) -> int | None:
        return {"ar": self.p, "ma": self.q}.get(field.name)

    def from_prior(self, field: dataclasses.Field, draws: tuple) -> tuple:
        """By the Durbin-Levinson recursion."""
        sign, found = 1 if field.name == "ar" else -1, list[Any]()
        for partial in draws:
            pairs = zip(found, found[::-1], strict=True)
            found = [*(own - sign * partial * mirrored for own, mirrored in pairs), partial]
        return tuple(found)

    def lower(self) -> Component:
        """The state holds past values and then past errors, so a regime may change any lag."""
        lags = max(self.p, 1)
        size = lags + self.q
        first, error = np.eye(size)[0], 1.0 * (np.arange(size) == lags)
        row = jnp.array([*(self.ar or (0.0,)), *self.ma])
        transition = jnp.outer(first, row) + np.eye(size, k=-1) * (1 - error)[:, None]
        disturbance = self.scale**2 * jnp.outer(first + error, first + error)
        covariance = _stationary(transition, disturbance)
        return Component(transition, disturbance, jnp.eye(size)[0], jnp.zeros(size), covariance)


def _stationary(transition: Float[Array, "d d"], disturbance: Array) -> Float[Array, "d d"]:
    """By doubling, which needs no LAPACK. It is NaN where there is none."""

    def double(_: int, state: tuple[Array, Array]) -> tuple[Array, Array]:
        power, total = state
        return power @ power, total + power @ total @ power.T

    power, total = jax.lax.fori_loop(0, DOUBLINGS, double, (transition, disturbance))
    return jnp.where(abs(power).max() < 1e-6, (total + total.T) / 2, jnp.nan)
