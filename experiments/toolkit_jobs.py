"""The toolkit's benchmark jobs, written once for each of jts, pandas and Merlion.

Run as a script, in the library's own environment, it prints the warm seconds of each job as JSON.
"""

import functools
import json
import sys
import time
from collections.abc import Callable, Iterator

import numpy as np
import pandas as pd

Jobs = Iterator[tuple[str, Callable[[], object], float]]  # the name, the call, and its multiplier

FAMILIES = ("Bernoulli", "normal", "Wishart", "regression", "regression, 2 outputs")
STATISTICS = ("mean", "variance", "exponential mean", "recency variance")
FILLS = {"linear": "Interpolate", "previous": "FFill", "nearest": "Nearest"}
RESAMPLINGS = (("mean", 300), ("median", 300), ("max", 300), ("mean", 10))
# Merlion loops over points in Python, so it is timed on this many and the time is scaled up.
SCORED_BY_MERLION, ADDED_BY_MERLION = 300, 200_000


def values(series: int, points: int, family: str = "normal") -> np.ndarray:
    outputs = (2,) if family in ("Wishart", "regression, 2 outputs") else ()
    x = np.random.default_rng(0).normal(size=(series, points, *outputs))
    return (x > 0) * 1.0 if family == "Bernoulli" else x


def tables(series: int, points: int) -> Iterator[tuple[str, dict[str, pd.Series]]]:
    """Series that share their times, and series that each have their own half of a finer grid."""
    rng, start = np.random.default_rng(0), pd.Timestamp("2020-01-01")
    grid = start + pd.to_timedelta(np.arange(2 * points) * 10, "s")
    x = values(series, points)
    yield "even", {f"s{i}": pd.Series(row, grid[::2]) for i, row in enumerate(x)}
    free = np.arange(points) % 4 > 0  # the rest are shared, or an inner join would be empty
    picks = (2 * np.arange(points) + rng.integers(2, size=points) * free for _ in x)
    yield "uneven", {f"s{i}": pd.Series(x[i], grid[pick]) for i, pick in enumerate(picks)}


def alignments(
    series: int, points: int, prepare: Callable, join: Callable, resample: Callable
) -> Jobs:
    for kind, columns in tables(series, points):
        table = prepare(columns, kind)
        for how, seconds in RESAMPLINGS:
            yield (
                f"resample {kind} to {seconds} s, {how}",
                functools.partial(resample, table, seconds, how),
                1,
            )
        if kind == "uneven":
            for fill in FILLS:
                yield f"outer join, {fill}", functools.partial(join, table, "outer", fill, None), 1
            yield "inner join", functools.partial(join, table, "inner", "linear", None), 1
            times = columns["s0"].index[::2] + pd.Timedelta("3s")
            yield "given times", functools.partial(join, table, "outer", "linear", times), 1


def jts_jobs(series: int, points: int) -> Jobs:
    import jts
    from jts import conjugate as c
    from jts import running as r

    line = np.column_stack([np.ones(points), np.arange(points) / points])
    priors = (c.BetaBernoulli(), c.NormalInverseGamma(), c.NormalInverseWishart.flat(2))
    priors += (c.Regression.flat(2), c.Regression.flat(2, 2))
    for family, prior in zip(FAMILIES, priors, strict=True):
        at = line if isinstance(prior, c.Regression) else None
        yield (
            f"score and update, {family}",
            functools.partial(c.scan, prior, values(series, points, family), at),
            1,
        )
    stats = (r.Mean(), r.Variance(), r.ExponentialMean(0.1), r.RecencyVariance(0.1))
    for name, stat in zip(STATISTICS, stats, strict=True):
        yield f"running {name}", functools.partial(r.add, stat, values(series, points)), 1
    yield from alignments(
        series,
        points,
        lambda columns, _: jts.TimeSeries.from_dict(columns),
        lambda table, join, fill, times: table.align(join, fill=fill, times=times),
        lambda table, seconds, how: table.align(step=f"{seconds}s", aggregate=how),
    )


