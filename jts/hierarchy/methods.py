"""The ways to reconcile, and what each takes for the covariance of the base errors."""

from collections.abc import Callable
from typing import get_args

import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float

from jts.choices import Reconciliation
from jts.errors import InputError, require_choice
from jts.hierarchy.nodes import Hierarchy
from jts.hierarchy.structure import WEIGHTED
from jts.kernels.covariance import Covariance

# Each node's weight, from its number of leaves, its variance, and whether it is above the leaves.
DIAGONALS: dict[str, Callable[[Array, Array, Array], Array]] = {
    "balanced": lambda sizes, variances, upper: variances / sizes,
    "bottom_up": lambda sizes, variances, upper: upper.astype(sizes.dtype),
    "identity": lambda sizes, variances, upper: jnp.ones_like(sizes),
    "structural": lambda sizes, variances, upper: sizes,
    "variance": lambda sizes, variances, upper: variances,
}
NEED_VARIANCES = ("balanced", "variance", "shrinkage")
UNCONVERGED = (
    "The reconciliation did not converge. Its results add up, but are not the best that do."
    " Variances of zero, or of vastly different sizes, can cause this."
)


def require_method(method: str, hierarchy: Hierarchy) -> None:
    require_choice("The way to reconcile", method, get_args(Reconciliation))
    if method == "top_down":
        require_plain(hierarchy, "top_down")
        if np.ptp(hierarchy.ancestors[0]):
            raise InputError("top_down needs one node that sums all the leaves.")


def require_plain(hierarchy: Hierarchy, purpose: str) -> None:
    if (hierarchy.levels == WEIGHTED).any():
        raise InputError(f"{purpose} needs a summing matrix of zeros and ones.")


def weights(
    method: str,
    uppers: int,
    sizes: Float[Array, " nodes"],
    variances: Float[Array, " nodes"],
    correlation: Covariance,
) -> Covariance:
    """W of any method but top_down. Its overall scale makes no difference."""
    variances = variances / jnp.where(variances.max() > 0, variances.max(), 1)
    if method == "shrinkage":
        return correlation.scaled(variances)
    return Covariance.independent(
        DIAGONALS[method](sizes, variances, jnp.arange(len(sizes)) < uppers)
    )
