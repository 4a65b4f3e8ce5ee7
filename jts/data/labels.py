"""The names of a table's series and columns."""

import dataclasses
import functools
from collections import Counter
from collections.abc import Callable, Iterable, Mapping, Sequence

import numpy as np
import pandas as pd

from jts.errors import InputError
from jts.reporting import listing

Key = tuple[str | None, ...]


@dataclasses.dataclass(frozen=True)
class Labels:
    """One key for each series, with a text for each key column. A lone series needs no column."""

    columns: tuple[str, ...] = ()
    keys: tuple[Key, ...] = ((),)
    time: str = "time"
    value: str = "value"

    @staticmethod
    def named(names: Iterable[object]) -> "Labels":
        """Labels for names that are texts, or tuples of texts."""
        keys = tuple(tuple(map(str, n)) if isinstance(n, tuple) else (str(n),) for n in names)
        width = len(keys[0]) if keys else 1
        columns = ("series",) if width == 1 else tuple(f"key{i + 1}" for i in range(width))
        return Labels(columns, keys).checked()

    @staticmethod
    def joined(parts: Sequence["Labels"]) -> "Labels":
        """The labels of stacked series. One that has no key goes by the name of its value."""
        if len(parts) == 1:
            return parts[0]
        keys = tuple(key or (part.value,) for part in parts for key in part.keys)
        named = next(
            (part for part in parts if part.columns), Labels(("series",), time=parts[0].time)
        )
        return dataclasses.replace(named, keys=keys).checked()

    def checked(self) -> "Labels":
        if any(len(key) != len(self.columns) for key in self.keys):
            raise InputError(f"Every name needs one text for each of {listing(self.columns)}.")
        if len(set(self.keys)) < len(self.keys):
            repeated = (name for name, count in Counter(self.names).items() if count > 1)
            raise InputError(f"More than one series is named {listing(repeated)}. Rename them.")
        return self

    def find(
        self, names: Sequence[str | Key], keys: Mapping[str, str | Sequence[str] | None]
    ) -> list[int]:
        """The positions of the series that have these keys, among `names` if any are given."""
        if unknown := [name for name in names if name not in self._positions]:
            raise InputError(
                f"No series is named {listing(unknown)}. There are {listing(self.names)}."
            )
        rows = [self._positions[name] for name in dict.fromkeys(names)] or list(
            range(len(self.keys))
        )
        for column, texts in keys.items():
            if column not in self.columns:
                raise InputError(f"There is no key {column!r}. The keys are {list(self.columns)}.")
            listed = texts if isinstance(texts, list | tuple | set) else [texts]
            wanted = {text if text is None else str(text) for text in listed}
            rows = [row for row in rows if self.keys[row][self.columns.index(column)] in wanted]
            if not rows:
                raise InputError(f"No series has {listing(f'{k}={v}' for k, v in keys.items())}.")
        return rows

    def renamed(self, names: Mapping | Callable | Iterable) -> "Labels":
        if isinstance(names, Mapping):
            self.find(list(names), {})
            new = [names.get(name, name) for name in self.names]
        else:
            new = list(
                map(names, self.names)
                if callable(names)
                else [names]
                if isinstance(names, str)
                else names
            )
        if len(new) != len(self.keys):
            raise InputError(f"There are {len(self.keys)} series, and {len(new)} new names.")
        if not self.columns:
            return dataclasses.replace(self, value=str(new[0]))
        return dataclasses.replace(self, keys=Labels.named(new).keys).checked()

    @functools.cached_property
    def _positions(self) -> dict[str | Key, int]:
        return {name: row for row, name in enumerate(self.names)}

    def __hash__(self) -> int:
        return self._hash

    @functools.cached_property
    def _hash(self) -> int:
        # `jit` hashes the labels at every call.
        return hash((self.columns, self.keys, self.time, self.value))

    @functools.cached_property
    def names(self) -> tuple[str | Key, ...]:
        """Each series' key: a text where there is one key column, and its value's name if none."""
        if len(self.columns) > 1:
            return self.keys
        return tuple(key[0] or "" if key else self.value for key in self.keys)

    def describe(self, row: int) -> str:
        """`store=Leeds, item=7`, for a message."""
        pairs = zip(self.columns, self.keys[row], strict=True)
        named = ", ".join(f"{column}={text}" for column, text in pairs if text is not None)
        return named or (f"{self.value} with no key" if self.columns else self.value)

    def take(self, rows: Iterable[int]) -> "Labels":
        return dataclasses.replace(self, keys=tuple(self.keys[row] for row in rows))

    def with_keys(self, frame: pd.DataFrame) -> "Labels":
        """With the columns and rows of `frame` as keys."""
        texts = (column.to_numpy(object, na_value=None).tolist() for _, column in frame.items())
        keys = tuple(zip(*texts, strict=True))
        return dataclasses.replace(self, columns=tuple(frame.columns), keys=keys)

    def frame(self, rows: np.ndarray | slice = slice(None)) -> pd.DataFrame:
        """The key columns of `rows`."""
        keys = pd.DataFrame(list(self.keys), columns=list(self.columns), dtype="str")
        return keys.iloc[rows].reset_index(drop=True)
