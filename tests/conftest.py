import logging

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
