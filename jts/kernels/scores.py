"""Scores of forecasts."""

from typing import Any

import numpy as np
from jaxtyping import Float


def crps(draws: Float[Any, "n *shape"], actual: Float[Any, "*shape"]) -> Float[Any, "*shape"]:
    """The CRPS of the draws' own distribution, E|X − y| − E|X − X′|/2, in O(n log n).

    It takes NumPy's arrays or JAX's. The draws lie along the first axis, as in `Forecast.draws`.

    >>> float(crps(np.array([0.0, 2.0]), 1.0))
    0.5
    """
    draws = draws if hasattr(draws, "__array_namespace__") else np.asarray(draws)
    xp, count = draws.__array_namespace__(), len(draws)
    errors = xp.sort(xp.moveaxis(draws - xp.asarray(actual)[None], 0, -1), axis=-1)
    ranks = (2 * np.arange(count) + 1 - count) / count**2
    return xp.mean(abs(errors), axis=-1) - errors @ ranks
