"""A fit's draws, laid out for ArviZ."""

from collections.abc import Iterable
from typing import Any

import jax
import numpy as np
import pandas as pd
from jaxtyping import Float

from jts.api.parameters import Drawn
from jts.api.parts import Part
from jts.inference import export
from jts.reporting import log

FEWEST_DRAWS = 8
# Series × draws × steps, beyond which the states and the log likelihood are left out.
MOST_DRAWN = 2**25


def to_arviz(part: Part, everyone: Drawn, sources: np.ndarray, report: pd.DataFrame) -> Any:
    """`sources` are the rows that were fitted on behalf of `everyone`, and `report` is of those."""
    series, (rows, found) = part.features.series, zip(*everyone, strict=True)
    wanted, draws = np.isin(np.arange(len(series.names)), sources), part.posterior.draws
    chains, length = np.shape(draws.sigmas)[-2:] if draws else (1, 1024)
    # Weighted methods give only as many draws as they are worth.
    worth = np.fmin(report["effective_size"].min(), length) if chains == 1 else length
    count, steps = max(int(worth), min(FEWEST_DRAWS, length)), series.lengths[sources].max()

    def by_chain(each: Iterable[np.ndarray]) -> Float[np.ndarray, "chains draws series *rest"]:
        table = np.stack(list(each), axis=1)
        return table[: chains * count].reshape(chains, count, *table.shape[1:])

    def padded(values: np.ndarray) -> np.ndarray:
        more = [(0, 0)] * (values.ndim - 1) + [(0, steps)]
        return np.pad(values, more, constant_values=np.nan)[..., :steps]

    # The bank lists its draws of states by candidate.
    order = np.random.default_rng(0).permutation(length) if part.posterior.found else slice(None)
    posterior = {name: by_chain(own[name].ravel() for own in found) for name in found[0]}
    dims: dict[str, list[str]] = {name: [] for name in [*posterior, "diverging"]}
    coords: dict[str, Any] = {"series": list(map(series.labels.describe, rows))}
    groups = {"sample_stats": {"diverging": _divergent(part, sources, (chains, count, len(rows)))}}
    if part.features.space.columns:
        coords["regressor"], stream = part.effects(chains * length)
        effects = {
            part.rows[member]: own.T[order] * part.posterior.measures.usual[member]
            for members, batch in stream
            for member, own in zip(members, batch, strict=True)
            if wanted[part.rows[member]]
        }
        if coords["regressor"]:
            posterior["coefficients"] = by_chain(effects[row] for row in sources)
            dims["coefficients"] = ["regressor"]
    if complete := len(rows) * chains * length * steps <= MOST_DRAWN:
        parts = part.components(wanted, jax.random.key(0), chains * length)
        states = {own.row: own.parts for own in parts}
        coords["component"], dims["states"] = list(states[sources[0]]), ["component", "step"]
        posterior["states"] = by_chain(
            padded(np.stack(list(states[row].values()), axis=1)[order]) for row in sources
        )
    else:
        log.warning("To have states and log likelihoods too, name a few series in to_arviz.")
    if len(rows) == 1 and len(series.names) == 1:
        del coords["series"]
        posterior, groups = jax.tree.map(lambda leaf: leaf[:, :, 0], (posterior, groups))
    else:
        dims = {name: ["series", *own] for name, own in dims.items()}
    if complete:
        each = dict(part.pointwise(wanted))
        logs = by_chain(padded(each[row]) for row in sources)
        scored = ~np.isnan(logs).all(axis=(0, 1))
        groups["log_likelihood"] = {"values": logs[:, :, scored]}
        groups["observed_data"] = {"values": series.values[sources, :steps][scored]}
        dims["values"] = ["observation"]
    attributes = {name: report[name].tolist() for name in ("method", "status", "log_evidence")}
    return export.to_arviz(posterior, groups, attributes, coords=coords, dims=dims)


def _divergent(part: Part, sources: np.ndarray, shape: tuple[int, ...]) -> np.ndarray:
    draws = part.posterior.draws
    if not draws or np.ndim(draws.divergent) < 2:
        return np.zeros(shape, bool)
    if part.posterior.places:
        return np.broadcast_to(draws.divergent[..., None], shape)
    return np.moveaxis(draws.divergent[pd.Index(part.rows).get_indexer(sources)], 0, -1)
