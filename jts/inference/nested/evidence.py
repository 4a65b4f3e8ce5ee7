"""The compiled parts of a nested run, its settings, and what it finds."""

import dataclasses
import enum
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float, Int, PRNGKeyArray

from jts.errors import InputError, require_count
from jts.inference import export
from jts.inference.nested.problems import Problem, parameters_of
from jts.kernels import compiling
from jts.kernels.nested import compression, scouts
from jts.kernels.nested.bridge import bridge
from jts.kernels.nested.compression import State
from jts.kernels.nested.cube import at_edge
from jts.kernels.nested.noise import stream
from jts.kernels.resampling import resampled

# Past this error, the bridge rests on too few points to be believed.
WIDEST_BRIDGE = 0.25
# The two estimates disagree if the bridge's is this many standard errors below the other.
DISAGREEMENT = 5
# And by this many nats more, if the bridge is as sharp as was asked.
MODES_SLACK = 1.0
# The share of walks that may run out of steps before the nested estimate is in doubt.
UNMIXED_SHARE = 0.25


@dataclasses.dataclass(frozen=True)
class Settings:
    """Settings of the nested sampler.

    Attributes:
        live: Live points, a multiple of 4. More find smaller modes.
        memory: A new point's walk ends once its correlation with its start is below this.
        max_steps: The most steps in a walk. By default 20, and 8 more for each dimension.
        remaining: The run ends once the live points could add only this share to the evidence.
        max_passes: The most passes in one call. Each halves the prior's volume.
        draws: Fresh draws in each round of the bridge, a multiple of 4.
        error: The bridge is refitted, up to 3 times, until its error is this small.
        scouting: Calls of the likelihood with which to seek modes that the live points missed. By
            default from 8,192 to 2 million, by the dimensions and the likelihood's cost.
    """

    live: int = 512
    memory: float = 0.25
    max_steps: int | None = None
    remaining: float = 0.1
    max_passes: int = 5000
    draws: int = 8192
    error: float = 0.015
    scouting: int | None = None

    def __post_init__(self) -> None:
        require_count("live", self.live, most=2**18, least=32)
        require_count("draws", self.draws, most=2**22, least=256)
        require_count("max_passes", self.max_passes, most=10**6)
        if self.max_steps is not None:
            require_count("max_steps", self.max_steps, most=10**5, least=4)
        if self.scouting is not None:
            require_count("scouting", self.scouting, most=2**30, least=0)
        if self.live % 4 or self.draws % 4:
            raise InputError("live and draws must be multiples of 4.")
        if not (0 < self.memory < 1 and 0 < self.remaining < 1 and self.error >= 0):
            raise InputError("memory and remaining must lie between 0 and 1, and error above 0.")


class Status(enum.IntEnum):
    """How a run fared. Only `OK` is zero."""

    OK = 0
    UNFINISHED = 1
    NO_LIKELIHOOD = 2
    UNMIXED = 3
    UNSHARPENED = 4
    AT_EDGE = 5


MESSAGES = {
    Status.OK: "The run converged.",
    Status.UNFINISHED: "The run reached max_passes before it converged, so evidence may be missing."
    " Continue it with resume=, and check that the likelihood is bounded.",
    Status.NO_LIKELIHOOD: "No point had a finite likelihood. Check it, or narrow the prior.",
    Status.AT_EDGE: "The posterior lies further out in the prior's tail than floating point can"
    " follow, so the result is wrong. Widen or move the prior.",
    Status.UNMIXED: "Many walks reached max_steps before they had mixed, so the evidence may be off"
    " by more than its error. Raise max_steps, or reparameterise.",
    Status.UNSHARPENED: "The bridge could not confirm the evidence, which is nested sampling's own."
    " Lower memory or raise live and draws, and compare the results.",
}


