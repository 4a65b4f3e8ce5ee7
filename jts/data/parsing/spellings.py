"""Times as people write them. Each reader gives NaT for the texts that it does not know."""

import datetime
import functools
import re
from collections.abc import Callable
from typing import NamedTuple

import pandas as pd

from jts.data.text import TEXT

GERMAN_MONTHS = {"mär": "mar", "mrz": "mar", "mai": "may", "okt": "oct", "dez": "dec"}
OFFSET = r"(?::\d\d(?:\.\d+)?) ?(Z|UTC|[+-]\d\d(?::?\d\d)?)$"
TIME_OF_DAY = r"[t ,]+(\d{1,2}):(\d\d)(?::(\d\d(?:\.\d+)?))? ?([ap]m)?$"
# A two-digit year lies at most this far in the future.
YEARS_AHEAD = 10


class Spelling(NamedTuple):
    """`kind` is for messages, and `order` is set where day and month could be swapped."""

    kind: str
    read: Callable[[pd.Series], pd.Series]
    order: str | None = None


def _iso(texts: pd.Series) -> pd.Series:
    dates = texts.where(texts.str.match(r"\d{4}([-/]\d|\d{4}T)")).str.replace(" UTC", "Z")
    return pd.to_datetime(dates, format="ISO8601", errors="coerce", utc=True).dt.tz_localize(None)


def _numbered(texts: pd.Series, letters: str) -> tuple[pd.Series, pd.Series]:
    """The year and the period's number, from `1998 Q1` or `Q1 1998`."""
    year, number = r"(\d{4})", rf"(?:{letters}) ?(\d\d?)"
    pattern = rf"(?i)^(?:{year}[-/ :.]*{number}|{number}[-/ ,]+{year})$"
    parts = texts.str.extract(pattern)
    return parts[0].fillna(parts[3]), parts[1].fillna(parts[2])


def _months(texts: pd.Series, letters: str, months: int) -> pd.Series:
    year, number = _numbered(texts, letters)
    month = ((number.astype("Int64") - 1) * months + 1).astype(TEXT)
    return pd.to_datetime(year + " " + month, format="%Y %m", errors="coerce")


def _weeks(texts: pd.Series) -> pd.Series:
    year, number = _numbered(texts, "w|kw|week")
    return pd.to_datetime(year + " " + number + " 1", format="%G %V %u", errors="coerce")


def _written(texts: pd.Series, form: str) -> pd.Series:
    """Dates in `form`, whatever the separators, with any weekday and time of day."""
    texts = texts.str.lower()
    clock = texts.str.extract(TIME_OF_DAY)
    hour, minute, second = (clock[part].astype(float).fillna(0) for part in range(3))
    hour = hour.where(clock[3].isna(), hour % 12 + 12 * (clock[3] == "pm"))
    words = texts.str.replace(TIME_OF_DAY, "", regex=True)
    words = words.str.replace(r"\b(mon|tue|wed|thu|fri|sat|sun)[a-z]*", "", regex=True)
    words = words.str.replace(r"(\d)(st|nd|rd|th)\b", r"\1", regex=True)
    words = words.str.replace(r"([a-zä]{3})[a-z]*", r" \1 ", regex=True)
    for german, english in GERMAN_MONTHS.items():
        words = words.str.replace(german, english)
    words = words.str.replace(r"[-./, ']+", " ", regex=True).str.strip()
    if "%Y" in form:
        words = words.where(words.str.contains(r"\d{4}"))
    dates = pd.to_datetime(words, format=form, errors="coerce")
    if "%y" in form:
        too_late = dates.dt.year > datetime.date.today().year + YEARS_AHEAD
        dates = dates.where(~too_late, dates - pd.DateOffset(years=100))
    microseconds = (((hour * 60 + minute) * 60 + second) * 1e6).round().astype("int64")
    return (dates + pd.to_timedelta(microseconds, unit="us")).where((hour <= 24) & (minute < 60))


def _form(kind: str, form: str) -> Spelling:
    swappable = form.count("%") == 3 and "%m" in form and not form.startswith("%Y")
    order = re.sub("[% ]", "", form).lower() if swappable else None
    return Spelling(kind, functools.partial(_written, form=form), order)


SPELLINGS = (
    Spelling("dates", _iso),
    Spelling("quarters", functools.partial(_months, letters="q|quarter", months=3)),
    Spelling("half years", functools.partial(_months, letters="h|s", months=6)),
    Spelling("months", functools.partial(_months, letters="m", months=1)),
    Spelling("weeks", _weeks),
    *(
        _form("dates", form)
        for form in ("%d %m %Y", "%m %d %Y", "%d %m %y", "%m %d %y", "%y %m %d")
    ),
    *(
        _form("dates", form)
        for form in ("%Y %m %d", "%d %b %Y", "%b %d %Y", "%Y %b %d", "%d %b %y")
    ),
    *(_form("months", form) for form in ("%b %Y", "%Y %b", "%b %y", "%m %Y", "%Y %m")),
)


MONTH_NAME = (
    "jan(uary?)?|feb(ruary?)?|mar(ch)?|märz?|mrz|apr(il)?|ma[yi]|jun[ei]?|jul[yi]?|aug(ust)?"
    "|sep(t|tember)?|o[ck]t(ober)?|nov(ember)?|de[cz](ember)?"
)
_PERIOD = r"([qhsmw]|kw|week|quarter) ?\d\d?"
_TIME_LIKE = re.compile(
    rf"""\d[-/.]\d\d?[-/.]\d | ^\d{{4}}[-/ ]\d\d?$ | ^\d\d?[-/]\d{{4}}$ | ^\d{{8}}T
    | \d{{4}}\W*(?-x:{_PERIOD})$ | ^(?-x:{_PERIOD})\W+\d{{4}}$
    | (^|[\W\d])({MONTH_NAME})\W*\d(\d|(st|nd|rd|th)?\W+\d\d) | \d{{4}}\W+({MONTH_NAME})\b""",
    re.IGNORECASE | re.VERBOSE,
)


def could_be_time(text: str) -> bool:
    """A quick look, before the readers are tried. A plain number is not a spelled time."""
    return len(text) <= 40 and bool(_TIME_LIKE.search(text))
