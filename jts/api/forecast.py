"""`forecast`: from a fit to sample paths, means and quantiles."""

import dataclasses
import functools
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import numpy as np
import pandas as pd
from jaxtyping import Float, Int, PRNGKeyArray

from jts.api import coherent, display, sums
from jts.api.fitting import require_digits
from jts.api.inputs import Lookup
from jts.api.parts import Request, sample
from jts.api.results import Fit
from jts.api.status import INFERRED, Status
from jts.api.sums import Paths, Source
from jts.api.tables import QUANTILES, checked_levels, quantile_names, timed
from jts.choices import Device, Precision
from jts.data import layout
from jts.data.calendar import Calendar, Step
from jts.data.labels import Key, Labels
from jts.errors import InputError, require_count
from jts.hierarchy.nodes import Hierarchy
from jts.kernels import devices
from jts.kernels.precision import eagerly, key_or_default
from jts.reporting import log

DRAWS = 1024
MAX_HORIZON = 100_000
# Numbers in one series' paths, in one step of a hierarchy, and in all paths held at once.
MAX_PATH_SIZE, MAX_STEP_SIZE, MAX_DRAWS_SIZE = 2**26, 2**27, 2**30
LAST_TICK = np.datetime64("9999-12-31", "us").astype(np.int64)


@dataclasses.dataclass(frozen=True)
class Summary:
    """The mean of draws, and their quantiles at `levels`."""

    levels: tuple[float, ...]

    def of(self, draws: Float[Any, "*n count"], whole: Any) -> Float[Any, "*n 1+levels"]:
        """In NumPy or JAX. Where the draws are `whole`, so are the quantiles."""
        xp, places = (
            draws.__array_namespace__(),
            np.array(self.levels, float) * (draws.shape[-1] - 1),
        )
        below, above = np.floor(places).astype(int), np.ceil(places).astype(int)
        drawn, places = xp.sort(draws, axis=-1), places.reshape((1,) * (draws.ndim - 1) + (-1,))
        low, high = drawn[..., below], drawn[..., above]
        between = xp.minimum(
            low + (xp.where(whole, np.round(places), places) - np.floor(places)) * (high - low),
            high,
        )
        # Rounding must not take the mean of a constant off it.
        mean = xp.clip(drawn.mean(axis=-1, keepdims=True), drawn[..., :1], drawn[..., -1:])
        return xp.concatenate([mean, between], axis=-1)


