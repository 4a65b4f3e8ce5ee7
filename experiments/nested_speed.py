"""The nested sampler beside blackjax.nss, jaxns and dynesty: time, calls and error."""

import json
import os
import subprocess
import sys
import tempfile
from pathlib import Path

import numpy as np
import pandas as pd
from nested_problems import PROBLEMS

from jts.io import configs
from jts.io.results import Results

ONCE = Path(__file__).with_name("nested_once.py")


class Config(configs.Config):
    peer_python: configs.Place
    seeds: dict[str, configs.Count]
    most_seconds: float
    only: list[str] | None = None


def runs_of(sampler: str, name: str, config: Config) -> pd.DataFrame:
    """Those that finished in time. All but dynesty first make one that compiles."""
    python = sys.executable if sampler == "jts" else config.peer_python
    count = config.seeds[sampler] + (sampler != "dynesty")
    command = list(map(str, [python, ONCE, sampler, name, count, config.seed]))
    cold = os.environ | {"JAX_ENABLE_COMPILATION_CACHE": "false"}
    try:
        # Elsewhere, since jaxns leaves a log where it runs.
        output = subprocess.run(
            command,
            cwd=tempfile.gettempdir(),
            env=cold,
            capture_output=True,
            timeout=config.most_seconds,
            check=True,
        ).stdout
    except (subprocess.TimeoutExpired, subprocess.CalledProcessError) as error:
        print(f"{sampler} on {name}: {type(error).__name__}", file=sys.stderr)
        output = error.stdout or b""
    return pd.DataFrame(json.loads(line) for line in output.splitlines() if line.startswith(b"{"))


def run(config: Config, results: Results) -> None:
    rows = []
    for name in config.only or PROBLEMS:
        found = {sampler: runs_of(sampler, name, config) for sampler in config.seeds}
        # Where the evidence is not known, the mean of jts's runs stands in for it.
        truth = PROBLEMS[name]().log_evidence or found["jts"]["log Z"].mean()
        for sampler, runs in found.items():
            rows.append({"problem": name, "sampler": sampler})
            if len(runs):
                warm = runs["seconds"][1 * (sampler != "dynesty") :].median()
                rows[-1] |= {
                    "warm": warm,
                    "compiling": runs["seconds"][0] - warm,
                    "calls": runs["calls"].mean(),
                    "RMS error": np.sqrt(np.mean((runs["log Z"] - truth) ** 2)),
                }
    table = pd.DataFrame(rows)
    results.table("runs", table)
    seconds = table.pivot_table("warm", "problem", "sampler", sort=False)
    seconds["jts is faster by"] = seconds.drop(columns="jts").min(axis=1) / seconds["jts"]
    seconds.loc["geometric mean"] = np.exp(np.log(seconds).mean(skipna=False))
    results.table("seconds", seconds)
