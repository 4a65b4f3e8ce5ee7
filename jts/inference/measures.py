"""What a fit measures of one series before it filters it: sizes, and the values that can occur.

Sizes come from the first values, up to a rung of a geometric ladder. So they stay as they are while
a series grows toward the next rung, and until then an update gives what a new fit would.
"""

from typing import Any, NamedTuple

import numpy as np
from jaxtyping import Array, Bool, Float, Int

from jts.blocks.observations import Counts
from jts.data.panel import Panel
from jts.inference.space import Space
from jts.kernels.batching import take
from jts.kernels.transforms import Transform

RUNGS = np.unique(np.append(np.arange(16), 16 * 1.25 ** np.arange(80)).astype(np.int32))
# With zeros, the square root and the log are taken of y plus this share of its usual size.
ZERO_SHIFT = 0.25
# A series of up to this many values cannot tell its own scale.
SHORT = 6
# With nobody to borrow from, it expects steps of this share of its level.
LONE_STEP = 0.25
# The step that it expects counts as this many of its own.
LENT_STEPS = 3
# Negative values are strays if no two are neighbours, and they are at most this share.
STRAY_SHARE = 0.025
# Counts that are usually larger than this, zeros aside, are as good as continuous.
LARGEST_COUNT = 60.0
# Where the first level has a proper prior, it lies among this many first values.
FIRST_VALUES = 7
# In measuring, a robust model takes no value for more than this many times the typical one.
WILD = 10
# The first guess of a one-step error is at least this share of a step, which a trend may take.
SMOOTHEST = 0.1


class Support(NamedTuple):
    """Of all the values. Each is true or false."""

    one_sided: Any  # never negative, but perhaps for a few strays
    positive: Any
    whole: Any


class Measures(NamedTuple):
    """A value y is origin + size·change. The transforms end with one for counts, if any may be."""

    support: Support
    settled: Bool[Array, ""]  # the sizes stay as they are until the next rung
    origin: Float[Array, ""]
    size: Float[Array, ""]
    usual: Float[Array, ""]  # the mean absolute value, but for wild ones
    transform: Transform  # each field has an entry for each transform
    allowed: Bool[Array, " transforms"]
    units: Float[Array, " transforms"]  # of each transform, in the model's own
    # The rest are in each transform's units.
    slopes: Float[Array, " transforms"]  # of the transform, by the log of the usual value
    first: Float[Array, " transforms"]  # the level at the start
    first_spread: Float[Array, " transforms"]
    spread: Float[Array, " transforms"]  # the mean distance from the first value, or from zero
    step: Float[Array, " transforms"]  # the mean absolute change
    borrowed: Float[Array, " transforms"]  # the step that a short series expects, and else zero

    @property
    def scale_range(self) -> tuple[Float[Array, " transforms"], Array]:
        """Bounds that hold the overall scale, with a wide margin."""
        return self.step.clip(max=self.spread) / 1000, self.spread * 10

    def unscaled(self) -> "Measures":
        """In the model's own units, as if its overall scale were not integrated out."""
        sizes = {
            name: getattr(self, name) * self.units
            for name in self._fields[self._fields.index("slopes") :]
        }
        transform = self.transform._replace(unit=self.transform.unit / self.units)
        return self._replace(transform=transform, units=self.units**0, **sizes)

    def restored(self, kinds: Any, z: Any) -> Any:
        """In the data's units. `kinds` is one transform, or one for each along the last axis."""
        shape = (1,) * (z.ndim - np.ndim(kinds)) + np.shape(kinds)
        transform = Transform(*(field[kinds].reshape(shape) for field in self.transform))
        return self.origin + self.size * transform.changes(z.astype(float))

    def log_slopes(self, values: Any) -> Any:
        """Of the first transform, at values in the data's units."""
        slopes = take(self.transform, 0).apply(self.changes(values))[1]
        return slopes - values.__array_namespace__().log(self.size)

    def changes(self, values: Any) -> Array:
        return (values - self.origin) / self.size


def rung(counts: Int[Any, "*n"]) -> Int[Any, "*n"]:
    """How many of so many values are measured."""
    xp = counts.__array_namespace__()
    return xp.asarray(RUNGS)[xp.searchsorted(RUNGS, counts, side="right") - 1]


