"""The engine of linear-Gaussian models that are the same at every step: one bank for all series."""

import dataclasses
import functools
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
import pandas as pd
from jaxtyping import PRNGKeyArray
from scipy.special import ndtri

from jts.api import description
from jts.api.engines.base import Batch, Components, Drawn, Engine, Request, Sentence
from jts.api.engines.placement import Placement
from jts.blocks.effects import Effect
from jts.inference.bank import coefficients, filtering, paths, weighing
from jts.inference.bank.coefficients import Beliefs
from jts.inference.bank.weighing import Posterior
from jts.inference.candidates import OVERALL_SCALE, Candidates, Space
from jts.inference.density import Data
from jts.inference.scaling import Scaling
from jts.inference.settings import Bank
from jts.kernels.batching import take

FEW_CANDIDATES = 5
# Each kept candidate stands for this many draws, which differ in their overall scale.
SCALES_EACH = 8
COEFFICIENT_DRAWS = 64
SHIFTS = "level shifts"


class Changed(NamedTuple):
    """The entries of a panel that are not the data's own."""

    series: np.ndarray
    steps: np.ndarray
    values: np.ndarray
    plain: np.ndarray  # as in `Screened`

    @property
    def outliers(self) -> tuple[np.ndarray, np.ndarray]:
        odd = self.values != self.plain
        return self.series[odd], self.steps[odd]


