"""Markov chains for a log density of a vector, behind the interface of NumPyro's kernels."""

from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float, PRNGKeyArray
from numpyro.infer import HMC, NUTS
from numpyro.infer.mcmc import MCMCKernel
lazy from blackjax.mcmc import random_walk

ACCEPTANCE = 0.25
Potential = Callable[[Float[Array, " d"]], Float[Array, ""]]


class _WalkState(NamedTuple):
    z: Array
    log_density: Array
    log_scale: Array
    warmup_left: Array
    accept_prob: Array
    diverging: Array
    rng_key: Array


def metropolis_step(
    key: PRNGKeyArray, potential: Potential, z: Array, log_density: Array, propose: Callable
) -> tuple[Array, Array, Array]:
    """BlackJAX's, for a symmetric `propose(key, z)`. Gives z, its log density and the chance."""
    state = random_walk.RWState(z, log_density)
    state, info = random_walk.build_rmh()(key, state, lambda z: -potential(z), propose)
    return *state, info.acceptance_rate


class RandomWalk(MCMCKernel):
    """Random-walk Metropolis-Hastings, which tunes its step in warm-up."""

    sample_field = "z"

    def __init__(self, potential_fn: Potential) -> None:
        self.potential_fn = potential_fn

    def init(self, rng_key: Array, num_warmup: int, init_params: Array, *_: Any) -> _WalkState:
        level = -self.potential_fn(init_params)
        log_scale = jnp.full_like(level, jnp.log(2.38 / len(init_params) ** 0.5))
        counts = jnp.int32(num_warmup), 0 * log_scale, jnp.array(False)
        return _WalkState(init_params, level, log_scale, *counts, rng_key)

    def sample(self, state: _WalkState, *_: Any) -> _WalkState:
        def propose(key: Array, z: Array) -> Array:
            return z + jnp.exp(state.log_scale) * jax.random.normal(key, z.shape, z.dtype)

        key, own = jax.random.split(state.rng_key)
        z, level, chance = metropolis_step(own, self.potential_fn, *state[:2], propose)
        log_scale = state.log_scale + (state.warmup_left > 0) * (chance - ACCEPTANCE) / 4
        return _WalkState(z, level, log_scale, state.warmup_left - 1, chance, state.diverging, key)


def kernel(name: str, potential: Potential) -> MCMCKernel:
    """For coordinates in which the posterior is already about standard."""
    if name == "mh":
        return RandomWalk(potential)
    options = {"potential_fn": potential, "step_size": 0.3, "adapt_mass_matrix": False}
    if name == "hmc":
        return HMC(**options, num_steps=8, trajectory_length=None)
    return NUTS(**options, max_tree_depth=5)


class Chains(NamedTuple):
    draws: Float[Array, "chains draws d"]
    acceptance: Float[Array, "chains draws"]
    divergent: Array


def sample(
    key: PRNGKeyArray,
    sampler: MCMCKernel,
    starts: Float[Array, "chains d"],
    warmup: int,
    draws: int,
    thinning: int,
) -> Chains:
    """Run chains side by side. Unlike NumPyro's `MCMC`, this keeps no state of its own."""

    def chain(key: Array, start: Array) -> Chains:
        def step(state: Any, _: None) -> tuple[Any, Chains]:
            state = sampler.sample(state, (), {})
            return state, Chains(state.z, state.accept_prob, state.diverging)

        first = sampler.init(key, warmup, start, (), {})
        steps = jax.lax.scan(step, first, length=warmup + draws * thinning)[1]
        return jax.tree.map(lambda leaf: leaf[warmup + thinning - 1 :: thinning], steps)

    return jax.vmap(chain)(jax.random.split(key, len(starts)), starts)
