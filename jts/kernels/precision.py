"""The precision of eager calls, double by default, which leaves JAX's global settings alone."""

import contextlib
import functools
import importlib
import threading
from collections.abc import Callable, Iterator
from typing import Any

import jax
import numpy as np
from threadpoolctl import ThreadpoolController

from jts.errors import InputError, require_unforked
from jts.kernels import devices

# Batched LAPACK calls from two threads at once can deadlock in XLA's CPU thread pool.
_ONE_AT_A_TIME = threading.RLock()


@contextlib.contextmanager
def eagerly() -> Iterator[None]:
    """Run JAX code now, as `devices.using` chose, on this thread only, even inside a trace."""
    require_unforked()
    elsewhere = devices.chosen().device
    with (
        _ONE_AT_A_TIME,
        # Its idle threads spin, and take a third of the time from XLA's.
        _libraries().limit(limits=1, user_api="blas"),
        jax.core.eval_context(),
        jax.enable_x64(devices.is_double()),
        # Accelerators would otherwise multiply float32 matrices with three digits. A CPU keeps all,
        # and asking for them there makes some products thirty times as slow.
        jax.default_matmul_precision(None if devices.is_cpu() else "highest"),
        jax.default_device(devices.local()[0]) if elsewhere else contextlib.nullcontext(),
    ):
        yield


@functools.cache
def _libraries() -> ThreadpoolController:
    importlib.import_module("scipy.linalg")  # whose BLAS JAX calls
    return ThreadpoolController()


def checked_key(key: Any) -> jax.Array:
    if not isinstance(key, jax.Array) or jax.random.key_data(key).ndim != 1:
        raise InputError(f"key must be one PRNG key, such as jax.random.key(0), not {key!r}.")
    return key


def key_or_default(key: Any) -> jax.Array:
    return checked_key(jax.random.key(0) if key is None else key)


def seed_of(key: jax.Array) -> list[int]:
    """For NumPy's generators."""
    return np.asarray(jax.random.key_data(key)).tolist()


def is_traced(tree: object) -> bool:
    return any(isinstance(leaf, jax.core.Tracer) for leaf in jax.tree.leaves(tree))


def precise[**P, R](function: Callable[P, R]) -> Callable[P, R]:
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
