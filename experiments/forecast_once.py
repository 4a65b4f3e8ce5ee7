"""Forecast FOLDER/train.parquet with a peer, and print the seconds of each call.

It runs in the peer's environment, so each is imported only where it is used. The forecast goes to
FOLDER/FORECASTER.parquet, in the order of the series and then of time.
"""

import argparse
import json
import time
from pathlib import Path

import numpy as np
import pandas as pd

QUANTILES = [0.025, *(decile / 10 for decile in range(1, 10)), 0.975]
LEVELS, NAMES = [20, 40, 60, 80, 95], {"id_col": "series", "time_col": "time"}


def with_statsforecast(job: argparse.Namespace, table: pd.DataFrame) -> pd.DataFrame:
    """A name such as AutoETS+ols is reconciled by hierarchicalforecast."""
    from statsforecast import StatsForecast, models

    name, _, weights = job.forecaster.partition("+")
    period = job.season if name == "MSTL" else [*job.season, 1][0]
    runner = StatsForecast([getattr(models, name)(season_length=period)], freq=1, n_jobs=2)
    result = runner.forecast(job.horizon, table, level=LEVELS, fitted=bool(weights), **NAMES)
    if weights:
        from hierarchicalforecast.core import HierarchicalReconciliation
        from hierarchicalforecast.methods import MinTrace

        sums = np.load(job.folder / "sums.npy")
        names = np.array([f"{node:07}" for node in range(len(sums))], object)
        leaves, uppers = names[-sums.shape[1] :], names[: -sums.shape[1]]
        result, fitted = (
            frame.assign(series=names[frame["series"]])
            for frame in (result, runner.forecast_fitted_values())
        )
        result = HierarchicalReconciliation([MinTrace(weights)]).reconcile(
            Y_hat_df=result,
            Y_df=fitted,
            S_df=pd.DataFrame(sums, names, leaves).reset_index(names="series"),
            tags={"uppers": uppers, "leaves": leaves},
            level=LEVELS,
            **NAMES,
        )
        name = f"{name}/MinTrace_method-{weights}"
    bands = (
        f"-{'lo' if level < 0.5 else 'hi'}-{round(abs(200 * level - 100))}" * (level != 0.5)
        for level in QUANTILES
    )
    result = result.sort_values(["series", "time"])
    return framed(result[name], [result[name + band] for band in bands])


def with_prophet(job: argparse.Namespace, table: pd.DataFrame) -> pd.DataFrame:
    from prophet import Prophet

    known = pd.read_parquet(job.folder / "regressors.parquet").drop(columns="series")
    known = known.set_axis(["ds", "x"], axis=1)
    model = Prophet().add_regressor("x").fit(known[: len(table)].assign(y=table["y"]))
    draws = model.predictive_samples(known[len(table) :][: job.horizon])["yhat"]
    return framed(draws.mean(axis=1), np.quantile(draws, QUANTILES, axis=1))


def with_chronos(job: argparse.Namespace, table: pd.DataFrame) -> pd.DataFrame:
    """With the last 4,096 steps, the regressors and a flag for holidays."""
    import torch
    from chronos import Chronos2Pipeline

    inputs = [{"target": own["y"].to_numpy(np.float32)} for _, own in table.groupby("series")]
    if (path := job.folder / "regressors.parquet").exists():
        for each, (_, own) in zip(inputs, pd.read_parquet(path).groupby("series"), strict=True):
            known = own.drop(columns=["series", "time"]).astype(np.float32)
            for name, part in (("past", known[: -job.horizon]), ("future", known[-job.horizon :])):
                each[f"{name}_covariates"] = {n: column.to_numpy() for n, column in part.items()}
    # Each is much the faster on its own kind of CPU.
    dtype = torch.bfloat16 if torch.ops.mkldnn._is_mkldnn_bf16_supported() else torch.float32
    model = Chronos2Pipeline.from_pretrained("amazon/chronos-2", dtype=dtype)
    found, _ = model.predict_quantiles(inputs, job.horizon, QUANTILES, context_length=4096)
    quantiles = np.sort(torch.cat(found).float().numpy().reshape(-1, len(QUANTILES))).T
    return framed(
        quantiles[len(QUANTILES) // 2], quantiles, 0 if table["y"].min() >= 0 else -np.inf
    )


def with_counts(job: argparse.Namespace, table: pd.DataFrame) -> pd.DataFrame:
    """Each series' mean at each place in its longest season, or over its last such season,
    with negative binomial noise."""
    from scipy.stats import nbinom

    y = table["y"].to_numpy().reshape(table["series"].nunique(), -1)
    period = max(job.season)
    if job.forecaster == "recent mean":
        y, period = y[:, -period:], 1
    places = np.arange(y.shape[1] + job.horizon) % period
    means = np.stack([y[:, place::period].mean(axis=1) for place in range(period)], 1)[:, places]
    past, future = np.split(means + 1e-9, [y.shape[1]], axis=1)
    excess = np.sum((y - past) ** 2 - past, axis=1) / np.sum(past**2, axis=1)
    shape = 1 / excess.clip(1e-4, 1e4)[:, None]
    quantiles = [nbinom.ppf(level, shape, shape / (shape + future)).ravel() for level in QUANTILES]
    return framed(future.ravel(), quantiles)


def framed(mean: np.ndarray, quantiles: list, floor: float = 0) -> pd.DataFrame:
    pairs = zip(QUANTILES, np.maximum(quantiles, floor), strict=True)
    return pd.DataFrame({"mean": np.asarray(mean)} | {f"q{level}": q for level, q in pairs})


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("forecaster")
    parser.add_argument("folder", type=Path)
    parser.add_argument("--horizon", type=int, required=True)
    parser.add_argument("--season", type=int, nargs="*", default=[])
    parser.add_argument("--calls", type=int, default=1)
    job, seconds = parser.parse_args(), []
    ways = {"Chronos-2": with_chronos, "Prophet": with_prophet}
    ways |= dict.fromkeys(("recent mean", "seasonal mean"), with_counts)
    table = pd.read_parquet(job.folder / "train.parquet")
    for _ in range(job.calls):
        start = time.perf_counter()
        frame = ways.get(job.forecaster, with_statsforecast)(job, table)
        seconds.append(time.perf_counter() - start)
    frame.to_parquet(job.folder / f"{job.forecaster}.parquet")
    print(json.dumps(seconds))


if __name__ == "__main__":
    main()
