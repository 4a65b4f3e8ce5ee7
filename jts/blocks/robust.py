"""Blocks for what real series do: long seasons, peaks, shifts, spikes and calm spells.

The bank's filter takes them at the cost of a Gaussian step, and approximately.
"""

import math
import numbers
from collections.abc import Callable

import equinox as eqx
import jax
import jax.numpy as jnp
from jax.scipy.special import ndtr
from jaxtyping import Array

from jts.blocks.base import Block, Parameter, Role, Timeline, parameter
from jts.blocks.component import Column, Component, Place
from jts.blocks.nonlinear import HeavyNoise, Known
from jts.blocks.priors import LogUniform, Relative
from jts.errors import InputError, require_count
from jts.kernels import mixing, surprises

MOST_SLOTS = 2**15
CALENDAR_SIZES = {"day of month": 31, "day of year": 366}


class Slots(Block):
    """A table of values, of which each step uses one. A step costs the same however many there are.

    `index` is a period in steps, which `size` slots divide evenly (by default, one for each step).
    Or it names an index of the calendar: "day of month", "day of year", "holiday", or "time of
    day", which has slots of its own for weekends. The values are independent with the sd `scale`,
    and change by `drift` each time that they are used. With the chance `peaks`, one is far larger.

    >>> Slots(168) + Slots("day of month", peaks=0.01)
    Slots(168) + Slots('day of month', peaks=0.01)
    """

    index: float | str = eqx.field(static=True)
    scale: Parameter = parameter(Role.SCALE, Relative(LogUniform(0.1, 100.0)))
    drift: Parameter = parameter(Role.SCALE, 0.0)
    peaks: float = eqx.field(static=True, default=0.0)
    size: int | None = eqx.field(static=True, default=None)
    # Multiplies the values by a `Profile`'s column: its name, and what it is measured against.
    times: tuple[str, str] | None = eqx.field(static=True, default=None)
    filtered = True

    def __check_init__(self) -> None:
        if not isinstance(self.index, str) and not (
            isinstance(self.index, numbers.Real) and 2 <= self.index < math.inf
        ):
            raise InputError(
                f"Slots takes a period of 2 steps or more, or a name; not {self.index}."
            )
        if not (isinstance(self.peaks, numbers.Real) and 0 <= self.peaks <= 0.2):
            raise InputError(f"Slots' peaks is a chance from 0 to 0.2, not {self.peaks}.")
        require_count(f"The size of Slots({self.index!r})", self.place.size, MOST_SLOTS)

    @property
    def label(self) -> str:
        if isinstance(self.index, str):
            return "holidays" if self.index == "holiday" else self.index
        return f"season of {round(self.index, 2):g}"

    @property
    def place(self) -> Place:
        usual = (
            CALENDAR_SIZES.get(self.index) if isinstance(self.index, str) else math.ceil(self.index)
        )
        times = self.times and Column(self.times[0], "profile", self.times[1])
        return Place(self.index, self.size or usual, times, self.peaks > 0)  # type: ignore[arg-type]

    def lower(self) -> Component:
        table = jnp.stack([self.scale**2, self.drift**2, self.peaks])
        return Component(places=(self.place,), tables=table[None])

    def unrolled(self, timeline: Timeline) -> Block:
        """A slot's first step takes its value from that step's noise, and later ones its drift."""

        def step(table: Array, now: tuple[Array, Array]) -> tuple[Array, Array]:
            slot, noise = now
            value = jnp.where(
                table[slot, 1], table[slot, 0] + self.drift * noise, self.scale * noise
            )
            used = table.at[slot].set(jnp.stack([value, 1]))
            return jnp.where(slot < 0, table, used), jnp.where(slot < 0, 0, value)

        place, noise = self.place, timeline.noise()
        blank = jnp.zeros((place.size, 2), noise.dtype)
        path = jax.lax.scan(step, blank, (timeline.slots(place), noise))[1]
        return Known(path * (timeline.column(place.times) if place.times else 1), False)


class Shifts(HeavyNoise):
    """As a `loc`: with the chance `rate` at each step, a jump of about five times the usual error.

    >>> from jts.blocks import RandomWalk
    >>> RandomWalk(loc=Shifts())
    RandomWalk(loc=Shifts())
    """

    rate: Parameter = parameter(Role.RATIO, LogUniform(0.0005, 0.02))
    # The filter knows the usual error. Simulations take this for it.
    scale: Parameter = parameter(Role.SCALE, Relative(1.0))
    label = "level shifts"
    noisy = False

    def factors(self, normals: Callable[[], Array]) -> Array:
        return (ndtr(normals()) < self.rate) * surprises.CHANGE_SIZE * mixing.student(4, normals())

    def lower(self) -> Component:
        return Component(shifts=self.rate)


class Spikes(HeavyNoise):
    """Now and then, a value far from the rest that leaves no trace.

    `rate` is a first guess. Each series learns its own, and the usual size and side of its spikes.
    Those that recur count in its forecasts, and a single one does not.
    """

    rate: Parameter = parameter(Role.RATIO, LogUniform(0.003, 0.03))
    scale: Parameter = parameter(Role.SCALE, Relative(1.0))
    label = "spikes"
    noisy = False
    filtered = True

    def factors(self, normals: Callable[[], Array]) -> Array:
        return (ndtr(normals()) < self.rate) * surprises.SPIKE_SIZE * mixing.student(2, normals())

    def lower(self) -> Component:
        return Component(spikes=self.rate)


class Volatility(Block):
    """The overall scale drifts, and about the last `memory` errors tell it.

    This is West and Harrison's variance discounting. Forecasts return to the long-run scale.
    """

    memory: Parameter = parameter(Role.RATIO, LogUniform(10.0, 300.0))
    label = "changing volatility"
    filtered = True

    def lower(self) -> Component:
        return Component(forgetting=1 / jnp.maximum(self.memory, 2))
