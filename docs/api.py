"""Write docs/api.md from the docstrings: `python docs/api.py`."""

import inspect
import re
from collections.abc import Iterator
from pathlib import Path

import jts

HEAD = "# API reference\n\nThis page is made from the docstrings by `python docs/api.py`.\n"


def entries(name: str, thing: object, depth: int) -> Iterator[str]:
    thing = getattr(thing, "fget", None) or getattr(thing, "func", thing)
    text = inspect.cleandoc(thing.__doc__ or "")
    # A dataclass or a named tuple with no docstring is given its signature as one.
    generated = text.startswith(getattr(thing, "__name__", "") + "(")
    text = "" if generated else text.partition("\n\n>>>")[0]
    text = re.sub(r"(?m)^(?:Args|Attributes):$", "", text)
    text = re.sub(r"(?m)^    (\*{0,2}\w+):", r"- `\1`:", text)
    text = re.sub(r"(?m)^ {8}(?=\S)", "  ", text)
    yield f"{'#' * depth} `{name}`\n\n" + re.sub(r"\n{3,}", "\n\n", text)


def signature(thing: object) -> str:
    parts, starred = [], False
    for each in inspect.signature(thing).parameters.values():
        if each.kind is each.KEYWORD_ONLY and not starred:
            parts.append("*")
        starred |= each.kind in (each.KEYWORD_ONLY, each.VAR_POSITIONAL)
        plain = isinstance(each.default, int | float | str | tuple | None)
        shown = "" if each.default is each.empty else f"={each.default!r}" if plain else "=…"
        stars = {each.VAR_POSITIONAL: "*", each.VAR_KEYWORD: "**"}.get(each.kind, "")
        parts += [stars + each.name + shown] * (each.name != "self")
    return f"({', '.join(parts)})"


def documented(name: str, thing: object) -> Iterator[str]:
    if inspect.ismodule(thing):
        yield from entries(name, thing, 2)
        own = (n for n, v in vars(thing).items() if getattr(v, "__module__", "") == thing.__name__)
        for member in getattr(thing, "__all__", None) or [n for n in own if n[0] != "_"]:
            yield from documented(f"{name}.{member}", getattr(thing, member))
    elif inspect.isclass(thing):
        made = not (
            issubclass(thing, Exception)
            or thing.__name__ in RESULTS.split()
            or inspect.isabstract(thing)
        )
        made &= not hasattr(thing, "__members__")
        yield from entries(name + (signature(thing) if made else ""), thing, 3)
        for member, value in vars(thing).items():
            method = getattr(value, "__func__", value)
            if member[0] != "_" and member not in INTERNAL.split() and is_described(method):
                call = signature(method) if callable(method) else ""
                yield from entries(f"{thing.__name__}.{member}{call}", method, 4)
    elif callable(thing):
        yield from entries(name + signature(thing), thing, 3)


def is_described(member: object) -> bool:
    function = getattr(member, "fget", None) or getattr(member, "func", member)
    return inspect.isroutine(function) and bool(function.__doc__)


# Users get these from the verbs, and do not make them.
RESULTS = """Backtest Comparison Decomposition Fit Forecast Hierarchy Impact Reconciled
    Simulation TimeSeries"""
# The layers call these, and users need not.
INTERNAL = """components counts days drawn keeps leaves lower of only reduced rows running ticks
    twins"""


def page() -> str:
    names = sorted(
        jts.__all__, key=lambda n: (inspect.ismodule(getattr(jts, n)), n[0].isupper(), n)
    )
    parts = (part for name in names for part in documented(f"jts.{name}", getattr(jts, name)))
    return "\n".join([HEAD, "## `jts`\n", *(part.rstrip() + "\n" for part in parts)])


if __name__ == "__main__":
    Path(__file__).with_suffix(".md").write_text(page(), encoding="utf-8")
