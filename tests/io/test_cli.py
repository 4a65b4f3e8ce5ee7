import io
import os
import signal
import subprocess
import sys
import time

import openpyxl
import pandas as pd
import pytest

import jts
from jts.io import outputs, writing

KEYS = ["=1+1", "'=x", "-5", "[red]a$b$", "<b>@x", "\x1b[31m", "007"]
# It compiles sooner than the automatic model.
PLAIN = "RandomWalk(scale=1) + Noise(1)"


@pytest.fixture
def sales(tmp_path):
    months = pd.date_range("2020-01", periods=30, freq="MS")
    rows = [
        (key, month, 10.0 * n + t + t % 3)
        for n, key in enumerate(KEYS)
        for t, month in enumerate(months)
    ]
    pd.DataFrame(rows, columns=["shop", "month", "units"]).to_parquet(
        path := tmp_path / "sales.parquet"
    )
    return path


@pytest.fixture(scope="session")
def run():
    def run(*arguments, python=("-m", "jts")):
        command = [sys.executable, *python, *map(str, arguments)]
        return subprocess.run(command, capture_output=True, encoding="utf-8", check=False)

    return run


def test_the_command_and_the_three_calls_agree(run, sales):
    done = run("forecast", sales, "--horizon", 3, "--quantiles", "0.025,0.5")
    assert done.returncode == 0
    assert "7 series. Time: month, in steps of 1 month. Value: units. Keys: shop." in done.stderr
    printed = pd.read_csv(io.StringIO(done.stdout))
    expected = jts.forecast(jts.fit(jts.read(sales)), 3).to_frame([0.025, 0.5])
    assert list(printed) == ["shop", "month", "mean", "q0.025", "q0.5"]
    pd.testing.assert_frame_equal(printed.iloc[:, 2:], expected.iloc[:, 2:])


def test_users_text_stays_text_in_every_output(run, sales, tmp_path):
    out, summary, chart = tmp_path / "out.csv", tmp_path / "summary.xlsx", tmp_path / "fan.svg"
    done = run(
        "forecast", sales, "--horizon", 3, "--out", out, "--summary", summary, "--plot", chart
    )
    assert (done.returncode, done.stdout) == (0, "")
    assert "\n'=1+1," in out.read_text()
    assert jts.read(out, value="mean").names == tuple(sorted(KEYS))
    cells = openpyxl.load_workbook(summary).active["A"]
    assert {cell.data_type for cell in cells} == {"s"}
    assert "=1+1" in [cell.value for cell in cells]
    assert "[red]a$b$" in chart.read_text()


def test_a_terminal_gets_a_short_table_and_no_control_characters(monkeypatch, capsys):
    monkeypatch.setattr(sys.stdout, "isatty", lambda: True)
    outputs.deliver(pd.DataFrame({"shop": KEYS * 10, "mean": 1234.5678}), {})
    shown = capsys.readouterr().out
    assert "\x1b" not in shown
    assert "[red]a$b$ 1,234.57" in shown
    assert "46 more rows" in shown


@pytest.mark.parametrize(
    ("options", "message"),
    [
        (["--horizon", "0"], "horizon must be"),
        (["--horizon", "3", "--value", "sales"], "no column 'sales'"),
        (["--horizon", "3", "--quantiles", "ten"], "--quantiles takes numbers"),
        (["--horizon", "3", "--out", "nowhere/out.csv"], "no folder"),
        (["--horizon", "3", "--out", "out.txt"], "must end in"),
        (["--horizon", "3", "--out", "{sales}"], "is the input"),
        ([], "horizon"),
    ],
)
def test_bad_input_gets_a_message_and_no_traceback(run, sales, options, message):
    before = sales.read_bytes()
    done = run("forecast", sales, *(option.format(sales=sales) for option in options))
    assert done.returncode != 0
    assert message in done.stderr
    assert "Traceback" not in done.stderr
    assert sales.read_bytes() == before


def test_an_absent_file_is_named(run):
    assert (
        run("forecast", "nothing.csv", "--horizon", 1).stderr
        == "Error: nothing.csv: No such file or directory.\n"
    )


def test_a_failed_write_leaves_the_earlier_file(tmp_path, monkeypatch):
    (path := tmp_path / "out.csv").write_text("earlier")

    def interrupted(frame, target, separator):
        target.write_text("half")
        raise KeyboardInterrupt

    monkeypatch.setattr(writing, "write_text", interrupted)
    with pytest.raises(KeyboardInterrupt):
        jts.write(pd.DataFrame({"a": [1]}), path)
    assert [(file.name, file.read_text()) for file in tmp_path.iterdir()] == [
        ("out.csv", "earlier")
    ]


def test_help_imports_nothing_heavy(run):
    done = run("--help", python=("-X", "importtime", "-m", "jts"))
    imported = {line.split("|")[-1].strip() for line in done.stderr.splitlines()}
    assert "forecast" in done.stdout
    assert "cyclopts" in imported
    assert not imported & {"jax", "numpy", "pandas"}


@pytest.mark.slow
def test_using_jts_changes_no_global_setting_of_jax(run):
    script = """
import sys, jax
before = dict(jax.config.values)
import jts
[getattr(jts, name) for name in jts.__all__]
jts.forecast(jts.fit(jts.TimeSeries.from_array([1, 3, 2, 5, 4, 6, 5, 8])), 2).mean
assert {name: jax.config.values[name] for name in before} == before
assert "numpyro" not in sys.modules
"""
    done = run(python=("-c", script))
    assert done.returncode == 0, done.stderr


