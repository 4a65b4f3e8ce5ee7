"""Time whole processes, which is how peers in other environments are run."""

import os
import subprocess
import sys
import time
from pathlib import Path
from typing import Any, NamedTuple


class Run(NamedTuple):
    seconds: float
    megabytes: float
    output: str


def timed(command: list[Any], cache: Path) -> Run:
    """A whole process, from start to exit."""
    # `jts run` sets this for itself, and a user's own process would not have it.
    environment = dict(os.environ)
    environment.pop("JAX_NUM_CPU_DEVICES", None)
    environment["JAX_COMPILATION_CACHE_DIR"] = str(cache)
    start = time.perf_counter()
    with subprocess.Popen(
        list(map(str, command)), env=environment, stdout=subprocess.PIPE
    ) as process:
        output = process.stdout.read().decode()
        _, status, usage = os.wait4(process.pid, 0)
    if status:
        sys.exit(f"This failed: {command}")
    return Run(time.perf_counter() - start, usage.ru_maxrss / 1024, output)
