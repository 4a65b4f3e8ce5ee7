import jax
import jax.numpy as jnp
import numpy as np
import pandas as pd
import pytest
from scipy import sparse, stats

import jts
from jts.kernels import mint, summing

pytestmark = pytest.mark.usefixtures("released")
SHAPES = ["a/b/c", "a/b * c", "a * b * c"]


def ragged(nesting, seed=0, size=(3, 3, 4)):
    """A hierarchy that lacks some combinations, and so has parents with one child."""
    keys = pd.MultiIndex.from_product(map(range, size), names=list("abc")).to_frame(index=False)
    return jts.Hierarchy.from_keys(keys.sample(frac=0.6, random_state=seed), nesting)


def base(hierarchy, steps=3, times=25, seed=1):
    rng, (nodes, leaves) = np.random.default_rng(seed), hierarchy.shape
    forecasts = hierarchy.totals(rng.uniform(20, 60, (leaves, steps))) + rng.normal(
        size=(nodes, steps)
    )
    shocks = rng.normal(size=(leaves, times)) * rng.lognormal(size=(leaves, 1)) + rng.normal(
        size=times
    )
    residuals = hierarchy.totals(shocks) + rng.normal(0.3, 1, (nodes, times))
    return forecasts, rng.lognormal(size=(nodes, steps)), residuals


def shrunk(residuals):
    """Schäfer and Strimmer's estimate, pair by pair."""
    count, times = residuals.shape
    z = stats.zscore(residuals, axis=1)
    products, off = z[:, None] * z[None], ~np.eye(count, dtype=bool)
    intensity = (products.var(axis=2, ddof=1) / times)[off].sum() / (products.mean(axis=2) ** 2)[
        off
    ].sum()
    return np.cov(residuals) * np.where(off, 1 - min(intensity, 1), 1)


def projector(summing_matrix, weights):
    weighted = np.linalg.solve(weights, summing_matrix)
    return summing_matrix @ np.linalg.solve(summing_matrix.T @ weighted, weighted.T)


def dense(matrix, method, residuals):
    nodes, leaves = matrix.shape
    if method == "bottom_up":
        return matrix @ np.eye(leaves, nodes, nodes - leaves)
    squares, sizes = np.mean(residuals**2, axis=1), abs(matrix).sum(axis=1)
    diagonals = {
        "identity": 1 + 0 * sizes,
        "structural": sizes,
        "variance": squares,
        "balanced": squares / sizes,
    }
    return projector(
        matrix, np.diag(diagonals[method]) if method in diagonals else shrunk(residuals)
    )


@pytest.mark.parametrize("nesting", SHAPES)
@pytest.mark.parametrize(
    "method", ["bottom_up", "identity", "structural", "variance", "shrinkage", "balanced"]
)
def test_means_and_errors_equal_the_dense_formulas(nesting, method):
    hierarchy = ragged(nesting)
    forecasts, errors, residuals = base(hierarchy)
    result = jts.reconcile(forecasts, hierarchy, errors=errors, residuals=residuals, method=method)
    p, covariance = dense(hierarchy.matrix.toarray(), method, residuals), shrunk(residuals)
    np.testing.assert_allclose(result.forecasts, p @ forecasts, rtol=1e-8)
    for step, scales in enumerate((errors / np.sqrt(np.diag(covariance))[:, None]).T):
        expected = np.diag(p @ (covariance * np.outer(scales, scales)) @ p.T)
        np.testing.assert_allclose(result.errors[:, step] ** 2, expected, rtol=1e-8)
    assert result.converged is True


@pytest.mark.parametrize("times", [5, 200])
def test_residuals_alone_choose_shrinkage_and_give_errors(times, monkeypatch):
    monkeypatch.setattr(mint, "CELLS_AT_ONCE", 130)
    hierarchy = ragged("a/b * c")
    forecasts, _, residuals = base(hierarchy, times=times)
    result = jts.reconcile(forecasts, hierarchy, residuals=residuals)
    p = dense(hierarchy.matrix.toarray(), "shrinkage", residuals)
    np.testing.assert_allclose(result.forecasts, p @ forecasts, rtol=1e-8)
    np.testing.assert_allclose(result.errors[:, 2] ** 2, np.diag(p @ shrunk(residuals) @ p.T))


