"""Planning through the command line and configs, and the report."""

import html.parser
import shlex

import numpy as np
import pandas as pd
import pytest

import jts
from jts.io import cli, jobs

pytestmark = pytest.mark.usefixtures("released")
MODEL = "RandomWalk(scale=2) + Noise(1)"
NASTY = "<script>alert('$x$')</script>"


@pytest.fixture
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr("jts.io.caching.cache_compilation", lambda: None)
    months, rng = pd.date_range("2021-01-01", periods=30, freq="MS"), np.random.default_rng(0)
    values = (100 + 2 * rng.normal(size=(2, 30)).cumsum(axis=1)).round(1)
    table = pd.DataFrame({"shop": np.repeat(["a", NASTY], 30), "month": [*months] * 2})
    table["sold"] = values.ravel()
    table.loc[58, "sold"] = 500
    table[table.month < "2023-06"].to_csv("past.csv", index=False)
    table[table.month == "2023-06"].to_csv("june.csv", index=False)
    (tmp_path / "budget.csv").write_text("Shop;Start;End;Value\na;2023;2023;1.234,5\n")
    (tmp_path / "broken.csv").write_text("start,end,why\n2021-03,2021-04,meter\n")
    return table


def run(command):
    cli.app(shlex.split(command), result_action="return_value")


def test_a_plan_is_the_same_as_a_command_after_an_update_and_as_a_config(folder, tmp_path):
    plan = "--horizon 7 --given budget.csv --by shop --per year --actuals"
    fitting = f"--model '{MODEL}' --exclude broken.csv --bounds -5,"
    run(f"forecast past.csv {fitting} {plan} --out a.csv --save a.jts")
    (tmp_path / "none.csv").write_text("shop,month\n")
    (tmp_path / "one.csv").write_text("Month\n2022-01\n")
    (tmp_path / "empty.csv").touch()
    with pytest.raises(jts.InputError, match="time column"):
        run(f"update a.jts june.csv --exclude empty.csv {plan} --out c.csv")
    run(f"update a.jts june.csv --exclude one.csv {plan} --out c.csv")
    run(f"update a.jts june.csv --exclude none.csv {plan} --changes changes.csv --out b.csv")
    (tmp_path / "plan.toml").write_text(
        f'job = "forecast"\ndata = "past.csv"\nmodel = "{MODEL}"\nhorizon = 7\n'
        'exclude = "broken.csv"\n'
        'bounds = [-5, inf]\ngiven = "budget.csv"\nby = ["shop"]\nper = "year"\nactuals = true\n'
    )
    jobs.run(tmp_path / "plan.toml", [], tmp_path / "results")
    first, later, same = map(pd.read_csv, ("a.csv", "b.csv", "results/forecast.csv"))
    pd.testing.assert_frame_equal(first, same, rtol=1e-4)
    for found in (first, later):
        np.testing.assert_allclose(found.query("shop == 'a'")[["q0.1", "q0.9"]], 1234.5)
    changes = pd.read_csv("changes.csv").query("observed")
    assert sorted(changes.now) == sorted(folder.sold[[29, 59]])


def test_targets_take_the_date_order_and_may_end_in_a_separator(folder, tmp_path):
    (tmp_path / "typed.csv").write_text("shop,start,end,value,\na,01/08/2023,01/09/2023,200,\n")
    typed = "--given typed.csv --date-order dmy"
    run(f"forecast past.csv --model '{MODEL}' --horizon 7 {typed} --out typed_out.csv")
    table = pd.read_csv("typed_out.csv").query("shop == 'a'")
    assert table["mean"][table.month.str[5:7].isin(["08", "09"])].sum() == pytest.approx(200, 1e-4)


def test_a_report_is_one_small_page_on_which_text_stays_text(folder, tmp_path):
    run(
        f"forecast past.csv --model '{MODEL}' --horizon 3 --report r.html --folds 2"
        " --plot p.png --overlay june.csv --out a.csv"
    )
    tags, texts, reader = [], [], html.parser.HTMLParser()
    reader.handle_starttag = lambda tag, pairs: tags.append((tag, dict(pairs)))
    reader.handle_data = texts.append
    reader.feed(page := (tmp_path / "r.html").read_text(encoding="utf-8"))
    assert NASTY in texts and "its last value stands out" in texts and "Backtest" in texts
    assert "script" not in dict(tags) and len(page) < 2**20
    assert {own["src"][:10] for _, own in tags if "src" in own} == {"data:image"}


def test_a_chart_shows_the_mean_of_a_slow_mover_and_what_came():
    series = jts.TimeSeries.from_array(np.resize([0.0, 0, 0, 1, -1, 0], 30))
    forecast = jts.forecast(jts.fit(series, "Zero() + Noise(1)"), 2)
    forecast = forecast.with_leaves(np.maximum(forecast.leaves() - 1, 0))
    figure = jts.plot(forecast, actual={"time": [31], "value": [2.0]})
    lines = {line.get_label(): line.get_ydata() for line in figure.axes[0].lines}
    np.testing.assert_allclose(lines["mean"], forecast.mean[0])
    np.testing.assert_array_equal(lines["actual"], [np.nan, 2])
