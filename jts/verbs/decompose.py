"""`decompose` and `changepoints`: what a fit says about the past."""

import dataclasses
from collections.abc import Sequence
from typing import Any

import equinox as eqx
import jax
import numpy as np
import pandas as pd
from jaxtyping import Array, PRNGKeyArray

from jts.blocks.base import Block, everything
from jts.blocks.linear import Maybe, Zero
from jts.blocks.nonlinear import Changepoint
from jts.errors import InputError, require_count
from jts.inference.density import Data, Density, over_draws
from jts.kernels.precision import checked_key, eagerly
from jts.reporting import track, unused
from jts.series.labels import Key
from jts.verbs import posterior
from jts.verbs.engines.base import Drawn
from jts.verbs.fit import Fit
from jts.verbs.tables import QUANTILES, checked_levels, quantile_names, timed

NOISE = "noise"
MOST_DRAWS = 2**14


@dataclasses.dataclass(frozen=True, eq=False, repr=False)
class Decomposition:
    """The named components of each series, which add up to its values.

    Each is in the data's units: what its term adds to the terms before it. `noise` is the rest. A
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
        frames, ticks = [], data.rows.ticks
        with eagerly():
            for drawn in track(self.fit.drawn(series), "Decomposing"):
                for name, paths in self._components(drawn).items():
                    columns = [paths.mean(axis=0), *np.quantile(paths, levels, axis=0)]
                    frame = pd.DataFrame(
                        dict(zip(["mean", *quantile_names(levels)], columns, strict=True))
                    )
                    own = ticks[drawn.row, drawn.first :][: paths.shape[1]]
                    frames.append(frame.assign(component=name, row=drawn.row, tick=own))
        table = pd.concat(frames, ignore_index=True)
        rows, times = table.pop("row").to_numpy(), data.calendar.index(table.pop("tick").to_numpy())
        return timed(data.labels, rows, times, table[["component", *table.columns[:-1]]])

    def __repr__(self) -> str:
        return f"Decomposition({len(self.fit.status):,} series, {self.count:,} draws)"

    def _components(self, drawn: Drawn) -> dict[str, np.ndarray]:
        steps = self.fit.series.lengths[drawn.row] - drawn.first
        inputs = self.key, *drawn.thinned(self.count), drawn.data, drawn.density
        expected, moving = jax.tree.map(lambda a: np.asarray(a)[..., :steps], _realise(*inputs))
        totals = drawn.scaling.restore(expected)
        parts = np.diff(totals, axis=1, prepend=0)
        found: dict[str, np.ndarray] = {}
        for term, part in zip(drawn.density.terms, parts.swapaxes(0, 1), strict=True):
            if not _is_silent(term):
                found[unused(_label(term), found)] = part
        # What silent terms add is the level that the transform measures from.
        if found:
            found[next(iter(found))] += totals[:, -1] - sum(found.values())
        values = self.fit.series.values[drawn.row, drawn.first :][:steps]
        return found | {NOISE: values - totals[:, -1]} | moving


def decompose(fit: Fit, key: PRNGKeyArray | None = None, draws: int = 256) -> Decomposition:
    """Split each series into its model's terms, given all of its values.

    >>> import jts
    >>> series = jts.TimeSeries.from_array([1, 5, 2, 6, 2, 7, 4, 8])
    >>> fit = jts.fit(series, "GlobalTrend() + Seasonal(2)")
    >>> decompose(fit).to_frame().component.unique().tolist()
    ['steady trend', 'season of 2', 'noise']
    """
    require_count("draws", draws, MOST_DRAWS)
    if not isinstance(fit, Fit):
        raise InputError("decompose takes the result of jts.fit.")
    return Decomposition(fit, checked_key(jax.random.key(0) if key is None else key), draws)


def changepoints(fit: Fit) -> pd.DataFrame:
    """For each changepoint, the probability of each time at which its second part may begin."""
    if not any(isinstance(block, Changepoint) for block in everything(fit.model)):
        raise InputError("The model has no Changepoint.")
    frames = []
    with eagerly():
        for drawn in fit.drawn():
            for name, draws in posterior.values(drawn).items():
                if name.endswith(".at"):
                    shares = (
                        pd.Series(np.ceil(draws).ravel().astype(int))
                        .value_counts(True)
                        .sort_index()
                    )
                    start = fit.series.rows.ticks[drawn.row, [drawn.first]]
                    columns = {
                        "changepoint": name.removesuffix(".at"),
                        "probability": shares.to_numpy(),
                    }
                    ticks = fit.series.calendar.advance(start, shares.index.to_numpy())
                    frames.append(pd.DataFrame(columns).assign(row=drawn.row, tick=ticks))
    if not frames:
        raise InputError("The model gives its changepoints' times, so there are none to learn.")
    table = pd.concat(frames, ignore_index=True)
    rows, ticks = table.pop("row").to_numpy(), table.pop("tick").to_numpy()
    return timed(fit.series.labels, rows, fit.series.calendar.index(ticks), table)


def _label(term: Block) -> str:
    return _label(term.block) if isinstance(term, Maybe) else term.label


def _is_silent(term: Block) -> bool:
    if isinstance(term, Maybe):
        return _is_silent(term.block)
    return isinstance(term, Zero) or (term.noisy and not isinstance(term, Changepoint))


@eqx.filter_jit
def _realise(key: PRNGKeyArray, z: Any, sigmas: Any, data: Data, density: Density) -> tuple:
    def one(key: PRNGKeyArray, z: Array, sigma: Array) -> tuple:
        realised = density.realise(key, z, sigma, data)
        return realised.expected, realised.moving

    return over_draws(one, jax.random.split(key, len(z)), z, sigmas)
