"""From a model as written to one with a number for every parameter."""

import dataclasses
import functools
import numbers
from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax.scipy.special import ndtr, ndtri

from jts.blocks import sharing
from jts.blocks.base import Block, Landscape, Parameter, Role, Sum, Units, are_blocks, everything
from jts.blocks.keyed import By, Keyed, Owner, Parts, Shared
from jts.blocks.linear import AnyPhase, Given, Intercept, Maybe, Moving, OpenLevel, Zero
from jts.blocks.nonlinear import Nonlinear
from jts.blocks.observations import Observation
from jts.blocks.ordering import Ordering
from jts.blocks.priors import Normal, Relative, Sparse, SpikeAndSlab, Uniform, quantiles
from jts.errors import InputError
from jts.kernels.precision import eagerly

# Gives one parameter's value, from its name, its prior and the unit that the prior is in.
Sampler = Callable[[str, Any, Any], Any]
LOT = Uniform(0.0, 1.0)
WIDE = 10.0  # typical steps


@dataclasses.dataclass(frozen=True)
class Survey:
    """What a model leaves to be learned."""

    priors: dict[str, Any]  # by the parameter's name, in the order of binding
    landscapes: dict[str, Landscape]
    owners: dict[str, Owner]
    relative: bool  # some value is in units of the overall scale
    absolute: bool  # some value is in the data's units
    centred: bool  # every level and slope has a prior mean of zero
    moving: bool  # a block stands for a number
    steady: bool  # given its parameters it is linear-Gaussian, and the same at every step
    leads: int  # the parameters by which its first regimes that are alike could be ordered

    @property
    def scale_free(self) -> bool:
        """Whether the overall scale can be integrated out in closed form."""
        return self.centred and not self.absolute


class Bound(NamedTuple):
    model: Block
    values: dict[str, Any]  # of the free parameters, in the units of their places
    ordering: Ordering | None = None  # of the first regimes that are alike


def survey(model: Block, signs: bool = False) -> Survey:
    """List the free parameters of `model`, and the units that it uses. `signs` is as in `bind`."""
    priors: dict[str, Any] = {}

    def note(name: str, prior: Any, _: Any) -> float:
        priors[name] = prior
        return 0.5

    binder = _Binder(note, 1.0, signs, draws_constants(model))
    # The first level left open is flat, and so needs no overall scale.
    binder.block(model, "", Units(1.0, level=(0.0, 1.0)))
    special = any(
        type(block).unrolled is not Block.unrolled
        or isinstance(block, Observation)
        or block.by is not None
        for block in everything(model)
    )
    flags = (
        binder.relative,
        binder.absolute,
        binder.centred,
        binder.moving,
        not (special or binder.moving),
    )
    leads = len(binder.orderings[0].quantiles[0]) if binder.orderings else 0
    return Survey(priors, binder.landscapes, binder.owners, *flags, leads)


def bind(
    model: Block,
    sample: Sampler,
    units: Units = Units(1.0),
    span: Any = 1.0,
    signs: bool = False,
    lead: Any = 0,
) -> Bound:
    """`model` with its free parameters taken from `sample`. `span` is its last observed step.

    With `signs`, a coefficient that has a sign is a parameter too, and is not integrated out.
    `lead` is as in `Ordering`.
    """
    binder = _Binder(sample, span, signs, draws_constants(model), lead=lead)
    return Bound(binder.block(model, "", units), binder.values, *binder.orderings[:1])


def draws_constants(model: Block) -> bool:
    return any(block.draws_constants for block in everything(model))


def term_names(parts: tuple[Block, ...]) -> list[str]:
    """Each term's kind, numbered where a sum has several of it."""
    names = [type(p.block if isinstance(p, Maybe) else p).__name__ for p in parts]
    return [
        f"{name}{names[:i].count(name) + 1 if names.count(name) > 1 else ''}"
        for i, name in enumerate(names)
    ]


