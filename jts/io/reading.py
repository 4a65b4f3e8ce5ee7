"""Read CSV, TSV, Parquet and xlsx files."""

import contextlib
import os
import warnings
import zipfile
from collections.abc import Iterator
from pathlib import Path
from typing import Unpack

import pandas as pd
import pyarrow.dataset

from jts.data import layout
from jts.data.parsing.table import Names, Options, Table
from jts.data.timeseries import TimeSeries
from jts.errors import InputError
from jts.io import delimited
from jts.io.headers import HEAD_ROWS, find_header
from jts.reporting import listing, log

MAX_BYTES = 8 * 2**30


def read(
    path: str | os.PathLike, *, sheet: str | None = None, **options: Unpack[Options]
) -> TimeSeries:
    """Read a long or wide table from a CSV, TSV, Parquet or xlsx file. See `Options`.

    Each guess and each row left out is logged, to the logger `jts` at the level INFO.
    """
    if not isinstance(path, str | os.PathLike):
        raise InputError("read takes a file's path. For a frame, use jts.TimeSeries.from_frame.")
    with naming(path):
        return TimeSeries.from_frame(table(path, sheet, options.get("keys")), **options)


@contextlib.contextmanager
def naming(path: str | os.PathLike) -> Iterator[None]:
    """Errors within it name the file."""
    try:
        yield
    except InputError as error:
        raise InputError(f"{Path(path)}: {error}") from None


def table(path: str | os.PathLike, sheet: str | None = None, keys: Names = None) -> Table:
    path = Path(path)
    if path.stat().st_size > MAX_BYTES:
        raise InputError(f"It is larger than the limit of {MAX_BYTES // 2**30} GB. Split it.")
    suffix = path.suffix.lower()
    if suffix in (".parquet", ".pq"):
        return _parquet(path)
    if suffix in (".xlsx", ".xlsm"):
        return _workbook(path, sheet)
    if suffix in (".xls", ".ods", ".json", ".zip", ".gz"):
        raise InputError(f"jts does not read {suffix} files. Save it as CSV, xlsx or Parquet.")
    return delimited.read(path, keys)


def _parquet(path: Path) -> Table:
    try:
        layout.require_rows(pyarrow.dataset.dataset(path).count_rows())
        return Table.of(pd.read_parquet(path))
    except (pyarrow.ArrowException, OSError) as error:
        raise InputError(f"It cannot be read as Parquet. {error}") from None


def _workbook(path: Path, sheet: str | None) -> Table:
    try:
        # openpyxl warns about styles, which say nothing about the data.
        with warnings.catch_warnings(action="ignore", category=UserWarning):
            sheets = pd.read_excel(
                path, None, header=None, dtype=object, na_filter=False, engine="openpyxl"
            )
    except (zipfile.BadZipFile, KeyError, ValueError, SyntaxError, OSError) as error:
        raise InputError(f"It cannot be read as an Excel workbook. {error}") from None
    tables = [name for name, cells in sheets.items() if len(cells) > 2 and cells.shape[1] > 1]
    if sheet not in sheets and (sheet is not None or len(tables) > 1):
        raise InputError(f"Choose one of the sheets {listing(sheets, 12)} with --sheet.")
    sheet = sheet or (tables or list(sheets))[0]
    if len(sheets) > 1:
        log.info("Read the sheet %s.", sheet)
    cells = sheets[sheet].fillna("")
    cells.index += 1
    names, start = find_header(
        cells.head(HEAD_ROWS).astype("str").to_numpy().tolist(), cells.index, "row"
    )
    return Table(cells.iloc[start:].set_axis(names, axis=1))
