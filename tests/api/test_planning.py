"""Targets, totals, others' forecasts and the future in parts."""

import numpy as np
import pandas as pd
import pytest
from scipy import sparse, stats

import jts
from jts.api import conditioning
from jts.data.spans import SideTable

pytestmark = pytest.mark.usefixtures("released")
WALK = "RandomWalk(scale=2) + Noise(1)"
TIMES = pd.date_range("2021-01-01", periods=40, freq="MS")
KEYS = [("north", "a"), ("north", "b"), ("south", "a"), ("south", "b")]


def table(values):
    frames = (
        pd.DataFrame({"region": region, "item": item, "month": TIMES[: len(y)], "units": y})
        for (region, item), y in zip(KEYS, values, strict=True)
    )
    return pd.concat(frames, ignore_index=True)


@pytest.fixture(scope="module")
def walks():
    y = 100 + 2 * np.random.default_rng(0).normal(size=(4, 40)).cumsum(axis=1)
    return y, jts.forecast(jts.fit(table(y), WALK), 6, draws=8192)


@pytest.fixture(scope="module")
def counts():
    y = np.random.default_rng(0).poisson([[0.5], [3], [8], [20]], size=(4, 40))
    return y, jts.forecast(jts.fit(table(y), hierarchy="region * item"), 8)


@pytest.mark.parametrize("sd", [0, 6])
def test_a_target_is_gaussian_conditioning(walks, sd):
    _, before = walks
    # The walk's variance at the first step solves the Riccati equation p = p/(p + 1) + 4.
    steps = np.arange(6)
    covariance = 2 + 8**0.5 + 4 * np.minimum.outer(steps, steps) + np.eye(6)
    cross, value = covariance[:, 1:4].sum(axis=1), before.mean[1, 1:4].sum() + 12
    gain = cross / (cross[1:4].sum() + sd**2)
    span = {"start": "2024-06", "end": "2024-08", "value": value, "sd": sd}
    after = before.given({"region": "north", "item": "b"} | span)
    np.testing.assert_allclose(after.mean[1], before.mean[1] + 12 * gain, atol=0.15)
    np.testing.assert_allclose(
        np.cov(after.draws[:, 1].T), covariance - np.outer(gain, cross), atol=0.9
    )
    assert sd or np.allclose(after.draws[:, 1, 1:4].sum(axis=1), value, rtol=1e-9)
    expected = stats.norm.cdf(12 / np.sqrt(cross[1:4].sum() + sd**2))
    assert after.targets["quantile"].item() == pytest.approx(expected, abs=0.02)


def test_targets_that_cross_hold_in_whole_coherent_paths_above_zero(counts, notes):
    y, before = counts
    rows = {"region": ["north", None], "item": [None, "a"], "value": [9, 90]}
    after = before.given(pd.DataFrame(rows)).given(
        {"start": "2024-01", "end": "2024", "value": 380}
    )
    draws = after.draws
    leaves, nodes = draws[:, -4:], after.hierarchy.matrix.toarray()
    assert (leaves >= 0).all() and (leaves % 1 == 0).all()
    np.testing.assert_array_equal(draws, np.einsum("nl,dlh->dnh", nodes, leaves))
    for cells, value in (([0, 1], 9), ([0, 2], 90), (range(4), 380 - y[:, 36:].sum())):
        assert set(leaves[:, cells].sum(axis=(1, 2))) == {value}
    assert "9 for region=north from 2024-05-01 to 2024-12-01 is unlikely" in notes()


@pytest.mark.parametrize(
    ("rows", "message"),
    [
        ({"region": [None, "north", "south"], "value": [100, 40, 50]}, "contradict"),
        ({"region": [None, "north"], "value": [100, 140]}, "within the series' bounds"),
        ({"region": ["west"], "value": [1]}, "No series has region=west"),
        ({"area": ["north"], "value": [1]}, "Rename area to region"),
        ({"end": ["2025-03"], "value": [1]}, "does not lie within the forecast"),
        ({"value": [100.5]}, "whole numbers"),
    ],
)
def test_impossible_targets_are_refused(counts, rows, message):
    with pytest.raises(jts.InputError, match=message):
        counts[1].given(pd.DataFrame(rows))


