"""What each part of the automatic model is worth: the loss without it, at each task's last origin.

A part is left out by setting its sizes to nothing in every candidate. So all runs have the same
candidates at first, and the same compiled programs.
"""

import re
from collections.abc import Callable
from typing import NamedTuple
from unittest import mock

import jax
import numpy as np
import pandas as pd
from tasks import QUANTILES, Split, Suite

import jts
from jts.blocks.base import terms
from jts.blocks.binding import term_names
from jts.inference import bank
from jts.inference.space import Space, signal_of, unwrapped
from jts.inference.tables import Chunked
from jts.io.results import Results

SIZES, DRAWS = r"scale|drift|weight|spread", 256


class Part(NamedTuple):
    """Patterns for its terms' kind and label, and for the ends of its parameters' names."""

    terms: str
    parameters: str = SIZES
    nothing: float = 1e-7


PARTS = {
    "level shifts and episodes": Part(".", r"Shifts\.rate"),
    "slopes": Part("^RandomWalk", r"loc\..*scale"),
    "departures that die away": Part("^MeanReverting", r"(?<!Shifts\.)scale"),
    "heavy tails": Part("^StudentT", "df", 500.0),
    "changing volatility": Part("^Volatility", "memory", 1e6),
    "the group's season": Part("^Profile group"),
    "the own season": Part("^Profile own"),
    "slots of seasons": Part("^Slots (season|time of day)"),
    "waves of the year": Part(r"^Seasonal season of (365|876)"),
    "days of the month and year": Part("^Slots day of"),
    "working days": Part("^Profile working"),
    "bends": Part("^Bend"),
    "delays": Part("^Delay"),
    "interactions": Part("^Interaction"),
    "holidays by name": Part("^Slots holidays"),
    "Sunday's levels on days off": Part("^Profile level on"),
}


class Config(Suite):
    parts: list[str] | None = None


def run(config: Config, results: Results) -> None:
    ratios = {}
    for name, task in config.chosen().items():
        split = Split.of(config.data / name, task)
        whole, space = scored(split)
        places = {part: places_of(space, PARTS[part]) for part in config.parts or PARTS}
        ratios[name] = {
            part: without(split, own, PARTS[part].nothing) / whole
            for part, own in places.items()
            if own.any()
        }
        jax.clear_caches()
    results.table("ratios", (table := pd.DataFrame(ratios).T).rename_axis("task"))
    logs = 100 * np.log(table)
    worth = {
        "tasks that have it": logs.count(),
        "% on those": logs.mean(),
        "% on all": logs.sum() / len(logs),
        "most on": logs.idxmax(),
    }
    results.table("worth", pd.DataFrame(worth).rename_axis("part"))


def scored(split: Split) -> tuple[float, Space]:
    forecast = jts.forecast(fit := split.fit(), split.task.horizon, draws=DRAWS)
    return split.scores(forecast.to_frame(QUANTILES))["loss"], Space.of(fit.model)


def places_of(space: Space, part: Part) -> np.ndarray:
    """A mask of its parameters, in the model and in the one for counts."""
    prefixes = tuple(
        f"{start}{name}."
        for start, model in (("", space.model), ("Counts.", space.counts))
        for own in [terms(signal_of(model))]
        for name, term in zip(term_names(own), map(unwrapped, own), strict=True)
        if re.search(part.terms, f"{type(term).__name__} {term.label}")
    )
    ending = re.compile(f"({part.parameters})$")
    return np.array(
        [name.startswith(prefixes) and bool(ending.search(name)) for name in space.names]
    )


def without(split: Split, places: np.ndarray, nothing: float) -> float:
    plain = Chunked.map

    def edited(table: Chunked, function: Callable, static, rows, *each, **options):
        if function is bank._settle and each[1].shape[-1] == len(places):
            each = each[0], np.where(places, nothing, each[1]), each[2]
        return plain(table, function, static, rows, *each, **options)

    with mock.patch.object(Chunked, "map", edited):
        return scored(split)[0]
