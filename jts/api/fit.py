"""`fit`: from series and a model to a posterior."""

import dataclasses
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import numpy as np
import pandas as pd
from jaxtyping import PRNGKeyArray

from jts.api import display, posterior
from jts.api.engines.base import REPORT, Components, Drawn, Engine
from jts.api.fitting import How, Outcome, automatic_bank, require_digits
from jts.api.inputs import Inputs, report_weak
from jts.api.recipe import Fitter, Recipe, calendar_seasons, report_seasons
from jts.api.status import FORECASTABLE, INFERRED, NOTES, Status, report
from jts.api.tables import QUANTILES, checked_levels, quantile_names, timed, with_keys
from jts.blocks.automatic import automatic
from jts.blocks.base import Block
from jts.blocks.effects import Effect
from jts.blocks.language import parse
from jts.choices import Device, Precision, Reconciliation
from jts.data.labels import Key
from jts.data.timeseries import TimeSeries
from jts.errors import InputError
from jts.hierarchy.aggregation import Ended
from jts.hierarchy.nodes import Hierarchy
from jts.inference.methods import Method
from jts.inference.settings import Bank
from jts.kernels import devices
from jts.kernels.devices import Runtime
from jts.kernels.precision import eagerly

FLAGGED = 4.0  # standard deviations


