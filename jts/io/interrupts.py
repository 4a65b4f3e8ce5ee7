"""Heed a Ctrl-C that Python would drop.

Python raises it wherever the program happens to be. In a callback of the garbage collector, such
as JAX's, it is only printed, and the program goes on.
"""

import contextlib
import sys
import threading
from collections.abc import Iterator
from typing import Any

_DROPPED: list[BaseException] = []


@contextlib.contextmanager
def heeded() -> Iterator[None]:
    """An interrupt or exit that is dropped within it is raised by `check`, or at its end."""
    if threading.current_thread() is not threading.main_thread():
        yield  # signals go to the main thread
        return
    earlier = sys.unraisablehook

    def keep(dropped: Any) -> None:
        if isinstance(dropped.exc_value, KeyboardInterrupt | SystemExit):
            _DROPPED.append(dropped.exc_value)
        else:
            earlier(dropped)

    sys.unraisablehook = keep
    try:
        yield
    finally:
        sys.unraisablehook = earlier
        check()


def check() -> None:
    if _DROPPED and threading.current_thread() is threading.main_thread():
        first = _DROPPED[0]
        _DROPPED.clear()
        raise first
