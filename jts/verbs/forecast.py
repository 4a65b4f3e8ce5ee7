"""`forecast`: from a fit to sample paths, means and quantiles."""

import dataclasses
import functools
from collections.abc import Callable, Sequence
from typing import Any

import jax
import numpy as np
import pandas as pd
from jaxtyping import Float, PRNGKeyArray

from jts.errors import InputError, require_count
from jts.inference import paths
from jts.kernels.precision import eagerly
from jts.series import layout
from jts.verbs.fit import Fit, Status

QUANTILES = (0.1, 0.5, 0.9)
MAX_HORIZON = 100_000
# Numbers in one series' paths, and in the paths of all when they are held at once.
MAX_PATH_SIZE, MAX_DRAWS_SIZE = 2**26, 2**30
LAST_TICK = np.datetime64("9999-12-31", "us").astype(np.int64)


@dataclasses.dataclass(frozen=True, eq=False, repr=False)
class Forecast:
    """The next `horizon` steps of every series, as `count` joint sample paths.

    The paths are fixed by the key, and drawn a few series at a time when they are asked for. So
    means and quantiles take little memory however many series there are, and always agree with
    `draws`. A series that could not be fitted has NaN throughout.
    """

    fit: Fit
    horizon: int
    key: PRNGKeyArray
    count: int
    ticks: np.ndarray

    @property
    def times(self) -> pd.Index:
        """The time of each row of `to_frame`: the first series' steps, then the second's."""
        return self.fit.series.calendar.index(self.ticks.ravel())

    @functools.cached_property
    def draws(self) -> Float[np.ndarray, "count series horizon"]:
        """The paths. A sum over steps or series in one draw is a draw of that sum."""
        if self.ticks.size * self.count > MAX_DRAWS_SIZE:
            gigabytes = self.ticks.size * self.count * 8 / 2**30
            raise InputError(
                f"These draws would take {gigabytes:,.0f} GB. Ask for fewer, or use `to_frame`,"
                " which never holds them all."
            )
        return np.moveaxis(self._reduced(lambda drawn: drawn, self.count), 2, 0)

    @functools.cached_property
    def mean(self) -> Float[np.ndarray, "series horizon"]:
        return self.summaries(())[..., 0]

    def quantiles(
        self, levels: Sequence[float] = QUANTILES
    ) -> Float[np.ndarray, "levels series horizon"]:
        return np.moveaxis(self.summaries(levels)[..., 1:], 2, 0)

    def summaries(
        self, levels: Sequence[float], rows: np.ndarray | None = None
    ) -> Float[np.ndarray, "rows horizon 1+levels"]:
        """The mean and then the quantiles, of all series or of those at the positions `rows`."""
        places = np.array(checked_levels(levels), float) * (self.count - 1)
        below, above = np.floor(places).astype(int), np.ceil(places).astype(int)

        def summarise(drawn: np.ndarray) -> np.ndarray:
            drawn.sort(axis=2)
            low, high = drawn[..., below], drawn[..., above]
            between = np.minimum(low + (places - below) * (high - low), high)
            return np.concatenate([drawn.mean(axis=2, keepdims=True), between], axis=2)

        return self._reduced(summarise, 1 + len(places), rows)

    def to_frame(self, quantiles: Sequence[float] = QUANTILES) -> pd.DataFrame:
        """The key columns, the time, `mean`, and a column such as `q0.1` for each quantile."""
        labels, levels = self.fit.series.labels, checked_levels(quantiles)
        names = ["mean", *(f"q{level}" for level in levels)]
        if clashes := set(names) & {*labels.columns, labels.time}:
            raise InputError(
                f"The forecast has its own column {clashes.pop()}. Rename the table's."
            )
        frame = labels.frame(np.repeat(np.arange(len(labels.keys)), self.horizon))
        frame[labels.time] = self.times
        table = pd.DataFrame(self.summaries(levels).reshape(-1, len(names)), columns=names)
        return pd.concat([frame, table], axis=1)

    def __repr__(self) -> str:
        return f"Forecast({len(self.ticks):,} series, {self.horizon:,} steps, {self.count:,} draws)"

    def _reduced(
        self, reduce: Callable[[np.ndarray], np.ndarray], width: int, rows: np.ndarray | None = None
    ) -> np.ndarray:
        """`reduce` of the paths of `rows`, along their last axis, which is that of the draws."""
        fit, engine = self.fit, self.fit.engine
        rows = np.arange(len(self.ticks)) if rows is None else rows
        result = np.empty((len(rows), self.horizon, width))
        result[:] = fit.constants[rows, None, None]
        places = np.full(len(self.ticks), -1)
        places[rows] = np.where(fit.status[rows] == Status.FAILED, -1, np.arange(len(rows)))
        if engine and len(wanted := np.flatnonzero(places[engine.rows] >= 0)):
            clock = fit.series.calendar.clock(engine.start, len(engine.panel.clock) + self.horizon)
            model = engine.space, engine.panel, engine.posterior, clock, engine.streams
            with eagerly():
                for members, drawn in paths.sample(
                    self.key, *model, wanted, self.horizon, self.count
                ):
                    own = engine.rows[members]
                    result[places[own]] = reduce(np.maximum(drawn, fit.floors[own, None, None]))
        result.flags.writeable = False
        return result


def forecast(
    fit: Fit, horizon: int, key: PRNGKeyArray | None = None, draws: int = 1024
) -> Forecast:
    """Forecast each series for `horizon` steps after its own last row.

    The same key gives the same result. With none, it is `jax.random.key(0)`.
    """
    if not isinstance(fit, Fit):
        raise InputError("forecast takes the result of jts.fit.")
    require_size(horizon, draws)
    rows, calendar = fit.series.rows, fit.series.calendar
    layout.require_room(len(rows.lengths), horizon)
    lasts = np.where(rows.lengths > 0, rows.lasts, rows.lasts[rows.lengths > 0].max())
    if calendar.dated and lasts.max() + calendar.even_step.ticks * horizon > LAST_TICK:
        raise InputError(f"{horizon:,} steps of {calendar.step} would pass the year 9999.")
    distinct, place = np.unique(lasts, return_inverse=True)
    ticks = calendar.advance(distinct[:, None], np.arange(1, horizon + 1))[place]
    return Forecast(fit, int(horizon), _checked_key(key), int(draws), ticks)


def require_size(horizon: int, draws: int) -> None:
    require_count("horizon", horizon, MAX_HORIZON)
    require_count(f"With a horizon of {horizon:,}, draws", draws, MAX_PATH_SIZE // horizon)


def checked_levels(levels: Sequence[float]) -> list[float]:
    checked = [float(level) for level in np.atleast_1d(levels)]
    if not all(0 < level < 1 for level in checked) or len(set(checked)) < len(checked):
        raise InputError(
            f"Quantiles must differ and lie between 0 and 1, as 0.1 does; not {checked}."
        )
    return checked


def _checked_key(key: Any) -> PRNGKeyArray:
    if key is None:
        return jax.random.key(0)
    if not isinstance(key, jax.Array) or jax.random.key_data(key).ndim != 1:
        raise InputError(f"key must be one PRNG key, such as jax.random.key(0), not {key!r}.")
    return key
