"""Paths that add up: each draw of all the nodes is reconciled, a step at a time.

Base paths come a few series at a time, and reconciling needs all series at once. In between they
wait in a temporary file, which stays in memory unless it is large.

Regressors that have keys repeat their latest values for this. Each leaf then gains what its own
future values change in its paths, so that they reach its parents, and none of its siblings.
"""

import functools
import itertools
import tempfile
from collections.abc import Iterator
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool, Float

from jts.api.parts import Request, sample
from jts.api.results import Fit
from jts.api.status import INFERRED, Status
from jts.api.sums import BLOCK_SIZE, Paths
from jts.hierarchy import methods
from jts.hierarchy.nodes import Hierarchy
from jts.kernels import compiling, mint, summing
from jts.kernels.covariance import Covariance, shrunk_correlation
from jts.kernels.summing import Structure
from jts.reporting import log, track

SPOOLED_BYTES = 2**28
# Numbers that one call reconciles.
CALL_SIZE = 2**21


class _Rules(NamedTuple):
    """What is the same at every step."""

    structure: Structure
    ancestors: Any
    sizes: Float[Any, " nodes"]
    correlation: Covariance
    floored: Bool[Any, "leaves 1"]
    fixed: Float[Any, "leaves 1"]  # the forecast where it is a constant, and NaN elsewhere


