"""Find a table's time: in one column, in several, or in its header."""

import re

import numpy as np
import pandas as pd

from jts.data.parsing.cells import SAMPLE, looks_dated, share, texts
from jts.data.parsing.spellings import MONTH_NAME, could_be_time
from jts.data.parsing.table import Options, Table
from jts.errors import InputError
from jts.reporting import listing, log

PARTS = ("year", "date", "quarter", "month", "week", "day", "hour", "minute", "time")
TIME_NAMES = (*PARTS, "ds", "t", "timestamp", "datetime", "period", "step", "index")
TOTAL = re.compile(r"\b(sub-?|grand )?totals?\b:?|\bsum(me)?\b|(ins)?gesamt", re.IGNORECASE)
NUMBERED_DATE = re.compile(r"(19|20)\d\d((0[1-9]|1[0-2])([0-3]\d(\d\d){0,3})?)?")
NUMBERED_PERIOD = re.compile(r"((?:19|20)\d\d)[-./ ]?(\d\d?)")
# Such as "2023*", "2022 (p)" and "2019 [YR2019]".
FOOTNOTE = re.compile(r"(?<=\d)\s*(\(\w{1,5}\)|\[\w+\]|[*¹²³]+|[pPeErR])$")


def period_names(names: list[str], least: int = 3) -> list[str]:
    """The column names that are times, if they make a row of periods."""
    spelled = [name for name in names if could_be_time(FOOTNOTE.sub("", name))]
    years = [name for name in names if _is_year(FOOTNOTE.sub("", name))]
    steps = set(np.diff([int(year[:4]) for year in years]).tolist())
    if len(years) > max(len(spelled), least - 1) and steps in (set(), {1}, {-1}, {5}, {10}):
        return years
    return spelled if len(spelled) >= least else []


def unpivoted(table: Table, options: Options) -> tuple[Table, Options] | None:
    """Periods across the top, or years down and months across, as a long table."""
    frame, names = table.frame, list(table.frame.columns)
    months = [name for name in names if _is_month(name)]
    parts = months if len(months) == 12 else [n for n in names if re.fullmatch("(?i)q[1-4]", n)]
    beside = [name for name in names if name not in parts] if len(parts) in (4, 12) else []
    years = [name for name in beside if share(frame[name], _is_year) > 0.8][:1]
    periods = parts if years else period_names(names, 1 if table.earlier.get("periods") else 3)
    others = frame.columns.difference([*periods, *years], sort=False).tolist()
    if not periods or options.get("value") in names:
        return None
    if not years and any(looks_dated(frame[name]) for name in others[:1]):
        return None
    if years and not re.match("(?i)jan|q1", parts[0]):
        raise InputError(
            f"The year's columns begin at {parts[0]}, so it is not clear which calendar year each"
            " belongs to. Give each row its own date."
        )
    leading = names[: names.index(periods[0])]
    keys = table.named(options.get("keys")) or [name for name in others if name in leading]
    if keys:
        labels = [texts(frame[key]).str.strip() for key in keys]
        total = np.any([label.map(TOTAL.fullmatch).notna() for label in labels], axis=0)
        if total.any() and len(frame) > 1:
            log.info("Left out %s: a total.", table.rows(total))
            frame = frame[~total]
    if unused := [name for name in others if name not in keys]:
        log.info("Left out the columns %s, which are not periods.", listing(unused))
    log.info("Read the columns %s to %s as periods.", periods[0], periods[-1])
    time, value = table.unused("time"), table.unused("value")
    long = frame.melt([*keys, *years], periods, time, value, ignore_index=False)
    long[time] = long[time].map({name: FOOTNOTE.sub("", name) for name in periods})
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
    dated = [name for name in free.columns if looks_dated(free[name])]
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
        if share(first, _is_year) > 0.8 and share(second, _is_month) > 0.8:
            return list(free.columns[:2])
        head = pd.to_numeric(first.head(SAMPLE), errors="coerce")
        counts = head.diff().dropna().nunique() == 1 and head.is_unique
        if counts or options.get("time_unit") or share(first, NUMBERED_DATE.fullmatch) > 0.8:
            return [free.columns[0]]
    raise InputError(
        f"It is not clear which column holds the time. Choose among {listing(free.columns, 12)}"
        " with --time."
    )


def joined_time(frame: pd.DataFrame, names: list[str]) -> pd.Series:
    """Time that is split over columns, as one column of text."""
    if len(names) == 1:
        column, named = frame[names[0]], re.search(r"(?i)quarter|qtr|week", names[0])
        if not named or share(column, NUMBERED_PERIOD.fullmatch) != 1:
            return column
        # Under such a name, 2020-1 and 202001 are not January.
        spelled = texts(column).str.replace(
            f"^{NUMBERED_PERIOD.pattern}$", rf"\1 {named[0][0]}\2", regex=True
        )
        is_quarter = not spelled.str.contains(r" [qQ](?:0?[5-9]|1\d)$").any()
        return spelled if is_quarter else column
    if all(name.lower() in PARTS for name in names):
        names = sorted(names, key=lambda name: PARTS.index(name.lower()))
    lowered = [name.lower() for name in names]
    joined = texts(frame[names[0]]).str.strip().str.removesuffix(" 00:00:00")
    for name, lower in zip(names[1:], lowered[1:], strict=True):
        part = texts(frame[name]).str.strip()
        if lower.startswith(("q", "w")):
            part = part.str.replace(r"^(\d)", rf"{lower[0]}\1", regex=True)
        elif lower.startswith("h") and "minute" not in lowered:
            part = part.str.replace(r"^(\d+)$", r"\1:00", regex=True)
        joined = joined + (":" + part.str.zfill(2) if lower == "minute" else " " + part)
    return joined.str.strip()


def _is_year(text: str) -> bool:
    return bool(re.fullmatch(r"(1[6-9]|2[01])\d\d", text))


def _is_month(text: str) -> bool:
    return bool(re.fullmatch(rf"(?i)({MONTH_NAME})\.?", text))
