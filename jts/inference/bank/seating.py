"""Arrange the candidates that series keep into batches of one shape, with little work repeated.

A pair is a series with a candidate and a transform. An item holds the pairs, one in each column,
that share a covariance recursion. A tile holds items whose series have the same gaps and length.
"""

from typing import NamedTuple

import numpy as np
from jaxtyping import Int

WIDTH = 8
# With this many patterns of gaps, a kernel for lone series repays its compilation.
MANY_PATTERNS = 24


class Seats(NamedTuple):
    """Each pair's place. Pairs are in the order of their tiles."""

    member: Int[np.ndarray, " pairs"]
    candidate: Int[np.ndarray, " pairs"]
    transform: Int[np.ndarray, " pairs"]
    recursion: Int[np.ndarray, " pairs"]
    tile: Int[np.ndarray, " pairs"]
    item: Int[np.ndarray, " pairs"]  # within its tile
    column: Int[np.ndarray, " pairs"]
    width: int
    of_slot: Int[np.ndarray, " n*kept"]  # slots that repeat a pair are filtered once


def seated(
    histories: Int[np.ndarray, " n"],
    candidates: Int[np.ndarray, "n kept"],
    transforms: Int[np.ndarray, "n kept"],
    items_a_tile: int,
) -> Seats:
    """Series with equal `histories` have the same gaps and length."""
    distinct, history_of = np.unique(histories, return_inverse=True)
    members = np.arange(len(histories))[:, None]
    shape = len(distinct), candidates.max() + 1, transforms.max() + 1, len(histories)
    codes = np.ravel_multi_index((history_of[:, None], candidates, transforms, members), shape)
    pairs, of_slot = np.unique(codes.ravel(), return_inverse=True)
    history, candidate, transform, member = np.unravel_index(pairs, shape)
    recursion = history * shape[1] + candidate
    rank = np.arange(len(pairs)) - np.searchsorted(recursion, recursion)
    lone = len(distinct) > MANY_PATTERNS and np.mean(rank > 0) < 0.2
    column = rank % (width := 1 if lone else WIDTH)
    item = np.cumsum(column == 0) - 1
    item = (item - item[np.searchsorted(history, history)]) % items_a_tile
    tile = np.cumsum((item == 0) & (column == 0)) - 1
    return Seats(member, candidate, transform, recursion, tile, item, column, width, of_slot)
