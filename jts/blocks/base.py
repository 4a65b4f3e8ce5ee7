"""The grammar: a model is a block, or a sum of blocks, whose parameters may be blocks in turn.

A block declares its parameters as fields with a role, and says in `lower` what signal they make.
Everything else (defaults, units, nesting, printing) is worked out from the declarations.
"""

import abc
import dataclasses
import enum
import math
import numbers
from collections.abc import Callable, Iterator
from typing import Any, ClassVar, NamedTuple, Protocol

import equinox as eqx
from jaxtyping import Array

from jts.blocks import component
from jts.blocks.component import Column, Component, Place
from jts.blocks.keyed import By, Keyed, Parts, columns, spelled_by
from jts.blocks.priors import Relative, Sparse, spelled
from jts.errors import InputError

Parameter = Any  # a number, a prior, `Relative`, a block, or None for the default
# What `Relative` means for a logarithm or a ratio. The defaults then span 0.0001 to 1.
PURE_SCALE = 0.03


class Role(enum.Enum):
    """What a parameter means, and so what it has become by the time `lower` reads it."""

    SCALE = "a standard deviation in the data's units; a number"
    RATIO = "a number with no units; a number"
    CONSTANT = "a level or slope in the data's units, which is integrated out; a `Normal`"
    SIGNAL = "an input in the data's units, which may vary in time; a block"
    TIME = "steps since the first value, or if `Relative` a share of the observed span; a number"


class Landscape(enum.Enum):
    """How the likelihood changes along a parameter, which tells what methods can explore it."""

    SMOOTH = enum.auto()
    SWITCH = enum.auto()  # it takes two values
    RUGGED = enum.auto()  # it has steps, or many narrow peaks


class Units(NamedTuple):
    """What the defaults mean at some place in a model."""

    scale: Any  # `Relative` multiplies by this
    size: Any = 1.0  # of a typical value here
    step: Any = 1.0  # of a typical change from one step to the next
    level: tuple[Any, Any] | None = None  # the centre and spread of the first level left open
    spread: Any = None  # of other levels left open, around zero; by default `scale`
    of_data: bool = True  # and not a logarithm or a ratio

    @staticmethod
    def around(centre: Any, spread: Any) -> "Units":
        """For a number with no units."""
        return Units(PURE_SCALE, spread, PURE_SCALE, (centre, spread), spread, of_data=False)


class Timeline(Protocol):
    """What a block that changes with time, or is not linear, may ask for."""

    @property
    def steps(self) -> Array:
        """0, 1, 2 and so on."""

    def noise(self) -> Array:
        """A new standard normal for each step."""

    def after(self, time: Array) -> Array:
        """1 from `time` on, and 0 before."""

    def column(self, column: Column) -> Array:
        """Its value at each step."""

    def slots(self, place: Place) -> Array:
        """The slot of each step, or −1."""

    def regime(self, block: Any) -> tuple[float, ...]:
        """1 for the regime that a `Switching` block is in, and 0 for its others."""


def parameter(role: Role, default: Parameter, landscape: Landscape = Landscape.SMOOTH) -> Parameter:
    """Declare a block's parameter, with the prior that stands in when it is left out."""
    metadata = {"role": role, "default": default, "landscape": landscape}
    return eqx.field(default=None, metadata=metadata)


