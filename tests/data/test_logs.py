"""Logs of transactions, and sales whose empty periods have no row."""

import numpy as np
import pandas as pd
import pytest

import jts
from jts import TimeSeries
from jts.data import merging

DAYS = pd.date_range("2023-01-01", periods=365)


def transactions(start="2024-01-01", stop="2024-03-11", count=6000, seed=0):
    rng, start = np.random.default_rng(seed), pd.Timestamp(start)
    seconds = np.sort(rng.integers(0, (pd.Timestamp(stop) - start).total_seconds(), count))
    return pd.DataFrame(
        {
            "at": start + pd.to_timedelta(seconds, "s"),
            "item": rng.choice(["rare", "tea"], count, p=[0.01, 0.99]),
            "amount": rng.integers(1, 9, count) * 0.25,
        }
    )


@pytest.mark.parametrize("how", ["sum", "count"])
@pytest.mark.parametrize(("step", "rule"), [("day", "D"), ("6h", "6h"), ("W-SUN", "W")])
def test_periods_have_the_totals_of_pandas_and_zeros(step, rule, how):
    log = transactions()
    found = TimeSeries.from_frame(log, step=step, duplicates=how).to_frame(wide=True).fillna(0)
    groups = log.groupby([pd.Grouper(key="at", freq=rule), "item"])["amount"]
    expected = groups.agg(how).unstack(fill_value=0)
    assert found.index.tolist() == expected.index.tolist()
    np.testing.assert_allclose(found, expected)


def test_a_count_needs_no_value_column():
    counts = TimeSeries.from_frame(transactions()[["at"]], step="week", duplicates="count")
    assert (counts.names, counts.values.sum()) == (("count",), 6000)


@pytest.mark.parametrize("dates_only", [False, True])
def test_partial_periods_are_left_out_and_reported(dates_only, notes):
    log = transactions("2024-01-04", "2024-03-06").drop(columns="item")
    log["at"] = log["at"].dt.normalize() if dates_only else log["at"]
    series = TimeSeries.from_frame(log, step="week", duplicates="sum")
    assert series.span == (pd.Timestamp("2024-01-08"), pd.Timestamp("2024-02-26"))
    inside = (log["at"] >= "2024-01-08") & (log["at"] < "2024-03-04")
    assert series.values.sum() == log.amount[inside].sum()
    assert "partial period from 2024-01-01" in notes() and "from 2024-03-04" in notes()


def test_a_log_within_one_period_is_refused():
    with pytest.raises(jts.InputError, match="no whole period of 1 quarter"):
        TimeSeries.from_frame(transactions(), step="quarter", duplicates="sum")


def test_periods_of_some_hours_follow_the_clock():
    times = pd.date_range("2024-10-20", "2024-11-03", freq="10min", tz="Europe/Berlin")[:-1]
    counts = TimeSeries.from_frame({"at": times}, step="6h", duplicates="count")
    assert set(counts.times.hour) == {0, 6, 12, 18} and counts.values.sum() == len(times)


def test_a_day_that_begins_at_opening_time_is_whole():
    log = transactions(stop="2024-02-01 12:30")
    log = log[log["at"].dt.hour.between(9, 17)]
    series = TimeSeries.from_frame(log, step="day", duplicates="sum", keys="")
    assert series.span == (pd.Timestamp("2024-01-01"), pd.Timestamp("2024-01-31"))


def test_days_add_up_to_months_unless_one_is_lacking():
    frame = pd.DataFrame({"day": DAYS, "sales": 1.0})
    months = TimeSeries.from_frame(frame[1:], step="ME", duplicates="sum")
    assert months.values[0].tolist() == months.times.day.tolist() and len(months) == 11
    assert len(TimeSeries.from_frame(frame, step="month", duplicates="sum")) == 12


def test_a_log_of_dates_alone_has_zeros_on_its_empty_days():
    log = transactions().assign(at=lambda log: log["at"].dt.normalize())
    series = TimeSeries.from_frame(log, step="day", duplicates="sum")
    assert np.nansum(series.values) == log.amount.sum() and (series["rare"].values == 0).any()


