"""Saved fits, of this format and the first."""

import json
import pickle
import zipfile
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import jts
from jts.io import encoding, saving

pytestmark = pytest.mark.usefixtures("released")
FIRST_FORMAT = Path(__file__).parents[1] / "fixtures" / "format1"


def hourly():
    times = pd.date_range("2024-03-25 00:30", periods=200, freq="h", tz="Europe/Berlin")
    wave = np.array([5 + np.sin(times.hour / 4), np.arange(200) % 5 == 0])
    return jts.TimeSeries.from_array(wave + [[0.01], [0]] * np.cos(np.arange(200) ** 2), times)


@pytest.mark.parametrize(
    "options",
    [
        {"season": 6, "hierarchy": "series"},
        {"model": "AR1()", "holidays": pd.DataFrame({"date": ["2024-03-29"], "holiday": "=a"})},
        {"model": "Intercept()", "method": jts.Bank(), "hierarchy": [[1, 1], [1, 0], [0, 1]]},
        pytest.param({"model": "Changepoint(Intercept(), Intercept())"}, marks=pytest.mark.slow),
        {"model": "DiscreteSeasonal(5, by=()) + AR1(by=()) + Intercept()"},
    ],
    ids=["automatic", "holidays", "matrix", "sampled", "shared"],
)
def test_a_saved_fit_gives_the_same_times_and_forecast(options, tmp_path):
    fit = jts.fit(hourly(), **options)
    jts.save(fit, tmp_path / "fit.jts")
    frames = [
        jts.forecast(f, 3, draws=64).to_frame() for f in (fit, jts.load(tmp_path / "fit.jts"))
    ]
    pd.testing.assert_frame_equal(*frames)
    pickled = pickle.loads(pickle.dumps(fit))
    pd.testing.assert_frame_equal(jts.forecast(pickled, 3, draws=64).to_frame(), frames[0])
    assert str(frames[1].time.dt.tz) == "Europe/Berlin"


@pytest.fixture(scope="module")
def saved(tmp_path_factory):
    path = tmp_path_factory.mktemp("saved") / "fit.jts"
    jts.save(jts.fit(hourly(), "RandomWalk() + Noise(1)"), path)
    return path


def rewritten(source, **changes):
    target = source.with_name("changed.jts")
    with zipfile.ZipFile(source) as old, zipfile.ZipFile(target, "w") as new:
        for name in old.namelist():
            data = old.read(name)
            new.writestr(
                name, json.dumps(json.loads(data) | changes) if name == "fit.json" else data
            )
    return target


def test_a_file_names_no_class_and_opens_whatever_becomes_of_its_state(saved):
    text = zipfile.ZipFile(saved).read("fit.json").decode()
    kinds = saving.CODEC.kinds
    assert not [kind for kind in kinds if f'"{kind.__name__}"' in text] and "jts." not in text
    assert len(set(map(encoding.fields_of, kinds))) == len(kinds)
    fits = jts.load(saved), jts.load(rewritten(saved, layout="another", state=None))
    np.testing.assert_allclose(*(jts.forecast(fit, 2).mean for fit in fits))


@pytest.mark.parametrize(
    "path",
    [
        pytest.param(
            p, marks=[pytest.mark.slow] * (p.stem not in ("counts", "hierarchy", "shared"))
        )
        for p in sorted(FIRST_FORMAT.glob("*.jts"))
    ],
    ids=lambda path: path.stem,
)
def test_the_first_format_opens_forecasts_as_it_did_and_updates(path):
    fit, expected = jts.load(path), pd.read_csv(path.with_suffix(".csv"))["mean"]
    plan = path.with_name(f"{path.stem}_future.csv")
    future = pd.read_csv(plan) if plan.exists() else None
    found = jts.forecast(fit, len(expected) // len(fit.status), future=future)
    assert (abs(found.mean.ravel() - expected) <= np.maximum(0.1 * abs(expected), 0.7)).all()
    labels, time = fit.data.labels, found.times[0]
    rows = fit.data.keys.assign(**{labels.time: time, labels.value: fit.data.values[:, -1]})
    later = jts.update(fit, rows, regressors=future)
    np.testing.assert_array_equal(later.data.values[:, :-1], fit.data.values)


def test_a_damaged_or_newer_file_gets_a_message(saved):
    with pytest.raises(jts.InputError, match="newer jts"):
        jts.load(rewritten(saved, format=3))
    data = saved.read_bytes()
    middle = len(data) * 2 // 3
    for broken in (
        data[:middle],
        b"a,b\n1,2\n",
        data[:middle] + bytes(range(64)) + data[middle + 64 :],
    ):
        saved.with_name("bad.jts").write_bytes(broken)
        with pytest.raises(jts.InputError, match="damaged"):
            jts.load(saved.with_name("bad.jts"))
