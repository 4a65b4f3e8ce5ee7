"""Pyro's tutorial on hierarchical forecasting, as one line of the grammar, beside its peers."""

import json
import resource
import tempfile
import time
from pathlib import Path
from typing import Literal

import jax
import numpy as np
import pandas as pd
from matplotlib.figure import Figure
from processes import timed

import jts
from jts.io import configs
from jts.io.results import Results

SHOWN, WEEK = 8, 168


class Config(configs.Config):
    task: configs.Place  # train.parquet and test.parquet: origin, destination, time and counts y
    model: str
    busiest_only: bool = False
    subsample: configs.Count | None = None
    steps: configs.Count = 20_000
    peers: list[Literal["pyro", "numpyro-forecast"]] = []  # noqa: RUF012
    peer_python: configs.Place | None = None


def run(config: Config, results: Results) -> None:
    jax.config.update("jax_enable_compilation_cache", False)
    train, test = (jts.read(config.task / f"{part}.parquet") for part in ("train", "test"))
    traffic = pd.Series(np.log1p(train.values).sum(axis=1)).groupby(train.keys["destination"]).sum()
    if config.busiest_only:
        train, test = (part.select(destination=traffic.idxmax()) for part in (train, test))
    horizon, actual = len(test), np.log1p(test.values)
    method = config.subsample and jts.Variational(config.steps, config.subsample)
    fit, forecast = jts.fit, jts.forecast  # imported before the clock starts, as the peers are

    start = time.perf_counter()
    fitted = fit(train, config.model, method=method)
    middle = time.perf_counter()
    draws = forecast(fitted, horizon, jax.random.key(config.seed), draws=100).draws
    end, peak = time.perf_counter(), resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 2**20
    crps = np.mean([jts.crps(np.log1p(draws[:, i]), y).mean() for i, y in enumerate(actual)])
    rows = [
        {
            "tool": "jts",
            "CRPS": crps,
            "seconds": end - start,
            "fit": middle - start,
            "GB": peak,
            "status": fitted.status[0],
        }
    ]
    shown = traffic.idxmax() if config.busiest_only else traffic.idxmin()
    results.figure("forecast", picture(train, test, draws, shown, crps))
    results.figure("arrivals", arrivals(train.select(destination=shown)))
    del draws
    rows += [peer(name, config.peer_python, train, actual) for name in config.peers]
    results.table("scores", pd.DataFrame(rows).eval(f"ratio = seconds / {end - start}"))


def peer(name: str, python: Path | None, train: jts.TimeSeries, actual: np.ndarray) -> dict:
    order = train.keys.sort_values(["origin", "destination"]).index
    grid = np.log1p(train.values[order]).reshape(train.keys["origin"].nunique(), -1, len(train))
    with tempfile.TemporaryDirectory() as scratch:
        source, target = Path(scratch, "in.npy"), Path(scratch, "out.npy")
        np.save(source, grid)
        script = Path(__file__).with_name("tutorial_peers.py")
        done = timed([python, script, name, source, actual.shape[1], target], Path(scratch))
        draws = np.load(target).reshape(100, *actual.shape).clip(0)
    crps = np.mean([jts.crps(draws[:, i], y).mean() for i, y in enumerate(actual[order])])
    return {
        "tool": name,
        "CRPS": crps,
        "seconds": json.loads(done.output),
        "GB": done.megabytes / 1024,
    }


def arrivals(series: jts.TimeSeries) -> Figure:
    figure = Figure(figsize=(9, 3), layout="constrained")
    axes = figure.subplots()
    axes.plot(np.log1p(series.values[:, -2 * WEEK :].T), "b.", alpha=0.1, markeredgewidth=0)
    axes.set(
        title="Hourly arrivals from each origin, for two weeks",
        ylabel="log1p(rides)",
        xlabel="hour",
    )
    return figure


def picture(
    train: jts.TimeSeries, test: jts.TimeSeries, draws: np.ndarray, destination: str, crps: float
) -> Figure:
    figure = Figure(figsize=(9, 10), layout="constrained")
    figure.suptitle(f"log1p(hourly arrivals to {destination}), with 80% intervals. CRPS {crps:.3f}")
    rows = np.flatnonzero(train.keys["destination"] == destination)[:SHOWN]
    for axes, row in zip(figure.subplots(len(rows), sharex=True), rows, strict=True):
        low, middle, high = np.quantile(np.log1p(draws[:, row]), [0.1, 0.5, 0.9], axis=0)
        axes.fill_between(test.times, low, high, color="red", alpha=0.3, linewidth=0)
        axes.plot(test.times, middle, "r", linewidth=1)
        truth = np.append(train.values[row, -WEEK:], test.values[row])
        axes.plot(train.times[-WEEK:].append(test.times), np.log1p(truth), "k", linewidth=0.7)
        axes.set_ylabel(f"from {train.keys['origin'][row]}", fontsize=8)
    figure.autofmt_xdate()
    return figure
