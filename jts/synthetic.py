"""Synthetic series from a PRNG key: y = scale·distort(f(x), noise) along a grid of x.

>>> flat, line = curve(jnp.zeros_like, 3, noise=None), curve(lambda x: 2 * x, 3, noise=None)
>>> values(jax.random.key(0), concatenate([flat, line])).tolist()
[0.0, 0.0, 0.0, 2.0, 4.0, 6.0]
"""

import dataclasses
import functools
import operator
from collections.abc import Callable, Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float, PRNGKeyArray

from jts.data.calendar import Step
from jts.data.layout import MAX_CELLS
from jts.data.timeseries import TimeSeries
from jts.errors import InputError, require_count
from jts.kernels.precision import precise

__all__ = ["Curve", "compose", "concatenate", "curve", "generate", "values"]

Noise = Callable[[PRNGKeyArray, tuple[int, ...]], Array]
Distort = Callable[[Array, Array], Array]


@dataclasses.dataclass(frozen=True, eq=False)
class Curve:
    """A recipe for a series. Its functions take and give arrays, element by element."""

    x: Float[np.ndarray, " n"]
    spacing: float
    f: Callable[[Array], Array]  # before noise and scale
    clean: Callable[[Array], Array]  # scaled, with no noise
    noisy: Callable[[PRNGKeyArray, Array], Array]
    seam: "tuple[Curve, Curve, bool] | None" = None  # the parts of a concatenation, and `join`


def curve(
    f: Callable[[Array], Array],
    n: int,
    *,
    x0: float = 0.0,
    spacing: float = 1.0,
    scale: float = 1.0,
    noise: Noise | None = jax.random.normal,
    distort: Distort = operator.add,
) -> Curve:
    """`n` points at x0, x0 + spacing, and so on. `noise(key, shape)` draws the noise."""
    require_count("n", n, MAX_CELLS)

    def shaped(x: Array) -> Array:
        return jnp.broadcast_to(f(x), x.shape)

    def noisy(key: PRNGKeyArray, x: Array) -> Array:
        return scale * (shaped(x) if noise is None else distort(shaped(x), noise(key, x.shape)))

    return Curve(
        x0 + spacing * np.arange(n, dtype=float),
        spacing,
        shaped,
        lambda x: scale * shaped(x),
        noisy,
    )


def compose(
    curves: Sequence[Curve], n: int | None = None, *, own_noise: bool = False, **settings: Any
) -> Curve:
    """f₁∘f₂∘…, so the last is applied first. `settings` are those of `curve`.

    The grid is by default the last curve's. With `own_noise` each curve passes on its scaled and
    noisy value, before the noise of the whole is added.
    """
    if not curves:
        raise InputError("There is nothing to compose.")
    inner = curves[-1]
    n, settings = n or len(inner.x), {"x0": inner.x[0], "spacing": inner.spacing, **settings}

    def through(functions: Sequence[Callable[[Array], Array]]) -> Curve:
        return curve(
            lambda x: functools.reduce(lambda y, f: f(y), functions[::-1], x), n, **settings
        )

    if not own_noise:
        return through([each.f for each in curves])

    def noisy(key: PRNGKeyArray, x: Array) -> Array:
        outer, *keys = jax.random.split(key, 1 + len(curves))
        drawn = [functools.partial(each.noisy, key) for each, key in zip(curves, keys, strict=True)]
        return through(drawn).noisy(outer, x)

    return dataclasses.replace(through([each.clean for each in curves]), noisy=noisy)


def concatenate(curves: Sequence[Curve], *, join: bool = True) -> Curve:
    """One curve after another, with x running on.

    With `join`, each is moved up or down to meet the one before at that one's last x, noise aside.
    """
    if not curves or any(each.spacing <= 0 for each in curves):
        raise InputError("Give one curve or more, each with a positive spacing.")
    return functools.reduce(functools.partial(_followed, join=join), curves)


def _followed(first: Curve, second: Curve, join: bool) -> Curve:
    if second.seam:  # its own seam has to move with x
        head, tail, joined = second.seam
        return _followed(_followed(first, head, join), tail, joined)
    seam = first.x[-1]

    def pieced(x: Array, before: Array, after: Array) -> Array:
        at_seam = jnp.full(1, seam, x.dtype)
        lift = (first.clean(at_seam) - second.clean(at_seam))[0] if join else 0.0
        return jnp.where(x < seam + second.spacing / 2, before, after + lift)

    def clean(x: Array) -> Array:
        return pieced(x, first.clean(x), second.clean(x))

    def noisy(key: PRNGKeyArray, x: Array) -> Array:
        one, other = jax.random.split(key)
        return pieced(x, first.noisy(one, x), second.noisy(other, x))

    x = np.append(first.x, seam + second.spacing + second.x - second.x[0])
    return Curve(x, first.spacing, clean, clean, noisy, (first, second, join))


@precise
def values(key: PRNGKeyArray, recipe: Curve) -> Float[Array, " n"]:
    """One draw. It works under `jit`, and under `vmap` over keys."""
    return recipe.noisy(key, jnp.asarray(recipe.x))


def generate(
    key: PRNGKeyArray,
    recipe: Curve,
    *,
    start: Any = "1970-01-01",
    step: str | int | Step = "5 minutes",
    name: str = "value",
) -> TimeSeries:
    """One draw, as a series with these times."""
    return TimeSeries.from_array(values(key, recipe), start=start, step=step).rename([name])
