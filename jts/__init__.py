"""Bayesian forecasting of many related time series, on JAX."""

import pkgutil
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from jts import blocks, conjugate, kalman, likelihoods, nested, running, sequential, synthetic
    from jts.edges.plots import plot
    from jts.edges.reading import read
    from jts.edges.writing import write
    from jts.errors import InputError
    from jts.hierarchy.nodes import Hierarchy
    from jts.inference.settings import Bank
    from jts.series.calendar import Step
    from jts.series.timeseries import TimeSeries
    from jts.verbs.backtest import Backtest, backtest
    from jts.verbs.fit import Fit, fit
    from jts.verbs.forecast import Forecast, forecast
    from jts.verbs.reconcile import Reconciled, reconcile

__version__ = "0.1.0"

# Names are imported on first use, so that `jts --help` waits for neither JAX nor pandas.
_HOMES = {
    "Backtest": "jts.verbs.backtest:Backtest",
    "Bank": "jts.inference.settings:Bank",
    "Fit": "jts.verbs.fit:Fit",
    "Forecast": "jts.verbs.forecast:Forecast",
    "Hierarchy": "jts.hierarchy.nodes:Hierarchy",
    "InputError": "jts.errors:InputError",
    "Reconciled": "jts.verbs.reconcile:Reconciled",
    "Step": "jts.series.calendar:Step",
    "TimeSeries": "jts.series.timeseries:TimeSeries",
    "backtest": "jts.verbs.backtest:backtest",
    "blocks": "jts.blocks",
    "conjugate": "jts.conjugate",
    "fit": "jts.verbs.fit:fit",
    "forecast": "jts.verbs.forecast:forecast",
    "kalman": "jts.kalman",
    "likelihoods": "jts.likelihoods",
    "nested": "jts.nested",
    "plot": "jts.edges.plots:plot",
    "read": "jts.edges.reading:read",
    "reconcile": "jts.verbs.reconcile:reconcile",
    "running": "jts.running",
    "sequential": "jts.sequential",
    "synthetic": "jts.synthetic",
    "write": "jts.edges.writing:write",
}

__all__ = [
    "Backtest",
    "Bank",
    "Fit",
    "Forecast",
    "Hierarchy",
    "InputError",
    "Reconciled",
    "Step",
    "TimeSeries",
    "backtest",
    "blocks",
    "conjugate",
    "fit",
    "forecast",
    "kalman",
    "likelihoods",
    "nested",
    "plot",
    "read",
    "reconcile",
    "running",
    "sequential",
    "synthetic",
    "write",
]


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module 'jts' has no attribute {name!r}")
    return pkgutil.resolve_name(_HOMES[name])


def __dir__() -> list[str]:
    return __all__
