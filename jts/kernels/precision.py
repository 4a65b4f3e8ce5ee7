"""Double precision for eager calls, without touching JAX's global configuration."""

import contextlib
import functools
import threading
from collections.abc import Callable, Iterator
from typing import ParamSpec, TypeVar

import jax
import numpy as np

P = ParamSpec("P")
R = TypeVar("R")


# Batched LAPACK calls from two threads at once can deadlock in XLA's CPU thread pool.
_ONE_AT_A_TIME = threading.RLock()


@contextlib.contextmanager
def eagerly() -> Iterator[None]:
    """Run JAX code now and in float64, on this thread only, even inside a caller's trace."""
    with _ONE_AT_A_TIME, jax.core.eval_context(), jax.enable_x64(True):
        yield


def is_traced(tree: object) -> bool:
    return any(isinstance(leaf, jax.core.Tracer) for leaf in jax.tree.leaves(tree))


def precise(function: Callable[P, R]) -> Callable[P, R]:
    """Called eagerly, `function` may use float64 and returns NumPy leaves.

    Under a caller's `jit`, `vmap` or `grad`, precision is the caller's: switching it inside a
    trace would break the transformation.
    """

    @functools.wraps(function)
    def call(*args: P.args, **kwargs: P.kwargs) -> R:
        if is_traced((args, kwargs)):
            return function(*args, **kwargs)
        with eagerly():
            return jax.tree.map(np.asarray, function(*args, **kwargs))

    return call
