"""Regressors' coefficients, under what else is known of them than one series' values.

The filter gives them under their own priors. The other series, a prior in the data's units and a
sign then act on those few numbers, and through them on the rest of the state.
"""

from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax.scipy.special import log_ndtr, ndtr, ndtri
from jaxtyping import Array, Bool, Float, PRNGKeyArray

from jts.inference.design import Design, effects
from jts.inference.measures import Measures
from jts.inference.space import WIDE, Space
from jts.kernels import linalg
from jts.kernels.compiling import lanewise
from jts.kernels.lanes import Lanes, State, overall_scale
from jts.kernels.paths import Impulse
from jts.kernels.system import Gain, Moments, conditioned

FEWEST_LENDERS, SIGN_SWEEPS = 4, 8
# The spreads of coefficients across series that are weighed, as shares of their own typical size.
SPREADS = np.geomspace(0.01, 10, 25)


class Beliefs(NamedTuple):
    """Of each column's effect for one unit of its regressor, as a share of the usual value."""

    centres: Float[Array, "*n columns"]
    precisions: Float[Array, "*n columns"]


class Columns(NamedTuple):
    """One series' columns, which are the last of its coefficients."""

    space: Space
    shares: Float[Array, "columns lanes"]  # what one unit of each coefficient is, as in `Beliefs`
    usual: Float[Array, ""]
    scale: Float[Array, " lanes"]  # the square of the overall one

    @staticmethod
    def of(
        space: Space, lanes: Lanes, state: State, measures: Measures, design: Design
    ) -> "Columns":
        shares = [effects(column, design, measures)[lanes.kinds] for column in space.columns]
        scale = lanes.system.family.overall_scale(overall_scale(lanes.scale_prior, state))
        table = jnp.array(shares, scale.dtype).reshape(-1, len(scale))
        return Columns(space, table, measures.usual.astype(scale.dtype), scale)

    @property
    def first(self) -> int:
        return len(self.space.shape.waves)

    @property
    def signs(self) -> np.ndarray:
        return np.array([column.sign for column in self.space.columns], int)

    def marginals(self, moments: Moments) -> tuple[Float[Array, "columns lanes"], Array]:
        """Means and variances, as in `Beliefs`."""
        variances = jnp.diagonal(moments.coefficient_covariance).T[self.first :].clip(1e-30)
        means = moments.coefficients[self.first :]
        return means * self.shares, variances * self.scale[None] * self.shares**2

    @lanewise
    def log_agreement(self, moments: Moments) -> Float[Array, " lanes"]:
        """What the signs and the stated priors add to the log likelihood, each taken by itself."""
        (means, variances), logs = self.marginals(moments), jnp.zeros_like(self.scale)
        for place, column in enumerate(self.space.columns):
            mean, variance = means[place], variances[place]
            if column.kind == "spread" and (prior := self.space.stated.get(column.name)):
                centre, sd = prior.loc / self.usual, prior.scale / self.usual
                wide = WIDE * self.shares[place] * jnp.sqrt(self.scale)
                logs += _log_normal(mean - centre, variance + sd**2) - _log_normal(mean, wide**2)
            elif column.sign:
                logs += log_ndtr(column.sign * mean * jax.lax.rsqrt(variance)) + np.log(2)
        return logs

    @lanewise
    def believed(
        self, moments: Moments, beliefs: Beliefs
    ) -> tuple[Moments, Float[Array, " lanes"]]:
        """The state given the beliefs, and the sum of their squared standard distances from it."""
        centres, precisions = (part.astype(self.scale.dtype) for part in beliefs)
        told = []
        for place, column in enumerate(self.space.columns):
            if column.kind == "spread" and (prior := self.space.stated.get(column.name)):
                centres = centres.at[place].set(prior.loc / self.usual)
                precisions = precisions.at[place].set((self.usual / prior.scale) ** 2)
            elif not column.pooled:
                continue
            told.append(place)

        def condition(carry: tuple[Moments, Array], place: Array) -> tuple[tuple, None]:
            (moments, distance), at, share = carry, self.first + place, self.shares[place]
            gain = Gain(moments.cross_covariance[:, at], moments.coefficient_covariance[:, at])
            weight = precisions[place] * share**2 * self.scale
            information = weight / (1 + weight * jnp.maximum(gain.coefficients[at], 0))
            error = centres[place] / share - moments.coefficients[at]
            moments = conditioned(moments, gain, error * information, information)
            return (moments, distance + error**2 * information / self.scale), None

        start = moments, jnp.zeros_like(self.scale)
        return jax.lax.scan(condition, start, jnp.array(told))[0] if told else start

    @lanewise
    def signed(
        self, key: PRNGKeyArray, moments: Moments, factors: Float[Array, "2 pairs lanes"]
    ) -> tuple[Moments, list[Impulse], Float[Array, " lanes"]]:
        """Draw the coefficients that have signs, where `factors` multiply the squared scale.

        Returns the state given them at their means, each one's move from there, and the squared
        standard distance of the moves' mean.
        """
        if not len(places := self.first + np.flatnonzero(self.signs)):
            return moments, [], jnp.zeros_like(self.scale)
        cross = moments.cross_covariance[:, places], moments.coefficient_covariance[:, places]
        roots = jax.vmap(linalg.factors, -1, -1)(cross[1][places])[1]
        precision = jnp.sum(roots[:, :, None] * roots[:, None], axis=0)
        signs, means = self.signs[self.signs != 0], moments.coefficients[places]

        def sweep(moves: Array, key: PRNGKeyArray) -> tuple[Array, None]:
            shares = jax.random.uniform(key, moves.shape, moves.dtype, 1e-6, 1)
            for at, sign in enumerate(signs.tolist()):
                sd = jnp.sqrt(self.scale / precision[at, at])[None, None] * jnp.sqrt(factors)
                pull = jnp.sum((precision[at] / precision[at, at])[:, None, None] * moves, axis=0)
                bound = -sign * (means[at][None, None] + moves[at] - pull) / sd
                moves = moves.at[at].add(sign * sd * _above(bound, shares[at]) - pull)
            return moves, None

        keys = jax.random.split(key, SIGN_SWEEPS if len(places) > 1 else 1)
        moves = jax.lax.scan(sweep, jnp.zeros((len(places), *factors.shape), factors.dtype), keys)[
            0
        ]
        directions = [jnp.sum(part[:, :, None] * precision[None], axis=1) for part in cross]
        impulses = [
            Impulse(Gain(*(d[:, at] for d in directions)), moves[at]) for at in range(len(places))
        ]
        for place in places:
            gain = Gain(
                moments.cross_covariance[:, place], moments.coefficient_covariance[:, place]
            )
            moments = conditioned(
                moments, gain, 0 * self.scale, 1 / (gain.coefficients[place] + 1e-30)
            )
        centre = moves.mean(axis=(1, 2))
        return moments, impulses, jnp.sum(centre[:, None] * centre * precision, (0, 1)) / self.scale


