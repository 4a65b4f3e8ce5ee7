"""A model as inference sees it: its free parameters, its structure and how its signal is seen."""

import dataclasses
import functools
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax.scipy.special import ndtr
from jaxtyping import Array, Float

from jts.blocks import binding, completion, priors, sharing
from jts.blocks.base import Block, Landscape, Sum, children, everything, terms
from jts.blocks.component import Column, Component, Place
from jts.blocks.linear import AR1, Maybe, MeanReverting, RandomWalk
from jts.blocks.nonlinear import StudentT
from jts.blocks.observations import Counts, Observation
from jts.blocks.priors import Normal, Relative, Uniform
from jts.blocks.regression import Columns, Regression
from jts.blocks.robust import Shifts, Slots, Spikes, Volatility
from jts.blocks.transformed import Censored, Either, Transformed
from jts.blocks.vectors import Factor, MixedFrequency
from jts.errors import InputError
from jts.kernels.precision import eagerly
from jts.kernels.transforms import POWERS

# The parameters that no block declares. The first two are lots, which choose among alternatives.
TRANSFORM, FAMILY, OVERALL_SCALE = "transform", "family", "overall scale"
MAX_STATES = 512
REMEMBERED = 128
# The relative sd that stands in for a prior which is applied once the filter has run.
WIDE = 10.0


@dataclasses.dataclass(frozen=True, eq=False)
class Space:
    """A model's parameters, with their prior as standard normal scores."""

    model: Block  # completed, and without the blocks that enclose it
    counts: Counts | None  # what `Either` offers in its place
    chance: float  # of that
    censored: bool
    transforms: tuple[str, ...]
    knee: float
    priors: dict[str, Any]
    survey: binding.Survey
    shape: Component  # of the signal, with shapes in the place of values
    shared: bool
    filterable: bool  # the bank's filter can run it
    # Priors in the data's units for regressors' coefficients, where the filter cannot hold them.
    stated: dict[str, Normal]
    given: Block  # the model as it was written
    signs: bool  # as in `binding.bind`

    @staticmethod
    def of(model: Block, signs: bool = False) -> "Space":
        """The same model gives the same object, so that what was compiled for it serves again."""
        leaves, structure = jax.tree.flatten(model)
        same = _Same((structure, *(np.asarray(leaf).tobytes() for leaf in leaves)), model)
        return _space(same, signs)

    def __reduce__(self) -> tuple:
        return Space.of, (self.given, self.signs)

    @functools.cached_property
    def identity(self) -> str | None:
        """Its name in any process, if only jts's own code defines its filter."""
        leaves = jax.tree.leaves((self.model, self.counts))
        own = all(type(block).__module__.startswith("jts.") for block in everything(self.model))
        if not (self.filterable and own and all(isinstance(leaf, int | float) for leaf in leaves)):
            return None
        return repr(
            (
                self.model,
                self.counts,
                self.chance,
                self.censored,
                self.transforms,
                self.knee,
                self.stated,
                leaves,
                list(self.priors),
            )
        )

    @property
    def names(self) -> list[str]:
        return list(self.priors)

    @property
    def powers(self) -> tuple[float, ...]:
        return tuple(POWERS[name] for name in self.transforms)

    @property
    def scale_free(self) -> bool:
        return self.survey.scale_free

    @property
    def signal(self) -> Block:
        return signal_of(self.model)

    @property
    def states(self) -> int:
        return len(self.shape.loading) + len(self.shape.amplitude) + len(self.shape.columns)

    @property
    def observed(self) -> bool:
        """Whether the values are counts, or yes and no."""
        return isinstance(self.model, Observation)

    @property
    def open_level(self) -> bool:
        """Whether the level has a flat prior."""
        return self.shape.level is not None and not (self.observed or self.shared)

    @property
    def centred(self) -> bool:
        """Whether the level makes up for regressors that are measured from their usual values."""
        return self.shape.level is not None and not self.shared

    @functools.cached_property
    def factored(self) -> bool:
        """Whether the series share factors, and nothing else."""
        return self.shared and not sharing.is_shared(self.model, but=Factor)

    @functools.cached_property
    def own_units(self) -> bool:
        """Whether each series' typical step stands in for an overall scale."""
        return binding.draws_constants(self.model) and (self.factored or not self.shared)

    @property
    def mixed(self) -> MixedFrequency | None:
        return next((t for t in terms(self.model) if isinstance(t, MixedFrequency)), None)

    @functools.cached_property
    def columns(self) -> tuple[Column, ...]:
        """Once each where a group's block and a series' own, or two regimes, may have one."""
        blocks = everything(self.model)
        found = [column for b in blocks if isinstance(b, Columns) for column in b.columns]
        return tuple(dict.fromkeys(found) if self.shared or self.own_units else found)

    @functools.cached_property
    def places(self) -> tuple[Place, ...]:
        return tuple(block.place for block in everything(self.model) if isinstance(block, Slots))

    @functools.cached_property
    def has_jumps(self) -> bool:
        return any(place.peaks for place in self.places) or self.has(Shifts | Spikes)

    @functools.cached_property
    def gaussian(self) -> bool:
        """Whether the filter's family is the Normal."""
        return not (self.observed or self.bank_only or self.has_jumps or self.has(StudentT))

    @functools.cached_property
    def exact(self) -> bool:
        """Whether the bank's filter gives the true likelihood."""
        return self.filterable and self.gaussian and not self.places

    @functools.cached_property
    def bank_only(self) -> bool:
        """Whether it has blocks that only the bank's filter defines."""
        return self.censored or self.counts is not None or self.has(Counts | Volatility)

    def has(self, kind: Any) -> bool:
        return any(isinstance(block, kind) for block in everything(self.model))

    @property
    def rugged(self) -> bool:
        return bool(len(self.marked(Landscape.RUGGED)))

    def marked(self, *landscapes: Landscape) -> np.ndarray:
        """The positions of the parameters along which the likelihood is so."""
        return np.flatnonzero(
            [self.survey.landscapes.get(name) in landscapes for name in self.names]
        )

    @functools.cached_property
    def quantiles(self) -> tuple[Callable[[Array], Array], ...]:
        """Each parameter's value as a function of its score."""
        with eagerly():
            return tuple(map(priors.from_scores, self.priors.values()))

    def values(self, scores: Float[Array, "*n k"]) -> Float[Array, "*n k"]:
        """The overall scale's is its quantile, since each series has a range of its own."""
        if not self.priors:
            return scores
        # The bounded priors go through one formula, which compiles far sooner than one for each.
        ends = [priors.bounds(prior) or (0.0, 0.0, False) for prior in self.priors.values()]
        low, high, logged = np.array(ends).T.reshape(3, *[1] * (scores.ndim - 1), -1)
        values = low + (high - low) * ndtr(scores)
        values = jnp.where(logged > 0, jnp.exp(values * logged), values)
        for place, prior in enumerate(self.priors.values()):
            if not priors.bounds(prior):
                values = values.at[..., place].set(self.quantiles[place](scores[..., place]))
        return values


