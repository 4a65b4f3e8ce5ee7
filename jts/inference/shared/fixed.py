"""Terms of a shared model that are sums of known curves, each with a constant coefficient."""

import dataclasses
from typing import Any

import numpy as np
from jaxtyping import Float, Int, PRNGKeyArray
from scipy import sparse

from jts.blocks import component
from jts.blocks.component import Component
from jts.inference.density import Data, Density
from jts.inference.shared import beliefs
from jts.inference.shared.beliefs import Belief
from jts.inference.shared.terms import Evidence, Term, gain, lowered, regressors
from jts.kernels.batching import concatenate, take
from jts.kernels.precision import seed_of

# Numbers in the matrices that are factored at once.
FACTORED = 2**22
STEADYING_ROUNDS = 3


@dataclasses.dataclass(frozen=True, eq=False)
class Fixed(Term):
    """The same curves for all series: a regression, from sums over the steps where they agree."""

    rows: Float[np.ndarray, "phases d"]
    phases: Int[np.ndarray, " steps"]
    folded: Evidence | None = None

    @staticmethod
    def of(
        number: int, members: np.ndarray, own: tuple[Belief, ...], density: Density, data: Data
    ) -> "Fixed | None":
        """One that has seen no evidence, or None if the term's states move."""
        scores = np.zeros((members.max() + 1, len(density.names)))
        first, second = (take(lowered(scores + z, data, density, number), 0) for z in (0.0, 0.3))
        spread = first.covariance - np.diag(np.diag(first.covariance))
        moves = first.transition - second.transition, first.loading - second.loading
        if any(np.any(x) for x in (*moves, spread, first.disturbance, first.drift, first.noise)):
            return None
        rows, phases = np.unique(
            _basis(first, data.clock).round(9) + 0.0, axis=0, return_inverse=True
        )
        mean = np.tile(rows[:, : len(first.mean)] @ first.mean, (len(scores), 1))
        mean = mean[:, phases] if len(rows) > 1 else mean
        return Fixed(number, members, own, mean, 0 * mean, rows, phases)

    def updated(self, evidence: Evidence, density: Density, data: Data) -> "Fixed":
        steps = np.arange(len(self.phases))
        fold = sparse.csr_array((np.ones(len(steps)), (self.phases, steps)))
        varies = len(self.rows) > 1
        folded = Evidence(*((fold @ part.T).T for part in evidence)) if varies else evidence
        centre, spread = _prior(self.scores(density), density, data, self.number)
        parts = []
        for rows in self._chunks(np.arange(len(centre))):
            mean, root = self._solved(take(folded, rows), centre[rows], spread[rows])
            curves = root @ self.rows.T
            parts.append((mean, np.sum(root**2, axis=1), np.sum(curves**2, axis=1)))
        mean, left, variance = concatenate(parts)
        own = _revised(self.beliefs, (centre, spread), (mean, left), density, data, self.number)
        places = self.phases if varies else slice(None)
        moments = {"mean": (mean @ self.rows.T)[:, places], "variance": variance[:, places]}
        return dataclasses.replace(self, beliefs=own, folded=folded, **moments)

    def future(
        self, key: PRNGKeyArray, groups: np.ndarray, density: Density, data: Data, count: int
    ) -> np.ndarray:
        scores = self.scores(density)
        centre, spread = _prior(scores, density, data, self.number)
        signal = take(lowered(scores, data, density, self.number), 0)
        basis = _basis(signal, data.clock)[len(self.phases) :]
        basis, parts = basis[: 1 if not np.ptp(basis, axis=0).any() else None], []
        for rows in self._chunks(groups):
            found = self._solved(take(self.folded, rows), centre[rows], spread[rows])
            parts.append(basis @ _drawn(key, rows, *found, count))
        return np.concatenate(parts)

    def _chunks(self, groups: np.ndarray) -> list[np.ndarray]:
        count = -(-len(groups) * max(self.rows.size, 1) // FACTORED)
        return np.array_split(groups, min(count, len(groups)))

    def _solved(self, evidence: Any, centre: np.ndarray, spread: np.ndarray) -> tuple[Any, Any]:
        gram = (self.rows.T * evidence.precision[:, None, :]) @ self.rows
        return _solved(gram, evidence.pull @ self.rows, centre, spread)


@dataclasses.dataclass(frozen=True, eq=False)
class Regressed(Term):
    """Each series' own regressors. So each has its own signal, though `groups` share coefficients.

    The beliefs' owners are listed by series.
    """

    groups: Int[np.ndarray, " n"]
    design: Float[np.ndarray, "n steps r"]
    found: tuple = ()  # as `_solved` gives it

    @staticmethod
    def of(
        number: int, groups: np.ndarray, own: tuple[Belief, ...], density: Density, data: Data
    ) -> "Regressed":
        design = regressors(data, density, number)
        own = tuple(belief._replace(owners=belief.owners[groups]) for belief in own)
        centre, _ = _prior(np.zeros((len(groups), len(density.names))), density, data, number)
        mean = (design @ centre[..., None])[..., 0]
        return Regressed(number, np.arange(len(groups)), own, mean, 0 * mean, groups, design)

    def updated(self, evidence: Evidence, density: Density, data: Data) -> "Regressed":
        x, (_, firsts) = self.design, np.unique(self.groups, return_index=True)
        adding = sparse.csr_array((np.ones(len(x)), (self.groups, self.members)))
        gram = (x * evidence.precision[..., None]).swapaxes(1, 2) @ x
        gram = (adding @ gram.reshape(len(x), -1)).reshape(-1, *gram.shape[1:])
        prior = _prior(self.scores(density)[firsts], density, data, self.number)
        mean, root = _solved(gram, adding @ (evidence.pull[:, None] @ x)[:, 0], *prior)
        by_group = tuple(b._replace(owners=b.owners[firsts]) for b in self.beliefs)
        own = _revised(by_group, prior, (mean, np.sum(root**2, axis=1)), density, data, self.number)
        return dataclasses.replace(
            self,
            beliefs=tuple(b._replace(owners=b.owners[self.groups]) for b in own),
            mean=(x @ mean[self.groups, :, None])[..., 0],
            variance=np.sum((x @ root[self.groups].swapaxes(1, 2)) ** 2, axis=2),
            found=(mean, root),
        )

    def coefficients(
        self, key: PRNGKeyArray, rows: np.ndarray, count: int
    ) -> Float[np.ndarray, "rows r count"]:
        mean, root = take(self.found, self.groups[rows])
        return _drawn(key, self.groups[rows], mean, root, count)

    def future(
        self, key: PRNGKeyArray, groups: np.ndarray, density: Density, data: Data, count: int
    ) -> np.ndarray:
        x = regressors(data._replace(columns=data.columns[groups]), density, self.number)  # type: ignore[index]
        return x[:, self.mean.shape[1] :] @ self.coefficients(key, groups, count)


def inverted(factors: np.ndarray) -> np.ndarray:
    """Lower triangular matrices, by halves, so that the work is in matrix products."""
    half = factors.shape[1] // 2
    if half < 8:
        return np.linalg.inv(factors)
    first, second = inverted(factors[:, :half, :half]), inverted(factors[:, half:, half:])
    inverse = np.zeros_like(factors)
    inverse[:, :half, :half], inverse[:, half:, half:] = first, second
    inverse[:, half:, :half] = -second @ factors[:, half:, :half] @ first
    return inverse


def _basis(signal: Component, clock: np.ndarray) -> Float[np.ndarray, "steps d"]:
    loadings = [signal.loading]
    for _ in clock[1:]:
        loadings.append(loadings[-1] @ signal.transition)
    return np.hstack([loadings, component.design(signal.waves, clock)])


def _prior(scores: np.ndarray, density: Density, data: Data, number: int) -> tuple:
    """Each coefficient's mean and variance."""
    signal = lowered(scores, data, density, number)
    own, variances = signal.coefficients, np.diagonal(signal.covariance, axis1=1, axis2=2)
    spread = np.hstack([variances, signal.amplitude, own[..., 1]])
    # A coefficient that is known gets a trace of doubt, through which its value can be learned.
    trace = (1e-5 * data.step) ** 2
    return np.hstack([signal.mean, 0 * signal.amplitude, own[..., 0]]), spread + trace


def _solved(gram: np.ndarray, pull: np.ndarray, centre: np.ndarray, spread: np.ndarray) -> tuple:
    """The coefficients' mean, and R with RᵀR their covariance."""
    scales = spread[:, None] ** 0.5
    factor = np.linalg.cholesky(gram * scales * scales.swapaxes(1, 2) + np.eye(spread.shape[1]))
    root = inverted(factor) * scales
    moves = root.swapaxes(1, 2) @ (root @ (pull[..., None] - gram @ centre[..., None]))
    return centre + moves[..., 0], root


def _revised(
    own: tuple, prior: tuple, posterior: tuple, density: Density, data: Data, number: int
) -> tuple[Belief, ...]:
    """Given the coefficients' means and variances, before the evidence and after it."""
    (centre, spread), (mean, left) = prior, posterior
    slope, curvature = (mean - centre) / spread, (1 - left / spread) / spread

    def objective(scores: np.ndarray) -> np.ndarray:
        moved, widened = _prior(scores, density, data, number)
        return gain(slope, curvature, widened - spread, moved - centre).sum(axis=1)

    for _ in range(STEADYING_ROUNDS):
        own = beliefs.revised(own, beliefs.scores(own, len(mean), len(density.names)), objective)
    return own


def _drawn(
    key: PRNGKeyArray, groups: np.ndarray, mean: np.ndarray, root: np.ndarray, count: int
) -> Float[np.ndarray, "groups d count"]:
    """The same for a group whoever asks."""
    seed, shape = seed_of(key), (mean.shape[1], count)
    normals = np.stack([np.random.default_rng([*seed, g]).normal(size=shape) for g in groups])
    return mean[..., None] + root.swapaxes(1, 2) @ normals
