import numpy as np
import pytest
from scipy import stats

import jts
from jts import blocks as b


def test_scores_of_a_known_model_match_their_closed_forms():
    values = np.random.default_rng(0).normal(size=(200, 30)).cumsum(axis=1)
    values[0, :25] = values[1, -1] = np.nan
    result = jts.backtest(
        jts.TimeSeries.from_array(values), 3, 2, model=b.RandomWalk(scale=1.0) + b.Noise(1e-3)
    )
    assert len(result.rows) == 2 * 3 * 200 - 4
    rows = result.rows.query("series != 'series=0'")
    z, scales = (rows["actual"] - rows["naive"]) / rows["step"] ** 0.5, rows["step"] ** 0.5
    crps = scales * (z * (2 * stats.norm.cdf(z) - 1) + 2 * stats.norm.pdf(z) - np.pi**-0.5)
    assert rows["CRPS"].mean() == pytest.approx(crps.mean(), rel=0.01)
    scores = result.scores("step")
    np.testing.assert_allclose(scores["MASE"], np.sqrt([1, 2, 3]), rtol=0.15)
    np.testing.assert_allclose(scores["MASE"], scores["naive MASE"], rtol=1e-3)
    np.testing.assert_allclose(scores["cover 80"], 0.8, atol=0.06)


def test_nothing_after_an_origin_changes_its_forecasts():
    values = 100 + np.random.default_rng(0).normal(size=(4, 40)).cumsum(axis=1)

    def run(values):
        series = jts.TimeSeries.from_array(values, start="2020-01", step="month")
        return jts.backtest(series, 4, folds=2, hierarchy="series")

    result, changed = run(values), run(values * np.where(np.arange(40) < 32, 1, 2))
    np.testing.assert_array_equal(result.rows["mean"][:20], changed.rows["mean"][:20])
    np.testing.assert_allclose(result.rows["naive"][:4], values[:, 20:24].sum(axis=0))
    assert result.scores("level").index.tolist() == ["total", "series"]
    with pytest.raises(jts.InputError, match="too few"):
        jts.backtest(jts.TimeSeries.from_array(values), 10)


def test_a_lone_series_needs_no_key():
    result = jts.backtest(jts.TimeSeries.from_array(np.arange(30.0) % 7), 3, folds=1)
    assert len(result.rows) == 3 and "MASE" in repr(result)
