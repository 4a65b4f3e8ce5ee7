import logging

import pytest


@pytest.fixture
def notes(caplog):
    """Everything that jts logs, as one text."""
    caplog.set_level(logging.INFO, logger="jts")
    return lambda: caplog.text
