"""Each way to reconcile, on the tasks of configs/hierarchies.toml: loss, and coverage by level."""

import argparse
import tomllib
from pathlib import Path
from typing import get_args

import numpy as np
import pandas as pd
from forecasting import DECILES, HERE

import jts
from jts.hierarchy.methods import Method

TASKS = tomllib.loads((HERE.parent / "configs" / "hierarchies.toml").read_text())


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


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path, help="the folder of tasks")
    parser.add_argument("--back", type=int, default=0, help="origins inside the training data")
    options = parser.parse_args()
    for name, task in TASKS.items():
        parts = ["train"] if options.back else ["train", "test"]
        table = pd.concat(
            pd.read_parquet(options.data / name / f"{part}.parquet") for part in parts
        )
        leaves, horizon = jts.TimeSeries.from_frame(table), task["horizon"]
        hierarchy = jts.Hierarchy.from_keys(leaves, task["hierarchy"])
        origins = len(leaves) - horizon - np.arange(max(options.back, 1)) * (horizon // 2 + 1)
        rows = {
            way: pd.DataFrame(scores(leaves, hierarchy, o, horizon, way) for o in origins).mean()
            for way in ("none", *get_args(Method))
        }
        print(f"\n{name}\n{pd.DataFrame(rows).to_string(float_format='{:.5f}'.format)}", flush=True)


if __name__ == "__main__":
    main()
