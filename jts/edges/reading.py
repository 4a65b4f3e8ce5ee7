"""Read CSV, TSV, Parquet and xlsx files."""

import csv
import io
import itertools
import os
import warnings
import zipfile
from collections import Counter
from pathlib import Path
from typing import Unpack

import chardet
import numpy as np
import pandas as pd
import pyarrow
import pyarrow.csv

from jts.edges.escaping import unescaped
from jts.edges.headers import HEAD_ROWS, find_header
from jts.errors import InputError
from jts.reporting import listing, log
from jts.series.table import Options, Table
from jts.series.timeseries import TimeSeries

MAX_BYTES = 8 * 2**30
ENCODINGS = ["utf-8", "utf-8-sig", "utf-16", "cp1252"]
SEPARATORS = {"\t": "tabs", ";": "semicolons", "|": "bars", ",": "commas"}


def read(
    path: str | os.PathLike, *, sheet: str | None = None, **options: Unpack[Options]
) -> TimeSeries:
    """Read a long or wide table from a CSV, TSV, Parquet or xlsx file. See `Options`.

    Each guess and each row left out is logged, to the logger `jts` at the level INFO.
    """
    path = Path(path)
    if path.stat().st_size > MAX_BYTES:
        raise InputError(f"{path} is larger than the limit of {MAX_BYTES // 2**30} GB. Split it.")
    try:
        suffix = path.suffix.lower()
        if suffix in (".parquet", ".pq"):
            table = _parquet(path)
        elif suffix in (".xlsx", ".xlsm"):
            table = _workbook(path, sheet)
        elif suffix in (".xls", ".ods", ".json", ".zip", ".gz"):
            raise InputError(f"jts does not read {suffix} files. Save it as CSV, xlsx or Parquet.")
        else:
            table = _delimited(path.read_bytes())
        return TimeSeries.from_frame(table, **options)
    except InputError as error:
        raise InputError(f"{path}: {error}") from None


def _parquet(path: Path) -> Table:
    try:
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
    cells = sheets[sheet].astype("str").fillna("")
    cells.index += 1
    names, start = find_header(cells.head(HEAD_ROWS).to_numpy().tolist(), cells.index, "row")
    return Table(cells.iloc[start:].set_axis(names, axis=1))


def _delimited(data: bytes) -> Table:
    encoding = chardet.detect(data, max_bytes=len(data) or 1, include_encodings=ENCODINGS)[
        "encoding"
    ]
    try:
        text = data.decode(encoding or "utf-8")
        head = [
            line for line in itertools.islice(io.StringIO(text[: 2**22], newline=""), HEAD_ROWS)
        ]
        separator = _separator(head)
        reader = csv.reader(head, delimiter=separator, skipinitialspace=True)
        rows, ends = zip(*((row, reader.line_num) for row in reader), strict=True)
    except (UnicodeDecodeError, csv.Error) as error:
        raise InputError(f"It cannot be read as a table of text. {error}") from None
    starts = np.array([0, *ends])
    names, start = find_header(rows, starts + 1, "line")
    skipped = sum(map(len, head[: starts[start]]))
    frame = _body(text[skipped:].encode(), separator, len(names), starts[start] + 1)
    frame = frame.apply(unescaped).set_axis(unescaped(pd.Series(names, dtype="str")), axis=1)
    return Table(frame, "line", separator)


def _separator(lines: list[str]) -> str:
    """The separator that splits the most lines into the same number of cells."""

    def agreement(separator: str) -> int:
        rows = csv.reader((line for line in lines if line[0] != "#"), delimiter=separator)
        return max(Counter(len(row) for row in rows if len(row) > 1).values(), default=0)

    scores = {separator: agreement(separator) for separator in SEPARATORS}
    if not max(scores.values()):
        raise InputError(
            "It needs a time column and a value column, with commas, semicolons or tabs between."
        )
    # Decimal commas also split every line, so the comma must win clearly.
    separator = next(s for s, score in scores.items() if score >= 0.8 * max(scores.values()))
    if separator != ",":
        log.info("The columns are separated by %s.", SEPARATORS[separator])
    return separator


def _body(data: bytes, separator: str, width: int, first_line: int) -> pd.DataFrame:
    """Every cell as text. Arrow does this several times faster than pandas' own parser."""
    if not data.strip():
        raise InputError("The table has no rows.")
    uneven: dict[int, list[str]] = {}

    def set_aside(row: pyarrow.csv.InvalidRow) -> str:
        uneven[row.number - 1] = next(
            csv.reader([row.text], delimiter=separator, skipinitialspace=True)
        )
        return "skip"

    names = [str(number) for number in range(width)]
    try:
        frame = pyarrow.csv.read_csv(
            pyarrow.py_buffer(data),
            pyarrow.csv.ReadOptions(column_names=names, use_threads=False, block_size=2**24),
            pyarrow.csv.ParseOptions(
                delimiter=separator,
                newlines_in_values=True,
                ignore_empty_lines=False,
                invalid_row_handler=set_aside,
            ),
            pyarrow.csv.ConvertOptions(column_types=dict.fromkeys(names, pyarrow.large_string())),
        ).to_pandas()
    except (pyarrow.ArrowInvalid, csv.Error) as error:
        raise InputError(
            f"It cannot be read as a table of text. Is a quote left open? {error}"
        ) from None
    if uneven:
        frame.index = np.delete(np.arange(len(frame) + len(uneven)), list(uneven))
        rows = [_fitted(cells, width, first_line + number) for number, cells in uneven.items()]
        frame = pd.concat(
            [frame, pd.DataFrame(rows, list(uneven), names, dtype="str")]
        ).sort_index()
    return frame.set_axis(frame.index + first_line)


def _fitted(cells: list[str], width: int, line: int) -> list[str]:
    """A short row ends in empty cells. A long one may not lose any."""
    if any(cells[width:]) and any(map(str.isdigit, "".join(cells))) and cells[0][:1] != "#":
        raise InputError(
            f"Line {line} has {len(cells)} cells, and the header {width}. Put quotes around any"
            " number or name that holds the separator."
        )
    if any("\n" in cell for cell in cells):
        raise InputError(f"A quote on line {line} is never closed.")
    return (cells + [""] * width)[:width]
