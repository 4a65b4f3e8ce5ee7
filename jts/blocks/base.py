"""The grammar: a model is a block, or a sum of blocks, whose parameters may be blocks in turn.

A block declares its parameters as fields with a role, and says in `lower` what signal they make.
Everything else (defaults, units, nesting, printing) is worked out from the declarations.
"""

import abc
import dataclasses
import enum
import math
import numbers
from collections.abc import Iterator
from typing import Any

import equinox as eqx

from jts.blocks import component
from jts.blocks.component import Component
from jts.blocks.priors import Relative, spelled
from jts.errors import InputError

Parameter = Any  # a number, a prior, `Relative`, a block, or None for the default


class Role(enum.Enum):
    """What a parameter means, and so what it has become by the time `lower` reads it."""

    SCALE = "a standard deviation in the data's units; a number"
    RATIO = "a number with no units; a number"
    CONSTANT = "a level or slope in the data's units, which is integrated out; a `Normal`"
    SIGNAL = "an input in the data's units, which may vary in time; a block"


def parameter(role: Role, default: Parameter) -> Parameter:
    """Declare a block's parameter, with the prior that stands in when it is left out."""
    return eqx.field(default=None, metadata={"role": role, "default": default})


class Block(eqx.Module):
    """A piece of a structural model. Blocks are immutable, and compose with `+`."""

    def __init_subclass__(cls, **kwargs: Any) -> None:
        super().__init_subclass__(**kwargs)
        if "__repr__" not in vars(cls):
            cls.__repr__ = Block.__repr__  # type: ignore[method-assign]

    @abc.abstractmethod
    def lower(self) -> Component:
        """The signal, once every parameter is bound as its `Role` says."""

    @property
    def label(self) -> str:
        """The block in plain words, for summaries."""
        return type(self).__name__

    def __add__(self, other: "Block") -> "Sum":
        if not isinstance(other, Block):
            return NotImplemented
        return Sum((*terms(self), *terms(other)))

    def __repr__(self) -> str:
        words = [
            f"{field.name}=" * (field.default is not dataclasses.MISSING) + spelled(value)
            for field in dataclasses.fields(self)
            if (value := getattr(self, field.name)) is not field.default
        ]
        return f"{type(self).__name__}({', '.join(words)})"

    def __check_init__(self) -> None:
        for field in dataclasses.fields(self):
            if "role" in field.metadata:
                where = f"{type(self).__name__}'s {field.name}"
                _check(where, getattr(self, field.name), field.metadata["role"])


class Sum(Block):
    """Independent blocks added together, as `+` builds them."""

    parts: tuple[Block, ...]

    def lower(self) -> Component:
        return component.add([part.lower() for part in self.parts])

    def __repr__(self) -> str:
        return " + ".join(map(repr, self.parts))


def terms(model: Block) -> tuple[Block, ...]:
    """The blocks that `model` adds up."""
    return model.parts if isinstance(model, Sum) else (model,)


def children(block: Block) -> Iterator[Block]:
    """The blocks directly inside `block`."""
    for field in dataclasses.fields(block):
        value = getattr(block, field.name)
        yield from (
            v for v in (value if isinstance(value, tuple) else [value]) if isinstance(v, Block)
        )


def _check(where: str, value: Parameter, role: Role) -> None:
    if isinstance(value, Relative):
        if role is Role.RATIO:
            raise InputError(f"{where} has no units, so it cannot be Relative.")
        value = value.value
    if isinstance(value, numbers.Real):
        if not math.isfinite(value) or (role is Role.SCALE and value < 0):
            kind = "finite and not negative" if role is Role.SCALE else "finite"
            raise InputError(f"{where} must be {kind}, not {value}.")
    elif not (
        value is None or isinstance(value, Block) or hasattr(value, "icdf") or eqx.is_array(value)
    ):
        raise InputError(f"{where} must be a number, a prior or a block, not {value!r}.")
