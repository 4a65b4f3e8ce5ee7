"""Whether an accelerator gives the CPU's answers, and how much sooner, on simulated tables."""

import functools
import time
from collections.abc import Callable

import jax
import numpy as np
import pandas as pd
import simulated
from feature_once import LEVEL, SEASONAL, SHARED

import jts
from jts.io import configs
from jts.io.results import Results
from jts.kernels import devices
from jts.reporting import log


class Config(configs.Config):
    only: list[str] | None = None
    size: float = 1.0  # times each job's number of series
    compared: bool = True  # with the CPU


def monthly(count: int, model: str | None = None, **options) -> Callable[[], jts.Forecast]:
    table = simulated.monthly(count)
    table.insert(0, "region", "r" + (table["series"].cat.codes // 20).astype(str))
    series = jts.TimeSeries.from_frame(table)
    return lambda: jts.forecast(jts.fit(series, model, **options), 12)


def daily(count: int) -> Callable[[], jts.Forecast]:
    table = simulated.daily(count, 730 + 28)
    past = table[table["time"] < table["time"].iloc[730]].drop(columns="promoted")
    series = jts.TimeSeries.from_frame(past, keys=["series"])
    known = table.drop(columns="y")
    return lambda: jts.forecast(jts.fit(series, regressors=known, holidays="US"), 28)


def half_hourly(_: int) -> Callable[[], jts.Forecast]:
    series = jts.TimeSeries.from_frame(simulated.half_hourly(10_000))
    return lambda: jts.forecast(jts.fit(series), 48)


JOBS = {
    "few monthly": (monthly, 10),
    "monthly": (monthly, 10_000),
    "daily": (daily, 1000),
    "half-hourly": (half_hourly, 1),
    "hierarchy": (functools.partial(monthly, hierarchy="region/series"), 2000),
    "given model": (functools.partial(monthly, model=SEASONAL), 1000),
    "shared": (functools.partial(monthly, model=SHARED), 1000),
    "NUTS": (functools.partial(monthly, model=LEVEL, method="nuts"), 2),
}


def timed(job: Callable[[], jts.Forecast]) -> tuple[float, float, np.ndarray]:
    """The seconds of a first call and a second, and the first, fifth and ninth deciles."""
    seconds = []
    for _ in range(2):
        start = time.perf_counter()
        deciles = job().quantiles([0.1, 0.5, 0.9])
        seconds.append(time.perf_counter() - start)
    return *seconds, deciles


def run(config: Config, results: Results) -> None:
    rows, kind = [], devices.local()[0].device_kind
    for name in config.only or JOBS:
        make, usual = JOBS[name]
        job = make(count := max(round(usual * config.size), 1))
        first, second, own = timed(job)
        row = {"job": name, "series": count, "first": first, "second": second}
        if config.compared:
            with jts.using("cpu"):
                row["CPU first"], row["CPU second"], theirs = timed(job)
            gaps = abs(own - theirs).mean(axis=(0, 2)) / (theirs[2] - theirs[0]).mean(axis=1)
            row |= {"mean gap": np.nanmean(gaps), "largest gap": np.nanmax(gaps)}
        rows.append(row)
        log.info("%s", row)
    log.info("%s, beside %d of the CPU's cores.", kind, len(jax.devices("cpu")))
    results.table("seconds", pd.DataFrame(rows).set_index("job"))
