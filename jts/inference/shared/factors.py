"""What the sweeps of a shared model say of the future, the past and the parameters.

Where it is affordable, Gaussian terms are drawn from their joint posterior, at a few draws of the
parameters. Otherwise each term is drawn from its own factor.
"""

import dataclasses
import functools
from collections.abc import Iterator
from typing import Any

import jax
import numpy as np
import scipy
from jax.scipy.stats import norm
from jaxtyping import Float, PRNGKeyArray

from jts.blocks.observations import Observation
from jts.inference import decomposition, design
from jts.inference.decomposition import Parts
from jts.inference.density import Data, Density
from jts.inference.forecasting import Past
from jts.inference.measures import Measures
from jts.inference.shared import sweeps, terms
from jts.inference.shared.dynamic import Dynamic
from jts.inference.shared.fixed import Fixed, Regressed
from jts.inference.shared.gaussian import Joint, Prior
from jts.kernels import compiling
from jts.kernels.batching import take
from jts.kernels.precision import seed_of
from jts.reporting import log, track

# Numbers in the paths of one batch of series, and in those of a shared term that are kept for all.
BATCH, KEPT = 2**20, 2**25
PARAMETER_DRAWS = 1024
# The most that the joint posterior may cost: where the factors do nearly as well, and elsewhere.
CHEAP, AFFORDABLE = 2**32, 2**39
LONGEST = 4096
# It is worked out for up to so many draws of the parameters, as far as they cost this in all.
JOINTS, JOINTS_COST = 16, 2**30


