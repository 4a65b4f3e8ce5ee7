"""The axes in which walks move, and the test of when they have moved enough."""

from collections.abc import Callable
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float

from jts.kernels import linalg
from jts.kernels.nested.cube import Chart

# A neighbourhood reaches to the nearest of this many points.
NEIGHBOURS = 64


class Frame(NamedTuple):
    """For each half of the lanes, the other half's Gaussian, and that half in its whitened axes."""

    centres: Float[Array, "2 1 d"]
    roots: Float[Array, "2 d d"]
    starts: Float[Array, "2 lanes d"]
    partners: Float[Array, "2 lanes d"]
    correlation: Float[Array, "d d"]
    log_priors: Float[Array, "2 lanes"]
    misfit: Float[Array, ""]  # the cross-entropy of the Gaussians, up to a constant


def fit(
    chart: Chart, cube: Float[Array, "2 lanes d"], past: Float[Array, "d d"], flat: Array
) -> tuple[Chart, Frame]:
    """In the chart that a Gaussian fits better, or in the cube's own if `flat` is true.

    Logits spare walks the cube's faces, but bend a narrow ridge, and make like modes unlike.
    """
    both = jax.vmap(lambda own: _frame(chart._replace(flat=own), cube, past))(
        np.array([False, True])
    )
    flat = flat | (both.misfit[1] < both.misfit[0])
    return chart._replace(flat=flat), jax.tree.map(lambda pair: pair[flat * 1], both)


def _frame(chart: Chart, cube: Float[Array, "2 lanes d"], past: Float[Array, "d d"]) -> Frame:
    scores, (_, lanes, d) = chart.scores(cube), cube.shape
    centres = scores[::-1].mean(axis=1, keepdims=True)
    both = jnp.concatenate([scores, scores[::-1]], axis=1) - centres
    scatter = both[:, lanes:].mT @ both[:, lanes:] / lanes
    spreads = jnp.sqrt(jnp.diagonal(scatter, axis1=1, axis2=2)) + jnp.finfo(scores.dtype).eps
    scales = spreads[:, :, None] * spreads[:, None, :]
    # In many dimensions one pass has too few points to tell the shape, and changes it little.
    fresh = min(max(lanes / d**2, 4 / d), 1)
    correlations = fresh * scatter / scales + (1 - fresh) * past[None]
    roots, whitening = jax.vmap(linalg.factors)(correlations * scales)
    white = both @ whitening.mT
    starts, partners, log_priors = white[:, :lanes], white[:, lanes:], chart.log_prior(scores)
    log_volume = jnp.log(jnp.diagonal(roots, axis1=1, axis2=2)).sum() / 2
    misfit = log_volume + d / 2 * jnp.log(jnp.mean(starts**2)) + log_priors.mean()
    return Frame(centres, roots, starts, partners, correlations.mean(axis=0), log_priors, misfit)


def judge(
    frame: Frame, log_likelihoods: Float[Array, "2 lanes"], memory: float
) -> Callable[[Array, Array, Array], tuple[Array, Array]]:
    """The test of whether lanes have forgotten their starts, and of whether some axis is stuck.

    They must have left their neighbourhoods, and be correlated with their starts by less than
    `memory` in likelihood and along every axis. An axis that could not get there in the steps left
    is let off: it is one that separates modes.
    """
    lanes, tiny = log_likelihoods.shape[1], jnp.finfo(log_likelihoods.dtype).tiny
    some = frame.partners[:, :: max(lanes // NEIGHBOURS, 1)]
    nearest = (jnp.sum(some**2, axis=2, keepdims=True) - 2 * some @ frame.starts.mT).min(axis=1)
    neighbourhoods = jnp.maximum(jnp.sum(frame.starts**2, axis=2) + nearest, tiny)
    spread = frame.starts - frame.starts.mean(axis=1, keepdims=True)
    spread /= jnp.sum(spread**2, axis=(0, 1), keepdims=True) + tiny
    sides = np.sign(np.arange(lanes) - (lanes - 1) / 2)[None] / lanes

    def is_mixed(white: Array, reached: Array, spent: Array) -> tuple[Array, Array]:
        travelled = jnp.sum((white - frame.starts) ** 2, axis=2) / neighbourhoods
        higher = reached > log_likelihoods[0, lanes // 2]
        axes = jnp.sum(white * spread, axis=(0, 1))
        lagging = (axes > memory) & (axes < memory**spent)
        local = jnp.maximum(jnp.mean(jnp.maximum(1 - travelled, 0)), jnp.sum(higher * sides))
        return (local <= memory) & ~lagging.any(), axes.max() > (1 + memory) / 2

    return is_mixed
