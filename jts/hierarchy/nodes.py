"""`Hierarchy`: which leaves each node sums."""

import dataclasses
import functools
from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np
import pandas as pd
from jaxtyping import Float, Int
from scipy import sparse

from jts.data.labels import Labels
from jts.data.parsing.table import Table
from jts.data.ranks import combined
from jts.data.text import TEXT
from jts.data.timeseries import TimeSeries
from jts.errors import InputError
from jts.hierarchy import aggregation, formula, structure
from jts.hierarchy.aggregation import Ended
from jts.kernels.summing import Structure
from jts.reporting import listing

# Leaves × levels.
MAX_LINKS = 100_000_000


@dataclasses.dataclass(frozen=True, eq=False, repr=False)
class Hierarchy:
    """Upper nodes that each sum some leaves, followed by the leaves.

    >>> shops = pd.DataFrame({"state": ["NSW", "NSW", "VIC"], "store": ["A", "B", "A"]})
    >>> hierarchy = Hierarchy.from_keys(shops, "state/store")
    >>> hierarchy.totals([1, 2, 4]).tolist()
    [7.0, 3.0, 4.0, 1.0, 2.0, 4.0]
    """

    sums: sparse.csr_array  # the summing matrix, without the leaves' rows
    levels: Int[np.ndarray, " uppers"]  # from 0 at the top; nodes of one level share no leaf
    named: pd.DataFrame | None = None  # the keys of all nodes, if they have any
    nesting: str | None = None  # the formula that it was made from
    types: tuple[tuple[str, str], ...] = ()  # of the keys of the series that it was made from

    @staticmethod
    def from_keys(keys: Any, nesting: str) -> "Hierarchy":
        """From a `TimeSeries` of leaves, or a table with a row for each, and a formula.

        In the formula, `/` nests and `*` crosses: `state/region * purpose`.
        """
        labels = (
            keys.labels
            if isinstance(keys, TimeSeries)
            else Labels().with_keys(Table.of(keys).frame)
        )
        frame = labels.texts()
        if frame.empty:
            raise InputError("A hierarchy needs series with key columns. See --keys.")
        *upper, lowest = formula.levels(nesting, list(frame.columns))
        if len(frame) * len(upper) > MAX_LINKS:
            raise InputError(f"Leaves × levels come to more than the limit of {MAX_LINKS:,}.")
        codes = {name: pd.factorize(frame[name], sort=True)[0] for name in frame.columns}
        _require_leaves(frame, codes, lowest)
        fixed = [name for name in frame.columns if name not in lowest and not codes[name].any()]
        found = [(_groups(codes, kept), [*kept, *fixed]) for kept in upper]
        found.sort(key=lambda level: (level[0].max(), len(level[1])))
        parts = [frame.loc[_members(groups), kept] for groups, kept in found]
        named = pd.concat([frame[:0], *parts, frame], ignore_index=True)
        nodes = _of_groups([groups for groups, _ in found], named)
        return dataclasses.replace(nodes, nesting=nesting, types=labels.types)

    @staticmethod
    def from_nodes(keys: pd.DataFrame) -> tuple["Hierarchy", np.ndarray]:
        """From the keys of all nodes, null where they are summed over; and each node's row."""
        keys = Labels().with_keys(keys).texts()
        codes = {name: pd.factorize(keys[name])[0] for name in keys.columns}
        present = keys.notna().to_numpy()
        leaves = np.flatnonzero(present.all(axis=1))
        if len(leaves) in (0, len(keys)):
            raise InputError(
                "Reconciling needs leaves, which have every key, and sums, whose summed keys are"
                " empty. If a word marks those, give it with --total."
            )
        patterns, pattern_of = np.unique(np.packbits(present, axis=1), axis=0, return_inverse=True)
        members = sorted(
            (np.flatnonzero(pattern_of == i) for i in range(len(patterns) - 1)), key=len
        )
        found = []
        for rows in members:
            groups = _groups(codes, keys.columns[present[rows[0]]])
            found.append(pd.Index(groups[rows]).get_indexer(groups[leaves]))
            if len(bare := np.setdiff1d(np.arange(len(rows)), found[-1])):
                raise InputError(f"There is no leaf under {_described(keys, rows[bare[0]])}.")
        order = np.concatenate([*members, leaves])
        return _of_groups(found, keys.iloc[order].reset_index(drop=True)), order

    @staticmethod
    def from_matrix(matrix: Any, names: Iterable[object] | None = None) -> "Hierarchy":
        """From a dense or SciPy sparse summing matrix: nodes × leaves, with the leaves last."""
        try:
            summing = sparse.csr_array(matrix, dtype=float, copy=True)
            count = summing.shape[0] - summing.shape[1]
        except TypeError, ValueError, IndexError:
            raise InputError(
                "A hierarchy is a jts.Hierarchy, a summing matrix, or a formula of key columns."
            ) from None
        summing.sum_duplicates()
        summing.eliminate_zeros()
        if count < 1 or (summing[count:] != sparse.eye_array(summing.shape[1])).nnz:
            raise InputError(
                "A summing matrix has a row for each sum, and then the identity for the leaves."
            )
        sums = summing[:count]
        if not (np.diff(sums.indptr).all() and np.isfinite(sums.data).all()):
            raise InputError("Every row of a summing matrix must be finite, and not all zero.")
        named = None if names is None else Labels.named(names).texts()
        if named is not None and len(named) != summing.shape[0]:
            raise InputError(f"There are {summing.shape[0]} nodes, and {len(named)} names.")
        return Hierarchy(sums, structure.find_levels(sums), named)

    @staticmethod
    def of(given: Any, series: TimeSeries | None = None) -> "Hierarchy":
        """From any of the forms that the verbs take. A formula is read with the series' keys."""
        if isinstance(given, str) and series is not None:
            return Hierarchy.from_keys(series, given)
        return given if isinstance(given, Hierarchy) else Hierarchy.from_matrix(given)

    @property
    def shape(self) -> tuple[int, int]:
        """The number of nodes, and of leaves."""
        return sum(self.sums.shape), self.sums.shape[1]

    @property
    def keys(self) -> pd.DataFrame:
        """The key columns, with a row for each node. A key that a node sums over is null."""
        if self.named is not None:
            return Labels(types=self.types).with_keys(self.named).frame()
        return Labels.named(range(self.shape[0])).frame()

    @property
    def matrix(self) -> sparse.csr_array:
        """The summing matrix."""
        return sparse.vstack([self.sums, sparse.eye_array(self.shape[1])], format="csr")

    @functools.cached_property
    def sizes(self) -> Float[np.ndarray, " nodes"]:
        """How many leaves each node sums."""
        return np.append(abs(self.sums).sum(axis=1), np.ones(self.shape[1]))

    @functools.cached_property
    def structure(self) -> Structure:
        return structure.structure(self.sums, self.levels)

    @functools.cached_property
    def ancestors(self) -> Int[np.ndarray, "levels leaves"]:
        return structure.ancestors(self.sums, self.levels)

    @functools.cached_property
    def twins(self) -> Int[np.ndarray, " nodes"]:
        """For each node, the last one that sums the same leaves. Most are their own."""
        real, imaginary = self.totals(np.random.default_rng(0).random((self.shape[1], 2))).T
        kinds = pd.factorize(real + 1j * imaginary)[0]
        return _members(kinds)[kinds]

    def totals(self, leaves: Any) -> Float[np.ndarray, "nodes ..."]:
        """Every node, from an array whose first axis is the leaves."""
        leaves = np.asarray(leaves, float)
        if leaves.shape[:1] != self.shape[1:]:
            raise InputError(f"Expected a row for each of {self.shape[1]:,} leaves.")
        uppers = self.sums @ leaves.reshape(len(leaves), -1)
        return np.concatenate([uppers.reshape(-1, *leaves.shape[1:]), leaves])

    def aggregate(self, series: TimeSeries, ended: Ended = None) -> TimeSeries:
        """Every node's series, from those of the leaves.

        A parent sums the leaves that have begun and have not `ended`. It is missing wherever one
        of those is. `ended` is as in `jts.fit`.
        """
        return aggregation.aggregate(self.sums, *self.leaves(series, ended))

    def leaves(self, series: TimeSeries, ended: Ended) -> tuple[aggregation.Leaves, Labels]:
        """The series in the leaves' order and on one grid, with the labels of all nodes."""
        count, own = self.sums.shape[0], series.labels.texts()
        if len(own) != self.shape[1]:
            raise InputError(f"There are {len(own):,} series for {self.shape[1]:,} leaves.")
        if self.named is None:
            names = pd.DataFrame(index=range(count), columns=own.columns, dtype=TEXT)
            names.isetitem(0, [f"sum {number + 1}" for number in range(count)])
            keys = pd.concat([names, own])
        else:
            keys = self.named
            if set(keys.columns) == set(own.columns):
                own = own[keys.columns]
            if not np.array_equal(own, keys[count:]):
                places = pd.MultiIndex.from_frame(own).get_indexer(
                    pd.MultiIndex.from_frame(keys[count:])
                )
                if places.min() < 0:
                    absent = _described(keys, count + np.argmin(places))
                    raise InputError(f"There is no series for the leaf {absent}.")
                series = series.take(places)
        labels = dataclasses.replace(series.labels.with_keys(keys), nodes=True)
        return aggregation.Leaves.of(series, ended), labels

    def only(self, uppers: np.ndarray) -> "Hierarchy":
        """With only the upper nodes where this mask is true, and no keys."""
        return Hierarchy(self.sums[uppers], np.unique(self.levels[uppers], return_inverse=True)[1])

    def __repr__(self) -> str:
        nodes, leaves = self.shape
        return f"Hierarchy({nodes:,} nodes, {leaves:,} leaves)"


