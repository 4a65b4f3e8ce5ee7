"""Which devices work, in which precision, and how a batch is spread over them."""

import contextlib
import contextvars
import functools
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple, get_args

import jax
import numpy as np
from jax.sharding import Mesh, NamedSharding, PartitionSpec

from jts.choices import Device, Precision
from jts.errors import InputError, require_choice, require_unforked
from jts.kernels import compiling, programs
from jts.kernels.batching import power_of_two

# An accelerator takes batches as many times a CPU's as it has this many bytes, within a bound.
BYTES_A_BATCH, MOST_BATCHES = 2**30, 64
WHOLE, SPLIT = PartitionSpec(), PartitionSpec("batch")


class Runtime(NamedTuple):
    """None leaves a choice open."""

    device: Device | None = None
    precision: Precision | None = None

    def over(self, other: "Runtime") -> "Runtime":
        return Runtime(self.device or other.device, self.precision or other.precision)


_CHOSEN = contextvars.ContextVar("runtime", default=Runtime())  # noqa: B039
_BRIEF = contextvars.ContextVar("brief", default=False)


@contextlib.contextmanager
def using(device: Device | None = None, precision: Precision | None = None) -> Iterator[None]:
    """Within it, jts works on all local devices of that kind, and in that precision.

    Args:
        device: "cpu", "gpu" or "tpu". By default, JAX's own choice.
        precision: "float32" or "float64". By default float64, but on a TPU.

    >>> with using("cpu", "float32"):
    ...     is_double()
    False
    """
    require_unforked()
    require_choice("device", device or "cpu", get_args(Device))
    require_choice("precision", precision or "float64", get_args(Precision))
    token = _CHOSEN.set(Runtime(device, precision).over(chosen()))
    try:
        local()
        yield
    finally:
        _CHOSEN.reset(token)


@contextlib.contextmanager
def briefly(brief: bool) -> Iterator[None]:
    """For a small job: `spread` uses one device, which compiles sooner."""
    token = _BRIEF.set(brief)
    try:
        yield
    finally:
        _BRIEF.reset(token)


def chosen() -> Runtime:
    return _CHOSEN.get()


def local() -> tuple[Any, ...]:
    kind, default = chosen().device, jax.config.values["jax_default_device"]
    if kind is None and isinstance(default, jax.Device):
        return (default,)
    try:
        return tuple(jax.local_devices(backend=kind or default)[: 1 if _BRIEF.get() else None])
    except RuntimeError:
        extra = "cuda" if kind == "gpu" else kind
        raise InputError(
            f"JAX finds no {str(kind).upper()} here. If there is one, install jts with its extra"
            f" [{extra}]. Otherwise choose the device cpu."
        ) from None


def is_double() -> bool:
    return (chosen().precision or ("float32" if local()[0].platform == "tpu" else "")) != "float32"


def is_cpu() -> bool:
    return local()[0].platform == "cpu"


def run(function: Callable, *args: Any, **static: Any) -> Any:
    """A small job, with its results on the host. Under a trace, a plain call."""
    if compiling.is_tracing():
        return function(*args, **static)
    args = jax.device_put(args)
    program = _program(function, (), None, tuple(static.items()))
    return jax.device_get(program(*args))


def room() -> int:
    """How many times a CPU's batch fits one device. A CPU's is sized to its cache."""
    memory = (local()[0].memory_stats() or {}).get("bytes_limit", 0)
    return min(1 << max((memory // BYTES_A_BATCH).bit_length() - 1, 0), MOST_BATCHES)


def batch_size(usual: int, items: int) -> int:
    """For `spread`: `usual` on each CPU, and more on an accelerator if there are `items` for it."""
    count = len(local())
    return count * max(usual, min(usual * room(), power_of_two(items / count)))


def placed(tree: Any, whole: bool = False) -> Any:
    """Where `spread` wants it, for arguments that serve many calls."""
    if len(devices := local()) == 1:
        return jax.device_put(tree)
    return jax.device_put(tree, NamedSharding(_mesh(devices), WHOLE if whole else SPLIT))


def spread(*whole: int) -> Callable[[Callable], Callable]:
    """Compile a function so that each device takes a part of its arguments' leading axis.

    Those at the positions `whole` go to all devices. Keyword arguments are static.
    """

    def decorate(function: Callable) -> Callable:
        def call(*args: Any, **static: Any) -> Any:
            parts = tuple(WHOLE if place in whole else SPLIT for place in range(len(args)))
            return _program(function, local(), parts, tuple(static.items()))(*args)

        return call

    return decorate


@functools.cache
def _program(function: Callable, devices: tuple, parts: Any, static: tuple) -> Callable:
    bound: Callable = functools.wraps(function)(functools.partial(function, **dict(static)))
    if len(devices) > 1:
        mesh = _mesh(devices)
        bound = jax.shard_map(bound, mesh=mesh, in_specs=parts, out_specs=SPLIT, check_vma=False)
    return programs.kept(bound, (function, parts, static))


def _mesh(devices: tuple) -> Mesh:
    return Mesh(np.array(devices), ("batch",))
