"""Run one feature twice on the tables in a folder, and print the seconds of each call."""

import contextlib
import functools
import json
import sys
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any, NamedTuple

import jts

LEVEL, SEASONAL = "RandomWalk()", "RandomWalk() + Seasonal(12)"
SHARED = "Transformed(Seasonal(12, by='region') + RandomWalk(), 'log')"
PARTS = "Transformed(RandomWalk() + Seasonal(12), 'log')"


class Feature(NamedTuple):
    call: Callable[[], Any]
    command: str | None  # the same job; {} stands for its model
    model: str = ""
    usual: int = 500  # series


def forecast(name: str = "sales", model: str | None = None, **options: Any) -> None:
    fit = jts.fit(jts.read(f"{name}.parquet", value="y"), model, **options)
    jts.write(jts.forecast(fit, 12).to_frame(), "out.parquet")


def sales() -> jts.TimeSeries:
    return jts.read("sales.parquet")


def update() -> None:
    fit = jts.update(jts.load("fit.jts"), jts.read("new.parquet"))
    jts.write(jts.forecast(fit, 12).to_frame(), "out.parquet")
    jts.save(fit, "next.jts")


def reports() -> None:
    fit = jts.fit(sales())
    jts.plot(jts.forecast(fit, 12), "plot.png")
    jts.write(fit.anomalies(), "anomalies.csv")
    jts.write(fit.summary(), "summary.csv")


def conjugate() -> None:
    prior = jts.conjugate.NormalInverseGamma(mean=0.0, count=1.0, shape=2.0, scale=1.0)
    jts.conjugate.update(prior, sales().values.ravel())


def nested() -> None:
    import jax

    y = sales().values.ravel()
    jts.nested.run(jax.random.key(0), normal, stretched, ndim=2, args=(y / y.max(),))


def sequential() -> None:
    import jax

    y = sales().values.ravel()
    learner = jts.sequential.Learner(law, stretched, ndim=2, method=jts.sequential.MH())
    learner.scan(jax.random.key(0), y / y.max())


def kalman() -> None:
    level = jts.blocks.parse("RandomWalk(scale=0.5, initial=Normal(0, 1000)) + Noise(1)")
    jts.kalman.smooth(jts.blocks.state_space(level), sales().values.ravel())


def synthetic() -> None:
    import jax

    curve = jts.synthetic.curve(jax.numpy.sin, sales().values.size)
    jts.synthetic.generate(jax.random.key(0), curve)


def law(x: Any, _: None) -> Any:
    from numpyro.distributions import Normal

    return Normal(x[0], x[1])


def normal(x: Any, y: Any) -> Any:
    from jax.scipy.stats import norm

    return norm.logpdf(y, x[0], x[1]).sum()


def stretched(u: Any) -> Any:
    return 2 * u


OUT = "--horizon 12 --out out.parquet"
FORECAST = f"forecast sales.parquet {OUT}"
FEATURES = {
    "automatic": Feature(forecast, FORECAST),
    "counts": Feature(lambda: forecast("counts"), f"forecast counts.parquet {OUT}"),
    "given model": Feature(lambda: forecast(model=SEASONAL), FORECAST + " --model {}", SEASONAL),
    "holidays": Feature(lambda: forecast(holidays="DE"), FORECAST + " --holidays DE"),
    "hierarchy": Feature(
        lambda: forecast(hierarchy="region/series"),
        FORECAST + " --hierarchy region/series",
    ),
    "shared": Feature(lambda: forecast(model=SHARED), FORECAST + " --model {}", SHARED),
    "update": Feature(update, f"update fit.jts new.parquet {OUT} --save next.jts"),
    "backtest": Feature(
        lambda: jts.backtest(sales(), 12, 4).scores(), f"backtest sales.parquet {OUT}"
    ),
    "reports": Feature(
        reports, FORECAST + " --plot plot.png --anomalies anomalies.csv --summary summary.csv"
    ),
    "reconcile": Feature(
        lambda: jts.write(jts.reconcile(jts.read("nodes.parquet")).to_frame(), "out.parquet"),
        "reconcile nodes.parquet --out out.parquet",
    ),
    "decompose": Feature(
        lambda: jts.decompose(jts.fit(sales(), PARTS)).to_frame(),
        "forecast sales.parquet --horizon 1 --components out.parquet --model {}",
        PARTS,
        usual=10,
    ),
    "compare": Feature(
        lambda: jts.compare(sales(), [LEVEL, SEASONAL]).to_frame(),
        f"compare sales.parquet --model {LEVEL} --model {{}}",
        SEASONAL,
        usual=10,
    ),
    "search": Feature(
        lambda: jts.search(sales(), budget=4).to_frame(), "search sales.parquet --budget 4", usual=2
    ),
    **{
        name: Feature(
            functools.partial(forecast, model=LEVEL, method=name.lower()),
            f"{FORECAST} --method {name.lower()} --model {LEVEL}",
            usual=2,
        )
        for name in ("NUTS", "MH", "VI")
    },
    "simulate": Feature(lambda: jts.simulate(SEASONAL, 120, draws=len(sales().names)), None),
    "nested": Feature(nested, None, usual=2),
    "sequential": Feature(sequential, None, usual=2),
    "likelihoods": Feature(
        lambda: jts.likelihoods.rank(sales().values[:, -1], 1), None, usual=1000
    ),
    "kalman": Feature(kalman, None),
    "conjugate": Feature(conjugate, None),
    "running": Feature(lambda: jts.running.add(jts.running.Variance(), sales()).value, None),
    "align": Feature(lambda: sales().align(step="quarter"), None),
    "CSV": Feature(lambda: jts.write(jts.read("sales.csv"), "out.csv"), None),
    "synthetic": Feature(synthetic, None),
}

if __name__ == "__main__":
    seconds = []
    with contextlib.chdir(Path(sys.argv[2])):
        for _ in range(2):
            start = time.perf_counter()
            FEATURES[sys.argv[1]].call()
            seconds.append(time.perf_counter() - start)
    print(json.dumps(seconds))
