"""The distribution of one series' values, given its parameters and the paths that are drawn.

Whatever else is hidden, Gaussian states or regimes, is integrated out here.
"""

import dataclasses
import functools
import itertools
import math
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax.scipy.stats import norm
from jaxtyping import Array, Float, PRNGKeyArray

from jts.blocks.arma import ARMA
from jts.blocks.base import Block, everything, terms
from jts.blocks.observations import Observation, SelfExciting
from jts.blocks.switching import Switching
from jts.blocks.unrolling import Linear, Path, Unrolling
from jts.blocks.vectors import MixedFrequency
from jts.kernels import kalman, regimes, vectors
from jts.kernels.kalman import StateSpace

# Kim's filter keeps up to this many runs of regimes apart.
MOST_BRANCHES = 32
Steps = Float[Array, " steps"]


class Drawn(NamedTuple):
    """One draw given the values."""

    parts: Float[Array, "terms steps"]  # of the signal
    values: Steps  # like the observed ones


class Gaussian(NamedTuple):
    linear: Linear
    unrolling: Unrolling
    shift: Any  # added to the signal
    anchors: bool  # its open level is flat
    weights: Float[Array, " lags"] | None = None  # of the steps that a value adds up

    @property
    def offset(self) -> Steps:
        """What the states do not add to each value."""
        known = self.linear.offset + self.shift
        return known if self.weights is None else vectors.summed(self.weights, known)

    def observed(self, y: Steps) -> tuple[StateSpace, Steps]:
        """For the Kalman kernels. With an open level, the first value has only told the level."""
        space, y = self.linear.space, y - self.offset
        if self.weights is not None:
            loading = jnp.pad(self.weights, (len(space.initial.mean), 0))
            space = vectors.lagged(space, len(self.weights))._replace(loading=loading)
            # A period that began before the first step cannot be added up.
            return space, jnp.where(jnp.arange(len(y)) < jnp.sum(self.weights[1:] > 0), jnp.nan, y)
        if self.linear.level is None or not self.anchors:
            return space, y
        level = jnp.eye(len(space.initial.mean))[self.linear.level]
        start = kalman.anchor(space.initial, level, space.loading[0], space.noise.ravel()[0])
        space = space._replace(initial=start._replace(mean=start.mean + y[0] * level))
        return space, jnp.asarray(y).at[0].set(jnp.nan)

    def log_likelihood(self, y: Steps) -> Float[Array, ""]:
        return kalman.filter(*self.observed(y)).log_likelihood

    def pointwise(self, y: Steps) -> Steps:
        """Each value's log density given the earlier ones. NaN where it has none."""
        mean, variance = self.predicted(y)
        return norm.logpdf(y, mean, jnp.sqrt(variance)) + 0 * self.observed(y)[1]

    def predicted(self, y: Steps) -> tuple[Steps, Steps]:
        filtered = kalman.filter(*self.observed(y))
        return filtered.mean + self.offset, filtered.variance

    def drawn(self, key: PRNGKeyArray, y: Steps) -> Drawn:
        (first, second), size = jax.random.split(key), len(self.linear.space.initial.mean)
        states = kalman.sample_states(first, *self.observed(y))
        parts = self.unrolling.parts(self.linear, states[:, :size])
        if self.weights is not None:
            # The steps of a period add up to its value.
            return Drawn(parts, self.linear.offset + self.shift + states[:, size])
        errors = jnp.sqrt(self.linear.space.noise) * jax.random.normal(second, y.shape)
        return Drawn(parts, parts.sum(axis=0) + self.shift + errors)


