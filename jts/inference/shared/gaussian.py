"""The joint posterior of a shared model's terms, where they are Gaussian given the parameters.

The terms that series share are linear in standard normal scores u. Given u, series are independent,
and each one's own terms and noise have a covariance C over time. Whitened by C, the values are a
linear regression on u. This is exact, at a cost of steps³ for each series and (size of u)³ in all.
"""

import dataclasses
import functools
from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np
import scipy
from jaxtyping import Float, Int
from scipy import sparse

from jts.blocks import component
from jts.blocks.component import Component
from jts.inference.shared.fixed import inverted
from jts.kernels.batching import take

# Numbers in the covariances that are factored at once.
FACTORED = 2**20
# Directions of a term's prior with less than this share of the largest variance are dropped.
NEGLIGIBLE = 1e-13


@dataclasses.dataclass(frozen=True, eq=False)
class Prior:
    """Of one term. The leaves of `signal` have an axis of groups."""

    groups: Int[np.ndarray, " n"]
    signal: Component
    design: Float[np.ndarray, "n steps r"]  # of regressors, if the term is a regression
    clock: Float[np.ndarray, " steps"]

    @property
    def shared(self) -> bool:
        return len(self.signal.noise) < len(self.groups)

    def mean(self, rows: np.ndarray) -> Float[np.ndarray, "rows steps"]:
        own = take(self.signal, self.groups[rows])
        means = self.design[rows] @ own.coefficients[..., :1]
        return (means + _loadings(own, len(self.clock)) @ own.mean[..., None])[..., 0]

    def covariance(self, rows: np.ndarray) -> Float[np.ndarray, "rows steps steps"]:
        if self.design.size:
            return (root := self.root(rows)) @ root.swapaxes(1, 2)
        return _covariance(take(self.signal, self.groups[rows]), self.clock)

    def root(self, rows: np.ndarray) -> Float[np.ndarray, "rows steps m"]:
        if self.design.size:
            return (
                self.design[rows] * self.signal.coefficients[self.groups[rows], None, :, 1] ** 0.5
            )
        return self._roots[self.groups[rows]] if self.shared else _root(self.covariance(rows))

    @functools.cached_property
    def _roots(self) -> np.ndarray:
        # Rounding turns the axes of equal variances. A fixed frame keeps the draws as they were.
        roots = _root(_covariance(self.signal, self.clock))
        frame = np.random.default_rng(0).normal(size=roots.shape[1:])
        left, _, right = np.linalg.svd(roots.swapaxes(1, 2) @ frame)
        return roots @ left @ right


class Whitened(NamedTuple):
    """Some series. A step without a value has zeros in `errors` and `design`."""

    factor: Float[np.ndarray, "rows steps steps"]  # of C, with a missing step apart from all others
    inverse: Float[np.ndarray, "rows known known"]
    mean: Float[np.ndarray, "rows steps"]  # of the prior
    roots: Float[np.ndarray, "rows steps m"]  # of the shared terms, side by side
    places: Int[np.ndarray, "rows m"]  # of their scores in u
    errors: Float[np.ndarray, "rows known"]
    design: Float[np.ndarray, "rows known m"]


