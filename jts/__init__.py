"""Bayesian forecasting of many related time series, on JAX."""

import pkgutil
from typing import TYPE_CHECKING, Any

from jts.errors import InputError

if TYPE_CHECKING:
    from jts import (
        blocks,
        conjugate,
        core,
        kalman,
        likelihoods,
        nested,
        running,
        sequential,
        synthetic,
    )
    from jts.api.backtest import Backtest, backtest
    from jts.api.changes import changes
    from jts.api.combine import combine
    from jts.api.compare import Comparison, compare
    from jts.api.decompose import Decomposition, changepoints, decompose
    from jts.api.drawing import forecast
    from jts.api.fit import fit
    from jts.api.forecast import Forecast
    from jts.api.reconcile import Reconciled, reconcile
    from jts.api.results import Fit
    from jts.api.search import search
    from jts.api.simulate import Simulation, numpyro_model, simulate
    from jts.api.update import update
    from jts.blocks.regression import Effect
    from jts.data.calendar import Step
    from jts.data.holidays import Holidays
    from jts.data.timeseries import TimeSeries
    from jts.hierarchy.nodes import Hierarchy
    from jts.inference.settings import NUTS, Bank, Conjugate, Metropolis, Variational
    from jts.io.plots import plot
    from jts.io.reading import read
    from jts.io.reports import report
    from jts.io.saving import load, save
    from jts.io.writing import write
    from jts.kernels.devices import using
    from jts.kernels.scores import crps

__version__ = "0.1.0"

# Names are imported on first use, so that `jts --help` waits for neither JAX nor pandas.
_HOMES = {
    "Backtest": "jts.api.backtest:Backtest",
    "Bank": "jts.inference.settings:Bank",
    "Comparison": "jts.api.compare:Comparison",
    "Conjugate": "jts.inference.settings:Conjugate",
    "Decomposition": "jts.api.decompose:Decomposition",
    "Effect": "jts.blocks.regression:Effect",
    "Fit": "jts.api.results:Fit",
    "Forecast": "jts.api.forecast:Forecast",
    "Hierarchy": "jts.hierarchy.nodes:Hierarchy",
    "Holidays": "jts.data.holidays:Holidays",
    "Metropolis": "jts.inference.settings:Metropolis",
    "NUTS": "jts.inference.settings:NUTS",
    "Reconciled": "jts.api.reconcile:Reconciled",
    "Simulation": "jts.api.simulate:Simulation",
    "Step": "jts.data.calendar:Step",
    "TimeSeries": "jts.data.timeseries:TimeSeries",
    "Variational": "jts.inference.settings:Variational",
    "backtest": "jts.api.backtest:backtest",
    "blocks": "jts.blocks",
    "changepoints": "jts.api.decompose:changepoints",
    "changes": "jts.api.changes:changes",
    "combine": "jts.api.combine:combine",
    "compare": "jts.api.compare:compare",
    "conjugate": "jts.conjugate",
    "core": "jts.core",
    "crps": "jts.kernels.scores:crps",
    "decompose": "jts.api.decompose:decompose",
    "fit": "jts.api.fit:fit",
    "forecast": "jts.api.drawing:forecast",
    "kalman": "jts.kalman",
    "likelihoods": "jts.likelihoods",
    "load": "jts.io.saving:load",
    "nested": "jts.nested",
    "numpyro_model": "jts.api.simulate:numpyro_model",
    "plot": "jts.io.plots:plot",
    "read": "jts.io.reading:read",
    "reconcile": "jts.api.reconcile:reconcile",
    "report": "jts.io.reports:report",
    "running": "jts.running",
    "save": "jts.io.saving:save",
    "search": "jts.api.search:search",
    "sequential": "jts.sequential",
    "simulate": "jts.api.simulate:simulate",
    "synthetic": "jts.synthetic",
    "update": "jts.api.update:update",
    "using": "jts.kernels.devices:using",
    "write": "jts.io.writing:write",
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
    "changes",
    "combine",
    "compare",
    "conjugate",
    "core",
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
    "report",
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
