"""From a summing matrix to the sparser form that the kernels take."""

from typing import Any

import numpy as np
from jaxtyping import Int
from scipy import sparse

from jts.errors import InputError
from jts.hierarchy.formula import MAX_LEVELS
from jts.kernels.summing import Links, Structure

# The level of a node that weighs its leaves, and so is no plain sum.
WEIGHTED = -1


def find_levels(sums: sparse.csr_array) -> Int[np.ndarray, " uppers"]:
    """Sort nodes into levels whose members share no leaf, the largest first."""
    taken, levels = np.zeros(sums.shape[1], np.uint64), np.full(sums.shape[0], WEIGHTED)
    plain = np.logical_and.reduceat(sums.data == 1, sums.indptr[:-1])
    order, starts = np.argsort(-np.diff(sums.indptr), kind="stable"), sums.indptr.tolist()
    for node in order[plain[order]].tolist():
        leaves = sums.indices[starts[node] : starts[node + 1]]
        used = int(np.bitwise_or.reduce(taken[leaves]))
        levels[node] = level = (~used & (used + 1)).bit_length() - 1
        if level >= MAX_LEVELS:
            raise InputError(f"The summing matrix has more than the limit of {MAX_LEVELS} levels.")
        taken[leaves] |= np.uint64(1 << level)
    return levels


def ancestors(sums: sparse.csr_array, levels: np.ndarray) -> Int[np.ndarray, "levels leaves"]:
    """Each leaf's node at each level, or the number of upper nodes where it has none."""
    table = np.full((levels.max(initial=0) + 2, sums.shape[1]), len(levels), np.int32)
    sizes = np.diff(sums.indptr)
    table[np.repeat(levels, sizes), sums.indices] = np.repeat(np.arange(len(levels)), sizes)
    return table[:WEIGHTED]


def structure(sums: sparse.csr_array, levels: np.ndarray) -> Structure:
    count, leaves = sums.shape
    parents, children, weights, depth = _links(sums, levels)
    # Links run from fine to coarse, and each node goes to the first parent that it meets.
    first = np.full(count + leaves, len(parents))
    np.minimum.at(first, children, np.arange(len(parents)))
    chosen = np.append(parents, count)[first]
    in_forest = levels != WEIGHTED
    in_forest[parents[chosen[children] != parents]] = False
    tree: Any = np.where(np.append(in_forest, False)[chosen], chosen, count).astype(np.uint32)
    border, crossing, low = np.flatnonzero(~in_forest), ~in_forest[parents], children >= count
    return Structure(
        from_leaves=_sparse(parents[low], children[low] - count, weights[low]),
        from_uppers=_sparse(parents[~low], children[~low], weights[~low]),
        in_forest=in_forest,
        parents=tree,
        border=_sparse(
            border.searchsorted(np.append(border, parents[crossing])),
            np.append(border, children[crossing]),
            np.append(np.ones(len(border)), -weights[crossing]),
        ),
        border_size=len(border),
        depth=depth,
    )


def _links(sums: sparse.csr_array, levels: np.ndarray) -> tuple[Any, Any, Any, int]:
    """Write each node as a sum of children, taking from the next finer nodes all that lie in it."""
    count, leaves = sums.shape
    own = count + np.arange(leaves)
    below, heights, found = own.copy(), np.zeros(count + leaves, int), []
    sizes = np.append(np.diff(sums.indptr), np.ones(leaves, int))
    for above in ancestors(sums, levels)[::-1]:
        inside = np.flatnonzero(above < count)
        parent, child = above[inside], below[inside]
        parent_of = np.full(len(sizes), count)
        parent_of[child] = parent
        agreeing = np.bincount(child[parent_of[child] == parent], minlength=len(sizes))
        whole = agreeing == sizes
        loose = ~whole[child]
        parents = np.append(parent_of[whole], parent[loose])
        children = np.append(np.flatnonzero(whole), own[inside[loose]])
        np.maximum.at(heights, parents, heights[children] + 1)
        found.append((parents, children, np.ones(len(parents))))
        below[inside] = parent
    weighted = np.flatnonzero(levels == WEIGHTED)
    rest = sums[weighted].tocoo()
    found.append((weighted[rest.row], count + rest.col, rest.data))
    parents, children, weights = map(np.concatenate, zip(*found, strict=True))
    return parents, children, weights, max(int(heights.max()) - 1, 0)


def _sparse(rows: Any, columns: Any, weights: Any) -> Links:
    return Links(rows.astype(np.uint32), columns.astype(np.uint32), weights)
