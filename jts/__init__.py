"""Bayesian forecasting of many related time series, on JAX."""

from jts.errors import InputError

# Lazy, so that `jts --help` waits for neither JAX nor pandas.
lazy import jts.blocks as blocks
lazy import jts.conjugate as conjugate
lazy import jts.core as core
lazy import jts.kalman as kalman
lazy import jts.likelihoods as likelihoods
lazy import jts.nested as nested
lazy import jts.running as running
lazy import jts.sequential as sequential
lazy import jts.synthetic as synthetic
lazy from jts.api.backtest import Backtest, backtest
lazy from jts.api.changes import changes
lazy from jts.api.combine import combine
lazy from jts.api.compare import Comparison, compare
lazy from jts.api.decompose import Decomposition, changepoints, decompose, regimes
lazy from jts.api.drawing import forecast
lazy from jts.api.fit import fit
lazy from jts.api.forecast import Forecast
lazy from jts.api.impact import Impact, impact
lazy from jts.api.nowcasting import nowcast
lazy from jts.api.reconcile import Reconciled, reconcile
lazy from jts.api.results import Fit
lazy from jts.api.search import search
lazy from jts.api.simulate import Simulation, numpyro_model, simulate
lazy from jts.api.update import update
lazy from jts.blocks.regression import Effect
lazy from jts.data.calendar import Step
lazy from jts.data.holidays import Holidays
lazy from jts.data.timeseries import TimeSeries
lazy from jts.hierarchy.nodes import Hierarchy
lazy from jts.inference.settings import NUTS, Bank, Conjugate, Metropolis, Variational
lazy from jts.io.plots import plot
lazy from jts.io.reading import read
lazy from jts.io.reports import report
lazy from jts.io.saving import load, save
lazy from jts.io.starting import quick_start
lazy from jts.io.writing import write
lazy from jts.kernels.devices import using
lazy from jts.kernels.scores import crps

__version__ = "0.1.0"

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
    "Impact",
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
    "impact",
    "kalman",
    "likelihoods",
    "load",
    "nested",
    "nowcast",
    "numpyro_model",
    "plot",
    "quick_start",
    "read",
    "reconcile",
    "regimes",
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
