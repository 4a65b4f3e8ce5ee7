"""Values as JSON, with their arrays set apart. No class is named, and nothing is ever executed."""

import dataclasses
from collections.abc import Callable, Iterable
from typing import Any

import jax
import numpy as np
import pandas as pd
from scipy import sparse

from jts.api.status import Status
from jts.blocks import language
from jts.blocks.base import Block
from jts.data.text import TEXT
from jts.errors import InputError
from jts.kernels.precision import seed_of


def fields_of(kind: Any) -> tuple[str, ...]:
    return getattr(kind, "_fields", None) or tuple(field.name for field in dataclasses.fields(kind))


@dataclasses.dataclass(frozen=True)
class Codec:
    """A record is written as its fields. Their names alone tell which of `kinds` it is."""

    kinds: tuple[type, ...]

    def encoded(self, value: Any, arrays: dict[int, np.ndarray]) -> Any:
        """`arrays` gains those that `value` holds."""

        def each(values: Iterable) -> list:
            return [self.encoded(item, arrays) for item in values]

        if type(value) in self.kinds:
            names = fields_of(type(value))
            return {"fields": dict(zip(names, each(getattr(value, n) for n in names), strict=True))}
        match value:
            case np.generic():
                return value.item()
            case None | bool() | int() | float() | str():
                return value
            case tuple() | list():
                return each(value)
            case dict():
                return {"keys": each(value), "values": each(value.values())}
            case Block():
                try:
                    language.parse(repr(value))
                except InputError as error:
                    raise InputError(
                        f"The model could not be read back, so it is not saved. {error}"
                    ) from None
                return {"model": repr(value)}
            case pd.DataFrame():
                texts = (c.astype(TEXT).to_numpy(object, na_value=None) for _, c in value.items())
                return {"columns": list(value.columns), "cells": [t.tolist() for t in texts]}
            case sparse.csr_array():
                return {"sparse": each([value.data, value.indices, value.indptr, value.shape])}
            case jax.Array():
                return {"key": seed_of(value), "kind": str(jax.random.key_impl(value))}
            case np.ndarray(dtype=np.dtype(kind="O")):
                return {"status": value.tolist()}
            case np.ndarray():
                arrays.setdefault(id(value), value)
                return {"array": list(arrays).index(id(value))}
        raise TypeError(f"{type(value)} cannot be saved.")

    def decoded(self, value: Any, array: Callable[[int], np.ndarray]) -> Any:
        """`array` reads one by its number. A record may lack last fields that have defaults."""
        match value:
            case list():
                return tuple(self.decoded(item, array) for item in value)
            case {"fields": fields}:
                own = {name: self.decoded(part, array) for name, part in fields.items()}
                return self._kind(tuple(own))(**own)
            case {"keys": keys, "values": values}:
                return dict(zip(*self.decoded([keys, values], array), strict=True))
            case {"model": text}:
                return language.parse(text)
            case {"columns": names, "cells": cells}:
                return pd.DataFrame(dict(zip(names, cells, strict=True)), dtype=TEXT)
            case {"sparse": parts}:
                *arrays, shape = self.decoded(parts, array)
                return sparse.csr_array(tuple(arrays), shape)
            case {"key": words, "kind": kind}:
                return jax.random.wrap_key_data(jax.numpy.array(words, np.uint32), impl=kind)
            case {"status": names}:
                return np.array([Status(name) for name in names], object)
            case {"array": number}:
                return array(number)
        return value

    def _kind(self, names: tuple[str, ...]) -> type:
        fitting = (kind for kind in self.kinds if fields_of(kind)[: len(names)] == names)
        return min(fitting, key=lambda kind: len(fields_of(kind)))
