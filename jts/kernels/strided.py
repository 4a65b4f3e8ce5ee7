"""A Kalman filter that takes a stride of many steps at once, for many series at once.

The state is a few dynamic states followed by coefficients that walk at random on a known design,
such as seasonal harmonics. That structure gives the joint distribution of a whole stride in closed
form, so the filter becomes one small Cholesky factor per stride and matrix products. Series that
miss the same steps share the covariance recursion. Results equal those of `kalman.filter`.
"""

from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool, Float, Int

from jts.kernels.kalman import Gaussian


class Dynamics(NamedTuple):
    """How p dynamic states and q coefficients move and are seen. Spreads are variances."""

    transition: Float[Array, "p p"]
    disturbance: Float[Array, "p p"]
    loading: Float[Array, " p"]
    drift: Float[Array, " q"]
    noise: Float[Array, ""]


class Lifted(NamedTuple):
    """`Dynamics` over 0 to `stride` steps, from a known state."""

    powers: Float[Array, "stride+1 p p"]  # of the transition
    spreads: Float[Array, "stride+1 p p"]  # of the dynamic states
    loadings: Float[Array, "stride p"]  # of y(j) on the first state
    echoes: Float[Array, "stride p"]  # covariance of x(j) and y(j)
    covariance: Float[Array, "stride stride"]  # of the ys, without the coefficients
    drift: Float[Array, " q"]


class Stride(NamedTuple):
    """One stride, whatever the data: y = loadings·x + root·e and x' = transition·x + gains·e."""

    loadings: Float[Array, "stride d"]
    root: Float[Array, "stride stride"]
    whitening: Float[Array, "stride stride"]  # the root's inverse; zero at missing steps
    transition: Float[Array, "p p"]
    gains: Float[Array, "d stride"]
    covariance: Float[Array, "stride stride"]


class Errors(NamedTuple):
    """How well n series were predicted."""

    squares: Float[Array, " n"]  # weighted sum of the squared standardised errors
    log_scales: Float[Array, " steps"]  # log sd of each error; zero at missing steps


class Swept(NamedTuple):
    """What filtering n series leaves."""

    plain: Errors  # of predictions one step ahead, with any weight as 1: the likelihood's parts
    near: Errors  # the same, as they are weighted
    far: Errors  # of predictions from the start of each stride
    predictions: Float[Array, "steps n"]  # one step ahead
    means: Float[Array, "d n"]  # of the state at step `length`
    covariance: Float[Array, "d d"]


def lift(dynamics: Dynamics, stride: int) -> Lifted:
    """Tabulate `dynamics` for strides of up to `stride` steps."""
    transition, disturbance, loading, drift, noise = dynamics

    def step(carry: tuple[Array, Array], _: None) -> tuple[tuple[Array, Array], tuple]:
        power, spread = carry
        return (transition @ power, spread + power @ disturbance @ power.T), carry

    start = (jnp.eye(len(loading), dtype=loading.dtype), jnp.zeros_like(disturbance))
    _, (powers, spreads) = jax.lax.scan(step, start, length=stride + 1)
    loadings, echoes = loading @ powers[:-1], spreads[:-1] @ loading
    i, j = np.indices((stride, stride))
    covariance = (loadings @ echoes.T)[abs(i - j), np.minimum(i, j)] + jnp.where(i == j, noise, 0)
    return Lifted(powers, spreads, loadings, echoes, covariance, drift)


