"""The series and regressors that a verb is given: as they are, or in one table."""

from collections.abc import Sequence
from typing import Any

from jts.data import merging
from jts.data.parsing.table import Names, Options, Table, split_names
from jts.data.timeseries import TimeSeries
from jts.errors import InputError


def with_regressors(
    table: Table, regressors: Names, options: Options
) -> tuple[TimeSeries, list[TimeSeries]]:
    """The series of a table, and its columns of these names as regressors."""
    table = table.spelled_as(split_names(regressors, table.frame.columns))
    names = table.named(regressors)
    if set(names) & set(split_names(options.get("value"), table.frame.columns)):
        raise InputError("The value cannot be one of its own regressors.")
    series = TimeSeries.from_frame(table.with_frame(table.frame.drop(columns=names)), **options)
    return series, merging.regressors(series, table, names, options)


def series_of(
    data: Any, regressors: Any = None, keys: Sequence[str] | None = None
) -> tuple[TimeSeries, Any]:
    """What `jts.fit` is given, as series and regressors. `keys` are those that a hierarchy names.

    With a frame, `regressors` may name its columns.

    >>> frame = {"unique_id": [7, 7], "ds": [1, 2], "y": [3.0, 4.0], "price": [1.5, 2.5]}
    >>> series, (price,) = series_of(frame, ["price"])
    >>> series.names, price.values.tolist()
    (('7',), [[1.5, 2.5]])
    """
    listed = isinstance(regressors, list | tuple) and all(isinstance(n, str) for n in regressors)
    named = isinstance(regressors, str) or (listed and len(regressors) > 0)
    if isinstance(data, TimeSeries):
        if named:
            raise InputError(
                "Regressors can be named only as columns of a frame. Give their table."
            )
        return data, regressors
    table = Table.of(data)
    try:
        series, found = with_regressors(table, regressors if named else None, {"keys": keys})
    except InputError as error:
        hint = " In Python, jts.TimeSeries.from_frame takes these options." * ("--" in str(error))
        raise InputError(f"{error}{hint}") from None
    return series, found if named else regressors
