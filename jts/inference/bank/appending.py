"""Carry a bank's posterior over new rows, in time that does not depend on the rows before them."""

import numpy as np
import pandas as pd
from jaxtyping import Float, Int
from scipy.special import logsumexp

from jts.inference import pooling
from jts.inference.bank import likelihood
from jts.inference.bank.filtering import States
from jts.inference.bank.weighing import Posterior
from jts.inference.candidates import Candidates, Space
from jts.inference.panel import Panel
from jts.inference.settings import Bank
from jts.kernels.batching import take
from jts.kernels.conjugate import log_gamma_integral


def appended(
    space: Space,
    panel: Panel,
    bank: Candidates,
    old: Posterior,
    starts: Int[np.ndarray, " n"],
    settings: Bank,
) -> tuple[Posterior, Float[np.ndarray, " n"]]:
    """Filter each series from its step `starts` on. With the size of its largest new surprise."""
    states, kinds, count = old.states, old.choice.transforms, len(starts)
    # Series that shared a covariance part company if their new rows differ in what they lack.
    alike = pd.MultiIndex.from_arrays([panel.patterns, panel.lengths, panel.ends]).factorize()[0]
    shared = pd.factorize((states.shared * count + alike[:, None]).ravel())[0].reshape(kinds.shape)
    sources, owners = np.empty((2, shared.max() + 1), int)
    sources[shared], owners[shared] = states.shared, np.arange(count)[:, None]
    candidates = states.candidates[sources]
    covariances = states.covariances[sources]
    means = states.means
    lifted = bank.lifted
    transition, disturbance = lifted.powers[candidates, 1], lifted.spreads[candidates, 1]
    p, diagonal = transition.shape[1], np.arange(means.shape[2])[transition.shape[1] :]
    shape = old.shape
    scale = old.scale
    log_weights = old.log_weights
    log_evidence = old.log_evidence
    innovations, surprises = states.innovations, np.zeros(count)
    sizes = np.sqrt(
        np.sum(innovations**2, axis=1) / np.maximum(np.count_nonzero(innovations, axis=1), 1)
    )

    for step in range((panel.lengths - starts).max()):
        live, now = starts + step < panel.lengths, np.minimum(starts + step, panel.lengths - 1)
        value = np.where(live, panel.values[np.arange(count), now], np.nan)[:, None]
        seen, design = ~np.isnan(value), panel.design_at(space.waves, now)
        loadings = np.hstack([lifted.loadings[candidates, 0], design[owners]])
        cross = (covariances @ loadings[..., None])[..., 0]
        variances = np.sum(loadings * cross, axis=1) + lifted.covariance[candidates, 0, 0]
        gains = cross * (seen[owners] / variances[:, None])
        expected = np.einsum("nkp,nkp->nk", means[..., :p], loadings[:, :p][shared])
        expected += (means[..., p:] @ design[..., None])[..., 0]
        z, slopes = (
            np.take_along_axis(f(value)[..., 0], kinds, 1)
            for f in (panel.measured, panel.log_slopes)
        )
        errors = np.where(seen, z - expected, 0)
        squares = errors**2 / variances[shared]

        logs = slopes - np.log(2 * np.pi * variances)[shared] / 2
        if space.scale_free:
            logs += log_gamma_integral(shape + 0.5, scale + squares / 2 + likelihood.TINY)
            logs -= log_gamma_integral(shape, scale + likelihood.TINY)
            scores = np.sign(errors) * np.sqrt(squares * shape / (scale + likelihood.TINY))
            fading = 1 - seen / settings.memory
            shape, scale = shape * fading + seen / 2, scale * fading + squares / 2
        else:
            logs, scores = logs - squares / 2, np.sign(errors) * np.sqrt(squares)
        logs = np.where(seen, logs, 0)
        log_evidence = (
            log_evidence + logsumexp(log_weights + logs, axis=1) - logsumexp(log_weights, axis=1)
        )
        log_weights = log_weights + logs / (
            1 + np.minimum(panel.counts, settings.memory)[:, None] / settings.trust
        )
        score = scores.mean(axis=1)
        surprises = np.maximum(surprises, abs(score))
        following = np.column_stack([innovations[:, 1:], score * sizes])
        innovations = np.where(live[:, None], following, innovations)

        moves = np.where(live[owners, None, None], transition, np.eye(p))
        change = gains[shared]
        change *= errors[..., None]
        means = np.add(means, change, out=change)
        means[..., :p] = np.einsum("nkpq,nkq->nkp", moves[shared], means[..., :p])
        covariances -= gains[:, :, None] * cross[:, None, :]
        covariances[:, :p] = moves @ covariances[:, :p]
        covariances[:, :, :p] = covariances[:, :, :p] @ moves.swapaxes(1, 2)
        covariances[:, :p, :p] += live[owners, None, None] * disturbance
        covariances[:, diagonal, diagonal] += live[owners, None] * lifted.drift[candidates]
    return old._replace(
        states=States(means, innovations, shared, covariances, candidates),
        shape=shape,
        scale=scale,
        log_weights=log_weights,
        log_evidence=log_evidence,
    ), surprises


def repooled(
    old: Posterior, new: Posterior, pools: np.ndarray, kinds: int, strength: float
) -> Posterior:
    """`new`, with each weight changed as the other series' votes for its candidate have."""
    size = len(new.points) * kinds
    cells = pools[:, None] * size + new.choice.candidates * kinds + new.choice.transforms
    own = [pooling.normalised(each.log_weights) for each in (old, new)]
    before, after = (
        np.bincount(cells.ravel(), w.ravel())[cells] - w + min(strength, 1e12) / size for w in own
    )
    return new._replace(log_weights=new.log_weights + np.log(after / before))


def of_rows(posterior: Posterior, rows: np.ndarray) -> Posterior:
    """Of those series alone."""
    states = posterior.states
    own = take(states[:3], rows)
    names = "choice", "shape", "scale", "log_weights", "log_evidence", "effective_size", "weighed"
    changes = {name: take(getattr(posterior, name), rows) for name in names}
    return posterior._replace(states=States(*own, *states[3:]), **changes)


def with_rows(posterior: Posterior, rows: np.ndarray, other: Posterior) -> Posterior:
    """`other`, which has the same points, in the place of those series. The arrays are reused."""
    states, added = posterior.states, other.states
    mine = (*posterior.choice, *states[:3], *posterior[-6:])
    theirs = (
        *other.choice,
        added.means,
        _fitted(added.innovations, states.innovations.shape[1]),
        added.shared + len(states.covariances),
        *other[-6:],
    )
    for array, values in zip(mine, theirs, strict=True):
        array[rows] = values
    tables = (np.concatenate(pair) for pair in zip(states[3:], added[3:], strict=True))
    return posterior._replace(states=States(*states[:3], *tables))


def _fitted(window: np.ndarray, width: int) -> np.ndarray:
    return np.pad(window, [(0, 0), (max(width - window.shape[1], 0), 0)])[:, -width:]
