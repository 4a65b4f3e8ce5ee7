"""Columns of numbers as people write them."""

import re

import numpy as np
import pandas as pd

from jts.errors import InputError
from jts.reporting import log

MISSING = r"(?i)|n[./]?a\.?|nan|<na>|null|none|missing|x|\?|:|\.+|\*+|[-–—…]+|#[a-z/0]+[!?]?"
# Spaces and apostrophes between thousands, currency signs and the percent sign.
DECORATION = "[$€£¥₹%\\s\u00a0\u202f\u2009'’]"
MARKS = {".": "point", ",": "comma"}


def _pattern(decimal: str) -> str:
    point, group = (r"\.", ",") if decimal == "." else (",", r"\.")
    whole = rf"\d+|[1-9]\d{{0,2}}({group}\d{{2,3}})*{group}\d{{3}}"
    return rf"(?i)[+-]?((({whole})({point}\d*)?|{point}\d+)(e[+-]?\d+)?|inf|infinity)"


def _bare(texts: pd.Series) -> pd.Series:
    """Sign, digits and marks alone; "" for a missing value."""
    bare = texts.fillna("").str.replace(DECORATION, "", regex=True).str.replace("−", "-")
    bare = bare.mask(bare.str.fullmatch(MISSING), "")
    bare = bare.str.replace(r"(\d)[.,][-–]+$", r"\1", regex=True)  # 12,- is twelve and no cents
    return bare.str.replace(r"^\((.+)\)$|^([\d.,]+)-$", r"-\1\2", regex=True)


def is_number(text: str) -> bool:
    bare = re.sub(DECORATION, "", text).strip("()-−–")
    return any(re.fullmatch(_pattern(decimal), bare) for decimal in MARKS)


def is_missing(text: str) -> bool:
    return bool(re.fullmatch(MISSING, text.strip()))


def decimal_mark(columns: list[pd.Series], separator: str | None) -> str:
    """The mark under which more of the texts are numbers. `separator` is the file's, if any."""
    texts = pd.concat([_marked(column) for column in columns] or [pd.Series(dtype="str")])
    valid = {mark: texts.str.fullmatch(_pattern(mark)) for mark in MARKS}
    counts = {mark: matches.sum() for mark, matches in valid.items()}
    if counts["."] != counts[","]:
        mark = max(counts, key=lambda mark: counts[mark])
    else:
        mark = _tie(texts[valid["."] & valid[","]], columns, separator)
    if (commas := texts[valid[mark] & texts.str.contains(",")]).size:
        log.info("Read numbers such as %s with a decimal %s.", commas.iloc[0], MARKS[mark])
    return mark


def _marked(column: pd.Series) -> pd.Series:
    """Enough of the column's texts with a point or a comma to tell which is the decimal mark."""
    head = _bare(column.head(1000))
    if (head.str.fullmatch(_pattern(".")) & ~head.str.fullmatch(_pattern(","))).sum() > 100:
        return head
    return _bare(column[column.str.contains("[.,]")])


def _tie(texts: pd.Series, columns: list[pd.Series], separator: str | None) -> str:
    """Every marked text is like 1,234 or 1.234."""
    if texts.empty:
        return "."
    mark = "," if "," in texts.iloc[0] else "."
    if mark == "." and separator == ",":
        return "."
    # Beside 987, 1.234 is a thousand and more.
    plain = pd.concat([c[c.str.fullmatch(r"\d+")] for c in columns if c.str.contains("[.,]").any()])
    if len(plain) and (plain.str.len() <= 3).all() and plain.astype(float).median() >= 500:
        return "." if mark == "," else ","
    if mark == "." and separator != ";":
        return "."
    raise InputError(
        f"In numbers such as {texts.iloc[0]}, the {MARKS[mark]} could mark decimals or thousands."
        " Pass --decimal point or --decimal comma."
    )


def parse(texts: pd.Series, decimal: str) -> tuple[np.ndarray, np.ndarray]:
    """The numbers, NaN where missing, and which texts are neither a number nor a missing mark."""
    if decimal == ".":
        try:
            return _floats(texts.mask(texts == "")), np.zeros(len(texts), bool)
        except ValueError:
            pass
    bare = _bare(texts)
    valid = bare.str.fullmatch(_pattern(decimal))
    plain = bare.where(valid).str.replace("," if decimal == "." else ".", "").str.replace(",", ".")
    return _floats(plain), (~valid & (bare != "")).to_numpy(bool)


def _floats(texts: pd.Series) -> np.ndarray:
    return texts.astype("float64[pyarrow]").to_numpy(float, na_value=np.nan)
