"""Forecast one table with jts or a statsforecast model, and print the seconds of each call.

It runs in either's environment, so each is imported only where it is used.
"""

import argparse
import json
import time

import pandas as pd

QUANTILES = [0.025, *(decile / 10 for decile in range(1, 10)), 0.975]


def with_jts(table: pd.DataFrame, horizon: int, season: list[int]) -> pd.DataFrame:
    import jts

    fit = jts.fit(jts.TimeSeries.from_frame(table), season=season)
    return jts.forecast(fit, horizon).to_frame(QUANTILES)


def with_peer(name: str, table: pd.DataFrame, horizon: int, season: list[int]) -> pd.DataFrame:
    from statsforecast import StatsForecast, models

    model = getattr(models, name)(season_length=season if name == "MSTL" else [*season, 1][0])
    step = "MS" if table["time"].dtype.kind == "M" else 1
    result = StatsForecast([model], freq=step, n_jobs=2).forecast(
        horizon, table, level=[20, 40, 60, 80, 95], id_col="series", time_col="time"
    )
    frame = result[["series", "time"]].assign(mean=result[name])
    for level in QUANTILES:
        band = f"-{'lo' if level < 0.5 else 'hi'}-{round(abs(200 * level - 100))}"
        frame[f"q{level}"] = result[name + band * (level != 0.5)].clip(lower=0)
    return frame


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    for name in ("forecaster", "train", "out"):
        parser.add_argument(name)
    parser.add_argument("--horizon", type=int, required=True)
    parser.add_argument("--season", type=int, nargs="*", default=[])
    parser.add_argument("--calls", type=int, default=1)
    options = parser.parse_args()
    job, seconds = (pd.read_parquet(options.train), options.horizon, options.season), []
    for _ in range(options.calls):
        start = time.perf_counter()
        frame = (
            with_jts(*job) if options.forecaster == "jts" else with_peer(options.forecaster, *job)
        )
        seconds.append(time.perf_counter() - start)
    frame.to_parquet(options.out)
    print(json.dumps(seconds))


if __name__ == "__main__":
    main()
