"""Loss and calibration beside the best peer, as means over each task's origins."""

import numpy as np
import pandas as pd
from processes import timed
from tasks import CHRONOS, QUANTILES, Split, Suite, Task, with_mean

import jts
from jts.io import configs
from jts.io.results import Results


class Config(Suite):
    peer_forecasts: configs.Place  # they are kept here, since they take most of the time


def run(config: Config, results: Results) -> None:
    tasks = config.chosen()
    table = pd.DataFrame([compared(config, *each) for each in tasks.items()], list(tasks))
    results.table("tasks", table.rename_axis("task"))
    logs = np.log(table[["over the best", f"over {CHRONOS}"]])
    kinds = ["everyday" if task.origins > 1 else "classic" for task in tasks.values()]
    means = pd.concat([logs.groupby(kinds).mean(), logs.mean().to_frame("all").T])
    results.table("geometric_means", np.exp(means).rename_axis("tasks"))


def compared(config: Config, name: str, task: Task) -> dict:
    own, theirs = [], []
    for origin in range(task.origins):
        split = Split.of(config.data / name, task, origin)
        forecast = split.forecast()
        own.append(split.scores(forecast.to_frame(QUANTILES)) | calibration(forecast, split.actual))
        frames = {p: peer_forecast(config, name, split, p, origin) for p in config.pythons(task)}
        theirs.append({peer: split.scores(f)["loss"] for peer, f in with_mean(frames).items()})
    found, peers = pd.DataFrame(own).mean().to_dict(), pd.DataFrame(theirs).mean()
    return found | {
        "best peer": peers.idxmin() if len(peers) else None,
        "over the best": found["loss"] / peers.min(),
        f"over {CHRONOS}": found["loss"] / peers.get(CHRONOS, np.nan),
    }


def peer_forecast(
    config: Config, name: str, split: Split, peer: str, origin: int = 0
) -> pd.DataFrame:
    folder = config.peer_forecasts / f"{name}-{origin}"
    if not (path := folder / f"{peer}.parquet").exists():
        folder.mkdir(parents=True, exist_ok=True)
        timed(split.peer_command(peer, config.pythons(split.task)[peer], folder), folder)
    return pd.read_parquet(path)


def calibration(forecast: jts.Forecast, actual: np.ndarray) -> dict[str, float]:
    """How often the 80% interval holds the horizon's total; and the furthest that the distribution
    function of the randomised PIT values lies from uniform."""
    seen = ~np.isnan(actual)
    totals, below, equal = np.zeros((len(actual), forecast.count)), *np.zeros((2, *actual.shape))

    def note(block) -> np.ndarray:
        cells = block.rows, block.steps
        totals[block.rows] += np.sum(block.draws * seen[cells][..., None], axis=1)
        y = actual[cells][..., None]
        below[cells], equal[cells] = (block.draws < y).mean(axis=2), (block.draws == y).mean(axis=2)
        return block.draws[..., :1]

    forecast.reduced(note, 1)
    (low, high), total = np.quantile(totals, [0.1, 0.9], axis=1), np.nansum(actual, axis=1)
    pit = np.sort((below + equal * np.random.default_rng(0).random(actual.shape))[seen])
    return {
        "total's cover 80": ((low <= total) & (total <= high))[seen.any(axis=1)].mean(),
        "PIT gap": abs(pit - (np.arange(len(pit)) + 0.5) / len(pit)).max(),
    }
