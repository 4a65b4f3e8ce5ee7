"""The files that a command or a config names, as the arguments of the verbs."""

from pathlib import Path
from typing import Any

import jts
from jts.data import merging
from jts.data.holidays import Holidays
from jts.data.parsing.table import Table, split_names
from jts.data.timeseries import TimeSeries
from jts.errors import InputError
from jts.hierarchy import formula
from jts.io import reading


def history(
    data: Path, options: dict[str, Any], fitting: dict[str, Any]
) -> tuple[TimeSeries, dict[str, Any]]:
    """The series, and the arguments of `jts.fit`. A formula also names the key columns."""
    fitting, options = dict(fitting), dict(options)
    window, nesting = fitting.pop("holiday_window"), fitting["hierarchy"]
    if fitting["model"] is not None:
        fitting["model"] = jts.blocks.parse(fitting["model"])
    fitting["holidays"] = _holidays(fitting["holidays"], window)
    if nesting is not None and options["keys"] is None:
        options["keys"] = formula.key_columns(nesting)
    with reading.naming(data):
        table = reading.table(data, options.pop("sheet"), options["keys"])
        names = table.named(fitting["regressors"])
        if set(names) & set(split_names(options["value"], table.frame.columns)):
            raise InputError("The value cannot be one of its own regressors.")
        series = TimeSeries.from_frame(table.with_frame(table.frame.drop(columns=names)), **options)
        fitting["regressors"] = regressors(series, table, names, options)
    if nesting is not None:
        fitting["hierarchy"] = jts.Hierarchy.from_keys(series, nesting)
    return series, fitting


def regressors(
    series: TimeSeries, table: Table, names: list[str], options: dict[str, Any]
) -> list[TimeSeries]:
    """Those of `names` that the table has."""
    return [
        merging.regressor(series, table, options, name) for name in names if name in table.frame
    ]


def future(
    path: Path | None, series: TimeSeries, names: list[str], options: dict[str, Any]
) -> list[TimeSeries] | None:
    if path is None:
        return None
    if not names:
        raise InputError(
            "--future holds values of regressors, and there are none. See --regressors."
        )
    with reading.naming(path):
        return regressors(series, table_like(series, names, path), names, options)


def table_like(series: TimeSeries, names: list[str], path: Path, sheet: str | None = None) -> Table:
    """A later table of a job, whose regressors have the `names`."""
    labels = series.labels
    table = reading.table(path, sheet, list(labels.columns))
    return table.spelled_as([*labels.columns, labels.time, labels.value, *names])


def holiday_file(holidays: str | None) -> Path | None:
    """A country's code has no extension."""
    return Path(holidays) if holidays and Path(holidays).suffix else None


def _holidays(holidays: str | None, window: list[int] | None) -> Holidays | None:
    if window is not None and (holidays is None or len(window) != 2):
        raise InputError(
            "The holiday window is the days before and after, as in 1,2. It needs holidays."
        )
    if (path := holiday_file(holidays)) is None:
        return None if holidays is None else Holidays(holidays, *window or ())
    with reading.naming(path):
        return Holidays(reading.table(path), *window or ())
