"""Forecasting tasks: their tables, splits and scores, and their peers' forecasts."""

import sys
from pathlib import Path
from typing import Literal, NamedTuple

import numpy as np
import pandas as pd
from forecast_once import QUANTILES

import jts
from jts.io import configs

DECILES = np.array(QUANTILES[1:-1])


class Task(configs.Section):
    horizon: int
    season: list[int]  # every forecaster is told these
    lag: int  # of the seasonal naive forecast that scales errors
    metric: Literal["SQL", "WQL", "log1p QL"] = "SQL"
    hierarchy: str | None = None
    regressor: str | None = None
    peers: list[str] = ["AutoETS", "AutoTheta", "MSTL"]  # noqa: RUF012
    earlier: list[int] = []  # noqa: RUF012


class Split(NamedTuple):
    leaves: jts.TimeSeries  # up to the origin
    past: jts.TimeSeries  # those, or in a hierarchy all nodes
    actual: np.ndarray
    regressors: pd.DataFrame | None
    hierarchy: jts.Hierarchy | None

    @staticmethod
    def of(folder: Path, task: Task, back: int = 0) -> "Split":
        """The task's own, or one that many steps earlier, which sees only its training data."""
        parts = ["train"] if back else ["train", "test"]
        table = pd.concat(pd.read_parquet(folder / f"{part}.parquet") for part in parts)
        regressors = table[["time", task.regressor]] if task.regressor else None
        keys = [name for name in table if name not in ("time", "y", task.regressor)]
        leaves = jts.TimeSeries.from_frame(table, time="time", value="y", keys=keys)
        back = back or task.horizon
        leaves = leaves.take(np.flatnonzero(leaves.lengths >= back + 8))
        hierarchy = task.hierarchy and jts.Hierarchy.from_keys(leaves, task.hierarchy)
        nodes = hierarchy.aggregate(leaves) if hierarchy else leaves
        stops = nodes.rows.lengths - back

        def cut(series: jts.TimeSeries) -> jts.TimeSeries:
            own = stops[-len(series.names) :]
            return jts.TimeSeries.of(series.rows.cut(0 * own, own), series.labels, series.calendar)

        actual = nodes.rows.cut(stops, stops + min(back, task.horizon)).values
        return Split(cut(leaves), cut(nodes), actual, regressors, hierarchy)

    def peer_command(self, task: Task, peer: str, python: Path, folder: Path) -> list:
        """It writes PEER.parquet into `folder`."""
        rows = self.past.rows.flat()
        table = pd.DataFrame({"series": rows.series, "time": rows.ticks, "y": rows.values})
        table["time"] = table.groupby("series").cumcount()
        table.to_parquet(folder / "train.parquet", index=False)
        if self.hierarchy:
            np.save(folder / "sums.npy", self.hierarchy.matrix.toarray())
        if self.regressors is not None:
            self.regressors.to_parquet(folder / "regressors.parquet")
        command = [python, Path(__file__).with_name("forecast_once.py"), peer, folder]
        return [*command, "--horizon", self.actual.shape[1], "--season", *task.season]

    def scores(self, forecast: pd.DataFrame, task: Task) -> dict[str, float]:
        """Losses are twice the pinball loss of the deciles: over each series' past error of the
        seasonal naive forecast (SQL), over the actual total (WQL), or of log(1 + y)."""
        y, past = self.actual, self.past.values
        columns = forecast[["mean", *(f"q{level}" for level in QUANTILES)]]
        mean, *quantiles = columns.to_numpy().T.reshape(-1, *y.shape)
        if not np.isfinite(q := np.array(quantiles)).all():
            sys.exit("Some forecasts are missing.")

        def loss(errors: np.ndarray) -> np.ndarray:
            return 2 * (errors * (DECILES[:, None, None] - (errors < 0))).mean(axis=0)

        naive = pd.DataFrame(abs(past[:, task.lag :] - past[:, : -task.lag])).mean(axis=1)
        naive, errors, inside = naive.where(naive > 0), y - q[1:-1], (q <= y) & (y <= q[::-1])
        losses = {
            "SQL": (loss(errors).mean(axis=1) / naive).mean(),
            "WQL": loss(errors).sum() / abs(y).sum(),
            "log1p QL": loss(np.log1p(y) - np.log1p(q[1:-1])).mean(),
        }
        return {
            "loss": losses[task.metric],
            "MASE": (abs(errors[4]).mean(axis=1) / naive).mean(),
            "mean error": abs(y - mean).sum() / abs(y).sum(),
            "cover 80": inside[1].mean(),
            "cover 95": inside[0].mean(),
        }


def with_mean(forecasts: dict[str, pd.DataFrame]) -> dict[str, pd.DataFrame]:
    """Several peers' forecasts, and the mean of their quantiles."""
    combined = len(forecasts) > 1 and "AutoETS" in forecasts
    return forecasts | (
        {"their mean": sum(forecasts.values()) / len(forecasts)} if combined else {}
    )
