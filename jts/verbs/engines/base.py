"""What every engine can do, and how series are laid out for one."""

import abc
import dataclasses
import functools
import hashlib
from collections.abc import Iterator
from typing import Any, NamedTuple

import equinox as eqx
import jax
import numpy as np
import pandas as pd
from jaxtyping import Array, Float, Int, PRNGKeyArray

from jts.blocks.base import Block
from jts.blocks.effects import Coefficients, with_coefficients
from jts.blocks.linear import Maybe, Noise, Zero
from jts.blocks.nonlinear import HeavyNoise
from jts.errors import InputError
from jts.inference import dependence
from jts.inference.candidates import Space
from jts.inference.density import Data, Density, over_draws
from jts.inference.panel import Columns, Panel
from jts.inference.paths import Scaling
from jts.kernels.precision import eagerly, seed_of
from jts.reporting import unused
from jts.series.calendar import Calendar
from jts.series.labels import Labels
from jts.series.timeseries import TimeSeries
from jts.verbs.description import sharers
from jts.verbs.inputs import Lookup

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


@dataclasses.dataclass(frozen=True)
class Sentence:
    """A model, and the arguments of `Coefficients.of` for each of the regressors' terms."""

    model: Block
    terms: tuple[tuple[str, int, bool, bool], ...] = ()

    @functools.cached_property
    def density(self) -> Density:
        with eagerly():
            return Density.of(
                with_coefficients(self.model, [Coefficients.of(*t) for t in self.terms])
            )

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Sentence) and (repr(self.model), self.terms) == (
            repr(other.model),
            other.terms,
        )


class Request(NamedTuple):
    key: PRNGKeyArray
    calendar: Calendar
    horizon: int
    draws: int
    joint: bool = True  # if not, each step of each series may have its draws in any order
    lookup: Lookup | None = None

    @property
    def seed(self) -> list[int]:
        return seed_of(self.key)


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


class Components(NamedTuple):
    """Draws of one series' terms, in the data's units, and of its parameters that are paths."""

    row: int
    first: int
    parts: dict[str, Float[np.ndarray, "draws steps"]]
    moving: dict[str, Float[np.ndarray, "draws steps"]]


def hashes(labels: Labels) -> Int[np.ndarray, " n"]:
    digests = (hashlib.blake2b(repr(key).encode(), digest_size=8).digest() for key in labels.keys)
    return np.frombuffer(b"".join(digests), "<i8")


def named(terms: tuple[Block, ...], totals: Float[np.ndarray, "draws terms steps"]) -> dict:
    """What each term adds to the running `totals`, under its name. Noise adds nothing."""
    found: dict[str, np.ndarray] = {}
    for term, part in zip(terms, np.diff(totals, axis=1, prepend=0).swapaxes(0, 1), strict=True):
        term = term.block if isinstance(term, Maybe) else term
        if not isinstance(term, Zero | Noise | HeavyNoise) or term.by is not None:
            found[unused(term.label + sharers(term), found)] = part
    # What the others add is the level that the transform measures from.
    for name in list(found)[:1]:
        found[name] += totals[:, -1] - sum(found.values())
    return found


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

    def engines(self) -> Iterator["Engine"]:
        """Itself, and those inside it."""
        yield self

    def surprise(self, values: np.ndarray, scores: Float[np.ndarray, "series steps"]) -> None:
        """Write how many sd each of `values` lies from its prediction into `scores`."""
        self.predict(expected := np.full_like(values, np.nan))
        errors = (values - expected)[self.rows]
        scores[self.rows] = errors / (
            np.sqrt(np.nanmean(errors**2, axis=1, keepdims=True)) + 1e-300
        )

    def set_aside(self, mask: np.ndarray) -> None:
        """Mark the values that it took for outliers."""
        for engine in list(self.engines())[1:]:
            engine.set_aside(mask)

    def coefficients(self) -> Iterator[tuple[int, Float[np.ndarray, "r draws"], float]]:
        """Each series' row, draws of its regressors' coefficients, and its mean level."""
        for engine in list(self.engines())[1:]:
            yield from engine.coefficients()

    def drawn(self, wanted: np.ndarray) -> Iterator[Drawn]:
        raise InputError(
            "An average of models, or the automatic model of small counts, has no posterior to"
            " show. Fit one model that you give."
        )

    def components(self, wanted: np.ndarray, key: PRNGKeyArray, count: int) -> Iterator[Components]:
        for drawn in self.drawn(wanted):
            inputs = key, *drawn.thinned(count), drawn.data, drawn.density
            expected, moving = jax.device_get(_realise(*inputs))
            parts = named(drawn.density.terms, drawn.scaling.restore(expected))
            yield Components(drawn.row, drawn.first, parts, moving)