@dataclasses.dataclass(frozen=True, eq=False, repr=False)
class Forecast:
    """The next `horizon` steps of every series, as `count` joint sample paths.

    The paths are fixed by the key, and drawn a part at a time when they are asked for. So means
    and quantiles take little memory however many series there are, and always agree with `draws`.
    A series that could not be fitted has NaN throughout.
    """

    fit: Fit
    labels: Labels
    calendar: Calendar
    ticks: Int[np.ndarray, "series horizon"]
    count: int
    source: Source
    hierarchy: Hierarchy | None
    whole: np.ndarray  # whether all of each series' draws are whole numbers
    # Like `source`, with each series' paths reduced on its device by a function that it is given.
    reducing: Callable[[np.ndarray, Any], Iterator[Paths]] | None = None
    is_sum: bool = False  # of the fit's series or steps, and so with no history

    @property
    def horizon(self) -> int:
        return self.ticks.shape[1]

    @property
    def times(self) -> pd.Index:
        """The time of each row of `to_frame`: the first series' steps, then the second's."""
        return self.calendar.index(self.ticks.ravel())

    @functools.cached_property
    def draws(self) -> Float[np.ndarray, "count series horizon"]:
        """The paths. A sum over steps or series in one draw is a draw of that sum."""
        if self.ticks.size * self.count > MAX_DRAWS_SIZE:
            gigabytes = self.ticks.size * self.count * 8 / 2**30
            raise InputError(
                f"These draws would take {gigabytes:,.0f} GB. Ask for fewer, or use `to_frame`,"
                " which never holds them all."
            )
        return np.moveaxis(self.reduced(lambda block: block.draws, self.count), 2, 0)

    @functools.cached_property
    def mean(self) -> Float[np.ndarray, "series horizon"]:
        """An array of series × horizon."""
        return self.summaries(())[..., 0]

    def quantiles(
        self, levels: Sequence[float] = QUANTILES
    ) -> Float[np.ndarray, "levels series horizon"]:
        """An array of levels × series × horizon."""
        return np.moveaxis(self.summaries(levels)[..., 1:], 2, 0)

    def summaries(
        self, levels: Sequence[float], rows: np.ndarray | None = None
    ) -> Float[np.ndarray, "rows horizon 1+levels"]:
        """The mean and then the quantiles, of all series or of those at the positions `rows`."""
        summary = Summary(tuple(checked_levels(levels)))
        with devices.using(*self.fit.runtime):
            # On a CPU the host is the device, and NumPy sorts thirty times as fast as XLA.
            if self.reducing and not devices.is_cpu():
                source = functools.partial(self.reducing, keep=summary)  # type: ignore[call-arg]
                return self.reduced(
                    lambda block: block.draws, 1 + len(summary.levels), rows, source
                )
        return self.reduced(
            lambda block: summary.of(block.draws, self.whole[block.rows, None, None]),
            1 + len(summary.levels),
            rows,
        )

    def to_frame(self, quantiles: Sequence[float] = QUANTILES) -> pd.DataFrame:
        """The key columns, the time, `mean`, and a column such as `q0.1` for each quantile."""
        return self.labels.native(self._frame(quantiles, np.arange(len(self.ticks))))

    def sum(self, *names: str | Key, **keys: str | Sequence[str] | None) -> "Forecast":
        """The forecast of the sum of all series, or of those that `TimeSeries.select` would pick.

        In a hierarchy, each leaf under those nodes counts once.
        """
        members = np.zeros(len(self.ticks), bool)
        members[self.labels.find(names, keys)] = True
        if self.hierarchy:
            under = self.hierarchy.matrix.T @ members > 0
            members = np.append(np.zeros(len(members) - len(under), bool), under)
        sums.require_same_times(ticks := self.ticks[members])
        source = sums.over_series(
            self.source, members, self.horizon, self.count, bool(self.hierarchy)
        )
        labels = Labels(time=self.labels.time, value=self.labels.value)
        return dataclasses.replace(
            self,
            labels=labels,
            ticks=ticks[:1],
            source=source,
            hierarchy=None,
            whole=np.array([self.whole[members].all()]),
            reducing=None,
            is_sum=True,
        )

    def per(self, period: int | str | Step) -> "Forecast":
        """The forecast of each series' totals over periods: "quarter", say, or a number of steps.

        Periods are labelled by their start. One that the horizon covers only in part is left out.
        """
        bounds, ticks, calendar = sums.periods(self.calendar, self.ticks, period)
        source = sums.over_time(self.source, bounds)
        return dataclasses.replace(
            self, calendar=calendar, ticks=ticks, source=source, reducing=None, is_sum=True
        )

    def __repr__(self) -> str:
        return f"Forecast({len(self.ticks):,} series, {self.horizon:,} steps, {self.count:,} draws)"

    def __str__(self) -> str:
        return display.text(repr(self), self._head())

    def _repr_html_(self) -> str:
        return display.html(repr(self), self._head())

    def _head(self) -> pd.DataFrame:
        """The first series, since summarising all could take long."""
        return self._frame(
            QUANTILES, np.arange(min(-(-display.ROWS // self.horizon), len(self.ticks)))
        )

    def _frame(self, quantiles: Sequence[float], rows: np.ndarray) -> pd.DataFrame:
        levels = checked_levels(quantiles)
        names = ["mean", *quantile_names(levels)]
        table = pd.DataFrame(self.summaries(levels, rows).reshape(-1, len(names)), columns=names)
        return timed(
            self.labels,
            np.repeat(rows, self.horizon),
            self.calendar.index(self.ticks[rows].ravel()),
            table,
        )

    def reduced(
        self,
        reduce: Callable[[Paths], np.ndarray],
        width: int,
        rows: np.ndarray | None = None,
        source: Source | None = None,
    ) -> np.ndarray:
        """`reduce` of the paths of `rows`, along their last axis, which is that of the draws."""
        source = source or self.source
        rows = np.arange(len(self.ticks)) if rows is None else rows
        result = np.empty((len(rows), self.horizon, width))
        places = np.full(len(self.ticks), -1)
        places[rows] = np.arange(len(rows))
        with devices.using(*self.fit.runtime), eagerly():
            for block in source(places >= 0):
                result[places[block.rows], block.steps] = reduce(block)
        result.flags.writeable = False
        return result


def forecast(
    fit: Fit,
    horizon: int,
    key: PRNGKeyArray | None = None,
    draws: int | None = None,
    *,
    future: Any = None,
    device: Device | None = None,
    precision: Precision | None = None,
) -> Forecast:
    """Forecast each series for `horizon` steps after its own last row, or a hierarchy's last.

    The same key gives the same result. With none, it is `jax.random.key(0)`. There are 1,024
    `draws` by default, and fewer for a hierarchy too large for that. `future` holds the
    regressors over the horizon, as `jts.fit` takes them. See `jts.using` for the last two.
    """
    if not isinstance(fit, Fit):
        raise InputError("forecast takes the result of jts.fit.")
    with devices.using(*fit.running(device, precision)):
        require_digits(fit.series)
        fit = dataclasses.replace(fit, runtime=devices.chosen())
    lookup = lookup_of(fit, future)
    result = planned(fit, horizon, key, draws, lookup)
    if fit.parts:
        rows, own = fit.series.rows, np.concatenate([part.rows for part in fit.parts])
        stopped = rows.lasts < rows.lasts[rows.lengths > 0].max()
        lookup.require_future(own, result.ticks[own], stopped[own])
    if holidays := fit.options.inputs.holidays:
        holidays.require_cover(result.calendar, result.ticks)
    return result


def planned(
    fit: Fit, horizon: int, key: PRNGKeyArray | None, draws: int | None, lookup: Lookup
) -> Forecast:
    """A forecast in which any regressor that lacks a value keeps its last."""
    count = draws_for(horizon, draws, fit.hierarchy)
    if draws is None and count < DRAWS:
        log.info("So large a hierarchy gets %d draws.", count)
    if doubtful := np.count_nonzero(fit.status == Status.UNCONVERGED):
        log.warning(
            "The fit of %s series did not converge, so its forecast may be wrong.", doubtful
        )
    rows, calendar = fit.series.rows, fit.series.calendar
    layout.require_room(len(rows.lengths), horizon)
    lasts = np.where(rows.lengths > 0, rows.lasts, rows.lasts[rows.lengths > 0].max())
    if calendar.dated and lasts.max() + calendar.even_step.ticks * horizon > LAST_TICK:
        raise InputError(f"{horizon:,} steps of {calendar.step} would pass the year 9999.")
    distinct, place = np.unique(lasts, return_inverse=True)
    ticks = calendar.advance(distinct[:, None], np.arange(1, horizon + 1))[place]
    blocks = coherent.blocks if fit.hierarchy else _separate_blocks
    source = functools.partial(
        blocks, fit, Request(key_or_default(key), int(horizon), count, lookup)
    )
    plain = (
        not fit.hierarchy
        and len(fit.parts) == 1
        and fit.parts[0].posterior.found
        and fit.options.allow_negative is not False
    )
    return Forecast(
        fit,
        fit.series.labels,
        calendar,
        ticks,
        count,
        source,
        fit.hierarchy,
        fit.whole,
        source if plain else None,
    )


def lookup_of(fit: Fit, future: Any = None) -> Lookup:
    inputs, data = fit.options.inputs, fit.series if fit.data is None else fit.data
    if future is None and fit.parts:
        return fit.parts[0].features.lookup
    if future is not None and not inputs.regressors:
        raise InputError("--future holds values of regressors, and this fit has none.")
    return inputs.extended(data, future, quiet=True).lookup(
        fit.series.labels, fit.series.calendar, fit.hierarchy
    )


def _separate_blocks(
    fit: Fit, request: Request, wanted: np.ndarray, keep: Summary | None = None
) -> Iterator[Paths]:
    drawn, width = np.isin(fit.status, INFERRED), 1 + len(keep.levels) if keep else request.draws
    for row in np.flatnonzero(wanted & ~drawn):
        yield Paths(np.array([row]), 0, np.full((1, request.horizon, width), fit.constants[row]))
    if keep:
        yield from (
            Paths(rows, 0, found)
            for rows, found in fit.parts[0].sample(request, wanted & drawn, keep)
        )
        return
    for rows, paths in sample(fit.parts, request, wanted & drawn):
        yield Paths(
            rows,
            0,
            np.maximum(paths, fit.floors[rows, None, None])
            if fit.options.allow_negative is False
            else paths,
        )


def draws_for(horizon: int, draws: int | None, hierarchy: Hierarchy | None = None) -> int:
    """The number of draws to make. It refuses a forecast that is too large."""
    require_count("horizon", horizon, MAX_HORIZON)
    nodes = hierarchy.shape[0] if hierarchy else 1
    most = MAX_STEP_SIZE // nodes
    count = min(DRAWS, most // 64 * 64 or most) if draws is None else draws
    require_count(f"With a horizon of {horizon:,}, draws", count, MAX_PATH_SIZE // horizon)
    require_count(f"With {nodes:,} nodes, draws", count, most)
    return int(count)
