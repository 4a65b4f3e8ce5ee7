"""Add up a log of transactions by period."""

import dataclasses
from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from jts.data import alignment, cycles, doubts, grid, stepping
from jts.data.calendar import DAY, HOUR, Calendar, Step
from jts.data.labels import Key, Labels
from jts.data.layout import Flat, Rows
from jts.errors import InputError
from jts.reporting import counted, listing, log

ADDING = ("sum", "count")
# Rows that lie on the step are still a log if this share of them repeat a series and time.
REPEATED_SHARE = 0.2
# A period is partial if the part that the log lacks usually has this share of the rows, and,
# unless periods begin like clockwork, too many times for chance to leave it empty.
PARTIAL_SHARE, PARTIAL_TIMES = 0.02, 4


class State(NamedTuple):
    """What the next part of a log needs to be added up as if it had come with this one."""

    bins: tuple  # the fields of the periods' step, dated by their start...
    given: tuple  # ...and of the step that was asked for
    origin: int  # the start of the last period
    last: int  # the last time
    lead: int  # the first period is partial if its first time is later in it than this...
    trail: int  # ...and the last, if its last time is further from its end
    totals: tuple[tuple[Key, float], ...]  # of the last period, whether it was kept or not


def is_log(flat: Flat, labels: Labels, calendar: Calendar, step: Step, how: str) -> bool:
    """Whether rows that are combined by `how` are events, and not each a period's value."""
    repeats = np.count_nonzero((np.diff(flat.ticks) == 0) & (np.diff(flat.series) == 0))
    is_repeated = how == "count" or (how == "sum" and repeats > REPEATED_SHARE * len(flat.ticks))
    return bool(is_repeated) or _needs_bins(np.unique(flat.ticks), labels, calendar, step)


def settled(
    flat: Flat,
    labels: Labels,
    calendar: Calendar,
    step: Step,
    options: Mapping[str, Any],
    name: doubts.Namer,
    settle: grid.Settler,
) -> tuple[Rows, Labels, Calendar]:
    """A log's periods as series. Those of a sum or a count that have no row are zeros."""
    how, count = options["duplicates"], len(flat.ticks)
    if options.get("absent") is None and "log" not in labels.choices:
        doubts.refuse_stray_time(flat, np.unique(flat.ticks), calendar, name)
    absent = options.get("absent") or labels.choices.get("absent")
    absent = (absent or "zero") if how in ADDING else "missing"
    flat, labels, step = _totals(flat, labels, calendar, step, how, zeros=absent == "zero")
    log.info("Combined %s into periods of %s, by their %s.", counted(count, "row"), step, how)

    def whose(positions: np.ndarray) -> str:
        return listing(map(labels.describe, np.unique(flat.series[positions])))

    rows, calendar = settle(flat, np.unique(flat.ticks), labels, calendar, step, absent, whose)
    return rows, labels.remembering(absent=absent), calendar


def _totals(
    flat: Flat, labels: Labels, calendar: Calendar, step: Step, how: str, zeros: bool
) -> tuple[Flat, Labels, Step]:
    """One entry for each series and period with a row, and the periods' step.

    With `zeros`, the last period has an entry even if it has no row.
    """
    ticks, earlier = np.unique(flat.ticks), labels.choices.get("log")
    if not _needs_bins(ticks, labels, calendar, step):
        return combined(flat, how), labels, step
    state = State(*earlier) if earlier else None
    bins, step, edges = _bins(ticks, calendar, step, state)
    first, last = edges.searchsorted(ticks[[0, -1]], "right") - 1
    lead, trail = (state.lead, state.trail) if state else _margins(flat.ticks, ticks, edges)
    adding, end = how in ADDING, int(ticks[-1])
    cut_short = adding and ticks[0] - edges[first] > lead
    goes_on = state and (ticks[0] > state.last or (cut_short and edges[first] == state.origin))
    if adding and state and goes_on:
        (flat, labels), cut_short, end = (
            _continued(flat, labels, state),
            False,
            max(end, state.last),
        )
    unfinished = adding and edges[last + 1] - end > trail
    partial = sorted({*[first] * bool(cut_short), *[last] * bool(unfinished)})
    periods = edges.searchsorted(flat.ticks, "right") - 1
    result = combined(flat._replace(ticks=periods), how)
    if state is None or end >= state.last:
        final = result.where(result.ticks == last)
        keys = (labels.keys[row] for row in final.series)
        kept = tuple(zip(keys, np.nan_to_num(final.values).tolist(), strict=True))
        steps = (dataclasses.astuple(each) for each in (bins.even_step, step))
        labels = labels.remembering(log=(*steps, int(edges[last]), end, lead, trail, kept))
    for period in partial:
        rows = counted(np.count_nonzero(periods == period), "row")
        log.info("Left out the partial period from %s, with %s.", bins.text(edges[period]), rows)
    result, last = result.where(~np.isin(result.ticks, partial)), last - (last in partial)
    if not len(result.ticks) and state is None:
        raise InputError(f"The rows cover no whole period of {step}. Choose a shorter --step.")
    if zeros and len(result.ticks) and result.ticks.max() < last:
        result = Flat(*map(np.append, result, (result.series[-1], last, 0.0), strict=True))
    dates, dated = alignment.dated_as(step, bins, edges)
    used, series = np.unique(result.series, return_inverse=True)
    return Flat(series, dates[result.ticks], result.values), labels.take(used), dated.even_step


