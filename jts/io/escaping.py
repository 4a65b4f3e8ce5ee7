"""Text in a CSV file that a spreadsheet would run as a formula gets an apostrophe in front."""

import pandas as pd

FORMULA = r"'*[=+\-@\t\r]"
NUMBER = r"[+-]\d+(\.\d+)?"


def escaped(texts: pd.Series) -> pd.Series:
    risky = texts.str.match(FORMULA) & ~texts.str.fullmatch(NUMBER)
    return texts.mask(risky, "'" + texts) if risky.any() else texts


def unescaped(column: pd.Series) -> pd.Series:
    is_labels = isinstance(column.dtype, pd.CategoricalDtype)
    texts = column.cat.categories if is_labels else column
    if texts.dtype != "str" or not texts.str.startswith("'").any():
        return column
    texts = column.astype("str")
    return texts.mask(texts.str.match("'" + FORMULA), texts.str[1:])
