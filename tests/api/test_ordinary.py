"""The automatic model, under its defaults, on series whose right forecast is plain."""

import numpy as np
import ordinary
import pandas as pd
import pytest

import jts

pytestmark = pytest.mark.usefixtures("released")


# Each of these compiles programs of its own.
SLOW = {
    *("solar_panel", "closed_weekends_and_holidays", "closed_sundays", "heating_and_cooling"),
    *("estimated_lunar_holiday", "holiday_in_week_ending", "opening_hours_only", "no_sunday_rows"),
    *("rare_returns", "unmarked_promotions", "steady_year_ahead", "one_off_is_not_a_season"),
    *("yearly_peak_day", "month_end_spike", "ramp_within_month", "peak_seen_twice"),
    *("occupancy_at_cap", "saturating_percent", "promotion_of_a_slow_mover", "smooth_turn"),
}


@pytest.mark.parametrize(
    "name", [pytest.param(n, marks=[pytest.mark.slow] * (n in SLOW)) for n in ordinary.CASES]
)
def test_an_ordinary_series_is_right_on_two_seeds_of_three(name):
    faults = []
    for seed in range(3):
        faults.append(ordinary.faults(ordinary.CASES[name](np.random.default_rng(seed))))
        if faults.count([]) == 2:
            return
    pytest.fail(str(faults))


def awkward(rng, steps, period):
    """A season and noise, with any of zeros, spikes, shifts, gaps and tiny values."""
    t, has = np.arange(steps), rng.random(6) < 0.5
    y = (1 + rng.random() * np.sin(2 * np.pi * t / period)) * rng.lognormal(0, rng.random(), steps)
    for place in rng.integers(steps, size=rng.integers(1, 6) * has[0]):
        y[place:] *= rng.lognormal(0, 1.5)
    y[rng.integers(steps, size=rng.integers(1, 9) * has[1])] *= 10 ** rng.uniform(1, 4)
    y[rng.random(steps) < 0.3 * has[2] * rng.random()] *= 1e-9
    y[(rng.random(steps) if has[5] else t % period / period) < 0.9 * has[3] * rng.random()] = 0
    y[rng.random(steps) < 0.5 * has[4] * rng.random()] = np.nan
    y *= 10 ** rng.uniform(-6, 6) * rng.choice([1, 1, 1, -1])
    return np.round(y) if rng.random() < 0.3 else y


@pytest.mark.parametrize(
    ("step", "steps", "period"),
    [
        ("MS", 48, 12),
        *(pytest.param(*c, marks=pytest.mark.slow) for c in [("D", 200, 7), ("h", 400, 24)]),
    ],
)
def test_the_median_a_season_ahead_stays_near_the_historys_range(step, steps, period):
    rng = np.random.default_rng(0)
    values = np.stack([awkward(rng, steps, period) for _ in range(64)])
    series = jts.TimeSeries.from_array(values, pd.date_range("2020", periods=steps, freq=step))
    found = jts.forecast(jts.fit(series), period, draws=256)
    low, high = (end(values, axis=1, keepdims=True) for end in (np.nanmin, np.nanmax))
    median, slack = found.quantiles([0.5])[0], 3 * (high - low)
    assert np.isfinite(found.draws).all()
    assert ((low - slack <= median) & (median <= high + slack)).all()


@pytest.mark.slow
def test_a_fits_own_model_and_method_give_its_forecast():
    rng, times = np.random.default_rng(0), pd.date_range("2020", periods=48, freq="MS")
    series = jts.TimeSeries.from_array(np.stack([awkward(rng, 48, 12) for _ in range(9)]), times)
    fit = jts.fit(series)
    again = jts.fit(series, repr(fit.model), method=fit.method)
    np.testing.assert_array_equal(*(jts.forecast(each, 12).draws for each in (fit, again)))
    np.testing.assert_array_equal(fit.log_evidence, again.log_evidence)
