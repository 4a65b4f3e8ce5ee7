"""Tell a table's time, key and value columns apart, and bring period columns into rows."""

import math
import re
from collections.abc import Callable

import numpy as np
import pandas as pd

from jts.errors import InputError
from jts.reporting import listing, log
from jts.series import numbers
from jts.series.spellings import MONTH_NAME, could_be_time
from jts.series.table import Options, Table
from jts.series.times import ranked

PARTS = ("year", "date", "quarter", "month", "week", "day", "hour", "minute", "time")
TIME_NAMES = (*PARTS, "ds", "t", "timestamp", "datetime", "period", "step", "index")
TOTAL = re.compile(r"\b(sub-?|grand )?totals?\b:?|\bsum(me)?\b|(ins)?gesamt", re.IGNORECASE)
NUMBERED_DATE = re.compile(r"(19|20)\d\d((0[1-9]|1[0-2])([0-3]\d)?)?")
SAMPLE = 200


def is_text(column: pd.Series) -> bool:
    return not (pd.api.types.is_numeric_dtype(column) or _is_dated(column))


def texts(column: pd.Series) -> pd.Series:
    """A column as text, with "" for nothing."""
    if pd.api.types.is_float_dtype(column) and (column.dropna() % 1 == 0).all():
        column = column.astype("Int64")  # as pandas stores whole numbers that have gaps
    return column.astype("str").fillna("")


def coded(column: pd.Series) -> tuple[np.ndarray, pd.Index]:
    """A number for each row, and what the numbers stand for. Some of those may not occur."""
    if isinstance(column.dtype, pd.CategoricalDtype) and not column.hasnans:
        return column.array.codes, column.cat.categories
    return pd.factorize(column, use_na_sentinel=False)


def period_names(names: list[str]) -> list[str]:
    """The column names that are times, if they make a row of periods."""
    spelled = [name for name in names if could_be_time(name)]
    years = [name for name in names if _is_year(name)]
    steps = set(np.diff([int(year) for year in years]).tolist())
    if len(years) > max(len(spelled), 2) and steps in ({1}, {-1}, {5}, {10}):
        return years
    return spelled if len(spelled) > 2 else []


def unpivoted(table: Table, options: Options) -> tuple[Table, Options] | None:
    """Periods across the top, or years down and months across, as a long table."""
    frame, names = table.frame, list(table.frame.columns)
    months = [name for name in names if _is_month(name)]
    parts = months if len(months) == 12 else [n for n in names if re.fullmatch("(?i)q[1-4]", n)]
    years = [n for n in names if n not in parts and _share(frame[n], _is_year) > 0.8][:1]
    periods = parts if len(parts) in (4, 12) and years else period_names(names)
    others = [name for name in names if name not in periods]
    if not periods or options.get("value") in names:
        return None
    if periods is not parts and any(_looks_dated(frame[name]) for name in others[:1]):
        return None
    if periods is not parts:
        years = []
    others = [name for name in others if name not in years]
    leading = names[: names.index(periods[0])]
    keys = table.named(options.get("keys")) or [name for name in others if name in leading]
    if keys:
        labels = [texts(frame[key]).str.strip() for key in keys]
        total = np.any([label.map(TOTAL.fullmatch).notna() for label in labels], axis=0)
        table = table.without(total & (len(frame) > 1), "a total")
    if unused := [name for name in others if name not in keys]:
        log.info("Left out the columns %s, which are not periods.", listing(unused))
    log.info("Read the columns %s to %s as periods.", periods[0], periods[-1])
    time, value = table.unused("time"), table.unused("value")
    long = table.frame.melt([*keys, *years], periods, time, value, ignore_index=False)
    if years:
        long[time] = texts(long.pop(years[0])) + " " + long[time]
    return table.with_frame(long), {**options, "time": time, "value": value, "keys": keys}


