"""Number the distinct values of columns of integers, with as little sorting as they allow."""

from collections.abc import Iterable

import numpy as np
import pandas as pd


def ranked(numbers: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Each integer's rank among the distinct ones, and those in order."""
    falls = numbers[1:] <= numbers[:-1]
    run = int(falls.argmax()) + 1 if falls.any() else len(numbers)
    repeats, rest = divmod(len(numbers), run)
    # Most tables repeat one rising run of times.
    if not rest and run > 1 and (numbers.reshape(-1, run)[1:] == numbers[:run]).all():
        return np.broadcast_to(np.arange(run), (repeats, run)).ravel(), numbers[:run].copy()
    if numbers.min() >= 0 and numbers.max() < len(numbers):
        occurs = np.bincount(numbers) > 0
        return numbers if occurs.all() else (np.cumsum(occurs) - 1)[numbers], np.flatnonzero(occurs)
    return pd.factorize(numbers, sort=True)


def combined(columns: Iterable[np.ndarray], rows: int) -> np.ndarray:
    """A number for each combination of the columns' codes, in sorted order. None is negative."""
    groups = np.zeros(rows, np.int64)
    for codes in columns:
        groups = ranked(groups * (int(codes.max()) + 1) + codes)[0].astype(np.int64, copy=False)
    return groups
