"""Conjugate scans, running statistics, alignment and reading, beside Merlion and pandas."""

import functools
import json
import subprocess
import sys
import tempfile
from pathlib import Path

import numpy as np
import pandas as pd
from toolkit_jobs import warm_seconds

import jts
from jts.io import configs
from jts.io.results import Results


class Config(configs.Config):
    peer_python: configs.Place | None = None
    sizes: list[list[int]]
    files: list[list[int]]


def timings(python: str, library: str, size: list[int]) -> dict[str, float]:
    command = [python, str(Path(__file__).with_name("toolkit_jobs.py")), library, *map(str, size)]
    return json.loads(subprocess.run(command, check=True, stdout=subprocess.PIPE).stdout)


def reading(series: int, points: int) -> dict:
    times = pd.date_range("2000-01-01", periods=points, freq="D" if series > 1 else "min").astype(
        str
    )
    table = pd.DataFrame({"shop": np.repeat([f"shop {i}" for i in range(series)], points)})
    table["time"] = np.tile(times, series)
    table["units"] = np.random.default_rng(0).gamma(2, 50, len(table)).round(2)
    with tempfile.TemporaryDirectory() as scratch:
        table.to_csv(path := Path(scratch, "table.csv"), index=False)
        readers = [functools.partial(read, path) for read in (jts.read, pd.read_csv)]
        ours, theirs = np.min([list(map(warm_seconds, readers)) for _ in range(5)], axis=0)
    return {"series": series, "points": points, "seconds": ours, "over pandas": ours / theirs}


def run(config: Config, results: Results) -> None:
    pythons = {"jts": sys.executable, "pandas": sys.executable, "merlion": config.peer_python}
    for size in config.sizes:
        seconds = pd.DataFrame(
            {name: timings(path, name, size) for name, path in pythons.items() if path}
        )
        table = seconds.drop(columns="jts").div(seconds["jts"], axis=0).add_prefix("faster than ")
        table.insert(0, "jts ms", 1000 * seconds["jts"])
        results.table("{}_series_of_{}".format(*size), table.rename_axis("job"))
    results.table("reading", pd.DataFrame(reading(*size) for size in config.files))
