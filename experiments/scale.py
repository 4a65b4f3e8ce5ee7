"""`jts forecast`, file to file, on many series, long ones, and ones with gaps."""

import json
import sys
import tempfile
from pathlib import Path

import pandas as pd
import simulated
from processes import Run, timed

from jts.io import configs
from jts.io.results import Results

HORIZON = 18


class Config(configs.Config):
    series: configs.Count = 100_000
    sample: configs.Count = 400  # series on which the peers are timed
    peer_python: configs.Place | None = None


def run(config: Config, results: Results) -> None:
    with tempfile.TemporaryDirectory() as scratch:
        results.table("scale", measure(config, Path(scratch)))


def measure(config: Config, folder: Path) -> pd.DataFrame:
    def forecast(table: pd.DataFrame, horizon: int = HORIZON, *more: object) -> Run:
        """With nothing cached."""
        table.to_parquet(source := folder / "table.parquet")
        command = [sys.executable, "-m", "jts", "forecast", source, "--horizon", horizon]
        command += ["--device", config.device, *more]
        command += ["--precision", config.precision] * bool(config.precision)
        with tempfile.TemporaryDirectory() as cache:
            return timed([*command, "--out", folder / "out.parquet"], Path(cache))

    many, rows = config.series, []
    jobs = [(many, 120, 0), (many // 10, 120, 0), (many // 10, 120, 0.1), (many // 10, 1200, 0)]
    for count, steps, missing in jobs:
        table = simulated.monthly(count, steps, config.seed)
        table["y"] = table["y"].sample(frac=1 - missing, random_state=config.seed)
        rows.append(("jts", count, steps, missing, *forecast(table)[:2]))
    table = simulated.monthly(many // 10, 120 + HORIZON, config.seed)
    table["price"] = table["y"].sample(frac=1, random_state=config.seed).rank(pct=True).to_numpy()
    later = table.index % (120 + HORIZON) >= 120
    table[later].drop(columns="y").to_parquet(future := folder / "future.parquet")
    done = forecast(table[~later], HORIZON, "--regressors", "price", "--future", future)
    rows.append(("jts, with a regressor", many // 10, 120, 0, *done[:2]))
    rows.append(("jts", 1, 50_000, 0, *forecast(simulated.half_hourly(50_000), 336)[:2]))

    sample = simulated.monthly(config.sample, seed=config.seed)
    sample.assign(time=sample.index % 120).to_parquet(folder / "train.parquet")
    for peer in ("AutoETS", "MSTL") if config.peer_python else ():
        command = [config.peer_python, Path(__file__).with_name("forecast_once.py"), peer, folder]
        done = timed([*command, "--horizon", HORIZON, "--season", 12, "--calls", 2], folder)
        # Its quicker call, which leaves out its start-up.
        rows.append((peer, config.sample, 120, 0, min(json.loads(done.output)), done.megabytes))
    table = pd.DataFrame(rows, columns=["tool", "series", "steps", "missing", "seconds", "MB"])
    return table.eval("a_second = series / seconds")
