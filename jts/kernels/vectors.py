"""State spaces with several outputs, and outputs that add up several steps."""

import jax
import jax.numpy as jnp
from jax.scipy.linalg import block_diag
from jaxtyping import Array, Float

from jts.kernels import linalg
from jts.kernels.kalman import Gaussian, StateSpace


def full(space: StateSpace) -> StateSpace:
    """With a transition that is as large as the state."""
    still = jnp.eye(len(space.initial.mean) - space.transition.shape[-1])
    padded = jnp.vectorize(lambda move: block_diag(move, still), signature="(p,p)->(d,d)")
    return space._replace(transition=padded(space.transition)) if len(still) else space


def lagged(space: StateSpace, lags: int) -> StateSpace:
    """With more states at its end: the signal, noise and all, at this step and at those before.

    `space` has a loading for each step, and is otherwise the same at all. The result has none.
    """
    size, space = len(space.initial.mean), full(space)

    def widened(loading: Array) -> tuple[Array, Array]:
        mix = jnp.pad(jnp.vstack([jnp.eye(size), loading[None]]), [(0, lags - 1), (0, 0)])
        return mix, jnp.zeros(size + lags).at[size].set(1)

    def spread(loading: Array, covariance: Array) -> Array:
        mix, unit = widened(loading)
        return mix @ covariance @ mix.T + space.noise * jnp.outer(unit, unit)

    def moves(loading: Array) -> tuple[Array, Array]:
        older = jnp.pad(jnp.eye(lags, k=-1), [(size, 0), (0, 0)])
        transition = jnp.hstack([widened(loading)[0] @ space.transition, older])
        return transition, spread(loading, space.disturbance)

    first = jnp.atleast_2d(space.loading)[0]
    initial = Gaussian(
        widened(first)[0] @ space.initial.mean, spread(first, space.initial.covariance)
    )
    steady = space.loading.ndim == 1
    found = moves(first) if steady else jax.vmap(moves)(jnp.roll(space.loading, -1, axis=0))
    return StateSpace(initial, *found, jnp.zeros(size + lags), jnp.zeros(()))


def summed(weights: Float[Array, " lags"], x: Float[Array, " steps"]) -> Float[Array, " steps"]:
    """Σ weights[j]·x(t − j), in which steps before the first count as zero."""
    return sum(w * jnp.pad(x, (lag, 0))[: len(x)] for lag, w in enumerate(weights))  # type: ignore[return-value]


def log_likelihood(space: StateSpace, y: Float[Array, "steps n"]) -> Float[Array, ""]:
    """`space` has a loading and a noise for each step and output. NaN marks a missing value.

    The outputs' noises are independent, so they are taken in one at a time (Durbin and Koopman,
    2012, section 6.4).
    """

    def observe(state: Gaussian, now: tuple) -> tuple[Gaussian, tuple[Array, Array]]:
        loading, noise, value, seen = now
        cross = jnp.sum(state.covariance * loading[None], axis=1)
        variance = jnp.where(seen, jnp.sum(loading * cross) + noise, 1)
        error = seen * (value - jnp.sum(loading * state.mean))
        gain = cross * seen / variance
        after = Gaussian(state.mean + gain * error, state.covariance - jnp.outer(gain, cross))
        return after, (error, variance)

    def step(state: Gaussian, now: tuple) -> tuple[Gaussian, tuple]:
        own = space._replace(**now[0])
        state, found = jax.lax.scan(observe, state, now[1], unroll=y.shape[1] <= linalg.UNROLLED)
        spread = own.transition @ state.covariance @ own.transition.T + own.disturbance
        return Gaussian(own.transition @ state.mean, (spread + spread.T) / 2), found

    varying = {n: p for n in ("transition", "disturbance") if (p := getattr(space, n)).ndim > 2}
    outputs = space.loading, space.noise, jnp.nan_to_num(y), (seen := ~jnp.isnan(y))
    errors, variances = jax.lax.scan(step, space.initial, (varying, outputs))[1]
    return -jnp.sum(seen * jnp.log(2 * jnp.pi * variances) + errors**2 / variances) / 2


def collapsed_log_likelihood(
    space: StateSpace, loadings: Float[Array, "n k"], y: Float[Array, "steps n"]
) -> Float[Array, ""]:
    """Likewise of many outputs, which are `loadings` times the k that `space` has, plus noise.

    Each step is reduced to k numbers, and the rest tell nothing of the state (Jungbacker and
    Koopman, 2015). All noise must be positive.
    """
    seen, y = ~jnp.isnan(y), jnp.nan_to_num(y)
    weighted = loadings[None] * (precisions := seen / space.noise)[..., None]
    roots = jax.vmap(linalg.root)(jnp.sum(weighted[..., None] * loadings[None, :, None], axis=1))
    few = jax.vmap(linalg.whiten)(roots, jnp.sum(weighted * y[..., None], axis=1)[..., None])[
        ..., 0
    ]
    rest = jnp.sum(seen * jnp.log(2 * jnp.pi * space.noise) + precisions * y**2)
    rest -= jnp.sum(few**2 + jnp.log(2 * jnp.pi))
    reduced = space._replace(loading=roots.mT @ space.loading, noise=jnp.ones_like(few))
    return log_likelihood(reduced, few) - rest / 2