@pytest.mark.parametrize("seed", range(4))
def test_any_summing_matrix_with_errors_that_change_by_step(seed):
    rng = np.random.default_rng(seed)
    sums = (rng.random((7, 9)) < 0.4) | np.eye(7, 9, dtype=bool)
    matrix = np.vstack(
        [sums * np.where(np.arange(7)[:, None] < seed, rng.normal(size=9), 1), np.eye(9)]
    )
    forecasts, errors = rng.normal(size=(16, 2)), rng.lognormal(size=(16, 2))
    result = jts.reconcile(
        forecasts, sparse.coo_matrix(matrix) if seed % 2 else matrix, errors=errors
    )
    for step, variances in enumerate(errors.T**2):
        p = projector(matrix, np.diag(variances))
        np.testing.assert_allclose(result.forecasts[:, step], p @ forecasts[:, step], atol=1e-9)
        np.testing.assert_allclose(result.errors[:, step] ** 2, p**2 @ variances, atol=1e-9)


def test_merlions_form_fills_missing_errors_by_size():
    matrix = np.array([[1, 1, 1], [1, 1, 0], [1, 0, 0], [0, 1, 0], [0, 0, 1]])
    rng = np.random.default_rng(0)
    means, errors = rng.uniform(1, 9, (2, 5, 2, 4))
    forecasts, errs = (
        [jts.TimeSeries.from_array(v, start="2024-01-01", step="day") for v in t]
        for t in (means, errors)
    )
    errs[1] = None
    result = jts.reconcile(forecasts, matrix, errors=errs)
    variances = errors[:, 1, 3] ** 2
    variances[1] = 2 * np.delete(variances / matrix.sum(axis=1), 1).mean()
    p = projector(matrix, np.diag(variances))
    np.testing.assert_allclose([f.values[1, 3] for f in result.forecasts], p @ means[:, 1, 3])
    np.testing.assert_allclose([e.values[1, 3] ** 2 for e in result.errors], p**2 @ variances)
    assert result.forecasts[0].times.equals(forecasts[0].times)

    plain = jts.reconcile(forecasts, matrix, errors=[None] * 5)
    expected = projector(matrix, np.diag(matrix.sum(axis=1))) @ means[:, 0]
    np.testing.assert_allclose([f.values[0] for f in plain.forecasts], expected)
    assert plain.errors is None


def test_top_down_splits_by_forecasts_or_by_given_shares():
    matrix = np.array([[1, 1, 1], [1, 1, 0], [0, 0, 1], [1, 0, 0], [0, 1, 0], [0, 0, 1]])
    forecasts = np.array([[100, 30, 10, 1, 2, 7], [8, 1, 1, 0, 0, 0]], float).T
    result = jts.reconcile(forecasts, matrix, method="top_down", errors=np.full(6, 4.0))
    np.testing.assert_allclose(result.forecasts.T, [[100, 75, 25, 25, 50, 25], [8, 4, 4, 2, 2, 4]])
    np.testing.assert_allclose(result.errors[:, 0], [4, 3, 1, 1, 2, 1])
    given = jts.reconcile(forecasts, matrix, shares=[2, 1, 1])
    np.testing.assert_allclose(given.forecasts[:, 1], [8, 6, 2, 4, 2, 2])


@pytest.mark.parametrize("method", ["variance", "shrinkage"])
def test_leaves_that_are_always_zero_stay_zero(method):
    hierarchy = ragged("a/b * c")
    forecasts, _, residuals = base(hierarchy)
    dead = (hierarchy.keys["a"] == "0").to_numpy()
    forecasts[dead] = residuals[dead] = 0
    result = jts.reconcile(forecasts, hierarchy, residuals=residuals, method=method)
    assert (result.forecasts[dead] == 0).all() and (result.errors[dead] == 0).all()
    assert (result.errors[~dead] > 0.01).all()
    np.testing.assert_allclose(
        result.forecasts, hierarchy.totals(result.forecasts[-hierarchy.shape[1] :])
    )


@pytest.fixture
def iterative(monkeypatch):
    monkeypatch.setattr(mint, "DENSE_BORDER", 0)


