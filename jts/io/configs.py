"""Configs: a job and its settings, read from TOML and checked before any work is done."""

import difflib
import tomllib
from pathlib import Path
from typing import Annotated, Any, get_type_hints

import pydantic
from pydantic import AfterValidator, Field, ValidationInfo

from jts.choices import Device, Precision
from jts.data.parsing.table import Options
from jts.errors import InputError
from jts.io.options import is_file_name

MAX_BYTES = 2**20


class Section(pydantic.BaseModel):
    model_config = pydantic.ConfigDict(extra="forbid", frozen=True, strict=True)


def _beside_config(path: Path, info: ValidationInfo) -> Path:
    # Links stay as they are: a virtual environment's Python is one.
    return (info.context or Path()).absolute() / path.expanduser()


def country_or_place(text: str, info: ValidationInfo) -> str:
    return str(_beside_config(Path(text), info)) if is_file_name(text) else text


# A relative path starts from the config's folder.
Place = Annotated[Path, Field(strict=False), AfterValidator(_beside_config)]
Count = Annotated[int, Field(ge=1)]


class Config(Section):
    """What every job has."""

    job: str
    seed: Annotated[int, Field(ge=0, lt=2**31)] = 0
    device: Device = "cpu"
    precision: Precision | None = None


_READING: dict[str, Any] = {name: (kind, None) for name, kind in get_type_hints(Options).items()}
Reading = pydantic.create_model("Reading", __base__=Section, sheet=(str | None, None), **_READING)


def load(path: Path, changes: list[str]) -> dict[str, Any]:
    """The config's keys, with changes such as `horizon=6` or `reading.value="units"` made."""
    if path.stat().st_size > MAX_BYTES:
        raise InputError(f"{path} is too large to be a config.")
    try:
        keys = tomllib.loads(path.read_text(encoding="utf-8-sig"))
    except (tomllib.TOMLDecodeError, UnicodeDecodeError, RecursionError) as error:
        raise InputError(f"{path} is not TOML in UTF-8. {error}.") from None
    for change in changes:
        try:
            keys = _merged(keys, tomllib.loads(change))
        except tomllib.TOMLDecodeError:
            name, equals, text = change.partition("=")
            if not equals:
                raise InputError(f"--set takes KEY=VALUE, not {change!r}.") from None
            # A shell takes the quotes off text.
            keys = with_key(keys, name, text)
    return keys


def with_key(keys: dict[str, Any], dotted: str, value: Any) -> dict[str, Any]:
    for part in reversed(dotted.strip().split(".")):
        value = {part: value}
    return _merged(keys, value)


def checked[C: "Config"](kind: type[C], keys: dict[str, Any], path: Path) -> C:
    try:
        return kind.model_validate(keys, context=path.parent)
    except pydantic.ValidationError as error:
        # A union reports once for each of its members.
        faults = {
            _key(kind, fault["loc"])[0]: _fault(kind, fault) for fault in error.errors()[::-1]
        }
        raise InputError(f"{path}: {' '.join(reversed(faults.values()))}") from None


def _fault(kind: type[Config], fault: Any) -> str:
    name, siblings = _key(kind, fault["loc"])
    if fault["type"] == "missing":
        return f"{name} is missing."
    if fault["type"] != "extra_forbidden":
        return f"{name} cannot be {fault['input']!r}. {fault['msg']}."
    known = [*siblings, *(f"reading.{key}" for key in _READING if "reading" in siblings)]
    last = str(fault["loc"][-1])
    close = [key for key in known if key == f"reading.{last}"] or difflib.get_close_matches(
        last, siblings, 1
    )
    hint = f"Did you mean {close[0]}?" if close else f"The keys are {', '.join(siblings)}."
    return f"{name} is not a key. {hint}"


def _key(kind: Any, place: tuple) -> tuple[str, list[str]]:
    """The dotted name of a place, and the keys that are allowed beside it."""
    parts, siblings = [], []
    for part in place:
        if not hasattr(kind, "model_fields"):
            break
        parts.append(str(part))
        siblings = list(kind.model_fields)
        kind = getattr(kind.model_fields.get(part), "annotation", None)
    return ".".join(parts), siblings


def _merged(old: Any, new: Any) -> Any:
    if not (isinstance(old, dict) and isinstance(new, dict)):
        return new
    if isinstance(old.get("method"), str) and isinstance(new.get("method"), dict):
        old = old | {"method": {"name": old["method"]}}
    return old | {key: _merged(old.get(key), value) for key, value in new.items()}
