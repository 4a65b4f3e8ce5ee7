"""`Panel`: series as arrays alone, for the functions of `jts.core`."""

import dataclasses
from typing import Any

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float, Int

from jts.errors import InputError
from jts.kernels.precision import is_traced
from jts.reporting import listing

CENSORED = "censored"


class Panel(eqx.Module):
    """Values with a row for each series, in which NaN is a missing value, and what else is known.

    Attributes:
        values: Series × steps.
        regressors: By the names that the model's blocks use. Each broadcasts to the values.
        indices: Likewise for `Slots`: whole numbers from 0, and −1 where a step has no slot.
            Under "censored", 1 marks a value that the truth is at least, and −1 one it is at most.
        lengths: How many steps each series has, if not all. Forecasts begin after them.
        clock: Each step's time, counted in steps as the seasons go. By default 0, 1, 2 and so on.
        keys: Each series' group as a whole number, under the key names that the model shares by.
        pools: Series with the same number teach each other, where the method pools.
        typical: The size of a step, as a share of the level, that a short series should expect.
        streams: A number that names each series' random stream. By default, its position.
    """

    values: Float[Any, "series steps"]
    regressors: dict[str, Float[Any, "series steps"]] = eqx.field(default_factory=dict)
    indices: dict[str, Int[Any, "series steps"]] = eqx.field(default_factory=dict)
    lengths: Int[Any, " series"] | Any = None
    clock: Float[Any, "series steps"] | Any = None
    keys: dict[str, Int[Any, " series"]] = eqx.field(default_factory=dict)
    pools: Int[Any, " series"] | Any = None
    typical: Float[Any, " series"] | Any = None
    streams: Int[Any, " series"] | Any = None

    def completed(self, time: Float[Any, " series"] | float = 0.0) -> "Panel":
        """With every default filled in, and every array at its full shape. It starts at `time`."""
        xp = _namespace(self, time)
        values = xp.asarray(self.values, float)
        if values.ndim != 2 or not values.size:
            raise InputError(f"A Panel's values are series × steps, not of shape {values.shape}.")
        (count, steps), shape = values.shape, values.shape

        def full(given: Any, default: Any, dtype: Any, shape: tuple = (count,)) -> Array:
            array = xp.asarray(default if given is None else given, dtype)
            try:
                return xp.broadcast_to(array, shape)
            except ValueError:
                raise InputError(f"In a Panel, the shape {array.shape} must fit {shape}.") from None

        lengths = full(self.lengths, steps, np.int32)
        return Panel(
            xp.where(xp.arange(steps)[None] < lengths[:, None], values, np.nan),
            {name: full(x, None, float, shape) for name, x in self.regressors.items()},
            {name: full(x, None, np.int32, shape) for name, x in self.indices.items()},
            lengths,
            full(self.clock, xp.reshape(time, (-1, 1)) + xp.arange(steps)[None], float, shape),
            {name: full(x, None, np.int32) for name, x in self.keys.items()},
            full(self.pools, 0, np.int32),
            full(self.typical, np.nan, float),
            full(self.streams, np.arange(count), np.uint32),
        )

    def joined(self, later: "Panel") -> "Panel":
        """Each series with its steps in `later` after its own. Both are completed."""
        if (set(later.regressors), set(later.indices)) != (set(self.regressors), set(self.indices)):
            names = listing([*self.regressors, *self.indices]) or "none"
            raise InputError(f"Later steps need the same regressors and indices: {names}.")
        xp, width = _namespace(self, later), self.values.shape[1]
        lengths, steps = (
            self.lengths + later.lengths,
            xp.arange(width + later.values.shape[1])[None],
        )
        places = xp.where(
            steps < self.lengths[:, None], steps, steps - self.lengths[:, None] + width
        )

        def join(first: Any, second: Any) -> Any:
            if first.ndim < 2:
                return first
            both = xp.concatenate([first, second], axis=1)
            return xp.take_along_axis(both, xp.minimum(places, steps.size - 1), axis=1)

        return dataclasses.replace(jax.tree.map(join, self, later), lengths=lengths).completed()

    def rows(self, members: np.ndarray, width: int) -> "Panel":
        """Of a completed panel on the host, cut or padded to `width` steps."""
        steps = np.minimum(np.arange(width), self.values.shape[1] - 1)
        own = jax.tree.map(lambda x: x[members][:, steps] if x.ndim > 1 else x[members], self)
        return own.completed()


def _namespace(*trees: Any) -> Any:
    return jnp if is_traced(trees) else np