@dataclasses.dataclass(frozen=True, eq=False)
class Factors:
    density: Density
    data: Data  # of all series. For `sample`, it runs on over the horizon.
    state: sweeps.State
    measured: tuple
    horizon: int = 0  # the last so many steps of `data` are to come

    def sample(
        self, key: PRNGKeyArray, members: np.ndarray, horizon: int, count: int
    ) -> Iterator[tuple[np.ndarray, Float[np.ndarray, "n horizon draws"]]]:
        """Batches of positions among `members`, with their paths."""
        paths = self._joint_paths if self._cost <= CHEAP else self._factor_paths
        of = paths(key, members, horizon, count)
        size = min(max(BATCH // (horizon * count), 1), len(self.data.y))
        for start in track(range(0, len(members), size), "Drawing paths"):
            batch = members[start : start + size]
            yield start + np.arange(len(batch)), of(batch, size)

    def past(self) -> Past:
        """One step ahead. From the factors, each term's is given what the others make of all."""
        y, spike = self.data.y, np.zeros(self.data.y.shape)
        # Each step solves for the shared scores anew.
        if self._cost + y.shape[1] * self._shared**2 * (self._shared + len(y)) <= AFFORDABLE / 4:
            signal, variance = self._joint(0, 1, 0).ahead()
        else:
            signal = sum((term.ahead[term.members] for term in self.state.terms), spike)
            errors = y - (self._mean(0, signal) if self.density.space.observed else signal)
            variance = np.nanmean(errors**2, axis=1, keepdims=True) + 1e-300
        expected = np.stack([self._mean(member, own) for member, own in enumerate(signal)])
        errors = y - (expected if self.density.space.observed else signal)
        # Only the prior of the levels speaks of a series' first value, so it predicts itself.
        firsts = np.arange(len(y)), np.argmax(~np.isnan(y), axis=1)
        if not self.density.space.observed:
            expected[firsts] = list(map(self._mean, range(len(y)), y[firsts], strict=True))
            errors[firsts] = np.nan
        return Past(expected, errors / np.sqrt(variance), spike)

    def parameters(self, member: int) -> dict[str, Float[np.ndarray, "1 draws"]]:
        scores = self._scores(self.state.beliefs, member, [], PARAMETER_DRAWS)
        for term in self.state.terms:
            scores += self._scores(term.beliefs, term.members[member], [], PARAMETER_DRAWS)
        return take(jax.device_get(_values(scores, self.data.sizes, self.density)), None)

    def pointwise(self, key: PRNGKeyArray, members: np.ndarray) -> Iterator[np.ndarray]:
        """Draws × steps of each series' log densities, given draws of its whole signal."""
        drawn = self._terms(key, members, PARAMETER_DRAWS)
        for member, (signals, _) in zip(members, drawn, strict=True):
            scores = self._scores(self.state.beliefs, member, [], PARAMETER_DRAWS)
            law = sweeps.observation(scores, self.data.sizes, self.density)
            y, signal = self.data.y[member, None], signals.sum(axis=1)
            if isinstance(law, Observation):
                yield np.asarray(law.log_prob(signal, np.nan_to_num(y))) + 0 * y
            else:
                measures = take(self.measured[0], member)
                slopes = measures.log_slopes(measures.restored(0, y))
                yield np.asarray(norm.logpdf(y, signal, law.scale)) + slopes

    def parts(
        self, key: PRNGKeyArray, members: np.ndarray, count: int, labels: tuple[str, ...]
    ) -> Iterator[Parts]:
        space = self.density.space
        for member, (signals, values) in zip(
            members, self._terms(key, members, count), strict=True
        ):
            measures, standards = take(self.measured, member)
            baselines = design.baselines(space.columns, standards, measures, False)[0]
            columns = self.data.columns[member].T - np.asarray(baselines)[:, None]  # type: ignore[index]
            totals = [
                decomposition.of_terms(space, labels, signal, own[:, None], columns)
                for signal, own in zip(signals, values, strict=True)
            ]
            yield Parts(self._mean(member, np.stack(totals)), {})

    def effects(self, key: PRNGKeyArray, count: int) -> Iterator[Float[np.ndarray, "r draws"]]:
        """Of each series, as `Beliefs` has them."""
        members = np.arange(len(self.data.y))
        for member, (_, values) in enumerate(self._terms(key, members, count)):
            measures, standards = take(self.measured, member)
            shares = [design.effects(c, standards, measures)[0] for c in self.density.space.columns]
            yield (values * np.array(shares)).T

    def _terms(self, key: PRNGKeyArray, members: np.ndarray, count: int) -> Iterator[tuple]:
        """For each series, draws × terms × steps of its signal, and draws × columns."""
        space, joints = self.density.space, []
        if self._cost <= AFFORDABLE:
            joints = self._joints(key, count, 0)
        else:
            log.warning(
                "The terms of this model are drawn one by one. Where they can stand in for each"
                " other, as two levels can, their intervals are too narrow."
            )
        for member in members:
            rng = np.random.default_rng([*seed_of(key), member])
            signals = np.zeros((count, len(self.density.terms), len(self.data.clock)))
            values = np.zeros((count, len(space.columns)))
            drawn = [(draws, joint.terms(member, u, rng)) for joint, u, draws in joints]
            for draws, found in drawn or [(slice(None), self._apart(key, member, rng, count))]:
                for term, (signal, own) in zip(self.state.terms, found, strict=True):
                    columns = getattr(self.density.terms[term.number], "columns", ())
                    signals[draws, term.number] = signal.T
                    values[draws, list(map(space.columns.index, columns))] += own.T
            yield signals, values

    def _apart(self, key: PRNGKeyArray, member: int, rng: Any, count: int) -> Iterator[tuple]:
        """As `Joint.terms`, from the factors."""
        for term in self.state.terms:
            own, group = jax.random.fold_in(key, term.number), term.members[[member]]
            if isinstance(term, Regressed):
                (values,) = term.coefficients(own, np.array([member]), count)
                yield (
                    terms.regressors(self.data, self.density, term.number)[member] @ values,
                    values,
                )
                continue
            mean, variance = take((term.mean, term.variance), (group[0], ..., None))
            signal = mean + np.sqrt(variance) * rng.normal(size=count)
            if horizon := self.horizon:
                signal = np.broadcast_to(signal, (len(self.data.clock) - horizon, count))
                (later,) = term.future(own, group, self.density, self.data, count)
                signal = np.vstack([signal, np.broadcast_to(later, (horizon, count))])
            yield signal, np.zeros((0, count))

    @functools.cached_property
    def _shared(self) -> int:
        """At most how many scores the shared terms have."""

        def size(term: Any) -> int:
            groups = _groups(term).max() + 1
            curves = term.rows if isinstance(term, Fixed) else getattr(term, "design", ())
            each = len(self.data.clock) if isinstance(term, Dynamic) else np.shape(curves)[-1]
            return int(groups * each * (groups < len(term.members)))

        return sum(map(size, self.state.terms))

    @functools.cached_property
    def _cost(self) -> float:
        """Of the joint posterior, which is infinite where it is not Gaussian."""
        count, steps = self.data.y.shape
        heavy = terms.heavy_in(self.density.space.model)
        if self.density.space.observed or heavy or max(steps, self._shared / 2) > LONGEST:
            return np.inf
        return count * max(steps, 64) ** 3 + self._shared**3 / 4

    def _joint(self, turn: int, turns: int, horizon: int) -> Joint:
        """At one of some draws of the parameters, which take each quantile once."""
        levels = scipy.special.ndtri((np.arange(turns) + 0.5) / turns)

        def scores(beliefs: tuple, groups: int) -> np.ndarray:
            table = np.zeros((groups, len(self.density.names)))
            for belief in beliefs:
                orders = np.tile(levels, (len(belief.mean), 1))
                normals = np.random.default_rng(belief.place).permuted(orders, axis=1)[:, turn]
                table[:, belief.place] = (belief.mean + belief.sd * normals)[belief.owners]
            return table

        def prior(term: terms.Term) -> Prior:
            _, firsts = np.unique(_groups(term), return_index=True)
            own = scores(term.beliefs, len(term.mean))[term.members[firsts]]
            signal = terms.lowered(own, self.data, self.density, term.number)
            columns = terms.regressors(self.data, self.density, term.number)
            return Prior(_groups(term), _double(signal), _double(columns), self.data.clock)

        y = _double(self.data.y[:, : len(self.data.clock) - horizon])
        law = sweeps.observation(scores(self.state.beliefs, len(y)), self.data.sizes, self.density)
        return Joint(tuple(map(prior, self.state.terms)), _double(law.scale)[:, 0] ** 2, y)

    def _joints(
        self, key: PRNGKeyArray, count: int, horizon: int
    ) -> list[tuple[Joint, Any, slice]]:
        """Each with its draws of the shared scores, and their places among all `count`."""
        turns = int(np.clip(JOINTS_COST // self._cost, 1, min(JOINTS, count)))
        turns = turns if self.density.names and turns > 3 else 1
        rng, found = np.random.default_rng(seed_of(key)), []
        for turn in range(turns):
            joint, draws = self._joint(turn, turns, horizon), slice(turn, None, turns)
            found.append((joint, joint.scores(rng, len(range(count)[draws])), draws))
        return found

    def _joint_paths(self, key: PRNGKeyArray, _: Any, horizon: int, count: int) -> Any:
        joints, seed = self._joints(key, count, horizon), seed_of(key)

        def of(batch: np.ndarray, _: int) -> np.ndarray:
            rngs = (np.random.default_rng([*seed, member, 1]) for member in batch)
            paths = np.stack([rng.normal(size=(horizon, count)) for rng in rngs])
            for joint, u, draws in joints:
                paths[..., draws] = joint.future(batch, u, paths[..., draws])
            return np.stack(list(map(self._mean, batch, paths, strict=True)))

        return of

    def _factor_paths(self, key: PRNGKeyArray, members: Any, horizon: int, count: int) -> Any:
        def futures(term: terms.Term, groups: np.ndarray) -> np.ndarray:
            own = jax.random.fold_in(key, term.number)
            return term.future(own, groups, self.density, self.data, count)

        needed = [np.unique(term.members[members]) for term in self.state.terms]
        kept = [
            futures(term, groups) if 0 < len(groups) * horizon * count <= KEPT else None
            for term, groups in zip(self.state.terms, needed, strict=True)
        ]

        def of(real: np.ndarray, size: int) -> np.ndarray:
            batch, signal = np.resize(real, size), np.zeros((size, horizon, count))
            for term, groups, paths in zip(self.state.terms, needed, kept, strict=True):
                if paths is None:
                    paths = futures(term, groups := np.unique(term.members[batch]))
                signal += paths[groups.searchsorted(term.members[batch])]
            scores = [self._scores(self.state.beliefs, m, seed_of(key), count) for m in batch]
            inputs = np.stack(scores), take(self.measured[0], batch), self.data.sizes
            return np.asarray(_observed(key, batch, signal, *inputs, self.density))[: len(real)]

        return of

    def _scores(self, beliefs: tuple, group: Any, seed: list[int], count: int) -> np.ndarray:
        scores = np.zeros((count, len(self.density.names)))
        for belief in beliefs:
            scores[:, belief.place] = terms.drawn(belief, belief.owners[group], seed, count)
        return scores

    def _mean(self, member: int, signal: np.ndarray) -> Any:
        if isinstance(model := self.density.space.model, Observation):
            return np.asarray(model.mean(jax.numpy.asarray(signal)))
        return take(self.measured[0], member).restored(0, signal)


def _groups(term: terms.Term) -> np.ndarray:
    return term.groups if isinstance(term, Regressed) else term.members


def _double(tree: Any) -> Any:
    return jax.tree.map(lambda leaf: np.asarray(leaf, float), tree)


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
