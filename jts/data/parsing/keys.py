"""Find the key and value columns, and number the series that the keys name."""

import math
import re
import unicodedata
from typing import Any

import numpy as np
import pandas as pd

from jts.data.labels import Labels
from jts.data.parsing.cells import coded, is_text, looks_numeric, share, texts
from jts.data.parsing.columns import PARTS
from jts.data.parsing.spellings import MONTH_NAME
from jts.data.parsing.table import Options, Table
from jts.data.ranks import combined, ranked
from jts.errors import InputError
from jts.reporting import listing, log, track

# The names of columns that say something about a row, and are no key unless rows need them.
REMARK = r"(?i)status|flag|note|remark|comment|source|version|updated|[ _]by$"
CALENDAR = rf"(?i)({MONTH_NAME}|(mon|tues?|wed(nes)?|thu(rs)?|fri|sat(ur)?|sun)(day)?|q[1-4])"
FLAGS = {"true", "false", "yes", "no", "y", "n"}
CHOOSE = 'List the key columns with --keys, or pass --keys "" if there are none.'


def keys_and_values(
    table: Table, time: list[str], codes: np.ndarray, options: Options
) -> tuple[list[str], list[str]]:
    """The key columns and the value columns. `codes` numbers each row's time."""
    keys, values = table.named(options.get("keys")), table.named(options.get("value"))
    if len({*time, *keys, *values}) < len([*time, *keys, *values]):
        raise InputError("A column can be only one of the time, a key and a value.")
    frame = table.frame
    free = frame.columns.difference([*time, *keys, *values], sort=False)
    counts = options.get("duplicates") == "count"
    looked_at = track(free, "Looking at the columns")
    numeric = [n for n in looked_at if looks_numeric(frame[n]) and not _is_id(n, frame[n])]
    if not (values or numeric or counts):
        seen = listing(f"{name} has {texts(frame[name].head(1)).iloc[0]!r}" for name in free)
        raise InputError(f"No column holds numbers to forecast{': ' * bool(seen)}{seen}.")
    if options.get("keys") is None:
        keys = _true_keys(frame, free.difference(numeric, sort=False), codes, options)
        keys += _numbered_keys(frame, keys, numeric, codes, spare=0 if values or counts else 1)
    if not (values or counts):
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


def _true_keys(
    frame: pd.DataFrame, labels: pd.Index, codes: np.ndarray, options: Options
) -> list[str]:
    """The text columns less those, such as a weekday or a note, that would only cut series up."""
    kept = {name: coded(frame[name], same_text) for name in labels}
    for name in labels[::-1]:
        if not _is_key(name, kept, codes, options):
            del kept[name]
    varying = [name for name, (_, words) in kept.items() if len(words) > 1]
    if _adds_up(options) and len(varying) > 1:
        series = combined((own for own, _ in kept.values()), len(codes))
        if 2 * _places(series, codes) < (series.max() + 1) * (codes.max() + 1):
            raise InputError(f"The rows could be added up by {listing(varying)}. {CHOOSE}")
    return list(kept)


