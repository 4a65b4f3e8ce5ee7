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
from feature_peers import PEERS
from processes import timed

import jts
from jts.io import configs
from jts.io.results import Results
from jts.reporting import log

HERE = Path(__file__).parent.resolve()


class Config(configs.Config):
    only: list[str] | None = None
    sizes: list[float] = [0.01, 1.0, 10.0]  # noqa: RUF012
    peer_python: configs.Place | None = None


def run(config: Config, results: Results) -> None:
    rows = []
    for name in config.only or FEATURES:
        feature = FEATURES[name]
        for count in sorted({max(round(size * feature.usual), 1) for size in config.sizes}):
            with tempfile.TemporaryDirectory() as folder, contextlib.chdir(folder):
                write_tables(count, name, config.seed)
                row = {"feature": name, "series": count, **measure(name, feature)}
                if name in PEERS and config.peer_python:
                    row |= measure_peer(name, config.peer_python)
            rows.append(row)
            log.info(
                "%s", {key: round(x, 3) if isinstance(x, float) else x for key, x in row.items()}
            )
    results.table("features", pd.DataFrame(rows))


def write_tables(count: int, name: str, seed: int) -> None:
    table = simulated.monthly(count, 121, seed)
    table.insert(0, "region", "r" + (table["series"].cat.codes // 20).astype(str))
    last = table["time"] == table["time"].max()
    table[~last].to_parquet("sales.parquet")
    table[last].to_parquet("new.parquet")
    as_counts(table[~last]).to_parquet("counts.parquet")
    if name == "CSV":
        table[~last].to_csv("sales.csv", index=False)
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
    """Cold is a whole process with one call, and no kernels cached."""
    done = timed([sys.executable, HERE / "feature_once.py", name, "."], Path("python").resolve())
    warm = json.loads(done.output)[1]
    row = {"Python cold": done.seconds - warm, "Python warm": warm}
    if feature.command:
        words = [word.format(feature.model) for word in feature.command.split()]
        for when in ("cold", "warm"):
            done = timed([sys.executable, "-m", "jts", *words], Path("command").resolve())
            row[f"command {when}"] = done.seconds
    return row


def measure_peer(name: str, python: Path) -> dict:
    """Cold is a whole process with one call. A sample's time is scaled to all the series."""
    done = timed([python, HERE / "feature_peers.py", name, "."], Path())
    found = json.loads(done.output)
    warm = found["second"] * found["scale"]
    cold = done.seconds - found["less"] - 2 * found["second"] + warm
    return {"peer": found["name"], "peer cold": cold, "peer warm": warm}
