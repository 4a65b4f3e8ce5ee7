"""What the cells of a column hold."""

import math
from collections.abc import Callable

import numpy as np
import pandas as pd

from jts.data.parsing import numbers
from jts.data.parsing.spellings import could_be_time
from jts.data.text import TEXT

SAMPLE = 200


def is_text(column: pd.Series) -> bool:
    return not (pd.api.types.is_numeric_dtype(column) or _is_dated(column))


def texts(column: pd.Series) -> pd.Series:
    """A column as text, with "" for nothing."""
    return key_texts(column).fillna("")


def key_texts(column: pd.Series) -> pd.Series:
    """A column as text. pandas stores whole numbers that have gaps as floats, so 7.0 is 7."""
    spelled = column.astype(TEXT)
    return spelled.str.removesuffix(".0") if column.dtype.kind == "f" else spelled


def coded(
    column: pd.Series, fold: Callable[[str], str] | None = None
) -> tuple[np.ndarray, pd.Index]:
    """A number for each row, and what the numbers stand for.

    Texts that `fold` makes equal get one number, which stands for the first of them.
    """
    codes, words = pd.factorize(column, use_na_sentinel=False)
    if fold is None:
        return codes, words
    merged, folded = pd.factorize(texts(pd.Series(words)).map(fold))
    if len(folded) == len(words):
        return codes, words
    return merged[codes], words[np.unique(merged, return_index=True)[1]]


def share(column: pd.Series, test: Callable[[str], object]) -> float:
    """The share of a sample of the cells that hold something, for which `test` holds."""
    sample = map(str.strip, texts(column.iloc[:: len(column) // SAMPLE + 1]).tolist())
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
        math.isnan(numeric) and not texts(column).str.fullmatch("([A-Z]|NA)").all()
    )
