"""Marginal likelihoods from the filter's sums, with the overall scale σ integrated out."""

from typing import NamedTuple

import numpy as np

from jts.inference.bank import filtering
from jts.inference.candidates import Candidates, Space
from jts.inference.panel import BORROWED_COUNT, Panel
from jts.inference.settings import Bank
from jts.kernels.conjugate import log_gamma_integral

# Far errors are few and noisy in a short series. At this length they get half of their share.
HALF_FORESIGHT = 60
TINY = 1e-300


def scale_prior(steps: np.ndarray, step_variance: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The inverse-gamma shape and scale of σ². With no borrowed step both are 0: p(σ) ∝ 1/σ."""
    shape = np.where(steps > 0, BORROWED_COUNT / 2, 0.0)
    return shape, shape * steps**2 / (step_variance + TINY)


class Table(NamedTuple):
    """Each is series × candidates × transforms, and −inf where the candidate cannot serve."""

    exact: np.ndarray  # the log density in the data's units, given the first value if that is open
    scores: np.ndarray  # what the weights follow, under the settings' caution


def table(
    space: Space, panel: Panel, candidates: Candidates, rows: np.ndarray, settings: Bank
) -> Table:
    """Weigh every candidate for the series `rows`."""
    weights = panel.recency(settings.memory, rows)
    squares, log_scales = filtering.sums(space, panel, candidates, rows, weights)
    counts = np.array([panel.counts[rows], weights.sum(axis=1)])[..., None, None]
    jacobians = panel.log_jacobians(rows, weights > 0, weights)[:, :, None]

    def log_density(which: int) -> np.ndarray:
        half = counts[which] / 2
        logs = jacobians[which] - half * np.log(2 * np.pi) - log_scales[which]
        if space.scale_free:
            return logs + _integrated(half, squares[which], panel.borrowed_steps[rows], candidates)
        return logs - squares[which] / 2

    with np.errstate(invalid="ignore", divide="ignore", over="ignore"):
        exact, count = log_density(0), counts[1]
        precision = count / (squares[1] + TINY) if space.scale_free else 1.0
        far_minus_near = log_scales[1] - log_scales[2] + (squares[1] - squares[2]) * precision / 2
        foresight = settings.foresight * count / (count + HALF_FORESIGHT)
        recent = exact if np.isinf(settings.memory) else log_density(1)
        scores = recent + foresight * far_minus_near
        scores /= 1 + count / settings.trust
    # A candidate whose variance vanished or overflowed gets no weight.
    return Table(*(np.where(np.isfinite(logs), logs, -np.inf) for logs in (exact, scores)))


def _integrated(
    half: np.ndarray, squares: np.ndarray, steps: np.ndarray, candidates: Candidates
) -> np.ndarray:
    """The log of ∫ σ^(−2·half) exp(−squares/2σ²) over the prior of σ²."""
    borrows = steps[:, 0] > 0
    logs = log_gamma_integral(half, squares / 2 + TINY)
    shape, scale = scale_prior(steps[borrows, None, :], candidates.step_variance[:, None])
    after = log_gamma_integral(shape + half[borrows], scale + squares[borrows] / 2)
    logs[borrows] = after - log_gamma_integral(shape, scale)
    return logs
