"""The `jts` command. It imports JAX and pandas only once it has work to do."""

import contextlib
import functools
import gc
import logging
import os
import signal
import sys
from collections.abc import Iterator
from pathlib import Path
from typing import Annotated

from cyclopts import App, Parameter

import jts
from jts.choices import Device, NewKeys, Precision, Reconciliation
from jts.errors import InputError
from jts.io import interrupts, starting
from jts.io.options import (
    Cluster,
    Fitting,
    Intervention,
    Plan,
    Ranking,
    Reading,
    Running,
    Wanted,
    ended_after,
    numbers,
    periods,
)
from jts.reporting import log, printable
lazy from jts.io import caching, commands, jobs

app = App(
    name="jts",
    help="Bayesian forecasts of many related time series.",
    version=jts.__version__,
    help_format="plaintext",
    default_parameter=Parameter(negative=(), show=True),
)


@app.command
def forecast(
    data: Path,
    /,
    *,
    horizon: int,
    folds: int | None = None,
    fitting: Fitting = Fitting(),
    wanted: Wanted = Wanted(),
    plan: Plan = Plan(),
    reading: Reading = Reading(),
    running: Running = Running(),
    cluster: Cluster = Cluster(),
) -> None:
    """Forecast every series of a table.

    Args:
        data: A CSV, TSV, Parquet or xlsx file, long or wide.
        horizon: How many steps to forecast.
        folds: Put a backtest from so many origins in the --report.
    """
    options = fitting.options
    with cluster.joined(wanted) as hosts, _started(running):
        commands.forecast(
            data, vars(reading), options | {"hosts": hosts}, horizon, wanted, plan, folds
        )


@app.command
def update(
    fit: Path,
    data: Path,
    /,
    *,
    horizon: int | None = None,
    ended: str | None = None,
    new_keys: NewKeys | None = None,
    exclude: Path | None = None,
    censored: Path | None = None,
    changes: Path | None = None,
    wanted: Wanted = Wanted(),
    plan: Plan = Plan(),
    reading: Reading = Reading(),
    running: Running = Running(),
) -> None:
    """Take new rows into a saved fit, and forecast from it.

    Args:
        fit: The file that --save wrote.
        data: A table of new or revised rows. It is read as the first one was.
        horizon: How many steps to forecast.
        ended: A leaf with no row in this many last steps has ended. Or none.
        new_keys: Whether a key that is like a known one, as north is like North, is that one.
        exclude: A table of further values to learn nothing from.
        censored: A table of further values that the truth is at least.
        changes: Write how the forecast differs from that of the saved fit to this table.
    """
    more = {"ended": ended_after(ended), "exclude": exclude, "censored": censored}
    with _started(running):
        commands.update(
            fit, data, vars(reading) | {"new_keys": new_keys}, more, horizon, wanted, plan, changes
        )


@app.command
def backtest(
    data: Path,
    /,
    *,
    horizon: int,
    folds: int = 4,
    spacing: int | None = None,
    own_ends: bool = False,
    against: list[Path] | None = None,
    by: str = "level,step",
    draws: int | None = None,
    seed: int = 0,
    out: Path | None = None,
    plot: Path | None = None,
    fitting: Fitting = Fitting(),
    reading: Reading = Reading(),
    running: Running = Running(),
) -> None:
    """Score forecasts from past origins, beside the seasonal naive forecast.

    Args:
        data: A CSV, TSV, Parquet or xlsx file, long or wide.
        horizon: How many steps to forecast from each origin.
        folds: How many origins.
        spacing: The steps between them. By default, the horizon.
        own_ends: Count the origins back from each series' own end, and not the table's.
        against: A table of another tool's forecasts, with a column origin. It may be repeated.
        by: Group the scores by any of origin, level, step and series; or none.
        draws: Sample paths for each series. By default, 256.
        seed: The same seed gives the same result.
        out: Write the scores to this .csv, .tsv, .parquet or .xlsx file, not to stdout.
        plot: Draw errors and calibration in this .png, .svg or .pdf file.
    """
    groups = [] if by == "none" else [name.strip() for name in by.split(",")]
    options = fitting.options
    plan = {
        "horizon": horizon,
        "folds": folds,
        "spacing": spacing,
        "own_ends": own_ends,
        "draws": draws,
        "against": against,
    }
    with _started(running):
        commands.backtest(data, vars(reading), options, groups, seed, out, plot, **plan)


@app.command
def impact(
    data: Path,
    /,
    *,
    wanted: Intervention = Intervention(),
    fitting: Fitting = Fitting(),
    reading: Reading = Reading(),
    running: Running = Running(),
) -> None:
    """Estimate the effect of an intervention. The --regressors are its controls.

    Args:
        data: A CSV, TSV, Parquet or xlsx file, with the values before and after.
    """
    options = fitting.options
    with _started(running):
        commands.impact(data, vars(reading), options, wanted)


