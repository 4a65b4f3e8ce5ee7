"""What a model implies without saying so, and the structure that it lowers to."""

import dataclasses
from typing import Any

import jax
import jax.numpy as jnp

from jts.blocks import binding, sharing, unrolling
from jts.blocks.base import Block, Sum, terms
from jts.blocks.component import Component, add
from jts.blocks.linear import Intercept, Maybe, Noise
from jts.blocks.nonlinear import Link
from jts.blocks.observations import Observation
from jts.errors import InputError
from jts.kernels import compiling
from jts.kernels.kalman import StateSpace
from jts.kernels.precision import precise
from jts.reporting import listing


def complete(model: Block) -> Block:
    """`model` with the intercepts and the noise that it implies."""
    if not sharing.is_shared(model):
        return _completed(model)
    # Once so that it can be lowered, and again for the defaults of what has been added.
    return sharing.explicit(_completed(sharing.explicit(model)))


def _completed(model: Block) -> Block:
    model = _inside_completed(model)
    if isinstance(model, Observation):
        return model
    parts = terms(_levelled(model))
    noisy = any(
        (part.block if isinstance(part, Maybe) else part).noisy and part.by is None
        for part in parts
    )
    return Sum(parts if noisy else (*parts, Noise()))


def outline(model: Block, unrolled: bool = True) -> Component:
    """The structure that `model` lowers to at one step, with shapes in the place of values."""

    def lower() -> Component:
        bound = binding.bind(model, lambda *_: 0.5).model
        if not unrolled:
            return bound.lower()
        return add(unrolling.lowered(terms(unrolling.Unrolling(jnp.zeros(1)).block(bound))))

    return jax.eval_shape(lower)


def state_space(model: Block) -> StateSpace:
    """A linear model whose parameters are all numbers, for the kernels in `jts.kalman`.

    Nothing is implied: it has only the noise and the level that it states.
    """
    if sharing.is_shared(model) or not (found := binding.survey(model)).steady:
        raise InputError("This model is shared, or not linear-Gaussian and the same at every step.")
    if found.priors or found.relative or outline(model).level is not None:
        what = listing(found.priors) or "every scale, level and slope"
        raise InputError(f"Give {what} as a number in the data's units.")
    return _state_space(binding.bind(model, lambda *_: 0).model)


@precise
@compiling.jit
def _state_space(model: Block) -> StateSpace:
    return model.lower().state_space()


def _levelled(model: Block) -> Block:
    return model if any(outline(part).has_level for part in terms(model)) else Intercept() + model


def _inside_completed(block: Block) -> Block:
    if isinstance(block, Sum):
        return Sum(tuple(map(_inside_completed, block.parts)))
    changes: dict[str, Any] = {
        field.name: _inside_completed(value)
        for field in dataclasses.fields(block)
        if isinstance(value := getattr(block, field.name), Block)
    }
    if isinstance(block, Link | Observation):
        changes["model"] = _levelled(changes["model"])
    return dataclasses.replace(block, **changes)
