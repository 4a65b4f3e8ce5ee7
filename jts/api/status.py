"""How each series fares in a fit."""

import enum

import numpy as np

from jts.blocks.observations import Observation
from jts.data.labels import Labels
from jts.errors import InputError
from jts.inference.measures import SHORT, support
from jts.inference.space import Space
from jts.reporting import listing, log

# Beyond this, squares leave the range of floating point.
LARGEST = 1e150


class Status(enum.StrEnum):
    """How a series fared."""

    OK = "ok"
    SHORT = "short"
    CONSTANT = "constant"
    ENDED = "ended"
    SUMMED = "summed"
    EMPTY = "no values"
    INFINITE = "infinite value"
    UNSUITED = "unsuited"
    FAILED = "failed"
    UNCONVERGED = "unconverged"


INFERRED = [Status.OK, Status.SHORT, Status.UNCONVERGED]
FORECASTABLE = [*INFERRED, Status.CONSTANT, Status.ENDED, Status.SUMMED]
NOTES = {
    Status.SHORT: f"{SHORT} values or fewer, so the size of its steps is borrowed",
    Status.CONSTANT: "every value is the same, and so is the forecast",
    Status.ENDED: "it has ended, so its forecast is zero",
    Status.SUMMED: "it has no forecast of its own, only the sum of its leaves'",
    Status.EMPTY: "not forecast, as there are no values",
    Status.INFINITE: "not forecast, as a value is infinite or beyond 1e150",
    Status.UNSUITED: "not forecast, as the model cannot give such values"
    " (transforms need them above zero, and counts are whole)",
    Status.UNCONVERGED: "inference did not converge, so its results may be wrong. See"
    " Fit.diagnostics, and try longer chains, another method or a simpler model",
    Status.FAILED: "not forecast, as the model gives these values no probability"
    " (rounding does, under a level's prior that is far too wide: leave it out)",
}


def assess(values: np.ndarray, space: Space | None = None) -> np.ndarray:
    """The status of each row, as far as it shows before inference."""
    lowest, highest = np.fmin.reduce(values, axis=1), np.fmax.reduce(values, axis=1)
    counts = np.count_nonzero(~np.isnan(values), axis=1)
    status = np.full(len(values), Status.OK, object)
    if space and space.scale_free:
        status[counts <= SHORT] = Status.SHORT
        still = (lowest == highest) & (space.open_level | (lowest == 0))
        status[still & (counts > SHORT)] = Status.CONSTANT
    if space and isinstance(space.model, Observation):
        counted = np.where(support(space, values).one_sided[:, None], np.maximum(values, 0), values)
        status[~(space.model.allows(counted) | np.isnan(values)).all(axis=1)] = Status.UNSUITED
    if space and "log1p" in space.transforms:
        status[lowest < 0] = Status.UNSUITED
    elif space and "none" not in space.transforms:
        # Zeros need a shift, which would change the meaning of numbers in the model.
        has_zero = (highest if space.scale_free else lowest) == 0
        status[(lowest < 0) | (has_zero & (status != Status.CONSTANT))] = Status.UNSUITED
    status[(lowest <= -LARGEST) | (highest >= LARGEST)] = Status.INFINITE
    status[counts == 0] = Status.EMPTY
    return status


def report(labels: Labels, status: np.ndarray, sums_expected: bool = False) -> None:
    reports = [
        f"{listing(map(labels.describe, rows.tolist()), separator='; ')}: {note}."
        for kind, note in NOTES.items()
        if kind not in (Status.CONSTANT, Status.ENDED, *[Status.SUMMED] * sums_expected)
        and len(rows := np.flatnonzero(status == kind))
    ]
    if not np.isin(status, FORECASTABLE).any():
        raise InputError(" ".join(["No series can be forecast.", *reports]))
    for text in reports:
        log.warning("%s", text)