def time_columns(table: Table, options: Options) -> list[str]:
    """The column that holds the time, or those that make it up."""
    if given := table.named(options.get("time")):
        return given
    taken = [*table.named(options.get("keys")), *table.named(options.get("value"))]
    free = table.frame.drop(columns=taken)
    lowered = {name.lower(): name for name in free.columns}
    dated = [name for name in free.columns if _looks_dated(free[name])]
    if len(dated) > 1:
        raise InputError(f"The columns {listing(dated)} all hold times. Choose one with --time.")
    if dated:
        return dated + [
            lowered[p] for p in ("hour", "minute", "time") if lowered.get(p, dated[0]) != dated[0]
        ]
    if "year" in lowered:
        parts = [part for part in PARTS if part in lowered]
        finest = "day" if "day" in parts else "week" if "week" in parts else "month"
        redundant = {"quarter", "month", "week"} - {"month" if finest == "day" else finest}
        return [lowered[p] for p in parts if finest not in parts or p not in redundant]
    named = [name for lower, name in lowered.items() if lower in TIME_NAMES]
    if len(named) == 1:
        return named
    if not named and len(free.columns) and len(table.frame.columns) > 1:
        first, second = free.iloc[:, 0], free.iloc[:, min(1, len(free.columns) - 1)]
        if _share(first, _is_year) > 0.8 and _share(second, _is_month) > 0.8:
            return list(free.columns[:2])
        head = pd.to_numeric(first.head(SAMPLE), errors="coerce")
        counts = head.diff().dropna().nunique() == 1 and head.is_unique
        if counts or options.get("time_unit") or _share(first, NUMBERED_DATE.fullmatch) > 0.8:
            return [free.columns[0]]
    raise InputError(
        f"It is not clear which column holds the time. Choose among {listing(free.columns, 12)}"
        " with --time."
    )


def joined_time(frame: pd.DataFrame, names: list[str]) -> pd.Series:
    """Time that is split over columns, as one column of text."""
    if len(names) == 1:
        return frame[names[0]]
    if all(name.lower() in PARTS for name in names):
        names = sorted(names, key=lambda name: PARTS.index(name.lower()))
    lowered = [name.lower() for name in names]
    joined = texts(frame[names[0]]).str.strip()
    for name, lower in zip(names[1:], lowered[1:], strict=True):
        part = texts(frame[name]).str.strip()
        if lower.startswith(("q", "w")):
            part = part.str.replace(r"^(\d)", rf"{lower[0]}\1", regex=True)
        elif lower.startswith("h") and "minute" not in lowered:
            part = part.str.replace(r"^(\d+)$", r"\1:00", regex=True)
        joined = joined + (":" + part.str.zfill(2) if lower == "minute" else " " + part)
    return joined.str.strip()


def keys_and_values(
    table: Table, time: list[str], codes: np.ndarray, options: Options
) -> tuple[list[str], list[str]]:
    """The key columns and the value columns. `codes` numbers each row's time."""
    keys, values = table.named(options.get("keys")), table.named(options.get("value"))
    if len({*time, *keys, *values}) < len([*time, *keys, *values]):
        raise InputError("A column can be only one of the time, a key and a value.")
    frame = table.frame
    free = [name for name in frame.columns if name not in (*time, *keys, *values)]
    numeric = [
        name for name in free if _looks_numeric(frame[name]) and not _is_id(name, frame[name])
    ]
    if options.get("keys") is None:
        labels = [name for name in free if name not in numeric]
        keys = _true_keys(frame, labels, codes)
        if len(numeric) > (not values):
            keys += _numbered_key(frame, keys, numeric, codes)
    if not values:
        values = [name for name in numeric if name not in keys]
        usual = ("value", "y") if keys or time == ["ds"] else ("value",)
        values = [name for name in values if name.lower() in usual][:1] or values
        if is_long := any(frame[key].nunique() > 1 for key in keys if len(values) > 1):
            values = [name for name in values if (texts(frame[name]) != "").any()]
        if not values:
            raise InputError("No column holds numbers to forecast. Name one with --value.")
        if len(values) > 1 and is_long:
            raise InputError(
                f"The columns {listing(values)} all hold numbers. Choose with --value, and name"
                " the columns that tell series apart with --keys."
            )
    return keys, values


def _true_keys(frame: pd.DataFrame, labels: list[str], codes: np.ndarray) -> list[str]:
    """The text columns less those, such as a weekday or a note, that would only cut series up."""
    kept = {name: coded(frame[name]) for name in labels}
    for name in reversed(labels):
        own, words = kept[name]
        has_blank = bool((texts(pd.Series(words)).str.strip() == "").any())
        rest = [kept[other] for other in kept if other != name]
        if len(words) == 1:
            unwanted = has_blank
        else:
            places = _places_without(own, rest, codes, _looks_dated(frame[name]))
            unwanted = places is not None and _cuts_up(own, *places, has_blank)
        if unwanted:
            del kept[name]
    return list(kept)


