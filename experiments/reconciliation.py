"""Reconciliation by jts beside hierarchicalforecast: agreement, time and memory."""

import argparse
import json
import sys
import tempfile
from pathlib import Path

import numpy as np
import pandas as pd
from forecasting import run
from reconcile_once import PEER_NAMES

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


def measure(job: tuple, peer_python: str | None, scratch: Path) -> dict:
    *arguments, has_peer = job
    ours, theirs = scratch / "jts.npy", scratch / "peer.npy"
    done = run([sys.executable, ONCE, "jts", *arguments, ours], scratch / "cache")
    cold, warm = json.loads(done.output)
    row = dict(zip(["job", "shape", "method", "errors"], arguments, strict=True))
    row |= {"cold": cold, "warm": warm, "MB": done.megabytes}
    if peer_python and has_peer:
        done = run([peer_python, ONCE, "peer", *arguments, theirs], scratch)
        row |= {"peer": json.loads(done.output)[0], "peer MB": done.megabytes}
        row["faster, cold"] = row["peer"] / cold
        if theirs.exists():
            pairs = zip(
                ["means differ", "errors differ"], np.load(ours), np.load(theirs), strict=False
            )
            row |= {name: np.max(abs(a / b - 1)) for name, a, b in pairs}
    return row


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("shapes", nargs="*", help="by default, all")
    parser.add_argument("--peer-python", help="a Python that has hierarchicalforecast")
    options, rows = parser.parse_args(), []
    for job in JOBS:
        if job[1] in (options.shapes or job):
            with tempfile.TemporaryDirectory() as scratch:
                rows.append(measure(job, options.peer_python, Path(scratch)))
    print(pd.DataFrame(rows).to_string(float_format="{:.4g}".format, na_rep="", index=False))


if __name__ == "__main__":
    main()
