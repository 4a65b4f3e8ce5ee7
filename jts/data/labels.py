"""The names of a table's series and columns."""

import dataclasses
import functools
from collections import Counter
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any

import numpy as np
import pandas as pd

from jts.data import native
from jts.data.parsing.cells import key_texts
from jts.data.text import TEXT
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
    types: tuple[
        tuple[str, str], ...
    ] = ()  # Arrow's names for those of the columns that were no text
    library: str = "pandas"  # of the frame that they came from
    nodes: bool = False  # whether a null key is one that is summed over
    # How their table was read, as pairs of a name and a plain value.
    reading: tuple[tuple[str, Any], ...] = dataclasses.field(default=(), compare=False, repr=False)

    @property
    def choices(self) -> dict[str, Any]:
        return dict(self.reading)

    def remembering(self, **choices: Any) -> "Labels":
        """With these choices of reading too. None leaves one as it is."""
        made = {name: choice for name, choice in choices.items() if choice is not None}
        return dataclasses.replace(self, reading=tuple((self.choices | made).items()))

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

    def like(self, frame: pd.DataFrame, library: str, nodes: bool) -> "Labels":
        """With the types that the keys and the time have in their table."""
        names = [name for name in (*self.columns, self.time) if name in frame.columns]
        types = tuple((name, kind) for name in names if (kind := native.type_of(frame[name])))
        return dataclasses.replace(self, types=types, library=library, nodes=nodes)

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
        names = [_as_key(name) for name in names]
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
            wanted = {_as_key(text) for text in listed}
            rows = [row for row in rows if self.keys[row][self.columns.index(column)] in wanted]
            if not rows:
                raise InputError(f"No series has {listing(f'{k}={v}' for k, v in keys.items())}.")
        return rows

    def renamed(self, names: Mapping | Callable | Iterable) -> "Labels":
        if isinstance(names, Mapping):
            names = {_as_key(name): new for name, new in names.items()}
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
        if named or not self.columns:
            return named or self.value
        return "total" if self.nodes else f"{self.value} with no {listing(self.columns)}"

    def take(self, rows: Iterable[int]) -> "Labels":
        return dataclasses.replace(self, keys=tuple(self.keys[row] for row in rows))

    def with_keys(self, frame: pd.DataFrame) -> "Labels":
        """With the columns and rows of `frame` as keys."""
        texts = (key_texts(column).to_numpy(object, na_value=None) for _, column in frame.items())
        keys = tuple(zip(*texts, strict=True))
        return dataclasses.replace(self, columns=tuple(frame.columns), keys=keys)

    def frame(self, rows: np.ndarray | slice = slice(None)) -> pd.DataFrame:
        """The key columns of `rows`, each in the type that it came in."""
        types = dict(self.types)
        columns = {
            name: native.typed([key[place] for key in self.keys], types.get(name))
            for place, name in enumerate(self.columns)
        }
        return pd.DataFrame(columns, range(len(self.keys))).iloc[rows].reset_index(drop=True)

    def texts(self) -> pd.DataFrame:
        """The key columns as text, which is how keys are matched."""
        return pd.DataFrame(list(self.keys), columns=list(self.columns), dtype=TEXT)

    def native(self, frame: pd.DataFrame) -> Any:
        """A table of results, as the kind of frame that the series came from."""
        return native.from_pandas(frame, self.library, dict(self.types))


def _as_key(name: Any) -> Any:
    """A name or key that is given in its own type, as text."""
    if isinstance(name, tuple):
        return tuple(map(_as_key, name))
    return name if name is None or isinstance(name, str) else key_texts(pd.Series([name]))[0]