@pytest.mark.parametrize("step", ["day", "week", "ME"])
@pytest.mark.parametrize("seed", range(4))
def test_a_log_may_be_cut_anywhere(step, seed):
    log, options = transactions(stop="2024-06-20", seed=seed), {"step": step, "duplicates": "sum"}
    cuts = np.sort(np.random.default_rng(seed).integers(3000, 6000, 3))
    series = TimeSeries.from_frame(log[: cuts[0]], **options)
    for start, stop in zip(cuts, [*cuts[1:], None], strict=True):
        # Rows that are sent twice count once.
        series = merging.taken_in(series, log[start - 5 * (seed % 2) : stop], {})
    assert series.equals(TimeSeries.from_frame(log, **options))


def test_a_logs_regressor_is_each_periods_mean():
    log = transactions().assign(price=2.5)
    series = TimeSeries.from_frame(log, step="week", duplicates="sum", value="amount", keys="")
    (price,) = merging.regressors(series, log.drop(columns="item"), ["price"])
    assert price.times.equals(series.times) and (price.values == 2.5).all()


def test_a_log_that_could_be_split_in_several_ways_asks():
    log = transactions().assign(till=lambda log: np.where(log.index % 2, "a", "b"))
    with pytest.raises(jts.InputError, match=r"by item and till\. List the key columns"):
        TimeSeries.from_frame(log, step="day", duplicates="sum")


def test_a_mistyped_year_in_a_log_is_named():
    log = transactions()
    log.loc[7, "at"] = pd.Timestamp("2204-01-01 10:00")
    with pytest.raises(jts.InputError, match=r"2204-01-01 10:00:00 \(row 7\) lies far"):
        TimeSeries.from_frame(log, step="day", duplicates="sum")


def test_sums_of_aligned_series_lose_nothing():
    points = {"early": {"2024-01-01 10:00": 1, "2024-01-09 08:00": 2}, "late": {"2024-02-01": 4}}
    weeks = TimeSeries.from_dict(points).align(step="week", aggregate="sum")
    assert weeks.values.tolist() == [[1, 2, 0, 0, 0], [0, 0, 0, 0, 4]]


RNG = np.random.default_rng(0)
SOME = RNG.random(365) < 0.7


@pytest.mark.parametrize(
    ("name", "values"),
    [
        ("y", 19.99 * RNG.poisson(0.2, 365)),
        ("y", RNG.gamma(2, 300, 365).round(2) * SOME),
        ("y", RNG.poisson(12, 365) * SOME),
        ("y", np.where(RNG.random(365) < 0.02, -20, RNG.gamma(2, 300, 365)) * SOME),
        ("revenue", RNG.normal(1000, 30, 365) * SOME),
        ("y", RNG.normal(1000, 30, 365) * ((DAYS.day_of_week < 6) | (DAYS.month == 12))),
    ],
    ids=["one price", "revenue", "counts", "returns", "by its name", "hardly any Sundays"],
)
def test_absent_rows_among_sales_are_ambiguous(name, values):
    export = pd.DataFrame({"day": DAYS, name: values})[values != 0]
    with pytest.raises(jts.InputError, match=r"--absent zero.*--absent missing"):
        TimeSeries.from_frame(export)
    assert TimeSeries.from_frame(export, absent="zero").values.sum() == pytest.approx(values.sum())


def test_one_shop_of_many_that_has_no_sunday_rows_is_ambiguous():
    shops = pd.DataFrame({"shop": list("abcdefgh")}).merge(pd.DataFrame({"day": DAYS}), "cross")
    shops["y"] = RNG.normal(1000, 30, len(shops))
    with pytest.raises(jts.InputError, match="51 of shop=c"):
        TimeSeries.from_frame(shops[(shops.shop != "c") | (shops.day.dt.day_of_week < 6)])


@pytest.mark.parametrize(
    ("values", "kept"),
    [
        (RNG.normal(400, 3, 365), SOME),
        (RNG.normal(0, 5, 365), SOME),
        (RNG.poisson(2, 365), SOME),
        (RNG.gamma(2, 300, 365), DAYS.quarter != 2),
    ],
    ids=["a level", "either sign", "zeros are written", "one outage"],
)
def test_absent_rows_among_measurements_are_missing(values, kept):
    series = TimeSeries.from_frame(pd.DataFrame({"day": DAYS, "y": values})[kept])
    assert np.isnan(series.values).sum() > 80
