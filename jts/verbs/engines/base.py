"""What every engine can do, and how series are laid out for one."""

import abc
import dataclasses
import hashlib
from collections.abc import Iterator
from typing import NamedTuple

import jax
import numpy as np
import pandas as pd
from jaxtyping import Float, Int, PRNGKeyArray

from jts.errors import InputError
from jts.inference import dependence
from jts.inference.candidates import Space
from jts.inference.density import Data, Density
from jts.inference.panel import Panel
from jts.inference.paths import Scaling
from jts.series.calendar import Calendar
from jts.series.timeseries import TimeSeries

Batch = tuple[np.ndarray, Float[np.ndarray, "rows horizon draws"]]
# The columns of `Engine.report`, with what they hold where an engine says nothing.
REPORT = {
    "method": "",
    "log_evidence": np.nan,
    "log_evidence_error": np.nan,
    "effective_size": np.nan,
    "r_hat": np.nan,
    "divergences": np.nan,
    "failed": False,
    "sound": True,
}


class Request(NamedTuple):
    key: PRNGKeyArray
    calendar: Calendar
    horizon: int
    draws: int

    @property
    def seed(self) -> list[int]:
        return np.asarray(jax.random.key_data(self.key)).tolist()


class Drawn(NamedTuple):
    """One series' posterior, in the terms of its model's `Density`."""

    row: int
    first: int  # the position of its first value
    density: Density
    data: Data
    scaling: Scaling
    scores: Float[np.ndarray, "chains draws dimensions"]
    sigmas: Float[np.ndarray, "chains draws"]  # the overall scale, in the units of `data`
    divergent: np.ndarray

    def thinned(self, count: int) -> tuple[np.ndarray, np.ndarray]:
        """`count` scores and sigmas, spread evenly over the chains."""
        picks = np.arange(count) * self.sigmas.size // count
        return self.scores.reshape(self.sigmas.size, -1)[picks], self.sigmas.ravel()[picks]


class Engine(abc.ABC):
    """The series that went through inference. Its arrays are in the order of `rows`."""

    @property
    @abc.abstractmethod
    def rows(self) -> Int[np.ndarray, " n"]:
        """Their positions in the TimeSeries."""

    @property
    @abc.abstractmethod
    def report(self) -> pd.DataFrame:
        """Some columns of `REPORT`, indexed by `rows`."""

    @property
    @abc.abstractmethod
    def loadings(self) -> Float[np.ndarray, "n window"]:
        """See `dependence`."""

    @abc.abstractmethod
    def describe(self) -> pd.DataFrame:
        """Each series' transform, components and note, in words, indexed by `rows`."""

    @abc.abstractmethod
    def predict(self, values: Float[np.ndarray, "series steps"]) -> None:
        """Write each entry's prediction one step ahead into its place in `values`."""

    @abc.abstractmethod
    def sample(self, request: Request, wanted: np.ndarray) -> Iterator[Batch]:
        """Batches of the series where the mask `wanted` is true, with their paths."""

    def drawn(self, wanted: np.ndarray) -> Iterator[Drawn]:
        raise InputError("This fit has no single model's posterior to show. Fit one model alone.")


@dataclasses.dataclass(frozen=True, eq=False)
class Placement:
    """Where the series of a panel came from."""

    rows: np.ndarray
    firsts: np.ndarray  # the position of each one's first value in its row
    streams: np.ndarray  # 64 bits from each one's key, which name its random stream
    start: int  # the tick at which the panel's clock begins
    together: np.ndarray  # whether each ends when most do
    panel: Panel

    @staticmethod
    def of(series: TimeSeries, rows: np.ndarray, space: Space) -> "Placement":
        # In the order of their keys' hashes, so that the order of the table does not matter.
        names = (repr(series.labels.keys[row]).encode() for row in rows)
        digests = b"".join(hashlib.blake2b(name, digest_size=8).digest() for name in names)
        streams = np.frombuffer(digests, "<u4").reshape(-1, 2)
        order = np.lexsort(streams.T)
        table = series.rows.take(rows[order])
        firsts = np.argmax(~np.isnan(table.values), axis=1)
        values, ticks, lengths = table.cut(firsts, table.lengths)

        calendar, start = series.calendar, int(ticks[:, 0].min())
        phases = (ticks[:, 0] - start) // calendar.even_step.count * calendar.may_jump
        clock = calendar.clock(start, (phases + lengths).max())
        panel = Panel(
            values,
            lengths,
            phases,
            clock,
            space.powers,
            space.knee,
            space.open_level,
            space.scale_free,
        )
        lasts, counts = np.unique(table.lasts, return_counts=True)
        together = table.lasts == lasts[np.argmax(counts)]
        return Placement(rows[order], firsts, streams[order], start, together, panel)

    def clock(self, request: Request) -> np.ndarray:
        """The panel's, run on over the horizon."""
        return request.calendar.clock(self.start, len(self.panel.clock) + request.horizon)

    def keys(self, key: PRNGKeyArray) -> PRNGKeyArray:
        """One for each series, which the other series do not affect."""
        return jax.vmap(lambda word: jax.random.fold_in(key, word))(self.streams[:, 0])

    def loadings(self, innovations: Float[np.ndarray, "n window"]) -> np.ndarray:
        # Shocks are shared step by step, so only among series whose forecasts begin together.
        shared = innovations[:, : None if self.together.sum() > 1 else 0]
        return dependence.loadings(shared * self.together[:, None])

    def put(self, values: np.ndarray, entries: Float[np.ndarray, "n steps"]) -> None:
        """Write the panel's `entries` into their places in a table like the TimeSeries'."""
        for row, first, own in zip(self.rows, self.firsts, entries, strict=True):
            values[row, first : first + len(own)] = own[: values.shape[1] - first]
