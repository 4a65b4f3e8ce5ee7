"""The settings of JAX under which jts is quickest. They hold for the whole process."""

import os
import sys

lazy import jax

from jts.reporting import log
lazy from jts.io import caching

MOST_CPU_DEVICES = 4


def quick_start() -> None:
    """Use all of the CPU's cores, and keep compiled programs for later runs, as the command does.

    Call it first, before anything has been computed with JAX. It changes JAX's settings for the
    whole process, and quiets XLA's log.
    """
    late = "jax" in sys.modules
    prepare()
    try:
        if late and jax.config.values["jax_num_cpu_devices"] < 0:
            jax.config.update("jax_num_cpu_devices", int(os.environ["JAX_NUM_CPU_DEVICES"]))
    except RuntimeError:
        log.warning("JAX has started, and keeps its devices. Call jts.quick_start() sooner.")
    caching.cache_compilation()


def prepare() -> None:
    """What JAX reads from the environment. This imports nothing."""
    # XLA prints a false alarm for each kernel that it loads from the cache.
    os.environ["TF_CPP_MIN_LOG_LEVEL"] = "3"
    # XLA spreads small matrices badly over cores, unless each is a device.
    cores = min(os.process_cpu_count() or 1, MOST_CPU_DEVICES)
    os.environ.setdefault("JAX_NUM_CPU_DEVICES", str(cores))
