"""Draws for ArviZ."""

from typing import Any

import jax
import numpy as np


def to_arviz(
    draws: Any,
    statistics: dict[str, Any],
    attributes: dict[str, Any],
    series: list[str] | None = None,
) -> Any:
    """Each leaf of `draws` and `statistics` has the axes chain and draw, and then any `series`."""
    try:
        import arviz
    except ImportError:
        raise ImportError("This needs ArviZ: install jts with its extra `arviz`.") from None

    posterior = {
        jax.tree_util.keystr(path, simple=True, separator="_") or "theta": np.asarray(leaf)
        for path, leaf in jax.tree.leaves_with_path(draws)
    }
    groups: Any = {"posterior": posterior, "sample_stats": statistics}
    # ArviZ 1.0, which needs Python 3.12, takes the groups as one argument.
    axes: Any = (
        {"coords": {"series": series}, "dims": {n: ["series"] for n in posterior | statistics}}
        if series
        else {}
    )
    old = arviz.__version__ < "1"
    result = arviz.from_dict(**groups, **axes) if old else arviz.from_dict(groups, **axes)
    result["posterior"].attrs.update(attributes)
    return result
