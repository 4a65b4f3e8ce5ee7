"""Fan charts, components, and the scores of a backtest."""

import io
import math
import os
import textwrap
import warnings
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.dates import AutoDateLocator, ConciseDateFormatter
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator

from jts.api.backtest import Backtest
from jts.api.decompose import NOISE, Decomposition
from jts.api.forecast import Forecast
from jts.api.impact import Impact
from jts.api.others import Others
from jts.api.status import INFERRED
from jts.data import layout, native
from jts.data.calendar import Calendar
from jts.data.labels import Key, Labels
from jts.data.parsing.table import Table
from jts.data.timeseries import TimeSeries
from jts.errors import InputError
from jts.io.writing import PLOT_FORMATS, replacing, require_destination
from jts.reporting import printable

MOST_PANELS, MOST_COLUMNS = 12, 3
BANDS = {"95%": (0.025, 0.975), "80%": (0.1, 0.9), "50%": (0.25, 0.75)}
INK, FAN, ACTUAL = "#222222", "#1f6fb2", "#c8501e"


class Chart(Figure):
    """A Matplotlib figure that a notebook shows without pyplot."""

    def _repr_png_(self) -> bytes:
        self.savefig(buffer := io.BytesIO(), format="png")
        return buffer.getvalue()


def plot(
    result: Forecast | Decomposition | Backtest | Impact,
    path: str | os.PathLike | None = None,
    *,
    series: Sequence[str | Key] | None = None,
    history: int | None = None,
    actual: TimeSeries | Any = None,
) -> Figure:
    """Draw a forecast's median and intervals, a decomposition, an impact or a backtest.

    Args:
        result: What to draw.
        path: A PNG, SVG or PDF file to save it to.
        series: The names of those to draw. By default the largest: 12 forecast, and else 3.
        history: How many past steps to show. For a forecast, five horizons and at least 60.
        actual: What came, to draw over a forecast: series, or a table like the history's.
    """
    if path is not None:
        require_destination(Path(path), PLOT_FORMATS)
    match result:
        case Forecast():
            figure = _forecast(result, series, history, actual)
        case Decomposition():
            figure = _components(result, series, history)
        case Backtest():
            figure = _backtest(result)
        case Impact():
            figure = _impact(result, series, history)
        case _:
            raise InputError(
                "plot takes the result of jts.forecast, decompose, backtest or impact."
            )
    if path is not None:
        with replacing(Path(path)) as draft:
            save(figure, draft)
    return figure


def save(figure: Figure, target: Path | io.BytesIO) -> None:
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Glyph .* missing from font")
        figure.savefig(target)


def chosen(
    data: TimeSeries, series: Sequence[str | Key] | None, most: int, among: Any = True
) -> np.ndarray:
    """The positions of these series, or of the largest."""
    if series is not None:
        return np.array(data.labels.find([series] if isinstance(series, str) else series, {}))
    values = data.rows.values
    sizes = np.sum(abs(values), axis=1, where=np.isfinite(values)) * ~np.isinf(values).any(axis=1)
    order = np.argsort(-sizes, kind="stable")
    return np.sort(order[np.broadcast_to(among, len(order))[order]][:most])


def _title(figure: Figure, what: str, data: TimeSeries, shown: int, largest: bool) -> None:
    title = f"{what} of {printable(data.labels.value)}"
    if shown < len(data.names):
        title += f": {'the largest ' * largest}{shown} of {len(data.names):,} series"
    figure.suptitle(title, parse_math=False)


def _name(axes: Axes, labels: Labels, row: int, total: bool) -> None:
    if labels.columns:
        name = printable(" / ".join(filter(None, labels.keys[row])) or "Total" * total)
        short = textwrap.shorten(name, 60, placeholder="…") if " " in name[:58] else name[:60]
        axes.set_title(short, fontsize=10, parse_math=False)


def _times(axes: Axes, calendar: Calendar, ticks: np.ndarray) -> np.ndarray:
    """Make `axes` a panel over time, and give the places of `ticks` on it."""
    axes.spines[["top", "right"]].set_visible(False)
    axes.grid(axis="y", alpha=0.25)
    axes.tick_params(labelsize=8)
    if not calendar.dated:
        axes.xaxis.set_major_locator(MaxNLocator(6, integer=True))
        return ticks
    axes.xaxis.set_major_locator(locator := AutoDateLocator(minticks=3, maxticks=8))
    axes.xaxis.set_major_formatter(ConciseDateFormatter(locator))
    return calendar.wall(ticks).astype("datetime64[us]")


