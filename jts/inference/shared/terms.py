"""One term of a shared model, for all its groups, given Gaussian evidence on their signals."""

import abc
import dataclasses
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax.scipy.special import logsumexp, ndtri
from jaxtyping import Array, Float, Int, PRNGKeyArray
from scipy import sparse

from jts.blocks import component
from jts.blocks.base import Block, everything
from jts.blocks.component import Component
from jts.blocks.linear import Noise
from jts.blocks.nonlinear import HeavyNoise, Known
from jts.blocks.unrolling import Unrolling
from jts.inference.density import Data, Density, over_draws
from jts.inference.shared import beliefs
from jts.inference.shared.beliefs import Belief
from jts.kernels import compiling, kalman
from jts.kernels.batching import batches, concatenate, take
from jts.kernels.lattice import lattice
from jts.kernels.precision import seed_of

# Numbers in the matrices that are factored at once, and in the states that are filtered at once.
FACTORED, FILTERED = 2**22, 2**21
# The factors of heavy tails are averaged over this many points, spread this much wider than usual.
TAIL_POINTS, STRETCH = 31, 1.6
# The tails are learned from about this many shocks. Factors are tabulated for these squared ones.
TAIL_SHOCKS, SQUARES = 2**14, np.geomspace(1e-2, 1e8, 201)
STEADYING_ROUNDS = 3
UNSEEN = 1e4  # typical steps


class Evidence(NamedTuple):
    """A log likelihood of pull·f − precision·f²/2 for each group's signal f at each step."""

    precision: Float[np.ndarray, "groups steps"]
    pull: Float[np.ndarray, "groups steps"]


@dataclasses.dataclass(frozen=True, eq=False)
class Term(abc.ABC):
    number: int  # among the model's terms
    members: Int[np.ndarray, " n"]  # the group of each series
    beliefs: tuple[Belief, ...]
    mean: Float[np.ndarray, "groups #steps"]
    variance: Float[np.ndarray, "groups #steps"]

    @abc.abstractmethod
    def updated(self, evidence: Evidence, density: Density, data: Data) -> "Term": ...

    @abc.abstractmethod
    def future(
        self, key: PRNGKeyArray, groups: np.ndarray, density: Density, data: Data, count: int
    ) -> Float[np.ndarray, "groups #horizon count"]:
        """`data.clock` runs on over the horizon."""

    def scores(self, density: Density) -> np.ndarray:
        return beliefs.scores(self.beliefs, self.members.max() + 1, len(density.names))


def start(
    number: int, members: np.ndarray, own: tuple[Belief, ...], density: Density, data: Data
) -> Term:
    """A term that has seen no evidence."""
    size, steps = members.max() + 1, len(data.clock)
    if not _heavy(density.terms[number]):
        scores = np.zeros((size, len(density.names)))
        first, second = (take(_lowered(scores + z, data, density, number), 0) for z in (0.0, 0.3))
        spread = first.covariance - np.diag(np.diag(first.covariance))
        moves = first.transition - second.transition, first.loading - second.loading
        if not any(
            np.any(x) for x in (*moves, spread, first.disturbance, first.drift, first.noise)
        ):
            basis = _basis(first, data.clock)
            rows, phases = np.unique(basis.round(9) + 0.0, axis=0, return_inverse=True)
            mean = np.tile(rows[:, : len(first.mean)] @ first.mean, (size, 1))
            mean = mean[:, phases] if len(rows) > 1 else mean
            return Fixed(number, members, own, mean, 0 * mean, rows, phases)
    zeros = np.zeros((size, steps))
    return Dynamic(number, members, own, zeros, zeros, np.ones((size, steps)))


