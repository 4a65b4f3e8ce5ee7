"""Match the keys of a later table to those of the series that it is about."""

import dataclasses
from collections.abc import Callable, Collection

import numpy as np

from jts.data.labels import Key, Labels
from jts.data.layout import Flat
from jts.data.parsing.cells import is_text, looks_numeric, texts
from jts.data.parsing.keys import alike, same_text
from jts.data.parsing.table import Table
from jts.errors import InputError
from jts.reporting import listing


def matched(known: Labels, new: Labels, flat: Flat, end: int, choice: str | None) -> Labels:
    """`new`, spelled as the `known` keys are. `flat` has its entries, and the known end at `end`.

    A key that may be a known one or a new one is refused, unless `choice` is "match" or "add".
    With "refuse", the message does not offer those.
    """
    new = dataclasses.replace(new, types=known.types)
    places = [known.columns.index(name) for name in new.columns]
    old = [{key[place] for key in known.keys} for place in places]
    columns: list = list(zip(*new.keys, strict=True))
    if all(texts.issuperset(column) for texts, column in zip(old, columns, strict=False)):
        return new
    # Another file may compose its accents differently.
    columns = [_respelled(c, texts, same_text) for texts, c in zip(old, columns, strict=True)]
    keys = tuple(zip(*columns, strict=True))
    if choice != "add":
        guessed = [_respelled(c, texts, _loosely) for texts, c in zip(old, columns, strict=True)]
        if flat.ticks.min() > end:
            # A column that never changed may be a remark, such as "final", and no key at all.
            pairs = zip(old, guessed, strict=True)
            guessed = [
                [*texts] * len(c) if len(texts) == len({*c}) == 1 else c for texts, c in pairs
            ]
        guesses = tuple(zip(*guessed, strict=True))
        if doubtful := _not_told_apart(keys, guesses, flat):
            if choice != "match":
                offer = ", or pass --new-keys match if they are one series, or add if not"
                ours, theirs = (dataclasses.replace(new, keys=each) for each in (keys, guesses))
                raise InputError(
                    f"{ours.describe(doubtful[0])} is new, but may mean"
                    f" {theirs.describe(doubtful[0])}. Correct it{offer * (choice is None)}."
                )
            changed = set(doubtful)
            keys = tuple((guesses if row in changed else keys)[row] for row in range(len(keys)))
    return dataclasses.replace(new, keys=keys)


def refuse_renamed_key(table: Table, known: Labels, regressors: Collection[str] | None) -> None:
    """A table that lacks a key holds for all series. One that names it differently does not."""
    lacking = [name for name in known.columns if name not in table.frame.columns]
    taken = {*known.columns, known.time, known.value, *(regressors or ())}
    for name in (name for name in table.frame.columns if lacking and name not in taken):
        column = table.frame[name]
        if regressors is None and (not is_text(column) or looks_numeric(column)):
            continue  # it may be another regressor
        own = {_loosely(text) for text in texts(column).unique()} - {""}
        for key in lacking:
            place = known.columns.index(key)
            if 2 * len(own & {_loosely(each[place] or "") for each in known.keys}) > len(own):
                raise InputError(
                    f"There is no column {key}, but {name} holds its values, such as"
                    f" {listing(texts(column).unique()[:1])}. Rename {name} to {key}, or remove it"
                    " if the rows hold for all series."
                )


def _loosely(text: str) -> str:
    """Spreadsheets also drop the zeros of what they take for a number."""
    whole, point, decimals = (plain := alike(text)).partition(".")
    if (whole + decimals).isdecimal():
        return f"{whole.lstrip('0')}{point or '.'}{decimals.rstrip('0')}"
    return " ".join(plain.split())


def _respelled(column: Collection, known: set, fold: Callable[[str], str]) -> list:
    """With each unknown text as the one known text that `fold` makes equal to it."""
    spellings: dict[str, list[str]] = {}
    for text in filter(None, known):
        spellings.setdefault(fold(text), []).append(text)
    changes = {text: spellings.get(fold(text), []) for text in set(column) - known if text}
    return [changes[text][0] if len(changes.get(text, ())) == 1 else text for text in column]


def _not_told_apart(keys: tuple[Key, ...], guesses: tuple[Key, ...], flat: Flat) -> list[int]:
    """The keys that differ from their guess, but for those that share a time with it."""
    rows = {key: row for row, key in enumerate(keys)}
    bounds = flat.series.searchsorted(np.arange(len(keys) + 1))

    def ticks(row: int) -> np.ndarray:
        return flat.ticks[bounds[row] : bounds[row + 1]]

    return [
        row
        for row, guess in enumerate(guesses)
        if guess != keys[row]
        and not (guess in rows and np.isin(ticks(row), ticks(rows[guess])).any())
    ]
