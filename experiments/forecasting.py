"""Accuracy, time and memory of jts beside statsforecast."""

import json
import sys
import tempfile
from pathlib import Path

import numpy as np
import pandas as pd
from forecast_once import QUANTILES
from processes import timed

from jts.edges import configs
from jts.edges.results import Results
from jts.errors import InputError

HERE = Path(__file__).parent
DECILES = np.array(QUANTILES[1:-1])


class Task(configs.Section):
    horizon: int
    season: list[int]
    lag: int
    peers: list[str] | None = None


class Config(configs.Config):
    data: configs.Place
    peer_python: configs.Place | None = None
    back: int = 0
    only: list[str] | None = None
    tasks: dict[str, Task]


def split(folder: Path, horizon: int, back: int) -> tuple[pd.DataFrame, pd.DataFrame]:
    """The task's own split, or one `back` horizons earlier, which lies inside its training data."""
    train = pd.read_parquet(folder / "train.parquet").sort_values(["series", "time"])
    if not back:
        return train, pd.read_parquet(folder / "test.parquet")
    train = train[train.groupby("series")["y"].transform("size") >= back * horizon + 8]
    later = train.groupby("series").cumcount(ascending=False) // horizon
    return train[later >= back], train[later == back - 1]


def scores(forecast: pd.DataFrame, train: pd.DataFrame, test: pd.DataFrame, lag: int) -> dict:
    """SQL is twice the mean pinball loss of the deciles. It and MASE are scaled by series."""
    rows = test.merge(
        forecast.astype({"time": test["time"].dtype}), how="left", on=["series", "time"]
    )
    y, q = rows["y"].to_numpy()[:, None], rows[[f"q{level}" for level in QUANTILES]].to_numpy()
    if not np.isfinite(q).all():
        sys.exit("Some forecasts are missing.")
    errors = y - q[:, 1:-1]
    losses = {
        "SQL": 2 * (errors * (DECILES - (errors < 0))).mean(axis=1),
        "MASE": abs(errors[:, 4]),
    }
    naive = train.groupby("series")["y"].diff(lag).abs().groupby(train["series"]).mean()
    scaled = (
        pd.DataFrame(losses).groupby(rows["series"]).mean().div(naive[naive > 0], axis=0).mean()
    )
    inside = (q <= y) & (y <= q[:, ::-1])
    return {**scaled, "cover 80": inside[:, 1].mean(), "cover 95": inside[:, 0].mean()}


def compare(name: str, options: Config, scratch: Path) -> pd.DataFrame:
    task, source, out = options.tasks[name], scratch / "train.parquet", scratch / "forecast.parquet"
    train, test = split(options.data / name, task.horizon, options.back)
    train.to_parquet(source, index=False)
    job = [source, out, "--horizon", task.horizon, "--season", *task.season]
    command = [sys.executable, "-m", "jts", "forecast", source, "--out", out]
    command += ["--horizon", task.horizon, "--quantiles", ",".join(map(str, QUANTILES))]
    command += ["--season", ",".join(map(str, task.season)) or "none"]

    cold, second = (timed(command, scratch / "cache") for _ in range(2))
    forecasts = {"jts": pd.read_parquet(out)}
    calls = timed(
        [sys.executable, HERE / "forecast_once.py", "jts", *job, "--calls", 2], scratch / "cache"
    )
    costs = {
        "jts": {
            "seconds": cold.seconds,
            "second run": second.seconds,
            "repeated call": json.loads(calls.output)[-1],
            "MB": max(cold.megabytes, second.megabytes),
        }
    }
    peers = task.peers or ["AutoETS", "AutoTheta", *["MSTL"] * bool(task.season)]
    for peer in peers if options.peer_python else ():
        done = timed([options.peer_python, HERE / "forecast_once.py", peer, *job], scratch)
        forecasts[peer], costs[peer] = pd.read_parquet(out), {"seconds": done.seconds}
    if len(forecasts) > 2:
        together = pd.concat(forecasts[peer] for peer in peers)
        forecasts["their mean"] = together.groupby(["series", "time"], as_index=False).mean()
        costs["their mean"] = {"seconds": sum(costs[peer]["seconds"] for peer in peers)}
    rows = {
        who: scores(frame, train, test, task.lag) | costs[who] for who, frame in forecasts.items()
    }
    table = pd.DataFrame(rows).T
    table["jts SQL ratio"] = table.loc["jts", "SQL"] / table["SQL"]
    for column, label in {
        "seconds": "cold",
        "second run": "second",
        "repeated call": "repeated",
    }.items():
        table[f"jts faster, {label}"] = table["seconds"].drop("jts") / table.loc["jts", column]
    return table


def run(config: Config, results: Results) -> None:
    names = config.only or [name for name in config.tasks if (config.data / name).is_dir()]
    if not names:
        raise InputError(f"{config.data} holds none of the tasks. See docs/benchmarks.md.")
    for name in names:
        with tempfile.TemporaryDirectory() as scratch:
            results.table(name, compare(name, config, Path(scratch)).rename_axis("forecaster"))
