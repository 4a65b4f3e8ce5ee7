"""Whether the 95% quantile of a horizon's total holds, over many origins.

It is checked for each series of a task, for the top of a hierarchy, and for the best sellers of a
log of sales.
"""

import jax
import numpy as np
import pandas as pd
from tasks import Split, Suite

import jts
from jts.io import configs
from jts.io.results import Results

BEST_SELLERS, DAYS = 200, 28


class Config(Suite):
    origins: configs.Count = 6
    log: configs.Place | None = None  # with the columns of the Online Retail data


def run(config: Config, results: Results) -> None:
    shares = {}
    for name, task in config.chosen().items():
        # The top is one series, so it takes more origins, which overlap.
        spaced = task.model_copy(update={"every": 3} if task.hierarchy else {})
        origins = range(config.origins * (2 if task.hierarchy else 1))
        splits = (Split.of(config.data / name, spaced, origin) for origin in origins)
        rows = slice(1 if task.hierarchy else None)
        shares[name] = [below(split.forecast(), split.actual, rows) for split in splits]
        jax.clear_caches()
    if config.log:
        shares["best sellers"] = list(of_log(pd.read_parquet(config.log), config.origins))
    table = pd.DataFrame({name: figures(*np.hstack(own)) for name, own in shares.items()}).T
    results.table("totals", table.rename_axis("task"))


def below(forecast: jts.Forecast, actual: np.ndarray, rows: slice = slice(None)) -> np.ndarray:
    """The shares of the paths whose total is less than the actual one, and no more than it."""
    seen = ~np.isnan(actual[rows])
    totals, total = (forecast.draws[:, rows] * seen).sum(axis=2), np.nansum(actual[rows], axis=1)
    return np.array([(totals < total).mean(axis=0), (totals <= total).mean(axis=0)])


def figures(less: np.ndarray, at_most: np.ndarray) -> dict[str, float]:
    return {
        "totals": len(less),
        "up to the 95% quantile": np.mean(less < 0.95),
        "in the 80% interval": np.mean((less < 0.9) & (at_most > 0.1)),
    }


def of_log(log: pd.DataFrame, origins: int):
    days = log["InvoiceDate"].dt.floor("D")
    sales = log.pivot_table("Quantity", days, "StockCode", "sum", observed=True)
    # The last day is not whole.
    sales = sales.asfreq("D").fillna(0)[:-1]
    best = sales[: -origins * DAYS].sum().nlargest(BEST_SELLERS).index
    for origin in range(origins):
        end = len(sales) - (origin + 1) * DAYS
        table = sales[best][:end].stack().rename("sold").reset_index()
        series = jts.TimeSeries.from_frame(table, keys="StockCode", value="sold")
        actual = sales[list(series.keys["StockCode"])][end : end + DAYS]
        yield below(jts.forecast(jts.fit(series), DAYS), actual.to_numpy().T)
