"""`fit`: from series and a model to a posterior."""

import dataclasses
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

from jaxtyping import PRNGKeyArray

from jts.api import fitting, frequencies, nodes
from jts.api.inputs import Inputs, report_weak
from jts.api.limits import Limits
from jts.api.options import Options, checked_season, report_seasons, seasons_of
from jts.api.results import Fit
from jts.api.status import report
from jts.blocks.base import Block
from jts.blocks.language import parse
from jts.blocks.regression import Effect
from jts.choices import Device, Precision, Reconciliation
from jts.data import arguments
from jts.data.timeseries import TimeSeries
from jts.errors import InputError
from jts.hierarchy import formula
from jts.hierarchy.aggregation import Ended
from jts.hierarchy.nodes import Hierarchy
from jts.inference import methods
from jts.inference.methods import Method
from jts.inference.settings import Bank
from jts.inference.space import Space
from jts.kernels import devices
from jts.kernels.precision import is_traced, key_or_default
lazy from jts.api import hosts as cluster


def fit(
    series: TimeSeries | Any,
    model: Block | str | None = None,
    *,
    season: float | Sequence[float] | None = None,
    allow_negative: bool | None = None,
    method: str | Method | None = None,
    hierarchy: str | Hierarchy | Any = None,
    reconcile: Reconciliation | None = None,
    ended: Ended = None,
    regressors: Any = None,
    effects: Mapping[str, Effect] | None = None,
    holidays: Any = None,
    bounds: tuple[float | None, float | None] | None = None,
    exclude: Any = None,
    censored: Any = None,
    key: PRNGKeyArray | None = None,
    device: Device | None = None,
    precision: Precision | None = None,
    hosts: bool = False,
) -> Fit:
    """Fit `model`, or the automatic model, to every series.

    A series that cannot be fitted is named in a warning and in `Fit.summary`, and the rest go on.

    Args:
        series: A `TimeSeries`, or a frame that needs no options to be read. The times must lie on
            an even step. Gaps and uneven lengths are exact.
        model: Blocks joined by `+`, or their text.
        season: The automatic model's periods, in steps; `()` for none. By default, the calendar's.
        allow_negative: Whether a series that was never negative may be forecast below zero. By
            default it may not under the automatic model, and another model means what it says.
        method: "bank", "nested", "nuts", "mh" or "vi", or the settings of one. By default, one
            that suits the model.
        hierarchy: A formula of key columns such as "state/region * purpose", a `Hierarchy`, or a
            summing matrix. The series are its leaves. All nodes are forecast, and add up.
        reconcile: How they are made to add up. By default, "balanced".
        ended: The names of the leaves that add nothing after their last row; or N, for those
            that have no row in the last N steps.
        regressors: A table with the time, any of the keys, and a column for each; or a `TimeSeries`
            for each. With a frame as `series`, the names of its columns will do.
        effects: What is known of some regressors' coefficients, by their names.
        holidays: A country such as "DE", a table of `holiday` and `date`, or `Holidays`.
        bounds: The least and the most that a value can be; in a hierarchy, a leaf's. An end that is
            None is left to the model, and an infinite one is no bound.
        exclude: Values that are to teach nothing: a table with any of the keys, and the time or a
            `start` and an `end`.
        censored: Likewise, values that the truth is at least, such as the sales of a day that sold
            out.
        key: For the methods that draw random numbers. By default, `jax.random.key(0)`.
        device: As in `jts.using`. Forecasts and updates from this fit keep to it.
        precision: Likewise.
        hosts: Pool and reconcile with the other processes of `jax.distributed`, which make the
            same calls with series of their own.

    >>> from jts import blocks as b
    >>> fit(TimeSeries.from_array([3, 4, 4, 6, 5, 7, 8, 7]), b.RandomWalk())
    Fit(1 series: 1 ok)
    """
    series, regressors = series_of(series, regressors, hierarchy)
    if hierarchy is None and (reconcile is not None or ended is not None):
        raise InputError("--reconcile and --ended apply only with --hierarchy.")
    if model is None and method not in (None, "bank") and not isinstance(method, Bank):
        raise InputError(
            "The automatic model is fitted by the bank. For another method, give a model."
        )
    if model is not None and season is not None:
        raise InputError("A model's seasons are Seasonal blocks in it.")
    model = None if model is None else parse(model)
    shared = model is not None and Space.of(model).shared
    if shared and reconcile not in (None, "bottom_up"):
        raise InputError("A model that shares is fitted to the leaves, which are added bottom_up.")
    if model is not None and Space.of(model).mixed and (hierarchy is not None or hosts):
        raise InputError("MixedFrequency takes no hierarchy, and one host.")
    inputs = Inputs.of(series, regressors, effects, holidays)
    series = inputs.holidays.dating(series) if inputs.holidays else series
    inputs = dataclasses.replace(inputs, limits=Limits.of(series, bounds, exclude, censored))
    if allow_negative is None and (inputs.limits.bounds[0] or 0) < 0:
        allow_negative = True
    if censored is not None:
        require_censorable(model)
    if censored is not None and reconcile not in (None, "bottom_up"):
        raise InputError("Sums of censored values are too low, so the leaves are added bottom_up.")
    report_weak(inputs, series)
    settings = (
        None if method is None or (model is None and method == "bank") else methods.named(method)
    )
    options = Options(
        key_or_default(key), model, checked_season(season), settings, allow_negative, inputs
    )
    if hosts:
        hierarchy = getattr(hierarchy, "nesting", None) or hierarchy
        options = cluster.agreed(series, options, hierarchy)
        series = cluster.everything(series) if hierarchy else series
    if hierarchy is not None:
        way = "bottom_up" if shared or censored is not None else reconcile or "balanced"
        if isinstance(ended, Iterable) and not isinstance(ended, str):
            ended = tuple(ended)
        options = dataclasses.replace(
            options, hierarchy=Hierarchy.of(hierarchy, series), reconcile=way, ended=ended
        )
    with devices.using(device, precision):
        return fit_with(series, options, hosts=hosts)


