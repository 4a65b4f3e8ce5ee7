"""`simulate` and `numpyro_model`: a model by itself, before any fit."""

import dataclasses
import functools
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
import pandas as pd
from jaxtyping import Array, Float, PRNGKeyArray

from jts.api import fitting, status
from jts.api.compare import with_inputs_of
from jts.api.features import Features
from jts.api.options import Setup, with_inputs
from jts.blocks import sharing
from jts.blocks.base import Block, everything
from jts.blocks.language import parse
from jts.blocks.vectors import Factor
from jts.data import layout
from jts.data.labels import Labels
from jts.data.panel import Panel
from jts.data.timeseries import TimeSeries
from jts.errors import InputError, require_count
from jts.inference import filtering
from jts.inference.density import Data, Density, over_draws
from jts.inference.measures import Measures
from jts.inference.settings import Bank
from jts.inference.shared.groups import Groups
from jts.inference.space import Space
from jts.kernels import compiling
from jts.kernels.batching import take
from jts.kernels.precision import eagerly, is_traced, key_or_default
from jts.kernels.transforms import Transform
lazy from jts.inference import sites

# With no series to go by, levels that are parameters have this sd.
LEVELS = 3.0
MOST_STEPS, MOST_DRAWS, MOST_VALUES = 10**6, 10**6, 2**26


@dataclasses.dataclass(frozen=True, eq=False)
class Simulation:
    """Draws from a model's prior predictive distribution."""

    series: TimeSeries  # one for each draw
    signal: Float[np.ndarray, "draws steps"]  # the values without their noise
    parameters: pd.DataFrame  # a row for each draw


