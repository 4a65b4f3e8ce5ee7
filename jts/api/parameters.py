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
POWERS = {"none": 1.0, "square root": 0.5}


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
    for members, ratios in stream:
        draws = np.sort(ratios * usual[members, None, None], axis=2)
        columns = {"mean": draws.mean(axis=2), "sd": draws.std(axis=2)}
        columns |= zip(quantile_names(levels), np.quantile(draws, levels, axis=2), strict=True)
        columns |= {"relative": ratios.mean(axis=2), "baseline": baselines[members]}
        own = {"regressor": names * len(members)} | {n: c.ravel() for n, c in columns.items()}
        frames.append(pd.DataFrame(own, np.repeat(part.rows[members], len(names))))
    table = pd.concat(frames).dropna(subset="mean")
    powers = part.describe()["transform"].map(POWERS).fillna(0) * (not part.features.space.observed)
    shares = np.zeros(len(table))
    features = part.features
    for name, x in features.lookup.at(part.rows, features.series.rows.ticks[part.rows]).items():
        known = pd.DataFrame(x, part.rows)
        on = known.mean(axis=1).where((known.isin([0, 1]) | known.isna()).all(axis=1))
        own = (table["regressor"] == name).to_numpy()
        shares[own] = on[table.index[own]].to_numpy()
    return _in_words(table, powers[table.index].to_numpy(), shares)


def _in_words(table: pd.DataFrame, powers: np.ndarray, shares: np.ndarray) -> pd.DataFrame:
    """`shares` say how often each flag is on, and are NaN for other regressors.

    `relative` is a slope at the usual level, which has that share of a flag's effect in it.
    """
    slopes, flags = table["relative"].to_numpy().clip(max=50), ~np.isnan(shares)
    bases = 1 + powers * slopes / np.fmax(1 - powers * slopes * shares, 0.01)
    factors = np.where(powers == 0, np.exp(slopes), bases.clip(0) ** (1 / powers.clip(0.5)))
    percent = np.where(flags, 100 * (factors - 1), np.nan)
    elasticity = np.where(~flags & (table["baseline"] > 0), slopes * table["baseline"], np.nan)
    words = [
        f"{abs(share):.3g}% {_more(share)} when it is on"
        if flag
        else f"{abs(ratio):.3g}% {_more(ratio)} for each 1% that it rises"
        if ratio == ratio
        else f"{abs(mean):.3g} {_more(mean)} for each 1 that it rises"
        for flag, share, ratio, mean in zip(flags, percent, elasticity, table["mean"], strict=True)
    ]
    return table.assign(**{"percent": percent, "elasticity": elasticity, "in words": words})


def _more(change: float) -> str:
    return "less" if change < 0 else "more"
