"""Models whose series share blocks or parameters, and the defaults that such models have."""

import dataclasses
from collections.abc import Callable
from typing import Any

import jax

from jts.blocks.base import Block, Landscape, Parameter, Role, Sum, are_blocks, everything, terms
from jts.blocks.component import Component
from jts.blocks.keyed import Keyed, Parts, PooledPrior, Shared, spelled_by
from jts.blocks.linear import MAX_HARMONICS, Intercept, OpenLevel, Seasonal
from jts.blocks.priors import LogUniform, Normal, Relative
from jts.errors import InputError

# Series that share have no overall scale of their own, so the noise's is learned like any other.
NOISE = Relative(LogUniform(0.003, 30.0))
# The spread of levels about their group's.
DEVIATION = Relative(Normal(0.0, LogUniform(0.03, 300.0)))


class PooledBlock(Block):
    """What `Pooled` makes of a block."""

    block: Block

    def lower(self) -> Component:
        raise InputError("A pooled block has no state space of its own.")

    def __repr__(self) -> str:
        return f"Pooled({self.block}{f', {spelled_by(self.by)}' if self.by else ''})"


def Pooled(what: Parameter = None, by: Any = ()) -> Parameter:
    """Each series has its own block or value, drawn toward its group's by a learned amount.

    >>> Pooled(Seasonal(12), by="state")
    Pooled(Seasonal(12), by='state')
    """
    return PooledBlock(what, by=by) if isinstance(what, Block) else PooledPrior(what, by)


def without_overall_scale(default: Parameter) -> Parameter:
    """A scale that would have been the overall one is then learned like any other."""
    return NOISE if isinstance(getattr(default, "value", None), float) else default


def is_shared(model: Block, but: Any = ()) -> bool:
    """Whether the model ties series together, otherwise than by blocks of the kind `but`."""

    def is_keyed(value: Any) -> bool:
        return isinstance(value, Keyed)

    keyed = any(map(is_keyed, jax.tree.leaves(model, is_keyed)))
    return keyed or any(b.by is not None and not isinstance(b, but) for b in everything(model))


def explicit(block: Block, default: Callable[[Any], Keyed] = PooledPrior) -> Block:
    """A model that shares, with its pooled blocks and its omitted parameters written out."""
    if isinstance(block, Sum):
        return Sum(tuple(term for part in block.parts for term in terms(explicit(part, default))))
    if isinstance(block, PooledBlock):
        return Sum(tuple(part for term in terms(block.block) for part in _pooled(term, block.by)))
    block, changes = _fixed_season(block) if block.by is not None else block, {}
    for field in dataclasses.fields(block):
        value = getattr(block, field.name)
        if "role" in field.metadata:
            changes[field.name] = _parameter(block, field, default)
        elif isinstance(value, Block):
            changes[field.name] = explicit(value, default)
        elif are_blocks(value):
            changes[field.name] = tuple(explicit(each, default) for each in value)
    return dataclasses.replace(block, **changes)


def _pooled(block: Block, by: Any) -> tuple[Block, Block]:
    """The group's block, and each series' deviation from it, whose size they learn together."""
    own = _fixed_season(block)
    for field in dataclasses.fields(own):
        if field.metadata.get("role") is Role.CONSTANT:
            own = dataclasses.replace(own, **{field.name: _wrapped(DEVIATION, Shared)})
        elif field.name == "scale" and "role" in field.metadata:
            lower = Relative(LogUniform(0.003, 30.0))
            own = dataclasses.replace(own, **{field.name: _wrapped(lower, Shared)})
    return explicit(dataclasses.replace(block, by=by)), explicit(own, Shared)


def _fixed_season(block: Block) -> Block:
    """Many series can tell every harmonic, and a fixed pattern is far quicker to fit."""
    if not isinstance(block, Seasonal):
        return block
    harmonics = block.harmonics or min(int(block.period // 2), MAX_HARMONICS)
    return dataclasses.replace(
        block, harmonics=harmonics, drift=0 if block.drift is None else block.drift
    )


def _parameter(block: Block, field: dataclasses.Field, default: Callable) -> Parameter:
    value, fallback = getattr(block, field.name), block.default(field)
    fallback = without_overall_scale(fallback)

    def keyed(value: Any) -> Any:
        prior = fallback if value.prior is None else value.prior
        return _wrapped(prior, lambda inner: type(value)(inner, value.by))

    if isinstance(value, Keyed) and field.metadata["role"] in (Role.CONSTANT, Role.SIGNAL):
        # A level or slope is a state, so sharing one takes a block.
        level = Intercept(
            value.prior if value.prior is not None or field.name == "loc" else fallback
        )
        value = (
            PooledBlock(level, by=value.by)
            if isinstance(value, PooledPrior)
            else dataclasses.replace(level, by=value.by)
        )
    match value:
        case Block():
            return explicit(value, default)
        case Parts():
            return Parts(tuple(keyed(p) if isinstance(p, Keyed) else p for p in value.parts))
        case Keyed():
            return keyed(value)
        case None if field.metadata["landscape"] is Landscape.SMOOTH:
            return _wrapped(fallback, default)
    return fallback if value is None else value


def _wrapped(value: Parameter, wrap: Callable[[Any], Any]) -> Parameter:
    """`value` with `wrap` around the prior that it leaves to be learned, if there is one."""
    if isinstance(value, Relative):
        return Relative(_wrapped(value.value, wrap))
    if isinstance(value, OpenLevel):
        return value
    if isinstance(value, Normal) and hasattr(value.scale, "icdf"):
        return type(value)(value.loc, wrap(value.scale))
    return wrap(value) if hasattr(value, "icdf") else value
