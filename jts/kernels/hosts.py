"""Exchanges between the processes of `jax.distributed`. All must make the same calls."""

import io
from collections.abc import Sequence
from typing import Any, TypeVar

import jax
import numpy as np

from jts.errors import InputError
from jts.kernels.batching import power_of_two

T = TypeVar("T")


def gathered(*arrays: Any) -> list[list[np.ndarray]]:
    """Every host's arrays, of any shapes, in the order of the hosts."""
    from jax.experimental import multihost_utils

    np.savez(message := io.BytesIO(), *arrays)
    data = np.frombuffer(message.getvalue(), np.uint8)
    try:
        sizes = np.ravel(multihost_utils.process_allgather(np.uint32(len(data))))
    except (jax.errors.JaxRuntimeError, ValueError) as error:
        raise InputError("Another host has stopped, or cannot be reached. See its log.") from error
    padded = np.pad(data, (0, power_of_two(sizes.max()) - len(data)))
    every = np.reshape(multihost_utils.process_allgather(padded), (len(sizes), -1))
    return [
        list(np.load(io.BytesIO(row[:size].tobytes()), allow_pickle=False).values())
        for row, size in zip(every, sizes, strict=True)
    ]


def share(jobs: Sequence[T]) -> list[T]:
    """This host's. All have as many, so the last round may repeat some of the first jobs."""
    count = jax.process_count()
    return [jobs[(at + jax.process_index()) % len(jobs)] for at in range(0, len(jobs), count)]


def exchanged(tree: T) -> list[T]:
    """Every host's, for trees of one structure."""
    leaves, structure = jax.tree.flatten(tree)
    return [jax.tree.unflatten(structure, part) for part in gathered(*leaves)]
