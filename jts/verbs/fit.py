"""`fit`: from series and a model to a posterior."""

import dataclasses
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np
import pandas as pd
from jaxtyping import PRNGKeyArray

from jts.blocks.automatic import automatic
from jts.blocks.base import Block
from jts.blocks.language import parse
from jts.errors import InputError
from jts.hierarchy import aggregation, histories, methods
from jts.hierarchy.aggregation import Ended
from jts.hierarchy.methods import Method
from jts.hierarchy.nodes import Hierarchy
from jts.inference.methods import Method as Inference
from jts.inference.settings import Bank
from jts.kernels.precision import eagerly
from jts.reporting import listing, log
from jts.series import alignment, layout
from jts.series.labels import Key, Labels
from jts.series.timeseries import TimeSeries
from jts.verbs import posterior
from jts.verbs.engines import counted
from jts.verbs.engines.base import REPORT, Components, Drawn, Engine
from jts.verbs.fitting import How
from jts.verbs.status import FORECASTABLE, INFERRED, LARGEST, NOTES, Status, report
from jts.verbs.tables import QUANTILES, checked_levels, with_keys

# Real series are not drawn from the automatic model, so it weighs their evidence with caution.
AUTOMATIC_BANK = Bank(trust=80.0, foresight=0.5, memory=30.0)
# A season of the calendar is modelled once the longest series covers it this many times.
FEWEST_CYCLES = 1.5


