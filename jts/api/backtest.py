"""`backtest`: forecast from past origins, and score against what came next."""

import dataclasses
from collections.abc import Sequence
from typing import Any

import numpy as np
import pandas as pd
from jaxtyping import PRNGKeyArray

from jts.api import display
from jts.api.fit import fit, fit_with, series_of
from jts.api.forecast import draws_for, lookup_of, planned
from jts.api.results import Fit
from jts.api.sums import Paths
from jts.blocks.base import Block
from jts.data import alignment
from jts.data.timeseries import TimeSeries
from jts.errors import InputError, require_choice, require_count
from jts.hierarchy.nodes import Hierarchy
from jts.kernels import devices
from jts.kernels.scores import crps
from jts.reporting import log, track

GROUPINGS = ("origin", "step", "level", "series")
DRAWS = 256
# The median, and the ends of the intervals.
LEVELS = np.array([0.5, 0.1, 0.9, 0.025, 0.975])


@dataclasses.dataclass(frozen=True, eq=False, repr=False)
class Backtest:
    """`rows` has one for each origin, series and step that had both a forecast and a value."""

    rows: pd.DataFrame

    def scores(self, by: str | Sequence[str] = ()) -> pd.DataFrame:
        """Means over all rows, or by any of "origin", "step", "level" and "series".

        MASE is the median's error over the series' past error of the seasonal naive forecast. Bias
        is the mean's error over the actual size. The naive forecast is a point, so its CRPS is its
        absolute error.
        """
        by, rows = [by] if isinstance(by, str) else list(by), self.rows
        for name in by:
            require_choice("by", name, GROUPINGS)
        naive = abs(rows["naive"] - rows["actual"])
        terms = {
            "CRPS": rows["CRPS"],
            "MASE": abs(rows["median"] - rows["actual"]) / rows["scale"],
            "bias": rows["mean"] - rows["actual"],
            "cover 80": rows["in 80"],
            "cover 95": rows["in 95"],
            "naive CRPS": naive,
            "naive MASE": naive / rows["scale"],
            "size": abs(rows["actual"]),
        }
        groups = [rows[name] for name in by] or pd.Series("all", rows.index, name="rows")
        means = pd.DataFrame(terms).groupby(groups, sort=False).mean()
        return means.assign(bias=means["bias"] / means["size"]).drop(columns="size")

    def __repr__(self) -> str:
        return display.text(
            f"Backtest of {len(self.rows):,} forecasts", self.scores("level").reset_index()
        )


def backtest(
    series: TimeSeries | Any,
    horizon: int,
    folds: int = 4,
    *,
    model: Block | str | None = None,
    spacing: int | None = None,
    own_ends: bool = False,
    key: PRNGKeyArray | None = None,
    draws: int | None = None,
    **options: Any,
) -> Backtest:
    """Fit at the first of `folds` origins, update to each later one, and forecast from all.

    They are `spacing` steps apart (by default the horizon), and the last is a horizon before the
    table's end; or with `own_ends`, before each series' own. Nothing after an origin is seen but
    the regressors. `options` are those of `jts.fit`.
    """
    draws_for(horizon, draws)
    require_count("folds", folds, most=10_000)
    require_count("spacing", spacing := horizon if spacing is None else spacing, most=10**8)
    if options.get("hosts"):
        raise InputError("A backtest runs on one host.")
    series, options["regressors"] = series_of(
        series, options.get("regressors"), options.get("hierarchy")
    )
    truth = series
    rows, ticks = series.rows, alignment.union(series.rows)
    backs = horizon + spacing * np.arange(folds)[::-1]
    if (length := rows.lengths.max() if own_ends else len(ticks)) - backs[0] < 2:
        raise InputError(f"{length:,} times are too few for {folds} folds of {horizon} steps.")
    if options.get("hierarchy") is not None:
        if own_ends:
            raise InputError(
                "The series of a hierarchy share their origins, so own_ends cannot apply."
            )
        if not isinstance(ended := options.get("ended"), int | None) and len(ended):
            raise InputError("A list of ended leaves would tell the future. Give ended as steps.")
        options["hierarchy"] = Hierarchy.of(options["hierarchy"], series)
        truth = options["hierarchy"].aggregate(series, ended)
        options["ended"] = () if ended is None else ended
    elif not own_ends and (early := np.count_nonzero(rows.lasts <= ticks[-backs[0] - 1])):
        log.warning(
            "%s series end before the first origin, and are not scored. See --own-ends.",
            f"{early:,}",
        )
    seasons = options.get("season")
    seasons = series.calendar.seasons if seasons is None else np.atleast_1d(seasons)
    nodes = truth.keys.notna()
    names = {
        "level": np.array(
            [" × ".join(nodes.columns[row]) or "total" for row in nodes.to_numpy(bool)], object
        ),
        "series": np.array([truth.labels.describe(row) for row in range(len(nodes))], object),
    }
    latest: Fit | None = None
    parts = []
    for back in track(backs.tolist(), "Backtesting"):
        stops = np.maximum(rows.lengths - back, 0) if own_ends else rows.before(ticks[-back])
        calendar = latest.series.calendar if latest else series.calendar
        past = TimeSeries.of(rows.cut(0 * stops, stops), series.labels, calendar)
        if latest:
            with devices.using(*latest.runtime):
                latest = fit_with(past, latest.options, latest)
        else:
            latest = fit(past, model, key=key, **options)
        count = draws or min(DRAWS, draws_for(horizon, None, latest.hierarchy))
        start = None if own_ends else ticks[-back]
        parts.append(
            _scored(
                latest, horizon, key, count, truth, start, round(min(seasons, default=1)), names
            )
        )
    return Backtest(pd.concat(parts, ignore_index=True))


