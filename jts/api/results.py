"""`Fit`: a posterior with its series' labels and calendar, and the tables that it gives."""

import dataclasses
import functools
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np
import pandas as pd
from jaxtyping import PRNGKeyArray

from jts.api import display, exporting, parameters
from jts.api.fitting import Outcome
from jts.api.options import Options
from jts.api.parameters import Drawn
from jts.api.parts import BASELINE, Components, Part, Request, leading
from jts.api.status import FORECASTABLE, INFERRED, NOTES, Status
from jts.api.tables import QUANTILES, checked_levels, timed, with_keys
from jts.blocks.base import Block
from jts.choices import Device, Precision
from jts.data.labels import Key
from jts.data.text import TEXT
from jts.data.timeseries import TimeSeries
from jts.errors import InputError
from jts.hierarchy.nodes import Hierarchy
from jts.inference import diagnostics
from jts.inference.methods import Method
from jts.inference.space import Space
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
    model: Block  # with the terms of its regressors and holidays
    method: Method
    status: np.ndarray
    floors: np.ndarray  # zero where forecasts are kept from going negative, else −inf
    constants: np.ndarray  # the forecast of each series that needs no model; NaN for the others
    whole: np.ndarray  # whether each series' draws are whole numbers
    parts: tuple[Part, ...]  # one, unless this is an average of models
    options: Options
    data: TimeSeries | None  # as given. An average of models cannot be made again, and has none.
    runtime: Runtime = dataclasses.field(default_factory=devices.chosen)

    def __post_init__(self) -> None:
        for array in (self.status, self.floors, self.constants, self.whole):
            array.flags.writeable = False

    @property
    def hierarchy(self) -> Hierarchy | None:
        return self.options.hierarchy

    @property
    def reconcile(self) -> str | None:
        return self.options.reconcile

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

    @functools.cached_property
    def bounds(self) -> np.ndarray:
        """For each series, the least and the most that a forecast can be."""
        uppers = self.hierarchy.shape[0] - self.hierarchy.shape[1] if self.hierarchy else 0
        ends = self.options.inputs.limits.ends(self.series, Space.of(self.model).censored, uppers)
        return np.column_stack([np.maximum(ends[:, 0], self.floors), ends[:, 1]])

    def running(self, device: Device | None, precision: Precision | None) -> Runtime:
        """The choices of a call, then those of `jts.using`, and then this fit's own."""
        return Runtime(device, precision).over(devices.chosen()).over(self.runtime)

    def diagnostics(self) -> pd.DataFrame:
        """A row for each series: its method, evidence, effective size, R-hat and divergences."""
        table = self._report.drop(columns=["failed", "sound"])
        return self.series.labels.native(
            with_keys(self.series.labels, np.arange(len(table)), table)
        )

    def parameters(self, quantiles: Sequence[float] = QUANTILES) -> pd.DataFrame:
        """A row for each series and parameter, in the units of the data under their transform."""
        levels, labels = checked_levels(quantiles), self.series.labels
        return labels.native(parameters.table(labels, self.drawn(), levels))

    def to_arviz(self, series: Sequence[str | Key] = ()) -> Any:
        """Draws of the parameters, coefficients and states, and each value's log likelihood.

        They are of the `series` named, or of all. The diagnostics are the posterior's attributes.
        """
        drawn = self.drawn(series)
        sources = self._sources[rows := [row for row, _ in drawn]]
        part, *others = (part for part in self.parts if np.isin(sources, part.rows).any())
        if others:
            raise InputError("These series have different models. Name series that have the same.")
        with eagerly():
            return exporting.to_arviz(part, drawn, sources, self._report.iloc[rows])

    def drawn(self, names: Sequence[str | Key] = ()) -> Drawn:
        """The position and parameter draws of each series that has a model, or of those named."""
        rows, wanted = self._chosen(names, INFERRED)
        with eagerly():
            found = dict(pair for part in self._alone(wanted) for pair in part.parameters(wanted))
        order = {
            name: place
            for part in self.parts
            for place, name in enumerate(part.features.space.names)
        }
        return [
            (
                row,
                dict(
                    sorted(
                        found[self._sources[row]].items(),
                        key=lambda pair: order.get(pair[0], len(order)),
                    )
                ),
            )
            for row in rows
        ]

    def components(
        self,
        names: Sequence[str | Key],
        key: PRNGKeyArray,
        count: int,
        ahead: Request | None = None,
    ) -> Iterator[Components]:
        """Draws of the terms of the same series, in no fixed order. See `jts.decompose`."""
        rows, wanted = self._chosen(names, [*INFERRED, Status.CONSTANT])
        for row in rows[self.status[rows] == Status.CONSTANT]:
            steps = ahead.horizon if ahead else self.series.lengths[row]
            level = np.full((1, steps), self.constants[row])
            yield Components(row, {BASELINE if ahead else "constant": level}, {})
        sources = self._sources[rows]
        for part in self._alone(wanted):
            for found in part.components(wanted, key, count, ahead):
                yield from (found._replace(row=row) for row in rows[sources == found.row])

    def _alone(self, wanted: np.ndarray) -> tuple[Part, ...]:
        if any((part.shares[wanted[part.rows]] < 1).any() for part in self.parts):
            raise InputError("An average of models has no one posterior to show. Fit one of them.")
        return self.parts

    def _chosen(self, names: Sequence[str | Key], among: list) -> tuple[np.ndarray, np.ndarray]:
        """The positions of those with such a status, and a mask of the series fitted for them."""
        rows = np.array(self.series.labels.find([names] if isinstance(names, str) else names, {}))
        if not len(rows := rows[np.isin(self.status[rows], among)]):
            raise InputError("No model was fitted to these series. See Fit.summary.")
        return rows, np.isin(np.arange(len(self.status)), self._sources[rows])

    def summary(self) -> pd.DataFrame:
        """A row for each series: its keys, size, transform, components and status, in words."""
        return self.series.labels.native(self._summary)

    @property
    def _summary(self) -> pd.DataFrame:
        rows = self.series.rows
        counts = np.count_nonzero(~np.isnan(rows.values), axis=1)
        notes = [[NOTES[status]] if status in NOTES else [] for status in self.status]
        transforms, components = np.full((2, len(counts)), "", object)
        if self.parts:
            with eagerly():
                words = leading(self.parts, [part.describe() for part in self.parts])
            transforms[words.index], components[words.index] = (
                words["transform"],
                words["components"],
            )
            for row, note in words["note"][words["note"] != ""].items():
                notes[row].append(note)
        fitted = np.isin(self.status, INFERRED)
        for row in np.flatnonzero(fitted & (self.floors == 0)):
            notes[row].append("never negative, so neither is the forecast")
        for end, word in enumerate(("below", "above")):
            for row in np.flatnonzero(
                fitted & np.isfinite(ends := self.bounds[:, end]) & (ends != 0)
            ):
                notes[row].append(f"not forecast {word} {ends[row]:g} (see --bounds)")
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
        outcome = Outcome(self.status, self.floors, self.constants, self.whole, self.parts)
        return self.series.with_values(
            outcome.predictions(self.series.values.shape[1])[self._sources].clip(
                *self.bounds.T[..., None]
            )
        )

    def anomalies(self, flagged_only: bool = True) -> pd.DataFrame:
        """Values with what was `expected` one step ahead, and a `score`: the error in its sds.

        A value is `flagged` if its score is beyond ±4, or it is `set_aside`: more probably a spike
        than not, so that it barely moved the forecast.
        """
        rows = self.series.rows
        scores, aside = np.full(rows.values.shape, np.nan), np.zeros(rows.values.shape, bool)
        for part in sorted(self.parts, key=lambda part: part.shares.sum()):
            past = part.past(len(scores[0]))
            scores[part.rows], aside[part.rows] = past.scores, past.outliers > 0.5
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
        labels, times = self.series.labels, self.series.calendar.index(rows.ticks[cells])
        return labels.native(timed(labels, cells[0], times, table))

    def coefficients(self, quantiles: Sequence[float] = QUANTILES) -> pd.DataFrame:
        """The effect of one unit of each regressor, or of one holiday, at the series' mean level.

        `relative` is the mean over that level: under the log, the coefficient itself. `baseline` is
        the regressor's value from which `jts.decompose` measures its effect. A flag or holiday has
        the `percent` that it adds, and any other regressor its `elasticity`, as `in words` says.
        """
        parts = [
            part
            for part in self._alone(np.ones(len(self.status), bool))
            if part.features.space.columns
        ]
        if not (parts and (self.options.inputs.names or self.options.inputs.holidays)):
            raise InputError("This fit has no regressors or holidays.")
        with eagerly():
            table = pd.concat(
                parameters.coefficients(part, checked_levels(quantiles)) for part in parts
            )
        rows = np.flatnonzero(np.isin(self._sources, table.index))
        table = (
            pd.DataFrame({"row": rows}, self._sources[rows])
            .join(table)
            .sort_values("row", kind="stable")
        )
        return self.series.labels.native(
            with_keys(self.series.labels, table.pop("row").to_numpy(), table)
        )

    def __str__(self) -> str:
        return display.text(repr(self), self._summary)

    def _repr_html_(self) -> str:
        return display.html(repr(self), self._summary)

    def __repr__(self) -> str:
        counts = pd.Series(self.status.astype(str)).value_counts()
        tally = ", ".join(f"{count:,} {status}" for status, count in counts.items())
        return f"Fit({len(self.status):,} {'nodes' if self.hierarchy else 'series'}: {tally})"

    @property
    def _report(self) -> pd.DataFrame:
        report = (
            leading(self.parts, [p.report for p in self.parts]) if self.parts else pd.DataFrame()
        )
        table = report.reindex(self._sources, columns=list(diagnostics.BLANK)).reset_index(
            drop=True
        )
        return table.assign(
            method=table["method"].astype(TEXT).fillna(""), status=self.status.astype(str)
        )

    @property
    def _sources(self) -> np.ndarray:
        """The series that was fitted on behalf of each."""
        return self.hierarchy.twins if self.hierarchy else np.arange(len(self.status))
