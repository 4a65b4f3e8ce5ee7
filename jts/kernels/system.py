"""A linear state space with a lane for each candidate, and the Gaussian algebra of one step.

Lanes are on the last axis of every array, where they vectorise. The state has p dynamic states, q
coefficients of a design, and tables of slots. A slot has a mean and a variance but no covariance
with anything else, so a step costs the same however large the tables are.
"""

from typing import NamedTuple, cast

import equinox as eqx
import jax
import jax.numpy as jnp
from jaxtyping import Array, Float

from jts.kernels.compiling import lanewise, stored, summed
from jts.kernels.families import Family, Normal


class Transition(eqx.Module):
    """A matrix as its diagonal, and the few columns that have other entries."""

    diagonal: Float[Array, "p lanes"]
    columns: tuple[Float[Array, "p lanes"], ...]  # with zeros on the diagonal
    sources: tuple[int, ...] = eqx.field(static=True)

    @staticmethod
    def of(matrix: Float[Array, "p p lanes"], sources: tuple[int, ...]) -> "Transition":
        eye = jnp.eye(len(matrix), dtype=matrix.dtype)[..., None]
        columns = tuple(matrix[:, j] * (1 - eye[j]) for j in sources)
        return Transition(jnp.sum(matrix * eye, axis=1), columns, sources)

    def __call__(self, states: Array, axis: int = 0) -> Array:
        """The product along one axis of an array whose last axis is the lanes."""
        others = [other for other in range(states.ndim - 1) if other != axis]
        result = jax.lax.expand_dims(self.diagonal, others) * states
        for source, column in zip(self.sources, self.columns, strict=True):
            entry = jax.lax.slice_in_dim(states, source, source + 1, axis=axis)
            result += jax.lax.expand_dims(column, others) * entry
        return result


class Table(NamedTuple):
    """The prior of a table's slots."""

    variance: Float[Array, " lanes"]
    drift: Float[Array, " lanes"]  # added to a slot's variance each time that it is used
    peaks: Float[Array, " lanes"]  # the chance that a slot's first value shows a lasting change


class Jumps(NamedTuple):
    """Now and then, one of the dynamic states jumps, or a value is a spike."""

    rate: Float[Array, " lanes"]
    shares: Float[Array, "p lanes"]  # the probability that a jump is in each state
    diagonal: Float[Array, "p p lanes"]  # of those shares
    choice: Float[Array, "p p lanes"]  # the covariance of which state it is in
    spike_rate: Float[Array, " lanes"]

    @staticmethod
    def of(rates: Float[Array, "p lanes"], spike_rate: Float[Array, " lanes"]) -> "Jumps":
        shares = rates / (rates.sum(axis=0) + 1e-30)
        diagonal = diagonal_matrix(shares)
        choice = diagonal - shares[:, None] * shares
        return Jumps(rates.sum(axis=0), shares, diagonal, choice, spike_rate)


class System(NamedTuple):
    """x(t+1) = transition·x(t) + noise, and the signal is loading·x + design·β + slots.

    Variances are in units of the squared overall scale.
    """

    transition: Transition
    disturbance: Float[Array, "p p lanes"]
    loading: Float[Array, "p lanes"]
    drift: Float[Array, "q q lanes"]  # of the coefficients
    tables: tuple[Table, ...]
    jumps: Jumps | None
    family: Family

    def signal(self, states: Array, coefficients: Array, design: Array) -> Array:
        return summed(states * self.loading, axis=-2) + summed(coefficients * design, axis=-2)


class Moments(NamedTuple):
    """The Gaussian over the dynamic states and the coefficients."""

    states: Float[Array, "p lanes"]
    coefficients: Float[Array, "q lanes"]
    state_covariance: Float[Array, "p p lanes"]
    cross_covariance: Float[Array, "p q lanes"]
    coefficient_covariance: Float[Array, "q q lanes"]


class Gain(NamedTuple):
    """The covariance of the states, and of the coefficients, with one number."""

    states: Float[Array, "p lanes"]
    coefficients: Float[Array, "q lanes"]


def diagonal_matrix(entries: Float[Array, "d lanes"]) -> Float[Array, "d d lanes"]:
    return jnp.eye(len(entries), dtype=entries.dtype)[..., None] * entries


def predicted(
    system: System, moments: Moments, design: Float[Array, "q lanes"]
) -> tuple[Array, Array, Gain]:
    """The mean and the variance of the signal without its slots, and its gain."""
    loading = system.loading[:, None]
    gain = Gain(
        summed(moments.state_covariance * loading, axis=0)
        + summed(moments.cross_covariance * design, axis=1),
        summed(moments.cross_covariance * loading, axis=0)
        + summed(moments.coefficient_covariance * design[:, None], axis=0),
    )
    mean = system.signal(moments.states, moments.coefficients, design)
    return mean, jnp.maximum(system.signal(*gain, design), 0), gain


def conditioned(moments: Moments, gain: Gain, score: Array, information: Array) -> Moments:
    """Given one number, with this slope and curvature of its log likelihood."""
    (states, coefficients), (score, information) = stored(gain), stored((score, information))
    first, second = stored((states * information, coefficients * information))
    return Moments(
        moments.states + states * score,
        moments.coefficients + coefficients * score,
        moments.state_covariance - states[:, None] * first,
        moments.cross_covariance - states[:, None] * second,
        moments.coefficient_covariance - coefficients[:, None] * second,
    )


def advanced(
    system: System, moments: Moments, gain: Gain, score: Array, information: Array
) -> Moments:
    """`conditioned`, and then moved on a step.

    Moving comes first, or XLA would work the update out again for each entry that it moves.
    """
    move = system.transition
    moved = Moments(
        move(moments.states),
        moments.coefficients,
        move(move(moments.state_covariance), 1) + system.disturbance,
        move(moments.cross_covariance),
        moments.coefficient_covariance + system.drift,
    )
    return conditioned(moved, gain._replace(states=move(gain.states)), score, information)


@lanewise
def anchored(system: System, moments: Moments, level: int, design: Array, value: Array) -> Moments:
    """Given a first value, under a flat prior on the state `level`: the exact diffuse start."""
    mean, variance, gain = predicted(system, moments, design)
    noise = cast(Normal, system.family).noise
    unit = jnp.eye(len(moments.states), dtype=mean.dtype)[level][:, None]
    spread = unit[:, None] * (unit * (variance + noise) - gain.states)
    return moments._replace(
        states=moments.states + unit * (value - mean),
        state_covariance=moments.state_covariance + spread - gain.states[:, None] * unit,
        cross_covariance=moments.cross_covariance - unit[:, None] * gain.coefficients,
    )
