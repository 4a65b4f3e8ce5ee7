"""`jts run`: the jobs that a config can name."""

import dataclasses
import datetime
import functools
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
from jts.api.options import Options, checked_season
from jts.api.tables import QUANTILES, checked_levels
from jts.choices import Reconciliation
from jts.errors import InputError
from jts.inference import methods
from jts.io import caching, configs, planning, sources, sweeps
from jts.io.configs import Config, Count, Place, Section
from jts.io.options import Plan
from jts.io.results import Results, collecting
from jts.kernels import devices
from jts.reporting import listing, log

# Other jobs are modules in this folder of the working directory, each with a `Config` and a `run`.
EXPERIMENTS = Path("experiments")


def _checked_method(method: str | dict[str, Any]) -> str | dict[str, Any]:
    if isinstance(method, dict):
        _with_settings(methods.named(str(method.get("name"))), method)
    return method


def _with_settings(usual: Any, table: dict[str, Any]) -> Any:
    known = [field.name for field in dataclasses.fields(usual)]
    if unknown := [name for name in table if name not in ("name", *known)]:
        raise InputError(f"{listing(unknown)} is no setting. They are {listing(known, 20)}")
    try:
        return dataclasses.replace(usual, **{n: table[n] for n in known if n in table})
    except TypeError:
        raise InputError("Give each setting a number, true or false") from None


class _Fitting(Section):
    model: str | None = None
    method: Annotated[str | dict[str, Any], AfterValidator(_checked_method)] | None = None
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


class _Reading(Config):
    data: Place
    reading: configs.Reading = configs.Reading()  # type: ignore[valid-type]


class _Fitted(_Fitting, _Reading):
    draws: Count | None = None

    def inputs(self) -> tuple[jts.TimeSeries, dict[str, Any]]:
        """The series, and the options to fit them with."""
        fitting = {name: getattr(self, name) for name in _Fitting.model_fields}
        if isinstance(self.ended, list):
            fitting["ended"] = [key if isinstance(key, str) else tuple(key) for key in self.ended]
        draws_for(getattr(self, "horizon", 1), self.draws)
        series, fitting = sources.history(self.data, dict(vars(self.reading)), fitting)
        if isinstance(self.method, dict):
            usual = methods.named(self.method["name"])
            if self.model is None and isinstance(usual, jts.Bank):
                usual = (
                    Options(planning.key(0), season=checked_season(self.season))
                    .setup(series)
                    .method
                )
            fitting["method"] = _with_settings(usual, self.method)
        return series, fitting


class _Forecasting(_Fitted):
    horizon: Count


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


class ImpactConfig(_Fitted):
    start: int | str | datetime.date | None = None
    end: int | str | datetime.date | None = None
    starts: Place | None = None
    quantiles: list[float] = Field([0.025, 0.5, 0.975])


class _Ranking(_Reading):
    regressors: list[str] | None = None
    holidays: Annotated[str, AfterValidator(configs.country_or_place)] | None = None
    top: Count | None = None
    horizon: Count | None = None
    quantiles: list[float] = Field(list(QUANTILES))


class CompareConfig(_Ranking):
    models: list[str]


class SearchConfig(_Ranking):
    budget: Count = 30
    season: float | list[float] | None = None


def forecast(config: ForecastConfig, results: Results) -> None:
    checked_levels(config.quantiles)
    planning.check(plan := Plan(**{name: getattr(config, name) for name in vars(Plan())}))
    (series, fitting), key, folder = config.inputs(), planning.key(config.seed), results.folder
    names, options = config.regressors or [], dict(vars(config.reading))
    future = sources.future(config.future, series, names, options)
    fit = jts.fit(series, **fitting, key=key)
    result, totals = planning.planned(fit, config.horizon, config.seed, config.draws, future, plan)
    results.table("forecast", totals.to_frame(config.quantiles))
    results.table("summary", fit.summary(), shown=False)
    planning.plot(result, folder / "forecast.png", plan)
    if result.targets is not None:
        results.table("targets", result.targets)
    if config.drivers:
        results.table("drivers", jts.decompose(result, key).to_frame(config.quantiles), shown=False)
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
    results.table("by_series", result.scores("series"), shown=False)
    if result.others:
        weights = {name: result.weight(name) for name in result.others}
        results.table("weights", pd.DataFrame(weights.items(), columns=["other", "weight"]))
    results.figure("backtest", jts.plot(result))


def impact(config: ImpactConfig, results: Results) -> None:
    levels, (series, fitting) = checked_levels(config.quantiles), config.inputs()
    start, key = sources.starts(config.start, config.starts, series), planning.key(config.seed)
    result = jts.impact(series, start, config.end, draws=config.draws, key=key, **fitting)
    results.table("summary", result.summary(levels))
    for name, cumulative in (("effects", False), ("cumulative", True)):
        results.table(name, result.to_frame(levels, cumulative), shown=False)
    results.figure("impact", jts.plot(result))


def rank(config: CompareConfig | SearchConfig, results: Results) -> None:
    levels, key = checked_levels(config.quantiles), planning.key(config.seed)
    draws_for(config.horizon or 1, None)
    if isinstance(config, CompareConfig):
        weigh = functools.partial(jts.compare, models=list(map(jts.blocks.parse, config.models)))
    else:
        weigh = functools.partial(jts.search, budget=config.budget, season=config.season)
    given = dict.fromkeys(_Fitting.model_fields) | config.model_dump(
        include={"regressors", "holidays"}
    )
    series, given = sources.history(config.data, dict(vars(config.reading)), given)
    result = weigh(series, regressors=given["regressors"], holidays=given["holidays"], key=key)
    results.table("ranking", result.to_frame(config.top))
    if config.horizon:
        averaged = jts.forecast(result.average(key=key), config.horizon, key)
        results.table("forecast", averaged.to_frame(levels))


JOBS: dict[str, tuple[type[Config], Callable]] = {
    "forecast": (ForecastConfig, forecast),
    "backtest": (BacktestConfig, backtest),
    "impact": (ImpactConfig, impact),
    "compare": (CompareConfig, rank),
    "search": (SearchConfig, rank),
}


def run(path: Path, changes: list[str], out: Path | None) -> None:
    keys = configs.load(path, changes)
    kind, work = _job(keys.get("job"), path)
    swept = sweeps.runs(keys, kind, path, changes) if "sweep" in keys else None
    config = None if swept else configs.checked(kind, keys, path)
    caching.cache_compilation()

    def once(config: Config, folder: Path) -> None:
        with (
            devices.using(config.device, config.precision),
            collecting(folder, config, devices.local()[0].device_kind, bool(swept)) as results,
            # For experiments that call JAX themselves.
            jax.default_device(devices.local()[0]),
            jax.enable_x64(devices.is_double()),
        ):
            work(config, results)

    if config:
        once(
            config,
            folder := out or Path("results", f"{path.stem}-{time.strftime('%Y%m%d-%H%M%S')}"),
        )
    else:
        sweeps.run(swept or [], folder := out or Path("results", f"{path.stem}-sweep"), once)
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
