"""One fit over several hosts, each a process that has called `jax.distributed.initialize`.

A table's pooled prior is learned from the series whose keys hash lowest. Every host fits those
beside its own, and so reaches what one process would.
"""

import dataclasses
import json
from typing import Any

import jax
import numpy as np
import pandas as pd

from jts.api.engines.base import Sentence
from jts.api.engines.hosted import Exchanging, Hosting, gathered
from jts.api.engines.placement import hashes
from jts.api.fitting import How, Outcome
from jts.api.recipe import Fitter, Recipe, calendar_seasons
from jts.api.status import Status
from jts.data import layout
from jts.data.timeseries import TimeSeries
from jts.errors import InputError
from jts.inference.panel import SHORT
from jts.inference.pooling import VOTERS
from jts.kernels.batching import take


def together(recipe: Recipe, nesting: Any) -> tuple[Recipe, Fitter]:
    """This host's part of the recipe, which in a hierarchy has all leaves; and how it is fitted."""
    if recipe.inputs or recipe.how.shared or not isinstance(nesting, str | None):
        raise InputError(
            "Several hosts take no regressors, holidays or shared blocks, and a hierarchy only as"
            " a formula."
        )
    if not jax.distributed.is_initialized():
        raise InputError("Call jax.distributed.initialize on every host first.")
    series, how = recipe.series, recipe.how
    names, calendars = zip(
        *gathered(hashes(series.labels), repr((series.calendar, series.labels.columns))),
        strict=True,
    )
    if len(set(map(str, calendars))) > 1 or not series.labels.columns:
        raise InputError("The hosts' tables need key columns, and the same ones and the same step.")
    if pd.Index(np.concatenate(names)).has_duplicates:
        raise InputError("Some series are on more than one host. Give each to one alone.")
    if recipe.follows_calendar:
        longest = max((own for (own,) in gathered(calendar_seasons(series))), key=len)
        how = how.with_seasons(tuple(p for p in series.calendar.seasons if p in longest))
    if nesting:
        series = TimeSeries.stack(_parts(series, np.arange(len(series.names))))
        series = series.take(series.keys.sort_values(list(series.labels.columns)).index)
    return dataclasses.replace(recipe, series=series, how=how), _divided if nesting else _visited


def _visited(how: How, series: TimeSeries, pools: Any, *_: Any) -> Outcome:
    """Fit this host's series, with the other hosts' voters as guests."""
    own = _standing(how, series, pools)
    every = [np.concatenate(p) for p in zip(*gathered(*own[:, _leading(own)]), strict=True)]
    voters = np.flatnonzero(np.isin(own[0], every[0][_leading(np.array(every))]))
    parts = _parts(series, voters)
    parts.pop(jax.process_index())
    joined, size = TimeSeries.stack([series, *parts]), len(series.names)
    found = how.fit(joined)
    engine = found.engine and Hosting(found.engine, size, joined.values.shape)
    return Outcome._make([*take(found[:-1], slice(size)), engine])


def _divided(how: How, series: TimeSeries, pools: Any, *_: Any) -> Outcome:
    """Fit this host's share of series that all hosts have, with the voters."""
    standing = _standing(how, series, pools)
    mine = standing[0] % jax.process_count() == jax.process_index()
    found = how.fit(series, np.where(mine | _leading(standing), pools, -1))
    status = found.status.copy()
    for rows, words in gathered(np.flatnonzero(mine), status[mine].astype(str)):
        status[rows] = np.array([Status(word) for word in words], object)
    engine = found.engine and Exchanging.of(found.engine, mine, series.values.shape)
    return found._replace(status=status, engine=engine)


def _standing(how: How, series: TimeSeries, pools: Any) -> np.ndarray:
    """Each series' hash; the class that it votes in, or −1; and its length."""
    routes = how.routes(series.rows.values, pools, Sentence(how.model))
    short = np.count_nonzero(~np.isnan(series.rows.values), axis=1) <= SHORT
    classes = np.where(routes.wanted, 3 * pools + np.where(short, 2, routes.small), -1)
    return np.array([hashes(series.labels), classes, series.rows.lengths])


def _leading(standing: np.ndarray) -> np.ndarray:
    """The voters of each class, and its longest series, which sets the shapes of arrays."""
    table = pd.DataFrame(standing.T, columns=["hash", "kind", "length"]).sort_values("hash")
    classes = table.groupby("kind")
    leads = (classes.cumcount() < VOTERS) | table.index.isin(classes["length"].idxmax())
    return (leads & (table["kind"] >= 0)).sort_index().to_numpy()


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
