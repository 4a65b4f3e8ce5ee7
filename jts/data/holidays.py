"""Holidays, as columns that count them in each step."""

import dataclasses
from typing import Any

import numpy as np
import pandas as pd
from jaxtyping import Float, Int

from jts.data.calendar import DAY, Calendar, anchored
from jts.data.parsing import times
from jts.data.parsing.table import Table
from jts.errors import InputError, require_count

ANY, MOST_DAYS = "any holiday", 30
NAME_COLUMNS, DATE_COLUMNS = ("holiday", "name"), ("date", "ds", "day", "time")


@dataclasses.dataclass(frozen=True, eq=False)
class Holidays:
    """Days with an effect of their own, and one for each of `before` and `after` days around them.

    `source` is a country such as "DE" or "US-CA", or a table with the columns `holiday` and `date`.
    """

    source: Any
    before: int = 0
    after: int = 0

    def __post_init__(self) -> None:
        require_count("before", self.before, MOST_DAYS, least=0)
        require_count("after", self.after, MOST_DAYS, least=0)
        if not isinstance(self.source, str):
            object.__setattr__(self, "source", _read(Table.of(self.source)))
        self.days(2000, 2000)

    def days(self, first: int, last: int) -> dict[str, np.ndarray]:
        """Each holiday's days since 1970; a country's for those years."""
        table = (
            self.source
            if isinstance(self.source, pd.DataFrame)
            else _of_country(self.source, first, last)
        )
        found = table["date"].to_numpy("datetime64[D]").astype(np.int64)
        return {ANY: np.unique(found)} | {
            str(name): np.unique(found[rows])
            for name, rows in table.groupby("holiday").indices.items()
        }

    def names(self, calendar: Calendar, ticks: np.ndarray) -> tuple[str, ...]:
        """Those that come twice or more from the first of `ticks` to two years after the last."""
        if not calendar.dated:
            raise InputError("Holidays need dates, and these times are integers.")
        first, last = calendar.wall(np.array([ticks.min(), ticks.max()])) // DAY + [0, 731]
        days = self.days(*_years(first, last))
        return tuple(
            n for n, d in days.items() if n == ANY or np.sum((d >= first) & (d <= last)) > 1
        )

    def columns(self, names: tuple[str, ...]) -> list[str]:
        return [f"{name} {day:+d}" if day else name for name in names for day in self._window]

    def counts(
        self, names: tuple[str, ...], calendar: Calendar, ticks: Int[np.ndarray, "n steps"]
    ) -> Float[np.ndarray, "n steps columns"]:
        """A step is the period that begins at its time; or if it is of months, that holds it."""
        step, starts = calendar.even_step, calendar.wall(ticks) // DAY
        if step.unit == "month":
            months = calendar.ordinals(ticks, "month")
            # Quarters and years that are labelled by their last month.
            months -= (
                (step.count - 1) * (12 % step.count == 0) * (months % step.count == step.count - 1)
            )
            starts, stops = (anchored(m, 1).astype(np.int64) for m in (months, months + step.count))
        else:
            stops = starts + (
                step.count if step.unit == "business day" else max(step.count // DAY, 1)
            )
        days = self.days(*_years(starts.min() - MOST_DAYS, stops.max() + MOST_DAYS))
        shifted = [days.get(name, np.zeros(0, int)) + day for name in names for day in self._window]
        return (
            np.stack([own.searchsorted(stops) - own.searchsorted(starts) for own in shifted], 2)
            * 1.0
        )

    @property
    def _window(self) -> range:
        return range(-self.before, self.after + 1)


def _years(first: int, last: int) -> list[int]:
    return (
        np.array([first, last], "datetime64[D]").astype("datetime64[Y]").astype(int) + 1970
    ).tolist()


def _of_country(code: str, first: int, last: int) -> pd.DataFrame:
    import holidays

    country, _, region = code.strip().upper().partition("-")
    if country not in holidays.list_supported_countries():
        raise InputError(f"{code!r} is no country. Give a code such as DE or US-CA, or a table.")
    try:
        # In English, so that names do not depend on the machine's locale.
        found = holidays.country_holidays(
            country, region or None, range(first, last + 1), language="en_US"
        )
    except NotImplementedError:
        raise InputError(f"{country} has no region {region}.") from None
    rows = [
        (name.removesuffix(" (observed)"), day) for day in found for name in found.get_list(day)
    ]
    return pd.DataFrame(rows, columns=["holiday", "date"])


def _read(table: Table) -> pd.DataFrame:
    lowered = {name.lower(): name for name in table.frame.columns}
    name, date = (
        next((lowered[n] for n in names if n in lowered), None)
        for names in (NAME_COLUMNS, DATE_COLUMNS)
    )
    if date is None or table.frame.empty:
        raise InputError(
            "A table of holidays has the columns holiday and date, and a row for each day."
        )
    table = table.with_frame(table.frame[(table.frame.astype("str").fillna("") != "").any(axis=1)])
    # They must be dates, so five digits can only be a spreadsheet's count of days.
    serials = table.frame[date].astype("str").str.fullmatch(r"\s*\d{5}\s*").all()
    when = times.parse(table.frame[date], "excel" if serials else None)
    if (when.codes < 0).any() or not when.calendar.dated:
        where = table.rows((when.codes < 0) | (not when.calendar.dated))
        raise InputError(f"The holidays' {date} is not a date in {where}.")
    days = (
        when.calendar.wall(when.ticks)[when.codes].astype("datetime64[us]").astype("datetime64[D]")
    )
    names = (
        ANY
        if name is None
        else table.frame[name]
        .astype("str")
        .str.strip()
        .replace("", None)
        .fillna(ANY)
        .to_numpy(object)
    )
    return pd.DataFrame({"holiday": names, "date": days})
