"""`simulate` and `numpyro_model`: a model by itself, before any fit."""

import dataclasses
import functools
from collections.abc import Callable
from typing import Any

import jax
import numpy as np
import pandas as pd
from jaxtyping import Array, Float, PRNGKeyArray

from jts.api import fitting, status
from jts.api.compare import with_inputs_of
from jts.api.options import Setup, with_inputs
from jts.blocks import priors
from jts.blocks.base import Block
from jts.blocks.language import parse
from jts.data import layout
from jts.data.labels import Labels
from jts.data.timeseries import TimeSeries
from jts.errors import InputError, require_count
from jts.inference import filtering
from jts.inference.density import Data, Density, Scores, over_draws
from jts.inference.measures import Measures
from jts.inference.settings import Bank
from jts.inference.space import OVERALL_SCALE, Space
from jts.kernels import compiling
from jts.kernels.batching import take
from jts.kernels.precision import eagerly, key_or_default
from jts.kernels.transforms import Transform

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
        density, series, first, data, measures = _one_series(
            model, template, regressors, holidays, like is None
        )
        ticks, level = series.rows.ticks[0, first:], data.y[0]
        require_count("draws", draws, MOST_VALUES // len(ticks))
        transform = measures.transform._replace(knee=np.full(1, np.inf))
        if like is None:
            data, level = data._replace(size=1.0, step=1.0, low=1.0, high=1.0, borrowed=1.0), 0.0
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
    model: Block | str, series: TimeSeries, *, regressors: Any = None, holidays: Any = None
) -> Callable[..., None]:
    """A NumPyro model of one series, to run or to call inside a larger one.

    Its sites are the parameters, and standard normals `starts` and `shocks` for any path that
    cannot be integrated out. It takes an `offset` to add to the signal, at all steps or each.
    """
    import numpyro
    from numpyro import distributions

    with eagerly():
        density, _, first, data, _ = _one_series(parse(model), series, regressors, holidays)
    shapes = {"starts": (density.starts,), "shocks": (density.width, len(data.y))}

    def program(offset: Any = 0.0) -> None:
        sigma = data.step
        if density.space.scale_free or OVERALL_SCALE in density.names:
            sigma = numpyro.sample(OVERALL_SCALE, distributions.LogUniform(data.low, data.high))
        bound = density.bound_to(
            lambda name, p: numpyro.sample(name, priors.to_numpyro(p)), sigma, data
        )
        starts, shocks = [
            numpyro.sample(name, distributions.Normal().expand(shape).to_event())
            if shape[0]
            else jax.numpy.zeros(shape)
            for name, shape in shapes.items()
        ]
        unrolling = density.unrolling(Scores(starts[:0], starts, shocks), jax.device_put(data))
        if np.shape(offset) not in ((), (first + len(data.y),)):
            raise InputError(
                f"offset is one number, or one for each of {first + len(data.y)} steps."
            )
        shift = offset[first:] if np.ndim(offset) else offset
        numpyro.factor("values", density.given(bound.model, unrolling, data.y, shift))

    return program


def _one_series(
    model: Block, series: TimeSeries, regressors: Any, holidays: Any, made_up: bool = False
) -> tuple[Density, TimeSeries, int, Data, Measures]:
    """From its first value on, whose position comes too, and in the model's own units."""
    if not isinstance(series, TimeSeries) or len(series.names) != 1:
        raise InputError("Give a TimeSeries of one series: see `select`.")
    series, inputs = with_inputs_of(series, regressors, holidays)
    setup = Setup(with_inputs(model, inputs), Bank(), None, key_or_default(None))
    if (space := setup.space).shared:
        raise InputError("This takes a model of one series, with no by=, Shared or Pooled.")
    if len(space.transforms) > 1:
        raise InputError("Choose one of the model's transforms, as in Transformed(model, 'log').")
    if space.bank_only:
        raise InputError("Censored, Either, Counts and Volatility are for the bank alone.")
    if (
        not made_up
        and (found := status.assess(series.rows.values, space)[0]) not in status.INFERRED
    ):
        raise InputError(f"This series is {status.NOTES[found]}.")
    lookup = inputs.lookup(series.labels, series.calendar, None)
    features = fitting.with_lent(
        setup, fitting.features_of(setup, series, np.ones(1, bool), np.zeros(1, int), lookup)
    )
    first = int(np.argmax(~np.isnan(series.rows.values[0])))
    panel = features.history(starts=first).measured(lambda panel: panel)
    with np.errstate(all="ignore"):
        measures, standards = take(filtering.measured(space, panel), 0)
    measures = measures.unscaled()
    data = jax.device_get(_data(take(panel, 0), (measures, standards), space))
    return Density.of(space), series, first, data, measures


def _plain(space: Space, measures: Measures) -> tuple[Measures, Transform]:
    """With no series to go by. Under a square root, a level left open starts clear of zero."""
    (name,), power = space.transforms, space.powers[0]
    offset = -2.0 * (name == "sqrt" and not space.open_level)
    transform = Transform(
        *(np.full(1, x) for x in (power, 2.0 if name == "sqrt" else 1.0, offset, 0.0, np.inf))
    )
    sizes: dict[str, Any] = {"origin": 1.0 * (name in ("log", "sqrt")), "size": 1.0}
    return measures._replace(**sizes), transform


@functools.partial(compiling.jit, effort=compiling.HASTY, static_argnames="space")
def _data(row: Any, measured: tuple, space: Space) -> Data:
    return Data.of(space, row, measured)


@functools.partial(compiling.jit, static_argnames=("density", "draws"))
def _simulate(key: PRNGKeyArray, data: Data, level: Array, density: Density, draws: int) -> tuple:
    return over_draws(lambda own: density.simulate(own, data, level), jax.random.split(key, draws))
