"""Simulation-based calibration (Talts et al. 2018) of the blocks that hide more than a Gaussian.

Data are drawn from a model's prior and then fitted. If the posterior is right, each true value's
rank among its draws is uniform.
"""

import jax
import numpy as np
import pandas as pd
from scipy import stats

import jts
from jts.io import configs
from jts.io.results import Results

LEVEL, SCALE, LOADING = "Intercept(Normal(0, 2))", "LogUniform(0.5, 2)", "Uniform(0.5, 2)"
MODELS = {
    "ARMA": f"Zero() + ARMA(2, 1, scale={SCALE})",
    "Switching": f"Switching({LEVEL}, {LEVEL}) + Noise({SCALE})",
    "SelfExciting": "Intercept(Uniform(0, 1)) + SelfExciting(Uniform(0, 0.8), LogUniform(1, 10))",
    "Factor": f"Zero() + Noise({SCALE}) + Factor(AR1(coefficient=Uniform(0, 0.9)), {LOADING})",
}
SERIES = 3  # that share a factor


class Config(configs.Config):
    cases: configs.Count = 200
    steps: configs.Count = 80
    only: list[str] | None = None


def ranks(model: str, cases: int, steps: int, seed: int = 0) -> pd.DataFrame:
    """A row for each case, with the share of each parameter's draws that lie below the truth."""
    key = jax.random.key(seed)
    if "Factor" not in model:
        drawn = jts.simulate(model, steps, draws=cases, key=key)
        series, truth, method = drawn.series, drawn.parameters, None
    else:
        groups = [
            jts.simulate(model, steps, draws=SERIES, key=k) for k in jax.random.split(key, cases)
        ]
        values = np.concatenate([group.series.values for group in groups])
        index = pd.MultiIndex.from_product(
            [*([f"{n:04}" for n in range(size)] for size in (cases, SERIES)), range(steps)],
            names=["case", "name", "time"],
        )
        table = pd.DataFrame({"y": values.ravel()}, index).reset_index()
        series = jts.TimeSeries.from_frame(table, keys=["case", "name"], time="time")
        truth = pd.concat([group.parameters for group in groups], ignore_index=True)
        model = model.removesuffix(")") + ", by='case')"
        method = jts.NUTS(chains=2, warmup=200, draws=200)
    found = jts.fit(series, model, method=method, key=jax.random.fold_in(key, 1)).drawn()
    shares = [{n: np.mean(own[n] < truth[n][row]) for n in truth} for row, own in found]
    return pd.DataFrame(shares)[:: len(shares) // cases]


def run(config: Config, results: Results) -> None:
    parts = {}
    for name in config.only or MODELS:
        found = ranks(MODELS[name], config.cases, config.steps, config.seed)
        parts[name] = pd.DataFrame({
            "in the 90% interval": ((found > 0.05) & (found < 0.95)).mean(),
            "p of uniform ranks": found.apply(lambda own: stats.kstest(own, "uniform").pvalue),
        })  # fmt: skip
    results.table("calibration", pd.concat(parts, names=["block", "parameter"]))
