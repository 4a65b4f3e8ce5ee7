"""One fit over several hosts, each a process that has called `jax.distributed.initialize`.

A table's pooled prior is learned from the series whose keys hash lowest. Every host fits those
beside its own, and so reaches what one process would. In a hierarchy, every host has all the
series, and they divide the work.
"""

import dataclasses
import json
from typing import Any

import jax
import numpy as np
import pandas as pd

from jts.api import fitting
from jts.api.features import hashes
from jts.api.fitting import Outcome
from jts.api.options import Options, seasons_of
from jts.api.status import INFERRED, assess
from jts.data import layout
from jts.data.timeseries import TimeSeries
from jts.errors import InputError
from jts.inference import bank
from jts.inference.space import Space
from jts.kernels.batching import take
from jts.kernels.hosts import gathered


def agreed(series: TimeSeries, options: Options, nesting: Any) -> Options:
    """With the seasons that the longest series of any host calls for."""
    shared = options.model is not None and Space.of(options.model).shared
    limits = options.inputs.limits
    if (
        options.inputs.regressors
        or limits.exclude
        or limits.censored
        or shared
        or not isinstance(nesting, str | None)
    ):
        raise InputError(
            "Several hosts take no regressors, excluded or censored values, or shared blocks, and"
            " a hierarchy only as a formula."
        )
    if not jax.distributed.is_initialized():
        raise InputError("Call jax.distributed.initialize on every host first.")
    own = repr((series.calendar, series.labels.columns, options.inputs.holiday_names))
    names, calendars = zip(*gathered(hashes(series.labels), own), strict=True)
    if len(set(map(str, calendars))) > 1 or not series.labels.columns:
        raise InputError(
            "The hosts' tables need the same key columns (at least one), step and holidays."
        )
    if pd.Index(np.concatenate(names)).has_duplicates:
        raise InputError("Some series are on more than one host. Give each to one alone.")
    if options.model is not None or options.season is not None:
        return options
    longest = max((own for (own,) in gathered(seasons_of(series, None))), key=len)
    return dataclasses.replace(
        options, season=tuple(p for p in series.calendar.seasons if p in longest)
    )


def everything(series: TimeSeries) -> TimeSeries:
    """All hosts' series, in one order."""
    series = TimeSeries.stack(_parts(series, np.arange(len(series.names))))
    return series.take(series.labels.texts().sort_values(list(series.labels.columns)).index)


def fitted(series: TimeSeries, options: Options) -> tuple[Any, Outcome]:
    """Fit this host's series beside the other hosts' lenders. Returns the setup too."""
    names = hashes(series.labels)
    own = np.sort(names[np.isin(assess(series.rows.values), INFERRED)])[: 2 * bank.LENDERS]
    lowest = np.sort(np.concatenate([part for (part,) in gathered(own)]))[: 2 * bank.LENDERS]
    parts = _parts(series, np.flatnonzero(np.isin(names, lowest)))
    parts.pop(jax.process_index())
    joined, size = TimeSeries.stack([series, *parts]), len(series.names)
    setup = options.setup(joined)
    found = fitting.fitted(
        setup, joined, 0, options.inputs.lookup(joined.labels, joined.calendar, None)
    )
    mine = tuple(
        part.take(members)
        for part in found.parts
        if len(members := np.flatnonzero(part.rows < size))
    )
    return setup, Outcome._make([*take(found[:-1], slice(size)), mine])


def _parts(series: TimeSeries, rows: np.ndarray) -> list[TimeSeries]:
    """Those rows of each host's series."""
    keys = json.dumps([series.labels.keys[row] for row in rows])
    return [
        TimeSeries.of(
            layout.Rows(*table),
            dataclasses.replace(series.labels, keys=tuple(map(tuple, json.loads(str(text))))),
            series.calendar,
        )
        for *table, text in gathered(*series.rows.take(rows), keys)
    ]