class Result(NamedTuple):
    """What a run found. Under `vmap`, each field has the mapped axis first."""

    log_evidence: Float[Array, ""]
    log_evidence_error: Float[Array, ""]  # one standard error
    draws: Any  # parameters, with a leading axis of draws
    weights: Float[Array, " draws"]  # they sum to 1
    log_likelihoods: Float[Array, " draws"]
    cube: Float[Array, "draws d"]  # the draws before the prior's transform
    effective_size: Float[Array, ""]
    calls: Array  # of the likelihood
    status: Int[Array, ""]
    invalid: Int[Array, ""]  # calls that gave NaN or +inf, which counted as impossible
    nested_log_evidence: Float[Array, ""]  # before the bridge
    nested_log_evidence_error: Float[Array, ""]
    state: State

    @property
    def message(self) -> str:
        """The status in words, with what to do about it."""
        return " ".join(MESSAGES[Status(code)] for code in np.unique(self.status))

    def resample(self, key: PRNGKeyArray, count: int = 1000) -> Any:
        """Draws of equal weight, in random order."""
        picks = self._picks(key, count)
        return jax.tree.map(lambda leaf: leaf[picks], self.draws)

    def to_arviz(self, key: PRNGKeyArray | None = None, count: int = 1000) -> Any:
        """Draws of equal weight as one chain, with the evidence in the posterior's attributes."""
        picks = np.asarray(self._picks(jax.random.key(0) if key is None else key, count))[None]
        names = "log_evidence", "log_evidence_error", "effective_size"
        return export.to_arviz(
            jax.tree.map(lambda leaf: leaf[picks], self.draws),
            {"sample_stats": {"total_log_likelihood": np.asarray(self.log_likelihoods)[picks]}},
            {name: float(getattr(self, name)) for name in names} | {"status": self.message},
        )

    def _picks(self, key: PRNGKeyArray, count: int) -> Array:
        require_count("count", count, most=10**8)
        if self.weights.ndim > 1:
            raise InputError("These are several runs. Map this call over them, or index one.")
        offset, order = jax.random.split(key)
        picks = resampled(jnp.asarray(self.weights), count, jax.random.uniform(offset))
        return jax.random.permutation(order, picks)

    def __repr__(self) -> str:
        if isinstance(self.status, jax.core.Tracer) or np.ndim(self.status):
            return f"Result(log_evidence={self.log_evidence}, status={self.status})"
        return (
            f"Result(log evidence {self.log_evidence:.3f} ± {self.log_evidence_error:.3f},"
            f" {self.effective_size:,.0f} effective draws, {self.calls:,.0f} calls,"
            f" {Status(int(self.status)).name})"
        )


@compiling.filter_jit
def start(key: PRNGKeyArray, problem: Problem, live: int, draws: int) -> State:
    return compression.start(key, problem.log_likelihood, len(problem.periodic), live, draws // 2)


@compiling.filter_jit
def advance(state: State, problem: Problem, until: Any, settings: Settings) -> State:
    most_steps = settings.max_steps or 20 + 8 * len(problem.periodic)
    limits = until, settings.remaining, settings.memory, most_steps
    return compression.advance(state, problem.log_likelihood, problem.periodic, *limits)


@compiling.filter_jit
def conclude(state: State, problem: Problem, settings: Settings) -> Result:
    live, kept, dtype = len(state.labels), len(state.tally.draws.cube), state.labels.dtype
    tally, error = compression.finish(
        state, jax.random.uniform(stream(state.key, 1), (kept + 1,), dtype)
    )
    nested, count = tally.log_evidence, settings.draws
    calls = settings.scouting
    calls = (
        scouts.usual_calls(problem.log_likelihood, state.live.cube[0]) if calls is None else calls
    )
    scouted = scouts.scout(state.key, problem.log_likelihood, tally.draws, nested, calls)
    found = bridge(
        state.key,
        problem.log_likelihood,
        problem.periodic,
        tally.draws,
        scouted,
        nested,
        count,
        settings.error,
    )

    # The bridge can miss mass, but cannot invent any.
    shortfall = nested - found.log_evidence
    sharper = found.error < jnp.clip(error, 4 * settings.error, WIDEST_BRIDGE)
    # Among unlike modes, nested sampling errs by more than it can tell.
    slack = jnp.where(found.error < 2 * settings.error, MODES_SLACK, 0)
    trusted = sharper & (shortfall < DISAGREEMENT * jnp.hypot(error, found.error) + slack)
    weights = jnp.where(trusted, found.weights, (jnp.arange(count + kept) >= count) / kept)
    troubles = {
        Status.NO_LIKELIHOOD: jnp.isneginf(nested),
        Status.UNFINISHED: ~compression.is_done(state, settings.remaining),
        Status.AT_EDGE: at_edge(found.points.cube, weights),
        Status.UNMIXED: (state.unmixed > UNMIXED_SHARE * state.passes)
        & ~(trusted & (found.error < 4 * settings.error)),
        Status.UNSHARPENED: ~trusted,
    }
    # Nested draws repeat, and each distinct one counts once.
    fresh_size = 1 / jnp.sum(weights**2)
    distinct = 1 + jnp.count_nonzero(jnp.diff(jnp.sort(tally.draws.cube[:, 0])))
    return Result(
        jnp.where(trusted, found.log_evidence, nested),
        jnp.where(trusted, found.error, jnp.where(sharper, jnp.hypot(error, shortfall / 2), error)),
        parameters_of(problem, found.points.cube),
        weights,
        found.points.log_likelihoods,
        found.points.cube,
        jnp.where(trusted, fresh_size, distinct / 2),
        live + live // 2 * state.steps.astype(dtype) + count * found.rounds + scouted.calls,
        jnp.select(list(troubles.values()), [int(code) for code in troubles], 0),
        state.invalid + found.invalid,
        nested,
        error,
        state,
    )


def solve(key: PRNGKeyArray, problem: Problem, settings: Settings) -> Result:
    """A whole run, for use inside compiled code."""
    state = start(key, problem, settings.live, settings.draws)
    return conclude(
        advance(state, problem, jnp.int32(settings.max_passes), settings), problem, settings
    )
