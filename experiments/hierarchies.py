"""Each way to reconcile: its loss, and its coverage by level."""

import dataclasses
from typing import get_args

import numpy as np
import pandas as pd
from tasks import DECILES

import jts
from jts.choices import Reconciliation
from jts.io import configs
from jts.io.results import Results


class Task(configs.Section):
    horizon: int
    hierarchy: str


class Config(configs.Config):
    data: configs.Place
    back: int = 0
    tasks: dict[str, Task]


def scores(fit: jts.Fit, actual: np.ndarray) -> dict:
    """WQL is twice the pinball loss of the deciles over the actual total. Levels weigh alike."""
    deciles = jts.forecast(fit, actual.shape[1]).quantiles(DECILES)
    errors = actual - deciles
    loss = 2 * (errors * (DECILES[:, None, None] - (errors < 0))).mean(axis=0)
    inside = pd.Series(((deciles[0] <= actual) & (actual <= deciles[-1])).mean(axis=1))
    levels = fit.series.keys.notna().apply(lambda row: " ".join(row.index[row]) or "total", axis=1)
    by_level = inside.groupby(levels, sort=False).mean()
    return {"WQL": loss.sum() / abs(actual).sum(), "cover 80": inside.mean(), **by_level}


def run(config: Config, results: Results) -> None:
    for name, task in config.tasks.items():
        parts = ["train"] if config.back else ["train", "test"]
        table = pd.concat(pd.read_parquet(config.data / name / f"{part}.parquet") for part in parts)
        leaves, horizon, tables = jts.TimeSeries.from_frame(table), task.horizon, []
        hierarchy = jts.Hierarchy.from_keys(leaves, task.hierarchy)
        nodes = hierarchy.aggregate(leaves)
        for origin in len(leaves) - horizon - np.arange(max(config.back, 1)) * (horizon // 2 + 1):
            fit = jts.fit(leaves[:origin], hierarchy=hierarchy)
            fits = {"none": jts.fit(nodes[:origin])}
            fits |= {
                way: dataclasses.replace(
                    fit, options=dataclasses.replace(fit.options, reconcile=way)
                )
                for way in get_args(Reconciliation)
            }
            actual = nodes.values[:, origin : origin + horizon]
            tables.append(pd.DataFrame({way: scores(each, actual) for way, each in fits.items()}))
        results.table(name, (sum(tables) / len(tables)).rename_axis("measure"))