@dataclasses.dataclass(frozen=True, eq=False, repr=False)
class Fit:
    """A model fitted to every series. It is immutable, and `jts.forecast` takes it.

    With a hierarchy, the series are its nodes.
    """

    series: TimeSeries
    model: Block
    status: np.ndarray
    floors: np.ndarray  # zero where forecasts are kept from going negative, else −inf
    constants: np.ndarray  # the forecast of each series that needs no model; NaN for the others
    whole: np.ndarray  # whether each series' draws are whole numbers
    engine: Engine | None
    hierarchy: Hierarchy | None = None
    reconcile: str | None = None

    def __post_init__(self) -> None:
        for array in (self.status, self.floors, self.constants, self.whole):
            array.flags.writeable = False

    @property
    def forecastable(self) -> np.ndarray:
        return np.isin(self.status, FORECASTABLE)

    @property
    def log_evidence(self) -> np.ndarray:
        """The log marginal likelihood of each series, under the model's own prior and in full.

        It is conditional on the first value where the model leaves the level open. Where the
        overall scale is integrated out, its prior is 1/σ. `jts.compare` puts models on equal terms.
        Only the bank and nested sampling give it.
        """
        return np.where(self.status == Status.FAILED, -np.inf, self._report["log_evidence"])

    def diagnostics(self) -> pd.DataFrame:
        """A row for each series: its method, evidence, effective size, R-hat and divergences."""
        table = self._report.drop(columns=["failed", "sound"])
        return with_keys(self.series.labels, np.arange(len(table)), table)

    def parameters(self, quantiles: Sequence[float] = QUANTILES) -> pd.DataFrame:
        """A row for each series and parameter, in the units of the data under their transform."""
        with eagerly():
            return posterior.table(self.series.labels, self.drawn(), checked_levels(quantiles))

    def to_arviz(self) -> Any:
        """The parameters' draws, by chain, with the diagnostics in the posterior's attributes."""
        with eagerly():
            return posterior.to_arviz(self.series.labels, self.drawn(), self._report)

    def drawn(self, names: Sequence[str | Key] = ()) -> list[Drawn]:
        """The posterior of each series that has one, or of those with these names."""
        engine, rows, wanted = self._inferred(names)
        with eagerly():
            found = {drawn.row: drawn for drawn in engine.drawn(wanted)}
        return [found[self._sources[row]]._replace(row=row) for row in rows]

    def components(
        self, names: Sequence[str | Key], key: PRNGKeyArray, count: int
    ) -> Iterator[Components]:
        """Draws of the terms of the same series, in no fixed order. See `jts.decompose`."""
        engine, rows, wanted = self._inferred(names)
        for found in engine.components(wanted, key, count):
            yield from (found._replace(row=row) for row in rows[self._sources[rows] == found.row])

    def _inferred(self, names: Sequence[str | Key]) -> tuple[Engine, np.ndarray, np.ndarray]:
        """Their positions, and a mask of the series that were fitted on their behalf."""
        rows = np.array(self.series.labels.find([names] if isinstance(names, str) else names, {}))
        rows = rows[np.isin(self.status[rows], INFERRED)]
        if not (len(rows) and self.engine):
            raise InputError("No model was fitted to these series. See Fit.summary.")
        return self.engine, rows, np.isin(np.arange(len(self.status)), self._sources[rows])

    def summary(self) -> pd.DataFrame:
        """A row for each series: its keys, size, transform, components and status, in words."""
        rows = self.series.rows
        counts = np.count_nonzero(~np.isnan(rows.values), axis=1)
        notes = [[NOTES[status]] if status in NOTES else [] for status in self.status]
        transforms, components = np.full((2, len(counts)), "", object)
        if engine := self.engine:
            with eagerly():
                words = engine.describe()
            transforms[words.index], components[words.index] = (
                words["transform"],
                words["components"],
            )
            for row, note in words["note"][words["note"] != ""].items():
                notes[row].append(note)
        fitted = np.isin(self.status, INFERRED)
        for row in np.flatnonzero(fitted & (self.floors == 0)):
            notes[row].append("never negative, so neither is the forecast")
        columns = {
            "values": counts,
            "missing": rows.lengths - counts,
            "transform": np.where(fitted, transforms[self._sources], ""),
            "components": np.where(fitted, components[self._sources], ""),
            "status": self.status.astype(str),
            "notes": ["; ".join(notes[source]) for source in self._sources],
        }
        return pd.concat([self.series.keys, pd.DataFrame(columns)], axis=1)

    def fitted(self) -> TimeSeries:
        """Each entry as predicted one step ahead. A series' first value predicts itself.

        In a hierarchy these are each node's own predictions, which are not reconciled.
        """
        constants = np.where(self.status == Status.ENDED, np.nan, self.constants)
        values = np.repeat(constants[:, None], self.series.values.shape[1], axis=1)
        if self.engine:
            with eagerly():
                self.engine.predict(values)
        values[self.status == Status.FAILED] = np.nan
        return self.series.with_values(np.maximum(values[self._sources], self.floors[:, None]))

    def __repr__(self) -> str:
        counts = pd.Series(self.status.astype(str)).value_counts()
        tally = ", ".join(f"{count:,} {status}" for status, count in counts.items())
        return f"Fit({len(self.status):,} {'nodes' if self.hierarchy else 'series'}: {tally})"

    @property
    def _report(self) -> pd.DataFrame:
        report = self.engine.report if self.engine else pd.DataFrame()
        table = report.reindex(self._sources, columns=list(REPORT)).reset_index(drop=True)
        return table.assign(
            method=table["method"].astype("str").fillna(""), status=self.status.astype(str)
        )

    @property
    def _sources(self) -> np.ndarray:
        """The series that was fitted on behalf of each."""
        return self.hierarchy.twins if self.hierarchy else np.arange(len(self.status))


