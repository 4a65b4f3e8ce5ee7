"""Forecasting tasks: their tables, splits and scores, and their peers' forecasts."""

import sys
import tomllib
from pathlib import Path
from typing import Literal, NamedTuple

import numpy as np
import pandas as pd
from forecast_once import QUANTILES

import jts
from jts.data.holidays import ANY
from jts.errors import InputError
from jts.io import configs

DECILES = np.array(QUANTILES[1:-1])
CHRONOS = "Chronos-2"


class Task(configs.Section):
    keys: list[str] = ["series"]  # noqa: RUF012
    horizon: int
    season: list[int] | None = None  # jts is told these; by default it reads the calendar
    lag: int  # of the seasonal naive forecast that scales errors, and the peers' season
    metric: Literal["SQL", "WQL", "log1p QL"] = "SQL"
    hierarchy: str | None = None
    regressors: list[str] = []  # noqa: RUF012
    holidays: str | None = None
    origins: int = 1
    every: int | None = None  # steps between the origins; by default the horizon
    peers: list[str] = [CHRONOS]  # noqa: RUF012


class Suite(configs.Config):
    """`data` holds NAME/train.parquet and NAME/test.parquet for each task of the file `tasks`."""

    data: configs.Place
    tasks: configs.Place
    only: list[str] | None = None
    peer_python: configs.Place | None = None
    chronos_python: configs.Place | None = None

    def chosen(self) -> dict[str, Task]:
        known = tomllib.loads(self.tasks.read_text(encoding="utf-8"))
        names = self.only or [name for name in known if (self.data / name).is_dir()]
        if not names:
            raise InputError(f"{self.data} holds none of the tasks. See docs/accuracy.md.")
        return {name: Task(**known[name]) for name in names}

    def pythons(self, task: Task) -> dict[str, Path]:
        """For each of its peers whose environment is given."""
        found = {p: self.chronos_python if p == CHRONOS else self.peer_python for p in task.peers}
        return {peer: python for peer, python in found.items() if python}


