"""`jit`, with XLA told how much effort to spend. On a CPU, compiling is most of a small job."""

import contextlib
import contextvars
import functools
import itertools
from collections.abc import Callable, Iterator
from typing import Any

import equinox as eqx
import jax
from jax.experimental.scheduling_groups import xla_metadata_call
from jax.extend.core import get_opaque_trace_state

OPTIONS = {
    # LLVM's higher levels gain nothing here, and at 0 loops take ten times as long.
    "xla_backend_optimization_level": 1,
    # A sum that XLA hands to the library YNNPACK would keep its loop from being one kernel.
    "xla_cpu_experimental_ynn_fusion_type": "",
}
# LLVM unrolls a sum of up to this many terms, and only then vectorises what is around it.
UNROLLED = 12
_OURS = contextvars.ContextVar("compiling our own program for a CPU", default=False)


def is_tracing() -> bool:
    """Whether a caller's transformation is open, as it may be though no argument is traced."""
    state = get_opaque_trace_state()
    with jax.core.eval_context():
        return state != get_opaque_trace_state()


def on_cpu() -> bool:
    """Whether work goes to a CPU now, which on a machine with a GPU it may."""
    chosen = jax.config.values["jax_default_device"]
    return (getattr(chosen, "platform", chosen) or jax.default_backend()) == "cpu"


def stored[R](tree: R) -> R:
    """The same finite numbers, which XLA then works out once.

    On a CPU it repeats cheap arithmetic for every element that uses the result, and it drops
    `optimization_barrier` before it decides that. A division it never repeats.
    """
    return jax.tree.map(lambda leaf: leaf / (1 + 0 * leaf), tree)


def lanewise[R](function: Callable[..., R]) -> Callable[..., R]:
    """For code whose arrays all end in the axis of lanes, and broadcast along it by design."""
    return jax.numpy_rank_promotion("allow")(function)


def blend(mask: Any, first: Any, second: Any) -> Any:
    """`where` of finite numbers. A choice that is constant on the last axis would not vectorise."""
    return first * mask + second * ~mask


def summed(terms: Any, axis: int) -> Any:
    """`sum` along an axis that is not the last, in parts, which is twice as fast on a CPU."""
    size = terms.shape[axis]
    count = max(-(-size // UNROLLED), 1)
    cuts = itertools.pairwise(size * part // count for part in range(count + 1))
    parts = (jax.lax.slice_in_dim(terms, *ends, axis=axis).sum(axis=axis) for ends in cuts)
    return functools.reduce(jax.lax.add, parts)


@contextlib.contextmanager
def ours() -> Iterator[None]:
    """Within it, jts traces a program of its own for a CPU."""
    token = _OURS.set(True)
    try:
        yield
    finally:
        _OURS.reset(token)


def whole[R](loop: Callable[[], R]) -> R:
    """On a CPU, compile a loop as one kernel, where XLA would dispatch each operation of each step.

    Nothing in it may sort, scatter or call LAPACK. A caller's `vmap` would bring scatters, so this
    applies only within a program that jts compiles itself.
    """
    if not _OURS.get():
        return loop()
    traced, shapes = jax.make_jaxpr(loop, return_shape=True)()

    def call(inputs: list) -> tuple[list, list]:
        # XLA aborts on such a call if it has an input that nothing uses.
        return jax.core.eval_jaxpr(traced.jaxpr, inputs), inputs

    found, _ = jax.lax.optimization_barrier(
        xla_metadata_call(call, xla_cpu_small_call="true", inlineable="false")(traced.consts)
    )
    return jax.tree.unflatten(jax.tree.structure(shapes), found)


def jit[R](function: Callable[..., R], **options: Any) -> Callable[..., R]:
    return _outermost(functools.partial(jax.jit, **options), function)


def filter_jit[R](function: Callable[..., R]) -> Callable[..., R]:
    """`jit` of the arguments that are arrays, with all else static."""
    return _outermost(eqx.filter_jit, function)


def _outermost(compiler: Callable, function: Callable) -> Callable:
    """Only the outermost `jit` may have options."""
    plain, quick = compiler(function), compiler(function, compiler_options=OPTIONS)

    @functools.wraps(function)
    def call(*args: Any, **kwargs: Any) -> Any:
        if is_tracing():
            return plain(*args, **kwargs)
        if not on_cpu():
            return accelerated(plain, *args, **kwargs)
        with ours():
            return quick(*args, **kwargs)

    return call


def accelerated(program: Callable, *args: Any, **kwargs: Any) -> Any:
    """Every program that a GPU or a TPU runs passes through here, where a test can see it."""
    return program(*args, **kwargs)
