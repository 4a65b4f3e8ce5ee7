"""Simulate the tutorial's log of sales, and its plan of prices."""

from pathlib import Path

import numpy as np
import pandas as pd

HERE = Path(__file__).parent
STORES = {"Leeds": 1.0, "York": 0.6}
# The usual price, the baskets a week, the price's elasticity, and how much more sells in summer.
PRODUCTS = {
    "coffee": (6.0, 14, -2.0, -0.15),
    "ice cream": (4.0, 9, -1.5, 0.7),
    "tea": (3.0, 11, -1.0, -0.3),
}

rng, weeks, lines = (
    np.random.default_rng(1),
    pd.date_range("2023-01-02", "2025-09-22", freq="7D"),
    [],
)
summer = -np.cos(2 * np.pi * (weeks.day_of_year - 15) / 365)
for store, size in STORES.items():
    for product, (usual, baskets, elasticity, swing) in PRODUCTS.items():
        ratios = rng.choice([1, 0.9, 0.8], len(weeks), p=[0.75, 0.1, 0.15])
        rates = 2 * size * baskets * ratios**elasticity * np.exp(swing * summer)
        counts = rng.poisson(rates * np.linspace(0.9, 1.1, len(weeks)))
        days = pd.to_timedelta(rng.integers(7, size=counts.sum()), "D")
        columns = {"date": weeks.repeat(counts) + days, "store": store, "product": product}
        columns |= {"price": (usual * ratios).round(2).repeat(counts)}
        lines.append(pd.DataFrame(columns | {"units": rng.geometric(0.7, counts.sum())}))
log = pd.concat(lines).sort_values("date", kind="stable")
log.to_csv(HERE / "shop_log.csv.gz", index=False, compression={"method": "gzip", "mtime": 0})

future = pd.date_range(weeks[-1], periods=15, freq="7D")[1:]
sale = (future >= "2025-11-24") & (future < "2025-12-08")
plan = (
    pd.DataFrame(
        {"date": future, "product": name, "price": usual * (1 - 0.2 * sale * (name == "coffee"))}
    )
    for name, (usual, *_) in PRODUCTS.items()
)
pd.concat(plan).round({"price": 2}).to_csv(HERE / "shop_prices.csv", index=False)
