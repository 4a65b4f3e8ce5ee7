"""`reconcile`: make base forecasts from any tool add up."""

from collections.abc import Sequence
from typing import Any, NamedTuple, Unpack

import numpy as np
import pandas as pd
import scipy

from jts.api.tables import checked_levels, quantile_names, timed
from jts.choices import Reconciliation
from jts.data import alignment, layout
from jts.data.labels import Labels
from jts.data.parsing.table import Options
from jts.data.timeseries import TimeSeries
from jts.errors import InputError
from jts.hierarchy import arrays, formula, histories
from jts.hierarchy.nodes import Hierarchy
from jts.reporting import log


class Reconciled(NamedTuple):
    """Arrays if arrays were given, lists if lists of `TimeSeries` were, and else `TimeSeries`."""

    forecasts: Any
    errors: Any  # standard errors; None if neither errors nor residuals were given
    converged: Any
    non_negative: bool = False

    def to_frame(self, quantiles: Sequence[float] = ()) -> pd.DataFrame:
        """The keys, the time, `mean`, `se`, and the quantiles of a normal distribution."""
        if not isinstance(self.forecasts, TimeSeries):
            raise InputError("Only the result of a table or of one TimeSeries makes a frame.")
        levels, (rows, ticks, mean) = checked_levels(quantiles), self.forecasts.rows.flat()
        columns = {"mean": mean}
        if self.errors is not None:
            columns["se"] = self.errors.rows.flat().values
            values = np.maximum(
                mean + scipy.special.ndtri(levels)[:, None] * columns["se"],
                0 if self.non_negative else -np.inf,
            )
            columns |= zip(quantile_names(levels), values, strict=True)
        elif levels:
            raise InputError("Quantiles need standard errors or residuals.")
        times = self.forecasts.calendar.index(ticks)
        labels = self.forecasts.labels
        return labels.native(timed(labels, rows, times, pd.DataFrame(columns)))


def reconcile(
    forecasts: Any,
    hierarchy: str | Hierarchy | Any = None,
    *,
    errors: Any = None,
    residuals: Any = None,
    method: Reconciliation | None = None,
    shares: Any = None,
    non_negative: bool = False,
    **options: Unpack[Options],
) -> Reconciled:
    """Adjust forecasts of all the nodes of a hierarchy so that they add up.

    Arrays work under `jit`, `vmap` and `grad`.

    Args:
        forecasts: An array of nodes × steps, or × draws as well. Or a table or `TimeSeries` in
            which a key that a node sums over is null. Or a list with a `TimeSeries` for each node.
        hierarchy: A `Hierarchy` or a summing matrix, with the nodes in the forecasts' order. Null
            keys already tell the hierarchy, and a formula then only checks them.
        errors: Standard errors in the same form, or the name of the table's column that has them.
        residuals: Past errors in the same form, with a column or a row for each time.
        method: By default "shrinkage" with residuals, else "variance" with errors, and else
            "structural".
        shares: The leaves' shares of the total for "top_down", by name if forecasts have keys.
        non_negative: Lift negative leaves to zero, at the cost of their relatives.
        options: How to read tables, as in `TimeSeries.from_frame`.

    >>> reconcile([10.0, 4.0, 3.0], [[1, 1], [1, 0], [0, 1]], method="identity").forecasts
    array([9., 5., 4.])
    """

    def solve(nodes: Hierarchy, base: Any, errors: Any, residuals: Any) -> Reconciled:
        return Reconciled(
            *arrays.reconcile(nodes, base, errors, residuals, method, shares, non_negative)
        )

    if isinstance(forecasts, list | tuple) and any(isinstance(f, TimeSeries) for f in forecasts):
        return _of_lists(solve, Hierarchy.of(hierarchy), forecasts, errors, residuals)
    if not (isinstance(forecasts, TimeSeries | dict) or hasattr(forecasts, "columns")):
        if options:
            raise TypeError(f"{', '.join(options)}: arrays take no such option.")
        return solve(Hierarchy.of(hierarchy), forecasts, errors, residuals)

    options = reading_options(options, hierarchy)
    base = _series(forecasts, options)
    if isinstance(errors, str):
        errors = _series(forecasts, options | {"value": errors})
    options |= {"value": None}
    nodes, order = _nodes(base.labels, hierarchy, in_order=base is forecasts)
    labels, ticks = base.labels.take(order), alignment.union(base.rows)
    values = _table("forecasts", base, labels, ticks, complete=True)
    if errors is not None:
        errors = _table("errors", _series(errors, options), labels, ticks)
    if residuals is not None:
        residuals = _table("residuals", _series(residuals, options), labels)
    remedy = "Mark all totals alike: with empty keys, or with the word that --total names."
    histories.require_no_totals(nodes, values[-nodes.shape[1] :], labels, remedy)
    if shares is not None:
        if not hasattr(shares, "items"):
            raise InputError("With forecasts in a table, shares map each leaf's name to its share.")
        given = dict(shares.items())
        shares = [given.get(name, np.nan) for name in labels.names[-nodes.shape[1] :]]
    result = solve(nodes, values, errors, residuals)

    def in_given_order(table: np.ndarray | None) -> TimeSeries | None:
        if table is None:
            return None
        return TimeSeries.of(
            layout.aligned(table[np.argsort(order)], ticks), base.labels, base.calendar
        )

    return Reconciled(
        in_given_order(result[0]), in_given_order(result[1]), result.converged, non_negative
    )


