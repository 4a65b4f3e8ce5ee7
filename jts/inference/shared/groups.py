"""Series grouped by their keys."""

import dataclasses

import numpy as np
import pandas as pd
from jaxtyping import Int

from jts.blocks.keyed import By
from jts.errors import InputError
from jts.reporting import listing


@dataclasses.dataclass(frozen=True, eq=False)
class Groups:
    keys: pd.DataFrame  # a row for each series

    def __call__(self, by: By | None) -> Int[np.ndarray, " n"]:
        """Each series' group, numbered from zero. With None, each is a group by itself."""
        if by is None:
            return np.arange(len(self.keys))
        if unknown := [name for name in by if name not in self.keys]:
            known = (
                f"The keys are {listing(self.keys.columns)}." if self.keys.size else "It has none."
            )
            raise InputError(
                f"The model shares by {listing(unknown)}, no key of the table. {known}"
            )
        if not by:
            return np.zeros(len(self.keys), int)
        return self.keys.groupby(list(by), dropna=False, sort=False).ngroup().to_numpy()


def parents(fine: Int[np.ndarray, " n"], coarse: Int[np.ndarray, " n"]) -> np.ndarray | None:
    """The coarse group that each fine one lies in, or None if one lies in several."""
    found = np.zeros(fine.max() + 1, int)
    found[fine] = coarse
    return found if (found[fine] == coarse).all() else None
