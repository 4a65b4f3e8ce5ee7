"""`forecast`: from a fit to the source of its sample paths."""

import dataclasses
import functools
from collections.abc import Iterator
from typing import Any

import numpy as np
from jaxtyping import PRNGKeyArray

from jts.api import coherent, sums
from jts.api.fitting import require_digits
from jts.api.forecast import Forecast, Summary
from jts.api.inputs import Lookup
from jts.api.parts import Request, sample
from jts.api.results import Fit
from jts.api.status import INFERRED, Status
from jts.api.sums import Paths
from jts.choices import Device, Precision
from jts.data import layout
from jts.errors import InputError, require_count
from jts.hierarchy.nodes import Hierarchy
from jts.kernels import devices
from jts.kernels.precision import key_or_default
from jts.reporting import log

DRAWS = 1024
MAX_HORIZON = 100_000
# Numbers in one series' paths, and in one step of a hierarchy.
MAX_PATH_SIZE, MAX_STEP_SIZE = 2**26, 2**27
LAST_TICK = np.datetime64("9999-12-31", "us").astype(np.int64)


def forecast(
    fit: Fit,
    horizon: int,
    key: PRNGKeyArray | None = None,
    draws: int | None = None,
    *,
    future: Any = None,
    device: Device | None = None,
    precision: Precision | None = None,
) -> Forecast:
    """Forecast each series for `horizon` steps after its own last row, or a hierarchy's last.

    The same key gives the same result. With none, it is `jax.random.key(0)`. There are 1,024
    `draws` by default, and fewer for a hierarchy too large for that. `future` holds the
    regressors over the horizon, as `jts.fit` takes them. See `jts.using` for the last two.
    """
    if not isinstance(fit, Fit):
        raise InputError("forecast takes the result of jts.fit.")
    with devices.using(*fit.running(device, precision)):
        require_digits(fit.series)
        fit = dataclasses.replace(fit, runtime=devices.chosen())
    lookup = lookup_of(fit, future)
    result = planned(fit, horizon, key, draws, lookup)
    if fit.parts:
        rows, own = fit.series.rows, np.concatenate([part.rows for part in fit.parts])
        stopped = rows.lasts < rows.lasts[rows.lengths > 0].max()
        lookup.require_future(own, result.ticks[own], stopped[own])
    if holidays := fit.options.inputs.holidays:
        holidays.require_cover(result.calendar, result.ticks)
    return result


def planned(
    fit: Fit, horizon: int, key: PRNGKeyArray | None, draws: int | None, lookup: Lookup
) -> Forecast:
    """A forecast in which any regressor that lacks a value keeps its last."""
    count = draws_for(horizon, draws, fit.hierarchy)
    if draws is None and count < DRAWS:
        log.info("So large a hierarchy gets %d draws.", count)
    if doubtful := np.count_nonzero(fit.status == Status.UNCONVERGED):
        log.warning(
            "The fit of %s series did not converge, so its forecast may be wrong.", doubtful
        )
    rows, calendar = fit.series.rows, fit.series.calendar
    layout.require_room(len(rows.lengths), horizon)
    lasts = np.where(rows.lengths > 0, rows.lasts, rows.lasts[rows.lengths > 0].max())
    if calendar.dated and lasts.max() + calendar.even_step.ticks * horizon > LAST_TICK:
        raise InputError(f"{horizon:,} steps of {calendar.step} would pass the year 9999.")
    distinct, place = np.unique(lasts, return_inverse=True)
    ticks = calendar.advance(distinct[:, None], np.arange(1, horizon + 1))[place]
    blocks = coherent.blocks if fit.hierarchy else _separate_blocks
    request = Request(key_or_default(key), int(horizon), count, lookup)
    source = functools.partial(blocks, fit, request)
    plain = (
        not fit.hierarchy
        and len(fit.parts) == 1
        and fit.parts[0].posterior.found
        and not _is_clipped(fit).any()
    )
    return Forecast(
        fit,
        request,
        fit.series.labels,
        calendar,
        ticks,
        count,
        source,
        fit.hierarchy,
        fit.whole,
        np.broadcast_to(fit.bounds[:, None], (*ticks.shape, 2)),
        functools.cache(functools.partial(sums.history, fit)),
        source if plain else None,
    )


def lookup_of(fit: Fit, future: Any = None) -> Lookup:
    inputs, data = fit.options.inputs, fit.series if fit.data is None else fit.data
    if future is None and fit.parts:
        return fit.parts[0].features.lookup
    if future is not None and not inputs.regressors:
        raise InputError("--future holds values of regressors, and this fit has none.")
    return inputs.extended(data, future, quiet=True).lookup(
        fit.series.labels, fit.series.calendar, fit.hierarchy
    )


def _separate_blocks(
    fit: Fit, request: Request, wanted: np.ndarray, keep: Summary | None = None
) -> Iterator[Paths]:
    drawn, width = np.isin(fit.status, INFERRED), 1 + len(keep.levels) if keep else request.draws
    for row in np.flatnonzero(wanted & ~drawn):
        yield Paths(np.array([row]), 0, np.full((1, request.horizon, width), fit.constants[row]))
    if keep:
        yield from (
            Paths(rows, 0, found)
            for rows, found in fit.parts[0].sample(request, wanted & drawn, keep)
        )
        return
    clipped = _is_clipped(fit)
    for rows, paths in sample(fit.parts, request, wanted & drawn):
        ends = fit.bounds[rows].T[..., None, None]
        yield Paths(rows, 0, paths.clip(*ends) if clipped[rows].any() else paths)


def _is_clipped(fit: Fit) -> np.ndarray:
    """The series that have a bound which their model does not keep by itself."""
    own = np.where(fit.options.allow_negative is False, -np.inf, fit.floors)
    return (fit.bounds[:, 0] > own) | (fit.bounds[:, 1] < np.inf)


def draws_for(horizon: int, draws: int | None, hierarchy: Hierarchy | None = None) -> int:
    """The number of draws to make. It refuses a forecast that is too large."""
    require_count("horizon", horizon, MAX_HORIZON)
    nodes = hierarchy.shape[0] if hierarchy else 1
    most = MAX_STEP_SIZE // nodes
    count = min(DRAWS, most // 64 * 64 or most) if draws is None else draws
    require_count(f"With a horizon of {horizon:,}, draws", count, MAX_PATH_SIZE // horizon)
    require_count(f"With {nodes:,} nodes, draws", count, most)
    return int(count)
