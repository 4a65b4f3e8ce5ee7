"""Checks of the grammar: classic series, calibration, search, and speed beside peers."""

import sys
import time
from typing import Literal

import jax
import jax.numpy as jnp
import numpy as np
import numpyro
import numpyro.distributions as dist
import pandas as pd
from numpyro.infer import MCMC, NUTS
from processes import timed
from scipy import stats

import jts
from jts.inference import diagnostics
from jts.io import configs
from jts.io.results import Results

Check = Literal["classics", "calibration", "search", "panel", "chains"]
LOCAL_LEVEL = "RandomWalk(scale=LogUniform(1, 300)) + Noise(LogUniform(1, 300))"
SHIFT = "Changepoint(Intercept(), Intercept())"
CALIBRATED = {
    "linear": "RandomWalk(loc=AR1(coefficient=Uniform(0, 0.9), scale=LogUniform(0.05, 0.5)),"
    " scale=LogUniform(0.1, 1), initial=Normal(0, 3)) + Noise(LogUniform(0.3, 3))",
    "count": "NegativeBinomial(RandomWalk(scale=LogUniform(0.02, 0.3), initial=Normal(2, 1)),"
    " dispersion=LogUniform(0.02, 0.5))",
    "volatility": "Zero() + Noise(exp(Intercept(Normal(0, 1))"
    " + AR1(coefficient=Uniform(0.5, 0.95), scale=LogUniform(0.1, 0.5))))",
}
# Each structure as search spells it, with the numbers that it is simulated from.
STRUCTURES = {
    "Intercept()": "Intercept()",
    "RandomWalk()": "RandomWalk(scale=0.7)",
    "GlobalTrend()": "GlobalTrend(slope=0.05)",
    "AR1()": "AR1(coefficient=0.7, scale=2)",
    "RandomWalk(loc=RandomWalk())": "RandomWalk(loc=RandomWalk(scale=0.2), scale=0.3)",
    "RandomWalk() + Seasonal(12)": "RandomWalk(scale=0.7) + Seasonal(12, 3, 0.2)",
    "GlobalTrend() + AR1() + Seasonal(12)": "GlobalTrend(slope=0.2) + Seasonal(12, 3, 0.2)"
    " + AR1(coefficient=0.6, scale=2)",
    SHIFT: "Changepoint(Intercept(0), Intercept(3), at=Uniform(40, 160))",
    f"{SHIFT} + Seasonal(12)": "Changepoint(Intercept(0), Intercept(3), at=Uniform(40, 160))"
    " + Seasonal(12, 3, 0.2)",
    "RandomWalk() + Cycle()": "RandomWalk(scale=0.4) + Cycle(Uniform(14, 30), 3)",
}
SEASONAL = "RandomWalk(loc=RandomWalk()) + Seasonal(12)"
MONTHLY = "RandomWalk(loc=RandomWalk(scale=0.03), scale=0.4) + Seasonal(12, 3, 0.3)"


class Config(configs.Config):
    checks: list[Check]
    classic: configs.Place  # holds nile.csv, coal_disasters.csv and gbp_usd_returns.csv
    replicates: configs.Count = 100
    searched: configs.Count = 50
    series: configs.Count = 1000


def run(config: Config, results: Results) -> None:
    jax.config.update("jax_enable_compilation_cache", False)
    for check in config.checks:
        globals()[check](config, results)


