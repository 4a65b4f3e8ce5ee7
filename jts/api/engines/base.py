"""What every engine can do."""

import abc
import dataclasses
import functools
import itertools
from collections.abc import Iterator
from typing import Any, NamedTuple

import jax
import numpy as np
import pandas as pd
from jaxtyping import Array, Float, Int, PRNGKeyArray

from jts.api.description import sharers
from jts.api.inputs import Lookup
from jts.blocks.base import Block
from jts.blocks.effects import Coefficients, with_coefficients
from jts.blocks.linear import Maybe, Noise, Zero
from jts.blocks.nonlinear import HeavyNoise
from jts.data.calendar import Calendar
from jts.errors import InputError
from jts.inference.density import DRAWS_AT_ONCE, Data, Density, over_draws
from jts.inference.scaling import Scaling
from jts.kernels import compiling
from jts.kernels.batching import stack, take
from jts.kernels.precision import eagerly, seed_of
from jts.reporting import unused

Batch = tuple[np.ndarray, Float[np.ndarray, "rows horizon draws"]]
# Steps × states × draws that are realised at one time.
REALISED = 2**20
# The columns of `Engine.report`, with what they hold where an engine says nothing.
REPORT = {
    "method": "",
    "log_evidence": np.nan,
    "log_evidence_error": np.nan,
    "effective_size": np.nan,
    "r_hat": np.nan,
    "divergences": np.nan,
    "failed": False,
    "sound": True,
}


@dataclasses.dataclass(frozen=True)
class Sentence:
    """A model, and the arguments of `Coefficients.of` for each of the regressors' terms."""

    model: Block
    terms: tuple[tuple[str, int, bool, bool], ...] = ()

    @functools.cached_property
    def density(self) -> Density:
        with eagerly():
            return Density.of(
                with_coefficients(self.model, [Coefficients.of(*t) for t in self.terms])
            )

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Sentence) and (repr(self.model), self.terms) == (
            repr(other.model),
            other.terms,
        )


class Request(NamedTuple):
    key: PRNGKeyArray
    calendar: Calendar
    horizon: int
    draws: int
    joint: bool = True  # if not, each step of each series may have its draws in any order
    lookup: Lookup | None = None

    @property
    def seed(self) -> list[int]:
        return seed_of(self.key)


class Drawn(NamedTuple):
    """One series' posterior, in the terms of its model's `Density`."""

    row: int
    first: int  # the position of its first value
    density: Density
    data: Data
    scaling: Scaling
    scores: Float[np.ndarray, "chains draws dimensions"]
    sigmas: Float[np.ndarray, "chains draws"]  # the overall scale, in the units of `data`
    divergent: np.ndarray

    def thinned(self, count: int) -> tuple[np.ndarray, np.ndarray]:
        """`count` scores and sigmas, spread evenly over the chains."""
        picks = np.arange(count) * self.sigmas.size // count
        return self.scores.reshape(self.sigmas.size, -1)[picks], self.sigmas.ravel()[picks]


class Components(NamedTuple):
    """Draws of one series' terms, in the data's units, and of its parameters that are paths."""

    row: int
    first: int
    parts: dict[str, Float[np.ndarray, "draws steps"]]
    moving: dict[str, Float[np.ndarray, "draws steps"]]


def named(terms: tuple[Block, ...], totals: Float[np.ndarray, "draws terms steps"]) -> dict:
    """What each term adds to the running `totals`, under its name. Noise adds nothing."""
    found: dict[str, np.ndarray] = {}
    for term, part in zip(terms, np.diff(totals, axis=1, prepend=0).swapaxes(0, 1), strict=True):
        term = term.block if isinstance(term, Maybe) else term
        if not isinstance(term, Zero | Noise | HeavyNoise) or term.by is not None:
            found[unused(term.label + sharers(term), found)] = part
    # What the others add is the level that the transform measures from.
    for name in list(found)[:1]:
        found[name] += totals[:, -1] - sum(found.values())
    return found