def fit(
    series: TimeSeries,
    model: Block | str | None = None,
    *,
    season: float | Sequence[float] | None = None,
    allow_negative: bool = False,
    method: str | Inference | None = None,
    hierarchy: str | Hierarchy | Any = None,
    reconcile: Method | None = None,
    ended: Ended = None,
    key: PRNGKeyArray | None = None,
) -> Fit:
    """Fit `model`, or the automatic model, to every series.

    A series that cannot be fitted is named in a warning and in `Fit.summary`, and the rest go on.

    Args:
        series: Their times must lie on an even step. Gaps and uneven lengths are exact.
        model: Blocks joined by `+`, or their text.
        season: The automatic model's periods, in steps; `()` for none. By default, the calendar's.
        allow_negative: Let a series that was never negative be forecast below zero.
        method: "bank", "nested", "nuts", "mh" or "vi", or the settings of one. By default, one
            that suits the model.
        hierarchy: A formula of key columns such as "state/region * purpose", a `Hierarchy`, or a
            summing matrix. The series are its leaves. All nodes are forecast, and add up.
        reconcile: How they are made to add up. By default, "balanced".
        ended: The names of the leaves that add nothing after their last row; or N, for those
            that have no row in the last N steps.
        key: For the methods that draw random numbers. By default, `jax.random.key(0)`.

    >>> from jts import blocks as b
    >>> fit(TimeSeries.from_array([3, 4, 4, 6, 5, 7, 8, 7]), b.RandomWalk())
    Fit(1 series: 1 ok)
    """
    series = regular(series)
    if hierarchy is None and (reconcile is not None or ended is not None):
        raise InputError("--reconcile and --ended apply only with --hierarchy.")
    if model is None:
        if method not in (None, "bank") and not isinstance(method, Bank):
            raise InputError(
                "The automatic model is fitted by the bank. For another method, give a model."
            )
        periods = tuple(seasons_of(series, season))
        model = automatic(periods, transforms=not allow_negative)
        how = How.of(
            model, method if isinstance(method, Bank) else AUTOMATIC_BANK, allow_negative, key
        )
        how = dataclasses.replace(how, seasons=periods)
    elif season is not None:
        raise InputError("A model's seasons are Seasonal blocks in it.")
    else:
        how = How.of(parse(model), method, allow_negative, key)
    if how.density.space.shared:
        if reconcile not in (None, "bottom_up"):
            raise InputError(
                "A model that shares is fitted to the leaves, which are added bottom_up."
            )
        reconcile = "bottom_up"
        series = series if hierarchy is not None else _on_one_grid(series)
    if hierarchy is None:
        result = Fit(series, how.model, *how.fit(series))
    else:
        result = _fit_nodes(
            how, series, Hierarchy.of(hierarchy, series), reconcile or "balanced", ended
        )
    report(result.series.labels, result.status, sums_expected=how.density.space.shared)
    return result


def regular(series: TimeSeries) -> TimeSeries:
    if not isinstance(series, TimeSeries):
        raise InputError("This takes a TimeSeries: see jts.read and jts.TimeSeries.from_frame.")
    if series.is_empty:
        raise InputError("There are no values to fit.")
    return series.regular()


def _on_one_grid(series: TimeSeries) -> TimeSeries:
    rows, calendar = series.rows, series.calendar
    if rows.share_times:
        return series
    first, last = (np.array([calendar.tick(time)]) for time in series.span)
    count = calendar.steps_between(first[0], last)[0] + 1
    layout.require_room(len(rows.lengths), count)
    ticks = calendar.advance(first, np.arange(count))
    if not np.isin(alignment.union(rows), ticks).all():
        raise InputError("Series that share a model need times on one grid. Align them first.")
    return TimeSeries.of(alignment.at(rows, ticks, "none"), series.labels, calendar)


