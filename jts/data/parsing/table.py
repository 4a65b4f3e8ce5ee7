"""A user's table, and what the user says about it."""

import dataclasses
from collections.abc import Collection, Mapping, Sequence
from typing import Any, Literal, TypedDict, get_args, get_origin

import pandas as pd

from jts.choices import Absent, DateOrder, DecimalMark, Duplicates, NewKeys, TimeUnit
from jts.data import native
from jts.data.calendar import Step
from jts.data.parsing.spellings import could_be_time
from jts.errors import InputError, require_choice
from jts.reporting import listing, numbered

Names = str | Sequence[str] | None


class Options(TypedDict, total=False):
    """How to read a table. What is left out is inferred where that is unambiguous, and logged.

    Attributes:
        time: The time column, or several that make it up, such as year and month.
        value: The value column, or in a wide table the columns to keep.
        keys: The columns that tell the series apart.
        step: Such as "month" or "15 minutes".
        timezone: The zone of local times, or the one to show zoned times in.
        time_unit: Numbers in the time column are Unix times in this unit, or Excel's dates.
        date_order: Whether 01/02/03 has the day, the month or the year first.
        decimal: The decimal mark of numbers given as text.
        duplicates: How to combine rows of one series and time, or with `step`, of one period.
        absent: What a time with no row means.
        total: The text, or "" for none, that marks a key as summed over. Such keys become null.
        new_keys: In an update, whether a key that is like a known one is that one, or new.
    """

    time: Names
    value: Names
    keys: Names
    step: str | int | Step | None
    timezone: str | None
    time_unit: TimeUnit | None
    date_order: DateOrder | None
    decimal: DecimalMark | None
    duplicates: Duplicates | None
    absent: Absent | None
    total: str | None
    new_keys: NewKeys | None


def split_names(names: Names, columns: Collection[str]) -> list[str]:
    """Names in a list, or in one text with commas between them unless a column has that name."""
    if isinstance(names, str):
        return [names] if names in columns else [name.strip() for name in names.split(",") if name]
    return [str(name) for name in names or ()]


def check(options: Options) -> None:
    for name, choice in options.items():
        if name not in Options.__annotations__:
            raise TypeError(
                f"{name!r} is no option. They are {', '.join(Options.__annotations__)}."
            )
        kind = get_args(Options.__annotations__[name])[0]
        if choice is not None and get_origin(kind) is Literal:
            require_choice(name, choice, get_args(kind))


@dataclasses.dataclass(frozen=True, eq=False)
class Table:
    """A frame whose columns are named by text, and whose index names its rows in messages."""

    frame: pd.DataFrame
    row_word: str = "row"
    separator: str | None = None  # of the text file that it came from
    library: str = "pandas"
    earlier: Mapping[str, Any] = dataclasses.field(default_factory=dict)  # see `Labels.reading`

    @staticmethod
    def of(data: Any) -> "Table":
        """From a pandas frame or series, or anything that Arrow can read, such as polars."""
        if isinstance(data, Table):
            return data
        library, data = native.library_of(data), native.to_pandas(data)
        unnamed = all(name is None or name in data.columns for name in data.index.names)
        dated = isinstance(data.index, pd.DatetimeIndex | pd.PeriodIndex)
        if not unnamed or dated or any(could_be_time(str(label)) for label in data.index[:1]):
            names = [name or "time" for name in data.index.names]
            data = data.reset_index(names=names, drop=set(names) <= set(data.columns))
        frame = native.plain(data.set_axis([str(name).strip() for name in data.columns], axis=1))
        return Table(frame, library=library)

    def with_frame(self, frame: pd.DataFrame) -> "Table":
        return dataclasses.replace(self, frame=frame)

    def rows(self, positions: Any) -> str:
        """`lines 14 and 90`."""
        return numbered(self.row_word, self.frame.index[positions].unique())

    def unused(self, name: str) -> str:
        """`name`, or with underscores if a column has it."""
        return self.unused(f"{name}_") if name in self.frame.columns else name

    def spelled_as(self, names: Collection[str]) -> "Table":
        """With each of `names` in the place of the one column that differs from it only in case."""
        columns = list(self.frame.columns)
        folded = [column.casefold() for column in columns]
        for name in set(names) - set(columns):
            if folded.count(name.casefold()) == 1:
                place = folded.index(name.casefold())
                columns[place] = columns[place] if columns[place] in names else name
        return self.with_frame(self.frame.set_axis(columns, axis=1))

    def named(self, names: Names) -> list[str]:
        """Columns that the user named, in a list or with commas between them."""
        columns = self.frame.columns
        listed = split_names(names, columns)
        for name in listed:
            if name not in columns:
                raise InputError(f"There is no column {name!r}. There are {listing(columns, 12)}.")
        return listed
