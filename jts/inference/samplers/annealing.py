"""The evidence of a model with many scores, by BlackJAX's adaptive tempered SMC from the prior.

The likelihood's power rises in steps that each cost a set share of the particles' weight. After
each, they are resampled and take a Hamiltonian move (Del Moral, Doucet and Jasra, 2006).
"""

from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from blackjax.mcmc import hmc
from blackjax.smc import adaptive_tempered, resampling
from jaxtyping import Array, PRNGKeyArray

from jts.inference.samplers.markov import LogLikelihood, jumped

PARTICLES, LEAPS, MOST_STAGES = 64, 10, 2000
RETAINED, ACCEPTANCE = 0.97, 0.7
# The search for the next power needs finite numbers.
LEAST = -1e12


class _State(NamedTuple):
    smc: Any
    log_evidence: Array
    step: Array
    stage: Array


def log_evidence(
    key: PRNGKeyArray, log_likelihood: LogLikelihood, size: int, named: int, rugged: np.ndarray
) -> Array:
    """One estimate, NaN if it did not finish. The first `named` scores get steps of their own."""

    def move(key: PRNGKeyArray, state: Any, log_density: Callable, steps: Array) -> tuple:
        first, second = jax.random.split(key)
        if len(rugged):
            z = jumped(first, lambda z: -log_density(z), state.position, rugged)
            state = hmc.init(z, log_density)
        return hmc.build_kernel()(second, state, log_density, 1.0, steps**2, LEAPS)

    kernel = adaptive_tempered.build_kernel(
        lambda z: -z @ z / 2,
        lambda z: jnp.maximum(log_likelihood(z), LEAST),
        move,
        hmc.init,
        resampling.systematic,
        RETAINED,
    )

    def stage(state: _State) -> _State:
        spreads = jnp.clip(state.smc.particles[:, :named].std(axis=0), 1e-3, 1)
        steps = state.step * jnp.ones(size).at[:named].set(spreads).at[rugged].set(1e-8)
        smc, info = kernel(
            jax.random.fold_in(key, state.stage), state.smc, 1, {"steps": steps[None]}
        )
        step = state.step * jnp.exp(info.update_info.is_accepted.mean() - ACCEPTANCE)
        total = state.log_evidence + info.log_likelihood_increment
        return _State(smc, total, jnp.minimum(step, 0.25), state.stage + 1)

    smc, zero = adaptive_tempered.init(jax.random.normal(key, (PARTICLES, size))), jnp.zeros(())
    end = jax.lax.while_loop(
        lambda now: (now.smc.tempering_param < 1) & (now.stage < MOST_STAGES),
        stage,
        _State(smc._replace(tempering_param=zero), zero, zero + 0.1, jnp.int32(1)),
    )
    return jnp.where(end.smc.tempering_param < 1, jnp.nan, end.log_evidence)