def simulate(
    model: Block | str,
    steps: int | None = None,
    *,
    like: TimeSeries | None = None,
    regressors: Any = None,
    holidays: Any = None,
    draws: int = 1,
    key: PRNGKeyArray | None = None,
) -> Simulation:
    """Draw parameters from their priors, and a series from each draw.

    The overall scale is 1, and a level left open starts at 0. With `like`, one series, they are its
    typical step and its first value, and the draws have its times, `regressors` and `holidays`.
    All draws have the same `Factor`, each with a loading of its own.

    >>> simulate("Poisson(RandomWalk())", 50, draws=3).series.shape
    (3, 50)
    """
    model, key = parse(model), key_or_default(key)
    if (steps is None) == (like is None):
        raise InputError("Give simulate either a number of steps, or a series as like=.")
    require_count("draws", draws, MOST_DRAWS)
    if like is None:
        require_count("steps", steps, min(MOST_STEPS, MOST_VALUES // draws), least=2)
    with eagerly():
        template = TimeSeries.from_array(np.arange(steps or 0) % 2 + 1.0) if like is None else like
        features = _features(model, template, regressors, holidays, None, like is None)
        series, (density, first, data, measures) = features.series, _one_series(features)
        ticks, level = series.rows.ticks[0, first:], data.y[0]
        require_count("draws", draws, MOST_VALUES // len(ticks))
        transform = measures.transform._replace(knee=np.full(1, np.inf))
        if like is None:
            data, level = data._replace(size=1.0, step=1.0, low=1.0, high=1.0, borrowed=1.0), 0.0
            if density.space.own_units:
                data = data._replace(centre=0.0, spread=LEVELS)
            measures, transform = _plain(density.space, measures)
        parameters, mean, drawn = jax.device_get(_simulate(key, data, level, density, draws))
    if np.isnan(drawn).any():
        raise InputError(
            "Some draws are not numbers. Keep priors in range: AR1's coefficient within ±1."
        )
    restored = functools.partial(measures._replace(transform=transform).restored, 0)
    signal, values = (mean, drawn) if density.space.observed else map(restored, (mean, drawn))
    series = TimeSeries.of(
        layout.aligned(values, ticks), Labels.named(range(draws)), series.calendar
    )
    names = [name for name in density.names if name in parameters]
    return Simulation(series, signal, pd.DataFrame(parameters, range(draws), names))


def numpyro_model(
    model: Block | str,
    series: TimeSeries | Any,
    *,
    regressors: Any = None,
    holidays: Any = None,
    future: Any = None,
) -> Callable[..., None]:
    """A NumPyro model of the series, to run or to call inside a larger one.

    It takes an `offset` to add to the signal, and a `horizon`, with which it has the site
    `forecast`. The series' values may be traced. `future` is as in `jts.forecast`.
    """
    traced = series if is_traced(series) else None
    with eagerly():
        known = series if traced is None else _stand_in(traced, (regressors, holidays))
        features = _features(parse(model), known, regressors, holidays, future, traced is not None)
    density, (count, steps) = Density.of(features.space), features.series.values.shape
    groups, order = Groups(features.series.labels.texts()), np.argsort(features.rows)

    def panel(horizon: int) -> Panel:
        found = features.future(horizon, 1, alone=False).panel(order, steps + horizon)
        if traced is None:
            return found
        values = jnp.pad(traced.values, [(0, 0), (0, horizon)], constant_values=np.nan)
        return dataclasses.replace(found, values=values, lengths=traced.lengths + horizon)

    def program(offset: Any = 0.0, horizon: int = 0) -> None:
        require_count("horizon", horizon, MOST_STEPS, least=0)
        if np.shape(offset) not in ((), (width := steps + horizon,), (count, width)):
            raise InputError(f"offset is one number, or one for each of {steps + horizon} steps.")
        if horizon:
            rows, ahead = features.series.rows, np.arange(1, horizon + 1)
            ticks = features.series.calendar.advance(rows.lasts[:, None], ahead)
            features.lookup.require_future(np.arange(count), ticks, np.zeros(count, bool))
        history, extended = jax.tree.map(
            jnp.asarray, (panel(0), panel(horizon) if horizon else None)
        )
        sites.program(
            density, history, extended, jnp.broadcast_to(offset, (count, steps + horizon)), groups
        )

    return program


def _stand_in(traced: Any, inputs: tuple) -> TimeSeries:
    """Of the same shape, and with the same times if those are not traced too."""
    if not isinstance(traced, TimeSeries) or traced.values.ndim != 2:
        raise InputError("Traced data is a TimeSeries, as `with_values` gives one.")
    values = np.broadcast_to(np.arange(traced.values.shape[1]) % 2 + 1.0, traced.values.shape)
    if not is_traced(traced.stamps):
        return traced.with_values(values)
    if any(each is not None for each in inputs):
        raise InputError("Regressors need the series' times. Trace only its values: with_values.")
    return dataclasses.replace(TimeSeries.from_array(values), labels=traced.labels)


def _features(
    model: Block, series: Any, regressors: Any, holidays: Any, future: Any, made_up: bool
) -> Features:
    series, inputs = with_inputs_of(series, regressors, holidays)
    setup = Setup(with_inputs(model, inputs), Bank(), None, key_or_default(None))
    if len((space := setup.space).transforms) > 1:
        raise InputError("Choose one of the model's transforms, as in Transformed(model, 'log').")
    if space.bank_only:
        raise InputError("Censored, Either, Counts and Volatility are for the bank alone.")
    for row, found in enumerate(() if made_up else status.assess(series.rows.values, space)):
        if found not in status.INFERRED:
            raise InputError(f"{series.labels.describe(row)} is {status.NOTES[found]}.")
    inputs = inputs if future is None else inputs.extended(series, future, quiet=True)
    lookup, count = inputs.lookup(series.labels, series.calendar, None), len(series.names)
    features = fitting.features_of(
        setup, series, np.ones(count, bool), np.zeros(count, int), lookup
    )
    return fitting.with_lent(setup, features)


def _one_series(features: Features) -> tuple[Density, int, Data, Measures]:
    """From its first value on, whose position comes too, and in the model's own units."""
    density, model = Density.of(features.space), features.space.model
    keyed = any(block.by for block in everything(model)) or sharing.is_shared(model, but=Factor)
    if keyed or len(features.rows) != 1:
        raise InputError("This takes one series, and a model with no by=, Shared or Pooled.")
    first = int(np.argmax(~np.isnan(features.series.rows.values[0])))
    panel = features.history(starts=first).measured(lambda panel: panel)
    with np.errstate(all="ignore"):
        measures, standards = take(filtering.measured(density.space, panel), 0)
    measures = measures.unscaled()
    data = jax.device_get(_data(take(panel, 0), (measures, standards), density.space))
    return density, first, data, measures


def _plain(space: Space, measures: Measures) -> tuple[Measures, Transform]:
    """With no series to go by. Under a square root, a level left open starts clear of zero."""
    (name,), power = space.transforms, space.powers[0]
    offset = -2.0 * (name == "sqrt" and not space.open_level)
    transform = Transform(
        *(np.full(1, x) for x in (power, 2.0 if name == "sqrt" else 1.0, offset, 0.0, np.inf))
    )
    sizes: dict[str, Any] = {"origin": 1.0 * (name in ("log", "sqrt")), "size": 1.0}
    return measures._replace(**sizes), transform


@functools.partial(compiling.jit, static_argnames="space")
def _data(row: Any, measured: tuple, space: Space) -> Data:
    return Data.of(space, row, measured)


@functools.partial(compiling.jit, static_argnames=("density", "draws"))
def _simulate(key: PRNGKeyArray, data: Data, level: Array, density: Density, draws: int) -> tuple:
    size = density.dimensions(len(data.clock))

    def one(own: PRNGKeyArray) -> tuple:
        first, second = jax.random.split(own)
        z = jax.random.normal(first, (size,))
        if density.space.shared:
            z = jnp.where(
                density.shared_scores(len(data.clock)), jax.random.normal(key, (size,)), z
            )
        return density.simulate(second, z, data, level)

    return over_draws(one, jax.random.split(key, draws))
