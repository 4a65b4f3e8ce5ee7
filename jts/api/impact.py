"""`impact`: what an intervention changed, against a forecast of what would have been.

This is the method of Brodersen et al. (2015), with jts's models in the place of theirs.
"""

import dataclasses
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import pandas as pd
from jaxtyping import Float, Int, PRNGKeyArray

from jts.api import display, drawing
from jts.api.fit import fit, series_of
from jts.api.forecast import Forecast, Summary
from jts.api.frequencies import refuse_mixed
from jts.api.inputs import Inputs
from jts.api.limits import Limits
from jts.api.options import Options, checked_season, report_seasons, seasons_of
from jts.api.sums import Paths
from jts.api.tables import QUANTILES, checked_levels, quantile_names, timed, with_keys
from jts.blocks.base import Block
from jts.blocks.language import parse
from jts.data.spans import EARLIEST, SideTable
from jts.data.timeseries import TimeSeries
from jts.errors import InputError
from jts.inference.space import Space
from jts.kernels.precision import key_or_default
from jts.reporting import listing, log


@dataclasses.dataclass(frozen=True, eq=False, repr=False)
class Impact:
    """An effect is an actual value less a draw of what it would have been."""

    counterfactual: Forecast
    actual: Float[np.ndarray, "series steps"]  # NaN where there is none
    lengths: Int[np.ndarray, " series"]  # the steps from each one's start to its end

    def to_frame(self, quantiles: Sequence[float] = QUANTILES, cumulative: bool = False) -> Any:
        """The keys, the time, `actual`, `expected`, and the effect's `mean` and quantiles.

        With `cumulative`, all are totals from the start on, which pass over missing values.
        """
        forecast, levels = self.counterfactual, checked_levels(quantiles)
        cells = np.nonzero(np.arange(forecast.horizon) < self.lengths[:, None])
        actual = np.nancumsum(self.actual, axis=1) if cumulative else self.actual
        table = _table(actual[cells], self.summaries(levels, cumulative)[cells], levels)
        times = forecast.calendar.index(forecast.ticks[cells])
        return forecast.labels.native(timed(forecast.labels, cells[0], times, table))

    def summary(self, quantiles: Sequence[float] = (0.025, 0.5, 0.975)) -> Any:
        """A row for each series, with the totals of `to_frame` over all its steps.

        `relative` is the mean effect over what was expected, and `above zero` its probability of
        being positive.
        """
        return self.counterfactual.labels.native(self._summary(quantiles))

    def summaries(
        self, levels: Sequence[float], cumulative: bool = False, rows: np.ndarray | None = None
    ) -> Float[np.ndarray, "rows steps 1+levels"]:
        """The effect's mean and then its quantiles, of all series or of those at `rows`."""
        summary = Summary(tuple(checked_levels(levels)))
        return self._reduced(lambda x: summary.of(x, False), 1 + len(levels), cumulative, rows)

    def _summary(self, quantiles: Sequence[float]) -> pd.DataFrame:
        summary = Summary(tuple(levels := checked_levels(quantiles)))

        def reduce(effects: np.ndarray) -> np.ndarray:
            above = (1 + np.sign(effects).mean(axis=2, keepdims=True)) / 2
            return np.concatenate([summary.of(effects, False), above], axis=2)

        found = self._reduced(reduce, 2 + len(levels), True, None)[:, -1].copy()
        counts = np.count_nonzero(~np.isnan(self.actual), axis=1)
        found[counts == 0] = np.nan
        table = _table(np.nansum(self.actual, axis=1), found[:, :-1], levels)
        table.insert(0, "steps", counts)
        table["relative"] = table["mean"] / table["expected"].where(table["expected"] > 0)
        table["above zero"] = found[:, -1]
        return with_keys(self.counterfactual.labels, np.arange(len(table)), table)

    def _reduced(self, reduce: Callable, width: int, cumulative: bool, rows: Any) -> np.ndarray:
        # A series' blocks come in the order of their steps.
        totals = np.zeros((len(self.actual), 1, self.counterfactual.count * cumulative))

        def of_block(block: Paths) -> np.ndarray:
            actual = self.actual[block.rows, block.steps, None]
            effects = actual - block.draws
            if cumulative:
                effects = totals[block.rows] + np.where(np.isnan(actual), 0, effects).cumsum(axis=1)
                totals[block.rows] = effects[:, -1:]
            return reduce(effects)

        return self.counterfactual.reduced(of_block, width, rows)

    def __repr__(self) -> str:
        return f"Impact({len(self.actual):,} series, {self.counterfactual.horizon:,} steps)"

    def __str__(self) -> str:
        return display.text(repr(self), self._summary((0.025, 0.975)))

    def _repr_html_(self) -> str:
        return display.html(repr(self), self._summary((0.025, 0.975)))


