"""What the commands do."""

import contextlib
import os
import sys
from collections.abc import Collection
from pathlib import Path
from typing import Any

import jax
import pandas as pd
import platformdirs

import jts
from jts.edges.writing import TABLE_FORMATS, require_destination, write_text
from jts.errors import InputError, require_count
from jts.reporting import listing, log, printable
from jts.verbs.forecast import checked_levels, require_size

TERMINAL_ROWS = 24


def forecast(
    data: Path,
    reading: dict[str, Any],
    horizon: int,
    season: list[float] | None,
    allow_negative: bool,
    quantiles: list[float],
    draws: int,
    seed: int,
    out: Path | None,
    plot: Path | None,
    summary: Path | None,
) -> None:
    require_size(horizon, draws)
    require_count("seed", seed, most=2**31 - 1, least=0)
    checked_levels(quantiles)
    outputs: list[tuple[Path | None, Collection[str]]] = [
        (out, TABLE_FORMATS),
        (summary, TABLE_FORMATS),
    ]
    if plot:
        from jts.edges.plots import PLOT_FORMATS

        outputs.append((plot, PLOT_FORMATS))
    _check_outputs(data, outputs)
    _cache_compilation()

    fit = jts.fit(jts.read(data, **reading), season=season, allow_negative=allow_negative)
    if floored := int((fit.forecastable & (fit.floors == 0)).sum()):
        log.info("Never negative, so not forecast below zero: %s series.", f"{floored:,}")
    result = jts.forecast(fit, horizon, jax.random.key(seed), draws)
    frame = result.to_frame(quantiles)
    if out:
        jts.write(frame, out)
    if summary:
        jts.write(fit.summary(), summary)
    if plot:
        jts.plot(result, plot)
    if written := [path for path in (out, summary, plot) if path]:
        log.info("Wrote %s.", listing(written))
    if not out:
        show(frame)


def _check_outputs(data: Path, outputs: list[tuple[Path | None, Collection[str]]]) -> None:
    taken = {data.resolve()}
    for path, formats in outputs:
        if path is not None:
            require_destination(path, formats)
            if path.resolve() in taken or (path.exists() and path.samefile(data)):
                raise InputError(f"{path} is the input or another output. Choose another name.")
            taken.add(path.resolve())


def _cache_compilation() -> None:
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
    print(printable(frame.head(TERMINAL_ROWS).to_string(index=False, float_format=form.format)))
    if len(frame) > TERMINAL_ROWS:
        print(
            f"... and {len(frame) - TERMINAL_ROWS:,} more rows. Pass --out FILE to keep them all."
        )
