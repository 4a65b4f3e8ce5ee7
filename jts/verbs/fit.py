"""`fit`: from series and a model to a posterior."""

import dataclasses
import enum
import hashlib
from collections.abc import Sequence

import numpy as np
import pandas as pd

from jts.blocks.automatic import automatic
from jts.blocks.base import Block
from jts.errors import InputError
from jts.inference import bank, filtering, paths
from jts.inference.bank import Posterior
from jts.inference.candidates import Space
from jts.inference.panel import SHORT, Panel
from jts.inference.settings import Bank
from jts.kernels.precision import eagerly
from jts.kernels.transforms import POWERS
from jts.reporting import listing, log
from jts.series.timeseries import TimeSeries
from jts.verbs import description

# Real series are not drawn from the automatic model, so it weighs their evidence with caution.
AUTOMATIC_BANK = Bank(trust=80.0, foresight=0.5, memory=30.0)
# A season of the calendar is modelled once the longest series covers it this many times.
FEWEST_CYCLES = 1.5
MAX_STATES = 512
# Beyond these, squares leave the range of floating point.
LARGEST = 1e150


class Status(enum.StrEnum):
    """How a series fared."""

    OK = "ok"
    SHORT = "short"
    CONSTANT = "constant"
    EMPTY = "no values"
    INFINITE = "infinite value"
    UNSUITED = "unsuited"
    FAILED = "failed"


INFERRED = [Status.OK, Status.SHORT]
FORECASTABLE = [*INFERRED, Status.CONSTANT]
NOTES = {
    Status.SHORT: f"{SHORT} values or fewer, so the size of its steps is borrowed",
    Status.CONSTANT: "every value is the same, and so is the forecast",
    Status.EMPTY: "not forecast, as there are no values",
    Status.INFINITE: "not forecast, as a value is infinite or beyond 1e150",
    Status.UNSUITED: "not forecast, as the model's transforms need values above zero",
    Status.FAILED: "not forecast, as the model gives these values no probability"
    " (rounding does, under a level's prior that is far too wide: leave it out)",
}


@dataclasses.dataclass(frozen=True, eq=False)
class Engine:
    """The series that went through inference, in the order that it took them."""

    rows: np.ndarray  # their positions in the TimeSeries
    firsts: np.ndarray  # the position of each one's first value in its row
    streams: np.ndarray  # 64 bits from each one's key, which name its random stream
    start: int  # the tick at which the panel's clock begins
    space: Space
    panel: Panel
    posterior: Posterior


@dataclasses.dataclass(frozen=True, eq=False, repr=False)
class Fit:
    """A model fitted to every series. It is immutable, and `jts.forecast` takes it."""

    series: TimeSeries
    model: Block
    status: np.ndarray
    floors: np.ndarray  # zero where forecasts are kept from going negative, else −inf
    engine: Engine | None

    @property
    def forecastable(self) -> np.ndarray:
        return np.isin(self.status, FORECASTABLE)

    @property
    def constants(self) -> np.ndarray:
        """The value of each constant series, and NaN for the others."""
        return np.where(
            self.status == Status.CONSTANT, np.fmax.reduce(self.series.rows.values, axis=1), np.nan
        )

    @property
    def log_evidence(self) -> np.ndarray:
        """The log marginal likelihood of each series, under the model's own prior and in full.

        It is conditional on the first value where the model leaves the level open. Where the
        overall scale is integrated out, its prior is 1/σ, so compare only models that share both.
        """
        evidence = np.full(len(self.status), np.nan)
        if self.engine:
            evidence[self.engine.rows] = self.engine.posterior.log_evidence
        return np.where(self.status == Status.FAILED, -np.inf, evidence)

    def summary(self) -> pd.DataFrame:
        """A row for each series: its keys, size, transform, components and status, in words."""
        rows = self.series.rows
        counts = np.count_nonzero(~np.isnan(rows.values), axis=1)
        notes = [[NOTES[status]] if status in NOTES else [] for status in self.status]
        transforms, components = np.full((2, len(counts)), "", object)
        if engine := self.engine:
            transforms[engine.rows] = description.transforms(engine.space, engine.posterior)
            components[engine.rows] = description.components(engine.space, engine.posterior)
            for row in engine.rows[description.collapsed(engine.space, engine.posterior)]:
                notes[row].append("its weight rests on few candidates")
        fitted = np.isin(self.status, INFERRED)
        for row in np.flatnonzero(fitted & (self.floors == 0)):
            notes[row].append("never negative, so neither is the forecast")
        columns = {
            "values": counts,
            "missing": rows.lengths - counts,
            "transform": np.where(fitted, transforms, ""),
            "components": np.where(fitted, components, ""),
            "status": self.status.astype(str),
            "notes": ["; ".join(words) for words in notes],
        }
        return pd.concat([self.series.keys, pd.DataFrame(columns)], axis=1)

    def fitted(self) -> TimeSeries:
        """Each entry as predicted one step ahead. A series' first value predicts itself."""
        values = np.repeat(self.constants[:, None], self.series.values.shape[1], axis=1)
        if engine := self.engine:
            with eagerly():
                predicted = _predictions(engine)
            for row, first, own in zip(engine.rows, engine.firsts, predicted, strict=True):
                values[row, first : first + len(own)] = own[: values.shape[1] - first]
        values[self.status == Status.FAILED] = np.nan
        return self.series.with_values(np.maximum(values, self.floors[:, None]))

    def __repr__(self) -> str:
        counts = pd.Series(self.status.astype(str)).value_counts()
        tally = ", ".join(f"{count:,} {status}" for status, count in counts.items())
        return f"Fit({len(self.status):,} series: {tally})"


