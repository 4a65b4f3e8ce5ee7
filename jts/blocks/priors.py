"""Priors for the parameters of blocks. They are light, so the default model needs no NumPyro.

A NumPyro distribution with a CDF serves wherever these do.
"""

import abc
import math
from collections.abc import Callable
from typing import Any, ClassVar

import equinox as eqx
import jax.numpy as jnp
import numpy as np
from jax.scipy.special import ndtr
from jaxtyping import Array
lazy from numpyro import distributions
lazy from numpyro.distributions import constraints
lazy from numpyro.distributions.transforms import biject_to
lazy from scipy.special import ndtri

from jts.errors import InputError
from jts.kernels.precision import is_traced

TABULATED = 6.0  # standard deviations
LARGEST_FACTOR = 1e4
# The NumPyro priors that have a spelling, with what they take.
NUMPYRO_ARGUMENTS = {
    **dict.fromkeys(("Cauchy", "Laplace", "Logistic", "LogNormal", "Normal"), ("loc", "scale")),
    **dict.fromkeys(("HalfCauchy", "HalfNormal"), ("scale",)),
    **dict.fromkeys(("Gamma", "InverseGamma"), ("concentration", "rate")),
    **dict.fromkeys(("LogUniform", "Uniform"), ("low", "high")),
    "Beta": ("concentration1", "concentration0"),
    "Exponential": ("rate",),
    "StudentT": ("df", "loc", "scale"),
}


def spelled(value: Any) -> str:
    """A parameter as a model's text has it."""
    kind = type(value)
    if kind.__module__.startswith("numpyro") and kind.__name__ in NUMPYRO_ARGUMENTS:
        parts = (spelled(getattr(value, name)) for name in NUMPYRO_ARGUMENTS[kind.__name__])
        return f"dist.{kind.__name__}({', '.join(parts)})"
    if kind is tuple:
        return f"({', '.join(map(spelled, value))}{',' * (len(value) == 1)})"
    if callable(value) and hasattr(value, "__name__"):
        return value.__name__
    is_scalar = eqx.is_array(value) and not value.ndim and not is_traced(value)
    return repr(value.item() if is_scalar else value)


class Prior(eqx.Module):
    """A distribution over one number."""

    @abc.abstractmethod
    def icdf(self, share: np.ndarray) -> np.ndarray:
        """The value below which each `share` of the mass lies."""

    def __repr__(self) -> str:
        return f"{type(self).__name__}({', '.join(map(spelled, vars(self).values()))})"


class Uniform(Prior):
    """Even from `low` to `high`."""

    low: float
    high: float

    def __check_init__(self) -> None:
        if not -math.inf < self.low < self.high < math.inf:
            raise InputError(f"{self} needs finite bounds with low < high.")

    def icdf(self, share: np.ndarray) -> np.ndarray:
        return self.low + share * (self.high - self.low)

    __repr__ = Prior.__repr__


class LogUniform(Prior):
    """Even over the orders of magnitude from `low` to `high`."""

    low: float
    high: float

    def __check_init__(self) -> None:
        if not 0 < self.low < self.high < math.inf:
            raise InputError(f"{self} needs finite bounds with 0 < low < high.")

    def icdf(self, share: np.ndarray) -> np.ndarray:
        return self.low * (self.high / self.low) ** share

    __repr__ = Prior.__repr__


class Normal(Prior):
    """Gaussian. On a level or a slope it is integrated out, and `scale` may be a prior itself."""

    loc: Any
    scale: Any

    def icdf(self, share: np.ndarray) -> np.ndarray:
        return self.loc + self.scale * ndtri(share)

    __repr__ = Prior.__repr__


class Sparse(eqx.Module):
    """A prior for a `Regression`: normal around zero, with an sd of each coefficient's own.

    That sd is `scale`, a number or a prior, times a factor that is mostly small.
    """

    scale: eqx.AbstractVar[Any]
    # The name of each coefficient's own parameter, which is uniform from 0 to 1.
    lot: eqx.AbstractClassVar[str]

    @abc.abstractmethod
    def factor(self, lot: Any) -> Any: ...

    __repr__ = Prior.__repr__