def _is_key(name: str, kept: dict[str, Any], codes: np.ndarray, options: Options) -> bool:
    (own, words), count = kept[name], int(codes.max()) + 1
    plain = [alike(word) for word in texts(pd.Series(words))]
    if len(words) == 1:
        return plain != [""] and not re.search(REMARK, name)
    if 3 < count <= 1.01 * len(words) and _places(own, codes) <= 1.01 * len(words):
        return False  # each value has one time, as an order's number or a period's end has
    rest = [kept[other] for other in kept if other != name]
    crowded = math.prod(len(words) for _, words in rest) * count < len(codes)
    if crowded and np.ptp(own[codes == codes[0]]) > 0:
        return True  # a quick look at one time, which settles most large tables
    whole = combined((other for other, _ in rest), len(codes))
    parts = combined([whole, pd.factorize(np.array(plain, object))[0][own]], len(codes))
    if len(set(plain)) == 1 or (parts.max() == whole.max() and _places(own, codes) > count):
        return True  # it is mistyped, which has its own message, or it describes whole series
    sizes = pd.Series(whole).groupby(parts).agg(["first", "size"])
    split_off = len(codes) - sizes.groupby("first")["size"].max().sum()
    told = _places(parts, codes) - _places(whole, codes)
    if (told > 1 or 4 * told >= count) and (4 * told > split_off or options.get("absent")):
        return True
    dated = name.lower() in PARTS or all(re.fullmatch(CALENDAR, word) for word in plain)
    # A few rows that it tells apart are refused as duplicates.
    if dated or "" in plain or FLAGS.issuperset(plain) or (told and not options.get("duplicates")):
        return False
    if _adds_up(options) and not re.search(REMARK, name):
        return True
    raise InputError(
        f"Each value of {name} covers its own times, so it could name series, or parts of one."
        f" {CHOOSE}"
    )


def _adds_up(options: Options) -> bool:
    return options.get("step") is not None and options.get("duplicates") in ("sum", "count")


def _places(series: np.ndarray, codes: np.ndarray) -> int:
    """How many pairs of a series and a time occur."""
    return len(pd.unique(series.astype(np.int64) * (int(codes.max()) + 1) + codes))


def _numbered_keys(
    frame: pd.DataFrame, keys: list[str], numeric: list[str], codes: np.ndarray, spare: int
) -> list[str]:
    """The columns of numbers that turn many repeated times into a nearly full panel."""
    count = codes.max() + 1
    if len(codes) == count or not spare < len(numeric) <= 20:
        return []
    known = [coded(frame[key])[0] for key in keys]
    if _places(combined(known, len(codes)), codes) > 0.8 * len(codes):
        return []
    few = {n: own for n in numeric if (own := coded(frame[n])[0]).max() * count < 2 * len(codes)}
    for name in list(few)[::-1]:
        series = combined([*known, *(few[other] for other in few if other != name)], len(codes))
        if _places(series, codes) == len(codes):
            del few[name]
    series = combined([*known, *few.values()], len(codes))
    completes = series.max() * count < 2 * len(codes) and _places(series, codes) == len(codes)
    return list(few) if completes and len(few) <= len(numeric) - spare else []


def same_text(text: str) -> str:
    return unicodedata.normalize("NFC", text.strip())


def alike(text: str) -> str:
    return unicodedata.normalize("NFKC", text.strip()).casefold().rstrip(".\0")


def _is_id(name: str, column: pd.Series) -> bool:
    named = re.search(r"(?i:(^|[\W_])(id|sku|code|key|series))$|[a-z](I[dD]|Code|Key)$", name)
    return bool(named) or (is_text(column) and share(column, re.compile(r"0\d+$").match) > 0)


def labelled(
    table: Table, keys: list[str], time: str, total: str | None
) -> tuple[np.ndarray, Labels]:
    """Number the combinations of keys that occur, in sorted order."""
    series = np.zeros(len(table.frame), np.int64)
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
        series, occurring = ranked(places[codes] + series * len(words))
        earlier, word = np.divmod(occurring, len(words))
        found = [
            *(part[earlier] for part in found),
            np.array([w or None for w in words], object)[word],
        ]
    labels = Labels(tuple(keys), tuple(zip(*found, strict=True)) or ((),), time)
    return series, labels.like(table.frame, table.library, nodes=total is not None)


def refuse_mistyped_keys(
    table: Table, labels: Labels, series: np.ndarray, codes: np.ndarray
) -> None:
    """Keys that differ only in case, width or a full stop, and share no time, may be one series."""
    first_with: dict[tuple[str, ...], int] = {}
    for row, key in enumerate(labels.keys):
        plain = tuple(alike(text or "") for text in key)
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
