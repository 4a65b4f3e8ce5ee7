"""Closed times, and steps of unequal length."""

import numpy as np
import pandas as pd
import pytest

import jts
from jts import TimeSeries
from jts.data import alignment, merging

DAYS = pd.date_range("2023-01-02", periods=364)
HOURS = pd.date_range("2024-01-01", periods=13 * 168, freq="h")
OFFICE = HOURS[(HOURS.hour >= 9) & (HOURS.hour <= 16) & (HOURS.day_of_week < 5)]
# The retail calendar of the National Retail Federation, which had 53 weeks in 2017 and in 2023.
RETAIL_WEEKS = [
    weeks + (year in (2017, 2023) and period == 11)
    for year in range(2015, 2026)
    for period, weeks in enumerate([4, 5, 4] * 4)
]
RETAIL = pd.Timestamp("2015-02-01") + pd.to_timedelta(7 * np.cumsum([0, *RETAIL_WEEKS]), "D")
PLAIN_445 = pd.Timestamp("2021-01-04") + pd.to_timedelta(7 * np.cumsum([0, *[4, 4, 5] * 16]), "D")


def read(times, name="time", **options):
    values = 50.5 + np.cos(np.arange(len(times)))
    return TimeSeries.from_frame(pd.DataFrame({name: times, "value": values}), **options)


def after(series, steps):
    return series.calendar.index(series.calendar.advance(series.rows.lasts, np.arange(steps) + 1))


def covered(series, place=0):
    first, stop = series.calendar.days_covered(series.rows.ticks[0, [place]])
    return tuple(str(day.astype("M8[D]")[0]) for day in (first, stop - 1))


CALENDARS = {
    "office hours": (OFFICE, (8, 40)),
    "in a zone": (OFFICE.tz_localize("America/New_York"), (8, 40)),
    "every day": (HOURS[(HOURS.hour >= 10) & (HOURS.hour < 22)], (12, 84)),
    "half past": (OFFICE + pd.Timedelta(minutes=30), (8, 40)),
    "lunch break": (OFFICE[OFFICE.hour != 12], (7, 35)),
    "short Fridays": (OFFICE[(OFFICE.day_of_week < 4) | (OFFICE.hour < 13)], (36,)),
    "all night on weekdays": (HOURS[HOURS.day_of_week < 5], (24, 120)),
    "no Sundays": (DAYS[DAYS.day_of_week < 6], (6,)),
    "Sunday to Thursday": (DAYS[~DAYS.day_of_week.isin([4, 5])], (5,)),
    "Monday to Thursday": (DAYS[DAYS.day_of_week < 4], (4,)),
    "three days a week": (DAYS[DAYS.day_of_week.isin([0, 2, 4])], (3,)),
    "1st and 15th": (pd.date_range("2020-01-01", periods=90, freq="SMS"), ()),
    "15th and last": (pd.date_range("2020-01-15", periods=90, freq="SME"), ()),
    "1st and 16th": (
        pd.date_range("2020", periods=90, freq=pd.offsets.SemiMonthBegin(1, False, 16)),
        (),
    ),
    "4-4-5": (PLAIN_445, ()),
    "4-5-4 with 53 weeks": (RETAIL, ()),
    "4-5-4 by its ends": (RETAIL - pd.Timedelta(days=1), ()),
    **{
        zone: (pd.date_range("2023", "2024-12").tz_localize(zone, True, "shift_forward"), (7,))
        for zone in ("America/Santiago", "Africa/Cairo", "Asia/Beirut")
    },
}


@pytest.mark.parametrize(("times", "seasons"), CALENDARS.values(), ids=CALENDARS)
def test_series_have_no_gaps_and_go_on_as_their_calendar_does(times, seasons):
    known = len(times) * 2 // 3
    series = read(times[:known])
    assert series.times.tolist() == times[:known].tolist() and not np.isnan(series.values).any()
    assert after(series, len(times) - known).tolist() == times[known:].tolist()
    assert series.calendar.seasons[:-1] == seasons
    per_year = (len(times) - 1) / ((times[-1] - times[0]) / pd.Timedelta(days=365.25))
    assert series.calendar.seasons[-1] == pytest.approx(per_year, rel=0.04)
    assert series.calendar.clock(series.rows.ticks[0, 0], 9).tolist() == list(range(9))
    assert TimeSeries.from_array(series.values, times[:known]).regular().equals(series)
    frame = read(times).to_frame()
    assert merging.taken_in(series, frame[known:], {}).equals(read(times))
    assert read(times[:known].delete(5)).times.tolist() == times[:known].tolist()


@pytest.mark.parametrize("share", [0.9, 0.5, 0.2])
def test_rows_that_are_absent_by_chance_close_nothing(share):
    for seed in range(20):
        for times in (DAYS[:120], HOURS[:500]):
            kept = np.random.default_rng(seed).random(len(times)) < share
            step = read(times[kept], absent="missing").step
            assert step is None or step.unit in ("clock", "elapsed")


