"""Run one job of reconciliation.py with jts or hierarchicalforecast, and print its seconds.

It runs in either's environment, so each is imported only where it is used. The clock starts after
imports, and includes compilation.
"""

import json
import sys
import time

import numpy as np
import pandas as pd

PEER_NAMES = {
    "identity": "ols",
    "structural": "wls_struct",
    "variance": "wls_var",
    "shrinkage": "mint_shrink",
}
# The number of values of each key, the hierarchy, and the steps and residuals.
SHAPES = {
    "small": ({"a": 3, "b": 4, "c": 5}, "a/b * c", 6, 40),
    "tree": ({"a": 10, "b": 10, "c": 30}, "a/b/c", 12, 100),
    "crossed": ({"a": 10, "b": 30, "c": 10}, "a/b * c", 12, 100),
    "wide": ({"a": 10, "b": 300, "c": 10}, "a/b * c", 0, 100),
    "retail": ({}, "state/store * category/department/item", 28, 200),
    "million": ({"a": 100, "b": 100, "c": 100}, "a/b/c", 12, 0),
}


def leaf_keys(shape: str) -> pd.DataFrame:
    if counts := SHAPES[shape][0]:
        index = pd.MultiIndex.from_product(map(range, counts.values()), names=counts)
        return index.to_frame(index=False).astype(str)
    # The sizes of the M5 competition, which make 42,840 nodes.
    stores = pd.DataFrame({"state": np.arange(10) % 3, "store": range(10)})
    item = np.arange(3049)
    items = pd.DataFrame({"category": item % 7 % 3, "department": item % 7, "item": item})
    return stores.merge(items, "cross").astype(str)


def peer_spec(formula: str) -> list[list[str]]:
    levels = [["all"]]
    for chain in (part.strip().split("/") for part in formula.split("*")):
        levels = [level + chain[:depth] for level in levels for depth in range(len(chain) + 1)]
    return levels


def simulated(matrix, steps: int, times: int) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Forecasts, errors and residuals, which do not depend on the order of the upper nodes."""
    rng, leaves = np.random.default_rng(0), matrix.shape[1]
    scales = rng.lognormal(size=(leaves, 1))

    def noisy(width: int) -> np.ndarray:
        sums = matrix @ (scales * (rng.normal(size=(leaves, width)) + rng.normal(size=width) / 4))
        sums += np.sin(1000 * sums) * np.sqrt(matrix @ scales**2) / 2
        return sums

    errors = np.sqrt(matrix @ scales**2) * np.sqrt(np.arange(1, steps + 1))
    return matrix @ (50 * scales) + noisy(steps), errors, noisy(times)


def with_jts(job: str, shape: str, table: pd.DataFrame, method: str, with_errors: bool):
    from jts import Hierarchy, TimeSeries, reconcile

    keys, (_, formula, steps, times) = leaf_keys(shape), SHAPES[shape]
    if job == "aggregate":

        def aggregate() -> np.ndarray:
            series = TimeSeries.from_frame(table, keys=list(keys))
            return Hierarchy.from_keys(series, formula).aggregate(series).values[-1]

        return aggregate
    forecasts, errors, residuals = simulated(
        Hierarchy.from_keys(keys, formula).matrix, steps, times
    )
    given = {"errors": errors if with_errors else None, "residuals": residuals if times else None}
    return lambda: reconcile(forecasts, Hierarchy.from_keys(keys, formula), method=method, **given)


def with_peer(job: str, shape: str, table: pd.DataFrame, method: str, with_errors: bool):
    from hierarchicalforecast.methods import MinTrace
    from hierarchicalforecast.utils import aggregate

    keys, (_, formula, steps, times) = leaf_keys(shape), SHAPES[shape]
    spec = peer_spec(formula)
    if job == "aggregate":
        table = table.assign(all="all")
        return lambda: aggregate(table, spec, sparse_s=True)
    groups = [keys.assign(all=0).groupby(level).ngroup().to_numpy() for level in spec[:-1]]
    matrix = np.vstack([*(np.eye(g.max() + 1)[g].T for g in groups), np.eye(len(keys))])
    from scipy import sparse

    forecasts, errors, residuals = simulated(sparse.csr_array(matrix), steps, times)
    given = {
        "S": matrix,
        "y_hat": forecasts,
        "y_insample": residuals,
        "y_hat_insample": 0 * residuals,
    }
    if with_errors:
        given |= {"sigmah": errors, "level": [80], "intervals_method": "normality"}

    def reconcile() -> tuple:
        result = MinTrace(PEER_NAMES[method], num_threads=2).fit_predict(**given)
        spread = np.ptp(result["quantiles"], axis=2) / 2.5631031310892007 if with_errors else None
        return result["mean"], spread

    return reconcile


def main(who: str, job: str, shape: str, method: str, with_errors: str, out: str) -> None:
    table = None
    if job == "aggregate":
        months = pd.DataFrame({"ds": pd.date_range("2015", periods=SHAPES[shape][3], freq="MS")})
        table = leaf_keys(shape).merge(months, "cross")
        table["y"] = np.random.default_rng(0).random(len(table))
    call = (with_jts if who == "jts" else with_peer)(
        job, shape, table, method, with_errors == "True"
    )
    seconds = []
    for _ in range(2 if who == "jts" else 1):
        start = time.perf_counter()
        result = call()
        seconds.append(time.perf_counter() - start)
    if job != "aggregate":
        last = -min(len(leaf_keys(shape)), 3000)
        np.save(out, [part[last:] for part in result[:2] if part is not None])
    print(json.dumps(seconds))


if __name__ == "__main__":
    main(*sys.argv[1:])
