"""The formula of a hierarchy: `/` nests, `*` crosses, and brackets group."""

import itertools
import re
from collections.abc import Collection, Iterator

from jts.errors import InputError
from jts.reporting import listing

MAX_LEVELS = 64
Level = tuple[str, ...]


def levels(formula: str, columns: Collection[str] = ()) -> list[Level]:
    """The key columns that each level keeps, from the total to the leaves.

    The name of one of `columns` may hold these signs, and any name may if it is in backticks.

    >>> levels("state/region * purpose")[:4]
    [(), ('purpose',), ('state',), ('state', 'purpose')]
    """
    odd = sorted((name for name in columns if re.search(r"[/*()]", name)), key=len, reverse=True)
    pattern = "|".join([*map(re.escape, odd), r"`[^`]+`|[/*()]|[^/*()\s][^/*()]*"])
    tokens = [token.strip() for token in re.findall(pattern, formula)][::-1]
    wrong = InputError(
        f"{formula!r} is not a hierarchy. Nest key columns with / and cross them with *, as in"
        " state/region * purpose."
    )
    if len(tokens) > 4 * MAX_LEVELS:
        raise wrong

    def parts(sign: str, depth: int) -> Iterator[list[Level]]:
        yield parse(depth + 1)
        while tokens[-1:] == [sign]:
            tokens.pop()
            yield parse(depth + 1)

    def parse(depth: int) -> list[Level]:
        found: list[Level] = [()]
        if depth < 2:
            for part in parts("*/"[depth], depth):
                nested = [*found, *(found[-1] + level for level in part[1:])]
                found = nested if depth else [a + b for a, b in itertools.product(found, part)]
                if len(found) > MAX_LEVELS:
                    raise InputError(f"{formula!r} has more than the limit of {MAX_LEVELS} levels.")
            return found
        token = tokens.pop() if tokens else ")"
        if token not in ("(", ")", "/", "*"):
            return [(), (token.strip("`"),)]
        if token != "(" or not (found := parse(0)) or not tokens or tokens.pop() != ")":
            raise wrong
        return found

    found = parse(0)
    if tokens:
        raise wrong
    names = found[-1]
    if len(set(names)) < len(names):
        raise InputError(f"{formula!r} names a column twice.")
    if columns and (unknown := [name for name in names if name not in columns]):
        raise InputError(
            f"The hierarchy names {listing(map(repr, unknown))}, but the keys are"
            f" {listing(columns, 12)}. Nest with / and cross with *, and see --keys."
        )
    return found


def key_columns(formula: str) -> Level | None:
    """The columns to read as keys; None if one of them may be made by reading a wide table."""
    names = levels(formula)[-1]
    return None if {"series", "variable"} & set(names) else names
