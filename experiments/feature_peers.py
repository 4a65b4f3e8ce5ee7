"""Run a peer's nearest job to one feature twice, in the peers' environment, and print its seconds.

Those that go series by series take only a sample. Each imports its library as its user would.
"""

import contextlib
import json
import sys
import time
import warnings
from collections.abc import Callable
from typing import Any, NamedTuple

import pandas as pd

LEVEL = {"level": "local level"}
SEASONAL = {**LEVEL, "seasonal": 12}
NAMES = {"id_col": "series", "time_col": "time"}
ASKED = {"h": 12, "level": [80]}


class Peer(NamedTuple):
    name: str
    call: Callable[[Any], Any]
    sample: int | None = 100  # series; None for all
    table: str = "sales"
    prepare: Callable[[pd.DataFrame], Any] | None = None  # which is not timed


def runner(table: pd.DataFrame) -> Any:
    from statsforecast import StatsForecast, models

    # A second process repays its start only with some dozens of series.
    cores = 1 + (table["series"].nunique() > 20)
    return StatsForecast([models.AutoETS(12)], freq="MS", n_jobs=cores)


def ets(table: pd.DataFrame) -> pd.DataFrame:
    return runner(table).forecast(df=table.drop(columns="region"), **ASKED, **NAMES)


def each(table: pd.DataFrame) -> list[pd.DataFrame]:
    return [rows for _, rows in table.groupby("series")]


def ets_fits(table: pd.DataFrame) -> list:
    from statsforecast.models import AutoETS

    values = [rows["y"].to_numpy() for rows in each(table)]
    return [(AutoETS(12).fit(y[:-1]), y) for y in values]


def backtest(table: pd.DataFrame) -> None:
    options = {"n_windows": 4, "step_size": 12, "refit": False}
    runner(table).cross_validation(df=table.drop(columns="region"), **options, **ASKED, **NAMES)


def reconciled(base: pd.DataFrame, sums: pd.DataFrame, tags: dict) -> None:
    from hierarchicalforecast.core import HierarchicalReconciliation
    from hierarchicalforecast.methods import MinTraceSparse

    HierarchicalReconciliation([MinTraceSparse("wls_struct")]).reconcile(base, tags, S_df=sums)


def nodes(table: pd.DataFrame) -> tuple:
    from hierarchicalforecast.utils import aggregate

    levels = [["all"], ["all", "region"], ["all", "region", "series"]]
    return aggregate(table.rename(columns={"time": "ds"}).assign(all="all"), levels, sparse_s=True)


def hierarchy(table: pd.DataFrame) -> None:
    history, sums, tags = nodes(table)
    reconciled(runner(table).forecast(12, history), sums, tags)


def reconcile(table: pd.DataFrame) -> None:
    base, sums, tags = nodes(table.groupby("series").head(12))
    reconciled(base.rename(columns={"y": "base"}), sums, tags)


def structural(table: pd.DataFrame, *specifications: dict) -> list:
    from statsmodels.tsa.statespace.structural import UnobservedComponents

    return [
        UnobservedComponents(rows["y"].to_numpy(), **specification).fit(disp=False)
        for rows in each(table)
        for specification in specifications
    ]


def kalman(table: pd.DataFrame) -> None:
    from statsmodels.tsa.statespace.structural import UnobservedComponents

    UnobservedComponents(table["y"].to_numpy(), **LEVEL).smooth([1.0, 0.25])


def holidays(table: pd.DataFrame) -> None:
    from prophet import Prophet

    for rows in each(table):
        model = Prophet().add_country_holidays("DE").fit(rows.rename(columns={"time": "ds"}))
        model.predict(model.make_future_dataframe(12, "MS", include_history=False))


def csv(_: pd.DataFrame) -> None:
    pd.read_csv("sales.csv", parse_dates=["time"]).to_csv("out.csv", index=False)


def align(table: pd.DataFrame) -> None:
    table.pivot(index="time", columns="series", values="y").resample("QS").mean()


PEERS = {
    "automatic": Peer("AutoETS", ets),
    "counts": Peer("AutoETS", ets, table="counts"),
    "given model": Peer(
        "statsmodels",
        lambda t: [f.get_forecast(12).conf_int() for f in structural(t, SEASONAL)],
        40,
    ),
    "holidays": Peer("Prophet", holidays, 10),
    "hierarchy": Peer("AutoETS, MinTrace", hierarchy),
    "update": Peer(
        "AutoETS.forward",
        lambda fits: [m.forward(y, **ASKED) for m, y in fits],
        40,
        prepare=ets_fits,
    ),
    "backtest": Peer("AutoETS", backtest),
    "reconcile": Peer("MinTrace", reconcile, None),
    "decompose": Peer(
        "statsmodels", lambda t: [(f.level, f.seasonal) for f in structural(t, SEASONAL)], 40
    ),
    "compare": Peer("statsmodels", lambda t: [f.bic for f in structural(t, LEVEL, SEASONAL)], 40),
    "kalman": Peer("statsmodels", kalman, None),
    "CSV": Peer("pandas", csv, None),
    "align": Peer("pandas", align, None),
    "running": Peer("pandas", lambda t: t.groupby("series")["y"].var(), None),
}


def main(feature: str, folder: str) -> None:
    peer, seconds, start = PEERS[feature], [], time.perf_counter()
    warnings.simplefilter("ignore")

    def read() -> pd.DataFrame:
        return pd.read_parquet(f"{folder}/{peer.table}.parquet").astype({"series": str})

    names = (table := read())["series"].unique()
    sample = table[table["series"].isin(names[: peer.sample])]
    given = peer.prepare(sample) if peer.prepare else sample
    untimed = time.perf_counter() - start if peer.prepare else 0
    with contextlib.chdir(folder), contextlib.redirect_stdout(sys.stderr):
        for _ in range(2):
            start = time.perf_counter()
            peer.call(given if peer.sample else read())
            seconds.append(time.perf_counter() - start)
    scale = len(names) / len(names[: peer.sample])
    print(json.dumps({"name": peer.name, "second": seconds[1], "scale": scale, "less": untimed}))


if __name__ == "__main__":
    main(*sys.argv[1:])
