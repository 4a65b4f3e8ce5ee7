"""What the commands do."""

from collections.abc import Callable
from contextlib import AbstractContextManager
from pathlib import Path
from typing import Any

import jax

import jts
from jts.api.backtest import DRAWS, GROUPINGS
from jts.api.forecast import draws_for
from jts.api.reconcile import reading_options
from jts.api.tables import checked_levels
from jts.data import merging
from jts.errors import InputError, require_choice, require_count
from jts.io import outputs, sources
from jts.io.options import Ranking, Wanted, numbers
from jts.io.reading import naming
from jts.io.writing import (
    PLOT_FORMATS,
)
from jts.kernels import devices
from jts.reporting import log

# Up to these sizes, a job spends longer on compiling than on its numbers.
FEW_VALUES, FEW_DRAWN = 2**11, 2**20


def forecast(
    data: Path, reading: dict[str, Any], fitting: dict[str, Any], horizon: int, wanted: Wanted
) -> None:
    _check(wanted, horizon, data, sources.holiday_file(fitting["holidays"]))
    series, fitting = sources.history(data, reading, fitting)
    draws_for(horizon, wanted.draws, fitting["hierarchy"])
    names = [each.labels.value for each in fitting["regressors"]]
    future = sources.future(wanted.future, series, names, reading)
    with _sized(series, horizon, wanted.draws):
        fit = jts.fit(series, **fitting, key=_key(wanted.seed))
        _deliver(fit, horizon, wanted, reading, future)


def update(
    saved: Path,
    data: Path,
    reading: dict[str, Any],
    ended: Any,
    horizon: int | None,
    wanted: Wanted,
) -> None:
    from jts.io import saving

    _check(wanted, horizon, saved, data)
    fit, remembered = saving.opened(saved)
    assert fit.data is not None
    series, names = fit.data, fit.options.inputs.names
    reading = sources.later_options(series, remembered, reading)
    options: Any = {name: choice for name, choice in reading.items() if name != "sheet"}
    future = sources.future(wanted.future, series, names, options)
    with naming(data):
        rows = sources.table_like(series, names, data, reading["sheet"])
        regressors = merging.regressors(series, rows, names, options) if names else None
        rows = rows.with_frame(rows.frame.drop(columns=names, errors="ignore"))
    with _sized(series, horizon or 1, wanted.draws):
        with naming(data):
            fit = jts.update(fit, rows, regressors=regressors, ended=ended, **options)
        _deliver(fit, horizon, wanted, reading, future)


def backtest(
    data: Path,
    reading: dict[str, Any],
    fitting: dict[str, Any],
    by: list[str],
    seed: int,
    out: Path | None,
    plot: Path | None,
    **options: Any,
) -> None:
    for name in by:
        require_choice("--by", name, GROUPINGS)
    files = {"out": out, "plot": plot}
    outputs.check(files, data, sources.holiday_file(fitting["holidays"]))
    series, fitting = sources.history(data, reading, fitting)
    with _sized(series, options["horizon"] * options["folds"], options["draws"] or DRAWS):
        result = jts.backtest(series, key=_key(seed), **options, **fitting)
    outputs.deliver(
        result.scores(by).reset_index(), files, plot=lambda path: jts.plot(result, path)
    )


def rank(data: Path, reading: dict[str, Any], weigh: Callable[..., Any], wanted: Ranking) -> None:
    """`weigh` is `jts.compare` or `jts.search`, with all but the series and the key."""
    if (wanted.forecast is None) != (wanted.horizon is None):
        raise InputError("--forecast and --horizon go together.")
    draws_for(horizon := 1 if wanted.horizon is None else wanted.horizon, None)
    require_count("top", 1 if wanted.top is None else wanted.top, most=10**6)
    levels, key = checked_levels(numbers("--quantiles", wanted.quantiles)), _key(wanted.seed)
    outputs.check(files := {"out": wanted.out, "forecast": wanted.forecast}, data)
    result = weigh(jts.read(data, **reading), key=key)

    def averaged(path: Path) -> None:
        jts.write(jts.forecast(result.average(key=key), horizon, key).to_frame(levels), path)

    outputs.deliver(result.to_frame(wanted.top), files, forecast=averaged)


def reconcile(
    data: Path,
    reading: Any,
    hierarchy: str | None,
    errors: str | None,
    residuals: Path | None,
    method: Any,
    non_negative: bool,
    quantiles: list[float],
    out: Path | None,
) -> None:
    checked_levels(quantiles)
    outputs.check({"out": out}, data, residuals)
    reading = reading_options(reading, hierarchy)
    base = jts.read(data, **reading)
    same = reading | {"value": None}
    result = jts.reconcile(
        base,
        hierarchy,
        errors=None if errors is None else jts.read(data, **same | {"value": errors}),
        residuals=None if residuals is None else jts.read(residuals, **same | {"sheet": None}),
        method=method,
        non_negative=non_negative,
    )
    if not result.converged:
        raise InputError("Nothing was written. Try another --method.")
    outputs.deliver(result.to_frame(quantiles), {"out": out})


def _sized(series: jts.TimeSeries, steps: int, draws: int | None) -> AbstractContextManager:
    drawn = len(series.names) * steps * draws_for(1, draws)
    return devices.briefly(series.values.size <= FEW_VALUES and drawn <= FEW_DRAWN)


def _check(wanted: Wanted, horizon: int | None, *inputs: Path | None) -> None:
    if horizon is not None:
        draws_for(horizon, wanted.draws)
    elif wanted.out or wanted.plot or not wanted.files:
        raise InputError("A forecast needs --horizon.")
    checked_levels(wanted.levels)
    outputs.check(wanted.files, *inputs, wanted.future)
    _key(wanted.seed)


def _deliver(
    fit: jts.Fit, horizon: int | None, wanted: Wanted, reading: dict[str, Any], future: Any
) -> None:
    key, levels, frame = _key(wanted.seed), wanted.levels, None
    if floored := int((fit.forecastable & (fit.floors == 0)).sum()):
        log.info("Never negative, so not forecast below zero: %s series.", f"{floored:,}")
    if horizon is not None:
        result = jts.forecast(fit, horizon, key, wanted.draws, future=future)
        frame = (result if wanted.per is None else result.per(wanted.per)).to_frame(levels)

    def components(path: Path) -> None:
        if path.suffix.lower() in PLOT_FORMATS:
            jts.plot(jts.decompose(fit, key), path)
        else:
            jts.write(jts.decompose(fit, key).to_frame(levels), path)

    outputs.deliver(
        frame,
        wanted.files,
        plot=lambda path: jts.plot(result, path),
        summary=lambda path: jts.write(fit.summary(), path),
        components=components,
        anomalies=lambda path: jts.write(fit.anomalies(), path),
        coefficients=lambda path: jts.write(fit.coefficients(levels), path),
        save=lambda path: jts.save(fit, path, reading=reading),
    )


def _key(seed: int) -> jax.Array:
    require_count("seed", seed, most=2**31 - 1, least=0)
    return jax.random.key(seed)
