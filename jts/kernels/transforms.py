"""Box-Cox transforms, measured from a reference value so that large offsets lose no digits."""

from typing import Any

import numpy as np

POWERS = {"none": 1.0, "sqrt": 0.5, "log": 0.0, "log1p": 0.0}


def forward(
    power: float, value: np.ndarray, change: np.ndarray, reference: np.ndarray
) -> np.ndarray:
    """g(value) − g(reference), for g the identity, square root or log. `change` is their gap."""
    if power == 1:
        return change
    if power == 0:
        ratio = change / reference
        return np.log(value / reference, out=np.log1p(np.maximum(ratio, -0.5)), where=ratio < -0.5)
    return change / (np.sqrt(value) + np.sqrt(reference))


def log_slope(power: float, value: np.ndarray) -> np.ndarray:
    """log g′(value), the Jacobian that makes likelihoods comparable across transforms."""
    if power == 1:
        return np.zeros_like(value)
    return (power - 1) * np.log(value) + np.log(power or 1)


def backward(power: Any, z: Any, reference: Any, knee: Any) -> Any:
    """The change that `forward` maps to z. Past z = knee, the inverse follows its tangent.

    The tangent keeps the mean finite: a Student-t has none once a log is undone.
    """
    xp = z.__array_namespace__()
    if xp is np and np.all(power == 1):
        return z
    inside = xp.minimum(z, knee)
    beyond = z - inside

    def squared() -> Any:
        above_zero = xp.maximum(inside, -(root := xp.sqrt(reference)))
        return above_zero * (above_zero + 2 * root) + 2 * (root + knee) * beyond

    def exponential(inside: Any, knee: Any) -> Any:
        return reference * (xp.expm1(inside) + xp.exp(knee) * beyond)

    if xp is np and not np.any(power):
        return exponential(inside, knee)
    # Under the other powers, z is too large to exponentiate.
    logged = exponential(*(xp.where(power == 0, part, 0) for part in (inside, knee)))
    return xp.where(power == 1, z, xp.where(power == 0, logged, squared()))
