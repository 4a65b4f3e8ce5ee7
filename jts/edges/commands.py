"""What the commands do."""

import contextlib
import os
import sys
from collections.abc import Callable
from pathlib import Path
from typing import Any, NamedTuple

import jax
import numpy as np
import pandas as pd
import platformdirs

import jts
from jts.edges import sources
from jts.edges.reading import naming, table
from jts.edges.writing import (
    FIT_FORMATS,
    PLOT_FORMATS,
    TABLE_FORMATS,
    replacing,
    require_destination,
    write_text,
)
from jts.errors import InputError, require_choice, require_count
from jts.reporting import listing, log, printable
from jts.verbs.backtest import GROUPINGS
from jts.verbs.forecast import draws_for
from jts.verbs.reconcile import reading_options
from jts.verbs.tables import checked_levels

TERMINAL_ROWS = 24


class Outputs(NamedTuple):
    out: Path | None
    plot: Path | None = None
    summary: Path | None = None
    components: Path | None = None
    anomalies: Path | None = None
    coefficients: Path | None = None
    save: Path | None = None
    forecast: Path | None = None

    def check(self, *inputs: Path | None) -> None:
        """Refuse a file that could not be written, or would replace another of the job's."""
        given = [path for path in inputs if path]
        taken = {path.resolve() for path in given}
        formats = {
            "plot": PLOT_FORMATS,
            "components": TABLE_FORMATS + PLOT_FORMATS,
            "save": FIT_FORMATS,
        }
        for name, path in self._asdict().items():
            if path is not None:
                require_destination(path, formats.get(name, TABLE_FORMATS))
                if path.resolve() in taken or (path.exists() and any(map(path.samefile, given))):
                    raise InputError(f"{path} is the input or another output. Choose another name.")
                taken.add(path.resolve())

    def finish(self, frame: pd.DataFrame) -> None:
        if self.out:
            jts.write(frame, self.out)
        self.announce(frame)

    def announce(self, frame: pd.DataFrame | None) -> None:
        if written := list(filter(None, self)):
            log.info("Wrote %s.", listing(written))
        if frame is not None and not self.out:
            show(frame)


class Asked(NamedTuple):
    """What is wanted of a fit."""

    horizon: int | None
    future: Path | None
    per: str | None
    quantiles: list[float]
    draws: int | None
    seed: int
    outputs: Outputs

    def check(self, *inputs: Path | None) -> None:
        if self.horizon is not None:
            draws_for(self.horizon, self.draws)
        elif self.outputs.out or self.outputs.plot or not any(self.outputs):
            raise InputError("A forecast needs --horizon.")
        checked_levels(self.quantiles)
        self.outputs.check(*inputs, self.future)
        _key(self.seed)

    def deliver(self, fit: jts.Fit, reading: dict[str, Any], future: Any) -> None:
        """Everything is worked out before anything is written, so a failure replaces no file."""
        outputs, key, frame = self.outputs, _key(self.seed), None
        if floored := int((fit.forecastable & (fit.floors == 0)).sum()):
            log.info("Never negative, so not forecast below zero: %s series.", f"{floored:,}")
        if fit.engine:
            fit.engine.set_aside(odd := np.zeros(fit.series.values.shape, bool))
            if odd.any():
                log.info("Set aside as outliers: %s values. See --anomalies.", f"{odd.sum():,}")
        with contextlib.ExitStack() as stack:
            drafts = Outputs(*(path and stack.enter_context(replacing(path)) for path in outputs))
            if self.horizon is not None:
                result = jts.forecast(fit, self.horizon, key, self.draws, future=future)
                frame = (result if self.per is None else result.per(self.per)).to_frame(
                    self.quantiles
                )
            if drafts.plot:
                jts.plot(result, drafts.plot)
            if drafts.components and drafts.components.suffix.lower() in PLOT_FORMATS:
                jts.plot(jts.decompose(fit, key), drafts.components)
            elif drafts.components:
                jts.write(jts.decompose(fit, key).to_frame(self.quantiles), drafts.components)
            for path, make in (
                (drafts.summary, fit.summary),
                (drafts.anomalies, fit.anomalies),
                (drafts.coefficients, lambda: fit.coefficients(self.quantiles)),
                (drafts.out, lambda: frame),
            ):
                if path:
                    jts.write(make(), path)
            if drafts.save:
                jts.save(fit, drafts.save, reading=reading)
        outputs.announce(frame)


