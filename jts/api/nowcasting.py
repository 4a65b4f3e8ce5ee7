"""`nowcast`: the values that some series have not yet published, given those that others have."""

import dataclasses
from collections.abc import Sequence
from typing import Any

import numpy as np
import pandas as pd
from jaxtyping import PRNGKeyArray

from jts.api.drawing import DRAWS, lookup_of
from jts.api.forecast import Summary
from jts.api.results import Fit
from jts.api.tables import QUANTILES, checked_levels, quantile_names, timed
from jts.blocks.vectors import Factor, MixedFrequency
from jts.errors import InputError
from jts.inference import posterior
from jts.inference.space import Space
from jts.kernels import devices
from jts.kernels.batching import concatenate
from jts.kernels.precision import eagerly, key_or_default


def nowcast(
    fit: Fit,
    quantiles: Sequence[float] = QUANTILES,
    key: PRNGKeyArray | None = None,
    *,
    future: Any = None,
) -> pd.DataFrame:
    """The keys, the time, `mean` and the quantiles of the values after each series' last one.

    They reach to the table's last time. A series of a lower frequency gets its periods' sums or
    means, up to the period that this time lies in. `future` holds any regressors until then.
    """
    if not (
        isinstance(fit, Fit) and fit.parts and Space.of(fit.model).has(Factor | MixedFrequency)
    ):
        raise InputError("nowcast takes the fit of a model that has a Factor or MixedFrequency.")
    (part,), levels, series = (
        fit._alone(np.ones(len(fit.status), bool)),
        checked_levels(quantiles),
        fit.series,
    )
    space, values = part.features.space, series.rows.values[part.rows]
    periods = (
        np.where(space.mixed.is_coarse(values), space.mixed.steps, 1)
        if space.mixed
        else np.ones(len(values), int)
    )
    lasts = values.shape[1] - 1 - np.argmax(~np.isnan(values[:, ::-1]), axis=1)
    due = [
        np.arange(last + n, values.shape[1] + n - 1, n)
        for last, n in zip(lasts, periods, strict=True)
    ]
    horizon, lookup = int(periods.max() - 1), lookup_of(fit, future)
    ticks = series.calendar.advance(
        series.rows.ticks[part.rows, :1], np.arange(values.shape[1] + horizon)
    )
    for row, own, steps in zip(part.rows, ticks, due, strict=True):
        if len(steps):
            lookup.require_future(np.array([row]), own[None, steps], np.zeros(1, bool))
    table = dataclasses.replace(part.features, lookup=lookup).future(horizon, DRAWS, alone=False)
    summary, blocks = Summary(tuple(levels)), []
    with devices.using(*fit.runtime), eagerly():
        stream = posterior.completed(
            key_or_default(key), space, part.posterior, table, (horizon, DRAWS)
        )
        for members, drawn in stream:
            for member, own in zip(members, drawn, strict=True):
                steps, row = due[member], part.rows[member]
                found = summary.of(own[steps].clip(*fit.bounds[row]), fit.whole[row])
                blocks.append((np.full(len(steps), row), ticks[member, steps], found))
    rows, times, found = concatenate(blocks)
    order = np.argsort(rows, kind="stable")
    frame = pd.DataFrame(found[order], columns=["mean", *quantile_names(levels)])
    return series.labels.native(
        timed(series.labels, rows[order], series.calendar.index(times[order]), frame)
    )
