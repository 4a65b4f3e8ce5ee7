"""Learn any likelihood one observation at a time. See docs/sequential.md.

After Parimi, Kumar and Smith, "A computationally scalable Bayesian sequential learning framework
for time-series forecasting".
"""

import math
from collections.abc import Callable, Collection, Mapping, Sequence
from typing import Any, NamedTuple

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float, PRNGKeyArray
lazy import numpyro

from jts.errors import InputError, require_count
from jts.inference.nested import problems
from jts.inference.sequential import learning
from jts.inference.sequential.learning import Prediction, State, Step
from jts.inference.sequential.renewal import HMC, MH, NUTS, Marginals, Method, Nested
from jts.kernels import compiling
from jts.kernels.compiling import is_tracing
from jts.kernels.precision import checked_key, precise
from jts.reporting import log

__all__ = [
    "HMC",
    "MH",
    "NUTS",
    "Learner",
    "Marginals",
    "Nested",
    "Prediction",
    "State",
    "Step",
    "Trace",
]

MAX_WINDOW = 10**7
# With forgetting, observations are kept until their weight has fallen to this.
FORGOTTEN = 1e-3


class Trace(NamedTuple):
    """A scan's forecasts, each made before its observation, and what each observation showed."""

    point: Float[Array, "time ..."]
    quantiles: Float[Array, "time levels ..."]
    steps: Step


class Learner(eqx.Module):
    """A model and a way to learn it. Its methods are pure, and work under `jit` and `vmap`.

    Args:
        likelihood: From the parameters and one step's covariates to the observation's distribution,
            which has `log_prob` and `sample` as NumPyro's do.
        prior: NumPyro distributions by name, or a transform of the unit cube.
        ndim: The cube's dimensions, for a transform.
        periodic: The names, or the axes, whose two ends meet.
        method: What makes a full update: `Nested`, `MH`, `HMC`, `NUTS` or `Marginals`.
        forgetting: Each step multiplies the weight of all earlier observations by this.
        particles: Draws that stand for the posterior.
        threshold: A full update comes when the particles are worth less than this share of them.
    """

    model: learning.Model
    particles: int

    def __init__(
        self,
        likelihood: Callable[[Any, Any], Any],
        prior: Mapping[str, Any] | Callable[[Array], Any],
        ndim: int | None = None,
        *,
        periodic: Collection[int | str] = (),
        method: Method = Nested(),
        forgetting: float = 1.0,
        particles: int = 1024,
        threshold: float = 0.4,
    ) -> None:
        require_count("particles", particles, most=10**6, least=32)
        if not (0 < forgetting <= 1 and 0 < threshold < 1):
            raise InputError("forgetting must lie above 0 and at most at 1, and threshold between.")
        if not isinstance(method, Method):
            raise InputError("method must be one such as jts.sequential.Nested() or NUTS().")
        if isinstance(prior, Mapping):
            cube = problems.problem(_sample_all, None, None, (dict(prior),), periodic=periodic)
        else:
            cube = problems.problem(_no_weight, prior, ndim, periodic=periodic)
        self.model = learning.Model(likelihood, cube, method, float(forgetting), float(threshold))
        self.particles = particles

    def start(
        self, key: PRNGKeyArray, y: Any = 0.0, x: Any = None, *, window: int | None = None
    ) -> State:
        """The prior. `y` and `x` are examples that give the shapes of one step.

        The state remembers the last `window` observations, and unlearns those before. With
        forgetting, the default is as many as still have weight.
        """
        window = self._memory if window is None else window
        if window is None:
            raise InputError("Give a window: the most observations that the state is to remember.")
        require_count("window", window, MAX_WINDOW)
        return _call(
            learning.start,
            self.model,
            checked_key(key),
            _arrays(y),
            _covariates(x),
            self.particles,
            window,
        )

    def predict(self, state: State, x: Any = None) -> Prediction:
        """The next observation, given its covariates."""
        return _call(learning.predict, self.model, state, _covariates(x))

    def update(self, state: State, y: Any, x: Any = None) -> tuple[State, Step]:
        """Take in one observation. One with NaN in `y` or `x` is missing, and only time passes."""
        y, x = _arrays(y), _covariates(x)
        _require_like(state, (y, x), 0)
        return _reported(state, _call(learning.update, self.model, state, y, x))

    def scan(
        self,
        start: PRNGKeyArray | State,
        y: Any,
        x: Any = None,
        *,
        quantiles: Sequence[float] = (0.1, 0.5, 0.9),
    ) -> tuple[State, Trace]:
        """Predict and update along the first axis of `y` and `x`, from a state or the prior."""
        y, x = _arrays(y), _covariates(x)
        if (
            not y.ndim
            or not len(y)
            or any(leaf.shape[:1] != y.shape[:1] for leaf in jax.tree.leaves(x))
        ):
            raise InputError("y and every covariate need a first axis of time, of the same length.")
        if not all(0 < level < 1 for level in quantiles):
            raise InputError(f"Quantiles must lie between 0 and 1, not {list(quantiles)}.")
        if not isinstance(start, State):
            first = jax.tree.map(lambda leaf: leaf[0], (y, x))
            start = self.start(start, *first, window=min(len(y), self._memory or len(y)))
        _require_like(start, (y, x), 1)
        return _reported(start, _call(_scan, self.model, start, y, x, tuple(quantiles)))

    @property
    def _memory(self) -> int | None:
        forgetting = self.model.forgetting
        return None if forgetting == 1 else math.ceil(math.log(FORGOTTEN) / math.log(forgetting))


@compiling.filter_jit
def _scan(
    model: learning.Model, state: State, y: Array, x: Any, levels: tuple
) -> tuple[State, Trace]:
    def step(state: State, inputs: tuple) -> tuple[State, Trace]:
        point, draws = learning.predict(model, state, inputs[1])
        state, shown = learning.update(model, state, *inputs)
        return state, Trace(point, jnp.quantile(draws, jnp.array(levels), axis=0), shown)

    return jax.lax.scan(step, state, (y, x))


def _sample_all(priors: dict[str, Any]) -> None:
    for name, prior in priors.items():
        numpyro.sample(name, prior)


def _no_weight(_: Any) -> float:
    return 0.0


def _call(function: Callable, *args: Any) -> Any:
    return function(*args) if is_tracing() else precise(function)(*args)


def _arrays(values: Any) -> Any:
    return values if isinstance(values, jax.Array) else np.asarray(values)


def _covariates(x: Any) -> Any:
    """A list is one array. Dicts and tuples may hold several."""
    return jax.tree.map(_arrays, x, is_leaf=lambda part: isinstance(part, list))


def _require_like(state: State, given: tuple, leading: int) -> None:
    rings = state.history.y, state.history.x
    expected, found = (
        jax.tree.map(lambda leaf, skip=skip: str(leaf.shape[skip:]), tree)
        for tree, skip in ((rings, 1), (given, leading))
    )
    if expected != found:
        raise InputError(f"The state was started for (y, x) of shapes {expected}, not {found}.")
    for ring, leaf in zip(*map(jax.tree.leaves, (rings, given)), strict=True):
        if leaf.dtype.kind == "f" != ring.dtype.kind:
            raise InputError("The state was started with whole numbers. Start it with floats.")


def _reported(before: State, result: tuple[State, Any]) -> tuple[State, Any]:
    if not is_tracing() and (failures := result[0].failures - before.failures):
        log.warning(
            "At %d steps the observation was unexplained, or the posterior in doubt: see `failed`.",
            failures,
        )
    return result
