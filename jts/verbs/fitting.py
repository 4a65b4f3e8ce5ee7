"""From series, a model and a method, to the engine that serves them."""

import dataclasses
import math
from typing import Any, NamedTuple

import jax
import numpy as np
from jaxtyping import PRNGKeyArray

from jts.blocks.base import Block
from jts.blocks.observations import Observation
from jts.inference import methods
from jts.inference.density import Density
from jts.inference.methods import Method
from jts.inference.settings import Bank, Conjugate
from jts.inference.shared.groups import Groups
from jts.kernels.precision import checked_key, eagerly
from jts.series.timeseries import TimeSeries
from jts.verbs.engines import counted
from jts.verbs.engines.banked import Banked
from jts.verbs.engines.base import Engine, Placement
from jts.verbs.engines.counted import Counted
from jts.verbs.engines.mixed import Mixed
from jts.verbs.engines.sampled import Sampled
from jts.verbs.engines.seasonal import Adjusted, Seasons
from jts.verbs.engines.shared import Joined, Swept
from jts.verbs.status import INFERRED, Status, assess


class Outcome(NamedTuple):
    status: np.ndarray
    floors: np.ndarray  # zero where forecasts are kept from going negative, else −inf
    constants: np.ndarray  # the forecast of each series that needs no model; NaN for the others
    whole: np.ndarray  # whether each series' draws are whole numbers
    engine: Engine | None


@dataclasses.dataclass(frozen=True)
class How:
    model: Block
    method: Method
    allow_negative: bool
    key: PRNGKeyArray
    seasons: tuple[float, ...] | None = None  # those of the automatic model; None for any other

    @staticmethod
    def of(model: Block, method: Any, allow_negative: bool, key: PRNGKeyArray | None) -> "How":
        with eagerly():
            settings = methods.chosen(method, Density.of(model))
        return How(
            model, settings, allow_negative, checked_key(jax.random.key(0) if key is None else key)
        )

    @property
    def density(self) -> Density:
        with eagerly():
            return Density.of(self.model)

    def fit(self, series: TimeSeries, pools: np.ndarray | int = 0) -> Outcome:
        """Fit each series with a prior learned from its pool. A negative pool is left out."""
        values = series.rows.values
        pools = np.broadcast_to(pools, len(values))
        status = assess(values, self.density.space)
        wanted = np.isin(status, INFERRED) & (pools >= 0)
        with eagerly():
            infer = self._given if self.seasons is None else self._automatic
            engine = infer(series, wanted, pools) if wanted.any() else None
        return self.outcome(values, status, engine)

    def outcome(self, values: np.ndarray, status: np.ndarray, engine: Engine | None) -> Outcome:
        if engine:
            report = engine.report
            status[engine.rows[~report["sound"]]] = Status.UNCONVERGED
            status[engine.rows[report["failed"]]] = Status.FAILED
        lowest = np.fmin.reduce(values, axis=1)
        floors = np.where((lowest >= 0) & (not self.allow_negative), 0.0, -np.inf)
        constants = np.where(status == Status.CONSTANT, lowest, np.nan)
        return Outcome(status, floors, constants, self._whole(values), engine)

    def _whole(self, values: np.ndarray) -> np.ndarray:
        if self.seasons is None or self.allow_negative:
            return np.full(len(values), isinstance(self.model, Observation))
        return counted.are_whole(values)

    def _automatic(self, series: TimeSeries, wanted: np.ndarray, pools: np.ndarray) -> Engine:
        assert isinstance(self.method, Bank) and self.seasons is not None
        values, space = series.rows.values, self.density.space
        small = wanted & self._whole(values)
        small[small] = counted.are_small(values[small])
        usable = wanted & (np.fmin.reduce(values, axis=1) >= 0) & (not self.allow_negative)
        seasons = Seasons.learn(series, self.seasons, usable, small, self.method.pooling < math.inf)
        engines: list[Engine] = []
        if small.any():
            placement = Placement.of(series, np.flatnonzero(small), space, from_first=False)
            engines.append(Counted.fit(placement, seasons, self.method, pools))
        if len(borrowers := np.flatnonzero(wanted & ~small & seasons.taken)):
            adjusted = values.copy()
            adjusted[borrowers] /= seasons.at(borrowers, 0, values.shape[1])
            inner = self._given(series.with_values(adjusted), wanted & ~small, pools)
            engines.append(Adjusted(inner, seasons, series.rows.lengths))
        elif (wanted & ~small).any():
            engines.append(self._given(series, wanted & ~small, pools))
        return Mixed.of(len(values), *engines) if len(engines) > 1 else engines[0]

    def _given(self, series: TimeSeries, wanted: np.ndarray, pools: np.ndarray) -> Engine:
        density, method = self.density, self.method
        methods.require_suited(density, method, series.values.shape[1])
        placement = Placement.of(series, np.flatnonzero(wanted), space := density.space)
        if space.shared:
            groups = Groups(series.labels.frame(placement.rows).set_axis(range(wanted.sum())))
            if isinstance(method, Conjugate):
                return Swept.fit(self.model, placement, groups, method)
            return Joined.joined(self.model, placement, groups, method, self.key)
        if not (isinstance(method, Bank) and methods.has_one_bank(density)):
            return Sampled.fit(self.model, placement, method, self.key)
        first = Banked.fit(self.model, placement, space, method, pools)
        again = first.rows[~first.report["sound"]]
        if not 0 < len(again) < len(first.rows):
            return first
        # Series unlike the rest get a bank that is refined for them.
        second = Banked.fit(self.model, Placement.of(series, again, space), space, method, pools)
        return Mixed.of(len(wanted), first, second)
