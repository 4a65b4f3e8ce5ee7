"""Nested sampling: the evidence and the posterior of any likelihood. See docs/nested.md."""

import dataclasses
from collections.abc import Callable, Collection
from typing import Any

import numpy as np
from jaxtyping import Array, PRNGKeyArray
lazy from rich.console import Console

from jts.errors import InputError
from jts.inference.nested import evidence, problems
from jts.inference.nested.evidence import Result, Settings, Status
from jts.kernels.compiling import is_tracing
from jts.kernels.nested import compression
from jts.kernels.nested.compression import State
from jts.kernels.precision import checked_key, precise
from jts.reporting import log

__all__ = ["Result", "Settings", "Status", "run"]

PASSES_BETWEEN_REPORTS = 4


def run(
    key: PRNGKeyArray,
    log_likelihood: Callable[..., Any],
    prior_transform: Callable[[Array], Any] | None = None,
    ndim: int | None = None,
    *,
    args: tuple = (),
    kwargs: dict[str, Any] | None = None,
    periodic: Collection[int | str] = (),
    settings: Settings = Settings(),
    progress: bool | Callable[[State], Any] = False,
    resume: Result | State | None = None,
) -> Result:
    """Find the evidence, and draws from the posterior. It works under `jit` and `vmap`.

    Each function is compiled once. Pass data that change through `args`, not through globals.

    Args:
        key: The same key gives the same result.
        log_likelihood: Of one set of parameters, followed by `args`. Or a NumPyro model.
        prior_transform: From a point of the unit cube to the parameters, which may be any pytree.
        ndim: The cube's dimensions.
        args: Further arguments of the likelihood or the model.
        kwargs: Keyword arguments of a NumPyro model.
        periodic: The axes whose two ends meet; for a model, the names of such sites.
        settings: The defaults serve up to some 30 dimensions.
        progress: Show it. A function is called with the state instead, and could save it.
        resume: A result or state of the same problem, to go on from. Its own key then applies.

    >>> import jax
    >>> result = run(jax.random.key(0), lambda x: -x @ x / 2, lambda u: 20 * u - 10, ndim=2)
    >>> bool(abs(result.log_evidence - np.log(2 * np.pi / 400)) < 0.05)
    True
    """
    tracing = is_tracing()
    if progress and tracing:
        raise InputError("Progress cannot be shown under jit or vmap.")

    def work() -> Result:
        problem = problems.problem(log_likelihood, prior_transform, ndim, args, kwargs, periodic)
        if resume is None:
            state = evidence.start(checked_key(key), problem, settings.live, settings.draws)
        else:
            state = resume.state if isinstance(resume, Result) else resume
            if state.live.cube.shape[1:] != (len(problem.periodic),):
                raise InputError("The run to resume has another number of dimensions.")
        # So that another limit needs no new compilation.
        fixed = dataclasses.replace(settings, max_passes=1)
        last = state.passes + settings.max_passes
        if progress:
            state = _watched(state, problem, int(last), fixed, progress)
        return evidence.conclude(evidence.advance(state, problem, last, fixed), problem, fixed)

    if tracing:
        return work()
    result = precise(work)()
    if result.status:
        log.warning("%s", result.message)
    if result.invalid:
        log.warning(
            "The likelihood was NaN or +inf at %s points, taken as impossible.",
            f"{result.invalid:,}",
        )
    return result


def _watched(
    state: State, problem: problems.Problem, last: int, settings: Settings, progress: Any
) -> State:
    """The same compiled loop, entered for a few passes at a time."""
    console = Console(stderr=True, quiet=callable(progress))
    with console.status("Compiling") as line:
        while state.passes < last and not compression.is_done(state, settings.remaining):
            until = np.array(min(state.passes + PASSES_BETWEEN_REPORTS, last), np.int32)
            state = evidence.advance(state, problem, until, settings)
            left = state.live.log_likelihoods.max() + state.tally.log_volume
            words = (
                f"Pass {state.passes}: log evidence {state.tally.log_evidence:.2f},"
                f" and at most {left:.2f} is still live"
            )
            if callable(progress):
                progress(state)
            elif console.is_terminal or console.is_jupyter:
                line.update(words)
            else:
                console.print(words, highlight=False)
    return state
