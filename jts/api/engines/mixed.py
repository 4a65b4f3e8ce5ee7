"""Several engines as one: each series takes its paths from them in set shares."""

import dataclasses
import functools
from collections.abc import Iterator

import jax
import numpy as np
import pandas as pd
from jaxtyping import Float, PRNGKeyArray

from jts.api.engines.base import Batch, Components, Drawn, Engine, Request

# Numbers that the paths of series with several engines may take at one time.
HELD = 2**25


@dataclasses.dataclass(frozen=True, eq=False)
class Mixed(Engine):
    parts: tuple[Engine, ...]
    shares: Float[np.ndarray, "series parts"]  # for every row of the TimeSeries

    @staticmethod
    def of(size: int, *parts: Engine) -> "Mixed":
        """Each of `size` series goes to the last engine that has it."""
        owners = np.full(size, -1)
        for number, part in enumerate(parts):
            owners[part.rows] = number
        return Mixed(parts, 1.0 * (owners[:, None] == np.arange(len(parts))))

    @functools.cached_property
    def rows(self) -> np.ndarray:
        return np.flatnonzero(self.shares.any(axis=1))

    @functools.cached_property
    def report(self) -> pd.DataFrame:
        reports = [part.report for part in self.parts]
        used = [r[s[r.index] > 0] for r, s in zip(reports, self.shares.T, strict=True)]
        every = pd.concat(used).groupby(level=0).agg({"failed": "any", "sound": "all"})
        return self._leading(reports).assign(**every)

    @functools.cached_property
    def loadings(self) -> np.ndarray:
        width = max(part.loadings.shape[1] for part in self.parts)
        padded = [
            np.pad(p.loadings, [(0, 0), (width - p.loadings.shape[1], 0)]) for p in self.parts
        ]
        frames = [pd.DataFrame(table, p.rows) for table, p in zip(padded, self.parts, strict=True)]
        return self._leading(frames).to_numpy(np.float32)

    def engines(self) -> Iterator[Engine]:
        yield self
        for part in self.parts:
            yield from part.engines()

    def surprise(self, values: np.ndarray, scores: np.ndarray) -> None:
        for number, part in enumerate(self.parts):
            part.surprise(values, own := np.full_like(scores, np.nan))
            leads = self.rows[self.shares[self.rows].argmax(axis=1) == number]
            scores[leads] = own[leads]

    def describe(self) -> pd.DataFrame:
        return self._leading([part.describe() for part in self.parts])

    def predict(self, values: np.ndarray) -> None:
        total = np.zeros_like(values)
        for part, shares in zip(self.parts, self.shares.T, strict=True):
            part.predict(own := np.full_like(values, np.nan))
            total[part.rows] += shares[part.rows, None] * own[part.rows]
        values[self.rows] = total[self.rows]

    def sample(self, request: Request, wanted: np.ndarray) -> Iterator[Batch]:
        several = np.count_nonzero(self.shares, axis=1) > 1
        for part, shares in zip(self.parts, self.shares.T, strict=True):
            yield from part.sample(request, wanted & ~several & (shares > 0))
        rows = np.flatnonzero(wanted & several)
        size = max(HELD // (request.horizon * request.draws), 1)
        # A path is drawn from one model throughout.
        turns = (
            np.random.default_rng(request.seed).permutation(request.draws) + 0.5
        ) / request.draws
        for start in range(0, len(rows), size):
            chunk = rows[start : start + size]
            paths = np.empty((len(chunk), request.horizon, request.draws))
            owners = np.sum(np.cumsum(self.shares[chunk], axis=1)[..., None] < turns, axis=1)
            for number, part in enumerate(self.parts):
                own = request._replace(key=jax.random.fold_in(request.key, number), joint=True)
                for batch, drawn in part.sample(own, np.isin(np.arange(len(wanted)), chunk)):
                    places = np.searchsorted(chunk, batch)
                    paths[places] = np.where(owners[places, None] == number, drawn, paths[places])
            yield chunk, paths

    def drawn(self, wanted: np.ndarray) -> Iterator[Drawn]:
        for part, own in self._alone(wanted):
            yield from part.drawn(own)

    def components(self, wanted: np.ndarray, key: PRNGKeyArray, count: int) -> Iterator[Components]:
        for part, own in self._alone(wanted):
            yield from part.components(own, key, count)

    def _alone(self, wanted: np.ndarray) -> Iterator[tuple[Engine, np.ndarray]]:
        if (np.count_nonzero(self.shares[wanted], axis=1) > 1).any():
            super().drawn(wanted)
        for part, shares in zip(self.parts, self.shares.T, strict=True):
            if (own := wanted & (shares > 0)).any():
                yield part, own

    def _leading(self, frames: list[pd.DataFrame]) -> pd.DataFrame:
        """For each series, the row of the engine that has the largest share of it."""
        best = self.shares.argmax(axis=1)
        own = [frame[best[frame.index] == number] for number, frame in enumerate(frames)]
        return pd.concat(own).loc[self.rows]
