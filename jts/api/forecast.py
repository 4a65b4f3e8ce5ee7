"""`Forecast`: sample paths, with their means, quantiles and totals."""

import dataclasses
import functools
from collections.abc import Callable, Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from jaxtyping import Float, Int
from scipy import sparse

from jts.api import conditioning, display, limits, sums, targets
from jts.api.conditioning import Targets
from jts.api.parts import Request
from jts.api.results import Fit
from jts.api.sums import Paths, Source
from jts.api.tables import QUANTILES, checked_levels, quantile_names, timed
from jts.data.calendar import Calendar, Step
from jts.data.labels import Key, Labels
from jts.data.timeseries import TimeSeries
from jts.errors import InputError
from jts.hierarchy.nodes import Hierarchy
from jts.kernels import devices
from jts.kernels.precision import eagerly
from jts.reporting import log

# Numbers in all paths that are held at once; and in the leaves', where they are to be moved.
MAX_DRAWS_SIZE, MAX_HELD_SIZE = 2**30, 2**27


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


class _Conditions(NamedTuple):
    before: "Forecast"
    targets: Targets
    table: pd.DataFrame


@dataclasses.dataclass(frozen=True, eq=False, repr=False)
class Forecast:
    """The next `horizon` steps of every series, as `count` joint sample paths.

    The paths are fixed by the key, and drawn a part at a time when they are asked for. So means
    and quantiles take little memory however many series there are, and always agree with `draws`.
    A series that could not be fitted has NaN throughout.
    """

    fit: Fit
    request: Request
    labels: Labels
    calendar: Calendar
    ticks: Int[np.ndarray, "series horizon"]
    count: int
    source: Source
    hierarchy: Hierarchy | None
    whole: np.ndarray  # whether all of each series' draws are whole numbers
    bounds: Float[np.ndarray, "series horizon 2"]  # the least and the most that they can be
    history: Callable[[], TimeSeries] | None  # with no gaps. Totals over periods have none.
    # Like `source`, with each series' paths reduced on its device by a function that it is given.
    reducing: Callable[[np.ndarray, Any], Iterator[Paths]] | None = None
    is_sum: bool = False  # of the fit's series or steps
    conditions: "_Conditions | None" = None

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
        _require_room(self.ticks.size * self.count, MAX_DRAWS_SIZE, "Unlike to_frame, these draws")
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

    def sum(
        self, *names: str | Key, by: str | Sequence[str] = (), **keys: str | Sequence[str] | None
    ) -> "Forecast":
        """The forecast of the sum of all series, or of those that `TimeSeries.select` would pick.

        With `by`, there is a sum for each value of those keys. In a hierarchy, each leaf under the
        nodes counts once.
        """
        members = np.zeros(len(self.ticks), bool)
        members[self.labels.find(names, keys)] = True
        if self.hierarchy:
            members = np.append(np.zeros(self.uppers, bool), self.hierarchy.matrix.T @ members > 0)
        if not (self.hierarchy or self.is_sum or self.fit.forecastable[members].all()):
            log.warning("Some of these series have no forecast, and so neither has their sum.")
        groups, labels = sums.grouped(self.labels, members, by)
        _, firsts = np.unique(groups, return_index=True)
        rows, ticks = np.flatnonzero(members), self.ticks[firsts[-len(labels.keys) :]]
        sums.require_same_times(self.ticks[rows] - ticks[groups[rows]])
        _require_room(ticks.size * self.count, MAX_DRAWS_SIZE, "Those sums")
        matrix = sparse.csr_array((1 + 0 * rows, (groups[rows], rows)), (len(ticks), len(groups)))
        shape, past = (self.horizon, self.count), self.history
        return dataclasses.replace(
            self._summed(sums.over_series(self.source, groups, shape, bool(self.hierarchy))),
            labels=labels,
            ticks=ticks,
            hierarchy=None,
            whole=matrix @ ~self.whole == 0,
            bounds=(matrix @ self.bounds.reshape(len(groups), -1)).reshape(len(ticks), -1, 2),
            history=past and (lambda: sums.history_of_sums(past(), matrix, labels)),
        )

    def per(
        self, period: int | str | Step, *, ending: int | str | None = None, actuals: bool = False
    ) -> "Forecast":
        """The forecast of each series' totals over periods: "quarter", say, or a number of steps.

        Periods are labelled by their start. One that the horizon covers only in part is left out.

        Args:
            period: Such as "year", "quarter", "week" or 4.
            ending: The last month of the fiscal year, such as "June".
            actuals: Keep a period that has begun, as its actual values plus the forecast.
        """
        steps, ticks, calendar = sums.periods(self.calendar, self.ticks, period, ending, actuals)
        so_far = np.zeros(len(ticks))
        if actuals and ticks[0, 0] <= self.calendar.advance(self.ticks[0, :1], np.array(-1)):
            so_far = targets.total_since(self.history, ticks[0, 0])
        bounds = np.add.reduceat(self.bounds[:, : steps[-1]], steps[:-1], axis=1)
        bounds[:, 0] += so_far[:, None]
        return dataclasses.replace(
            self._summed(sums.over_time(self.source, steps, so_far)),
            calendar=calendar,
            ticks=ticks,
            whole=self.whole & (so_far % 1 == 0),
            bounds=bounds,
            history=None,
        )

    def given(self, table: Any) -> "Forecast":
        """The forecast, given that some totals come to these targets. All else moves with them.

        `table` has any of the keys, `start`, `end`, the total `value`, and perhaps its `sd`.
        Without an sd it holds in every path. A key or an end that is left out means all. A span
        that has begun includes its actual values. `targets` then says how plausible each was.
        """
        before = self.conditions.before if self.conditions else self
        own = self.labels, self.calendar, self.ticks, self.hierarchy, self.history
        found, shown = targets.read(table, *own)
        if old := self.conditions:
            found, shown = old.targets.joined(found), pd.concat([old.table[shown.columns], shown])
        whole, shown = self.whole[self.uppers :], shown.reset_index(drop=True)
        targets.require_possible(found, shown, np.repeat(whole, self.horizon), self.count)
        paths = before.leaves()
        if np.isnan(totals := found.sums @ paths.reshape(-1, self.count)).any():
            raise InputError("A target includes a series that has no forecast. See Fit.summary.")
        if self.is_sum and (np.ptp(totals, axis=1) < 1e-9 * abs(totals[:, 0] - found.values)).any():
            raise InputError("That total is fixed already. Give all the targets before any totals.")
        ends, rng = self.bounds[self.uppers :], np.random.default_rng(0)
        moved = conditioning.conditioned(np.nan_to_num(paths), found, ends, whole, rng)
        conditions = _Conditions(before, found, targets.judged(found, shown, totals))
        return dataclasses.replace(self.with_leaves(moved + 0 * paths), conditions=conditions)

    @property
    def targets(self) -> pd.DataFrame | None:
        """Those that it was `given`, with the total that was `expected` before, and its `spread`.

        `quantile` is the share of the paths that lay below the target, and `so far` the actual
        values in its span.
        """
        return self.conditions and self.conditions.table.copy()

    @property
    def uppers(self) -> int:
        """How many of the first series are sums of the others."""
        return len(self.ticks) - self.hierarchy.shape[1] if self.hierarchy else 0

    def leaves(self) -> Float[np.ndarray, "leaves horizon count"]:
        """The paths of the series that are no sums. In a hierarchy, one with none has zeros."""
        rows = np.arange(self.uppers, len(self.ticks))
        _require_room(len(rows) * self.horizon * self.count, MAX_HELD_SIZE, "Moving these paths")
        found = self.reduced(lambda block: block.draws, self.count, rows)
        return np.nan_to_num(found) if self.hierarchy else found

    def with_leaves(self, paths: Float[np.ndarray, "leaves horizon count"]) -> "Forecast":
        """With these in the place of `leaves`, and the sums to match."""
        matrix = self.hierarchy.matrix if self.hierarchy else sparse.eye_array(len(paths)).tocsr()
        known = self.fit.forecastable if self.hierarchy else np.ones(len(paths), bool)
        return dataclasses.replace(self, source=sums.of_leaves(paths, matrix, known), reducing=None)

    def _summed(self, source: Source) -> "Forecast":
        return dataclasses.replace(self, source=source, reducing=None, is_sum=True, conditions=None)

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
        found = self.summaries(levels, rows)
        if not self.is_sum:
            limits.report_binding(self.fit.series, rows, self.fit.bounds, found[..., 0])
        table = pd.DataFrame(found.reshape(-1, len(names)), columns=names)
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


def _require_room(size: int, most: int, what: str) -> None:
    if size > most:
        raise InputError(
            f"{what} would take {size / 2**27:,.1f} GB, and the limit is {most / 2**27:g}. Ask for"
            " fewer draws."
        )
