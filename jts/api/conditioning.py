"""Sample paths, moved to meet targets for some of their sums.

Each path moves by Matheron's rule, with the covariance of the paths themselves, as in an ensemble
Kalman filter. For Gaussian paths that is conditioning. Paths are then brought back within their
bounds and to whole numbers, in ways that keep the exact targets.
"""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
import scipy
from jaxtyping import Bool, Float
from scipy import sparse

from jts.errors import InputError
from jts.kernels.batching import groups

# A series follows its own targets, and any other whose partial correlation with it would arise by
# chance about this seldom. Otherwise the sampling errors of many targets would add up.
FALSE_ALARMS = 0.1
MOST_ROUNDS, TOLERANCE, ROUNDINGS = 500, 1e-11, 16


class Targets(NamedTuple):
    """Each is a sum of some cells, of which each series has one for each step."""

    sums: sparse.csr_array
    values: Float[np.ndarray, " targets"]
    sds: Float[np.ndarray, " targets"]  # zero for an exact one

    def take(self, rows: np.ndarray) -> "Targets":
        return Targets(self.sums[rows], self.values[rows], self.sds[rows])

    def joined(self, more: "Targets") -> "Targets":
        sums = sparse.vstack([self.sums, more.sums], format="csr")
        return Targets(sums, np.append(self.values, more.values), np.append(self.sds, more.sds))

    @property
    def contradictory(self) -> Bool[np.ndarray, " targets"]:
        """The exact ones that no values can meet together, whatever the bounds."""
        sums, values = self.sums * (self.sds == 0)[:, None], self.values * (self.sds == 0)
        gram = (sums @ sums.T).toarray()
        misses = gram @ np.linalg.lstsq(gram, values, rcond=None)[0] - values
        return abs(misses) > 1e-9 * abs(values).max()


def conditioned(
    paths: Float[np.ndarray, "series horizon count"],
    targets: Targets,
    bounds: Float[np.ndarray, "series horizon 2"],
    whole: Bool[np.ndarray, " series"],
    rng: np.random.Generator,
) -> Float[np.ndarray, "series horizon count"]:
    _, horizon, count = paths.shape
    cells = _updated(paths, targets, rng).reshape(-1, count)
    ends, whole = bounds.reshape(-1, 2).T[..., None], np.repeat(whole, horizon)
    exact = targets.take(np.flatnonzero(targets.sds == 0))
    used = np.unique(exact.sums.indices)
    own, exact = cells[used], exact._replace(sums=exact.sums[:, used])
    if len(used):
        # Even a series with no doubt must give way to an override.
        weights = paths.reshape(-1, count)[used].var(axis=1)
        weights += 1e-6 * (weights.mean() or 1)
        own, met = _projected(own, exact, weights, ends[:, used])
        if not met.all():
            raise InputError(
                "The targets cannot all be met by values within the series' bounds. Change one, or"
                " give it an sd."
            )
        left, counted = np.arange(count), whole[used]
        alone = exact.take(np.flatnonzero(exact.sums @ ~counted == 0))
        # Values that need not be whole make up for the rounding. Where they cannot, it is redone.
        for _ in range(ROUNDINGS if counted.any() else 0):
            tried = own[:, left]
            tried[counted] = _rounded(tried[counted], alone.sums[:, counted], rng)
            tried, met = _projected(tried, exact, weights * ~counted, ends[:, used])
            own[:, left[met]] = tried[:, met]
            if not len(left := left[~met]):
                break
    cells[whole] = np.floor(cells[whole] + rng.random((whole.sum(), count)))
    cells[used] = own
    return np.clip(cells, *ends, out=cells).reshape(paths.shape)


