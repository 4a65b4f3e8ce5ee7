"""Exchanges between the processes of `jax.distributed`. All must make the same calls."""

import io
from collections.abc import Sequence
from typing import Any

import jax
import numpy as np
lazy from jax.experimental import multihost_utils

from jts.errors import InputError
from jts.kernels.batching import power_of_two


def gathered(*arrays: Any) -> list[list[np.ndarray]]:
    """Every host's arrays, of any shapes, in the order of the hosts."""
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


def share[T](jobs: Sequence[T]) -> list[T]:
    """This host's. All have as many, so the last round may repeat some of the first jobs."""
    count = jax.process_count()
    return [jobs[(at + jax.process_index()) % len(jobs)] for at in range(0, len(jobs), count)]


def exchanged[T](tree: T) -> list[T]:
    """Every host's, for trees of one structure."""
    leaves, structure = jax.tree.flatten(tree)
    return [jax.tree.unflatten(structure, part) for part in gathered(*leaves)]
