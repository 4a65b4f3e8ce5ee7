import jax
import numpy as np
import pytest

import jts
from jts import running as r

X = np.random.default_rng(0).normal(size=30)
STATS = [r.Mean(), r.Variance(), r.Variance(ddof=0), r.ExponentialMean(0.2), r.RecencyVariance(0.2)]


def expected(stat, x):
    x = x[~np.isnan(x)]
    if isinstance(stat, r.Mean | r.Variance):
        return x.mean() if isinstance(stat, r.Mean) else x.var(ddof=stat.ddof)
    mean, variance, w = x[0], 0.0, stat.weight
    for value in x[1:]:
        delta = value - mean
        mean, variance = mean + w * delta, (1 - w) * (variance + w * delta**2)
    return mean if isinstance(stat, r.ExponentialMean) else variance


@pytest.mark.parametrize("offset", [0, 1e8])
@pytest.mark.parametrize("holes", [[], [0, 1, 7, 29]])
@pytest.mark.parametrize("stat", STATS, ids=repr)
def test_points_batches_and_merges_agree_with_the_definition(stat, holes, offset):
    x = X + offset
    x[holes] = np.nan
    truth = pytest.approx(expected(stat, x), abs=1e-6 if offset else 1e-12)
    one_by_one = stat
    for value in x:
        one_by_one = r.add(one_by_one, value)
    assert one_by_one.value == truth
    for cut in range(len(x) + 1):
        assert r.add(r.add(stat, x[:cut]), x[cut:]).value == truth
        merged = r.merge(r.add(stat, x[:cut]), r.add(stat, x[cut:]))
        assert r.merge(stat, merged).value == truth


@pytest.mark.parametrize("stat", STATS, ids=repr)
def test_long_batches_tables_and_traces(stat):
    x = np.random.default_rng(1).normal(size=(3, 2000))
    truth = [expected(stat, row) for row in x]
    np.testing.assert_allclose(r.add(stat, x).value, truth)
    series = jts.TimeSeries.from_array(x)
    np.testing.assert_allclose(r.add(stat, series).value, truth)
    np.testing.assert_allclose(
        jax.jit(jax.vmap(lambda one: r.add(stat, one).value))(series), truth, atol=1e-5
    )
    slope = jax.grad(lambda x: r.add(stat, x).value)(np.append(X, np.nan))
    nudged = expected(stat, X + 1e-7 * np.asarray(slope[:-1], float))
    assert (nudged - expected(stat, X)) / 1e-7 == pytest.approx(float(np.sum(slope**2)), rel=1e-3)


@pytest.mark.parametrize("stat", STATS[:3], ids=repr)
def test_dropping_undoes_adding(stat):
    full = r.add(stat, 1e8 + X)
    assert r.drop(full, 1e8 + X[:20]).value == pytest.approx(expected(stat, 1e8 + X[20:]), abs=1e-6)
    emptied = r.drop(full, 1e8 + X)
    assert np.isnan(emptied.value)
    assert r.add(emptied, X).value == pytest.approx(expected(stat, X))
    with pytest.raises(jts.InputError, match="more values"):
        r.drop(emptied, 1.0)


def test_standard_deviation_and_error():
    stat = r.add(r.Variance(), X)
    assert (stat.sd, stat.se) == pytest.approx((X.std(ddof=1), X.std(ddof=1) / 30**0.5))


def test_mistakes_are_named():
    with pytest.raises(jts.InputError, match="drops none"):
        r.drop(r.ExponentialMean(), 1.0)
    with pytest.raises(jts.InputError, match="one weight"):
        r.merge(r.ExponentialMean(0.1), r.ExponentialMean(0.2))
    with pytest.raises(jts.InputError, match="at most 1"):
        r.add(r.ExponentialMean(2.0), X)
