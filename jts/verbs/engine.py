"""From a `TimeSeries` to the candidate bank's panel, and from its posterior back."""

import dataclasses
import hashlib
from collections.abc import Iterator

import numpy as np
from jaxtyping import Float, PRNGKeyArray

from jts.inference import bank, dependence, filtering, paths
from jts.inference.bank import Posterior
from jts.inference.candidates import Space
from jts.inference.panel import Panel
from jts.inference.settings import Bank
from jts.kernels.transforms import POWERS
from jts.series.calendar import Calendar
from jts.series.timeseries import TimeSeries


@dataclasses.dataclass(frozen=True, eq=False)
class Engine:
    """The series that went through inference, in the order that it took them."""

    rows: np.ndarray  # their positions in the TimeSeries
    firsts: np.ndarray  # the position of each one's first value in its row
    streams: np.ndarray  # 64 bits from each one's key, which name its random stream
    start: int  # the tick at which the panel's clock begins
    space: Space
    panel: Panel
    posterior: Posterior
    loadings: np.ndarray  # see `dependence`

    def predict(self, values: Float[np.ndarray, "series steps"]) -> None:
        """Write each entry's prediction one step ahead into its place in `values`."""
        panel, posterior = self.panel, self.posterior
        scaling = paths.Scaling.of(panel, posterior.choice.transforms)
        total = np.zeros(panel.values.shape)
        for where, z in filtering.predictions(
            self.space, panel, posterior.candidates, posterior.choice
        ):
            np.add.at(
                total, where[0], paths.Scaling(*(field[where] for field in scaling)).restore(z)
            )
        for row, first, own in zip(
            self.rows, self.firsts, total / posterior.shape.shape[1], strict=True
        ):
            values[row, first : first + len(own)] = own[: values.shape[1] - first]

    def sample(
        self, key: PRNGKeyArray, calendar: Calendar, wanted: np.ndarray, horizon: int, count: int
    ) -> Iterator[tuple[np.ndarray, Float[np.ndarray, "rows horizon draws"]]]:
        """Batches of the series where the mask `wanted` is true, with their paths."""
        if len(members := np.flatnonzero(wanted[self.rows])):
            clock = calendar.clock(self.start, len(self.panel.clock) + horizon)
            model = self.space, self.panel, self.posterior, clock, self.streams, self.loadings
            for batch, drawn in paths.sample(key, *model, members, horizon, count):
                yield self.rows[batch], drawn


def infer(
    series: TimeSeries, rows: np.ndarray, space: Space, settings: Bank, pools: np.ndarray
) -> Engine:
    # In the order of their keys' hashes, so that the order of the table does not matter.
    digests = [hashlib.blake2b(repr(series.labels.keys[r]).encode(), digest_size=8) for r in rows]
    streams = np.frombuffer(b"".join(digest.digest() for digest in digests), "<u4").reshape(-1, 2)
    order = np.lexsort(streams.T)
    table = series.rows.take(rows[order])
    firsts = np.argmax(~np.isnan(table.values), axis=1)
    values, ticks, lengths = table.cut(firsts, table.lengths)

    calendar, start = series.calendar, int(ticks[:, 0].min())
    phases = (ticks[:, 0] - start) // calendar.even_step.count * calendar.may_jump
    clock = calendar.clock(start, (phases + lengths).max())
    powers = tuple(POWERS[name] for name in space.transforms)
    panel = Panel(
        values, lengths, phases, clock, powers, space.knee, space.open_level, space.scale_free
    )
    space = space.scaled_to(panel)
    posterior = bank.infer(space, panel, settings, pools[rows[order]])
    # Shocks are shared step by step, so only among series whose forecasts begin together.
    lasts, counts = np.unique(table.lasts, return_counts=True)
    together = table.lasts == lasts[np.argmax(counts)]
    innovations = posterior.states.innovations[:, : None if counts.max() > 1 else 0]
    loadings = dependence.loadings(innovations * together[:, None])
    return Engine(rows[order], firsts, streams[order], start, space, panel, posterior, loadings)
