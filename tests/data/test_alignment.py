import json
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import jts
from jts import TimeSeries
from jts.data import alignment

RECORDED = json.loads((Path(__file__).parents[1] / "fixtures" / "alignment.json").read_text())
FILLS = {
    "FFill": "previous",
    "BFill": "next",
    "Nearest": "nearest",
    "Interpolate": "linear",
    "ZFill": "zero",
}
JOINS = {"OuterJoin": "outer", "InnerJoin": "inner", "FixedGranularity": "grid"}


def unix(seconds):
    return pd.to_datetime(seconds, unit="s")


def build(variables):
    return TimeSeries.from_dict(
        {name: pd.Series(v["v"], unix(v["t"])) for name, v in variables.items()}
    )


def assert_recorded(series, expected):
    assert list(series.names) == list(expected)
    for name, points in series.dropna().to_dict().items():
        assert list(points) == unix(expected[name]["t"]).tolist()
        np.testing.assert_allclose(list(points.values()), expected[name]["v"], rtol=0, atol=1e-9)


@pytest.mark.parametrize("case", RECORDED["cases"], ids=lambda case: case["id"])
def test_cases_recorded_from_merlion(case):
    args, expected = case["args"], case["expected"]
    series = build(RECORDED["inputs"][case["input"]]) if "input" in case else None
    match case["op"]:
        case "align":
            step = args.get("granularity")
            aligned = series.align(
                JOINS[args.get("alignment_policy", "OuterJoin")],
                times=unix(args["reference"]) if "reference" in args else None,
                step=f"{step}s" if isinstance(step, int) else step,
                fill=FILLS[args.get("missing_value_policy", "Interpolate")],
                trim=args.get("remove_non_overlapping", True),
            )
            assert_recorded(aligned, expected)
        case "window":
            assert_recorded(
                series.window(unix(args["t0"]), unix(args["tf"]), include_stop=args["include_tf"]),
                expected,
            )
        case "bisect":
            left, right = series.bisect(unix(args["t"]), in_left=args["t_in_left"])
            assert_recorded(left, expected["left"])
            assert_recorded(right, expected["right"])
        case "infer_granularity":
            times = unix(args["time_stamps"])
            step = TimeSeries.from_array(np.zeros(len(times)), times).regular().step
            if "seconds" in expected:
                assert step == jts.Step.parse(f"{expected['seconds']}s")
            else:
                assert step == jts.Step(
                    "month", expected["months"], {"start": 1, "end": 31}[expected["anchor"]]
                )
        case _:
            assert jts.Step.parse(args["granularity"]).seconds == expected


def scattered(rng, span, zone):
    seconds = np.unique(rng.integers(0, span, rng.integers(2, 300)))
    values = np.where(rng.random(len(seconds)) < 0.1, np.nan, rng.normal(size=len(seconds)))
    values[[0, -1]] = 1.0
    return pd.Series(
        values,
        (pd.Timestamp("2023-10-20 05:17", tz=zone) + pd.to_timedelta(seconds, "s")).as_unit("us"),
    )


@pytest.mark.parametrize("aggregate", ["mean", "sum", "median", "first", "last", "min", "max"])
@pytest.mark.parametrize(
    ("rule", "days"),
    [
        ("7min", 1),
        ("5h", 20),
        ("D", 300),
        ("3D", 300),
        ("B", 90),
        ("MS", 900),
        ("QS", 900),
        ("YS", 4000),
    ],
)
def test_resampling_equals_pandas(rule, days, aggregate):
    for seed, zone in enumerate([None, "Europe/Berlin"]):
        rng = np.random.default_rng([seed, days])
        columns = {name: scattered(rng, days * 86400, zone) for name in "abc"}
        origin = {"origin": "start"} if rule in ("7min", "5h") else {}
        bins = pd.DataFrame(columns).resample(rule, **origin)
        expected = bins.sum(min_count=1) if aggregate == "sum" else bins.agg(aggregate)
        series = TimeSeries.from_dict(columns)
        filled = {
            "none": expected,
            "zero": expected.fillna(0),
            "previous": expected.ffill().bfill(),
        }
        filled |= {
            "next": expected.bfill().ffill(),
            "linear": expected.interpolate("time", limit_direction="both"),
        }
        for fill, frame in filled.items():
            found = series.align(step=rule, aggregate=aggregate, fill=fill, trim=False).to_frame(
                wide=True
            )
            pd.testing.assert_frame_equal(found, frame, check_freq=False, check_names=False)
        start = expected.apply(pd.Series.first_valid_index).max()
        end = expected.apply(pd.Series.last_valid_index).min()
        trimmed = series.align(step=rule, aggregate=aggregate, fill="linear").to_frame(wide=True)
        pd.testing.assert_frame_equal(
            trimmed, filled["linear"][start:end], check_freq=False, check_names=False
        )


@pytest.mark.parametrize("origin", ["2023-10-20 04:00", "2023-10-20 09:30"])
def test_the_grid_passes_through_the_origin_and_drops_nothing(origin):
    points = scattered(np.random.default_rng(0), 86400, None)
    found = (
        TimeSeries.from_dict({"a": points})
        .align(step="2h", origin=origin, aggregate="sum")
        .to_frame(wide=True)
        .a
    )
    pd.testing.assert_series_equal(
        found, points.resample("2h", origin=origin).sum(), check_freq=False, check_names=False
    )


def test_resampling_never_builds_the_union_of_the_times(monkeypatch):
    rng = np.random.default_rng(0)
    series = TimeSeries.from_dict({name: scattered(rng, 86400, None) for name in "abc"})
    monkeypatch.delattr(alignment, "union")
    assert series.align(step="6h", trim=False).values.shape == (3, 4)


def test_weeks_run_from_monday():
    points = scattered(np.random.default_rng(0), 40 * 86400, None)
    found = TimeSeries.from_dict({"a": points}).align(step="week", aggregate="sum")
    np.testing.assert_allclose(found.values[0], points.resample("W").sum())
    assert set(found.times.day_of_week) == {0}


def test_integer_times_resample_too():
    series = TimeSeries.from_array([1, 2, 3, 4, 5], start=10)
    assert series.align(step=2, aggregate="sum").to_dict() == {"value": {10: 3, 12: 7, 14: 5}}


def test_too_fine_a_grid_is_refused_before_it_is_built():
    with pytest.raises(jts.InputError, match="limit"):
        TimeSeries.from_array([1, 2], ["2000-01-01", "2020-01-01"]).align(step="1ms")
