"""What a posterior says about each series, in plain words."""

from collections.abc import Iterator

import numpy as np

from jts.blocks.base import Block, Sum, children
from jts.blocks.linear import AR1, Intercept, Maybe, Noise, RandomWalk, Zero
from jts.inference.bank import Posterior
from jts.inference.candidates import Space

TRANSFORMS = {"none": "none", "sqrt": "square root", "log": "log"}
# An optional block is named when the data have at least halved the chance that it is absent.
DOUBT_LEFT = 0.5
FEW_CANDIDATES = 5
# What a block means as the slope of a random walk.
SLOPES = {AR1: "damped trend", Intercept: "steady trend", RandomWalk: "changing trend"}


def transforms(space: Space, posterior: Posterior) -> list[str]:
    """The transform that has most of each series' weight."""
    kept = posterior.choice.transforms
    counts = np.stack([np.sum(kept == kind, axis=1) for kind in range(len(space.transforms))])
    return [TRANSFORMS[space.transforms[kind]] for kind in counts.argmax(axis=0)]


def components(space: Space, posterior: Posterior) -> list[str]:
    """The blocks that each series has. Noise goes without saying."""
    found = list(_found(space.bound(posterior.points), posterior.choice.candidates, False))
    shape = (len(posterior.shape),)
    table = np.array([np.broadcast_to(has, shape) for _, has in found]).reshape(-1, *shape).T
    return [
        ", ".join(dict.fromkeys(found[i][0] for i in np.flatnonzero(row))) or "noise"
        for row in table
    ]


def collapsed(space: Space, posterior: Posterior) -> np.ndarray:
    sizes = posterior.effective_size
    return (sizes > 0) & (sizes < FEW_CANDIDATES) & bool(space.priors)


def _found(block: Block, kept: np.ndarray, is_slope: bool) -> Iterator[tuple[str, np.ndarray]]:
    if isinstance(block, Maybe):
        absent = 1 - block.present[kept].mean(axis=1)
        likely = absent <= DOUBT_LEFT * (1 - np.max(block.chance))
        yield from ((label, has & likely) for label, has in _found(block.block, kept, is_slope))
        return
    if not isinstance(block, Sum | Noise | Zero):
        yield SLOPES.get(type(block), block.label) if is_slope else block.label, np.array(True)
    for child in children(block):
        yield from _found(
            child, kept, is_slope if isinstance(block, Sum) else isinstance(block, RandomWalk)
        )
