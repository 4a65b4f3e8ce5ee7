import logging
import os

import jax
import pytest


@pytest.fixture
def notes(caplog):
    """Everything that jts logs, as one text."""
    caplog.set_level(logging.INFO, logger="jts")
    return lambda: caplog.text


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