@dataclasses.dataclass(frozen=True, eq=False, repr=False)
class Fit:
    """A model fitted to every series. It is immutable, and `jts.forecast` takes it.

    With a hierarchy, the series are its nodes.
    """

    series: TimeSeries
    model: Block
    status: np.ndarray
    floors: np.ndarray  # zero where forecasts are kept from going negative, else −inf
    constants: np.ndarray  # the forecast of each series that needs no model; NaN for the others
    whole: np.ndarray  # whether each series' draws are whole numbers
    engine: Engine | None
    hierarchy: Hierarchy | None = None
    reconcile: str | None = None
    recipe: Recipe | None = None  # an average of models has none, nor has a fit over hosts
    runtime: Runtime = dataclasses.field(default_factory=devices.chosen)

    def __post_init__(self) -> None:
        for array in (self.status, self.floors, self.constants, self.whole):
            array.flags.writeable = False

    @property
    def forecastable(self) -> np.ndarray:
        return np.isin(self.status, FORECASTABLE)

    @property
    def log_evidence(self) -> np.ndarray:
        """The log marginal likelihood of each series, under the model's own prior and in full.

        It is conditional on the first value where the model leaves the level open. Where the
        overall scale is integrated out, its prior is 1/σ. `jts.compare` puts models on equal terms.
        Only the bank and nested sampling give it.
        """
        return np.where(self.status == Status.FAILED, -np.inf, self._report["log_evidence"])

    def running(self, device: Device | None, precision: Precision | None) -> Runtime:
        """The choices of a call, then those of `jts.using`, and then this fit's own."""
        return Runtime(device, precision).over(devices.chosen()).over(self.runtime)

    def diagnostics(self) -> pd.DataFrame:
        """A row for each series: its method, evidence, effective size, R-hat and divergences."""
        table = self._report.drop(columns=["failed", "sound"])
        return with_keys(self.series.labels, np.arange(len(table)), table)

    def parameters(self, quantiles: Sequence[float] = QUANTILES) -> pd.DataFrame:
        """A row for each series and parameter, in the units of the data under their transform."""
        with eagerly():
            return posterior.table(self.series.labels, self.drawn(), checked_levels(quantiles))

    def to_arviz(self) -> Any:
        """The parameters' draws, by chain, with the diagnostics in the posterior's attributes."""
        with eagerly():
            return posterior.to_arviz(self.series.labels, self.drawn(), self._report)

    def drawn(self, names: Sequence[str | Key] = ()) -> list[Drawn]:
        """The posterior of each series that has one, or of those with these names."""
        rows, wanted = self._chosen(names, INFERRED)
        assert self.engine
        with eagerly():
            found = {drawn.row: drawn for drawn in self.engine.drawn(wanted)}
        return [found[self._sources[row]]._replace(row=row) for row in rows]

    def components(
        self, names: Sequence[str | Key], key: PRNGKeyArray, count: int
    ) -> Iterator[Components]:
        """Draws of the terms of the same series, in no fixed order. See `jts.decompose`."""
        rows, wanted = self._chosen(names, [*INFERRED, Status.CONSTANT])
        for row in rows[self.status[rows] == Status.CONSTANT]:
            level = np.full((1, self.series.lengths[row]), self.constants[row])
            yield Components(row, 0, {"constant": level}, {})
        sources = self._sources[rows]
        for found in self.engine.components(wanted, key, count) if self.engine else ():
            yield from (found._replace(row=row) for row in rows[sources == found.row])

    def _chosen(self, names: Sequence[str | Key], among: list) -> tuple[np.ndarray, np.ndarray]:
        """The positions of those with such a status, and a mask of the series fitted for them."""
        rows = np.array(self.series.labels.find([names] if isinstance(names, str) else names, {}))
        if not len(rows := rows[np.isin(self.status[rows], among)]):
            raise InputError("No model was fitted to these series. See Fit.summary.")
        return rows, np.isin(np.arange(len(self.status)), self._sources[rows])

    def summary(self) -> pd.DataFrame:
        """A row for each series: its keys, size, transform, components and status, in words."""
        rows = self.series.rows
        counts = np.count_nonzero(~np.isnan(rows.values), axis=1)
        notes = [[NOTES[status]] if status in NOTES else [] for status in self.status]
        transforms, components = np.full((2, len(counts)), "", object)
        if engine := self.engine:
            with eagerly():
                words = engine.describe()
            transforms[words.index], components[words.index] = (
                words["transform"],
                words["components"],
            )
            for row, note in words["note"][words["note"] != ""].items():
                notes[row].append(note)
        fitted = np.isin(self.status, INFERRED)
        for row in np.flatnonzero(fitted & (self.floors == 0)):
            notes[row].append("never negative, so neither is the forecast")
        columns = {
            "values": counts,
            "missing": rows.lengths - counts,
            "transform": np.where(fitted, transforms[self._sources], ""),
            "components": np.where(fitted, components[self._sources], ""),
            "status": self.status.astype(str),
            "notes": ["; ".join(notes[source]) for source in self._sources],
        }
        return pd.concat([self.series.keys, pd.DataFrame(columns)], axis=1)

    def fitted(self) -> TimeSeries:
        """Each entry as predicted one step ahead. A series' first value predicts itself.

        In a hierarchy these are each node's own predictions, which are not reconciled.
        """
        outcome = Outcome(self.status, self.floors, self.constants, self.whole, self.engine)
        return self.series.with_values(
            outcome.predictions(self.series.values.shape[1])[self._sources]
        )

    def anomalies(self, flagged_only: bool = True) -> pd.DataFrame:
        """Values with what was `expected` one step ahead, and a `score`: the error in its sds.

        A value is `flagged` if its score is beyond ±4, or the fit set it aside as an outlier.
        """
        rows = self.series.rows
        scores, aside = np.full(rows.values.shape, np.nan), np.zeros(rows.values.shape, bool)
        if self.engine:
            with eagerly():
                self.engine.surprise(rows.values, scores)
                self.engine.set_aside(aside)
        scores, aside = scores[self._sources], aside[self._sources]
        flagged = aside | (abs(scores) > FLAGGED)
        cells = np.nonzero(~np.isnan(rows.values) & (flagged | (not flagged_only)))
        columns = {
            "expected": self.fitted().values,
            "score": scores,
            "flagged": flagged,
            "set_aside": aside,
        }
        table = pd.DataFrame({name: part[cells] for name, part in columns.items()})
        table.insert(0, self.series.labels.value, rows.values[cells], allow_duplicates=True)
        return timed(
            self.series.labels, cells[0], self.series.calendar.index(rows.ticks[cells]), table
        )

    def coefficients(self, quantiles: Sequence[float] = QUANTILES) -> pd.DataFrame:
        """The effect of one unit of each regressor, or of one holiday, at the series' mean level.

        `relative` is the mean over that level: under the log, the coefficient itself.
        """
        if not (self.engine and self.recipe and self.recipe.inputs):
            raise InputError("This fit has no regressors or holidays.")
        found = {row: rest for row, *rest in self.engine.coefficients()}
        rows = np.flatnonzero(np.isin(self._sources, list(found)))
        draws, levels = (
            np.array(part) for part in zip(*(found[s] for s in self._sources[rows]), strict=True)
        )
        names, shares = self.recipe.inputs.names, checked_levels(quantiles)
        draws = draws[:, : len(names)]
        columns = {"mean": draws.mean(axis=2), "sd": draws.std(axis=2)}
        columns |= zip(quantile_names(shares), np.quantile(draws, shares, axis=2), strict=True)
        columns["relative"] = columns["mean"] / levels[:, None]
        table = pd.DataFrame(
            {"regressor": names * len(rows)} | {n: c.ravel() for n, c in columns.items()}
        )
        return with_keys(self.series.labels, np.repeat(rows, len(names)), table)

    def __str__(self) -> str:
        return display.text(repr(self), self.summary())

    def _repr_html_(self) -> str:
        return display.html(repr(self), self.summary())

    def __repr__(self) -> str:
        counts = pd.Series(self.status.astype(str)).value_counts()
        tally = ", ".join(f"{count:,} {status}" for status, count in counts.items())
        return f"Fit({len(self.status):,} {'nodes' if self.hierarchy else 'series'}: {tally})"

    @property
    def _report(self) -> pd.DataFrame:
        report = self.engine.report if self.engine else pd.DataFrame()
        table = report.reindex(self._sources, columns=list(REPORT)).reset_index(drop=True)
        return table.assign(
            method=table["method"].astype("str").fillna(""), status=self.status.astype(str)
        )

    @property
    def _sources(self) -> np.ndarray:
        """The series that was fitted on behalf of each."""
        return self.hierarchy.twins if self.hierarchy else np.arange(len(self.status))


