"""Groups of options that the commands share. Like `cli`, it imports neither JAX nor pandas."""

import atexit
import contextlib
import dataclasses
import os
from collections.abc import Iterator
from pathlib import Path
from typing import Annotated, Literal

from cyclopts import Parameter
lazy import jax

from jts.choices import (
    Absent,
    DateOrder,
    DecimalMark,
    Device,
    Duplicates,
    Precision,
    Reconciliation,
    TimeUnit,
)
from jts.errors import InputError, require_count
lazy from jts.kernels.hosts import gathered

LONGEST_WAIT = 24 * 3600  # seconds, for the slowest host to finish


@Parameter(name="*", group="Reading the table (inferred where it is clear)")
@dataclasses.dataclass(frozen=True)
class Reading:
    """
    Attributes:
        time: The time column, or those that make it up: year,month.
        value: The value column, or in a wide table the columns to keep.
        keys: The columns that tell the series apart: state,store.
        step: Such as month, "15 minutes", ME, "week ending" or 4-4-5.
        timezone: The zone of local times, such as Europe/Berlin.
        time_unit: The times are Unix times in this unit, or Excel's dates.
        date_order: Whether 01/02/03 has the day, the month or the year first.
        decimal: The decimal mark.
        duplicates: Combine rows of one series and time; with --step, of one period of a log.
        absent: What a time with no row means.
        sheet: The sheet of a workbook.
    """

    time: str | None = None
    value: str | None = None
    keys: str | None = None
    step: str | None = None
    timezone: str | None = None
    time_unit: TimeUnit | None = None
    date_order: DateOrder | None = None
    decimal: DecimalMark | None = None
    duplicates: Duplicates | None = None
    absent: Absent | None = None
    sheet: str | None = None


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
        bounds: The least and the most that a value can be: 0,100. Either may be empty, or inf.
        exclude: A table of values to learn nothing from: any keys, and the time or start and end.
        censored: Likewise, of values that the truth is at least, as on a day that sold out.
        allow_negative: Let series that were never negative be forecast below zero.
        non_negative: Keep them at zero or above under a --model, as the automatic model does.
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
    bounds: Annotated[str | None, Parameter(allow_leading_hyphen=True)] = None
    exclude: Path | None = None
    censored: Path | None = None
    allow_negative: bool = False
    non_negative: bool = False
    hierarchy: str | None = None
    reconcile: Reconciliation | None = None
    ended: str | None = None

    @property
    def options(self) -> dict:
        days = (
            None
            if self.holiday_window is None
            else numbers("--holiday-window", self.holiday_window)
        )
        window = days and [int(day) if day.is_integer() else day for day in days]
        parsed = {
            "season": periods(self.season),
            "ended": ended_after(self.ended),
            "holiday_window": window,
            "bounds": self.bounds
            and [
                numbers("--bounds", end)[0] if end.strip() else None
                for end in self.bounds.split(",")
            ],
            "allow_negative": True if self.allow_negative else False if self.non_negative else None,
        }
        if self.allow_negative and self.non_negative:
            raise InputError("Choose one of --allow-negative and --non-negative.")
        return {n: v for n, v in vars(self).items() if n != "non_negative"} | parsed


@Parameter(name="*", group="Results")
@dataclasses.dataclass(frozen=True)
class Wanted:
    """
    Attributes:
        future: A table of the regressors' values over the horizon.
        quantiles: The quantiles to give beside the mean.
        draws: Sample paths for each series. By default, 1024.
        seed: The same seed gives the same result.
        out: Write the forecast to this .csv, .tsv, .parquet or .xlsx file, not to stdout.
        plot: Draw a fan chart in this .png, .svg or .pdf file.
        summary: Write each series' transform, components and status to this table.
        components: Write the history's decomposition to this table, or draw it in this picture.
        drivers: Likewise the forecast's: a baseline, and each season, holiday and regressor.
        anomalies: Write the values that stand out to this table.
        coefficients: Write the effects of the regressors and holidays to this table.
        report: Write a page of totals, charts and series to look at, to this .html file.
        save: Keep the fit in this .jts file, for jts update.
    """

    future: Path | None = None
    quantiles: str = "0.1,0.5,0.9"
    draws: int | None = None
    seed: int = 0
    out: Path | None = None
    plot: Path | None = None
    summary: Path | None = None
    components: Path | None = None
    drivers: Path | None = None
    anomalies: Path | None = None
    coefficients: Path | None = None
    report: Path | None = None
    save: Path | None = None

    @property
    def levels(self) -> list[float]:
        return numbers("--quantiles", self.quantiles)

    @property
    def files(self) -> dict[str, Path]:
        """Those to write, by their options."""
        return {n: p for n, p in vars(self).items() if isinstance(p, Path) and n != "future"}


