"""What the cells of a column hold."""

from collections.abc import Callable

import numpy as np
import pandas as pd

from jts.data.parsing import numbers
from jts.data.parsing.spellings import could_be_time

SAMPLE = 200


def is_text(column: pd.Series) -> bool:
    return not (pd.api.types.is_numeric_dtype(column) or _is_dated(column))


def texts(column: pd.Series) -> pd.Series:
    """A column as text, with "" for nothing."""
    if (
        pd.api.types.is_float_dtype(column)
        and ((column.dropna() % 1 == 0) & (column.dropna().abs() < 2**63)).all()
    ):
        column = column.astype("Int64")  # as pandas stores whole numbers that have gaps
    return column.astype("str").fillna("")


def coded(
    column: pd.Series, fold: Callable[[str], str] | None = None
) -> tuple[np.ndarray, pd.Index]:
    """A number for each row, and what the numbers stand for. Some of those may not occur.

    Texts that `fold` makes equal get one number, which stands for the first of them.
    """
    if isinstance(column.dtype, pd.CategoricalDtype) and not column.hasnans:
        codes, words = column.array.codes, column.cat.categories
    else:
        codes, words = pd.factorize(column, use_na_sentinel=False)
    if fold is None:
        return codes, words
    merged, folded = pd.factorize(texts(pd.Series(words)).map(fold))
    if len(folded) == len(words):
        return codes, words
    return merged[codes], words[np.unique(merged, return_index=True)[1]]


def share(column: pd.Series, test: Callable[[str], object]) -> float:
    """The share of a sample of the cells that hold something, for which `test` holds."""
    sample = texts(column.iloc[:: len(column) // SAMPLE + 1]).str.strip()
    found = [bool(test(text)) for text in sample if not numbers.is_missing(text)]
    return float(np.mean(found)) if found else np.nan


def _is_dated(column: pd.Series) -> bool:
    return column.dtype.kind == "M" or isinstance(column.dtype, pd.PeriodDtype)


def looks_dated(column: pd.Series) -> bool:
    return _is_dated(column) or (is_text(column) and share(column, could_be_time) > 0.5)


def looks_numeric(column: pd.Series) -> bool:
    if isinstance(column.dtype, pd.CategoricalDtype) or pd.api.types.is_bool_dtype(column):
        return False
    if not is_text(column):
        return not _is_dated(column)
    numeric = share(column, numbers.is_number)
    # With nothing but missing marks it is an empty series, unless it is the key "NA" or "X".
    return numeric > 0.5 or (
        np.isnan(numeric) and not texts(column).str.fullmatch("[A-Z]|NA").all()
    )
