"""Write tables, whole or not at all."""

import contextlib
import os
import secrets
from collections.abc import Collection, Iterator
from pathlib import Path
from typing import IO

import pandas as pd

from jts.data.timeseries import TimeSeries
from jts.errors import InputError
from jts.io.escaping import escaped
from jts.reporting import listing, printable

TABLE_FORMATS = (".csv", ".tsv", ".parquet", ".xlsx")
PLOT_FORMATS = (".png", ".svg", ".pdf")
FIT_FORMATS = (".jts",)
EXCEL_ROWS = 2**20 - 1


def write(table: pd.DataFrame | TimeSeries, path: str | os.PathLike) -> None:
    """Write a frame, or series in long form, in the format that the extension names.

    Text stays text: a cell such as `=1+1` never becomes a formula, and `jts.read` gets it back.
    """
    path = Path(path)
    require_destination(path, TABLE_FORMATS)
    frame = table.to_frame() if isinstance(table, TimeSeries) else table
    if frame.index.name is not None:
        frame = frame.reset_index()
    with replacing(path) as draft:
        match path.suffix.lower():
            case ".parquet":
                frame.to_parquet(draft, index=False)
            case ".xlsx":
                _write_workbook(frame, draft)
            case suffix:
                write_text(frame, draft, "\t" if suffix == ".tsv" else ",")


def write_text(frame: pd.DataFrame, target: Path | IO[str], separator: str = ",") -> None:
    frame = frame.apply(
        lambda column: escaped(column.astype("str")) if _is_text(column) else column
    )
    names = escaped(pd.Series(frame.columns, dtype="str")).tolist()
    frame.to_csv(target, sep=separator, index=False, header=names, lineterminator="\n")


def require_destination(path: Path, formats: Collection[str]) -> None:
    """Refuse a path that could not be written, before any work is done for it."""
    if path.suffix.lower() not in formats:
        raise InputError(f"{path} must end in one of {listing(formats)}.")
    if not path.parent.is_dir():
        raise InputError(f"{path} cannot be written: there is no folder {path.parent}.")
    if path.is_dir():
        raise InputError(f"{path} is a folder.")


@contextlib.contextmanager
def replacing(path: Path) -> Iterator[Path]:
    """A draft beside `path`, which takes its place only if all goes well."""
    path = path.resolve()
    draft = path.with_name(f".{secrets.token_hex(4)}{path.suffix}")
    try:
        draft.touch(mode=path.stat().st_mode if path.exists() else 0o666, exist_ok=False)
        yield draft
        draft.replace(path)
    finally:
        draft.unlink(missing_ok=True)


def _write_workbook(frame: pd.DataFrame, path: Path) -> None:
    if len(frame) > EXCEL_ROWS:
        raise InputError(
            f"Excel holds {EXCEL_ROWS:,} rows, not {len(frame):,}. Write CSV or Parquet."
        )

    def for_excel(column: pd.Series) -> pd.Series:
        # Excel has no time zones, and refuses control characters.
        if isinstance(column.dtype, pd.DatetimeTZDtype):
            return column.astype("str")
        return (
            column.astype("str").map(printable, na_action="ignore") if _is_text(column) else column
        )

    with pd.ExcelWriter(path, engine="openpyxl") as writer:
        frame.apply(for_excel).rename(columns=lambda name: printable(str(name))).to_excel(
            writer, index=False
        )
        for row in writer.book.active.iter_rows():
            for cell in row:
                if cell.data_type in "fe":
                    cell.data_type = "s"


def _is_text(column: pd.Series) -> bool:
    return column.dtype.kind in "OUT" and not isinstance(column.dtype, pd.PeriodDtype)