def combined(flat: Flat, how: str) -> Flat:
    """One entry for each series and time."""
    fresh = np.append(True, (np.diff(flat.ticks) != 0) | (np.diff(flat.series) != 0))
    grouped = pd.Series(flat.values).groupby(np.cumsum(fresh))
    values = grouped.sum(min_count=1) if how in ADDING else grouped.agg(how)
    return flat.where(fresh)._replace(values=values.to_numpy())


def _needs_bins(ticks: np.ndarray, labels: Labels, calendar: Calendar, step: Step) -> bool:
    """Whether the distinct `ticks` lie within periods, and are not the periods' own dates."""
    if "log" in labels.choices:
        return labels.choices["log"] is not None
    calendar.require_suits(step)
    wall = calendar.nominal(ticks)
    if calendar.dated and step.ticks >= DAY and np.ptp(wall % DAY):
        return True
    if step.unit == "business day":
        return not cycles.is_on(wall, step).all()
    gaps = stepping.Gaps(calendar, ticks[:-1], ticks[1:], np.ones(len(ticks) - 1))
    return bool(gaps.off(stepping.fitted_to(step, gaps, ticks)).any())


def _bins(
    ticks: np.ndarray, calendar: Calendar, step: Step, state: State | None
) -> tuple[Calendar, Step, np.ndarray]:
    """The periods' calendar, the step that they were made for, and their edges."""
    if state:
        bins, step = dataclasses.replace(calendar, step=Step(*state.bins)), Step(*state.given)
        last = max(ticks[-1], state.origin)
        return bins, step, alignment.bin_edges(bins, ticks[0], last, state.origin, 1)
    if calendar.zone and step.unit == "elapsed" and step.count > HOUR:
        step = Step("clock", step.count)  # so that they begin at the same hours all year
    bins, origin = alignment.binning(calendar, step, None), None
    if calendar.dated and step.ticks < DAY:
        origin = int(calendar.from_wall(calendar.wall(ticks[:1]) // DAY * DAY)[0])
    return bins, step, alignment.bin_edges(bins, ticks[0], ticks[-1], origin, 1)


def _margins(rows: np.ndarray, ticks: np.ndarray, edges: np.ndarray) -> tuple[int, int]:
    """How late in a whole period its first row may be, and how early its last.

    `rows` are the times of all rows, and `ticks` the distinct ones.
    """
    own, periods = (edges.searchsorted(times, "right") - 1 for times in (rows, ticks))
    turns = np.flatnonzero(np.diff(periods))
    if not len(turns):
        # With no other period to compare, a margin may be about as long as a gap.
        margin = int(2 * np.diff(ticks).max() if len(ticks) > 1 else np.ptp(edges))
        return margin, margin

    def limit(of_rows: np.ndarray, of_times: np.ndarray, usual: np.ndarray) -> int:
        """From the distances of rows, of times, and of each period's nearest, to that edge."""
        found = max(np.median(usual), np.quantile(of_rows, PARTIAL_SHARE, method="lower"))
        clockwork = np.mean(usual == usual.min()) > 0.5 and (of_times == usual.min()).sum() > 1
        by_chance = np.quantile(of_times, min(PARTIAL_TIMES * len(turns) / len(ticks), 1))
        return int(found if clockwork else max(found, by_chance))

    leads, trails = ticks - edges[periods], edges[periods + 1] - ticks
    return (
        limit(rows - edges[own], leads, leads[turns + 1]),
        limit(edges[own + 1] - rows, trails, trails[turns]),
    )


def _continued(flat: Flat, labels: Labels, state: State) -> tuple[Flat, Labels]:
    """With the totals of the earlier part's last period, in the place of its rows."""
    flat = flat.where(flat.ticks > state.last)
    keys, amounts = zip(*state.totals, strict=True)
    places = {key: row for row, key in enumerate(dict.fromkeys((*labels.keys, *keys)))}
    before: tuple = (
        np.array([places[key] for key in keys]),
        np.full(len(keys), state.last),
        amounts,
    )
    flat = Flat(*map(np.append, before, flat, strict=True))
    ordered = flat.where(np.argsort(flat.series, kind="stable"))
    return ordered, dataclasses.replace(labels, keys=tuple(places))
