"""`Part`: one model's posterior for some of a fit's series, read in the terms of their table."""

import dataclasses
import functools
from collections.abc import Iterator
from typing import Any, NamedTuple

import jax
import numpy as np
import pandas as pd
from jaxtyping import Float, PRNGKeyArray

from jts.api import description
from jts.api.features import Features
from jts.api.inputs import Lookup
from jts.blocks.automatic import HOLIDAY_LEVEL
from jts.blocks.base import Block
from jts.blocks.component import Column
from jts.inference import diagnostics, posterior
from jts.inference.decomposition import Layout
from jts.inference.forecasting import Past
from jts.inference.posterior import Posterior
from jts.kernels import paths
from jts.kernels.batching import take
from jts.kernels.precision import eagerly, seed_of

Batch = tuple[np.ndarray, Float[np.ndarray, "rows horizon draws"]]
EFFECT_DRAWS, BASELINE = 2048, "baseline"
# Numbers that the paths of series with several models may take at one time.
HELD = 2**25


class Request(NamedTuple):
    key: PRNGKeyArray
    horizon: int
    draws: int
    lookup: Lookup  # with the regressors' future values

    @property
    def seed(self) -> list[int]:
        return seed_of(self.key)


class Components(NamedTuple):
    """Draws of one series' terms, in the data's units, and of its parameters that are paths."""

    row: int
    parts: dict[str, Float[np.ndarray, "draws steps"]]
    moving: dict[str, Float[np.ndarray, "draws steps"]]


@dataclasses.dataclass(frozen=True, eq=False)
class Part:
    """The arrays have an entry for each of `rows`."""

    model: Block
    features: Features
    posterior: Posterior
    shares: Float[np.ndarray, " n"]  # of each series' paths, in an average of models
    weighed: Float[np.ndarray, " n"]  # the bank's effective size, when it last chose candidates

    @staticmethod
    def of(model: Block, features: Features, found: Posterior) -> "Part":
        ones = np.ones(len(features.rows))
        return Part(
            model,
            features,
            found,
            ones,
            np.asarray(found.found.effective_size) if found.found else ones,
        )

    @property
    def rows(self) -> np.ndarray:
        """The positions of its series in the table."""
        return self.features.rows

    @functools.cached_property
    def report(self) -> pd.DataFrame:
        """The columns of `diagnostics.BLANK`, indexed by `rows`."""
        columns = diagnostics.of(self.features.space, self.posterior)
        return pd.DataFrame(
            {n: np.broadcast_to(c, len(self.rows)) for n, c in columns.items()}, self.rows
        )

    @functools.cached_property
    def loadings(self) -> Float[np.ndarray, "n window"] | None:
        """Shocks are shared step by step, so only among the series that end when most do."""
        ends = self.features.series.rows.lasts[self.rows]
        lasts, counts = np.unique(ends, return_counts=True)
        if counts.max() < 2 or self.features.space.shared:
            return None
        with eagerly():
            errors = posterior.errors(self.features.space, self.posterior, self.features.history())
        return np.asarray(
            paths.loadings(errors * (ends == lasts[counts.argmax()])[:, None]), np.float32
        )

    def take(self, members: np.ndarray) -> "Part":
        own = (
            self.features.take(members),
            self.posterior.take(members),
            self.shares[members],
            self.weighed[members],
        )
        return Part(self.model, *own)

    def past(self, steps: int) -> Past:
        """Cut or padded to so many steps."""
        more = [(0, 0), (0, max(steps - self._past.expected.shape[1], 0))]
        return jax.tree.map(
            lambda leaf: np.pad(leaf[:, :steps], more, constant_values=np.nan), self._past
        )

    def sample(self, request: Request, wanted: np.ndarray, keep: Any = None) -> Iterator[Batch]:
        """Batches of the series where the table's mask `wanted` is true, with their paths."""
        members, features = (
            np.flatnonzero(wanted[self.rows]),
            dataclasses.replace(self.features, lookup=request.lookup),
        )
        table = features.future(request.horizon, request.draws, alone=bool(self.posterior.found))
        shape = request.horizon, request.draws
        if len(members):
            for places, drawn in posterior.sample(
                request.key,
                features.space,
                self.posterior,
                table,
                members,
                shape,
                self.loadings,
                keep,
            ):
                yield self.rows[members[places]], drawn

    def parameters(self, wanted: np.ndarray) -> Iterator[tuple[int, dict[str, np.ndarray]]]:
        """Each series' row, and its parameters' draws by chain."""
        return self._each(posterior.parameters, jax.random.key(0), wanted)

    def pointwise(self, wanted: np.ndarray) -> Iterator[tuple[int, np.ndarray]]:
        """Each series' row, and draws × steps of its values' log densities."""
        return self._each(posterior.pointwise, jax.random.key(0), wanted)

    def components(
        self, wanted: np.ndarray, key: PRNGKeyArray, count: int, ahead: Request | None = None
    ) -> Iterator[Components]:
        """Over the history; or over the horizon `ahead`, with the terms of the level as one."""
        space, features = self.features.space, self.features
        labels = tuple(map(self._label, space.columns))
        layout, horizon, table = Layout.of(space, labels), 0, None
        names = np.array(layout.names, object)
        if ahead:
            features, horizon = dataclasses.replace(features, lookup=ahead.lookup), ahead.horizon
            names[layout.levels], table = BASELINE, features.future(horizon, count, alone=False)
        stream = self._each(posterior.parts, key, wanted, count, labels, horizon, table=table)
        for row, (totals, moving) in stream:
            parts = np.diff(totals, axis=1, prepend=0).swapaxes(0, 1)
            if ahead:
                parts, moving = parts[..., features.series.lengths[row] :][..., :horizon], {}
            yield Components(row, {n: parts[names == n].sum(axis=0) for n in names}, moving)

    def effects(
        self, count: int = EFFECT_DRAWS
    ) -> tuple[list[str], Iterator[tuple[np.ndarray, Float[np.ndarray, "n names draws"]]]]:
        """Of the regressors and holidays, as shares of the usual values, in batches."""
        space, (_, named) = self.features.space, self.features.lookup.inputs.holiday_columns
        slotted = self.posterior.found and any(
            p.by == "holiday" and not p.times for p in space.places
        )
        plain = [
            at
            for at, column in enumerate(space.columns)
            if column.kind in ("spread", "model", "data")
        ]
        names = [space.columns[at].name for at in plain] + (named if slotted else [])
        plain += range(len(space.columns), len(space.columns) + len(names) - len(plain))
        stream = posterior.effects(
            jax.random.key(0), space, self.posterior, self.features.history(), count
        )
        return names, ((members, drawn[:, plain]) for members, drawn in stream)

    def describe(self) -> pd.DataFrame:
        """Each series' transform, components and note, in words, indexed by `rows`."""
        parameters = (
            None
            if self.posterior.found
            else dict(self.parameters(np.ones(self.rows.max() + 1, bool)))
        )
        drawn = [parameters[row] for row in self.rows] if parameters else None
        return pd.DataFrame(description.of(self.features, self.posterior, drawn), self.rows)

    @functools.cached_property
    def _past(self) -> Past:
        with eagerly():
            return posterior.past(
                self.features.space, self.posterior, self.features.history("Predicting")
            )

    def _each(
        self, function: Any, key: PRNGKeyArray, wanted: np.ndarray, *more: Any, table: Any = None
    ) -> Iterator[tuple[int, Any]]:
        members = np.flatnonzero(wanted[self.rows])
        for places, found in function(
            key,
            self.features.space,
            self.posterior,
            self.features.history() if table is None else table,
            members,
            *more,
        ):
            yield from (
                (self.rows[members[place]], take(found, at)) for at, place in enumerate(places)
            )

    def _label(self, column: Column) -> str:
        general, named = self.features.lookup.inputs.holiday_columns
        if column.name in (*general, *named, HOLIDAY_LEVEL):
            return "holidays"
        lent = column.name in self.features.lent.seasons
        return (
            "delays"
            if column.kind == "delay"
            else column.name.split(" ", 1)[1]
            if lent
            else column.name
        )


