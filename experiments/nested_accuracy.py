"""The nested sampler's errors over many seeds, on problems whose evidence is known."""

import numpy as np
import pandas as pd
from nested_once import measured
from nested_problems import PROBLEMS

from jts.io import configs
from jts.io.results import Results


class Config(configs.Config):
    seeds: configs.Count
    only: list[str] | None = None


def run(config: Config, results: Results) -> None:
    rows = {}
    for name in config.only or PROBLEMS:
        if (truth := PROBLEMS[name]().log_evidence) is not None:
            runs = pd.DataFrame(measured("jts", name, config.seeds, config.seed))
            errors, own = runs["log Z"] - truth, runs["unsharpened"] - truth
            rows[name] = {
                "RMS error": np.sqrt(np.mean(errors**2)),
                "stated error": runs["error"].mean(),
                "within two": np.mean(abs(errors) < 2 * runs["error"]),
                "RMS before the bridge": np.sqrt(np.mean(own**2)),
                "worst mode's error": runs.get("mass error", pd.Series()).mean(),
                "not OK": np.count_nonzero(runs["status"]),
                "calls": runs["calls"].mean(),
                "seconds": runs["seconds"].median(),
            }
    results.table("accuracy", pd.DataFrame(rows).T.rename_axis("problem"))
