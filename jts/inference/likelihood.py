"""Marginal likelihoods from the filter's sums, with the overall scale σ integrated out."""

import math

import numpy as np
from jaxtyping import Float

from jts.inference import filtering
from jts.inference.candidates import Candidates, Space
from jts.inference.panel import Panel

# A short series takes the panel's size of step as firmly as this many observations would tell it.
BORROWED_COUNT = 4
TINY = 1e-300


def scale_prior(steps: np.ndarray, step_variance: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The inverse-gamma shape and scale of σ². With no borrowed step both are 0: p(σ) ∝ 1/σ."""
    shape = np.where(steps > 0, BORROWED_COUNT / 2, 0.0)
    return shape, shape * steps**2 / (step_variance + TINY)


def table(
    space: Space, panel: Panel, candidates: Candidates, rows: np.ndarray
) -> Float[np.ndarray, "rows k transforms"]:
    """The log density of each series in its own units, given its first value if that is open."""
    sums = filtering.sums(space, panel, candidates, rows)
    half = panel.counts[rows, None, None] / 2
    logs = (
        panel.log_jacobians[rows, None, :] - half * np.log(2 * np.pi) - sums.log_scales[..., None]
    )
    with np.errstate(invalid="ignore", divide="ignore"):
        if space.scale_free:
            logs += _integrated(half, sums.squares, panel.borrowed_steps[rows], candidates)
        else:
            logs -= sums.squares / 2
    # A candidate whose variance vanished or overflowed gets no weight.
    return np.where(np.isfinite(logs), logs, -np.inf)


def _integrated(
    half: np.ndarray, squares: np.ndarray, steps: np.ndarray, candidates: Candidates
) -> np.ndarray:
    """The log of ∫ σ^(−2·half) exp(−squares/2σ²) over the prior of σ²."""
    log_gamma, borrows = np.vectorize(math.lgamma, otypes=[float]), steps[:, 0] > 0
    logs = log_gamma(np.maximum(half, 0.5)) - half * np.log(squares / 2 + TINY)
    shape, scale = scale_prior(steps[borrows, None, :], candidates.step_variance[:, None])
    posterior_shape, posterior_scale = shape + half[borrows], scale + squares[borrows] / 2
    logs[borrows] = log_gamma(posterior_shape) - posterior_shape * np.log(posterior_scale)
    logs[borrows] -= log_gamma(shape) - shape * np.log(scale)
    return logs
