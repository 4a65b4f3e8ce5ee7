"""The effect of an intervention, where it is known."""

import numpy as np
import pandas as pd
import pytest
import statsmodels.api as sm

import jts
from jts.io import cli

MONTHS = pd.date_range("2015-01-01", periods=96, freq="MS")
MODEL = "RandomWalk()"


def shops(effects, controls=1, seed=0):
    """From 2022 on, each shop gains its effect. Only the first control tells anything."""
    rng = np.random.default_rng(seed)
    known = {f"x{n}": 50 + rng.normal(0, 2, 96).cumsum() for n in range(controls)}
    parts = [
        pd.DataFrame({
            "shop": name,
            "month": MONTHS,
            "sales": 100 + 2 * known["x0"] + rng.normal(size=96) + effect * (MONTHS.year > 2021),
            **known,
        })
        for name, effect in effects.items()
    ]  # fmt: skip
    return pd.concat(parts, ignore_index=True)


def test_it_agrees_with_a_regression_on_a_step():
    table = shops({"north": -8}).drop(columns="shop")
    result = jts.impact(table, "2022-01", regressors=["x0"], model="Intercept()")
    design = sm.add_constant(np.column_stack([table["x0"], MONTHS.year > 2021]))
    peer = sm.OLS(table["sales"], design).fit()
    (row,), steps = result.summary([0.025, 0.975]).to_dict("records"), result.to_frame()
    assert list(steps["month"]) == list(MONTHS[-12:]) and row["above zero"] == 0
    np.testing.assert_allclose(
        [row["q0.025"], row["q0.975"]], 12 * peer.conf_int().iloc[2], rtol=0.02
    )
    np.testing.assert_allclose(result.to_frame(cumulative=True)["mean"], steps["mean"].cumsum())
    np.testing.assert_allclose(steps["actual"] - steps["expected"], steps["mean"])


@pytest.mark.slow
def test_effects_add_up_over_a_hierarchy_and_pass_over_gaps():
    table = shops({"north": 10, "south": 0})
    table.loc[90, "sales"] = np.nan
    result = jts.impact(table, "2022-01-01", regressors=["x0"], model=MODEL, hierarchy="shop")
    means = result.to_frame()["mean"].to_numpy().reshape(3, 12)
    np.testing.assert_allclose(means[0], means[1] + means[2])
    assert np.isnan(means[:2, 6]).all() and list(result.summary()["steps"]) == [11, 11, 12]
    np.testing.assert_allclose(result.summary()["mean"], [110, 110, 0], atol=15)


@pytest.mark.slow
def test_each_series_may_have_a_start_of_its_own():
    table = shops({"north": 10, "south": 5, "west": 0})
    starts = {"shop": ["south", "north"], "start": ["2021-07", "2022-01"], "end": ["2022-06", ""]}
    found = jts.impact(table, starts, regressors=["x0"], model=MODEL).summary()
    assert list(found["shop"]) == ["north", "south"] and list(found["steps"]) == [12, 12]
    np.testing.assert_allclose(found["mean"], [120, 30], atol=12)


@pytest.mark.parametrize(
    ("start", "words"),
    [
        ("2015-01", "no values before"),
        ("2023-01", "no values from the start"),
        ("soon", "time|date"),
    ],
)
def test_a_start_outside_the_series_is_refused(start, words):
    with pytest.raises(jts.InputError, match=words):
        jts.impact(shops({"north": 0}), start, regressors=["x0"])


@pytest.mark.slow
def test_a_control_that_stops_is_refused():
    table = shops({"north": 10, "south": 0})
    table.loc[table["month"] == MONTHS[-2], "x0"] = np.nan
    with pytest.raises(jts.InputError, match=r"x0 has no value.*2022-11"):
        jts.impact(table, "2022-01", regressors=["x0"], model=MODEL)


@pytest.mark.slow
def test_the_command_finds_the_one_control_among_twenty(tmp_path, monkeypatch):
    monkeypatch.setattr("jts.io.caching.cache_compilation", lambda: None)
    monkeypatch.chdir(tmp_path)
    shops({"north": 10}, controls=20).to_csv("sales.csv", index=False)
    words = "impact sales.csv --start 2022-01 --summary total.csv --plot impact.png --regressors"
    cli.app([*words.split(), ",".join(f"x{n}" for n in range(20))], result_action="return_value")
    (row,) = pd.read_csv("total.csv").to_dict("records")
    assert 70 < row["q0.025"] < 120 < row["q0.975"] < 170


@pytest.mark.slow
def test_a_shop_that_closes_after_the_start_keeps_its_values():
    table = shops({"north": 10, "south": 0}).drop(index=range(90, 96))
    options = {"regressors": ["x0"], "model": MODEL, "hierarchy": "shop", "ended": 3}
    known = shops({"north": 0})[["month", "x0"]]
    found = jts.impact(table.drop(columns="x0"), "2022-01", **options | {"regressors": known})
    after = table[table["month"] >= "2022"].groupby("shop")["sales"].sum()
    np.testing.assert_allclose(found.summary()["actual"], [after.sum(), *after])
