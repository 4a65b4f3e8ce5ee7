"""The engine of the automatic model for small counts."""

import dataclasses
import functools
from collections.abc import Iterator, Sequence
from typing import Any

import jax
import numpy as np
import pandas as pd
from jaxtyping import PRNGKeyArray
from scipy import special

from jts.api.engines.base import Batch, Components, Engine, Request
from jts.api.engines.placement import Placement
from jts.api.engines.seasonal import Seasons
from jts.inference import counts, dependence, pooling, refinement, screening
from jts.inference.counts import Candidate, Sizes, State
from jts.inference.panel import SHORT
from jts.inference.settings import Bank
from jts.kernels import devices
from jts.kernels.batching import batches, concatenate, power_of_two, take
from jts.reporting import track

# Counts are small if a tenth of the latest this many are no larger than this.
LATEST, SMALL = 48, 3
# ...and half of them, and one of the last few, no larger than this.
MODEST, LAST = 20, 8
# Where this share of a table's series are small counts, so are those of up to this size.
MOST, FELLOW = 0.7, 100
# Of counts that come to this many, Poisson neighbours differ by over twice this share.
STEADY_TOTAL, STEADY = 40, 0.35
# Candidates are weighed on no more than this many of a series' last steps, and again
# once it has grown by this factor.
RECENT, GROWTH = 1024, 1.15
TRUST = 150.0  # as in `Bank`
SERIES_AT_ONCE, STEPS_AT_ONCE, DRAWN_AT_ONCE, MOMENTS_AT_ONCE = 64, 64, 2**22, 2**20


def are_whole(values: np.ndarray) -> np.ndarray:
    """Whether each row's values are all whole, and none negative."""
    return ~((values < 0) | (np.floor(values) < values)).any(axis=1)


def are_small(
    values: np.ndarray, whole: np.ndarray, among: np.ndarray, periods: Sequence[float]
) -> np.ndarray:
    """Which of the `whole` rows are small counts. Short ones go with most of the others `among`."""
    own = values[whole := whole & (np.fmin.reduce(values, axis=1) <= FELLOW)]
    seen = ~np.isnan(own)
    ages = np.cumsum(seen[:, ::-1], axis=1, dtype=np.int32)[:, ::-1]
    latest, last = seen & (ages <= LATEST), ages <= LAST

    def within(size: int, share: float) -> np.ndarray:
        return np.sum(latest & (own <= size), axis=1) >= share * latest.sum(axis=1)

    # Large counts with a few zeros, or that have lately become large, are continuous enough.
    found = within(SMALL, 0.1) & within(MODEST, 0.5) & (last & (own <= MODEST)).any(axis=1)
    if found.sum() >= MOST * among.sum():
        found |= within(FELLOW, 0.9)
    own = own[found]
    for lag in (1, *map(round, periods)):
        # A pattern far steadier than chance, such as a rota, is no count of events.
        sums = np.nansum(own[:, lag:] + own[:, :-lag], axis=1)
        varied = np.nansum((own[:, lag:] - own[:, :-lag]) ** 2, axis=1) > STEADY * sums
        own, found[found.copy()] = own[kept := varied | (sums < STEADY_TOTAL)], kept
    small = whole.copy()
    small[whole] = found
    short = np.count_nonzero(~np.isnan(values), axis=1) <= SHORT
    return small & ~(short & (2 * small[~short].sum() < among[~short].sum()))


