"""The errors of the bank's filter where it is not exact, against a particle filter or a dense one.

Each model is a random walk with known parameters, seen through one family, with or without a table.
"""

from collections.abc import Callable

import numpy as np
import pandas as pd
from scipy import special, stats

import jts
from jts.io import configs
from jts.io.results import Results

WALK = "RandomWalk(scale={step}, initial=Normal({level}, 0.5))"
# Each has its model, the walk's start and step, and the distribution of a value given the walk.
FAMILIES: dict[str, tuple[str, float, float, Callable]] = {
    "Student-t, 4 degrees": ("{} + StudentT(4, 1)", 0, 0.3, lambda x: stats.t(4, x)),
    "Student-t, 10 degrees": ("{} + StudentT(10, 1)", 0, 0.3, lambda x: stats.t(10, x)),
    "Poisson, about 0.4": ("Poisson({})", -1, 0.08, lambda x: stats.poisson(np.exp(x))),
    "Poisson, about 20": ("Poisson({})", 3, 0.08, lambda x: stats.poisson(np.exp(x))),
    "Negative binomial, about 3": (
        "NegativeBinomial({}, 0.5)",
        1,
        0.08,
        lambda x: stats.nbinom(2, 2 / (2 + np.exp(x))),
    ),
    "Bernoulli": ("Bernoulli({})", 0, 0.15, lambda x: stats.bernoulli(special.expit(x))),
}
PERIOD = 24
SLOTS = f"{WALK.format(step=0.3, level=0)} + Slots({PERIOD}, 2, 0.1) + Noise(1)"


class Config(configs.Config):
    series: configs.Count = 40
    steps: configs.Count = 200
    particles: configs.Count = 20_000


def run(config: Config, results: Results) -> None:
    rng, shape = np.random.default_rng(config.seed), (config.series, config.steps)
    rows = {name: of_family(name, rng, shape, config.particles) for name in FAMILIES}
    rows[f"{PERIOD} slots"] = of_slots(rng, shape)
    results.table("errors", pd.DataFrame(rows).T.rename_axis("model"))


def of_family(name: str, rng: np.random.Generator, shape: tuple, particles: int) -> dict:
    text, level, step, law = FAMILIES[name]
    moves = rng.normal(size=shape) * np.append(0.5, np.full(shape[1] - 1, step))
    y = law(level + np.cumsum(moves, axis=1)).rvs(random_state=rng).astype(float)
    exact = [particle_filter(row, level, step, law, rng, particles) for row in y]
    return errors(
        text.format(WALK.format(step=step, level=level)),
        y,
        *map(np.array, zip(*exact, strict=True)),
    )


def particle_filter(
    y: np.ndarray, level: float, step: float, law: Callable, rng, count: int
) -> tuple:
    """The bootstrap filter's log evidence, and the next value's mean and sd."""
    x, evidence = rng.normal(level, 0.5, count), 0.0
    for value in y:
        given = law(x)
        weights = given.pmf(value) if hasattr(given, "pmf") else given.pdf(value)
        evidence += np.log(weights.mean())
        picks = np.searchsorted(
            np.cumsum(weights / weights.sum()), (np.arange(count) + rng.random()) / count
        )
        x = rng.normal(x[picks.clip(max=count - 1)], step)
    return evidence, law(x).mean().mean(), np.sqrt(law(x).var().mean() + law(x).mean().var())


def of_slots(rng: np.random.Generator, shape: tuple) -> dict:
    """The dense Gaussian keeps the covariances that the slots drop."""
    t = np.arange(shape[1] + 1)
    earlier, alike = np.minimum.outer(t, t), (t[:, None] - t) % PERIOD == 0
    covariance = 0.25 + 0.09 * earlier + alike * (4 + 0.01 * (earlier // PERIOD)) + np.eye(len(t))
    past = stats.multivariate_normal(cov=covariance[:-1, :-1])
    y, gain = past.rvs(shape[0], rng), np.linalg.solve(past.cov, covariance[-1, :-1])
    return errors(
        SLOTS, y, past.logpdf(y), y @ gain, np.sqrt(covariance[-1, -1] - gain @ covariance[-1, :-1])
    )


def errors(
    model: str, y: np.ndarray, evidence: np.ndarray, mean: np.ndarray, sd: np.ndarray
) -> dict:
    fit = jts.fit(jts.TimeSeries.from_array(y), model, method="bank")
    draws = jts.forecast(fit, 1, draws=2**15).draws[..., 0]
    return {
        "log evidence, a value": np.mean(fit.log_evidence - evidence) / y.shape[1],
        "RMS of the mean, in sds": np.sqrt(np.mean(((draws.mean(axis=0) - mean) / sd) ** 2)),
        "sd over the true one": np.mean(draws.std(axis=0) / sd),
    }
