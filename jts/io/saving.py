"""Fits in files: a zip of NumPy arrays and one JSON text, with no pickle. See docs/updating.md."""

import dataclasses
import json
import os
import zipfile
from pathlib import Path
from typing import Any

import jax
import numpy as np
import pandas as pd
from scipy import sparse

import jts
from jts.api import fitting, inputs, status
from jts.api.engines import banked, base, counted, mixed, placement, sampled, seasonal, shared
from jts.api.fit import Fit, cooked
from jts.api.recipe import Recipe
from jts.blocks import effects, language, priors
from jts.blocks.base import Block
from jts.data import calendar, holidays, labels
from jts.data.timeseries import TimeSeries
from jts.errors import InputError
from jts.hierarchy.nodes import Hierarchy
from jts.inference import borrowing, counts, density, methods, panel, sampling
from jts.inference.bank import filtering, weighing
from jts.inference.shared import beliefs, joint, sweeps, terms
from jts.io.writing import FIT_FORMATS, replacing, require_destination
from jts.kernels import kalman
from jts.kernels.devices import Runtime
from jts.kernels.precision import seed_of
from jts.reporting import log

# The recipe's classes are the format: a change to their fields needs a new number, and a migration.
FORMAT = 1
# Raise this when the state's numbers come to mean something else. Older states are then refitted.
STATE = 1
RECIPE_CLASSES = (
    *(Recipe, TimeSeries, labels.Labels, calendar.Calendar, calendar.Step, Hierarchy, fitting.How),
    *(inputs.Inputs, holidays.Holidays, effects.Effect, priors.Normal),
    *(type(make()) for make in methods.METHODS.values()),
)
STATE_CLASSES = (
    *(
        Fit,
        Runtime,
        placement.Placement,
        base.Sentence,
        panel.Panel,
        panel.Columns,
        mixed.Mixed,
        sampled.Sampled,
        sampling.Found,
    ),
    *(
        banked.Banked,
        banked.Changed,
        weighing.Posterior,
        filtering.Choice,
        filtering.States,
        density.Data,
    ),
    *(counted.Counted, counts.Sizes, counts.Candidate, counts.State, kalman.Gaussian),
    *(seasonal.Seasons, seasonal.Adjusted, borrowing.Pattern, shared.Swept, shared.Joined),
    *(sweeps.State, beliefs.Belief, terms.Fixed, terms.Dynamic, terms.Evidence, joint.Places),
)


def _name(kind: type) -> str:
    return kind.__name__ if kind in RECIPE_CLASSES else f"{kind.__module__}.{kind.__name__}"


def _fields(kind: Any) -> list[str]:
    return list(
        getattr(kind, "_fields", None) or (field.name for field in dataclasses.fields(kind))
    )


CLASSES = {_name(kind): kind for kind in (*RECIPE_CLASSES, *STATE_CLASSES)}
LAYOUT = {"version": STATE} | {_name(kind): _fields(kind) for kind in STATE_CLASSES}


def save(fit: Fit, path: str | os.PathLike, *, reading: dict[str, Any] | None = None) -> None:
    """Write a fit, with its history, to a .jts file: whole, or not at all.

    `reading` holds the options with which `jts update` is to read new tables.
    """
    if not isinstance(fit, Fit) or fit.recipe is None:
        raise InputError("save takes a fit of one model, made by jts.fit on one host.")
    require_destination(Path(path), FIT_FORMATS)
    arrays: dict[int, np.ndarray] = {}
    parts = {
        "recipe": fit.recipe,
        "reading": reading or {},
        "state": dataclasses.replace(fit, recipe=None, runtime=Runtime()),
    }
    text = {"format": FORMAT, "jts": jts.__version__, "layout": LAYOUT}
    text |= {name: _encoded(part, arrays) for name, part in parts.items()}
    with replacing(Path(path)) as draft, zipfile.ZipFile(draft, "w") as archive:
        archive.writestr("fit.json", json.dumps(text))
        for number, array in enumerate(arrays.values()):
            with archive.open(f"{number}.npy", "w", force_zip64=True) as entry:
                np.save(entry, array, allow_pickle=False)


