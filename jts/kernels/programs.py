"""Keep traced programs between processes. JAX's cache spares compiling, but not tracing."""

import contextlib
import functools
import hashlib
import os
import sys
import types
from collections.abc import Callable
from pathlib import Path
from typing import Any

import jax

from jts.kernels import compiling

SUFFIX = "-traced-cache"
_folder: Path | None = None


def keep_in(folder: Path | None) -> None:
    """For the rest of the process. Whoever can write to `folder` can change what jts computes."""
    global _folder
    _folder = folder


def kept(function: Callable, identity: tuple) -> Callable:
    """`compiling.jit` of a function that `identity` and the source of jts determine."""
    plain, loaded = compiling.jit(function), {}

    def call(*args: Any) -> Any:
        if _folder is None or not compiling.on_cpu() or (name := _name(identity)) is None:
            return plain(*args)
        leaves, structure = jax.tree.flatten(args)
        shapes = (
            structure,
            *((leaf.shape, leaf.dtype, leaf.sharding) for leaf in leaves),
            jax.numpy.result_type(float),
        )
        if shapes not in loaded:
            digest = hashlib.sha256(repr((name, shapes, _source())).encode()).hexdigest()
            exported = _exported(_folder / f"{digest}{SUFFIX}", function, structure, leaves)
            loaded[shapes] = compiling.jit(exported.call)
        return loaded[shapes](*leaves)

    return call


def _exported(path: Path, function: Callable, structure: Any, leaves: list) -> jax.export.Exported:
    _register_tuples()
    with contextlib.suppress(OSError):
        stored = path.read_bytes()
        if hashlib.sha256(stored[32:]).digest() == stored[:32]:
            return jax.export.deserialize(bytearray(stored[32:]))
    flat = jax.jit(lambda *leaves: function(*jax.tree.unflatten(structure, leaves)))
    with compiling.ours():
        data = bytes(jax.export.export(flat)(*leaves).serialize())
    with contextlib.suppress(OSError):
        (draft := path.with_name(f"{os.getpid()}-{path.name}")).write_bytes(
            hashlib.sha256(data).digest() + data
        )
        draft.replace(path)
    # As a later run will read it, so that JAX's cache knows it again.
    return jax.export.deserialize(bytearray(data))


def _name(value: Any) -> str | None:
    """What tells a static value from all others in any process, or None if nothing does."""
    if isinstance(value, types.FunctionType):
        ours = value.__module__.startswith("jts.") and "<" not in value.__qualname__
        return f"{value.__module__}.{value.__qualname__}" if ours else None
    if isinstance(value, tuple):
        names = list(map(_name, value))
        return None if None in names else repr(names)
    if value is None or isinstance(value, int | float | str | jax.sharding.PartitionSpec):
        return repr(value)
    return getattr(value, "identity", None)


@functools.cache
def _source() -> str:
    files = sorted(Path(__file__).parents[1].rglob("*.py"))
    digest = hashlib.sha256(b"".join(file.read_bytes() for file in files))
    return f"{jax.__version__} {digest.hexdigest()}"


_REGISTERED: set[type] = set()


def _register_tuples() -> None:
    """A program's results are NamedTuples of jts."""
    for name, module in list(sys.modules.items()):
        for kind in vars(module).values() if name.startswith("jts.") else ():
            own = isinstance(kind, type) and issubclass(kind, tuple) and kind.__module__ == name
            if own and kind not in _REGISTERED:
                _REGISTERED.add(kind)
                jax.export.register_namedtuple_serialization(
                    kind, serialized_name=f"{name}.{kind.__name__}"
                )
