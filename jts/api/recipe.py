"""All that a fit is made from, and the making of it: for plain series, or a hierarchy's nodes."""

import dataclasses
import logging
from collections.abc import Callable
from typing import Any

import numpy as np

from jts.api.engines import counted
from jts.api.engines.base import Engine
from jts.api.fitting import How, Outcome
from jts.api.inputs import Inputs, Lookup
from jts.api.status import FORECASTABLE, LARGEST, NOTES, Status
from jts.data import layout
from jts.data.labels import Labels
from jts.data.timeseries import TimeSeries
from jts.errors import InputError
from jts.hierarchy import aggregation, histories, methods
from jts.hierarchy.aggregation import Ended
from jts.hierarchy.nodes import Hierarchy
from jts.inference.settings import Bank
from jts.reporting import listing, log

# A season of the calendar is modelled once the longest series covers it this many times.
FEWEST_CYCLES = 1.5
# `How.fit`, or what several hosts do in its place.
Fitter = Callable[[How, TimeSeries, Any, Lookup | None, Engine | None], Outcome]


@dataclasses.dataclass(frozen=True, eq=False)
class Recipe:
    series: TimeSeries  # as given: in a hierarchy, the leaves
    how: How
    inputs: Inputs | None = None
    hierarchy: Hierarchy | None = None
    reconcile: str | None = None
    ended: Ended = None
    follows_calendar: bool = False  # the automatic model's seasons are those that the data cover

    def renewed(self) -> "Recipe":
        """With the seasons and the hierarchy that its series now call for."""
        how, hierarchy = self.how, self.hierarchy
        if self.follows_calendar and (periods := calendar_seasons(self.series)) != how.seasons:
            report_seasons(periods)
            how = how.with_seasons(periods)
        if hierarchy and hierarchy.nesting and hierarchy.shape[1] != len(self.series.names):
            hierarchy = Hierarchy.from_keys(self.series, hierarchy.nesting)
        return dataclasses.replace(self, how=how, hierarchy=hierarchy)

    def follow(self, earlier: Engine | None, fit: Fitter) -> tuple[TimeSeries, Outcome]:
        """The series that are forecast, and how they fared."""
        if self.hierarchy:
            return self._nodes(self.hierarchy, earlier, fit)
        series = self.series
        if self.how.shared:
            values, ticks, _ = aggregation.on_one_grid(series)
            series = TimeSeries.of(layout.aligned(values, ticks), series.labels, series.calendar)
        lookup = self.inputs.lookup(series.labels, series.calendar, None) if self.inputs else None
        return series, fit(self.how, series, 0, lookup, earlier)

    def _nodes(
        self, hierarchy: Hierarchy, earlier: Engine | None, fit: Fitter
    ) -> tuple[TimeSeries, Outcome]:
        how, series = self.how, self.series
        methods.require_method(self.reconcile or "", hierarchy)
        methods.require_plain(hierarchy, "A fit")
        if (unusable := abs(series.rows.values) >= LARGEST).any():
            names = map(series.labels.describe, np.flatnonzero(unusable.any(axis=1)).tolist())
            log.warning("%s: infinite values are taken as missing.", listing(names, separator="; "))
            series = series.with_values(np.where(unusable, np.nan, series.rows.values))
        leaves, labels = hierarchy.leaves(series, self.ended)
        sums, (size, count) = hierarchy.sums, hierarchy.shape
        histories.require_no_totals(
            hierarchy, leaves.terms, labels, "Remove totals: jts adds up the leaves."
        )
        level = logging.DEBUG if earlier else logging.INFO
        log.log(level, "Hierarchy: %s nodes, of which %s are leaves.", f"{size:,}", f"{count:,}")
        nodes = aggregation.aggregate(sums, leaves, labels)

        twins, over = hierarchy.twins, hierarchy.totals(~leaves.ended) == 0
        # Sums are smoother than their leaves, and show trends that a leaf's noise hides.
        pools = np.append(hierarchy.levels, np.full(count, hierarchy.levels.max() + 1))
        if how.shared:
            pools[:-count], (values, ticks, _) = -1, aggregation.on_one_grid(nodes)
            taught = nodes = TimeSeries.of(layout.aligned(values, ticks), labels, nodes.calendar)
        else:
            parents = histories.of_parents(sums, leaves, _with_gaps_filled(how, leaves, labels))
            taught = aggregation.aggregate(sums, leaves, labels, parents)
        lookup = self.inputs.lookup(labels, nodes.calendar, hierarchy) if self.inputs else None
        needless = (twins != np.arange(size)) | over
        fitted = fit(how, taught, np.where(needless, -1, pools), lookup, earlier)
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
        if self.reconcile == "top_down" and status[hierarchy.ancestors[0, 0]] == Status.SUMMED:
            raise InputError("top_down needs a forecast of the total, which could not be fitted.")
        floors = np.where(
            hierarchy.totals(np.isinf(fitted.floors[-count:]) & known[-count:]), -np.inf, 0
        )
        constants = np.where(over, 0, fitted.constants[twins])
        whole = counted.are_whole(nodes.rows.values[-count:]).all() and not np.isinf(floors).any()
        return nodes, Outcome(status, floors, constants, np.full(size, whole), fitted.engine)


def _with_gaps_filled(how: How, leaves: aggregation.Leaves, labels: Labels) -> np.ndarray:
    """The leaves' terms, with a rough fit's predictions in their gaps."""
    terms = leaves.terms
    if len(gappy := np.flatnonzero(np.isnan(terms).any(axis=1))):
        if isinstance(how.method, Bank):
            rough = dataclasses.replace(how.method, candidates=32, refine=False, kept=4)
            how = dataclasses.replace(how, method=rough)
        rows = layout.aligned(leaves.values[gappy], leaves.ticks)
        series = TimeSeries.of(rows, labels.take(gappy - len(terms)), leaves.calendar)
        guesses = how.fit(series).predictions(len(leaves.ticks))
        terms[gappy] = np.where(np.isnan(terms[gappy]), guesses, terms[gappy])
    return terms


def calendar_seasons(series: TimeSeries) -> tuple[float, ...]:
    """Those that the series are long enough to show."""
    values = series.rows.values
    known = ~np.isnan(values) & (np.fmax.reduce(abs(values), axis=1, keepdims=True) < LARGEST)
    spans = known.shape[1] - np.argmax(known[:, ::-1], axis=1) - np.argmax(known, axis=1)
    longest = spans.max(initial=0, where=known.any(axis=1))
    return tuple(period for period in series.calendar.seasons if longest >= FEWEST_CYCLES * period)


def report_seasons(periods: tuple[float, ...]) -> None:
    log.info("Seasons: %s.", listing(f"{round(period, 2):g}" for period in periods) or "none")
