"""All the series of any shared model, as one likelihood of standard normal scores.

Each of a series' scores belongs to a group, and is read from that group's place. A pooled one
is √ρ·(its family's) + √(1 − ρ)·(its own), which leaves its prior as it is; ρ is uniform.
"""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax.scipy.special import ndtr
from jaxtyping import Array, Float, Int, PRNGKeyArray

from jts.inference.density import Data, Density
from jts.inference.shared.groups import Groups


class Places(NamedTuple):
    """Where each series finds its scores."""

    own: Int[Any, "*n k+m"]  # of the parameters, and then the starts
    families: Int[Any, "*n k+m"]  # −1 where it is not pooled
    shares: Int[Any, "*n k+m"]  # of ρ
    shocks: Int[Any, "*n width"]  # at the first step

    @staticmethod
    def of(density: Density, groups: Groups, steps: int) -> tuple["Places", int, int]:
        """With the number of scores that are parameters, and of all."""
        used, size = 0, len(groups.keys)

        def claim(ids: np.ndarray, each: int = 1) -> np.ndarray:
            nonlocal used
            first, used = used, used + (ids.max() + 1) * each
            return first + ids * each

        owners = [density.space.survey.owners[name] for name in density.names]
        families, shares = np.full((2, size, len(owners) + density.starts), -1)
        for place, owner in enumerate(owners):
            if owner.around is not None:
                shares[:, place] = claim(groups(()))
                families[:, place] = claim(groups(owner.around))
        own = [claim(groups(owner.by)) for owner in owners]
        named = used
        own += [claim(groups(by)) for by in density.needs.start_owners]
        shocks = [claim(groups(by), steps) for by in density.needs.shock_owners]
        tables = (np.array(part, int).reshape(-1, size).T for part in (own, shocks))
        return Places(next(tables), families, shares, next(tables)), int(named), int(used)

    def scores(self, u: Float[Array, " all"], steps: int) -> Float[Array, " dimensions"]:
        """Those of one series."""
        share = self.shares >= 0
        kept = jnp.where(share, ndtr(-u[self.shares]), 1)
        lent = share * jnp.sqrt(ndtr(u[self.shares])) * u[self.families]
        shocks = u[self.shocks[:, None] + jnp.arange(steps)]
        return jnp.concatenate([jnp.sqrt(kept) * u[self.own] + lent, shocks.ravel()])


def log_likelihood(
    u: Float[Array, " all"],
    key: PRNGKeyArray | None,
    density: Density,
    y: Float[Array, "n steps"],
    common: Data,
    places: Places,
    subsample: int | None = None,
) -> Array:
    """With `subsample`, an unbiased estimate from that many series, drawn by `key`."""
    count, steps = y.shape
    rows = np.arange(count)
    if subsample and key is not None and subsample < count:
        rows = jax.random.choice(key, count, (subsample,), replace=False)  # type: ignore[assignment]

    def one(y: Array, own: Places) -> Array:
        return density.log_likelihood(own.scores(u, steps), common._replace(y=y))

    return count * jax.vmap(one)(*jax.tree.map(lambda leaf: leaf[rows], (y, places))).mean()
