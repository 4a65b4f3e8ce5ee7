"""The one exception that jts raises for input it cannot use, and checks that all layers share."""

import numbers
import os
import sys
from collections.abc import Collection


class InputError(ValueError):
    """Says what is wrong, where, and what to do. The command line shows it without a traceback."""


_FORKED_FROM_JAX: list[bool] = []


def _note_fork() -> None:
    bridge = sys.modules.get("jax._src.xla_bridge")
    # JAX has no public way to ask this that would not start it.
    if bridge and getattr(bridge, "backends_are_initialized", lambda: True)():
        _FORKED_FROM_JAX.append(True)


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_note_fork)


def require_unforked() -> None:
    """Refuse to compute in a fork of a process that has used JAX, whose threads it lacks."""
    if _FORKED_FROM_JAX:
        raise InputError(
            "This process was forked from one that had used JAX, and would hang. Start workers with"
            ' multiprocessing.get_context("spawn"), or give jts all the series in one call.'
        )


def require_count(name: str, value: object, most: int, least: int = 1) -> None:
    """Refuse anything but a whole number from `least` to `most`."""
    whole = isinstance(value, numbers.Integral) and not isinstance(value, bool)
    if not whole or not least <= int(value) <= most:  # type: ignore[call-overload]
        raise InputError(f"{name} must be a whole number from {least} to {most:,}, not {value!r}.")


class NoRows(InputError):
    """A table has a header, and nothing below it."""


def require_choice(name: str, choice: object, choices: Collection[str]) -> None:
    if choice not in choices:
        raise InputError(f"{name} must be one of {', '.join(choices)}, not {choice!r}.")
