"""The one exception that jts raises for input it cannot use."""

import numbers
from collections.abc import Collection


class InputError(ValueError):
    """Says what is wrong, where, and what to do. The command line shows it without a traceback."""


def require_count(name: str, value: object, most: int, least: int = 1) -> None:
    """Refuse anything but a whole number from `least` to `most`."""
    whole = isinstance(value, numbers.Integral) and not isinstance(value, bool)
    if not whole or not least <= int(value) <= most:  # type: ignore[call-overload]
        raise InputError(f"{name} must be a whole number from {least} to {most:,}, not {value!r}.")


def require_choice(name: str, choice: object, choices: Collection[str]) -> None:
    if choice not in choices:
        raise InputError(f"{name} must be one of {', '.join(choices)}, not {choice!r}.")
