"""Columns of numbers as people write them."""

import re

import numpy as np
import pandas as pd

from jts.errors import InputError
from jts.reporting import counted, log

MISSING = r"(?i:|n[./]?a\.?|nan|<na>|null|none|missing|x|\?|:|\.+|\*+|[-–—…]+|#[a-z/0]+[!?]?)"
# A note on a value, such as Eurostat's p for provisional. Not bn or cr, which change it.
FLAG = r"([\d:])(?: +(?:[bdepsu]{1,3}|[cfnrz])| *\([A-Za-z]{1,3}\)| *\*+)\s*$"
# Spaces and apostrophes between thousands, currency signs and the percent sign.
DECORATION = "[$€£¥₹%\\s\u00a0\u202f\u2009'’]"
MARKS = {".": "point", ",": "comma"}


def _pattern(decimal: str) -> str:
    point, group = (r"\.", ",") if decimal == "." else (",", r"\.")
    whole = rf"\d+|[1-9]\d{{0,2}}({group}\d{{2,3}})*{group}\d{{3}}"
    return rf"(?i:[+-]?((({whole})({point}\d*)?|{point}\d+)(e[+-]?\d+)?|inf|infinity))"


def _bare(texts: pd.Series) -> pd.Series:
    """Sign, digits and marks alone; "" for a missing value."""
    bare = texts.fillna("").str.replace(FLAG, r"\1", regex=True)
    bare = bare.str.replace(DECORATION, "", regex=True).str.replace("−", "-")
    bare = bare.mask(bare.str.fullmatch(MISSING), "")
    bare = bare.str.replace(r"(\d)[.,][-–]+$", r"\1", regex=True)  # 12,- is twelve and no cents
    return bare.str.replace(r"^\((.+)\)$|^([\d.,]+)-$", r"-\1\2", regex=True)


def is_number(text: str) -> bool:
    bare = re.sub(DECORATION, "", re.sub(FLAG, r"\1", text)).strip("()-−–")
    return any(re.fullmatch(_pattern(decimal), bare) for decimal in MARKS)


def is_missing(text: str) -> bool:
    return bool(re.fullmatch(MISSING, re.sub(FLAG, r"\1", text).strip()))


def decimal_mark(
    cells: pd.Series, width: int, separator: str | None, usual: str | None
) -> str | None:
    """The mark under which more cells of `width` columns are numbers, or else the `usual` one."""
    texts = _marked(cells)
    valid = {mark: texts.str.fullmatch(_pattern(mark)) for mark in MARKS}
    counts = {mark: matches.sum() for mark, matches in valid.items()}
    if counts["."] != counts[","]:
        mark = max(counts, key=lambda mark: counts[mark])
    elif usual or (either := texts[valid["."] & valid[","]]).empty:
        return usual
    else:
        mark = _tie(either, cells, width, separator)
    if (commas := texts[valid[mark] & texts.str.contains(",")]).size:
        log.info("Read numbers such as %s with a decimal %s.", commas.iloc[0], MARKS[mark])
    return mark


def _marked(column: pd.Series) -> pd.Series:
    """Enough of the column's texts with a point or a comma to tell which is the decimal mark."""
    head = _bare(column.head(1000))
    if (head.str.fullmatch(_pattern(".")) & ~head.str.fullmatch(_pattern(","))).sum() > 100:
        return head
    return _bare(column[column.str.contains("[.,]")])


def _tie(texts: pd.Series, cells: pd.Series, width: int, separator: str | None) -> str:
    """Every marked text is like 1,234 or 1.234."""
    mark = "," if "," in texts.iloc[0] else "."
    if mark == "." and separator == ",":
        return "."
    # Beside 987, 1.234 is a thousand and more.
    marked = cells.str.contains("[.,]").to_numpy(bool).reshape(width, -1).any(axis=1)
    plain = cells[cells.str.fullmatch(r"\d+") & marked.repeat(len(cells) // width)]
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
    if (flagged := texts[valid & (texts.str.replace(FLAG, "", regex=True) != texts)]).size:
        noted = counted(len(flagged), "value")
        log.info("Ignored the flags after %s, as in %r.", noted, flagged.iloc[0])
    plain = bare.where(valid).str.replace("," if decimal == "." else ".", "").str.replace(",", ".")
    return _floats(plain), (~valid & (bare != "")).to_numpy(bool)


def _floats(texts: pd.Series) -> np.ndarray:
    return texts.astype("float64[pyarrow]").to_numpy(float, na_value=np.nan)
