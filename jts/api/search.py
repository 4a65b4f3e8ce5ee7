"""`search`: walk the grammar by evidence."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from jaxtyping import PRNGKeyArray

from jts.api.compare import Comparison, checked, evidences, with_inputs_of
from jts.api.options import checked_season, report_seasons, seasons_of, with_inputs
from jts.blocks import productions
from jts.blocks.base import Block
from jts.data.timeseries import TimeSeries
from jts.errors import require_count
from jts.inference.importance import Effort
from jts.reporting import track

# Candidates are refined until they are worth this many, which gives an error of about 0.2.
EFFORT = Effort(2, 24, 128, 25)
MOST_MODELS = 1000
# A model this many nats behind the best is not built on.
HOPELESS = 1.5


def search(
    series: TimeSeries,
    *,
    budget: int = 30,
    season: float | Sequence[float] | None = None,
    regressors: Any = None,
    holidays: Any = None,
    key: PRNGKeyArray | None = None,
) -> Comparison:
    """Look for each series' model, starting from a constant.

    The next model tried is a neighbour of the most probable so far that has any left. It ends when
    no likely model has, or `budget` have been tried. Simpler models have more prior probability.
    Every model has the `regressors` and `holidays`, which are as in `jts.fit`.
    """
    require_count("budget", budget, MOST_MODELS, least=2)
    series, inputs = with_inputs_of(series, regressors, holidays)
    seasons, size = seasons_of(series, checked_season(season)), len(series.names)
    report_seasons(seasons)
    positive = np.fmin.reduce(series.rows.values, axis=1) > 0
    models: dict[str, Block] = {}
    found: dict[str, np.ndarray] = {}
    scores: list[dict[str, float]] = [{} for _ in range(size)]

    def following(row: int) -> str | None:
        tried = scores[row]
        if not tried:
            return remembered(productions.START)
        ranked = sorted(tried, key=tried.__getitem__, reverse=True)
        for text in ranked:
            if not tried[text] > tried[ranked[0]] - HOPELESS:
                return None
            for model in productions.neighbours(models[text], seasons, positive[row]):
                if repr(model) not in tried:
                    return remembered(model)
        return None

    def remembered(model: Block) -> str:
        models[repr(model)] = model
        return repr(model)

    for _ in track(range(budget), "Searching"):
        turns = np.array([following(row) for row in range(size)], object)
        leaders = np.array([max(tried.values(), default=-np.inf) for tried in scores])
        for text in dict.fromkeys(filter(None, turns)):
            wanted, table = turns == text, found.setdefault(text, np.full((2, size), np.nan))
            cost = productions.log_prior(models[text])
            floors = np.where(wanted, leaders - cost, np.nan)
            table[:, wanted] = evidences(
                series, inputs, with_inputs(models[text], inputs), floors, EFFORT, key
            )[:, wanted]
            for row in np.flatnonzero(wanted):
                scores[row][text] = table[0, row] + cost
    blocks = tuple(with_inputs(models[text], inputs) for text in found)
    logs, errors = np.stack(list(found.values()), axis=2)
    log_priors = np.array([productions.log_prior(models[text]) for text in found])
    return checked(Comparison(series, blocks, logs, errors, log_priors, inputs))
