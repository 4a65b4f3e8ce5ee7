"""`decompose`, `changepoints` and `regimes`: a fit or a forecast in its parts."""

import collections
import dataclasses
import re
from collections.abc import Iterator, Sequence

import numpy as np
import pandas as pd
from jaxtyping import PRNGKeyArray
from scipy import sparse

from jts.api.forecast import Forecast
from jts.api.parts import BASELINE
from jts.api.results import Fit
from jts.api.tables import QUANTILES, checked_levels, quantile_names, timed
from jts.blocks.base import everything
from jts.blocks.nonlinear import Changepoint
from jts.blocks.switching import Switching
from jts.data.labels import Key
from jts.data.text import TEXT
from jts.errors import InputError, require_count
from jts.inference.space import Space
from jts.kernels import devices
from jts.kernels.batching import concatenate
from jts.kernels.precision import eagerly, key_or_default

NOISE, REGIME = "noise", re.compile(r"regime \d+( of switch \d+)?")
USUAL_DRAWS, FEWEST_DRAWS, MOST_DRAWS = 256, 32, 2**14
# Draws × steps of one series.
USUAL_DRAWN, MOST_DRAWN = 2**23, 2**25


@dataclasses.dataclass(frozen=True, eq=False, repr=False)
class Decomposition:
    """The named components of each series, which add up to its values.

    Each is what its term adds to the terms before it, in the data's units. A regressor's is
    measured from its baseline: zero for a flag, and otherwise its mean. `noise` is the rest. A
    parameter that moves, such as a volatility, follows under its own name, outside the sum.

    Of a forecast, they are a `baseline` and each season, holiday and regressor, whose means add up
    to its mean. In a hierarchy, a sum's are then those of its leaves added up.
    """

    fit: Fit
    key: PRNGKeyArray
    count: int
    forecast: Forecast | None = None

    def to_frame(
        self, quantiles: Sequence[float] = QUANTILES, series: Sequence[str | Key] = ()
    ) -> pd.DataFrame:
        """The keys, the time, `component`, `mean` and the quantiles; of all series, or of these."""
        levels, data, names, blocks = checked_levels(quantiles), self.fit.series, [], []
        with devices.using(*self.fit.runtime), eagerly():
            for row, ticks, parts in (self._future if self.forecast else self._past)(series):
                for name, paths in parts.items():
                    # NumPy finds quantiles several times as fast among sorted draws.
                    drawn = np.sort(paths.T, axis=1)
                    table = np.vstack([drawn.mean(axis=1), np.quantile(drawn, levels, axis=1)])
                    blocks.append((np.full(len(ticks), row), ticks, table.T))
                    names += [name] * len(ticks)
        rows, times, table = concatenate(blocks)
        order = np.argsort(rows, kind="stable")
        frame = pd.DataFrame(table[order], columns=["mean", *quantile_names(levels)])
        frame.insert(0, "component", pd.array(names, TEXT)[order])
        return data.labels.native(
            timed(data.labels, rows[order], data.calendar.index(times[order]), frame)
        )

    def _past(self, series: Sequence[str | Key]) -> Iterator[tuple[int, np.ndarray, dict]]:
        values, ticks, lengths = self.fit.series.rows
        for row, *groups in self.fit.components(series, self.key, self.count):
            own = slice(_first(self.fit, row), lengths[row])
            parts, moving = ({n: part[:, own] for n, part in group.items()} for group in groups)
            yield (
                row,
                ticks[row, own],
                parts | {NOISE: values[row, own] - sum(parts.values())} | moving,
            )

    def _future(self, series: Sequence[str | Key]) -> Iterator[tuple[int, np.ndarray, dict]]:
        fit, forecast = self.fit, self.forecast
        assert forecast
        rows = np.array(fit.series.labels.find([series] if isinstance(series, str) else series, {}))
        rows, size = rows[fit.forecastable[rows]], len(fit.status)
        matrix = fit.hierarchy.matrix if fit.hierarchy else sparse.eye_array(size, format="csr")
        above, means = matrix[rows].T.tocsr(), forecast.summaries((), rows)[..., 0]
        leaves = np.flatnonzero(np.diff(above.indptr)) + forecast.uppers
        left = np.diff(matrix[rows].indptr)
        totals: dict[int, dict] = collections.defaultdict(dict)

        def finished(place: int) -> tuple[int, np.ndarray, dict]:
            parts = {BASELINE: np.zeros((1, forecast.horizon))} | totals.pop(place)
            # The baseline has what combining candidates, reconciling or a target has moved.
            parts[BASELINE] = (
                parts[BASELINE] + means[place] - sum(p.mean(axis=0) for p in parts.values())
            )
            return rows[place], forecast.ticks[rows[place]], parts

        names = [fit.series.names[leaf] for leaf in leaves]
        for leaf, parts, _ in fit.components(names, self.key, self.count, forecast.request):
            for place in above[[leaf - forecast.uppers]].indices:
                totals[place] |= {n: part + totals[place].get(n, 0) for n, part in parts.items()}
                left[place] -= 1
                if not left[place]:
                    yield finished(place)
        yield from map(finished, list(totals))

    def __repr__(self) -> str:
        return f"Decomposition({len(self.fit.status):,} series, {self.count:,} draws)"


