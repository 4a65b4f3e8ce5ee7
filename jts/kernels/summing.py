"""Sums over a hierarchy, and adjustments of leaves that keep those sums.

Arrays have a row for each node, with the leaves last, and a column for each step or draw.
"""

from collections.abc import Callable
from typing import NamedTuple

import equinox as eqx
import jax
import jax.numpy as jnp
from jaxtyping import Array, Bool, Float, Int


class Links(NamedTuple):
    """The entries of a sparse matrix."""

    rows: Int[Array, " links"]
    columns: Int[Array, " links"]
    weights: Float[Array, " links"]

    def times(self, x: Float[Array, "columns k"], rows: int) -> Float[Array, "rows k"]:
        if not len(self.rows):
            return jnp.zeros((rows, x.shape[1]), x.dtype)
        terms = self.weights.astype(x.dtype)[:, None] * x[self.columns]
        return jax.ops.segment_sum(terms, self.rows, rows)

    def transposed(self) -> "Links":
        return Links(self.columns, self.rows, self.weights)


class Structure(eqx.Module):
    """Each upper node as the sum of its children, which are leaves or finer nodes.

    Most of these sums form a forest, in which no node is the child of two. The rest, which close
    the cycles of a crossed hierarchy, are its border.
    """

    from_leaves: Links
    from_uppers: Links
    in_forest: Bool[Array, " uppers"]
    parents: Int[Array, " nodes"]  # in the forest; `uppers` for a node that has none
    border: Links  # a row for each: the node, less its children
    border_size: int = eqx.field(static=True)
    depth: int = eqx.field(static=True)  # the most links from one upper node down to another

    @property
    def uppers(self) -> int:
        return len(self.in_forest)

    def settled(self, step: Callable[[Array], Array], start: Array) -> Array:
        """Repeat `step` until what starts at any upper node has reached every other."""
        return jax.lax.fori_loop(0, self.depth, lambda _, x: step(x), start)


def totals(structure: Structure, leaves: Float[Array, "leaves k"]) -> Float[Array, "nodes k"]:
    """Every node, from the leaves."""
    count = structure.uppers
    direct = structure.from_leaves.times(leaves, count)
    uppers = structure.settled(lambda x: direct + structure.from_uppers.times(x, count), direct)
    return jnp.concatenate([uppers, leaves])


def rake(
    ancestors: Int[Array, "levels leaves"],
    leaves: Float[Array, "leaves k"],
    targets: Float[Array, "uppers k"],
) -> Float[Array, "leaves k"]:
    """Scale leaves to the targets of each level in turn, the coarsest last. None may be negative.

    On a tree, that splits the top's target by the proportions of those below. An ancestor past the
    last target stands for none.
    """

    def scale(leaves: Array, groups: Array) -> tuple[Array, None]:
        sums = jax.ops.segment_sum(leaves, groups, len(targets))
        factors = targets / jnp.where(sums > 0, sums, 1)
        return leaves * factors.at[groups].get(mode="fill", fill_value=1), None

    return jax.lax.scan(scale, leaves, ancestors, reverse=True)[0] if len(targets) else leaves


def top_down(
    ancestors: Int[Array, "levels leaves"],
    forecasts: Float[Array, "nodes k"],
    eligible: Bool[Array, "leaves 1"] | bool = True,
) -> Float[Array, "leaves k"]:
    """Each leaf's share of the total, in proportion to the forecasts at each level below it.

    Where all of them are zero, the split is even.
    """
    least = jnp.finfo(forecasts.dtype).tiny ** 0.25
    uppers, leaves = jnp.split(jnp.maximum(forecasts, least), [len(forecasts) - ancestors.shape[1]])
    shares = rake(ancestors, leaves * eligible, uppers.at[ancestors[0, 0]].set(1))
    return jnp.where(shares > least**0.5, shares, 0)


def non_negative(
    structure: Structure,
    ancestors: Int[Array, "levels leaves"],
    leaves: Float[Array, "leaves k"],
    doubts: Float[Array, "leaves #k"] | float,
) -> Float[Array, "leaves k"]:
    """Lift negative leaves to zero at the cost of their relatives, so that totals do not grow.

    A leaf gives up no more than the share `doubts` of itself. Past that, the totals grow after all.
    """
    firm = jnp.maximum(leaves, 0) * (1 - doubts)
    targets = jnp.maximum(totals(structure, leaves - firm)[: structure.uppers], 0)
    return firm + rake(ancestors, jnp.maximum(leaves - firm, 0), targets)


def doubts(means: Array, variances: Array) -> Array:
    """How much of a forecast is in doubt: its variance over its square, and at most all."""
    sure = (means > 0) & (variances < means**2)
    return jnp.where(sure, variances / jnp.where(sure, means**2, 1), 1)


def whole(
    leaves: Float[Array, "leaves k"], offsets: Float[Array, " k"]
) -> Float[Array, "leaves k"]:
    """Round up or down, with no bias if `offsets` are uniform on 0 to 1.

    Each leaf passes its remainder on, so the sum of any run of leaves moves by less than one.
    """
    floors = jnp.floor(leaves)

    def carry(remainder: Array, fraction: Array) -> tuple[Array, Array]:
        up = remainder + fraction >= 1
        return remainder + fraction - up, up

    return floors + jax.lax.scan(carry, offsets, leaves - floors)[1]
