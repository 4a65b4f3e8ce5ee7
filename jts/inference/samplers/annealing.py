"""The evidence of a model with many scores, by sequential Monte Carlo from the prior.

The likelihood's power rises in steps that each cost a set share of the particles' weight. After
each, they are resampled and take a Hamiltonian move (Del Moral, Doucet and Jasra, 2006).
"""

from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax.scipy.special import logsumexp
from jaxtyping import Array, Float, PRNGKeyArray

from jts.inference.samplers.markov import LogLikelihood, jumped
from jts.kernels.nested.cube import resampled

PARTICLES, LEAPS, MOST_STAGES = 64, 10, 2000
RETAINED, ACCEPTANCE = 0.97, 0.7


class _State(NamedTuple):
    z: Float[Array, "particles d"]
    power: Array
    log_evidence: Array
    step: Array
    stage: Array


def log_evidence(
    key: PRNGKeyArray, log_likelihood: LogLikelihood, size: int, named: int, rugged: np.ndarray
) -> Array:
    """One estimate, NaN if it did not finish. The first `named` scores get steps of their own."""

    def move(key: PRNGKeyArray, z: Array, power: Array, steps: Array) -> tuple[Array, Array]:
        def energy(z: Array) -> Array:
            return z @ z / 2 - power * log_likelihood(z)

        def leap(state: tuple[Array, Array], weight: Array) -> tuple[tuple[Array, Array], tuple]:
            z, momentum = state
            level, slope = jax.value_and_grad(energy)(z)
            momentum -= weight * steps * slope
            return (z + steps * momentum, momentum), (z, level)

        first, second, third = jax.random.split(key, 3)
        z = jumped(third, energy, z, rugged) if len(rugged) else z
        momentum = jax.random.normal(first, z.shape, jnp.float32).astype(z.dtype)
        weights = jnp.ones(LEAPS + 1).at[np.array([0, -1])].set(0.5)
        (_, last), (places, levels) = jax.lax.scan(leap, (z, momentum), weights)
        gain = levels[0] - levels[-1] + (momentum @ momentum - last @ last) / 2
        accepted = jnp.log(jax.random.uniform(second)) < gain
        return jnp.where(accepted, places[-1], z), accepted

    def stage(state: _State) -> _State:
        first, second = jax.random.split(jax.random.fold_in(key, state.stage))
        logs = jax.vmap(log_likelihood)(state.z)
        rises = (1 - state.power) * 0.7 ** jnp.arange(80)
        weights = jax.nn.softmax(rises[:, None] * logs, axis=1)
        enough = 1 / jnp.sum(weights**2, axis=1) >= RETAINED * jnp.isfinite(logs).sum()
        choice = jnp.argmax(enough.at[-1].set(True))
        z = state.z[resampled(weights[choice], PARTICLES, jax.random.uniform(first))]
        spreads = jnp.ones(size).at[:named].set(jnp.clip(z[:, :named].std(axis=0), 1e-3, 1))
        power = jnp.where(choice == 0, 1.0, state.power + rises[choice])
        steps = state.step * spreads.at[rugged].set(0)
        keys = jax.random.split(second, PARTICLES)
        z, accepted = jax.vmap(move, (0, 0, None, None))(keys, z, power, steps)
        total = state.log_evidence + logsumexp(rises[choice] * logs) - jnp.log(PARTICLES)
        step = jnp.minimum(state.step * jnp.exp(accepted.mean() - ACCEPTANCE), 0.25)
        return _State(z, power, total, step, state.stage + 1)

    z, zero = jax.random.normal(key, (PARTICLES, size)), jnp.zeros(())
    start = _State(z, zero, zero, zero + 0.1, jnp.int32(1))
    end = jax.lax.while_loop(lambda now: (now.power < 1) & (now.stage < MOST_STAGES), stage, start)
    return jnp.where(end.power < 1, jnp.nan, end.log_evidence)
