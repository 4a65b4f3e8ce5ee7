"""The `jts` command. It imports JAX and pandas only once it has work to do."""

import dataclasses
import functools
import gc
import logging
import os
import sys
from pathlib import Path
from typing import Annotated, Any, Literal

from cyclopts import App, Parameter

import jts
from jts.errors import InputError
from jts.reporting import log, printable

app = App(
    name="jts",
    help="Bayesian forecasts of many related time series.",
    version=jts.__version__,
    help_format="plaintext",
    default_parameter=Parameter(negative=()),
)


@Parameter(name="*", group="Reading the table (inferred where it is clear)")
@dataclasses.dataclass(frozen=True)
class Reading:
    """
    Attributes:
        time: The time column, or those that make it up: year,month.
        value: The value column, or in a wide table the columns to keep.
        keys: The columns that tell the series apart: state,store.
        step: Such as month or "15 minutes".
        timezone: The zone of local times, such as Europe/Berlin.
        time_unit: The times are Unix times in this unit, or Excel's dates.
        date_order: Whether 01/02/03 has the day, the month or the year first.
        decimal: The decimal mark.
        duplicates: Combine rows of one series and time.
        absent: What a time with no row means.
        sheet: The sheet of a workbook.
    """

    time: str | None = None
    value: str | None = None
    keys: str | None = None
    step: str | None = None
    timezone: str | None = None
    time_unit: Literal["d", "s", "ms", "us", "ns", "excel"] | None = None
    date_order: Literal["dmy", "mdy", "ymd"] | None = None
    decimal: Literal["point", "comma"] | None = None
    duplicates: Literal["sum", "mean", "last"] | None = None
    absent: Literal["missing", "zero"] | None = None
    sheet: str | None = None


Method = Literal[
    "balanced", "bottom_up", "top_down", "identity", "structural", "variance", "shrinkage"
]


@Parameter(name="*", group="The model")
@dataclasses.dataclass(frozen=True)
class Fitting:
    """
    Attributes:
        model: Such as "RandomWalk() + Seasonal(12)". By default, the automatic model.
        method: How to fit that model. By default, one that suits it.
        season: Periods in steps, such as 24,168, or none. By default, the calendar's.
        regressors: Columns that help to explain the values: price,promotion.
        holidays: A country such as DE or US-CA, or a table with the columns holiday and date.
        holiday_window: The days before and after each that have effects too: 1,2.
        allow_negative: Let series that were never negative be forecast below zero.
        hierarchy: Forecast these sums too, so that all add up: "state/region * purpose".
        reconcile: How to make them add up. By default, balanced.
        ended: A leaf with no row in this many last steps has ended. Or none.
    """

    model: str | None = None
    method: Literal["bank", "nested", "nuts", "mh", "vi", "conjugate"] | None = None
    season: str | None = None
    regressors: str | None = None
    holidays: str | None = None
    holiday_window: str | None = None
    allow_negative: bool = False
    hierarchy: str | None = None
    reconcile: Method | None = None
    ended: str | None = None

    @property
    def options(self) -> dict:
        days = (
            None
            if self.holiday_window is None
            else _numbers("--holiday-window", self.holiday_window)
        )
        window = days and [int(day) if day.is_integer() else day for day in days]
        parsed = {
            "season": _periods(self.season),
            "ended": _ended(self.ended),
            "holiday_window": window,
        }
        return vars(self) | parsed


