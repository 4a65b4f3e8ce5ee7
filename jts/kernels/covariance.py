"""Covariances of many series as a diagonal plus a few factors, and their shrinkage estimate."""

from typing import NamedTuple

import jax.numpy as jnp
from jaxtyping import Array, Float

# Some of each variance stays the node's own, or collinear residuals would leave nothing to invert.
LEAST_SHRINKAGE = 1e-6


class Covariance(NamedTuple):
    """diag(diagonal) + factors·factorsᵀ."""

    diagonal: Float[Array, " n"]
    factors: Float[Array, "n rank"]

    @staticmethod
    def independent(variances: Float[Array, " n"]) -> "Covariance":
        return Covariance(variances, jnp.zeros((len(variances), 0), variances.dtype))

    def times(self, x: Float[Array, "n k"]) -> Float[Array, "n k"]:
        return self.diagonal[:, None] * x + self.factors @ (self.factors.T @ x)

    def scaled(self, variances: Float[Array, " n"]) -> "Covariance":
        """From a correlation to the covariance that has these variances."""
        return Covariance(self.diagonal * variances, self.factors * jnp.sqrt(variances)[:, None])


def shrunk_correlation(residuals: Float[Array, "n times"]) -> Covariance:
    """The rows' correlation, shrunk toward none as Schäfer and Strimmer (2005) estimate it.

    NaN is a missing residual, and counts as one at the row's mean.
    """
    times = residuals.shape[1]
    centred = jnp.nan_to_num(residuals - jnp.nanmean(residuals, axis=1, keepdims=True))
    norms = jnp.linalg.norm(centred, axis=1, keepdims=True)
    z = centred / jnp.where(norms > 0, norms, 1)
    varies = norms[:, 0] > 0
    factors = jnp.linalg.qr(z.T, mode="r").T if times > len(z) else z
    # Sums over pairs of different rows, of their squared correlation and their squared products.
    correlations = jnp.sum((factors.T @ factors) ** 2) - varies.sum()
    products = jnp.sum(jnp.sum(z**2, axis=0) ** 2) - jnp.sum(z**4)
    noise = (times * products - correlations) / (times - 1)
    shrinkage = jnp.where(
        correlations > noise, jnp.maximum(noise / correlations, LEAST_SHRINKAGE), 1
    )
    return Covariance(jnp.where(varies, shrinkage, 1), jnp.sqrt(1 - shrinkage) * factors)