@Parameter(name="*", group="From a forecast to a plan")
@dataclasses.dataclass(frozen=True)
class Plan:
    """
    Attributes:
        combine: A table of another tool's forecast, laid out like jts's, to blend in.
        weight: Its weight, from 0 to 1. By default, 0.5.
        given: A table of targets: any keys, start, end, the total value, and perhaps its sd.
        by: Give sums for each value of these keys: region,channel. Or none, for one total.
        per: Give totals over periods: quarter, say, or a number of steps.
        ending: The last month of the fiscal year, such as June.
        actuals: Keep a period that has begun, as its actual values plus the forecast.
        overlay: A table of the values that came, to draw over the --plot.
    """

    combine: Path | None = None
    weight: float | None = None
    given: Path | None = None
    by: str | None = None
    per: str | None = None
    ending: str | None = None
    actuals: bool = False
    overlay: Path | None = None

    @property
    def inputs(self) -> list[Path]:
        return [path for path in vars(self).values() if isinstance(path, Path)]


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


@Parameter(name="*", group="The intervention, and results")
@dataclasses.dataclass(frozen=True)
class Intervention:
    """
    Attributes:
        start: The first time that was affected.
        end: The last time to look at. By default, each series' last.
        starts: In their place, a table of any of the keys, start, and perhaps end.
        cumulative: Give totals from the start on, and not each step's effect.
        quantiles: Those to give beside the mean.
        draws: Sample paths for each series. By default, 1024.
        seed: The same seed gives the same result.
        out: Write the effects to this .csv, .tsv, .parquet or .xlsx file, not to stdout.
        summary: Write each series' total effect to this table.
        plot: Draw the effects in this .png, .svg or .pdf file.
    """

    start: str | None = None
    end: str | None = None
    starts: Path | None = None
    cumulative: bool = False
    quantiles: str = "0.025,0.5,0.975"
    draws: int | None = None
    seed: int = 0
    out: Path | None = None
    summary: Path | None = None
    plot: Path | None = None


@Parameter(name="*", group="Where to compute")
@dataclasses.dataclass(frozen=True)
class Running:
    """
    Attributes:
        device: All local devices of this kind share the work. By default, JAX's choice.
        precision: By default float64, but on a TPU.
    """

    device: Device | None = None
    precision: Precision | None = None


@Parameter(name="*", group="Several hosts, each with a table of its own")
@dataclasses.dataclass(frozen=True)
class Cluster:
    """
    Attributes:
        coordinator: The address and a free port of host 0, such as 10.0.0.1:7010.
        hosts: How many there are.
        host: The number of this one, from 0.
    """

    coordinator: str | None = None
    hosts: int | None = None
    host: int | None = None

    @contextlib.contextmanager
    def joined(self, wanted: Wanted) -> Iterator[bool]:
        if self == Cluster():
            yield False
            return
        if wanted.save or not wanted.out:  # JAX writes to stdout as it connects
            raise InputError("Several hosts need --out, and take no --save.")
        if self.hosts is None or not (self.coordinator or "").rpartition(":")[2].isdecimal():
            raise InputError("Give --coordinator ADDRESS:PORT, --hosts and --host together.")
        require_count("--host", self.host, self.hosts - 1, least=0)
        jax.config.update("jax_num_cpu_devices", 1)  # hosts must have as many as each other
        jax.distributed.initialize(
            self.coordinator,
            self.hosts,
            self.host,
            cluster_detection_method="deactivate",
            # It would otherwise listen on every interface.
            coordinator_bind_address=self.coordinator,
            shutdown_timeout_seconds=LONGEST_WAIT,
        )
        try:
            gathered()  # now, since hosts must first meet within 30 seconds
            yield True
        except BaseException:
            # JAX would wait at the exit for the others, as they wait for this one.
            atexit.register(os._exit, 1)
            raise


def is_file_name(holidays: str) -> bool:
    """A country has no extension, though a region such as `CH-St. Gallen` may have a full stop."""
    return Path(holidays).suffix[1:].isalnum()


def ended_after(ended: str | None) -> int | tuple | None:
    if ended not in (None, "none") and not str(ended).isdecimal():
        raise InputError(f"--ended takes a number of steps, or none; not {ended!r}.")
    return None if ended is None else () if ended == "none" else int(ended)


def periods(season: str | None) -> list[float] | None:
    return None if season is None else [] if season == "none" else numbers("--season", season)


def numbers(option: str, text: str) -> list[float]:
    try:
        return [float(part) for part in text.split(",")]
    except ValueError:
        raise InputError(
            f"{option} takes numbers with commas between them, not {text!r}."
        ) from None