def _scored(
    past: Fit,
    horizon: int,
    key: Any,
    count: int,
    truth: TimeSeries,
    start: int | None,
    lag: int,
    names: dict,
) -> pd.DataFrame:
    result = planned(past, horizon, key, count, lookup_of(past))
    calendar, (values, ticks, lengths) = truth.calendar, truth.rows
    places = calendar.steps_between(ticks[:, 0], result.ticks[:, 0])[:, None] + np.arange(horizon)
    # A series that stopped before the origin is forecast from where it stopped, and not scored.
    inside = (
        (places >= 0)
        & (places < lengths[:, None])
        & (result.ticks[:, :1] >= (start or result.ticks.min()))
    )
    actual = np.where(
        inside, np.take_along_axis(values, places.clip(0, values.shape[1] - 1), 1), np.nan
    )
    ranks = (LEVELS * (count + 1) - 1).clip(0, count - 1).round().astype(int)
    luck = np.random.default_rng(0)

    def summarise(block: Paths) -> np.ndarray:
        drawn = np.sort(block.draws, axis=2)
        y = actual[block.rows, block.steps, None]
        below, equal = (np.count_nonzero(side, axis=2) for side in (drawn < y, drawn == y))
        pit = (below + luck.random(below.shape) * (equal + 1)) / (count + 1)
        median = drawn[..., [(count - 1) // 2, count // 2]].mean(axis=2)
        own = [drawn.mean(axis=2), crps(np.moveaxis(drawn, 2, 0), y[..., 0]), pit, median]
        return np.concatenate([np.stack(own, axis=2), drawn[..., ranks[1:]]], axis=2)

    table = result.reduced(summarise, 3 + len(LEVELS))
    mean, score, pit, median, low80, high80, low95, high95 = np.moveaxis(table, 2, 0)
    naive, scale = _seasonal_naive(past.series, lag, horizon)
    columns = {
        "origin": past.series.rows.lasts[:, None],
        **{name: texts[:, None] for name, texts in names.items()},
        "step": np.arange(1, horizon + 1),
        "actual": actual,
        "mean": mean,
        "median": median,
        "CRPS": score,
        "PIT": pit,
        "in 80": (low80 <= actual) & (actual <= high80),
        "in 95": (low95 <= actual) & (actual <= high95),
        "naive": naive,
        "scale": scale[:, None],
    }
    scored = np.isfinite(actual + mean)
    frame = pd.DataFrame(
        {n: np.broadcast_to(part, scored.shape)[scored] for n, part in columns.items()}
    )
    return frame.assign(origin=calendar.index(frame["origin"].to_numpy()))


def _seasonal_naive(past: TimeSeries, lag: int, horizon: int) -> tuple[np.ndarray, np.ndarray]:
    """The last value of each step's season, or else the last of all; and its mean past error."""
    values, _, lengths = past.rows
    index = np.where(np.isnan(values), -1, np.arange(values.shape[1]))
    cycles = np.pad(index, [(0, 0), (0, -values.shape[1] % lag)], constant_values=-1)
    latest = cycles.reshape(len(values), -1, lag).max(axis=1)
    places = np.take_along_axis(latest, (lengths[:, None] + np.arange(horizon)) % lag, axis=1)
    places = np.where(places < 0, index.max(axis=1, keepdims=True), places)
    errors = abs(values[:, lag:] - values[:, :-lag])
    scale = np.nansum(errors, axis=1) / np.maximum(np.sum(errors >= 0, axis=1), 1)
    return np.take_along_axis(values, places, axis=1), np.where(scale > 0, scale, np.nan)
