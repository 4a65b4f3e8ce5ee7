"""What upper nodes learn from, where the plain sum of their leaves would mislead."""

import re

import numpy as np
from jaxtyping import Float
from scipy import sparse

from jts.data.labels import Labels
from jts.data.parsing.columns import TOTAL
from jts.errors import InputError
from jts.hierarchy.aggregation import Leaves
from jts.hierarchy.nodes import Hierarchy
from jts.reporting import log

# A parent's value counts as known if no more than this share of it is estimated.
MOST_ESTIMATED = 0.25
# A parent cannot yet have learned of a leaf that began or ended this few steps ago...
JUST_NOW = 3
# ...nor, if the leaf is more than this share of it, this few.
LARGE_SHARE, LATELY = 0.1, 12
# How far a total may lie from the sum of its parts: any, and one that is named as a total.
ROUNDING, NAMED_LEEWAY = 0.002, 0.5
TOTAL_WORD = re.compile(rf"{TOTAL.pattern}|\ball\b|<?aggregated>?|overall", re.IGNORECASE)


def of_parents(
    sums: sparse.csr_array, leaves: Leaves, estimates: Float[np.ndarray, "leaves steps"]
) -> Float[np.ndarray, "uppers steps"]:
    """The sums of `estimates`, which are the leaves' terms with their gaps filled.

    Among many leaves some always have a gap, and their total would never be known.
    """
    values, gaps = sums @ estimates, np.isnan(leaves.terms)
    if gaps.any():
        sure = sums @ (abs(estimates) * gaps) <= MOST_ESTIMATED * (sums @ abs(estimates))
        values[~sure | (sums @ (leaves.alive & ~gaps) == 0)] = np.nan
    return values + _like_for_like(sums, leaves, np.nan_to_num(estimates))


def _like_for_like(sums: sparse.csr_array, leaves: Leaves, terms: np.ndarray) -> np.ndarray:
    """What takes a leaf that has lately ended out of the past, and puts a new one into it."""
    steps, alive = len(leaves.ticks), leaves.alive
    levels = terms.sum(axis=1) / np.maximum(alive.sum(axis=1), 1)
    ages = np.where(leaves.ended, steps - leaves.stops, steps - leaves.starts)
    changes = np.where(leaves.ended[:, None], -terms, levels[:, None] * ~alive)
    parents, members = sums.nonzero()
    large = abs(levels[members]) > LARGE_SHARE * (sums @ abs(levels))[parents]
    recent = ages[members] < np.where(large, LATELY, JUST_NOW)
    return sparse.csr_array((1.0 * recent, (parents, members)), sums.shape) @ changes


def require_no_totals(
    hierarchy: Hierarchy, terms: Float[np.ndarray, "leaves steps"], labels: Labels, remedy: str
) -> None:
    """A total that is listed among the leaves would be counted twice. It is half of a parent.

    That is judged over its own span, since only the newest rows may have it.
    """
    terms = np.nan_to_num(terms)
    uppers, (parents, members) = hierarchy.sums @ terms, hierarchy.sums.nonzero()
    keys = labels.keys[len(uppers) :]
    words = {text for text in set().union(*keys) if text and TOTAL_WORD.fullmatch(text)}
    named = np.array([not words.isdisjoint(key) for key in keys])[members]
    starts = np.argmax(terms != 0, axis=1)
    stops = terms.shape[1] - np.argmax(terms[:, ::-1] != 0, axis=1)
    running = np.pad(np.cumsum(abs(uppers), axis=1), [(0, 0), (1, 0)])
    own = abs(terms).sum(axis=1)[members]
    above = running[parents, stops[members]] - running[parents, starts[members]]
    leeway, suspects = np.where(named, NAMED_LEEWAY, ROUNDING) * own, []
    for link in np.flatnonzero(abs(above - 2 * own) < leeway):
        parent, leaf = parents[link], members[link]
        if abs(uppers[parent] - 2 * terms[leaf])[starts[leaf] : stops[leaf]].sum() < leeway[link]:
            name = labels.describe(len(uppers) + leaf)
            if any(
                TOTAL_WORD.search(text or "") for text in {*keys[leaf]} - {*labels.keys[parent]}
            ):
                raise InputError(
                    f"{name} is the sum of other series, and would count twice. {remedy}"
                )
            if hierarchy.sizes[parent] > 2 and np.count_nonzero(terms[leaf]) > JUST_NOW:
                suspects.append(name)
    if suspects:
        log.warning("%s equals the sum of other series. Is it their total? %s", suspects[0], remedy)
