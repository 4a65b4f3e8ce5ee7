"""Loss and calibration beside the best peer, at each task's own origin and at earlier ones."""

from pathlib import Path

import numpy as np
import pandas as pd
from processes import timed
from tasks import QUANTILES, Split, Task, with_mean

import jts
from jts.io import configs
from jts.io.results import Results


class Config(configs.Config):
    data: configs.Place
    peer_python: configs.Place
    peer_forecasts: configs.Place  # they are kept here, since they take most of the time
    only: list[str] | None = None
    tasks: dict[str, Task]


def run(config: Config, results: Results) -> None:
    rows = [
        {"task": name, "back": back, **compared(config, name, back)}
        for name in config.only or config.tasks
        for back in (0, *config.tasks[name].earlier)
    ]
    table = pd.DataFrame(rows)
    results.table("origins", table)
    own, earlier = table[table["back"] == 0], table[table["back"] > 0]
    means = earlier.groupby("task", sort=False).mean(numeric_only=True).drop(columns="back")
    results.table("earlier", means)
    ratios = {"own origin": own["ratio"], "earlier": means["ratio"]}
    overall = {name: [np.exp(np.log(column).mean())] for name, column in ratios.items()}
    results.table("geometric_mean", pd.DataFrame(overall))


def compared(config: Config, name: str, back: int) -> dict:
    task = config.tasks[name]
    split = Split.of(config.data / name, task, back)
    options = {"season": task.season, "hierarchy": split.hierarchy, "regressors": split.regressors}
    forecast = jts.forecast(jts.fit(split.leaves, **options), split.actual.shape[1])
    own = split.scores(forecast.to_frame(QUANTILES), task)

    folder = config.peer_forecasts / f"{name}-{back}"
    theirs = with_mean(
        {peer: peer_forecast(config, task, split, peer, folder) for peer in task.peers}
    )
    peers = pd.DataFrame({peer: split.scores(frame, task) for peer, frame in theirs.items()}).T
    return own | {
        "best peer": peers["loss"].idxmin(),
        "ratio": own["loss"] / peers["loss"].min(),
        "mean ratio": own["mean error"] / peers["mean error"].min(),
        "PIT gap": pit_gap(forecast, split.actual),
    }


def peer_forecast(
    config: Config, task: Task, split: Split, peer: str, folder: Path
) -> pd.DataFrame:
    if not (path := folder / f"{peer}.parquet").exists():
        folder.mkdir(parents=True, exist_ok=True)
        timed(split.peer_command(task, peer, config.peer_python, folder), folder)
    return pd.read_parquet(path)


def pit_gap(forecast: jts.Forecast, actual: np.ndarray) -> float:
    """The furthest that the randomised PIT values' distribution function lies from uniform."""

    def ranks(block) -> np.ndarray:
        y = actual[block.rows, block.steps, None]
        return np.stack([(block.draws < y).mean(axis=2), (block.draws == y).mean(axis=2)], axis=2)

    below, equal = forecast.reduced(ranks, 2).reshape(-1, 2).T
    pit = np.sort(below + equal * np.random.default_rng(0).random(len(equal)))
    return abs(pit - (np.arange(len(pit)) + 0.5) / len(pit)).max()