@dataclasses.dataclass
class _Binder:
    sample: Sampler
    span: Any
    signs: bool
    draws: bool  # as in `Block.draws_constants`
    values: dict[str, Any] = dataclasses.field(default_factory=dict)
    landscapes: dict[str, Landscape] = dataclasses.field(default_factory=dict)
    owners: dict[str, Owner] = dataclasses.field(default_factory=dict)
    by: By | None = None  # of the nearest shared block around
    levelled: list[Any] = dataclasses.field(default_factory=list)  # levels that have been used
    relative: bool = False
    absolute: bool = False
    centred: bool = True
    moving: bool = False  # a block stands for a number
    lead: Any = 0  # as in `Ordering`, for the first of them
    orderings: list[Ordering] = dataclasses.field(default_factory=list)
    ordering: Ordering | None = None  # of the regimes in hand

    def block(self, block: Block, path: str, units: Units) -> Block:
        if isinstance(block, Sum):
            pairs = zip(block.parts, term_names(block.parts), strict=True)
            return Sum(tuple(self.term(part, f"{path}{name}.", units) for part, name in pairs))
        return self.term(block, f"{path}{type(block).__name__}.", units)

    def term(self, block: Block, path: str, units: Units) -> Block:
        self.absolute |= units.of_data and isinstance(block, Nonlinear | Observation)
        fields, changes = dataclasses.fields(block), {}
        outer, inner_by = self.by, self.by if block.by is None else block.by
        self.absolute |= block.by is not None or block.draws_constants
        # Blocks come in their place, unless their units depend on the parameters.
        held_last = type(block).inside is not Block.inside
        for field in sorted(fields, key=lambda field: held_last and "role" not in field.metadata):
            value, name = getattr(block, field.name), path + field.name
            self.by = outer if field.name in block.each_series else inner_by
            if "role" in field.metadata:
                changes[field.name] = self.field(block, field, name, units)
            elif are_blocks(value):
                changes[field.name] = self.regimes(value, path, units)
            elif isinstance(value, Block):
                inner = block.inside(units, changes)
                if isinstance(block, Maybe) and not isinstance(value, Sum):
                    changes[field.name] = self.term(value, path, inner)
                else:
                    several = sum(isinstance(getattr(block, f.name), Block) for f in fields) > 1
                    changes[field.name] = self.block(value, f"{name}." if several else path, inner)
        self.by = outer
        return dataclasses.replace(block, **changes)

    def field(self, block: Block, field: dataclasses.Field, name: str, units: Units) -> Parameter:
        value, role = getattr(block, field.name), field.metadata["role"]
        self.landscapes[name] = field.metadata["landscape"]
        if isinstance(value, Block) and role is not Role.SIGNAL:
            return self.varying(value, field, name, units)
        if value is None:
            value = _drawable(block.default(field)) if self.draws else block.default(field)
        if (length := block.length(field)) is not None:
            return self.several(value, block, field, [f"{name}.{n + 1}" for n in range(length)])
        if role is Role.CONSTANT and block.coefficients:
            return self.coefficients(value, block, name, units)
        found = self.parameter(value, role, name, units)
        if role is not Role.CONSTANT or not self.draws:
            return found
        if field.name == "initial" or isinstance(found, AnyPhase):
            return Normal(found.loc, found.scale) if isinstance(found, OpenLevel) else found
        return Given(self.constant(value, found.loc, found.scale, name), _array(0.0))

    def several(self, value: Parameter, block: Block, field: Any, names: list[str]) -> tuple:
        if isinstance(value, tuple):
            return tuple(map(self.number, value, names, strict=True))
        draws = tuple(self.number(value, name) for name in names)
        found = draws if isinstance(value, numbers.Real) else block.from_prior(field, draws)
        self.values |= {n: own for n, own in zip(names, found, strict=True) if n in self.values}
        return found

    def regimes(self, blocks: tuple[Block, ...], path: str, units: Units) -> tuple[Block, ...]:
        used, outer, found = self.levelled, self.ordering, []
        if alike := len(set(map(repr, blocks))) == 1:
            self.ordering = own = Ordering(len(blocks), 0 if self.orderings else self.lead)
            self.orderings.append(own)
        for number, block in enumerate(blocks):
            self.levelled = list(used)
            if alike:
                own.next_regime()
            found.append(self.block(block, f"{path}{number + 1}.", units))
        self.ordering = outer
        return tuple(found)

    def constant(self, given: Parameter, loc: Any, scale: Any, name: str) -> Any:
        """A draw from a Gaussian prior, which would otherwise be integrated out."""
        prior = given.value if isinstance(given, Relative) else given
        if not (_is_gaussian(prior) or isinstance(prior, Sparse)):
            return loc
        name += ".deviation" * (name in self.values)
        self.values[name] = loc + scale * self.number(Normal(0.0, 1.0), name)
        return self.values[name]

    def varying(self, block: Block, field: dataclasses.Field, name: str, units: Units) -> Parameter:
        """A block in the place of a number."""
        self.moving, role, default = True, field.metadata["role"], field.metadata["default"]
        if role in (Role.RATIO, Role.TIME):
            low, middle, high = _quartiles(default)
            inner = Units.around(middle, (high - low) / 2)._replace(size=abs(middle) or 0.5)
        elif isinstance(getattr(default, "value", None), OpenLevel):
            spread = units.size if units.spread is None else units.spread
            inner = units._replace(level=None, spread=spread) if units.of_data else units
        else:
            typical = units.step * (_quartiles(default)[1] if role is Role.SCALE else 1)
            inner = units._replace(size=typical, level=None)
        self.absolute |= units.of_data and inner.of_data
        bound = self.block(block, f"{name}.", inner)
        return Moving(bound, 0.0) if role is Role.CONSTANT else bound

    def parameter(self, value: Parameter, role: Role, name: str, units: Units) -> Parameter:
        if isinstance(value, Parts):
            parts = enumerate(value.parts, 1)
            return _array(sum(self.parameter(p, role, f"{name}.{i}", units) for i, p in parts))
        if role is Role.SIGNAL:
            units = units._replace(size=units.step, level=None, spread=None)
            if isinstance(value, Block):
                return self.block(value, f"{name}.", units)
            if _is_zero(value):
                return Zero()
            found = self.parameter(value, Role.CONSTANT, name, units)
            if self.draws:
                found = Given(self.constant(value, found.loc, found.scale, name), _array(0.0))
            return Intercept(found)
        if role is Role.RATIO:
            return self.number(value, name)
        relative = isinstance(value, Relative)
        value = value.value if relative else value
        if role is Role.TIME:
            return self.number(value, name, self.span if relative else 1.0)
        if isinstance(value, OpenLevel):
            return self.open_level(units)
        if units.of_data:
            self.relative |= relative
            self.absolute |= not (relative or _is_zero(value))
        unit = units.scale if relative else 1.0
        if role is Role.SCALE:
            return self.number(value, name, unit, unsigned=True)
        loc, scale = (value.loc, value.scale) if _is_gaussian(value) else (value, 0.0)
        self.centred &= _is_zero(loc) or not units.of_data
        kind = type(value) if isinstance(value, Normal) else Normal
        loc = self.number(loc, name, unit)
        return kind(loc, self.number(scale, f"{name}.scale", unit, leads=False))

    def coefficients(self, value: Parameter, block: Any, name: str, units: Units) -> Normal:
        """One prior for several. Unless it is Gaussian, each has its own mean or sd in a tuple."""
        paths = [f"{name.rpartition('.')[0]}.{each}" for each in block.coefficients]
        prior = value.value if (relative := isinstance(value, Relative)) else value
        kind = Given if self.draws else Normal
        if hasattr(prior, "icdf") and not _is_gaussian(prior):
            if block.sign:
                raise InputError("sign= goes with a normal or sparse prior. Give one that has it.")
            own = [self.parameter(value, Role.CONSTANT, path, units) for path in paths]
            return kind(tuple(each.loc for each in own), own[0].scale)
        if isinstance(prior, Sparse):
            value = Relative(Normal(0.0, prior.scale)) if relative else Normal(0.0, prior.scale)
        found = self.parameter(value, Role.CONSTANT, name, units)
        scales = [found.scale] * len(paths)
        if isinstance(prior, Sparse):
            lots = [f"{path}.{prior.lot}" for path in paths]
            if isinstance(prior, SpikeAndSlab):
                self.landscapes |= dict.fromkeys(lots, Landscape.SWITCH)
            scales = [
                found.scale * prior.factor(self.number(LOT, lot, leads=False)) for lot in lots
            ]
            found = Normal(found.loc, tuple(scales))
        if not (self.signs and block.sign):
            if not self.draws:
                return found
            each = map(
                functools.partial(self.constant, value, found.loc), scales, paths, strict=True
            )
            return Given(tuple(each), _array(0.0))
        self.centred &= not units.of_data
        shares = (self.number(LOT, f"{path}.quantile") for path in paths)
        means = map(functools.partial(_signed, block.sign, found.loc), scales, shares, strict=True)
        return kind(tuple(means), _array(0.0))

    def open_level(self, units: Units) -> OpenLevel:
        level = (0.0, units.scale if units.spread is None else units.spread)
        if units.level and not any(units.level is used for used in self.levelled):
            self.levelled.append(level := units.level)
        else:
            self.relative |= units.of_data
        return OpenLevel(*map(_array, level))

    def number(
        self,
        value: Parameter,
        name: str,
        unit: Any = 1.0,
        unsigned: bool = False,
        leads: bool = True,
    ) -> Any:
        """One that `leads` may put regimes in order."""
        self.owners[name] = Owner(self.by)
        if isinstance(value, Keyed):
            self.owners[name] = (
                Owner(value.by) if isinstance(value, Shared) else Owner(self.by, value.by)
            )
            self.absolute, value = True, value.prior
        if value is None or isinstance(value, Relative | Block):
            raise InputError(
                f"In {name}, a prior holds numbers and priors. Put Relative around it."
            )
        if not hasattr(value, "icdf"):
            return _array(_array(value) * unit)
        if isinstance(value, Normal) and any(
            hasattr(part, "icdf") for part in vars(value).values()
        ):
            raise InputError(f"In {name}, {value} may hold a prior only as a level or a slope.")
        if not self.ordering:
            drawn = self.sample(name, value, unit)
        elif leads:
            drawn = self.ordering.value(value, self.sample(name, LOT, 1.0))
        else:
            drawn = self.ordering.shared(lambda: self.sample(name, value, unit))
        self.values[name] = _array((abs(drawn) if unsigned else drawn) * unit)
        return self.values[name]