class Engine(abc.ABC):
    """The series that went through inference. Its arrays are in the order of `rows`."""

    @property
    @abc.abstractmethod
    def rows(self) -> Int[np.ndarray, " n"]:
        """Their positions in the TimeSeries."""

    @property
    @abc.abstractmethod
    def report(self) -> pd.DataFrame:
        """Some columns of `REPORT`, indexed by `rows`."""

    @property
    @abc.abstractmethod
    def loadings(self) -> Float[np.ndarray, "n window"]:
        """See `dependence`."""

    @abc.abstractmethod
    def describe(self) -> pd.DataFrame:
        """Each series' transform, components and note, in words, indexed by `rows`."""

    @abc.abstractmethod
    def predict(self, values: Float[np.ndarray, "series steps"]) -> None:
        """Write each entry's prediction one step ahead into its place in `values`."""

    @abc.abstractmethod
    def sample(self, request: Request, wanted: np.ndarray) -> Iterator[Batch]:
        """Batches of the series where the mask `wanted` is true, with their paths."""

    def engines(self) -> Iterator["Engine"]:
        """Itself, and those inside it."""
        yield self

    def surprise(self, values: np.ndarray, scores: Float[np.ndarray, "series steps"]) -> None:
        """Write how many sd each of `values` lies from its prediction into `scores`."""
        self.predict(expected := np.full_like(values, np.nan))
        errors = (values - expected)[self.rows]
        scores[self.rows] = errors / (
            np.sqrt(np.nanmean(errors**2, axis=1, keepdims=True)) + 1e-300
        )

    def set_aside(self, mask: np.ndarray) -> None:
        """Mark the values that it took for outliers."""
        for engine in list(self.engines())[1:]:
            engine.set_aside(mask)

    def coefficients(self) -> Iterator[tuple[int, Float[np.ndarray, "r draws"], float]]:
        """Each series' row, draws of its regressors' coefficients, and its mean level."""
        for engine in list(self.engines())[1:]:
            yield from engine.coefficients()

    def drawn(self, wanted: np.ndarray) -> Iterator[Drawn]:
        raise InputError(
            "An average of models, or the automatic model of small counts, has no posterior to"
            " show. Fit one model that you give."
        )

    @property
    def parameter_sets(self) -> int | None:
        """How many of a series' draws of its parameters stand for them all. None if no few do."""
        return None

    def components(self, wanted: np.ndarray, key: PRNGKeyArray, count: int) -> Iterator[Components]:
        everyone, sets = self.drawn(wanted), min(self.parameter_sets or count, count)
        for first in everyone:
            room = REALISED // (len(first.data.y) * (first.density.space.states + 1))
            size = min(room // DRAWS_AT_ONCE, int(wanted.sum()), 4) or 1
            group = [first, *itertools.islice(everyone, size - 1)]
            inputs = stack([(*drawn.thinned(sets), drawn.data) for drawn in (group * size)[:size]])
            found = jax.device_get(_realise(key, *inputs, first.density, count, room))
            for place, drawn in enumerate(group):
                expected, moving = take(found, place)
                parts = named(drawn.density.terms, drawn.scaling.restore(expected))
                yield Components(drawn.row, drawn.first, parts, moving)


@compiling.filter_jit
def _realise(
    key: PRNGKeyArray, z: Any, sigmas: Any, data: Data, density: Density, count: int, room: int
) -> tuple:
    """`count` draws for each of a few series, and up to `room` of them at a time.

    The series share their random numbers, and the draws under one set of parameters their
    covariance recursion. Those two would take most of the time.
    """
    repeats = -(-count // z.shape[1])
    keys = jax.random.split(key, (z.shape[1], repeats))

    def series(z: Array, sigmas: Array, data: Data) -> tuple:
        def one(key: PRNGKeyArray, z: Array, sigma: Array) -> tuple:
            realised = density.realise(key, z, sigma, data)
            return realised.expected, realised.moving

        at_once = min(room, DRAWS_AT_ONCE) // repeats or 1
        found = over_draws(jax.vmap(one, (0, None, None)), keys, z, sigmas, at_once=at_once)
        return jax.tree.map(lambda leaf: jax.lax.collapse(leaf.swapaxes(0, 1), 0, 2)[:count], found)

    return jax.vmap(series)(z, sigmas, data)