def pooled(
    means: Float[Array, "n columns"], variances: Float[Array, "n columns"], lends: Bool[Array, " n"]
) -> Beliefs:
    """What the other series that lend say of each, under a normal hierarchy."""

    def column(both: tuple[Array, Array]) -> Beliefs:
        known = jnp.isfinite(both[0] + both[1])
        mean, variance, used = (
            jnp.where(known, both[0], 0),
            jnp.where(known, both[1], 1),
            known & lends,
        )
        typical = jnp.exp(jnp.sum(used * jnp.log(mean**2 + variance)) / jnp.maximum(used.sum(), 1))
        between = SPREADS[:, None] ** 2 * typical
        every = 1 / (variance[None] + between)
        weights = every * used[None]
        total, pull = weights.sum(axis=1, keepdims=True) + 1e-30, (weights @ mean)[:, None]
        misfit = jnp.log(every) - every * (mean[None] - pull / total) ** 2
        chances = jax.nn.softmax((misfit @ used - jnp.log(total[:, 0])) / 2 + np.log(SPREADS))
        others = jnp.maximum(total - weights, 1e-6 * total)
        centres = chances @ ((pull - weights * mean[None]) / others)
        return Beliefs(centres, (used.sum() > FEWEST_LENDERS) / (chances @ (between + 1 / others)))

    return jax.tree.map(jnp.transpose, jax.lax.map(column, (means.T, variances.T)))


def _above(bound: Array, share: Array) -> Array:
    """A standard normal beyond `bound`, at this share of its tail. Far out, it is exponential."""
    near = -ndtri(ndtr(-jnp.minimum(bound, 5)) * share)
    return jnp.where(
        bound < 5, jnp.maximum(near, bound), bound - jnp.log(share) / jnp.maximum(bound, 5)
    )


def _log_normal(error: Array, variance: Array) -> Array:
    return -(error**2 / variance + jnp.log(variance)) / 2