def decompose(
    fit: Fit | Forecast, key: PRNGKeyArray | None = None, draws: int | None = None
) -> Decomposition:
    """Split each series into its model's terms, given all of its values; or likewise a forecast.

    `draws` is by default 256, and fewer for series of over 32,768 steps.

    >>> import jts
    >>> series = jts.TimeSeries.from_array([1, 5, 2, 6, 2, 7, 4, 8])
    >>> fit = jts.fit(series, "GlobalTrend() + Seasonal(2)")
    >>> decompose(fit).to_frame().component.unique().tolist()
    ['steady trend', 'season of 2', 'noise']
    """
    forecast = fit if isinstance(fit, Forecast) else None
    fit = fit.fit if isinstance(fit, Forecast) else fit
    if not isinstance(fit, Fit) or (forecast and forecast.is_sum):
        raise InputError("decompose takes the result of jts.fit, or a forecast before any totals.")
    steps = int(fit.series.lengths.max())
    if draws is None:
        draws = min(max(USUAL_DRAWN // steps, FEWEST_DRAWS), USUAL_DRAWS)
    require_count("draws", draws, MOST_DRAWS)
    if draws * steps > MOST_DRAWN:
        raise InputError(
            f"{draws:,} draws of {steps:,} steps are more than the limit of {MOST_DRAWN:,} numbers."
            " Decompose with fewer draws, or fit a shorter history."
        )
    return Decomposition(fit, key_or_default(key), draws, forecast)


def changepoints(fit: Fit) -> pd.DataFrame:
    """For each changepoint, the probability of each time at which its second part may begin."""
    if not (
        isinstance(fit, Fit) and any(isinstance(b, Changepoint) for b in everything(fit.model))
    ):
        raise InputError("changepoints takes the fit of a model that has a Changepoint.")
    frames = []
    with eagerly():
        for row, values in fit.drawn():
            for name, draws in values.items():
                if name.endswith(".at"):
                    shares = (
                        pd.Series(np.ceil(draws).ravel().astype(int))
                        .value_counts(True)
                        .sort_index()
                    )
                    start = fit.series.rows.ticks[row, [_first(fit, row)]]
                    columns = {
                        "changepoint": name.removesuffix(".at"),
                        "probability": shares.to_numpy(),
                    }
                    ticks = fit.series.calendar.advance(start, shares.index.to_numpy())
                    frames.append(pd.DataFrame(columns).assign(row=row, tick=ticks))
    if not frames:
        raise InputError("The model gives its changepoints' times, so there are none to learn.")
    table = pd.concat(frames, ignore_index=True)
    rows, ticks = table.pop("row").to_numpy(), table.pop("tick").to_numpy()
    return fit.series.labels.native(
        timed(fit.series.labels, rows, fit.series.calendar.index(ticks), table)
    )


def regimes(fit: Fit, key: PRNGKeyArray | None = None) -> pd.DataFrame:
    """The keys, the time, each `regime` and its `probability`, given all of the series' values."""
    if not (isinstance(fit, Fit) and Space.of(fit.model).has(Switching)):
        raise InputError("regimes takes the fit of a model that has a Switching block.")
    blocks, data = [], fit.series
    with devices.using(*fit.runtime), eagerly():
        for row, ticks, parts in decompose(fit, key)._past(()):
            for name in filter(REGIME.fullmatch, parts):
                own = np.full(len(ticks), row), ticks, np.full(len(ticks), name, object)
                blocks.append((*own, parts[name].mean(axis=0)))
    rows, ticks, names, chances = concatenate(sorted(blocks, key=lambda block: block[0][0]))
    table = pd.DataFrame({"regime": pd.array(names, TEXT), "probability": chances})
    return data.labels.native(timed(data.labels, rows, data.calendar.index(ticks), table))


def _first(fit: Fit, row: int) -> int:
    """The step at which a series' model begins."""
    shared = Space.of(fit.model).shared
    return 0 if shared else int(np.argmax(~np.isnan(fit.series.rows.values[row])))
