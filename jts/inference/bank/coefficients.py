"""Regressors' coefficients, which are the last states, under what else is known of them.

The filter gives each series' coefficients under a prior around zero. A user's prior, the other
series' coefficients and a sign then act on those few numbers, and through them on the other states.
"""

from typing import NamedTuple

import numpy as np
from jaxtyping import Float
from scipy.special import log_ndtr, ndtri_exp

from jts.inference.bank.weighing import Posterior

FEWEST_LENDERS, SIGN_SWEEPS = 4, 8
# The spreads of coefficients across series that are weighed, as shares of their own typical size.
SPREADS = np.geomspace(0.01, 10, 25)


class Beliefs(NamedTuple):
    """All in the data's units for one unit of each regressor, at the series' mean level."""

    units: Float[np.ndarray, "n kept r"]  # of one unit of the states
    centres: Float[np.ndarray, "n r"]
    precisions: Float[np.ndarray, "n r"]
    signs: Float[np.ndarray, " r"]


def moments(posterior: Posterior, units: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Each series' means and variances, over its kept candidates."""
    states, size = posterior.states, units.shape[2]
    means = states.means[..., -size:] * units
    spreads = np.diagonal(states.covariances, axis1=1, axis2=2)[:, -size:][states.shared]
    variances = spreads * units**2 * _squared_scales(posterior.shape, posterior.scale)[..., None]
    return means.mean(axis=1), means.var(axis=1) + variances.mean(axis=1)


def pooled(means: Float[np.ndarray, "n r"], variances: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The centre and precision that the others give each, under a normal hierarchy."""
    centres, precisions = np.zeros((2, *means.shape))
    for column in range(means.shape[1] * (len(means) > FEWEST_LENDERS)):
        mean, variance = means[:, column], variances[:, column] + 1e-300
        between = (SPREADS[:, None] ** 2) * np.median(mean**2 + variance)
        weights = 1 / (variance + between)
        total, pull = weights.sum(axis=1, keepdims=True), (weights @ mean)[:, None]
        logs = np.sum(np.log(weights) - weights * (mean - pull / total) ** 2, axis=1) - np.log(
            total[:, 0]
        )
        chances = np.exp((logs - logs.max()) / 2) * SPREADS
        chances, others = chances / chances.sum(), np.maximum(total - weights, 1e-12 * total)
        centres[:, column] = chances @ ((pull - weights * mean) / others)
        precisions[:, column] = 1 / (chances @ (between + 1 / others))
    return centres, precisions


def split(covariances: Float[np.ndarray, "g d d"], size: int) -> tuple[np.ndarray, np.ndarray]:
    """How the states' means move with the last `size` of them, and their covariance given those."""
    gains = covariances[..., -size:] @ np.linalg.pinv(
        covariances[:, -size:, -size:], hermitian=True
    )
    return gains, covariances - gains @ covariances[:, -size:]


def drawn(
    rng: np.random.Generator, posterior: Posterior, beliefs: Beliefs, member: int, count: int
) -> Float[np.ndarray, "kept r count"]:
    """In the units of the states."""
    units, states, size = beliefs.units[member], posterior.states, len(beliefs.signs)
    own = _precision(posterior, member, size)
    precision = own + np.eye(size) * (beliefs.precisions[member] * units**2)[..., None]
    pull = own @ states.means[member, :, -size:, None]
    pull += (beliefs.precisions[member] * beliefs.centres[member] * units)[..., None]
    mean, factor = np.linalg.solve(precision, pull), np.linalg.cholesky(precision)
    values = mean + np.linalg.solve(factor.swapaxes(1, 2), rng.normal(size=(*units.shape, count)))
    signed = np.flatnonzero(beliefs.signs)
    if not len(signed):
        return values
    # Gibbs steps among the signed ones alone, and then the others follow.
    cross = np.linalg.inv(precision)[..., signed]
    inner, free = np.linalg.inv(cross[:, signed]), values[:, signed]
    held = free.copy()
    for place in np.tile(np.arange(len(signed)), SIGN_SWEEPS if len(signed) > 1 else 1):
        sign, sd = beliefs.signs[signed[place]], inner[:, place, place, None] ** -0.5
        centre = held[:, place] - sd**2 * (inner[:, [place]] @ (held - mean[:, signed]))[:, 0]
        tail = log_ndtr(sign * centre / sd) - rng.standard_exponential(centre.shape)
        held[:, place] = centre - sign * sd * ndtri_exp(tail)
    return values + cross @ inner @ (held - free)


def widening(
    posterior: Posterior, member: int, moves: Float[np.ndarray, "kept r count"], values: int
) -> Float[np.ndarray, "kept 1"]:
    """The factor on σ: an effect that the data show and the beliefs deny becomes noise."""
    mean = moves.mean(axis=2, keepdims=True)
    squares = mean.swapaxes(1, 2) @ _precision(posterior, member, moves.shape[1]) @ mean
    return np.sqrt(
        1 + np.isfinite(posterior.shape[member, :, None]) * squares[:, 0] / max(values, 1)
    )


def _precision(posterior: Posterior, member: int, size: int) -> Float[np.ndarray, "kept r r"]:
    states = posterior.states
    scales = _squared_scales(posterior.shape[member], posterior.scale[member])
    covariance = states.covariances[states.shared[member], -size:, -size:] * scales[:, None, None]
    ridge = 1e-12 * (covariance.max(axis=(1, 2), keepdims=True) + 1e-200)
    return np.linalg.inv(covariance + ridge * np.eye(size))


def _squared_scales(shape: np.ndarray, scale: np.ndarray) -> np.ndarray:
    return np.where(np.isinf(shape), 1, scale / np.maximum(shape - 1, shape / 2))
