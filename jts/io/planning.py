"""From a fit to the forecast and the totals that a command or a config asks for."""

from pathlib import Path
from typing import Any

import jax

import jts
from jts.api.others import Others
from jts.errors import InputError, require_count
from jts.io import reading
from jts.io.options import Plan
from jts.reporting import log


def check(plan: Plan) -> None:
    """Refuse what could not be done, before any work is done for it."""
    if plan.per is None and (plan.ending or plan.actuals):
        raise InputError("--ending and --actuals go with --per.")
    if plan.weight is not None and (plan.combine is None or not 0 <= plan.weight <= 1):
        raise InputError("--weight is from 0 to 1, and goes with --combine.")
    for path in plan.inputs:
        path.stat()


def planned(
    fit: jts.Fit, horizon: int, seed: int, draws: int | None, future: Any, plan: Plan
) -> tuple[jts.Forecast, jts.Forecast]:
    """The forecast of each series and step, and then the totals of it."""
    result = jts.forecast(fit, horizon, key(seed), draws, future=future)
    if plan.combine:
        with reading.naming(plan.combine):
            weight = 0.5 if plan.weight is None else plan.weight
            result = jts.combine(result, reading.table(plan.combine), weight)
    if plan.given:
        with reading.naming(plan.given):
            result = result.given(reading.table(plan.given, known=["value"]))
        assert result.targets is not None
        shares = ", ".join(f"{share:.0%}" for share in result.targets["quantile"][:8])
        log.info("The share of the paths that lay below each target: %s.", shares)
    totals = result
    if plan.by is not None:
        totals = totals.sum(by=() if plan.by == "none" else plan.by)
    if plan.per is not None:
        totals = totals.per(plan.per, ending=plan.ending, actuals=plan.actuals)
    return result, totals


def plot(result: jts.Forecast, path: Path, plan: Plan) -> None:
    if plan.overlay is None:
        jts.plot(result, path)
        return
    with reading.naming(plan.overlay):
        jts.plot(result, path, actual=reading.table(plan.overlay))


def rivals(paths: Any, series: jts.TimeSeries) -> dict[str, Any]:
    """Other forecasts for a backtest, each named as its file is."""
    tables = {}
    for path in paths or ():
        with reading.naming(path):
            if path.stem in tables:
                raise InputError("Another file of forecasts has that name. Rename one.")
            tables[path.stem] = table = reading.table(path)
            Others.of(table, series.labels, series.calendar, "origin", series.labels.time)
    return tables


def key(seed: int) -> jax.Array:
    require_count("seed", seed, most=2**31 - 1, least=0)
    return jax.random.key(seed)
