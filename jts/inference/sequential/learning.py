"""The steps of the sequential learner. `jts.sequential` checks their input and sets precision."""

from collections.abc import Callable
from typing import Any, NamedTuple

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jax.nn import logsumexp, softmax
from jaxtyping import Array, Bool, Float, Int, PRNGKeyArray

from jts.inference.nested.problems import Problem, parameters_of
from jts.inference.sequential.renewal import Method, Nested
from jts.kernels import compiling
from jts.kernels.nested.cube import at_edge, inside
from jts.kernels.resampling import resampled

# Observations are scored in chunks of this many, so that a short history costs little.
CHUNK = 32
# A surprise is let in over at most this many stages, each the largest of these shares of the rest.
MOST_STAGES = 40
SHARES = 0.7 ** np.arange(48)
# With particles worth less than this share, they cannot tell an observation's density.
SURPRISE = 0.02
# Draws from which a median is found, where a distribution has no quantiles.
MEDIAN_DRAWS = 31


class Model(eqx.Module):
    """What stays the same over a stream."""

    likelihood: Callable[[Any, Any], Any]
    prior: Problem  # its "likelihood" is the prior's density over the cube's
    method: Method
    forgetting: float
    threshold: float

    def log_density(self, point: Array, y: Any, x: Any) -> Array:
        """Of one observation. A missing one tells nothing, and NaN counts as impossible."""
        law = self.likelihood(self.prior.parameters(point), x)
        value = jnp.sum(law.log_prob(y)).astype(point.dtype)
        return jnp.where(value < jnp.inf, value, -jnp.inf)


class History(NamedTuple):
    """A ring of the latest observations. Free places hold a copy of the first."""

    y: Any
    x: Any
    weights: Float[Array, " places"]  # zero for free places


class State(NamedTuple):
    """What a stream has learned: weighted particles of the joint posterior."""

    key: Array
    cube: Float[Array, "particles d"]
    parameters: Any
    log_likelihoods: Float[Array, " particles"]  # of the history, with the prior's density
    log_anchors: Float[Array, " particles"]  # the same for the posterior that they were drawn from
    history: History
    window: Int[Array, ""]
    seen: Int[Array, ""]  # observations so far
    log_evidence: Float[Array, ""]
    updates: Int[Array, ""]  # full ones
    failures: Int[Array, ""]  # full updates that failed, and observations that nothing explained

    @property
    def weights(self) -> Float[Array, " particles"]:
        xp = self.log_anchors.__array_namespace__()
        logs = self.log_likelihoods - self.log_anchors
        weights = xp.exp(logs - logs.max(axis=-1, keepdims=True))
        return weights / weights.sum(axis=-1, keepdims=True)

    @property
    def effective_size(self) -> Float[Array, ""]:
        return 1 / (self.weights**2).sum(axis=-1)


class Prediction(NamedTuple):
    point: Array  # the paper's: the mean over the posterior of the observation's median
    draws: Float[Array, "particles ..."]  # of equal weight


class Step(NamedTuple):
    """What one observation showed. From a scan, each field has a leading axis of time."""

    log_predictive: Float[Array, ""]
    log_evidence: Float[Array, ""]
    effective_size: Float[Array, ""]  # once it was weighed, before any full update
    updated: Bool[Array, ""]  # in full
    failed: Bool[Array, ""]