@app.command
def reconcile(
    forecasts: Path,
    /,
    *,
    reading: Reading = Reading(),
    running: Running = Running(),
    hierarchy: str | None = None,
    total: str = "",
    errors: str | None = None,
    residuals: Path | None = None,
    method: Reconciliation | None = None,
    non_negative: bool = False,
    quantiles: str | None = None,
    out: Path | None = None,
) -> None:
    """Make base forecasts from another tool add up.

    Args:
        forecasts: A table of all nodes, in which a key that a node sums over is empty.
        hierarchy: Check that each node is at a level of this: "state/region * purpose".
        total: The text, such as Total, that stands for such an empty key.
        errors: The column that holds the forecasts' standard errors.
        residuals: A table of past errors, with the same keys.
        method: By default shrinkage with residuals, else variance with errors, else structural.
        non_negative: Lift negative leaves to zero, at the cost of their relatives.
        quantiles: Normal quantiles to give beside the mean and the standard error.
        out: Write the result to this .csv, .tsv, .parquet or .xlsx file, not to stdout.
    """
    levels = [] if quantiles is None else numbers("--quantiles", quantiles)
    options = vars(reading) | {"total": total}
    with _started(running):
        commands.reconcile(
            forecasts, options, hierarchy, errors, residuals, method, non_negative, levels, out
        )


@app.command
def compare(
    data: Path,
    /,
    *,
    model: list[str],
    reading: Reading = Reading(),
    running: Running = Running(),
    ranking: Ranking = Ranking(),
) -> None:
    """Weigh models by their evidence, for each series.

    Args:
        data: A CSV, TSV, Parquet or xlsx file, long or wide.
        model: Such as "RandomWalk() + Seasonal(12)". Give it once for each model.
    """
    weigh = functools.partial(jts.compare, models=[jts.blocks.parse(text) for text in model])
    with _started(running):
        commands.rank(data, vars(reading), weigh, ranking)


@app.command
def search(
    data: Path,
    /,
    *,
    budget: int = 30,
    season: str | None = None,
    reading: Reading = Reading(),
    running: Running = Running(),
    ranking: Ranking = Ranking(),
) -> None:
    """Look for the model of each series, by evidence.

    Args:
        data: A CSV, TSV, Parquet or xlsx file, long or wide.
        budget: The most models to try on a series.
        season: Periods in steps, such as 24,168, or none. By default, the calendar's.
    """
    weigh = functools.partial(jts.search, budget=budget, season=periods(season))
    with _started(running):
        commands.rank(data, vars(reading), weigh, ranking)


@app.command
def run(
    config: Path,
    /,
    *,
    out: Path | None = None,
    device: Device | None = None,
    precision: Precision | None = None,
    seed: int | None = None,
    changes: Annotated[list[str] | None, Parameter(name="--set")] = None,
) -> None:
    """Run the job or experiment that a config describes, or a sweep of it.

    Args:
        config: A TOML file.
        out: The new folder for the results. By default, one in results/ named by the time.
        device: In the place of the config's.
        precision: In the place of the config's.
        seed: In the place of the config's.
        changes: Change any other key, as in --set horizon=6. It may be repeated.
    """
    chosen = {"device": device, "precision": precision, "seed": seed}
    more = [f"{key}={value}" for key, value in chosen.items() if value is not None]
    jobs.run(config, [*(changes or ()), *more], out)


class _Plain(logging.Formatter):
    def format(self, record: logging.LogRecord) -> str:
        return "Warning: " * (record.levelno == logging.WARNING) + printable(record.getMessage())


class _Once(logging.Filter):
    """A table is read once for each regressor, and a backtest fits many times."""

    def __init__(self) -> None:
        super().__init__()
        self.seen: set[str] = set()

    def filter(self, record: logging.LogRecord) -> bool:
        is_new = record.getMessage() not in self.seen
        self.seen.add(record.getMessage())
        return is_new


@contextlib.contextmanager
def _started(running: Running) -> Iterator[None]:
    caching.cache_compilation()
    with jts.using(running.device, running.precision):
        yield


def main() -> None:
    """Run the command line. Trouble with the input ends in one message and the status 1."""
    handler = logging.StreamHandler()
    handler.setFormatter(_Plain())
    handler.addFilter(_Once())
    log.addHandler(handler)
    log.setLevel(logging.INFO)
    starting.prepare()
    # Importing JAX and pandas makes a million objects, none of them garbage.
    gc.set_threshold(200_000)
    # Ending by an exception removes the drafts of the outputs.
    signal.signal(signal.SIGTERM, lambda number, _: sys.exit(128 + number))
    try:
        with interrupts.heeded():
            app()
    except KeyboardInterrupt:
        sys.exit(128 + signal.SIGINT)
    except BrokenPipeError:
        # The reader, such as `head`, has had enough. Python would complain when it flushes.
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
    except InputError as error:
        sys.exit(f"Error: {printable(str(error))}")
    except OSError as error:
        sys.exit(printable(f"Error: {error.filename or 'a file'}: {error.strerror or error}."))
    except MemoryError:
        sys.exit("Error: there is not enough memory. Split the table, or ask for fewer draws.")
    finally:
        log.removeHandler(handler)
        gc.freeze()
