"""Whether jts blended with Chronos-2 beats each alone, at each task's last origin."""

import numpy as np
import pandas as pd
from accuracy import Config, peer_forecast
from tasks import CHRONOS, QUANTILES, Split

import jts
from jts.io.results import Results

__all__ = ["Config", "run"]


def run(config: Config, results: Results) -> None:
    rows = {}
    for name, task in config.chosen().items():
        if task.origins > 1:
            split = Split.of(config.data / name, task)
            ours, theirs = split.forecast(), peer_forecast(config, name, split, CHRONOS)
            table = ours.to_frame(QUANTILES)
            both = jts.combine(ours, table.assign(**theirs[table.columns[-len(QUANTILES) :]]))
            frames = {"jts": table, CHRONOS: theirs, "both": both.to_frame(QUANTILES)}
            rows[name] = {who: split.scores(frame)["loss"] for who, frame in frames.items()}
    losses = pd.DataFrame(rows).T
    ratios = losses.div(losses[CHRONOS], axis=0)
    ratios.loc["geometric mean"] = np.exp(np.log(ratios).mean())
    results.table("losses", ratios.rename_axis("task"))