@compiling.filter_jit
def start(model: Model, key: PRNGKeyArray, y: Any, x: Any, particles: int, window: int) -> State:
    own, later = jax.random.split(key)
    cube = inside(jax.random.uniform(own, (particles, len(model.prior.periodic))))
    places, zero = -(-window // CHUNK) * CHUNK, jnp.zeros((), jnp.int32)

    def ring(example: Any) -> Array:
        return jnp.zeros((places, *jnp.shape(example)), jnp.result_type(example))

    if reweighted := getattr(model.prior, "reweighted", False):
        cube = (
            Nested()
            .renew(own, model.prior.log_likelihood, model.prior.periodic, cube, cube[:, 0])
            .cube
        )
    logs = jax.vmap(model.prior.log_likelihood)(cube).astype(cube.dtype)
    history = History(ring(y), jax.tree.map(ring, x), jnp.zeros(places, cube.dtype))
    parameters = parameters_of(model.prior, cube)
    counts = zero + window, zero, jnp.zeros((), cube.dtype), zero, zero
    return State(
        jax.random.key_data(later), cube, parameters, logs, logs * reweighted, history, *counts
    )


@compiling.filter_jit
def predict(model: Model, state: State, x: Any) -> Prediction:
    key, weights = _key(state, 0), state.weights

    def draw(key: Array, parameters: Any) -> Array:
        return model.likelihood(parameters, x).sample(key)

    def median(key: Array, parameters: Any) -> Array:
        law = model.likelihood(parameters, x)
        try:
            return law.icdf(0.5)
        except NotImplementedError, AttributeError, ImportError:
            return jnp.median(law.sample(key, (MEDIAN_DRAWS,)), axis=0)

    keys = jax.random.split(key, len(weights))
    picks = resampled(weights, len(weights), 0.5)
    chosen = jax.tree.map(lambda leaf: leaf[picks], state.parameters)
    return Prediction(jax.vmap(median)(keys, chosen).mean(axis=0), jax.vmap(draw)(keys, chosen))


@compiling.filter_jit
def update(model: Model, state: State, y: Any, x: Any) -> tuple[State, Step]:
    y = jnp.asarray(y, state.history.y.dtype)
    known = ~jnp.any(jnp.array([jnp.isnan(leaf).any() for leaf in jax.tree.leaves((y, x))]))
    aged = _remembering(model, state, y, x, known)
    intake = _Intake.of(model, aged, known)
    size = jnp.nan_to_num(intake.admitting(intake.left).state.effective_size)
    # Unlearning may widen the posterior past the particles, which their weights cannot show.
    overdue = (
        known & (aged.seen > state.window) & (aged.seen % jnp.maximum(state.window // 2, 1) == 0)
    )
    due = (size < model.threshold * len(state.cube)) | overdue if model.method.exact else known
    # A loop and not a branch, so that under `vmap` no stream renews unless one of them must.
    intake = jax.lax.while_loop(
        lambda each: each.due, lambda each: _stage(model, each), intake._replace(due=due)
    )
    intake = intake.admitting(intake.left)
    learned = intake.state._replace(parameters=parameters_of(model.prior, intake.state.cube))

    # An observation that cannot be explained is left out.
    explained = jnp.isfinite(learned.weights).all()
    result = jax.tree.map(lambda new, old: jnp.where(explained, new, old), learned, state)
    whole = (model.forgetting == 1) & (result.seen <= state.window) & explained
    log_predictive = jnp.where(explained, intake.log_predictive, -jnp.inf)
    running = state.log_evidence + jnp.where(explained, log_predictive, 0)
    failed = ~(intake.sound & explained) | at_edge(result.cube, result.weights)
    result = result._replace(
        key=jax.random.key_data(_key(state, 1)),
        log_evidence=jnp.where(whole & ~jnp.isnan(intake.evidence), intake.evidence, running),
        updates=state.updates + due,
        failures=state.failures + failed,
    )
    return result, Step(log_predictive, result.log_evidence, size, due, failed)


def _remembering(model: Model, state: State, y: Any, x: Any, known: Array) -> State:
    """The state once the past has faded and made room. The new observation has no weight yet."""
    history, place = state.history, state.seen % state.window
    leaving = history.weights[place] * known
    oldest = jax.tree.map(lambda ring: ring[place], history[:2])

    def faded(point: Array, total: Array) -> Array:
        prior = model.prior.log_likelihood(point)
        rest = (
            total - prior - jnp.where(leaving > 0, leaving * model.log_density(point, *oldest), 0)
        )
        return jnp.where(jnp.isneginf(total), total, prior + model.forgetting * rest)

    def placed(ring: Array, value: Any) -> Array:
        written = known & ((jnp.arange(len(ring)) == place) | (state.seen == 0))
        return jnp.where(
            jax.lax.expand_dims(written, range(1, ring.ndim)),
            jnp.asarray(value)[None].astype(ring.dtype),
            ring,
        )

    weights = model.forgetting * history.weights.at[place].add(-leaving)
    return state._replace(
        log_likelihoods=jax.vmap(faded)(state.cube, state.log_likelihoods),
        history=History(placed(history.y, y), jax.tree.map(placed, history.x, x), weights),
        seen=state.seen + known,
    )


class _Intake(NamedTuple):
    """The newest observation on its way in. Its likelihood's power rises from 0 to 1."""

    state: State
    known: Bool[Array, ""]
    newest: Float[Array, " particles"]  # its log densities; zeros if it is missing
    left: Float[Array, ""]  # of that power
    log_predictive: Float[Array, ""]
    evidence: Float[Array, ""]  # in logs, as a full update gave it; else NaN
    stages: Int[Array, ""]
    due: Bool[Array, ""]
    sound: Bool[Array, ""]

    @staticmethod
    def of(model: Model, state: State, known: Array) -> "_Intake":
        zero, no = jnp.zeros_like(state.log_evidence), jnp.array(False)
        newest = _newest(model, state, known)
        return _Intake(state, known, newest, zero + 1, zero, zero + jnp.nan, jnp.int32(0), no, ~no)

    def admitting(self, share: Array) -> "_Intake":
        state, gains = self.state, jnp.where(share > 0, share * self.newest, 0)
        place = (state.seen - 1) % state.window
        history = state.history._replace(
            weights=state.history.weights.at[place].add(share * self.known)
        )
        return self._replace(
            state=state._replace(log_likelihoods=state.log_likelihoods + gains, history=history),
            left=self.left - share,
            log_predictive=self.log_predictive
            + jnp.where(share > 0, logsumexp(gains, b=state.weights), 0),
        )


def _stage(model: Model, intake: _Intake) -> _Intake:
    """Admit as much of the newest observation as the method can bear, and make a full update."""
    method, share = model.method, intake.left
    if method.gradual:
        shares = share * jnp.asarray(SHARES, share.dtype)
        logs = jnp.log(intake.state.weights)[None] + shares[:, None] * intake.newest[None]
        sizes = 1 / jnp.sum(softmax(logs, axis=1) ** 2, axis=1)
        bearable = (sizes >= model.threshold * len(intake.newest) / 2) & (
            intake.stages < MOST_STAGES
        )
        share = shares[jnp.argmax(bearable)]
    elif method.exact:
        # The density of a surprise is the ratio of the evidence with it to that without.
        told = intake.admitting(share).state.effective_size >= SURPRISE * len(intake.newest)
        share *= told | (intake.stages > 0)
    intake = intake.admitting(share)
    state = intake.state

    def target(point: Array) -> Array:
        return model.prior.log_likelihood(point) + _log_likelihood(model, state, point)

    key = _key(state, 2 + intake.stages)
    found = method.renew(key, target, model.prior.periodic, state.cube, state.weights)
    logs = jax.vmap(target if method.exact else model.prior.log_likelihood)(found.cube)
    # Only a method that starts afresh can recover from weights that are all zero.
    recovered = jnp.isfinite(state.weights).all() | (method.exact and not method.gradual)
    logs = jnp.where(recovered, logs, jnp.nan).astype(share.dtype)
    state = state._replace(cube=found.cube, log_likelihoods=logs, log_anchors=logs)
    return intake._replace(
        state=state,
        newest=_newest(model, state, intake.known),
        log_predictive=jnp.where(
            jnp.isnan(intake.evidence), intake.log_predictive, found.log_evidence - intake.evidence
        ),
        evidence=found.log_evidence,
        stages=intake.stages + 1,
        due=intake.left > 0,
        sound=intake.sound & found.sound,
    )


def _newest(model: Model, state: State, known: Array) -> Array:
    latest = jax.tree.map(lambda ring: ring[(state.seen - 1) % state.window], state.history[:2])
    return jnp.where(known, jax.vmap(model.log_density, (0, None, None))(state.cube, *latest), 0)


def _log_likelihood(model: Model, state: State, point: Array) -> Array:
    """Of the weighted history. A scan and a branch, as gradients cannot pass an open loop."""

    def score(chunk: History) -> Array:
        terms = jax.vmap(model.log_density, (None, 0, 0))(point, chunk.y, chunk.x)
        return jnp.sum(jnp.where(chunk.weights > 0, terms, 0) * chunk.weights)

    # Otherwise a gradient would store its intermediates for every chunk, the empty ones too.
    @jax.checkpoint
    def add(total: Array, chunk: History) -> tuple[Array, None]:
        return total + jax.lax.cond(
            chunk.weights.any(), score, lambda _: jnp.zeros_like(total), chunk
        ), None

    chunks = jax.tree.map(lambda ring: ring.reshape(-1, CHUNK, *ring.shape[1:]), state.history)
    return jax.lax.scan(add, jnp.zeros((), point.dtype), chunks)[0]


def _key(state: State, purpose: Any) -> PRNGKeyArray:
    return jax.random.fold_in(jax.random.wrap_key_data(state.key), purpose)
