"""Keep compiled kernels between runs of the command. Compiling is most of a small job's time."""

import contextlib
import os
import re
import stat
import warnings
from pathlib import Path
from typing import Any

import jax
import platformdirs

from jts.kernels import programs
from jts.reporting import log

MAX_BYTES = 2**30
# JAX names an entry by its function, a hash and this.
ENTRIES = "*-cache"
TROUBLE = re.compile(r"Error (reading|writing) persistent compilation cache entry for '(.*?)'")


def cache_compilation() -> None:
    """Use the user's cache folder, or the one that JAX was given, if it is private."""
    jax.config.update("jax_persistent_cache_min_compile_time_secs", 0)
    given = jax.config.values["jax_compilation_cache_dir"]
    if given == "" or "://" in (given or ""):
        return
    folder = Path(given) if given else platformdirs.user_cache_path("jts")
    with contextlib.suppress(OSError):
        folder.mkdir(mode=0o700, parents=True, exist_ok=True)
    usable = os.access(folder, os.R_OK if given else os.W_OK)
    if usable and not is_private(folder):
        log.warning(
            "Others can write to %s, and so could run code as you. It is not used as a cache."
            " Delete it, and jts makes a private one.",
            folder,
        )
        usable = False
    jax.config.update("jax_compilation_cache_dir", str(folder) if usable else None)
    if usable:
        programs.keep_in(folder)
        _heal_on_warnings(folder)
        if not given:
            prune(folder, MAX_BYTES)


def is_private(folder: Path) -> bool:
    """Whether only this user can write there. On Windows, a user's own folders are so."""
    if not hasattr(os, "getuid"):
        return True
    status = folder.stat()
    return status.st_uid in (os.getuid(), 0) and not status.st_mode & (stat.S_IWGRP | stat.S_IWOTH)


def prune(folder: Path, most: int) -> None:
    """Delete the entries that were used longest ago, until the rest take `most` bytes."""
    # Another run may be doing the same.
    with contextlib.suppress(OSError):
        entries = {entry: entry.stat() for entry in folder.glob(ENTRIES)}
        excess = sum(status.st_size for status in entries.values()) - most
        for entry in sorted(entries, key=lambda entry: entries[entry].st_atime):
            if excess <= 0:
                break
            entry.unlink()
            excess -= entries[entry].st_size


def _heal_on_warnings(folder: Path) -> None:
    """JAX warns of a damaged entry and compiles anew, but never replaces an entry that is there."""
    show = warnings.showwarning

    def heal(message: Any, *details: Any, **more: Any) -> None:
        if not (trouble := TROUBLE.match(str(message))):
            show(message, *details, **more)
            return
        # The warning names the function, and not which of its entries.
        for entry in folder.glob(ENTRIES) if trouble[1] == "reading" else ():
            if entry.name.startswith(f"{trouble[2]}-"):
                with contextlib.suppress(OSError):
                    entry.unlink()

    warnings.filterwarnings("always", TROUBLE.pattern)
    warnings.showwarning = heal
