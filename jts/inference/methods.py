"""The methods of inference: which suits a model, and why another cannot serve it."""

from collections.abc import Callable
from typing import Any

import numpy as np

from jts.blocks.base import everything
from jts.blocks.nonlinear import Changepoint
from jts.blocks.switching import Switching
from jts.blocks.vectors import Factor
from jts.errors import InputError, require_choice
from jts.inference.density import Density
from jts.inference.nested import problems
from jts.inference.nested.evidence import Settings as Nested
from jts.inference.settings import NUTS, Bank, Conjugate, Metropolis, Variational
from jts.inference.shared import collapsed, sweeps
from jts.inference.space import Space
from jts.reporting import listing, log

Method = Bank | Nested | NUTS | Metropolis | Variational | Conjugate
METHODS: dict[str, Callable[[], Method]] = {
    "bank": Bank,
    "nested": lambda: Nested(live=256, draws=4096, error=0.03),
    "nuts": NUTS,
    "mh": Metropolis,
    "vi": Variational,
    "conjugate": Conjugate,
}
# With more unknowns, candidates and random walks are hopeless, and a full covariance is dear.
FEW = 24
# With more unknowns than this, the bank of one series is not the surest choice.
VERY_FEW = 6
# Regimes give a posterior minor modes, in which chains would stick.
FEW_WITH_REGIMES = 12


def named(method: str | Method) -> Method:
    """Settings, from a name."""
    if isinstance(method, Method):
        return method
    require_choice("method", method, list(METHODS))
    return METHODS[method]()


def chosen(method: Any, space: Space) -> Method:
    """Settings, from a name, or from None for the default."""
    return named(default(space) if method is None else method)


def default(space: Space) -> str:
    """The bank is the default where it is exact, or where the blocks are made for it."""
    exact = space.exact and (not space.rugged or len(space.transforms) > 1)
    if exact or (space.filterable and _made_for_the_filter(space)):
        return "bank"
    density = Density.of(space)
    if space.has(Factor) and not collapsed.suits(density):
        return "nuts"
    if space.shared:
        return "nuts" if len(density.jumpy) else "vi" if sweeps.obstacle(density) else "conjugate"
    if density.width or (unknowns := density.dimensions(0)) > problems.MAX_DIMENSIONS:
        return "nuts"
    few = FEW_WITH_REGIMES if space.has(Switching) else VERY_FEW
    return "bank" if unknowns <= few else "nested" if space.rugged else "nuts"


def is_filtered(space: Space, method: Method) -> bool:
    """Whether the bank's filter fits it. Where that would approximate, the bank tries without."""
    if not (isinstance(method, Bank) and space.filterable):
        return False
    if space.exact or _made_for_the_filter(space) or len(space.transforms) > 1:
        return True
    density = Density.of(space)
    return bool(np.isfinite(method.pooling) or density.width or density.dimensions(0) > FEW)


def _made_for_the_filter(space: Space) -> bool:
    return space.bank_only or space.has_jumps or bool(space.places)


def name_of(method: Method) -> str:
    return next(name for name, make in METHODS.items() if type(make()) is type(method))


def require_suited(space: Space, method: Method, steps: int) -> None:
    """Refuse a method that cannot serve a model, and say why."""
    name, shared, density = name_of(method), space.shared, Density.of(space)
    most = {"bank": FEW, "mh": FEW, "nested": problems.MAX_DIMENSIONS}.get(name, np.inf)
    for block in everything(space.model):
        if (
            isinstance(block, Changepoint)
            and isinstance(block.at, int | float)
            and not 0 < block.at < steps
        ):
            log.warning(
                "at=%s is outside the %d steps. It counts steps from the first value.",
                block.at,
                steps,
            )
    if is_filtered(space, method):
        return
    if space.bank_only:
        raise InputError(
            "Censored, Either, Counts and Volatility need the bank, and a model that is linear and"
            " shares nothing."
        )
    if len(space.transforms) > 1:
        raise InputError(
            "Only the bank weighs several transforms, and only for a linear-Gaussian model that is"
            " the same at every step and shares nothing. Choose one, or weigh them with compare."
        )
    if name == "conjugate":
        why = sweeps.obstacle(density) if shared else "it shares nothing between series"
    elif shared and np.isfinite(most):
        why = "it takes one series at a time, and the model ties them together"
    elif name == "bank" and density.width:
        why = "it has a path that cannot be integrated out"
    elif (unknowns := density.dimensions(steps)) > most:
        why = f"it has {unknowns:,} unknowns, and the limit is {most}"
    elif name == "vi" and len(density.jumpy):
        why = f"no gradient leads to {listing(density.names[i] for i in density.jumpy)}"
    elif isinstance(method, Variational) and method.subsample and not shared:
        why = "it shares nothing between series, so subsampling them would save nothing"
    else:
        why = None
    if why:
        raise InputError(f"{name} cannot serve this model: {why}. The default is {default(space)}.")
