"""Notes and progress. Notes go to the logger `jts`: choices as INFO, trouble as WARNING."""

import contextlib
import logging
import re
import time
from collections.abc import Collection, Iterable, Iterator, Sized
from numbers import Integral
from typing import Any

lazy from rich.console import Console
lazy from rich.progress import Progress

log = logging.getLogger("jts")

SECONDS_BEFORE_BAR = 1.5
SECONDS_BETWEEN_LINES = 10.0


def track[T](items: Iterable[T], description: str, total: int | None = None) -> Iterator[T]:
    """Yield `items`. Long work gets a bar on a terminal or in a notebook, and notes elsewhere.

    `total` says how many there are, or may be, if they have no length.
    """
    total = len(items) if isinstance(items, Sized) else total
    started = noted = time.monotonic()
    bar = None
    with contextlib.ExitStack() as stack:
        for done, item in enumerate(items):
            now = time.monotonic()
            if bar is None and now - started > SECONDS_BEFORE_BAR:
                console = Console(stderr=True)
                hidden = not (console.is_terminal or console.is_jupyter)
                bar = Progress(console=console, transient=True, disable=hidden)
                task = bar.add_task(description, total=total)
                if not hidden:
                    stack.enter_context(bar)
            if bar is not None:
                bar.update(task, completed=done)
                if bar.disable and now - noted > SECONDS_BETWEEN_LINES:
                    share = f"{100 * done // total}%" if total else f"{done:,} done"
                    log.info("%s: %s", description, share)
                    noted = now
            yield item


def listing(items: Iterable[object], most: int = 5, separator: str = ", ") -> str:
    """`a, b and 7 more`."""
    words = [str(item) for item in items]
    if len(words) > most:
        words = [*words[:most], f"{len(words) - most:,} more"]
    return " and ".join(filter(None, [separator.join(words[:-1]), *words[-1:]]))


def counted(count: Any, noun: str) -> str:
    """`1 value`, or `1,200 values`."""
    return f"{count:,} {noun}{'s' * (int(count) != 1 and not noun.endswith('series'))}"


def numbered(word: str, numbers: Iterable[Any]) -> str:
    """`line 3`, or `lines 1 to 52 and 90`."""
    runs: list[list[Any]] = []
    for number in numbers:
        if runs and isinstance(number, Integral) and runs[-1][-1] == number - 1:
            runs[-1].append(number)
        else:
            runs.append([number])
    parts = [part for run in runs for part in ([f"{run[0]} to {run[-1]}"] if len(run) > 2 else run)]
    return f"{word}{'s' * (sum(map(len, runs)) > 1)} {listing(parts, most=10)}"


def unused(name: str, taken: Collection[str]) -> str:
    """`name`, with a number if it is taken."""
    numbered = (f"{name} {number + 2}" for number in range(len(taken)))
    return next(choice for choice in (name, *numbered) if choice not in taken)


def printable(text: str) -> str:
    """`text` with control characters spelled out, so that it cannot steer a terminal."""
    return re.sub(r"[\x00-\x09\x0b-\x1f\x7f-\x9f]", lambda match: repr(match[0])[1:-1], text)
