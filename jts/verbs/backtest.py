"""`backtest`: forecast from past origins, and score against what came next."""

import dataclasses
from collections.abc import Sequence
from typing import Any

import numpy as np
import pandas as pd
from jaxtyping import PRNGKeyArray

from jts.blocks.base import Block
from jts.errors import InputError, require_choice, require_count
from jts.hierarchy.nodes import Hierarchy
from jts.reporting import track
from jts.series import alignment
from jts.series.timeseries import TimeSeries
from jts.verbs.fit import fit
from jts.verbs.forecast import Forecast, draws_for, forecast

# The CRPS is twice the mean pinball loss over these. The median and the intervals' ends follow.
CRPS_LEVELS = (np.arange(50) + 0.49) / 50
OTHER_LEVELS = (0.5, 0.1, 0.9, 0.025, 0.975)
GROUPINGS = ("origin", "step", "level", "series")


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
        return f"Backtest of {len(self.rows):,} forecasts\n{self.scores().to_string(index=False)}"


def backtest(
    series: TimeSeries,
    horizon: int,
    folds: int = 4,
    *,
    model: Block | str | None = None,
    spacing: int | None = None,
    key: PRNGKeyArray | None = None,
    draws: int | None = None,
    **options: Any,
) -> Backtest:
    """Fit and forecast at `folds` origins, `spacing` steps apart (by default the horizon).

    The last origin is a horizon before the table's end. Each fit sees nothing after its origin.
    `options` are those of `jts.fit`.
    """
    draws_for(horizon, draws)
    require_count("folds", folds, most=10_000)
    require_count("spacing", spacing := horizon if spacing is None else spacing, most=10**8)
    truth = series = series.regular()
    ticks = alignment.union(series.rows)
    origins = len(ticks) - horizon - spacing * np.arange(folds)[::-1]
    if origins[0] < 2:
        raise InputError(f"{len(ticks):,} times are too few for {folds} folds of {horizon} steps.")
    if options.get("hierarchy") is not None:
        if not isinstance(ended := options.get("ended"), int | None) and len(ended):
            raise InputError("A list of ended leaves would tell the future. Give ended as steps.")
        options["hierarchy"] = Hierarchy.of(options["hierarchy"], series)
        truth = options["hierarchy"].aggregate(series, ended)
        options["ended"] = () if ended is None else ended
    seasons = options.get("season")
    seasons = series.calendar.seasons if seasons is None else np.atleast_1d(seasons)
    parts = []
    for origin in track(series.calendar.index(ticks[origins - 1]), "Backtesting"):
        past = series.window(stop=origin, include_stop=True)
        result = forecast(fit(past, model, **options), horizon, key, draws)
        parts.append(_scored(result, truth, origin, round(min(seasons, default=1))))
    return Backtest(pd.concat(parts, ignore_index=True))


def _scored(result: Forecast, truth: TimeSeries, origin: Any, lag: int) -> pd.DataFrame:
    calendar, horizon = truth.calendar, result.horizon
    future = calendar.advance(np.array([calendar.tick(origin)]), np.arange(1, horizon + 1))
    # A series that stopped before the origin is forecast from where it stopped, and not scored.
    begins = result.ticks[:, :1] == future[0]
    actual = np.where(begins, alignment.at(truth.rows, future, "none").values, np.nan)
    table = result.summaries([*OTHER_LEVELS, *CRPS_LEVELS])
    mean, median, low80, high80, low95, high95, *quantiles = np.moveaxis(table, 2, 0)
    errors = actual - quantiles
    naive, scale = _seasonal_naive(result.fit.series, lag, horizon)
    kept = truth.keys.notna()
    levels = [" × ".join(kept.columns[row]) or "total" for row in kept.to_numpy(bool)]
    columns = {
        "level": np.array(levels, object)[:, None],
        "series": np.array([truth.labels.describe(i) for i in range(len(levels))], object)[:, None],
        "step": np.arange(1, horizon + 1),
        "actual": actual,
        "mean": mean,
        "median": median,
        "CRPS": 2 * np.mean(errors * (CRPS_LEVELS[:, None, None] - (errors < 0)), axis=0),
        "in 80": (low80 <= actual) & (actual <= high80),
        "in 95": (low95 <= actual) & (actual <= high95),
        "naive": naive,
        "scale": scale[:, None],
    }
    scored = np.isfinite(actual + mean)
    return pd.DataFrame(
        {"origin": origin}
        | {name: np.broadcast_to(part, scored.shape)[scored] for name, part in columns.items()}
    )


def _seasonal_naive(past: TimeSeries, lag: int, horizon: int) -> tuple[np.ndarray, np.ndarray]:
    """The last value of each step's season, or else the last of all; and its mean past error."""
    values, _, lengths = past.rows
    frame = pd.DataFrame(values.T)
    latest = frame.groupby(frame.index % lag).ffill().fillna(frame.ffill()).to_numpy().T
    places = lengths[:, None] - lag + np.arange(horizon) % lag
    places = np.where(places < 0, np.maximum(lengths[:, None] - 1, 0), places)
    scale = frame.diff(lag).abs().mean()
    return np.take_along_axis(latest, places, axis=1), scale.where(scale > 0).to_numpy()
