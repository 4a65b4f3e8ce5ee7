"""The cases of `placebos` by pycausalimpact, in its own environment: impact_once.py FILE SEASON."""

import json
import sys
import time
import warnings

import numpy as np
import pandas as pd
from causalimpact import CausalImpact

warnings.simplefilter("ignore")
table, season = pd.read_csv(sys.argv[1]), int(sys.argv[2])
held, start = [], time.perf_counter()
for _, case in table.groupby("case"):
    data, first = (
        case[["y", "first", "second", "third"]].reset_index(drop=True),
        int((~case["after"]).sum()),
    )
    seasons = [{"period": season}] if season > 1 else []
    found = CausalImpact(data, [0, first - 1], [first, len(data) - 1], nseasons=seasons)
    total = found.summary_data["cumulative"]
    held.append(total["abs_effect_lower"] <= 0 <= total["abs_effect_upper"])
print(json.dumps({"peer, s": time.perf_counter() - start, "peer holds zero": np.mean(held)}))
