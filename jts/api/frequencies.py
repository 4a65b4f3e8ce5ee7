"""Series of a lower frequency, among others on one grid."""

import numpy as np

from jts.blocks.base import Block
from jts.blocks.language import parse
from jts.blocks.vectors import MixedFrequency
from jts.data import layout
from jts.data.calendar import DAY
from jts.data.timeseries import TimeSeries
from jts.errors import InputError
from jts.inference.space import Space
from jts.reporting import listing, log


def refuse_mixed(model: Block | str | None, verb: str) -> None:
    if model is not None and Space.of(parse(model)).mixed:
        raise InputError(
            f"{verb} compares values step by step, so it takes no MixedFrequency. Give it series of"
            " one frequency."
        )


def dated_by_ends(series: TimeSeries, mixed: MixedFrequency) -> TimeSeries:
    """With each such value at the last step of its period."""
    (values, ticks, _), calendar, lag = series.rows, series.calendar, mixed.steps - 1
    if not (coarse := mixed.is_coarse(values)).any():
        raise InputError(
            f"MixedFrequency({mixed.steps}) needs a series that has values only every"
            f" {mixed.steps} steps, in a table of the shorter step. There is none."
        )
    for row in np.flatnonzero(coarse):
        gaps = np.diff(np.flatnonzero(~np.isnan(values[row])))
        if len(gaps) > 1 and (period := np.gcd.reduce(gaps)) > mixed.steps:
            raise InputError(
                f"{series.labels.describe(row)} has a value every {period} steps, and the model"
                f" has MixedFrequency({mixed.steps}). A model takes one lower frequency."
            )
    moved = coarse & (mixed.dated == "start")
    if mixed.dated is None and calendar.dated and 28 <= calendar.even_step.ticks / DAY <= 31:
        days = (calendar.wall(ticks[0]) // DAY).astype("datetime64[D]")
        months = days.astype("datetime64[M]").astype(int)[np.argmax(~np.isnan(values), axis=1)]
        moved = coarse & (months % mixed.steps == 0) & (12 % mixed.steps == 0)
    if not moved.any():
        return series
    names = listing(map(series.labels.describe, np.flatnonzero(moved).tolist()))
    log.info("%s: each value is taken to cover the %d steps from its time on.", names, mixed.steps)
    padded = np.pad(values, [(0, 0), (0, lag)], constant_values=np.nan)
    padded[moved] = np.roll(padded[moved], lag, axis=1)
    steps = max(np.flatnonzero(~np.isnan(padded).all(axis=0))[-1] + 1, values.shape[1])
    rows = layout.aligned(padded[:, :steps], calendar.advance(ticks[0, :1], np.arange(steps)))
    return TimeSeries.of(rows, series.labels, calendar)