@dataclasses.dataclass(frozen=True, eq=False)
class Banked(Engine):
    sentence: Sentence
    placement: Placement  # screened for outliers and level shifts
    scale_range: tuple[float, float]  # of an overall scale that is not integrated out
    settings: Bank
    weighted: Posterior
    changed: Changed
    effects: tuple[Effect, ...] = ()

    @functools.cached_property
    def space(self) -> Space:
        return self.sentence.density.space.scaled(*self.scale_range)

    @functools.cached_property
    def candidates(self) -> Candidates:
        return self.space.candidates(self.weighted.points)

    @functools.cached_property
    def posterior(self) -> Posterior:
        """With candidates of equal weight."""
        return weighing.evened(self.weighted)

    @property
    def rows(self) -> np.ndarray:
        return self.placement.rows

    @functools.cached_property
    def report(self) -> pd.DataFrame:
        sizes = self.weighted.effective_size
        columns = {
            "method": "bank",
            "log_evidence": self.weighted.log_evidence,
            "log_evidence_error": np.where(sizes > 0, sizes, np.nan) ** -0.5
            * bool(self.space.priors),
            "effective_size": sizes,
            "failed": sizes == 0,
            # A bank that tempers its weights does not claim to give the posterior.
            "sound": ~self._collapsed | np.isfinite(self.settings.trust),
        }
        return pd.DataFrame(columns, self.rows)

    @functools.cached_property
    def loadings(self) -> np.ndarray:
        return self.placement.loadings(self.weighted.states.innovations)

    def describe(self) -> pd.DataFrame:
        kept = self.posterior.choice.candidates
        counts = np.bincount(self.changed.outliers[0], None, len(self.rows))
        notes = zip(self._collapsed, counts, strict=True)
        columns = {
            "transform": [description.TRANSFORMS[self.space.transforms[k]] for k in self._kinds],
            "components": description.components(self.space.bound(self.posterior.points), kept),
            "note": [
                "; ".join(
                    ["its weight rests on few candidates"] * int(few)
                    + [f"outliers set aside: {count}"] * int(count > 0)
                )
                for few, count in notes
            ],
        }
        words = pd.DataFrame(columns, self.rows)
        words.loc[self._shifts.any(axis=1), "components"] += f", {SHIFTS}"
        return words

    @property
    def parameter_sets(self) -> int:
        return 32

    def components(self, wanted: np.ndarray, key: PRNGKeyArray, count: int) -> Iterator[Components]:
        for found in super().components(wanted, key, count):
            shifts = self._shifts[self.rows == found.row]
            yield found._replace(parts=found.parts | ({SHIFTS: shifts} if shifts.any() else {}))

    def predict(self, values: np.ndarray) -> None:
        self.placement.put(values, self._past[0] + self._shifts)

    def surprise(self, values: np.ndarray, scores: np.ndarray) -> None:
        self.placement.put(scores, self._past[1])

    def set_aside(self, mask: np.ndarray) -> None:
        members, steps = self.changed.outliers
        mask[self.rows[members], self.placement.firsts[members] + steps] = True

    def sample(self, request: Request, wanted: np.ndarray) -> Iterator[Batch]:
        if not len(members := np.flatnonzero(wanted[self.rows])):
            return
        place = self.placement
        future = paths.Future(
            place.clock(request), place.future(request), request.horizon, request.draws
        )
        model = self.space, place.panel, self.candidates, self.posterior, self._beliefs
        for batch, drawn in paths.sample(
            request.key, *model, future, place.streams, self.loadings, members
        ):
            yield self.rows[batch], drawn

    def coefficients(self) -> Iterator[tuple[int, np.ndarray, float]]:
        beliefs = self._beliefs or self._stated
        for member, (row, stream) in enumerate(zip(self.rows, self.placement.streams, strict=True)):
            rng = np.random.default_rng(stream)
            drawn = coefficients.drawn(rng, self.posterior, beliefs, member, COEFFICIENT_DRAWS)
            yield (
                row,
                np.hstack(list(drawn * beliefs.units[member, ..., None])),
                self._levels[member],
            )

    def drawn(self, wanted: np.ndarray) -> Iterator[Drawn]:
        """Under the transform that has most of each series' weight."""
        place, posterior = self.placement, self.posterior
        data = functools.cache(lambda kind: Data.of(place.panel, kind))
        scaling = Scaling.of(place.panel, self._kinds[:, None])
        overall = self.space.parameters(posterior.points).get(OVERALL_SCALE)
        each = -(-SCALES_EACH * posterior.shape.shape[1] // self.parameter_sets)
        turns = np.arange(self.parameter_sets * each).reshape(-1, each)
        for member in np.flatnonzero(wanted[self.rows]):
            kind, rng = self._kinds[member], np.random.default_rng(place.streams[member])
            slots = np.flatnonzero(posterior.choice.transforms[member] == kind)
            # Shuffled so that `thinned` still takes an even sample.
            slots = rng.permuted(slots[turns * len(slots) // turns.size], axis=0).ravel()
            picks = posterior.choice.candidates[member, slots]
            sigmas = paths.sigmas(
                rng, posterior.shape[member, slots], posterior.scale[member, slots], 1
            )
            columns = place.panel.columns
            yield Drawn(
                self.rows[member],
                place.firsts[member],
                self.sentence.density,
                take(data(kind), member)._replace(columns=columns and columns.of(member)),
                take(scaling, (member, 0)),
                ndtri(posterior.points[picks])[None],
                sigmas.T if overall is None else overall[picks][None],
                np.array(False),
            )

    @functools.cached_property
    def _past(self) -> np.ndarray:
        """Each value's prediction, and its error in the predictive distribution's sd."""
        panel, posterior = self.placement.panel, self.posterior
        scaling, raw = Scaling.of(panel, posterior.choice.transforms), panel.values.copy()
        raw[self.changed[:2]] += self.changed.values - self.changed.plain
        totals, scored = np.zeros((2, *raw.shape)), panel.scored(slice(None), raw.shape[1])
        for where, z, scales in filtering.predictions(
            self.space, panel, self.candidates, posterior.choice
        ):
            rows, kinds = where[0], (np.arange(len(z)), posterior.choice.transforms[where])
            clean, actual = (
                (panel.measured(x[rows], rows)[kinds] - z) / scales for x in (panel.values, raw)
            )
            if self.space.scale_free:
                squares = np.sum(clean**2, axis=1, where=scored[rows], keepdims=True)
                actual /= np.sqrt(squares / np.maximum(panel.counts[rows, None], 1)) + 1e-12
            np.add.at(totals[0], rows, take(scaling, where).restore(z))
            np.add.at(totals[1], rows, np.where(scored[rows], actual, np.nan))
        return totals / posterior.shape.shape[1]

    @functools.cached_property
    def _shifts(self) -> np.ndarray:
        """What each value lay above its place at the last level."""
        values, cells = self.placement.panel.values, self.changed[:2]
        shifts = np.zeros_like(values)
        shifts[cells] = self.changed.plain - values[cells]
        return shifts

    @functools.cached_property
    def _levels(self) -> np.ndarray:
        return np.nanmean(abs(self.placement.panel.values), axis=1) + 1e-300

    @functools.cached_property
    def _stated(self) -> Beliefs:
        """What the user says of the coefficients."""
        panel, size = self.placement.panel, self.space.columns
        assert panel.columns
        slopes = panel.log_slopes(self._levels[:, None])[..., 0]
        units = np.exp(-np.take_along_axis(slopes, self.posterior.choice.transforms, 1))
        stated = np.zeros((3, size))
        for place, effect in enumerate(self.effects):
            prior = (effect.prior.loc, effect.prior.scale**-2) if effect.prior else (0, 0)
            stated[:, place] = *prior, effect.sign
        centres, precisions = np.broadcast_to(stated[:2, None], (2, len(units), size))
        scales = panel.columns.scales[panel.columns.which]
        return Beliefs(units[..., None] / scales[:, None], centres, precisions, stated[2])

    @functools.cached_property
    def _beliefs(self) -> Beliefs | None:
        """With what the other series say, as shares of their levels. None if nothing is said."""
        if not self.space.columns:
            return None
        beliefs, levels = self._stated, self._levels[:, None]
        if np.isfinite(self.settings.pooling):
            means, variances = coefficients.moments(self.posterior, beliefs.units)
            centres, precisions = coefficients.pooled(means / levels, variances / levels**2)
            free = beliefs.precisions == 0
            beliefs = beliefs._replace(
                centres=np.where(free, centres * levels, beliefs.centres),
                precisions=np.where(free, precisions / levels**2, beliefs.precisions),
            )
        return beliefs if beliefs.precisions.any() or beliefs.signs.any() else None

    @functools.cached_property
    def _kinds(self) -> np.ndarray:
        kept = self.posterior.choice.transforms
        return np.argmax([np.sum(kept == k, axis=1) for k in range(len(self.space.transforms))], 0)

    @property
    def _collapsed(self) -> np.ndarray:
        sizes = self.weighted.effective_size
        return (sizes > 0) & (sizes < FEW_CANDIDATES) & bool(self.space.priors)