def test_one_day_without_rows_is_an_outage():
    assert read(HOURS[:240][HOURS[:240].day != 4]).step == jts.Step.parse("hour")


def test_a_step_and_what_absent_rows_mean_open_every_time():
    assert str(read(OFFICE, step="hour").step) == "1 hour (open Mon to Fri, 09:00 to 16:00)"
    assert read(OFFICE, step="hour", absent="zero").values[0, 8:24].tolist() == [0] * 16


def test_open_hours_that_a_clock_change_repeats_are_counted_as_they_pass():
    hours = pd.date_range("2024-09-02", periods=12 * 168, freq="h", tz="Europe/Berlin")
    assert read(hours[hours.day_of_week != 2], absent="missing").step == jts.Step.parse("hour")


def test_a_new_row_at_a_closed_time_is_refused_unless_it_holds_nothing():
    series = read(DAYS[DAYS.day_of_week < 6])
    rows = {"time": ["2023-12-31", "2024-01-01"], "value": [0.0, 51.0]}
    assert merging.taken_in(series, rows, {}).times[-2:].day.tolist() == [30, 1]
    with pytest.raises(jts.InputError, match=r"2023-12-31 \(row 0\).*never had a row"):
        merging.taken_in(series, rows | {"value": [49.0, 51.0]}, {})
    (price,) = merging.regressors(series, {"time": DAYS, "price": np.arange(364.0)}, ["price"])
    assert price.times.equals(series.times) and price.values[0, 5:7].tolist() == [5, 7]


def test_new_rows_may_be_the_first_to_show_a_53rd_week():
    whole = read(RETAIL[40:])
    early = read(RETAIL[40:100])
    assert merging.taken_in(early, whole.to_frame()[60:], {}).equals(whole)


@pytest.mark.parametrize(
    ("times", "options", "days"),
    [
        (pd.date_range("2024-03-30", periods=9, freq="7D"), {}, ("2024-03-24", "2024-03-30")),
        (pd.date_range("2024-03-25", periods=9, freq="7D"), {}, ("2024-03-25", "2024-03-31")),
        (pd.date_range("2024-03-31", periods=9, freq="7D"), {}, ("2024-03-31", "2024-04-06")),
        *(
            (pd.date_range("2024-03-31", periods=9, freq="7D"), told, ("2024-03-25", "2024-03-31"))
            for told in ({"name": "Week ending"}, {"step": "week ending"}, {"step": "W-SUN"})
        ),
        (
            pd.date_range("2024-03-30", periods=9, freq="7D"),
            {"name": "week_start"},
            ("2024-03-30", "2024-04-05"),
        ),
        (pd.date_range("2024-02", periods=9, freq="ME"), {}, ("2024-02-01", "2024-02-29")),
        (pd.date_range("2024-03", periods=9, freq="3MS"), {}, ("2024-01-01", "2024-03-31")),
        (pd.date_range("2024-06", periods=9, freq="YE-JUN"), {}, ("2023-07-01", "2024-06-30")),
        (pd.date_range("2024-02-15", periods=9, freq="SMS"), {}, ("2024-02-15", "2024-02-29")),
        (pd.date_range("2024-02-29", periods=9, freq="SME"), {}, ("2024-02-16", "2024-02-29")),
        (RETAIL[1:], {}, ("2015-03-01", "2015-04-04")),
        (RETAIL[2:] - pd.Timedelta(days=1), {}, ("2015-03-01", "2015-04-04")),
        (pd.date_range("2024-03-01", periods=9, freq="B"), {}, ("2024-03-01", "2024-03-01")),
        (OFFICE[39:], {}, ("2024-01-05", "2024-01-05")),
    ],
)
def test_the_days_that_a_step_stands_for(times, options, days):
    assert covered(read(times, **options)) == days


@pytest.mark.parametrize("step", ["ME", "QE", "YE", "BME", "BMS", "SME", "SMS", "W-SAT"])
def test_the_steps_of_pandas_give_its_dates(step):
    times = pd.date_range("2020-01-01", periods=14, freq=step)
    assert after(read(times[:1], step=step), 13).tolist() == times[1:].tolist()
    assert TimeSeries.from_array(np.ones(14), start=times[0], step=step).times.tolist() == list(
        times
    )


@pytest.mark.parametrize("step", ["ME", "QE", "YE", "W-SAT", "W-SUN"])
def test_bins_that_are_dated_by_their_end_hold_the_whole_period(step):
    points = pd.Series(np.arange(len(HOURS), dtype=float), HOURS)
    found = TimeSeries.from_dict({"a": points}).align(step=step, aggregate="sum")
    assert found.to_dict()["a"] == points.resample(step).sum().to_dict()


def test_longer_bins_skip_the_closed_times_too():
    hours = read(OFFICE)
    days = hours.align(step="day", aggregate="sum")
    assert days.times.tolist() == OFFICE.normalize().unique().tolist()
    np.testing.assert_allclose(days.values[0], hours.values[0].reshape(-1, 8).sum(axis=1))
    assert alignment.binning(hours.calendar, jts.Step.parse("week"), None).step.is_weeks
