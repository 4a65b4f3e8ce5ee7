"""Which columns are keys, and how they come back."""

import datetime

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest

import jts
from jts import TimeSeries
from jts.data.arguments import series_of

MONTHS = pd.date_range("2021-01", periods=36, freq="MS")
SALES = pd.DataFrame({"month": MONTHS, "sales": 100.5 + np.arange(36) % 3})


def panel(keys):
    return pd.DataFrame({"store": keys}).merge(SALES[:4], "cross")


def test_products_that_never_sell_in_the_same_month_are_not_merged():
    frame = SALES.assign(product=np.where(MONTHS.quarter.isin([2, 3]), "ice cream", "mulled wine"))
    with pytest.raises(jts.InputError, match=r"product covers its own times.*--keys"):
        TimeSeries.from_frame(frame)
    assert len(TimeSeries.from_frame(frame, keys="product", absent="zero").names) == 2


@pytest.mark.parametrize(
    "extra",
    [{"entered_by": lambda f: np.where(f.index % 3, "a", "b")}, {"promo": lambda f: f.index // 36}],
)
def test_one_repeated_row_is_named_and_makes_no_key(extra):
    frame = pd.concat([SALES, SALES[20:21]], ignore_index=True).assign(**extra)
    with pytest.raises(jts.InputError, match=r"2 rows for .* at 2022-09-01 \(rows 20 and 36\)"):
        TimeSeries.from_frame(frame)


def test_a_short_series_beside_a_long_one_is_its_own():
    frame = pd.concat([SALES.assign(shop="old"), SALES[-2:].assign(shop="new")])
    assert TimeSeries.from_frame(frame).lengths.tolist() == [2, 36]


def test_remarks_flags_and_the_calendar_are_no_keys():
    frame = SALES.assign(
        status="final", name=MONTHS.month_name(), promo=MONTHS.month == 3, busy=["yes", "no"] * 18
    )
    assert TimeSeries.from_frame(frame).equals(TimeSeries.from_frame(SALES))


@pytest.mark.parametrize(
    "keys",
    [
        np.array([7, 10, 2**62 + 1]),
        np.array([7, 10], np.uint8),
        pd.array([2**62 + 1, 2**62 + 2, None], "Int64"),
        np.array([1.1, 2.0]),
        np.array([True, False]),
        pd.to_datetime(["2020-01-01", "2020-02-01"]),
        [datetime.date(2020, 1, 1), datetime.date(2020, 2, 1)],
        ["007", "7"],
    ],
    ids=str,
)
def test_keys_come_back_in_their_own_type(keys):
    frame = panel(keys)
    series = TimeSeries.from_frame(frame, keys="store", total="")
    back = series.to_frame()
    assert back.store.dtype == frame.store.dtype
    assert len(back.merge(frame, on=["store", "month", "sales"])) == len(frame)
    assert series.select(store=keys[0]).equals(series.select(keys[0]))


def test_a_hierarchys_keys_keep_their_type_and_its_total_has_a_name():
    series = TimeSeries.from_frame(panel([7, 10]).assign(area=1), keys="area,store")
    hierarchy = jts.Hierarchy.from_keys(series, "area/store")
    nodes = hierarchy.aggregate(series)
    pd.testing.assert_frame_equal(nodes.keys, hierarchy.keys)
    assert nodes.keys.store.dtype == "Int64" and nodes.keys.store.tolist()[2:] == [10, 7]
    assert [nodes.labels.describe(row) for row in range(2)] == ["total", "area=1"]


def test_keys_that_no_longer_suit_their_type_are_text():
    series = TimeSeries.from_frame(panel([7, 8]))
    assert series.rename({7: "007"}).keys.store.tolist() == ["007", "8"]


@pytest.mark.parametrize("kind", [pl.DataFrame, pa.table])
def test_a_frame_of_another_library_gives_one_back(kind):
    days = [datetime.date(2024, 1, day) for day in (1, 2, 3)]
    ids = [None] * 3 + [2**62 + 1] * 3 + [2**62 + 2] * 3
    frame = kind({"id": ids, "day": days * 3, "y": np.arange(9.0)})
    series = TimeSeries.from_frame(frame, total="")
    back = series.to_frame()
    assert type(back) is type(frame) and pl.DataFrame(back).equals(pl.DataFrame(frame))
    assert pl.DataFrame(series.to_frame(wide=True))["day"].to_list() == days


def test_arrows_times_keep_a_fixed_offset():
    times = pd.date_range("2024-01-01T00:00+05:30", periods=3, freq="h")
    series = TimeSeries.from_frame(pa.table({"t": times, "y": [1.0, 2.0, 3.0]}))
    assert series.timezone == "UTC+05:30" and series.times.tolist() == times.tolist()


def test_arrow_types_in_pandas_and_a_column_of_lists_are_read(notes):
    frame = panel(["a", "b"]).assign(tags=[["x", "y"]] * 8, outline=b"\xff")
    expected = TimeSeries.from_frame(panel(["a", "b"]))
    table = pa.Table.from_pandas(frame)
    dated = table.set_column(1, "month", table["month"].cast(pa.date32()))
    for each in (frame, table, *(t.to_pandas(types_mapper=pd.ArrowDtype) for t in (table, dated))):
        assert TimeSeries.from_frame(each).equals(expected)
    assert "Left out tags" in notes()


@pytest.mark.parametrize("kind", [pd.DataFrame, pl.from_pandas])
def test_a_verb_takes_nixtlas_frame_as_it_is(kind):
    frame = panel([1, 2]).set_axis(["unique_id", "ds", "y"], axis=1).assign(Price=2.5)
    series, none = series_of(kind(frame))
    assert (series.names, series.labels.value, none) == (("1", "2"), "y", None)
    same, (price,) = series_of(kind(frame), "price")
    assert same.equals(series) and price.keys.equals(series.keys)
    with pytest.raises(jts.InputError, match="from_frame takes these options"):
        series_of(kind(pd.concat([frame, frame])))
