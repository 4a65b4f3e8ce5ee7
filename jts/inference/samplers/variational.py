"""NumPyro's Gaussian guides, fitted to the scores in one compiled loop that decides when to stop.

The means move in the guide's own standard deviations, so one rate serves every model. It is halved
whenever a window of steps has not raised the bound by more than its noise.
"""

from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpyro
import optax
from jaxtyping import Array, Float, PRNGKeyArray
from numpyro import distributions, handlers, infer
from numpyro.infer import autoguide

FIRST_RATE, HALVINGS, WINDOW = 0.15, 6, 100
FIRST_SPREAD = 0.1
# The guides' names for their means.
MEANS = {"tied": "auto_loc", "free": "free_auto_loc"}


class _State(NamedTuple):
    parameters: dict[str, Array]  # of the guide, unconstrained
    moments: Any
    bound: Float[Array, ""]  # the mean of the last window's ELBO
    variance: Float[Array, ""]  # of that mean
    halvings: Array
    steps: Array


def fit(
    key: PRNGKeyArray,
    log_likelihood: Callable[[Array, PRNGKeyArray], Array],
    start: Float[Array, " d"],
    tied: int,
    most_steps: int,
    draws: int,
) -> tuple[Float[Array, "draws d"], Array]:
    """Draws, and whether it converged. The first `tied` scores get a full covariance.

    `log_likelihood` takes a key, with which it may estimate itself from a subsample.
    """
    sites = {n: part for n, part in (("tied", start[:tied]), ("free", start[tied:])) if len(part)}

    def scores(*names: str) -> Array:
        laws = {name: distributions.Normal(0 * sites[name]).to_event() for name in names or sites}
        return jnp.concatenate([numpyro.sample(name, law) for name, law in laws.items()])

    def model() -> None:
        # A draw and its mirror image cancel the noise that a distant mean puts in the spreads.
        z, means = scores(), [numpyro.param(MEANS[name], part) for name, part in sites.items()]
        pair = jnp.stack([z, 2 * jnp.concatenate(means) - z])
        logs = jax.vmap(log_likelihood, (0, None))(pair, numpyro.prng_key())
        numpyro.factor("values", logs.mean())

    # A guide needs only the prior to set itself up, which spares tracing the likelihood again.
    guide, first = autoguide.AutoGuideList(scores), infer.init_to_value(values=sites)
    for name in sites:
        kind = autoguide.AutoMultivariateNormal if name == "tied" else autoguide.AutoNormal
        guide.append(kind(lambda n=name: scores(n), init_loc_fn=first, init_scale=FIRST_SPREAD))
    svi = infer.SVI(scores, guide, numpyro.optim.SGD(0), infer.TraceMeanField_ELBO())
    parameters, adam = svi.optim.get_params(svi.init(key).optim_state), optax.scale_by_adam(b2=0.99)

    def bound(parameters: dict, key: PRNGKeyArray) -> Array:
        return -svi.loss.loss(key, svi.constrain_fn(parameters), model, guide)

    def window(last: _State) -> _State:
        def step(state: tuple, key: PRNGKeyArray) -> tuple[tuple, Array]:
            level, slopes = jax.value_and_grad(bound)(state[0], key)
            moves, moments = adam.update(jax.tree.map(_finite, slopes), state[1])
            units, rate = _units(svi.constrain_fn(state[0])), FIRST_RATE * 0.5**last.halvings
            moved = {n: old + rate * units.get(n, 1) * moves[n] for n, old in state[0].items()}
            return (moved, moments), level

        keys = jax.random.split(jax.random.fold_in(key, last.steps), WINDOW)
        (found, moments), levels = jax.lax.scan(step, last[:2], keys)
        levels = jnp.where(jnp.isfinite(levels), levels, jnp.nan)
        # Differences tell the noise, whatever the trend.
        level, variance = jnp.nanmean(levels), jnp.nanmean(jnp.diff(levels) ** 2) / (2 * WINDOW)
        risen = level > last.bound + jnp.sqrt(jnp.minimum(variance, last.variance))
        return _State(found, moments, level, variance, last.halvings + ~risen, last.steps + WINDOW)

    never, zero = jnp.array(-jnp.inf, start.dtype), jnp.int32(0)
    end = jax.lax.while_loop(
        lambda state: (state.halvings < HALVINGS) & (state.steps < most_steps),
        window,
        _State(parameters, adam.init(parameters), never, -never, zero, zero),
    )
    fitted = handlers.substitute(guide, svi.constrain_fn(end.parameters))
    found = jax.vmap(lambda key: handlers.seed(fitted, key)())(jax.random.split(key, draws))
    converged = (end.halvings >= HALVINGS) & jnp.isfinite(end.bound)
    return jnp.concatenate([found[name] for name in sites], axis=1), converged


def _units(parameters: dict[str, Array]) -> dict[str, Array]:
    """The standard deviation that goes with each of the guides' means."""
    root = parameters.get("auto_scale_tril", jnp.ones((0, 0)))
    return {MEANS["tied"]: jnp.diag(root), MEANS["free"]: parameters.get("free_auto_scale", root)}


def _finite(slope: Array) -> Array:
    return jnp.where(jnp.isfinite(slope), slope, 0)
