"""What the factors of a shared model's terms say of the future, the past and the parameters."""

from collections.abc import Iterator
from typing import Any, NamedTuple

import jax
import numpy as np
from jaxtyping import Float, PRNGKeyArray

from jts.blocks.observations import Observation
from jts.inference import decomposition
from jts.inference.decomposition import Parts
from jts.inference.density import Data, Density
from jts.inference.forecasting import Past
from jts.inference.measures import Measures
from jts.inference.shared import sweeps, terms
from jts.kernels import compiling
from jts.kernels.batching import take
from jts.kernels.precision import seed_of
from jts.reporting import track

# Numbers in the paths of one batch of series, and in those of a shared term that are kept for all.
BATCH, KEPT = 2**20, 2**25
PARAMETER_DRAWS = 1024


class Factors(NamedTuple):
    density: Density
    sizes: Data
    state: sweeps.State
    measures: Measures

    def sample(
        self, key: PRNGKeyArray, members: np.ndarray, clock: np.ndarray, count: int
    ) -> Iterator[tuple[np.ndarray, Float[np.ndarray, "n horizon draws"]]]:
        """Batches of positions among `members`, with their paths. `clock` is the horizon's."""
        data, horizon = self.sizes._replace(clock=np.append(self.sizes.clock, clock)), len(clock)

        def futures(term: terms.Term, groups: np.ndarray) -> np.ndarray:
            return term.future(
                jax.random.fold_in(key, term.number), groups, self.density, data, count
            )

        needed = [np.unique(term.members[members]) for term in self.state.terms]
        kept = [
            futures(term, groups) if 0 < len(groups) * horizon * count <= KEPT else None
            for term, groups in zip(self.state.terms, needed, strict=True)
        ]
        size = min(max(BATCH // (horizon * count), 1), len(self.measures.origin))
        for start in track(range(0, len(members), size), "Drawing paths"):
            batch = np.resize(real := members[start : start + size], size)
            signal = np.zeros((size, horizon, count))
            for term, groups, paths in zip(self.state.terms, needed, kept, strict=True):
                if paths is None:
                    paths = futures(term, groups := np.unique(term.members[batch]))
                signal += paths[groups.searchsorted(term.members[batch])]
            scores = np.stack(
                [self._scores(self.state.beliefs, m, seed_of(key), count) for m in batch]
            )
            drawn = _observed(
                key, batch, signal, scores, take(self.measures, batch), self.sizes, self.density
            )
            yield start + np.arange(len(real)), np.asarray(drawn)[: len(real)]

    def past(self, y: Float[np.ndarray, "n steps"]) -> Past:
        """The signal given all the values, which in a shared model no single one moves much."""
        signal = sum((term.mean[term.members] for term in self.state.terms), np.zeros(y.shape))
        expected = np.stack([self._mean(member, own) for member, own in enumerate(signal)])
        errors = y - expected
        return Past(
            expected,
            errors / (np.sqrt(np.nanmean(errors**2, axis=1, keepdims=True)) + 1e-300),
            0 * signal,
        )

    def parameters(self, member: int) -> dict[str, Float[np.ndarray, "1 draws"]]:
        scores = self._scores(self.state.beliefs, member, [], PARAMETER_DRAWS)
        for term in self.state.terms:
            scores += self._scores(term.beliefs, term.members[member], [], PARAMETER_DRAWS)
        return take(jax.device_get(_values(scores, self.sizes, self.density)), None)

    def parts(self, key: PRNGKeyArray, member: int, count: int) -> Parts:
        rng, steps = np.random.default_rng([*seed_of(key), member]), len(self.sizes.clock)
        parts, none = np.zeros((count, len(self.density.terms), steps)), np.zeros((0, steps))
        for term in self.state.terms:
            mean, variance = take((term.mean, term.variance), term.members[member])
            parts[:, term.number] = mean + np.sqrt(variance) * rng.normal(size=(count, 1))
        totals = [
            decomposition.of_terms(self.density.space, (), draw, none, none) for draw in parts
        ]
        return Parts(self._mean(member, np.stack(totals)), {})

    def _scores(self, beliefs: tuple, group: Any, seed: list[int], count: int) -> np.ndarray:
        scores = np.zeros((count, len(self.density.names)))
        for belief in beliefs:
            scores[:, belief.place] = terms.drawn(belief, belief.owners[group], seed, count)
        return scores

    def _mean(self, member: int, signal: np.ndarray) -> Any:
        if isinstance(model := self.density.space.model, Observation):
            return np.asarray(model.mean(jax.numpy.asarray(signal)))
        return take(self.measures, member).restored(0, signal)


@compiling.filter_jit
def _values(scores: Any, sizes: Data, density: Density) -> dict[str, Any]:
    return jax.vmap(density.bound, (0, None, None))(scores, sizes.step, sizes).values


@compiling.filter_jit
def _observed(
    key: PRNGKeyArray,
    names: Any,
    signals: Any,
    scores: Any,
    measures: Any,
    sizes: Data,
    density: Density,
) -> Any:
    def one(name: Any, signal: Any, scores: Any, measures: Measures) -> Any:
        law = jax.tree.map(lambda leaf: leaf.T, sweeps.observation(scores, sizes, density))
        own = jax.random.fold_in(jax.random.fold_in(key, len(density.terms)), name)
        if isinstance(law, Observation):
            return law.sample(own, signal)
        return measures.restored(
            0, signal + law.scale * jax.random.normal(own, signal.shape, np.float32)
        )

    return jax.vmap(one)(names, signals, scores, measures)
