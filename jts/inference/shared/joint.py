"""All the series of any shared model, as one likelihood of standard normal scores.

Each of a series' scores belongs to a group, and is read from that group's place. A pooled one
is √ρ·(its family's) + √(1 − ρ)·(its own), which leaves its prior as it is; ρ is uniform.
"""

from typing import Any, NamedTuple

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jax.scipy.special import ndtr
from jaxtyping import Array, Float, Int, PRNGKeyArray

from jts.data.panel import Panel
from jts.errors import InputError
from jts.inference.density import Data, Density
from jts.inference.shared.groups import Groups
from jts.inference.space import Space
from jts.inference.tables import Table
from jts.kernels.batching import take

LEAST_MOVE = 0.003  # where the default prior of the noise ends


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
        shocks = u[self.shocks[:, None] + jnp.arange(steps)[None]]
        return jnp.concatenate([jnp.sqrt(kept) * u[self.own] + lent, shocks.ravel()])


def alike(measured: tuple) -> tuple:
    """With regressors standardised by the table, so that a coefficient means the same for all."""
    measures, design = measured
    standards = {}
    for name, own in design.standards.items():
        spread = ((own.scale**2).mean() + own.usual.var()) ** 0.5
        standards[name] = own._replace(
            usual=0 * own.usual + own.usual.mean(), scale=0 * own.scale + spread
        )
    return measures, design._replace(standards=standards)


def data_of(space: Space, table: Table, measured: tuple) -> tuple[Data, tuple]:
    """The series of a shared model, which are on one grid; and what was measured of them."""
    every = each(space, table, measured := alike(measured))
    if space.own_units:
        return every._replace(span=0 * every.span + every.y.shape[1] - 1), measured
    if space.transforms == ("none",) and not space.observed:
        moves = every.step[np.fmin.reduce(every.y, 1) < np.fmax.reduce(every.y, 1)]
        if moves.size and moves.min() < LEAST_MOVE * moves.mean():
            raise InputError(
                f"Series that share a model need a common scale, but their steps run from"
                f" {moves.min():.3g} to {moves.max():.3g}."
                " Use Transformed(model, 'log') or 'log1p'."
            )
    sizes = Data.common(every.y, every.clock[0])
    return sizes._replace(y=every.y, columns=every.columns, slots=every.slots), measured


def each(space: Space, table: Table, measured: tuple) -> Data:
    return table.singly(weight=1.0).map(_data, space, np.arange(len(table)), measured)


def _data(space: Space, _: Any, row: Panel, measured: tuple) -> Data:
    return Data.of(space, row, measured)


def log_likelihood(
    u: Float[Array, " all"],
    key: PRNGKeyArray | None,
    density: Density,
    data: Data,
    places: Places,
    subsample: int | None = None,
) -> Array:
    """With `subsample`, an unbiased estimate from that many series, drawn by `key`."""
    count, steps = data.y.shape
    rows = np.arange(count)
    if subsample and key is not None and subsample < count:
        rows = jax.random.choice(key, count, (subsample,), replace=False)

    def one(own: Data, places: Places) -> Array:
        return density.log_likelihood(places.scores(u, steps), eqx.combine(own, data))

    varying = data if density.space.own_units else jax.tree.map(lambda _: None, data)
    own: tuple = take(
        (varying._replace(y=data.y, columns=data.columns, slots=data.slots), places), rows
    )
    return count * jax.vmap(one)(*own).mean()
