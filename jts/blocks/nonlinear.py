"""Blocks that are linear-Gaussian only once a path, or a time, is given."""

import abc
import dataclasses
from collections.abc import Callable
from typing import Any

import equinox as eqx
import jax
import jax.numpy as jnp
from jax.scipy.special import log_ndtr, ndtr
from jaxtyping import Array, Float

from jts.blocks import component
from jts.blocks.base import (
    Block,
    Landscape,
    Parameter,
    Role,
    Timeline,
    Units,
    parameter,
    require_positive,
    terms,
)
from jts.blocks.component import Component
from jts.blocks.linear import Noise, RandomWalk
from jts.blocks.priors import LogUniform, Relative, Uniform
from jts.errors import InputError
from jts.kernels import mixing

# A level left open under a logarithm lies about this far from the log of the data's size.
LOG_SPREAD = 2.0
# Far out in a prior, the exponential stops here, where its square is still finite in float32.
MOST_EXPONENT = 40.0


class Known(Block):
    """A path that has been drawn, in the place of the block that it was drawn from."""

    value: Any  # None once it is accounted for elsewhere
    has_level: bool = eqx.field(static=True)

    def lower(self) -> Component:
        signal = Component() if self.value is None else component.known(self.value)
        return dataclasses.replace(signal, has_level=self.has_level)


class KnownEffects(Known):
    """That of some columns, whose coefficients are numbers."""

    of: tuple[component.Column, ...] = eqx.field(static=True)
    effects: tuple[Any, ...]


class Nonlinear(Block):
    """A block that says what its path is, given those of its parameters and some noise."""

    has_level = False  # it sets the model's level, so no `Intercept` is implied

    @abc.abstractmethod
    def path(self, timeline: Timeline) -> Float[Array, " steps"]:
        """Any block among its fields has become that block's path."""

    def unrolled(self, timeline: Timeline) -> Block:
        return Known(self.path(timeline), self.has_level)

    def lower(self) -> Component:
        raise InputError(f"{type(self).__name__} is not linear, so it has no state space.")


class Link(Nonlinear):
    """A function of a whole model, which has an `Intercept` unless it carries a level."""

    model: Any
    has_level = True

    def __check_init__(self) -> None:
        if not (isinstance(self.model, Block) or eqx.is_array(self.model)):
            raise InputError(f"{type(self).__name__} takes a block, not {self.model!r}.")


class exp(Link):
    """The exponential of a model, whose numbers are logarithms. It can serve as a scale.

    >>> Noise(scale=exp(RandomWalk()))
    Noise(scale=exp(RandomWalk()))
    """

    label = "exponential"
    positive = True

    def inside(self, units: Units, bound: dict[str, Any]) -> Units:
        return Units.around(jnp.log(units.size), LOG_SPREAD)

    def path(self, timeline: Timeline) -> Array:
        return bounded_exp(self.model)


class tanh(Link):
    """The hyperbolic tangent of a model, which keeps a coefficient between −1 and 1."""

    def inside(self, units: Units, bound: dict[str, Any]) -> Units:
        return Units.around(0.0, 1.0)

    def path(self, timeline: Timeline) -> Array:
        return jnp.tanh(self.model)


def bounded_exp(logs: Array) -> Array:
    return jnp.exp(jnp.clip(logs, -MOST_EXPONENT, MOST_EXPONENT))


def GeometricRandomWalk(
    loc: Parameter = None, scale: Parameter = None, initial: Parameter = None
) -> Block:
    """`exp(RandomWalk(...))`, whose parameters are those of the logarithm."""
    return exp(RandomWalk(loc, scale, initial))


class NonMarkov(Nonlinear):
    """z(t) = function(t, s, z, scale·ε), from z(0) = scale·ε.

    The function is written in JAX. `s` holds all the steps, and `z` is NaN from step t on.
    """

    function: Callable[[Array, Array, Array, Array], Array] = eqx.field(static=True)
    scale: Parameter = parameter(Role.SCALE, Relative(LogUniform(0.1, 100.0)))
    label = "own history"

    def __check_init__(self) -> None:
        if not callable(self.function):
            raise InputError(
                f"NonMarkov takes a function of (t, s, z, noise), not {self.function}."
            )

    def path(self, timeline: Timeline) -> Array:
        steps, noise = timeline.steps, self.scale * timeline.noise()

        def step(z: Array, now: tuple[Array, Array]) -> tuple[Array, None]:
            t, shock = now
            value = jnp.asarray(self.function(t, steps, jnp.where(steps < t, z, jnp.nan), shock))
            if value.shape:
                raise InputError("The function of a NonMarkov block must give one number.")
            return z.at[t].set(value), None

        return jax.lax.scan(step, noise, (steps[1:], noise[1:]))[0]


