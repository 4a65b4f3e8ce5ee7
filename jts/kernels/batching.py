"""Fixed batch shapes, so that a few compiled kernels serve every input."""

import itertools
from collections.abc import Iterable, Iterator
from typing import Any

import jax
import numpy as np


def batches(items: np.ndarray, size: int) -> Iterator[tuple[np.ndarray, int]]:
    """`items` in batches of exactly `size`, each with how many are real and not repeats."""
    for start in range(0, len(items), size):
        real = items[start : start + size]
        yield np.resize(real, size), len(real)


def one_ahead[T](calls: Iterable[T]) -> Iterator[T]:
    """Each once the next has been started, so that a device works while the host does."""
    return (first for first, _ in itertools.pairwise(itertools.chain(calls, [None])))  # type: ignore[misc]


def take[T](tree: T, index: Any) -> T:
    """Index the leading axis of every leaf."""
    return jax.tree.map(lambda leaf: leaf[index], tree)


def concatenate[T](trees: list[T], axis: int = 0) -> T:
    """Join trees along an axis of every leaf."""
    return jax.tree.map(lambda *leaves: np.concatenate(leaves, axis), *trees)


def stack[T](trees: list[T]) -> T:
    """Join trees along a new leading axis of every leaf."""
    return jax.tree.map(lambda *leaves: np.stack(leaves), *trees)


def groups(labels: np.ndarray) -> list[np.ndarray]:
    """The positions of each distinct label, in their order."""
    order = np.argsort(labels, kind="stable")
    return np.split(order, np.flatnonzero(np.diff(labels[order])) + 1)


def power_of_two(least: float) -> int:
    """The smallest power of two that is at least `least`."""
    return 1 << max(int(np.ceil(least)) - 1, 0).bit_length()
