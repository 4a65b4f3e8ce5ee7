"""The engine of any model of one series at a time: draws of its scores, by any method."""

import dataclasses
import functools
from collections.abc import Iterator
from typing import Any

import jax
import numpy as np
import pandas as pd
from jaxtyping import Array, PRNGKeyArray

from jts.api import description
from jts.api.engines.base import Batch, Drawn, Engine, Request
from jts.api.engines.placement import Placement
from jts.blocks.base import Block
from jts.inference import dependence, diagnostics, sampling
from jts.inference.density import Data, Density, over_draws
from jts.inference.methods import Method, name_of
from jts.inference.scaling import Scaling
from jts.kernels import compiling
from jts.kernels.batching import take
from jts.reporting import track

# One-step predictions are the mean over this many draws.
PREDICTORS = 32


@dataclasses.dataclass(frozen=True, eq=False)
class Sampled(Engine):
    model: Block
    placement: Placement
    method: Method
    found: sampling.Found
    sigmas: np.ndarray
    possible: np.ndarray  # the model gives the series some probability

    @staticmethod
    def fit(model: Block, placement: Placement, method: Method, key: PRNGKeyArray) -> "Sampled":
        density, data, keys = Density.of(model), Data.of(placement.panel), placement.keys(key)
        found = sampling.sample(keys, density, data, method)
        pairs = [
            _scales(keys[member], scores, take(data, member), density)
            for member, scores in enumerate(found.scores)
        ]
        sigmas, possible = (np.stack(part) for part in zip(*pairs, strict=True))
        return Sampled(model, placement, method, found, sigmas, possible)

    @property
    def rows(self) -> np.ndarray:
        return self.placement.rows

    @functools.cached_property
    def report(self) -> pd.DataFrame:
        columns = diagnostics.of(self.found, self._named()) | {
            "method": name_of(self.method),
            "log_evidence": self.found.log_evidence + self.placement.panel.log_jacobian,
            "log_evidence_error": self.found.log_evidence_error,
            "failed": ~self.possible,
        }
        return pd.DataFrame(
            {n: np.broadcast_to(c, len(self.rows)) for n, c in columns.items()}, self.rows
        )

    @functools.cached_property
    def loadings(self) -> np.ndarray:
        panel = self.placement.panel
        if self.placement.together.sum() < 2:
            return np.zeros((len(self.rows), 0), np.float32)
        errors = np.nan_to_num(self._predictions[1]) * panel.scored(
            slice(None), panel.values.shape[1]
        )
        return self.placement.loadings(dependence.latest(errors, panel.lengths))

    def describe(self) -> pd.DataFrame:
        space = self._density.space
        components = [
            description.components(bound.model, np.arange(PREDICTORS)[None])[0]
            for drawn in map(self._drawn, range(len(self.rows)))
            for bound in [drawn.density.bound_draws(*drawn.thinned(PREDICTORS), drawn.data)]
        ]
        transform = description.TRANSFORMS[space.transforms[0]]
        return pd.DataFrame(
            {"transform": transform, "components": components, "note": ""}, self.rows
        )

    def predict(self, values: np.ndarray) -> None:
        self.placement.put(values, self._predictions[0])

    def sample(self, request: Request, wanted: np.ndarray) -> Iterator[Batch]:
        place, keys = self.placement, self.placement.keys(request.key)
        data = self._data(place.clock(request))
        for member in track(np.flatnonzero(wanted[self.rows]).tolist(), "Drawing paths"):
            drawn, start = self._drawn(member), place.panel.lengths[member]
            scores, sigmas = drawn.thinned(request.draws)
            inputs = self._extended(scores, member, request), sigmas, take(data, member), start
            paths, law = jax.device_get(
                _paths(keys[member], *inputs, drawn.density, request.horizon)
            )
            rng = np.random.default_rng([*request.seed, *place.streams[member]])
            paths = drawn.scaling.restore(paths if law is None else law.draw(rng, paths))
            yield self.rows[[member]], paths[self._order(paths, member, request)].T[None]

    def drawn(self, wanted: np.ndarray) -> Iterator[Drawn]:
        return map(self._drawn, np.flatnonzero(wanted[self.rows]))

    def _drawn(self, member: Any) -> Drawn:
        scores, divergent = self._scores(member)
        return Drawn(
            self.rows[member],
            self.placement.firsts[member],
            self._density,
            *take(self._inputs, member),
            scores,
            self.sigmas[member],
            divergent,
        )

    def _named(self) -> int:
        return self._density.dimensions(0)

    def _data(self, clock: np.ndarray | None = None) -> Data:
        return Data.of(self.placement.panel, clock=clock)

    def _scores(self, member: Any) -> tuple[np.ndarray, np.ndarray]:
        """And which of them diverged."""
        return self.found.scores[member], self.found.divergent[member]

    def _extended(self, scores: np.ndarray, member: Any, request: Request) -> np.ndarray:
        """Scores that do not cover the horizon get new shocks as they are realised."""
        return scores

    def _order(self, paths: np.ndarray, member: Any, request: Request) -> np.ndarray:
        common = np.random.default_rng(request.seed).normal(
            size=(self.loadings.shape[1], len(paths))
        )
        rng = np.random.default_rng([*request.seed, *self.placement.streams[member], 1])
        return dependence.coupled(rng, paths.sum(axis=1), self.loadings[member], common)

    @functools.cached_property
    def _density(self) -> Density:
        return Density.of(self.model)

    @functools.cached_property
    def _inputs(self) -> tuple[Data, Scaling]:
        return self._data(), Scaling.first(self.placement.panel)

    @functools.cached_property
    def _predictions(self) -> np.ndarray:
        """In the data's units, and then the standardised errors."""
        rows = []
        for drawn in map(self._drawn, range(len(self.rows))):
            mean, variance = jax.device_get(
                _predict(*drawn.thinned(PREDICTORS), drawn.data, drawn.density)
            )
            errors = (drawn.data.y - mean) / np.sqrt(np.maximum(variance, 1e-300))
            rows.append([drawn.scaling.restore(mean).mean(axis=0), errors.mean(axis=0)])
        return np.swapaxes(rows, 0, 1)


