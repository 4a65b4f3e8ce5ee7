"""Make a bank's engine: anew, or from an earlier one with as little work as the new rows allow."""

import dataclasses
from collections.abc import Sequence

import numpy as np

from jts.api.engines.banked import Banked, Changed
from jts.api.engines.base import Sentence
from jts.api.engines.placement import Placement
from jts.blocks.effects import Effect
from jts.inference import pooling, refinement, screening
from jts.inference.bank import appending, weighing
from jts.inference.bank.weighing import Posterior
from jts.inference.candidates import OVERALL_SCALE, Candidates
from jts.inference.panel import SHORT, Columns, Panel
from jts.inference.settings import Bank

# A series is weighed anew once it has grown by this factor, or its kept candidates are worth less
# than this share of their number, or a new value lies this many sd from its prediction.
GROWTH, WORN, SURPRISING = 1.5, 0.3, 5.0
JUMP = 4.0  # times the root mean square of the latest errors, itself included
# If more than this share of the series must be, the whole bank is made anew.
MOST_STALE = 0.5
# Past this many patterns of gaps, gaps are bridged in series that keep this share of their scores.
MANY_PATTERNS, LEAST_HEEDED = 32, 0.5
# What a series' transforms were measured by, which appending must not change.
MEASURES = ("shifts", "allowed", "units")


@dataclasses.dataclass(frozen=True)
class Banking:
    sentence: Sentence
    settings: Bank
    pools: np.ndarray  # of every row of the TimeSeries
    periods: Sequence[float] | None = None  # with these, outliers are set aside
    effects: tuple[Effect, ...] = ()

    def fitted(self, raw: Placement) -> Banked:
        (panel, plain), space = self._screened(raw.panel), self.sentence.density.space
        lows, highs = panel.scale_ranges if OVERALL_SCALE in space.priors else (panel.units,) * 2
        bounds = float(lows[panel.allowed].min()), float(highs[panel.allowed].max())
        posterior, candidates = weighing.infer(
            space.scaled(*bounds),
            panel,
            self.settings,
            self.pools[raw.rows],
            None,
            self._bridged(panel),
        )
        return self._engine(raw, panel, plain, bounds, posterior, candidates)

    def updated(self, raw: Placement, old: Banked | None) -> Banked:
        if old is None or (old.sentence, old.settings) != (self.sentence, self.settings):
            return self.fitted(raw)
        sources, same = raw.matched(old.placement, old.changed[:3])
        before = appending.of_rows(old.weighted, sources)
        starts = old.placement.panel.lengths[sources]
        grown, screens = raw.panel.lengths > starts, self.periods is not None
        stale = ~same | grown & self._outgrown(raw.panel, old, sources, before)
        if self._needs_all(old, stale):
            return self.fitted(raw)

        panel, plain = _carried(raw.panel, old, sources, ~stale)
        starts = np.where(stale, panel.lengths, starts)
        with np.errstate(invalid="ignore", divide="ignore"):
            after, surprises = appending.appended(
                old.space, panel, old.candidates, before, starts, self.settings
            )
        sizes = refinement.effective_sizes(pooling.normalised(after.log_weights))
        worn = sizes < WORN * after.log_weights.shape[1]
        stale |= grown & (worn | screens & (surprises > SURPRISING))
        if self._needs_all(old, stale):
            return self.fitted(raw)
        pools = self.pools[raw.rows]
        after = appending.repooled(before, after, pools, len(panel.powers), self.settings.pooling)
        if len(rows := np.flatnonzero(stale)):
            own, plain[rows] = self._screened(raw.panel.take(rows))
            earlier = old.weighted, old.candidates
            fresh, _ = weighing.infer(
                old.space, own, self.settings, pools[rows], earlier, self._bridged(own)
            )
            after, values = appending.with_rows(after, rows, fresh), panel.values.copy()
            values[rows], given = own.values, {name: panel.given[name].copy() for name in MEASURES}
            for name, table in given.items():
                table[rows] = getattr(own, name)
            columns = _scaled_columns(raw.panel, old, sources, ~stale)
            panel = dataclasses.replace(panel, values=values, columns=columns, given=given)
        return self._engine(raw, panel, plain, old.scale_range, after, old.candidates)

    def _outgrown(
        self, panel: Panel, old: Banked, sources: np.ndarray, before: Posterior
    ) -> np.ndarray:
        """The series that new rows cannot simply be appended to."""
        past, (members, steps) = old.placement.panel, old.changed.outliers
        found = (before.weighed <= SHORT) | (panel.counts > GROWTH * before.weighed)
        # A value that its transforms cannot take, or an outlier that may prove to be a shift.
        now, then = (np.sign(np.fmin.reduce(each.values, axis=1)) for each in (panel, past))
        found |= now != then[sources]
        found |= np.isin(sources, members[steps >= past.ends[members] - screening.WINDOW])
        # And a surprise that was too recent to tell either.
        return found | (self.periods is not None) & _just_jumped(before.states.innovations)

    def _needs_all(self, old: Banked, stale: np.ndarray) -> bool:
        """A small panel's candidates were refined for its very series, and only the kept remain."""
        return stale.mean() > MOST_STALE * bool(old.weighted.votes)

    def _screened(self, panel: Panel) -> tuple[Panel, np.ndarray]:
        """With the values as they are but for the outliers."""
        if self.periods is None:
            return panel, panel.values
        spared = panel.columns.eventful if panel.columns else None
        places = panel.local_steps if self.periods else None
        plain, level = screening.screened(panel.values, self.periods, spared, places)
        return dataclasses.replace(panel, values=level), plain

    def _bridged(self, panel: Panel) -> Panel | None:
        """Where many series have a few gaps each, one in which they share a covariance recursion.

        A filled value is not scored, and nor is the next, which helped to fill it.
        """
        voters = panel.patterns[: pooling.VOTERS]
        if self.periods is None or panel.columns or len(np.unique(voters)) <= MANY_PATTERNS:
            return None
        heeded = panel.observed & np.pad(panel.observed[:, :-1], [(0, 0), (1, 0)], "edge")
        kept = heeded.sum(axis=1)
        rows = (kept < panel.ends) & (kept > np.maximum(LEAST_HEEDED * panel.ends, SHORT))
        if not rows.any():
            return None
        values, heeded[~rows] = panel.values.copy(), panel.observed[~rows]
        values[rows] = screening.bridged(values[rows], self.periods)
        given = {name: getattr(panel, name) for name in (*MEASURES, "borrowed_steps")}
        return dataclasses.replace(panel, values=values, given=given | {"heeded": heeded})

    def _engine(
        self,
        raw: Placement,
        panel: Panel,
        plain: np.ndarray,
        bounds: tuple[float, float],
        posterior: Posterior,
        candidates: Candidates,
    ) -> Banked:
        cells = np.nonzero(
            ((raw.panel.values != panel.values) | (raw.panel.values != plain)) & raw.panel.observed
        )
        panel = dataclasses.replace(panel, given={name: getattr(panel, name) for name in MEASURES})
        placement = dataclasses.replace(raw, panel=panel)
        changed = Changed(cells[0], cells[1], raw.panel.values[cells], plain[cells])
        engine = Banked(
            self.sentence, placement, bounds, self.settings, posterior, changed, self.effects
        )
        vars(engine)["candidates"] = candidates  # which would otherwise be lowered again
        return engine


