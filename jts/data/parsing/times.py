"""A column of times, of any type, as exact ticks."""

import re
import zoneinfo
from datetime import timezone
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from jts.data import stepping
from jts.data.calendar import DAY, SECOND, Calendar
from jts.data.parsing.spellings import OFFSET, SPELLINGS, Spelling
from jts.data.ranks import ranked
from jts.data.text import TEXT
from jts.errors import InputError
from jts.reporting import log

NO_TIME = np.iinfo(np.int64).min  # as NaT is stored
TIME_UNITS = {"s": SECOND, "ms": 1000, "us": 1, "ns": 0.001, "d": DAY, "excel": DAY}
# Spreadsheets count days from 1899-12-30.
EXCEL_DAYS = 25_569
ORDERS = {"dmy": "day first", "mdy": "month first", "ymd": "year first"}
SAMPLE = 40
# Stands for the zone of times whose offsets change like no one zone's, until the user names it.
VARYING_OFFSETS = "unknown"


class Times(NamedTuple):
    """Row i is at `ticks[codes[i]]`, or has the code -1. `ticks` are distinct and in order."""

    codes: np.ndarray
    ticks: np.ndarray
    calendar: Calendar
    order: str | None = None  # of day, month and year, where the texts left a choice

    @staticmethod
    def of(codes: np.ndarray, ticks: np.ndarray, calendar: Calendar, *order: Any) -> "Times":
        """From any `ticks`, which may repeat and hold NO_TIME."""
        distinct, places = np.unique(np.append(ticks, NO_TIME), return_inverse=True)
        return Times((places - 1)[codes], distinct[1:], calendar, *order)


def parse(
    column: pd.Series,
    unit: str | None = None,
    order: str | None = None,
    counted: bool = False,
    usual: str | None = None,
) -> Times:
    """Read dates, periods, integers or text. With a `unit`, numbers are Unix times.

    `counted` says that integers are plain integers, however much they look like dates.
    Dates that can be read in several orders are read in the `usual` one.
    """
    if column.dtype.kind == "M" and not column.hasnans and isinstance(column.dtype, np.dtype):
        ticks, calendar = from_dates(pd.DatetimeIndex(column, copy=False))
        return Times(*ranked(ticks), calendar)
    codes, distinct = pd.factorize(column)
    if isinstance(distinct, pd.CategoricalIndex):
        distinct = distinct.astype(distinct.categories.dtype)
    if isinstance(distinct, pd.PeriodIndex):
        distinct = distinct.to_timestamp()
    if isinstance(distinct, pd.DatetimeIndex):
        return Times.of(codes, *from_dates(distinct))
    if pd.api.types.is_numeric_dtype(distinct):
        return Times.of(codes, *_from_numbers(pd.Series(distinct), unit, counted))
    texts = pd.Series(distinct, dtype=distinct.dtype).astype(TEXT).str.strip()
    return Times.of(codes, *_from_text(texts, unit, order, counted, usual))


def from_dates(dates: pd.DatetimeIndex) -> tuple[np.ndarray, Calendar]:
    if dates.unit == "ns" and (dates.asi8[dates.notna()] % 1000).any():
        raise InputError("Times are kept to the microsecond, and some are finer. Round them first.")
    zone = None
    if dates.tz is not None:
        # dateutil's zones are named by their file.
        named = re.search(r"zoneinfo[^/]*/(.+)'", str(dates.tz))
        fixed = "FixedOffset" in str(dates.tz) and dates.tz.utcoffset(None)  # pytz's, in pandas 2
        zone = require_zone(str(timezone(fixed) if fixed else named[1] if named else dates.tz))
    return (dates if dates.unit == "us" else dates.as_unit("us")).asi8, Calendar(True, zone)


def require_zone(zone: str) -> str:
    try:
        pd.Timestamp(0, tz=zone)
    except KeyError, ValueError, TypeError, OSError:
        raise InputError(
            f"{zone!r} is not a time zone. Use a name such as Europe/Berlin."
        ) from None
    return zone


def kind(text: str) -> str | None:
    """What one text seems to be, in the plural: "quarters", say."""
    if re.fullmatch(r"-?\d+", text):
        return "years" if len(text) == 4 else "integers"
    texts = pd.Series([text], dtype=TEXT)
    return next(
        (spelling.kind for spelling in SPELLINGS if spelling.read(texts).notna().all()), None
    )