def support(space: Space, values: Float[Any, "n steps"]) -> Support:
    xp, negative = values.__array_namespace__(), values < 0
    strays = STRAY_SHARE * (space.censored or space.has(Counts))
    few = xp.sum(negative, axis=1) <= strays * xp.sum(values == values, axis=1)
    apart = ~xp.any(negative[:, 1:] & negative[:, :-1], axis=1)
    whole = ~xp.any(abs(values - xp.round(values)) > 0, axis=1)
    return Support(few & apart, ~xp.any(values <= 0, axis=1), whole)


def early(seen: Bool[Any, "n steps"], values: Float[Any, "n steps"]) -> tuple[Any, Bool[Any, " n"]]:
    """The steps that are measured, and whether those are the ones up to the rung.

    They are all the steps if the values up to the rung are the same.
    """
    xp = values.__array_namespace__()
    first = seen & (xp.cumsum(seen, axis=1) <= rung(seen.sum(axis=1))[:, None])
    start = xp.take_along_axis(values, xp.argmax(seen, axis=1)[:, None], axis=1)
    varied = xp.any(first & (values != start), axis=1)
    return xp.where(varied[:, None], first, seen), varied


def mean_of(values: Any, used: Any) -> Any:
    """Along the last axis; zero where none is used."""
    xp = values.__array_namespace__()
    return xp.sum(xp.where(used, values, 0), axis=-1) / xp.maximum(xp.sum(used, axis=-1), 1)


def measure(space: Space, panel: Panel) -> Measures:
    """In NumPy or JAX, with an axis of series."""
    y, xp, robust = panel.values, panel.values.__array_namespace__(), not space.gaussian
    own, seen = support(space, y), ~xp.isnan(y)
    used, settled = early(seen, y)
    y = xp.where(own.one_sided[:, None], xp.maximum(y, 0), y)
    typical = mean_of(xp.sqrt(abs(y)), used & (y != 0)) ** 2
    tame = xp.clip(y, -WILD * typical[:, None], WILD * typical[:, None]) if robust else y
    origin, usual = mean_of(tame, used), mean_of(abs(tame), used)
    usual = xp.where(usual > 0, usual, 1)
    lump = xp.maximum(mean_of(abs(tame), used & (y != 0)), usual)
    shift = 1.0 if "log1p" in space.transforms else ZERO_SHIFT * ~own.positive * lump
    size = xp.where(own.one_sided, origin + shift, usual)

    transform, is_count = _transforms(space, origin[:, None], size[:, None])
    small = own.one_sided & own.whole & (typical <= LARGEST_COUNT)
    allowed = xp.where(
        is_count, small[:, None] | space.observed, own.one_sided[:, None] | (transform.power == 1)
    )
    level = xp.where(own.one_sided, usual, origin)
    slopes = (
        xp.exp(transform.apply(((level - origin) / size)[:, None])[1]) * (usual / size)[:, None]
    )
    # Counts are measured with up to a half added, since zero has no logarithm.
    changes = ((y - origin[:, None]) / size[:, None])[:, None] + (
        is_count * xp.minimum(usual, 1)[:, None] / 2 / size[:, None]
    )[..., None]
    z = xp.stack(
        [
            take(transform, (slice(None), [kind])).apply(changes[:, kind])[0]
            for kind in range(changes.shape[1])
        ],
        axis=1,
    )
    z = y[:, None] if space.observed else xp.where(allowed[..., None], z, 0)
    used, firsts = used[:, None], _firsts(z, seen)
    spread = mean_of(abs(z - firsts[..., :1] * space.open_level), used)
    spread = xp.where(spread > 0, spread, 1)
    moves = abs(xp.diff(z, axis=2))
    step = mean_of(moves, used[..., 1:] & (moves > 0))
    step = xp.where(step > 0, step, spread)
    borrowed = ((seen.sum(axis=1) <= SHORT) * _expected_step(panel, y, usual, space.open_level))[
        :, None
    ] * slopes

    first = xp.nanmedian(firsts, axis=2)
    first_spread = xp.nanmedian(abs(firsts - first[..., None]), axis=2)
    first = xp.where(
        is_count,
        xp.log(usual)[:, None] / 2 + (xp.log(first + 0.5) if space.observed else first) / 2,
        first,
    )
    unit = xp.ones_like(step)
    if space.scale_free:
        unit = xp.where(borrowed > 0, borrowed, _noise(space, z, used, step) if robust else spread)
        unit = xp.where(is_count, 1, unit)
    transform = transform._replace(unit=transform.unit * unit)
    sizes = (part / unit for part in (slopes, first, first_spread, spread, step, borrowed))
    found = Measures(own, settled, origin, size, usual, transform, allowed, unit, *sizes)
    return kneed(space, found, xp.max(xp.where(seen, y, -xp.inf), axis=1))


