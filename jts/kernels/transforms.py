"""Box-Cox transforms in NumPy or JAX, from an origin so that large offsets lose no digits."""

from typing import Any, NamedTuple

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
        r, xp = self.unit * z + self.offset, z.__array_namespace__()
        inside = xp.minimum(
            r, xp.where(self.power == 0, xp.minimum(self.knee, LARGEST_LOG), self.knee)
        )
        root, grown = xp.maximum(inside, -2), xp.expm1(xp.minimum(inside, LARGEST_LOG))
        squared = root * (1 + root / 4) + (1 + root / 2) * (r - inside)
        exponential = grown + (1 + grown) * (r - inside)
        return (
            xp.where(self.power == 1, r, xp.where(self.power == 0, exponential, squared))
            + self.lift
        )
