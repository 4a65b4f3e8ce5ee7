"""Box-Cox transforms, measured from a reference value so that large offsets lose no digits."""

from typing import Any, NamedTuple

import jax.numpy as jnp
import numpy as np
from jaxtyping import Array

POWERS = {"none": 1.0, "sqrt": 0.5, "log": 0.0, "log1p": 0.0}

# The exponential follows its tangent from here on at the latest, and so stays finite.
LARGEST_LOG = 60.0


class Transform(NamedTuple):
    """From a model's units z to the data's, with y = origin + size·change.

    r = unit·z + offset is the Box-Cox transform of 1 + change − lift. Past r = knee the inverse
    follows its tangent, which keeps means finite: a Student-t has none once a log is undone.
    """

    power: Any  # 1, 1/2 or 0
    unit: Any
    offset: Any
    lift: Any
    knee: Any

    def apply(self, changes: Array) -> tuple[Array, Array]:
        """z, and the log of its slope. Changes below the transform's range count as its end."""
        change, xp = changes - self.lift, changes.__array_namespace__()
        ratio = xp.maximum(1 + change, 1e-30)
        logs = xp.where(change > -0.5, xp.log1p(xp.maximum(change, -0.5)), xp.log(ratio))
        rooted = 2 * (xp.maximum(change, -1)) / (xp.sqrt(ratio) + 1)
        r = xp.where(self.power == 1, change, xp.where(self.power == 0, logs, rooted))
        return (r - self.offset) / self.unit, (self.power - 1) * logs - xp.log(self.unit)

    def changes(self, z: Array) -> Array:
        r = self.unit * z + self.offset
        inside = jnp.minimum(r, jnp.where(self.power == 0, jnp.minimum(self.knee, LARGEST_LOG), self.knee))
        root, grown = jnp.maximum(inside, -2), jnp.expm1(jnp.minimum(inside, LARGEST_LOG))
        squared = root * (1 + root / 4) + (1 + root / 2) * (r - inside)
        exponential = grown + (1 + grown) * (r - inside)
        return jnp.where(self.power == 1, r, jnp.where(self.power == 0, exponential, squared)) + self.lift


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
