"""Choose a likelihood for positive data by the maximum deviation test."""

import warnings
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import pandas as pd
from scipy import stats
from scipy.special import ndtr

from jts.errors import InputError

__all__ = ["FAMILIES", "Density", "rank"]

# SciPy's names. Each is fitted with its location at zero.
FAMILIES = ("fisk", "lognorm", "weibull_min", "gamma", "invgauss", "burr12", "lomax", "expon")
PERCENTILES = np.arange(1, 100) / 100
FEWEST_VALUES, GRID = 10, 2048


class Density:
    """A Gaussian kernel density estimate of positive values, made on their logs.

    So it puts no mass below zero, and a long tail does not blur the bulk.
    """

    def __init__(self, values: Any) -> None:
        values = np.asarray(values, float)
        values = values[~np.isnan(values)]
        if not (np.isfinite(values) & (values > 0)).all():
            raise InputError("These distributions need finite values above zero.")
        if len(values) < FEWEST_VALUES or not np.ptp(values):
            raise InputError(f"A density needs {FEWEST_VALUES} values or more, not all the same.")
        self.values, logs = values, np.log(values)
        # Silverman's rule of thumb.
        self.bandwidth = 0.9 * min(logs.std(), stats.iqr(logs) / 1.34 or np.inf) * len(logs) ** -0.2
        counts, edges = np.histogram(logs, GRID)
        self._centres, self._weights = (edges[1:] + edges[:-1]) / 2, counts / len(logs)

    def pdf(self, x: Any) -> np.ndarray:
        return self._mixed(stats.norm.pdf, x) / np.where(np.asarray(x) > 0, x, 1) / self.bandwidth

    def cdf(self, x: Any) -> np.ndarray:
        return self._mixed(ndtr, x)

    def ppf(self, levels: Any) -> np.ndarray:
        ends = self._centres[[0, -1]] + 6 * self.bandwidth * np.array([-1, 1])
        logs = np.linspace(ends[0], ends[1], GRID)
        return np.exp(np.interp(levels, self.cdf(np.exp(logs)), logs))

    def _mixed(self, kernel: Callable, x: Any) -> np.ndarray:
        logs = np.log(np.maximum(x, np.finfo(float).tiny))
        return kernel((logs[..., None] - self._centres) / self.bandwidth) @ self._weights


def rank(values: Any, tolerance: float, families: Sequence[str] = FAMILIES) -> pd.DataFrame:
    """Fit each family by maximum likelihood, and list the best first.

    `score` counts the percentiles, of 99, that lie within `tolerance` of the kernel density
    estimate's, in the data's units. Ties go to the lower `bic`. `fit` is SciPy's distribution.

    >>> waits = np.random.default_rng(0).weibull(3, 2000) * 10
    >>> rank(waits, tolerance=0.3).index[0]
    'weibull_min'
    """
    if not tolerance > 0:
        raise InputError("tolerance must be above zero.")
    density, rows = Density(values), {}
    reference, unit = density.ppf(PERCENTILES), np.median(density.values)
    for name in families:
        family = getattr(stats, name, None)
        if not isinstance(family, stats.rv_continuous):
            raise InputError(f"SciPy has no continuous distribution {name!r}.")
        # The optimiser passes through parameters that overflow.
        with warnings.catch_warnings(action="ignore", category=RuntimeWarning):
            *shapes, _, scale = family.fit(density.values / unit, floc=0)
            fit = family(*shapes, scale=scale * unit)
            deviations = abs(fit.ppf(PERCENTILES) - reference)
            total = fit.logpdf(density.values).sum()
        rows[name] = {
            "score": np.count_nonzero(deviations <= tolerance),
            "deviation": deviations.max(),
            "bic": (len(shapes) + 1) * np.log(len(density.values)) - 2 * total,
            "fit": fit,
        }
    table = pd.DataFrame.from_dict(rows, orient="index").rename_axis("family")
    return table.sort_values(["score", "bic"], ascending=[False, True])
