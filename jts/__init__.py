"""Bayesian forecasting of many related time series, on JAX."""

import pkgutil
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from jts import blocks, conjugate, kalman, likelihoods, nested, running, sequential, synthetic
    from jts.blocks.effects import Effect
    from jts.edges.plots import plot
    from jts.edges.reading import read
    from jts.edges.saving import load, save
    from jts.edges.writing import write
    from jts.errors import InputError
    from jts.hierarchy.nodes import Hierarchy
    from jts.inference.settings import NUTS, Bank, Conjugate, Metropolis, Variational
    from jts.kernels.devices import using
    from jts.kernels.scores import crps
    from jts.series.calendar import Step
    from jts.series.holidays import Holidays
    from jts.series.timeseries import TimeSeries
    from jts.verbs.backtest import Backtest, backtest
    from jts.verbs.compare import Comparison, compare
    from jts.verbs.decompose import Decomposition, changepoints, decompose
    from jts.verbs.fit import Fit, fit
    from jts.verbs.forecast import Forecast, forecast
    from jts.verbs.reconcile import Reconciled, reconcile
    from jts.verbs.search import search
    from jts.verbs.simulate import Simulation, numpyro_model, simulate
    from jts.verbs.update import update

__version__ = "0.1.0"

# Names are imported on first use, so that `jts --help` waits for neither JAX nor pandas.
_HOMES = {
    "Backtest": "jts.verbs.backtest:Backtest",
    "Bank": "jts.inference.settings:Bank",
    "Comparison": "jts.verbs.compare:Comparison",
    "Conjugate": "jts.inference.settings:Conjugate",
    "Decomposition": "jts.verbs.decompose:Decomposition",
    "Effect": "jts.blocks.effects:Effect",
    "Fit": "jts.verbs.fit:Fit",
    "Forecast": "jts.verbs.forecast:Forecast",
    "Hierarchy": "jts.hierarchy.nodes:Hierarchy",
    "Holidays": "jts.series.holidays:Holidays",
    "InputError": "jts.errors:InputError",
    "Metropolis": "jts.inference.settings:Metropolis",
    "NUTS": "jts.inference.settings:NUTS",
    "Reconciled": "jts.verbs.reconcile:Reconciled",
    "Simulation": "jts.verbs.simulate:Simulation",
    "Step": "jts.series.calendar:Step",
    "TimeSeries": "jts.series.timeseries:TimeSeries",
    "Variational": "jts.inference.settings:Variational",
    "backtest": "jts.verbs.backtest:backtest",
    "blocks": "jts.blocks",
    "changepoints": "jts.verbs.decompose:changepoints",
    "compare": "jts.verbs.compare:compare",
    "conjugate": "jts.conjugate",
    "crps": "jts.kernels.scores:crps",
    "decompose": "jts.verbs.decompose:decompose",
    "fit": "jts.verbs.fit:fit",
    "forecast": "jts.verbs.forecast:forecast",
    "kalman": "jts.kalman",
    "likelihoods": "jts.likelihoods",
    "load": "jts.edges.saving:load",
    "nested": "jts.nested",
    "numpyro_model": "jts.verbs.simulate:numpyro_model",
    "plot": "jts.edges.plots:plot",
    "read": "jts.edges.reading:read",
    "reconcile": "jts.verbs.reconcile:reconcile",
    "running": "jts.running",
    "save": "jts.edges.saving:save",
    "search": "jts.verbs.search:search",
    "sequential": "jts.sequential",
    "simulate": "jts.verbs.simulate:simulate",
    "synthetic": "jts.synthetic",
    "update": "jts.verbs.update:update",
    "using": "jts.kernels.devices:using",
    "write": "jts.edges.writing:write",
}

__all__ = [
    "NUTS",
    "Backtest",
    "Bank",
    "Comparison",
    "Conjugate",
    "Decomposition",
    "Effect",
    "Fit",
    "Forecast",
    "Hierarchy",
    "Holidays",
    "InputError",
    "Metropolis",
    "Reconciled",
    "Simulation",
    "Step",
    "TimeSeries",
    "Variational",
    "backtest",
    "blocks",
    "changepoints",
    "compare",
    "conjugate",
    "crps",
    "decompose",
    "fit",
    "forecast",
    "kalman",
    "likelihoods",
    "load",
    "nested",
    "numpyro_model",
    "plot",
    "read",
    "reconcile",
    "running",
    "save",
    "search",
    "sequential",
    "simulate",
    "synthetic",
    "update",
    "using",
    "write",
]


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module 'jts' has no attribute {name!r}")
    return pkgutil.resolve_name(_HOMES[name])


def __dir__() -> list[str]:
    return __all__
