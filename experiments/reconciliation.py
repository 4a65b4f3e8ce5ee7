"""Reconciliation by jts beside hierarchicalforecast: agreement, time and memory."""

import json
import sys
import tempfile
from pathlib import Path

import numpy as np
import pandas as pd
from processes import timed
from reconcile_once import PEER_NAMES

from jts.io import configs
from jts.io.results import Results

ONCE = Path(__file__).with_name("reconcile_once.py")
# The job, shape and method; whether standard errors are given; whether the peer can run it.
JOBS = [
    *(("reconcile", "small", method, False, True) for method in PEER_NAMES),
    ("reconcile", "tree", "shrinkage", True, True),
    ("reconcile", "crossed", "shrinkage", True, True),
    ("reconcile", "retail", "shrinkage", False, False),
    ("reconcile", "retail", "shrinkage", True, False),
    ("reconcile", "million", "variance", True, False),
    ("aggregate", "wide", "-", False, True),
]


class Config(configs.Config):
    peer_python: configs.Place | None = None
    shapes: list[str]


def measure(job: tuple, peer_python: Path | None, scratch: Path) -> dict:
    *arguments, has_peer = job
    ours, theirs = scratch / "jts.npy", scratch / "peer.npy"
    done = timed([sys.executable, ONCE, "jts", *arguments, ours], scratch / "cache")
    cold, warm = json.loads(done.output)
    row = dict(zip(["job", "shape", "method", "errors"], arguments, strict=True))
    row |= {"cold": cold, "warm": warm, "MB": done.megabytes}
    if peer_python and has_peer:
        done = timed([peer_python, ONCE, "peer", *arguments, theirs], scratch)
        row |= {"peer": json.loads(done.output)[0], "peer MB": done.megabytes}
        row["faster, cold"] = row["peer"] / cold
        if theirs.exists():
            pairs = zip(
                ["means differ", "errors differ"], np.load(ours), np.load(theirs), strict=False
            )
            row |= {name: np.max(abs(a / b - 1)) for name, a, b in pairs}
    return row


def run(config: Config, results: Results) -> None:
    rows = []
    for job in JOBS:
        if job[1] in config.shapes:
            with tempfile.TemporaryDirectory() as scratch:
                rows.append(measure(job, config.peer_python, Path(scratch)))
    results.table("reconciliation", pd.DataFrame(rows))
