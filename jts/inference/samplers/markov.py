"""Markov chains on scores: NumPyro's NUTS, with Metropolis jumps where there is no gradient."""

from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float, PRNGKeyArray
from numpyro.infer.hmc import hmc

from jts.inference.samplers import chains
from jts.inference.settings import NUTS, Metropolis

LogLikelihood = Callable[[Float[Array, " d"]], Float[Array, ""]]
# Each rugged score is offered this many jumps in a step, of lengths between these.
JUMPS, SHORTEST, LONGEST = 6, 0.002, 3.0


class Frame(NamedTuple):
    """Axes in which the posterior of the first scores is about standard."""

    mean: Float[Array, " k"]
    root: Float[Array, "k k"]

    def scores(self, position: Float[Array, " d"]) -> Float[Array, " d"]:
        size = len(self.mean)
        return jnp.concatenate([self.mean + self.root @ position[:size], position[size:]])


class Run(NamedTuple):
    scores: Float[Array, "chains draws d"]
    divergent: Any  # chains × draws


def potential(log_likelihood: LogLikelihood, z: Array) -> Array:
    return z @ z / 2 - log_likelihood(z)


def jumped(key: PRNGKeyArray, energy: Callable, z: Array, rugged: np.ndarray) -> Array:
    """`z` after Metropolis steps along the axes `rugged`, under the potential `energy`."""
    count = JUMPS * len(rugged)
    keys = jax.random.split(key, count + 2)
    normals = jax.random.normal(keys[-1], (2, count), z.dtype)
    moves = normals[0] * SHORTEST * (LONGEST / SHORTEST) ** jax.scipy.special.ndtr(normals[1])

    def step(state: tuple[Array, Array], offer: tuple) -> tuple[tuple[Array, Array], None]:
        key, axis, move = offer
        found = chains.metropolis_step(key, energy, *state, lambda _, z: z.at[axis].add(move))
        return found[:2], None

    # The first offer, of no move, finds the density without compiling it twice.
    offers = keys[:-1], np.resize(rugged, count + 1), jnp.pad(moves, (1, 0))
    return jax.lax.scan(step, (z, jnp.array(-jnp.inf, z.dtype)), offers)[0][0]


def nuts(
    key: PRNGKeyArray,
    log_likelihood: LogLikelihood,
    frame: Frame,
    starts: Float[Array, "chains d"],
    rugged: np.ndarray,
    settings: NUTS,
) -> Run:
    """`starts` are positions in `frame`, which keeps the rugged axes apart from the others."""
    size = starts.shape[1]
    smooth = np.setdiff1d(np.arange(size), rugged)

    def energy(position: Array) -> Array:
        return potential(log_likelihood, frame.scores(position))

    def along_smooth(position: Array) -> Callable[[Array], Array]:
        return (lambda free: energy(position.at[smooth].set(free))) if len(rugged) else energy

    def chain(key: PRNGKeyArray, start: Array) -> Run:
        init, sample = hmc(potential_fn_gen=along_smooth, algo="NUTS")

        def step(carry: tuple[Array, Any], key: PRNGKeyArray) -> tuple[tuple[Array, Any], Run]:
            position, state = carry
            if len(rugged):
                position = jumped(key, energy, position, rugged)
            if len(rugged) and len(smooth):
                level, slope = jax.value_and_grad(along_smooth(position))(state.z)
                state = state._replace(potential_energy=level, z_grad=slope)
            if len(smooth):
                state = sample(state, (position,))
                position = position.at[smooth].set(state.z)
            return (position, state), Run(
                frame.scores(position), bool(len(smooth)) and state.diverging
            )

        first, second = jax.random.split(key)
        options = {"target_accept_prob": settings.acceptance, "max_tree_depth": settings.depth}
        state = len(smooth) and init(
            start[smooth],
            settings.warmup,
            step_size=0.2,
            model_args=(start,),
            rng_key=first,
            **options,
        )
        keys = jax.random.split(second, settings.warmup + settings.draws)
        run = jax.lax.scan(step, (start, state), keys)[1]
        return jax.tree.map(lambda leaf: leaf[settings.warmup :], run)

    # In step with each other, all chains would wait for the longest trajectory.
    return jax.lax.map(lambda both: chain(*both), (jax.random.split(key, len(starts)), starts))


def metropolis(
    key: PRNGKeyArray,
    log_likelihood: LogLikelihood,
    frame: Frame,
    starts: Float[Array, "chains d"],
    settings: Metropolis,
) -> Run:
    walk = chains.RandomWalk(lambda position: potential(log_likelihood, frame.scores(position)))
    thinning = settings.thinning or 3 * starts.shape[1]
    run = chains.sample(key, walk, starts, settings.warmup, settings.draws, thinning)
    return Run(jax.vmap(jax.vmap(frame.scores))(run.draws), run.divergent)
