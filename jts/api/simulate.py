"""`simulate` and `numpyro_model`: a model by itself, before any fit."""

import dataclasses
import functools
from collections.abc import Callable
from typing import Any

import jax
import numpy as np
import pandas as pd
from jaxtyping import Array, Float, PRNGKeyArray

from jts.api import status
from jts.api.engines.placement import Placement
from jts.blocks import priors
from jts.blocks.base import Block
from jts.blocks.language import parse
from jts.blocks.unrolling import Unrolling
from jts.data import layout
from jts.data.labels import Labels
from jts.data.timeseries import TimeSeries
from jts.errors import InputError, require_count
from jts.inference.space import OVERALL_SCALE
from jts.inference.density import Data, Density, over_draws
from jts.inference.scaling import Scaling
from jts.kernels import compiling
from jts.kernels.batching import take
from jts.kernels.precision import eagerly, key_or_default, seed_of

MOST_STEPS, MOST_DRAWS, MOST_VALUES = 10**6, 10**6, 2**26
# A simulation undoes its transform exactly, as far as floating point goes.
FAR_KNEE = 600.0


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
    draws: int = 1,
    key: PRNGKeyArray | None = None,
) -> Simulation:
    """Draw parameters from their priors, and a series from each draw.

    The overall scale is 1, and a level left open starts at 0. With `like`, one series, they are its
    typical step and its first value, and the draws have its times.

    >>> simulate("Poisson(RandomWalk())", 50, draws=3).series.shape
    (3, 50)
    """
    model, key = parse(model), key_or_default(key)
    if (steps is None) == (like is None):
        raise InputError("Give simulate either a number of steps, or a series as like=.")
    require_count("draws", draws, MOST_DRAWS)
    with eagerly():
        density = Density.of(model)
        if like is None:
            require_count("steps", steps, min(MOST_STEPS, MOST_VALUES // draws), least=2)
            clock = np.arange(float(steps or 0))
            data, level = Data(clock, clock, clock[-1], *np.ones(5)), 0.0
            power = _single(density).space.powers[0]
            # The value that zero stands for. Under a square root, an open level starts clear of 0.
            origin = {"log": 1.0, "sqrt": 1.0 * density.space.open_level}.get(
                density.space.transforms[0], 0.0
            )
            scaling = Scaling(
                *map(np.asarray, (power, 1.0, origin, origin if power else 1.0, np.inf))
            )
            ticks, calendar = clock.astype(np.int64), TimeSeries.from_array(clock[:2]).calendar
        else:
            like, first, data, scaling = _one_series(like, density)
            ticks, calendar = like.rows.ticks[0, first:], like.calendar
            level = data.y[0]
            require_count("draws", draws, MOST_VALUES // len(ticks))
        parameters, mean, drawn, law = jax.device_get(_simulate(key, data, level, density, draws))
    if np.isnan(drawn).any():
        raise InputError(
            "Some draws are not numbers. Keep priors in range: AR1's coefficient within ±1."
        )
    rng = np.random.default_rng(seed_of(key))
    both = mean, drawn if law is None else law.draw(rng, drawn)
    signal, values = (scaling._replace(knee=np.asarray(FAR_KNEE)).restore(part) for part in both)
    series = TimeSeries.of(layout.aligned(values, ticks), Labels.named(range(draws)), calendar)
    names = [name for name in density.names if name in parameters]
    return Simulation(series, signal, pd.DataFrame(parameters, range(draws), names))


def numpyro_model(model: Block | str, series: TimeSeries) -> Callable[..., None]:
    """A NumPyro model of one series, to run or to call inside a larger one.

    Its sites are the parameters, and standard normals `starts` and `shocks` for any path that
    cannot be integrated out. It takes an `offset` to add to the signal, at all steps or each.
    """
    import numpyro
    from numpyro import distributions

    with eagerly():
        density = Density.of(parse(model))
        _, first, data, _ = _one_series(series, density)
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
        unrolling = Unrolling(jax.numpy.asarray(data.clock), starts, shocks, density.needs.demands)
        if np.shape(offset) not in ((), (first + len(data.y),)):
            raise InputError(
                f"offset is one number, or one for each of {first + len(data.y)} steps."
            )
        shift = offset[first:] if np.ndim(offset) else offset
        numpyro.factor("values", density.given(bound.model, unrolling, data.y, shift))

    return program


def _single(density: Density) -> Density:
    if density.space.shared:
        raise InputError("This takes a model of one series, with no by=, Shared or Pooled.")
    if len(density.space.transforms) > 1:
        raise InputError("Choose one of the model's transforms, as in Transformed(model, 'log').")
    return density


def _one_series(series: TimeSeries, density: Density) -> tuple[TimeSeries, int, Data, Scaling]:
    """In its own units, with the position of its first value."""
    if not isinstance(series, TimeSeries) or len(series.names) != 1:
        raise InputError("Give a TimeSeries of one series: see `select`.")
    series, space = series.regular(), _single(density).space
    if (found := status.assess(series.rows.values, space)[0]) not in status.INFERRED:
        raise InputError(f"This series is {status.NOTES[found]}.")
    place = Placement.of(series, np.zeros(1, int), space)
    panel = dataclasses.replace(place.panel, standardised=False)
    scaling = take(Scaling.first(panel), 0)
    return series, place.firsts[0], take(Data.of(panel), 0), scaling


@functools.partial(compiling.jit, static_argnames=("density", "draws"))
def _simulate(key: PRNGKeyArray, data: Data, level: Array, density: Density, draws: int) -> tuple:
    return over_draws(lambda own: density.simulate(own, data, level), jax.random.split(key, draws))
