"""What the commands do."""

from collections.abc import Callable
from contextlib import AbstractContextManager
from pathlib import Path
from typing import Any

import jts
from jts.api.backtest import DRAWS, GROUPINGS
from jts.api.drawing import draws_for, planned
from jts.api.reconcile import reading_options
from jts.api.tables import checked_levels
from jts.data import merging
from jts.errors import InputError, require_choice, require_count
from jts.io import outputs, planning, sources
from jts.io.options import Intervention, Plan, Ranking, Wanted, numbers
from jts.io.reading import naming
from jts.io.writing import PLOT_FORMATS
from jts.kernels import devices
from jts.reporting import log
lazy from jts.io import saving

# Up to these sizes, a job spends longer on compiling than on its numbers.
FEW_VALUES, FEW_DRAWN = 2**11, 2**20


def forecast(
    data: Path,
    reading: dict[str, Any],
    fitting: dict[str, Any],
    horizon: int,
    wanted: Wanted,
    plan: Plan,
    folds: int | None,
) -> None:
    _check(wanted, plan, horizon, data, *sources.files_of(fitting))
    if folds is not None and not wanted.report:
        raise InputError(
            "--folds puts a backtest in the --report. For its scores, see jts backtest."
        )
    series, fitting = sources.history(data, reading, fitting)
    draws_for(horizon, wanted.draws, fitting["hierarchy"])
    names = [each.labels.value for each in fitting["regressors"]]
    future, key = sources.future(wanted.future, series, names, reading), planning.key(wanted.seed)
    with _sized(series, horizon, wanted.draws):
        tested = None if folds is None else jts.backtest(series, horizon, folds, key=key, **fitting)
        _deliver(
            jts.fit(series, **fitting, key=key), horizon, wanted, plan, reading, future, tested
        )


def update(
    saved: Path,
    data: Path,
    reading: dict[str, Any],
    more: dict[str, Any],
    horizon: int | None,
    wanted: Wanted,
    plan: Plan,
    changes: Path | None,
) -> None:
    _check(wanted, plan, horizon, saved, data, *sources.files_of(more), changes=changes)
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
        if more["exclude"] or more["censored"]:
            with naming(data):
                series = merging.taken_in(series, rows, options)
            more = sources.with_spans(series, more)
        with naming(data):
            new = jts.update(fit, rows, regressors=regressors, **more, **options)
        _deliver(
            new, horizon, wanted, plan, reading, future, changes=(fit, changes) if changes else None
        )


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
    outputs.check(files, data, *sources.files_of(fitting), *options["against"] or ())
    series, fitting = sources.history(data, reading, fitting)
    options["against"] = planning.rivals(options["against"], series)
    with _sized(series, options["horizon"] * options["folds"], options["draws"] or DRAWS):
        result = jts.backtest(series, key=planning.key(seed), **options, **fitting)
    for name in result.others:
        log.info("The best --weight to --combine with %s: %g.", name, result.weight(name))
    outputs.deliver(
        result.scores(by).reset_index(), files, plot=lambda path: jts.plot(result, path)
    )


def impact(
    data: Path, reading: dict[str, Any], fitting: dict[str, Any], wanted: Intervention
) -> None:
    levels, key = (
        checked_levels(numbers("--quantiles", wanted.quantiles)),
        planning.key(wanted.seed),
    )
    files = {"out": wanted.out, "summary": wanted.summary, "plot": wanted.plot}
    outputs.check(files, data, wanted.starts, *sources.files_of(fitting))
    series, fitting = sources.history(data, reading, fitting)
    start = sources.starts(wanted.start, wanted.starts, series)
    with _sized(series, 1, wanted.draws):
        result = jts.impact(series, start, wanted.end, draws=wanted.draws, key=key, **fitting)
        outputs.deliver(
            result.to_frame(levels, wanted.cumulative),
            files,
            summary=lambda path: jts.write(result.summary(levels), path),
            plot=lambda path: jts.plot(result, path),
        )


def rank(data: Path, reading: dict[str, Any], weigh: Callable[..., Any], wanted: Ranking) -> None:
    """`weigh` is `jts.compare` or `jts.search`, with all but the series and the key."""
    if (wanted.forecast is None) != (wanted.horizon is None):
        raise InputError("--forecast and --horizon go together.")
    draws_for(horizon := 1 if wanted.horizon is None else wanted.horizon, None)
    require_count("top", 1 if wanted.top is None else wanted.top, most=10**6)
    levels, key = (
        checked_levels(numbers("--quantiles", wanted.quantiles)),
        planning.key(wanted.seed),
    )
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


def _check(
    wanted: Wanted,
    plan: Plan,
    horizon: int | None,
    *inputs: Path | None,
    changes: Path | None = None,
) -> None:
    needs = wanted.out, wanted.plot, wanted.drivers, wanted.report, changes, plan != Plan()
    if horizon is not None:
        draws_for(horizon, wanted.draws)
    elif any(needs) or not wanted.files:
        raise InputError("A forecast needs --horizon.")
    if plan.overlay and not wanted.plot:
        raise InputError("--overlay goes with --plot.")
    checked_levels(wanted.levels)
    planning.check(plan)
    outputs.check(wanted.files | {"changes": changes}, *inputs, wanted.future, *plan.inputs)
    planning.key(wanted.seed)


def _deliver(
    fit: jts.Fit,
    horizon: int | None,
    wanted: Wanted,
    plan: Plan,
    reading: dict[str, Any],
    future: Any,
    backtest: jts.Backtest | None = None,
    changes: tuple[jts.Fit, Path] | None = None,
) -> None:
    key, levels, frame = planning.key(wanted.seed), wanted.levels, None
    if floored := int((fit.forecastable & (fit.floors == 0)).sum()):
        log.info("Never negative, so not forecast below zero: %s series.", f"{floored:,}")
    if horizon is not None:
        result, totals = planning.planned(fit, horizon, wanted.seed, wanted.draws, future, plan)
        frame = totals.to_frame(levels)

    def parts(of: Any, path: Path) -> None:
        if path.suffix.lower() in PLOT_FORMATS:
            jts.plot(jts.decompose(of, key), path)
        else:
            jts.write(jts.decompose(of, key).to_frame(levels), path)

    def changed(path: Path) -> None:
        # The old fit is given the regressors that are known now, so only the new values differ.
        assert changes
        old, inputs = changes[0], result.request.lookup.inputs
        steps = old.series.calendar.steps_between(old.series.rows.lasts.max(), result.ticks.max())
        lookup = inputs.lookup(old.series.labels, old.series.calendar, old.hierarchy)
        jts.write(jts.changes(result, planned(old, int(steps[0]), key, wanted.draws, lookup)), path)

    outputs.deliver(
        frame,
        wanted.files | {"changes": changes and changes[1]},
        plot=lambda path: planning.plot(result, path, plan),
        summary=lambda path: jts.write(fit.summary(), path),
        components=lambda path: parts(fit, path),
        drivers=lambda path: parts(result, path),
        anomalies=lambda path: jts.write(fit.anomalies(), path),
        coefficients=lambda path: jts.write(fit.coefficients(levels), path),
        report=lambda path: jts.report(
            result, path, totals=None if totals is result else totals, backtest=backtest
        ),
        changes=changed,
        save=lambda path: jts.save(fit, path, reading=reading),
    )