@pytest.mark.parametrize("seed", range(6))
def test_any_targets_that_some_path_meets_hold_in_all(seed):
    rng = np.random.default_rng(seed)
    whole, bounds = np.arange(4) < [4, 0, 3][seed % 3], np.tile([0.0, 9.0], (4, 3, 1))
    paths = rng.gamma(1, 3, (4, 3, 65)).clip(0, 9)
    paths[whole] = paths[whole].round()
    grid = np.arange(12).reshape(4, 3)
    sums = sparse.csr_array(
        [np.isin(grid.ravel(), own) * 1.0 for own in (grid, grid[:2], grid[:, 0])]
    )
    targets = conditioning.Targets(sums, sums @ paths[..., 0].ravel(), np.zeros(3))
    found = conditioning.conditioned(paths[..., 1:], targets, bounds, whole, rng)
    np.testing.assert_allclose((sums @ found.reshape(12, -1)).T - targets.values, 0, atol=1e-7)
    assert found.min() >= 0 and found.max() <= 9 and (found[whole] % 1 == 0).all()


def test_many_overrides_move_each_series_by_its_own():
    rng = np.random.default_rng(0)
    paths = rng.normal(size=(100, 6, 1024)).cumsum(axis=1)
    paths[1, 0] = 0.9 * paths[0, 0] + 0.19**0.5 * paths[1, 0]
    values, firsts = rng.normal(size=99), np.delete(np.arange(100), 1) * 6
    sums = sparse.csr_array((np.ones(99), (np.arange(99), firsts)), (99, 600))
    targets, free = conditioning.Targets(sums, values, 0 * values), np.tile([-99, 99], (100, 6, 1))
    found = conditioning.conditioned(paths, targets, free, np.zeros(100, bool), rng).mean(axis=2)
    assert np.std(np.delete(found[:, -1], 1) - values) < 0.15
    assert found[1, 0] == pytest.approx(0.9 * values[0], abs=0.06)


@pytest.mark.parametrize(
    ("rows", "hours"),
    [
        ({"time": pd.Timestamp("2024-03-30")}, 1),
        ({"time": "2024-03-30"}, 24),
        ({"start": "2024-03-30 12:00", "end": "2024-03-31"}, 36),
        (
            {
                "start": ["2024-03-31", "2024-04-02 05:00"],
                "end": ["2024-03-31", "2024-04-02 06:00"],
            },
            26,
        ),
        ({"start": "2024-03-01", "end": "Mar 2024"}, 31 * 24),
        ({"start": "2024-04", "end": "Q2 2024"}, 91 * 24),
        ({"time": ["2024-07-01 03:00", None], "start": [None, "2024-07-31"]}, 25),
    ],
)
def test_a_span_takes_in_the_whole_of_the_period_that_ends_it(rows, hours):
    series = jts.TimeSeries.from_array(np.zeros(153 * 24), start="2024-03-01", step="hour")
    assert SideTable.of(rows, series.labels, series.calendar).spans().mask(series).sum() == hours


def test_tables_that_would_be_misread_are_refused(walks):
    _, months = walks
    quarters = months.per("quarter")
    for call, message in (
        (lambda: months.given({"value": 2400, "stdev": 5}), "stdev"),
        (lambda: quarters.given({"start": "2024-07", "end": "2024-07", "value": 9}), "cuts"),
        (lambda: jts.combine(quarters, months), "other steps"),
        (lambda: jts.changes(quarters, months), "other steps"),
    ):
        with pytest.raises(jts.InputError, match=message):
            call()


def test_sums_by_key_over_fiscal_years_include_their_actual_values(counts):
    y, forecast = counts
    years = forecast.sum(by="item").per("year", ending="June", actuals=True)
    assert years.to_frame()[["item", "month"]].astype(str).values.tolist() == [
        ["a", "2023-07-01"],
        ["b", "2023-07-01"],
    ]
    expected = y[1::2, 30:].sum() + forecast.draws[:, [-3, -1], :2].sum(axis=(1, 2))
    np.testing.assert_array_equal(years.draws[:, 1, 0], expected)
    assert forecast.per("quarter", ending="jan").times[:2].month.tolist() == [5, 8]


