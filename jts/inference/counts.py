"""The automatic model of small counts: a bank of filters with negative binomial predictions.

A rate is a level that walks, and perhaps fades or grows, plus a part that dies away; times known
seasonal factors. Both parts move in proportion to the level. The filter is the best linear one,
with its variance rescaled after each count as a gamma's would be.
"""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax.scipy.special import gammaln
from jaxtyping import Array, Float
from scipy.special import ndtri

from jts.kernels import devices
from jts.kernels.lattice import lattice

CANDIDATES, KEPT = 128, 16
# A level that has run down to nothing still moves as if it were this share of the series' mean.
EMBER = 0.03
# Past this shape, a negative binomial is as good as a Poisson, and single precision fails it.
MOST_SHAPE = 500.0
# Quantiles are counted out up to this many units. Larger counts are taken in larger units.
MOST_UNITS = 1024
# In backtests, counts vary this many times as much beyond a Poisson as the filter expects.
CAUTION = 1.3


class Candidate(NamedTuple):
    step: Any  # the sd of the level's step, as a share of the level
    swing: Any  # the sd of the part that dies away, likewise
    memory: Any  # that part's autocorrelation
    lumpiness: Any  # variance adds this times the mean, times the series' own `lump`
    dispersion: Any  # and this times the squared mean
    growth: Any  # the level's factor at each step


class State(NamedTuple):
    level: Any
    passing: Any
    level_variance: Any
    covariance: Any
    passing_variance: Any


class Sizes(NamedTuple):
    mean: Any  # of the rate
    lump: Any  # about the ratio of variance to mean, less the Poisson's 1


def candidates(length: float) -> Candidate:
    """For series of about `length` steps. The more steps, the less a level moves in each."""
    u, length = lattice(CANDIDATES, 6).T, max(length, 36)
    spread = 4.2 / length**1.5

    def between(low: float, high: float, share: np.ndarray) -> np.ndarray:
        return low * (high / low) ** share

    return Candidate(
        step=between(2.5, 67, u[0]) / length**1.4,
        swing=between(0.05, 1.0, u[1]),
        memory=1 - between(0.005, 0.7, u[2]),
        lumpiness=1.3 * u[3],
        dispersion=between(0.003, 1.0, u[4]),
        # Centred so that doubt about growth does not raise the mean.
        growth=np.exp(ndtri(u[5]) * spread - spread**2 * length / 3),
    )


def sizes(y: Float[np.ndarray, "n steps"], exposure: Float[np.ndarray, "n steps"]) -> Sizes:
    seen = ~np.isnan(y)
    total = np.nansum(y, axis=1)
    mean = (total + 0.5) / np.sum(exposure * seen, axis=1)
    # Neighbours differ by their noise, whatever the level does.
    gaps = y[:, 1:] * exposure[:, :-1] - y[:, :-1] * exposure[:, 1:]
    usual = (y[:, 1:] + y[:, :-1]) * exposure[:, 1:] * exposure[:, :-1]
    ratio = (np.nansum(gaps**2, axis=1) + 2) / (np.nansum(usual, axis=1) + 1)
    return Sizes(mean, np.maximum(ratio - 1, 0) + 0.15)


def first_state(own: Sizes) -> State:
    return State(own.mean, 0 * own.mean, own.mean**2, 0 * own.mean, 0 * own.mean)


def moments(state: State, model: Candidate, own: Sizes, exposure: Any) -> tuple[Any, Any, Any]:
    """The mean of a count, the variance that its rate gives it, and that of its noise."""
    mean = exposure * (state.level + state.passing).clip(1e-3 * own.mean)
    doubt = exposure**2 * (state.level_variance + 2 * state.covariance + state.passing_variance)
    return mean, doubt, mean * (1 + model.lumpiness * own.lump) + model.dispersion * mean**2


def shape_of(mean: Any, variance: Any, most: float = 1e7) -> Any:
    """Of the negative binomial with these moments."""
    return (mean**2 / (variance - mean).clip(1e-30)).clip(max=most)


def moved(state: State, model: Candidate, own: Sizes) -> State:
    square = (state.level + EMBER * own.mean) ** 2
    return State(
        state.level * model.growth,
        state.passing * model.memory * model.growth,
        state.level_variance * model.growth**2 + model.step**2 * square,
        state.covariance * model.memory,
        state.passing_variance * model.memory**2 + (1 - model.memory**2) * model.swing**2 * square,
    )


