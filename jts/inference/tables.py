"""Where a function of one series meets many: all at once under a trace, or a chunk at a time."""

import abc
import dataclasses
from collections.abc import Callable, Hashable, Iterable, Iterator
from typing import Any

import jax
import numpy as np
from jaxtyping import Int

from jts.data.panel import Panel
from jts.kernels import devices, hosts
from jts.kernels.batching import groups, one_ahead, power_of_two, take
from jts.kernels.precision import is_traced
from jts.reporting import track

# Steps that one device takes in a call, and the most series that it does.
CALL_STEPS, CALL_SERIES = 2**13, 64
NARROWEST = 64
# Values that are measured at once.
MEASURED = 2**16
# A series is put with the longest unless it is this many times shorter.
RAGGED = 8


class Table(abc.ABC):
    """Series, in an order that is as good as random. The first serve as a sample of all."""

    pools: Int[Any, " series"]
    lengths: Int[Any, " series"]
    steps: int  # of the longest, or more

    @abc.abstractmethod
    def stream(
        self,
        function: Callable,
        static: Hashable,
        rows: np.ndarray,
        *each: Any,
        common: Any = None,
        keep: Callable = lambda found: found,
    ) -> Iterator[tuple[np.ndarray, Any]]:
        """The results of `map` some at a time, each with its positions among `rows`."""

    def singly(self, weight: float = np.inf) -> "Table":
        """For heavy work: by default one series on a device at a time, cut to the longest."""
        return self

    def padded(self, parts: Iterable[tuple[np.ndarray, Any]]) -> Any:
        """A stream of all rows as one tree, with the last axes padded to `steps` by NaN."""
        return next(iter(parts))[1]

    def map(
        self,
        function: Callable,
        static: Hashable,
        rows: np.ndarray,
        *each: Any,
        common: Any = None,
        keep: Callable = lambda found: found,
    ) -> Any:
        """`function(static, common, panel's row, *each)` for each of `rows`, stacked.

        `keep` picks a part of the results, so that one compiled program can serve several ends.
        """
        return gathered(
            self.stream(function, static, rows, *each, common=common, keep=keep), len(rows)
        )

    @abc.abstractmethod
    def measured(self, function: Callable[[Panel], Any]) -> Any:
        """`function` of the whole panel. NumPy does such light work before XLA could compile it."""

    def __len__(self) -> int:
        return len(self.pools)


@dataclasses.dataclass(frozen=True, eq=False)
class Whole(Table):
    """A completed panel, which may be traced."""

    panel: Panel
    pools: Int[Any, " series"]
    lengths: Int[Any, " series"]
    steps: int

    @staticmethod
    def of(panel: Panel) -> "Whole":
        return Whole(panel, panel.pools, panel.lengths, panel.values.shape[1])

    def stream(
        self,
        function: Callable,
        static: Hashable,
        rows: np.ndarray,
        *each: Any,
        common: Any = None,
        keep: Callable = lambda found: found,
    ) -> Iterator[tuple[np.ndarray, Any]]:
        yield (
            np.arange(len(rows)),
            keep(_each(function, static, common, take(self.panel, rows), *each)),
        )

    def measured(self, function: Callable[[Panel], Any]) -> Any:
        return function(self.panel)


