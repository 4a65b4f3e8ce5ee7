"""`combine`: blend another tool's forecast into jts's paths."""

import dataclasses
import numbers
from collections.abc import Iterator
from typing import Any

import numpy as np
from jaxtyping import Float
from scipy.special import ndtri

from jts.api.forecast import Forecast
from jts.api.others import Others
from jts.api.sums import Paths
from jts.errors import InputError
from jts.reporting import counted, log


def combine(forecast: Forecast, other: Any, weight: float = 0.5) -> Forecast:
    """Move each step's quantiles the share `weight` of the way to those of another forecast.

    Each path keeps its rank at each step, so series and steps move together as they did. In a
    hierarchy the leaves are blended, and added up. `Backtest.weight` can choose the weight.

    Args:
        forecast: From `jts.forecast`.
        other: A table laid out as `Forecast.to_frame`: the keys, the time, and quantiles such as
            `q0.1`. With only `mean`, paths are scaled or shifted. Steps that it lacks stay as is.
        weight: From 0 to 1.
    """
    if not isinstance(forecast, Forecast) or forecast.targets is not None:
        raise InputError("combine takes the result of jts.forecast, before any targets are given.")
    if not (isinstance(weight, numbers.Real) and 0 <= weight <= 1):
        raise InputError(f"The weight of the other forecast is from 0 to 1, not {weight!r}.")
    other = other.to_frame(np.arange(1, 20) / 20) if isinstance(other, Forecast) else other
    others = Others.of(other, forecast.labels, forecast.calendar, forecast.labels.time)
    others.require_step(forecast.calendar, forecast.ticks)
    means, quantiles = others.at(np.arange(len(forecast.ticks))[:, None], forecast.ticks)
    known = np.isfinite(quantiles.sum(axis=2) if len(others.levels) else means)
    if not (leaves := known[forecast.uppers :]).any():
        raise InputError(
            "The other forecast has no row with the keys and a time of this one's"
            f" {'leaves' if forecast.hierarchy else 'series'}. For sums, see Forecast.given."
        )
    if lacking := np.count_nonzero(~leaves):
        log.warning("The other forecast lacks %s, where jts's stays.", counted(lacking, "row"))

    def blended(block: Paths) -> np.ndarray:
        cells, draws = (block.rows, block.steps), block.draws
        lows, highs = np.moveaxis(forecast.bounds[cells], 2, 0)[..., None]
        # Equal counts are ranked at random, but alike whenever they are drawn.
        rngs = (np.random.default_rng([row, block.start]) for row in block.rows)
        lots = np.stack([rng.random(draws.shape[1:]) for rng in rngs])
        if len(others.levels):
            theirs = _at_ranks(draws, lots, others.levels, quantiles[cells])
        else:
            # Paths that were shifted toward a floor and cut off there would miss the mean.
            own, mean = draws.mean(axis=2, keepdims=True), means[cells][..., None]
            scaled = (lows == 0) & (own > 0) & (mean >= 0)
            theirs = np.where(scaled, draws * mean / np.where(scaled, own, 1), draws + mean - own)
        found = np.where(known[cells][..., None], draws + weight * (theirs - draws), draws)
        found = np.where(forecast.whole[block.rows, None, None], np.floor(found + lots), found)
        return found.clip(lows, highs)

    if forecast.hierarchy:
        rows = np.arange(forecast.uppers, len(forecast.ticks))
        return forecast.with_leaves(blended(Paths(rows, 0, forecast.leaves())))

    def source(wanted: np.ndarray) -> Iterator[Paths]:
        return (block._replace(draws=blended(block)) for block in forecast.source(wanted))

    return dataclasses.replace(forecast, source=source, reducing=None)


def _at_ranks(
    draws: np.ndarray,
    lots: np.ndarray,
    levels: np.ndarray,
    quantiles: Float[np.ndarray, "*n levels"],
) -> np.ndarray:
    """The other's quantile at each draw's rank. Past its outermost, draws keep their tails."""
    count, order = draws.shape[2], np.lexsort((lots, draws), axis=2)
    scores, knots = ndtri((np.arange(count) + 0.5) / count), ndtri(levels)
    shares = np.array([np.interp(scores, knots, unit) for unit in np.eye(len(knots))])
    own = np.take_along_axis(draws, order, axis=2)
    tails = own - own.clip(*np.quantile(own, levels[[0, -1]], axis=2, keepdims=True))
    found = np.empty_like(draws)
    np.put_along_axis(found, order, quantiles @ shares + tails, axis=2)
    return found