@Parameter(name="*", group="Results")
@dataclasses.dataclass(frozen=True)
class Wanted:
    """
    Attributes:
        future: A table of the regressors' values over the horizon.
        per: Give totals over periods: quarter, say, or a number of steps.
        quantiles: The quantiles to give beside the mean.
        draws: Sample paths for each series. By default, 1024.
        seed: The same seed gives the same result.
        out: Write the forecast to this .csv, .tsv, .parquet or .xlsx file, not to stdout.
        plot: Draw a fan chart in this .png, .svg or .pdf file.
        summary: Write each series' transform, components and status to this table.
        components: Write the history's decomposition to this table, or draw it in this picture.
        anomalies: Write the values that stand out to this table.
        coefficients: Write the effects of the regressors and holidays to this table.
        save: Keep the fit in this .jts file, for jts update.
    """

    future: Path | None = None
    per: str | None = None
    quantiles: str = "0.1,0.5,0.9"
    draws: int | None = None
    seed: int = 0
    out: Path | None = None
    plot: Path | None = None
    summary: Path | None = None
    components: Path | None = None
    anomalies: Path | None = None
    coefficients: Path | None = None
    save: Path | None = None

    def asked(self, horizon: int | None) -> Any:
        levels = _numbers("--quantiles", self.quantiles)
        from jts.edges.commands import Asked, Outputs

        outputs = Outputs(
            **{name: path for name, path in vars(self).items() if name in Outputs._fields}
        )
        return Asked(horizon, self.future, self.per, levels, self.draws, self.seed, outputs)


@app.command
def forecast(
    data: Path,
    /,
    *,
    horizon: int,
    fitting: Annotated[Fitting, Parameter(show=True)] = Fitting(),
    wanted: Annotated[Wanted, Parameter(show=True)] = Wanted(),
    reading: Annotated[Reading, Parameter(show=True)] = Reading(),
) -> None:
    """Forecast every series of a table.

    Args:
        data: A CSV, TSV, Parquet or xlsx file, long or wide.
        horizon: How many steps to forecast.
    """
    options, asked = fitting.options, wanted.asked(horizon)
    from jts.edges import commands

    commands.forecast(data, vars(reading), options, asked)


@app.command
def update(
    fit: Path,
    data: Path,
    /,
    *,
    horizon: int | None = None,
    ended: str | None = None,
    wanted: Annotated[Wanted, Parameter(show=True)] = Wanted(),
    reading: Annotated[Reading, Parameter(show=True)] = Reading(),
) -> None:
    """Take new rows into a saved fit, and forecast from it.

    Args:
        fit: The file that --save wrote.
        data: A table of new or revised rows. It is read as the first one was.
        horizon: How many steps to forecast.
        ended: A leaf with no row in this many last steps has ended. Or none.
    """
    over, asked = _ended(ended), wanted.asked(horizon)
    from jts.edges import commands

    commands.update(fit, data, vars(reading), over, asked)


@app.command
def backtest(
    data: Path,
    /,
    *,
    horizon: int,
    folds: int = 4,
    spacing: int | None = None,
    own_ends: bool = False,
    by: str = "level,step",
    draws: int | None = None,
    seed: int = 0,
    out: Path | None = None,
    plot: Path | None = None,
    fitting: Annotated[Fitting, Parameter(show=True)] = Fitting(),
    reading: Annotated[Reading, Parameter(show=True)] = Reading(),
) -> None:
    """Score forecasts from past origins, beside the seasonal naive forecast.

    Args:
        data: A CSV, TSV, Parquet or xlsx file, long or wide.
        horizon: How many steps to forecast from each origin.
        folds: How many origins.
        spacing: The steps between them. By default, the horizon.
        own_ends: Count the origins back from each series' own end, and not the table's.
        by: Group the scores by any of origin, level, step and series; or none.
        draws: Sample paths for each series. By default, 256.
        seed: The same seed gives the same result.
        out: Write the scores to this .csv, .tsv, .parquet or .xlsx file, not to stdout.
        plot: Draw errors and calibration in this .png, .svg or .pdf file.
    """
    groups, options = (
        [] if by == "none" else [name.strip() for name in by.split(",")],
        fitting.options,
    )
    from jts.edges import commands

    plan = {
        "horizon": horizon,
        "folds": folds,
        "spacing": spacing,
        "own_ends": own_ends,
        "draws": draws,
    }
    commands.backtest(
        data, vars(reading), options, groups, seed, commands.Outputs(out, plot), **plan
    )