def impact(
    series: TimeSeries | Any,
    start: Any,
    end: Any = None,
    *,
    regressors: Any = None,
    model: Block | str | None = None,
    draws: int | None = None,
    key: PRNGKeyArray | None = None,
    **options: Any,
) -> Impact:
    """The effect on each series of something that began at `start`.

    Args:
        series: Their values before and after, as `jts.fit` takes them.
        start: The first time that was affected. Or a table of any of the keys, each one's `start`,
            and perhaps its `end`. A series that it does not name is left out.
        end: The last time to look at. By default, each series' last.
        regressors: The controls: series that move with these, and that were not affected.
        model: By default the automatic model, with a sparse prior on the controls.
        draws: As in `jts.forecast`.
        key: The same key gives the same result.
        options: The others of `jts.fit`. With a `hierarchy`, the effects add up.
    """
    hierarchy, key = options.get("hierarchy"), key_or_default(key)
    series, regressors = series_of(series, regressors, hierarchy)
    inputs = Inputs.of(series, regressors, options.get("effects"), options.get("holidays"))
    refuse_mixed(model, "impact")
    series = Limits.of(series, None, options.pop("exclude", None), None).included(series)
    series, firsts, lasts = _treated(series, start, end)
    tied = hierarchy is not None or (model is not None and Space.of(parse(model)).shared)
    if tied and (np.ptp(firsts) or np.ptp(lasts)):
        raise InputError("In a hierarchy, or a model that shares, all need one start and one end.")
    rows = series.rows
    starts, stops = (
        np.sum(rows.inside & (rows.ticks < t[:, None]), 1) for t in (firsts, lasts + 1)
    )
    if not (starts.any() and (stops > starts).any()):
        span = " to ".join(map(series.calendar.text, series.calendar.ticks(list(series.span))))
        side = "from the start on" if starts.any() else "before the start"
        raise InputError(f"There are no values {side}. The series run from {span}.")
    past = TimeSeries.of(rows.cut(0 * starts, starts), series.labels, series.calendar)
    if model is None and options.get("method") in (None, "bank"):
        season = checked_season(options.pop("season", None))
        report_seasons(seasons_of(past, season))
        usual = Options(key, None, season, None, options.get("allow_negative"), inputs)
        model, options["method"], *_ = usual.setup(past, sparse=True)
    closed = _ended(series, options.get("ended"))
    if hierarchy is not None and closed.any():
        # One that closes after the start is still forecast, and then falls short by all of it.
        gone = np.flatnonzero(closed & (stops == starts))
        options["ended"] = [series.names[row] for row in gone]
    options |= {"regressors": inputs.regressors, "holidays": inputs.holidays, "key": key}
    fitted = fit(past, model, **options)
    lookup = drawing.lookup_of(fitted)
    forecast = drawing.planned(fitted, int((stops - starts).max()), key, draws, lookup)
    actual, lengths = _actual(forecast, series, starts, stops, closed)
    lacking = lookup.missing(np.arange(len(actual)), forecast.ticks) if lookup.tables else False
    if (lacking := lacking & ~np.isnan(actual)).any():
        row = np.argmax(lacking.any(axis=1))
        what = lookup.lacking(row, forecast.ticks[row, lacking[row]])
        raise InputError(f"{what} The controls need a value wherever the series have one.")
    if holidays := fitted.options.inputs.holidays:
        holidays.require_cover(forecast.calendar, forecast.ticks[~np.isnan(actual)])
    return Impact(forecast, actual, lengths)


def _treated(series: TimeSeries, start: Any, end: Any) -> tuple[TimeSeries, np.ndarray, np.ndarray]:
    """With the first and the last tick of each."""
    if np.ndim(start) or hasattr(start, "frame") or isinstance(start, dict | list):
        if end is not None:
            raise InputError("With a table of starts, put any ends in its column end.")
    else:
        start = {"start": start} | ({} if end is None else {"end": end})
    spans = SideTable.of(start, series.labels, series.calendar).spans()
    if not len(spans.firsts) or (spans.firsts == EARLIEST).any():
        raise InputError("impact needs a start: a time, or a table with one in each row.")
    rows, owners = spans.members(series.labels)
    counts = np.bincount(owners, minlength=len(series.names))
    if (counts > 1).any():
        raise InputError(f"{series.labels.describe(np.argmax(counts > 1))} has several starts.")
    if len(left := np.flatnonzero(counts == 0)):
        log.info("No start, so left out: %s.", listing(map(series.labels.describe, left.tolist())))
    rows = rows[np.argsort(owners)]
    return series.take(np.sort(owners)), spans.firsts[rows], spans.lasts[rows]


def _ended(series: TimeSeries, ended: Any) -> np.ndarray:
    """A mask of the series that add nothing after their last row. `ended` is as in `jts.fit`."""
    lasts = series.rows.lasts
    if isinstance(ended, int):
        return series.calendar.advance(lasts, np.array(ended)) <= lasts.max()
    names = [ended] if isinstance(ended, str) else list(ended or ())
    return np.isin(np.arange(len(lasts)), series.labels.find(names, {}) if names else [])


def _actual(
    forecast: Forecast,
    series: TimeSeries,
    starts: np.ndarray,
    stops: np.ndarray,
    closed: np.ndarray,
) -> tuple[np.ndarray, np.ndarray]:
    """At the forecast's series and times, and how many steps each has."""
    after = series.rows.cut(starts, stops)
    # A series that began after the start has nothing to be measured against.
    same = (after.ticks[:, 0] == forecast.ticks[forecast.uppers :, 0]) & (starts > 0)
    leaves = np.where(same[:, None], after.values, np.nan)
    if not forecast.hierarchy:
        return leaves, (stops - starts) * same
    leaves[closed[:, None] & (np.arange(forecast.horizon) >= (stops - starts)[:, None])] = 0
    if len(gappy := np.flatnonzero(np.isnan(leaves).any(axis=1))):
        log.warning(
            "%s: where a value or its forecast is missing, so are the sums above it. Their totals"
            " pass over those steps.",
            listing(map(series.labels.describe, gappy.tolist())),
        )
    return forecast.hierarchy.matrix @ leaves, np.full(len(forecast.ticks), forecast.horizon)


def _table(actual: np.ndarray, effects: np.ndarray, levels: Sequence[float]) -> pd.DataFrame:
    columns = np.column_stack([actual, actual - effects[:, 0], effects])
    return pd.DataFrame(columns, columns=["actual", "expected", "mean", *quantile_names(levels)])
