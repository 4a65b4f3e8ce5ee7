"""`compare`: the evidence for each of several models, and their average."""

import dataclasses
import functools
from collections.abc import Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
import pandas as pd
from jaxtyping import Float, PRNGKeyArray

from jts.api import display, fitting, nodes, status
from jts.api.fit import series_of
from jts.api.inputs import Inputs
from jts.api.options import Options, Setup, with_inputs
from jts.api.results import Fit
from jts.api.status import Status
from jts.api.tables import with_keys
from jts.blocks.base import Block
from jts.blocks.language import parse
from jts.data.panel import Panel
from jts.data.timeseries import TimeSeries
from jts.errors import InputError, require_count
from jts.inference import filtering, methods, sampling
from jts.inference.density import Data, Density
from jts.inference.importance import Effort, normalised
from jts.inference.shared import collapsed
from jts.inference.shared.groups import Groups
from jts.inference.space import Space
from jts.kernels.batching import take
from jts.kernels.precision import eagerly, key_or_default
from jts.reporting import listing, log, track

# Candidates are refined until they are worth this many, which gives an error of about 0.05.
EFFORT = Effort(2, 80, 128, 400)
DOUBTFUL_ERROR = 0.5
# For comparison, a level left open is uniform over this many times the series' range.
LEVEL_RANGES = 3
# A model with less probability takes no part in an average.
NEGLIGIBLE = 0.02


@dataclasses.dataclass(frozen=True, eq=False, repr=False)
class Comparison:
    """Models weighed on each series. A model that was not tried on a series has NaN there."""

    series: TimeSeries
    models: tuple[Block, ...]
    log_evidence: Float[np.ndarray, "series models"]
    errors: Float[np.ndarray, "series models"]  # one standard error of the log evidence
    log_priors: Float[np.ndarray, " models"]
    inputs: Inputs

    @property
    def probabilities(self) -> Float[np.ndarray, "series models"]:
        logs = self.log_evidence + self.log_priors
        return normalised(np.where(np.isnan(logs), -np.inf, logs))

    @property
    def best(self) -> list[Block | None]:
        """The most probable model of each series."""
        return [self.models[row.argmax()] if row.any() else None for row in self.probabilities]

    def to_frame(self, top: int | None = None) -> pd.DataFrame:
        """The keys, `model` as text, its evidence and its probability: the `top` of each series."""
        return self.series.labels.native(self._frame(top))

    def _frame(self, top: int | None) -> pd.DataFrame:
        require_count("top", 1 if top is None else top, most=10**6)
        rows, columns = np.nonzero(~np.isnan(self.log_evidence))
        table = pd.DataFrame({
            "model": np.array([repr(model) for model in self.models])[columns],
            "log_evidence": self.log_evidence[rows, columns],
            "error": self.errors[rows, columns],
            "probability": self.probabilities[rows, columns],
        })  # fmt: skip
        order = np.lexsort((-(self.log_evidence + self.log_priors)[rows, columns], rows))
        order = order[np.arange(len(rows)) - rows.searchsorted(rows) < (top or len(self.models))]
        return with_keys(self.series.labels, rows[order], table.iloc[order])

    def average(self, allow_negative: bool | None = None, key: PRNGKeyArray | None = None) -> Fit:
        """A fit whose forecasts draw on each model as its probability says."""
        chances, series = self.probabilities, self.series
        with np.errstate(divide="ignore"):
            shares = normalised(
                np.log(chances * (chances >= np.minimum(NEGLIGIBLE, chances.max(axis=1))[:, None]))
            )
        options = Options(key_or_default(key), allow_negative=allow_negative, inputs=self.inputs)
        lookup, setups, parts = self.inputs.lookup(series.labels, series.calendar, None), {}, []
        for number in np.flatnonzero(shares.any(axis=0)):
            model = self.models[number]
            setups[number] = setup = Setup(
                model, methods.chosen(None, Space.of(model)), allow_negative, options.key
            )
            found = fitting.fitted(setup, series, np.where(shares[:, number] > 0, 0, -1), lookup)
            parts += [dataclasses.replace(p, shares=shares[p.rows, number]) for p in found.parts]
        leader = setups[shares.sum(axis=0).argmax()]
        states = status.assess(values := series.rows.values)
        still = np.fmin.reduce(values, axis=1) == np.fmax.reduce(values, axis=1)
        unweighed = np.isin(states, status.INFERRED) & ~shares.any(axis=1)
        states[unweighed], states[unweighed & still] = Status.UNSUITED, Status.CONSTANT
        outcome = fitting.outcome(leader, series, states, tuple(parts))
        status.report(series.labels, outcome.status)
        return Fit(series, leader.model, leader.method, *outcome, options, None)

    def __repr__(self) -> str:
        return display.text(f"Comparison of {len(self.models):,} models", self._frame(5))


