"""Every feature, through Python and the command, at three sizes, cold and warm."""

import contextlib
import json
import sys
import tempfile
from pathlib import Path

import numpy as np
import pandas as pd
import simulated
from feature_once import FEATURES, Feature
from processes import timed

import jts
from jts.edges import configs
from jts.edges.results import Results
from jts.reporting import log

HERE = Path(__file__).parent.resolve()
SAMPLE = 100  # series on which a peer is timed


class Config(configs.Config):
    only: list[str] | None = None
    sizes: list[float] = [0.01, 1.0, 10.0]  # noqa: RUF012
    peer_python: configs.Place | None = None


def run(config: Config, results: Results) -> None:
    rows = []
    for name in config.only or FEATURES:
        feature, pace = FEATURES[name], None
        for count in sorted({max(round(size * feature.usual), 1) for size in config.sizes}):
            with tempfile.TemporaryDirectory() as folder, contextlib.chdir(folder):
                write_tables(count, name, config.seed)
                row = {"feature": name, "series": count, **measure(name, feature)}
                if feature.peer and config.peer_python:
                    pace = pace or peer_pace(name, feature.peer, config.peer_python)
                    row["peer"] = pace[0] + pace[1] * count
            rows.append(row)
            log.info(
                "%s", {key: round(x, 2) if isinstance(x, float) else x for key, x in row.items()}
            )
    results.table("features", pd.DataFrame(rows))


def write_tables(count: int, name: str, seed: int) -> None:
    table = simulated.monthly(count, 121, seed)
    table.insert(0, "region", "r" + (table["series"].cat.codes // 20).astype(str))
    last = table["time"] == table["time"].max()
    table[~last].to_parquet("sales.parquet")
    table[last].to_parquet("new.parquet")
    as_counts(table[~last]).to_parquet("counts.parquet")
    if name == "update":
        jts.save(jts.fit(jts.read("sales.parquet")), "fit.jts")
    if name == "reconcile":
        leaves = jts.read("sales.parquet")[:12]
        nodes = jts.Hierarchy.from_keys(leaves, "region/series").aggregate(leaves)
        jts.write(nodes.with_values(nodes.values**1.01), "nodes.parquet")


def as_counts(table: pd.DataFrame) -> pd.DataFrame:
    rates = table["y"] / table.groupby("series")["y"].transform("mean")
    return table.assign(y=np.random.default_rng(0).poisson(2 * rates))


def measure(name: str, feature: Feature) -> dict[str, float]:
    """Python's first call includes its imports. Cold runs have no kernels cached."""
    done = timed([sys.executable, HERE / "feature_once.py", name, "."], Path("python").resolve())
    row = dict(zip(["Python cold", "Python warm"], json.loads(done.output), strict=True))
    if feature.command:
        words = [word.format(feature.model) for word in feature.command.split()]
        for when in ("cold", "warm"):
            done = timed([sys.executable, "-m", "jts", *words], Path("command").resolve())
            row[f"command {when}"] = done.seconds
    return row


def peer_pace(name: str, peer: str, python: Path) -> tuple[float, float]:
    """Its seconds to start, and for each series. It only fits and forecasts them."""
    table = simulated.monthly(SAMPLE).assign(time=lambda t: t.index % 120)
    (as_counts(table) if name == "counts" else table).to_parquet("train.parquet")
    command = [python, HERE / "forecast_once.py", peer, ".", "--horizon", 12, "--season", 12]
    done = timed(command, Path())
    (call,) = json.loads(done.output)
    return done.seconds - call, call / SAMPLE
