"""Observations that are counts, or yes and no. Each encloses a whole model."""

import abc
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax.scipy.special import betaln, gammaln
from jaxtyping import Array, Float, PRNGKeyArray

from jts.blocks.base import Block, Parameter, Role, Timeline, Units, parameter, require_positive
from jts.blocks.component import Component
from jts.blocks.nonlinear import LOG_SPREAD, Known, bounded_exp
from jts.blocks.priors import LogUniform, Uniform
from jts.errors import InputError
from jts.kernels import families

# A rate is guessed from this many neighbours, and a count is its own best guess from here up.
NEIGHBOURS, TELLING_COUNT = 15, 10.0


class Observation(Block):
    """The distribution of each value, given the signal of `model`. No `Noise` is implied."""

    model: Any

    def __check_init__(self) -> None:
        if self.by is not None or not isinstance(self.model, Block | jax.Array):
            name = type(self).__name__
            raise InputError(f"{name} encloses a model, as in {name}(RandomWalk()).")

    def lower(self) -> Component:
        name = type(self).__name__
        raise InputError(f"{name} must enclose the whole model: {name}(a + b).")

    def inside(self, units: Units, bound: dict[str, Any]) -> Units:
        log = jnp.log if isinstance(units.size, jax.Array) else np.log
        return Units.around(log(units.size), LOG_SPREAD)

    def allows(self, values: np.ndarray) -> np.ndarray:
        return (values >= 0) & (values == np.round(values))

    def mean(self, signal: Array) -> Array:
        return bounded_exp(signal)

    @abc.abstractmethod
    def log_prob(self, signal: Array, y: Array) -> Array: ...

    @abc.abstractmethod
    def sample(self, key: PRNGKeyArray, signal: Array) -> Array: ...

    def variance(self, mean: Array) -> Array:
        return mean

    def guide(self, y: Float[Array, " steps"]) -> tuple[Array, Array] | None:
        """Gaussian observations of the signal that tell about as much, and their variances."""
        seen, filled = ~jnp.isnan(y), jnp.nan_to_num(y)
        overall = (filled.sum() + 0.5) / (seen.sum() + 1)

        def nearby(values: Array) -> Array:
            return jnp.convolve(jnp.pad(values, NEIGHBOURS // 2), jnp.ones(NEIGHBOURS), "valid")

        local = (nearby(filled) + jnp.minimum(overall, 1)) / (nearby(1.0 * seen) + 1)
        rate = local + (filled - local) * (local + filled) / (local + filled + 2 * TELLING_COUNT)
        return jnp.log(rate) + (y - rate) / rate, self.variance(rate) / rate**2


class Poisson(Observation):
    """Counts whose rate is the exponential of `model`.

    >>> from jts.blocks import RandomWalk
    >>> Poisson(RandomWalk())
    Poisson(RandomWalk())
    """

    def log_prob(self, signal: Array, y: Array) -> Array:
        return y * signal - self.mean(signal) - gammaln(y + 1)

    def sample(self, key: PRNGKeyArray, signal: Array) -> Array:
        return _counts(key, signal, 0.0)


class NegativeBinomial(Observation):
    """Counts whose mean μ is the exponential of `model`, with a variance of μ + dispersion·μ²."""

    dispersion: Parameter = parameter(Role.RATIO, LogUniform(0.001, 10.0))

    def __check_init__(self) -> None:
        require_positive("NegativeBinomial's dispersion", self.dispersion)
        if isinstance(self.dispersion, int | float) and self.dispersion <= 0:
            raise InputError("dispersion must be above 0. For none, use Poisson.")

    def log_prob(self, signal: Array, y: Array) -> Array:
        shape, odds = 1 / self.dispersion, signal + jnp.log(self.dispersion)
        ways = -betaln(shape, y + 1) - jnp.log(shape + y)
        return ways + y * odds - (y + shape) * jax.nn.softplus(odds)

    def sample(self, key: PRNGKeyArray, signal: Array) -> Array:
        return _counts(key, signal, self.dispersion)

    def variance(self, mean: Array) -> Array:
        return mean * (1 + self.dispersion * mean)


class Counts(NegativeBinomial):
    """Like `NegativeBinomial`, with a variance of φ·μ + dispersion·μ², for lumpy sales.

    Each series learns its φ. Doubt about the future leaves the mean where it is. A few stray
    negative values count as zeros do. Only the bank fits it.
    """


class SelfExciting(Block):
    """Adds to a count's rate: each count brings `branching` more on average, over about `steps`.

    This is Hawkes's process in discrete time. It is a term of the model in `Poisson` or
    `NegativeBinomial`, and `Poisson` is implied around a model that has it.

    >>> NegativeBinomial(SelfExciting(steps=3))
    NegativeBinomial(SelfExciting(steps=3))
    """

    branching: Parameter = parameter(Role.RATIO, Uniform(0.0, 0.98))
    steps: Parameter = parameter(Role.RATIO, LogUniform(0.3, 50.0))
    label = "self-excitation"

    def __check_init__(self) -> None:
        if self.by is not None or any(isinstance(x, Block) for x in (self.branching, self.steps)):
            raise InputError("SelfExciting takes numbers or priors, and no blocks or by=.")
        if isinstance(self.branching, int | float) and not 0 <= self.branching < 1:
            raise InputError(f"branching must be from 0 up to 1, not {self.branching}.")
        if isinstance(self.steps, int | float) and self.steps <= 0:
            raise InputError(f"SelfExciting's steps must be above 0, not {self.steps}.")

    def unrolled(self, timeline: Timeline) -> Block:
        return Known(0.0, False)

    def lower(self) -> Component:
        return Component()


class Bernoulli(Observation):
    """Ones and zeros, whose log odds are `model`."""

    def inside(self, units: Units, bound: dict[str, Any]) -> Units:
        return Units.around(0.0, 1.5 * LOG_SPREAD)

    def allows(self, values: np.ndarray) -> np.ndarray:
        return (values == 0) | (values == 1)

    def mean(self, signal: Array) -> Array:
        return jax.nn.sigmoid(signal)

    def log_prob(self, signal: Array, y: Array) -> Array:
        return y * signal - jax.nn.softplus(signal)

    def sample(self, key: PRNGKeyArray, signal: Array) -> Array:
        return (jax.random.logistic(key, signal.shape, jnp.float32) < signal).astype(signal.dtype)

    def variance(self, mean: Array) -> Array:
        return mean * (1 - mean)

    def guide(self, y: Array) -> None:
        """None, since each value tells too little for one to pay."""


def _counts(key: PRNGKeyArray, signal: Array, dispersion: Any) -> Array:
    """By their quantiles, which come many times as fast as `jax.random`'s counts."""
    scores, zeros = jax.random.normal(key, signal.shape, jnp.float32), jnp.zeros_like(signal)
    family = families.NegativeBinomial(zeros, dispersion + zeros, zeros)
    return family.sample(scores.astype(signal.dtype), families.Signal(signal, zeros, zeros))
