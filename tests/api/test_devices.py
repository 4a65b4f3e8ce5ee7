"""Precisions, devices and hosts all give one forecast."""

import os
import socket
import subprocess
import sys

import jax
import numpy as np
import pandas as pd
import pytest

import jts
from jts.kernels import devices

pytestmark = pytest.mark.usefixtures("released")
# So few lenders that each host has series which the other never sees.
HOST = """
from jts.inference import bank
bank.LENDERS, bank.PILOT = 16, 8
from jts.io.cli import main
main()
"""


def table(count, steps=30):
    """Monthly series, of which a third are small counts and some start late."""
    rng, months = np.random.default_rng(0), pd.date_range("2020-01", periods=steps, freq="MS")
    rates = np.exp(0.05 * rng.normal(size=(count, steps)).cumsum(axis=1))
    rates *= 1 + 0.3 * np.sin(np.arange(steps) * np.pi / 6)
    values = np.where(np.arange(count)[:, None] % 3, 200.5 * rates, rng.poisson(2 * rates))
    values[1::7, :4] = np.nan
    index = pd.MultiIndex.from_product([range(count), months], names=["shop", "month"])
    frame = pd.Series(values.ravel(), index, name="units").dropna().reset_index()
    return frame.assign(region=(frame["shop"] % 2).astype(str), shop=frame["shop"].astype(str))


@pytest.mark.parametrize(
    "options",
    [
        {"hierarchy": "region/shop", "reconcile": "shrinkage"},
        {"model": "Transformed(Seasonal(12, by=()) + RandomWalk(), 'log1p')"},
        {"model": "Poisson(Seasonal(12, drift=0, by=()) + Intercept())"},
        {"model": "RandomWalk()", "method": "vi"},
    ],
    ids=str,
)
@pytest.mark.slow
def test_single_precision_agrees_with_double(options):
    frame = table(12 if "by" in options.get("model", "by") else 1)
    frame["units"] = frame["units"].round() if "Poisson" in str(options) else frame["units"]
    series = jts.TimeSeries.from_frame(frame, keys="region,shop")
    fit = jts.fit(series, **options, precision="float32")
    double = jts.forecast(jts.fit(series, **options), 4).quantiles()
    for precision in ("float32", "float64"):
        single = jts.forecast(fit, 4, precision=precision).quantiles()
        assert np.mean(abs(single - double) / (double[2] - double[0] + 0.5)) < 0.06


@pytest.mark.slow
def test_a_fit_keeps_its_precision_and_a_call_may_change_it():
    fit = jts.fit(jts.TimeSeries.from_frame(table(12), keys="region,shop"), precision="float32")
    later = {"region": ["1"], "shop": ["1"], "month": ["2022-07-01"], "units": [200.0]}
    assert jts.update(fit, later).runtime.precision == "float32"
    single, double = (jts.forecast(fit, 2, precision=p).draws[:, 6] for p in (None, "float64"))
    assert (single == single.astype(np.float32)).all()
    assert (double != double.astype(np.float32)).any()
    assert devices.is_double()


@pytest.mark.parametrize(
    ("options", "message"),
    [({"device": "tpu"}, "no TPU here"), ({"device": "cuda"}, "cpu, gpu, tpu")],
)
def test_an_absent_device_gets_a_message(options, message):
    with pytest.raises(jts.InputError, match=message):
        jts.fit(jts.TimeSeries.from_array([1.5, 2, 4]), **options)


@pytest.mark.slow
def test_an_accelerators_larger_batches_change_nothing(monkeypatch):
    series = jts.TimeSeries.from_frame(table(240), keys="region,shop")
    usual = jts.forecast(jts.fit(series), 3).mean
    monkeypatch.setattr(devices, "room", lambda: 4)
    np.testing.assert_allclose(jts.forecast(jts.fit(series), 3).mean, usual, rtol=1e-5)


@pytest.mark.parametrize("more", [[], ["--hierarchy", "region/shop", "--reconcile", "shrinkage"]])
@pytest.mark.slow
def test_two_devices_and_two_hosts_give_one_devices_forecast(more, tmp_path):
    frame = table(120)
    frame = frame[frame["shop"].astype(int) % 3 > 0]
    assert frame["shop"].nunique() > 2 * 16
    if more:
        frame = frame[frame.index % 37 != 5]
    first = frame["shop"].astype(int) < 50
    with socket.create_server(("127.0.0.1", 0)) as probe:
        cluster = ["--coordinator", f"127.0.0.1:{probe.getsockname()[1]}", "--hosts", "2"]

    def start(name, rows, count=1, *options):
        rows.to_parquet(source := tmp_path / f"{name}.parquet")
        command = [sys.executable, "-c", HOST, "forecast", source, "--keys", "region,shop", *more]
        command += ["--horizon", "3", "--out", tmp_path / f"{name}.csv", *options]
        return subprocess.Popen(command, env=os.environ | {"JAX_NUM_CPU_DEVICES": str(count)})

    def result(*names):
        parts = pd.concat(pd.read_csv(tmp_path / f"{name}.csv") for name in names)
        return parts.set_index(["region", "shop", "month"]).sort_index()

    assert start("one", frame).wait(100) == 0
    hosts = [start(str(n), frame[first != n], 1, *cluster, "--host", str(n)) for n in (0, 1)]
    try:
        assert [host.wait(100) for host in hosts] == [0, 0]
    finally:
        for host in hosts:
            host.kill()
    assert more or start("two", frame, 2).wait(100) == 0
    for names in [["0"], ["1"]] if more else [["0", "1"], ["two"]]:
        # Without a hierarchy, a host lends seasons from only the series that it sees.
        pd.testing.assert_frame_equal(
            result(*names), result("one"), rtol=0.1 if names[1:] else 1e-6
        )


def test_values_that_single_precision_would_round_to_a_point_are_refused():
    with pytest.raises(jts.InputError, match="needs float64"):
        jts.fit(jts.TimeSeries.from_array(7e9 + np.arange(20) % 3), precision="float32")


@pytest.mark.slow
def test_single_precision_loses_no_candidate_to_a_vague_start():
    hours, rng = np.arange(400), np.random.default_rng(0)
    series = jts.TimeSeries.from_array(np.sin(hours * np.pi / 12) + 0.02 * rng.normal(size=400))
    model = "RandomWalk(scale=0.001) + Seasonal(168, 6, 0.001, 0, 48) + Noise(0.02)"
    single, double = (jts.fit(series, model, precision=p) for p in ("float32", "float64"))
    assert single.status.tolist() == ["ok"]
    ahead = [jts.forecast(fit, 24).mean for fit in (single, double)]
    np.testing.assert_allclose(*ahead, atol=0.01)


def test_the_default_fit_and_forecast_move_no_data_but_their_chunks():
    series = jts.TimeSeries.from_array(np.random.default_rng(0).gamma(9, size=(3, 40)))
    key = jax.random.key(0)
    with jax.transfer_guard("disallow"):
        quantiles = jts.forecast(jts.fit(series, key=key), 3, key).quantiles()
    assert (np.diff(quantiles, axis=0) > 0).all()