def _updated(paths: np.ndarray, targets: Targets, rng: np.random.Generator) -> np.ndarray:
    _, horizon, count = paths.shape
    totals = targets.sums @ paths.reshape(-1, count)
    units = np.hypot(totals.std(axis=1), targets.sds)[:, None]
    units = np.where(units > 1e-12 * abs(totals[:, :1]), units, np.inf)
    deviations = (totals - totals.mean(axis=1, keepdims=True)) / units
    normals = rng.normal(size=totals.shape)
    noise = targets.sds[:, None] * (normals - normals.mean(axis=1, keepdims=True))
    misses = (targets.values[:, None] + noise - totals) / units
    covariance = deviations @ deviations.T / count + np.diag((targets.sds / units[:, 0]) ** 2)

    # A series' total shows a weak correlation that none of its steps would.
    sums = paths.sum(axis=1, keepdims=True)
    cross = np.concatenate([part @ deviations.T / count for part in (paths, sums)], axis=1)
    variances = np.concatenate([paths.var(axis=2), sums.var(axis=2)], axis=1)[..., None]
    entries, own = targets.sums.tocoo(), np.zeros((len(paths), len(totals)), bool)
    own[entries.col // horizon, entries.row] = True
    # Paths come in mirrored pairs, so half of them are independent.
    tests = len(totals) * np.append(np.full(horizon, horizon), 1)[:, None]
    least, used = 2 * np.log(tests / FALSE_ALARMS) / (count / 2), own.copy()
    for rows, given, inverse in _alike(own, covariance):
        slopes, known = inverse @ covariance[given], cross[rows][..., given]
        left = variances[rows] - np.sum(known @ inverse * known, axis=2, keepdims=True)
        theirs = np.diag(covariance) - np.sum(covariance[given] * slopes, axis=0)
        chance = least * left * theirs + 1e-9 * variances[rows]
        used[rows] |= ((cross[rows] - known @ slopes) ** 2 > chance).any(axis=1)
    moved = paths.copy()
    for rows, given, inverse in _alike(used, covariance):
        moved[rows] += cross[rows, :horizon][..., given] @ inverse @ misses[given]
    return moved


def _alike(chosen: Bool[np.ndarray, "series targets"], covariance: np.ndarray) -> Iterator[tuple]:
    """The series that have the same targets, those targets, and their inverse covariance."""
    patterns, kinds = np.unique(chosen, axis=0, return_inverse=True)
    for given, rows in zip(patterns, groups(kinds.ravel()), strict=True):
        yield rows, given, np.linalg.pinv(covariance[given][:, given], 1e-9, hermitian=True)


def _projected(
    cells: np.ndarray, targets: Targets, weights: np.ndarray, ends: np.ndarray
) -> tuple[np.ndarray, Bool[np.ndarray, " count"]]:
    """The nearest values within the bounds that meet the targets, and the paths that have any.

    It takes Newton steps on the dual problem.
    """
    sums, free = targets.sums, cells.copy()
    gram = (sums * weights @ sums.T).toarray()
    sizes = np.sqrt(np.diag(gram) + 1e-300)[:, None]
    inverse = np.linalg.pinv(gram / sizes / sizes.T, 1e-13, hermitian=True) / sizes / sizes.T
    for _ in range(MOST_ROUNDS):
        inside = np.clip(free, *ends)
        misses = targets.values[:, None] - sums @ inside
        if (met := (abs(misses) <= TOLERANCE * (sums @ abs(inside) + sizes)).all(axis=0)).all():
            break
        pulls = sums.T @ (steps := inverse @ misses)
        moves, slopes = weights[:, None] * pulls, np.sum(misses * steps, axis=0)
        # A cell at a bound takes part unless it is pushed further out.
        moving = np.where(moves > 0, free < ends[1], free > ends[0])
        free += (
            moves
            * slopes
            / np.maximum(np.sum(moves * pulls * moving, axis=0), 1e-6 * slopes + 1e-300)
        )
    return inside, met


def _rounded(cells: np.ndarray, sums: sparse.csr_array, rng: np.random.Generator) -> np.ndarray:
    """Each up or down, so that the targets still hold. Cells in the same targets form a group."""
    sums = sums[np.argsort(-sums.sum(axis=1))]
    patterns, owners = np.unique(sums.toarray().T, axis=0, return_inverse=True)
    floors, owners, count = np.floor(cells + 1e-7), owners.ravel(), cells.shape[1]
    fractions = (cells - floors).clip(0)
    adding = sparse.csr_array((np.ones(len(owners)), (owners, np.arange(len(owners)))))
    shares = adding @ fractions
    needed = np.round(patterns.T @ shares)
    # Where targets nest, their groups are neighbours, and carrying the remainders on keeps them.
    carried = np.floor(np.cumsum(shares, axis=0) + rng.uniform(1e-3, 1 - 1e-3, count))
    ups = np.diff(carried, axis=0, prepend=0)
    for path in np.flatnonzero((patterns.T @ ups != needed).any(axis=0)):
        rule = scipy.optimize.LinearConstraint(patterns.T, needed[:, path], needed[:, path])
        near = scipy.optimize.Bounds(np.floor(shares[:, path]), np.ceil(shares[:, path]))
        found = scipy.optimize.milp(
            rng.random(len(shares)), integrality=1, bounds=near, constraints=rule
        )
        ups[:, path] = found.x.round() if found.success else ups[:, path]
    # In each group, the cells with the larger remainders are the likelier to go up.
    lots = rng.random(cells.shape)
    order = np.argsort(owners[:, None] + 0.9 * lots / (lots + fractions + 1e-12), axis=0)
    ranks = np.argsort(order, axis=0) - np.sort(owners).searchsorted(owners)[:, None]
    return floors + (ranks < ups[owners])
