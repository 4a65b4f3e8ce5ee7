"""`report`: one page of HTML that needs no other file, and runs no script."""

import base64
import html
import io
import os
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from matplotlib.figure import Figure

from jts.api.backtest import Backtest
from jts.api.decompose import decompose
from jts.api.forecast import Forecast
from jts.api.status import INFERRED, NOTES, Status
from jts.data import native
from jts.errors import InputError
from jts.io import plots
from jts.io.writing import REPORT_FORMATS, replacing, require_destination
from jts.reporting import counted, printable

# Of each table, and the letters of each cell.
ROWS, LETTERS = 20, 120
# A forecast is named if its mean is more than this many times that of the latest values, or less.
JUMP = 2.0
PAGE = """<!doctype html>
<html lang="en"><head><meta charset="utf-8"><title>{title}</title>
<meta name="viewport" content="width=device-width, initial-scale=1">
<meta http-equiv="Content-Security-Policy"
 content="default-src 'none'; img-src data:; style-src 'unsafe-inline'">
<style>
body {{ font: 15px/1.5 system-ui, sans-serif; color: #222; max-width: 66rem; margin: 2rem auto;
 padding: 0 1rem }}
h2 {{ margin-top: 2.5rem; border-bottom: 2px solid #1f6fb2 }}
img {{ max-width: 100% }} div {{ overflow-x: auto }}
table {{ border-collapse: collapse; margin: 1rem 0; font-variant-numeric: tabular-nums }}
th, td {{ padding: .2rem .7rem; border-bottom: 1px solid #ddd; text-align: left }}
.number {{ text-align: right }}
</style></head><body><h1>{title}</h1>
{body}
</body></html>
"""


def report(
    forecast: Forecast,
    path: str | os.PathLike,
    *,
    totals: Forecast | None = None,
    backtest: Backtest | None = None,
) -> None:
    """Write a page with the totals, fan charts, components, anomalies and series to look at.

    Long tables show their most important rows, so the page stays small.

    Args:
        forecast: From `jts.forecast`, `Forecast.given` or `jts.combine`.
        path: An .html file.
        totals: Its sums or periods to show, from `Forecast.sum` or `Forecast.per`.
        backtest: From `jts.backtest`.
    """
    if not isinstance(forecast, Forecast) or forecast.is_sum:
        raise InputError("report takes a forecast before any totals. Give those as totals=.")
    require_destination(Path(path), REPORT_FORMATS)
    sections = {
        "Totals": _totals(forecast, totals),
        "Forecasts": [_picture(plots.plot(forecast), "Fan charts of the largest series")],
        "Series that need a look": _doubts(forecast, anomalies := _anomalies(forecast)),
        "What drives it": _drivers(forecast),
        "Anomalies": [
            _text("Past values that were far from their one-step forecasts, the latest first."),
            _table(anomalies.drop(columns=["flagged", "set_aside"])),
        ],
        "Backtest": _backtest(backtest),
    }
    first, last = (forecast.calendar.text(t) for t in (forecast.ticks.min(), forecast.ticks.max()))
    lines = [_text(f"{len(forecast.ticks):,} series, from {first} to {last}.")]
    for heading, parts in sections.items():
        lines += [f"<h2>{heading}</h2>", *found] if (found := list(parts)) else []
    title = _escaped(f"Forecast of {forecast.labels.value}")
    with replacing(Path(path)) as draft:
        draft.write_text(PAGE.format(title=title, body="\n".join(lines)), encoding="utf-8")


def _totals(forecast: Forecast, totals: Forecast | None) -> Iterator[str]:
    lasts, known = forecast.ticks[:, 0], np.flatnonzero(forecast.fit.forecastable)
    together = known[(lasts[known] == lasts[known].max()) & (known >= forecast.uppers)]
    total = forecast.sum(*(forecast.labels.names[row] for row in together))
    total = total.with_leaves(total.leaves())
    low, high = np.quantile(draws := total.draws.sum(axis=(1, 2)), [0.1, 0.9])
    yield _text(
        f"The expected total of {len(together):,} series over {counted(forecast.horizon, 'step')}"
        f" is {_number(draws.mean())}. The chance is 80% that it is between"
        f" {_number(low)} and {_number(high)}."
    )
    yield _picture(plots.plot(total), "Fan chart of the total")
    if totals is not None:
        yield _text("q0.1 and q0.9 are the ends of an 80% interval, and q0.5 is the median.")
        yield _table(totals.to_frame())
    if forecast.targets is not None:
        yield _text("It is given these targets. quantile is the share of paths that lay below.")
        yield _table(forecast.targets)


def _anomalies(forecast: Forecast) -> pd.DataFrame:
    found = native.to_pandas(forecast.fit.anomalies())
    return found.sort_values(forecast.labels.time, ascending=False, kind="stable")


