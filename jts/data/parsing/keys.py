"""Find the key and value columns, and number the series that the keys name."""

import itertools
import math
import re
import unicodedata

import numpy as np
import pandas as pd

from jts.data.labels import Labels
from jts.data.parsing.cells import coded, is_text, looks_dated, looks_numeric, share, texts
from jts.data.parsing.table import Options, Table
from jts.data.ranks import combined, ranked
from jts.errors import InputError
from jts.reporting import listing, log

MOST_NUMBERED_KEYS = 3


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
        name for name in free if looks_numeric(frame[name]) and not _is_id(name, frame[name])
    ]
    if not (values or numeric):
        seen = listing(f"{name} has {texts(frame[name].head(1)).iloc[0]!r}" for name in free)
        raise InputError(f"No column holds numbers to forecast{': ' * bool(free)}{seen}.")
    if options.get("keys") is None:
        labels = [name for name in free if name not in numeric]
        keys = _true_keys(frame, labels, codes)
        keys += _numbered_keys(frame, keys, numeric, codes, spare=0 if values else 1)
    if not values:
        values = [name for name in numeric if name not in keys]
        usual = ("value", "y") if keys or time == ["ds"] else ("value",)
        values = [name for name in values if name.lower() in usual][:1] or values
        if is_long := any(frame[key].nunique() > 1 for key in keys if len(values) > 1):
            values = [name for name in values if (texts(frame[name]) != "").any()]
        if not values:
            raise InputError("The value columns are all empty.")
        if len(values) > 1 and is_long:
            raise InputError(
                f"The columns {listing(values)} all hold numbers. Choose with --value, and name"
                " the columns that tell series apart with --keys."
            )
    return keys, values


def _true_keys(frame: pd.DataFrame, labels: list[str], codes: np.ndarray) -> list[str]:
    """The text columns less those, such as a weekday or a note, that would only cut series up."""
    kept = {name: coded(frame[name], same_text) for name in labels}
    for name in reversed(labels):
        own, words = kept[name]
        has_blank = bool((texts(pd.Series(words)).str.strip() == "").any())
        rest = [kept[other] for other in kept if other != name]
        if len(words) == 1:
            unwanted = has_blank
        elif len(words) == len(codes) and codes.max() > 2:
            unwanted = True  # an order number, say
        else:
            places = _places_without(own, rest, codes, looks_dated(frame[name]))
            # A mistyped key cuts a series up too, and gets a message of its own.
            unwanted = places is not None and _cuts_up(
                name, coded(frame[name], _alike)[0], *places, has_blank
            )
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
    series = combined((other for other, _ in rest), len(codes))
    places = ranked(series * count + codes)[0]
    own_at = np.empty(places.max() + 1, own.dtype)
    own_at[places] = own
    # A column of end times differs within the hour that daylight saving repeats.
    return (series, places) if np.mean(own_at[places] != own) <= 0.01 * is_dated else None


def _first_differ(own: np.ndarray, codes: np.ndarray) -> bool:
    """A quick look at one time, which settles most large tables."""
    return bool(np.ptp(own[codes == codes[0]]) > 0)


def _cuts_up(
    name: str, own: np.ndarray, series: np.ndarray, places: np.ndarray, has_blank: bool
) -> bool:
    """Whether `own` changes within what would be one series without it."""
    pairs = (series * (int(own.max()) + 1) + own)[np.argsort(places, kind="stable")]
    runs, groups = np.count_nonzero(np.diff(pairs)) + 1, len(pd.unique(pairs))
    if groups == series.max() + 1:
        return False
    if runs > groups or has_blank or runs > len(pairs) / 2 > 2:
        return True
    raise InputError(
        f"Each value of {name} covers its own stretch of time, so it could name series, or parts of"
        ' one. List the key columns with --keys, or pass --keys "" if there are none.'
    )


