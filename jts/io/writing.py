"""Write tables, whole or not at all."""

import contextlib
import csv
import datetime
import math
import numbers
import os
import secrets
import stat
from collections.abc import Collection, Iterator
from pathlib import Path
from typing import IO, Any

import pandas as pd
lazy import openpyxl

from jts.data import native
from jts.data.text import TEXT
from jts.data.timeseries import TimeSeries
from jts.errors import InputError
from jts.io import interrupts
from jts.io.escaping import escaped, to_xml
from jts.reporting import listing, track

TABLE_FORMATS = (".csv", ".tsv", ".parquet", ".xlsx")
PLOT_FORMATS = (".png", ".svg", ".pdf")
FIT_FORMATS, REPORT_FORMATS = (".jts",), (".html",)
PART_ROWS = 2**16
EXCEL_ROWS, EXCEL_COLUMNS, EXCEL_LETTERS, EXCEL_DIGITS = 2**20 - 1, 2**14, 2**15 - 1, 15
# Excel has no dates before 1900, and takes that for a leap year.
EXCEL_FIRST_DAY = (1900, 3)


def write(table: pd.DataFrame | TimeSeries | Any, path: str | os.PathLike) -> None:
    """Write a frame, or series in long form, in the format that the extension names.

    Text stays text: a cell such as `=1+1` never becomes a formula, and `jts.read` gets it back.
    """
    path = Path(path)
    require_destination(path, TABLE_FORMATS)
    frame = native.to_pandas(table.to_frame() if isinstance(table, TimeSeries) else table)
    if any(name is not None for name in frame.index.names):
        frame = frame.reset_index()
    with replacing(path) as draft:
        match path.suffix.lower():
            case ".parquet":
                frame.rename(columns=str).to_parquet(draft, index=False)
            case ".xlsx":
                _write_workbook(frame, draft)
            case suffix:
                write_text(frame, draft, "\t" if suffix == ".tsv" else ",")


def write_text(frame: pd.DataFrame, target: Path | IO[str], separator: str = ",") -> None:
    names = escaped(pd.Series([str(name) for name in frame.columns], dtype=TEXT))
    frame, texts = frame.copy(deep=False), [names]
    for place, kind in enumerate(frame.dtypes):
        if kind.kind in "OUT" and not isinstance(kind, pd.PeriodDtype):
            texts.append(escaped(frame.iloc[:, place].astype(TEXT)))
            frame.isetitem(place, texts[-1])
    # Python quotes only for its own separator and line ending. Other programs split at these too.
    splits = any(column.str.contains("[\r\t;|]", na=False).any() for column in texts)
    quoting = csv.QUOTE_NONNUMERIC if splits else csv.QUOTE_MINIMAL
    for place, kind in enumerate(frame.dtypes):
        if kind.kind == "M":  # or each part would choose for itself whether to show the hours
            frame.isetitem(place, frame.iloc[:, place].astype(TEXT))
    for start in track(range(0, max(len(frame), 1), PART_ROWS), "Writing"):
        frame.iloc[start : start + PART_ROWS].to_csv(
            target,
            sep=separator,
            index=False,
            header=not start and names.tolist(),
            mode="a" if start else "w",
            lineterminator="\n",
            quoting=quoting,
        )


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
    real = path.resolve()
    draft = real.with_name(f".{secrets.token_hex(4)}{real.suffix}")
    try:
        with interrupts.heeded():
            draft.touch(mode=0o600 if real.exists() else 0o666, exist_ok=False)
            yield draft
            if real.exists():
                _take_permissions(draft, real.stat())
            interrupts.check()
            draft.replace(real)
    except OSError as error:
        # A full disk names no file, and the draft's name would mean nothing.
        if error.filename is None or str(error.filename) == str(draft):
            reason = os.strerror(error.errno) if error.errno else str(error)
            raise OSError(error.errno, reason, str(path)) from None
        raise
    finally:
        with contextlib.suppress(OSError):
            draft.unlink(missing_ok=True)


def _take_permissions(draft: Path, old: os.stat_result) -> None:
    if hasattr(os, "chown"):
        with contextlib.suppress(OSError):  # only a member may give a file to a group
            os.chown(draft, -1, old.st_gid)
    with contextlib.suppress(OSError):  # some file systems have no modes
        draft.chmod(stat.S_IMODE(old.st_mode))


def _write_workbook(frame: pd.DataFrame, path: Path) -> None:
    for size, most, what in zip(
        frame.shape, (EXCEL_ROWS, EXCEL_COLUMNS), ("rows", "columns"), strict=True
    ):
        if size > most:
            raise InputError(f"Excel holds {most:,} {what}, not {size:,}. Write CSV or Parquet.")
    book = openpyxl.Workbook(write_only=True)
    sheet = book.create_sheet("Sheet1")

    def cell(value: Any) -> Any:
        value, kind = _for_excel(value)
        if kind is None:
            return value
        # Left to itself, openpyxl takes text for a formula or an error, and drops a float's digit.
        written = openpyxl.cell.WriteOnlyCell(sheet, value)
        written.data_type = kind
        return written

    for place, kind in enumerate(frame.dtypes, 1):
        if kind.kind == "M":  # a date that does not fit its column is shown as ####
            sheet.column_dimensions[openpyxl.utils.get_column_letter(place)].width = 20
    try:
        sheet.append([cell(str(name)) for name in frame.columns])
        for row in track(frame.itertuples(index=False, name=None), "Writing", len(frame)):
            sheet.append([cell(value) for value in row])
    finally:
        sheet.close()
    book.save(path)


def _for_excel(value: Any) -> tuple[Any, str | None]:
    """A value, and the type of its cell unless that is plain. What Excel would change is text."""
    if pd.api.types.is_scalar(value) and pd.isna(value):
        return None, None
    if isinstance(value, datetime.date):
        exact = not (getattr(value, "tzinfo", None) or getattr(value, "microsecond", 0))
        if exact and (value.year, value.month) >= EXCEL_FIRST_DAY:
            return value, None
    elif pd.api.types.is_bool(value):
        return bool(value), None
    elif isinstance(value, numbers.Integral):
        if abs(value) < 10**EXCEL_DIGITS:
            return int(value), None
    elif isinstance(value, numbers.Real) and math.isfinite(value):
        return repr(float(value)), "n"
    if len(text := to_xml(str(value))) > EXCEL_LETTERS:
        raise InputError(
            f"Excel holds {EXCEL_LETTERS:,} characters in a cell, and {text[:20]}… has more."
            " Write CSV or Parquet."
        )
    return text, "s"
