"""Forecasts that were made elsewhere, read from a table in jts's own layout."""

import re
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from jaxtyping import Float, Int

from jts.data.calendar import Calendar
from jts.data.labels import Labels
from jts.data.spans import SideTable
from jts.errors import InputError

LEVEL = re.compile(r"q(0?\.\d+)")


class Others(NamedTuple):
    """A row for each series and time, and perhaps origin. `mean` is NaN where it is not given."""

    index: pd.MultiIndex
    mean: Float[np.ndarray, " rows"]
    levels: Float[np.ndarray, " levels"]
    quantiles: Float[np.ndarray, "rows levels"]

    @staticmethod
    def of(data: Any, labels: Labels, calendar: Calendar, *times: str) -> "Others":
        """`times` name the columns that tell a series' rows apart. Other series are left out."""
        table = SideTable.of(data, labels, calendar, "mean", *times)
        if table.table.frame.empty:
            raise InputError("The other forecast has no rows.")
        found = {n: float(m[1]) for n in table.table.frame if (m := LEVEL.fullmatch(n.lower()))}
        names = sorted(found, key=found.__getitem__)
        if not (names or "mean" in table):
            raise InputError("The other forecast needs a column mean, or quantiles such as q0.1.")
        series = table.positions()
        index = pd.MultiIndex.from_arrays([series, *map(table.ticks, times)])
        if (twice := index.duplicated() & (series >= 0)).any():
            raise InputError(f"The other forecast repeats a row: see {table.table.rows(twice)}.")
        mean = table.numbers("mean") if "mean" in table else np.full(len(series), np.nan)
        quantiles = np.reshape([table.numbers(n) for n in names], (len(names), len(series))).T
        if (endless := np.isinf(quantiles).any(axis=1) | np.isinf(mean)).any():
            raise InputError(f"The other forecast is infinite in {table.table.rows(endless)}.")
        # Quantiles that cross are put in order (Chernozhukov, Fernández-Val and Galichon, 2010).
        own = index, mean, np.array([found[name] for name in names]), np.sort(quantiles, axis=1)
        return Others(own[0][series >= 0], own[1][series >= 0], own[2], own[3][series >= 0])

    def require_step(self, calendar: Calendar, ticks: Int[np.ndarray, "series horizon"]) -> None:
        """Refuse rows that are for other periods than those at `ticks`."""
        rows, times = (self.index.get_level_values(level).to_numpy() for level in (0, -1))
        steps = calendar.steps_between(ticks[rows, 0], times)
        apart = pd.Series(steps).sort_values().groupby(pd.Series(rows)).diff().min()
        if (calendar.advance(ticks[rows, 0], steps) != times).any() or apart > 1:
            raise InputError(
                f"The other forecast has other steps than this one's, which are {calendar.step}"
                f" from {calendar.text(ticks.min())}."
            )

    def at(
        self, *where: Int[np.ndarray, "*n"]
    ) -> tuple[np.ndarray, Float[np.ndarray, "*n levels"]]:
        """The means and quantiles of those series and times; NaN where there is no row."""
        where = np.broadcast_arrays(*where)
        places = self.index.get_indexer(pd.MultiIndex.from_arrays([x.ravel() for x in where]))
        table = np.column_stack([self.mean, self.quantiles])
        found = np.pad(table, [(0, 1), (0, 0)], constant_values=np.nan)[places]
        found = found.reshape(*where[0].shape, -1)
        return found[..., 0], found[..., 1:]
