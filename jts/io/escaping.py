"""Keep users' text text in the files that jts writes, and get it back when they are read."""

import re

import pandas as pd

# A spreadsheet would run such a cell of a CSV file as a formula. It gets an apostrophe in front.
FORMULA = r"'*[=+\-@\t\r]"
NUMBER = r"[+-]\d+(\.\d+)?"
# XML cannot hold these characters, and Excel writes them as _x001B_.
NOT_XML, CODE = r"[\x00-\x08\x0b-\x1f\ufffe\uffff]", r"_x(00[01][0-9A-F]|005F|FFF[EF])_"


def escaped(texts: pd.Series) -> pd.Series:
    risky = texts.str.match(FORMULA, na=False) & ~texts.str.fullmatch(NUMBER, na=False)
    return texts.mask(risky, "'" + texts) if risky.any() else texts


def unescaped(texts: pd.Series) -> pd.Series:
    if not texts.str.startswith("'").any():
        return texts
    return texts.mask(texts.str.match("'" + FORMULA), texts.str[1:])


def to_xml(text: str) -> str:
    return re.sub(rf"{NOT_XML}|_(?=x[0-9A-Fa-f]{{4}}_)", lambda c: f"_x{ord(c[0]):04X}_", text)


def from_xml(text: str) -> str:
    return re.sub(CODE, lambda code: chr(int(code[1], 16)), text)
