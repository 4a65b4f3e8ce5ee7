"""Covariances of many series as a diagonal plus a few factors, and their shrinkage estimate."""

from typing import Any, NamedTuple

import jax.numpy as jnp
from jaxtyping import Array, Float

# Some of each variance stays the node's own, or collinear residuals would leave nothing to invert.
LEAST_SHRINKAGE = 1e-6


class Covariance(NamedTuple):
    """diag(diagonal) + factors·factorsᵀ."""

    diagonal: Float[Array, " n"]
    factors: Float[Array, "n rank"]

    @staticmethod
    def independent(variances: Float[Any, " n"]) -> "Covariance":
        return Covariance(variances, variances[:, None][:, :0])

    def times(self, x: Float[Array, "n k"]) -> Float[Array, "n k"]:
        return self.diagonal[:, None] * x + self.factors @ (self.factors.T @ x)

    def scaled(self, variances: Float[Array, " n"]) -> "Covariance":
        """From a correlation to the covariance that has these variances."""
        return Covariance(self.diagonal * variances, self.factors * jnp.sqrt(variances)[:, None])


def moments(residuals: Float[Any, "n times"], centred: bool) -> tuple[Any, Float[Any, " n"]]:
    """The residuals with zeros for NaN, and their variances: about their mean, or else zero."""
    xp = residuals.__array_namespace__()
    known = ~xp.isnan(residuals)
    counts, filled = known.sum(axis=1), xp.where(known, residuals, 0)
    if centred:
        filled = xp.where(known, filled - (filled.sum(axis=1) / xp.maximum(counts, 1))[:, None], 0)
    freedom = xp.where(counts > centred, counts - centred, xp.nan)
    return filled, xp.einsum("it,it->i", filled, filled) / freedom


def shrunk_correlation(residuals: Float[Any, "n times"]) -> Covariance:
    """The rows' correlation, shrunk toward none as Schäfer and Strimmer (2005) estimate it.

    A missing residual counts as one at its row's mean. NumPy input is worked on the host, which
    takes less time than compiling would.
    """
    xp, (count, times) = residuals.__array_namespace__(), residuals.shape
    z = moments(residuals, centred=True)[0]
    norms = xp.sqrt(xp.einsum("it,it->i", z, z))
    z /= xp.where(norms > 0, norms, 1)[:, None]
    factors, squares = xp.linalg.qr(z.T, mode="r").T if times > count else z, z**2
    # Sums over pairs of different rows, of their squared correlation and their squared products.
    correlations = xp.sum((factors.T @ factors) ** 2) - xp.sum(norms > 0)
    products = xp.sum(squares.sum(axis=0) ** 2) - xp.vdot(squares, squares)
    noise = xp.maximum((times * products - correlations) / max(times - 1, 1), LEAST_SHRINKAGE)
    shrinkage = xp.maximum(noise / xp.maximum(correlations, noise), LEAST_SHRINKAGE)
    return Covariance(xp.where(norms > 0, shrinkage, 1), xp.sqrt(1 - shrinkage) * factors)