def fit(
    series: TimeSeries,
    model: Block | None = None,
    *,
    season: float | Sequence[float] | None = None,
    allow_negative: bool = False,
    method: Bank | None = None,
) -> Fit:
    """Fit `model`, or the automatic model, to every series.

    A series that cannot be fitted is named in a warning and in `Fit.summary`, and the rest go on.

    Args:
        series: Their times must lie on an even step. Gaps and uneven lengths are exact.
        model: Blocks joined by `+`.
        season: The automatic model's periods, in steps; `()` for none. By default, the calendar's.
        allow_negative: Let a series that was never negative be forecast below zero.
        method: Settings of the candidate bank.

    >>> from jts import blocks as b
    >>> fit(TimeSeries.from_array([3, 4, 4, 6, 5, 7, 8, 7]), b.RandomWalk())
    Fit(1 series: 1 ok)
    """
    if not isinstance(series, TimeSeries):
        raise InputError("fit takes a TimeSeries: see jts.read and jts.TimeSeries.from_frame.")
    if series.is_empty:
        raise InputError("There are no values to fit.")
    series = series.regular()
    values = series.rows.values
    lowest, highest = np.fmin.reduce(values, axis=1), np.fmax.reduce(values, axis=1)
    counts = np.count_nonzero(~np.isnan(values), axis=1)
    usable = (lowest > -LARGEST) & (highest < LARGEST)
    if model is None:
        periods = _seasons(series, usable) if season is None else np.atleast_1d(season).tolist()
        log.info("Seasons: %s.", listing(f"{round(period, 2):g}" for period in periods) or "none")
        model = automatic(periods, transforms=not allow_negative)
        method = method or AUTOMATIC_BANK
    elif season is not None or not isinstance(model, Block):
        raise InputError(
            "A model is made of jts.blocks, and its seasons are Seasonal blocks in it."
        )

    with eagerly():
        space = Space.of(model)
        if space.states > MAX_STATES:
            raise InputError(f"The model has {space.states} states, and the limit is {MAX_STATES}.")
        status = np.full(len(values), Status.OK, object)
        if space.scale_free:
            status[counts <= SHORT] = Status.SHORT
            still = (lowest == highest) & (space.open_level | (lowest == 0))
            status[still & (counts > SHORT)] = Status.CONSTANT
        if "none" not in space.transforms:
            # Zeros need a shift, which would change the meaning of numbers in the model.
            has_zero = (highest if space.scale_free else lowest) == 0
            status[(lowest < 0) | (has_zero & (status != Status.CONSTANT))] = Status.UNSUITED
        status[~usable] = Status.INFINITE
        status[counts == 0] = Status.EMPTY
        rows = np.flatnonzero(np.isin(status, INFERRED))
        engine = _infer(series, rows, space, method or Bank()) if len(rows) else None
    if engine:
        status[engine.rows[engine.posterior.effective_size == 0]] = Status.FAILED
    _report(series, status)
    floors = np.where((lowest >= 0) & (not allow_negative), 0.0, -np.inf)
    status.flags.writeable = floors.flags.writeable = False
    return Fit(series, model, status, floors, engine)


def _seasons(series: TimeSeries, usable: np.ndarray) -> list[float]:
    known = ~np.isnan(series.rows.values[usable])
    spans = known.shape[1] - np.argmax(known[:, ::-1], axis=1) - np.argmax(known, axis=1)
    return [p for p in series.calendar.seasons if spans.max(initial=0) >= FEWEST_CYCLES * p]


def _infer(series: TimeSeries, rows: np.ndarray, space: Space, settings: Bank) -> Engine:
    # In the order of their keys' hashes, so that the order of the table does not matter.
    digests = [hashlib.blake2b(repr(series.labels.keys[r]).encode(), digest_size=8) for r in rows]
    streams = np.frombuffer(b"".join(digest.digest() for digest in digests), "<u4").reshape(-1, 2)
    order = np.lexsort(streams.T)
    table = series.rows.take(rows[order])
    firsts = np.argmax(~np.isnan(table.values), axis=1)
    values, ticks, lengths = table.cut(firsts, table.lengths)

    calendar, start = series.calendar, int(ticks[:, 0].min())
    phases = (ticks[:, 0] - start) // calendar.even_step.count * calendar.may_jump
    clock = calendar.clock(start, (phases + lengths).max())
    powers = tuple(POWERS[name] for name in space.transforms)
    panel = Panel(
        values, lengths, phases, clock, powers, space.knee, space.open_level, space.scale_free
    )
    space = space.scaled_to(panel)
    posterior = bank.infer(space, panel, settings)
    return Engine(rows[order], firsts, streams[order], start, space, panel, posterior)


def _predictions(engine: Engine) -> np.ndarray:
    panel, posterior = engine.panel, engine.posterior
    scaling, total = (
        paths.Scaling.of(panel, posterior.choice.transforms),
        np.zeros(panel.values.shape),
    )
    for where, z in filtering.predictions(
        engine.space, panel, posterior.candidates, posterior.choice
    ):
        np.add.at(total, where[0], paths.Scaling(*(field[where] for field in scaling)).restore(z))
    return total / posterior.shape.shape[1]


def _report(series: TimeSeries, status: np.ndarray) -> None:
    reports = [
        f"{listing(map(series.labels.describe, rows.tolist()), separator='; ')}: {note}."
        for kind, note in NOTES.items()
        if kind != Status.CONSTANT and len(rows := np.flatnonzero(status == kind))
    ]
    if not np.isin(status, FORECASTABLE).any():
        raise InputError(" ".join(["No series can be forecast.", *reports]))
    for report in reports:
        log.warning("%s", report)
