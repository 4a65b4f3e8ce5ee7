"""`impact` where nothing happened: how often its intervals hold zero, and how long it takes.

Each case is one series of a task, at a date drawn at random, with the three series that followed it
most closely before that date as its controls.
"""

import json
import subprocess
import tempfile
import time
from pathlib import Path

import numpy as np
import pandas as pd
from tasks import Split, Suite, Task

import jts
from jts.io import configs
from jts.io.results import Results

CONTROLS, LONGEST_PAST = ["first", "second", "third"], 730


class Config(Suite):
    cases: configs.Count = 25  # for each task


def cases(series: jts.TimeSeries, task: Task, count: int, rng: np.random.Generator) -> pd.DataFrame:
    wide = series.to_frame(wide=True)
    wide = wide.loc[:, wide.notna().mean() > 0.95].interpolate(limit_direction="both")
    parts = []
    for number in range(count):
        start = rng.integers(len(wide) // 2, len(wide) - task.horizon)
        past, own = wide.iloc[max(start - LONGEST_PAST, 0) : start], rng.integers(wide.shape[1])
        changes = past.diff(task.lag)
        closeness = changes.corrwith(changes.iloc[:, own]).fillna(-1).to_numpy()
        others = [at for at in np.argsort(-closeness) if at != own][: len(CONTROLS)]
        table = wide.iloc[start - len(past) : start + task.horizon, [own, *others]]
        table = table.set_axis(["y", *CONTROLS], axis=1).rename_axis("time").reset_index()
        parts.append(table.assign(case=f"c{number}", start=wide.index[start]))
    return pd.concat(parts, ignore_index=True)


def run(config: Config, results: Results) -> None:
    rng, rows = np.random.default_rng(config.seed), {}
    for name, task in config.chosen().items():
        table = cases(Split.of(config.data / name, task).past, task, config.cases, rng)
        series = jts.TimeSeries.from_frame(table[["case", "time", "y"]], keys="case", time="time")
        starts, controls = (
            table[["case", "start"]].drop_duplicates(),
            table[["case", "time", *CONTROLS]],
        )
        rows[name] = row = {"cases": config.cases}
        for turn in ("first", "second"):
            start = time.perf_counter()
            found = jts.impact(series, starts, regressors=controls, season=task.season).summary()
            row[f"{turn} call, s"] = time.perf_counter() - start
        row["hold zero"] = ((found["q0.025"] <= 0) & (found["q0.975"] >= 0)).mean()
        if config.peer_python:
            row |= of_peer(config.peer_python, table, task)
    table = pd.DataFrame(rows).T
    table.loc["all"] = table.sum() / np.where(table.columns.str.endswith("zero"), len(table), 1)
    results.table("placebos", table.rename_axis("task"))


def of_peer(python: Path, table: pd.DataFrame, task: Task) -> dict[str, float]:
    with tempfile.TemporaryDirectory() as folder:
        table.assign(after=table.pop("start") <= table["time"]).to_csv(
            path := Path(folder, "c.csv")
        )
        command = [python, Path(__file__).with_name("impact_once.py"), path, str(task.lag)]
        return json.loads(subprocess.run(command, capture_output=True, check=True).stdout)
