"""The files that a command or a config names, as the arguments of the verbs."""

import contextlib
from pathlib import Path
from typing import Any, cast

import jts
from jts.api.limits import spans_of
from jts.data import arguments, merging
from jts.data.holidays import Holidays
from jts.data.parsing.table import Options, Table
from jts.data.timeseries import TimeSeries
from jts.errors import InputError, NoRows
from jts.hierarchy import formula
from jts.io import reading
from jts.io.options import is_file_name


def history(
    data: Path, options: dict[str, Any], fitting: dict[str, Any]
) -> tuple[TimeSeries, dict[str, Any]]:
    """The series, and the arguments of `jts.fit`. A formula also names the key columns."""
    fitting, options = dict(fitting), dict(options)
    window, nesting = fitting.pop("holiday_window"), fitting["hierarchy"]
    if fitting["model"] is not None:
        fitting["model"] = jts.blocks.parse(fitting["model"])
    if window is not None and (fitting["holidays"] is None or len(window) != 2):
        raise InputError(
            "The holiday window is the days before and after, as in 1,2. It needs holidays."
        )
    if nesting is not None and options["keys"] is None:
        options["keys"] = formula.key_columns(nesting)
    with reading.naming(data):
        table = reading.table(data, options.pop("sheet"))
        series, fitting["regressors"] = arguments.with_regressors(
            table, fitting["regressors"], cast(Options, options)
        )
    fitting["holidays"] = _holidays(fitting["holidays"], window or [], series)
    fitting = with_spans(series, fitting)
    if nesting is not None:
        fitting["hierarchy"] = jts.Hierarchy.from_keys(series, nesting)
    return series, fitting


def with_spans(series: TimeSeries, options: dict[str, Any]) -> dict[str, Any]:
    """With the excluded and censored values in the place of their files' paths."""
    options = dict(options)
    for name in filter(options.get, ("exclude", "censored")):
        path, options[name] = options[name], None
        # In a week with no stock-outs, their table is empty.
        with reading.naming(path), contextlib.suppress(NoRows):
            options[name] = spans_of(series, name, reading.table(path, known=[series.labels.time]))
    return options


def starts(start: Any, path: Path | None, series: TimeSeries) -> Any:
    """What `jts.impact` takes: one time, or the table at `path`."""
    if (start is None) == (path is None):
        raise InputError("Give either --start, or a table of --starts.")
    if path is None:
        return start
    with reading.naming(path):
        return reading.table(path, known=["start"])


def files_of(fitting: dict[str, Any]) -> list[Path | None]:
    """Those that the options of a fit name."""
    return [holiday_file(fitting.get("holidays")), fitting["exclude"], fitting["censored"]]


def later_options(
    series: TimeSeries, saved: dict[str, Any], given: dict[str, Any]
) -> dict[str, Any]:
    """The options of an update. Series that know how they were read need no `saved` ones."""
    kept = {} if series.labels.reading else saved
    once = {"sheet": None, "new_keys": None}
    return kept | once | {name: choice for name, choice in given.items() if choice is not None}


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
        return merging.regressors(series, table_like(series, names, path), names, options)


def table_like(series: TimeSeries, names: list[str], path: Path, sheet: str | None = None) -> Table:
    """A later table of a job, whose regressors have the `names`."""
    # One or two periods do not look like a header, but the keys beside them do.
    known = series.labels.columns if series.labels.choices.get("periods") else ()
    return merging.table_like(series, reading.table(path, sheet, known), names)


def holiday_file(holidays: str | None) -> Path | None:
    return Path(holidays) if holidays and is_file_name(holidays) else None


def _holidays(holidays: str | None, window: list[int], series: TimeSeries) -> Holidays | None:
    if (path := holiday_file(holidays)) is None:
        return None if holidays is None else Holidays(holidays, *window)
    with reading.naming(path):
        return Holidays.of(reading.table(path), series, *window)
