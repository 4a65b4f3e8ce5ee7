import numpy as np
import pandas as pd
import pytest

import jts
from jts.hierarchy import formula

NAN = np.nan


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("a", ", a"),
        (" a / b*c ", ", c, a, a c, a b, a b c"),
        ("(a * b) / c", ", b, a, a b, a b c"),
        ("a / (b * c)", ", a, a c, a b, a b c"),
        ("sales region/`x/y`", ", sales region, sales region x/y"),
    ],
)
def test_formulas(text, expected):
    assert ", ".join(map(" ".join, formula.levels(text))) == expected


def test_a_columns_name_may_hold_signs():
    assert formula.levels("city (new)/a/b", ["a/b", "city (new)"])[-1] == ("city (new)", "a/b")


@pytest.mark.parametrize(
    "text", ["", "a/", "a**b", "(a", "a)", "a/a", "a/z", "a,b", "(" * 999, "*".join("abcdefg")]
)
def test_bad_formulas_are_refused(text):
    with pytest.raises(jts.InputError):
        formula.levels(text, list("abcdefg"))


@pytest.mark.parametrize("seed", range(3))
def test_aggregation_equals_pandas(seed):
    rng = np.random.default_rng(seed)
    keys = pd.DataFrame(rng.choice(["007", "7", "NA", "A/B"], (25, 3)), columns=list("abc"))
    table = keys.drop_duplicates().merge(pd.DataFrame({"t": range(4)}), "cross")
    table["y"] = rng.normal(size=len(table))
    series = jts.TimeSeries.from_frame(table.astype({"a": "category"}), keys="a,b,c", time="t")
    nodes = jts.Hierarchy.from_keys(series, "a/b * c").aggregate(series).to_frame()
    levels = ["", "c", "a", "ac", "ab", "abc"]
    expected = pd.concat(table.groupby([*kept, "t"], as_index=False)["y"].sum() for kept in levels)
    both = nodes.merge(expected, "outer", on=[*"abc", "t"], validate="1:1")
    assert len(both) == len(nodes) == len(expected)
    np.testing.assert_allclose(both.y_x, both.y_y)


def test_labels_that_only_look_alike_are_distinct_nodes():
    keys = pd.DataFrame({"state": ["A/B", "A", "A", "X"], "shop": ["C", "B/C", "A", "A"]})
    hierarchy = jts.Hierarchy.from_keys(keys, "state/shop")
    assert hierarchy.totals([1, 2, 4, 8]).tolist() == [15, 6, 1, 8, 1, 2, 4, 8]
    assert hierarchy.twins.tolist() == [0, 1, 4, 7, 4, 5, 6, 7]
    assert not hierarchy.keys.duplicated().any()


def leaves(**values):
    times = {
        name: {t: v for t, v in enumerate(row) if v is not None} for name, row in values.items()
    }
    series = jts.TimeSeries.from_dict(times)
    return jts.Hierarchy.from_keys(series, "series"), series


def test_a_parent_sums_the_leaves_that_are_alive():
    hierarchy, series = leaves(a=[1, 1, 1, 1, 1, 1], b=[None, NAN, 2, NAN, 2, 2], c=[4, 4, 4, 4, 4])
    nodes = hierarchy.aggregate(series, ended="c")
    np.testing.assert_equal(nodes.values[0], [5, 5, 7, NAN, 7, 3])
    assert nodes["b"].times.tolist() == [2, 3, 4, 5]
    assert nodes["c"].values.tolist() == [[4, 4, 4, 4, 4, 0]]
    assert nodes.equals(hierarchy.aggregate(series, ended=1))
    np.testing.assert_equal(hierarchy.aggregate(series).values[0], [5, 5, 7, NAN, 7, NAN])


def test_a_long_silence_must_be_explained():
    hierarchy, series = leaves(a=[1] * 12, b=[2] * 5)
    with pytest.raises(
        jts.InputError, match=r"series=b: no row in the table's last 7 .* --ended 7"
    ):
        hierarchy.aggregate(series)
    assert np.isnan(hierarchy.aggregate(series, ended=()).values[0, 5:]).all()


def test_series_are_matched_to_leaves_by_key_and_to_a_matrix_by_position():
    hierarchy, series = leaves(a=[1, 2], b=[10, 20])
    assert hierarchy.aggregate(series.take([1, 0])).equals(hierarchy.aggregate(series))
    with pytest.raises(jts.InputError, match="no series for the leaf series=b"):
        hierarchy.aggregate(series.rename({"b": "c"}))
    net = jts.Hierarchy.from_matrix([[-1, 1], [1, 0], [0, 1]]).aggregate(series)
    assert net.names == ("sum 1", "a", "b") and net.values[0].tolist() == [9, 18]


def test_series_on_different_days_cannot_be_added():
    parts = [
        jts.TimeSeries.from_array([[1, 2, 3]], start=day, step="week", names=[day])
        for day in ("2024-01-01", "2024-01-02")
    ]
    series = jts.TimeSeries.stack(parts)
    with pytest.raises(jts.InputError, match="2024-01-02"):
        jts.Hierarchy.from_keys(series, "series").aggregate(series)


def test_keys_that_do_not_make_leaves_are_refused():
    keys = pd.DataFrame({"state": ["A", "A"], "shop": ["x", "y"], "country": "AU"})
    with pytest.raises(jts.InputError, match="Add shop to the hierarchy"):
        jts.Hierarchy.from_keys(keys, "state")
    with pytest.raises(jts.InputError, match="has no shop"):
        jts.Hierarchy.from_keys(keys.assign(shop=["x", None]), "state/shop")
    assert set(jts.Hierarchy.from_keys(keys, "state/shop").keys.country) == {"AU"}
