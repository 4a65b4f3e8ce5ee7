"""Series laid out for the bank: each starts at its first value, under each transform."""

import dataclasses
import functools
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from jaxtyping import Bool, Float, Int

from jts.blocks import component
from jts.inference.pooling import VOTERS
from jts.kernels import transforms
from jts.kernels.batching import power_of_two

# With zeros, the square root and the log are taken of y plus this share of its mean.
ZERO_SHIFT = 0.25
# A series of up to this many values cannot tell its own scale, and borrows the panel's.
SHORT = 6
# A short series takes the panel's size of step as firmly as this many observations would tell it.
BORROWED_COUNT = 4
# With nobody to borrow from, a step is expected to be this share of the level.
LONE_STEP = 0.25
# The borrowed step counts as this many of its own.
LENT_STEPS = 3
FAINTEST = 1e-12


class Columns(NamedTuple):
    """Regressors, measured from their values at each series' first. Series may share theirs."""

    values: Float[np.ndarray, "distinct steps r"]
    origins: Float[np.ndarray, "distinct r"]
    scales: Float[np.ndarray, "distinct r"]
    which: Int[np.ndarray, " n"]

    def of(self, rows: Any, steps: Any = slice(None)) -> np.ndarray:
        """In units of their scales."""
        return self.values[self.which[rows], steps] / self.scales[self.which[rows]]

    @property
    def eventful(self) -> Bool[np.ndarray, "n steps"]:
        """Where some column jumps, which may explain a value that stands out."""
        jumps = (abs(np.diff(self.values, axis=1)) > self.scales[:, None] / 2).any(axis=2)
        jumps = np.pad(jumps, [(0, 0), (2, 2)])
        return (jumps[:, :-3] | jumps[:, 1:-2] | jumps[:, 2:-1] | jumps[:, 3:])[self.which]

    def scaled_as(self, old: Any, sources: np.ndarray, kept: np.ndarray) -> "Columns":
        """With the scales that the series `sources` had in `old`, where they are `kept`."""
        scales = np.where(kept[:, None], old.scales[old.which[sources]], self.scales[self.which])
        rows, which = np.unique(np.column_stack([self.which, scales]), axis=0, return_inverse=True)
        own = rows[:, 0].astype(int)
        return Columns(self.values[own], self.origins[own], rows[:, 1:], which)