def fit(
    series: TimeSeries,
    model: Block | str | None = None,
    *,
    season: float | Sequence[float] | None = None,
    allow_negative: bool = False,
    method: str | Method | None = None,
    hierarchy: str | Hierarchy | Any = None,
    reconcile: Reconciliation | None = None,
    ended: Ended = None,
    regressors: Any = None,
    effects: Mapping[str, Effect] | None = None,
    holidays: Any = None,
    key: PRNGKeyArray | None = None,
    device: Device | None = None,
    precision: Precision | None = None,
    hosts: bool = False,
) -> Fit:
    """Fit `model`, or the automatic model, to every series.

    A series that cannot be fitted is named in a warning and in `Fit.summary`, and the rest go on.

    Args:
        series: Their times must lie on an even step. Gaps and uneven lengths are exact.
        model: Blocks joined by `+`, or their text.
        season: The automatic model's periods, in steps; `()` for none. By default, the calendar's.
        allow_negative: Let a series that was never negative be forecast below zero.
        method: "bank", "nested", "nuts", "mh" or "vi", or the settings of one. By default, one
            that suits the model.
        hierarchy: A formula of key columns such as "state/region * purpose", a `Hierarchy`, or a
            summing matrix. The series are its leaves. All nodes are forecast, and add up.
        reconcile: How they are made to add up. By default, "balanced".
        ended: The names of the leaves that add nothing after their last row; or N, for those
            that have no row in the last N steps.
        regressors: A table with the time, any of the keys, and a column for each; or a `TimeSeries`
            for each.
        effects: What is known of some regressors' coefficients, by their names.
        holidays: A country such as "DE", a table of `holiday` and `date`, or `Holidays`.
        key: For the methods that draw random numbers. By default, `jax.random.key(0)`.
        device: As in `jts.using`. Forecasts and updates from this fit keep to it.
        precision: Likewise.
        hosts: Pool and reconcile with the other processes of `jax.distributed`, which make the
            same calls with series of their own.

    >>> from jts import blocks as b
    >>> fit(TimeSeries.from_array([3, 4, 4, 6, 5, 7, 8, 7]), b.RandomWalk())
    Fit(1 series: 1 ok)
    """
    series = regular(series)
    if hierarchy is None and (reconcile is not None or ended is not None):
        raise InputError("--reconcile and --ended apply only with --hierarchy.")
    if model is None:
        if method not in (None, "bank") and not isinstance(method, Bank):
            raise InputError(
                "The automatic model is fitted by the bank. For another method, give a model."
            )
        periods = seasons_of(series, season)
        settings = method if isinstance(method, Bank) else automatic_bank(periods)
        how = How.of(automatic(periods, not allow_negative), settings, allow_negative, key)
        how = dataclasses.replace(how, seasons=periods)
    elif season is not None:
        raise InputError("A model's seasons are Seasonal blocks in it.")
    else:
        how = How.of(parse(model), method, allow_negative, key)
    if how.shared and reconcile not in (None, "bottom_up"):
        raise InputError("A model that shares is fitted to the leaves, which are added bottom_up.")
    if inputs := Inputs.of(series, regressors, effects, holidays):
        report_weak(inputs, series)
        inputs = inputs.with_delays(series.calendar) if model is None else inputs
    recipe = Recipe(series, how, inputs, follows_calendar=model is None and season is None)
    fitter: Fitter = How.fit
    if hosts:
        from jts.api.hosts import together

        hierarchy = getattr(hierarchy, "nesting", None) or hierarchy
        recipe, fitter = together(recipe, hierarchy)
    if hierarchy is not None:
        way = "bottom_up" if how.shared else reconcile or "balanced"
        if np.iterable(ended) and not isinstance(ended, str):
            ended = tuple(ended)
        nodes = Hierarchy.of(hierarchy, recipe.series)
        recipe = dataclasses.replace(recipe, hierarchy=nodes, reconcile=way, ended=ended)
    with devices.using(device, precision):
        return dataclasses.replace(cooked(recipe, None, fitter), recipe=None if hosts else recipe)