@dataclasses.dataclass(frozen=True, eq=False)
class Joint:
    """The priors may run on past the values, over a horizon."""

    priors: tuple[Prior, ...]
    noise: Float[np.ndarray, " n"]  # variances
    y: Float[np.ndarray, "n known"]

    def scores(self, rng: np.random.Generator, count: int) -> Float[np.ndarray, "size count"]:
        """Draws of u, given all the values."""
        precision, pull = np.eye(self._size), np.zeros(self._size)
        for own in map(self._whitened, self._chunks(np.arange(len(self.y)))):
            kinds, which = np.unique(own.places, axis=0, return_inverse=True)
            for kind, places in enumerate(kinds):
                design = np.concatenate(own.design[which == kind])
                precision[np.ix_(places, places)] += design.T @ design
                pull[places] += own.errors[which == kind].ravel() @ design
        factor = np.linalg.cholesky(precision)
        moves = scipy.linalg.solve_triangular(factor, pull, lower=True)[:, None]
        return scipy.linalg.solve_triangular(factor.T, moves + rng.normal(size=(len(pull), count)))

    def future(
        self, rows: np.ndarray, u: np.ndarray, normals: Float[np.ndarray, "rows horizon count"]
    ) -> Float[np.ndarray, "rows horizon count"]:
        known, found = self.y.shape[1], []
        for part in self._chunks(np.arange(len(rows))):
            own = self._whitened(rows[part])
            carried, fresh = np.split(own.factor[:, known:], [known], axis=2)
            mean = own.mean[:, known:, None] + carried @ own.errors[..., None]
            slopes = own.roots[:, known:] - carried @ own.design
            common = np.stack([each @ u[at] for each, at in zip(slopes, own.places, strict=True)])
            found.append(mean + common + fresh @ normals[part])
        return np.concatenate(found)

    def terms(self, row: int, u: np.ndarray, rng: np.random.Generator) -> Iterator[tuple]:
        """Draws of each term's signal (steps × count) and coefficients (r × count), given u.

        Its own terms are prior draws, moved by what those leave unexplained: Matheron's rule.
        """
        own, rows = take(self._whitened(np.array([row])), 0), np.array([row])
        roots = [prior.root(rows)[0] for prior in self.priors]
        left = np.sqrt(self.noise[row]) * rng.normal(size=(len(own.errors), u.shape[1]))
        scores = []
        for prior, root, start in zip(self.priors, roots, self._starts, strict=False):
            first, size = start + prior.groups[row] * root.shape[1], root.shape[1]
            scores.append(u[first:][:size] if prior.shared else rng.normal(size=(size, u.shape[1])))
            left += root @ scores[-1]
        left[np.isnan(self.y[row])] = 0
        pull = own.inverse.T @ (own.errors[:, None] - own.inverse @ left)
        for prior, root, z in zip(self.priors, roots, scores, strict=True):
            z = z if prior.shared else z + root.T @ pull
            mean, variance, _ = prior.signal.coefficients[prior.groups[row]].T[..., None]
            yield prior.mean(rows).T + root @ z, mean + np.sqrt(variance) * z[: len(mean)]

    def ahead(self) -> tuple[Float[np.ndarray, "n steps"], np.ndarray]:
        """Each value's mean and variance, given the earlier values of all series."""
        count, steps = self.y.shape
        parts = [self._own_ahead(rows) for rows in self._chunks(np.arange(count))]
        mean, variance, slopes, places = map(np.concatenate, zip(*parts, strict=True))
        precision, pull, ends = np.eye(self._size), np.zeros(self._size), np.arange(count + 1)
        for t in range(steps if self._size else 0):
            entries = slopes[:, t].ravel(), places.ravel(), ends * places.shape[1]
            design = sparse.csr_array(entries, (count, self._size)).toarray()
            factor = np.linalg.cholesky(precision)
            solved = scipy.linalg.solve_triangular(factor, np.vstack([design, pull]).T, lower=True)
            weighted = design.T * (~np.isnan(self.y[:, t]) / variance[:, t])
            precision += weighted @ design
            pull += weighted @ np.nan_to_num(self.y[:, t] - mean[:, t])
            mean[:, t] += solved[:, -1] @ solved[:, :-1]
            variance[:, t] += np.sum(solved[:, :-1] ** 2, axis=0)
        return mean, variance

    def _own_ahead(self, rows: np.ndarray) -> tuple:
        """Given u and the series' own past: the mean at u = 0, the variance, and the slope in u."""
        own, covariance = self._whitened(rows), self._covariance(rows)
        seen = ~np.isnan(self.y[rows, None])
        gains = np.tril((covariance * seen) @ own.inverse.swapaxes(1, 2), -1)
        mean = own.mean + (gains @ own.errors[..., None])[..., 0]
        variance = np.diagonal(covariance, axis1=1, axis2=2) - np.sum(gains**2, axis=2)
        return mean, variance, own.roots - gains @ own.design, own.places

    def _covariance(self, rows: np.ndarray) -> np.ndarray:
        noise = self.noise[rows, None, None] * np.eye(len(self.priors[0].clock))
        return sum((prior.covariance(rows) for prior in self.priors if not prior.shared), noise)

    def _whitened(self, rows: np.ndarray) -> Whitened:
        covariance, known, seen = self._covariance(rows), self.y.shape[1], ~np.isnan(self.y[rows])
        used = np.pad(seen, [(0, 0), (0, covariance.shape[1] - known)], constant_values=True)
        kept = (used[:, None] & used[..., None]) | np.eye(used.shape[1], dtype=bool)
        factor = np.linalg.cholesky(covariance * kept)
        inverse = inverted(factor[:, :known, :known]) * seen[:, None]
        mean = np.sum([prior.mean(rows) for prior in self.priors], axis=0)
        roots, places = [covariance[..., :0]], [np.zeros((len(rows), 0), int)]
        for prior, start in zip(self.priors, self._starts, strict=False):
            if prior.shared:
                roots.append(prior.root(rows))
                size = roots[-1].shape[2]
                places.append(start + prior.groups[rows, None] * size + np.arange(size))
        root, errors = np.concatenate(roots, axis=2), np.nan_to_num(self.y[rows] - mean[:, :known])
        whitened = (inverse @ errors[..., None])[..., 0], inverse @ root[:, :known]
        return Whitened(factor, inverse, mean, root, np.hstack(places), *whitened)

    def _chunks(self, rows: np.ndarray) -> list[np.ndarray]:
        count = -(-len(rows) * len(self.priors[0].clock) ** 2 // FACTORED)
        return np.array_split(rows, min(count, len(rows)))

    @functools.cached_property
    def _starts(self) -> np.ndarray:
        """Of each term's scores in u, and then their end."""
        first = np.zeros(1, int)
        sizes = (p.shared and len(p.signal.noise) * p.root(first).shape[2] for p in self.priors)
        return np.cumsum([0, *sizes])

    @property
    def _size(self) -> int:
        return int(self._starts[-1])


def _loadings(signal: Component, steps: int) -> Float[np.ndarray, "groups steps p"]:
    """Of the states, so many steps later."""
    found = [signal.loading[:, None]]
    for _ in range(1, steps):
        found.append(found[-1] @ signal.transition)
    return np.concatenate(found, axis=1)


def _covariance(signal: Component, clock: np.ndarray) -> Float[np.ndarray, "groups steps steps"]:
    t, waves = np.arange(len(clock)), component.design(signal.waves, clock)
    loadings = _loadings(signal, len(t))
    found = loadings @ signal.covariance @ loadings.swapaxes(1, 2)
    found[:, t, t] += signal.noise[:, None]
    if signal.disturbance.any():
        # The shock of each step adds the same terms to all later ones, moved down the diagonal.
        added: Any = loadings @ signal.disturbance @ loadings.swapaxes(1, 2)
        for step in t[1:]:
            added[:, step, 1:] += added[:, step - 1, :-1]
        found[:, 1:, 1:] += added[:, :-1, :-1]
    if signal.waves:
        found += (waves * signal.amplitude[:, None]) @ waves.T
    if signal.drift.any():
        found += np.minimum.outer(t, t) * ((waves * signal.drift[:, None]) @ waves.T)
    return found


def _root(covariance: np.ndarray) -> np.ndarray:
    variances, axes = np.linalg.eigh(covariance)
    needed = (variances > NEGLIGIBLE * variances[:, -1:]).any(axis=0)
    return axes[..., needed] * np.sqrt(variances[:, None, needed].clip(0))