def reading_options(options: Options, hierarchy: Any) -> Options:
    """Tables of nodes have empty keys, and a formula names the key columns."""
    keys = options.get("keys")
    if keys is None and isinstance(hierarchy, str):
        keys = formula.key_columns(hierarchy)
    return options | {"keys": keys, "total": options.get("total") or "", "absent": "missing"}


def _series(table: Any, options: Options) -> TimeSeries:
    if isinstance(table, TimeSeries):
        return table
    if isinstance(table, np.ndarray | list | str):
        raise InputError("With forecasts in a table, errors and residuals must be tables too.")
    return TimeSeries.from_frame(table, **options)


def _nodes(labels: Labels, hierarchy: Any, in_order: bool) -> tuple[Hierarchy, np.ndarray]:
    """The hierarchy, and the position of each of its nodes among `labels`."""
    if hierarchy is not None and not isinstance(hierarchy, str):
        nodes = Hierarchy.of(hierarchy)
        if nodes.named is None:
            if not in_order:
                raise InputError(
                    "A table's rows have no order to match a summing matrix by. Name its nodes"
                    " with Hierarchy.from_matrix(matrix, names), or pass arrays."
                )
            return nodes, np.arange(len(labels.keys))
        keys = nodes.named
        if keys.shape[1] == len(labels.columns) and set(keys.columns).isdisjoint(labels.columns):
            keys = keys.set_axis(labels.columns, axis=1)
        return nodes, _places("forecasts", labels, labels.with_keys(keys), complete=True)
    if hierarchy is not None:
        levels = formula.levels(hierarchy, labels.columns)
        keys = labels.frame()[list(levels[-1])]
        for row, present in keys.notna().drop_duplicates().iterrows():
            if set(keys.columns[present]) not in map(set, levels):
                raise InputError(f"{labels.describe(row)} is at no level of {hierarchy}.")
    return Hierarchy.from_nodes(labels.frame())


def _places(name: str, have: Labels, wanted: Labels, complete: bool) -> np.ndarray:
    if set(have.columns) != set(wanted.columns):
        raise InputError(f"The {name} must have the keys {', '.join(wanted.columns)}.")
    if have.columns != wanted.columns:
        have = have.with_keys(have.frame()[list(wanted.columns)])
    rows = {key: row for row, key in enumerate(have.keys)}
    places = np.array([rows.get(key, -1) for key in wanted.keys])
    if len(strays := np.setdiff1d(np.arange(len(rows)), places)):
        raise InputError(f"The {name} have {have.describe(strays[0])}, which is no node.")
    if complete and places.min() < 0:
        raise InputError(f"There are no {name} for {wanted.describe(int(np.argmin(places)))}.")
    return places


def _table(
    name: str,
    series: TimeSeries,
    labels: Labels,
    ticks: np.ndarray | None = None,
    complete: bool = False,
) -> np.ndarray:
    """A row for each of `labels`, and a column for each of `ticks` or else of the series' times."""
    places = _places(name, series.labels, labels, complete)
    ticks = alignment.union(series.rows) if ticks is None else ticks
    values = np.where(
        places[:, None] < 0, np.nan, alignment.at(series.rows, ticks, "none").values[places]
    )
    if complete and not (finite := np.isfinite(values)).all():
        row, step = np.argwhere(~finite)[0]
        raise InputError(
            f"{labels.describe(row)} has no forecast for {series.calendar.text(ticks[step])}."
        )
    if np.isnan(values).all():
        raise InputError(f"The {name} have no value for these nodes and times.")
    if lacking := np.isnan(values).all(axis=1).sum():
        log.warning("%s nodes have no %s, and get them in proportion to their size.", lacking, name)
    return values


def _of_lists(
    solve: Any, nodes: Hierarchy, forecasts: Sequence, errors: Any, residuals: Any
) -> Reconciled:
    """Merlion's form: a `TimeSeries` for each node, whose variables are reconciled one by one."""
    first = next(f for f in forecasts if isinstance(f, TimeSeries))

    def stacked(parts: Any, like: TimeSeries | None) -> Any:
        if parts is None or all(part is None for part in parts):
            return [None] * len(first.names)
        like = like or next(part for part in parts if part is not None)
        for part in parts:
            if part is not None and not (
                isinstance(part, TimeSeries)
                and part.is_aligned
                and len(part.names) == len(first.names)
                and np.array_equal(part.stamps, like.stamps)
            ):
                raise InputError("Each node needs a TimeSeries with the same variables and times.")
        blank = np.full(like.values.shape, np.nan)
        return np.stack([blank if part is None else part.values for part in parts], axis=1)

    given = zip(
        stacked(forecasts, first), stacked(errors, first), stacked(residuals, None), strict=True
    )
    means, spreads, converged, _ = zip(
        *(solve(nodes, *variable) for variable in given), strict=True
    )

    def unstacked(tables: Sequence) -> list[TimeSeries] | None:
        if tables[0] is None:
            return None
        return [f.with_values(v) for f, v in zip(forecasts, np.stack(tables, axis=1), strict=True)]

    return Reconciled(unstacked(means), unstacked(spreads), all(converged))
