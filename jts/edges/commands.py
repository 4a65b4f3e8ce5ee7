"""What the commands do."""

import contextlib
import os
import sys
from collections.abc import Callable
from pathlib import Path
from typing import Any, NamedTuple

import jax
import pandas as pd
import platformdirs

import jts
from jts.edges.writing import PLOT_FORMATS, TABLE_FORMATS, require_destination, write_text
from jts.errors import InputError, require_count
from jts.hierarchy import formula
from jts.reporting import listing, log, printable
from jts.verbs.forecast import draws_for
from jts.verbs.reconcile import reading_options
from jts.verbs.tables import checked_levels

TERMINAL_ROWS = 24


class Outputs(NamedTuple):
    out: Path | None
    plot: Path | None = None
    summary: Path | None = None
    components: Path | None = None
    forecast: Path | None = None

    def check(self, *inputs: Path | None) -> None:
        """Refuse a file that could not be written, or would replace another of the job's."""
        sources = [path for path in inputs if path]
        taken = {path.resolve() for path in sources}
        formats = {"plot": PLOT_FORMATS, "components": TABLE_FORMATS + PLOT_FORMATS}
        for name, path in self._asdict().items():
            if path is not None:
                require_destination(path, formats.get(name, TABLE_FORMATS))
                if path.resolve() in taken or (path.exists() and any(map(path.samefile, sources))):
                    raise InputError(f"{path} is the input or another output. Choose another name.")
                taken.add(path.resolve())

    def finish(self, frame: pd.DataFrame) -> None:
        if self.out:
            jts.write(frame, self.out)
        if written := list(filter(None, self)):
            log.info("Wrote %s.", listing(written))
        if not self.out:
            show(frame)


def forecast(
    data: Path,
    reading: dict[str, Any],
    fitting: dict[str, Any],
    horizon: int,
    per: str | None,
    quantiles: list[float],
    draws: int | None,
    seed: int,
    outputs: Outputs,
) -> None:
    draws_for(horizon, draws)
    checked_levels(quantiles)
    outputs.check(data)
    cache_compilation()
    key = _key(seed)

    series, fitting = inputs(data, reading, fitting)
    draws_for(horizon, draws, fitting["hierarchy"])
    fit = jts.fit(series, **fitting, key=key)
    if floored := int((fit.forecastable & (fit.floors == 0)).sum()):
        log.info("Never negative, so not forecast below zero: %s series.", f"{floored:,}")
    result = jts.forecast(fit, horizon, key, draws)
    frame = (result if per is None else result.per(per)).to_frame(quantiles)
    if outputs.components and outputs.components.suffix.lower() in PLOT_FORMATS:
        jts.plot(jts.decompose(fit, key), outputs.components)
    elif outputs.components:
        jts.write(jts.decompose(fit, key).to_frame(quantiles), outputs.components)
    if outputs.summary:
        jts.write(fit.summary(), outputs.summary)
    if outputs.plot:
        jts.plot(result, outputs.plot)
    outputs.finish(frame)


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
    cache_compilation()

    result = weigh(jts.read(data, **reading), key=(key := _key(seed)))
    if forecast and horizon:
        jts.write(jts.forecast(result.average(key=key), horizon, key).to_frame(quantiles), forecast)
    outputs.finish(result.to_frame(top))


def _key(seed: int) -> jax.Array:
    require_count("seed", seed, most=2**31 - 1, least=0)
    return jax.random.key(seed)


def inputs(
    data: Path, reading: dict[str, Any], fitting: dict[str, Any]
) -> tuple[jts.TimeSeries, dict[str, Any]]:
    """The series, and `fitting` with its texts parsed. A formula also names the key columns."""
    if fitting["model"] is not None:
        fitting = fitting | {"model": jts.blocks.parse(fitting["model"])}
    if (nesting := fitting["hierarchy"]) is None:
        return jts.read(data, **reading), fitting
    if reading["keys"] is None:
        reading = reading | {"keys": formula.key_columns(nesting)}
    series = jts.read(data, **reading)
    return series, fitting | {"hierarchy": jts.Hierarchy.from_keys(series, nesting)}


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
    cache_compilation()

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
