"""Each way to reconcile: its loss, and its coverage by level."""

from typing import get_args

import numpy as np
import pandas as pd
from forecasting import DECILES

import jts
from jts.edges import configs
from jts.edges.results import Results
from jts.hierarchy.methods import Method


class Task(configs.Section):
    horizon: int
    hierarchy: str


class Config(configs.Config):
    data: configs.Place
    back: int = 0
    tasks: dict[str, Task]


def scores(
    leaves: jts.TimeSeries, hierarchy: jts.Hierarchy, origin: int, horizon: int, way: str
) -> dict:
    """WQL is twice the pinball loss of the deciles over the actual total. Levels weigh alike."""
    nodes = hierarchy.aggregate(leaves)
    actual = nodes.values[:, origin : origin + horizon]
    if way == "none":
        fit = jts.fit(nodes[:origin])
    else:
        fit = jts.fit(leaves[:origin], hierarchy=hierarchy, reconcile=way)
    deciles = jts.forecast(fit, horizon).quantiles(DECILES)
    errors = actual - deciles
    loss = 2 * (errors * (DECILES[:, None, None] - (errors < 0))).mean(axis=0)
    inside = pd.Series(((deciles[0] <= actual) & (actual <= deciles[-1])).mean(axis=1))
    levels = hierarchy.keys.notna().apply(lambda row: " ".join(row.index[row]) or "total", axis=1)
    by_level = inside.groupby(levels, sort=False).mean()
    return {"WQL": loss.sum() / abs(actual).sum(), "cover 80": inside.mean(), **by_level}


def run(config: Config, results: Results) -> None:
    for name, task in config.tasks.items():
        parts = ["train"] if config.back else ["train", "test"]
        table = pd.concat(pd.read_parquet(config.data / name / f"{part}.parquet") for part in parts)
        leaves, horizon = jts.TimeSeries.from_frame(table), task.horizon
        hierarchy = jts.Hierarchy.from_keys(leaves, task.hierarchy)
        origins = len(leaves) - horizon - np.arange(max(config.back, 1)) * (horizon // 2 + 1)
        rows = {
            way: pd.DataFrame(scores(leaves, hierarchy, o, horizon, way) for o in origins).mean()
            for way in ("none", *get_args(Method))
        }
        results.table(name, pd.DataFrame(rows).rename_axis("measure"))
