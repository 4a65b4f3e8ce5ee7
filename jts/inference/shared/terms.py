"""One term of a shared model, for all its groups, given Gaussian evidence on their signals."""

import abc
import dataclasses
from typing import Any, NamedTuple

import jax
import numpy as np
from jaxtyping import Array, Float, Int, PRNGKeyArray

from jts.blocks.base import Block, everything
from jts.blocks.component import Component
from jts.blocks.nonlinear import HeavyNoise
from jts.inference.density import Data, Density
from jts.inference.shared import beliefs
from jts.inference.shared.beliefs import Belief
from jts.kernels import compiling


class Evidence(NamedTuple):
    """A log likelihood of pull·f − precision·f²/2 for each group's signal f at each step."""

    precision: Float[np.ndarray, "groups steps"]
    pull: Float[np.ndarray, "groups steps"]


@dataclasses.dataclass(frozen=True, eq=False)
class Term(abc.ABC):
    number: int  # among the model's terms
    members: Int[np.ndarray, " n"]  # the group of each series
    beliefs: tuple[Belief, ...]
    mean: Float[np.ndarray, "groups #steps"]
    variance: Float[np.ndarray, "groups #steps"]

    @abc.abstractmethod
    def updated(self, evidence: Evidence, density: Density, data: Data) -> "Term": ...

    @abc.abstractmethod
    def future(
        self, key: PRNGKeyArray, groups: np.ndarray, density: Density, data: Data, count: int
    ) -> Float[np.ndarray, "groups #horizon count"]:
        """`data.clock` runs on over the horizon."""

    @property
    def ahead(self) -> Float[np.ndarray, "groups #steps"]:
        """The signal at each step, from the evidence before it as far as that matters."""
        return self.mean

    def scores(self, density: Density) -> np.ndarray:
        return beliefs.scores(self.beliefs, self.members.max() + 1, len(density.names))


def drawn(belief: Belief, owner: int, seed: list[int], count: int) -> np.ndarray:
    """Scores of one owner, the same whoever asks."""
    normals = np.random.default_rng([*seed, belief.place, owner, 1]).normal(size=count)
    return belief.mean[owner] + belief.sd[owner] * normals


def gain(slope: Any, curvature: Any, widening: Any, shift: Any = 0.0) -> Any:
    """The change in a Gaussian log likelihood as one coefficient's prior widens and shifts."""
    damping = (1 + widening * curvature).clip(1e-12)
    quadratic = widening * slope**2 + 2 * slope * shift - curvature * shift**2
    return (quadratic / damping - damping.__array_namespace__().log(damping)) / 2


def heavy_in(term: Block) -> list[HeavyNoise]:
    return [block for block in everything(term) if isinstance(block, HeavyNoise)]


def bound(scores: Array, data: Data, density: Density, number: int) -> Block:
    model = density.bound(scores, data.step, data).model
    return dataclasses.replace(density.terms_of(model)[number], by=None)


def lowered(scores: np.ndarray, data: Data, density: Density, number: int) -> Component:
    return jax.device_get(_lower(scores, data.sizes._replace(clock=None), density, number))


def regressors(data: Data, density: Density, number: int) -> Float[np.ndarray, "n steps r"]:
    """The columns of one term, which may have none."""
    own = getattr(density.terms[number], "columns", ())
    return np.asarray(data.columns)[..., list(map(density.space.columns.index, own))]


@compiling.filter_jit
def _lower(scores: Any, data: Data, density: Density, number: int) -> Component:
    return jax.vmap(lambda own: bound(own, data, density, number).lower())(scores)
