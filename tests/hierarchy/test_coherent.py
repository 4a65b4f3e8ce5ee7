import numpy as np
import pandas as pd
import pytest

import jts
from jts import blocks as b
from jts.api import coherent

pytestmark = pytest.mark.usefixtures("released")
NAMES = [(state, shop) for state in "AB" for shop in "xyz"]


def shops(values, names=NAMES):
    frame = pd.DataFrame(names, columns=["state", "shop"]).merge(
        pd.DataFrame({"month": pd.date_range("2020", periods=values.shape[1], freq="MS")}), "cross"
    )
    return frame.assign(units=values.ravel())


def sales(seed=0):
    rng, season = np.random.default_rng(seed), 10 * np.sin(np.arange(48) * np.pi / 6)
    return 100 * np.arange(1, 7)[:, None] ** 0.5 + season + rng.normal(size=(6, 48)) * 3


def forecast(table, nesting="state * shop", horizon=6, **options):
    series = jts.TimeSeries.from_frame(table, keys="state,shop", absent="missing")
    return jts.forecast(jts.fit(series, hierarchy=nesting, **options), horizon)


def assert_adds_up(result):
    draws = np.nan_to_num(np.moveaxis(result.draws, 1, 0))
    np.testing.assert_allclose(draws, result.hierarchy.totals(draws[-result.hierarchy.shape[1] :]))


@pytest.mark.parametrize(
    "way", ["balanced", "bottom_up", "top_down", "identity", "structural", "variance", "shrinkage"]
)
def test_every_path_adds_up_and_follows_the_data(way):
    values = sales()
    result = forecast(shops(values), reconcile=way)
    assert_adds_up(result)
    expected = result.hierarchy.totals(values.reshape(6, 4, 12).mean(axis=1)[:, :6])
    np.testing.assert_allclose(result.mean, expected, rtol=0.04)
    assert result.to_frame().iloc[0, :2].isna().all()


@pytest.mark.slow
def test_intervals_hold_at_every_level_when_shocks_are_shared():
    """Independent draws would give the total a fifth of its spread."""
    rng = np.random.default_rng(0)
    values = 100 + (rng.normal(size=120) + rng.normal(size=(60, 120))).cumsum(axis=1) / 4
    names = [(f"s{i // 10}", f"p{i}") for i in range(60)]
    series = jts.TimeSeries.from_frame(shops(values, names))
    result = jts.forecast(jts.fit(series, b.RandomWalk(), hierarchy="state/shop"), 6)
    sizes = result.hierarchy.sizes
    ratios = result.draws[:, :, -1].std(axis=0) / (np.sqrt(6 * (sizes**2 + sizes)) / 4)
    assert all(0.8 < ratios[sizes == size].mean() < 1.2 for size in (1, 10, 60))
    total = jts.forecast(jts.fit(series, b.RandomWalk()), 6).sum()
    assert 0.75 < total.draws[:, 0, -1].std() / (np.sqrt(6 * 3660) / 4) < 1.2


@pytest.mark.slow
def test_sparse_counts_are_whole_and_not_negative_and_their_total_has_no_bias():
    rng = np.random.default_rng(0)
    rates = rng.lognormal(-1.5, 1, 120)
    values = rng.poisson(rates[:, None], (120, 60))
    result = forecast(shops(values, [(f"s{i // 12}", f"p{i % 12}") for i in range(120)]))
    assert_adds_up(result)
    assert result.draws.min() == 0 and (result.draws % 1 == 0).all()
    assert (result.quantiles([0.3, 0.77]) % 1 == 0).all()
    assert result.mean[0].mean() == pytest.approx(values.sum(axis=0).mean(), rel=0.05)
    assert result.draws[:, 0, 0].std() == pytest.approx(np.sqrt(rates.sum()), rel=0.25)


def test_leaves_that_have_been_negative_may_be_again():
    values = abs(np.random.default_rng(0).normal(size=(6, 48)))
    values[0] -= 1
    result = forecast(shops(values))
    assert_adds_up(result)
    assert result.draws[:, -6].min() < 0 <= result.draws[:, -5:].min()