def _places_without(
    own: np.ndarray, rest: list[tuple[np.ndarray, pd.Index]], codes: np.ndarray, is_dated: bool
) -> tuple[np.ndarray, np.ndarray] | None:
    """Each row's series and time without the column `own`, if it tells no rows of a time apart."""
    count = int(codes.max()) + 1
    if math.prod(len(words) for _, words in rest) * count < len(codes) and _first_differ(
        own, codes
    ):
        return None
    series = np.zeros(len(codes), np.int64)
    for numbers_of, words in rest:
        series = ranked(series * len(words) + numbers_of)[0]
    places = ranked(series * count + codes)[0]
    own_at = np.empty(places.max() + 1, own.dtype)
    own_at[places] = own
    # A column of end times differs within the hour that daylight saving repeats.
    return (series, places) if np.mean(own_at[places] != own) <= 0.01 * is_dated else None


def _first_differ(own: np.ndarray, codes: np.ndarray) -> bool:
    """A quick look at one time, which settles most large tables."""
    return bool(np.ptp(own[codes == codes[0]]) > 0)


def _cuts_up(own: np.ndarray, series: np.ndarray, places: np.ndarray, has_blank: bool) -> bool:
    """Whether `own` changes within series. If they only follow each other in it, they are real."""
    pairs = (series * (int(own.max()) + 1) + own)[np.argsort(places, kind="stable")]
    runs, groups = np.count_nonzero(np.diff(pairs)) + 1, len(pd.unique(pairs))
    return groups > series.max() + 1 and (runs > groups or has_blank or runs > len(pairs) / 2 > 2)


def _numbered_key(
    frame: pd.DataFrame, keys: list[str], numeric: list[str], codes: np.ndarray
) -> list[str]:
    """The one column of numbers, if any, that turns repeated times into a nearly full panel."""
    if len(codes) == codes.max() + 1:
        return []
    rows = frame[keys].set_axis(range(len(keys)), axis=1).assign(time=codes)
    if not rows.duplicated().any():
        return []
    found = [
        name
        for name in numeric
        if not (with_it := rows.assign(key=frame[name].array)).duplicated().any()
        and len(with_it.drop(columns="time").drop_duplicates()) * codes.max() < 2 * len(rows)
    ]
    return found if len(found) == 1 else []


def _share(column: pd.Series, test: Callable[[str], object]) -> float:
    """The share of a sample of the cells that hold something, for which `test` holds."""
    sample = texts(column.iloc[:: len(column) // SAMPLE + 1]).str.strip()
    found = [bool(test(text)) for text in sample if not numbers.is_missing(text)]
    return float(np.mean(found)) if found else np.nan


def _is_year(text: str) -> bool:
    return bool(re.fullmatch(r"(1[6-9]|2[01])\d\d", text))


def _is_month(text: str) -> bool:
    return bool(re.fullmatch(rf"(?i)({MONTH_NAME})\.?", text))


def _is_dated(column: pd.Series) -> bool:
    return column.dtype.kind == "M" or isinstance(column.dtype, pd.PeriodDtype)


def _looks_dated(column: pd.Series) -> bool:
    return _is_dated(column) or (is_text(column) and _share(column, could_be_time) > 0.5)


def _looks_numeric(column: pd.Series) -> bool:
    if isinstance(column.dtype, pd.CategoricalDtype) or pd.api.types.is_bool_dtype(column):
        return False
    if not is_text(column):
        return not _is_dated(column)
    share = _share(column, numbers.is_number)
    # With nothing but missing marks it is an empty series, unless it is the key "NA" or "X".
    return share > 0.5 or (np.isnan(share) and not texts(column).str.fullmatch("[A-Z]|NA").all())


def _is_id(name: str, column: pd.Series) -> bool:
    named = re.search(r"(?i:(^|[\W_])(id|sku|code|key|series))$|[a-z]I[dD]$", name)
    return bool(named) or (is_text(column) and _share(column, re.compile(r"0\d+$").match) > 0)