def record(t: Array, s: Array, z: Array, noise: Array) -> Array:
    """The best result so far, where each attempt is the past's median plus noise."""
    # A record never falls, so the past is already sorted.
    return jnp.maximum(z[t - 1], (z[(t - 1) // 2] + z[t // 2]) / 2 + noise)


class Changepoint(Block):
    """`before` until the step `at`, and `after` from it on. Both run from the first step.

    Levels that they leave open differ from the model's own by about `jump`.

    >>> from jts.blocks import Intercept
    >>> Changepoint(Intercept(), Intercept(), at=28)
    Changepoint(Intercept(), Intercept(), at=28)
    """

    before: Block
    after: Block
    at: Parameter = parameter(Role.TIME, Relative(Uniform(0.0, 1.0)), Landscape.RUGGED)
    jump: Parameter = parameter(Role.SCALE, Relative(LogUniform(1.0, 100.0)))
    label = "changepoint"

    def __check_init__(self) -> None:
        if not (isinstance(self.before, Block) and isinstance(self.after, Block)):
            raise InputError("Changepoint takes two blocks: Changepoint(Intercept(), Intercept()).")
        if isinstance(self.at, Block) or isinstance(self.jump, Block):
            raise InputError("A changepoint's at and jump are numbers or priors, not blocks.")

    @property
    def noisy(self) -> bool:  # type: ignore[override]
        return all(any(term.noisy for term in terms(side)) for side in (self.before, self.after))

    @property
    def positive(self) -> bool:  # type: ignore[override]
        return all(term.positive for term in terms(self.before + self.after))

    def inside(self, units: Units, bound: dict[str, Any]) -> Units:
        return units._replace(level=None, spread=bound["jump"])

    def unrolled(self, timeline: Timeline) -> Block:
        return _Blend(self.before, self.after, timeline.after(self.at))

    def lower(self) -> Component:
        raise InputError("A changepoint has no state space that is the same at every step.")


class _Blend(Block):
    before: Block
    after: Block
    share: Any

    def lower(self) -> Component:
        before, after = self.before.lower(), self.after.lower()
        both = [component.seen(before, 1 - self.share), component.seen(after, self.share)]
        fixed = before.fixes_level or after.fixes_level
        return dataclasses.replace(component.add(both), has_level=fixed)


class HeavyNoise(Block):
    """White noise that is Gaussian given a random factor on its scale at each step."""

    scale: eqx.AbstractVar[Parameter]
    noisy = True

    @abc.abstractmethod
    def factors(self, normals: Callable[[], Array]) -> Array:
        """From as many arrays of standard normals as it calls for."""

    def unrolled(self, timeline: Timeline) -> Block:
        return Noise(self.scale * self.factors(timeline.noise))

    def lower(self) -> Component:
        raise InputError(f"{type(self).__name__} is not Gaussian, so it has no state space.")


class StudentT(HeavyNoise):
    """Noise from Student's t distribution, in the place of `Noise`; or as a `loc`, heavy steps."""

    df: Parameter = parameter(Role.RATIO, LogUniform(2.0, 50.0))
    scale: Parameter = parameter(Role.SCALE, Relative(1.0))
    label = "heavy-tailed noise"
    filtered = True

    def __check_init__(self) -> None:
        require_positive("StudentT's df", self.df, " For such noise, write model + StudentT().")
        if isinstance(self.df, int | float) and self.df < 1:
            raise InputError(f"StudentT's df must be 1 or more, not {self.df}.")

    def factors(self, normals: Callable[[], Array]) -> Array:
        return mixing.student(self.df, normals())

    def lower(self) -> Component:
        return Component(noise=self.scale**2, tail=1 / self.df)


class Stable(HeavyNoise):
    """Symmetric Lévy-stable noise. At a stability of 2 it is normal, of variance 2·scale²."""

    stability: Parameter = parameter(Role.RATIO, Uniform(1.0, 2.0))
    scale: Parameter = parameter(Role.SCALE, Relative(LogUniform(0.0003, 3.0)))
    label = "heavy-tailed noise"

    def __check_init__(self) -> None:
        if isinstance(self.stability, int | float) and not 0.5 <= self.stability <= 2:
            raise InputError(f"stability must lie between 0.5 and 2, not {self.stability}.")

    def factors(self, normals: Callable[[], Array]) -> Array:
        return mixing.stable(self.stability, ndtr(normals()), -log_ndtr(normals()))
