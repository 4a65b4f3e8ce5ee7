"""What a model implies without saying so, and the structure that it lowers to."""

import dataclasses
import math

import jax
import jax.numpy as jnp

from jts.blocks import binding, sharing, unrolling
from jts.blocks.base import Block, Sum, everything, terms, with_children
from jts.blocks.component import Component, add
from jts.blocks.linear import Intercept, Maybe, Noise
from jts.blocks.nonlinear import Changepoint, HeavyNoise, Link
from jts.blocks.observations import NegativeBinomial, Observation, Poisson, SelfExciting
from jts.blocks.switching import MOST_REGIMES, Switching, require_summable
from jts.blocks.vectors import Factor, MixedFrequency
from jts.errors import InputError
from jts.kernels import compiling
from jts.kernels.kalman import StateSpace
from jts.kernels.precision import precise
from jts.reporting import listing


def complete(model: Block) -> Block:
    """`model` with the intercepts and the noise that it implies."""
    model = identified(model)
    if not isinstance(model, Observation) and any(
        isinstance(t, SelfExciting) for t in terms(model)
    ):
        model = Poisson(model)
    _require_places(model)
    if not sharing.is_shared(model, but=Factor):
        return _completed(model)
    # Once so that it can be lowered, and again for the defaults of what has been added.
    return sharing.explicit(_completed(sharing.explicit(model)))


def identified(block: Block) -> Block:
    """With the numbers that its factors imply."""
    if not any(isinstance(each, Factor) for each in everything(block)):
        return block
    return with_children(block.identified() if isinstance(block, Factor) else block, identified)


def _require_places(model: Block) -> None:
    """Refuse a block that is not where it has a meaning."""
    require_summable(model)
    blocks, counts = list(everything(model)), type(model) in (Poisson, NegativeBinomial)
    exciting = [t for t in terms(getattr(model, "model", model)) if isinstance(t, SelfExciting)]
    if sum(isinstance(block, SelfExciting) for block in blocks) > counts * len(exciting):
        raise InputError("SelfExciting is a term of the model in Poisson or NegativeBinomial.")
    mixed = sum(isinstance(block, MixedFrequency) for block in blocks)
    chains = [len(block.regimes) for block in blocks if isinstance(block, Switching)]
    if mixed > any(isinstance(term, MixedFrequency) for term in terms(model)):
        raise InputError("MixedFrequency comes once, as a term of a model with Gaussian noise.")
    if mixed and (
        chains
        or binding.survey(model).moving
        or any(isinstance(b, HeavyNoise | Changepoint) for b in blocks)
    ):
        raise InputError("MixedFrequency takes no regimes, heavy tails or parameters that move.")
    if math.prod(chains) > MOST_REGIMES:
        raise InputError(f"A model may have {MOST_REGIMES} combinations of regimes at most.")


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
    block = with_children(block, _inside_completed)
    if isinstance(block, Link | Observation):
        return dataclasses.replace(block, model=_levelled(block.model))
    return block
