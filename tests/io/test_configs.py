import json
import sys
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import jts
from jts.io import caching, configs, jobs

ROOT = Path(__file__).parents[2]
FORECAST = 'job = "forecast"\ndata = "sales.csv"\nhorizon = 3\n'


@pytest.fixture
def config(tmp_path, monkeypatch):
    monkeypatch.setattr(caching, "cache_compilation", lambda: None)
    monkeypatch.setattr(sys, "path", sys.path.copy())
    values = np.random.default_rng(0).normal(100, 5, (2, 30))
    jts.write(
        jts.TimeSeries.from_array(values, start="2020-01", step="month"), tmp_path / "sales.csv"
    )

    def write(text, encoding="utf-8"):
        (path := tmp_path / "job.toml").write_text(text, encoding=encoding)
        return path

    return write


def test_a_run_leaves_what_it_takes_to_repeat_it(config, tmp_path):
    first, second = tmp_path / "a" / "first", tmp_path / "second"
    changes = ["seed=7", "hierarchy=series", "reading.value=value", "season=[12]"]
    jobs.run(config(FORECAST, "utf-8-sig"), changes, first)
    names = "config.toml forecast.csv forecast.png run.json summary.csv"
    assert sorted(path.name for path in first.iterdir()) == names.split()
    record = json.loads((first / "run.json").read_text())
    assert record["seed"] == 7 and {"jts", "jax", "python"} <= set(record["versions"])
    jobs.run(first / "config.toml", [], second)
    assert (first / "forecast.csv").read_text() == (second / "forecast.csv").read_text()
    assert len(pd.read_csv(first / "forecast.csv")) == 9
    with pytest.raises(jts.InputError, match="replace nothing"):
        jobs.run(first / "config.toml", [], second)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (
            FORECAST.replace("horizon", "horizen"),
            "horizon is missing. horizen is not a key. Did you mean horizon",
        ),
        (FORECAST + "[reading]\nvalu = 'y'", "reading.valu is not a key. Did you mean value"),
        (FORECAST + "keys = ['a']", "Did you mean reading.keys"),
        (FORECAST + "draws = true", "draws cannot be True"),
        (FORECAST + "season = 'x'", "season cannot be 'x'. Input should be a valid number.$"),
        (FORECAST + "device = 'tpu'", "no TPU"),
        (FORECAST + "horizon = 4", "not TOML"),
        (FORECAST + "[reading]\nvalue = 'z'", "no column 'z'"),
        ("job = '../x'", "job cannot be"),
        ("", "job is missing"),
    ],
)
def test_a_fault_is_named_and_leaves_nothing(config, tmp_path, text, message):
    with pytest.raises(jts.InputError, match=message):
        jobs.run(config(text), [], tmp_path / "out")
    assert sorted(path.name for path in tmp_path.iterdir()) == ["job.toml", "sales.csv"]


def test_every_experiment_has_a_valid_config(config, monkeypatch):
    monkeypatch.chdir(ROOT)
    named = set()
    for path in Path("configs").glob("*.toml"):
        keys = configs.load(path, [])
        named.add(configs.checked(jobs._job(keys["job"], path)[0], keys, path).job)
    scripts = Path("experiments").glob("*.py")
    experiments = {path.stem for path in scripts if "\ndef run(config" in path.read_text("utf-8")}
    assert named == experiments | set(jobs.JOBS) and len(experiments) > 5


def test_a_sweep_gives_one_table_and_resumes(config, tmp_path, notes):
    text = FORECAST.replace("forecast", "backtest") + 'model = "RandomWalk()"\nfolds = 1\n'
    text += '[method]\nname = "bank"\nrefine = false\n[sweep]\nseed = [0, 1]\nmethod.kept = [32]\n'
    jobs.run(config(text), [], out := tmp_path / "sweep")
    before = pd.read_csv(out / "scores.csv")
    jobs.run(config(text), ["sweep.seed=[0, 1, 2]"], out)
    after = pd.read_csv(out / "scores.csv")
    assert notes().count("is done") == 2 and len(list((out / "runs").iterdir())) == 3
    assert list(after["seed"].unique()) == [0, 1, 2] and (after["method.kept"] == 32).all()
    pd.testing.assert_frame_equal(after[: len(before)], before)
    assert "refine = false" in (out / "runs" / after["run"][0] / "config.toml").read_text()


@pytest.mark.parametrize(
    ("more", "message"),
    [
        ("[sweep]\nseed = 3", "a list each"),
        ("[sweep]\nhorizon = [3, 0]", "horizon cannot be 0"),
        ('[method]\nname = "nuts"\ndraw = 3', "draw is no setting"),
        ('[method]\nname = "nuts"\nacceptance = "high"', "a number"),
    ],
)
def test_a_wrong_sweep_or_setting_is_named_before_any_work(config, tmp_path, more, message):
    with pytest.raises(jts.InputError, match=message):
        jobs.run(config(FORECAST + more), [], tmp_path / "out")
    assert not (tmp_path / "out").exists()


@pytest.mark.slow
@pytest.mark.parametrize(
    "text",
    ['job = "compare"\nmodels = ["GlobalTrend()", "Intercept()"]', 'job = "search"\nbudget = 3'],
)
def test_models_are_ranked_from_a_config(config, tmp_path, text):
    jobs.run(config(text + '\ndata = "sales.csv"\ntop = 1\nhorizon = 2'), [], tmp_path / "out")
    assert list(pd.read_csv(tmp_path / "out/ranking.csv")["model"]) == ["Intercept()"] * 2
    assert len(pd.read_csv(tmp_path / "out/forecast.csv")) == 4
