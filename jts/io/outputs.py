"""The results of a command: all of its files or none, and a table on stdout."""

import contextlib
import sys
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any

import pandas as pd

from jts.data import native
from jts.errors import InputError
from jts.io import interrupts, writing
from jts.io.writing import FIT_FORMATS, PLOT_FORMATS, REPORT_FORMATS, TABLE_FORMATS
from jts.reporting import counted, listing, log, printable

TERMINAL_ROWS = 24
# Of the options that take anything but a table.
FORMATS = {
    "plot": PLOT_FORMATS,
    "components": TABLE_FORMATS + PLOT_FORMATS,
    "save": FIT_FORMATS,
    "drivers": TABLE_FORMATS + PLOT_FORMATS,
    "report": REPORT_FORMATS,
}
Files = Mapping[str, Path | None]  # by the options that name them


def check(files: Files, *inputs: Path | None) -> None:
    """Refuse a file that could not be written, or would replace another of the job's."""
    given = [path for path in inputs if path]
    taken = {path.resolve() for path in given}
    for name, path in files.items():
        if path is not None:
            writing.require_destination(path, FORMATS.get(name, TABLE_FORMATS))
            if path.resolve() in taken or (path.exists() and any(map(path.samefile, given))):
                raise InputError(f"{path} is the input or another output. Choose another name.")
            if any(
                folder.is_dir() and folder.resolve() in path.resolve().parents for folder in given
            ):
                raise InputError(f"{path} is within the input folder. Choose another place.")
            taken.add(path.resolve())


def deliver(frame: pd.DataFrame | None, files: Files, **writers: Callable[[Path], Any]) -> None:
    """`frame` goes to the file `out`, or else to stdout. A failure replaces no file."""
    writers["out"] = lambda path: writing.write(frame, path)
    paths = {name: path for name, path in files.items() if path}
    with contextlib.ExitStack() as drafts:
        for name, path in paths.items():
            writers[name](drafts.enter_context(writing.replacing(path)))
    if paths:
        log.info("Wrote %s.", listing(paths.values()))
    if frame is not None and "out" not in paths:
        interrupts.check()
        _show(native.to_pandas(frame))


def _show(frame: pd.DataFrame) -> None:
    if not sys.stdout.isatty():
        sys.stdout.reconfigure(encoding="utf-8")  # type: ignore[union-attr]
        try:
            writing.write_text(frame, sys.stdout)
            sys.stdout.flush()
        except OSError as error:
            error.filename = "standard output"
            raise
        return
    digits = frame.select_dtypes(float).abs().median().median()
    form = "{:,.2f}" if digits >= 10 else "{:.4g}"
    head = frame.head(TERMINAL_ROWS)
    print(printable(head.to_string(index=False, float_format=form.format, na_rep="")))
    if (rest := len(frame) - TERMINAL_ROWS) > 0:
        print(f"... and {counted(rest, 'more row')}. Pass --out FILE to keep them all.")