def _of_groups(levels: Sequence[np.ndarray], named: pd.DataFrame) -> Hierarchy:
    """From each leaf's group at each level, which is negative where it is in none."""
    counts = [groups.max() + 1 for groups in levels]
    table = np.stack(levels)
    level, leaf = np.nonzero(table >= 0)
    rows = np.cumsum([0, *counts])[level] + table[level, leaf]
    sums = sparse.csr_array((np.ones(len(rows)), (rows, leaf)), (sum(counts), table.shape[1]))
    return Hierarchy(sums, np.repeat(np.arange(len(counts)), counts), named)


def _groups(codes: dict[str, np.ndarray], kept: Iterable[str]) -> np.ndarray:
    """A number for each combination of the columns `kept`, in their sorted order."""
    return combined((codes[name] + 1 for name in kept), len(next(iter(codes.values()))))


def _members(groups: np.ndarray) -> np.ndarray:
    """The last position of each group."""
    last = np.zeros(groups.max() + 1, np.int64)
    np.maximum.at(last, groups, np.arange(len(groups)))
    return last


def _require_leaves(frame: pd.DataFrame, codes: dict[str, np.ndarray], used: formula.Level) -> None:
    for name in used:
        if codes[name].min() < 0:
            raise InputError(
                f"The series {_described(frame, np.argmin(codes[name]))} has no {name}. If it is a"
                " total, remove it: jts adds up the leaves. If not, give it a name."
            )
    if (repeats := pd.Index(_groups(codes, used)).duplicated()).any():
        leaf = _described(frame[list(used)], np.argmax(repeats))
        others = [name for name in frame.columns if name not in used and codes[name].any()]
        remedy = f"Add {listing(others)} to the hierarchy, with / or *." if others else "Keep one."
        raise InputError(f"More than one series has {leaf}. {remedy}")


def _described(keys: pd.DataFrame, row: Any) -> str:
    return Labels().with_keys(keys.iloc[[row]]).describe(0)
