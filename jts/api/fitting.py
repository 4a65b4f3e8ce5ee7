"""From series, a model and a method, to the engine that serves them."""

import dataclasses
import math
from typing import Any, NamedTuple, TypeVar

import numpy as np
from jaxtyping import PRNGKeyArray

from jts.api.engines import counted
from jts.api.engines.banked import Banked
from jts.api.engines.banking import Banking
from jts.api.engines.base import Engine, Sentence
from jts.api.engines.counted import Counted
from jts.api.engines.mixed import Mixed
from jts.api.engines.placement import Placement
from jts.api.engines.sampled import Sampled
from jts.api.engines.seasonal import Adjusted, Seasons
from jts.api.engines.shared import Joined, Swept, require_one_scale
from jts.api.inputs import Lookup
from jts.api.status import INFERRED, LARGEST, Status, assess
from jts.blocks.automatic import automatic, pace
from jts.blocks.base import Block
from jts.blocks.observations import Observation
from jts.data.timeseries import TimeSeries
from jts.errors import InputError
from jts.inference import methods
from jts.inference.methods import Method
from jts.inference.settings import Bank, Conjugate
from jts.inference.shared.groups import Groups
from jts.kernels import devices
from jts.kernels.precision import eagerly, key_or_default

E = TypeVar("E", bound=Engine)


def automatic_bank(periods: tuple[float, ...] = ()) -> Bank:
    """Real series are not drawn from the automatic model, so it weighs their evidence with caution.

    Short steps tell less apiece, so more of them count, and each for less.
    """
    trust, foresight, memory = {
        "monthly": (200.0, 0.5, 25.0),
        "daily": (60.0, 0.5, 150.0),
        "hourly": (28.0, 0.65, 10.0 * min(periods, default=0)),
    }[pace(periods)]
    return Bank(pooling=40.0, trust=trust, foresight=foresight, memory=memory)


def require_digits(series: TimeSeries) -> None:
    """In single precision, a forecast would otherwise be rounded to a point."""
    if devices.is_double():
        return
    values = np.where(abs(series.values) < LARGEST, series.values, np.nan)
    lowest, highest = np.fmin.reduce(values, axis=1), np.fmax.reduce(values, axis=1)
    sizes = np.maximum(-lowest, highest)
    unfit = (lowest < highest) & ((highest - lowest < 1e-4 * sizes) | (sizes < 1e-15))
    if len(rows := np.flatnonzero(unfit | (sizes > 1e15))):
        raise InputError(
            f"{series.labels.describe(rows[0])} needs float64: its values are too close together,"
            " too large or too small for float32."
        )


class Routes(NamedTuple):
    """Where each series goes."""

    status: np.ndarray  # as far as it shows before inference
    wanted: np.ndarray  # it is to be inferred
    whole: np.ndarray
    small: np.ndarray  # by the model of small counts


class Outcome(NamedTuple):
    status: np.ndarray
    floors: np.ndarray  # zero where forecasts are kept from going negative, else −inf
    constants: np.ndarray  # the forecast of each series that needs no model; NaN for the others
    whole: np.ndarray  # whether each series' draws are whole numbers
    engine: Engine | None

    def predictions(self, steps: int) -> np.ndarray:
        """One step ahead, for each series that was fitted or is constant."""
        constants = np.where(self.status == Status.ENDED, np.nan, self.constants)
        values = np.repeat(constants[:, None], steps, axis=1)
        if self.engine:
            with eagerly():
                self.engine.predict(values)
        values[self.status == Status.FAILED] = np.nan
        return np.maximum(values, self.floors[:, None])