def cooked(recipe: Recipe, earlier: Fit | None = None, fitter: Fitter = How.fit) -> Fit:
    """The fit that a recipe makes. What an `earlier` one knows is used where it still holds."""
    recipe = recipe.renewed() if earlier else recipe
    require_digits(recipe.series)
    series, outcome = recipe.follow(earlier.engine if earlier else None, fitter)
    report(series.labels, outcome.status, sums_expected=recipe.how.shared)
    return Fit(series, recipe.how.model, *outcome, recipe.hierarchy, recipe.reconcile, recipe)


def regular(series: TimeSeries) -> TimeSeries:
    if not isinstance(series, TimeSeries):
        raise InputError("This takes a TimeSeries: see jts.read and jts.TimeSeries.from_frame.")
    if series.is_empty:
        raise InputError("There are no values to fit.")
    return series.regular()


def seasons_of(series: TimeSeries, season: float | Sequence[float] | None) -> tuple[float, ...]:
    """The periods given, or else the calendar's."""
    if season is not None and np.asarray(season).dtype.kind not in "iuf":
        raise InputError(f"season takes periods in steps, or () for none; not {season!r}.")
    periods = calendar_seasons(series) if season is None else tuple(np.atleast_1d(season).tolist())
    report_seasons(periods)
    return periods
