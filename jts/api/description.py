"""What a posterior says about each series, in plain words."""

from collections.abc import Iterator

import numpy as np
from jaxtyping import Int

from jts.blocks.base import Block, Sum, children
from jts.blocks.linear import AR1, Intercept, Maybe, Noise, RandomWalk, Zero
from jts.reporting import listing

TRANSFORMS = {"none": "none", "sqrt": "square root", "log": "log", "log1p": "log1p"}
# An optional block is named when the data have at least halved the chance that it is absent.
DOUBT_LEFT = 0.5
# What a block means as the slope of a random walk.
SLOPES = {AR1: "damped trend", Intercept: "steady trend", RandomWalk: "lasting trend"}


def components(bound: Block, kept: Int[np.ndarray, "n kept"]) -> list[str]:
    """The blocks that each series has, given which of the values in `bound` it keeps.

    Noise goes without saying.
    """
    found = list(_found(bound, kept, False))
    table = np.array([np.broadcast_to(has, len(kept)) for _, has in found]).reshape(-1, len(kept)).T
    return [
        ", ".join(dict.fromkeys(found[i][0] for i in np.flatnonzero(row))) or "noise"
        for row in table
    ]


def sharers(block: Block) -> str:
    return "" if block.by is None else f" by {listing(block.by)}" if block.by else " of all"


def _found(block: Block, kept: np.ndarray, is_slope: bool) -> Iterator[tuple[str, np.ndarray]]:
    if isinstance(block, Maybe):
        absent = 1 - np.asarray(block.present)[kept].mean(axis=1)
        likely = absent <= DOUBT_LEFT * (1 - np.max(block.chance))
        yield from ((label, has & likely) for label, has in _found(block.block, kept, is_slope))
        return
    if not isinstance(block, Sum | Noise | Zero):
        label = SLOPES.get(type(block), block.label) if is_slope else block.label
        yield label + sharers(block), np.array(True)
    for child in children(block):
        yield from _found(
            child, kept, is_slope if isinstance(block, Sum) else isinstance(block, RandomWalk)
        )
