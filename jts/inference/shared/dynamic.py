"""A term of a shared model whose states move."""

import dataclasses
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax.scipy.special import logsumexp, ndtri
from jaxtyping import Array, Float, PRNGKeyArray

from jts.blocks.linear import Noise
from jts.blocks.nonlinear import HeavyNoise, Known
from jts.blocks.unrolling import Unrolling
from jts.inference.density import Data, Density, over_draws
from jts.inference.shared import beliefs
from jts.inference.shared.terms import Evidence, Term, bound, drawn, gain, heavy_in
from jts.kernels import compiling, kalman
from jts.kernels.batching import batches, concatenate, take
from jts.kernels.lattice import lattice
from jts.kernels.precision import seed_of

# Numbers in the states that are filtered at once.
FILTERED = 2**21
# The factors of heavy tails are averaged over this many points, spread this much wider than usual.
TAIL_POINTS, STRETCH = 31, 1.6
# The tails are learned from about this many shocks. Factors are tabulated for these squared ones.
TAIL_SHOCKS, SQUARES = 2**14, np.geomspace(1e-2, 1e8, 201)
UNSEEN = 1e4  # typical steps


@dataclasses.dataclass(frozen=True, eq=False)
class Dynamic(Term):
    """States that move. The gradient of a Kalman filter's likelihood gives all their moments."""

    factors: Float[np.ndarray, "groups steps"]  # on the variance of its heavy noise, if it has any
    end: Any = None  # the states at the last step
    predicted: Any = None

    @property
    def ahead(self) -> np.ndarray:
        return self.mean if self.predicted is None else self.predicted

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

        heavy = heavy_in(density.terms[self.number])
        tails = [b for b in self.beliefs if density.names[b.place].endswith((".df", ".stability"))]
        others = [b for b in self.beliefs if all(b is not tail for tail in tails)]
        own = beliefs.revised(others, self.scores(density), lambda s: filtered(s, not spare)[0][0])
        table = beliefs.scores([*own, *tails], len(y), len(density.names))
        (_, (end, predicted)), (by_y, by_noise, by_factor, by_shift) = filtered(table, True)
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
        return dataclasses.replace(self, beliefs=own, predicted=predicted, **changes)

    def future(
        self, key: PRNGKeyArray, groups: np.ndarray, density: Density, data: Data, count: int
    ) -> np.ndarray:
        seed = seed_of(key)
        data = data.sizes._replace(clock=data.clock[self.mean.shape[1] - 1 :])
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

        term = bound(scores, data, density, number)
        term = jax.tree.map(given, term, is_leaf=lambda block: isinstance(block, HeavyNoise))
        space = Unrolling(data.clock).linear(term).space
        found = kalman.filter(space._replace(noise=space.noise + noise), y)
        return found.log_likelihood, (take(found.filtered, -1), found.mean)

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
        (block,) = heavy_in(bound(scores, data, density, number))
        columns, used = iter(STRETCH * ndtri(lattice(TAIL_POINTS, 2).T)), []

        def normals() -> Array:
            used.append(next(columns))
            return used[-1]

        grid = (block.factors(normals) ** 2)[:, None]
        masses = jax.nn.log_softmax(sum(x**2 for x in used) * (STRETCH**-2 - 1) / 2)[:, None]
        gains = gain(slope[None, ::skip], curvature[None, ::skip], grid - factors[None, ::skip])
        chances = jax.nn.softmax(masses - (jnp.log(grid) + SQUARES[None] / grid) / 2, axis=0)
        return skip * logsumexp(masses + gains, axis=0).sum(), 1 / jnp.sum(chances / grid, axis=0)

    return jax.vmap(one)(scores, factors, slope, curvature)


@compiling.filter_jit
def _onward(
    scores: Any, normals: Any, end: Any, data: Data, density: Density, number: int
) -> Array:
    """Paths from the last step, which is then dropped."""

    def path(scores: Array, normals: Array) -> Array:
        first, later = normals[3:, 0], normals[:, 1:].astype(scores.dtype)

        def known(block: Any) -> Any:
            if not isinstance(block, HeavyNoise):
                return block
            factors = block.factors(iter(later[:2]).__next__)
            return Noise(block.scale * factors) + Known(jnp.zeros(()), False)

        term = bound(scores, data, density, number)
        term = jax.tree.map(known, term, is_leaf=lambda block: isinstance(block, HeavyNoise))
        space = Unrolling(data.clock).linear(term).space._replace(initial=end)
        states = kalman.generate(space, first, later[3:].T)
        return (jnp.sum(states * space.loading, axis=1) + jnp.sqrt(space.noise) * later[2])[1:]

    return over_draws(path, scores, normals)