def updated(state: State, model: Candidate, own: Sizes, exposure: Array, count: Array) -> State:
    """A count of NaN changes nothing."""
    mean, doubt, noise = moments(state, model, own, exposure)
    seen, variance = ~jnp.isnan(count), doubt + noise
    first = exposure * (state.level_variance + state.covariance) * seen
    second = exposure * (state.passing_variance + state.covariance) * seen
    surprise = (jnp.nan_to_num(count) - mean) / variance
    level = jnp.maximum(state.level + first * surprise, 0.2 * state.level + 1e-4 * own.mean)
    rise = jnp.clip(level / state.level, 0.5, 4)
    return State(
        level,
        jnp.maximum(state.passing + second * surprise, -0.9 * level),
        (state.level_variance - first**2 / variance) * rise,
        (state.covariance - first * second / variance) * rise,
        (state.passing_variance - second**2 / variance) * rise,
    )


class Progress(NamedTuple):
    state: State
    log_likelihood: Any  # less the counts' log factorials


# Only XLA's default code generator takes its logarithms many at a time.
@devices.spread(effort=None)
def sweep(
    start: Progress, model: Candidate, own: Sizes, y: Any, exposure: Any, live: Any
) -> tuple[Progress, Float[Array, "n 2 steps"]]:
    """Leaves are series × candidates. A series stands still at steps where it is not `live`.

    With each count's mean and variance one step ahead, over the candidates.
    """

    def step(now: Progress, inputs: tuple) -> tuple[Progress, Array]:
        count, factor, alive = (part[:, None] for part in inputs)
        mean, doubt, noise = moments(now.state, model, own, factor)
        shape = shape_of(mean, doubt + noise, MOST_SHAPE)
        logs = gammaln(count + shape) - gammaln(shape) - shape * jnp.log1p(mean / shape)
        logs += count * jnp.log(mean / (mean + shape))
        state = moved(updated(now.state, model, own, factor, count), model, own)
        state = jax.tree.map(lambda *both: jnp.where(alive, *both), state, now.state)
        total = now.log_likelihood + jnp.where(jnp.isnan(count), 0, logs)
        return Progress(state, total), jnp.stack([mean, doubt + noise]).mean(axis=2)

    end, predicted = jax.lax.scan(step, start, (y.T, exposure.T, live.T))
    return end, predicted.T


def ahead(
    state: State, model: Candidate, own: Sizes, exposure: Float[np.ndarray, "n horizon"]
) -> Float[np.ndarray, "3 n horizon"]:
    """Each count's mean and variance over the kept candidates, and the variance of the level."""
    found = np.empty((3, *exposure.shape))
    for step, factor in enumerate(exposure.T):
        mean, doubt, noise = moments(state, model, own, factor[:, None])
        excess = np.mean(doubt + noise - mean, axis=1) + mean.var(axis=1)
        variance = mean.mean(axis=1) + CAUTION * excess
        found[..., step] = (
            mean.mean(axis=1),
            variance,
            state.level_variance.mean(axis=1) + state.level.var(axis=1),
        )
        state = moved(state, model, own)
    return found


def ladders(
    offsets: Float[np.ndarray, "n horizon"], mean: np.ndarray, variance: np.ndarray, draws: int
) -> Float[np.ndarray, "n horizon draws"]:
    """Each negative binomial's quantiles at (j + offset)/draws: a stratified sample, in order."""
    reach = mean + 12 * np.sqrt(variance) + 8 * variance / mean
    unit = np.ceil(np.minimum(reach, draws * 2 * mean + 8) / MOST_UNITS)
    mean, variance = mean / unit, variance / unit**2
    shape = shape_of(mean, variance)
    chance = (mean / (mean + shape)).ravel()
    shape, offsets, log_mass = (
        shape.ravel(),
        offsets.ravel(),
        (-shape * np.log1p(mean / shape)).ravel(),
    )
    rises = np.zeros((mean.size, draws), np.int16)
    cells, below = np.arange(mean.size), np.zeros(mean.size)
    for count in range(8 * MOST_UNITS):
        below += np.exp(log_mass)
        passed = np.ceil(below * draws - offsets).astype(int)
        if not (going := passed < draws).all():
            cells, below, log_mass, shape, chance, offsets, passed = (
                part[going] for part in (cells, below, log_mass, shape, chance, offsets, passed)
            )
        if not len(cells):
            break
        rises[cells, passed] += 1
        log_mass += np.log(chance * (shape + count) / (count + 1))
    return np.cumsum(rises, axis=1, dtype=np.int16).reshape(*mean.shape, draws) * unit[..., None]