def test_combining_averages_the_quantiles_and_keeps_the_ranks(walks, counts):
    _, ours = walks
    other = ours.to_frame()
    other[["q0.1", "q0.5", "q0.9"]] += [4, 10, 16]
    both = jts.combine(ours, other, weight=0.25)
    np.testing.assert_allclose((both.quantiles() - ours.quantiles()).T - [1, 2.5, 4], 0, atol=0.02)
    np.testing.assert_array_equal(both.draws.argsort(axis=0), ours.draws.argsort(axis=0))

    _, ours = counts
    both = jts.combine(ours, ours.to_frame(()).assign(mean=lambda frame: frame["mean"] / 5))
    np.testing.assert_allclose(both.mean[-4:], 0.6 * ours.mean[-4:], atol=0.05)
    np.testing.assert_array_equal(both.draws[:, 0], both.draws[:, -4:].sum(axis=1))


def test_a_backtest_scores_other_forecasts_and_chooses_their_weight(walks):
    data = table(walks[0])
    late = data[data.month > TIMES[33]].rename(columns={"units": "mean"})
    exact = late.assign(origin=np.where(late.month > TIMES[36], TIMES[36], TIMES[33]))
    against = {"exact": exact, "high": exact.assign(mean=1.5 * exact["mean"])}
    found = jts.backtest(data, 3, 2, model=WALK, against=against)
    scores, rows = found.scores().iloc[0], found.rows
    assert scores[["exact WAPE", "high WAPE", "high bias"]].tolist() == pytest.approx([0, 0.5, 0.5])
    assert scores["WAPE"] == pytest.approx(
        abs(rows["mean"] - rows.actual).sum() / rows.actual.sum()
    )
    assert found.weight("exact") == 1 and found.weight("high") < 0.1
    with pytest.raises(jts.InputError, match="The origins are 2023-10-01"):
        jts.backtest(data, 3, 2, model=WALK, against={"late": exact.assign(origin=TIMES[0])})


def test_changes_show_what_came_and_how_the_forecast_moved(walks):
    y, before = walks
    new = table(y).query("month == month.max()").assign(month=pd.Timestamp("2024-05-01"), units=200)
    after = jts.forecast(jts.update(before.fit, new), 6, draws=8192)
    found = jts.changes(after, before).query("region == 'north' and item == 'a'")
    assert found.observed.tolist() == [True] + [False] * 5
    np.testing.assert_allclose(found.now, [200, *after.mean[0, :5]])
    np.testing.assert_allclose(found.change, found.now - before.mean[0])


@pytest.mark.slow
def test_a_leafs_price_moves_its_parents_and_none_of_its_siblings():
    rng = np.random.default_rng(0)
    price = rng.uniform(1.6, 2.4, (4, 40))
    data = table(400 * (price / 2) ** -2 * rng.lognormal(0, 0.03, (4, 40))).assign(
        price=price.ravel()
    )
    model = "Transformed(RandomWalk() + Regression('price'), 'log')"
    fit = jts.fit(
        data[data.month < TIMES[37]], model, regressors=["price"], hierarchy="region * item"
    )
    usual = data[data.month >= TIMES[37]].drop(columns="units").assign(price=2.0)
    cut = usual.assign(price=np.where(usual["item"] == "a", 1.6, 2.0))
    base, sale = (jts.forecast(fit, 3, future=future) for future in (usual, cut))
    np.testing.assert_allclose(sale.mean[[-3, -1]], base.mean[[-3, -1]], rtol=1e-9)
    np.testing.assert_allclose(sale.mean[[-4, -2]] / base.mean[[-4, -2]], 1.5, rtol=0.05)
    np.testing.assert_allclose(fit.coefficients().elasticity[-4:], -2, atol=0.2)

    parts = jts.decompose(sale).to_frame().fillna("all").groupby(["region", "item", "component"])
    totals = parts["mean"].sum().unstack()
    assert totals.loc["all", "all"].sum() == pytest.approx(sale.mean[0].sum())
    assert totals.price["all", "all"] == pytest.approx((sale.mean - base.mean)[0].sum(), rel=0.15)
