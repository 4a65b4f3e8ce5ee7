"""The folder that a run leaves: its tables and plots, and all that it takes to repeat it."""

import contextlib
import dataclasses
import errno
import importlib.metadata
import json
import os
import platform
import secrets
import shutil
import sys
import time
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import pandas as pd
import tomli_w

from jts.errors import InputError
from jts.io import interrupts
from jts.io.configs import Config
from jts.io.writing import write
from jts.reporting import printable

SHOWN_ROWS = 80
# A sweep reads each run's tables back from these files, which keep their types.
KEPT = ".table.parquet"


@dataclasses.dataclass(frozen=True)
class Results:
    folder: Path
    swept: bool = False

    def table(self, name: str, frame: pd.DataFrame, shown: bool = True) -> None:
        """Save it as CSV, and print it if it is short and to be `shown`."""
        frame = frame.reset_index() if any(frame.index.names) else frame
        write(frame, self.folder / f"{name}.csv")
        if self.swept:
            write(frame, self.folder / f"{name}{KEPT}")
        elif shown and len(frame) <= SHOWN_ROWS:
            text = frame.to_string(index=False, float_format="{:.4g}".format, na_rep="")
            print(f"\n{name}\n{printable(text)}", flush=True)

    def figure(self, name: str, figure: Any) -> None:
        figure.savefig(self.folder / f"{name}.png", dpi=110)


@contextlib.contextmanager
def collecting(folder: Path, config: Config, device: str, swept: bool = False) -> Iterator[Results]:
    """A draft folder, which takes its name only if the run succeeds."""
    if folder.exists() and (not folder.is_dir() or any(folder.iterdir())):
        raise InputError(f"{folder} is there already, and results replace nothing. Change --out.")
    folder = folder.resolve()
    draft, started = folder.with_name(f".{secrets.token_hex(4)}"), time.perf_counter()
    draft.mkdir(parents=True)
    try:
        yield Results(draft, swept)
        resolved = tomli_w.dumps(config.model_dump(mode="json", exclude_none=True))
        (draft / "config.toml").write_text(resolved, encoding="utf-8")
        record = {
            "seed": config.seed,
            "device": device,
            "precision": config.precision,
            "seconds": round(time.perf_counter() - started, 1),
            "platform": platform.platform(),
            "cores": os.cpu_count(),
            "versions": {"python": platform.python_version(), **_versions()},
        }
        (draft / "run.json").write_text(json.dumps(record, indent=2), encoding="utf-8")
        interrupts.check()
    except BaseException as error:
        shutil.rmtree(draft, ignore_errors=True)
        if isinstance(error, OSError):
            error.filename = str(error.filename or draft).replace(str(draft), str(folder))
        raise
    _publish(draft, folder)


def _publish(draft: Path, folder: Path) -> None:
    """Windows renames no folder over another, and one that is there keeps its permissions."""
    try:
        if not folder.exists():
            draft.rename(folder)
        elif any(folder.iterdir()):
            raise FileExistsError(errno.EEXIST, "It is no longer empty")
        else:
            for entry in list(draft.iterdir()):
                shutil.move(entry, folder / entry.name)
            draft.rmdir()
    except OSError as error:
        raise InputError(f"{folder}: {error.strerror}. The results are kept in {draft}.") from None


def _versions() -> dict[str, str]:
    """Of the packages that the run imported."""
    found = {}
    for name in sorted(
        {module.partition(".")[0] for module in sys.modules} - sys.stdlib_module_names
    ):
        with contextlib.suppress(importlib.metadata.PackageNotFoundError):
            found[name] = importlib.metadata.version(name)
    return found
