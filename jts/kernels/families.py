"""Observation families: how a value depends on a signal that is Gaussian before it is seen.

A family gives the filter a local Gaussian form of its likelihood, as in assumed density filtering,
and turns standard normal scores into values. Every parameter has one entry for each lane.
"""

import abc
from collections.abc import Iterator
from typing import Any, NamedTuple

import equinox as eqx
import jax
import jax.numpy as jnp
from jaxtyping import Array

ROOT_TWO_PI = 2.5066282746310002
# Scores are cut off this far out, where their tail probability still fits in float32.
FARTHEST = 8.0
# Counts below this are drawn exactly, and larger ones from a gamma with their mean and variance.
EXACT_COUNTS = 12
LARGEST_LOG_RATE = 40.0


class Signal(NamedTuple):
    """The prediction of one step. Variances are in units of `scale`, the squared overall scale."""

    mean: Array
    variance: Array
    scale: Array


class Value(NamedTuple):
    """One value. Where `censored` is −1 the truth is that or less, and where it is 1, or more."""

    transformed: Array
    log_slope: Array  # of the transform, which turns a density into the data's units
    raw: Array  # the value itself, which counts read
    censored: Any = False
    above: bool = False  # whether it can be 1


class Local(NamedTuple):
    """The likelihood of one value, as far as a Gaussian filter can take it in.

    With g the state's covariance with the signal, the mean gains g·score and the covariance loses
    g·gᵀ·information.
    """

    log_likelihood: Array  # in the signal's units, and of a censored value its probability
    log_slope: Array  # what turns that into the data's units
    score: Array
    information: Array
    error: Array  # in the signal's units
    variance: Array  # of that error, in units of the scale
    square: Array  # the value tells as much of the scale as `weight` normal errors whose
    weight: Array  # squares add up to this


class Family(eqx.Module):
    @abc.abstractmethod
    def local(self, value: Value, signal: Signal) -> Local: ...

    @abc.abstractmethod
    def variance(self, signal: Signal) -> Array:
        """Of the next error, as in `Local`."""

    @abc.abstractmethod
    def sample(self, score: Array, signal: Signal) -> Array:
        """The value at the quantile of a standard normal `score`: transformed, or a count."""

    def centre(self, signal: Signal) -> Array:
        """The signal that stands for the next value."""
        return signal.mean

    def overall_scale(self, learned: Array) -> Array:
        """The scale of the states' variances, given the one that the errors show."""
        return learned


class Normal(Family):
    """The exact Kalman update. `log_likelihood` leaves out the square, for σ to be integrated."""

    noise: Array

    def local(self, value: Value, signal: Signal) -> Local:
        error, variance = value.transformed - signal.mean, self.variance(signal)
        score, logs = error / variance, -jnp.log(2 * jnp.pi * variance) / 2
        ones = jnp.ones_like(score)
        return Local(
            logs, value.log_slope, score, 1 / variance, error, variance, error * score, ones
        )

    def variance(self, signal: Signal) -> Array:
        return signal.variance + self.noise

    def sample(self, score: Array, signal: Signal) -> Array:
        return signal.mean + score * jnp.sqrt(signal.scale * self.variance(signal))


class StudentT(Family):
    """Noise whose variance is raised by as much as each error calls for (West, 1981).

    A censored value enters by the moments of a truncated error, as in a Tobit model.
    """

    noise: Array
    tail: Array  # one over the degrees of freedom

    def local(self, value: Value, signal: Signal) -> Local:
        variance, tail = self.variance(signal), self.predictive_tail(signal)
        sd = jnp.sqrt(signal.scale * variance)
        z = (value.transformed - signal.mean) / sd
        stretch = jnp.log1p(z * z * tail)
        logs = -(1 + tail) / (2 * tail) * stretch
        logs -= jnp.log(sd * ROOT_TWO_PI * (1 + tail / 4 + tail**2 / 32))
        share, log_slope = jnp.ones_like(z), value.log_slope
        if value.censored is not False:
            # Wallace's (1959) normal score of a t quantile.
            flip = jnp.where(value.censored > 0, -1, 1)
            normal = jnp.sign(flip * z) * (1 - tail) * jnp.sqrt(stretch / (tail * (1 - 1.5 * tail)))
            normal = normal.clip(-FARTHEST, FARTHEST)
            mass = jax.lax.erfc(-normal / 2**0.5) / 2
            hazard = jnp.exp(-(normal**2) / 2) / (ROOT_TWO_PI * mass)
            beyond = flip * (jnp.minimum(flip * z, 0) - jnp.minimum(normal, 0) - hazard)
            logs = jnp.where(value.censored, jnp.log(mass), logs)
            share = jnp.where(value.censored, (hazard * (hazard + normal)).clip(0, 1), 1)
            z = jnp.where(value.censored, beyond, z)
            log_slope = jnp.where(value.censored, 0, log_slope)
        weight = (1 + tail) / (1 + z * z * tail)
        information = 1 / (signal.variance + self.noise / jnp.minimum(weight, 1))
        error, square = z * sd, weight * z * z * signal.scale
        return Local(
            logs,
            log_slope,
            error * information,
            share * information,
            error,
            variance,
            square,
            share,
        )

    def variance(self, signal: Signal) -> Array:
        return signal.variance + self.noise

    def predictive_tail(self, signal: Signal) -> Array:
        """Gaussian doubt about the signal thins the tails of the error."""
        return (self.tail * jnp.sqrt(self.noise / self.variance(signal))).clip(1e-3, 0.6)

    def sample(self, score: Array, signal: Signal) -> Array:
        tail = self.predictive_tail(signal)
        stretch = score**2 * (tail * (1 - 1.5 * tail) / (1 - tail) ** 2)
        size = jnp.expm1(stretch) * (signal.scale * self.variance(signal) / tail)
        return signal.mean + jnp.sign(score) * jnp.sqrt(size)