def fit_with(
    data: TimeSeries, options: Options, earlier: Fit | None = None, hosts: bool = False
) -> Fit:
    """What an `earlier` fit knows is used where it still holds."""
    fitting.require_digits(data)
    options.inputs.limits.require_inside(data)
    hierarchy, part = options.hierarchy, earlier.parts[0] if earlier and earlier.parts else None
    if hierarchy and hierarchy.nesting and hierarchy.shape[1] != len(data.names):
        options = dataclasses.replace(
            options, hierarchy=Hierarchy.from_keys(data, hierarchy.nesting)
        )
    if options.model is None:
        periods = seasons_of(data, options.season)
        if not (earlier and earlier.data is not None) or periods != seasons_of(
            earlier.data, options.season
        ):
            report_seasons(periods)
    series, setup = data, options.setup(data)
    if hierarchy:
        series, outcome = nodes.fitted(setup._replace(hosts=hosts), options, data, part)
    elif hosts:
        setup, outcome = cluster.fitted(data, options)
    else:
        series = nodes.on_one_grid(data) if setup.space.shared or setup.space.mixed else data
        series = (
            frequencies.dated_by_ends(series, mixed) if (mixed := setup.space.mixed) else series
        )
        lookup = options.inputs.lookup(series.labels, series.calendar, None)
        outcome = fitting.fitted(setup, series, 0, lookup, part)
    report(series.labels, outcome.status, sums_expected=setup.space.shared)
    return Fit(series, setup.model, setup.method, *outcome, options, None if hosts else data)


def require_censorable(model: Block | None) -> None:
    if model is not None and not Space.of(model).bank_only:
        raise InputError("censored needs the automatic model, or one in Censored() or Counts().")


def series_of(data: Any, regressors: Any = None, hierarchy: Any = None) -> tuple[TimeSeries, Any]:
    """On their even step, with the regressors. A frame is read."""
    if is_traced(data):
        raise InputError("Under jit, vmap or grad, use the pure functions of jts.core.")
    keys = formula.key_columns(hierarchy) if isinstance(hierarchy, str) else None
    series, regressors = arguments.series_of(data, regressors, keys)
    if series.is_empty:
        raise InputError("There are no values to fit.")
    return series.regular(), regressors