def blocks(fit: Fit, request: Request, wanted: np.ndarray) -> Iterator[Paths]:
    """The nodes where the mask `wanted` is true, for one step after another."""
    assert fit.hierarchy
    known, matrix = fit.forecastable, fit.hierarchy.matrix
    rows = np.flatnonzero(wanted)
    parts = np.array_split(rows, min(-(-len(rows) * request.draws // BLOCK_SIZE), len(rows)))
    summed = [(part, matrix[part]) for part in parts]
    for step, leaves in enumerate(_leaves(fit, fit.hierarchy, request)):
        for part, sums in summed:
            totals = sums @ leaves
            totals[~known[part]] = np.nan
            yield Paths(part, step, totals[:, None])


def _leaves(
    fit: Fit, hierarchy: Hierarchy, request: Request
) -> Iterator[Float[np.ndarray, "leaves count"]]:
    (size, width), horizon, count = hierarchy.shape, request.horizon, request.draws
    constants = np.nan_to_num(fit.constants)
    if not fit.parts:
        yield from itertools.repeat(np.repeat(constants[-width:, None], count, axis=1), horizon)
        return
    # Each forecast counts once, so an upper node that repeats another takes no part.
    own = np.isin(fit.status, [*INFERRED, Status.CONSTANT]) & (hierarchy.twins == np.arange(size))
    own[-width:] = True
    # Top-down starts from the total, whichever node has its forecast.
    own[hierarchy.ancestors[0, 0] if fit.reconcile == "top_down" else -1] = True
    nodes, reduced = np.flatnonzero(own), hierarchy.only(own[:-width])
    rules = jax.device_put(_rules(fit, reduced, nodes))
    method, whole = fit.reconcile, fit.whole.all()
    rng = np.random.default_rng([*request.seed, 1])
    at_once = min(max(CALL_SIZE // len(nodes), 1), count)
    converged, last = True, fit.series.rows.lasts.max()
    replayed = fit.reconcile != "bottom_up" and request.lookup.replayed(last, horizon)
    planned = _base(fit, request, nodes[-width:]) if replayed else itertools.repeat(None)
    base = _base(fit, request._replace(lookup=replayed or request.lookup), hierarchy.twins[nodes])
    for (means, scales, noise), own in zip(base, planned, strict=False):
        prepared = None if method == "top_down" else _prepare(rules, scales, method)
        leaves, offsets = np.empty((width, count)), rng.random(count)
        for start in range(0, count, at_once):
            part = slice(first := min(start, count - at_once), first + at_once)
            inputs = means, scales, noise[:, part], offsets[part] if whole else None
            leaves[:, part], done = _reconcile(rules, prepared, *inputs)
            converged &= bool(done)
        if own:
            before = means[-width:], scales[-width:], noise[-width:]
            leaves = _with_effects(leaves, before, own)
            leaves = np.floor(leaves + offsets) if whole else leaves
        yield leaves.clip(*fit.bounds[-width:].T[..., None])
    if not converged:
        log.warning(methods.UNCONVERGED)


def _with_effects(reconciled: np.ndarray, replayed: tuple, planned: tuple) -> np.ndarray:
    """The planned paths, moved as reconciling moved the replayed ones; by less if narrower."""
    before, after = (mean[:, None] + sd[:, None] * noise for mean, sd, noise in (replayed, planned))
    ratios = np.divide(planned[1], replayed[1], out=np.ones(len(before)), where=replayed[1] > 0)
    return after + (reconciled - before) * ratios.clip(max=1)[:, None]


def _rules(fit: Fit, hierarchy: Hierarchy, nodes: np.ndarray) -> _Rules:
    leaves = nodes[-hierarchy.shape[1] :, None]
    moving = np.isin(fit.status[leaves], INFERRED)
    correlation = Covariance.independent(np.ones(len(nodes)))
    if fit.reconcile == "shrinkage" and (loadings := fit.parts[0].loadings) is not None:
        innovations = np.full((len(fit.status), loadings.shape[1]), np.nan)
        innovations[fit.parts[0].rows] = np.where(loadings, loadings, np.nan)
        correlation = shrunk_correlation(innovations[nodes][:, ~np.isnan(innovations).all(axis=0)])
    return _Rules(
        hierarchy.structure,
        hierarchy.ancestors,
        hierarchy.totals(moving[:, 0]),
        correlation,
        moving & (fit.floors[leaves] == 0),
        np.where(moving, np.nan, np.nan_to_num(fit.constants[leaves])),
    )


def _base(
    fit: Fit, request: Request, rows: np.ndarray
) -> Iterator[tuple[np.ndarray, np.ndarray, Float[np.ndarray, "rows count"]]]:
    """For each step, the means of `rows`, their spreads, and their standardised draws."""
    size, horizon, count, batches = len(fit.status), request.horizon, request.draws, []
    means = np.repeat(np.nan_to_num(fit.constants)[:, None], horizon, axis=1)
    scales = np.zeros_like(means)
    wanted = np.isin(fit.status, INFERRED) & np.isin(np.arange(size), rows)
    with tempfile.SpooledTemporaryFile(SPOOLED_BYTES) as spool:
        for batch, drawn in sample(fit.parts, request, wanted):
            means[batch], scales[batch], noise = _standardised(drawn)
            batches.append((batch, spool.tell()))
            spool.write(noise.data)
        noise = np.zeros((size, count), np.float32)
        for step in track(range(horizon), "Reconciling"):
            for batch, place in batches:
                length = len(batch) * noise[0].nbytes
                spool.seek(place + step * length)
                noise[batch] = np.frombuffer(spool.read(length), np.float32).reshape(-1, count)
            yield means[rows, step], scales[rows, step], noise[rows]


def _standardised(drawn: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    means = drawn.mean(axis=2)
    deviations = drawn - means[..., None]
    scales = np.sqrt(np.einsum("ijk,ijk->ij", deviations, deviations) / drawn.shape[2])
    deviations /= np.where(scales > 0, scales, 1)[..., None]
    return means, scales, np.ascontiguousarray(deviations.swapaxes(0, 1), np.float32)


@functools.partial(compiling.jit, static_argnames="method")
def _prepare(rules: _Rules, scales: Array, method: str) -> mint.Projection:
    uppers = rules.structure.uppers
    # One draw alone has no spread to tell.
    variances = jnp.where(scales.max() > 0, scales**2, rules.sizes)
    weights = methods.weights(
        method, uppers, jnp.maximum(rules.sizes, 1), variances, rules.correlation
    )
    free = jnp.pad(jnp.isnan(rules.fixed[:, 0]), (uppers, 0), constant_values=True)
    return mint.projection(rules.structure, weights.scaled(free.astype(scales.dtype)))


@compiling.jit
def _reconcile(
    rules: _Rules,
    prepared: mint.Projection | None,
    means: Array,
    scales: Array,
    noise: Array,
    offsets: Array | None,
) -> tuple[Array, Array]:
    structure, ancestors = rules.structure, rules.ancestors
    y, moving = means[:, None] + scales[:, None] * noise, jnp.isnan(rules.fixed)
    if prepared is None:
        y -= summing.totals(structure, jnp.nan_to_num(rules.fixed))
        leaves = summing.top_down(ancestors, y, moving) * y[ancestors[0, 0]][None]
        converged = jnp.array(True)
    else:
        leaves, converged = mint.project(structure, prepared, y)
    doubts = summing.doubts(means, scales**2)[structure.uppers :, None]
    lifted = summing.non_negative(structure, ancestors, jnp.where(rules.floored, leaves, 0), doubts)
    leaves = jnp.where(rules.floored, lifted, jnp.where(moving, leaves, rules.fixed))
    return leaves if offsets is None else summing.whole(leaves, offsets), converged
