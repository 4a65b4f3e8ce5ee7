"""A config's `sweep`: a run for each combination of some keys' values, which can be resumed."""

import dataclasses
import hashlib
import itertools
import json
import math
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import jax
import pandas as pd

from jts.errors import InputError
from jts.io import configs
from jts.io.configs import Config
from jts.io.results import KEPT, Results
from jts.reporting import log

MOST_RUNS, RUNS = 10_000, "runs"


@dataclasses.dataclass(frozen=True)
class Run:
    values: dict[str, Any]  # by their dotted keys
    config: Config

    @property
    def name(self) -> str:
        """It changes with any key, and with any file that one names."""
        keys = self.config.model_dump(mode="json")
        # A config's paths have been made absolute.
        named = filter(Path.is_absolute, (Path(str(x)) for x in jax.tree.leaves(keys)))
        stamps = [(p.stat().st_size, p.stat().st_mtime_ns) for p in named if p.exists()]
        text = json.dumps([keys, stamps], sort_keys=True)
        return hashlib.sha256(text.encode()).hexdigest()[:12]


def runs(keys: dict[str, Any], kind: type[Config], path: Path, changes: list[str]) -> list[Run]:
    """All are checked before any is begun. `changes` are as in `configs.load`."""
    keys = dict(keys)
    axes = dict(_flattened(sweep)) if isinstance(sweep := keys.pop("sweep"), dict) else {}
    if not axes or "job" in axes or not all(isinstance(own, list) and own for own in axes.values()):
        raise InputError(f"{path}: [sweep] gives keys other than job a list each: seed = [0, 1].")
    for name in axes.keys() & {change.partition("=")[0].strip() for change in changes}:
        raise InputError(f"{path} sweeps {name}. To change it, pass --set sweep.{name}=[...].")
    if (count := math.prod(map(len, axes.values()))) > MOST_RUNS:
        raise InputError(f"{path}: the sweep has {count:,} runs, and the limit is {MOST_RUNS:,}.")
    found = []
    for combination in itertools.product(*axes.values()):
        own, values = keys, dict(zip(axes, combination, strict=True))
        for name, value in values.items():
            own = configs.with_key(own, name, value)
        found.append(Run(values, configs.checked(kind, own, path)))
    return found


def run(every: list[Run], folder: Path, work: Callable[[Config, Path], None]) -> None:
    """Each run has a folder, and is skipped if that is there. Their tables are then joined."""
    if folder.exists() and not (folder / RUNS).is_dir() and any(folder.iterdir()):
        raise InputError(f"{folder} is there already, and holds no sweep. Change --out.")
    tables: dict[str, list[pd.DataFrame]] = {}
    for number, each in enumerate(every, 1):
        own = folder / RUNS / each.name
        words = ", ".join(f"{name}={value}" for name, value in each.values.items())
        log.info("Run %d of %d%s: %s.", number, len(every), " is done" * own.exists(), words)
        if not own.exists():
            work(each.config, own)
        for path in sorted(own.glob(f"*{KEPT}")):
            table = pd.read_parquet(path)
            for name, value in reversed((each.values | {"run": own.name}).items()):
                cell = json.dumps(value) if isinstance(value, list | dict) else value
                table.insert(0, f"sweep.{name}" if name in table else name, cell)
            tables.setdefault(path.name.removesuffix(KEPT), []).append(table)
    for name, parts in tables.items():
        Results(folder).table(name, pd.concat(parts, ignore_index=True))


def _flattened(table: dict[str, Any], start: str = "") -> Iterator[tuple[str, Any]]:
    for name, value in table.items():
        if isinstance(value, dict):
            yield from _flattened(value, f"{start}{name}.")
        else:
            yield start + name, value
