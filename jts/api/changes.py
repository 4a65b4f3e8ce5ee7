"""`changes`: how a forecast differs from an earlier one."""

from typing import Any

import numpy as np
import pandas as pd

from jts.api.forecast import Forecast
from jts.api.others import Others
from jts.api.tables import timed
from jts.errors import InputError


def changes(forecast: Forecast, earlier: Forecast | Any) -> pd.DataFrame:
    """A row for each series and time that the `earlier` forecast had, and this one or its data has.

    `before` and `now` are the means; or `now` is the value that came, where `observed` says so.
    `change` is the difference, and `relative` that over the size of `before`. `earlier` may be the
    table that `to_frame` gave.
    """
    if not isinstance(forecast, Forecast):
        raise InputError("changes takes the result of jts.forecast, and then an earlier one.")
    labels, calendar = forecast.labels, forecast.calendar
    table = earlier.to_frame(()) if isinstance(earlier, Forecast) else earlier
    old = Others.of(table, labels, calendar, labels.time)
    old.require_step(calendar, forecast.ticks)
    rows, ticks = (old.index.get_level_values(level).to_numpy() for level in (0, 1))
    steps, now = calendar.steps_between(forecast.ticks[rows, 0], ticks), np.full(len(rows), np.nan)
    ahead = (steps >= 0) & (steps < forecast.horizon)
    now[ahead] = forecast.mean[rows[ahead], steps[ahead]]
    if not forecast.is_sum:
        values, _, lengths = forecast.fit.series.rows
        past = (steps < 0) & (steps >= -lengths[rows])
        now[past] = values[rows[past], (lengths[rows] + steps)[past]]
    if not (kept := ~np.isnan(change := now - old.mean)).any():
        raise InputError("The earlier forecast has no mean at these series' times.")
    relative = change / np.where(old.mean != 0, abs(old.mean), np.nan)
    columns = {"before": old.mean, "now": now, "change": change, "relative": relative}
    found = pd.DataFrame(columns | {"observed": steps < 0})[kept]
    return labels.native(timed(labels, rows[kept], calendar.index(ticks[kept]), found))
