"""Draws for ArviZ."""

from typing import Any

import jax
import numpy as np


def to_arviz(draws: Any, groups: dict[str, Any], attributes: dict[str, Any], **axes: Any) -> Any:
    """`draws` is the posterior, and `groups` the others. `axes` are ArviZ's `coords` and `dims`."""
    try:
        import arviz
    except ImportError:
        raise ImportError("This needs ArviZ: install jts with its extra `arviz`.") from None

    posterior = {
        jax.tree_util.keystr(path, simple=True, separator="_") or "theta": np.asarray(leaf)
        for path, leaf in jax.tree.leaves_with_path(draws)
    }
    result = arviz.from_dict({"posterior": posterior, **groups}, **axes)
    result["posterior"].attrs.update(attributes)
    return result