def leading(parts: tuple[Part, ...], frames: list[pd.DataFrame]) -> pd.DataFrame:
    """For each series, the row of the part that has the largest share of it."""
    shares = np.concatenate([part.shares for part in parts])
    table = pd.concat(frames).iloc[np.argsort(-shares, kind="stable")]
    return table[~table.index.duplicated()]


def sample(parts: tuple[Part, ...], request: Request, wanted: np.ndarray) -> Iterator[Batch]:
    """Each series takes whole paths from its parts, in their shares."""
    shares = np.zeros((len(wanted), len(parts)))
    for number, part in enumerate(parts):
        shares[part.rows, number] = part.shares
    several = np.count_nonzero(shares, axis=1) > 1
    for part in parts:
        yield from part.sample(request, wanted & ~several)
    rows, size = np.flatnonzero(wanted & several), max(HELD // (request.horizon * request.draws), 1)
    for start in range(0, len(rows), size):
        turns = (
            np.random.default_rng(request.seed).permutation(request.draws) + 0.5
        ) / request.draws
        chunk = rows[start : start + size]
        paths = np.empty((len(chunk), request.horizon, request.draws))
        owners = np.sum(np.cumsum(shares[chunk], axis=1)[..., None] < turns, axis=1)
        for number, part in enumerate(parts):
            own = request._replace(key=jax.random.fold_in(request.key, number))
            for batch, drawn in part.sample(own, np.isin(np.arange(len(wanted)), chunk)):
                places = np.searchsorted(chunk, batch)
                paths[places] = np.where(owners[places, None] == number, drawn, paths[places])
        yield chunk, paths
