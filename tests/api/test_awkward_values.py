"""Values that trip forecasters up, under the default settings."""

import jax
import numpy as np
import pandas as pd
import pytest

import jts

MONTHS = pd.date_range("2018-01", periods=60, freq="MS")


def seasonal(seed, steps=60):
    rng = np.random.default_rng(seed)
    t = np.arange(60 - steps, 60)
    return (
        100
        + 20 * np.sin(2 * np.pi * t / 12)
        + np.cumsum(rng.normal(size=steps))
        + rng.normal(size=steps)
    )


def table(**series):
    return jts.TimeSeries.from_dict(
        {name: pd.Series(y, MONTHS[60 - len(y) :]) for name, y in series.items()}
    )


def forecast(series, **options):
    return jts.forecast(jts.fit(series, **options), 12)


@pytest.mark.parametrize("value", [7.0, 0.0, -0.1])
def test_a_constant_is_forecast_as_itself(value):
    fit = jts.fit(jts.TimeSeries.from_array([value] * 100))
    frame = jts.forecast(fit, 5).to_frame()
    assert (frame[["mean", "q0.1", "q0.5", "q0.9"]] == value).all(axis=None)
    assert (fit.fitted().values == value).all()
    assert fit.summary().status[0] == "constant"


@pytest.mark.slow
def test_short_series_borrow_get_wide_intervals_and_are_flagged(notes):
    short = {f"new{n}": seasonal(n, n) for n in range(1, 7)} | {"flat": [50.0, 50.0], "zero": [0.0]}
    result = forecast(table(**short, **{f"old{i}": seasonal(i) for i in range(200)}))
    low, middle, high = result.quantiles()
    assert np.isfinite(result.mean).all()
    assert (high - low)[:7, 0].min() > 1.5 * np.median((high - low)[8:, 0])
    assert result.quantiles([0.975])[0, 7].min() > 0
    assert (abs(middle[:6] - 100) < 60).all()
    summary = result.fit.summary()
    assert summary.status.tolist() == ["short"] * 8 + ["ok"] * 200
    assert "series=new1" in notes()


@pytest.mark.slow
def test_the_mean_of_three_points_is_stable_across_seeds():
    fit = jts.fit(table(a=[10.0, 30.0, 20.0], b=[1.0, 100.0, 5.0]))
    means = np.array([jts.forecast(fit, 12, jax.random.key(seed)).mean for seed in range(8)])
    assert (means.std(axis=0) / means.mean(axis=0)).max() < 0.2
    assert means.max() < 500


def test_a_bad_series_is_named_and_changes_no_other(notes):
    good = {"a": seasonal(0), "b": seasonal(1)}
    bad = {"empty": [np.nan] * 60, "wild": np.where(np.arange(60) == 9, np.inf, seasonal(2))}
    result = forecast(table(**bad, **good))
    np.testing.assert_array_equal(result.draws[:, 2:], forecast(table(**good)).draws)
    assert np.isnan(result.mean[:2]).all()
    assert result.fit.summary().status.tolist() == ["no values", "infinite value", "ok", "ok"]
    assert "series=empty" in notes()
    assert "series=wild" in notes()


def test_with_no_good_series_the_cause_is_the_error():
    with pytest.raises(jts.InputError, match=r"series=a: .* no values"):
        jts.fit(table(a=[np.nan] * 5))


@pytest.mark.parametrize("factor", [1e-11, 7e7])
def test_rescaling_the_data_rescales_the_forecast(factor):
    series = {
        "a": seasonal(0),
        "b": seasonal(1) - 100,
        "c": seasonal(2, 3),
        "d": np.maximum(seasonal(3) - 90, 0),
    }
    scaled = forecast(table(**{name: y * factor for name, y in series.items()}))
    np.testing.assert_allclose(
        scaled.quantiles() / factor, forecast(table(**series)).quantiles(), atol=1e-6
    )


@pytest.mark.slow
def test_a_huge_offset_loses_no_digits():
    wiggle = (seasonal(0) - 100) / 100
    near_zero, far = forecast(table(a=wiggle)), forecast(table(a=7e9 + wiggle))
    np.testing.assert_allclose(far.quantiles() - 7e9, near_zero.quantiles(), atol=0.01)


@pytest.mark.slow
def test_a_history_that_is_never_negative_stays_so_unless_lifted():
    falling = table(a=np.linspace(120, 2, 60) + np.random.default_rng(0).normal(0, 0.5, 60))
    kept = forecast(falling)
    assert kept.draws.min() >= 0
    assert "never negative" in kept.fit.summary().notes[0]
    lifted = forecast(falling, allow_negative=True)
    assert lifted.quantiles([0.5])[0, 0, -1] < -15
    assert lifted.fit.summary().notes[0] == ""


@pytest.mark.parametrize(
    ("y", "following"),
    [(np.arange(60.0), np.arange(60.0, 72)), (np.tile([1.0, 5, 2], 20), np.tile([1.0, 5, 2], 4))],
    ids=["line", "cycle"],
)
@pytest.mark.slow
def test_a_series_with_no_noise_is_continued(y, following):
    np.testing.assert_allclose(forecast(table(a=y)).mean[0], following, rtol=0.02)