def _components(
    result: Decomposition, series: Sequence[str | Key] | None, history: int | None
) -> Figure:
    data = result.fit.series
    inferred = np.isin(result.fit.status, INFERRED)
    rows = chosen(
        data, series, MOST_COLUMNS, inferred if inferred.any() else result.fit.forecastable
    )
    frames = [native.to_pandas(result.to_frame((0.1, 0.9), [data.names[row]])) for row in rows]
    lines = 1 + max(frame["component"].nunique() for frame in frames)
    figure = Chart(
        figsize=(max(9, 4.2 * len(rows)), 0.8 + 1.4 * lines), dpi=110, layout="constrained"
    )
    grid = figure.subplots(lines, len(rows), sharex="col", squeeze=False)
    for column, row, frame in zip(grid.T, rows, frames, strict=True):
        parts = frame.groupby("component", sort=False)
        shown = min(len(frame) // parts.ngroups, history or len(frame))
        values, ticks = (part[row, : data.lengths[row]][-shown:] for part in data.rows[:2])
        if result.forecast:
            ticks = result.forecast.ticks[row, -shown:]
            values = np.sum([part["mean"].to_numpy()[-shown:] for _, part in parts], axis=0)
        column[0].plot(_times(column[0], data.calendar, ticks), values, color=INK, linewidth=0.8)
        column[0].set_ylabel("mean" if result.forecast else "values", fontsize=9)
        _name(column[0], data.labels, row, bool(result.fit.hierarchy))
        for axes, (name, part) in zip(column[1:], parts, strict=False):
            times, part = _times(axes, data.calendar, ticks), part.tail(shown)
            axes.plot(times, part["mean"], color=FAN, linewidth=0.6 if name == NOISE else 1.2)
            axes.fill_between(times, part["q0.1"], part["q0.9"], color=FAN, alpha=0.25, linewidth=0)
            axes.set_ylabel(textwrap.fill(printable(name), 16), fontsize=9, parse_math=False)
    _title(figure, "Components (80% intervals)", data, len(rows), series is None)
    return figure


def _forecast(
    forecast: Forecast, series: Sequence[str | Key] | None, history: int | None, actual: Any
) -> Figure:
    labels, data = forecast.labels, forecast.fit.series
    if forecast.is_sum:
        blank = layout.blank(np.zeros(len(labels.keys), int))
        data = (forecast.history or (lambda: TimeSeries.of(blank, labels, forecast.calendar)))()
    came = None if actual is None else _actual(forecast, actual)
    rows = chosen(data, series, MOST_PANELS)
    levels = [0.5, *(level for band in BANDS.values() for level in band)]
    columns = 1 if len(rows) <= 2 else 2 if len(rows) <= 4 else 3
    lines = math.ceil(len(rows) / columns)
    figure = Chart(
        figsize=(max(9, 4.2 * columns), 1.2 + 2.4 * lines), dpi=110, layout="constrained"
    )
    for place, (row, table) in enumerate(zip(rows, forecast.summaries(levels, rows), strict=True)):
        axes = figure.add_subplot(lines, columns, place + 1)
        _fan(axes, data, forecast, row, table.T, history or max(5 * forecast.horizon, 60))
        if came is not None:
            times = _times(axes, data.calendar, forecast.ticks[row])
            axes.plot(times, came[row], ".", color=ACTUAL, markersize=4, label="actual")
    _title(figure, "Forecast", data, len(rows), series is None)
    keys = {
        label: handle
        for axes in figure.axes
        for handle, label in zip(*axes.get_legend_handles_labels(), strict=True)
    }
    figure.legend(keys.values(), keys, loc="outside lower center", ncols=7, frameon=False)
    return figure


def _impact(result: Impact, series: Sequence[str | Key] | None, history: int | None) -> Figure:
    forecast, data = result.counterfactual, result.counterfactual.fit.series
    rows = chosen(data, series, MOST_COLUMNS, (result.lengths > 0) & forecast.fit.forecastable)
    levels = [0.5, *(level for band in BANDS.values() for level in band)]
    figure = Chart(figsize=(max(9, 4.2 * len(rows)), 7), dpi=110, layout="constrained")
    panels = figure.subplots(3, len(rows), sharex="col", squeeze=False).T
    tables = (
        forecast.summaries(levels, rows),
        *(result.summaries(levels, total, rows) for total in (False, True)),
    )
    for row, (top, *lower), fan, *effects in zip(rows, panels, *tables, strict=True):
        inside = np.arange(forecast.horizon) < result.lengths[row]
        _fan(
            top,
            data,
            forecast,
            row,
            np.where(inside, fan.T, np.nan),
            history or max(2 * forecast.horizon, 60),
        )
        times = _times(top, data.calendar, forecast.ticks[row])
        top.plot(
            times, result.actual[row], ".-", color=ACTUAL, linewidth=1, markersize=3, label="actual"
        )
        for axes, effect in zip(lower, effects, strict=True):
            mean, _, *ends = effect[inside].T
            own = _times(axes, data.calendar, forecast.ticks[row, inside])
            for low, high in zip(ends[::2], ends[1::2], strict=True):
                axes.fill_between(own, low, high, color=FAN, alpha=0.2, linewidth=0)
            axes.plot(own, mean, ".-", color=FAN, linewidth=1.2, markersize=2)
            axes.axhline(0, color=INK, linewidth=0.8)
    for axes, name in zip(
        panels[0], ("actual and expected", "effect", "total so far"), strict=True
    ):
        axes.set_ylabel(name)
    _title(figure, "Change", data, len(rows), series is None)
    figure.legend(
        *panels[0, 0].get_legend_handles_labels(),
        loc="outside lower center",
        ncols=7,
        frameon=False,
    )
    return figure


def _actual(forecast: Forecast, given: Any) -> np.ndarray:
    """At the forecast's series and times. In a hierarchy, sums are of their leaves."""
    labels = forecast.labels
    if isinstance(given, TimeSeries):
        names = {given.labels.time: labels.time, given.labels.value: labels.value}
        given = native.to_pandas(given.to_frame()).rename(columns=names)
    table = Table.of(given).spelled_as([labels.value])
    frame = table.frame.assign(mean=table.frame[table.named([labels.value])[0]])
    found = Others.of(table.with_frame(frame), labels, forecast.calendar, labels.time)
    values = found.at(np.arange(len(forecast.ticks))[:, None], forecast.ticks)[0]
    return forecast.hierarchy.matrix @ values[forecast.uppers :] if forecast.hierarchy else values


def _fan(
    axes: Axes, data: TimeSeries, forecast: Forecast, row: int, table: np.ndarray, history: int
) -> None:
    """`table` has the mean, the median, and the ends of the bands."""
    values, ticks, lengths = data.rows
    shown = slice(max(lengths[row] - history, 0), lengths[row])
    past, future = (
        _times(axes, data.calendar, t) for t in (ticks[row, shown], forecast.ticks[row])
    )
    known = np.pad(np.isfinite(values[row, shown]), 1)
    alone = known[1:-1] & ~known[:-2] & ~known[2:]
    axes.plot(past, values[row, shown], color=INK, linewidth=1, label="history" * bool(len(past)))
    axes.plot(past[alone], values[row, shown][alone], ".", color=INK, markersize=3)
    if forecast.horizon == 1 and len(past):
        # One step has no width, so the fan opens from the last value.
        future = np.append(past[-1], future)
        table = np.column_stack([np.where(known[-2], values[row, shown][-1], table[:, 0]), table])
    axes.plot(future, table[1], color=FAN, linewidth=1.5, label="median")
    if np.mean(table[1, -forecast.horizon :] == 0) > 0.5 and table[0].any():
        axes.plot(future, table[0], "--", color=FAN, linewidth=1.5, label="mean")
    for depth, (label, band) in enumerate(zip(BANDS, table[2:].reshape(3, 2, -1), strict=True)):
        axes.fill_between(
            future, *band, color=FAN, alpha=0.14 + 0.07 * depth, linewidth=0, label=label
        )
    _name(axes, data.labels, row, bool(forecast.hierarchy))


def _backtest(result: Backtest) -> Figure:
    """By step, error beside the seasonal naive forecast's and coverage; and where values fell."""
    scores = result.scores("step").sort_index()
    figure = Chart(figsize=(12, 3.6), dpi=110, layout="constrained")
    errors, coverage, ranks = figure.subplots(1, 3)
    ranks.hist(
        result.rows["PIT"], np.linspace(0, 1, 11), density=True, color=FAN, alpha=0.6, rwidth=0.92
    )
    ranks.axhline(1, color=INK, linewidth=0.8, linestyle=":")
    ranks.set(title="Calibration: flat is right", xlabel="the value's quantile in its forecast")
    ranks.spines[["top", "right"]].set_visible(False)
    errors.plot(scores["MASE"], ".-", color=FAN, label="jts")
    errors.plot(scores["naive MASE"], ".-", color=INK, label="seasonal naive")
    for name in result.others:
        errors.plot(scores[f"{name} MASE"], ".-", label=printable(name).replace("$", r"\$"))
    errors.set(title="MASE", ylim=(0, None))
    for share, colour in ((80, FAN), (95, INK)):
        coverage.plot(
            100 * scores[f"cover {share}"], ".-", color=colour, label=f"{share}% interval"
        )
        coverage.axhline(share, color=colour, linewidth=0.8, linestyle=":")
    coverage.set(title="Values inside the interval, %", ylim=(0, 102))
    for axes in (errors, coverage):
        axes.set_xlabel("steps ahead")
        axes.xaxis.set_major_locator(MaxNLocator(integer=True))
        axes.spines[["top", "right"]].set_visible(False)
        axes.legend(frameon=False)
    return figure