def load(path: str | os.PathLike) -> Fit:
    """The fit that `jts.save` wrote. Blocks of your own must be registered first."""
    return opened(Path(path))[0]


def opened(path: Path) -> tuple[Fit, dict[str, Any]]:
    """With its reading options."""
    try:
        with zipfile.ZipFile(path) as archive:
            if sum(entry.file_size for entry in archive.infolist()) > 100 * path.stat().st_size:
                raise ValueError("it unpacks to far too much")
            text = json.loads(archive.read("fit.json"))
            if text["format"] > FORMAT:
                raise InputError(f"It was saved by a newer jts, {text['jts']}. Upgrade to open it.")
            recipe, reading = (_decoded(text[name], archive) for name in ("recipe", "reading"))
            fit = _decoded(text["state"], archive) if text["layout"] == LAYOUT else None
    except InputError as error:
        raise InputError(f"{path}: {error}") from None
    except (
        zipfile.BadZipFile,
        KeyError,
        ValueError,
        TypeError,
        EOFError,
        NotImplementedError,
        RuntimeError,
    ) as error:
        raise InputError(f"{path} is damaged, or is not a fit that jts saved ({error}).") from None
    if fit is None:
        log.info("%s is from jts %s, so its history is fitted again.", path, text["jts"])
    return (dataclasses.replace(fit, recipe=recipe) if fit else cooked(recipe)), reading


def _encoded(value: Any, arrays: dict[int, np.ndarray]) -> Any:
    def each(values: Any) -> list:
        return [_encoded(item, arrays) for item in values]

    if type(value) in CLASSES.values():
        names = _fields(type(value))
        return {
            "class": _name(type(value)),
            "fields": dict(zip(names, each(getattr(value, n) for n in names), strict=True)),
        }
    match value:
        case np.generic():
            return value.item()
        case None | bool() | int() | float() | str():
            return value
        case tuple() | list():
            return each(value)
        case dict():
            return {"keys": each(value), "values": each(value.values())}
        case Block():
            try:
                language.parse(repr(value))
            except InputError as error:
                raise InputError(
                    f"The model could not be read back, so it is not saved. {error}"
                ) from None
            return {"model": repr(value)}
        case pd.DataFrame():
            texts = (
                column.astype("str").to_numpy(object, na_value=None) for _, column in value.items()
            )
            return {"columns": list(value.columns), "cells": [cells.tolist() for cells in texts]}
        case sparse.csr_array():
            return {"sparse": each([value.data, value.indices, value.indptr, value.shape])}
        case jax.Array():
            return {
                "key": seed_of(value),
                "kind": str(jax.random.key_impl(value)),
            }
        case np.ndarray(dtype=np.dtype(kind="O")):
            return {"status": value.tolist()}
        case np.ndarray():
            arrays.setdefault(id(value), value)
            return {"array": list(arrays).index(id(value))}
    raise TypeError(f"{type(value)} cannot be saved.")


def _decoded(value: Any, archive: zipfile.ZipFile) -> Any:
    match value:
        case list():
            return tuple(_decoded(item, archive) for item in value)
        case {"class": name, "fields": fields}:
            return CLASSES[name](
                **{field: _decoded(part, archive) for field, part in fields.items()}
            )
        case {"keys": keys, "values": values}:
            return dict(zip(_decoded(keys, archive), _decoded(values, archive), strict=True))
        case {"model": text}:
            return language.parse(text)
        case {"columns": names, "cells": cells}:
            return pd.DataFrame(dict(zip(names, cells, strict=True)), dtype="str")
        case {"sparse": parts}:
            *arrays, shape = _decoded(parts, archive)
            return sparse.csr_array(tuple(arrays), shape)
        case {"key": words, "kind": kind}:
            return jax.random.wrap_key_data(jax.numpy.array(words, np.uint32), impl=kind)
        case {"status": names}:
            return np.array([status.Status(name) for name in names], object)
        case {"array": number}:
            with archive.open(f"{number}.npy") as entry:
                return np.load(entry, allow_pickle=False)
    return value
