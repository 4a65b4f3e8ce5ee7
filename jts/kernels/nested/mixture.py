"""A mixture of Student-t distributions, fitted to points by expectation-maximisation."""

import math
from typing import NamedTuple

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float, PRNGKeyArray

from jts.kernels import linalg
from jts.kernels.resampling import resampled

FREEDOM = 10
MOST_COMPONENTS = 32
POINTS_PER_PARAMETER = 2
TINY = 5


class Mixture(NamedTuple):
    log_weights: Float[Array, " k"]
    means: Float[Array, "k d"]
    roots: Float[Array, "k d d"]
    whitening: Float[Array, "k d d"]

    def log_density(self, x: Float[Array, "n d"]) -> Float[Array, " n"]:
        d = x.shape[1]
        constant = math.lgamma((FREEDOM + d) / 2) - math.lgamma(FREEDOM / 2)
        constant -= d / 2 * math.log(FREEDOM * math.pi)
        heights, squares = self._parts(x)
        # By whole powers, since a log for each component and point would be most of a run's time.
        top = heights.max()
        roots = jnp.exp((heights - top) / (FREEDOM + d)) * jax.lax.rsqrt(1 + squares / FREEDOM)
        largest = roots.max(axis=0)
        rest = jnp.sum((roots / largest[None]) ** (FREEDOM + d), axis=0)
        return (FREEDOM + d) * jnp.log(largest) + jnp.log(rest) + top + constant

    def sample(self, key: PRNGKeyArray, count: int) -> Float[Array, "count d"]:
        d = self.means.shape[1]
        uniforms = jax.random.uniform(key, (count, d + FREEDOM // 2 + 1), jnp.float32, 2**-24)
        normals = (2**0.5 * jax.lax.erf_inv(2 * uniforms[:, :d] - 1)).astype(self.means.dtype)
        chi_square = -2 * jnp.log(uniforms[:, d:-1].prod(axis=1, keepdims=True))
        picks = resampled(jnp.exp(self.log_weights), count, uniforms[0, -1])
        spread = jnp.sum(self.roots[picks] * normals[:, None, :], axis=2)
        return self.means[picks] + spread * jnp.sqrt(FREEDOM / chi_square)

    def _parts(self, x: Array) -> tuple[Float[Array, "k 1"], Float[Array, "k n"]]:
        deviations = x.T[None] - self.means[:, :, None]
        white = _product(self.whitening, deviations)
        log_volumes = jnp.log(jnp.diagonal(self.roots, axis1=1, axis2=2)).sum(axis=1)
        return (self.log_weights - log_volumes)[:, None], jnp.sum(white**2, axis=1)


def _product(matrices: Float[Array, "k d d"], columns: Float[Array, "k d n"]) -> Array:
    """Tiny ones are quicker as sums, which XLA joins with what is around them."""
    if (size := columns.shape[1]) > TINY:
        return matrices @ columns
    return sum(matrices[:, :, j, None] * columns[:, None, j] for j in range(size))  # type: ignore[return-value]


def most_components(points: int, d: int) -> int:
    return min(max(points // (POINTS_PER_PARAMETER * (d * (d + 3) // 2)), 3), MOST_COMPONENTS)


def fit(x: Float[Array, "n d"], components: int, rounds: int) -> Mixture:
    """The first component covers all the points. Others that hold too few of them are dropped."""
    n, d = x.shape

    def improve(_: int, state: tuple[Array, Mixture]) -> tuple[Array, Mixture]:
        shares = state[0].at[0].set(1)
        counts = shares.sum(axis=1)
        shares /= jnp.maximum(counts, 1e-3)[:, None]
        means = shares @ x
        deviations = x.T[None] - means[:, :, None]
        scatter = (deviations * shares[:, None, :]) @ deviations.mT
        # The fewer points a component has, the more of the overall shape it takes, at its own size.
        sizes = jnp.mean(jnp.diagonal(scatter / scatter[:1], axis1=1, axis2=2), axis=1)
        borrowed = (d / (counts + d))[:, None, None]
        shape = scatter[:1] * (sizes[:, None, None] + 1e-6)
        roots, whitening = jax.vmap(linalg.factors)((1 - borrowed) * scatter + borrowed * shape)
        weights = jnp.where(counts > d + 2, counts, 0).at[0].set(n / 10)
        mixture = Mixture(jnp.log(weights / weights.sum()), means, roots, whitening)
        heights, squares = mixture._parts(x)
        return jax.nn.softmax(heights - squares / 2, axis=0), mixture

    square = jnp.zeros((components, d, d), x.dtype)
    start = _first_shares(x, components), Mixture(square[:, 0, 0], square[:, 0], square, square)
    return jax.lax.fori_loop(0, rounds, improve, start)[1]


def _first_shares(x: Array, components: int) -> Float[Array, "k n"]:
    """Each point goes to its nearest centre. These alternate between far points and usual ones."""
    # In the cube itself, where modes at its faces have no long tails.
    x = jax.nn.sigmoid(x)
    x /= x.std(axis=0, keepdims=True) + jnp.finfo(x.dtype).tiny

    def add(k: Array, state: tuple[Array, Array]) -> tuple[Array, Array]:
        nearest, owners = state
        pick = jnp.where(k % 3 == 1, k * len(x) // components, jnp.argmax(nearest))
        distances = jnp.sum((x - x[pick][None]) ** 2, axis=1)
        return jnp.minimum(nearest, distances), jnp.where(distances < nearest, k, owners)

    start = jnp.full(len(x), jnp.inf, x.dtype), jnp.zeros(len(x), int)
    owners = jax.lax.fori_loop(1, components, add, start)[1]
    return jax.nn.one_hot(owners, components, dtype=x.dtype, axis=0)
