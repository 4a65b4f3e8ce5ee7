"""What upper nodes learn from, where the plain sum of their leaves would mislead."""

import re

import numpy as np
from jaxtyping import Float
from scipy import sparse

from jts.errors import InputError
from jts.hierarchy.aggregation import Leaves
from jts.hierarchy.nodes import Hierarchy
from jts.reporting import log
from jts.series.columns import TOTAL
from jts.series.labels import Labels

# A parent's value counts as known if no more than this share of it is estimated.
MOST_ESTIMATED = 0.25
# With fewer steps than this after a leaf's end, its parents cannot have learned that it is gone.
JUST_ENDED = 3
# Published totals are rounded, and so differ by up to this share from the sum of their parts.
ROUNDING = 0.002
ALL = re.compile(r"\ball\b|aggregated|overall", re.IGNORECASE)


def of_parents(
    sums: sparse.csr_array, leaves: Leaves, estimates: Float[np.ndarray, "leaves steps"]
) -> Float[np.ndarray, "uppers steps"]:
    """The sums of `estimates`, which are the leaves' terms with their gaps filled.

    Among many leaves some always have a gap, and their total would never be known.
    """
    gone = leaves.ended & (len(leaves.ticks) - leaves.stops < JUST_ENDED)
    kept, gaps = np.where(gone[:, None], 0, estimates), np.isnan(leaves.terms) & ~gone[:, None]
    if not (gone.any() or gaps.any()):
        return sums @ kept
    sure = sums @ (abs(kept) * gaps) <= MOST_ESTIMATED * (sums @ abs(kept))
    seen = sums @ (leaves.alive & ~gone[:, None] & ~gaps).astype(float) > 0
    return np.where(sure & seen, sums @ kept, np.nan)


def require_no_totals(hierarchy: Hierarchy, leaves: Leaves, labels: Labels) -> None:
    """A total that is listed among the leaves would be counted twice. It is half of a parent."""
    terms = np.nan_to_num(leaves.terms)
    uppers, (parents, members) = hierarchy.sums @ terms, hierarchy.sums.nonzero()
    own, above = abs(terms).sum(axis=1)[members], abs(uppers).sum(axis=1)[parents]
    for link in np.flatnonzero(abs(above - 2 * own) < ROUNDING * own):
        parent, leaf = parents[link], members[link]
        if abs(uppers[parent] - 2 * terms[leaf]).sum() < ROUNDING * own[link]:
            key, name = labels.keys[len(uppers) + leaf], labels.describe(len(uppers) + leaf)
            own_texts = set(key) - set(labels.keys[parent])
            if any(TOTAL.search(text or "") or ALL.search(text or "") for text in own_texts):
                raise InputError(
                    f"{name} is the sum of other series, and would be counted twice. Remove the"
                    " totals from the table: jts adds up the leaves."
                )
            if hierarchy.sizes[parent] > 2:
                log.warning(
                    "%s equals the sum of other series. If it is their total, remove it.", name
                )
                return
