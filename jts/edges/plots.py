"""Fan charts, and the scores of a backtest."""

import io
import math
import os
import textwrap
import warnings
from collections.abc import Sequence
from pathlib import Path

import numpy as np
from matplotlib.axes import Axes
from matplotlib.dates import AutoDateLocator, ConciseDateFormatter
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator

from jts.edges.writing import replacing, require_destination
from jts.reporting import printable
from jts.series import layout
from jts.series.labels import Key
from jts.series.timeseries import TimeSeries
from jts.verbs.backtest import Backtest
from jts.verbs.forecast import Forecast

PLOT_FORMATS = (".png", ".svg", ".pdf")
MOST_PANELS = 12
BANDS = {"95%": (0.025, 0.975), "80%": (0.1, 0.9), "50%": (0.25, 0.75)}
INK, FAN = "#222222", "#1f6fb2"


class Chart(Figure):
    """A Matplotlib figure that a notebook shows without pyplot."""

    def _repr_png_(self) -> bytes:
        self.savefig(buffer := io.BytesIO(), format="png")
        return buffer.getvalue()


def plot(
    forecast: Forecast,
    path: str | os.PathLike | None = None,
    *,
    series: Sequence[str | Key] | None = None,
    history: int | None = None,
) -> Figure:
    """Draw each series' history, median forecast, and 50%, 80% and 95% intervals.

    Args:
        forecast: What to draw.
        path: A PNG, SVG or PDF file to save it to.
        series: The names of those to draw. By default, the 12 with the largest values.
        history: How many past steps to show. By default five horizons, and at least 60.
    """
    labels, data = forecast.labels, forecast.fit.series
    if forecast.is_sum:
        data = TimeSeries.of(
            layout.blank(np.zeros(len(labels.keys), int)), labels, forecast.calendar
        )
    if series is not None:
        rows = np.array(labels.find([series] if isinstance(series, str) else series, {}))
    else:
        values = data.rows.values
        sizes = np.sum(abs(values), axis=1, where=np.isfinite(values)) * ~np.isinf(values).any(
            axis=1
        )
        rows = np.sort(np.argsort(-sizes, kind="stable")[:MOST_PANELS])
    levels = [0.5, *(level for band in BANDS.values() for level in band)]
    columns = 1 if len(rows) <= 2 else 2 if len(rows) <= 4 else 3
    lines = math.ceil(len(rows) / columns)
    figure = Chart(
        figsize=(max(9, 4.2 * columns), 1.2 + 2.4 * lines), dpi=110, layout="constrained"
    )
    for place, (row, table) in enumerate(zip(rows, forecast.summaries(levels, rows), strict=True)):
        axes = figure.add_subplot(lines, columns, place + 1)
        _fan(axes, data, forecast, row, table[:, 1:].T, history or max(5 * forecast.horizon, 60))
    title = f"Forecast of {printable(data.labels.value)}"
    if len(rows) < len(data.names):
        title += f": {'the largest ' * (series is None)}{len(rows)} of {len(data.names):,} series"
    figure.suptitle(title, parse_math=False)
    figure.legend(
        *figure.axes[0].get_legend_handles_labels(),
        loc="outside lower center",
        ncols=5,
        frameon=False,
    )
    if path is not None:
        require_destination(Path(path), PLOT_FORMATS)
        with replacing(Path(path)) as draft, warnings.catch_warnings():
            warnings.filterwarnings("ignore", "Glyph .* missing from font")
            figure.savefig(draft)
    return figure


def _fan(
    axes: Axes, data: TimeSeries, forecast: Forecast, row: int, quantiles: np.ndarray, history: int
) -> None:
    values, ticks, lengths = data.rows
    shown = slice(max(lengths[row] - history, 0), lengths[row])
    past, future = (data.calendar.wall(part) for part in (ticks[row, shown], forecast.ticks[row]))
    if data.calendar.dated:
        past, future = past.astype("datetime64[us]"), future.astype("datetime64[us]")
        axes.xaxis.set_major_locator(locator := AutoDateLocator(minticks=3, maxticks=8))
        axes.xaxis.set_major_formatter(ConciseDateFormatter(locator))
    else:
        axes.xaxis.set_major_locator(MaxNLocator(6, integer=True))
    known = np.pad(np.isfinite(values[row, shown]), 1)
    alone = known[1:-1] & ~known[:-2] & ~known[2:]
    axes.plot(past, values[row, shown], color=INK, linewidth=1, label="history" * bool(len(past)))
    axes.plot(past[alone], values[row, shown][alone], ".", color=INK, markersize=3)
    if forecast.horizon == 1 and len(past):
        # One step has no width, so the fan opens from the last value.
        future = np.append(past[-1], future)
        quantiles = np.column_stack(
            [np.where(known[-2], values[row, shown][-1], quantiles[:, 0]), quantiles]
        )
    axes.plot(future, quantiles[0], color=FAN, linewidth=1.5, label="median")
    for depth, (label, band) in enumerate(zip(BANDS, quantiles[1:].reshape(3, 2, -1), strict=True)):
        axes.fill_between(
            future, *band, color=FAN, alpha=0.14 + 0.07 * depth, linewidth=0, label=label
        )
    if data.labels.columns:
        name = printable(
            " / ".join(filter(None, data.labels.keys[row])) or "Total" * bool(forecast.hierarchy)
        )
        axes.set_title(
            textwrap.shorten(name, 60, placeholder="…") if " " in name[:58] else name[:60],
            fontsize=10,
            parse_math=False,
        )
    axes.spines[["top", "right"]].set_visible(False)
    axes.grid(axis="y", alpha=0.25)
    axes.tick_params(labelsize=8)


def plot_backtest(result: Backtest) -> Figure:
    """Error beside the seasonal naive forecast's, and coverage, by step."""
    scores = result.scores("step").sort_index()
    figure = Chart(figsize=(9, 3.6), dpi=110, layout="constrained")
    errors, coverage = figure.subplots(1, 2)
    errors.plot(scores["MASE"], ".-", color=FAN, label="jts")
    errors.plot(scores["naive MASE"], ".-", color=INK, label="seasonal naive")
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
