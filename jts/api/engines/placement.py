"""How series are laid out for an engine."""

import dataclasses
import hashlib

import jax
import numpy as np
import pandas as pd
from jaxtyping import Float, Int, PRNGKeyArray

from jts.api.engines.base import Request
from jts.api.inputs import Lookup
from jts.data.labels import Labels
from jts.data.timeseries import TimeSeries
from jts.inference import dependence
from jts.inference.space import Space
from jts.inference.panel import Columns, Panel


def hashes(labels: Labels) -> Int[np.ndarray, " n"]:
    digests = (hashlib.blake2b(repr(key).encode(), digest_size=8).digest() for key in labels.keys)
    return np.frombuffer(b"".join(digests), "<i8")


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
