"""What a posterior says about each series, in plain words."""

from collections.abc import Iterator
from typing import Any

import numpy as np

from jts.api.features import Features
from jts.blocks import binding
from jts.blocks.base import Block, Sum, children
from jts.blocks.linear import AR1, Intercept, Maybe, Noise, RandomWalk, Zero
from jts.blocks.regression import Bend, Profile
from jts.blocks.robust import Shifts, Slots, Spikes, Volatility
from jts.inference import lowering
from jts.inference.decomposition import sharers
from jts.inference.diagnostics import FEW_CANDIDATES
from jts.inference.importance import normalised
from jts.inference.posterior import Posterior

TRANSFORMS = {"none": "none", "sqrt": "square root", "log": "log", "log1p": "log1p"}
# An optional block is named when the data leave this share of the chance that it is absent.
# Pooling alone can halve that chance, for a series that shows no sign of the block.
DOUBT_LEFT = 0.3
# What a block means as the slope of a random walk.
SLOPES = {AR1: "damped trend", Intercept: "steady trend", RandomWalk: "lasting trend"}
# A series rests on its group's season until it has covered it this many times itself.
OWN_CYCLES = 2
# These go without saying.
UNSAID = Sum | Noise | Zero | Shifts | Spikes | Volatility | Profile | Bend


def of(features: Features, posterior: Posterior, drawn: list[dict] | None) -> dict[str, Any]:
    """The transform, components and note of each series. `drawn` are samplers' parameters."""
    space, count = features.space, len(features.rows)
    names = np.array([*(TRANSFORMS[name] for name in space.transforms), "counts"])
    if posterior.found:
        particles, sizes = posterior.found.particles, np.asarray(posterior.found.effective_size)
        values = np.asarray(particles.filtered.parameters)
        weights = normalised(particles.log_weights)
        kinds = lowering.kinds_of(space, values, particles.filtered.measures)
        kinds = np.argmax(
            [np.sum(weights * (kinds == kind), axis=1) for kind in range(len(names))], axis=0
        )
        named = dict(zip(space.names, np.moveaxis(values, 2, 0), strict=True))
        few = (sizes > 0) & (sizes < FEW_CANDIDATES) & (not space.bank_only) & bool(space.priors)
    else:
        named = {
            name: np.stack([own[name].ravel() for own in drawn or ()])
            for name in space.survey.priors
        }
        weights = np.ones((count, 1)) / max(
            (values.shape[1] for values in named.values()), default=1
        )
        kinds, few = np.zeros(count, int), np.zeros(count, bool)
    words = _components(space.model, named, weights, features)
    if space.counts:
        words = np.where(
            kinds == len(names) - 1, _components(space.counts, named, weights, features), words
        )
    for name, table in features.lent.seasons.items():
        young = features.lengths < OWN_CYCLES * features.lent.periods[name]
        words = words + np.where(
            young & (np.ptp(table[:, 2], axis=1) > 0) & name.startswith("group"),
            ", borrowed season",
            "",
        ).astype(object)
    return {
        "transform": names[kinds],
        "components": words,
        "note": np.where(few, "its weight rests on few candidates", ""),
    }


def _components(
    model: Block, values: dict[str, np.ndarray], weights: np.ndarray, features: Features
) -> np.ndarray:
    general, _ = features.lookup.inputs.holiday_columns
    found = list(_found(binding.bind(model, lambda name, *_: values[name]).model, weights, False))
    labels = [
        "holidays" if general and label.startswith(general[0]) else label for label, _ in found
    ]
    table = (
        np.array([np.broadcast_to(has, len(weights)) for _, has in found])
        .reshape(-1, len(weights))
        .T
    )
    return np.array(
        [
            ", ".join(dict.fromkeys(labels[i] for i in np.flatnonzero(row))) or "noise"
            for row in table
        ],
        object,
    )


def _found(block: Block, weights: np.ndarray, is_slope: bool) -> Iterator[tuple[str, np.ndarray]]:
    if isinstance(block, Maybe):
        likely = 1 - np.sum(block.present * weights, axis=1) <= DOUBT_LEFT * (
            1 - np.max(block.chance)
        )
        yield from ((label, has & likely) for label, has in _found(block.block, weights, is_slope))
        return
    if not isinstance(block, UNSAID) and not (isinstance(block, Slots) and not np.any(block.scale)):
        label = SLOPES.get(type(block), block.label) if is_slope else block.label
        yield label + sharers(block), np.array(True)
    for child in children(block):
        yield from _found(
            child, weights, is_slope if isinstance(block, Sum) else isinstance(block, RandomWalk)
        )