def _numbered_keys(
    frame: pd.DataFrame, keys: list[str], numeric: list[str], codes: np.ndarray, spare: int
) -> list[str]:
    """The fewest columns of numbers that turn repeated times into a nearly full panel.

    There is none unless only one choice does so, and leaves `spare` columns for values.
    """
    count = codes.max() + 1
    if len(codes) == count or len(numeric) <= spare:
        return []
    known = [coded(frame[key])[0] for key in keys]
    if pd.Index(combined(known, len(codes)) * count + codes).is_unique:
        return []
    few = {
        name: pair[0]
        for name in numeric
        if len((pair := coded(frame[name]))[1]) * count < 3 * len(codes)
    }

    def completes(names: tuple[str, ...]) -> bool:
        series = combined([*known, *(few[name] for name in names)], len(codes))
        return series.max() * count < 2 * len(codes) and pd.Index(series * count + codes).is_unique

    for size in range(1, min(len(numeric) - spare, MOST_NUMBERED_KEYS) + 1 if len(few) <= 8 else 0):
        if found := list(filter(completes, itertools.combinations(few, size))):
            return list(found[0]) if len(found) == 1 else []
    return []


def same_text(text: str) -> str:
    return unicodedata.normalize("NFC", text.strip())


def _alike(text: str) -> str:
    return unicodedata.normalize("NFKC", text.strip()).casefold().rstrip(".\0")


def _is_id(name: str, column: pd.Series) -> bool:
    named = re.search(r"(?i:(^|[\W_])(id|sku|code|key|series))$|[a-z]I[dD]$", name)
    return bool(named) or (is_text(column) and share(column, re.compile(r"0\d+$").match) > 0)


def labelled(table: Table, keys: list[str], total: str | None) -> tuple[np.ndarray, Labels]:
    """Number the combinations of keys that occur, in sorted order."""
    series = np.broadcast_to(np.int64(0), len(table.frame))
    found: list[np.ndarray] = []
    for key in keys:
        codes, distinct = coded(table.frame[key], same_text)
        spelled = texts(pd.Series(distinct)).str.strip()
        places, words = pd.factorize(spelled.mask(spelled == total, ""), sort=True)
        if total is None and "" in words and (blank := (places == words.get_loc(""))[codes]).any():
            if not blank[0] and not (codes[1:] == codes[:-1])[~blank[1:]].any():
                raise InputError(
                    f"{key} is empty in {table.rows(blank)}, as if its cells had been merged. Fill"
                    " it in on every row."
                )
            log.warning("%s is empty in %s.", key, table.rows(blank))
        if found:
            series, occurring = ranked(places[codes] + series * len(words))
        else:
            occurs = np.zeros(len(places), bool)
            occurs[codes] = True
            occurring = np.unique(places[occurs])
            series = occurring.searchsorted(places)[codes] if len(occurring) > 1 else series
        earlier, word = np.divmod(occurring, len(words))
        found = [
            *(part[earlier] for part in found),
            np.array([w or None for w in words], object)[word],
        ]
    return series, Labels(tuple(keys), tuple(zip(*found, strict=True)) or ((),))


def refuse_mistyped_keys(
    table: Table, labels: Labels, series: np.ndarray, codes: np.ndarray
) -> None:
    """Keys that differ only in case, width or a full stop, and share no time, may be one series."""
    first_with: dict[tuple[str, ...], int] = {}
    for row, key in enumerate(labels.keys):
        plain = tuple(_alike(text or "") for text in key)
        twin = first_with.setdefault(plain, row)
        if twin != row:
            rare, usual = sorted((twin, row), key=lambda each: np.count_nonzero(series == each))
            if np.isin(codes[series == rare], codes[series == usual]).any():
                return  # so in this table, such differences are meant
            raise InputError(
                f"{labels.describe(rare)} ({table.rows(series == rare)}) looks like"
                f" {labels.describe(usual)}, and fills times it lacks. Spell them alike if they"
                " are one series, and more differently if not."
            )
