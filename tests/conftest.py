import gc
import logging
import os

import jax
import pytest
from jax.experimental.compilation_cache import compilation_cache

from jts.kernels import programs

jax.config.update("jax_numpy_rank_promotion", "raise")
# As in the command: the libraries make a million objects, none of them garbage.
gc.set_threshold(200_000)
# Each command would otherwise compile all the source again.
os.environ.pop("PYTHONDONTWRITEBYTECODE", None)


@pytest.fixture
def notes(caplog):
    """Everything that jts logs, as one text."""
    caplog.set_level(logging.INFO, logger="jts")
    return lambda: caplog.text


@pytest.fixture(scope="session", autouse=True)
def kept_kernels(tmp_path_factory):
    """The workers and their commands share one cache of traced and compiled programs."""
    folder = tmp_path_factory.getbasetemp()
    folder = (folder.parent if "PYTEST_XDIST_WORKER" in os.environ else folder) / "kernels"
    folder.mkdir(mode=0o700, exist_ok=True)
    os.environ["JAX_COMPILATION_CACHE_DIR"] = str(folder)
    programs.keep_in(folder)
    jax.config.update("jax_compilation_cache_dir", str(folder))
    jax.config.update("jax_persistent_cache_min_compile_time_secs", 0.1)
    compilation_cache.reset_cache()


@pytest.fixture(scope="module")
def released():
    """Each compiled program holds many memory maps, and Linux allows a process only 65,530."""
    yield
    jax.clear_caches()


def pytest_configure(config):
    """Each worker keeps to a core. XLA's threads spin, and would starve the other workers."""
    if hasattr(config, "workerinput") and hasattr(os, "sched_setaffinity"):
        cores = sorted(os.sched_getaffinity(0))
        os.sched_setaffinity(0, {cores[int(config.workerinput["workerid"][2:]) % len(cores)]})
