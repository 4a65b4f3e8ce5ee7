"""Running statistics. They are NumPy arithmetic when called eagerly, and JAX's under a trace.

Variances follow Chan, Golub and LeVeque (1979), which holds its digits at any offset.
"""

from typing import Any, NamedTuple

import jax.numpy as jnp
import numpy as np

from jts.errors import InputError

# Older weights are below the rounding error, and computing them would only underflow slowly.
LOG_NEGLIGIBLE = -100.0


class Mean(NamedTuple):
    """The mean of `count` values."""

    count: Any = 0
    mean: Any = 0.0

    @property
    def value(self) -> Any:
        return _defined(self.mean, self.count > 0)

    def of(self, x: Any) -> "Mean":
        """The same statistic of the last axis of `x` alone."""
        xp, total, count = _namespace(x), x.sum(axis=-1), x.shape[-1]
        if _may_have_nan(total):
            total, count = xp.nansum(x, axis=-1), xp.sum(x == x, axis=-1)
        return Mean(count, total / _nonzero(count))

    def then(self, later: "Mean") -> "Mean":
        """The statistic of both samples. A negative count takes a sample out."""
        count = self.count + later.count
        mean = self.mean + (later.mean - self.mean) * (later.count / _nonzero(count))
        return Mean(count, mean * (count > 0))

    def negated(self) -> "Mean":
        return Mean(-self.count, self.mean)


class Variance(NamedTuple):
    """The variance of `count` values, whose squared distances from `mean` add up to `scatter`."""

    count: Any = 0
    mean: Any = 0.0
    scatter: Any = 0.0
    ddof: Any = 1

    @property
    def value(self) -> Any:
        return _defined(self.scatter / _nonzero(self.count - self.ddof), self.count > self.ddof)

    @property
    def sd(self) -> Any:
        return self.value**0.5

    @property
    def se(self) -> Any:
        """The standard error of the mean."""
        return (self.value / _nonzero(self.count)) ** 0.5

    def of(self, x: Any) -> "Variance":
        xp, (count, mean) = _namespace(x), Mean().of(x)
        if not isinstance(count, int):
            x = xp.where(x == x, x, mean[..., None])
        deviations = x - mean[..., None]
        return Variance(count, mean, xp.vecdot(deviations, deviations), self.ddof)

    def then(self, later: "Variance") -> "Variance":
        count, mean = Mean(*self[:2]).then(Mean(*later[:2]))
        between = (later.mean - self.mean) ** 2 * self.count * (later.count / _nonzero(count))
        scatter = self.scatter + later.scatter + between
        return Variance(count, mean, scatter * ((scatter > 0) & (count > 1)), self.ddof)

    def negated(self) -> "Variance":
        return self._replace(count=-self.count, scatter=-self.scatter)


class ExponentialMean(NamedTuple):
    """m ← m + weight·(x − m), from the `first` value."""

    weight: Any = 0.1
    count: Any = 0
    mean: Any = 0.0
    first: Any = 0.0

    @property
    def value(self) -> Any:
        return _defined(self.mean, self.count > 0)

    def of(self, x: Any) -> "ExponentialMean":
        return _weighted(self.weight, x)[0]

    def then(self, later: "ExponentialMean") -> "ExponentialMean":
        """`later` began at its first value, and should have begun at this mean."""
        mean = later.mean + _carried(self, later) * (self.mean - later.first)
        first = self.first + later.first * (self.count == 0)
        return ExponentialMean(self.weight, self.count + later.count, mean, first)


class RecencyVariance(NamedTuple):
    """With δ = x − m: m ← m + weight·δ, and v ← (1 − weight)(v + weight·δ²)."""

    weight: Any = 0.1
    count: Any = 0
    mean: Any = 0.0
    first: Any = 0.0
    variance: Any = 0.0

    @property
    def value(self) -> Any:
        return _defined(self.variance, self.count > 0)

    @property
    def sd(self) -> Any:
        return self.value**0.5

    def of(self, x: Any) -> "RecencyVariance":
        mean, weights, x = _weighted(self.weight, x)
        deviations = x - mean.mean[..., None]
        return RecencyVariance(*mean, _namespace(x).vecdot(deviations * deviations, weights))

    def then(self, later: "RecencyVariance") -> "RecencyVariance":
        joined = ExponentialMean(*self[:4]).then(ExponentialMean(*later[:4]))
        share = _carried(self, later)
        # That share of the weight moves from `later`'s first value to all that came before.
        gap = self.mean - later.first
        moved = self.variance + gap * ((1 - share) * gap + 2 * (later.first - later.mean))
        return RecencyVariance(*joined, later.variance + share * moved)


def _carried(earlier: Any, later: Any) -> Any:
    return (1 - earlier.weight) ** later.count * (earlier.count > 0)


def _weighted(weight: Any, x: Any) -> tuple[ExponentialMean, Any, Any]:
    """The exponential mean of `x`, and the values that still count, with their weights."""
    xp, count = _namespace(x), x.shape[-1]
    if np.ndim(weight):
        raise InputError("The weight is one number. For several, use jax.vmap.")
    if isinstance(weight, int | float) and not 0 < weight <= 1:
        raise InputError(f"The weight must be above 0 and at most 1, not {weight}.")
    if count and xp is np and not _may_have_nan(x.sum()):
        first = x[..., 0]
        reach = count if weight == 1 else int(LOG_NEGLIGIBLE / np.log1p(-weight)) + 1
        x = x[..., -reach:]
        weights = (1.0 - weight) ** np.arange(x.shape[-1] - 1, -1, -1.0)
        weights[1:] *= weight
    else:
        seen = x == x
        x, place = xp.where(seen, x, 0), xp.cumsum(seen, axis=-1)
        count, is_first = seen.sum(axis=-1), seen & (place == 1)
        first = xp.sum(x * is_first, axis=-1)
        weights = (1.0 - weight) ** (count[..., None] - place) * xp.where(
            is_first, 1, weight * seen
        )
    mean = first + xp.vecdot(x - first[..., None], weights)
    return ExponentialMean(weight, count, mean, first), weights, x


def _namespace(x: Any) -> Any:
    return np if isinstance(x, np.ndarray | np.generic | int | float) else jnp


def _may_have_nan(total: Any) -> bool:
    return _namespace(total) is not np or bool(np.isnan(total).any())


def _nonzero(count: Any) -> Any:
    return count + (count == 0)


def _defined(value: Any, where: Any) -> Any:
    return _namespace(value).where(where, value, np.nan)[()]
