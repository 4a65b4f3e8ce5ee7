"""Fit the nodes of a hierarchy, given its leaves."""

import dataclasses
import logging

import numpy as np

from jts.api import fitting
from jts.api.fitting import Outcome
from jts.api.options import Options, Setup
from jts.api.parts import Part
from jts.api.status import FORECASTABLE, LARGEST, NOTES, Status
from jts.data import layout
from jts.data.labels import Labels
from jts.data.timeseries import TimeSeries
from jts.errors import InputError
from jts.hierarchy import aggregation, histories, methods
from jts.inference import measures
from jts.inference.settings import Bank
from jts.reporting import listing, log


def fitted(
    setup: Setup, options: Options, series: TimeSeries, earlier: Part | None
) -> tuple[TimeSeries, Outcome]:
    """The nodes, and how they fared."""
    hierarchy = options.hierarchy
    assert hierarchy
    methods.require_method(options.reconcile or "", hierarchy)
    methods.require_plain(hierarchy, "A fit")
    if (unusable := abs(series.rows.values) >= LARGEST).any():
        names = map(series.labels.describe, np.flatnonzero(unusable.any(axis=1)).tolist())
        log.warning("%s: infinite values are taken as missing.", listing(names, separator="; "))
        series = series.with_values(np.where(unusable, np.nan, series.rows.values))
    leaves, labels = hierarchy.leaves(series, options.ended)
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
    if setup.space.shared:
        pools[:-count] = -1
        taught = nodes = on_one_grid(nodes)
    else:
        limits = options.inputs.limits
        if limits.exclude is not None:
            grid = layout.aligned(leaves.values, leaves.ticks)
            own = TimeSeries.of(grid, labels.take(range(size - count, size)), leaves.calendar)
            leaves = leaves._replace(values=limits.included(own).values)
        parents = histories.of_parents(
            sums, leaves, _with_gaps_filled(setup, options, leaves, labels)
        )
        taught = aggregation.aggregate(sums, leaves, labels, parents)
    lookup = options.inputs.lookup(labels, nodes.calendar, hierarchy)
    needless = (twins != np.arange(size)) | over
    found = fitting.fitted(setup, taught, np.where(needless, -1, pools), lookup, earlier)
    status = np.where(over, np.array(Status.ENDED, object), found.status[twins])
    status[(pools[twins] < 0) & ~over] = Status.EMPTY
    if len(lost := np.flatnonzero(np.isin(status, [Status.UNSUITED, Status.FAILED])[-count:])):
        row = size - count + lost[0]
        raise InputError(
            f"A hierarchy needs all its leaves. {labels.describe(row)}: {NOTES[status[row]]}."
        )
    # A parent that has no forecast of its own still has the sum of its leaves'.
    known = hierarchy.totals(np.isin(status[-count:], FORECASTABLE)) > 0
    status[known & ~np.isin(status, FORECASTABLE)] = Status.SUMMED
    if options.reconcile == "top_down" and status[hierarchy.ancestors[0, 0]] == Status.SUMMED:
        raise InputError("top_down needs a forecast of the total, which could not be fitted.")
    floors = np.where(
        hierarchy.totals(np.isinf(found.floors[-count:]) & known[-count:]), -np.inf, 0
    )
    constants = np.where(over, 0, found.constants[twins])
    whole = (
        measures.support(setup.space, nodes.rows.values[-count:]).whole.all()
        and not np.isinf(floors).any()
    )
    return nodes, Outcome(status, floors, constants, np.full(size, whole), found.parts)


def on_one_grid(series: TimeSeries) -> TimeSeries:
    values, ticks, _ = aggregation.on_one_grid(series)
    return TimeSeries.of(layout.aligned(values, ticks), series.labels, series.calendar)


def _with_gaps_filled(
    setup: Setup, options: Options, leaves: aggregation.Leaves, labels: Labels
) -> np.ndarray:
    """The leaves' terms, with a rough fit's predictions in their gaps, for their parents alone."""
    terms = leaves.terms
    if len(gappy := np.flatnonzero(np.isnan(terms).any(axis=1))):
        if isinstance(setup.method, Bank):
            setup = setup._replace(
                method=dataclasses.replace(setup.method, candidates=32, refine=False, generations=0)
            )
        rows = layout.aligned(leaves.values[gappy], leaves.ticks)
        series = TimeSeries.of(rows, labels.take(gappy - len(terms)), leaves.calendar)
        lookup = options.inputs.lookup(series.labels, series.calendar, None)
        guesses = fitting.fitted(setup, series, 0, lookup).predictions(len(leaves.ticks))
        terms[gappy] = np.where(np.isnan(terms[gappy]), guesses, terms[gappy])
    return terms
