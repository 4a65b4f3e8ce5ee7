"""The columns that the tables of results share."""

from collections.abc import Sequence

import numpy as np
import pandas as pd

from jts.data.labels import Labels
from jts.errors import InputError

QUANTILES = (0.1, 0.5, 0.9)


def with_keys(labels: Labels, rows: np.ndarray, table: pd.DataFrame) -> pd.DataFrame:
    """`table`, after the key columns of the series that each of its rows is about."""
    names = pd.Index([*labels.columns, *table.columns])
    if len(clashes := names[names.duplicated()]):
        raise InputError(f"The result has its own column {clashes[0]}. Rename the table's.")
    return pd.concat([labels.frame(rows), table.reset_index(drop=True)], axis=1)


def timed(labels: Labels, rows: np.ndarray, times: pd.Index, table: pd.DataFrame) -> pd.DataFrame:
    """As `with_keys`, and then a time for each row."""
    return with_keys(labels, rows, pd.concat([pd.Series(times, name=labels.time), table], axis=1))


def quantile_names(levels: Sequence[float]) -> list[str]:
    return [f"q{level}" for level in levels]


def checked_levels(levels: Sequence[float]) -> list[float]:
    checked = [float(level) for level in np.atleast_1d(levels)]
    if not all(0 < level < 1 for level in checked) or len(set(checked)) < len(checked):
        raise InputError(
            f"Quantiles must differ and lie between 0 and 1, as 0.1 does; not {checked}."
        )
    return checked
