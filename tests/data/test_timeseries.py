import dataclasses
import json

import jax
import jax.numpy as jnp
import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest

import jts
from jts import TimeSeries

HOURS = pd.date_range("2024-10-27", periods=5, freq="h", tz="Europe/Berlin", unit="us")
LONG = pd.DataFrame(
    {
        "state": ["A"] * 5 + ["A/B"] * 3,
        "shop": ["B/C"] * 5 + ["C"] * 3,
        "hour": HOURS.append(HOURS[2:]),
        "units": [1, 2, np.nan, 4, 5, 6, 7, 8.5],
    }
)
SHOPS = TimeSeries.from_frame(LONG)
PAIR = TimeSeries.from_array(
    [[1, 2, 3, 4], [5, 6, 7, 8]], start="2024-01-31", step="month", names=["a", "b"]
)


def test_long_and_wide_frames_come_back():
    pd.testing.assert_frame_equal(SHOPS.to_frame(), LONG)
    wide = LONG.pivot(index="hour", columns="state", values="units")
    series = TimeSeries.from_frame(wide)
    assert series.lengths.tolist() == [5, 3]
    pd.testing.assert_frame_equal(series.to_frame(wide=True), wide, check_names=False)


@pytest.mark.parametrize(
    "convert",
    [
        pl.from_pandas,
        pa.Table.from_pandas,
        lambda f: f.astype({"state": "category"}),
        lambda f: f.set_index(["state", "shop", "hour"]),
    ],
    ids=["polars", "arrow", "categorical", "indexed"],
)
def test_other_frames_give_the_same_series(convert):
    assert TimeSeries.from_frame(convert(LONG)).equals(SHOPS)


def test_dicts_and_files_come_back(tmp_path):
    for series in (SHOPS, PAIR):
        assert TimeSeries.from_dict(series.to_dict()).equals(series)
        for suffix in ("csv", "tsv", "parquet", "xlsx"):
            jts.write(series, path := tmp_path / f"series.{suffix}")
            assert jts.read(path, timezone=series.timezone).equals(series)


def test_it_is_immutable_and_owns_its_data():
    source = np.ones(3)
    series = TimeSeries.from_array(source)
    source[0] = 9
    assert series.values.tolist() == [[1, 1, 1]]
    with pytest.raises(ValueError, match="read-only"):
        series.values[0, 0] = 2
    with pytest.raises(dataclasses.FrozenInstanceError):
        series.values = source


def test_masked_values_and_padding_are_missing():
    assert np.isnan(TimeSeries.from_array(np.ma.array([1, 999], mask=[0, 1])).values[0, 1])
    assert np.isnan(SHOPS.elapsed[1]).tolist() == [False] * 3 + [True] * 2


def test_times_survive_jit_and_vmap_in_32_bit_mode():
    times = pd.to_datetime(["1890-01-01 00:00:00.000001", "2261-06-01 12:00:00.000007"])
    series = TimeSeries.from_array([[1, 2], [3, 4]], times)
    doubled = jax.jit(jax.vmap(lambda one: one.with_values(2 * one.values)))(series)
    assert doubled.values.dtype == jnp.float32
    assert doubled.equals(series.with_values(2 * series.values))
    assert jax.jit(jax.vmap(lambda one: one.elapsed[1]))(SHOPS).tolist() == [3600, 3600]


def test_a_new_origin_does_not_recompile_and_host_methods_never_compile():
    traces = []
    total = jax.jit(lambda series: traces.append(1) or series.values.sum())
    assert [total(PAIR[start : start + 2]) for start in range(3)] == [14, 18, 22]
    assert len(traces) == 1
    events = []
    jax.monitoring.register_event_duration_secs_listener(lambda name, *_, **__: events.append(name))
    for count in range(5, 9):
        series = TimeSeries.from_array(np.ones((2, count)))
        left, right = series.window(1, count - 1).bisect(2)
        left.concat(right).align(step=2).to_frame()
    jax.monitoring.clear_event_listeners()
    assert not events


def test_selecting_and_renaming():
    assert SHOPS.select(state="A/B").equals(SHOPS["A/B", "C"])
    assert SHOPS.select(shop=["C", "B/C"]).equals(SHOPS)
    assert PAIR.take([False, True]).equals(PAIR[["b"]])
    assert PAIR.select("b", "a").values[:, 0].tolist() == [5, 1]
    assert [(name, one.values.sum()) for name, one in PAIR.items()] == [("a", 10), ("b", 26)]
    for names in ({"a": "A", "b": "B"}, str.upper, ["A", "B"]):
        assert PAIR.rename(names).names == ("A", "B")


