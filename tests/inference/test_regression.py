"""Priors of coefficients that are not one Gaussian, against closed forms."""

import itertools

import numpy as np
import pytest
from scipy import stats
from scipy.special import logsumexp

import jts

pytestmark = pytest.mark.usefixtures("released")
RNG = np.random.default_rng(0)
X = RNG.normal(size=(3, 40))
Y = 1.5 * X[0] + 0.3 * X[1] + RNG.normal(size=40)
REGRESSORS = {name: jts.TimeSeries.from_array(x) for name, x in zip("abc", X, strict=True)}


def fitted(prior, names="abc", more="", method=None):
    model = f"Zero() + Regression({', '.join(map(repr, names))}, prior={prior}{more}) + Noise(1)"
    regressors = {name: REGRESSORS[name] for name in names}
    return jts.fit(jts.TimeSeries.from_array(Y), model, regressors=regressors, method=method)


def given(sds):
    """The log evidence and the coefficients' means, where each has a normal prior."""
    covariance = (X.T * sds**2) @ X + np.eye(40)
    means = sds**2 * (X @ np.linalg.solve(covariance, Y))
    return stats.multivariate_normal(cov=covariance).logpdf(Y), means


@pytest.mark.slow
def test_a_spike_and_slab_is_the_sum_over_subsets():
    subsets = np.array(list(itertools.product([0, 1], repeat=3)))
    logs, means = map(np.array, zip(*(given(2.0 * subset) for subset in subsets), strict=True))
    logs += stats.bernoulli(0.3).logpmf(subsets).sum(axis=1)
    fit = fitted("SpikeAndSlab(2, 0.3)")
    assert fit.log_evidence[0] == pytest.approx(logsumexp(logs), abs=0.15)
    expected = np.exp(logs - logsumexp(logs)) @ means
    np.testing.assert_allclose(fit.coefficients()["mean"], expected, atol=0.04)


@pytest.mark.slow
def test_a_horseshoe_is_the_mean_over_its_scales():
    scales = 0.3 * abs(np.random.default_rng(1).standard_cauchy((4000, 3))).clip(max=1e3)
    logs, means = map(np.array, zip(*map(given, scales), strict=True))
    fit = fitted("Horseshoe(0.3)")
    assert fit.log_evidence[0] == pytest.approx(logsumexp(logs) - np.log(4000), abs=0.2)
    expected = np.exp(logs - logsumexp(logs)) @ means
    np.testing.assert_allclose(fit.coefficients()["mean"], expected, atol=0.04)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("prior", "more", "method", "density"),
    [
        ("dist.Laplace(0, 0.1)", "", None, stats.laplace(0, 0.1).logpdf),
        ("Normal(0, 1)", ", sign=-1", "nuts", lambda b: np.where(b < 0, -(b**2) / 2, -np.inf)),
    ],
)
def test_other_priors_and_signs_agree_with_quadrature(prior, more, method, density):
    grid = np.linspace(-3, 3, 6001)
    logs = density(grid) - ((Y - grid[:, None] * X[1]) ** 2).sum(axis=1) / 2
    expected = np.exp(logs - logsumexp(logs)) @ grid
    found = fitted(prior, "b", more, method).coefficients()["mean"].item()
    assert found == pytest.approx(expected, abs=0.02)
