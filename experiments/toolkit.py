"""Conjugate scans, running statistics, alignment and reading, beside Merlion and pandas."""

import argparse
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

SIZES = ((10, 1000), (1000, 1000), (10, 1_000_000))


def timings(python: str, library: str, size: tuple[int, int]) -> dict[str, float]:
    command = [python, str(Path(__file__).with_name("toolkit_jobs.py")), library, *map(str, size)]
    return json.loads(subprocess.run(command, check=True, stdout=subprocess.PIPE).stdout)


def reading(series: int, points: int) -> str:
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
    return (
        f"{series:,} × {points:,}: {ours:.2f} s, which is {ours / theirs:.2f} of pandas.read_csv's"
    )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--peer-python", help="a Python that has Merlion")
    options = parser.parse_args()
    pythons = {"jts": sys.executable, "pandas": sys.executable, "merlion": options.peer_python}
    for size in SIZES:
        seconds = pd.DataFrame(
            {name: timings(path, name, size) for name, path in pythons.items() if path}
        )
        table = seconds.drop(columns="jts").div(seconds["jts"], axis=0).add_prefix("faster than ")
        table.insert(0, "jts ms", 1000 * seconds["jts"])
        print(f"\n{size[0]:,} series of {size[1]:,} points")
        print(table.to_string(float_format="{:,.2f}".format, na_rep=""), flush=True)
    print("\nReading a clean CSV", reading(5000, 1000), reading(1, 5_000_000), sep="\n")


if __name__ == "__main__":
    main()