def pandas_jobs(series: int, points: int) -> Jobs:
    def filled(frame: pd.DataFrame, fill: str) -> pd.DataFrame:
        return frame.ffill() if fill == "previous" else frame.interpolate("time")

    def join(columns: dict, how: str, fill: str, times: pd.Index | None) -> pd.DataFrame:
        if times is not None:
            both = {k: v.reindex(v.index.union(times)) for k, v in columns.items()}
            return pd.DataFrame({k: filled(v, fill).reindex(times) for k, v in both.items()})
        frame = pd.concat(columns, axis=1, join=how, sort=True)
        if fill == "nearest":
            return pd.DataFrame(
                {k: v.reindex(frame.index, method=fill) for k, v in columns.items()}
            )
        return filled(frame, fill) if how == "outer" else frame

    def resample(table: pd.DataFrame | dict, seconds: int, how: str) -> pd.DataFrame:
        frame = table if isinstance(table, pd.DataFrame) else pd.concat(table, axis=1, sort=True)
        binned = frame.resample(f"{seconds}s", origin="start").agg(how)
        return filled(binned, "linear") if seconds < 20 else binned

    yield from alignments(
        series, points, lambda c, kind: pd.DataFrame(c) if kind == "even" else c, join, resample
    )


def merlion_jobs(series: int, points: int) -> Jobs:
    from merlion.utils import TimeSeries, UnivariateTimeSeries, istat
    from merlion.utils import conj_priors as c
    from merlion.utils import resample as policies

    def score(family: type, first: object, rest: list) -> None:
        belief = family(first)
        density = getattr(belief, "posterior_explicit", belief.posterior)  # the faster of its two
        for point in rest:
            density(point)
            belief.update(point)

    classes = (
        c.BetaBernoulli,
        c.NormInvGamma,
        c.MVNormInvWishart,
        c.BayesianLinReg,
        c.BayesianMVLinReg,
    )
    for name, family in zip(FAMILIES, classes, strict=True):
        x = values(1, 10 + SCORED_BY_MERLION, name)[0]
        rest = [x[i : i + 1] for i in range(10, len(x))]
        yield (
            f"score and update, {name}",
            functools.partial(score, family, x[:10], rest),
            series * points / len(rest),
        )
    batch = values(1, min(points, ADDED_BY_MERLION))[0].tolist()
    stats = (
        istat.Mean,
        istat.Variance,
        istat.ExponentialMovingAverage,
        lambda: istat.RecencyWeightedVariance(0.1),
    )
    for name, stat in zip(STATISTICS, stats, strict=True):
        yield (
            f"running {name}",
            lambda stat=stat: stat().add_batch(batch),
            series * points / len(batch),
        )

    def prepare(columns: dict, _: str) -> object:
        return TimeSeries(
            {k: UnivariateTimeSeries.from_pd(v) for k, v in columns.items()}, check_aligned=False
        )

    def join(table: TimeSeries, how: str, fill: str, times: pd.Index | None) -> object:
        return table.align(
            reference=None if times is None else times.asi8 / 1e9,
            alignment_policy=policies.AlignPolicy[f"{how.title()}Join"] if times is None else None,
            missing_value_policy=policies.MissingValuePolicy[FILLS[fill]],
        )

    def resample(table: TimeSeries, seconds: int, how: str) -> object:
        return table.align(
            granularity=seconds, aggregation_policy=policies.AggregationPolicy[how.title()]
        )

    yield from alignments(series, points, prepare, join, resample)


def warm_seconds(call: Callable[[], object]) -> float:
    """The best of the calls that fit in a third of a second. A slow call is its own warm-up."""
    seconds: list[float] = []
    while len(seconds) < 2 - (sum(seconds) > 3) or sum(seconds[1:]) < 0.3 > seconds[-1]:
        start = time.perf_counter()
        call()
        seconds.append(time.perf_counter() - start)
    return min(seconds)


def main(library: str, series: str, points: str) -> None:
    jobs = {"jts": jts_jobs, "pandas": pandas_jobs, "merlion": merlion_jobs}[library]
    timed = {
        name: warm_seconds(call) * factor for name, call, factor in jobs(int(series), int(points))
    }
    print(json.dumps(timed))


if __name__ == "__main__":
    main(*sys.argv[1:])
