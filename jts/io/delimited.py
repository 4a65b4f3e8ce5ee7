"""Text files with a separator between their cells."""

import contextlib
import csv
import dataclasses
import io
import itertools
import mmap
import re
from collections import Counter
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

import chardet
import numpy as np
import pandas as pd
import pyarrow
import pyarrow.csv

from jts.data import layout
from jts.data.parsing.numbers import is_missing, is_number
from jts.data.parsing.table import Names, Table, split_names
from jts.errors import InputError
from jts.io.escaping import unescaped
from jts.io.headers import HEAD_ROWS, find_header
from jts.reporting import log

ENCODINGS = ["utf-8", "utf-8-sig", "utf-16", "cp1252"]
SEPARATORS = {"\t": "tabs", ";": "semicolons", "|": "bars", ",": "commas"}
SAMPLE_BYTES = 2**20
# Smaller files are read as text alone, since parsing their cells a second time costs nothing.
LARGE = 2**20
TEXT, LABEL = pyarrow.large_string(), pyarrow.dictionary(pyarrow.int32(), pyarrow.string())


def read(path: Path, keys: Names) -> Table:
    """The table in a file. Cells are text, unless a large file's are plainly numbers or dates."""
    with path.open("rb") as file:
        is_large = path.stat().st_size > LARGE
        content = mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ) if is_large else file.read()
    if len(content) > 2 * layout.MAX_CELLS:
        places = range(0, len(content), LARGE)
        layout.require_rows(sum(content[start : start + LARGE].count(b"\n") for start in places))
    data = pyarrow.py_buffer(content)
    encoding = _encoding(data)
    try:
        with io.TextIOWrapper(pyarrow.BufferReader(data), encoding, newline="") as text:
            head = list(itertools.islice(text, HEAD_ROWS))
        separator = _separator(head)
        reader = csv.reader(head, delimiter=separator, skipinitialspace=True)
        rows, ends = zip(*((row, reader.line_num) for row in reader), strict=True)
        starts = [0, *ends]
        names, start = find_header(rows, [line + 1 for line in starts], "line")
        if start == len(rows) < HEAD_ROWS:
            raise InputError("The table has no rows.")
        body = _Body(data, encoding, separator, starts[start], content.find(b'"') >= 0)
        frame = None
        if is_large:
            cells = itertools.zip_longest(*rows[start:], fillvalue="")
            labels = split_names(keys, names)
            types = [LABEL if n in labels else _type(c) for n, c in zip(names, cells, strict=False)]
            with contextlib.suppress(pyarrow.ArrowInvalid):
                frame = body.parsed(types) if len(types) == len(names) else None
        frame = body.as_text(len(names)) if frame is None else frame
    except (UnicodeDecodeError, csv.Error, pyarrow.ArrowInvalid) as error:
        raise InputError(f"It cannot be read as a table of text. {error}") from None
    frame = pd.DataFrame({place: unescaped(column) for place, column in frame.items()}, copy=False)
    frame.index = frame.index + starts[start] + 1
    frame.columns = unescaped(pd.Series(names, dtype="str"))
    return Table(frame, "line", separator)


def _encoding(data: pyarrow.Buffer) -> str:
    """Plain ASCII says nothing about it, so the sample begins with the first line that is not."""
    codes = np.frombuffer(data, np.int8)
    first = int(np.argmax(codes < 0)) if codes.min(initial=0) < 0 else 0
    sample = codes[max(first - 64, 0) & ~1 :][:SAMPLE_BYTES].tobytes()
    found = chardet.detect(sample, max_bytes=SAMPLE_BYTES, include_encodings=ENCODINGS)
    return found["encoding"] or "utf-8"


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


def _type(cells: Sequence[str]) -> pyarrow.DataType:
    """What a column's first cells show it to be, beyond doubt."""
    if all(re.fullmatch(r"\d{4}-\d\d-\d\d([ T]\d\d:\d\d(:\d\d)?)?", cell) for cell in cells):
        return pyarrow.timestamp("us")
    if sum(bool(re.fullmatch(r"-?\d+\.(\d\d?|\d{4,})", cell)) for cell in cells) > len(cells) / 20:
        return pyarrow.float64()
    return (
        TEXT
        if any(
            re.search(r"\d\d:\d\d|^[\d ./-]+$", c) or is_number(c) or is_missing(c) for c in cells
        )
        else LABEL
    )


@dataclasses.dataclass(frozen=True)
class _Body:
    """The lines below the header. Arrow keeps cells as text several times faster than pandas."""

    data: pyarrow.Buffer
    encoding: str
    separator: str
    skipped: int
    has_quotes: bool  # so a line break may lie within a cell, which is slower to parse

    def parsed(
        self, types: list[pyarrow.DataType], on_uneven: Callable | None = None
    ) -> pd.DataFrame:
        names = [str(number) for number in range(len(types))]
        return pyarrow.csv.read_csv(
            self.data,
            pyarrow.csv.ReadOptions(
                column_names=names,
                skip_rows=self.skipped,
                encoding=self.encoding.lower().removesuffix("-sig"),
                use_threads=on_uneven is None,  # threads do not know their line numbers
                block_size=2**22,
            ),
            pyarrow.csv.ParseOptions(
                delimiter=self.separator,
                newlines_in_values=self.has_quotes,
                ignore_empty_lines=False,
                invalid_row_handler=on_uneven,
            ),
            pyarrow.csv.ConvertOptions(column_types=dict(zip(names, types, strict=True))),
        ).to_pandas(split_blocks=True)

    def as_text(self, width: int) -> pd.DataFrame:
        uneven: dict[int, str] = {}

        def set_aside(row: Any) -> str:
            uneven[row.number - self.skipped - 1] = row.text
            return "skip"

        frame = self.parsed([TEXT] * width, set_aside)
        if not uneven:
            return frame
        frame.index = np.delete(np.arange(len(frame) + len(uneven)), list(uneven))
        rows = [
            self._fitted(text, width, self.skipped + 1 + place) for place, text in uneven.items()
        ]
        return pd.concat(
            [frame, pd.DataFrame(rows, list(uneven), frame.columns, dtype="str")]
        ).sort_index()

    def _fitted(self, text: str, width: int, line: int) -> list[str]:
        """A short row ends in empty cells. A long one may not lose any."""
        if text.count('"') % 2 and "\n" in text:
            raise InputError(f"A quote on line {line} is never closed.")
        cells = next(csv.reader([text], delimiter=self.separator, skipinitialspace=True))
        if any(cells[width:]) and any(map(is_number, cells)) and not text.startswith("#"):
            raise InputError(
                f"Line {line} has {len(cells)} cells, and the header {width}. Put quotes around any"
                " number or name that holds the separator."
            )
        return (cells + [""] * width)[:width]
