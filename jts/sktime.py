"""A forecaster for sktime. It needs the extra `sktime`."""

from typing import Any, ClassVar

import jax
import numpy as np
import pandas as pd
from sktime.forecasting.base import BaseForecaster

import jts
from jts.api.drawing import lookup_of, planned


class JTSForecaster(BaseForecaster):
    """Forecast one series with jts, with exogenous regressors and with quantiles.

    Args:
        model: As text, such as "RandomWalk() + Seasonal(12)". By default, the automatic model.
        season: As in `jts.fit`. By default, that of the index's frequency.
        allow_negative: Likewise.
        random_state: The seed.

    >>> import pandas as pd
    >>> from jts.sktime import JTSForecaster
    >>> y = pd.Series([3.0, 4, 4, 6, 5, 7, 8, 7])
    >>> JTSForecaster("RandomWalk()").fit(y).predict(fh=[1, 2]).index.tolist()
    [8, 9]
    """

    _tags: ClassVar[dict[str, Any]] = {
        "y_inner_mtype": "pd.Series",
        "X_inner_mtype": "pd.DataFrame",
        "requires-fh-in-fit": False,
        "capability:exogenous": True,
        "capability:missing_values": True,
        "capability:categorical_in_X": False,
        "capability:insample": False,
        "capability:pred_int": True,
        "capability:pred_int:insample": False,
        "capability:random_state": True,
        "property:randomness": "derandomized",
    }

    def __init__(
        self,
        model: str | None = None,
        season: Any = None,
        allow_negative: bool | None = None,
        random_state: int | None = 0,
    ) -> None:
        self.model, self.season = model, season
        self.allow_negative, self.random_state = allow_negative, random_state
        super().__init__()

    def _fit(self, y: pd.Series, X: pd.DataFrame | None = None, fh: Any = None) -> "JTSForecaster":
        options = {"season": self.season, "allow_negative": self.allow_negative, "key": self._key}
        series = jts.TimeSeries.from_array(y.to_numpy(float), _times(y.index))
        self.fit_ = jts.fit(series, self.model, regressors=_regressors(X), **options)
        return self

    def _update(
        self, y: pd.Series, X: pd.DataFrame | None = None, update_params: bool = True
    ) -> "JTSForecaster":
        new = jts.TimeSeries.from_array(y.to_numpy(float), _times(y.index))
        regressors = _regressors(X) if self.fit_.options.inputs.names else None
        self.fit_ = jts.update(self.fit_, new, regressors=regressors)
        return self

    def _predict(self, fh: Any, X: pd.DataFrame | None = None) -> pd.Series:
        return self._summaries(fh, X, [])[0].rename(self._get_varnames()[0] or None)

    def _predict_quantiles(self, fh: Any, X: pd.DataFrame | None, alpha: list[float]) -> Any:
        columns = pd.MultiIndex.from_product([self._get_varnames(), alpha])
        return self._summaries(fh, X, alpha).iloc[:, 1:].set_axis(columns, axis=1)

    def _summaries(self, fh: Any, X: pd.DataFrame | None, levels: list[float]) -> pd.DataFrame:
        fit, steps = self.fit_, fh.to_relative(self.cutoff).to_numpy()
        cutoff = fit.series.calendar.ticks(_times(self.cutoff))
        if (later := fit.series.calendar.steps_between(cutoff, fit.series.rows.lasts)[0]) > 0:
            # sktime can set the cutoff back, and what came after it must then be unknown.
            past = fit.series.window(stop=_times(self.cutoff)[0], include_stop=True)
            known = list(fit.options.inputs.regressors)
            fit = jts.fit(past, fit.model, method=fit.method, regressors=known, key=self._key)
        steps = steps - min(later, 0)
        future = _regressors(X) if fit.options.inputs.names else None
        # sktime may give regressors only at the steps that it asks for. The others keep the last.
        forecast = planned(fit, int(steps.max()), self._key, None, lookup_of(fit, future))
        found = forecast.summaries(levels)
        return pd.DataFrame(np.array(found[0, steps - 1]), fh.to_absolute_index(self.cutoff))

    @property
    def _key(self) -> jax.Array:
        return jax.random.key(self.random_state or 0)

    @classmethod
    def get_test_params(cls, parameter_set: str = "default") -> list[dict[str, Any]]:
        return [{"model": "RandomWalk(scale=1) + Noise(1)"}, {"model": "AR1(0, 0.5, 1) + Noise(1)"}]


def _times(index: pd.Index) -> pd.Index:
    return index.to_timestamp() if isinstance(index, pd.PeriodIndex) else index


def _regressors(table: pd.DataFrame | None) -> dict[str, jts.TimeSeries] | None:
    if table is None:
        return None
    times = _times(table.index)
    return {str(n): jts.TimeSeries.from_array(x.to_numpy(float), times) for n, x in table.items()}
