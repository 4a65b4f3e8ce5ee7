"""A fit's parameters and coefficients, as tables and for ArviZ."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import pandas as pd

from jts.api.parts import Part
from jts.api.tables import quantile_names, with_keys
from jts.data.labels import Labels
from jts.errors import InputError
from jts.inference import diagnostics, export

# Each series' row, and the draws of its parameters by chain.
Drawn = list[tuple[int, dict[str, np.ndarray]]]
FEWEST_DRAWS = 8


def table(labels: Labels, everyone: Drawn, levels: Sequence[float]) -> pd.DataFrame:
    rows, owners = [], []
    for owner, values in everyone:
        for name, draws in values.items():
            if np.isnan(draws).all():
                continue
            quantiles = dict(zip(quantile_names(levels), np.quantile(draws, levels), strict=True))
            row = {"parameter": name, "mean": draws.mean(), "sd": draws.std()} | quantiles
            if len(draws) > 1:
                row["r_hat"] = diagnostics.r_hats(draws[..., None])[0]
                row["effective_size"] = diagnostics.effective_sizes(draws[..., None])[0]
            rows.append(row)
            owners.append(owner)
    return with_keys(labels, np.array(owners, int), pd.DataFrame(rows))


def coefficients(part: Part, levels: Sequence[float]) -> pd.DataFrame:
    """A row for each of the part's series and regressors, indexed by the series' row."""
    (names, stream), usual, frames = part.effects(), part.posterior.measures.usual, []
    design = (
        part.posterior.found.particles.filtered.design
        if part.posterior.found
        else part.posterior.measured[1]  # type: ignore[index]
    )
    baselines = np.stack(
        [design.standards[n].usual if n in design.standards else 0 * usual for n in names], axis=1
    )
    for members, shares in stream:
        draws = np.sort(shares * usual[members, None, None], axis=2)
        columns = {"mean": draws.mean(axis=2), "sd": draws.std(axis=2)}
        columns |= zip(quantile_names(levels), np.quantile(draws, levels, axis=2), strict=True)
        columns |= {"relative": shares.mean(axis=2), "baseline": baselines[members]}
        own = {"regressor": names * len(members)} | {n: c.ravel() for n, c in columns.items()}
        frames.append(pd.DataFrame(own, np.repeat(part.rows[members], len(names))))
    return pd.concat(frames).dropna(subset="mean")


def to_arviz(
    labels: Labels, everyone: Drawn, report: pd.DataFrame, divergent: np.ndarray | None
) -> Any:
    """With several series, each variable has a last axis `series`.

    Weighted methods give only as many draws as their effective sample size.
    """
    rows, found = zip(*everyone, strict=True)
    if not found[0]:
        raise InputError("This fit has no parameters left to learn, so none to export.")
    own = report.iloc[list(rows)]
    draws = {name: np.stack([each[name] for each in found], axis=-1) for name in found[0]}
    shape = next(iter(draws.values())).shape
    statistics = {"diverging": np.broadcast_to(False if divergent is None else divergent, shape)}
    if shape[0] == 1 and (worth := own["effective_size"].min()) < shape[1]:
        kept = slice(None), slice(max(int(worth), FEWEST_DRAWS))
        draws, statistics = (
            {name: leaf[kept] for name, leaf in group.items()} for group in (draws, statistics)
        )
    attributes = {name: own[name].tolist() for name in ("method", "status", "log_evidence")}
    if len(labels.keys) == 1:
        draws, statistics = (
            {name: leaf[..., 0] for name, leaf in group.items()} for group in (draws, statistics)
        )
        return export.to_arviz(draws, statistics, attributes)
    return export.to_arviz(draws, statistics, attributes, list(map(labels.describe, rows)))
