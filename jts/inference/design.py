"""One series' regressors and calendar, as the design matrix and the slots that a model names."""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool, Float, Int

from jts.blocks import component
from jts.blocks.component import Column, Place
from jts.data.panel import Panel
from jts.errors import InputError
from jts.inference.measures import Measures, early, mean_of
from jts.kernels.transforms import Transform
from jts.reporting import listing


class Standard(NamedTuple):
    """How one regressor was standardised."""

    usual: Float[Array, ""]  # zero for a flag, and otherwise its mean
    scale: Float[Array, ""]
    lowest: Float[Array, ""]  # and the highest, in those units
    highest: Float[Array, ""]


class Design(NamedTuple):
    """What turns regressors into columns, as measured on a series' history."""

    standards: dict[str, Standard]
    # For each column: a bend's level and slope, or where a delay's fading mean stands and began.
    memory: Float[Array, "columns 2"]
    settled: Bool[Array, ""]  # as in `Measures`


def names_of(columns: tuple[Column, ...], places: tuple[Place, ...] = ()) -> list[str]:
    """The regressors that they read."""
    every = [*columns, *(place.times for place in places if place.times)]
    versus = [column.setting for column in every if column.kind == "profile" and column.setting]
    return list(dict.fromkeys([*(column.name for column in every), *versus]))


def require_inputs(columns: tuple[Column, ...], places: tuple[Place, ...], panel: Panel) -> None:
    if lacking := [name for name in names_of(columns, places) if name not in panel.regressors]:
        raise InputError(f"The model has the regressor {listing(lacking)}, which is not given.")
    if lacking := [p.by for p in places if isinstance(p.by, str) and p.by not in panel.indices]:
        raise InputError(f"The model has Slots by {listing(lacking)}, which is not given.")


def measured(columns: tuple[Column, ...], panel: Panel) -> Design:
    """In NumPy or JAX, with an axis of series."""
    xp = panel.values.__array_namespace__()
    seen, settled, standards, standardised = (
        ~xp.isnan(panel.values),
        xp.ones(len(panel.values), bool),
        {},
        {},
    )
    for name in dict.fromkeys(column.name for column in columns if column.kind != "profile"):
        x = panel.regressors[name]
        used, varied = early(seen & ~xp.isnan(x), x)
        flag = ~xp.any(used & (x != 0) & (x != 1), axis=1)
        usual = xp.where(flag, 0, mean_of(x, used))
        sd = xp.sqrt(mean_of((x - usual[:, None]) ** 2, used))
        scale = xp.where(
            flag, 0.5, xp.where(sd > 1e-9 * abs(usual), sd, xp.where(usual != 0, abs(usual), 1))
        )
        x = xp.where(used, (x - usual[:, None]) / scale[:, None], 0)
        standards[name], standardised[name] = (
            Standard(usual, scale, x.min(axis=1), x.max(axis=1)),
            (x, used),
        )
        settled &= varied

    def memory(column: Column) -> Any:
        zeros = xp.zeros(len(seen))
        if column.kind not in ("bend", "delay"):
            return zeros, zeros
        x, used = standardised[column.name]
        if column.kind == "delay":
            return (xp.take_along_axis(x, xp.argmax(used, axis=1)[:, None], axis=1)[:, 0],) * 2
        hinge = xp.maximum(x - column.setting, 0)
        return mean_of(hinge, used), mean_of(hinge * x, used)

    table = xp.asarray([memory(column) for column in columns]).reshape(len(columns), 2, len(seen))
    return Design(standards, xp.moveaxis(table, 2, 0), settled)


def rewound(columns: tuple[Column, ...], design: Design) -> Design:
    """As it stood before the series' first step."""
    delays = np.array([column.kind == "delay" for column in columns], bool)[:, None]
    return design._replace(memory=jnp.where(delays, design.memory[:, 1:], design.memory))


