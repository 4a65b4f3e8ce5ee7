"""Candidates: points of a model's prior, lowered to the tables that the strided filter reads."""

import dataclasses
import functools
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Float

from jts.blocks import binding, completion, component, sharing
from jts.blocks.base import Block, Units, terms
from jts.blocks.observations import Observation
from jts.blocks.priors import LogUniform, quantiles
from jts.blocks.transformed import Transformed
from jts.errors import InputError
from jts.kernels import compiling, kalman, strided
from jts.kernels.batching import batches, concatenate, take
from jts.kernels.transforms import POWERS

OVERALL_SCALE = "overall scale"
MAX_STATES = 512
LOWERED_AT_ONCE = 64
# Above this many states, longer strides pay for their larger Cholesky factors.
SMALL_STATE = 48


class Candidates(NamedTuple):
    """Each leaf has a leading axis of candidates."""

    lifted: strided.Lifted
    initial: kalman.Gaussian
    step_variance: Float[np.ndarray, " k"]  # of the second value, given the first if that is open


@dataclasses.dataclass(frozen=True, eq=False)
class Space:
    """The models that a sentence of the grammar allows, with its prior as the unit cube."""

    model: Block  # completed, and without its `Transformed`
    transforms: tuple[str, ...]
    knee: float
    priors: dict[str, object]
    survey: binding.Survey
    waves: tuple[component.Wave, ...]
    states: int
    columns: int  # the last states, which are the coefficients of regressors
    open_level: bool
    shared: bool

    @staticmethod
    def of(model: Block) -> "Space":
        outer = model if isinstance(model, Transformed) else Transformed(model, ("none",))
        model = completion.complete(outer.model)
        counts, shared = isinstance(model, Observation), sharing.is_shared(model)
        if counts and outer.transforms != ("none",):
            raise InputError(f"{type(model).__name__} takes the data as they are, untransformed.")
        survey = binding.survey(model)
        shape = completion.outline(model.model if isinstance(model, Observation) else model)
        priors = dict(survey.priors)
        # Noise whose scale is a path leaves an overall scale nothing to tell.
        pinned = any(isinstance(getattr(p, "scale", 0), Block) for p in terms(model) if p.noisy)
        if survey.relative and not (survey.scale_free or pinned or shared):
            priors[OVERALL_SCALE] = None
        states = len(shape.loading) + len(shape.amplitude)
        if states > MAX_STATES:
            raise InputError(f"The model has {states} states, and the limit is {MAX_STATES}.")
        open_level = shape.level is not None and not (counts or shared)
        return Space(
            model,
            outer.transforms,
            outer.knee,
            priors,
            survey,
            shape.waves,
            states,
            len(shape.amplitude) - len(shape.waves),
            open_level,
            shared,
        )

    @property
    def powers(self) -> tuple[float, ...]:
        return tuple(POWERS[name] for name in self.transforms)

    @property
    def scale_free(self) -> bool:
        return self.survey.scale_free

    def scaled(self, low: float, high: float) -> "Space":
        """Give an overall scale that cannot be integrated out a prior between these."""
        if OVERALL_SCALE not in self.priors:
            return self
        return dataclasses.replace(
            self, priors={**self.priors, OVERALL_SCALE: LogUniform(low, high)}
        )

    @property
    def stride(self) -> int:
        return 32 if self.states <= SMALL_STATE else 64

    def parameters(self, points: Float[np.ndarray, "k dimensions"]) -> dict[str, np.ndarray]:
        """The value of each free parameter at each point of the unit cube."""
        return {
            name: quantiles(prior, column)
            for (name, prior), column in zip(self.priors.items(), points.T, strict=True)
        }

    def bound(self, points: Float[np.ndarray, "k dimensions"]) -> Block:
        """The model with an array of k values in the place of each parameter."""
        values = self.parameters(points)
        units = Units(values.get(OVERALL_SCALE, 1.0))
        model = binding.bind(self.model, lambda name, _: values[name], units).model
        return jax.tree.map(lambda leaf: np.broadcast_to(leaf, len(points)), model)

    def candidates(self, points: Float[np.ndarray, "k dimensions"]) -> Candidates:
        model = self.bound(points)
        parts = [
            take(jax.device_get(_lower(take(model, batch), self.stride)), slice(real))
            for batch, real in batches(np.arange(len(points)), LOWERED_AT_ONCE)
        ]
        return concatenate(parts)


@functools.partial(compiling.jit, effort=compiling.HASTY, static_argnames="stride")
def _lower(models: Block, stride: int) -> Candidates:
    def lower(model: Block) -> Candidates:
        signal = model.lower()
        initial, lifted = signal.initial, strided.lift(signal.dynamics, stride)
        waves = component.design(signal.waves, np.arange(2.0))
        first, second = np.pad(waves, [(0, 0), (0, len(signal.amplitude) - len(signal.waves))])
        if signal.level is not None:
            # Series are measured from their first value, where every phase and column is zero.
            loading = jnp.concatenate([signal.loading, first])
            level = jnp.eye(len(loading))[signal.level]
            initial = kalman.anchor(initial, level, loading, signal.noise)
        loading = jnp.concatenate([lifted.loadings[1], second])
        shocks = lifted.covariance[1, 1] + second**2 @ signal.drift
        return Candidates(lifted, initial, loading @ initial.covariance @ loading + shocks)

    return jax.vmap(lower)(models)