@dataclasses.dataclass(frozen=True, eq=False)
class Fixed(Term):
    """A sum of known curves: a regression, from sums over the steps at which the curves agree."""

    rows: Float[np.ndarray, "phases d"]
    phases: Int[np.ndarray, " steps"]
    folded: Evidence | None = None

    def updated(self, evidence: Evidence, density: Density, data: Data) -> "Fixed":
        fold = sparse.csr_array(
            (np.ones(len(self.phases)), (self.phases, np.arange(len(self.phases))))
        )
        folded = (
            Evidence(*((fold @ part.T).T for part in evidence)) if len(self.rows) > 1 else evidence
        )
        centre, spread = self._prior(self.scores(density), density, data)
        parts = []
        for rows in self._chunks(np.arange(len(centre))):
            mean, inverse = self._solve(take(folded, rows), centre[rows], spread[rows])
            curves = (inverse * spread[rows, None, :] ** 0.5) @ self.rows.T
            parts.append((mean, np.sum(inverse**2, axis=1), np.sum(curves**2, axis=1)))
        mean, left, variance = concatenate(parts)
        slope, curvature = (mean - centre) / spread, (1 - left) / spread

        def objective(scores: np.ndarray) -> np.ndarray:
            moved, widened = self._prior(scores, density, data)
            return _gain(slope, curvature, widened - spread, moved - centre).sum(axis=1)

        own = self.beliefs
        for _ in range(STEADYING_ROUNDS):
            own = beliefs.revised(
                own, beliefs.scores(own, len(mean), len(density.names)), objective
            )
        steps = self.phases if len(self.rows) > 1 else slice(None)
        moments = {"mean": (mean @ self.rows.T)[:, steps], "variance": variance[:, steps]}
        return dataclasses.replace(self, beliefs=own, folded=folded, **moments)

    def future(
        self, key: PRNGKeyArray, groups: np.ndarray, density: Density, data: Data, count: int
    ) -> np.ndarray:
        scores, seed = self.scores(density), seed_of(key)
        centre, spread = self._prior(scores, density, data)
        signal = take(_lowered(scores, data, density, self.number), 0)
        basis = _basis(signal, data.clock)[len(self.phases) :]
        basis, parts = basis[: 1 if not np.ptp(basis, axis=0).any() else None], []
        for rows in self._chunks(groups):
            mean, inverse = self._solve(take(self.folded, rows), centre[rows], spread[rows])
            shape = (mean.shape[1], count)
            normals = np.stack([np.random.default_rng([*seed, g]).normal(size=shape) for g in rows])
            drawn = spread[rows, :, None] ** 0.5 * (inverse.swapaxes(1, 2) @ normals)
            parts.append(basis @ (mean[..., None] + drawn))
        return np.concatenate(parts)

    def _chunks(self, groups: np.ndarray) -> list[np.ndarray]:
        return np.array_split(
            groups, min(-(-len(groups) * max(self.rows.size, 1) // FACTORED), len(groups))
        )

    def _prior(
        self, scores: np.ndarray, density: Density, data: Data
    ) -> tuple[np.ndarray, np.ndarray]:
        signal = _lowered(scores, data, density, self.number)
        spread = np.hstack([np.diagonal(signal.covariance, axis1=1, axis2=2), signal.amplitude])
        # A coefficient that is known gets a trace of doubt, through which its value can be learned.
        return np.hstack([signal.mean, 0 * signal.amplitude]), spread + (1e-5 * data.step) ** 2

    def _solve(
        self, evidence: Any, centre: np.ndarray, spread: np.ndarray
    ) -> tuple[np.ndarray, np.ndarray]:
        """The coefficients' mean, and R with RᵀR their covariance, in units of the prior's sd."""
        scales = spread**0.5
        weighted = self.rows.T * scales[..., None] * evidence.precision[:, None, :] ** 0.5
        factor = np.linalg.cholesky(weighted @ weighted.swapaxes(1, 2) + np.eye(spread.shape[1]))
        inverse = _inverted(factor)
        pull = (evidence.pull - evidence.precision * (centre @ self.rows.T)) @ self.rows * scales
        return centre + scales * (inverse.swapaxes(1, 2) @ (inverse @ pull[..., None]))[
            ..., 0
        ], inverse


@dataclasses.dataclass(frozen=True, eq=False)
class Dynamic(Term):
    """States that move. The gradient of a Kalman filter's likelihood gives all their moments."""

    factors: Float[np.ndarray, "groups steps"]  # on the variance of its heavy noise, if it has any
    end: Any = None  # the states at the last step

    def updated(self, evidence: Evidence, density: Density, data: Data) -> "Dynamic":
        seen = evidence.precision > 0
        # Where nothing was seen, a value that tells nothing still yields the signal's moments.
        noise = 1 / np.where(seen, evidence.precision, (UNSEEN * data.step) ** -2)
        y = np.where(seen, evidence.pull * noise, self.mean)
        size = min(max(FILTERED // (y.shape[1] * 16), 1), len(y))
        # Only a large term repays a second compilation, without the gradient.
        spare = y.size > FILTERED

        def filtered(scores: np.ndarray, slopes: bool) -> Any:
            inputs, parts = (scores, y, noise, self.factors), []
            for rows, real in batches(np.arange(len(y)), size):
                found = _filter(*take(inputs, rows), data, density, self.number, slopes)
                parts.append(take(jax.device_get(found), slice(real)))
            return concatenate(parts)

        heavy = _heavy(density.terms[self.number])
        tails = [b for b in self.beliefs if density.names[b.place].endswith((".df", ".stability"))]
        others = [b for b in self.beliefs if all(b is not tail for tail in tails)]
        own = beliefs.revised(others, self.scores(density), lambda s: filtered(s, not spare)[0][0])
        table = beliefs.scores([*own, *tails], len(y), len(density.names))
        (_, end), (by_y, by_noise, by_factor, by_shift) = filtered(table, True)
        mean = y + noise * by_y
        variance = np.maximum(noise - noise**2 * (by_y**2 - 2 * by_noise), 0)
        factors = self.factors
        if heavy:
            given = factors, by_shift, by_shift**2 - 2 * by_factor, data, density, self.number
            own += beliefs.revised(
                tails, table, lambda scores: np.asarray(_tails(scores, *given)[0])
            )
            squares = factors + 2 * factors**2 * by_factor
            curves = np.asarray(_tails(table, *given)[1])
            factors = np.array(
                [np.interp(x, SQUARES, f) for x, f in zip(squares, curves, strict=True)]
            )
        own = tuple(sorted(own, key=lambda belief: belief.place))
        changes = {"mean": mean, "variance": variance, "factors": factors, "end": end}
        return dataclasses.replace(self, beliefs=own, **changes)

    def future(
        self, key: PRNGKeyArray, groups: np.ndarray, density: Density, data: Data, count: int
    ) -> np.ndarray:
        seed = seed_of(key)
        data = data._replace(clock=data.clock[self.mean.shape[1] - 1 :])
        parts = []
        for group in groups:
            scores = np.zeros((count, len(density.names)))
            rng = np.random.default_rng([*seed, group])
            for belief in self.beliefs:
                scores[:, belief.place] = drawn(belief, belief.owners[group], seed, count)
            end = jax.tree.map(lambda leaf: leaf.astype(float), take(self.end, group))
            normals = rng.standard_normal(
                (count, len(end.mean) + 3, len(data.clock) + 1), np.float32
            )
            parts.append(np.asarray(_onward(scores, normals, end, data, density, self.number)).T)
        return np.stack(parts)


def drawn(belief: Belief, owner: int, seed: list[int], count: int) -> np.ndarray:
    """Scores of one owner, the same whoever asks."""
    normals = np.random.default_rng([*seed, belief.place, owner, 1]).normal(size=count)
    return belief.mean[owner] + belief.sd[owner] * normals


def _gain(slope: Any, curvature: Any, widening: Any, shift: Any = 0.0) -> Any:
    """The change in a Gaussian log likelihood as one coefficient's prior widens and shifts."""
    damping = (1 + widening * curvature).clip(1e-12)
    quadratic = widening * slope**2 + 2 * slope * shift - curvature * shift**2
    return (quadratic / damping - damping.__array_namespace__().log(damping)) / 2


def _inverted(factors: np.ndarray) -> np.ndarray:
    """Lower triangular matrices, by halves, so that the work is in matrix products."""
    half = factors.shape[1] // 2
    if half < 8:
        return np.linalg.inv(factors)
    first, second = _inverted(factors[:, :half, :half]), _inverted(factors[:, half:, half:])
    inverse = np.zeros_like(factors)
    inverse[:, :half, :half], inverse[:, half:, half:] = first, second
    inverse[:, half:, :half] = -second @ factors[:, half:, :half] @ first
    return inverse


def _basis(signal: Component, clock: np.ndarray) -> Float[np.ndarray, "steps d"]:
    loadings = [signal.loading]
    for _ in clock[1:]:
        loadings.append(loadings[-1] @ signal.transition)
    return np.hstack([loadings, component.design(signal.waves, clock)])


def _heavy(term: Block) -> list[HeavyNoise]:
    return [block for block in everything(term) if isinstance(block, HeavyNoise)]


def _bound(scores: Array, data: Data, density: Density, number: int) -> Block:
    model = density.bound(scores, data.step, data).model
    return dataclasses.replace(density.terms_of(model)[number], by=None)


def _lowered(scores: np.ndarray, data: Data, density: Density, number: int) -> Component:
    return jax.device_get(_lower(scores, data._replace(clock=None), density, number))


@compiling.filter_jit
def _lower(scores: Any, data: Data, density: Density, number: int) -> Component:
    return jax.vmap(lambda own: _bound(own, data, density, number).lower())(scores)


@compiling.filter_jit
def _filter(
    scores: Any,
    y: Any,
    noise: Any,
    factors: Any,
    data: Data,
    density: Density,
    number: int,
    slopes: bool,
) -> Any:
    def likelihood(y: Array, noise: Array, factors: Array, shifts: Array, scores: Array) -> tuple:
        def given(block: Any) -> Any:
            if not isinstance(block, HeavyNoise):
                return block
            return Noise(block.scale * jnp.sqrt(factors)) + Known(block.scale * shifts, False)

        term = _bound(scores, data, density, number)
        term = jax.tree.map(given, term, is_leaf=lambda block: isinstance(block, HeavyNoise))
        space = Unrolling(data.clock).linear(term).space
        found = kalman.filter(space._replace(noise=space.noise + noise), y)
        return found.log_likelihood, take(found.filtered, -1)

    inputs = y, noise, factors, 0 * factors, scores
    if slopes:
        return jax.vmap(jax.value_and_grad(likelihood, (0, 1, 2, 3), has_aux=True))(*inputs)
    return (jax.vmap(likelihood)(*inputs),)


@compiling.filter_jit
def _tails(
    scores: Any, factors: Any, slope: Any, curvature: Any, data: Data, density: Density, number: int
) -> tuple[Array, Array]:
    """How well each group's tails suit its shocks, and the factor for each of SQUARES."""

    skip = -(-factors.size // TAIL_SHOCKS) | 1

    def one(scores: Array, factors: Array, slope: Array, curvature: Array) -> tuple[Array, Array]:
        (block,) = _heavy(_bound(scores, data, density, number))
        columns, used = iter(STRETCH * ndtri(lattice(TAIL_POINTS, 2).T)), []

        def normals() -> Array:
            used.append(next(columns))
            return used[-1]

        grid = (block.factors(normals) ** 2)[:, None]
        masses = jax.nn.log_softmax(sum(x**2 for x in used) * (STRETCH**-2 - 1) / 2)[:, None]
        gains = _gain(slope[::skip], curvature[::skip], grid - factors[::skip])
        chances = jax.nn.softmax(masses - (jnp.log(grid) + SQUARES / grid) / 2, axis=0)
        return skip * logsumexp(masses + gains, axis=0).sum(), 1 / jnp.sum(chances / grid, axis=0)

    return jax.vmap(one)(scores, factors, slope, curvature)


@compiling.filter_jit
def _onward(
    scores: Any, normals: Any, end: Any, data: Data, density: Density, number: int
) -> Array:
    """Paths from the last step, which is then dropped."""

    def path(scores: Array, normals: Array) -> Array:
        first, later = normals[3:, 0], normals[:, 1:].astype(scores.dtype)

        def drawn(block: Any) -> Any:
            if not isinstance(block, HeavyNoise):
                return block
            factors = block.factors(iter(later[:2]).__next__)
            return Noise(block.scale * factors) + Known(jnp.zeros(()), False)

        term = _bound(scores, data, density, number)
        term = jax.tree.map(drawn, term, is_leaf=lambda block: isinstance(block, HeavyNoise))
        space = Unrolling(data.clock).linear(term).space._replace(initial=end)
        states = kalman.generate(space, first, later[3:].T)
        return (jnp.sum(states * space.loading, axis=1) + jnp.sqrt(space.noise) * later[2])[1:]

    return over_draws(path, scores, normals)