@dataclasses.dataclass(frozen=True, eq=False)
class Counted(Engine):
    placement: Placement
    seasons: Seasons
    sizes: Sizes  # these three have leaves of series × 1, or series × kept
    models: Candidate
    states: State
    effective_sizes: np.ndarray
    innovations: np.ndarray
    weighed: np.ndarray  # the values that each had when its candidates were chosen

    @staticmethod
    def updated(
        placement: Placement,
        seasons: Seasons,
        settings: Bank,
        pools: np.ndarray,
        old: "Counted | None",
    ) -> "Counted":
        """From `old` if all its series have only had a few rows appended, and otherwise anew."""
        panel = placement.panel
        if old is None or old.seasons is not seasons:
            return Counted.fit(placement, seasons, settings, pools)
        sources, same = placement.matched(old.placement)
        if not same.all() or (panel.counts > GROWTH * old.weighed[sources]).any():
            return Counted.fit(placement, seasons, settings, pools)
        states, models, sizes = take((old.states, old.models, old.sizes), sources)
        starts = old.placement.panel.lengths[sources]
        added = panel.lengths - starts
        steps = np.minimum(
            starts[:, None] + np.arange(max(added.max(), 1)), panel.values.shape[1] - 1
        )
        y = np.take_along_axis(panel.values, steps, axis=1)
        if (rows := (y > 2 * screening.COUNT_TIMES).any(axis=1)).any():  # none less is an outlier
            y[rows] = np.take_along_axis(_usual(panel.values[rows]), steps[rows], axis=1)
        exposure = seasons.at(placement.rows, placement.firsts + starts, steps.shape[1])
        end, *predicted = swept(states, models, sizes, y, exposure, 0 * added, added)
        errors = np.hstack([old.innovations[sources], _errors(y, *predicted)])
        latest = dependence.latest(errors, old.innovations.shape[1] + added)
        worth, weighed = old.effective_sizes[sources], old.weighed[sources]
        return Counted(placement, seasons, sizes, models, end.state, worth, latest, weighed)

    @staticmethod
    def fit(placement: Placement, seasons: Seasons, settings: Bank, pools: np.ndarray) -> "Counted":
        panel, size, y = placement.panel, len(placement.rows), _usual(placement.panel.values)
        exposure = seasons.at(placement.rows, placement.firsts, panel.values.shape[1])
        sizes = jax.tree.map(lambda leaf: leaf[:, None], counts.sizes(y, exposure))
        stock = counts.candidates(np.median(panel.ends[: pooling.VOTERS]))
        every = jax.tree.map(lambda leaf: np.broadcast_to(leaf, (size, len(leaf))), stock)
        starts = np.maximum(panel.ends - RECENT, 0)
        first = counts.first_state(sizes)
        scored = swept(first, every, sizes, y, exposure, starts, panel.ends)[0]
        seen = np.minimum(panel.counts, RECENT)[:, None]
        alone = pooling.normalised(scored.log_likelihood / (1 + seen / TRUST))
        weights, prior = np.empty_like(alone), np.full(counts.CANDIDATES, 1 / counts.CANDIDATES)
        own, votes = pools[placement.rows], dict[int, np.ndarray]()
        for rows in filter(len, np.split(pooling.in_turns(own), [pooling.VOTERS])):
            weights[rows], votes = pooling.by_pool(
                alone[rows], prior, settings.pooling, own[rows], votes
            )
        models = take(stock, pooling.resampled(weights, counts.KEPT))
        end, *predicted = swept(first, models, sizes, y, exposure, 0 * starts, panel.lengths)
        latest = dependence.latest(_errors(y, *predicted), panel.lengths)
        worth = refinement.effective_sizes(alone)
        return Counted(placement, seasons, sizes, models, end.state, worth, latest, panel.counts)

    @property
    def rows(self) -> np.ndarray:
        return self.placement.rows

    @property
    def report(self) -> pd.DataFrame:
        sizes = self.effective_sizes
        columns = {"method": "counts", "effective_size": sizes, "failed": sizes == 0, "sound": True}
        return pd.DataFrame(columns, self.rows)

    @functools.cached_property
    def loadings(self) -> np.ndarray:
        return self.placement.loadings(self.innovations)

    def describe(self) -> pd.DataFrame:
        words = np.full(len(self.rows), "rate of counts", object)
        for period, factors in self.seasons.patterns:
            words[factors[self.rows].std(axis=1) > 0.05] += f", season of {round(period, 2):g}"
        return pd.DataFrame({"transform": "none", "components": words, "note": ""}, self.rows)

    def predict(self, values: np.ndarray) -> None:
        self.placement.put(values, self._past[0])

    def surprise(self, values: np.ndarray, scores: np.ndarray) -> None:
        """The normal score of the chance of a larger count, plus half that of the same."""
        (means, variances, _), y = self._past, self.placement.panel.values
        shape = counts.shape_of(means, variances)
        tails = [special.betainc(y + k, shape, means / (means + shape)) for k in (1e-9, 1)]
        self.placement.put(
            scores, -special.ndtri(np.clip(np.mean(tails, axis=0), 1e-300, 1 - 1e-16))
        )

    def set_aside(self, mask: np.ndarray) -> None:
        self.placement.put(mask, screening.count_outliers(self.placement.panel.values))

    def components(self, wanted: np.ndarray, key: PRNGKeyArray, count: int) -> Iterator[Components]:
        """As they were predicted one step ahead, and with no interval."""
        means, _, exposure = self._past
        for member in np.flatnonzero(wanted[self.rows]):
            mean = means[[member], : self.placement.panel.lengths[member]]
            rate = mean / exposure[member, : mean.shape[1]]
            parts = {"rate of counts": rate} | (
                {"season": mean - rate} if self.seasons.patterns else {}
            )
            yield Components(self.rows[member], self.placement.firsts[member], parts, {})

    def sample(self, request: Request, wanted: np.ndarray) -> Iterator[Batch]:
        members, horizon, draws = np.flatnonzero(wanted[self.rows]), request.horizon, request.draws
        place, rng = self.placement, np.random.default_rng(request.seed)
        mixes = jax.device_get(dependence.mixes(rng, self.loadings.shape[1], horizon + 1, draws))
        size = max(DRAWN_AT_ONCE // (horizon * draws), 1)
        for section in track(_split(members, max(MOMENTS_AT_ONCE // horizon, 1)), "Drawing counts"):
            starts = place.firsts[section] + place.panel.lengths[section]
            exposure = self.seasons.at(self.rows[section], starts, horizon)
            moments = counts.ahead(*take((self.states, self.models, self.sizes), section), exposure)
            for part in track(_split(np.arange(len(section)), size), "Drawing counts"):
                streams = [
                    np.random.default_rng([*request.seed, *s]) for s in place.streams[section[part]]
                ]
                offsets = np.stack([own.random(horizon) for own in streams])
                paths = counts.ladders(offsets, moments[0, part], moments[1, part], draws)
                for path, own, row in (
                    zip(paths, streams, part, strict=True) if request.joint else ()
                ):
                    normals = own.standard_normal((horizon + 1, draws), np.float32)
                    shocks = dependence.shocks(mixes, self.loadings[section[row]], normals)
                    order = np.argsort(_latent(shocks, exposure[row], *moments[1:, row]), axis=1)
                    np.put_along_axis(path, order, path.copy(), axis=1)
                yield self.rows[section[part]], paths

    @functools.cached_property
    def _past(self) -> tuple[np.ndarray, ...]:
        place, panel = self.placement, self.placement.panel
        exposure = self.seasons.at(self.rows, place.firsts, panel.values.shape[1])
        model = counts.first_state(self.sizes), self.models, self.sizes
        found = swept(*model, _usual(panel.values), exposure, 0 * panel.lengths, panel.lengths)
        return *found[1:], exposure


def swept(
    state: State,
    models: Candidate,
    sizes: Sizes,
    y: np.ndarray,
    exposure: np.ndarray,
    starts: np.ndarray,
    stops: np.ndarray,
) -> tuple[counts.Progress, np.ndarray, np.ndarray]:
    """Filter each row from its start up to its stop. Means and variances are in rows like `y`'s."""
    parts = []
    size = devices.batch_size(min(power_of_two(len(y)), SERIES_AT_ONCE), len(y))
    chunks = list(batches(np.arange(len(y)), size))
    for rows, real in track(chunks, "Filtering counts"):
        zeros = np.zeros((len(rows), models.step.shape[1]), np.float32)
        first, model, own = _single(take((state, models, sizes), rows))
        first = State(*(leaf + zeros for leaf in first))
        now, outputs = counts.Progress(first, zeros), np.ones((2, len(rows), y.shape[1]))
        for begin in range(starts[rows].min(), stops[rows].max(), STEPS_AT_ONCE):
            steps = begin + np.arange(STEPS_AT_ONCE)
            since = steps - starts[rows, None]
            cells = (rows[:, None], np.minimum(steps, y.shape[1] - 1))
            live = (since >= 0) & (steps < stops[rows, None])
            data = _single((np.where(live, y[cells], np.nan), exposure[cells]))
            now, found = counts.sweep(now, model, own, *data, live)
            found = np.asarray(found).swapaxes(0, 1)
            outputs[..., begin : steps[-1] + 1] = found[..., : y.shape[1] - begin]
        now = jax.tree.map(lambda leaf: np.asarray(leaf, float), now)
        parts.append(take((now, outputs[0], outputs[1]), slice(real)))
    return concatenate(parts)


def _errors(y: np.ndarray, means: np.ndarray, variances: np.ndarray) -> np.ndarray:
    return np.nan_to_num((y - means) / np.sqrt(variances))


def _usual(values: np.ndarray) -> np.ndarray:
    return np.where(screening.count_outliers(values), np.nan, values)


def _single(tree: Any) -> Any:
    return jax.tree.map(lambda leaf: leaf.astype(np.float32), tree)


def _split(items: np.ndarray, size: int) -> list[np.ndarray]:
    return [items[start : start + size] for start in range(0, len(items), size)]


def _latent(
    shocks: np.ndarray, exposure: np.ndarray, variance: np.ndarray, level: np.ndarray
) -> np.ndarray:
    """Gaussian paths with the counts' correlations, in whose order the counts are dealt out."""
    level = np.maximum.accumulate(level)
    walk = np.cumsum(np.sqrt(np.diff(level, prepend=0))[:, None] * shocks[:-1], axis=0)
    noise = np.sqrt(np.maximum(variance - exposure**2 * level, 0.01 * variance))
    return exposure[:, None] * walk + noise[:, None] * shocks[1:]