@eqx.filter_jit
def _realise(key: PRNGKeyArray, z: Any, sigmas: Any, data: Data, density: Density) -> tuple:
    def one(key: PRNGKeyArray, z: Array, sigma: Array) -> tuple:
        realised = density.realise(key, z, sigma, data)
        return realised.expected, realised.moving

    return over_draws(one, jax.random.split(key, len(z)), z, sigmas)


@dataclasses.dataclass(frozen=True, eq=False)
class Placement:
    """Where the series of a panel came from."""

    rows: np.ndarray
    firsts: np.ndarray  # the position of each one's first value in its row
    streams: np.ndarray  # 64 bits from each one's key, which name its random stream
    start: int  # the tick at which the panel's clock begins
    bounds: Int[np.ndarray, "n 2"]  # the ticks of each one's first value and last row
    panel: Panel

    @staticmethod
    def of(
        series: TimeSeries,
        rows: np.ndarray,
        space: Space,
        from_first: bool = True,
        lookup: Lookup | None = None,
    ) -> "Placement":
        # In the order of their keys' hashes, so that the order of the table does not matter.
        order = np.argsort(own := hashes(series.labels.take(rows)))
        streams = own.view("<u4").reshape(-1, 2)
        table = series.rows.take(rows[order])
        firsts = np.argmax(~np.isnan(table.values), axis=1) * (not space.shared)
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
            space.open_level and from_first,
            space.scale_free,
            1.0 if "log1p" in space.transforms else None,
        )
        if lookup:
            panel = dataclasses.replace(
                panel, columns=lookup.columns(rows[order], ticks[:, 0], panel.observed)
            )
        return Placement(
            rows[order],
            firsts,
            streams[order],
            start,
            np.column_stack([ticks[:, 0], table.lasts]),
            panel,
        )

    @property
    def together(self) -> np.ndarray:
        """Whether each ends when most do."""
        lasts, counts = np.unique(self.bounds[:, 1], return_counts=True)
        return self.bounds[:, 1] == lasts[np.argmax(counts)]

    def matched(self, old: "Placement", replaced: tuple = ()) -> tuple[np.ndarray, np.ndarray]:
        """Each series' place in `old`, and whether it differs there only by lacking later rows.

        `replaced` gives the series, steps and values that `old` had put others in the place of.
        """
        ours, theirs = (np.ascontiguousarray(p.streams).view("<u8")[:, 0] for p in (self, old))
        sources = pd.Index(theirs).get_indexer(ours)
        lengths, before = old.panel.lengths[sources], old.panel.values.copy()
        if replaced:
            before[replaced[:2]] = replaced[2]
        same = (
            (sources >= 0)
            & (self.bounds[:, 0] == old.bounds[sources, 0])
            & (self.panel.lengths >= lengths)
        )
        width = min(self.panel.values.shape[1], before.shape[1])
        now, before = self.panel.values[:, :width], before[sources, :width]
        differs = (now != before) & (self.panel.observed[:, :width] | ~np.isnan(before))
        if (new := self.panel.columns) and (past := old.panel.columns):
            pairs, which = np.unique(
                np.column_stack([new.which, past.which[sources]]), axis=0, return_inverse=True
            )
            moved = new.values[pairs[:, 0], :width] != past.values[pairs[:, 1], :width]
            moved |= (new.origins[pairs[:, 0]] != past.origins[pairs[:, 1]])[:, None]
            differs |= moved.any(axis=2)[which] & ~np.isnan(before)
        return sources, same & ~(differs & (np.arange(width) < lengths[:, None])).any(axis=1)

    def future(self, request: Request) -> Columns | None:
        if not (request.lookup and (past := self.panel.columns)):
            return None
        starts = request.calendar.advance(self.bounds[:, 1], np.ones(1, int))
        values, which = request.lookup.at(self.rows, starts, request.horizon, hold=True)
        pairs, which = np.unique(np.column_stack([which, past.which]), axis=0, return_inverse=True)
        origins = past.origins[pairs[:, 1]]
        return Columns(
            values[pairs[:, 0]] - origins[:, None], origins, past.scales[pairs[:, 1]], which
        )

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