def classics(config: Config, results: Results) -> None:
    nile, rows = jts.read(config.classic / "nile.csv"), []
    for method in (jts.Bank(candidates=1024, kept=1024), "nested", "nuts", "mh", "vi"):
        start = time.perf_counter()
        fit = jts.fit(nile, LOCAL_LEVEL, method=method)
        report, found = fit.diagnostics().iloc[0], fit.parameters().set_index("parameter")
        figures = {
            f"{name} {what}": found.at[name, what]
            for name in found.index
            for what in ("mean", "sd")
        }
        rows.append(
            {
                **report[["method", "log_evidence", "effective_size"]],
                **figures,
                "seconds": time.perf_counter() - start,
            }
        )
    results.table("nile", pd.DataFrame(rows))
    coal, rows = jts.read(config.classic / "coal_disasters.csv"), []
    for name, series, model in (("Nile", nile, SHIFT), ("coal", coal, f"Poisson({SHIFT})")):
        dates = jts.changepoints(jts.fit(series, model)).set_index("year")["probability"]
        low, high = dates.index[dates.cumsum().searchsorted([0.05, 0.95])]
        rows.append(
            {
                "series": name,
                "likeliest": dates.idxmax(),
                "chance": dates.max(),
                "5%": low,
                "95%": high,
            }
        )
    results.table("breaks", pd.DataFrame(rows))
    pound = jts.read(config.classic / "gbp_usd_returns.csv", value="y")
    fit = jts.fit(pound, "Zero() + Noise(exp(AR1()))")
    parts = jts.decompose(fit)
    results.table("pound", fit.parameters())
    results.figure("pound", jts.plot(parts))
    scale = parts.to_frame().query("component == 'Noise.scale'")["mean"].to_numpy()
    y = pound.values[0]
    memory = {
        name: pd.Series(x**2).autocorr() for name, x in (("returns", y), ("scaled", y / scale))
    }
    results.table(
        "clusters", fit.diagnostics().assign(least=scale.min(), most=scale.max(), **memory)
    )


def calibration(config: Config, results: Results) -> None:
    """Simulation-based calibration: the rank of each true parameter among its draws is uniform."""
    rows = []
    for name, model in CALIBRATED.items():
        drawn = jts.simulate(model, 50, draws=config.replicates, key=jax.random.key(config.seed))
        method = None if name == "linear" else jts.NUTS(chains=2, warmup=200, draws=200)
        fit = jts.fit(drawn.series, model, method=method)
        draws = [values for _, values in fit.drawn()]
        for parameter, truth in drawn.parameters.items():
            ranks = [np.mean(d[parameter] < value) for d, value in zip(draws, truth, strict=True)]
            counts = np.histogram(ranks, 8, (0, 1))[0]
            rows.append(
                {
                    "model": name,
                    "parameter": parameter,
                    "p": stats.chisquare(counts).pvalue,
                    "ranks": " ".join(map(str, counts)),
                    "sound": np.mean(fit.status == "ok"),
                }
            )
    results.table("calibration", pd.DataFrame(rows))


def search(config: Config, results: Results) -> None:
    each = config.searched // len(STRUCTURES)
    keys = jax.random.split(jax.random.key(config.seed), len(STRUCTURES))
    values = [
        jts.simulate(model, 200, draws=each, key=key).series.values
        for model, key in zip(STRUCTURES.values(), keys, strict=True)
    ]
    series = jts.TimeSeries.from_array(np.concatenate(values), start="2000-01", step="month")
    start = time.perf_counter()
    table = pd.DataFrame(
        {"truth": np.repeat(list(STRUCTURES), each), "found": map(repr, jts.search(series).best)}
    )
    seconds, right = (time.perf_counter() - start) / len(table), table["truth"] == table["found"]
    results.table("search_misses", table[~right])
    jts.write(series.take([6 * each]), data := results.folder / "one.csv")
    command = [sys.executable, "-m", "jts", "search", data]
    alone = [timed(command, results.folder / "cache").seconds for _ in range(2)]
    results.table(
        "search",
        pd.DataFrame(
            {
                "recovered": [right.mean()],
                "seconds a series": seconds,
                "one alone, cold": alone[0],
                "again": alone[1],
            }
        ),
    )


