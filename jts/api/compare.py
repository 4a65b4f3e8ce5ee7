"""`compare`: the evidence for each of several models, and their average."""

import dataclasses
from collections.abc import Sequence

import numpy as np
import pandas as pd
from jaxtyping import Float, PRNGKeyArray

from jts.api import display, status
from jts.api.engines.mixed import Mixed
from jts.api.engines.placement import Placement
from jts.api.fit import Fit, regular
from jts.api.fitting import How
from jts.api.status import Status
from jts.api.tables import with_keys
from jts.blocks.base import Block
from jts.blocks.language import parse
from jts.blocks.observations import Observation
from jts.data.timeseries import TimeSeries
from jts.errors import InputError, require_count
from jts.inference import pooling, sampling
from jts.inference.space import Space
from jts.inference.density import Data, Density
from jts.inference.panel import Panel
from jts.inference.samplers.importance import Effort
from jts.kernels.batching import take
from jts.kernels.precision import eagerly, key_or_default
from jts.reporting import listing, log, track

# Candidates are refined until they are worth this many, which gives an error of about 0.05.
EFFORT = Effort(400)
DOUBTFUL_ERROR = 0.5
# For comparison, a level left open is uniform over this many times the series' range.
LEVEL_RANGES = 3
# A model with less probability takes no part in an average.
NEGLIGIBLE = 0.02


@dataclasses.dataclass(frozen=True, eq=False, repr=False)
class Comparison:
    """Models weighed on each series. A model that was not tried on a series has NaN there."""

    series: TimeSeries
    models: tuple[Block, ...]
    log_evidence: Float[np.ndarray, "series models"]
    errors: Float[np.ndarray, "series models"]  # one standard error of the log evidence
    log_priors: Float[np.ndarray, " models"]

    @property
    def probabilities(self) -> Float[np.ndarray, "series models"]:
        logs = self.log_evidence + self.log_priors
        return pooling.normalised(np.where(np.isnan(logs), -np.inf, logs))

    @property
    def best(self) -> list[Block | None]:
        """The most probable model of each series."""
        return [self.models[row.argmax()] if row.any() else None for row in self.probabilities]

    def to_frame(self, top: int | None = None) -> pd.DataFrame:
        """The keys, `model` as text, its evidence and its probability: the `top` of each series."""
        require_count("top", 1 if top is None else top, most=10**6)
        rows, columns = np.nonzero(~np.isnan(self.log_evidence))
        table = pd.DataFrame({
            "model": np.array([repr(model) for model in self.models])[columns],
            "log_evidence": self.log_evidence[rows, columns],
            "error": self.errors[rows, columns],
            "probability": self.probabilities[rows, columns],
        })  # fmt: skip
        order = np.lexsort((-(self.log_evidence + self.log_priors)[rows, columns], rows))
        order = order[np.arange(len(rows)) - rows.searchsorted(rows) < (top or len(self.models))]
        return with_keys(self.series.labels, rows[order], table.iloc[order])

    def average(self, allow_negative: bool = False, key: PRNGKeyArray | None = None) -> Fit:
        """A fit whose forecasts draw on each model as its probability says."""
        chances = self.probabilities
        shares = pooling.shares(
            chances * (chances >= np.minimum(NEGLIGIBLE, chances.max(axis=1))[:, None])
        )
        used = np.flatnonzero(shares.any(axis=0))
        hows = [How.of(self.models[number], None, allow_negative, key) for number in used]
        engines = [
            how.fit(self.series, np.where(shares[:, number] > 0, 0, -1)).engine
            for how, number in zip(hows, used, strict=True)
        ]
        mixed = Mixed(tuple(filter(None, engines)), shares[:, used])
        leader = hows[shares[:, used].sum(axis=0).argmax()]
        states = status.assess(values := self.series.rows.values)
        still = np.fmin.reduce(values, axis=1) == np.fmax.reduce(values, axis=1)
        unweighed = np.isin(states, status.INFERRED) & ~shares.any(axis=1)
        states[unweighed], states[unweighed & still] = Status.UNSUITED, Status.CONSTANT
        result = Fit(
            self.series,
            leader.model,
            *leader.outcome(values, states, leader.are_whole(values), mixed),
        )
        status.report(result.series.labels, result.status)
        return result

    def __repr__(self) -> str:
        return display.text(f"Comparison of {len(self.models):,} models", self.to_frame(top=5))


