"""Find a table's header among the title, comment and empty rows above it."""

from collections.abc import Sequence

from jts.errors import InputError
from jts.reporting import log, numbered
from jts.series.columns import period_names
from jts.series.numbers import is_missing, is_number
from jts.series.spellings import could_be_time

HEAD_ROWS = 300
WIDEST_LOOK = 64


def find_header(
    rows: Sequence[Sequence[str]], numbers: Sequence[int], word: str
) -> tuple[list[str], int]:
    """The column names, and the position of the row after them. `numbers` name the rows."""
    rows = [[cell.strip() for cell in row] for row in rows]
    sizes = [sum(map(bool, row)) for row in rows]
    # A comment begins with # and a space, or with # in a row that is narrower than the table.
    live = [i for i, row in enumerate(rows) if sizes[i] > 1 and not row[0].startswith("#")]
    if not live:
        raise InputError("It holds no table with a time column and a value column.")
    wide = [i for i in live if sizes[i] * 2 > max(sizes[i] for i in live)]
    header = (
        wide[0] if period_names(rows[wide[0]]) and not _starts_with_time(rows[wide[0]]) else None
    )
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
    for i in range(len(rows)):
        if _holds_data(rows[i]) and i in live:
            runs.setdefault(header, []).append(i)
        elif sizes[i] > 1 or (sizes[i] and len(rows[i]) == 2 and not rows[i][0] and not runs):
            if _names_columns(rows, i, header if not runs.get(header) else None, live):
                header = first_seen.setdefault(tuple(rows[i]), i)
    if not runs:
        return live[0], live[0] + 1
    header = max(runs, key=lambda header: len(runs[header]))
    return header, runs[header][0]


def _names_columns(
    rows: Sequence[Sequence[str]], i: int, above: int | None, live: list[int]
) -> bool:
    """Whether a row of words is a header, and not a comment, a row of gaps or a line of units."""
    row = rows[i]
    below = next((rows[j] for j in live if j > i and _holds_data(rows[j])), row)
    if row[0].startswith("#") and (len(row) != len(below) or _holds_data(row)):
        return False
    if any(cell and is_missing(cell) and cell.lower() != "x" for cell in row[1:]):
        return False
    filled = sum(map(bool, row))
    if above is not None and i == above + 1 and filled < sum(map(bool, rows[above])) == len(below):
        return False
    return filled * 2 >= sum(map(bool, below))


def _holds_data(row: Sequence[str]) -> bool:
    """Whether a row has a time, or numbers for half of its cells or at its end."""
    cells = [cell for cell in row[:WIDEST_LOOK] if cell]
    if row and row[0].lower() in ("", "date", "time", "ds", "year", "month", "week", "day"):
        # Series may be named by numbers.
        if row[0] or (all(cell.isdigit() for cell in cells) and len(cells) > 1 and cells[0] in "01"):
            return False
    return any(is_number(cell) or (could_be_time(cell) and len(cell) < 36) for cell in cells)


def _starts_with_time(row: Sequence[str]) -> bool:
    return could_be_time(row[0]) or is_number(row[0])
