"""Read a sheet of an Excel workbook, at the cost of the cells that hold something."""

import contextlib
import re
import warnings
import zipfile
from collections.abc import Collection
from pathlib import Path
from typing import Any

import openpyxl
import pandas as pd
from openpyxl.cell.read_only import EMPTY_CELL

from jts.data import layout
from jts.data.parsing.columns import TOTAL
from jts.data.parsing.table import Table
from jts.errors import InputError
from jts.io.escaping import from_xml
from jts.io.headers import HEAD_ROWS, find_header
from jts.reporting import listing, log, track

MAX_BYTES, MAX_CELLS = 2**31, 30_000_000


def read(path: Path, sheet: str | None, known: Collection[str]) -> Table:
    try:
        if sum(entry.file_size for entry in zipfile.ZipFile(path).infolist()) > MAX_BYTES:
            raise InputError("It unpacks to more than the limit of 2 GB. Save it as CSV.")
        # openpyxl warns about styles, which say nothing about the data.
        with warnings.catch_warnings(action="ignore"), _opened(path, True) as book:
            rows, blanks = _cells(book[sheet := _chosen(book, sheet)])
            if blanks:
                _refuse_unsaved_formulas(path, sheet, blanks)
    except (zipfile.BadZipFile, KeyError, IndexError, TypeError, SyntaxError, OSError) as error:
        raise InputError(f"It cannot be read as an Excel workbook. {error}") from None
    cells = pd.DataFrame(list(rows.values()), list(rows), dtype=object).sort_index(axis=1)
    head = cells.head(HEAD_ROWS).astype("string").fillna("").to_numpy().tolist()
    names, start = find_header(head, cells.index, "row", known)
    return Table(cells.iloc[start:].set_axis(names, axis=1))


def _opened(path: Path, values: bool) -> contextlib.closing:
    book = openpyxl.load_workbook(path, read_only=True, data_only=values)
    for sheet in book.worksheets:
        sheet.reset_dimensions()  # which may be wrong, or reach to one stray cell
    return contextlib.closing(book)


def _chosen(book: Any, sheet: str | None) -> str:
    heads = {s.title: list(s.iter_rows(max_row=HEAD_ROWS, values_only=True)) for s in book}
    tables = [name for name, rows in heads.items() if sum(len(row) > 1 for row in rows) > 1]
    if sheet not in heads and (sheet is not None or len(tables) > 1):
        raise InputError(f"Choose one of the sheets {listing(heads, 12)} with --sheet.")
    sheet = sheet or (tables or list(heads))[0]
    if len(heads) > 1:
        log.info("Read the sheet %s.", sheet)
    return sheet


def _cells(sheet: Any) -> tuple[dict[int, dict], set[str]]:
    """The values by row and column, and the cells that are in the file but have none."""
    rows: dict[int, dict] = {}
    columns: set[int] = set()
    blanks, spanned, filled = set(), 0, 0
    for number, row in enumerate(track(sheet.iter_rows(), "Reading the rows"), 1):
        cells = [cell for cell in row if cell is not EMPTY_CELL]
        if values := {cell.column: _value(cell) for cell in cells if cell.value is not None}:
            # One empty row stands for a run of them.
            rows[number - 1], rows[number] = rows.get(number - 1, {}), values
            columns.update(values)
            layout.require_rows(len(rows), len(columns), filled := filled + len(values))
        if (spanned := spanned + len(row)) > MAX_CELLS:
            raise InputError(f"Its rows span over the limit of {MAX_CELLS:,} cells. Save as CSV.")
        if len(values) < len(cells) and not any(TOTAL.search(str(v)) for v in values.values()):
            blanks |= {c.coordinate for c in cells if c.value is None and c.data_type == "n"}
    return rows, blanks


def _value(cell: Any) -> Any:
    if cell.data_type == "n" and "%" in re.sub(r'".*?"|\\.', "", cell.number_format):
        return f"{100 * cell.value:.15g}%"  # as it is shown, and saved in a CSV file
    if isinstance(cell.value, float) and cell.value.is_integer():
        return int(cell.value)
    return from_xml(cell.value) if cell.data_type == "s" else cell.value


def _refuse_unsaved_formulas(path: Path, sheet: str, blanks: set[str]) -> None:
    with _opened(path, False) as book:
        cells = (cell for row in track(book[sheet].iter_rows(), "Checking") for cell in row)
        unsaved = [c.coordinate for c in cells if c.data_type == "f" and c.coordinate in blanks]
    if unsaved:
        raise InputError(
            f"The formulas in {listing(unsaved)} have no saved value. Open the workbook in a"
            " spreadsheet program and save it, or write values in their place."
        )
