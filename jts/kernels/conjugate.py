"""Conjugate families. Each can absorb observations, weigh them, predict the next, and forget.

The Gaussian families are all one regression, as in Murphy (2007), "Conjugate Bayesian analysis of
the Gaussian distribution". Observations come as n × d, with their design as n × p, and a row with
any NaN is skipped. `jts.conjugate` has the functions that users call.
"""

import abc
import dataclasses
from typing import Any, NamedTuple, Self

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jax.scipy.special import gammaln, multigammaln
from jaxtyping import Array, Float
lazy from scipy import special

from jts.kernels import linalg

Values = Float[Array, "n d"]
Design = Float[Array, "n p"]

STIRLING = 1000.0


class Moments(NamedTuple):
    """Of the next observation. The standard error is infinite while its variance is."""

    mean: Any
    stderr: Any


def log_gamma_integral(shape: Any, rate: Any) -> Any:
    """log ∫ λ^(shape−1)·exp(−rate·λ) dλ, in NumPy or JAX.

    It normalises a Poisson rate, and the precision 1/σ² that the forecaster integrates out.
    """
    if isinstance(rate, jax.Array):
        return gammaln(shape) - shape * jnp.log(rate)
    return special.gammaln(shape) - shape * np.log(rate)


def _log_rising(start: Array, steps: Any) -> Array:
    """log Γ(start + steps) − log Γ(start), by Stirling's series where the two would cancel."""
    large, small = jnp.maximum(start, STIRLING), jnp.minimum(start, STIRLING)
    series = (large - 0.5) * jnp.log1p(steps / large) + steps * (jnp.log(large + steps) - 1)
    series -= steps / (12 * large * (large + steps))
    return jnp.where(start > STIRLING, series, gammaln(small + steps) - gammaln(small))


class Family(eqx.Module):
    """A distribution over a model's parameters that observations keep in the same form."""

    @abc.abstractmethod
    def absorb(self, x: Values, design: Design) -> Self:
        """The posterior."""

    @abc.abstractmethod
    def log_evidence(self, x: Values, design: Design) -> Float[Array, ""]:
        """The joint log density of `x`."""

    @abc.abstractmethod
    def moments(self, row: Float[Array, " p"]) -> Moments:
        """The mean and standard deviation of an observation with this row of the design."""

    @abc.abstractmethod
    def forget(self, keep: Float[Array, ""]) -> Self:
        """The same beliefs, held with the share `keep` of the evidence."""

    @abc.abstractmethod
    def log_density(self, x: Float[Array, " d"], row: Float[Array, " p"]) -> Float[Array, ""]:
        """Of one observation. It is NaN, with a finite gradient, while the belief is improper."""


class BetaBernoulli(Family):
    """x ~ Bernoulli(θ), θ ~ Beta(alpha, beta). The default is uniform."""

    alpha: Any = 1.0
    beta: Any = 1.0

    def absorb(self, x: Values, design: Design) -> "BetaBernoulli":
        # Under a trace nothing can be refused, so an impossible value poisons the result.
        x = jnp.where(jnp.isnan(x) | (x == 0) | (x == 1), x, jnp.inf)
        ones, zeros = jnp.nansum(x), jnp.nansum(1 - x)
        poison = jnp.where(jnp.isinf(ones), jnp.nan, 0)
        return BetaBernoulli(self.alpha + ones + poison, self.beta + zeros + poison)

    def log_evidence(self, x: Values, design: Design) -> Array:
        return self.absorb(x, design)._log_normaliser() - self._log_normaliser()

    def log_density(self, x: Array, row: Array) -> Array:
        count = jnp.where(x[0] == 1, self.alpha, jnp.where(x[0] == 0, self.beta, jnp.nan))
        return jnp.log(count / (self.alpha + self.beta))

    def moments(self, row: Array) -> Moments:
        chance = (self.alpha / (self.alpha + self.beta))[None]
        return Moments(chance, jnp.sqrt(chance * (1 - chance)))

    def forget(self, keep: Array) -> "BetaBernoulli":
        return BetaBernoulli(_faded(self.alpha, keep), _faded(self.beta, keep))

    def _log_normaliser(self) -> Array:
        # JAX's own betaln is good to seven digits only.
        value = gammaln(self.alpha) + gammaln(self.beta) - gammaln(self.alpha + self.beta)
        return jnp.where(jnp.isfinite(value), value, jnp.nan)


