"""What a value that stands out may be: noise, a spike, or the first sign of a lasting change.

A change may be of the level, or of one slot of a table. Each has one `Pending` hypothesis, which
the next value at its place confirms or denies. The filter's state follows the more probable side,
and forecasts draw from both. This is a second-order generalised pseudo-Bayes filter (Bar-Shalom,
Li and Kirubarajan, 2001, section 11.6) that prunes hypotheses in the place of merging them.
"""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float

from jts.kernels.families import Local, Signal

# The scales of a lasting change and of a spike, in sds of the usual error.
CHANGE_SIZE, SPIKE_SIZE = 5.0, 6.0
# A change shows again to within this share of its size.
LOOSENESS = 0.15
# To the overall scale, a surprise counts as an error of this many times the usual square.
SURPRISE_SQUARE = 2.0
# The prior rate of spikes counts as this many values, and their prior size as this many spikes.
PRIOR_VALUES, PRIOR_SPIKES = 50.0, 0.5
# A censored value shows only how large a change is at least, so it is taken to be this much more.
OVERSHOOT = 1.5
# A lasting change is large: its density falls away below this many sds, where drift explains it.
LEAST_CHANGE = 4.0
# A surprise still moves the state a little, as by Huber's weights with this bend, which fall to a
# half more at so many sds. Otherwise a state that has been left behind would never catch up.
HUBER_BEND, HUBER_FADING = 2.0, 10.0
# A shift makes two surprises in a row. After so many on one side the filter has lost the series, as
# at a turn of its trend. The next counts in full, and for the scale as up to so many usual squares.
LONGEST_RUN, LOST_SQUARE = 2.0, 30.0


class Pending(NamedTuple):
    """With this probability, the signal at some place is `size` more than the state says."""

    chance: Float[Array, "*places lanes"]
    size: Float[Array, "*places lanes"]


class Spikes(NamedTuple):
    """Sums over the past spikes, each weighted by the probability that it was one."""

    number: Float[Array, " lanes"]
    total: Float[Array, " lanes"]  # of their sizes
    squares: Float[Array, " lanes"]
    last: Float[Array, " lanes"]  # the probability for the last value, which is not yet counted
    run: Float[Array, " lanes"]  # of surprises on one side in a row, negative if below

    def faded(self, factor: Array) -> "Spikes":
        sums = (self.number * factor, self.total * factor, self.squares * factor)
        return Spikes(*sums, self.last, self.run)

    def after(self, verdict: "Verdict", error: Array) -> "Spikes":
        side = jnp.sign(error)
        run = side * (jnp.maximum(self.run * side, 0) + 1) * (1 - verdict.ordinary)
        return self._replace(last=verdict.spike, run=run)

    def added(self, weight: Array, size: Array) -> "Spikes":
        total, squares = self.total + weight * size, self.squares + weight * size**2
        return Spikes(self.number + weight, total, squares, self.last, self.run)


class Verdict(NamedTuple):
    """The posterior probabilities of what one value was."""

    log_likelihood: Float[Array, " lanes"]
    ordinary: Float[Array, " lanes"]
    spike: Float[Array, " lanes"]
    confirmed: list[Float[Array, " lanes"]]  # each pending change
    new: Float[Array, " lanes"]  # a new change at a place, over the prior rate of those


