"""Seconds of whole processes, of jts and its peers, at each task's last origin."""

import tempfile
from pathlib import Path

import numpy as np
import pandas as pd
from processes import timed
from tasks import Split, Suite, Task

from jts.io import configs
from jts.io.results import Results


class Config(Suite):
    repeats: configs.Count = 3  # of each run but jts's first, whose median counts


def compare(name: str, task: Task, config: Config, scratch: Path) -> list[dict]:
    split, cache = Split.of(config.data / name, task), scratch / "cache"

    def seconds(command: list) -> float:
        return np.median([timed(command, cache).seconds for _ in range(config.repeats)])

    first = timed(command := split.command(scratch), cache)
    own = {"task": name, "first": first.seconds, "second": seconds(command), "MB": first.megabytes}
    peers = {
        peer: seconds(split.peer_command(peer, python, scratch))
        for peer, python in config.pythons(task).items()
    }
    return [
        own | {"peer": peer, "its seconds": taken, "jts faster": taken / own["second"]}
        for peer, taken in (peers or {None: np.nan}).items()
    ]


def run(config: Config, results: Results) -> None:
    rows = []
    for name, task in config.chosen().items():
        with tempfile.TemporaryDirectory() as scratch:
            rows += compare(name, task, config, Path(scratch))
    results.table("seconds", pd.DataFrame(rows).set_index("task"))