@app.command
def reconcile(
    forecasts: Path,
    /,
    *,
    reading: Annotated[Reading, Parameter(show=True)] = Reading(),
    hierarchy: str | None = None,
    total: str = "",
    errors: str | None = None,
    residuals: Path | None = None,
    method: Method | None = None,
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
    levels = [] if quantiles is None else _numbers("--quantiles", quantiles)
    from jts.edges import commands

    options = vars(reading) | {"total": total}
    commands.reconcile(
        forecasts, options, hierarchy, errors, residuals, method, non_negative, levels, out
    )


@Parameter(name="*", group="Results")
@dataclasses.dataclass(frozen=True)
class Ranking:
    """
    Attributes:
        top: Show only this many models for each series.
        out: Write the ranking to this .csv, .tsv, .parquet or .xlsx file, not to stdout.
        forecast: Write the average of the models' forecasts to this table.
        horizon: The steps of that forecast.
        quantiles: Those to give beside its mean.
        seed: The same seed gives the same result.
    """

    top: int | None = None
    out: Path | None = None
    forecast: Path | None = None
    horizon: int | None = None
    quantiles: str = "0.1,0.5,0.9"
    seed: int = 0

    @property
    def options(self) -> dict:
        return vars(self) | {"quantiles": _numbers("--quantiles", self.quantiles)}


@app.command
def compare(
    data: Path,
    /,
    *,
    model: list[str],
    reading: Annotated[Reading, Parameter(show=True)] = Reading(),
    ranking: Annotated[Ranking, Parameter(show=True)] = Ranking(),
) -> None:
    """Weigh models by their evidence, for each series.

    Args:
        data: A CSV, TSV, Parquet or xlsx file, long or wide.
        model: Such as "RandomWalk() + Seasonal(12)". Give it once for each model.
    """
    from jts.edges import commands

    weigh = functools.partial(jts.compare, models=[jts.blocks.parse(text) for text in model])
    commands.rank(data, vars(reading), weigh, **ranking.options)


@app.command
def search(
    data: Path,
    /,
    *,
    budget: int = 30,
    season: str | None = None,
    reading: Annotated[Reading, Parameter(show=True)] = Reading(),
    ranking: Annotated[Ranking, Parameter(show=True)] = Ranking(),
) -> None:
    """Look for the model of each series, by evidence.

    Args:
        data: A CSV, TSV, Parquet or xlsx file, long or wide.
        budget: The most models to try on a series.
        season: Periods in steps, such as 24,168, or none. By default, the calendar's.
    """
    from jts.edges import commands

    weigh = functools.partial(jts.search, budget=budget, season=_periods(season))
    commands.rank(data, vars(reading), weigh, **ranking.options)


@app.command
def run(
    config: Path,
    /,
    *,
    out: Path | None = None,
    device: Literal["cpu", "gpu", "tpu"] | None = None,
    precision: Literal["float32", "float64"] | None = None,
    seed: int | None = None,
    changes: Annotated[list[str] | None, Parameter(name="--set")] = None,
) -> None:
    """Run the forecast, backtest or experiment that a config describes.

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
    from jts.edges import jobs

    jobs.run(config, [*(changes or ()), *more], out)


def _ended(ended: str | None) -> int | tuple | None:
    if ended not in (None, "none") and not str(ended).isdecimal():
        raise InputError(f"--ended takes a number of steps, or none; not {ended!r}.")
    return None if ended is None else () if ended == "none" else int(ended)


def _periods(season: str | None) -> list[float] | None:
    return None if season is None else [] if season == "none" else _numbers("--season", season)


def _numbers(option: str, text: str) -> list[float]:
    try:
        return [float(part) for part in text.split(",")]
    except ValueError:
        raise InputError(
            f"{option} takes numbers with commas between them, not {text!r}."
        ) from None


class _Plain(logging.Formatter):
    def format(self, record: logging.LogRecord) -> str:
        return "Warning: " * (record.levelno == logging.WARNING) + printable(record.getMessage())


def main() -> None:
    """Run the command line. Trouble with the input ends in one message and the status 1."""
    handler = logging.StreamHandler()
    handler.setFormatter(_Plain())
    log.addHandler(handler)
    log.setLevel(logging.INFO)
    # jaxlib 0.10.1 prints a false alarm for each kernel that it loads from the cache.
    os.environ["TF_CPP_MIN_LOG_LEVEL"] = "3"
    # Importing JAX and pandas makes a million objects, none of them garbage.
    gc.set_threshold(200_000)
    try:
        app()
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
