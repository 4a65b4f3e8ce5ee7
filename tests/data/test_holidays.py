import holidays
import numpy as np
import pandas as pd
import pytest

import jts
from jts import Holidays, TimeSeries

EASTERS = pd.date_range("2017", periods=9, freq=pd.offsets.Easter())
GOOD_FRIDAYS = pd.DataFrame({"holiday": "Good Friday", "date": EASTERS - pd.Timedelta(days=2)})


def daily(start, stop):
    times = pd.date_range(start, stop)
    return TimeSeries.from_array(np.ones(len(times)), times)


def dates(source, name, year):
    return Holidays(source).days(year, year)[name].astype("M8[D]").astype(str).tolist()


@pytest.mark.parametrize("country", ["AE", "ID", "KR", "TH", "BY", "GB", "MY", "HK"])
def test_a_holiday_has_one_name_in_every_year(country):
    names = " ".join(Holidays(country).days(2018, 2030))
    for label in ("estimated", "observed", "in lieu", "substitute", "Alternative holiday"):
        assert label not in names


def test_an_estimated_date_is_the_same_holiday():
    days = Holidays("AE").days(2022, 2030)["Eid al-Fitr"].astype("M8[D]").astype("M8[Y]")
    assert len(set(days)) == 9


def test_shopping_days_have_effects_of_their_own_but_are_no_days_off():
    assert dates("US", "Black Friday", 2024) == dates("DE", "Black Friday", 2024) == ["2024-11-29"]
    assert dates("US", "Black Friday", 2018) == ["2018-11-23"]
    assert dates("US", "Christmas Eve", 2021) == ["2021-12-24"]
    assert (
        dates("US", "Easter Sunday", 2024) == dates("DE", "Easter Sunday", 2024) == ["2024-03-31"]
    )
    assert dates("GR", "Easter Sunday", 2024) == ["2024-05-05"]
    assert len(dates("US", "any holiday", 2024)) == len(holidays.US(years=2024))
    assert "Christmas Eve" not in Holidays("SA").days(2024, 2024)


def test_every_subdivision_is_found_in_any_case():
    for country, regions in holidays.list_supported_countries(include_aliases=False).items():
        for region in (region for region in regions if not region.isupper() and region[0] > "9"):
            assert len(Holidays(f"{country}-{region}".lower()).days(2024, 2024)) > 1
    assert "2024-08-08" in dates("DE-Augsburg", "any holiday", 2024)
    assert dates("DE-Bayern", "any holiday", 2024) == dates("DE-BY", "any holiday", 2024)
    with pytest.raises(jts.InputError, match=r"no region XX\. Its regions are BB"):
        Holidays("DE-XX")


@pytest.mark.parametrize(("stop", "words"), [("1995", "known from 1991"), ("1986", "None of")])
def test_years_without_known_holidays_are_reported(stop, words, notes):
    series = daily("1985", stop)
    Holidays("DE").names(series.calendar, series.rows.ticks)
    assert words in notes()


def test_holidays_that_end_before_the_horizon_are_refused_if_one_is_due():
    table = pd.DataFrame({"holiday": "Christmas", "date": [f"{y}-12-25" for y in (2021, 2022)]})

    def check(table, start, stop):
        horizon = daily(start, stop)
        Holidays(table).require_cover(horizon.calendar, horizon.rows.ticks)

    for each in (table, table[["date"]]):
        with pytest.raises(jts.InputError, match=r"end on 2022-12-25.*up to 2023-12-31"):
            check(each, "2023-12-01", "2023-12-31")
    check(table, "2023-06-01", "2023-12-20")
    check(table[:1], "2022-12-01", "2022-12-31")
    later = pd.DataFrame({"holiday": ["none"], "date": ["2024-02-01"]})
    check(pd.concat([table, later]), "2023-12-01", "2023-12-31")
    with pytest.raises(jts.InputError, match="known up to 2100"):
        check("DE", "2100-12-01", "2101-01-31")


def test_a_name_in_another_case_is_the_same_holiday_and_a_footer_is_none():
    table = {"holiday": ["Sale", "sale", "Source: us"], "date": ["2023-05-01", "2024-05-01", None]}
    assert Holidays(table).source.holiday.tolist() == ["Sale", "Sale"]


def test_a_table_of_holidays_is_read_as_the_history_was():
    series = TimeSeries.from_frame({"day": ["13/01/2024", "14/01/2024"], "y": [1.0, 2.0]})
    table = {"holiday": ["a", "b"], "date": ["01/05/2024", "03/10/2024"]}
    assert Holidays.of(table, series).source.date.dt.month.tolist() == [5, 10]
    with pytest.raises(jts.InputError, match=r"2204-04-01 \(row 9\) lies far"):
        Holidays({"date": [*EASTERS.astype(str), "2204-04-01"]})


@pytest.mark.parametrize("ends", [True, False])
@pytest.mark.parametrize("weekday", ["SAT", "SUN", "WED"])
def test_a_holiday_counts_in_the_week_that_holds_it(weekday, ends):
    times = pd.date_range("2017", "2024-06-30", freq=f"W-{weekday}")
    offsets = (GOOD_FRIDAYS.date.to_numpy()[:, None] - times.to_numpy()) / np.timedelta64(1, "D")
    hit = (abs(offsets + (3 if ends else -3)) <= 3).any(axis=0)
    values = 1000 * (1 + 0.6 * hit + 0.03 * np.random.default_rng(0).normal(size=len(times)))
    days, series = Holidays(GOOD_FRIDAYS), TimeSeries.from_array(values, times)
    # Weeks that are dated by Saturdays need no help from the values.
    series = series if ends and weekday == "SAT" else days.dating(series)
    counts = days.counts(("Good Friday",), series.calendar, series.rows.ticks)
    assert counts[0, :, 0].tolist() == hit.tolist()


def test_values_that_ignore_the_holidays_leave_the_dating_as_usual():
    times = pd.date_range("2019", "2024", freq="W-SAT")
    for seed in range(10):
        series = TimeSeries.from_array(np.random.default_rng(seed).normal(size=len(times)), times)
        assert Holidays(GOOD_FRIDAYS).dating(series).step.ends