def compare(
    series: TimeSeries | Any,
    models: Sequence[Block | str],
    *,
    regressors: Any = None,
    holidays: Any = None,
    key: PRNGKeyArray | None = None,
) -> Comparison:
    """The evidence for each model, from all the values of each series. They start out equal.

    `regressors` and `holidays` are as in `jts.fit`. If no model names one of them, all have it.
    If one has a `Factor`, the evidence on each row is that of the whole table.

    >>> jumpy = TimeSeries.from_array([1.0, 1.2, 0.9, 1.1, 1.0, 4.1, 3.9, 4.0, 4.2, 3.8])
    >>> compare(jumpy, ["Intercept()", "Changepoint(Intercept(), Intercept())"]).best
    [Changepoint(Intercept(), Intercept())]
    """
    if not isinstance(models, list | tuple) or len(models) < 2:
        raise InputError("compare needs a list of two models or more.")
    (series, inputs), blocks = (
        with_inputs_of(series, regressors, holidays),
        tuple(map(parse, models)),
    )
    blocks = tuple(with_inputs(model, inputs, blocks) for model in blocks)
    if len({Space.of(model).observed for model in blocks}) > 1:
        raise InputError(
            "Some of these models give probabilities of counts, and others densities. Those cannot"
            " be weighed against each other: compare them by backtest."
        )
    if together := any(Space.of(model).factored for model in blocks):
        series = nodes.on_one_grid(series)
    floors = np.full(len(series.names), -np.inf)
    found = [
        evidences(series, inputs, model, floors, EFFORT, key)
        for model in track(blocks, "Comparing")
    ]
    logs, errors = np.stack(found, axis=2)
    if together:
        logs, errors = (np.nansum(x, axis=0) + 0 * x for x in (logs, errors**2))
        errors = np.sqrt(errors)
    return checked(Comparison(series, blocks, logs, errors, np.zeros(len(blocks)), inputs))


def with_inputs_of(series: Any, regressors: Any, holidays: Any) -> tuple[TimeSeries, Inputs]:
    series, regressors = series_of(series, regressors)
    inputs = Inputs.of(series, regressors, None, holidays)
    lookup = inputs.lookup(series.labels, series.calendar, None)
    return lookup.usable(series, np.ones(len(series.names), bool)), inputs


def checked(result: Comparison) -> Comparison:
    """Say which series could not be weighed, and where the ranking is in doubt."""
    labels, weighed = result.series.labels, result.probabilities.any(axis=1)
    why = "no model can weigh the values, which must be finite, differ, and suit it"
    if not weighed.any():
        raise InputError(f"There is nothing to compare: {why}.")
    if not weighed.all():
        log.warning(
            "%s: %s.", listing(map(labels.describe, np.flatnonzero(~weighed).tolist())), why
        )
    logs = np.nan_to_num(result.log_evidence + result.log_priors, nan=-1e300, neginf=-1e300)
    near = logs + 3 * result.errors > logs.max(axis=1, keepdims=True) - 3
    rough = (near & (result.errors > DOUBTFUL_ERROR)).any(axis=1) & (near.sum(axis=1) > 1)
    if rough.any():
        names = listing(map(labels.describe, np.flatnonzero(rough).tolist()))
        log.warning("%s: a leading model's evidence is rough, and so are the probabilities.", names)
    return result


def evidences(
    series: TimeSeries,
    inputs: Inputs,
    model: Block,
    floors: np.ndarray,
    effort: Effort,
    key: PRNGKeyArray | None,
) -> Float[np.ndarray, "2 series"]:
    """The log density of all the values, under proper priors, and its error.

    One that is clearly below its series' floor is left rough. A floor of NaN leaves it out.
    """
    found = np.full((2, len(floors)), np.nan)
    key, values = key_or_default(key), series.rows.values
    with eagerly():
        space = Space.of(model)
        if space.bank_only:
            raise InputError(
                "Censored, Either, Counts and Volatility have only rough evidence. Use backtest."
            )
        if (space.shared and not collapsed.suits(Density.of(space))) or space.mixed:
            raise InputError(
                "Models that share more than linear factors, or mix frequencies, have no evidence"
                " here. Use backtest."
            )
        if len(space.transforms) > 1:
            raise InputError("To compare transforms, give a model for each: Transformed(m, 'log').")
        wanted = ~np.isnan(floors) & np.isin(status.assess(values), status.INFERRED)
        wanted &= np.fmin.reduce(values, axis=1) < np.fmax.reduce(values, axis=1)
        suited = wanted & np.isin(status.assess(values, space), status.INFERRED)
        found[:, wanted & ~suited] = [[-np.inf], [0]]
        if not suited.any():
            return found
        setup, density = Setup(model, methods.named("bank"), None, key), Density.of(space)
        space = density.space
        features = fitting.features_of(
            setup, series, suited, 0 * suited, inputs.lookup(series.labels, series.calendar, None)
        )
        table = fitting.with_lent(setup, features).history().singly(1.0)
        measured = table.measured(functools.partial(filtering.measured, space))
        data, offsets = table.map(_prepared, space, np.arange(len(table)), measured)
        if space.shared:
            groups = Groups(series.labels.take(features.rows).texts())
            whole, error = sampling.joint_log_evidence(key, density, data, groups)
            found[:, features.rows] = [[whole / len(table)], [error / len(table) ** 0.5]]
        for member, row in enumerate(
            track([] if space.shared else features.rows.tolist(), "Weighing")
        ):
            own = effort._replace(floor=floors[row] - offsets[member])
            stream = jax.random.fold_in(key, features.hashes[member] % 2**32)
            found[:, row] = sampling.log_evidence(
                stream, density, jax.device_put(take(data, member)), own
            )
    found[0, features.rows] += offsets
    return found


def _prepared(space: Space, _: Any, row: Panel, measured: tuple) -> tuple[Data, Any]:
    """With what turns a log evidence into the data's units, and makes its flat priors proper."""
    data, offset = (
        Data.of(space, row, measured),
        sampling.log_jacobian(space, row, measured, first=True),
    )
    if space.open_level:
        offset -= jnp.log(LEVEL_RANGES * (jnp.nanmax(data.y) - jnp.nanmin(data.y)))
    if space.scale_free:
        offset -= (data.borrowed == 0) * jnp.log(2 * jnp.log(data.high / data.low))
    return data, offset
