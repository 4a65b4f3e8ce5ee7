"""Two layouts of the same observations: a flat list, and one padded row for each series."""

import mmap
from typing import Any, NamedTuple

import numpy as np
from jaxtyping import Float, Int

from jts.errors import InputError

MAX_CELLS = 250_000_000
# Rows are ragged if padding takes more than this many cells, and most of their room.
MUCH_PADDING = 2**20
MOST_EMPTY = 50


class Flat(NamedTuple):
    """Observations in order of series and then of time."""

    series: Int[np.ndarray, " points"]
    ticks: Int[np.ndarray, " points"]
    values: Float[np.ndarray, " points"]

    def where(self, keep: np.ndarray) -> "Flat":
        return Flat(*(field[keep] for field in self))


class Rows(NamedTuple):
    """Series i is the first `lengths[i]` entries of row i. After them, values are NaN.

    Where all series have the same times, `ticks` is a broadcast row and takes no more memory.
    """

    values: Float[np.ndarray, "n steps"]
    ticks: Int[np.ndarray, "n steps"]
    lengths: Int[np.ndarray, " n"]

    @property
    def inside(self) -> np.ndarray:
        if (self.lengths == self.values.shape[1]).all():
            return np.ones(self.values.shape, bool)
        return np.arange(self.values.shape[1]) < self.lengths[:, None]

    @property
    def entries(self) -> Any:
        """An index of the same entries as `inside`, which costs nothing for ragged padding."""
        return places(self.lengths) if is_ragged(self.lengths) else self.inside

    @property
    def lasts(self) -> Int[np.ndarray, " n"]:
        """The time of each series' last entry."""
        return self.ticks[np.arange(len(self.lengths)), np.maximum(self.lengths - 1, 0)]

    @property
    def share_times(self) -> bool:
        if (self.lengths != self.values.shape[1]).any():
            return False
        ticks = self.ticks
        return not ticks.strides[0] or all(
            (part == part[:1]).all() for part in (ticks[:, -1:], ticks)
        )

    def before(self, tick: int) -> Int[np.ndarray, " n"]:
        """How many of each series' entries come before `tick`."""
        if len(self.lengths) and not self.ticks.strides[0]:
            return np.minimum(self.ticks[0].searchsorted(tick), self.lengths)
        pairs = zip(self.ticks, self.lengths.tolist(), strict=True)
        return np.array([ticks[:length].searchsorted(tick) for ticks, length in pairs], np.int64)

    def take(self, positions: np.ndarray) -> "Rows":
        lengths = self.lengths[positions]
        width = slice(lengths.max(initial=0))
        values = self.values[positions, width]
        if len(self.lengths) and not self.ticks.strides[0]:
            return Rows(values, np.broadcast_to(self.ticks[0, width], values.shape), lengths)
        return Rows(values, self.ticks[positions, width], lengths)

    def flat(self) -> Flat:
        series = np.repeat(np.arange(len(self.lengths)), self.lengths)
        if len(series) == self.values.size:
            return Flat(series, self.ticks.ravel(), self.values.ravel())
        inside = self.entries
        return Flat(series, self.ticks[inside], self.values[inside])

    def cut(self, starts: np.ndarray, stops: np.ndarray) -> "Rows":
        """Entries `starts[i]` to `stops[i]` of each series."""
        lengths = np.maximum(stops - starts, 0)
        width = lengths.max(initial=0)
        if len(starts) and np.ptp(starts) == 0 and np.ptp(lengths) == 0:
            part = slice(starts[0], starts[0] + width)
            return Rows(self.values[:, part], self.ticks[:, part], lengths)
        cut = blank(lengths)
        for row, (start, length) in enumerate(zip(starts, lengths, strict=True)):
            cut.values[row, :length] = self.values[row, start : start + length]
            cut.ticks[row, :length] = self.ticks[row, start : start + length]
        return cut


def aligned(values: Float[np.ndarray, "n steps"], ticks: Int[np.ndarray, " steps"]) -> Rows:
    """Series that all have the same times."""
    return Rows(values, np.broadcast_to(ticks, values.shape), np.full(len(values), len(ticks)))


def require_room(series: int, steps: int) -> None:
    if int(series) * int(steps) > MAX_CELLS:
        raise InputError(
            f"{series:,} series of up to {steps:,} steps are more than the limit of {MAX_CELLS:,}"
            " cells. Check the times, choose a longer step, or split the table."
        )


def require_rows(count: int, columns: int = 1, filled: float = np.inf) -> None:
    """Refuse a table by its size, before it is built. At most `filled` cells hold something."""
    if count > (most := min(MAX_CELLS, 4 * MAX_CELLS // max(columns, 1))):
        raise InputError(
            f"{count:,} rows are more than the limit of {most:,} for {columns:,} columns. Split the"
            " table."
        )
    if count * columns > MUCH_PADDING + MOST_EMPTY * filled:
        raise InputError(
            f"{count:,} rows and {columns:,} columns have more than the limit of {MOST_EMPTY} empty"
            " cells for each that is filled. Delete what lies outside the table."
        )


def blank(lengths: Int[np.ndarray, " n"]) -> Rows:
    """Rows to fill."""
    shape = (len(lengths), lengths.max(initial=0))
    require_room(*shape)
    if not is_ragged(lengths):
        return Rows(np.full(shape, np.nan), np.zeros(shape, np.int64), lengths)
    # Pages of zeros take no memory until they are written. NumPy's own are 2 MB, and all would be.
    ticks = np.frombuffer(mmap.mmap(-1, 8 * shape[0] * int(shape[1])), np.int64).reshape(shape)
    return Rows(np.full(shape, np.nan), ticks, lengths)


def is_ragged(lengths: Int[np.ndarray, " n"]) -> bool:
    return bool(len(lengths) * lengths.max(initial=0) > MUCH_PADDING + 8 * lengths.sum())


def places(lengths: Int[np.ndarray, " n"]) -> tuple[np.ndarray, np.ndarray]:
    """The row and the position of each entry."""
    rows = np.repeat(np.arange(len(lengths)), lengths)
    return rows, np.arange(len(rows)) - (np.cumsum(lengths) - lengths)[rows]


def pack(flat: Flat, count: int) -> Rows:
    """The rows of `count` series."""
    rows = blank(np.bincount(flat.series, minlength=count))
    inside = rows.entries
    rows.values[inside], rows.ticks[inside] = flat.values, flat.ticks
    return rows
