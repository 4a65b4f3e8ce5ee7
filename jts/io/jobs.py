"""`jts run`: the jobs that a config can name."""

import importlib
import sys
import time
from collections.abc import Callable
from pathlib import Path
from typing import Annotated, Any

import jax
import pandas as pd
from pydantic import AfterValidator, Field

import jts
from jts.api.drawing import draws_for
from jts.api.tables import QUANTILES, checked_levels
from jts.choices import Reconciliation
from jts.errors import InputError
from jts.io import caching, configs, planning, sources
from jts.io.configs import Config, Count, Place, Section
from jts.io.options import Plan
from jts.io.results import Results, collecting
from jts.kernels import devices
from jts.reporting import listing, log

# Other jobs are modules in this folder of the working directory, each with a `Config` and a `run`.
EXPERIMENTS = Path("experiments")


class _Fitting(Section):
    model: str | None = None
    method: str | None = None
    season: float | list[float] | None = None
    regressors: list[str] | None = None
    holidays: Annotated[str, AfterValidator(configs.country_or_place)] | None = None
    holiday_window: list[int] | None = None
    bounds: list[float] | None = None
    exclude: Place | None = None
    censored: Place | None = None
    allow_negative: bool | None = None
    hierarchy: str | None = None
    reconcile: Reconciliation | None = None
    ended: Count | list[str | list[str]] | None = None


class _Forecasting(_Fitting, Config):
    data: Place
    horizon: Count
    draws: Count | None = None
    reading: configs.Reading = configs.Reading()  # type: ignore[valid-type]

    def inputs(self) -> tuple[jts.TimeSeries, dict[str, Any]]:
        """The series, and the options to fit them with."""
        fitting = {name: getattr(self, name) for name in _Fitting.model_fields}
        if isinstance(self.ended, list):
            fitting["ended"] = [key if isinstance(key, str) else tuple(key) for key in self.ended]
        draws_for(self.horizon, self.draws)
        return sources.history(self.data, dict(vars(self.reading)), fitting)


class ForecastConfig(_Forecasting):
    quantiles: list[float] = Field(list(QUANTILES))
    per: Count | str | None = None
    future: Place | None = None
    combine: Place | None = None
    weight: float | None = None
    given: Place | None = None
    by: list[str] | None = None
    ending: Count | str | None = None
    actuals: bool = False
    overlay: Place | None = None
    drivers: bool = False
    report: bool = False
    folds: Count | None = None  # of a backtest for the report


class BacktestConfig(_Forecasting):
    folds: Count = 4
    spacing: Count | None = None
    own_ends: bool = False
    against: list[Place] = Field([])


def forecast(config: ForecastConfig, results: Results) -> None:
    checked_levels(config.quantiles)
    planning.check(plan := Plan(**{name: getattr(config, name) for name in vars(Plan())}))
    (series, fitting), key, folder = config.inputs(), planning.key(config.seed), results.folder
    names, options = config.regressors or [], dict(vars(config.reading))
    future = sources.future(config.future, series, names, options)
    fit = jts.fit(series, **fitting, key=key)
    result, totals = planning.planned(fit, config.horizon, config.seed, config.draws, future, plan)
    results.table("forecast", totals.to_frame(config.quantiles))
    jts.write(fit.summary(), folder / "summary.csv")
    planning.plot(result, folder / "forecast.png", plan)
    if result.targets is not None:
        results.table("targets", result.targets)
    if config.drivers:
        jts.write(jts.decompose(result, key).to_frame(config.quantiles), folder / "drivers.csv")
    if config.report:
        folds, shown = config.folds, None if totals is result else totals
        tested = jts.backtest(series, config.horizon, folds, key=key, **fitting) if folds else None
        jts.report(result, folder / "report.html", totals=shown, backtest=tested)


def backtest(config: BacktestConfig, results: Results) -> None:
    series, fitting = config.inputs()
    options: Any = {
        "spacing": config.spacing,
        "own_ends": config.own_ends,
        "key": jax.random.key(config.seed),
        "draws": config.draws,
        "against": planning.rivals(config.against, series),
    }
    result = jts.backtest(series, config.horizon, config.folds, **options, **fitting)
    results.table("scores", result.scores())
    for grouping in ("level", "step"):
        results.table(f"by_{grouping}", result.scores(grouping))
    jts.write(result.scores("series"), results.folder / "by_series.csv")
    if result.others:
        weights = {name: result.weight(name) for name in result.others}
        results.table("weights", pd.DataFrame(weights.items(), columns=["other", "weight"]))
    results.figure("backtest", jts.plot(result))


JOBS: dict[str, tuple[type[Config], Callable]] = {
    "forecast": (ForecastConfig, forecast),
    "backtest": (BacktestConfig, backtest),
}


def run(path: Path, changes: list[str], out: Path | None) -> None:
    keys = configs.load(path, changes)
    kind, work = _job(keys.get("job"), path)
    config = configs.checked(kind, keys, path)
    caching.cache_compilation()
    folder = out or Path("results", f"{path.stem}-{time.strftime('%Y%m%d-%H%M%S')}")
    with (
        devices.using(config.device, config.precision),
        collecting(folder, config, devices.local()[0].device_kind) as results,
        # For experiments that call JAX themselves.
        jax.default_device(devices.local()[0]),
        jax.enable_x64(devices.is_double()),
    ):
        work(config, results)
    log.info("Wrote %s.", folder)


def _job(name: Any, path: Path) -> tuple[type[Config], Callable]:
    if isinstance(name, str) and name in JOBS:
        return JOBS[name]
    if isinstance(name, str) and name.isidentifier() and (EXPERIMENTS / f"{name}.py").is_file():
        sys.path.insert(0, str(EXPERIMENTS.resolve()))
        try:
            module = importlib.import_module(name)
        except ModuleNotFoundError as error:
            raise InputError(f"{name} needs {error.name}: see jts's extra `experiments`.") from None
        if hasattr(module, "Config") and hasattr(module, "run"):
            return module.Config, module.run
    raise InputError(
        f"{path}: job {'is missing' if name is None else f'cannot be {name!r}'}. The jobs are"
        f" {listing(JOBS)}, and the experiments in the working directory's folder {EXPERIMENTS}."
    )
