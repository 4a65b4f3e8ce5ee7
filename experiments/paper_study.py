"""One of the paper's three studies. Every method forecasts one step ahead, on the same steps."""

import functools
import json
import subprocess
import time
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any, Literal, NamedTuple

import baselines
import jax
import jax.numpy as jnp
import numpy as np
import numpyro.distributions as dist
import pandas as pd
import paper_models as paper
import pydantic
from matplotlib.figure import Figure

from jts import likelihoods, sequential
from jts.io import configs
from jts.io.results import Results
from jts.reporting import log

# A dwell time counts as well forecast within this many seconds.
NEAR_SECONDS = 5
PEER_SECONDS = 20

# Gradients of these models are dear, so the Hamiltonian methods get fewer chains than by default.
METHODS = {
    "Nested": sequential.Nested(),
    "MH": sequential.MH(),
    "HMC": sequential.HMC(chains=32, thinning=1),
    "NUTS": sequential.NUTS(chains=32, thinning=1),
    "Marginals": sequential.Marginals(),
}


class Config(configs.Config):
    process: Literal["mackey_glass", "radial_velocity", "bus_dwell"]
    variants: list[float]
    length: configs.Count = 1000
    # Steps that ARIMA and the LSTM first learn from, and that are not scored.
    train: configs.Count = 100
    forgetting: float = 1.0
    methods: list[Literal["Nested", "MH", "HMC", "NUTS", "Marginals"]] = pydantic.Field(
        ["Nested", "MH", "HMC", "Marginals"]
    )
    particles: list[int] = pydantic.Field([1024])
    windows: list[int] = pydantic.Field([1, 5, 10, 20])
    # With it, dynesty is rerun on the history at these steps.
    peer_python: configs.Place | None = None
    peer_steps: list[int] = pydantic.Field([500])


class Process(NamedTuple):
    title: str
    simulate: Callable[[int, float, int], paper.Stream]
    likelihood: Callable[[Any, Any], Any]
    box: np.ndarray
    periodic: tuple[int, ...] = ()
    hidden: int = 5


def noisy(mean: Callable) -> Callable:
    return lambda theta, x: dist.Normal(mean(theta, x), jnp.exp(theta[-1]))


def fisk(theta: Any, x: Any) -> Any:
    median, shape = paper.dwell_law(theta, x)
    return dist.TransformedDistribution(
        dist.Logistic(jnp.log(median), 1 / shape), dist.transforms.ExpTransform()
    )


PROCESSES = {
    "mackey_glass": Process(
        "Mackey-Glass, noise",
        paper.mackey_glass,
        noisy(paper.mackey_glass_mean),
        paper.MACKEY_GLASS_BOX,
    ),
    "radial_velocity": Process(
        "Radial velocity, noise",
        paper.radial_velocity,
        noisy(paper.radial_velocity_mean),
        paper.RADIAL_VELOCITY_BOX,
        paper.RADIAL_VELOCITY_PERIODIC,
        hidden=7,
    ),
    "bus_dwell": Process(
        "Simulated bus dwell times, shape", paper.bus_dwell, fisk, paper.DWELL_BOX
    ),
}


def forecasters(config: Config, process: Process) -> Iterator[tuple[str, Any, Callable]]:
    """Each name and size, with a function from a stream to forecasts, intervals and counts."""
    key, (low, high) = jax.random.key(config.seed), process.box

    def transform(u: Any) -> Any:
        return low + (high - low) * u

    for name in config.methods:
        for particles in config.particles:
            learner = sequential.Learner(
                process.likelihood,
                transform,
                len(low),
                periodic=process.periodic,
                method=METHODS[name],
                forgetting=config.forgetting,
                particles=particles,
            )

            def learn(stream: paper.Stream, learner: Any = learner) -> tuple:
                state, trace = learner.scan(key, *stream, quantiles=(0.1, 0.9))
                return (
                    trace.point,
                    trace.quantiles,
                    {"full updates": state.updates, "failed": state.failures},
                )

            yield name, particles, learn
    for window in config.windows:

        def network(stream: paper.Stream, window: int = window) -> tuple:
            x = stream.x if config.process == "bus_dwell" else None
            train = functools.partial(
                baselines.lstm, key, stream.y, x, window=window, hidden=process.hidden
            )
            return baselines.retrained(train, config.train), None, {}

        yield "LSTM", window, network

    def arima(stream: paper.Stream) -> tuple:
        found = baselines.retrained(functools.partial(baselines.arima, stream.y), config.train)
        return found[:, 0], found[:, 1:], {}

    yield "ARIMA", None, arima
    yield "Last value", None, lambda stream: (np.append(np.nan, stream.y[:-1]), None, {})