class Horseshoe(Sparse):
    """Each coefficient's factor is half-Cauchy (Carvalho, Polson and Scott, 2010).

    >>> Horseshoe(LogUniform(0.01, 1))
    Horseshoe(LogUniform(0.01, 1))
    """

    scale: Any
    lot: ClassVar[str] = "rank"

    def factor(self, lot: Any) -> Any:
        # The far tail is cut off, where the filter would lose its digits.
        return jnp.tan(lot * math.atan(LARGEST_FACTOR))

    __repr__ = Prior.__repr__


class SpikeAndSlab(Sparse):
    """Each coefficient is exactly zero, but with the probability `chance`."""

    scale: Any
    chance: float = 0.2
    lot: ClassVar[str] = "lot"

    def __check_init__(self) -> None:
        if not (isinstance(self.chance, int | float) and 0.001 <= self.chance < 1):
            raise InputError(f"SpikeAndSlab's chance is from 0.001 to 1, not {self.chance}.")

    def factor(self, lot: Any) -> Any:
        return 1.0 * (lot < self.chance)

    __repr__ = Prior.__repr__


class Relative(eqx.Module):
    """A number or prior in units of each series' overall scale, which is learned.

    >>> Relative(LogUniform(0.1, 10))
    Relative(LogUniform(0.1, 10))
    """

    value: Any

    def __repr__(self) -> str:
        return f"Relative({spelled(self.value)})"


def bounds(prior: Any) -> tuple[float, float, bool] | None:
    """Those between which a prior or its logarithm is uniform, and whether it is the logarithm."""
    if isinstance(prior, LogUniform):
        return math.log(prior.low), math.log(prior.high), True
    return (prior.low, prior.high, False) if isinstance(prior, Uniform) else None


def from_scores(prior: Any) -> Callable[[Array], Array]:
    """The prior's value at the quantile of a standard normal score, for use under `grad`."""
    match prior:
        case Uniform(low=low, high=high):
            return lambda score: low + (high - low) * ndtr(score)
        case LogUniform(low=low, high=high):
            return lambda score: low * jnp.exp(math.log(high / low) * ndtr(score))
        case Normal(loc=loc, scale=scale):
            return lambda score: loc + scale * score
    # Few of NumPyro's priors have quantiles in JAX, so they are read from a table.
    bijection = biject_to(getattr(prior, "support", constraints.real))
    scores = np.linspace(-TABULATED, TABULATED, 2049)
    table = np.asarray(bijection.inv(quantiles(prior, np.asarray(ndtr(scores)))))
    scores, table = scores[np.isfinite(table)], table[np.isfinite(table)]
    return lambda score: bijection(jnp.interp(score, scores, table, "extrapolate", "extrapolate"))


def to_numpyro(prior: Any) -> Any:
    if isinstance(prior, Uniform | LogUniform | Normal):
        return getattr(distributions, type(prior).__name__)(*vars(prior).values())
    return prior


def quantiles(prior: Any, shares: np.ndarray) -> np.ndarray:
    """The inverse CDF of one of our priors, or of a NumPyro distribution."""
    try:
        return np.asarray(prior.icdf(shares), float)
    except ImportError, NotImplementedError:
        pass  # NumPyro leaves the gamma and beta families' to TensorFlow Probability

    def value(position: np.ndarray) -> np.ndarray:
        return np.asarray(biject_to(prior.support)(np.sinh(position)), float)

    position = np.zeros_like(shares)
    try:
        for step in 16 * 0.5 ** np.arange(56):
            position += np.where(np.asarray(prior.cdf(value(position))) < shares, step, -step)
    except NotImplementedError:
        raise InputError(f"{type(prior).__name__} has no CDF, so it cannot be a prior.") from None
    return value(position)
