"""From a model as written to one with a number for every parameter."""

import dataclasses
import numbers
from collections.abc import Callable
from typing import Any

import jax
import numpy as np

from jts.blocks.base import Block, Parameter, Role, Sum, terms
from jts.blocks.component import Component
from jts.blocks.linear import Intercept, Maybe, Noise, Zero
from jts.blocks.priors import Normal, Relative
from jts.errors import InputError
from jts.kernels.kalman import StateSpace
from jts.kernels.precision import precise
from jts.reporting import listing

# Gives the values of one parameter, from its name and its prior.
Sampler = Callable[[str, Any], Any]


@dataclasses.dataclass(frozen=True)
class Survey:
    """What a model leaves to be learned."""

    priors: dict[str, Any]  # by the parameter's name, in the order of binding
    relative: bool  # some value is in units of the overall scale
    absolute: bool  # some value is in the data's units
    centred: bool  # every level and slope has a prior mean of zero

    @property
    def scale_free(self) -> bool:
        """Whether the overall scale can be integrated out in closed form."""
        return self.centred and not self.absolute


def survey(model: Block) -> Survey:
    """List the free parameters of `model`, and the units that it uses."""
    priors: dict[str, Any] = {}

    def note(name: str, prior: Any) -> float:
        priors[name] = prior
        return 0.5

    binder = _Binder(note, 1.0)
    binder.block(model, "")
    return Survey(priors, binder.relative, binder.absolute, binder.centred)


def bind(model: Block, sample: Sampler, overall_scale: Any = 1.0) -> Block:
    """`model` with its free parameters taken from `sample`, all in the data's units."""
    return _Binder(sample, overall_scale).block(model, "")


def state_space(model: Block) -> StateSpace:
    """A model whose parameters are all numbers, for the kernels in `jts.kalman`.

    Nothing is implied: it has only the noise and the level that it states.
    """
    found = survey(model)
    if found.priors or found.relative:
        what = listing(found.priors) or "every scale, level and slope"
        raise InputError(f"Give {what} as a number in the data's units.")
    return precise(lambda bound: _lower(bound).state_space())(bind(model, lambda name, prior: 0))


def outline(model: Block) -> Component:
    """The structure that `model` lowers to, with shapes in the place of values."""
    return _lower.eval_shape(bind(model, lambda name, prior: 0.5))


@jax.jit
def _lower(model: Block) -> Component:
    return model.lower()


def complete(model: Block) -> Block:
    """`model` with the intercept and the noise that it implies."""
    parts = terms(model)
    if not outline(Sum(parts)).has_level:
        parts = (Intercept(), *parts)
    if not any(isinstance(p.block if isinstance(p, Maybe) else p, Noise) for p in parts):
        parts = (*parts, Noise())
    return Sum(parts)


@dataclasses.dataclass
class _Binder:
    sample: Sampler
    overall_scale: Any
    relative: bool = False
    absolute: bool = False
    centred: bool = True

    def block(self, block: Block, path: str) -> Block:
        if isinstance(block, Sum):
            names = [type(p.block if isinstance(p, Maybe) else p).__name__ for p in block.parts]
            paths = [
                f"{path}{name}{names[:i].count(name) + 1 if names.count(name) > 1 else ''}."
                for i, name in enumerate(names)
            ]
            return Sum(tuple(map(self.term, block.parts, paths)))
        return self.term(block, f"{path}{type(block).__name__}.")

    def term(self, block: Block, path: str) -> Block:
        changes = {}
        for field in dataclasses.fields(block):
            value = getattr(block, field.name)
            if "role" in field.metadata:
                value = field.metadata["default"] if value is None else value
                changes[field.name] = self.parameter(
                    value, field.metadata["role"], path + field.name
                )
            elif isinstance(value, Block):
                changes[field.name] = (self.block if isinstance(value, Sum) else self.term)(
                    value, path
                )
        return dataclasses.replace(block, **changes)

    def parameter(self, value: Parameter, role: Role, name: str) -> Parameter:
        if role is Role.SIGNAL:
            if isinstance(value, Block):
                return self.block(value, f"{name}.")
            return (
                Zero() if _is_zero(value) else Intercept(self.parameter(value, Role.CONSTANT, name))
            )
        if role is Role.RATIO:
            return self.number(value, name)
        unit = 1.0
        if isinstance(value, Relative):
            value, unit, self.relative = value.value, self.overall_scale, True
        elif not _is_zero(value):
            self.absolute = True
        if role is Role.SCALE:
            return self.number(value, name) * unit
        # NumPyro's Normal is integrated out like ours.
        gaussian = isinstance(value, Normal) or type(value).__name__ == "Normal"
        loc, scale = (value.loc, value.scale) if gaussian else (value, 0.0)
        self.centred &= _is_zero(loc)
        kind = type(value) if isinstance(value, Normal) else Normal
        return kind(self.number(loc, name) * unit, self.number(scale, f"{name}.scale") * unit)

    def number(self, value: Parameter, name: str) -> Any:
        if isinstance(value, Block):
            raise InputError(
                f"{name} is a block, so the model is not linear-Gaussian and cannot be fitted."
                " Give it a number or a prior; only `loc` may be a block."
            )
        if isinstance(value, Relative):
            raise InputError(f"In {name}, put Relative around the whole prior.")
        return np.asarray(self.sample(name, value) if hasattr(value, "icdf") else value, float)


def _is_zero(value: Parameter) -> bool:
    return isinstance(value, numbers.Real) and value == 0