def _doubts(forecast: Forecast, anomalies: pd.DataFrame) -> Iterator[str]:
    fit, labels = forecast.fit, forecast.labels
    values, _, lengths = fit.series.rows
    steps = (lengths[:, None] - 1 - np.arange(max(forecast.horizon, 4))).clip(0)
    latest = pd.DataFrame(np.take_along_axis(values, steps, axis=1)).mean(axis=1).to_numpy()
    mean, usual = forecast.mean.mean(axis=1), [Status.OK, Status.CONSTANT, Status.SUMMED]
    why = np.array(["" if own in usual else NOTES[own] for own in fit.status], object)
    # A few units of a slow mover come and go by chance.
    small = forecast.whole & (np.maximum(mean, latest) * steps.shape[1] < 20)
    jumps = ((mean > JUMP * latest) | (latest > JUMP * mean)) & (latest > 0) & ~small
    last = anomalies[anomalies[labels.time] == fit.series.span[1]]
    odd = labels.with_keys(last[list(labels.columns)]).keys if labels.columns else [()] * len(last)
    why[pd.Series(labels.keys).isin(odd) & (why == "")] = "its last value stands out"
    why[jumps & (why == "")] = "its forecast is over twice its latest values, or under half"
    rows = np.flatnonzero(why != "")
    rows = rows[np.argsort(-np.nan_to_num(np.fmax(abs(mean), abs(latest))[rows]), kind="stable")]
    columns = {"latest mean": latest[rows], "forecast mean": mean[rows], "why": why[rows]}
    yield _table(pd.DataFrame({"series": list(map(labels.describe, rows.tolist())), **columns}))


def _drivers(forecast: Forecast) -> Iterator[str]:
    fit = forecast.fit
    leaves = np.isin(fit.status, INFERRED) & (np.arange(len(fit.status)) >= forecast.uppers)
    if len(fit.parts) != 1 or not leaves.any():
        return
    names = [fit.series.names[row] for row in plots.chosen(fit.series, None, 2, leaves)]
    yield _text("The parts of the largest series' forecasts, and then of their histories.")
    yield _picture(plots.plot(decompose(forecast), series=names), "Parts of the forecast")
    yield _picture(plots.plot(decompose(fit), series=names), "Parts of the history")
    if fit.options.inputs.names or fit.options.inputs.holidays:
        found = native.to_pandas(fit.coefficients())
        clearest = np.argsort(-abs(found["mean"] / found["sd"]).to_numpy(), kind="stable")
        yield _text("The effects of regressors and holidays, the clearest first.")
        yield _table(found.iloc[clearest][[*fit.series.labels.columns, "regressor", "in words"]])


def _backtest(backtest: Backtest | None) -> Iterator[str]:
    if backtest is not None:
        yield _text(
            "Forecasts from past origins, against what came. WAPE is the total absolute error over"
            " the total value. A MASE under the naive one beats repeating the last season."
        )
        yield _table(backtest.scores("level").reset_index())
        yield _picture(plots.plot(backtest), "Errors and calibration by step")


def _table(table: Any) -> str:
    frame = native.to_pandas(table)
    if frame.empty:
        return _text("There are none.")
    marks = [' class="number"' * (kind.kind == "f") for kind in frame.dtypes]

    def row(cells: Any, tag: str) -> str:
        own = (f"<{tag}{mark}>{_cell(c)}</{tag}>" for mark, c in zip(marks, cells, strict=True))
        return f"<tr>{''.join(own)}</tr>"

    body = "\n".join(row(cells, "td") for cells in frame[:ROWS].itertuples(False, None))
    more = _text(f"These are {ROWS} of {len(frame):,} rows.") * (len(frame) > ROWS)
    return f"<div><table>{row(frame.columns, 'th')}\n{body}</table></div>{more}"


def _cell(value: Any) -> str:
    if pd.isna(value):
        return ""
    if isinstance(value, pd.Timestamp):
        return str(value).removesuffix(" 00:00:00")
    return _number(value) if isinstance(value, float) else _escaped(str(value))


def _number(value: float) -> str:
    return f"{value:,.0f}" if 100 <= abs(value) < 1e15 else f"{value:.3g}"


def _escaped(text: str) -> str:
    return html.escape(printable(text[:LETTERS] + "…" * (len(text) > LETTERS)))


def _text(text: str) -> str:
    return f"<p>{html.escape(text)}</p>"


def _picture(figure: Figure, meaning: str) -> str:
    plots.save(figure, buffer := io.BytesIO())
    data = base64.b64encode(buffer.getvalue()).decode()
    return f'<p><img alt="{meaning}" src="data:image/png;base64,{data}"></p>'
