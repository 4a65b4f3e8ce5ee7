"""The full updates of the sequential learner: ways to renew its particles."""

import abc
from collections.abc import Callable
from typing import ClassVar, NamedTuple

import equinox as eqx
import jax
import jax.numpy as jnp
from jaxtyping import Array, Bool, Float, PRNGKeyArray

from jts.errors import require_count
from jts.inference.nested import evidence
from jts.inference.nested.evidence import Settings, Status
from jts.inference.nested.problems import Transformed
from jts.kernels import linalg
from jts.kernels.nested.cube import Chart
from jts.kernels.resampling import resampled
lazy from jts.inference.samplers import chains

# Chains that accept less than this, or diverge more, have failed.
LEAST_ACCEPTANCE, MOST_DIVERGENT = 0.02, 0.25


class Renewed(NamedTuple):
    cube: Float[Array, "particles d"]  # of equal weight
    log_evidence: Float[Array, ""]  # NaN if the method does not tell it
    sound: Bool[Array, ""]


class Method(eqx.Module):
    # It starts from the particles, so a surprise must reach them a little at a time.
    gradual: ClassVar[bool] = True
    # It targets the posterior of all that was observed.
    exact: ClassVar[bool] = True

    @abc.abstractmethod
    def renew(
        self,
        key: PRNGKeyArray,
        target: Callable[[Array], Array],
        periodic: tuple[bool, ...],
        cube: Float[Array, "particles d"],
        weights: Float[Array, " particles"],
    ) -> Renewed: ...


class Nested(Method):
    """Nested sampling from the prior. It finds modes anew, and gives the evidence."""

    settings: Settings = eqx.field(static=True, default=Settings(live=256, draws=4096, error=0.03))
    gradual: ClassVar[bool] = False

    def renew(
        self, key: Array, target: Callable, periodic: tuple, cube: Array, weights: Array
    ) -> Renewed:
        problem = Transformed(likelihood=target, transform=lambda u: u, args=(), periodic=periodic)
        found = evidence.solve(key, problem, self.settings)
        sound = (found.status == Status.OK) | (found.status == Status.UNSHARPENED)
        return Renewed(
            found.cube[resampled(found.weights, len(cube), 0.5)], found.log_evidence, sound
        )


class _Markov(Method):
    """Chains that start at resampled particles, in axes that the particles whiten."""

    name: eqx.AbstractClassVar[str]
    chains: eqx.AbstractVar[int]
    warmup: eqx.AbstractVar[int]
    thinning: eqx.AbstractVar[int]

    def __check_init__(self) -> None:
        for name in ("chains", "warmup", "thinning"):
            require_count(name, getattr(self, name), most=10**6)

    def renew(
        self, key: Array, target: Callable, periodic: tuple, cube: Array, weights: Array
    ) -> Renewed:
        shuffle, run = jax.random.split(key)
        particles = cube[jax.random.permutation(shuffle, resampled(weights, len(cube), 0.5))]
        chart = Chart.around(particles, periodic)
        scores = chart.scores(particles)
        centre = scores.mean(axis=0)
        deviations = scores - centre[None]
        root, whitening = linalg.factors(deviations.T @ deviations / len(cube))

        def potential(white: Array) -> Array:
            score = centre + root @ white
            return -target(chart.cube(score)) - chart.log_prior(score)

        starts = deviations[jnp.arange(self.chains) % len(cube)] @ whitening.T
        lengths = self.warmup, -(-len(cube) // self.chains), self.thinning
        found = chains.sample(run, chains.kernel(self.name, potential), starts, *lengths)
        white = found.draws.swapaxes(0, 1).reshape(-1, len(centre))[-len(cube) :]
        sound = (jnp.nan_to_num(found.acceptance).mean() > LEAST_ACCEPTANCE) & (
            found.divergent.mean() < MOST_DIVERGENT
        )
        return Renewed(
            chart.cube(centre[None] + white @ root.T), jnp.full((), jnp.nan, cube.dtype), sound
        )


class MH(_Markov):
    """Random-walk Metropolis-Hastings. It needs no gradient."""

    name: ClassVar[str] = "mh"
    chains: int = 256
    warmup: int = 40
    thinning: int = 10


class HMC(_Markov):
    """Hamiltonian Monte Carlo, with 8 leapfrog steps."""

    name: ClassVar[str] = "hmc"
    chains: int = 128
    warmup: int = 50
    thinning: int = 2


class NUTS(_Markov):
    """The No-U-Turn sampler."""

    name: ClassVar[str] = "nuts"
    chains: int = 32
    warmup: int = 50
    thinning: int = 2


class Marginals(Method):
    """The paper's scheme: after each observation, one density estimate for each parameter.

    It discards their correlations, and is here for comparison.
    """

    gradual: ClassVar[bool] = False
    exact: ClassVar[bool] = False

    def renew(
        self, key: Array, target: Callable, periodic: tuple, cube: Array, weights: Array
    ) -> Renewed:
        shuffle, jitter = jax.random.split(key)
        particles = cube[resampled(weights, len(cube), 0.5)]
        chart = Chart.around(particles, periodic)._replace(flat=True)
        scores = jax.random.permutation(shuffle, chart.scores(particles), independent=True)
        # Scott's bandwidth, from the spread before the weights, which may have left one particle.
        bandwidths = len(cube) ** -0.2 * chart.scores(cube).std(axis=0, keepdims=True)
        scores += bandwidths * jax.random.normal(jitter, scores.shape, scores.dtype)
        reflected = 1 - abs(1 - abs(scores))
        return Renewed(chart.cube(reflected), jnp.full((), jnp.nan, cube.dtype), jnp.array(True))
