"""What pooling does for series that have only three values."""

import dataclasses
import math

import numpy as np
import pandas as pd

import jts
from jts.api.options import BANKS
from jts.io import configs
from jts.io.results import Results

DECILES = np.arange(1, 10) / 10


class Config(configs.Config):
    tasks: list[configs.Place]  # each holds train.parquet and test.parquet
    share: float = 0.2
    kept: configs.Count = 3
    repeats: configs.Count = 5


def run(config: Config, results: Results) -> None:
    rows = []
    for task in config.tasks:
        train, test = (jts.read(task / f"{part}.parquet") for part in ("train", "test"))
        for repeat in range(config.repeats):
            size = len(train.names)
            cut = (
                np.random.default_rng([config.seed, repeat]).permutation(size) < config.share * size
            )
            early = np.arange(len(train)) < len(train) - config.kept
            series = train.with_values(np.where(cut[:, None] & early, np.nan, train.values))
            row = {"task": task.name}
            for name, pooling in (("pooled", BANKS["monthly"].pooling), ("alone", math.inf)):
                fit = jts.fit(series, method=dataclasses.replace(BANKS["monthly"], pooling=pooling))
                errors = test.values[cut] - jts.forecast(fit, len(test)).quantiles(DECILES)[:, cut]
                losses = 2 * errors * (DECILES[:, None, None] - (errors < 0))
                row[name] = losses.mean() / test.values[cut].mean()
            rows.append(row)
    results.table(
        "losses", pd.DataFrame(rows).groupby("task").mean().eval("ratio = pooled / alone")
    )
