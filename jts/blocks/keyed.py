"""Parameters that series share by key, in whole or in part."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import equinox as eqx

from jts.blocks.priors import spelled
from jts.errors import InputError

By = tuple[str, ...]


def columns(by: str | Sequence[str] | None) -> By | None:
    """The names of key columns. With none, all series are one group."""
    names = [name.strip() for name in by.split(",")] if isinstance(by, str) else by
    if names is not None and not (
        isinstance(names, list | tuple) and all(isinstance(name, str) for name in names)
    ):
        raise InputError(f"by takes the names of key columns, or () for all series; not {by!r}.")
    return None if names is None else tuple(names)


def spelled_by(by: By) -> str:
    return f"by={by[0] if len(by) == 1 and ',' not in by[0] else by!r}"


class Owner(NamedTuple):
    """Who has a value of their own: each group of `by`, or if that is None each series."""

    by: By | None = None
    around: By | None = None  # and the groups toward whose values theirs are drawn


class Keyed(eqx.Module):
    """A prior, or None for the parameter's default, with the groups that it is about."""

    prior: Any = None
    by: By = eqx.field(static=True, default=(), converter=columns)

    def __check_init__(self) -> None:
        if self.by is None:
            raise InputError("by takes the names of key columns, or () for all series.")

    def __add__(self, other: Any) -> "Parts":
        return Parts((self,)) + other

    def __repr__(self) -> str:
        words = [spelled(self.prior)] * (self.prior is not None) + [spelled_by(self.by)] * bool(
            self.by
        )
        return f"{type(self).__name__.removesuffix('Prior')}({', '.join(words)})"


class Shared(Keyed):
    """One value for each group of the key columns `by`; with none, one for all series.

    >>> Shared(by="origin") + Shared(by="destination")
    Shared(by='origin') + Shared(by='destination')
    """

    __repr__ = Keyed.__repr__


class PooledPrior(Keyed):
    """What `Pooled` makes of a prior."""

    __repr__ = Keyed.__repr__


class Parts(eqx.Module):
    """A parameter that is the sum of shared ones."""

    parts: tuple[Any, ...]

    def __add__(self, other: Any) -> "Parts":
        if not isinstance(other, Keyed | Parts):
            return NotImplemented
        return Parts((*self.parts, *(other.parts if isinstance(other, Parts) else [other])))

    def __repr__(self) -> str:
        return " + ".join(map(repr, self.parts))
