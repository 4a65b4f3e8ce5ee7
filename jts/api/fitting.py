"""Fit one model to the series of a table: anew, or from an earlier fit with the least work."""

import dataclasses
import functools
import math
from typing import Any, NamedTuple

import jax
import numpy as np
import pandas as pd
from jaxtyping import Float

from jts.api import lending
from jts.api.features import Features, hashes
from jts.api.inputs import Lookup
from jts.api.options import Setup
from jts.api.parts import Part
from jts.api.status import INFERRED, LARGEST, Status, assess
from jts.data.timeseries import TimeSeries
from jts.errors import InputError
from jts.inference import bank, filtering, measures, methods, posterior
from jts.inference.lowering import Problem
from jts.inference.settings import Bank
from jts.inference.shared.groups import Groups
from jts.inference.tables import gathered
from jts.kernels import devices
from jts.kernels.batching import take
from jts.kernels.precision import eagerly

# A series is weighed anew once its effective sample size falls below this share of the first.
WORN = 0.3
# If more than this share of a table that pools must be, all of it is.
MOST_STALE = 0.5


class Outcome(NamedTuple):
    status: np.ndarray
    floors: np.ndarray  # zero where forecasts are kept from going negative, else −inf
    constants: np.ndarray  # the forecast of each series that needs no model; NaN for the others
    whole: np.ndarray  # whether each series' draws are whole numbers
    parts: tuple[Part, ...]  # one, unless this is an average of models

    def predictions(self, steps: int) -> Float[np.ndarray, "series steps"]:
        """One step ahead, for each series that was fitted or is constant."""
        constants = np.where(self.status == Status.ENDED, np.nan, self.constants)
        values = np.repeat(constants[:, None], steps, axis=1)
        for part in self.parts:
            values[part.rows] = 0
        for part in self.parts:
            values[part.rows] += part.shares[:, None] * part.past(steps).expected
        values[self.status == Status.FAILED] = np.nan
        return np.maximum(values, self.floors[:, None])


def fitted(
    setup: Setup, series: TimeSeries, pools: Any, lookup: Lookup, earlier: Part | None = None
) -> Outcome:
    """Fit each series with a prior learned from its pool. A negative pool is left out.

    What an `earlier` fit knows is used where it still holds.
    """
    pools, space = np.broadcast_to(pools, len(series.names)), setup.space
    series = lookup.usable(series, pools >= 0)
    status = assess(series.rows.values, space)
    if not (wanted := np.isin(status, INFERRED) & (pools >= 0)).any():
        return outcome(setup, series, status, ())
    with eagerly():
        methods.require_suited(space, setup.method, series.values.shape[1])
        features = features_of(setup, series, wanted, pools, lookup)
        same = earlier and (repr(earlier.model), earlier.posterior.method) == (
            repr(setup.model),
            setup.method,
        )
        part = (
            _updated(setup, features, earlier)
            if earlier and same and earlier.posterior.found
            else None
        )
        return outcome(setup, series, status, (part or _fresh(setup, features),))


def outcome(
    setup: Setup, series: TimeSeries, status: np.ndarray, parts: tuple[Part, ...]
) -> Outcome:
    for part in parts:
        status[part.rows[~part.report["sound"]]] = Status.UNCONVERGED
    for part in parts:
        status[part.rows[part.report["failed"]]] = Status.FAILED
    values, space = series.rows.values, setup.space
    with np.errstate(invalid="ignore"):
        support, lowest = measures.support(space, values), np.fmin.reduce(values, axis=1)
    floored = support.one_sided & (
        space.censored or space.observed or setup.allow_negative is False
    )
    whole = floored & support.whole & (space.censored or space.observed)
    constants = np.where(status == Status.CONSTANT, lowest, np.nan)
    return Outcome(
        status, np.where(floored & ~np.isnan(lowest), 0.0, -np.inf), constants, whole, parts
    )


def features_of(
    setup: Setup, series: TimeSeries, wanted: np.ndarray, pools: np.ndarray, lookup: Lookup
) -> Features:
    """In the order of their keys' hashes, with the pools in turn so that each is in the pilot."""
    names = hashes(series.labels)
    rows = np.flatnonzero(wanted)[np.argsort(names[wanted])]
    rows = rows[
        np.argsort(pd.Series(rows).groupby(pools[rows]).cumcount().to_numpy(), kind="stable")
    ]
    return Features(setup.space, series, rows, names[rows], pools[rows], None, lookup, setup.hosts)


def require_digits(series: TimeSeries) -> None:
    """In single precision, a forecast would otherwise be rounded to a point."""
    if devices.is_double():
        return
    values = np.where(abs(series.values) < LARGEST, series.values, np.nan)
    lowest, highest = np.fmin.reduce(values, axis=1), np.fmax.reduce(values, axis=1)
    sizes = np.maximum(-lowest, highest)
    unfit = (lowest < highest) & ((highest - lowest < 1e-4 * sizes) | (sizes < 1e-15))
    if len(rows := np.flatnonzero(unfit | (sizes > 1e15))):
        raise InputError(
            f"{series.labels.describe(rows[0])} needs float64: its values are too close together,"
            " too large or too small for float32."
        )


def _pools(setup: Setup) -> bool:
    return isinstance(setup.method, Bank) and math.isfinite(setup.method.pooling)