class Split(NamedTuple):
    task: Task
    history: pd.DataFrame
    future: pd.DataFrame
    past: jts.TimeSeries  # the history's series, or in a hierarchy all nodes
    ticks: np.ndarray  # of each one's history and horizon
    actual: np.ndarray

    @staticmethod
    def of(folder: Path, task: Task, origin: int = 0) -> "Split":
        """The origins count back from the last."""
        history, future = (pd.read_parquet(folder / f"{n}.parquet") for n in ("train", "test"))
        if origin:
            table = pd.concat([history, future], ignore_index=True)
            groups = table.groupby(task.keys or np.zeros(len(table)))
            left = groups.cumcount(ascending=False) - origin * (task.every or task.horizon)
            begun = left + groups.cumcount() >= task.horizon
            history, future = (
                table[left >= task.horizon],
                table[begun & left.between(0, task.horizon - 1)],
            )
        past, whole = (_series(task, table) for table in (history, pd.concat([history, future])))
        rows = past.rows
        steps = np.arange(rows.values.shape[1] + task.horizon)
        ticks = past.calendar.advance(rows.ticks[:, :1], steps)
        actual = (
            whole.select(*past.names).rows.cut(rows.lengths, rows.lengths + task.horizon).values
        )
        return Split(task, history, future, past, ticks, actual)

    def forecast(self, **more) -> jts.Forecast:
        return jts.forecast(self.fit(**more), self.task.horizon)

    def fit(self, **more) -> jts.Fit:
        task, known = self.task, pd.concat([self.history, self.future]).drop(columns="y")
        options = {"season": task.season, "hierarchy": task.hierarchy, "holidays": task.holidays}
        leaves = _series(task.model_copy(update={"hierarchy": None}), self.history)
        return jts.fit(leaves, regressors=known if task.regressors else None, **options, **more)

    def command(self, folder: Path) -> list:
        """The same as a command, which writes jts.parquet into `folder`."""
        task = self.task
        self.history.to_parquet(folder / "history.parquet")
        self.future.drop(columns="y").to_parquet(folder / "future.parquet")
        options = {
            "horizon": [task.horizon],
            "quantiles": QUANTILES,
            "time": ["time"],
            "value": ["y"],
        }
        options |= {"keys": task.keys, "season": task.season, "regressors": task.regressors}
        options |= {n: [text] for n in ("hierarchy", "holidays") if (text := getattr(task, n))}
        options |= {"future": task.regressors and [folder / "future.parquet"]}
        words = [
            f"--{name}={','.join(map(str, parts))}" for name, parts in options.items() if parts
        ]
        files = folder / "history.parquet", "--out", folder / "jts.parquet"
        return [sys.executable, "-m", "jts", "forecast", *files, *words]

    def peer_command(self, peer: str, python: Path, folder: Path) -> list:
        """It writes PEER.parquet into `folder`."""
        task, rows, calendar = self.task, self.past.rows, self.past.calendar
        series, steps = np.nonzero(
            np.arange(self.ticks.shape[1]) < rows.lengths[:, None] + task.horizon
        )
        y = np.pad(rows.values, [(0, 0), (0, task.horizon)])[series, steps]
        table = pd.DataFrame({"series": series, "time": steps})
        table.assign(y=y)[steps < rows.lengths[series]].to_parquet(
            folder / "train.parquet", index=False
        )
        if task.hierarchy:
            hierarchy = jts.Hierarchy.from_keys(self.past.keys.dropna(), task.hierarchy)
            np.save(folder / "sums.npy", hierarchy.matrix.toarray())
        if task.regressors or task.holidays:
            ticks = self.ticks[series, steps]
            known = self.past.labels.frame(series).assign(time=calendar.index(ticks))
            known = known.merge(
                pd.concat([self.history, self.future]), "left", [*task.keys, "time"]
            )
            if task.holidays:
                flags = jts.Holidays(task.holidays).counts((ANY,), calendar, ticks[None])
                known["holiday"] = flags.ravel()
            known = known.drop(columns=[*task.keys, "y"]).assign(series=series)
            known.to_parquet(folder / "regressors.parquet")
        command = [python, Path(__file__).with_name("forecast_once.py"), peer, folder]
        return [*command, "--horizon", task.horizon, "--season", *(task.season or [task.lag])]

    def scores(self, forecast: pd.DataFrame) -> dict[str, float]:
        """Losses are twice the pinball loss of the deciles: over each series' past error of the
        seasonal naive forecast (SQL), over the actual total (WQL), or of log(1 + y)."""
        y, past, lag, seen = self.actual, self.past.values, self.task.lag, ~np.isnan(self.actual)
        columns = forecast[["mean", *(f"q{level}" for level in QUANTILES)]]
        mean, *quantiles = columns.to_numpy().T.reshape(-1, *y.shape)
        if not np.isfinite(q := np.array(quantiles))[:, seen].all():
            sys.exit("Some forecasts are missing.")

        def loss(errors: np.ndarray) -> pd.DataFrame:
            return pd.DataFrame(2 * (errors * (DECILES[:, None, None] - (errors < 0))).mean(axis=0))

        naive = pd.DataFrame(abs(past[:, lag:] - past[:, :-lag])).mean(axis=1)
        naive, errors, inside = naive.where(naive > 0), y - q[1:-1], (q <= y) & (y <= q[::-1])
        losses = {
            "SQL": lambda: (loss(errors).mean(axis=1) / naive).mean(),
            "WQL": lambda: loss(errors).sum().sum() / np.nansum(abs(y)),
            "log1p QL": lambda: np.nanmean(loss(np.log1p(y) - np.log1p(q[1:-1]))),
        }
        return {
            "loss": losses[self.task.metric](),
            "cover 80": inside[1, seen].mean(),
            "cover 95": inside[0, seen].mean(),
            "mean / actual": mean[seen].sum() / y[seen].sum(),
        }


def with_mean(forecasts: dict[str, pd.DataFrame]) -> dict[str, pd.DataFrame]:
    """With the mean of statsforecast's quantiles, where AutoETS and others of its models ran."""
    own = [frame for name, frame in forecasts.items() if name != CHRONOS]
    return forecasts | ({"their mean": sum(own) / len(own)} if "AutoETS" in forecasts else {})


def _series(task: Task, table: pd.DataFrame) -> jts.TimeSeries:
    leaves = jts.TimeSeries.from_frame(
        table[[*task.keys, "time", "y"]], time="time", value="y", keys=task.keys
    )
    if not task.hierarchy:
        return leaves
    return jts.Hierarchy.from_keys(leaves, task.hierarchy).aggregate(leaves)