def panel(config: Config, results: Results) -> None:
    from statsmodels.tsa.statespace.structural import UnobservedComponents

    series = jts.simulate(MONTHLY, 132, draws=config.series, key=jax.random.key(config.seed)).series
    (past, future), seconds = series.bisect(120), []
    jax.clear_caches()
    for _ in range(2):
        start = time.perf_counter()
        ours = jts.forecast(jts.fit(past, SEASONAL), 12).mean
        seconds.append(time.perf_counter() - start)
    start, sample = time.perf_counter(), past.values[:100]
    models = (UnobservedComponents(y, "local linear trend", seasonal=12) for y in sample)
    theirs = np.array([model.fit(disp=False).forecast(12) for model in models])
    peer = (time.perf_counter() - start) / len(sample) * config.series
    errors = {
        name: abs(means - future.values[:100]).mean()
        for name, means in (("MAE", ours[:100]), ("peer's MAE", theirs))
    }
    results.table(
        "panel",
        pd.DataFrame(
            {
                "run": ["cold", "warm"],
                "seconds": seconds,
                "peer": peer,
                "ratio": peer / np.array(seconds),
                **errors,
            }
        ),
    )


def plain(y: np.ndarray) -> None:
    """The model of `chains`, with its states as latent variables that are not centred."""
    level, slope, season, drift, noise = (
        numpyro.sample(name, dist.LogUniform(0.01, 10))
        for name in ("level", "slope", "season", "drift", "noise")
    )
    t, orders = np.arange(len(y)), np.arange(1, 7)
    angles = 2 * np.pi * t[:, None] * orders / 12
    waves = np.concatenate([np.cos(angles), np.sin(angles[:, :5])], axis=1) / 6**0.5
    shocks = numpyro.sample("shocks", dist.Normal().expand([len(y), 13]).to_event(2))
    first = jnp.array([10, 1, *[season] * 11])
    later = jnp.array([level, slope, *[drift / 12**0.5] * 11])
    walks = jnp.cumsum(shocks * jnp.where(t[:, None] == 0, first, later), axis=0)
    signal = walks[:, 0] + jnp.cumsum(walks[:, 1] * (t > 0)) + jnp.sum(walks[:, 2:] * waves, axis=1)
    numpyro.sample("y", dist.Normal(signal, noise), obs=y)


def chains(config: Config, results: Results) -> None:
    """Effective draws of the worst parameter, for each second of a second run and of the first."""
    series = jts.simulate(MONTHLY, 144, key=jax.random.key(config.seed)).series
    prior = "LogUniform(0.01, 10)"
    model = (
        f"RandomWalk(RandomWalk(0, {prior}, Normal(0, 1)), {prior}, Normal(0, 10))"
        f" + Seasonal(12, {prior}, {prior}, decay=0) + Noise({prior})"
    )
    sampler = MCMC(
        NUTS(plain),
        num_warmup=400,
        num_samples=500,
        num_chains=4,
        chain_method="sequential",
        progress_bar=False,
    )

    def ours() -> np.ndarray:
        return np.stack(
            list(jts.fit(series, model, method="nuts").drawn()[0][1].values()),
            axis=2,
        )

    def theirs() -> np.ndarray:
        sampler.run(jax.random.key(config.seed), series.values[0])
        draws = sampler.get_samples(group_by_chain=True)
        return np.stack(
            [draws[name] for name in ("slope", "level", "season", "drift", "noise")], axis=2
        )

    rows = []
    for name, draw in (("jts", ours), ("NumPyro", theirs)):
        for which in ("cold", "warm"):
            start = time.perf_counter()
            draws = draw()
            seconds = time.perf_counter() - start
            size = diagnostics.effective_sizes(np.log(draws)).min()
            medians = " ".join(f"{median:.3f}" for median in np.median(draws, axis=(0, 1)))
            rows.append(
                {
                    "sampler": name,
                    "run": which,
                    "seconds": seconds,
                    "effective": size,
                    "each second": size / seconds,
                    "medians": medians,
                }
            )
    results.table("chains", pd.DataFrame(rows))
