"""Text files with a separator between their cells."""

import csv
import io
import itertools
from collections import Counter
from collections.abc import Collection
from pathlib import Path
from typing import Any

import chardet
import numpy as np
import pandas as pd
import pyarrow.csv

from jts.data import layout, native
from jts.data.parsing.numbers import is_number
from jts.data.parsing.table import Table
from jts.data.text import TEXT
from jts.errors import InputError, NoRows
from jts.io.escaping import unescaped
from jts.io.headers import HEAD_ROWS, find_header
from jts.reporting import log

ENCODINGS = ["utf-8", "utf-8-sig", "utf-16", "cp1252"]
SEPARATORS = {"\t": "tabs", ";": "semicolons", "|": "bars", ",": "commas"}
MAX_BYTES = 8 * 2**30
MOST_PACKED = 200  # times smaller than its text; real tables reach about 30


def require_size(size: int, most: int = MAX_BYTES) -> None:
    if size > most:
        raise InputError(f"It holds more than the limit of {most:,} bytes. Split or unpack it.")


def read(path: Path, known: Collection[str]) -> Table:
    """The table in a file, which may be compressed. Its cells are text, as they were typed."""
    try:
        with pyarrow.input_stream(path) as stream:
            most = min(MAX_BYTES, MOST_PACKED * path.stat().st_size + 2**26)
            content = bytearray()
            while part := stream.read(2**24):
                content += part
                require_size(len(content), most)
        found = chardet.detect(content, max_bytes=len(content) + 1, include_encodings=ENCODINGS)
        data, encoding = pyarrow.py_buffer(content), found["encoding"] or "utf-8"
        with io.TextIOWrapper(pyarrow.BufferReader(data), encoding, newline="") as text:
            head = list(itertools.islice(text, HEAD_ROWS))
        separator = _separator(head, known)
        reader = csv.reader(head, delimiter=separator, skipinitialspace=True)
        rows, ends = zip(*((row, reader.line_num) for row in reader), strict=True)
        starts = [0, *ends]
        names, start = find_header(rows, [line + 1 for line in starts], "line", known)
        if start == len(rows) < HEAD_ROWS:
            raise NoRows("The table has no rows.")
        layout.require_rows(content.count(b"\n"), len(names), len(content) / 2)
        frame = _body(data, encoding, separator, starts[start], len(names))
    except (UnicodeDecodeError, csv.Error, pyarrow.ArrowInvalid, OSError) as error:
        raise InputError(f"It cannot be read as a table of text. {error}") from None
    frame = frame.apply(unescaped) if b"'" in content else frame
    frame.index = frame.index + starts[start] + 1
    return Table(frame.set_axis(unescaped(pd.Series(names, dtype=TEXT)), axis=1), "line", separator)


def _separator(lines: list[str], known: Collection[str]) -> str:
    """The separator that splits the most lines into the same number of cells."""

    def agreement(separator: str) -> int:
        rows = csv.reader((line for line in lines if line[0] != "#"), delimiter=separator)
        return max(Counter(len(row) for row in rows if len(row) > 1).values(), default=0)

    scores = {separator: agreement(separator) for separator in SEPARATORS}
    # A table that goes with another may be one column, such as a list of dates.
    if not (max(scores.values()) or (known and lines)):
        raise InputError(
            "It needs a time column and a value column, with commas, semicolons or tabs between."
        )
    # Decimal commas also split every line, so the comma must win clearly.
    separator = next(s for s, score in scores.items() if score >= 0.8 * max(scores.values()))
    if separator != ",":
        log.info("The columns are separated by %s.", SEPARATORS[separator])
    return separator


def _body(data: Any, encoding: str, separator: str, skipped: int, width: int) -> pd.DataFrame:
    """The lines below the header. Arrow keeps cells as text several times faster than pandas."""
    names, uneven = [str(number) for number in range(width)], {}

    def set_aside(row: Any) -> str:
        uneven[row.number - skipped - 1] = row.text
        return "skip"

    encoding = encoding.lower().removesuffix("-sig")
    cells = pyarrow.csv.read_csv(
        data,
        # Threads do not know their line numbers.
        pyarrow.csv.ReadOptions(
            use_threads=False,
            block_size=2**24,
            skip_rows=skipped,
            column_names=names,
            encoding=encoding,
        ),
        pyarrow.csv.ParseOptions(
            delimiter=separator,
            newlines_in_values=True,
            ignore_empty_lines=False,
            invalid_row_handler=set_aside,
        ),
        pyarrow.csv.ConvertOptions(column_types=dict.fromkeys(names, pyarrow.large_string())),
    )
    frame = native.to_pandas(cells)
    if not uneven:
        return frame
    frame.index = np.delete(np.arange(len(frame) + len(uneven)), list(uneven))
    rows = [_fitted(text, separator, width, skipped + 1 + place) for place, text in uneven.items()]
    return pd.concat([frame, pd.DataFrame(rows, list(uneven), names, dtype=TEXT)]).sort_index()


def _fitted(text: str, separator: str, width: int, line: int) -> list[str]:
    """A short row ends in empty cells. A long one may not lose any."""
    if text.count('"') % 2 and "\n" in text:
        raise InputError(f"A quote on line {line} is never closed.")
    cells = next(csv.reader([text], delimiter=separator, skipinitialspace=True))
    if any(cells[width:]) and any(map(is_number, cells)) and not text.startswith("#"):
        raise InputError(
            f"Line {line} has {len(cells)} cells, and the header {width}. Put quotes around any"
            " number or name that holds the separator."
        )
    return (cells + [""] * width)[:width]
