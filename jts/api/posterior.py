"""A fit's parameters, as a table and for ArviZ."""

from collections.abc import Sequence
from typing import Any

import jax
import numpy as np
import pandas as pd

from jts.api.engines.base import Drawn
from jts.api.tables import quantile_names, with_keys
from jts.data.labels import Labels
from jts.errors import InputError
from jts.inference import diagnostics, export
from jts.inference.space import OVERALL_SCALE


def values(drawn: Drawn) -> dict[str, np.ndarray]:
    """Each parameter's draws, by chain, in the units of the data under their transform."""
    scores, sigmas = drawn.thinned(drawn.sigmas.size)
    sigmas = sigmas * drawn.scaling.unit
    found = dict(jax.device_get(drawn.density.bound_draws(scores, sigmas, drawn.data).values))
    space = drawn.density.space
    if space.scale_free or OVERALL_SCALE in space.priors:
        found[OVERALL_SCALE] = sigmas
    names = dict.fromkeys([*space.priors, *found])
    return {name: found[name].reshape(drawn.sigmas.shape) for name in names}


def table(labels: Labels, everyone: list[Drawn], levels: Sequence[float]) -> pd.DataFrame:
    rows, owners = [], []
    for drawn in everyone:
        for name, draws in values(drawn).items():
            quantiles = dict(zip(quantile_names(levels), np.quantile(draws, levels), strict=True))
            row = {"parameter": name, "mean": draws.mean(), "sd": draws.std()} | quantiles
            if len(draws) > 1:
                row["r_hat"] = diagnostics.r_hats(draws[..., None])[0]
                row["effective_size"] = diagnostics.effective_sizes(draws[..., None])[0]
            rows.append(row)
            owners.append(drawn.row)
    return with_keys(labels, np.array(owners, int), pd.DataFrame(rows))


def to_arviz(labels: Labels, everyone: list[Drawn], report: pd.DataFrame) -> Any:
    """With several series, each variable has a last axis `series`."""
    found = [values(drawn) for drawn in everyone]
    if not found or not found[0]:
        raise InputError("This fit has no parameters left to learn, so none to export.")
    draws = {name: np.stack([each[name] for each in found], axis=-1) for name in found[0]}
    divergent = np.stack([np.broadcast_to(d.divergent, d.sigmas.shape) for d in everyone], axis=-1)
    own = report.iloc[[drawn.row for drawn in everyone]]
    attributes = {name: own[name].tolist() for name in ("method", "status", "log_evidence")}
    if len(labels.keys) == 1:
        draws = {name: leaf[..., 0] for name, leaf in draws.items()}
        return export.to_arviz(draws, {"diverging": divergent[..., 0]}, attributes)
    names = [labels.describe(drawn.row) for drawn in everyone]
    return export.to_arviz(draws, {"diverging": divergent}, attributes, names)