def _carried(
    raw: Panel, old: Banked, sources: np.ndarray, kept: np.ndarray
) -> tuple[Panel, np.ndarray]:
    """As from `_screened`, with the series `kept` screened and measured as they were in `old`."""
    past, values, plain = old.placement.panel, raw.values.copy(), raw.values.copy()
    if len(old.changed.series):
        width = min(values.shape[1], past.values.shape[1])
        known = (np.arange(width) < past.lengths[sources, None]) & kept[:, None]
        np.copyto(values[:, :width], past.values[sources, :width], where=known)
        unshifted = past.values.copy()
        unshifted[old.changed[:2]] = old.changed.plain
        np.copyto(plain[:, :width], unshifted[sources, :width], where=known)
    given = {name: getattr(past, name)[sources] for name in MEASURES}
    columns = _scaled_columns(raw, old, sources, kept)
    return dataclasses.replace(raw, values=values, columns=columns, given=given), plain


def _scaled_columns(
    raw: Panel, old: Banked, sources: np.ndarray, kept: np.ndarray
) -> Columns | None:
    return raw.columns and raw.columns.scaled_as(old.placement.panel.columns, sources, kept)


def _just_jumped(innovations: np.ndarray) -> np.ndarray:
    squares = innovations**2
    usual = squares.sum(axis=1) / np.maximum(np.count_nonzero(squares, axis=1), 1)
    return squares[:, -screening.LASTING :].max(axis=1, initial=0) > JUMP**2 * usual
