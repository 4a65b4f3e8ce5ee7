"""Whether the nested sampler keeps its modes: mixtures of Gaussians whose widths differ.

Each has 2 to 4 modes of equal mass in a box of side 20, so its evidence is one over the volume.
"""

import time

import jax
import jax.numpy as jnp
import numpy as np
import pandas as pd

import jts
from jts.io import configs
from jts.io.results import Results

MOST_MODES, WIDEST, RATIO, TOLERANCE = 4, 0.5, 5.0, 0.1


class Config(configs.Config):
    runs: configs.Count = 30  # for each number of dimensions, and each layout
    dimensions: list[int] = [2, 3, 4, 5, 6, 7, 8]  # noqa: RUF012
    scouting: int | None = None


def log_likelihood(x, centres, sds, log_masses):
    squares = jnp.sum((x[None] - centres) ** 2, axis=1) / sds**2
    return jax.nn.logsumexp(log_masses - squares / 2 - len(x) * jnp.log(sds * (2 * np.pi) ** 0.5))


def transform(u):
    return 20 * u - 10


def scattered(rng: np.random.Generator, d: int) -> tuple:
    """Centres within ±6. The first two widths are in a ratio that is uniform up to the largest."""
    count, ratio = rng.integers(2, MOST_MODES + 1), rng.uniform(1, RATIO)
    sds = WIDEST / ratio ** np.append([0, 1], rng.random(MOST_MODES - 2))
    masses = np.where(np.arange(MOST_MODES) < count, -np.log(count), -np.inf)
    return rng.uniform(-6, 6, (MOST_MODES, d)), sds, masses


def opposite(_: np.random.Generator, d: int) -> tuple:
    """Two, at −4 and 4 on each axis, whose widths are in the largest ratio."""
    centres, sds = np.outer([-4.0, 4, 0, 0], np.ones(d)), WIDEST / np.array([1, RATIO, 1, 1])
    return centres, sds, np.array([-np.log(2)] * 2 + [-np.inf] * 2)


def run(config: Config, results: Results) -> None:
    rng, rows = np.random.default_rng(config.seed), []
    settings = jts.nested.Settings(scouting=config.scouting)
    for d in config.dimensions:
        for layout in (scattered, opposite) * config.runs:
            key, args, start = jax.random.key(len(rows)), layout(rng, d), time.perf_counter()
            found = jts.nested.run(key, log_likelihood, transform, d, args=args, settings=settings)
            rows.append({
                "layout": layout.__name__,
                "dimensions": d,
                "ratio": args[1][0] / args[1][1],
                "error": found.log_evidence + d * np.log(20),
                "calls": found.calls,
                "seconds": time.perf_counter() - start,
            })  # fmt: skip
    results.table("runs", table := pd.DataFrame(rows).astype({"error": float, "calls": float}))
    table["near"] = abs(table["error"]) < TOLERANCE
    figures = {"near": "mean", "calls": "median", "seconds": "median"}
    results.table("shares", table.groupby(["layout", "dimensions"]).agg(figures))