class GammaPoisson(Family):
    """x ~ Poisson(λ), λ ~ Gamma(shape, rate). The default is Jeffreys' improper prior."""

    shape: Any = 0.5
    rate: Any = 0.0

    def absorb(self, x: Values, design: Design) -> "GammaPoisson":
        poison = jnp.where(jnp.any((x < 0) | (x % 1 > 0)), jnp.nan, 0)
        return GammaPoisson(self.shape + jnp.nansum(x) + poison, self.rate + jnp.sum(~jnp.isnan(x)))

    def log_evidence(self, x: Values, design: Design) -> Array:
        after, factorials = self.absorb(x, design), gammaln(jnp.nan_to_num(x) + 1)
        ratio = after._log_normaliser() - self._log_normaliser()
        return jnp.where(self.rate > 0, ratio - jnp.sum(factorials), jnp.nan)

    def log_density(self, x: Array, row: Array) -> Array:
        count, rate = x[0], jnp.where(self.rate > 0, self.rate, 1)
        ways = _log_rising(self.shape, count) - gammaln(count + 1)
        density = ways - self.shape * jnp.log1p(1 / rate) - count * jnp.log1p(rate)
        return jnp.where((self.rate > 0) & (count >= 0) & (count % 1 == 0), density, jnp.nan)

    def moments(self, row: Array) -> Moments:
        mean = (self.shape / self.rate)[None]
        return Moments(mean, jnp.sqrt(mean * (1 + 1 / self.rate)))

    def forget(self, keep: Array) -> "GammaPoisson":
        return GammaPoisson(_faded(self.shape, keep), keep * self.rate)

    def _log_normaliser(self) -> Array:
        return log_gamma_integral(self.shape, self.rate)


class StudentT(NamedTuple):
    """With this location, and a squared scale of spread·scale/dof."""

    dof: Float[Array, ""]
    loc: Float[Array, " d"]
    spread: Float[Array, ""]
    scale: Float[Array, "d d"]


class Gaussian(Family):
    """A family that is a regression with d outputs."""

    @abc.abstractmethod
    def as_regression(self) -> "Regression":
        """With weights of p × d, and a scale of d × d."""

    @abc.abstractmethod
    def like(self, regression: "Regression") -> Self:
        """The reverse of `as_regression`."""

    def absorb(self, x: Values, design: Design) -> Self:
        prior, (seen, x, design) = self.as_regression(), complete_rows(x, design)
        errors = x - _product(design, prior.weights)
        precision = prior.precision + _product(design.T, design)
        shift = linalg.solve(linalg.root(precision), _product(design.T, errors))
        # From the residuals, since a difference of sums of squares cancels at large offsets.
        residuals = errors - _product(design, shift)
        scatter = _product(residuals.T, residuals) + _product(
            shift.T, _product(prior.precision, shift)
        )
        dof, scale = prior.dof + jnp.sum(seen), prior.scale + scatter
        return self.like(Regression(prior.weights + shift, precision, dof, scale))

    def log_evidence(self, x: Values, design: Design) -> Array:
        prior, posterior = self.as_regression(), self.absorb(x, design).as_regression()
        ratio = posterior._log_normaliser() - prior._log_normaliser()
        return ratio - jnp.sum(complete_rows(x, design)[0]) * x.shape[1] / 2 * np.log(np.pi)

    def predictive(self, row: Float[Array, " p"]) -> StudentT:
        """The next observation's distribution. Its `dof` is NaN while it is improper."""
        own = self.as_regression()
        factor = linalg.root(own.precision)
        dof = own.dof - len(own.scale) + 1
        dof = jnp.where((dof > 0) & jnp.all(jnp.diag(factor) > 0), dof, jnp.nan)
        spread = 1 + jnp.sum(linalg.whiten(factor, row[:, None]) ** 2)
        return StudentT(dof, _product(row[None], own.weights)[0], spread, own.scale)

    def log_density(self, x: Array, row: Array) -> Array:
        dof, loc, spread, scale = self.predictive(row)
        factor, size = linalg.root(scale), len(x)
        proper = (dof > 0) & jnp.all(jnp.diag(factor) > 0)
        dof = jnp.where(proper, dof, 1)
        factor = jnp.where(proper, factor, jnp.eye(size, dtype=x.dtype))
        distance = jnp.sum(linalg.whiten(factor, (x - loc)[:, None]) ** 2) / spread
        log_volume = size * jnp.log(np.pi * spread) + linalg.log_determinant(factor)
        fall = (dof + size) * jnp.log1p(distance) + log_volume
        return jnp.where(proper, _log_rising(dof / 2, size / 2) - fall / 2, jnp.nan)

    def moments(self, row: Array) -> Moments:
        dof, loc, spread, scale = self.predictive(row)
        variance = spread * jnp.diag(scale) / jnp.where(dof > 2, dof - 2, 1)
        return Moments(loc, jnp.where(dof > 2, jnp.sqrt(variance), jnp.inf))

    def forget(self, keep: Array) -> Self:
        own = self.as_regression()
        # The predictive's degrees of freedom fade, so it stays proper however many outputs it has.
        dof = keep * own.dof + (1 - keep) * (len(own.scale) - 1)
        return self.like(Regression(own.weights, keep * own.precision, dof, keep * own.scale))