def with_lent(setup: Setup, features: Features) -> Features:
    own = features.series.take(features.rows)
    lent = lending.lent(features.space, own, _pools(setup), features.lookup.inputs.holidays)
    return dataclasses.replace(features, lent=lent)


def _fresh(setup: Setup, features: Features) -> Part:
    features, groups = with_lent(setup, features), None
    if features.space.shared:
        groups = Groups(features.series.labels.take(features.rows).texts())
    found = posterior.fit(setup.key, features.space, setup.method, features.history(), groups)
    return Part.of(setup.model, features, found)


def _updated(setup: Setup, features: Features, old: Part) -> Part | None:
    """Filter the new steps, and weigh anew the series that need it. None if too many do."""
    sources = pd.Index(old.features.hashes).get_indexer(features.hashes)
    space, starts = features.space, old.features.lengths[sources]
    features = dataclasses.replace(features, lent=take(old.features.lent, sources))
    stale = _changed(features, old.features, sources)
    stale[~stale] = _outgrown(features.take(np.flatnonzero(~stale)), old, sources[~stale])
    if stale.mean() > MOST_STALE if _pools(setup) else stale.all():
        return None
    before = old.posterior.take(sources)
    assert before.found
    pieces = [(np.arange(len(sources)), before.found)]
    if len(grown := np.flatnonzero(~stale & (features.lengths > starts))):
        table = features.history(starts=np.where(stale, features.lengths, starts))
        pieces.append((grown, after := posterior.continued(space, before, table, grown)))
        stale[grown] = (after.effective_size < WORN * old.weighed[sources[grown]]) | ~np.isfinite(
            after.log_evidence
        )
    if stale.any():
        lent = gathered(
            [
                (np.arange(len(stale)), features.lent),
                (np.flatnonzero(stale), take(with_lent(setup, features).lent, stale)),
            ],
            len(stale),
        )
        features = dataclasses.replace(features, lent=lent)
        table = features.take(np.flatnonzero(stale)).history()
        measured = table.measured(functools.partial(filtering.measured, space))
        problem = Problem.of(space, setup.method, measured[0])
        pieces.append(
            (
                np.flatnonzero(stale),
                bank.fit(setup.key, problem, table, measured, before.found),
            )
        )
    own = [(rows, found._replace(population=None)) for rows, found in pieces]
    found = gathered(own, len(stale))._replace(population=before.found.population)
    weighed = np.where(stale, found.effective_size, old.weighed[sources])
    return dataclasses.replace(
        Part.of(setup.model, features, posterior.of_particles(space, setup.method, found)),
        weighed=weighed,
    )


def _changed(new: Features, old: Features, sources: np.ndarray) -> np.ndarray:
    """The series that are new, or that differ from the old ones by more than later steps."""
    now, before, lengths = new.series.rows.take(new.rows), old.series.rows, old.lengths[sources]
    rows, width = old.rows[sources], min(now.values.shape[1], before.values.shape[1])
    same = (sources >= 0) & (now.ticks[:, 0] == before.ticks[rows, 0]) & (now.lengths >= lengths)
    same &= new.pools == old.pools[sources]
    for part in np.array_split(np.arange(len(rows)), max(len(rows) * width // 2**20, 1)):
        ticks, values = now.ticks[part, :width], before.values[rows[part], :width]
        regressors = (
            each.lookup.at(own[part], ticks).values()
            for each, own in ((new, new.rows), (old, rows))
        )
        differs = np.isnan(values) != np.isnan(now.values[part, :width])
        sides = (
            0 if each.sides is None else each.sides[own[part], :width]
            for each, own in ((new, new.rows), (old, rows))
        )
        differs |= next(sides) != next(sides)
        for first, second in zip(
            [now.values[part, :width], *next(regressors)], [values, *next(regressors)], strict=True
        ):
            differs |= (first != second) & ~np.isnan(values)
        same[part] &= ~(differs & (np.arange(width) < lengths[part, None])).any(axis=1)
    return ~same


def _outgrown(features: Features, old: Part, sources: np.ndarray) -> np.ndarray:
    """The series that would now be measured otherwise, so that their states mean something else."""
    assert old.posterior.found
    if not len(sources):
        return np.zeros(0, bool)
    filtered, values = (
        old.posterior.found.particles.filtered,
        features.series.rows.values[features.rows],
    )
    before, design = take((filtered.measures, filtered.design), sources)
    counts = np.count_nonzero(~np.isnan(values), axis=1)
    had = np.count_nonzero(
        ~np.isnan(old.features.series.rows.values[old.features.rows[sources]]), axis=1
    )
    found = measures.rung(counts) != measures.rung(had)
    found |= np.any(np.not_equal(measures.support(features.space, values), before.support), axis=0)
    if len(
        open_ended := np.flatnonzero(~found & (counts > had) & ~(before.settled & design.settled))
    ):
        table = features.take(open_ended).history()
        now = table.measured(functools.partial(filtering.measured, features.space))
        sizes = [
            (m.origin, m.units, [s[:2] for s in d.standards.values()])
            for m, d in (now, take((before, design), open_ended))
        ]
        for first, second in zip(*map(jax.tree.leaves, sizes), strict=True):
            found[open_ended] |= ~np.isclose(first, second, rtol=1e-9, atol=0).reshape(
                len(first), -1
            ).all(axis=1)
    return found
