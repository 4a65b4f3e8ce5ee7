"""Read CSV, TSV, Parquet and xlsx files."""

import contextlib
import os
from collections.abc import Collection, Iterator
from pathlib import Path
from typing import Unpack

import pyarrow.dataset

from jts.data import layout, native
from jts.data.parsing.table import Options, Table
from jts.data.timeseries import TimeSeries
from jts.errors import InputError
from jts.io import delimited
lazy from jts.io import workbooks


def read(
    path: str | os.PathLike, *, sheet: str | None = None, **options: Unpack[Options]
) -> TimeSeries:
    """Read a long or wide table from a CSV, TSV, Parquet or xlsx file. See `Options`.

    Each guess and each row left out is logged, to the logger `jts` at the level INFO.
    """
    if not isinstance(path, str | os.PathLike):
        raise InputError("read takes a file's path. For a frame, use jts.TimeSeries.from_frame.")
    with naming(path):
        return TimeSeries.from_frame(table(path, sheet), **options)


@contextlib.contextmanager
def naming(path: str | os.PathLike) -> Iterator[None]:
    """Errors within it name the file."""
    try:
        yield
    except InputError as error:
        raise InputError(f"{Path(path)}: {error}") from None


def table(path: str | os.PathLike, sheet: str | None = None, known: Collection[str] = ()) -> Table:
    """A row that has all the names `known` is the header."""
    path = Path(path)
    delimited.require_size(path.stat().st_size)
    suffix = path.suffix.lower()
    if suffix in (".parquet", ".pq") or path.is_dir():
        return _parquet(path)
    if suffix in (".xlsx", ".xlsm"):
        return workbooks.read(path, sheet, known)
    if suffix in (".xls", ".ods", ".json", ".zip"):
        raise InputError(f"jts does not read {suffix} files. Save it as CSV, xlsx or Parquet.")
    return delimited.read(path, known)


def _parquet(path: Path) -> Table:
    """A file or a folder. The values in folders' names, such as `store=007`, stay text."""
    try:
        folders = path.rglob("*=*/") if path.is_dir() else ()
        names = dict.fromkeys(folder.name.partition("=")[0] for folder in folders)
        parts = pyarrow.schema([(name, pyarrow.string()) for name in names])
        data = pyarrow.dataset.dataset(path, partitioning=pyarrow.dataset.HivePartitioning(parts))
        layout.require_rows(data.count_rows(), len(data.schema))
        return Table.of(native.to_pandas(data.to_table()))
    except (pyarrow.ArrowException, OSError) as error:
        raise InputError(f"It cannot be read as Parquet. {error}") from None