def judged(
    local: Local,
    scale: Array,
    censored: Any,
    pending: list[Pending],
    change_rate: Array,
    spike_rate: Array,
    spikes: Spikes,
    values: Array,
) -> Verdict:
    """`values` is how many the sums of the `spikes` run over."""
    error, variance = local.error, local.variance * scale
    number, total, squares, *_ = spikes
    rate = (number + PRIOR_VALUES * spike_rate) / (values + PRIOR_VALUES) * (spike_rate > 0)
    rate = jnp.minimum(rate, 0.4)
    centre = total / (number + PRIOR_SPIKES)
    spread = jnp.maximum(squares - centre * total, 0) + PRIOR_SPIKES * SPIKE_SIZE**2 * variance
    spike = rate * _t2(error - centre, spread / (number + PRIOR_SPIKES), censored)

    def large(size: Array) -> Array:
        return size**4 / (size**4 + LEAST_CHANGE**4 * variance**2 + 1e-30)

    change = _t4(error, CHANGE_SIZE**2 * variance, censored) * large(error)
    ordinary = (1 - rate - change_rate) * jnp.exp(local.log_likelihood)
    confirmed = [
        chance
        * _t2(error - size, 2 * variance + (LOOSENESS * size) ** 2, censored)
        * (0.3 + 0.7 * large(size))
        for chance, size in pending
    ]
    none = jnp.maximum(1 - sum(each.chance for each in pending), 1e-3)
    whole = none * (ordinary + spike + change_rate * change) + sum(confirmed) + 1e-35
    rest = none / whole
    return Verdict(
        jnp.log(whole), ordinary * rest, spike * rest, [c / whole for c in confirmed], change * rest
    )


def taken_in(local: Local, signal: Signal, scale: Array, verdict: Verdict, run: Array) -> Local:
    """What the filter learns from a value, as far as it was ordinary."""
    ordinary, sds = (
        verdict.ordinary,
        abs(local.error) * jax.lax.rsqrt(local.variance * scale) + 1e-6,
    )
    rest = (1 - ordinary) * jnp.minimum(HUBER_BEND / sds, 1) / (1 + sds / HUBER_FADING)
    lost = (run * jnp.sign(local.error) - LONGEST_RUN + 1).clip(0, 1)
    rest += lost * (1 - ordinary - rest)
    squares = SURPRISE_SQUARE + lost * jnp.minimum(sds**2, LOST_SQUARE)
    surprising = squares * signal.scale * local.weight
    # A small count's error may vary less than its signal, and must not tell more than all of it.
    gain = rest / jnp.maximum(local.variance, signal.variance)
    return local._replace(
        log_likelihood=verdict.log_likelihood,
        score=ordinary * local.score + gain * local.error,
        information=ordinary * local.information + gain,
        square=ordinary * local.square + (1 - ordinary) * surprising,
    )


def settled(
    confirmed: Array, new: Array, size: Array, variance: Array
) -> tuple[Pending, Array, Array]:
    """Take a change into the state once it is more probably `confirmed` than not.

    A `new` one waits, since the next value may show it to be of another kind. Returns what is still
    pending, and what the mean and the variance at its place gain.
    """
    chance, taken = confirmed + new, confirmed > 0.5
    pending = Pending(jnp.where(taken, 1 - chance, chance), jnp.where(taken, -size, size))
    return pending, jnp.where(taken, size, 0), jnp.where(taken, variance, 0)


def recurring(spikes: Spikes, values: Array) -> tuple[Array, Array, Array]:
    """The rate, mean and sd of future spikes. One alone is taken for an error in the data."""
    number, total, squares, *_ = spikes
    mean = total / (number + 1e-6)
    sd = jnp.sqrt(jnp.maximum(squares / (number + 1e-6) - mean**2, 0))
    return jnp.maximum(number - 1, 0) * number / ((number + 1) * (values + 1)), mean, sd


def _t2(error: Array, variance: Array, censored: Any) -> Array:
    """Student's density with 2 degrees of freedom; or where censored, its distribution function."""
    inverse = jax.lax.rsqrt(2 * variance + error**2)
    density = variance * inverse**3
    if censored is False:
        return density
    tail = variance * inverse**2 / (1 + abs(error) * inverse)
    return jnp.where(censored, jnp.where(error * censored > 0, tail, 1 - tail), density)


def _t4(error: Array, variance: Array, censored: Any) -> Array:
    inverse = jax.lax.rsqrt(4 * variance + error**2)
    near = 4 * variance * inverse**2
    density = 0.75 * near**2 * inverse
    if censored is False:
        return density
    far = abs(error) * inverse
    tail = (near / (1 + far)) ** 2 * (2 + far) / 4
    return jnp.where(censored, jnp.where(error * censored > 0, tail, 1 - tail), density)
