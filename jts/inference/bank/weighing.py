"""The candidate bank: importance sampling over a model's parameters, for all series at once.

Candidates are points of the prior that every series shares, so the work that does not depend on
the data is done once for each. The table of their likelihoods then gives model averaging, the
pooled prior and the evidence.
"""

from typing import NamedTuple

import numpy as np
import pandas as pd
from jaxtyping import Float, Int
from scipy.special import logsumexp

from jts.inference import pooling, refinement
from jts.inference.bank import filtering, likelihood
from jts.inference.bank.filtering import Choice, States
from jts.inference.candidates import Candidates, Space
from jts.inference.panel import Panel
from jts.inference.pooling import VOTERS
from jts.inference.settings import Bank
from jts.kernels.batching import concatenate, take
from jts.kernels.lattice import lattice
from jts.reporting import track

# This many series of a panel guide the search for candidates.
SCOUTS = 128
# ...or fewer, if they have more than this many patterns of gaps, which are dear.
SCOUTED_PATTERNS = 32
# A series' weights have collapsed when they are worth fewer candidates than this.
COLLAPSED = 32
# Refinement stops when no more than this share of the scouts have collapsed, or when it has had
# its rounds: as many, within bounds, as fit in this many floating-point operations.
TOLERATED_SHARE = 0.2
SPARE_WORK = 2e10
FEWEST_ROUNDS, MOST_ROUNDS = 4, 16
# The share of a large panel's candidates that follows the prior, for series unlike the scouts.
RESERVE = 0.25
# Where trust is limited, a long history tells no more of the candidates than its last this many
# steps. They guide the search, and the whole history weighs as many as fit in LONG_WORK.
RECENT = 2048
LONG_WORK = 3e11


class Posterior(NamedTuple):
    """Each series' kept candidates, and where they stand at its end."""

    points: Float[np.ndarray, "k dimensions"]
    log_prior: Float[np.ndarray, " k"]
    votes: dict[int, np.ndarray]  # of each pool; none if only the kept points remain
    choice: Choice
    states: States
    shape: Float[np.ndarray, "n kept"]  # of σ²'s inverse gamma; infinite where σ is known to be 1
    scale: Float[np.ndarray, "n kept"]
    log_weights: Float[np.ndarray, "n kept"]  # zeros, until rows are appended
    log_evidence: Float[np.ndarray, " n"]
    effective_size: Float[np.ndarray, " n"]  # zero where no candidate can explain the series
    weighed: Int[np.ndarray, " n"]  # the values that it had when its candidates were chosen


def evened(posterior: Posterior) -> Posterior:
    """With the kept candidates resampled, so that they weigh the same."""
    if not posterior.log_weights.any():
        return posterior
    weights = pooling.normalised(posterior.log_weights)
    slots = np.arange(len(weights))[:, None], pooling.resampled(weights, weights.shape[1])
    states = posterior.states
    return posterior._replace(
        choice=take(posterior.choice, slots),
        states=states._replace(means=states.means[slots], shared=states.shared[slots]),
        shape=posterior.shape[slots],
        scale=posterior.scale[slots],
        log_weights=0 * weights,
    )


class _Stock(NamedTuple):
    """Candidates, with the log of the prior mass that each stands for."""

    points: Float[np.ndarray, "k dimensions"]
    candidates: Candidates
    log_prior: Float[np.ndarray, " k"]


