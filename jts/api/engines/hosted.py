"""The engines of a fit over several hosts. All hosts must call what exchanges, in one order."""

import dataclasses
import io
from collections.abc import Iterator
from typing import Any

import jax
import numpy as np
import pandas as pd
from jax.experimental import multihost_utils
from jaxtyping import PRNGKeyArray

from jts.api.engines.base import Batch, Components, Drawn, Engine, Request
from jts.errors import InputError
from jts.kernels.batching import power_of_two


def gathered(*arrays: Any) -> list[list[np.ndarray]]:
    """Every host's arrays, of any shapes, in the order of the hosts."""
    np.savez(message := io.BytesIO(), *arrays)
    data = np.frombuffer(message.getvalue(), np.uint8)
    try:
        sizes = np.ravel(multihost_utils.process_allgather(np.uint32(len(data))))
    except (jax.errors.JaxRuntimeError, ValueError) as error:
        raise InputError("Another host has stopped, or cannot be reached. See its log.") from error
    padded = np.pad(data, (0, power_of_two(sizes.max()) - len(data)))
    every = np.reshape(multihost_utils.process_allgather(padded), (len(sizes), -1))
    return [
        list(np.load(io.BytesIO(row[:size].tobytes()), allow_pickle=False).values())
        for row, size in zip(every, sizes, strict=True)
    ]


@dataclasses.dataclass(frozen=True, eq=False)
class Hosting(Engine):
    """Hides the guests, which follow this host's own series."""

    inner: Engine
    size: int
    shape: tuple[int, int]  # of the values, with the guests'

    @property
    def rows(self) -> np.ndarray:
        return self.inner.rows[self._own]

    @property
    def report(self) -> pd.DataFrame:
        return self.inner.report[self._own]

    @property
    def loadings(self) -> np.ndarray:
        return self.inner.loadings[self._own]

    def describe(self) -> pd.DataFrame:
        return self.inner.describe()[self._own]

    def predict(self, values: np.ndarray) -> None:
        self.inner.predict(wide := self._widened(values))
        values[:] = wide[: self.size, : values.shape[1]]

    def surprise(self, values: np.ndarray, scores: np.ndarray) -> None:
        self.inner.surprise(self._widened(values), wide := self._widened(scores))
        scores[:] = wide[: self.size, : scores.shape[1]]

    def set_aside(self, mask: np.ndarray) -> None:
        self.inner.set_aside(wide := self._widened(mask))
        mask[:] = wide[: self.size, : mask.shape[1]]

    def sample(self, request: Request, wanted: np.ndarray) -> Iterator[Batch]:
        return self.inner.sample(request, self._widened(wanted))

    def drawn(self, wanted: np.ndarray) -> Iterator[Drawn]:
        return self.inner.drawn(self._widened(wanted))

    def components(self, wanted: np.ndarray, key: PRNGKeyArray, count: int) -> Iterator[Components]:
        return self.inner.components(self._widened(wanted), key, count)

    @property
    def _own(self) -> np.ndarray:
        return self.inner.rows < self.size

    def _widened(self, array: np.ndarray) -> np.ndarray:
        return np.pad(array, [(0, a - b) for a, b in zip(self.shape, array.shape, strict=False)])


@dataclasses.dataclass(frozen=True, eq=False)
class Exchanging(Hosting):
    """Gives all hosts' paths, each drawn by the host that has the series. The rest is local."""

    mine: np.ndarray
    every: tuple[np.ndarray, np.ndarray]  # all hosts' rows, and their loadings

    @staticmethod
    def of(inner: Engine, mine: np.ndarray, shape: tuple[int, int]) -> "Exchanging":
        own = mine[inner.rows]
        parts = gathered(inner.rows[own], inner.loadings[own])
        rows, loadings = map(np.concatenate, zip(*parts, strict=True))
        return Exchanging(inner, len(mine), shape, mine, (rows, loadings))

    @property
    def rows(self) -> np.ndarray:
        return self.every[0]

    @property
    def loadings(self) -> np.ndarray:
        return self.every[1]

    def sample(self, request: Request, wanted: np.ndarray) -> Iterator[Batch]:
        batches = self.inner.sample(request, wanted & self.mine)
        while parts := [part for part in gathered(*next(batches, ())) if part]:
            yield from ((rows, paths) for rows, paths in parts)