def compare(
    series: TimeSeries, models: Sequence[Block | str], *, key: PRNGKeyArray | None = None
) -> Comparison:
    """The evidence for each model, from all the values of each series. They start out equal.

    >>> jumpy = TimeSeries.from_array([1.0, 1.2, 0.9, 1.1, 1.0, 4.1, 3.9, 4.0, 4.2, 3.8])
    >>> compare(jumpy, ["Intercept()", "Changepoint(Intercept(), Intercept())"]).best
    [Changepoint(Intercept(), Intercept())]
    """
    if not isinstance(models, list | tuple) or len(models) < 2:
        raise InputError("compare needs a list of two models or more.")
    series, blocks = regular(series), tuple(map(parse, models))
    if len({isinstance(model, Observation) for model in blocks}) > 1:
        raise InputError(
            "Some of these models give probabilities of counts, and others densities. Those cannot"
            " be weighed against each other: compare them by backtest."
        )
    floors = np.full(len(series.names), -np.inf)
    found = [evidences(series, model, floors, EFFORT, key) for model in track(blocks, "Comparing")]
    logs, errors = np.stack(found, axis=2)
    return checked(Comparison(series, blocks, logs, errors, np.zeros(len(blocks))))


def checked(result: Comparison) -> Comparison:
    """Say which series could not be weighed, and where the ranking is in doubt."""
    labels, weighed = result.series.labels, result.probabilities.any(axis=1)
    why = "no model can weigh the values, which must be finite, differ, and suit it"
    if not weighed.any():
        raise InputError(f"There is nothing to compare: {why}.")
    if not weighed.all():
        log.warning(
            "%s: %s.", listing(map(labels.describe, np.flatnonzero(~weighed).tolist())), why
        )
    logs = np.nan_to_num(result.log_evidence + result.log_priors, nan=-1e300, neginf=-1e300)
    near = logs + 3 * result.errors > logs.max(axis=1, keepdims=True) - 3
    rough = (near & (result.errors > DOUBTFUL_ERROR)).any(axis=1) & (near.sum(axis=1) > 1)
    if rough.any():
        names = listing(map(labels.describe, np.flatnonzero(rough).tolist()))
        log.warning("%s: a leading model's evidence is rough, and so are the probabilities.", names)
    return result


def evidences(
    series: TimeSeries, model: Block, floors: np.ndarray, effort: Effort, key: PRNGKeyArray | None
) -> Float[np.ndarray, "2 series"]:
    """The log density of all the values, under proper priors, and its error.

    One that is clearly below its series' floor is left rough. A floor of NaN leaves it out.
    """
    found = np.full((2, len(floors)), np.nan)
    key, values = key_or_default(key), series.rows.values
    with eagerly():
        density = Density.of(model)
        space = density.space
        if space.shared:
            raise InputError("Models that share have no evidence series by series. Use backtest.")
        if len(space.transforms) > 1:
            raise InputError("To compare transforms, give a model for each: Transformed(m, 'log').")
        wanted = ~np.isnan(floors) & np.isin(status.assess(values), status.INFERRED)
        wanted &= np.fmin.reduce(values, axis=1) < np.fmax.reduce(values, axis=1)
        suited = wanted & np.isin(status.assess(values, space), status.INFERRED)
        found[:, wanted & ~suited] = [[-np.inf], [0]]
        if not suited.any():
            return found
        place = Placement.of(series, np.flatnonzero(suited), space)
        panel, keys = place.panel, place.keys(key)
        data = Data.of(panel)
        offsets = _offsets(space, panel, data)
        for member, row in enumerate(track(place.rows.tolist(), "Weighing")):
            own = effort._replace(floor=floors[row] - offsets[member])
            found[:, row] = sampling.log_evidence(keys[member], density, take(data, member), own)
    found[0, place.rows] += offsets
    return found


def _offsets(space: Space, panel: Panel, data: Data) -> np.ndarray:
    """What turns a log evidence into the data's units, and makes its flat priors proper."""
    offsets = panel.log_jacobian
    if space.open_level:
        width = LEVEL_RANGES * (np.nanmax(data.y, axis=1) - np.nanmin(data.y, axis=1))
        offsets += panel.log_slopes(panel.values[:, :1])[:, 0, 0] - np.log(width)
    if space.scale_free:
        offsets -= (data.borrowed == 0) * np.log(2 * np.log(data.high / data.low))
    return offsets
