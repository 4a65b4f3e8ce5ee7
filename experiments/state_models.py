"""Switching and factor models on many data sets, beside statsmodels' maximum likelihood.

Times include compiling. Errors are those of each tool's estimates from the truth.
"""

import time
import warnings
from collections.abc import Callable

import jax
import numpy as np
import pandas as pd
import statsmodels.api as sm

import jts
from jts.io import configs
from jts.io.results import Results

SERIES, STAYS = 6, (0.95, 0.9)


class Config(configs.Config):
    sets: configs.Count = 100
    steps: configs.Count = 300
    only: list[str] | None = None


def switching(rng: np.random.Generator, config: Config) -> tuple[Callable, Callable, np.ndarray]:
    """Two means. The estimates are of those."""
    path = np.zeros((config.steps, config.sets), int)
    for t in range(1, config.steps):
        path[t] = path[t - 1] ^ (rng.random(config.sets) > np.take(STAYS, path[t - 1]))
    means = np.column_stack([np.zeros(config.sets), rng.uniform(1.5, 4, config.sets)])
    y = path.T * means[:, 1:] + rng.normal(size=path.T.shape)

    def ours() -> np.ndarray:
        fit = jts.fit(jts.TimeSeries.from_array(y), "Switching(Intercept(), Intercept())")
        table = fit.parameters()
        return table[table["parameter"].str.endswith("value")]["mean"].to_numpy().reshape(-1, 2)

    def theirs() -> np.ndarray:
        return np.sort([sm.tsa.MarkovRegression(own, 2).fit().params[2:4] for own in y])

    return ours, theirs, means


def factor(rng: np.random.Generator, config: Config) -> tuple[Callable, Callable, np.ndarray]:
    """One AR(1) factor of six series. The estimates are of the loadings' sizes."""
    common = rng.normal(size=(config.sets, 1, config.steps))
    for t in range(1, config.steps):
        common[..., t] += 0.7 * common[..., t - 1]
    loadings = rng.uniform(0.3, 1.5, (config.sets, SERIES))
    y = loadings[..., None] * common * rng.choice([-1, 1], (config.sets, SERIES, 1))
    y += rng.normal(size=y.shape)

    def ours() -> np.ndarray:
        index = pd.MultiIndex.from_product(map(range, y.shape), names=["set", "name", "time"])
        table = pd.DataFrame({"y": y.ravel()}, index).reset_index()
        series = jts.TimeSeries.from_frame(table, keys=["set", "name"], time="time")
        found = jts.fit(series, "Zero() + Factor(AR1(), by='set')").parameters()
        found = found[found["parameter"] == "Factor.loading"].astype({"set": int, "name": int})
        return found.pivot_table("mean", "set", "name").abs().to_numpy()

    def theirs() -> np.ndarray:
        models = (sm.tsa.DynamicFactor(own.T, k_factors=1, factor_order=1) for own in y)
        return np.abs([model.fit(disp=False).params[:SERIES] for model in models])

    return ours, theirs, loadings


def run(config: Config, results: Results) -> None:
    jax.config.update("jax_enable_compilation_cache", False)
    rows = {}
    for make in (switching, factor):
        if make.__name__ in (config.only or [make.__name__]):
            ours, theirs, truth = make(np.random.default_rng(config.seed), config)
            rows[make.__name__] = row = {}
            for name, work in (("jts", ours), ("jts, warm", ours), ("statsmodels", theirs)):
                start = time.perf_counter()
                with warnings.catch_warnings(action="ignore"):
                    error = np.sqrt(np.mean((work() - truth) ** 2))
                row |= {f"{name}: s": time.perf_counter() - start, f"{name}: RMS error": error}
    results.table("seconds", pd.DataFrame(rows).rename_axis("figure"))