@dataclasses.dataclass(frozen=True, eq=False)
class Chunked(Table):
    """Series on the host. Each chunk goes to the devices in one transfer, and comes back in one."""

    panel: Callable[[np.ndarray, int], Panel]  # of some rows, padded to so many steps
    lengths: Int[np.ndarray, " series"]
    pools: Int[np.ndarray, " series"]
    doing: str = "Filtering"
    # How many times the usual work a step is, which makes the chunks smaller.
    weight: float = 1.0
    narrowest: int = NARROWEST  # rows are padded to a power of two from this up, unless it is 0
    hosts: bool = False  # all hosts have this table, and divide its work

    @property
    def steps(self) -> int:  # type: ignore[override]
        return max(int(self.lengths.max()), 1)

    def singly(self, weight: float = np.inf) -> "Chunked":
        return dataclasses.replace(self, weight=weight, narrowest=0)

    def padded(self, parts: Iterable[tuple[np.ndarray, Any]]) -> Any:
        def fitted(leaf: np.ndarray) -> np.ndarray:
            more = max(self.steps - leaf.shape[1], 0)
            return np.pad(leaf[:, : self.steps], [(0, 0), (0, more)], constant_values=np.nan)

        return gathered(((rows, jax.tree.map(fitted, part)) for rows, part in parts), len(self))

    def measured(self, function: Callable[[Panel], Any]) -> Any:
        order = np.argsort(self.lengths, kind="stable")
        parts = np.split(
            order, np.flatnonzero(np.diff(np.cumsum(self.lengths[order]) // MEASURED)) + 1
        )
        with np.errstate(all="ignore"):
            found = (
                (part, function(self.panel(part, max(self.lengths[part].max(), 2))))
                for part in parts
            )
            return gathered(found, len(self))

    def stream(
        self,
        function: Callable,
        static: Hashable,
        rows: np.ndarray,
        *each: Any,
        common: Any = None,
        keep: Callable = lambda found: found,
    ) -> Iterator[tuple[np.ndarray, Any]]:
        if not len(rows):
            return
        common, count = devices.placed(common, whole=True), len(devices.local())

        def started(items: np.ndarray, width: int, size: int) -> tuple:
            # The devices take turns, so that all are busy with a chunk that is not full.
            seats = np.arange(len(items)) % count * (size // count) + np.arange(len(items)) // count
            padded, real = np.full(size, items[0]), np.isin(np.arange(size), seats)
            padded[seats] = items
            panel = self.panel(rows[padded], width)
            panel = dataclasses.replace(
                panel, lengths=panel.lengths * (real | (not self.narrowest))
            )
            inputs = devices.placed((panel, *take(each, padded)))
            return items, seats, _spread(common, *inputs, function=function, static=static)

        chunks = self._chunks(rows)
        calls = (
            started(*chunk)
            for chunk in track(hosts.share(chunks) if self.hosts else chunks, self.doing)
        )
        for items, seats, found in one_ahead(calls):
            in_order = (seats == np.arange(len(seats))).all()
            own = items, take(jax.device_get(keep(found)), slice(len(seats)) if in_order else seats)
            yield from hosts.exchanged(own) if self.hosts else [own]

    def _chunks(self, rows: np.ndarray) -> list[tuple[np.ndarray, int, int]]:
        """Positions among `rows`, with a width and a size. Shapes are few, as each compiles."""
        widest = self.steps
        widest = max(power_of_two(widest), self.narrowest) if self.narrowest else widest
        classes = np.log(
            widest / np.maximum(self.lengths[rows], self.narrowest or widest)
        ) // np.log(RAGGED)
        chunks = []
        for members in groups(classes):
            width = int(widest // RAGGED ** int(classes[members[0]]))
            usual = min(power_of_two(CALL_STEPS / width / self.weight), CALL_SERIES)
            size = devices.batch_size(usual, len(members))
            members = members[np.argsort(self.lengths[rows[members]], kind="stable")]
            chunks += [
                (members[at : at + size], width, size) for at in range(0, len(members), size)
            ]
        return chunks


def gathered(parts: Iterable[tuple[np.ndarray, Any]], count: int) -> Any:
    """One tree with `count` rows, from some rows at a time and their positions."""
    whole = None
    for rows, part in parts:
        if is_traced(part):
            return part
        if whole is None:
            whole = jax.tree.map(lambda leaf: np.zeros((count, *leaf.shape[1:]), leaf.dtype), part)
        for target, leaf in zip(*map(jax.tree.leaves, (whole, part)), strict=True):
            target[rows] = leaf
    return whole


def _each(function: Callable, static: Hashable, common: Any, panel: Panel, *each: Any) -> Any:
    """A CPU takes the series in turn, so each stays in its cache and takes only its own steps."""

    def one(inputs: tuple) -> Any:
        return function(static, common, *inputs)

    inputs = panel, *each
    return jax.lax.map(one, inputs) if devices.is_cpu() else jax.vmap(one)(inputs)


@devices.spread(0)
def _spread(common: Any, panel: Panel, *each: Any, function: Callable, static: Hashable) -> Any:
    return _each(function, static, common, panel.completed(), *each)
