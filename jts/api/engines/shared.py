"""The engines of models whose series share blocks or parameters."""

import dataclasses
import functools
from collections.abc import Iterator
from typing import Any

import jax
import numpy as np
import pandas as pd
from jaxtyping import PRNGKeyArray

from jts.api import description
from jts.api.engines.base import Batch, Components, Drawn, Engine, Request, named
from jts.api.engines.placement import Placement
from jts.api.engines.sampled import Sampled
from jts.blocks.base import Block
from jts.blocks.observations import Observation
from jts.errors import InputError
from jts.inference import sampling
from jts.inference.space import Space
from jts.inference.density import Data, Density
from jts.inference.methods import Method
from jts.inference.panel import Panel
from jts.inference.scaling import Scaling
from jts.inference.settings import Conjugate
from jts.inference.shared import sweeps, terms
from jts.inference.shared.groups import Groups
from jts.inference.shared.joint import Places
from jts.kernels import compiling
from jts.kernels.batching import take
from jts.kernels.precision import seed_of
from jts.reporting import track

# Numbers in the paths of one batch of series, and in those of a shared term that are kept for all.
BATCH, KEPT = 2**20, 2**25
PARAMETER_DRAWS = 1024
LEAST_MOVE = 0.003  # where the default prior of the noise ends


def require_one_scale(panel: Panel, space: Space) -> None:
    """The default priors of a shared model follow the sizes of the whole table."""
    if space.transforms != ("none",) or isinstance(space.model, Observation):
        return
    moves = panel.moves[np.fmin.reduce(panel.values, 1) < np.fmax.reduce(panel.values, 1)]
    if moves.size and moves.min() < LEAST_MOVE * moves.mean():
        raise InputError(
            f"Series that share a model need a common scale, but their steps run from"
            f" {moves.min():.3g} to {moves.max():.3g}. Use Transformed(model, 'log') or 'log1p'."
        )