def _fit_nodes(
    how: How, series: TimeSeries, hierarchy: Hierarchy, reconcile: str, ended: Ended
) -> Fit:
    methods.require_method(reconcile, hierarchy)
    methods.require_plain(hierarchy, "A fit")
    if (unusable := abs(series.rows.values) >= LARGEST).any():
        names = map(series.labels.describe, np.flatnonzero(unusable.any(axis=1)).tolist())
        log.warning("%s: infinite values are taken as missing.", listing(names, separator="; "))
        series = series.with_values(np.where(unusable, np.nan, series.rows.values))
    leaves, labels = hierarchy.leaves(series, ended)
    sums, (size, count) = hierarchy.sums, hierarchy.shape
    histories.require_no_totals(
        hierarchy, leaves.terms, labels, "Remove totals: jts adds up the leaves."
    )
    log.info("Hierarchy: %s nodes, of which %s are leaves.", f"{size:,}", f"{count:,}")
    nodes = aggregation.aggregate(sums, leaves, labels)

    if shared := how.density.space.shared:
        taught = _on_one_grid(nodes)
    else:
        parents = histories.of_parents(sums, leaves, _with_gaps_filled(how, leaves, labels))
        taught = aggregation.aggregate(sums, leaves, labels, parents)
    twins, over = hierarchy.twins, hierarchy.totals(~leaves.ended) == 0
    # Sums are smoother than their leaves, and show trends that a leaf's noise hides.
    pools = np.append(hierarchy.levels, np.full(count, hierarchy.levels.max() + 1))
    pools[: (size - count) * shared] = -1
    fitted = how.fit(taught, np.where((twins != np.arange(size)) | over, -1, pools))
    status = np.where(over, np.array(Status.ENDED, object), fitted.status[twins])
    status[(pools[twins] < 0) & ~over] = Status.EMPTY
    if len(lost := np.flatnonzero(np.isin(status, [Status.UNSUITED, Status.FAILED])[-count:])):
        row = size - count + lost[0]
        raise InputError(
            f"A hierarchy needs all its leaves. {labels.describe(row)}: {NOTES[status[row]]}."
        )
    # A parent that has no forecast of its own still has the sum of its leaves'.
    known = hierarchy.totals(np.isin(status[-count:], FORECASTABLE)) > 0
    status[known & ~np.isin(status, FORECASTABLE)] = Status.SUMMED
    if reconcile == "top_down" and status[hierarchy.ancestors[0, 0]] == Status.SUMMED:
        raise InputError("top_down needs a forecast of the total, which could not be fitted.")
    floors = np.where(
        hierarchy.totals(np.isinf(fitted.floors[-count:]) & known[-count:]), -np.inf, 0
    )
    constants = np.where(over, 0, fitted.constants[twins])
    whole = np.full(
        size, counted.are_whole(nodes.rows.values[-count:]).all() and not np.isinf(floors).any()
    )
    outcome = status, floors, constants, whole, fitted.engine
    return Fit(taught if shared else nodes, how.model, *outcome, hierarchy, reconcile)


def _with_gaps_filled(how: How, leaves: aggregation.Leaves, labels: Labels) -> np.ndarray:
    """The leaves' terms, with a rough fit's predictions in their gaps."""
    terms = leaves.terms
    if len(gappy := np.flatnonzero(np.isnan(terms).any(axis=1))):
        if isinstance(how.method, Bank):
            rough = dataclasses.replace(how.method, candidates=32, refine=False, kept=4)
            how = dataclasses.replace(how, method=rough)
        rows = layout.aligned(leaves.values[gappy], leaves.ticks)
        series = TimeSeries.of(rows, labels.take(gappy - len(terms)), leaves.calendar)
        guesses = Fit(series, how.model, *how.fit(series)).fitted().values
        terms[gappy] = np.where(np.isnan(terms[gappy]), guesses, terms[gappy])
    return terms


def seasons_of(series: TimeSeries, season: float | Sequence[float] | None) -> list[float]:
    """The periods given, or else those of the calendar that the series are long enough to show."""
    periods = _seasons(series) if season is None else np.atleast_1d(season).tolist()
    log.info("Seasons: %s.", listing(f"{round(period, 2):g}" for period in periods) or "none")
    return periods


def _seasons(series: TimeSeries) -> list[float]:
    values = series.rows.values
    known = ~np.isnan(values[np.fmax.reduce(abs(values), axis=1) < LARGEST])
    spans = known.shape[1] - np.argmax(known[:, ::-1], axis=1) - np.argmax(known, axis=1)
    return [p for p in series.calendar.seasons if spans.max(initial=0) >= FEWEST_CYCLES * p]
