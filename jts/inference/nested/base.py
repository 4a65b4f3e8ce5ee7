"""What nested sampling needs of a problem: a likelihood on the unit cube."""

import abc
from typing import Any

import equinox as eqx
from jaxtyping import Array, Float


class Problem(eqx.Module):
    periodic: eqx.AbstractVar[tuple[bool, ...]]  # one for each axis of the cube

    @abc.abstractmethod
    def parameters(self, point: Float[Array, " d"]) -> Any:
        """Any pytree."""

    @abc.abstractmethod
    def log_likelihood(self, point: Float[Array, " d"]) -> Float[Array, ""]:
        """What the uniform prior is to be weighted by."""