def _from_numbers(
    numbers: pd.Series, unit: str | None, counted: bool
) -> tuple[np.ndarray, Calendar]:
    known = numbers.abs().lt(2**62 if unit in (None, "ns") else 2**62 / TIME_UNITS[unit or "us"])
    known, numbers = known.to_numpy(bool, na_value=False), numbers.where(known, 0)
    whole = numbers.to_numpy(np.int64)
    if unit is not None:
        fraction = ((numbers - whole) * TIME_UNITS[unit]).round().to_numpy(np.int64)
        ticks = whole // 1000 if unit == "ns" else whole * TIME_UNITS[unit] + fraction
        if unit == "excel":
            ticks = (ticks + SECOND // 2) // SECOND * SECOND - EXCEL_DAYS * DAY
        return np.where(known, ticks, NO_TIME), Calendar(dated=True)
    if known.any() and numbers[known].between(EXCEL_DAYS, 2.2 * EXCEL_DAYS).all() and not counted:
        raise InputError(
            f"Times such as {numbers[known].iloc[0]} may be a spreadsheet's dates. Pass --time-unit"
            " excel if they are, or else their --step."
        )
    known = known & (whole == numbers).to_numpy(bool)
    if known.any() and not counted and (dates := _numbered_dates(whole, known)) is not None:
        log.info("Read times such as %d as dates.", whole[known][0])
        return from_dates(dates)
    if known.any() and whole[known].min() > 10**8 and not counted:
        log.info("The times are taken as plain integers. For Unix times, pass --time-unit s or ms.")
    return np.where(known, whole, NO_TIME), Calendar(dated=False)


def _numbered_dates(whole: np.ndarray, known: np.ndarray) -> pd.DatetimeIndex | None:
    """Dates such as 202401 and 20240131. Counters get so far too, but never skip from 31 to 1."""
    example, hundreds, rest = whole[known][0], whole[known] // 100, whole[known] % 100
    digits = len(str(example))
    if digits in range(6, 15, 2) and 1900 <= example // 10 ** (digits - 4) < 2300:
        form = "%Y%m%d%H%M%S"[: digits - 2]
        dates = pd.to_datetime(np.where(known, whole, 0).astype(str), format=form, errors="coerce")
        if dates[known].notna().mean() > 0.9:
            return dates
    if (
        digits in (4, 6)
        and np.ptp(hundreds) > 0
        and len(rest) > 12
        and rest.min() > 0
        and rest.max() <= 53
    ):
        raise InputError(
            f"Times such as {example} look like dates or weeks in short. Write them as 2024-01-31"
            " or 2024 W05, or pass their --step if they are plain integers."
        )
    return None


def _from_text(
    texts: pd.Series, unit: str | None, order: str | None, counted: bool, usual: str | None
) -> tuple:
    texts = _without_fiscal_years(texts, counted)
    numeric = texts.str.fullmatch(r"-?\d+(\.\d*)?" if unit else r"(-?\d+(\.0*)?|\d{5}\.\d+)")
    if numeric.sum() > (texts.str.contains(r"\d") & ~numeric).sum():
        numbers = pd.to_numeric(
            texts.where(numeric), errors="coerce", dtype_backend="numpy_nullable"
        )
        return _from_numbers(numbers, unit, counted)
    sample = texts[texts.str.contains(r"\d")]
    sample = sample.iloc[:: len(sample) // SAMPLE + 1]
    readings: list[tuple[Spelling, np.ndarray]] = []
    for spelling in SPELLINGS:
        if order and spelling.order not in (None, order):
            continue
        if spelling.read(sample).notna().sum() * 3 > len(sample):
            readings.append((spelling, from_dates(pd.DatetimeIndex(spelling.read(texts)))[0]))
            if spelling.order is None and (readings[-1][1] != NO_TIME).all():
                break
    if not readings:
        return np.full(len(texts), NO_TIME), Calendar(dated=True)
    ticks, order = _chosen(texts, readings, usual)
    _refuse_false_months(texts[ticks != NO_TIME], ticks[ticks != NO_TIME])
    zone = _zone_of_offsets(texts[ticks != NO_TIME], ticks[ticks != NO_TIME])
    return ticks, Calendar(dated=True, zone=zone), order


def _chosen(texts: pd.Series, readings: list[tuple[Spelling, np.ndarray]], usual: Any) -> tuple:
    """The reading that knows the most texts, and its order; of several, the evenly spaced."""
    most = max((ticks != NO_TIME).sum() for _, ticks in readings)
    best: Any = {s.order: ticks for s, ticks in readings[::-1] if (ticks != NO_TIME).sum() == most}
    if None in best:
        return best[None], None
    if usual not in best:
        best = {order: ticks for order, ticks in best.items() if _even(ticks)} or best
        # A two-digit year seldom comes first. It counts only where it keeps the times together.
        spans = {order: np.ptp(ticks[ticks != NO_TIME]) for order, ticks in best.items()}
        if len(best) > 1 and 2 * spans.pop("ymd", -1) >= min(spans.values()):
            del best["ymd"]
    order, ticks = (usual, best[usual]) if usual in best else best.popitem()
    if usual not in best and (others := [own for own in best.values() if (own != ticks).any()]):
        raise InputError(
            f"Dates such as {texts[others[0] != ticks].iloc[0]} can be read in more than one order."
            f" Pass {' or '.join(f'--date-order {each}' for each in (order, *best))}."
        )
    log.info("Read dates such as %s %s.", texts[ticks != NO_TIME].iloc[0], ORDERS[order])
    return ticks, None if best else order


def _without_fiscal_years(texts: pd.Series, counted: bool) -> pd.Series:
    """FY2008 and 2008/09 as 2008."""
    pattern = r"^(?:FY ?)?(\d{4})(?:[-/–](?:\d\d)?(\d\d))?$"
    parts = texts.head(SAMPLE).str.extract(pattern).astype(float).dropna(subset=0)
    spans = ((parts[0] + 1) % 100 == parts[1]).all()
    named = parts[1].isna().all() and texts.str.startswith("FY").any()
    if len(parts) < 2 - counted or not (spans or named):
        return texts
    log.info("Read times such as %s as the year %d.", texts[parts.index[0]], parts[0].iloc[0])
    return texts.str.replace(pattern, r"\1", regex=True)


def _refuse_false_months(texts: pd.Series, ticks: np.ndarray) -> None:
    """`Jan 02` may be a day with no year, and `2020-2` a quarter."""
    if (
        len(texts) < 6
        or not texts.head(SAMPLE).str.fullmatch(r"([^\W\d]+\W*\d\d|\d{4}\W\d\d?)").all()
    ):
        return
    years, months = np.divmod(
        ticks.astype("datetime64[us]").astype("datetime64[M]").astype(int), 12
    )
    if (
        texts.iloc[0][0].isalpha()
        and np.mean(np.diff(months) == 0) > 0.5
        and ((years + 70) % 100 <= 31).all()
    ):
        raise InputError(
            f"Times such as {texts.iloc[0]} seem to be days. Give each its year, in full."
        )
    if texts.iloc[0][0].isdigit() and months.max() == 3 and np.ptp(years) > 0:
        raise InputError(
            f"Times such as {texts.iloc[0]} may be quarters. Write 2020 Q1, or 2020-01-01."
        )


def _even(ticks: np.ndarray) -> bool:
    ticks = np.unique(ticks[ticks != NO_TIME])
    gaps = stepping.Gaps(Calendar(dated=True), ticks[:-1], ticks[1:], np.ones(len(ticks) - 1))
    step = stepping.infer(gaps)
    return step is not None and bool((gaps.sizes(step.unit) == step.count).all())


def _zone_of_offsets(texts: pd.Series, ticks: np.ndarray) -> str | None:
    """The zone that UTC offsets in `texts` imply."""
    has_offset = texts.str.contains(OFFSET.replace("(Z", "(?:Z"))
    if not has_offset.any():
        return None
    if not has_offset.all():
        with_one, without = texts[has_offset].iloc[0], texts[~has_offset].iloc[0]
        raise InputError(f"{with_one} has a UTC offset and {without} has none. Give all or none.")
    order = np.argsort(ticks)
    codes, written = pd.factorize(texts.str.replace("^.*" + OFFSET, r"\1", regex=True))
    sizes = [pd.Timestamp(f"2000-01-01 00:00 {offset}").utcoffset() for offset in written]
    offsets = (pd.TimedeltaIndex(sizes).as_unit("us").asi8)[codes][order]
    if np.ptp(offsets) == 0:
        return str(pd.Timestamp(texts.iloc[0]).tz)
    changes = np.flatnonzero(np.diff(offsets))
    edges = np.unique([0, *changes, *(changes + 1), len(order) - 1])
    return _zone_with(ticks[order][edges], offsets[edges])


def _zone_with(ticks: np.ndarray, offsets: np.ndarray) -> str:
    """A zone that has these offsets, if all such zones keep the same clock for the next year."""
    ahead = ticks[-1] + np.arange(366) * DAY
    cities = sorted(zone for zone in zoneinfo.available_timezones() if "/" in zone)
    zones = [z for z in cities if (Calendar(True, z).wall(ticks) - ticks == offsets).all()]
    if not zones or len({Calendar(True, zone).wall(ahead).tobytes() for zone in zones}) > 1:
        return VARYING_OFFSETS
    regions = [zone.split("/")[0] for zone in zones]
    zone = zones[regions.index(max(regions, key=regions.count))]
    log.info("The UTC offsets match %s. Pass --timezone to name another zone.", zone)
    return zone