class Block(eqx.Module):
    """A piece of a structural model. Blocks are immutable, and compose with `+`."""

    # Series with the same values in these key columns have the same signal; with (), all do.
    by: By | None = eqx.field(static=True, default=None, kw_only=True, converter=columns)

    positive: ClassVar[bool] = False  # it always is, so it can be a scale
    noisy: ClassVar[bool] = False  # it is white noise, so no `Noise` is implied
    filtered: ClassVar[bool] = False  # the bank's filter takes it as a term, without unrolling it
    # A model that has it takes its levels and coefficients as parameters, and not as states.
    draws_constants: ClassVar[bool] = False
    each_series: ClassVar[tuple[str, ...]] = ()  # the parameters that its `by` does not share

    def __init_subclass__(cls, **kwargs: Any) -> None:
        super().__init_subclass__(**kwargs)
        if "__repr__" not in vars(cls):
            cls.__repr__ = Block.__repr__  # type: ignore[method-assign]

    @abc.abstractmethod
    def lower(self) -> Component:
        """The signal, once every parameter is bound as its `Role` says."""

    def unrolled(self, timeline: Timeline) -> "Block":
        """A linear block in its place, whose parameters may have a value for each step."""
        return self

    def inside(self, units: Units, bound: dict[str, Any]) -> Units:
        """The units of the blocks that it holds, given its own and its parameters' values."""
        return units

    def default(self, field: dataclasses.Field) -> Parameter:
        """What stands in for a parameter that is left out."""
        return field.metadata["default"]

    def length(self, field: dataclasses.Field) -> int | None:
        """How many numbers a parameter holds, if it is a tuple."""
        return None

    def from_prior(self, field: dataclasses.Field, draws: tuple) -> tuple:
        """Such a tuple, from as many draws of the one prior that was given for it."""
        return draws

    @property
    def label(self) -> str:
        """The block in plain words, for summaries."""
        return type(self).__name__

    @property
    def coefficients(self) -> tuple[str, ...]:
        """The names of the numbers that its `CONSTANT` parameter is the prior of, if of several."""
        return ()

    def __add__(self, other: "Block") -> "Sum":
        if not isinstance(other, Block):
            return NotImplemented
        return Sum((*terms(self), *terms(other)))

    def __repr__(self) -> str:
        words = [
            f"{field.name}=" * (field.default is not dataclasses.MISSING) + spelled(value)
            for field in dataclasses.fields(self)
            if (value := getattr(self, field.name)) is not field.default and field.name != "by"
        ]
        usual = self.__dataclass_fields__["by"].default
        words += [] if self.by is None or self.by == usual else [spelled_by(self.by)]
        return f"{type(self).__name__}({', '.join(words)})"

    def __check_init__(self) -> None:
        for field in dataclasses.fields(self):
            if "role" in field.metadata:
                where = f"{type(self).__name__}'s {field.name}"
                role = field.metadata["role"]
                several = role is Role.CONSTANT and bool(self.coefficients)
                value, length = getattr(self, field.name), self.length(field)
                listed = length is not None and isinstance(value, tuple)
                if listed and len(value) != length:
                    raise InputError(f"{where} takes {length} numbers, and not {len(value)}.")
                for each in value if listed else [value]:
                    if length is not None and isinstance(each, Block):
                        raise InputError(f"{where} takes numbers or priors, and no blocks.")
                    _check(where, each, role, several)


class Sum(Block):
    """Independent blocks added together, as `+` builds them."""

    parts: tuple[Block, ...]

    def __check_init__(self) -> None:
        if self.by is not None:
            raise InputError("Give by= to each block of the sum.")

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


def with_children(block: Block, change: Callable[[Block], Block]) -> Block:
    """With `change` of each block that is directly inside it."""
    changes: dict[str, Any] = {}
    for field in dataclasses.fields(block):
        if isinstance(value := getattr(block, field.name), Block):
            changes[field.name] = change(value)
        elif are_blocks(value):
            changes[field.name] = tuple(map(change, value))
    return dataclasses.replace(block, **changes)


def are_blocks(value: Any) -> bool:
    return isinstance(value, tuple) and any(isinstance(each, Block) for each in value)


def everything(model: Block) -> Iterator[Block]:
    """`model`, and the blocks inside it at any depth."""
    yield model
    for child in children(model):
        yield from everything(child)


def require_positive(where: str, value: Parameter, hint: str = "") -> None:
    if isinstance(value, Block) and not all(term.positive for term in terms(value)):
        raise InputError(f"{where} must be positive, so write exp({value}).{hint}")


def _check(where: str, value: Parameter, role: Role, several: bool = False) -> None:
    if isinstance(value, Parts):
        if role not in (Role.SCALE, Role.RATIO):
            raise InputError(f"{where} is a level or a slope. Add blocks to build it from parts.")
        for part in value.parts:
            _check(where, part, role)
    if isinstance(value, Keyed):
        if isinstance(value.prior, Block | Keyed | Parts):
            raise InputError(f"In {where}, Shared takes a prior. A block takes by= itself.")
        value = value.prior
    if isinstance(value, Relative):
        if role is Role.RATIO:
            raise InputError(f"{where} has no units, so it cannot be Relative.")
        if isinstance(value := value.value, Block):
            raise InputError(f"In {where}, put Relative around the block's own parameters.")
    if role is Role.SCALE:
        require_positive(where, value)
    if isinstance(value, Sparse) and not several:
        raise InputError(f"{value} is a prior for a Regression, and not for {where}.")
    if isinstance(value, numbers.Real):
        if not math.isfinite(value) or (role is Role.SCALE and value < 0):
            kind = "finite and not negative" if role is Role.SCALE else "finite"
            raise InputError(f"{where} must be {kind}, not {value}.")
    elif not (
        value is None
        or isinstance(value, Block | Keyed | Parts | Sparse)
        or hasattr(value, "icdf")
        or eqx.is_array(value)
    ):
        raise InputError(f"{where} must be a number, a prior or a block, not {value!r}.")
