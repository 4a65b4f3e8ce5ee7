"""A fit's parameters and coefficients, as tables."""

from collections.abc import Sequence

import numpy as np
import pandas as pd

from jts.api.parts import Part
from jts.api.tables import quantile_names, with_keys
from jts.data.labels import Labels
from jts.inference import diagnostics

# Each series' row, and the draws of its parameters by chain.
Drawn = list[tuple[int, dict[str, np.ndarray]]]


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
