"""Whether given models get their true posteriors by default, and how fast, beside NumPyro."""

import time
from collections.abc import Callable
from typing import Literal

import jax
import jax.numpy as jnp
import numpy as np
import numpyro
import numpyro.distributions as dist
import pandas as pd
from numpyro import infer
from numpyro.diagnostics import effective_sample_size

import jts
from jts import blocks as b
from jts.io import configs
from jts.io.results import Results

WIDE = b.LogUniform(0.01, 100)
LOCAL_LEVEL = b.RandomWalk(scale=WIDE) + b.Noise(WIDE)
POISSON = b.Poisson(
    b.Intercept(b.Normal(0, 5)) + b.Regression("a", "b", "c", prior=b.Normal(0, 1)) + b.Offset("e")
)


class Config(configs.Config):
    checks: list[Literal["calibration", "poisson"]]
    series: configs.Count = 400


def run(config: Config, results: Results) -> None:
    jax.config.update("jax_enable_compilation_cache", False)
    for check in config.checks:
        results.table(check, pd.DataFrame(globals()[check](config)))


def calibration(config: Config) -> list[dict]:
    """Series drawn from the prior. The evidence of a few is also found for each alone."""
    rows = []
    for steps in (100, 1000):
        drawn = jts.simulate(
            LOCAL_LEVEL, steps, draws=config.series, key=jax.random.key(config.seed)
        )
        fit, seconds = timed(lambda drawn=drawn: jts.fit(drawn.series, LOCAL_LEVEL))
        alone = [
            jts.fit(drawn.series.take([row]), LOCAL_LEVEL, key=jax.random.key(1)).log_evidence[0]
            for row in range(20)
        ]
        row = {"steps": steps, "seconds": seconds}
        for name, own in fit.parameters([0.05, 0.95]).groupby("parameter"):
            row[name] = drawn.parameters[name].between(*own[["q0.05", "q0.95"]].T.values).mean()
        rows.append(row | {"largest gap in evidence": abs(alone - fit.log_evidence[:20]).max()})
    return rows


def poisson(config: Config) -> list[dict]:
    """A regression with exposure. The errors are from a long run of NumPyro."""
    rng = np.random.default_rng(config.seed)
    x, exposure = rng.normal(size=(3, 500)), rng.uniform(0, 2, 500)
    y = rng.poisson(np.exp(0.5 + np.array([0.4, -0.2, 0.0]) @ x + exposure))
    regressors = pd.DataFrame(
        {"time": range(500), **dict(zip("abc", x, strict=True)), "e": exposure}
    )

    def plain() -> None:
        slopes = numpyro.sample("slopes", dist.Normal(0, 1).expand([3]))
        signal = numpyro.sample("level", dist.Normal(0, 5)) + slopes @ x + exposure
        numpyro.sample("y", dist.Poisson(jnp.exp(signal)), obs=y)

    def theirs(draws: int, jitted: bool = True) -> Callable:
        settings = {"num_chains": 4, "chain_method": "vectorized", "progress_bar": False}
        chains = infer.MCMC(infer.NUTS(plain), num_warmup=400, num_samples=draws, **settings)

        def drawn(key: jax.Array) -> jax.Array:
            chains.run(key)
            return chains.get_samples(group_by_chain=True)["slopes"]

        drawn = jax.jit(drawn) if jitted else drawn

        def once() -> tuple:
            found = np.asarray(drawn(jax.random.key(0)))
            return found.mean((0, 1)), found.std((0, 1)), effective_sample_size(found).min()

        return once

    def ours(method: str | None) -> tuple:
        fit = jts.fit(jts.TimeSeries.from_array(y), POISSON, regressors=regressors, method=method)
        found = fit.coefficients()[:3]
        mean = found["relative"].values
        return (
            mean,
            mean * (found["sd"] / found["mean"]).values,
            fit.diagnostics().effective_size[0],
        )

    jobs = {"NumPyro": theirs(500, False), "NumPyro under jit": theirs(500)}
    jobs |= {"jts": lambda: ours(None), "jts, NUTS": lambda: ours("nuts")}
    runs = {name: (timed(job), timed(job)[1]) for name, job in jobs.items()}
    mean, sd, _ = theirs(4000)()
    return [
        {
            "sampler": name,
            "largest error, in sds": abs((found[0] - mean) / sd).max(),
            "sd over the true one": (found[1] / sd).mean(),
            "effective draws": found[2],
            "a second, cold": found[2] / cold,
            "a second, warm": found[2] / warm,
        }
        for name, ((found, cold), warm) in runs.items()
    ]


def timed(job: Callable) -> tuple:
    start = time.perf_counter()
    return job(), time.perf_counter() - start
