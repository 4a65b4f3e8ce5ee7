"""The engine of linear-Gaussian models that are the same at every step: one bank for all series."""

import dataclasses
import functools
from collections.abc import Iterator

import numpy as np
import pandas as pd
from scipy.special import ndtri

from jts.blocks.base import Block
from jts.inference import bank, filtering, paths
from jts.inference.bank import Posterior
from jts.inference.batching import take
from jts.inference.candidates import OVERALL_SCALE, Space
from jts.inference.density import Data, Density
from jts.inference.settings import Bank
from jts.verbs import description
from jts.verbs.engines.base import Batch, Drawn, Engine, Placement, Request

FEW_CANDIDATES = 5
# Each kept candidate stands for this many draws, which differ in their overall scale.
SCALES_EACH = 8


@dataclasses.dataclass(frozen=True, eq=False)
class Banked(Engine):
    model: Block
    placement: Placement
    space: Space
    settings: Bank
    posterior: Posterior

    @staticmethod
    def fit(
        model: Block, placement: Placement, space: Space, settings: Bank, pools: np.ndarray
    ) -> "Banked":
        space = space.scaled_to(placement.panel)
        posterior = bank.infer(space, placement.panel, settings, pools[placement.rows])
        return Banked(model, placement, space, settings, posterior)

    @property
    def rows(self) -> np.ndarray:
        return self.placement.rows

    @functools.cached_property
    def report(self) -> pd.DataFrame:
        sizes = self.posterior.effective_size
        columns = {
            "method": "bank",
            "log_evidence": self.posterior.log_evidence,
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
        return self.placement.loadings(self.posterior.states.innovations)

    def describe(self) -> pd.DataFrame:
        kept = self.posterior.choice.candidates
        columns = {
            "transform": [description.TRANSFORMS[self.space.transforms[k]] for k in self._kinds],
            "components": description.components(self.space.bound(self.posterior.points), kept),
            "note": np.where(self._collapsed, "its weight rests on few candidates", ""),
        }
        return pd.DataFrame(columns, self.rows)

    def predict(self, values: np.ndarray) -> None:
        panel, posterior = self.placement.panel, self.posterior
        scaling = paths.Scaling.of(panel, posterior.choice.transforms)
        total = np.zeros(panel.values.shape)
        for where, z in filtering.predictions(
            self.space, panel, posterior.candidates, posterior.choice
        ):
            np.add.at(total, where[0], take(scaling, where).restore(z))
        self.placement.put(values, total / posterior.shape.shape[1])

    def sample(self, request: Request, wanted: np.ndarray) -> Iterator[Batch]:
        if len(members := np.flatnonzero(wanted[self.rows])):
            place = self.placement
            model = self.space, place.panel, self.posterior, place.clock(request), place.streams
            for batch, drawn in paths.sample(
                request.key, *model, self.loadings, members, request.horizon, request.draws
            ):
                yield self.rows[batch], drawn

    def drawn(self, wanted: np.ndarray) -> Iterator[Drawn]:
        """Under the transform that has most of each series' weight."""
        place, posterior, density = self.placement, self.posterior, Density.of(self.model)
        data = functools.cache(lambda kind: Data.of(place.panel, kind))
        scaling = paths.Scaling.of(place.panel, self._kinds[:, None])
        overall = self.space.parameters(posterior.points).get(OVERALL_SCALE)
        for member in np.flatnonzero(wanted[self.rows]):
            kind, rng = self._kinds[member], np.random.default_rng(place.streams[member])
            slots = np.flatnonzero(posterior.choice.transforms[member] == kind)
            slots = rng.permutation(np.resize(slots, SCALES_EACH * posterior.shape.shape[1]))
            picks = posterior.choice.candidates[member, slots]
            sigmas = paths.sigmas(
                rng, posterior.shape[member, slots], posterior.scale[member, slots], 1
            )
            yield Drawn(
                self.rows[member],
                place.firsts[member],
                density,
                take(data(kind), member),
                take(scaling, (member, 0)),
                ndtri(posterior.points[picks])[None],
                sigmas.T if overall is None else overall[picks][None],
                np.array(False),
            )

    @functools.cached_property
    def _kinds(self) -> np.ndarray:
        kept = self.posterior.choice.transforms
        return np.argmax([np.sum(kept == k, axis=1) for k in range(len(self.space.transforms))], 0)

    @property
    def _collapsed(self) -> np.ndarray:
        sizes = self.posterior.effective_size
        return (sizes > 0) & (sizes < FEW_CANDIDATES) & bool(self.space.priors)
