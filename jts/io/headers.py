"""Find a table's header among the title, comment and empty rows above it."""

import bisect
from collections.abc import Collection, Sequence

from jts.data.parsing.columns import period_names
from jts.data.parsing.numbers import is_missing, is_number
from jts.data.parsing.spellings import could_be_time
from jts.errors import InputError
from jts.reporting import log, numbered

HEAD_ROWS = 300
WIDEST_LOOK = 64


def find_header(
    rows: Sequence[Sequence[str]], numbers: Sequence[int], word: str, known: Collection[str]
) -> tuple[list[str], int]:
    """The column names, and the position of the row after them. `numbers` name the rows."""
    rows = [[cell.strip() for cell in row] for row in rows]
    sizes = [sum(map(bool, row)) for row in rows]
    full = [i for i, size in enumerate(sizes) if size > 1]
    live = [i for i in full if not rows[i][0].startswith("#")]
    live = live if len(live) > 1 else full  # keys may begin with that sign too
    if not live:
        # A list of times is a table too, where it is expected.
        first = sizes.index(max(sizes))
        if sizes[first] and rows[first][0].casefold() in map(str.casefold, known):
            return rows[first], first + 1
        raise InputError("It holds no table with a time column and a value column.")
    widest = max(sizes[i] for i in live)
    wide = next(i for i in live if sizes[i] * 2 > widest)
    header = wide if period_names(rows[wide]) and not _starts_with_time(rows[wide]) else None
    header = next((i for i in live if known and set(known) <= set(rows[i])), header)
    if header is None:
        header, first = _above_longest_run(rows, live, sizes)
    width = len(rows[header]) if header is not None else len(rows[first])
    start = first if header is None else header + 1
    skipped = [i for i in range(start - (header is not None)) if sizes[i]]
    if sum(_starts_with_time(rows[i]) and sizes[i] > 1 for i in skipped) > 1:
        raise InputError(
            f"A second table begins at {word} {numbers[start - 1]}. Keep one to a file."
        )
    if skipped:
        log.info("Left out %s, above the table.", numbered(word, (numbers[i] for i in skipped)))
    if header is None:
        log.info("There is no header, so the columns are numbered.")
        return [f"column {number + 1}" for number in range(width)], start
    return list(rows[header]), start


def _above_longest_run(
    rows: Sequence[Sequence[str]], live: list[int], sizes: list[int]
) -> tuple[int | None, int]:
    """The row of words above the longest run of rows with data, and that run's first row."""
    runs: dict[int | None, list[int]] = {}
    header = None
    first_seen: dict[tuple[str, ...], int] = {}
    for i, row in enumerate(rows):
        below = rows[live[min(bisect.bisect(live, i), len(live) - 1)]]
        # Series may be named by numbers: words above a column of times are still a header.
        tops_times = _starts_with_time(below) and not (
            runs or header == i - 1 or _starts_with_time(row)
        )
        if i in live and _holds_data(row) and not tops_times:
            runs.setdefault(header, []).append(i)
        elif sizes[i] > 1 or (sizes[i] and tops_times and not row[0]):
            above: Sequence[str] = rows[i - 1] if header == i - 1 and not runs.get(header) else []
            if _names_columns(row, above, below):
                header = first_seen.setdefault(tuple(row), i)
    if not runs:
        return live[0], live[0] + 1
    header = max(runs, key=lambda header: len(runs[header]))
    return header, runs[header][0]


def _names_columns(row: Sequence[str], header_above: Sequence[str], below: Sequence[str]) -> bool:
    """Whether a row of words is a header, and not a comment, a row of gaps or a line of units."""
    if row[0].startswith("#") and (len(row) != len(below) or _holds_data(row)):
        return False
    if any(cell and is_missing(cell) and not cell.isalpha() for cell in row[1:]):
        return False
    filled = sum(map(bool, row))
    is_units = filled < sum(map(bool, header_above)) == len(below)
    return not is_units and filled * 2 >= sum(map(bool, below))


def _holds_data(row: Sequence[str]) -> bool:
    return any(is_number(cell) or could_be_time(cell) for cell in row[:WIDEST_LOOK])


def _starts_with_time(row: Sequence[str]) -> bool:
    return bool(row) and (could_be_time(row[0]) or is_number(row[0]))
