"""From the units that inference works in, back to the data's."""

from typing import Any, NamedTuple

import numpy as np
from jaxtyping import Float

from jts.inference.panel import Panel
from jts.kernels import transforms
from jts.kernels.batching import take


class Scaling(NamedTuple):
    """How each kept candidate's units turn into the data's."""

    power: Float[np.ndarray, "n kept"]
    unit: Float[np.ndarray, "n kept"]
    origin: Float[np.ndarray, "n kept"]
    reference: Float[np.ndarray, "n kept"]
    knee: Float[np.ndarray, "n kept"]

    @staticmethod
    def of(panel: Panel, kinds: np.ndarray) -> "Scaling":
        tables = (panel.units, panel.origins, panel.references, panel.knees)
        powers = np.array(panel.powers)[kinds]
        return Scaling(powers, *(np.take_along_axis(table, kinds, axis=1) for table in tables))

    @staticmethod
    def first(panel: Panel) -> "Scaling":
        """One for each series, under the panel's first transform."""
        return take(Scaling.of(panel, np.zeros((len(panel.values), 1), int)), (slice(None), 0))

    def restore(self, z: Any) -> Any:
        """Data from z, whose leading axes are those of the fields."""
        power, unit, origin, reference, knee = (
            field.reshape(field.shape + (1,) * (z.ndim - field.ndim)) for field in self
        )
        return origin + transforms.backward(power, z * unit, reference, knee)
