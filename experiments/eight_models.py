"""The eight models of Dewhurst's grammar: draws from each, and a fit and forecast of one draw."""

import textwrap
import time

import jax
import numpy as np
import pandas as pd
from matplotlib.figure import Figure

import jts
from jts.io import configs
from jts.io.results import Results


class Config(configs.Config):
    models: dict[str, str]
    steps: configs.Count = 100
    horizon: configs.Count = 20
    draws: configs.Count = 4
    fit: bool = True


def run(config: Config, results: Results) -> None:
    lines, rows = -(-len(config.models) // 2), []
    figure = Figure(figsize=(12, 2.6 * lines), layout="constrained")
    keys = jax.random.split(jax.random.key(config.seed), len(config.models))
    for place, (key, (name, model)) in enumerate(zip(keys, config.models.items(), strict=True)):
        drawn = jts.simulate(model, config.steps + config.horizon, draws=config.draws, key=key)
        first, *others = drawn.series.values
        axes = figure.add_subplot(lines, 2, place + 1)
        axes.set_title(f"({name}) {textwrap.shorten(model, 90)}", fontsize=8, loc="left")
        axes.plot(np.transpose(others), color="0.75", linewidth=0.7)
        axes.plot(first, color="0.1", linewidth=1)
        axes.spines[["top", "right"]].set_visible(False)
        if config.fit:
            start = time.perf_counter()
            fit = jts.fit(jts.TimeSeries.from_array(first[: config.steps]), model)
            low, middle, high = jts.forecast(fit, config.horizon).quantiles()[:, 0]
            future, actual = config.steps + np.arange(config.horizon), first[config.steps :]
            axes.fill_between(future, low, high, alpha=0.35, linewidth=0)
            axes.plot(future, middle)
            found = {"inside 80": np.mean((low <= actual) & (actual <= high))}
            rows.append(
                fit.diagnostics().assign(model=name, seconds=time.perf_counter() - start, **found)
            )
    results.figure("models", figure)
    if rows:
        results.table("fits", pd.concat(rows).set_index("model"))