class Counted(NamedTuple):
    observation: Observation
    path: Path
    exciting: dict[int, SelfExciting]  # by their places among the terms

    def log_likelihood(self, y: Steps) -> Float[Array, ""]:
        return self.log_densities(y).sum()

    def log_densities(self, y: Steps) -> Steps:
        logs = self.observation.log_prob(self.excited(y)[0], jnp.nan_to_num(y))
        return jnp.where(jnp.isnan(y), 0, logs)

    def pointwise(self, y: Steps) -> Steps:
        return self.log_densities(y) + 0 * y

    def predicted(self, y: Steps) -> tuple[Steps, Steps]:
        return (mean := self.observation.mean(self.excited(y)[0])), self.observation.variance(mean)

    def drawn(self, key: PRNGKeyArray, y: Steps) -> Drawn:
        key = jax.random.split(key)[1]
        if not self.exciting:
            return Drawn(self.path.parts, self.observation.sample(key, self.path.signal))
        signal, values = self.excited(y, key)
        return Drawn(self.path.parts.at[min(self.exciting)].set(signal - self.path.signal), values)

    def excited(self, y: Steps, key: PRNGKeyArray | None = None) -> tuple[Steps, Any]:
        """The log rate. A missing count is taken to be its mean, or with a `key` is drawn."""
        if not self.exciting:
            return self.path.signal, None
        shares, steps = jnp.array([(t.branching, t.steps) for t in self.exciting.values()]).T
        rates, fading = self.observation.mean(self.path.signal), -jnp.expm1(-1 / steps)

        def step(means: Array, now: tuple) -> tuple[Array, tuple[Array, Array]]:
            usual, value, observation, key = now
            count = rate = usual + jnp.sum(shares * means)
            count = rate if key is None else observation.sample(key, jnp.log(rate))
            known = jnp.where(jnp.isnan(value), count, jnp.nan_to_num(value))
            return means + fading * (known - means), (rate, count)

        # The past before the first step is taken to have been at its mean.
        start = jnp.full(len(shares), rates[0] / jnp.maximum(1 - shares.sum(), 0.01))
        each = jax.tree.map(lambda leaf: jnp.broadcast_to(leaf, y.shape), self.observation)
        keys = None if key is None else jax.random.split(key, len(y))
        rates, values = jax.lax.scan(step, start, (rates, y, each, keys))[1]
        return jnp.log(rates), values


class Switched(NamedTuple):
    """The regimes of several `Switching` blocks are taken together, as those of one chain."""

    each: list[Any]  # the `Gaussian` or the `Counted` in each regime
    chains: list[Switching]
    unrolling: Unrolling
    memory: int

    def log_likelihood(self, y: Steps) -> Float[Array, ""]:
        return self.filtered(y)[0].log_densities.sum()

    def pointwise(self, y: Steps) -> Steps:
        return self.filtered(y)[0].log_densities + 0 * y

    def predicted(self, y: Steps) -> tuple[Steps, Steps]:
        found, (means, variances) = self.filtered(y)
        mean = jnp.sum(found.predicted * means, axis=(1, 2))
        spreads = variances + (means - mean[:, None, None]) ** 2
        return mean, jnp.sum(found.predicted * spreads, axis=(1, 2))

    def drawn(self, key: PRNGKeyArray, y: Steps) -> Drawn:
        """It notes the regimes' probabilities among the paths that move."""
        (first, second), found = jax.random.split(key), self.filtered(y)[0]
        chances = regimes.smoothed(found).reshape(len(y), *(len(c.regimes) for c in self.chains))
        for number in range(len(self.chains)):
            own = jnp.moveaxis(chances, number + 1, 0).reshape(
                chances.shape[number + 1], len(y), -1
            )
            for regime, path in enumerate(own.sum(axis=2), 1):
                self.unrolling.moving[regime_name(regime, number)] = path
        return self._along(regimes.sample(first, found)).drawn(second, y)

    def filtered(self, y: Steps) -> tuple[regimes.Filtered, tuple[Array, Array]]:
        """With each value's mean and variance, on the axes of `predicted`."""
        transition = functools.reduce(jnp.kron, (chain.transition for chain in self.chains))
        if isinstance(self.each[0], Counted):
            means, variances = _stacked([own.predicted(y) for own in self.each], axis=1)
            logs = jnp.stack([own.log_densities(y) for own in self.each], axis=1)
            found = regimes.hamilton(transition, logs)
            return found, (means[:, None], variances[:, None])
        offsets = jnp.stack([own.offset for own in self.each], axis=1)
        if len(self.each[0].linear.space.initial.mean):
            spaces = _stacked([_leading(own.linear.space) for own in self.each])
            found, (means, variances) = regimes.kim(
                transition, spaces, (y[:, None] - offsets).T, self.memory
            )
            return found, (means + offsets[:, None], variances)
        noises = jnp.atleast_2d(_stacked([own.linear.space.noise for own in self.each], axis=-1))
        logs = -(
            jnp.log(2 * jnp.pi * noises) + (jnp.nan_to_num(y)[:, None] - offsets) ** 2 / noises
        )
        found = regimes.hamilton(transition, jnp.where(jnp.isnan(y)[:, None], 0, logs / 2))
        return found, (offsets[:, None], noises[:, None])

    def _along(self, path: Array) -> Any:
        """The model with each step in its regime."""
        first, steps = self.each[0], jnp.arange(len(path))

        def followed(options: list, regime: Array = path, rank: int = 0) -> Array:
            shape = len(path), *jnp.shape(options[0])[jnp.ndim(options[0]) - rank :]
            return jnp.stack([jnp.broadcast_to(x, shape) for x in options])[regime, steps]

        if isinstance(first, Counted):
            observation = jax.tree.map(
                lambda *x: followed(list(x)), *(c.observation for c in self.each)
            )
            signal = followed([own.path.signal for own in self.each])
            parts = followed([own.path.parts.T for own in self.each], rank=1).T
            return Counted(observation, Path(signal, parts, True), first.exciting)
        spaces, following = [own.linear.space for own in self.each], jnp.roll(path, -1)
        space = StateSpace(
            jax.tree.map(lambda *parts: jnp.stack(parts)[path[0]], *(s.initial for s in spaces)),
            followed([s.transition for s in spaces], following, 2),
            followed([s.disturbance for s in spaces], following, 2),
            followed([s.loading for s in spaces], rank=1),
            followed([s.noise for s in spaces]),
        )
        known = followed([own.linear.known.T for own in self.each], rank=1).T
        return first._replace(linear=first.linear._replace(space=space, known=known))


