"""Fits in files: a zip of NumPy arrays and one JSON text, with no pickle. See docs/updating.md."""

import dataclasses
import functools
import hashlib
import json
import os
import zipfile
from pathlib import Path
from typing import Any

import numpy as np

import jts
from jts.api import lending
from jts.api.features import Features
from jts.api.fit import fit_with
from jts.api.inputs import Inputs
from jts.api.limits import Limits
from jts.api.options import Options
from jts.api.parts import Part
from jts.api.results import Fit
from jts.blocks import priors, regression
from jts.data import calendar, holidays, labels
from jts.data.spans import Spans
from jts.data.timeseries import TimeSeries
from jts.errors import InputError
from jts.hierarchy.nodes import Hierarchy
from jts.inference import bank, coefficients, design, filtering, measures, methods, sampling
from jts.inference.density import Data
from jts.inference.population import Population
from jts.inference.posterior import Posterior
from jts.inference.shared import beliefs, dynamic, fixed, joint, sweeps, terms
from jts.inference.space import Space
from jts.io import migration
from jts.io.encoding import Codec, fields_of
from jts.io.writing import FIT_FORMATS, replacing, require_destination
from jts.kernels import kalman, lanes, record, surprises, system, transforms
from jts.kernels.devices import Runtime
from jts.reporting import log

FORMAT = 2
# These records' fields are the format. Any change but a new last field needs a migration.
GIVEN = (
    *(Options, TimeSeries, labels.Labels, calendar.Calendar, calendar.Step, Hierarchy),
    *(Inputs, Limits, Spans, holidays.Holidays, regression.Effect, priors.Normal),
    *(type(make()) for make in methods.METHODS.values()),
)
FITTED = (
    *(Posterior, lending.Lent, bank.Found, bank.Particles, Population, coefficients.Beliefs),
    *(filtering.Filtered, filtering.Worth, measures.Measures, measures.Support, design.Design),
    *(design.Standard, transforms.Transform, lanes.State, lanes.Slots, lanes.Sums, record.Record),
    *(surprises.Pending, surprises.Spikes, system.Moments, sampling.Draws, Data, joint.Places),
    *(sweeps.State, beliefs.Belief, fixed.Fixed, fixed.Regressed, dynamic.Dynamic, terms.Evidence),
    kalman.Gaussian,
)
# Raise this when the state's numbers come to mean something else. Older states are then refitted.
MEANING = 1
LAYOUT = hashlib.sha256(repr([MEANING, *map(fields_of, FITTED)]).encode()).hexdigest()[:16]
CODEC = Codec((*GIVEN, *FITTED))


def save(fit: Fit, path: str | os.PathLike, *, reading: dict[str, Any] | None = None) -> None:
    """Write a fit, with its history, to a .jts file: whole, or not at all.

    `reading` holds the options with which `jts update` is to read new tables.
    """
    if not isinstance(fit, Fit) or fit.data is None:
        raise InputError("save takes a fit of one model, made by jts.fit on one host.")
    require_destination(Path(path), FIT_FORMATS)
    arrays: dict[int, np.ndarray] = {}
    parts = {"history": fit.data, "options": fit.options, "reading": reading or {}}
    text = {"format": FORMAT, "jts": jts.__version__, "layout": LAYOUT}
    text |= {n: CODEC.encoded(part, arrays) for n, part in (parts | {"state": _state(fit)}).items()}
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
            text = migration.from_first(text) if text["format"] == 1 else text
            array = functools.cache(functools.partial(_array, archive))
            data, options, reading = (
                CODEC.decoded(text[name], array) for name in ("history", "options", "reading")
            )
            if text["layout"] == LAYOUT:
                return _restored(data, options, **CODEC.decoded(text["state"], array)), reading
    except InputError as error:
        raise InputError(f"{path}: {error}") from None
    except (zipfile.BadZipFile, KeyError, ValueError, TypeError, EOFError, RuntimeError) as error:
        raise InputError(f"{path} is damaged, or is not a fit that jts saved ({error}).") from None
    log.info("%s is from an earlier jts, so its history is fitted again.", path)
    inputs = options.inputs.with_holidays(data, options.inputs.holidays)
    return fit_with(data, dataclasses.replace(options, inputs=inputs)), reading


def _array(archive: zipfile.ZipFile, number: int) -> np.ndarray:
    with archive.open(f"{number}.npy") as entry:
        return np.load(entry, allow_pickle=False)


def _state(fit: Fit) -> dict[str, Any]:
    def of(part: Part) -> tuple:
        own = part.features
        return (
            own.series.values,
            (own.rows, own.hashes, own.pools, own.lent),
            part.posterior,
            part.weighed,
        )

    return {
        "series": None if fit.series is fit.data else fit.series,
        "setup": (fit.model, fit.method),
        "outcome": (fit.status, fit.floors, fit.constants, fit.whole),
        "parts": list(map(of, fit.parts)),
    }


def _restored(
    data: TimeSeries, options: Options, series: Any, setup: tuple, outcome: tuple, parts: tuple
) -> Fit:
    series, model = data if series is None else series, setup[0]
    lookup = options.inputs.lookup(series.labels, series.calendar, options.hierarchy)

    def part(values: np.ndarray, own: tuple, posterior: Posterior, weighed: np.ndarray) -> Part:
        rows, hashes, pools, lent = own
        own_series = series.with_values(values)
        features = Features(Space.of(model), own_series, rows, hashes, pools, lent, lookup)
        return dataclasses.replace(Part.of(model, features, posterior), weighed=weighed)

    fields: tuple = (series, *setup, *outcome, tuple(part(*each) for each in parts), options, data)
    return Fit(*fields, runtime=Runtime())  # type: ignore[misc]