@pytest.mark.parametrize("method", ["identity", "shrinkage"])
def test_conjugate_gradients_agree_with_the_dense_formula(iterative, notes, method):
    hierarchy = ragged("a * b * c", size=(5, 4, 6))
    forecasts, _, residuals = base(hierarchy)
    result = jts.reconcile(forecasts, hierarchy, residuals=residuals, method=method)
    expected = dense(hierarchy.matrix.toarray(), method, residuals) @ forecasts
    np.testing.assert_allclose(result.forecasts, expected, rtol=1e-8)
    assert result.converged and result.errors is None and "No standard errors" in notes()


def test_a_solver_that_has_not_converged_says_so(iterative, monkeypatch, notes):
    monkeypatch.setattr(mint, "MOST_ITERATIONS", 2)
    hierarchy = ragged("a * b * c", size=(4, 5, 5))
    result = jts.reconcile(base(hierarchy)[0], hierarchy)
    assert result.converged is False and "did not converge" in notes()


@pytest.mark.slow
def test_draws_jit_vmap_and_grad():
    hierarchy = ragged("a/b * c")
    forecasts, errors, residuals = base(hierarchy)
    p = dense(hierarchy.matrix.toarray(), "shrinkage", residuals)
    draws = forecasts[..., None] + np.random.default_rng(0).normal(size=(*forecasts.shape, 5))
    result = jts.reconcile(draws, hierarchy, residuals=residuals, errors=errors)
    np.testing.assert_allclose(result.forecasts, np.tensordot(p, draws, 1))

    def reconciled(y):
        return jts.reconcile(y, hierarchy, residuals=residuals).forecasts

    mapped = jax.jit(jax.vmap(reconciled, 2, 2))(jnp.asarray(draws))
    assert mapped.dtype == np.float32
    np.testing.assert_allclose(mapped, result.forecasts, rtol=1e-3)
    np.testing.assert_allclose(jax.jacrev(reconciled)(jnp.asarray(forecasts[:, 0])), p, atol=1e-3)


@pytest.mark.parametrize("nesting", SHAPES)
def test_non_negative_keeps_the_total(nesting, notes):
    hierarchy = ragged(nesting)
    forecasts = np.random.default_rng(0).exponential(size=(hierarchy.shape[0], 4)) ** 2
    plain = jts.reconcile(forecasts, hierarchy, method="identity").forecasts
    lifted = jts.reconcile(forecasts, hierarchy, method="identity", non_negative=True).forecasts
    assert plain.min() < 0 <= lifted.min() and "turned negative" in notes()
    np.testing.assert_allclose(lifted[0], plain[0])
    np.testing.assert_allclose(lifted, hierarchy.totals(lifted[-hierarchy.shape[1] :]))


def test_rounding_is_unbiased_and_keeps_totals():
    leaves = np.random.default_rng(0).exponential(size=(30, 1)).repeat(1000, axis=1)
    rounded = np.asarray(summing.whole(jnp.asarray(leaves), jnp.arange(0.5, 1000) / 1000))
    assert (rounded % 1 == 0).all() and (abs(rounded.sum(axis=0) - leaves.sum(axis=0)) < 1).all()
    np.testing.assert_allclose(rounded.mean(axis=1), leaves[:, 0], atol=2e-3)


def long_table(hierarchy, start, **columns):
    steps = next(iter(columns.values())).shape[1]
    frame = hierarchy.keys.merge(
        pd.DataFrame({"month": pd.date_range(start, periods=steps, freq="MS")}), "cross"
    )
    return frame.assign(**{name: table.ravel() for name, table in columns.items()})


@pytest.mark.parametrize("steps", [1, 3])
def test_tables_in_any_order_equal_arrays(steps):
    hierarchy = ragged("a/b * c")
    forecasts, errors, residuals = base(hierarchy, steps)
    expected = jts.reconcile(forecasts, hierarchy, errors=errors, residuals=residuals)
    table = long_table(hierarchy, "2025", yhat=forecasts, sd=errors)
    past = long_table(hierarchy, "2020", error=residuals)[["error", "c", "month", "b", "a"]]
    result = jts.reconcile(
        table[::-1],
        "a/b * c",
        value="yhat",
        errors="sd",
        residuals=past.sample(frac=1, random_state=0),
    )
    frame = table.merge(result.to_frame([0.9]), how="left")
    np.testing.assert_allclose(frame["mean"], expected.forecasts.ravel())
    np.testing.assert_allclose(
        frame["q0.9"], stats.norm(expected.forecasts, expected.errors).ppf(0.9).ravel()
    )


