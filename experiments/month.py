"""A forecaster's month, measured: updates, backtests, outliers, and the seat belt law."""

import sys
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any, Literal

import numpy as np
import pandas as pd
from processes import timed

import jts
from jts.io import configs
from jts.io.results import Results

DECILES = (np.arange(1, 10) / 10)[:, None, None]
CROSS_VALIDATION = """
import sys, pandas as pd
from statsforecast import StatsForecast
from statsforecast.models import AutoETS
frame = pd.read_parquet(sys.argv[1]).rename(columns={"series": "unique_id", "time": "ds"})
frame = frame.astype({"unique_id": str}).assign(ds=frame.groupby("unique_id").cumcount())
StatsForecast([AutoETS(12)], 1, n_jobs=2).cross_validation(
    int(sys.argv[2]), frame, n_windows=6, step_size=1, level=[80, 95])
"""


class Config(configs.Config):
    checks: list[Literal["updates", "speed", "backtests", "outliers", "law"]]
    task: configs.Place  # train.parquet and test.parquet of monthly series
    seatbelts: configs.Place
    peer_python: configs.Place | None = None
    series: configs.Count = 10_000


def run(config: Config, results: Results) -> None:
    for check in config.checks:
        results.table(check, pd.DataFrame(globals()[check](config, results.folder)))


def seconds(work: Callable[[], Any], repeats: int = 1) -> float:
    times = []
    for _ in range(repeats):
        start = time.perf_counter()
        work()
        times.append(time.perf_counter() - start)
    return min(times)


def task(config: Config) -> tuple[jts.TimeSeries, jts.TimeSeries, np.ndarray]:
    train, test = (jts.read(config.task / f"{part}.parquet") for part in ("train", "test"))
    return train, test, np.nanmean(abs(train.values[:, 12:] - train.values[:, :-12]), axis=1)


def sql(fit: jts.Fit, actual: np.ndarray, scale: np.ndarray) -> float:
    errors = actual - jts.forecast(fit, actual.shape[1]).quantiles(DECILES.ravel())
    return float(np.mean(2 * errors * (DECILES - (errors < 0)) / scale[:, None]))


def updates(config: Config, _: Path) -> list[dict]:
    """Twelve months, each forecast for the next six."""
    series, test, scale = task(config)
    fit, rows = jts.fit(series, season=12), []
    for month in range(12):
        starts = np.full(len(scale), month)
        new = jts.TimeSeries.of(test.rows.cut(starts, starts + 1), test.labels, test.calendar)
        fit, actual = jts.update(fit, new), test.values[:, month + 1 : month + 7]
        rows.append([sql(each, actual, scale) for each in (fit, jts.fit(fit.series, season=12))])
    updated, refitted = np.mean(rows, axis=0)
    return [
        {
            "updated": updated,
            "refitted": refitted,
            "ratio": updated / refitted,
            "last": rows[-1][0] / rows[-1][1],
        }
    ]


def speed(config: Config, _: Path) -> list[dict]:
    model, rows = "RandomWalk(scale=0.02) + Seasonal(12, 0.15, 0.02) + Noise(0.05)", []
    for count, steps in (
        (config.series, 120),
        (config.series // 10, 120),
        (config.series // 10, 1200),
    ):
        values = 100 * np.exp(jts.simulate(model, steps + 1, draws=count).series.values)
        series = jts.TimeSeries.from_array(values, start="1900-01", step="month")
        fit, new = jts.fit(series[:steps]), series[steps:]
        update = seconds(lambda fit=fit, new=new: jts.update(fit, new), 3)
        refit = seconds(lambda series=series: jts.fit(series))
        rows.append(
            {
                "series": count,
                "steps": steps,
                "update": update,
                "refit": refit,
                "ratio": refit / update,
            }
        )
    return rows


def backtests(config: Config, folder: Path) -> list[dict]:
    """Whole processes with nothing cached, and then calls in one process."""
    data, (series, test, _) = config.task / "train.parquet", task(config)
    horizon, row = test.values.shape[1], {}
    for name, more in (
        ("forecast", []),
        ("backtest", ["--folds", 6, "--spacing", 1, "--own-ends"]),
    ):
        command = [
            sys.executable,
            "-m",
            "jts",
            name,
            data,
            "--horizon",
            horizon,
            "--season",
            12,
            *more,
        ]
        row[name] = timed(command, folder / name).seconds
    if config.peer_python:
        row["AutoETS"] = timed(
            [config.peer_python, "-c", CROSS_VALIDATION, data, horizon], folder
        ).seconds
    row["warm fit"] = seconds(lambda: jts.fit(series, season=12), 2)
    row["warm forecast"] = seconds(
        lambda: jts.forecast(jts.fit(series, season=12), horizon).mean, 2
    )
    options = {"spacing": 1, "own_ends": True, "season": 12}
    row["warm backtest"] = seconds(lambda: jts.backtest(series, horizon, 6, **options), 2)
    return [row]


def outliers(config: Config, _: Path) -> list[dict]:
    """Both are scaled by the clean history."""
    series, test, scale = task(config)
    factors = np.where(np.random.default_rng(config.seed).random(series.values.shape) < 0.02, 10, 1)
    clean, dirty = (
        sql(jts.fit(series.with_values(series.values * f), season=12), test.values, scale)
        for f in (1, factors)
    )
    return [{"clean": clean, "dirty": dirty, "ratio": dirty / clean}]


def law(config: Config, _: Path) -> list[dict]:
    """The effect on the log of drivers killed or injured, beside the price of petrol."""
    from statsmodels.tsa.statespace.structural import UnobservedComponents

    table = pd.read_csv(config.seatbelts).assign(petrol=lambda t: np.log(t["PetrolPrice"]))
    columns, rows = table[["ds", "law", "petrol"]], []
    series = jts.TimeSeries.from_frame(table[["ds", "drivers"]])
    for model in (None, "Transformed(RandomWalk() + Seasonal(12), 'log')"):
        found = jts.fit(series, model, regressors=columns).coefficients().iloc[0]
        rows.append(
            {
                "model": model or "automatic",
                "effect": found["relative"],
                "sd": found["sd"] / series.values.mean(),
            }
        )
    peer = UnobservedComponents(
        np.log(table["drivers"]), "llevel", seasonal=12, exog=columns[["law", "petrol"]]
    ).fit(disp=False)
    return [
        *rows,
        {"model": "statsmodels", "effect": peer.params["beta.law"], "sd": peer.bse["beta.law"]},
    ]