class NegativeBinomial(Family):
    """Counts with the mean μ = exp(signal) and the variance φ·μ + dispersion·μ².

    The rate's distribution is taken for a gamma, which a count updates in closed form (West,
    Harrison and Migon, 1985). Where `lumpy` is 1, φ is learned from the errors; else it is 1.
    """

    noise: Array  # white noise in the signal
    dispersion: Array
    lumpy: Array

    def local(self, value: Value, signal: Signal) -> Local:
        y, doubt, (mean, excess) = value.raw, signal.variance, self._moments(signal)
        size = mean / (excess + 1e-6)
        logs = _log_rising(size, y) - _log_rising(jnp.ones_like(y), y)
        logs += y * jnp.log(excess + 1e-6) - (size + y) * jnp.log1p(excess + 1e-6)
        # From the units of the logarithm below, in which surprises are judged.
        log_slope, share = jnp.broadcast_to(-jnp.log(y + 0.5), mean.shape), jnp.ones_like(y)
        if value.above:
            plain: tuple = logs, log_slope, y, share
            chance, expected, told = _at_least(y, jnp.exp(logs), mean, excess + 1e-6)
            censored: tuple = jnp.log(chance), 0, expected, told
            logs, log_slope, y, share = (
                jnp.where(value.censored > 0, *pair) for pair in zip(censored, plain, strict=True)
            )
        typical = jnp.exp(jnp.minimum(signal.mean, LARGEST_LOG_RATE))
        factor = self._lumpiness(signal) + (self.dispersion + self.noise) * mean
        told = doubt * y / factor
        score = jnp.log((1 + told) / (1 + doubt * typical / factor)) / jnp.maximum(doubt, 1e-12)
        error = jnp.log(y + 0.5) - jnp.log(mean + 0.5)
        weight, squared = mean / (mean + 1), (y - mean) ** 2 / mean + (1 - share) * (1 + excess)
        square = (squared - (1 + excess - self._lumpiness(signal))) * weight
        score = jnp.where(doubt > 1e-4, score, (y - mean) / factor / (1 + told))
        information = share * y / factor / (1 + told)
        variance = mean * (1 + excess) / (mean + 0.5) ** 2
        return Local(
            logs - log_slope, log_slope, score, information, error, variance, square, weight
        )

    def variance(self, signal: Signal) -> Array:
        mean, _ = self._moments(signal)
        return signal.variance + self._lumpiness(signal) / mean + self.dispersion + self.noise

    def centre(self, signal: Signal) -> Array:
        return signal.mean + jnp.log1p((signal.variance + self.noise) / 2)

    def overall_scale(self, learned: Array) -> Array:
        return jnp.ones_like(learned)

    def sample(self, score: Array, signal: Signal) -> Array:
        mean, excess = self._moments(signal)
        excess = excess + 1e-6
        level = jax.lax.erfc(-score / 2**0.5) / 2
        count = sum((level > below).astype(level.dtype) for below in _distribution(mean, excess))
        # Wilson and Hilferty's cube, shifted so that the skewness is the negative binomial's too.
        sd = jnp.sqrt(mean * (1 + excess))
        skew = (1 + 2 * excess) / sd / 6
        step = score - skew
        large = mean + sd * step * (1 + skew * step + (skew * step) ** 2 / 3)
        return jnp.where(count < EXACT_COUNTS, count, jnp.maximum(jnp.round(large), count))

    def _lumpiness(self, signal: Signal) -> Array:
        return 1 + self.lumpy * jnp.maximum(signal.scale - 1, 0)

    def _moments(self, signal: Signal) -> tuple[Array, Array]:
        """The count's mean, and its variance over its mean less a Poisson's 1."""
        doubt = signal.variance + self.noise
        mean = jnp.exp(signal.mean.clip(-25, LARGEST_LOG_RATE)) * (1 + doubt / 2)
        return mean, self._lumpiness(signal) - 1 + mean * (
            self.dispersion + doubt / (1 + doubt / 2)
        )