def matrix(
    columns: tuple[Column, ...], design: Design, measures: Measures, row: Panel, centred: bool
) -> tuple[Float[Array, "steps transforms columns"], Design]:
    """And the design as it stands after the row. Missing regressors are at their usual values.

    Columns in the regressors' own units are measured from their usual values if they are `centred`.
    """
    found, memory = [], design.memory
    for number, column in enumerate(columns):
        if column.kind == "profile":
            found.append(profile(column, measures, row))
            continue
        standard = design.standards[column.name]
        x = _standardised(row, standard, column.name)
        if column.kind == "bend":
            # Beyond the history's range, the effect goes on at its average slope.
            x = x.clip(standard.lowest, standard.highest)
            x = jnp.maximum(x - column.setting, 0) - memory[number, 0] - memory[number, 1] * x
        elif column.kind == "delay":
            means = _fading_means(x, memory[number, 0], column.setting)
            last = jnp.where(row.lengths > 0, means[row.lengths - 1], memory[number, 0])
            x, memory = means - x, memory.at[number, 0].set(last)
        elif column.kind == "interaction":
            x *= waves((column.setting,), row.clock, x.dtype)[:, 0]
        elif column.kind != "spread":
            x = x * standard.scale + standard.usual * (not centred)
        found.append(x[:, None] * _per_unit(column, measures)[None])
    blank = jnp.zeros((len(row.values), len(measures.slopes), 0))
    return jnp.stack(found, axis=2) if found else blank, design._replace(memory=memory)


def baselines(
    columns: tuple[Column, ...], design: Design, measures: Measures, centred: bool
) -> Float[Array, "transforms columns"]:
    """Each column of `matrix` where its regressor is at its usual value."""

    def of(column: Column) -> Array:
        own = column.kind in ("model", "data") and not centred
        return (
            own * design.standards[column.name].usual * _per_unit(column, measures)
            if own
            else 0 * measures.slopes
        )

    return (
        jnp.array([of(column) for column in columns]).reshape(len(columns), len(measures.slopes)).T
    )


def effects(column: Column, design: Design, measures: Measures) -> Float[Array, " transforms"]:
    """A regressor's effect for each unit, at a coefficient of 1, as a share of the usual value."""
    size = design.standards[column.name].scale if column.kind == "spread" else 1
    return _per_unit(column, measures) / (measures.slopes * size)


def _per_unit(column: Column, measures: Measures) -> Array:
    return measures.slopes / measures.usual if column.kind == "data" else 1 + 0 * measures.slopes


def profile(column: Column, measures: Measures, row: Panel) -> Float[Array, "steps transforms"]:
    """How far each transform moves when the usual value is multiplied by the column's factors."""
    transform = Transform(*(field[None] for field in measures.transform))

    def moved(factors: Array) -> Array:
        level = jnp.where(measures.support.one_sided, measures.usual, measures.origin)
        values = level + (jnp.nan_to_num(factors, nan=1) - 1) * measures.usual
        values = jnp.where(measures.support.one_sided, jnp.maximum(values, 0.02 * level), values)
        return transform.apply(measures.changes(values)[:, None])[0]

    base = row.regressors[column.setting] if column.setting else jnp.ones(1)
    return jnp.where(measures.allowed[None], moved(row.regressors[column.name]) - moved(base), 0)


def slots(places: tuple[Place, ...], row: Panel) -> Int[Array, "steps tables"]:
    """The slot of each step in each table, or −1."""

    def of(place: Place) -> Array:
        if isinstance(place.by, str):
            return jnp.where(row.indices[place.by] < place.size, row.indices[place.by], -1)
        share = (row.clock + 0.01) % place.by / place.by
        return jnp.minimum(share * place.size, place.size - 1)

    found = [of(place).astype(jnp.int32) for place in places]
    return jnp.stack(found, axis=1) if found else jnp.zeros((len(row.values), 0), jnp.int32)


def waves(kinds: tuple[component.Wave, ...], clock: Array, dtype: np.dtype) -> Array:
    frequency, sine = np.array(kinds, dtype=float).reshape(-1, 2).T[:, None]
    return jnp.cos(2 * np.pi * (clock[:, None] * frequency % 1 - sine / 4).astype(dtype))


def _standardised(row: Panel, standard: Standard, name: str) -> Array:
    return jnp.nan_to_num((row.regressors[name] - standard.usual) / standard.scale)


def _fading_means(x: Array, start: Array, steps: float) -> Array:
    rate = -np.expm1(-1 / steps)
    return jax.lax.scan(lambda mean, new: (mean + rate * (new - mean),) * 2, start, x)[1]