def test_indexing_slicing_and_iterating():
    time, values = PAIR[-1]
    assert (time, values.tolist()) == (pd.Timestamp("2024-04-30"), [4, 8])
    assert [values.sum() for _, values in PAIR[1:3]] == [8, 10]
    assert PAIR[::2].step == jts.Step("month", 2, 31)
    assert (PAIR.shape, len(SHOPS), PAIR.is_aligned, SHOPS.is_aligned) == ((2, 4), 5, True, False)
    assert SHOPS.span == (HOURS[0], HOURS[-1])


@pytest.mark.parametrize("seed", range(5))
def test_bisecting_and_concatenating_are_inverses(seed):
    rng = np.random.default_rng(seed)
    points = {
        name: dict(zip(rng.choice(50, n, replace=False), rng.random(n), strict=True))
        for name, n in zip("abc", (20, 1, 7), strict=True)
    }
    series = TimeSeries.from_dict(points)
    for time in (-1, *rng.integers(0, 50, 4), 99):
        left, right = series.bisect(time)
        assert left.to_dict() == {
            name: {t: v for t, v in own.items() if t < time} for name, own in points.items()
        }
        assert left.concat(right).equals(series)
    assert TimeSeries.stack(one for _, one in series.items()).equals(series)
    assert series.window(60).is_empty


def test_times_without_a_zone_are_read_on_the_series_clock():
    assert (
        SHOPS.window("2024-10-27 01:00", "2024-10-27 03:00").times.tolist() == HOURS[1:4].tolist()
    )


def test_keys_stay_distinct_text():
    frame = pd.DataFrame({"id": ["007", "7", "NA", "7.0"], "t": 1, "y": [1, 2, 3, 4]})
    assert TimeSeries.from_frame(frame).to_dict() == {
        "007": {1: 1},
        "7": {1: 2},
        "NA": {1: 3},
        "7.0": {1: 4},
    }


def test_a_numbered_key_is_found_where_it_alone_completes_the_panel():
    frame = pd.DataFrame(
        {"t": [1, 2, 3] * 2, "store": [7] * 3 + [9] * 3, "units": [3, 4, 5, 6, 7, 8]}
    )
    assert TimeSeries.from_frame(frame).names == ("7", "9")
    both = pd.concat([frame.assign(item=1), frame.assign(item=2, units=frame.units + 10)])
    assert TimeSeries.from_frame(both).labels.columns == ("store", "item")


def test_a_weekday_or_a_note_is_not_a_key():
    days = pd.date_range("2024-01-01", periods=20)
    frame = pd.DataFrame(
        {"day": days, "weekday": days.day_name(), "note": ["sale"] + [None] * 19, "y": 1.5}
    )
    assert TimeSeries.from_frame(frame).shape == (1, 20)
    assert TimeSeries.from_frame(pd.concat([frame, frame]), duplicates="sum").shape == (1, 20)
    other = frame.assign(shop="b", note=None)
    panel = (
        pd.concat([frame.assign(shop="a"), other]).assign(unused=np.nan).rename(columns={"y": "n"})
    )
    assert TimeSeries.from_frame(panel).names == ("a", "b")
    orders = pd.concat([frame, frame]).assign(order_id=range(40))
    assert TimeSeries.from_frame(orders, duplicates="sum").values.tolist() == [[3.0] * 20]


def test_uneven_times_are_kept_as_they_are():
    times = pd.Timestamp("2024-01-01") + pd.to_timedelta([0, 7, 131, 300, 1009], "s")
    series = TimeSeries.from_frame(pd.Series(1.0, times))
    assert series.step is None
    assert series.times.tolist() == times.tolist()


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: SHOPS[0], "different times"),
        (lambda: PAIR.take([5]), "There are 2 series"),
        (lambda: TimeSeries.from_array([[1, 2], [3]]), "one length"),
        (lambda: TimeSeries.from_array(LONG.units), "ignore the index"),
        (lambda: PAIR.select("c"), "No series is named c"),
        (lambda: PAIR.rename(["x", "x"]), "More than one series is named x"),
        (lambda: PAIR.concat(PAIR[-1:]), "must begin after"),
        (lambda: PAIR.window(5), "not a time like"),
        (lambda: TimeSeries.stack([PAIR, TimeSeries.from_array([1])]), "different kinds of time"),
        (lambda: TimeSeries.from_array([1, 2], [2, 1]), "must increase"),
        (lambda: PAIR.align(aggregate="mode"), "aggregate must be one of"),
        (lambda: PAIR.align(step="fortnight"), "not a step"),
        (lambda: TimeSeries.from_frame(LONG, value="sales"), "no column 'sales'"),
        (lambda: TimeSeries.from_frame(LONG.assign(price=1.5)), "units and price"),
        (lambda: TimeSeries.from_frame(LONG, timezone="Mars/Olympus"), "not a time zone"),
        (lambda: TimeSeries.from_frame(json), "Expected a pandas"),
    ],
)
def test_mistakes_are_named(call, message):
    with pytest.raises(jts.InputError, match=message):
        call()