def infer(
    space: Space,
    panel: Panel,
    settings: Bank,
    pools: Int[np.ndarray, " n"],
    earlier: tuple[Posterior, Candidates] | None = None,
    stand_in: Panel | None = None,
) -> tuple[Posterior, Candidates]:
    """Weigh the candidates for every series of `panel`. Each pool learns its own prior.

    The first series search and vote, so their order must be as good as random. An `earlier`
    posterior, of a larger panel, supplies both the candidates and the pools' priors. Candidates are
    weighed on the `stand_in`, if there is one, and those that are kept then filter `panel`.
    """
    judged, order = stand_in or panel, pooling.in_turns(pools)
    voters, rest = order[:VOTERS], order[VOTERS:]
    rest = rest[np.lexsort((judged.ends[rest], judged.patterns[rest]))]
    chunks = [voters, *(rest[start : start + VOTERS] for start in range(0, len(rest), VOTERS))]
    scouts = order[:SCOUTS][pd.factorize(judged.patterns[order[:SCOUTS]])[0] < SCOUTED_PATTERNS]
    if earlier:
        stock, known = _Stock(earlier[0].points, earlier[1], earlier[0].log_prior), None
    else:
        stock, known = _search(space, judged, scouts, settings)

    kinds = len(panel.powers)
    log_prior = np.repeat(stock.log_prior, kinds)
    prior = pooling.normalised(log_prior[None])[0] + likelihood.TINY
    kept = earlier[0].shape.shape[1] if earlier else settings.keeps(*panel.values.shape)
    picks = np.empty((len(order), kept), np.int64)
    log_evidence, sizes = np.empty((2, len(order)))
    votes = dict(earlier[0].votes) if earlier else {}
    for rows in track(chunks, "Weighing candidates"):
        table = (
            likelihood.table(space, judged, stock.candidates, rows, settings)
            if known is None
            else known
        )
        exact, scores = (logs.reshape(len(rows), -1) for logs in table)
        choices = np.maximum(panel.allowed[rows].sum(axis=1), 1)
        log_evidence[rows] = logsumexp(exact + log_prior, axis=1) - np.log(choices)
        alone = pooling.normalised(scores + log_prior)
        sizes[rows] = refinement.effective_sizes(alone.reshape(table.scores.shape).sum(axis=2))
        weights, votes = pooling.by_pool(alone, prior, settings.pooling, pools[rows], votes)
        # With the transform first, so that each gets its share.
        weights = weights.reshape(table.scores.shape).swapaxes(1, 2).reshape(len(rows), -1)
        picks[rows] = pooling.resampled(weights, kept)

    log_evidence[judged.counts != panel.counts] = np.nan
    transforms, picked = np.divmod(picks, len(stock.points))
    if known is not None:
        used, picked = np.unique(picked, return_inverse=True)
        stock, votes = take(stock, used), {}
    choice = Choice(picked, transforms)
    recency = panel.recency(settings.memory)
    states, squares = filtering.states(space, panel, stock.candidates, choice, recency)
    steps = np.take_along_axis(panel.borrowed_steps, transforms, axis=1)
    shape, scale = likelihood.scale_prior(steps, stock.candidates.step_variance[picked])
    shape = shape + (recency.sum(axis=1, keepdims=True) / 2 if space.scale_free else np.inf)
    scale = scale + squares / 2
    each = shape, scale, np.zeros(shape.shape), log_evidence, sizes, panel.counts.copy()
    return Posterior(stock.points, stock.log_prior, votes, choice, states, *each), stock.candidates


def _search(
    space: Space, panel: Panel, scouts: np.ndarray, settings: Bank
) -> tuple[_Stock, likelihood.Table | None]:
    """Find candidates that serve the scouts. If they are the whole panel, their table comes too."""
    size, whole = settings.candidates, len(scouts) == len(panel.values)
    if settings.trust < RECENT < panel.ends[scouts].max():
        affordable = LONG_WORK / _work(space, panel, scouts)
        least = 2 * settings.keeps(*panel.values.shape)
        size, whole = min(size, max(int(affordable), least)), False
        panel, scouts = panel.latest(scouts, RECENT), np.arange(len(scouts))
    # A bank that is thinned afterwards would lose what more rounds bring.
    affordable = whole * SPARE_WORK / (_work(space, panel, scouts) * settings.candidates / 2)
    rounds = int(np.clip(affordable, FEWEST_ROUNDS, MOST_ROUNDS)) * (
        settings.refine and bool(space.priors)
    )

    points = lattice(settings.candidates if space.priors else 1, len(space.priors))
    proposals: list[refinement.Proposal] = []
    candidates = space.candidates(points)
    table = likelihood.table(space, panel, candidates, scouts, settings)
    for number in track(range(rounds + 1), "Searching for candidates"):
        log_prior = refinement.log_prior_weights(points, proposals)
        log_weights = log_prior + table.scores.max(axis=2)
        weights = pooling.normalised(log_weights)
        sizes = refinement.effective_sizes(weights)
        collapsed = (sizes > 0) & (sizes < COLLAPSED)
        if number == rounds or collapsed.mean() <= TOLERATED_SHARE:
            break
        added, sources = refinement.propose(
            points, log_weights[collapsed], settings.candidates // 2
        )
        more = space.candidates(added)
        table = concatenate([table, likelihood.table(space, panel, more, scouts, settings)], axis=1)
        points, candidates = np.concatenate([points, added]), concatenate([candidates, more])
        proposals += sources
    stock = _Stock(points, candidates, log_prior)
    if not whole and len(points) > size:
        demand = (1 - RESERVE) * weights.mean(axis=0) + RESERVE * np.exp(log_prior)
        kept, chances = refinement.thinned(demand, size)
        stock = take(stock, kept)._replace(log_prior=log_prior[kept] - np.log(chances))
    return stock, table if whole else None


def _work(space: Space, panel: Panel, rows: np.ndarray) -> float:
    """Roughly the operations that scoring one candidate takes. Sizes decide, never the clock."""
    width = space.stride + space.states
    columns = len(rows) * len(panel.powers) + 3 * width * len(np.unique(panel.patterns[rows]))
    return 3 * width * columns * panel.ends[rows].mean()
