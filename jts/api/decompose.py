"""`decompose` and `changepoints`: what a fit says about the past."""

import dataclasses
from collections.abc import Sequence

import numpy as np
import pandas as pd
from jaxtyping import PRNGKeyArray

from jts.api.results import Fit
from jts.api.tables import QUANTILES, checked_levels, quantile_names, timed
from jts.blocks.base import everything
from jts.blocks.nonlinear import Changepoint
from jts.data.labels import Key
from jts.data.text import TEXT
from jts.errors import InputError, require_count
from jts.inference.space import Space
from jts.kernels.batching import concatenate
from jts.kernels.precision import eagerly, key_or_default

NOISE = "noise"
USUAL_DRAWS, FEWEST_DRAWS, MOST_DRAWS = 256, 32, 2**14
# Draws × steps of one series.
USUAL_DRAWN, MOST_DRAWN = 2**23, 2**25


@dataclasses.dataclass(frozen=True, eq=False, repr=False)
class Decomposition:
    """The named components of each series, which add up to its values.

    Each is what its term adds to the terms before it, in the data's units. A regressor's is
    measured from its baseline: zero for a flag, and otherwise its mean. `noise` is the rest. A
    parameter that moves, such as a volatility, follows under its own name, outside the sum.
    """

    fit: Fit
    key: PRNGKeyArray
    count: int

    def to_frame(
        self, quantiles: Sequence[float] = QUANTILES, series: Sequence[str | Key] = ()
    ) -> pd.DataFrame:
        """The keys, the time, `component`, `mean` and the quantiles; of all series, or of these."""
        levels, data = checked_levels(quantiles), self.fit.series
        names, blocks, (values, ticks, lengths) = [], [], data.rows
        with eagerly():
            for row, parts, moving in self.fit.components(series, self.key, self.count):
                own = slice(_first(self.fit, row), lengths[row])
                parts, moving = (
                    {n: part[:, own] for n, part in group.items()} for group in (parts, moving)
                )
                noise, steps = values[row, own] - sum(parts.values()), own.stop - own.start
                for name, paths in (parts | {NOISE: noise} | moving).items():
                    # NumPy finds quantiles several times as fast among sorted draws.
                    drawn = np.sort(paths.T, axis=1)
                    table = np.vstack([drawn.mean(axis=1), np.quantile(drawn, levels, axis=1)])
                    blocks.append((np.full(steps, row), ticks[row, own], table.T))
                    names += [name] * steps
        rows, times, table = concatenate(blocks)
        order = np.argsort(rows, kind="stable")
        frame = pd.DataFrame(table[order], columns=["mean", *quantile_names(levels)])
        frame.insert(0, "component", pd.array(names, TEXT)[order])
        return data.labels.native(
            timed(data.labels, rows[order], data.calendar.index(times[order]), frame)
        )

    def __repr__(self) -> str:
        return f"Decomposition({len(self.fit.status):,} series, {self.count:,} draws)"


def decompose(fit: Fit, key: PRNGKeyArray | None = None, draws: int | None = None) -> Decomposition:
    """Split each series into its model's terms, given all of its values.

    `draws` is by default 256, and fewer for series of over 32,768 steps.

    >>> import jts
    >>> series = jts.TimeSeries.from_array([1, 5, 2, 6, 2, 7, 4, 8])
    >>> fit = jts.fit(series, "GlobalTrend() + Seasonal(2)")
    >>> decompose(fit).to_frame().component.unique().tolist()
    ['steady trend', 'season of 2', 'noise']
    """
    if not isinstance(fit, Fit):
        raise InputError("decompose takes the result of jts.fit.")
    steps = int(fit.series.lengths.max())
    if draws is None:
        draws = min(max(USUAL_DRAWN // steps, FEWEST_DRAWS), USUAL_DRAWS)
    require_count("draws", draws, MOST_DRAWS)
    if draws * steps > MOST_DRAWN:
        raise InputError(
            f"{draws:,} draws of {steps:,} steps are more than the limit of {MOST_DRAWN:,} numbers."
            " Decompose with fewer draws, or fit a shorter history."
        )
    return Decomposition(fit, key_or_default(key), draws)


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


def _first(fit: Fit, row: int) -> int:
    """The step at which a series' model begins."""
    shared = Space.of(fit.model).shared
    return 0 if shared else int(np.argmax(~np.isnan(fit.series.rows.values[row])))
