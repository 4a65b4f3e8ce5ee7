"""Models as text. What a model prints is Python's syntax, and is read back without `eval`."""

import ast
import difflib
from collections.abc import Callable
from typing import Any

lazy from numpyro import distributions

from jts.blocks import keyed, linear, nonlinear, observations, priors, regression, robust, sharing
from jts.blocks.arma import ARMA
from jts.blocks.automatic import automatic
from jts.blocks.base import Block
from jts.blocks.switching import Switching
from jts.blocks.transformed import Censored, Either, Transformed
from jts.blocks.vectors import CorrelatedNoise, Factor, MixedFrequency
from jts.errors import InputError
from jts.reporting import listing

MAX_CHARACTERS, MAX_CALLS, MAX_DEPTH = 40_000, 800, 16

_NAMES: dict[str, Callable] = {
    made.__name__: made
    for made in (
        linear.AR1,
        linear.Cycle,
        linear.DampedTrend,
        linear.DiscreteSeasonal,
        linear.GlobalTrend,
        linear.Intercept,
        linear.MA1,
        linear.Maybe,
        linear.MeanReverting,
        linear.Noise,
        linear.RandomWalk,
        linear.Seasonal,
        linear.Zero,
        nonlinear.Changepoint,
        nonlinear.GeometricRandomWalk,
        nonlinear.NonMarkov,
        nonlinear.Stable,
        nonlinear.StudentT,
        nonlinear.exp,
        nonlinear.record,
        nonlinear.tanh,
        observations.Bernoulli,
        observations.NegativeBinomial,
        observations.Poisson,
        observations.Counts,
        observations.SelfExciting,
        ARMA,
        Switching,
        CorrelatedNoise,
        Factor,
        MixedFrequency,
        regression.Bend,
        regression.Delay,
        regression.Interaction,
        regression.Offset,
        regression.Profile,
        regression.Regression,
        robust.Shifts,
        robust.Slots,
        robust.Spikes,
        robust.Volatility,
        Censored,
        Either,
        keyed.Shared,
        sharing.Pooled,
        Transformed,
        automatic,
        priors.Horseshoe,
        priors.LogUniform,
        priors.SpikeAndSlab,
        priors.Normal,
        priors.Relative,
        priors.Uniform,
    )
}
_BUILT_IN = frozenset(_NAMES)


def register[T: Callable](maker: T) -> T:
    """Let text name a block of your own, a function that makes one, or one that a block takes."""
    if maker.__name__ in _BUILT_IN:
        raise InputError(f"jts has a {maker.__name__} of its own. Choose another name.")
    _NAMES[maker.__name__] = maker
    return maker


def parse(text: str | Block) -> Block:
    """The model that `text` spells. One that is made of blocks already stays as it is.

    >>> parse("RandomWalk(loc=AR1(), scale=Uniform(0, 2)) + Seasonal(12)")
    RandomWalk(loc=AR1(), scale=Uniform(0, 2)) + Seasonal(12)
    """
    if isinstance(text, Block):
        return text
    if not isinstance(text, str):
        raise InputError(f"A model is made of jts.blocks, or is their text; not {text!r}.")
    if len(text) > MAX_CHARACTERS:
        raise InputError(f"A model's text may have {MAX_CHARACTERS:,} characters at most.")
    try:
        # Without its line breaks, which a config's long text will have.
        tree = ast.parse(" ".join(text.split()), mode="eval")
    except (SyntaxError, ValueError, RecursionError, MemoryError) as error:
        raise InputError(
            f"The model cannot be read: {getattr(error, 'msg', 'it is too long')}. Write it like"
            " RandomWalk(loc=AR1()) + Seasonal(12)."
        ) from None
    if sum(isinstance(node, ast.Call | ast.BinOp) for node in ast.walk(tree)) > MAX_CALLS:
        raise InputError(f"A model may have {MAX_CALLS} blocks, priors and sums at most.")
    model = _value(tree.body, 0)
    if not isinstance(model, Block):
        raise InputError(f"{model!r} is no block. A model is one, or a sum of them.")
    return model


def _value(node: ast.expr, depth: int) -> Any:
    if depth > MAX_DEPTH:
        raise InputError(f"A model may nest {MAX_DEPTH} deep at most.")
    match node:
        case ast.Constant(value=int() | float() | str() | None):
            return node.value
        case ast.UnaryOp(op=ast.USub(), operand=ast.Constant(value=int() | float() as number)):
            return -number
        case ast.Tuple() | ast.List():
            return tuple(_value(item, depth + 1) for item in node.elts)
        case ast.BinOp(op=ast.Add()):
            left, right = _value(node.left, depth), _value(node.right, depth)
            kinds = Block, keyed.Keyed | keyed.Parts
            if not any(isinstance(left, kind) and isinstance(right, kind) for kind in kinds):
                raise InputError("Only blocks can be added. For a constant, write Intercept(5).")
            return left + right
        case ast.Call():
            return _made(node, depth + 1)
        case ast.Name(id=name):
            if depth and not isinstance(_maker(name), type):
                return _maker(name)
            raise InputError(f"{_maker(name).__name__} needs its brackets: {name}().")
    raise InputError("A model holds only blocks, priors, numbers and +.")


def _made(call: ast.Call, depth: int) -> Any:
    match call.func:
        case ast.Name(id=name) | ast.Attribute(value=ast.Name(id="b"), attr=name):
            maker = _maker(name)
        case ast.Attribute(value=ast.Name(id="dist"), attr=name):
            maker = _numpyro_prior(name)
        case _:
            raise InputError(
                "Call blocks by their names, and NumPyro's priors as dist.Gamma(2, 1)."
            )
    args = [_value(arg, depth) for arg in call.args]
    keywords = {str(word.arg): _value(word.value, depth) for word in call.keywords}
    try:
        return maker(*args, **keywords)
    except InputError:
        raise
    except (TypeError, ValueError, OverflowError, AttributeError) as error:
        raise InputError(f"{name} cannot be made so: {error}.") from None


def _maker(name: str) -> Callable:
    if name not in _NAMES:
        close = difflib.get_close_matches(name, _NAMES, 1)
        hint = f"Did you mean {close[0]}?" if close else f"There are {listing(sorted(_NAMES), 30)}."
        raise InputError(f"{name} is no block, prior or function, unless it is registered. {hint}")
    return _NAMES[name]


def _numpyro_prior(name: str) -> Callable:
    if name not in priors.NUMPYRO_ARGUMENTS:
        raise InputError(f"In text, NumPyro's priors are {listing(priors.NUMPYRO_ARGUMENTS, 30)}.")
    return getattr(distributions, name)