class Regression(Gaussian):
    """x ~ N(Wᵀu, Σ), W ~ N(weights, Σ ⊗ precision⁻¹), Σ ~ inverse Wishart(dof, scale).

    With one output, `weights` is a vector, and Σ ~ inverse gamma(dof/2, scale/2). A regression on
    time has u = (1, time since `origin` in `unit`s): see `jts.conjugate.on_time`.
    """

    weights: Any
    precision: Any
    dof: Any
    scale: Any
    origin: Any = None  # a time as TimeSeries holds it
    unit: Any = None  # in ticks
    calendar: Any = eqx.field(static=True, default=None)

    @staticmethod
    def flat(inputs: int, outputs: int | None = None) -> "Regression":
        """The improper prior that has no units, and under which the posterior is least squares."""
        each = () if outputs is None else (outputs,)
        return Regression(
            np.zeros((inputs, *each)),
            np.zeros((inputs, inputs)),
            -float(inputs),
            np.zeros(each * 2),
        )

    def as_regression(self) -> "Regression":
        weights = self.weights.reshape(len(self.precision), -1)
        return Regression(
            weights, self.precision, self.dof, self.scale.reshape(weights.shape[1], -1)
        )

    def like(self, regression: "Regression") -> "Regression":
        return dataclasses.replace(
            self,
            weights=regression.weights.reshape(self.weights.shape),
            precision=regression.precision,
            dof=regression.dof,
            scale=regression.scale.reshape(self.scale.shape),
        )

    def _log_normaliser(self) -> Array:
        size = len(self.scale)
        precision, scale = (
            linalg.log_determinant(linalg.root(m)) for m in (self.precision, self.scale)
        )
        value = multigammaln(self.dof / 2, size) - (size * precision + self.dof * scale) / 2
        return jnp.where(jnp.isfinite(value) & (self.dof > size - 1), value, jnp.nan)


class NormalInverseGamma(Gaussian):
    """x ~ N(μ, σ²), μ ~ N(mean, σ²/count), σ² ~ inverse gamma(shape, scale).

    The default is improper and has no units: the posterior is then the classical Student-t.
    """

    mean: Any = 0.0
    count: Any = 0.0
    shape: Any = -0.5
    scale: Any = 0.0

    def as_regression(self) -> Regression:
        mean, count, scale = (jnp.reshape(v, (1, 1)) for v in (self.mean, self.count, self.scale))
        return Regression(mean, count, 2 * self.shape, 2 * scale)

    def like(self, regression: Regression) -> "NormalInverseGamma":
        mean, count = regression.weights[0, 0], regression.precision[0, 0]
        return NormalInverseGamma(mean, count, regression.dof / 2, regression.scale[0, 0] / 2)


class NormalInverseWishart(Gaussian):
    """x ~ N(μ, Σ), μ ~ N(mean, Σ/count), Σ ~ inverse Wishart(dof, scale), as SciPy defines it."""

    mean: Any
    count: Any
    dof: Any
    scale: Any

    @staticmethod
    def flat(outputs: int) -> "NormalInverseWishart":
        """The improper prior that has no units."""
        return NormalInverseWishart(np.zeros(outputs), 0.0, -1.0, np.zeros((outputs, outputs)))

    def as_regression(self) -> Regression:
        return Regression(self.mean[None], jnp.reshape(self.count, (1, 1)), self.dof, self.scale)

    def like(self, regression: Regression) -> "NormalInverseWishart":
        mean, count = regression.weights[0], regression.precision[0, 0]
        return NormalInverseWishart(mean, count, regression.dof, regression.scale)


def scan(
    prior: Family, x: Values, design: Design, keep: Float[Array, ""]
) -> tuple[Family, Float[Array, " n"]]:
    """Score each observation and then absorb it. Before each, keep that share of the evidence."""

    def step(belief: Family, inputs: tuple[Array, Array]) -> tuple[Family, Array]:
        value, row = inputs
        (seen,), (filled,), (filled_row,) = complete_rows(value[None], row[None])
        belief = belief.forget(jnp.where(seen, keep, 1))
        score = jnp.where(seen, belief.log_density(filled, filled_row), jnp.nan)
        return belief.absorb(value[None], row[None]), score

    return jax.lax.scan(step, prior, (x, design))


def _faded(count: Array, keep: Array) -> Array:
    """Towards Jeffreys' half a count, so that a long run of zeros never rules out a one."""
    return keep * count + (1 - keep) / 2


def complete_rows(x: Values, design: Design) -> tuple[Array, Values, Design]:
    """Which rows have no NaN, and both arrays with zeros in the others."""
    seen = ~(jnp.isnan(x).any(axis=1) | jnp.isnan(design).any(axis=1))
    return seen, jnp.where(seen[:, None], x, 0), jnp.where(seen[:, None], design, 0)


def _product(left: Array, right: Array) -> Array:
    """A matrix product. Small ones are written out, so that they fuse with their neighbours."""
    if left.shape[0] * left.shape[1] * right.shape[1] > linalg.UNROLLED**3:
        return jnp.matmul(left, right, precision="highest")
    return jnp.sum(left[:, :, None] * right[None, :, :], axis=1)