def of(
    model: Block, unrolling: Unrolling, y: Steps | None, shift: Any = 0.0, anchors: bool = False
) -> Any:
    """Of a bound model, whose signal has `shift` added. `y` guides the paths that are drawn."""
    if not any(isinstance(block, Switching) for block in everything(model)):
        return _in_regime(model, unrolling, y, shift, anchors)
    blank = unrolling.fork(())
    # A guide would differ from regime to regime.
    each = [_in_regime(model, unrolling, None, shift, False)]
    choices = list(itertools.product(*(range(len(chain.regimes)) for chain in unrolling.chains)))
    each += [_in_regime(model, blank.fork(own), None, shift, False) for own in choices[1:]]
    # With as many as its order, the filter is exact for an autoregression that has no other noise.
    order = max((block.p for block in everything(model) if isinstance(block, ARMA)), default=1)
    memory = np.clip(order, 1, max(int(math.log(MOST_BRANCHES + 0.5, len(each))), 1))
    return Switched(each, unrolling.chains, unrolling, int(memory))


def regime_name(regime: int, chain: int = 0) -> str:
    return f"regime {regime}" + f" of switch {chain + 1}" * (chain > 0)


def _in_regime(
    model: Block, unrolling: Unrolling, y: Steps | None, shift: Any, anchors: bool
) -> Gaussian | Counted:
    if isinstance(model, Observation):
        observation, path = unrolling.observed(model, y)
        exciting = {n: t for n, t in enumerate(terms(model.model)) if isinstance(t, SelfExciting)}
        observation = dataclasses.replace(observation, model=jnp.zeros(()))
        return Counted(observation, path._replace(signal=path.signal + shift), exciting)
    mixed = [term for term in terms(model) if isinstance(term, MixedFrequency)]
    weights = mixed[0].weights(jnp.asarray(y)) if mixed and y is not None else None
    return Gaussian(unrolling.linear(model, y), unrolling, shift, anchors, weights)


def _leading(space: StateSpace) -> StateSpace:
    """As Kim's filter takes it."""
    moves = vectors.full(space).transition, space.disturbance
    transition, disturbance = (jnp.roll(x, 1, axis=0) if x.ndim > 2 else x for x in moves)
    return space._replace(transition=transition, disturbance=disturbance)


def _stacked(trees: list, axis: int = 0) -> Any:
    """What is the same at each step in one regime may not be in another."""

    def stack(*leaves: Array) -> Array:
        shape = max((jnp.shape(leaf) for leaf in leaves), key=len)
        return jnp.stack([jnp.broadcast_to(leaf, shape) for leaf in leaves], axis)

    return jax.tree.map(stack, *trees)