def test_the_fan_chart_shows_the_forecasts_quantiles(sales):
    result = jts.forecast(jts.fit(jts.read(sales)), 3)
    (axes,) = jts.plot(result, series=["007"]).axes
    row = result.fit.series.names.index("007")
    assert axes.get_title() == "007"
    assert axes.lines[-1].get_ydata().tolist() == result.quantiles([0.5])[0, row].tolist()
    widest = axes.collections[0].get_paths()[0].vertices[:, 1]
    assert widest.max() == result.quantiles([0.975])[0, row].max()


@pytest.mark.slow
def test_a_hierarchy_with_numbers_for_keys_is_forecast_by_quarter(run, sales, tmp_path):
    table = pd.read_parquet(sales)
    table.assign(area=table.shop.str.len() % 2).to_csv(data := tmp_path / "sales.csv", index=False)
    options = ["--hierarchy", "area/shop", "--per", "quarter", "--plot", tmp_path / "chart.svg"]
    options += ["--model", PLAIN]
    done = run("forecast", data, "--horizon", 6, *options, "--out", out := tmp_path / "out.csv")
    assert done.returncode == 0 and "10 nodes" in done.stderr
    back = jts.read(out, value="mean", keys="area,shop", total="")
    assert back.names[0] == (None, None) and ("0", "=1+1") in back.names
    assert back.values[0] == pytest.approx(
        back.take(back.keys.shop.notna().to_numpy()).values.sum(axis=0)
    )
    assert back.step == jts.Step("month", 3, 1)


def test_reconcile_reads_forecasts_and_residuals(run, tmp_path):
    base, past = tmp_path / "base.csv", tmp_path / "past.csv"
    base.write_text("shop,month,mean,se\n=a,2025-01,4,1\nb,2025-01,3,1\n,2025-01,10,1\n")
    errors = {"": [2, -1, 1, -3], "=a": [1, 1, -2, 0], "b": [1, -2, 2, -2]}
    rows = [f"{k},2024-0{t + 1},{e}" for k, row in errors.items() for t, e in enumerate(row)]
    past.write_text("\n".join(["shop,month,error", *rows]))
    options = ["reconcile", base, "--value", "mean", "--errors", "se", "--residuals", past]
    done = run(*options, "--quantiles", "0.5")
    expected = jts.reconcile(
        [10, 4, 3], [[1, 1], [1, 0], [0, 1]], errors=[1, 1, 1], residuals=list(errors.values())
    )
    printed = pd.read_csv(io.StringIO(done.stdout))
    assert list(printed) == ["shop", "month", "mean", "se", "q0.5"] and "Warn" not in done.stderr
    assert printed["mean"].tolist() == pytest.approx(expected.forecasts)
    assert printed["se"].tolist() == pytest.approx(expected.errors)
    assert "is the input" in run(*options, "--out", past).stderr


@pytest.mark.slow
def test_compare_ranks_models_and_averages_their_forecasts(sales, tmp_path, run):
    models = "--model", "Intercept()", "--model", "GlobalTrend()"
    done = run(
        "compare", sales, *models, "--top", 1, "--horizon", 2, "--forecast", tmp_path / "f.csv"
    )
    assert set(pd.read_csv(io.StringIO(done.stdout)).model) == {"GlobalTrend()"}
    assert len(pd.read_csv(tmp_path / "f.csv")) == 2 * len(KEYS)
    assert "go together" in run("search", sales, "--horizon", 2).stderr


@pytest.mark.slow
def test_a_month_by_three_commands(run, sales, tmp_path):
    table = pd.read_parquet(sales).assign(price=lambda t: 2 + (t["units"] % 3 == 0))
    old, new, fit, out = (tmp_path / name for name in ("old.csv", "new.csv", "a.jts", "out.csv"))
    jts.write(table[table["month"] < "2022-05"], old)
    jts.write(table[table["month"] == "2022-05-01"], new)
    jts.write(table[table["month"] > "2022-04"].drop(columns="units"), tmp_path / "future.csv")
    job = "--horizon", 1, "--future", tmp_path / "future.csv"
    done = run("forecast", old, "--regressors", "price", "--model", PLAIN, *job, "--save", fit)
    notes = done.stderr.splitlines()
    assert (done.returncode, len(set(notes)), done.stderr.count(". Time: ")) == (0, len(notes), 1)
    assert run("update", fit, new, *job, "--out", out).returncode == 0
    expected = jts.forecast(
        jts.update(jts.load(fit), table[table["month"] == "2022-05-01"]), 1, future=table
    )
    assert pd.read_csv(out)["mean"].tolist() == pytest.approx(expected.mean[:, 0])
    refused = run("update", fit, new, *job, "--save", fit)
    assert (refused.returncode, "is the input" in refused.stderr) == (1, True)
    scores = run("backtest", sales, "--horizon", 2, "--folds", 2, "--by", "step", "--model", PLAIN)
    expected = jts.backtest(jts.read(sales), 2, 2, model=PLAIN).scores("step")["CRPS"]
    assert pd.read_csv(io.StringIO(scores.stdout))["CRPS"].tolist() == pytest.approx(
        expected.tolist()
    )


@pytest.mark.skipif(os.name == "nt", reason="it has no such signals")
@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM])
def test_an_interrupt_leaves_the_earlier_output_and_no_draft(number, sales, tmp_path):
    (out := tmp_path / "out.csv").write_text("earlier")
    command = [sys.executable, "-m", "jts", "forecast", sales, "--horizon", "5000", "--out", out]
    command += ["--model", PLAIN]
    with subprocess.Popen(command, stderr=subprocess.PIPE, text=True) as process:
        while process.poll() is None and not list(tmp_path.glob(".*.csv")):
            time.sleep(0.005)
        process.send_signal(number)
        assert "Traceback" not in process.stderr.read()
    assert process.returncode == 128 + number
    assert (out.read_text(), sorted(tmp_path.iterdir())) == ("earlier", [out, sales])