def test_a_table_may_skip_levels_and_name_its_totals():
    table = pd.DataFrame(
        {
            "state": ["All", "A", "A", "B"],
            "shop": ["All", "x", "y", "x"],
            "year": 2025,
            "y": [10.0, 1, 2, 3],
        }
    )
    result = jts.reconcile(table, total="All", method="identity", time="year")
    assert result.forecasts.names[0] == (None, None)
    np.testing.assert_allclose(result.forecasts.values[:, 0], [9, 2, 3, 4])
    with pytest.raises(jts.InputError, match="--total"):
        jts.reconcile(table, time="year")
    with pytest.raises(jts.InputError, match="no leaf under state=C"):
        jts.reconcile(table.assign(state=["C", "A", "A", "B"]), total="All", time="year")
    with pytest.raises(jts.InputError, match="shop=x is at no level"):
        jts.reconcile(
            table.assign(shop=["x", "x", "y", "x"]), "state/shop", total="All", time="year"
        )


TWO = [[1, 1], [1, 0], [0, 1]]


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"forecasts": [1, 2]}, "must have 3 rows"),
        ({"forecasts": [1, np.nan, 2]}, "row 1"),
        ({"hierarchy": TWO[::-1]}, "identity for the leaves"),
        ({"hierarchy": [[0, 0], [1, 0], [0, 1]]}, "not all zero"),
        ({"hierarchy": "a/b"}, "A hierarchy is"),
        ({"hierarchy": None}, "A hierarchy is"),
        ({"errors": [1, -1, 1]}, "not negative"),
        ({"errors": np.ones((3, 2))}, "errors must have the shape"),
        ({"residuals": np.ones((3, 2))}, "3 residuals or more"),
        ({"method": "shrinkage"}, "needs residuals"),
        ({"method": "variance"}, "needs residuals or standard errors"),
        ({"method": "ols"}, "must be one of"),
        ({"method": "top_down", "forecasts": [1, -1, 2]}, "negative"),
    ],
)
def test_bad_input_is_named(arguments, message):
    with pytest.raises(jts.InputError, match=message):
        jts.reconcile(**{"forecasts": [3, 1, 1], "hierarchy": TWO} | arguments)


def test_nodes_and_shares_of_a_table_go_by_name():
    table = pd.DataFrame({"shop": ["Total", "B", "A"], "month": "2025-01", "y": [10.0, 3, 4]})
    with pytest.raises(jts.InputError, match="no order"):
        jts.reconcile(table, TWO)
    named = jts.Hierarchy.from_matrix(TWO, ["Total", "A", "B"])
    assert jts.reconcile(table, named).forecasts["Total"].values.item() == 8.5
    split = jts.reconcile(table, total="Total", shares=pd.Series({"B": 0.9, "A": 0.1}))
    assert split.forecasts["B"].values.item() == 9
    wide = pd.DataFrame({"month": ["2025-01", "2025-02"], "A": 4.0, "B": 3.0, "Total": 10.0})
    assert jts.reconcile(wide, total="Total").to_frame()["mean"].tolist()[-2:] == [8.5, 8.5]


def test_a_total_that_is_marked_otherwise_is_no_leaf():
    table = pd.DataFrame(
        {"shop": [None, "Total", "A", "B"], "month": "2025-01", "y": [9.0, 8, 4, 3]}
    )
    with pytest.raises(jts.InputError, match="shop=Total is the sum"):
        jts.reconcile(table)


def test_fixed_forecasts_stay_or_say_that_they_cannot(notes):
    assert jts.reconcile([1, 4, -3], TWO, errors=[1, 0, 1], non_negative=True).forecasts[1] == 4
    assert "had to move" not in notes()
    jts.reconcile([10, 4, 3], TWO, errors=[0, 0, 0])
    assert "had to move" in notes()