def signal_of(model: Block) -> Block:
    return model.model if isinstance(model, Observation) else model


def unwrapped(term: Block) -> Block:
    return term.block if isinstance(term, Maybe) else term


@dataclasses.dataclass(frozen=True)
class _Same:
    key: tuple
    model: Block = dataclasses.field(compare=False)


@functools.lru_cache(REMEMBERED)
def _space(same: _Same, signs: bool) -> Space:
    model: Any = same.model
    counts: Any
    counts, chance = (model.counts, model.chance) if isinstance(model, Either) else (None, 0.0)
    model = model.model if counts else model
    if censored := isinstance(model, Censored):
        model = model.model
    outer = model if isinstance(model, Transformed) else Transformed(model, ("none",))
    stated: dict = {}
    model = outer.model
    if censored or counts or any(isinstance(b, Volatility) for b in everything(model)):
        model, counts = (m and _with_wide_priors(m, stated) for m in (model, counts))
    with eagerly():
        model, counts = (m and completion.complete(m) for m in (model, counts))
        survey, shared = binding.survey(model, signs), sharing.is_shared(model)
        filterable = not (shared or survey.moving) and all(
            _is_filterable(term) for m in (model, counts or model) for term in terms(signal_of(m))
        )
        shape = completion.outline(signal_of(model), unrolled=not filterable)
        free = survey.priors | (binding.survey(counts).priors if counts else {})
    if isinstance(model, Observation) and (outer.transforms != ("none",) or censored or counts):
        raise InputError(f"{type(model).__name__} takes the data as they are, untransformed.")
    if outer.transforms != ("none",) and any(isinstance(t, MixedFrequency) for t in terms(model)):
        raise InputError("MixedFrequency adds up the data as they are. Transform them yourself.")
    lots = [TRANSFORM] * (len(outer.transforms) > 1) + [FAMILY] * (counts is not None)
    # Noise whose scale is a path leaves an overall scale nothing to tell.
    pinned = any(isinstance(getattr(p, "scale", 0), Block) for p in terms(model) if p.noisy)
    pinned |= binding.draws_constants(model)
    lots += [OVERALL_SCALE] * (survey.relative and not (survey.scale_free or pinned or shared))
    free |= dict.fromkeys(lots, Uniform(0.0, 1.0))
    how = counts, chance, censored, outer.transforms, outer.knee
    space = Space(model, *how, free, survey, shape, shared, filterable, stated, same.model, signs)
    if space.states > MAX_STATES:
        raise InputError(f"The model has {space.states} states, and the limit is {MAX_STATES}.")
    return space


def _is_filterable(term: Block) -> bool:
    def is_steady(block: Block, jumps: bool) -> bool:
        if isinstance(block, Sum | Maybe):
            return all(is_steady(child, jumps) for child in children(block))
        plain = type(block).unrolled is Block.unrolled and not block.filtered
        inside = isinstance(block, RandomWalk | AR1 | MeanReverting) and block is unwrapped(term)
        return (plain or (jumps and isinstance(block, Shifts))) and all(
            is_steady(child, inside) for child in children(block)
        )

    return unwrapped(term).filtered or is_steady(term, False)


def _with_wide_priors(model: Block, stated: dict[str, Normal]) -> Any:
    """The filter learns its scale as it goes, so it cannot take priors in the data's units."""

    def is_stated(block: Any) -> bool:
        return isinstance(block, Regression) and block.units == "data"

    def widened(block: Any) -> Any:
        if not is_stated(block):
            return block
        stated.update(dict.fromkeys(block.names, block.prior))
        return dataclasses.replace(block, prior=Relative(Normal(0.0, WIDE)), units="spread")

    return jax.tree.map(widened, model, is_leaf=is_stated)