def forecast(data: Path, reading: dict[str, Any], fitting: dict[str, Any], asked: Asked) -> None:
    asked.check(data, sources.holiday_file(fitting["holidays"]))
    series, fitting = sources.history(data, reading, fitting)
    draws_for(asked.horizon or 1, asked.draws, fitting["hierarchy"])
    names = [each.labels.value for each in fitting["regressors"]]
    future = sources.future(asked.future, series, names, reading)
    asked.deliver(jts.fit(series, **fitting, key=_key(asked.seed)), reading, future)


def update(saved: Path, data: Path, reading: dict[str, Any], ended: Any, asked: Asked) -> None:
    from jts.edges import saving  # which imports every engine

    asked.check(saved, data)
    fit, remembered = saving.opened(saved)
    assert fit.recipe
    reading = remembered | {"sheet": None} | {n: v for n, v in reading.items() if v is not None}
    series, inputs = fit.recipe.series, fit.recipe.inputs
    names = inputs.names[: len(inputs.regressors)] if inputs else []
    options: Any = {name: choice for name, choice in reading.items() if name != "sheet"}
    future = sources.future(asked.future, series, names, options)
    with naming(data):
        rows = table(data, reading["sheet"], list(series.labels.columns))
        regressors = sources.regressors(series, rows, names, options) if names else None
        rows = rows.with_frame(rows.frame.drop(columns=names, errors="ignore"))
        fit = jts.update(fit, rows, regressors=regressors, ended=ended, **options)
    asked.deliver(fit, reading, future)


def backtest(
    data: Path,
    reading: dict[str, Any],
    fitting: dict[str, Any],
    by: list[str],
    seed: int,
    outputs: Outputs,
    **options: Any,
) -> None:
    for name in by:
        require_choice("--by", name, GROUPINGS)
    outputs.check(data, sources.holiday_file(fitting["holidays"]))
    series, fitting = sources.history(data, reading, fitting)
    result = jts.backtest(series, key=_key(seed), **options, **fitting)
    if outputs.plot:
        jts.plot(result, outputs.plot)
    outputs.finish(result.scores(by).reset_index())


def rank(
    data: Path,
    reading: dict[str, Any],
    weigh: Callable[..., Any],
    top: int | None,
    out: Path | None,
    forecast: Path | None,
    horizon: int | None,
    quantiles: list[float],
    seed: int,
) -> None:
    """`weigh` is `jts.compare` or `jts.search`, with all but the series and the key."""
    if (forecast is None) != (horizon is None):
        raise InputError("--forecast and --horizon go together.")
    draws_for(1 if horizon is None else horizon, None)
    require_count("top", 1 if top is None else top, most=10**6)
    checked_levels(quantiles)
    (outputs := Outputs(out, forecast=forecast)).check(data)
    result = weigh(jts.read(data, **reading), key=(key := _key(seed)))
    if forecast and horizon:
        jts.write(jts.forecast(result.average(key=key), horizon, key).to_frame(quantiles), forecast)
    outputs.finish(result.to_frame(top))


def _key(seed: int) -> jax.Array:
    require_count("seed", seed, most=2**31 - 1, least=0)
    return jax.random.key(seed)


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
    (outputs := Outputs(out)).check(data, residuals)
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
    outputs.finish(result.to_frame(quantiles))


def cache_compilation() -> None:
    """Keep compiled kernels between runs, which is most of the time that a small job takes."""
    jax.config.update("jax_persistent_cache_min_compile_time_secs", 0)
    if jax.config.values["jax_compilation_cache_dir"] is None:
        folder = platformdirs.user_cache_path("jts")
        with contextlib.suppress(OSError):
            # Whoever can write there can run code, so it is the user's alone.
            folder.mkdir(mode=0o700, parents=True, exist_ok=True)
        if os.access(folder, os.W_OK):
            jax.config.update("jax_compilation_cache_dir", str(folder))


def show(frame: pd.DataFrame) -> None:
    if not sys.stdout.isatty():
        sys.stdout.reconfigure(encoding="utf-8")  # type: ignore[union-attr]
        write_text(frame, sys.stdout)
        return
    digits = frame.select_dtypes(float).abs().median().median()
    form = "{:,.2f}" if digits >= 10 else "{:.4g}"
    print(
        printable(
            frame.head(TERMINAL_ROWS).to_string(index=False, float_format=form.format, na_rep="")
        )
    )
    if len(frame) > TERMINAL_ROWS:
        print(
            f"... and {len(frame) - TERMINAL_ROWS:,} more rows. Pass --out FILE to keep them all."
        )