def _drawable(default: Parameter) -> Parameter:
    """A constant that is drawn gets one wide prior. With a learned one, it would lie on a ridge."""
    prior = getattr(default, "value", None)
    if type(prior) is Normal and hasattr(prior.scale, "icdf"):
        return Relative(Normal(0.0, WIDE))
    return sharing.without_overall_scale(default)


def _array(value: Any) -> Any:
    return value if isinstance(value, jax.core.Tracer) else np.asarray(value, float)


def _quartiles(default: Parameter) -> np.ndarray:
    prior = default.value if isinstance(default, Relative) else default
    if not hasattr(prior, "icdf"):
        return prior + np.array([-0.5, 0.0, 0.5])
    with eagerly():
        return quantiles(prior, np.array([0.25, 0.5, 0.75]))


def _signed(sign: int, mean: Any, sd: Any, share: Any) -> Any:
    """A quantile of the normal distribution's part on that side of zero."""
    mass = ndtr(jnp.clip(sign * mean / (sd + 1e-30), -5, 5))
    return sign * jnp.maximum(sign * mean - sd * ndtri(jnp.clip((1 - share) * mass, 1e-30)), 0)


def _is_gaussian(value: Parameter) -> bool:
    """NumPyro's Normal is integrated out like ours."""
    return isinstance(value, Normal) or type(value).__name__ == "Normal"


def _is_zero(value: Parameter) -> bool:
    return isinstance(value, numbers.Real) and value == 0
