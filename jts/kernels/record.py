"""How a lane's forecasts from past origins fared, several steps ahead.

Each rung of a ladder takes a new origin every so many steps, and forecasts from it until the next.
Only the means at the origins are kept, so the record grows with each step like the filter's state.
"""

from typing import NamedTuple

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float, Int

from jts.kernels.compiling import blend, whole
from jts.kernels.system import Moments, System

# The model's own widths count as this many origins.
MODEL_ORIGINS = 4.0
# A rung's errors stand for those at this share of its longest lead.
TYPICAL_LEAD = 0.45
# Errors count by this power, so that a few wild ones do not choose the candidates.
LOSS_POWER = 0.6
# The record changes the log of a width by between these amounts.
NARROWEST, WIDEST = -1.5, 0.7
# The moves of the state keep at least this share of their part in an error's variance.
LEAST_MOVES = 0.03
# A lane's record overstates the errors of all lanes together, the more so the further ahead. So a
# width is multiplied by the lead to this power.
LEAD_POWER = -0.02
# Past the leads that the record has seen, a variance takes this power of the model's growth.
UNSEEN_GROWTH = 0.5
# Errors last longer than the model says, which totals would show. So within each step's variance,
# the moves of the state take up to this many times their share.
LASTING = 2.5


class Ladder(NamedTuple):
    leads: Int[Array, " rungs"]  # the steps between each rung's origins
    settling: Float[Array, ""]  # an origin this many steps into the series counts half
    resolution: Float[Array, ""]  # errors below this count by their square, as small counts need
    floor: Float[Array, ""]  # of the forecasts, as `Transform.changes` has it


class Record(NamedTuple):
    states: Float[Array, "rungs p lanes"]  # as forecast from the latest origin
    coefficients: Float[Array, "rungs q lanes"]
    weights: Float[Array, " rungs"]
    losses: Float[Array, "rungs lanes"]  # absolute errors in the data
    spreads: Float[Array, "rungs lanes"]  # roots of absolute errors in the signal
    near: Float[Array, "rungs lanes"]  # those of the same values one step ahead

    @staticmethod
    def blank(moments: Moments, rungs: int) -> "Record":
        states, coefficients = (
            jnp.broadcast_to(mean, (rungs, *mean.shape)) for mean in moments[:2]
        )
        sums = jnp.zeros((rungs, moments.states.shape[-1]), moments.states.dtype)
        return Record(states, coefficients, sums[:, 0], sums, sums, sums)

    def renewed(self, ladder: Ladder, age: Array, moments: Moments) -> "Record":
        """With the filter's means in the rungs whose origin is this step."""
        now = (age % ladder.leads == 0)[:, None, None]
        return self._replace(
            states=blend(now, moments.states, self.states),
            coefficients=blend(now, moments.coefficients, self.coefficients),
        )

    def added(
        self,
        ladder: Ladder,
        age: Array,
        seen: Array,
        fading: Array,
        misses: Array,
        near: Array,
        far: Array,
    ) -> "Record":
        """With one step's errors: `misses` in the data; `near` and `far` in the signal."""
        origins = (age - age % ladder.leads).astype(far.dtype)
        weights = seen * origins**2 / (origins**2 + ladder.settling**2)
        losses = (misses**2 + ladder.resolution**2) ** (
            LOSS_POWER / 2
        ) - ladder.resolution**LOSS_POWER
        return self._replace(
            weights=self.weights * fading + weights,
            losses=self.losses * fading + weights[:, None] * jnp.maximum(losses, 0),
            spreads=self.spreads * fading + weights[:, None] * jnp.sqrt(abs(far)),
            near=self.near * fading + weights[:, None] * jnp.sqrt(abs(near)),
        )


def widths(
    record: Record,
    ladder: Ladder,
    system: System,
    moments: Moments,
    variance: Float[Array, " lanes"],
    horizon: int,
) -> tuple[Float[Array, "horizon lanes"], Float[Array, "horizon lanes"]]:
    """Factors on the moves of the state, and on the rest of each error, that fit the record.

    `variance` is that of the next error, at which both are 1.
    """
    move, loading, leads = system.transition, system.loading, ladder.leads
    # A wave's square is a half on average.
    drift, dtype = jnp.trace(system.drift) / 2, variance.dtype

    def step(lead: Array, carry: tuple) -> tuple:
        covariance, sums, table = carry
        more = (covariance - moments.state_covariance) * loading[:, None] * loading[None]
        added = jnp.maximum(more.sum(axis=(0, 1)) + lead.astype(dtype) * drift, 0) / variance
        sums += (lead < leads)[:, None] * jnp.sqrt(jnp.sqrt(1 + added))[None]
        table = jax.lax.dynamic_update_index_in_dim(table, added, lead, 0)
        return move(move(covariance), 1) + system.disturbance, sums, table

    blank = jnp.zeros((horizon + 1, len(variance)), dtype)
    start = moments.state_covariance, jnp.zeros_like(record.spreads), blank
    _, sums, added = whole(
        lambda: jax.lax.fori_loop(0, jnp.maximum(leads.max(), horizon), step, start)
    )
    origins = (record.weights / leads)[:, None]
    excess = 2 * jnp.log((record.spreads + 1e-15) / (record.near + 1e-15) * leads[:, None] / sums)
    # Each rung takes the one below as its prior.
    logs = [jnp.zeros_like(variance)]
    for own, count in zip(excess, origins, strict=True):
        logs.append((own * count + logs[-1] * MODEL_ORIGINS) / (count + MODEL_ORIGINS))
    knots = jnp.log(jnp.append(1, 0.6 + TYPICAL_LEAD * leads))
    ahead = jnp.log(jnp.arange(1, horizon + 1))
    between = jax.vmap(jnp.interp, (None, None, 1), 1)(ahead, knots, jnp.stack(logs))
    unseen = ((1 + added) / (1 + added[jnp.minimum(leads[-1] // 2, horizon)])).clip(1)[:horizon]
    between = between.clip(NARROWEST, WIDEST) + LEAD_POWER * ahead[:, None]
    factor = jnp.exp(2 * between).astype(dtype) * unseen ** (UNSEEN_GROWTH - 1)
    added = added[:horizon]
    total = factor * (1 + added)
    moves = ((total - 1) / (added + 1e-6)).clip(LEAST_MOVES * factor, factor)
    least = 0.5 * jnp.minimum(factor, 1)
    moves = jnp.maximum(jnp.minimum(LASTING * moves, (total - least) / (added + 1e-6)), moves)
    return jnp.sqrt(moves), jnp.sqrt(jnp.maximum(total - moves * added, least))
