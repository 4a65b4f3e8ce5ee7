"""A table of targets, as sums over the cells of a forecast."""

from collections.abc import Callable
from typing import Any

import numpy as np
import pandas as pd
from scipy import sparse

from jts.api.conditioning import Targets
from jts.data.calendar import Calendar
from jts.data.labels import Labels
from jts.data.spans import EARLIEST, LATEST, SideTable
from jts.data.timeseries import TimeSeries
from jts.errors import InputError
from jts.hierarchy.nodes import Hierarchy
from jts.reporting import listing, log

# With more targets than this share of the paths, their covariance cannot be told from the paths.
MOST_TARGETS = 1 / 8
# A target further out in its forecast than this is named.
UNLIKELY = 0.01
NOTES = ("note", "notes", "comment", "reason", "why", "name", "source", "owner")


def read(
    data: Any,
    labels: Labels,
    calendar: Calendar,
    ticks: np.ndarray,
    hierarchy: Hierarchy | None,
    history: Callable[[], TimeSeries] | None,
) -> tuple[Targets, pd.DataFrame]:
    """Over the leaves' cells, less the actual values in their spans; and as a table to show."""
    table = SideTable.of(data, labels, calendar, "value", "sd", labels.value)
    name = labels.value if labels.value in table and "value" not in table else "value"
    own = [*labels.columns, labels.time, name, "start", "end", "sd"]
    if unknown := [n for n in table.table.frame if n not in own and n.lower() not in (*NOTES, "")]:
        raise InputError(
            f"A table of targets has no use for {listing(unknown)}. Its columns may be"
            f" {listing(own, 12)}, and a note."
        )
    values, spans = table.numbers(name), table.spans()
    sds = np.nan_to_num(table.numbers("sd")) if "sd" in table else 0 * values
    if not len(values) or (bad := ~np.isfinite(values + sds) | (sds < 0)).any():
        where = f": see {table.table.rows(bad)}" if len(values) else ""
        raise InputError(f"A target needs a value, and any sd is zero or more{where}.")
    rows, series = spans.members(labels)
    members = sparse.csr_array((np.ones(len(rows)), (rows, series)), (len(values), len(ticks)))
    if hierarchy:
        # A row that names a node is about that node, and otherwise about the leaves with its keys.
        members = sparse.csr_array(1.0 * (members @ hierarchy.matrix > 0))
    uppers, parts = len(ticks) - members.shape[1], []
    actual, ends = np.zeros(len(values)), np.zeros((2, len(values)), np.int64)
    for row, (first, last) in enumerate(zip(spans.firsts, spans.lasts, strict=True)):
        leaves = members[[row]].indices
        times = calendar.advance(
            ticks[uppers + leaves, :1], np.arange(-1, ticks.shape[1] + 1)[None]
        )
        inside, where = (times >= first) & (times <= last), table.table.rows([row])
        if not inside[:, 1:-1].any() or (last < LATEST and inside[:, -1].any()):
            raise InputError(
                f"The target in {where} does not lie within the forecast, which runs from"
                f" {calendar.text(ticks.min())} to {calendar.text(ticks.max())}, or has no series."
            )
        edges = np.isin([first, last + 1], [*times[0], EARLIEST, LATEST + 1])
        if history is None and labels.time not in table and not edges.all():
            raise InputError(f"The target in {where} cuts a period of {calendar.step} in two.")
        if first > EARLIEST and inside[:, 0].any():
            actual[row] = total_since(history, first)[uppers + leaves].sum()
        cells = np.nonzero(inside[:, 1:-1])
        parts.append(leaves[cells[0]] * ticks.shape[1] + cells[1])
        ends[:, row] = (
            first if actual[row] else times[:, 1:-1][cells].min(),
            times[:, 1:-1][cells].max(),
        )
    owners = np.repeat(np.arange(len(parts)), list(map(len, parts)))
    entries = np.ones(len(owners)), (owners, np.concatenate(parts))
    sums = sparse.csr_array(entries, (len(parts), members.shape[1] * ticks.shape[1]))
    shown = dict(zip(("start", "end"), map(calendar.index, ends), strict=True))
    shown |= {"value": values, "sd": sds, "so far": actual}
    return Targets(sums, values - actual, sds), pd.concat([spans.keys, pd.DataFrame(shown)], axis=1)


def total_since(history: Callable[[], TimeSeries] | None, first: int) -> np.ndarray:
    """Of each series' actual values, from that tick on."""
    if history is None:
        raise InputError("Totals over periods have no past steps. Use the forecast by step.")
    past = history()
    if (begins := past.calendar.advance(past.rows.ticks[:, :1].min(axis=0), np.array(-1))) >= first:
        after = past.calendar.text(begins[0])
        raise InputError(f"That period began before the history, which starts after {after}.")
    return np.nansum(past.values * (past.rows.ticks >= first), axis=1)


def require_possible(targets: Targets, shown: pd.DataFrame, whole: np.ndarray, count: int) -> None:
    """`whole` says which cells are whole numbers."""
    if len(shown) > MOST_TARGETS * count:
        raise InputError(
            f"{len(shown):,} targets need {len(shown) / MOST_TARGETS:,.0f} draws or more, and the"
            f" forecast has {count:,}."
        )
    if (clashing := np.flatnonzero(targets.contradictory)).size:
        raise InputError(
            f"These targets contradict each other: {'; '.join(_named(shown, clashing[:6]))}."
            " Change one, or give it an sd."
        )
    broken = (targets.sums @ ~whole == 0) & (targets.sds == 0) & (targets.values % 1 != 0)
    if broken.any():
        raise InputError(
            f"The values are whole numbers, so their total cannot be exactly"
            f" {_named(shown, np.flatnonzero(broken))[0]}. Round it, or give it an sd."
        )


def judged(targets: Targets, shown: pd.DataFrame, totals: np.ndarray) -> pd.DataFrame:
    """With what the paths' `totals` expected, and the share of them that lay below each target."""
    values, sds = targets.values[:, None], targets.sds[:, None]
    blurred = totals + sds * np.random.default_rng(0).normal(size=totals.shape)
    below = np.mean((blurred < values) + (blurred == values) / 2, axis=1)
    expected = totals.mean(axis=1) + shown["so far"]
    for row in np.flatnonzero(abs(below - 0.5) > 0.5 - UNLIKELY)[:6]:
        log.warning(
            "The target %s is unlikely: %s was expected, and %.1f%% of the paths lay %s it.",
            *_named(shown, [row]),
            f"{expected[row]:,.6g}",
            100 * min(below[row], 1 - below[row]),
            "below" if below[row] < 0.5 else "above",
        )
    return shown.assign(**{"expected": expected, "spread": totals.std(axis=1), "quantile": below})


def _named(shown: pd.DataFrame, rows: Any) -> list[str]:
    def name(row: pd.Series) -> str:
        keys = ", ".join(f"{key}={text}" for key, text in row[:-5].dropna().items()) or "all"
        span = (str(row[end]).removesuffix(" 00:00:00") for end in ("start", "end"))
        return f"{row['value']:,.10g} for {keys} from {' to '.join(span)}"

    return [name(shown.iloc[row]) for row in rows]