def kneed(space: Space, measures: Measures, highest: Float[Any, "*n"]) -> Measures:
    """With the knees that so high a value calls for, unless those that it has are higher."""
    xp, transform = highest.__array_namespace__(), measures.transform
    change = xp.clip(space.knee * (1 + measures.changes(highest)) - 1, -1, 1e30)[..., None]
    knees = transform.apply(change)[0] * transform.unit + transform.offset
    return measures._replace(transform=transform._replace(knee=xp.fmax(knees, transform.knee)))


def _transforms(space: Space, origin: Float[Any, "n 1"], size: Any) -> tuple[Transform, Any]:
    """Into the model's own units: those of y, √y and log y, from zero unless the level is open."""
    xp, counted = size.__array_namespace__(), space.observed or space.counts is not None
    powers = np.array([[*(space.powers * (not space.observed)), *[0.0] * counted]])
    is_count = np.arange(powers.size)[None] >= powers.size - counted
    units = xp.where(powers == 1, 1 / size, xp.where(powers == 0, 1, 2 / xp.sqrt(size)))
    offsets = xp.where(powers == 1, -origin / size, xp.where(powers == 0, -xp.log(size), -2))
    offsets, lifts = (
        offsets * (is_count | (not space.open_level)),
        is_count * (size - origin) / size,
    )
    return Transform(powers + 0 * units, units, offsets, lifts, xp.full_like(units, -2)), is_count


def _expected_step(panel: Panel, y: Any, usual: Any, open_level: bool) -> Float[Any, " n"]:
    """Over the usual value: the one that it is lent and its own, in a geometric mean."""
    xp = y.__array_namespace__()
    changes = xp.diff(y, axis=1) if open_level else y
    count, own = (
        xp.sum(changes == changes, axis=1),
        xp.sqrt(mean_of(changes**2, changes == changes)) / usual,
    )
    share = xp.where(own > 0, count / (count + LENT_STEPS), 0)
    return xp.where(panel.typical > 0, panel.typical, LONE_STEP) ** (1 - share) * own**share


def _firsts(z: Float[Any, "n transforms steps"], seen: Any) -> Float[Any, "n transforms first"]:
    xp = z.__array_namespace__()
    ranks = xp.cumsum(seen, axis=1)
    places = xp.stack([xp.sum(ranks <= turn, axis=1) for turn in range(FIRST_VALUES)], axis=1)[
        :, None
    ]
    found = xp.take_along_axis(z, xp.minimum(places, z.shape[2] - 1), axis=2)
    return xp.where(
        (places < z.shape[2]) | (np.arange(FIRST_VALUES)[None, None] == 0), found, xp.nan
    )


def _noise(space: Space, z: Any, used: Any, step: Any) -> Float[Any, "n transforms"]:
    """About the size of a one-step error: that of the smallest kind of difference, robustly."""
    xp, best = z.__array_namespace__(), step
    lags = {1, *(round(1 / frequency) for frequency, _ in space.shape.waves[:1])}
    for source in (z, xp.diff(z, axis=2)):
        for lag in (lag for lag in lags if lag < source.shape[2]):
            moves = abs(source[..., lag:] - source[..., :-lag])
            moved = used[..., -moves.shape[2] :] & (moves > 0)
            size = mean_of(xp.sqrt(moves), moved) ** 2
            best = xp.where(moved.sum(axis=2) > SHORT, xp.minimum(best, size), best)
    return xp.maximum(best, SMOOTHEST * step)