@pytest.mark.parametrize("way", ["balanced", "top_down", "shrinkage"])
@pytest.mark.slow
def test_a_lone_child_and_its_parents_are_fitted_once(way):
    table = shops(sales()[:1], NAMES[:1])
    result = forecast(table, "state/shop", reconcile=way)
    series = jts.TimeSeries.from_frame(table, keys="state,shop")
    alone = jts.forecast(jts.fit(series, result.fit.model, method=result.fit.method), 6)
    assert len(result.fit.parts[0].rows) == 1 and set(result.fit.summary().status) == {"ok"}
    np.testing.assert_allclose(result.draws, np.repeat(alone.draws, 3, axis=1), rtol=1e-6)


@pytest.mark.slow
def test_a_late_leaf_has_no_zeros_before_it_and_a_gap_is_no_dip():
    values = sales()
    table = shops(values)
    late = (table.state == "A") & (table.shop == "x") & (table.month < "2021-07")
    gap = (table.state == "B") & (table.shop == "z") & (table.month >= "2023-11")
    result = forecast(table[~late].assign(units=table.units.mask(gap)))
    summary = result.fit.summary()
    assert summary["values"].iloc[[0, -6]].tolist() == [46, 30]
    assert set(result.times[::6]) == {pd.Timestamp("2024-01-01")}
    np.testing.assert_allclose(result.mean[0], values[:, 36:42].sum(axis=0), rtol=0.03)


@pytest.mark.slow
def test_a_total_is_learned_though_some_leaf_is_always_missing():
    rng = np.random.default_rng(0)
    values = 50 + 10 * np.sin(np.arange(48) * np.pi / 6) + rng.normal(size=(12, 48))
    gappy = np.where(np.arange(48) % 12 == np.arange(12)[:, None], np.nan, values)
    gappy[0, 0] = values[0, 0]
    result = forecast(shops(gappy, [("A", str(i)) for i in range(12)]), "state/shop")
    assert result.fit.summary().status[0] == "ok"
    np.testing.assert_allclose(result.mean[0], values[:, 36:42].sum(axis=0), rtol=0.06)


@pytest.mark.parametrize("last", ["2023-12", "2023-11", "2023-01"])
def test_an_ended_leaf_adds_nothing(last):
    values = sales()
    table = shops(values)
    gone = (table.state == "B") & (table.shop == "z") & (table.month > last)
    result = forecast(table[~gone], ended=[("B", "z")])
    assert_adds_up(result)
    assert (result.draws[:, -1] == 0).all() and result.fit.status[-1] == "ended"
    np.testing.assert_allclose(result.mean[0], values[:5, 36:42].sum(axis=0), rtol=0.03)


@pytest.mark.parametrize("way", ["balanced", "identity", "shrinkage", "top_down"])
def test_constant_leaves_stay_so_and_live_ones_keep_their_spread(way):
    values = sales()
    values[:3], values[3] = 0, 7.5
    result = forecast(shops(values), reconcile=way)
    assert_adds_up(result)
    assert (result.draws[:, -6:-3] == 0).all() and (result.draws[:, -3] == 7.5).all()
    low, high = result.quantiles([0.1, 0.9])
    assert ((high - low)[[0, -2, -1]] > 1).all()


def test_a_hierarchy_of_constants():
    assert forecast(shops(np.full((6, 12), 2.0))).quantiles([0.9])[0, 0].tolist() == [12] * 6


@pytest.mark.slow
def test_leaves_with_no_values_or_infinite_ones_are_named(notes):
    values = sales()
    values[0], values[1, 20] = np.nan, np.inf
    result = forecast(shops(values))
    assert_adds_up(result)
    assert np.isnan(result.mean).any(axis=1).tolist() == [False] * 6 + [True] + [False] * 5
    assert "state=A, shop=x: not forecast" in notes() and "shop=y: infinite" in notes()
    np.testing.assert_allclose(result.sum().mean, result.mean[:1])