def stride(
    model: Lifted,
    covariance: Float[Array, "d d"],
    design: Float[Array, "stride q"],
    observed: Bool[Array, " stride"],
    steps: Int[Array, ""] | int,
) -> tuple[Float[Array, "d d"], Stride]:
    """Absorb the observed steps and move the state's covariance on by `steps`.

    Nothing may be observed from step `steps` on. `design` may be shorter than the model's tables.
    """
    size, p = len(observed), model.powers.shape[-1]
    index = jnp.arange(size)
    loadings = jnp.concatenate([model.loadings[:size], design], axis=1)
    cross = covariance @ loadings.T
    drifted = design * model.drift[None, :]
    shared_steps = jnp.minimum(index[:, None], index[None, :]).astype(design.dtype)
    fresh = model.covariance[:size, :size] + shared_steps * (drifted @ design.T)
    joint = loadings @ cross + fresh

    identity = jnp.eye(size, dtype=joint.dtype)
    seen = jnp.where(observed[:, None] & observed[None, :], joint, identity)
    factor = _factor_in_turn if jax.default_backend() == "cpu" else _factor
    root, whitening = factor(seen, jnp.where(observed[None, :], identity, 0))

    transition = model.powers[steps]
    remaining = model.powers[jnp.maximum(steps - index, 0)]
    dynamic = jnp.sum(remaining * model.echoes[:size, None, :], axis=2)
    shocks = jnp.concatenate([dynamic, drifted * index[:, None].astype(design.dtype)], axis=1)
    gains = (advance(transition, cross) + shocks.T) @ whitening.T
    added = jnp.diag(jnp.pad(model.drift * steps, (p, 0))).at[:p, :p].set(model.spreads[steps])
    if joint.dtype == jnp.float64:
        moved = advance(transition, advance(transition, covariance).T) + added - gains @ gains.T
    else:
        # Joseph's form costs twice as much, but the gains' rounding cannot leave it indefinite.
        weights = gains @ whitening
        kept = advance(transition, jnp.eye(len(covariance), dtype=joint.dtype)) - weights @ loadings
        moved = kept @ covariance @ kept.T + added + weights @ (fresh @ weights.T - 2 * shocks)
    return (moved + moved.T) / 2, Stride(loadings, root, whitening, transition, gains, joint)


def _factor(matrix: Array, right: Array) -> tuple[Array, Array]:
    root = jax.lax.linalg.cholesky(matrix, symmetrize_input=False)
    return root, jax.lax.linalg.triangular_solve(root, right, left_side=True, lower=True)


# A batch of LAPACK calls waits for XLA's threads, and two such at once can wait for ever.
_factor_in_turn = jax.custom_batching.sequential_vmap(_factor)


def advance(transition: Float[Array, "p p"], states: Float[Array, "d n"]) -> Float[Array, "d n"]:
    """Move the dynamic states; the coefficients stay."""
    p = len(transition)
    return jnp.concatenate([transition @ states[:p], states[p:]])


def sweep(
    model: Lifted,
    initial: Gaussian,
    design: Float[Array, "steps q"],
    observed: Bool[Array, " steps"],
    length: Int[Array, ""] | int,
    y: Float[Array, "steps n"],
    weights: Float[Array, "steps #n"],
    strides: Int[Array, ""] | int,
) -> Swept:
    """Filter the first `length` steps of every column of `y`, which `strides` strides must cover.

    `steps` is a multiple of the stride, and `y` is finite. An innovation depends on the past
    alone, so a shorter series is scored exactly by giving its later steps zero weight.
    """
    size = len(model.loadings)

    def step(number: Array, swept: Swept) -> Swept:
        start = number * size

        def part(array: Array) -> Array:
            return jax.lax.dynamic_slice_in_dim(array, start, size)

        def place(array: Array, values: Array) -> Array:
            return jax.lax.dynamic_update_slice_in_dim(array, values, start, axis=0)

        steps = jnp.clip(length - start, 0, size)
        seen = part(observed) & (jnp.arange(size) < steps)
        covariance, block = stride(model, swept.covariance, part(design), seen, steps)
        expected = block.loadings @ swept.means
        errors = part(y) - expected
        innovations = block.whitening @ errors
        learned = jnp.tril(block.covariance @ block.whitening.T, -1) @ innovations
        far_scales = jnp.sqrt(jnp.where(seen, jnp.diag(block.covariance), 1))

        def tallied(past: Errors, standardised: Array, scales: Array, by: Array) -> Errors:
            squares = jnp.sum(by * standardised**2, axis=0)
            return Errors(past.squares + squares, place(past.log_scales, jnp.log(scales)))

        return Swept(
            plain=tallied(swept.plain, innovations, jnp.diag(block.root), part(weights) > 0),
            near=tallied(swept.near, innovations, jnp.diag(block.root), part(weights)),
            far=tallied(swept.far, errors * (1 / far_scales)[:, None], far_scales, part(weights)),
            predictions=place(swept.predictions, expected + learned),
            means=advance(block.transition, swept.means) + block.gains @ innovations,
            covariance=covariance,
        )

    means = jnp.broadcast_to(initial.mean[:, None], (len(initial.mean), y.shape[1]))
    zeros = jnp.zeros_like(y)
    none = Errors(zeros[0], zeros[:, 0])
    start = Swept(none, none, none, zeros, means, initial.covariance)
    return jax.lax.fori_loop(0, strides, step, start)
