"""A Gaussian belief about one parameter's scores, revised from three values of a likelihood."""

from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np
import scipy
from jaxtyping import Float, Int

from jts.blocks.keyed import Owner
from jts.errors import InputError
from jts.inference.shared.groups import Groups, parents

# Gives each group's log likelihood, from each group's scores.
Objective = Callable[[Float[np.ndarray, "groups k"]], Float[np.ndarray, " groups"]]
NARROWEST, WIDEST = 1e-3, 0.6
# Millions of values pin a score far more finely than any forecast needs.
SETTLED = 0.05
# The shares of a pooled score's variance that may be its own, and the prior mass of each.
OWN_SHARES = np.geomspace(1e-5, 1, 61)
OWN_MASS = np.gradient(OWN_SHARES)


class Belief(NamedTuple):
    place: int  # among the model's parameters
    owners: Int[np.ndarray, " groups"]
    families: Int[np.ndarray, " owners"] | None
    mean: Float[np.ndarray, " owners"]
    sd: Float[np.ndarray, " owners"]
    reach: Float[np.ndarray, " owners"]  # how far from the mean the likelihood is next read
    step: Float[np.ndarray, " owners"]  # the last

    @staticmethod
    def of(place: int, name: str, owner: Owner, members: np.ndarray, groups: Groups) -> "Belief":
        """Of a parameter of a term whose groups are `members`."""
        ids = groups(owner.by)
        owners = parents(members, ids)
        families = None if owner.around is None else parents(ids, groups(owner.around))
        if owners is None or (families is None) != (owner.around is None):
            raise InputError(f"{name} is shared by keys that cut across those of its block.")
        ones = np.ones(ids.max() + 1)
        return Belief(place, owners, families, 0 * ones, ones, WIDEST * ones, 0 * ones)


def scores(beliefs: Sequence[Belief], groups: int, size: int) -> Float[np.ndarray, "groups size"]:
    """The means, in their places among all of the model's parameters."""
    table = np.zeros((groups, size))
    for belief in beliefs:
        table[:, belief.place] = belief.mean[belief.owners]
    return table


def revised(
    beliefs: Sequence[Belief], table: Float[np.ndarray, "groups k"], objective: Objective
) -> tuple[Belief, ...]:
    """Each in turn takes a Newton step. The likelihood is read about as far out as the belief is
    wide, as in Gauss-Hermite quadrature, so that a plateau with a cliff gives a sound width."""
    table, found = table.copy(), []
    for belief in beliefs:

        def at(change: np.ndarray | float, belief: Belief = belief) -> np.ndarray:
            table[:, belief.place] = (belief.mean + change)[belief.owners]
            return np.bincount(belief.owners, objective(table))

        reach = belief.reach
        low, middle, high = np.nan_to_num([at(-reach), at(0.0), at(reach)], nan=-1e30, neginf=-1e30)
        slope = (high - low) / (2 * reach)
        # Where it is not concave, the step stays within twice the reach.
        precision = np.maximum((2 * middle - high - low) / reach**2, abs(slope) / (2 * reach))
        centre, spread = _prior(belief.families, precision, slope + precision * belief.mean)
        sd = (precision + 1 / spread) ** -0.5
        step = np.clip((slope - (belief.mean - centre) / spread) * sd**2, -2 * WIDEST, 2 * WIDEST)
        # Past the best of the three readings, a parabola overshoots a cliff.
        step *= np.where(middle > np.maximum(low, high), 0.7, 1.0)
        # A step that turns back is cut short, or the two could repeat for ever.
        step = np.where(
            step * belief.step < 0, np.clip(step, *np.outer([-0.7, 0.7], abs(belief.step))), step
        )
        reach = np.clip(
            np.maximum(np.sqrt(reach * 3**0.5 * sd) * (abs(step) < sd), np.maximum(sd, abs(step))),
            NARROWEST,
            WIDEST,
        )
        belief = belief._replace(mean=belief.mean + step, sd=sd, reach=reach, step=step)
        found.append(belief)
        table[:, belief.place] = belief.mean[belief.owners]
    return tuple(found)


def change(old: Sequence[Belief], new: Sequence[Belief], loosely: bool = False) -> float:
    """The largest typical move, in standard deviations: the belief's, or `loosely` the prior's."""
    pairs = zip(old, new, strict=True)
    return max(
        (
            np.mean(((b.mean - a.mean) / (1 if loosely else np.maximum(b.sd, SETTLED))) ** 2) ** 0.5
            for a, b in pairs
        ),
        default=0.0,
    )


def _prior(
    families: np.ndarray | None, precision: np.ndarray, pull: np.ndarray
) -> tuple[np.ndarray | float, np.ndarray | float]:
    """The mean and variance that each score has from the others in its family."""
    if families is None:
        return 0.0, 1.0
    own, lent = OWN_SHARES[:, None], 1 - OWN_SHARES[:, None]
    damping = 1 / (1 + own * precision)
    weights, pulls = precision * damping, pull * damping
    total, force = (
        np.array([np.bincount(families, row) for row in part]) for part in (weights, pulls)
    )
    logs = np.sum(np.log(damping) + own * pull * pulls, axis=1)
    logs += np.sum(lent * force**2 / (1 + lent * total) - np.log1p(lent * total), axis=1)
    chances = scipy.special.softmax(logs / 2 + np.log(OWN_MASS))
    doubt = lent / (1 + lent * (total[:, families] - weights))
    return chances @ (doubt * (force[:, families] - pulls)), chances @ (own + doubt)
