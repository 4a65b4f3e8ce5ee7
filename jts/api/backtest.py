"""`backtest`: forecast from past origins, and score against what came next."""

import dataclasses
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import pandas as pd
import scipy
from jaxtyping import PRNGKeyArray

from jts.api import display
from jts.api.drawing import draws_for, lookup_of, planned
from jts.api.fit import fit, fit_with, series_of
from jts.api.forecast import Forecast
from jts.api.frequencies import refuse_mixed
from jts.api.limits import Limits
from jts.api.others import Others
from jts.api.results import Fit
from jts.api.sums import Paths
from jts.blocks.base import Block
from jts.data import alignment
from jts.data.timeseries import TimeSeries
from jts.errors import InputError, require_choice, require_count
from jts.hierarchy.nodes import Hierarchy
from jts.kernels import devices
from jts.kernels.scores import crps
from jts.reporting import counted, listing, log, track

GROUPINGS = ("origin", "step", "level", "series")
DRAWS = 256
# The median, and the ends of the intervals.
LEVELS = np.array([0.5, 0.1, 0.9, 0.025, 0.975])
PINBALL = {"q0.1": 0.1, "median": 0.5, "q0.9": 0.9}


@dataclasses.dataclass(frozen=True, eq=False, repr=False)
class Backtest:
    """`rows` has one for each origin, series and step that had both a forecast and a value."""

    rows: pd.DataFrame
    others: tuple[str, ...] = ()  # the names of the forecasts that it was run `against`

    def scores(self, by: str | Sequence[str] = ()) -> pd.DataFrame:
        """Means over all rows, or by any of "origin", "step", "level" and "series".

        MASE is the median's error over the series' past error of the seasonal naive forecast. Bias
        is the mean's total error over the total actual size, and WAPE its total absolute error over
        that. The naive forecast is a point, so its CRPS is its absolute error. Other forecasts that
        have quantiles are compared by the pinball loss of q0.1, the median and q0.9.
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
            "WAPE": abs(rows["mean"] - rows["actual"]),
            "size": abs(rows["actual"]),
        }
        shares = ["bias", "WAPE"]
        for name in self.others:
            terms[f"{name} MASE"] = abs(rows[f"{name} median"] - rows["actual"]) / rows["scale"]
            terms[f"{name} bias"] = errors = rows[f"{name} mean"] - rows["actual"]
            terms[f"{name} WAPE"] = abs(errors)
            shares += [f"{name} bias", f"{name} WAPE"]
            if f"{name} q0.1" in rows:
                terms |= {"pinball": self._loss(name, 0), f"{name} pinball": self._loss(name, 1)}
        groups = [rows[name] for name in by] or pd.Series("all", rows.index, name="rows")
        means = pd.DataFrame(terms).groupby(groups, sort=False).mean()
        means[shares] = means[shares].div(means["size"], axis=0)
        return means.drop(columns="size")

    def weight(self, name: str | None = None) -> float:
        """The weight for `jts.combine` that would have done best with that other forecast."""
        name = self.others[0] if name is None and len(self.others) == 1 else name
        if name is None or name not in self.others:
            raise InputError(f"Name one of the backtest's other forecasts: {list(self.others)}.")
        scale, weights = self.rows["scale"].fillna(np.inf), np.arange(21) / 20
        return float(weights[np.argmin([(self._loss(name, w) / scale).sum() for w in weights])])

    def _loss(self, name: str, weight: float) -> pd.Series:
        """Of the blend that `jts.combine` would give: twice the mean pinball loss."""
        rows, total = self.rows, 0
        for column, level in PINBALL.items():
            pair = column if f"{name} q0.1" in rows else "mean"
            errors = rows["actual"] - rows[column] - weight * (rows[f"{name} {pair}"] - rows[pair])
            total += errors * (level - (errors < 0))
        return 2 * total / len(PINBALL)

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
    against: Mapping[str, Any] | None = None,
    **options: Any,
) -> Backtest:
    """Fit at the first of `folds` origins, update to each later one, and forecast from all.

    They are `spacing` steps apart (by default the horizon), and the last is a horizon before the
    table's end; or with `own_ends`, before each series' own. Nothing after an origin is seen but
    the regressors. `options` are those of `jts.fit`. Excluded and censored values are not scored.

    `against` names tables of other forecasts, with the keys, the `origin` (the last time that was
    known), the time, and `mean` or quantiles such as `q0.1`. Only rows that all have are scored.
    """
    draws_for(horizon, draws)
    require_count("folds", folds, most=10_000)
    require_count("spacing", spacing := horizon if spacing is None else spacing, most=10**8)
    if options.get("hosts"):
        raise InputError("A backtest runs on one host.")
    series, options["regressors"] = series_of(
        series, options.get("regressors"), options.get("hierarchy")
    )
    refuse_mixed(model, "backtest")
    if not isinstance(against := against or {}, Mapping) or "naive" in against:
        raise InputError(
            'against names each other forecast, as in {"ours": table}; but not "naive".'
        )
    limits = Limits.of(series, None, options.get("exclude"), options.get("censored"))
    options |= {"exclude": limits.exclude, "censored": limits.censored}
    truth = limits.included(series)
    if limits.censored is not None:
        truth = truth.with_values(np.where(limits.censored.mask(series), np.nan, truth.values))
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
        truth = options["hierarchy"].aggregate(truth, ended)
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
    times = "origin", series.labels.time
    others = {
        str(n): Others.of(t, truth.labels, truth.calendar, *times) for n, t in against.items()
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
        lag = round(min(seasons, default=1))
        parts.append(
            _scored(
                planned(latest, horizon, key, count, lookup_of(latest)),
                truth,
                start,
                lag,
                names,
                others,
            )
        )
    return _common(pd.concat(parts, ignore_index=True), tuple(others))


def _common(rows: pd.DataFrame, others: tuple[str, ...]) -> Backtest:
    """Of the rows that all forecasts have."""
    shared = rows[[f"{name} mean" for name in others]].notna().all(axis=1)
    if others and not shared.any():
        origins = listing(rows["origin"].astype(str).unique(), 6)
        raise InputError(
            f"No series, origin and time is in all of the forecasts. The origins are {origins}."
            " See --folds and --spacing."
        )
    if left := np.count_nonzero(~shared):
        log.warning("Left out %s that another forecast lacks.", counted(left, "row"))
    return Backtest(rows[shared].reset_index(drop=True), others)


def _theirs(other: Others, result: Forecast) -> dict[str, np.ndarray]:
    """Another forecast's columns. The mean of a sum that it lacks is that of its leaves."""
    rows, origins = np.arange(len(result.ticks))[:, None], result.fit.series.rows.lasts[:, None]
    mean, quantiles = other.at(rows, origins, result.ticks)
    found = {"median": quantiles[..., 0] if other.levels.tolist() == [0.5] else mean}
    if len(other.levels) > 1:
        between = scipy.interpolate.make_interp_spline(
            scipy.special.ndtri(other.levels), np.eye(len(other.levels)), 1
        )
        found = {
            name: quantiles @ between(scipy.special.ndtri(level)) for name, level in PINBALL.items()
        }
    mean = np.where(np.isnan(mean), found["median"], mean)
    if result.hierarchy and len(found) == 1:
        mean = np.where(np.isnan(mean), result.hierarchy.matrix @ mean[result.uppers :], mean)
    return found | {
        "mean": mean,
        "median": np.where(np.isnan(found["median"]), mean, found["median"]),
    }


def _scored(
    result: Forecast, truth: TimeSeries, start: int | None, lag: int, names: dict, others: dict
) -> pd.DataFrame:
    past, horizon, count = result.fit, result.horizon, result.count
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
        "q0.1": low80,
        "q0.9": high80,
    }
    for name, other in others.items():
        columns |= {f"{name} {what}": own for what, own in _theirs(other, result).items()}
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