@dataclasses.dataclass(frozen=True, eq=False)
class Swept(Engine):
    """A factor for each term and group, from conjugate updates."""

    model: Block
    placement: Placement
    common: Data  # with no values
    state: sweeps.State

    @staticmethod
    def fit(model: Block, placement: Placement, groups: Groups, settings: Conjugate) -> "Swept":
        y, common = Data.common(placement.panel)
        return Swept(
            model, placement, common, sweeps.fit(Density.of(model), y, common, groups, settings)
        )

    @property
    def rows(self) -> np.ndarray:
        return self.placement.rows

    @property
    def report(self) -> pd.DataFrame:
        failed = not all(np.isfinite(term.mean).all() for term in self.state.terms)
        columns = {"method": "conjugate", "failed": failed, "sound": self.state.converged}
        return pd.DataFrame(columns, self.rows)

    @property
    def loadings(self) -> np.ndarray:
        return np.zeros((len(self.rows), 0), np.float32)

    def describe(self) -> pd.DataFrame:
        space = self._density.space
        (words,) = description.components(space.model, np.zeros((1, 1), int))
        transform = description.TRANSFORMS[space.transforms[0]]
        return pd.DataFrame({"transform": transform, "components": words, "note": ""}, self.rows)

    def predict(self, values: np.ndarray) -> None:
        """The signal given all the values, which in a shared model no single one moves much."""
        signal = sum(
            (term.mean[term.members] for term in self.state.terms), np.zeros_like(self.common.clock)
        )
        everyone = np.broadcast_to(signal, (len(self.rows), signal.shape[-1]))
        self.placement.put(values, self._scaling.restore(self._mean(everyone)))

    def sample(self, request: Request, wanted: np.ndarray) -> Iterator[Batch]:
        density, draws, horizon = self._density, request.draws, request.horizon
        data = self.common._replace(clock=self.placement.clock(request))

        def futures(term: terms.Term, groups: np.ndarray) -> np.ndarray:
            return term.future(
                jax.random.fold_in(request.key, term.number), groups, density, data, draws
            )

        members = np.flatnonzero(wanted[self.rows])
        needed = [np.unique(term.members[members]) for term in self.state.terms]
        kept = [
            futures(term, groups) if 0 < len(groups) * horizon * draws <= KEPT else None
            for term, groups in zip(self.state.terms, needed, strict=True)
        ]
        size, seed = min(max(BATCH // (horizon * draws), 1), len(self.rows)), request.seed
        for start in track(range(0, len(members), size), "Drawing paths"):
            batch = members[start : start + size]
            signal = np.zeros((len(batch), horizon, draws))
            for term, groups, paths in zip(self.state.terms, needed, kept, strict=True):
                if paths is None:
                    paths = futures(term, groups := np.unique(term.members[batch]))
                for own, place in zip(
                    signal, groups.searchsorted(term.members[batch]), strict=True
                ):
                    own += paths[place]
            scores = np.concatenate(
                [self._scores(self.state.beliefs, m, seed, draws) for m in batch]
            )
            laws = jax.device_get(
                sweeps.observation(
                    np.resize(scores, (size * draws, scores.shape[1])), self.common, density
                )
            )
            for place, (own, member) in enumerate(zip(signal, batch, strict=True)):
                law = take(laws, (slice(place * draws, (place + 1) * draws), 0))
                rng = np.random.default_rng([*seed, *self.placement.streams[member]])
                if isinstance(law, Observation):
                    own[:] = law.draw(rng, own)
                else:
                    own += law.scale * rng.standard_normal(own.shape, np.float32)
                own[:] = take(self._scaling, member).restore(own)
            yield self.rows[batch], signal

    def drawn(self, wanted: np.ndarray) -> Iterator[Drawn]:
        """Of the parameters alone."""
        for member in np.flatnonzero(wanted[self.rows]):
            scores = self._scores(self.state.beliefs, member, [], PARAMETER_DRAWS)
            for term in self.state.terms:
                scores += self._scores(term.beliefs, term.members[member], [], PARAMETER_DRAWS)
            sigmas = np.full((1, PARAMETER_DRAWS), self.common.step)
            scaling = take(self._scaling, member)
            yield Drawn(
                self.rows[member],
                0,
                self._density,
                self.common,
                scaling,
                scores[None],
                sigmas,
                np.array(False),
            )

    def components(self, wanted: np.ndarray, key: PRNGKeyArray, count: int) -> Iterator[Components]:
        rng = np.random.default_rng(seed_of(key))
        for member in np.flatnonzero(wanted[self.rows]):
            parts = np.zeros((count, len(self._density.terms), len(self.common.clock)))
            for term in self.state.terms:
                mean, variance = take((term.mean, term.variance), term.members[member])
                parts[:, term.number] = mean + np.sqrt(variance) * rng.normal(size=(count, 1))
            totals = take(self._scaling, member).restore(self._mean(np.cumsum(parts, axis=1)))
            yield Components(self.rows[member], 0, named(self._density.terms, totals), {})

    def _scores(self, beliefs: tuple, group: Any, seed: list[int], count: int) -> np.ndarray:
        scores = np.zeros((count, len(self._density.names)))
        for belief in beliefs:
            scores[:, belief.place] = terms.drawn(belief, belief.owners[group], seed, count)
        return scores

    def _mean(self, signal: np.ndarray) -> np.ndarray:
        model = self._density.space.model
        return (
            np.asarray(model.mean(jax.numpy.asarray(signal)))
            if isinstance(model, Observation)
            else signal
        )

    @functools.cached_property
    def _density(self) -> Density:
        return Density.of(self.model)

    @functools.cached_property
    def _scaling(self) -> Scaling:
        return Scaling.first(self.placement.panel)


@dataclasses.dataclass(frozen=True, eq=False)
class Joined(Sampled):
    """Draws of all the scores of all series, from which each series reads its own."""

    places: Places
    parameters: int  # how many of the first scores are parameters

    @staticmethod
    def joined(
        model: Block, placement: Placement, groups: Groups, method: Method, key: PRNGKeyArray
    ) -> "Joined":
        density, (y, common) = Density.of(model), Data.common(placement.panel)
        places, parameters, size = Places.of(density, groups, y.shape[1])
        found = sampling.jointly(key, density, y, common, places, parameters, size, method)
        sigmas = np.broadcast_to(common.step, (len(y), *found.scores.shape[1:3]))
        possible = np.full(len(y), np.isfinite(found.scores).all())
        return Joined(model, placement, method, found, sigmas, possible, places, parameters)

    @property
    def loadings(self) -> np.ndarray:
        return np.zeros((len(self.rows), 0), np.float32)

    def _named(self) -> int:
        return self.parameters

    def _data(self, clock: np.ndarray | None = None) -> Data:
        return Data.shared(self.placement.panel, clock)

    def _scores(self, member: Any) -> tuple[np.ndarray, np.ndarray]:
        steps = self.placement.panel.values.shape[1]
        scores = _own_scores(self._on_device, take(self.places, member), steps)
        return np.asarray(scores), self.found.divergent[0]

    def _extended(self, scores: np.ndarray, member: Any, request: Request) -> np.ndarray:
        """A group's future shocks are the same for all its series."""
        first, width = self._density.dimensions(0), self._density.width
        past = scores[:, first:].reshape(len(scores), width, self.placement.panel.values.shape[1])
        future = np.empty((len(scores), width, request.horizon))
        for row, place in enumerate(self.places.shocks[member]):
            future[:, row] = np.random.default_rng([*request.seed, place]).normal(
                size=future[:, row].shape
            )
        return np.hstack(
            [scores[:, :first], np.concatenate([past, future], axis=2).reshape(len(scores), -1)]
        )

    def _order(self, paths: np.ndarray, member: Any, request: Request) -> np.ndarray:
        return np.arange(len(paths))

    @functools.cached_property
    def _on_device(self) -> jax.Array:
        return jax.device_put(self.found.scores[0])


@compiling.filter_jit
def _own_scores(u: Any, places: Places, steps: int) -> jax.Array:
    return jax.vmap(jax.vmap(lambda own: places.scores(own, steps)))(u)
