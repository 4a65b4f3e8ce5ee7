"""Time and memory of jts beside statsforecast, with the loss that each reaches."""

import json
import sys
import tempfile
from pathlib import Path

import pandas as pd
from processes import timed
from tasks import QUANTILES, Split, Task

from jts.errors import InputError
from jts.io import configs
from jts.io.results import Results


class Config(configs.Config):
    data: configs.Place
    peer_python: configs.Place | None = None
    only: list[str] | None = None
    tasks: dict[str, Task]


def compare(name: str, config: Config, scratch: Path) -> pd.DataFrame:
    task, cache = config.tasks[name], scratch / "cache"
    split = Split.of(config.data / name, task)
    command = [sys.executable, "-m", "jts", "forecast", config.data / name / "train.parquet"]
    command += ["--horizon", task.horizon, "--quantiles", ",".join(map(str, QUANTILES))]
    command += ["--season", ",".join(map(str, task.season)) or "none"]
    cold, second = (timed([*command, "--out", scratch / "out.parquet"], cache) for _ in range(2))
    loss = split.scores(pd.read_parquet(scratch / "out.parquet"), task)["loss"]
    calls = timed([*split.peer_command(task, "jts", sys.executable, scratch), "--calls", 2], cache)
    own = {"first": cold.seconds, "second": second.seconds, "repeated": json.loads(calls.output)[1]}
    rows = {"jts": {"loss": loss, **own, "MB": max(cold.megabytes, second.megabytes)}}
    for peer in task.peers if config.peer_python else ():
        seconds = timed(split.peer_command(task, peer, config.peer_python, scratch), cache).seconds
        loss = split.scores(pd.read_parquet(scratch / f"{peer}.parquet"), task)["loss"]
        ratios = {f"jts faster, {when}": seconds / taken for when, taken in own.items()}
        rows[peer] = {"loss": loss, "first": seconds, **ratios}
    return pd.DataFrame(rows).T


def run(config: Config, results: Results) -> None:
    names = config.only or [name for name in config.tasks if (config.data / name).is_dir()]
    if not names:
        raise InputError(f"{config.data} holds none of the tasks. See docs/accuracy.md.")
    for name in names:
        with tempfile.TemporaryDirectory() as scratch:
            results.table(name, compare(name, config, Path(scratch)).rename_axis("forecaster"))