class Bernoulli(Family):
    """Ones and zeros whose log odds are the signal, by MacKay's (1992) probit approximation."""

    noise: Array

    def local(self, value: Value, signal: Signal) -> Local:
        slope, y = self._slope(signal), value.raw
        odds = slope * signal.mean
        chance, zeros = jax.nn.sigmoid(odds), jnp.zeros_like(odds)
        logs, information = y * odds - jax.nn.softplus(odds), slope**2 * chance * (1 - chance)
        error = (y - chance) / (chance * (1 - chance))
        return Local(
            logs,
            zeros,
            slope * (y - chance),
            information,
            error,
            self.variance(signal),
            zeros,
            zeros,
        )

    def variance(self, signal: Signal) -> Array:
        slope = self._slope(signal)
        chance = jax.nn.sigmoid(slope * signal.mean)
        return 1 / (slope**2 * chance * (1 - chance) + 1e-12)

    def centre(self, signal: Signal) -> Array:
        return jax.nn.log_sigmoid(self._slope(signal) * signal.mean)

    def overall_scale(self, learned: Array) -> Array:
        return jnp.ones_like(learned)

    def sample(self, score: Array, signal: Signal) -> Array:
        return 1.0 * (jax.lax.erfc(score / 2**0.5) / 2 < jnp.exp(self.centre(signal)))

    def _slope(self, signal: Signal) -> Array:
        return jax.lax.rsqrt(1 + jnp.pi / 8 * (signal.variance + self.noise))


class Either(Family):
    """`second` in the lanes that `pick` it, and `first` in the others."""

    pick: Array
    first: Family
    second: Family

    def local(self, value: Value, signal: Signal) -> Local:
        return self._chosen("local", value, signal)

    def variance(self, signal: Signal) -> Array:
        return self._chosen("variance", signal)

    def centre(self, signal: Signal) -> Array:
        return self._chosen("centre", signal)

    def overall_scale(self, learned: Array) -> Array:
        return self._chosen("overall_scale", learned)

    def sample(self, score: Array, signal: Signal) -> Array:
        return self._chosen("sample", score, signal)

    def _chosen(self, method: str, *args: Any) -> Any:
        both = (getattr(family, method)(*args) for family in (self.second, self.first))
        return jax.tree.map(lambda *pair: jnp.where(self.pick, *pair), *both)


def _distribution(mean: Array, excess: Array) -> Iterator[Array]:
    """The negative binomial's probabilities of at most 0, 1 and so on."""
    size, chance = mean / excess, excess / (1 + excess)
    mass = below = jnp.exp(-size * jnp.log1p(excess))
    for k in range(EXACT_COUNTS):
        yield below
        mass = mass * (size + k) * (chance / (k + 1))
        below += mass


def _at_least(y: Array, mass: Array, mean: Array, excess: Array) -> tuple[Array, Array, Array]:
    """That a count is `y` or more: its probability, the mean given it, and the variance it removes.

    `mass` is the probability of exactly `y`. The last result is a share of the whole variance.
    """
    sd = jnp.sqrt(mean * (1 + excess))
    skew = (1 + 2 * excess) / sd / 6
    score = skew + (jnp.cbrt(1 + 3 * skew * (y - 0.5 - mean) / sd) - 1) / skew
    chance = jnp.where(y > 0, jax.lax.erfc(score / 2**0.5) / 2, 1)
    for k, below in enumerate(_distribution(mean, excess), 1):
        chance = jnp.where(y == k, 1 - below, chance)
    chance = jnp.maximum(chance, mass + 1e-30)
    expected = jnp.maximum(mean + y * mass * (1 + excess) / chance, y)
    return chance, expected, ((expected - mean) * (expected - y - excess) / sd**2).clip(0, 1)


def _log_rising(start: Array, steps: Array) -> Array:
    """log Γ(start + steps)/Γ(start) by Stirling's series, which cancels no digits in float32."""
    first, last = start + 2, start + steps + 2
    logs = (first - 0.5) * jnp.log1p(steps / first) + steps * (jnp.log(last) - 1)
    shift = start * (start + 1) / ((start + steps) * (start + steps + 1))
    return logs + (1 / last - 1 / first) / 12 + jnp.log(shift)
