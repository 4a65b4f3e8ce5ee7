"""Simulated tables for timing. They are made with NumPy, and no default was tuned on them."""

import numpy as np
import pandas as pd


def monthly(count: int, steps: int = 120, seed: int = 0) -> pd.DataFrame:
    """Series that differ in size, growth, season and noise, with the columns series, time and y."""
    rng, t = np.random.default_rng(seed), np.arange(steps)

    def each(low: float, high: float) -> np.ndarray:
        return rng.uniform(low, high, (count, 1))

    slow = (120 / max(steps, 120)) ** 0.5
    logs = each(3, 9) + each(-0.003, 0.006) * slow**2 * t
    logs += (each(0, 0.04) * slow * rng.normal(size=(count, steps))).cumsum(axis=1)
    logs += each(0, 0.3) * np.sin(t * np.pi / 6 + each(0, 7))
    logs += each(0.01, 0.15) * rng.normal(size=(count, steps))
    months = pd.date_range(end="2024-12-01", periods=steps, freq="MS")
    names = pd.Categorical.from_codes(
        np.repeat(range(count), steps), [f"s{n:06}" for n in range(count)]
    )
    return pd.DataFrame(
        {"series": names, "time": np.tile(months, count), "y": np.exp(logs).ravel()}
    )


def half_hourly(steps: int, seed: int = 0) -> pd.DataFrame:
    """One series with a day, a week and a year."""
    rng, t = np.random.default_rng(seed), np.arange(steps)
    logs = sum(size * np.sin(2 * np.pi * t / period) for size, period in SEASONS)
    logs += pd.Series(rng.normal(size=steps)).ewm(alpha=0.05).mean().to_numpy() * 0.3
    times = pd.date_range("2020-01-01", periods=steps, freq="30min")
    return pd.DataFrame({"time": times, "y": 5000 * np.exp(logs + 0.01 * rng.normal(size=steps))})


SEASONS = [(0.2, 48), (0.05, 24), (0.08, 336), (0.1, 17_532)]


def daily(count: int, steps: int = 730, seed: int = 0) -> pd.DataFrame:
    """Sales in units, from slow to fast, with a week and a column of each series' promotions."""
    rng, days = np.random.default_rng(seed), pd.date_range(end="2024-12-31", periods=steps)
    promoted = rng.random((count, steps // 7 + 1)).repeat(7, axis=1)[:, :steps] < 0.1
    logs = rng.uniform(-1, 5, (count, 1)) + 0.01 * rng.normal(size=(count, steps)).cumsum(axis=1)
    logs += rng.normal(0, 0.2, (count, 7))[:, days.day_of_week] + 0.4 * promoted
    y = rng.poisson(np.exp(logs) * rng.gamma(20, 1 / 20, logs.shape))
    index = pd.MultiIndex.from_product([range(count), days], names=["series", "time"])
    return pd.DataFrame({"y": y.ravel(), "promoted": 1 * promoted.ravel()}, index).reset_index()
