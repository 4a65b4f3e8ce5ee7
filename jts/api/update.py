"""`update`: take new rows into a fit."""

import dataclasses
from typing import Any, Unpack

from jts.api.fit import fit_with, require_censorable
from jts.api.results import Fit
from jts.choices import Device, Precision
from jts.data import merging
from jts.data.parsing.table import Options, Table
from jts.data.timeseries import TimeSeries
from jts.errors import InputError
from jts.hierarchy.aggregation import Ended
from jts.kernels import devices


def update(
    fit: Fit,
    new: TimeSeries | Any,
    *,
    regressors: Any = None,
    ended: Ended = None,
    exclude: Any = None,
    censored: Any = None,
    device: Device | None = None,
    precision: Precision | None = None,
    **reading: Unpack[Options],
) -> Fit:
    """The fit with new rows taken in. The old one stays as it is.

    Rows that it has already change nothing, and revised values take the old ones' place. Series
    may be new, and those with no new rows stay where they were.

    Args:
        fit: From `jts.fit`, `jts.load` or an earlier update.
        new: A `TimeSeries`, or a table with the fit's columns.
        regressors: Their new values. By default, those in the table `new`.
        ended: As in `jts.fit`, in the place of what was said then.
        exclude: As in `jts.fit`, beside what was said then.
        censored: Likewise.
        device: As in `jts.using`. By default, the fit's.
        precision: Likewise.
        reading: As in `jts.read`. With `absent="zero"`, a series that has no row at a new time had
            a value of zero.

    >>> import jts
    >>> fit = jts.fit(TimeSeries.from_array([3.5, 4, 4, 6, 5, 7, 8, 7]), "RandomWalk()")
    >>> update(fit, {"time": [8], "value": [9.0]}).series.values[0, -2:].tolist()
    [7.0, 9.0]
    """
    if not isinstance(fit, Fit) or fit.data is None:
        raise InputError("update takes a fit of one model, made by jts.fit on one host.")
    options = fit.options
    if regressors is None and options.inputs.names and not isinstance(new, TimeSeries):
        regressors = new = Table.of(new)
    series = merging.taken_in(fit.data, new, reading)
    if regressors is not None and not options.inputs.names:
        raise InputError("This fit has no regressors.")
    inputs = options.inputs.extended(series, regressors, options=reading)
    inputs = dataclasses.replace(inputs, limits=inputs.limits.extended(series, exclude, censored))
    if censored is not None:
        require_censorable(options.model)
        options = dataclasses.replace(options, reconcile=options.reconcile and "bottom_up")
    options = dataclasses.replace(
        options, inputs=inputs, ended=options.ended if ended is None else ended
    )
    with devices.using(*fit.running(device, precision)):
        return fit_with(series, options, fit)
