"""`Panel`: series as arrays alone, for the functions of `jts.core`."""

import dataclasses
from typing import Any

import equinox as eqx
import jax.numpy as jnp
from jaxtyping import Array, Float, Int

from jts.errors import InputError


class Panel(eqx.Module):
    """Values with a row for each series, in which NaN is a missing value, and what else is known.

    Attributes:
        values: Series × steps.
        regressors: By the names that the model's blocks use. Each broadcasts to the values.
        indices: Likewise for `Slots`: whole numbers from 0, and −1 where a step has no slot.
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
    lengths: Int[Any, " series"] | None = None
    clock: Float[Any, "series steps"] | None = None
    keys: dict[str, Int[Any, " series"]] = eqx.field(default_factory=dict)
    pools: Int[Any, " series"] | None = None
    typical: Float[Any, " series"] | None = None
    streams: Int[Any, " series"] | None = None

    def completed(self, time: Float[Array, " series"] | float = 0.0) -> "Panel":
        """With every default filled in, and every array at its full shape. It starts at `time`."""
        values = jnp.asarray(self.values, float)
        if values.ndim != 2:
            raise InputError(f"A Panel's values are series × steps, not of shape {values.shape}.")
        (count, steps), shape = values.shape, values.shape

        def full(given: Any, default: Any, dtype: Any, shape: tuple = (count,)) -> Array:
            return jnp.broadcast_to(jnp.asarray(default if given is None else given, dtype), shape)

        clock = jnp.reshape(time, (-1, 1)) + jnp.arange(steps, dtype=float)[None]
        return dataclasses.replace(
            self,
            values=values,
            regressors={name: full(x, None, float, shape) for name, x in self.regressors.items()},
            indices={name: full(x, None, jnp.int32, shape) for name, x in self.indices.items()},
            lengths=full(self.lengths, steps, jnp.int32),
            clock=full(self.clock, clock, float, shape),
            pools=full(self.pools, 0, jnp.int32),
            typical=full(self.typical, jnp.nan, float),
            streams=full(self.streams, jnp.arange(count), jnp.uint32),
        )
