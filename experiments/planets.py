"""How many planets do a star's radial velocities show? The evidence decides."""

import itertools

import jax
import jax.numpy as jnp
import numpy as np
import numpyro
import numpyro.distributions as dist
import pandas as pd
from matplotlib.figure import Figure
from paper_models import orbit

from jts import nested
from jts.io import configs
from jts.io.results import Results


class Config(configs.Config):
    data: configs.Place  # a CSV with t in days, and vel and errvel in m/s
    periods: list[float]
    most_amplitude: float = 20.0
    most_eccentricity: float = 0.6


def velocities(draw: dict, periods: tuple[float, ...], t: np.ndarray) -> jax.Array:
    total = draw["offset"] + draw["trend"] * t
    for i, period in enumerate(periods):
        amplitude, eccentricity, omega, longitude = (
            draw[f"{name} {i}"] for name in ("K", "e", "omega", "longitude")
        )
        total += orbit(amplitude, period, eccentricity, omega, longitude - omega, t)
    return total


def model(
    limits: tuple, periods: tuple, t: np.ndarray, errors: np.ndarray, seen: np.ndarray
) -> None:
    priors = {
        "offset": dist.Normal(0, 10),
        "trend": dist.Normal(0, 0.1),
        "jitter": dist.LogUniform(0.3, 20.0),
    }
    for i in range(len(periods)):
        priors[f"K {i}"] = dist.Uniform(0, limits[0])
        priors[f"e {i}"] = dist.Uniform(0, limits[1])
        priors[f"omega {i}"] = priors[f"longitude {i}"] = dist.Uniform(-np.pi, np.pi)
    draw = {name: numpyro.sample(name, prior) for name, prior in priors.items()}
    law = dist.Normal(velocities(draw, periods, t), jnp.hypot(errors, draw["jitter"]))
    numpyro.sample("velocity", law, obs=seen)


def run(config: Config, results: Results) -> None:
    table, key = pd.read_csv(config.data), jax.random.key(config.seed)
    t, errors, seen = (table[name].to_numpy() for name in ("t", "errvel", "vel"))
    t, rows = t - t.mean(), []
    sets = [
        chosen
        for n in range(len(config.periods) + 1)
        for chosen in itertools.combinations(config.periods, n)
    ]
    figure = Figure(figsize=(9, 1.9 * len(sets)), layout="constrained")
    grid = np.linspace(t.min(), t.max(), 400)
    for axes, periods in zip(
        figure.subplots(len(sets), sharex=True, sharey=True), sets, strict=True
    ):
        angles = [f"{name} {i}" for name in ("omega", "longitude") for i in range(len(periods))]
        limits = config.most_amplitude, config.most_eccentricity
        result = nested.run(key, model, args=(limits, periods, t, errors, seen), periodic=angles)
        draws, name = result.resample(key), " and ".join(f"{p:.1f} d" for p in periods) or "none"
        rows.append(
            {
                "planets": name,
                "log evidence": result.log_evidence,
                "error": result.log_evidence_error,
            }
        )
        for i, period in enumerate(periods):
            rows[-1] |= {
                f"K at {period:.1f} d": draws[f"K {i}"].mean(),
                f"its sd at {period:.1f} d": draws[f"K {i}"].std(),
            }
        curves = jax.vmap(lambda draw, periods=periods: velocities(draw, periods, grid))(draws)
        low, middle, high = np.quantile(curves, [0.1, 0.5, 0.9], axis=0)
        axes.fill_between(grid, low, high, color="#1f6fb2", alpha=0.25, linewidth=0)
        axes.plot(grid, middle, color="#1f6fb2")
        axes.errorbar(t, seen, errors, fmt=".", color="black")
        axes.set_title(
            f"Planets: {name}; log evidence {result.log_evidence:.1f}", fontsize=10, loc="left"
        )
    figure.supxlabel("days from the mean time")
    figure.supylabel("velocity in m/s, with the median and 80% band of the signal")
    found = pd.DataFrame(rows).set_index("planets").astype(float)
    found.insert(2, "probability", jax.nn.softmax(found["log evidence"].to_numpy()))
    results.table("evidence", found)
    results.figure("velocities", figure)