@compiling.filter_jit
def _scales(key: PRNGKeyArray, scores: Array, data: Data, density: Density) -> tuple[Array, Array]:
    """The overall scale of each draw, and whether the draws are possible."""
    flat = scores.reshape(scores.shape[0] * scores.shape[1], -1)
    weighed = over_draws(lambda z: density.weigh(z, data), flat)
    if density.space.scale_free:
        gammas = jax.random.gamma(jax.random.fold_in(key, 1), weighed.shape)
        sigmas = (weighed.scale / gammas) ** 0.5
    else:
        sigmas = jax.vmap(lambda z: density.overall_scale(density.split(z).parameters, data))(flat)
    return sigmas.reshape(scores.shape[:2]), (weighed.log_likelihood > -np.inf).all()


@compiling.filter_jit
def _paths(
    key: PRNGKeyArray,
    z: Any,
    sigmas: Any,
    data: Data,
    start: Array,
    density: Density,
    horizon: int,
) -> Any:
    def path(key: PRNGKeyArray, z: Array, sigma: Array) -> Any:
        found = density.realise(key, z, sigma, data)
        both = found.values, found.observation
        return jax.tree.map(lambda leaf: jax.lax.dynamic_slice_in_dim(leaf, start, horizon), both)

    return over_draws(path, jax.random.split(key, len(z)), z, sigmas)


@compiling.filter_jit
def _predict(z: Any, sigmas: Any, data: Data, density: Density) -> tuple[Array, Array]:
    return jax.vmap(density.predict, (0, 0, None))(z, sigmas, data)