def test_totals_among_the_leaves_are_not_counted_twice(notes):
    values = sales()
    values[2] = values[:2].sum(axis=0).round()
    table = shops(values)
    with pytest.raises(jts.InputError, match="state=A, shop=Total is the sum"):
        forecast(table.replace("z", "Total"), "state/shop")
    forecast(table, "state/shop")
    assert "state=A, shop=z equals the sum" in notes()


def test_results_do_not_depend_on_row_order_or_on_chunks(monkeypatch):
    table = shops(sales())
    expected = forecast(table).draws
    for name, size in {"SPOOLED_BYTES": 100, "CALL_SIZE": 12 * 300, "BLOCK_SIZE": 5000}.items():
        monkeypatch.setattr(coherent, name, size)
    np.testing.assert_allclose(forecast(table[::-1]).draws, expected)


def test_a_summing_matrix_serves_as_a_formula_does():
    series = jts.TimeSeries.from_frame(shops(sales()))
    named = forecast(shops(sales()))
    result = jts.forecast(jts.fit(series, hierarchy=named.hierarchy.matrix), 6)
    assert_adds_up(result)
    np.testing.assert_allclose(result.mean, named.mean, rtol=0.01)


@pytest.mark.parametrize("nesting", [None, "state * shop"])
def test_sums_over_series_and_time_equal_those_of_the_draws(nesting):
    result = forecast(shops(sales()[:, :47]), nesting, horizon=8)
    leaves = result.draws[:, -6:]
    picked = result.sum(shop=["x", "y"])
    np.testing.assert_allclose(picked.draws[:, 0], leaves[:, [0, 1, 3, 4]].sum(axis=1))
    quarters = result.per("quarter")
    assert quarters.times[:2].tolist() == [pd.Timestamp("2024-01"), pd.Timestamp("2024-04")]
    expected = result.draws[..., 1:7].reshape(1024, -1, 2, 3).sum(axis=3)
    np.testing.assert_allclose(quarters.draws, expected)
    np.testing.assert_allclose(quarters.quantiles([0.9])[0], np.quantile(expected, 0.9, axis=0))
    np.testing.assert_allclose(result.per(8).sum().draws[:, 0, 0], leaves.sum(axis=(1, 2)))
    np.testing.assert_allclose(result.sum().per(4).per(2).draws[:, 0, 0], leaves.sum(axis=(1, 2)))
    assert picked.per(3).to_frame().columns.tolist() == ["month", "mean", "q0.1", "q0.5", "q0.9"]
    assert len(jts.plot(quarters).axes) == len(result.ticks)
    for period, message in {"year": "no whole period", "week": "shorter than", 9: "1 to 8"}.items():
        with pytest.raises(jts.InputError, match=message):
            result.per(period)


def test_series_that_end_at_different_times_have_no_sum():
    with pytest.raises(jts.InputError, match="end at different times"):
        forecast(shops(sales())[:-1], None).sum()


@pytest.mark.parametrize("way", ["balanced", "bottom_up"])
@pytest.mark.slow
def test_a_large_leaf_that_fell_to_zero_does_not_drag_its_relatives(way):
    values = sales()
    values[0] *= 10 * (np.arange(48) < 36)
    result = forecast(shops(values), "state/shop", reconcile=way)
    np.testing.assert_allclose(result.mean[-5:], values[1:, 36:42], rtol=0.08)


@pytest.mark.parametrize("way", ["balanced", "top_down"])
@pytest.mark.parametrize(("first", "last"), [(47, 48), (43, 48), (0, 44)])
def test_parents_keep_up_with_a_large_leaf_that_begins_or_ends(way, first, last):
    values = sales()
    values[0] += 1000
    table = shops(values)
    result = forecast(table.drop([*range(first), *range(last, 48)]), reconcile=way, ended=1)
    values[0] *= last == 48
    np.testing.assert_allclose(result.mean[-6:, 0], values[:, 36], rtol=0.1)