@dataclasses.dataclass(frozen=True)
class How:
    model: Block
    method: Method
    allow_negative: bool
    key: PRNGKeyArray
    seasons: tuple[float, ...] | None = None  # those of the automatic model; None for any other

    @staticmethod
    def of(model: Block, method: Any, allow_negative: bool, key: PRNGKeyArray | None) -> "How":
        settings = methods.chosen(method, Sentence(model).density)
        return How(model, settings, allow_negative, key_or_default(key))

    def with_seasons(self, periods: tuple[float, ...]) -> "How":
        """With the automatic model for these."""
        model = automatic(periods, transforms=not self.allow_negative)
        usual = self.method == automatic_bank(self.seasons or ())
        method = automatic_bank(periods) if usual else self.method
        return dataclasses.replace(self, model=model, method=method, seasons=periods)

    @property
    def shared(self) -> bool:
        return Sentence(self.model).density.space.shared

    def fit(
        self,
        series: TimeSeries,
        pools: np.ndarray | int = 0,
        lookup: Lookup | None = None,
        earlier: Engine | None = None,
    ) -> Outcome:
        """Fit each series with a prior learned from its pool. A negative pool is left out.

        What an `earlier` engine knows is used where it still holds.
        """
        pools = np.broadcast_to(pools, len(series.names))
        series = lookup.usable(series, pools >= 0) if lookup else series
        sentence = Sentence(self.model, lookup.inputs.terms if lookup else ())
        values, job = series.rows.values, _Job(self, sentence, pools, lookup, earlier)
        status, wanted, whole, small = self.routes(values, pools, sentence)
        with eagerly():
            if not wanted.any():
                engine = None
            elif self.seasons is None:
                engine = job.given(series, wanted)
            else:
                engine = job.automatic(series, wanted, small)
        return self.outcome(values, status, whole, engine)

    def routes(self, values: np.ndarray, pools: Any, sentence: Sentence) -> Routes:
        status, whole = assess(values, sentence.density.space), self.are_whole(values)
        wanted = np.isin(status, INFERRED) & (pools >= 0)
        plain = self.seasons is not None and not sentence.terms
        small = counted.are_small(values, wanted & whole & plain, wanted, self.seasons or ())
        return Routes(status, wanted, whole, small)

    def outcome(
        self, values: np.ndarray, status: np.ndarray, whole: np.ndarray, engine: Engine | None
    ) -> Outcome:
        if engine:
            report = engine.report
            status[engine.rows[~report["sound"]]] = Status.UNCONVERGED
            status[engine.rows[report["failed"]]] = Status.FAILED
        lowest = np.fmin.reduce(values, axis=1)
        floors = np.where((lowest >= 0) & (not self.allow_negative), 0.0, -np.inf)
        constants = np.where(status == Status.CONSTANT, lowest, np.nan)
        return Outcome(status, floors, constants, whole, engine)

    def are_whole(self, values: np.ndarray) -> np.ndarray:
        if self.seasons is None or self.allow_negative:
            return np.full(len(values), isinstance(self.model, Observation))
        return counted.are_whole(values)


@dataclasses.dataclass(frozen=True)
class _Job:
    how: How
    sentence: Sentence
    pools: np.ndarray
    lookup: Lookup | None
    earlier: Engine | None

    def automatic(self, series: TimeSeries, wanted: np.ndarray, small: np.ndarray) -> Engine:
        settings, periods, values = self.how.method, self.how.seasons or (), series.rows.values
        assert isinstance(settings, Bank)
        usable = wanted & (np.fmin.reduce(values, axis=1) >= 0) & (not self.how.allow_negative)
        holder = self._earlier(Counted) or self._earlier(Adjusted)
        seasons = holder.seasons if holder else None
        if seasons is None or not seasons.serve(series, small):
            seasons = Seasons.learn(series, periods, usable, small, settings.pooling < math.inf)
        engines: list[Engine] = []
        if small.any():
            space = self.sentence.density.space
            placement = Placement.of(series, np.flatnonzero(small), space, from_first=False)
            engines.append(
                Counted.updated(placement, seasons, settings, self.pools, self._earlier(Counted))
            )
        if len(borrowers := np.flatnonzero(wanted & ~small & seasons.taken)):
            adjusted = values.copy()
            adjusted[borrowers] /= seasons.at(borrowers, 0, values.shape[1])
            inner = self.given(series.with_values(adjusted), wanted & ~small)
            engines.append(Adjusted(inner, seasons, series.rows.lengths))
        elif (wanted & ~small).any():
            engines.append(self.given(series, wanted & ~small))
        return Mixed.of(len(values), *engines) if len(engines) > 1 else engines[0]

    def given(self, series: TimeSeries, wanted: np.ndarray) -> Engine:
        model, method, key = self.how.model, self.how.method, self.how.key
        density = self.sentence.density
        banked = isinstance(method, Bank) and methods.has_one_bank(density)
        if self.lookup and not banked:
            raise InputError(
                "Regressors and holidays need the bank, and so the automatic model or one that is"
                " linear-Gaussian, the same at every step, and not shared. See jts.numpyro_model."
            )
        methods.require_suited(density, method, series.values.shape[1])

        def placed(rows: np.ndarray) -> Placement:
            return Placement.of(series, rows, density.space, lookup=self.lookup)

        placement = placed(np.flatnonzero(wanted))
        if density.space.shared:
            require_one_scale(placement.panel, density.space)
            groups = Groups(series.labels.frame(placement.rows))
            if isinstance(method, Conjugate):
                return Swept.fit(model, placement, groups, method)
            return Joined.joined(model, placement, groups, method, key)
        if not (banked and isinstance(method, Bank)):
            return Sampled.fit(model, placement, method, key)
        effects = self.lookup.inputs.effects if self.lookup else ()
        banking = Banking(self.sentence, method, self.pools, self.how.seasons, effects)
        first = banking.updated(placement, self._earlier(Banked))
        again = first.rows[~first.report["sound"]]
        if not 0 < len(again) < len(first.rows):
            return first
        # Series unlike the rest get a bank that is refined for them.
        return Mixed.of(len(wanted), first, banking.fitted(placed(again)))

    def _earlier(self, kind: type[E]) -> E | None:
        engines = self.earlier.engines() if self.earlier else ()
        return next((engine for engine in engines if isinstance(engine, kind)), None)