@dataclasses.dataclass(frozen=True, eq=False)
class Panel:
    """n series whose first value is present. NaN is a gap, and pads each past its length.

    A series' step t falls at `clock[phase + t]`, which counts steps as the local clock does.
    """

    values: Float[np.ndarray, "n steps"]
    lengths: Int[np.ndarray, " n"]
    phases: Int[np.ndarray, " n"]
    clock: Float[np.ndarray, " times"]
    powers: tuple[float, ...]
    knee: float  # as in `Transformed`
    from_first: bool  # values are measured from the first, which then is not scored
    standardised: bool
    shift: float | None = None  # added before a transform; by default, only to series with zeros
    columns: Columns | None = None
    # Values that stand in for properties, by their names.
    given: dict[str, np.ndarray] = dataclasses.field(default_factory=dict)

    def __post_init__(self) -> None:
        vars(self).update(self.given)

    @functools.cached_property
    def observed(self) -> Bool[np.ndarray, "n steps"]:
        return ~np.isnan(self.values)

    @functools.cached_property
    def heeded(self) -> Bool[np.ndarray, "n steps"]:
        """Values that are observed and not heeded move the filter, but are not scored."""
        return self.observed

    @functools.cached_property
    def counts(self) -> Int[np.ndarray, " n"]:
        """How many values the likelihood scores."""
        return self.heeded.sum(axis=1) - self.from_first

    @functools.cached_property
    def ends(self) -> Int[np.ndarray, " n"]:
        """The step after each series' last value."""
        return self.values.shape[1] - np.argmax(self.observed[:, ::-1], axis=1)

    @functools.cached_property
    def patterns(self) -> Int[np.ndarray, " n"]:
        """Equal for series with the same gaps, columns and jumps of the clock, at any length."""
        gappy = np.flatnonzero(self.observed.sum(axis=1) < self.ends)
        gaps = [np.flatnonzero(~self.observed[i, : self.ends[i]]).tobytes() for i in gappy]
        codes = np.zeros(len(self.values), np.int64)
        codes[gappy] = 1 + pd.factorize(np.array(gaps, object))[0]
        if self.columns:
            codes = pd.factorize(codes * len(self.columns.values) + self.columns.which)[0]
        jumps = (np.diff(self.clock) != 1).any()
        return codes * (self.phases.max() + 1) + self.phases * jumps

    @property
    def local_steps(self) -> Int[np.ndarray, "n steps"] | None:
        """Each step as the local clock counts it, if that ever jumps."""
        if (np.diff(self.clock) == 1).all():
            return None
        steps = self.phases[:, None] + np.arange(self.values.shape[1])
        later = np.maximum(steps - len(self.clock) + 1, 0)
        times = self.clock[steps - later] + later - self.clock[self.phases, None]
        return np.maximum(np.floor(times), 0).astype(int)

    @functools.cached_property
    def shifts(self) -> Float[np.ndarray, " n"]:
        if self.shift is not None:
            return np.full(len(self.values), self.shift)
        has_zero = np.nanmin(self.values, axis=1) == 0
        return np.where(has_zero, ZERO_SHIFT * np.nanmean(self.values, axis=1), 0.0)

    @functools.cached_property
    def allowed(self) -> Bool[np.ndarray, "n transforms"]:
        positive = np.fmin.reduce(self.values, axis=1) + self.shifts > 0
        return positive[:, None] | (np.array(self.powers) == 1)

    @functools.cached_property
    def origins(self) -> Float[np.ndarray, "n transforms"]:
        """The value that each transform maps to zero."""
        if self.from_first:
            return np.repeat(self.values[:, :1], len(self.powers), axis=1)
        powers = np.array(self.powers)
        return np.where(powers == 1, 0.0, (powers == 0) - self.shifts[:, None])

    @functools.cached_property
    def references(self) -> Float[np.ndarray, "n transforms"]:
        """The origins, shifted as the transforms take them."""
        return np.where(self.allowed, np.maximum(self.origins + self.shifts[:, None], 0), 1.0)

    @functools.cached_property
    def spreads(self) -> Float[np.ndarray, "n transforms"]:
        """The mean distance of the transformed values from zero; 1 where that is none."""
        spreads = np.nanmean(abs(self._transformed(self.values, slice(None))), axis=2)
        return np.where(spreads > 0, spreads, 1.0)

    @functools.cached_property
    def units(self) -> Float[np.ndarray, "n transforms"]:
        return self.spreads if self.standardised else np.ones(self.allowed.shape)

    @functools.cached_property
    def knees(self) -> Float[np.ndarray, "n transforms"]:
        highest = self.knee * (np.fmax.reduce(self.values, axis=1) + self.shifts) - self.shifts
        return self._transformed(highest[:, None], slice(None))[..., 0]

    @functools.cached_property
    def borrowed_steps(self) -> Float[np.ndarray, "n transforms"]:
        """The step that each short series is expected to take, in its units; zero for the others.

        As a share of the level, it is the upper quartile of the others' typical steps. Its own
        steps, if it has any, join that in a geometric mean.
        """
        short = self.counts + self.from_first <= SHORT
        if not short.any():
            return np.zeros(self.allowed.shape)
        levels = np.nanmean(abs(self.values), axis=1)
        changes = np.diff(self.values, axis=1) if self.from_first else self.values
        counts = np.isfinite(changes).sum(axis=1)
        steps = np.sqrt(np.nansum(changes**2, axis=1) / np.maximum(counts, 1))
        share, usual, lenders = LONE_STEP, 1.0 * (levels == 0), (steps > 0) & ~short
        lenders &= np.cumsum(lenders) <= VOTERS
        if lenders.any():
            share = np.quantile(steps[lenders] / levels[lenders], 0.75)
            # Around zero, a level says nothing about the size of steps.
            usual = np.median(steps[lenders]) * ((levels == 0) | (np.nanmin(self.values) < 0))
        own = np.where(steps > 0, counts / (counts + LENT_STEPS), 0)
        expected = np.maximum(share * levels, usual) ** (1 - own) * steps**own
        slopes = np.exp(self.log_slopes(levels[:, None])[..., 0])
        return np.where(short, expected, 0)[:, None] * slopes

    @functools.cached_property
    def moves(self) -> Float[np.ndarray, "n transforms"]:
        """The mean size of the transformed values' changes, of those that are not zero."""
        changes = abs(np.diff(self._transformed(self.values, slice(None)), axis=2))
        moves = np.nansum(changes, axis=2) / np.maximum(np.sum(changes > 0, axis=2), 1)
        return np.where(moves > 0, moves, self.spreads)

    @property
    def scale_ranges(self) -> tuple[Float[np.ndarray, "n transforms"], np.ndarray]:
        """Bounds that hold the overall scale, with a wide margin."""
        return np.minimum(self.moves, self.spreads) / 1000, self.spreads * 10

    def log_slopes(
        self, values: Float[np.ndarray, "rows m"], rows: Any = slice(None)
    ) -> Float[np.ndarray, "rows transforms m"]:
        """log dz/dy at `values`, where z is transformed and in its units."""
        shifted = values + self.shifts[rows, None]
        shifted = np.where(shifted > 0, shifted, 1.0)
        slopes = np.stack([transforms.log_slope(power, shifted) for power in self.powers], axis=1)
        return slopes - np.log(self.units[rows])[..., None]

    def log_jacobians(
        self, rows: Any, *weights: Float[np.ndarray, "rows steps"]
    ) -> Float[np.ndarray, "weightings rows transforms"]:
        """The sum of the values' `log_slopes` under each of `weights`."""
        totals = self.log_slopes(self.values[rows], rows) @ np.stack(weights, axis=2, dtype=float)
        return np.where(self.allowed[rows], np.moveaxis(totals, 2, 0), -np.inf)

    @property
    def log_jacobian(self) -> Float[np.ndarray, " n"]:
        """Of all the scored values, under the first transform."""
        return self.log_jacobians(slice(None), self.recency(np.inf))[0, :, 0]

    def scored(self, rows: np.ndarray | slice, steps: int) -> Bool[np.ndarray, "rows steps"]:
        """Which of the first `steps` steps count in the likelihood."""
        scored = _fitted(self.heeded[rows], steps)
        scored[:, 0] = not self.from_first
        return scored

    def filtered(self, row: int, steps: int) -> Bool[np.ndarray, " steps"]:
        """Which of them the filter takes in."""
        return _fitted(self.observed[row], steps) & (np.arange(steps) >= self.from_first)

    def recency(self, memory: float, rows: Any = slice(None)) -> Float[np.ndarray, "rows steps"]:
        """Weights of the scored values that fade by 1/memory with each later one, never to 0."""
        scored = self.scored(rows, self.values.shape[1])
        fading = np.maximum((1 - 1 / memory) ** np.arange(scored.shape[1] + 1), FAINTEST)
        return scored * fading[self.counts[rows, None] - np.cumsum(scored, axis=1)]

    def z(self, rows: np.ndarray | slice, steps: int) -> Float[np.ndarray, "rows transforms steps"]:
        """The first `steps` transformed values in their units, with zeros in the gaps."""
        z = self._transformed(self.values[rows, :steps], rows) / self.units[rows, :, None]
        return _fitted(np.where(np.isnan(z), 0.0, z), steps)

    def measured(
        self, values: Float[np.ndarray, "rows m"], rows: Any = slice(None)
    ) -> Float[np.ndarray, "rows transforms m"]:
        """Any values, transformed and in their units, and no lower than a transform allows."""
        floors = np.where(
            self.allowed[rows].all(axis=1) & (min(self.powers) < 1),
            1e-12 * self.references[rows].max(axis=1) - self.shifts[rows],
            -np.inf,
        )
        return (
            self._transformed(np.maximum(values, floors[:, None]), rows) / self.units[rows, :, None]
        )

    def design(self, waves: Sequence[component.Wave], row: int, steps: int) -> np.ndarray:
        """The waves and columns of one series, at its first `steps` steps."""
        clock = self.clock[self.phases[row] :]
        design = component.design(waves, np.resize(clock - clock[0], steps))
        return (
            np.hstack([design, _fitted(self.columns.of(row).T, steps).T])
            if self.columns
            else design
        )

    def design_at(
        self, waves: Sequence[component.Wave], steps: Int[np.ndarray, " n"]
    ) -> np.ndarray:
        """Those of each series, at one step of its own."""
        design = component.design(waves, self.clock[self.phases + steps] - self.clock[self.phases])
        return np.hstack([design, self.columns.of(slice(None), steps)]) if self.columns else design

    def take(self, rows: np.ndarray) -> "Panel":
        """Those series. The short ones among them still borrow from all."""
        short = (self.counts[rows] + self.from_first <= SHORT).any()
        return dataclasses.replace(
            self,
            values=self.values[rows],
            lengths=self.lengths[rows],
            phases=self.phases[rows],
            columns=self.columns and self.columns._replace(which=self.columns.which[rows]),
            given={"borrowed_steps": self.borrowed_steps[rows]} if short else {},
        )

    def latest(self, rows: np.ndarray, steps: int) -> "Panel":
        """The series `rows`, each from its first value in the `steps` steps up to its last."""
        early = np.arange(self.values.shape[1]) < self.ends[rows, None] - steps
        starts = np.argmax(self.observed[rows] & ~early, axis=1)
        places = np.minimum(starts[:, None] + np.arange(steps), self.values.shape[1] - 1)
        lengths = self.ends[rows] - starts
        values = np.where(
            np.arange(steps) < lengths[:, None], self.values[rows[:, None], places], np.nan
        )
        if columns := self.columns:
            distinct, firsts, which = np.unique(
                np.column_stack([columns.which[rows], starts]), True, True, axis=0
            )
            own = columns.values[distinct[:, :1], places[firsts]]
            columns = Columns(own - own[:, :1], own[:, 0], columns.scales[distinct[:, 0]], which)
        changes = {"lengths": lengths, "phases": self.phases[rows] + starts, "columns": columns}
        heeded = (self.heeded[rows[:, None], places] | (np.arange(steps) == 0)) & ~np.isnan(values)
        return dataclasses.replace(self, values=values, given={"heeded": heeded}, **changes)

    def padded_steps(self, stride: int) -> int:
        return max(power_of_two(self.values.shape[1]), 4 * stride)

    def _transformed(self, values: np.ndarray, rows: np.ndarray | slice) -> np.ndarray:
        changes = values[:, None, :] - self.origins[rows, :, None]
        changes = np.where(self.allowed[rows, :, None], changes, 0.0)
        references = self.references[rows, :, None]
        shifted = np.where(
            self.allowed[rows, :, None], (values + self.shifts[rows, None])[:, None], 1.0
        )
        parts = [
            transforms.forward(power, shifted[:, i], changes[:, i], references[:, i])
            for i, power in enumerate(self.powers)
        ]
        return np.stack(parts, axis=1)


def _fitted(array: np.ndarray, steps: int) -> np.ndarray:
    """A copy whose last axis is cut, or padded with zeros, to `steps`."""
    fitted = np.zeros((*array.shape[:-1], steps), array.dtype)
    fitted[..., : array.shape[-1]] = array[..., :steps]
    return fitted
