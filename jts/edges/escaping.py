"""Text in a CSV file that a spreadsheet would run as a formula gets an apostrophe in front."""

import pandas as pd

FORMULA = r"'*[=+\-@\t\r]"
NUMBER = r"[+-]\d+(\.\d+)?"


def escaped(texts: pd.Series) -> pd.Series:
    risky = texts.str.match(FORMULA) & ~texts.str.fullmatch(NUMBER)
    return texts.mask(risky, "'" + texts) if risky.any() else texts


def unescaped(texts: pd.Series) -> pd.Series:
    if not texts.str.startswith("'").any():
        return texts
    return texts.mask(texts.str.match("'" + FORMULA), texts.str[1:])
