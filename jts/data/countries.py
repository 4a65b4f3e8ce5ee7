"""A country's holidays, under names that stay the same from year to year."""

import datetime
import functools
import re
import warnings
from typing import Any

import holidays
from dateutil.easter import easter

from jts.errors import InputError
from jts.reporting import listing

# What the package adds to a name in some years.
LABEL = re.compile(r" \((observed|estimated|in lieu|substitute)[^()]*\)")
# Outside North America, Black Friday became a day for shopping about then.
BLACK_FRIDAY_SPREADS = 2014
SOME_YEARS = (2022, 2024)

Days = tuple[tuple[str, datetime.date], ...]


def years_known(code: str) -> tuple[int, int]:
    """The first and the last year for which the package has the holidays."""
    place = _place(code)
    return place.start_year, place.end_year


@functools.lru_cache(maxsize=16)
def public_holidays(code: str, first: int, last: int) -> Days:
    place = _place(code, range(first, last + 1))
    # Such as "Alternative holiday for %s".
    moved = place.tr(getattr(place, "observed_label", "%s"))
    prefix = moved.removesuffix("%s") if moved.endswith("%s") else ""
    names = ((name, day) for day in place for name in place.get_list(day))
    return tuple((LABEL.sub("", name).removeprefix(prefix), day) for name, day in names)


def shopping_days(code: str, first: int, last: int) -> Days:
    """The days that move trade where Christmas and Easter are kept, but are no days off."""
    # One that is a day off in each of some years is a public holiday, and is there already.
    off = {day for _, day in public_holidays(code, *SOME_YEARS)}
    wanted = {name for name, day in _shopping_days(code, *SOME_YEARS) if day not in off}
    return tuple((name, day) for name, day in _shopping_days(code, first, last) if name in wanted)


def _shopping_days(code: str, first: int, last: int) -> list[tuple[str, datetime.date]]:
    public = public_holidays(code, first, last)
    days = [(name, day) for name, day in public if re.search("(?i)christmas", name)]
    american = _place(code).country in ("US", "CA")
    years = sorted({day.year for _, day in days if (day.month, day.day) == (12, 25)})
    found = [("Christmas Eve", datetime.date(year, 12, 24)) for year in years]
    for year in years:
        if american or year >= BLACK_FRIDAY_SPREADS:
            # The day after the fourth Thursday.
            earliest = datetime.date(year, 11, 23)
            found.append(
                ("Black Friday", earliest + datetime.timedelta((4 - earliest.weekday()) % 7))
            )
    # The Orthodox Easter has dates of its own, which these show.
    near = {"Good Friday": 2, "Easter Monday": -1}
    sundays = {day + datetime.timedelta(near[name]) for name, day in public if name in near}
    sundays |= {easter(year) for year in years if american}
    return found + [("Easter Sunday", day) for day in sorted(sundays) if day.weekday() == 6]


def _place(code: str, years: range | None = None) -> Any:
    country, _, region = code.strip().partition("-")
    try:
        whole = holidays.country_holidays(country.upper())
    except NotImplementedError:
        raise InputError(
            f"{code!r} is no country. Give a code such as DE or US-CA, or a table."
        ) from None
    regions = {name.casefold(): name for name in (*whole.subdivisions_aliases, *whole.subdivisions)}
    if region and region.casefold() not in regions:
        known = listing(whole.subdivisions, 60) or "none"
        raise InputError(f"{country.upper()} has no region {region}. Its regions are {known}.")
    # It warns of the years that it lacks, which the caller reports.
    with warnings.catch_warnings(action="ignore"):
        # In English, so that names do not depend on the machine's locale.
        return holidays.country_holidays(
            country.upper(), regions.get(region.casefold()), years, language="en_US"
        )