def scores(config: Config, y: np.ndarray, point: np.ndarray, interval: Any) -> dict:
    errors = (y - point)[config.train :]
    row = {"MSE": np.mean(errors**2)}
    if config.process == "bus_dwell":
        row |= {"MAE": abs(errors).mean(), "within 5 s": np.mean(abs(errors) <= NEAR_SECONDS)}
    if interval is not None:
        row["cover 80"] = np.mean(((interval[:, 0] <= y) & (y <= interval[:, 1]))[config.train :])
    return row


def chart(title: str, y: np.ndarray, train: int, best: dict[str, tuple]) -> Figure:
    figure = Figure(figsize=(10, 0.6 + 1.45 * len(best)), layout="constrained")
    margin = 0.15 * np.ptp(ends := np.quantile(y, [0.005, 0.995]))
    panels = figure.subplots(len(best), sharex=True)
    for axes, (name, (error, point)) in zip(panels, best.items(), strict=True):
        axes.plot(y, color="#aaaaaa", linewidth=1.8, label="actual")
        axes.plot(point, color="#1f6fb2", linewidth=0.7, label="forecast")
        axes.axvline(train, color="black", linewidth=0.6, linestyle=":", label="scored from here")
        axes.set_ylim(ends[0] - margin, ends[1] + margin)
        axes.set_title(f"{name}: MSE {error:.2g}", fontsize=10, loc="left")
    figure.legend(*panels[0].get_legend_handles_labels(), loc="outside lower center", ncols=3)
    figure.suptitle(title)
    return figure


def dynesty_seconds(config: Config, variant: float) -> float:
    """The mean time of one rerun, which is what each step would cost. A long one is cut short."""
    once, seconds = Path(__file__).with_name("nested_once.py"), []
    for steps in config.peer_steps:
        command = [
            config.peer_python,
            once,
            "dynesty",
            f"{config.process}:{steps}:{variant}",
            "1",
            "0",
        ]
        try:
            done = subprocess.run(command, capture_output=True, timeout=PEER_SECONDS, check=True)
            seconds.append(json.loads(done.stdout)["seconds"])
        except subprocess.TimeoutExpired:
            log.info("dynesty was stopped after %d s, which stands in for its time.", PEER_SECONDS)
            seconds.append(PEER_SECONDS)
    return np.mean(seconds)


def run(config: Config, results: Results) -> None:
    process = PROCESSES[config.process]
    methods = list(forecasters(config, process))
    for variant in config.variants:
        stream, rows, best = process.simulate(config.length, variant, config.seed), [], {}
        name = f"{'simulated_' * (config.process == 'bus_dwell')}{config.process}_{variant:g}"
        if config.process == "bus_dwell":
            ranking = likelihoods.rank(stream.y, tolerance=0.5).drop(columns="fit")
            results.table(f"{name}_likelihoods", ranking)
        for method, size, forecast in methods:
            log.info("%s %g: %s.", process.title, variant, method)
            start = time.perf_counter()
            point, interval, counts = forecast(stream)
            pace = {"ms a step": 1000 * (time.perf_counter() - start) / config.length}
            row = scores(config, stream.y, point, interval)
            rows.append({"method": method, "size": size} | row | counts | pace)
            if row["MSE"] < best.get(method, [np.inf])[0]:
                best[method] = row["MSE"], point
        if config.peer_python and config.process != "bus_dwell":
            rows.append(
                {"method": "dynesty, rerun", "ms a step": 1000 * dynesty_seconds(config, variant)}
            )
        results.table(name, pd.DataFrame(rows).astype({"full updates": float, "failed": float}))
        results.figure(name, chart(f"{process.title} {variant:g}", stream.y, config.train, best))
