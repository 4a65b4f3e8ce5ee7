"""Sentences that are not the same at every step, against their formulas and dense Gaussians."""

import jax
import numpy as np
import pytest
from scipy import special, stats

import jts
from jts import blocks as b
from jts.inference.density import Data, Density
from jts.inference.space import Space
from jts.kernels import mixing
from jts.kernels.precision import eagerly

pytestmark = pytest.mark.usefixtures("released")
T = np.arange(12)
EARLIER, AFTER = np.minimum.outer(T, T), T >= 5
CUMULATE = np.tril(np.ones((12, 12))) * (T > 0)
Y = np.where(T == 7, np.nan, np.random.default_rng(0).normal(size=12))
GROWING = "exp(GlobalTrend(-1, 0.1))"


def log_likelihood(text, z=(), y=Y):
    with eagerly():
        data = Data(y, np.arange(len(y), dtype=float), len(y) - 1.0, 1.0, 1.0, 0.1, 10.0, 0.0)
        density = Density.of(Space.of(b.parse(text)))
        return jax.jit(jax.vmap(density.log_likelihood, (0, None)))(np.atleast_2d(z), data)


@pytest.mark.parametrize(
    ("text", "mean", "covariance"),
    [
        (
            "Changepoint(RandomWalk(0, 2, 1), Intercept(Normal(3, 2)), at=5, jump=0)",
            np.where(AFTER, 3, 1),
            4 * EARLIER * np.outer(~AFTER, ~AFTER) + 4 * np.outer(AFTER, AFTER),
        ),
        (
            "RandomWalk(Changepoint(Intercept(1), Noise(2), at=5, jump=0), 0, 0)",
            CUMULATE @ ~AFTER,
            4 * CUMULATE @ np.diag(AFTER) @ CUMULATE.T,
        ),
        (
            "Changepoint(Changepoint(Intercept(1), Intercept(2), 2, 0), Zero(), 5, 0)",
            np.where(AFTER, 0, 1 + (T >= 2)),
            0,
        ),
        (f"RandomWalk(0, {GROWING}, 0)", 0, CUMULATE * np.exp(0.2 * T - 2) @ CUMULATE.T),
        (f"Zero() + Noise({GROWING})", 0, np.diag(np.exp(0.2 * T - 2))),
        (f"RandomWalk({GROWING}, 0, 0)", CUMULATE @ np.exp(0.1 * T - 1), 0),
        (f"GlobalTrend(2, {GROWING})", 2 + T * np.exp(0.1 * T - 1), 0),
        (
            f"Zero() + Cycle(5, {GROWING}, 0.3)",
            np.exp(0.1 * T - 1) * np.cos(0.3 + 2 * np.pi * T / 5),
            0,
        ),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_states_are_integrated_out_exactly(text, mean, covariance):
    seen = ~np.isnan(Y)
    covariance = (covariance + 0.25 * np.eye(12))[seen][:, seen]
    expected = stats.multivariate_normal((mean + 0.0 * T)[seen], covariance).logpdf(Y[seen])
    assert log_likelihood(f"{text} + Noise(0.5)") == pytest.approx(expected, abs=1e-8)


def test_a_guided_path_leaves_the_likelihood_unbiased():
    y, rng = np.array([3.0, 0, np.nan, 7]), np.random.default_rng(0)
    text = "Poisson(RandomWalk(0, 0.4, Normal(1, 0.5)) + Noise(0.3))"
    logs = 1 + np.cumsum(rng.normal(size=(400_000, 4)) * [0.5, 0.4, 0.4, 0.4], axis=1)
    rates = np.exp(logs + 0.3 * rng.normal(size=logs.shape))
    expected = np.log(np.nanprod(stats.poisson.pmf(y, rates), axis=1).mean())
    found = log_likelihood(text, rng.normal(size=(20_000, 13)), y)
    assert special.logsumexp(found, b=1 / len(found)) == pytest.approx(expected, abs=0.02)


def test_observations_match_scipy():
    y, mean = np.array([0.0, 1, 1]), np.exp(0.7)
    for text, law in {
        "NegativeBinomial(Intercept(0.7), 0.25)": stats.nbinom(4, 4 / (4 + mean)),
        "Bernoulli(Intercept(0.7))": stats.bernoulli(special.expit(0.7)),
    }.items():
        assert log_likelihood(text, y=y) == pytest.approx(law.logpmf(y).sum(), abs=1e-6)
        drawn = jts.simulate(text, 20_000).series.values
        np.testing.assert_allclose([drawn.mean(), drawn.var()], law.stats(), rtol=0.05)


def test_heavy_tails_have_their_distributions():
    with eagerly():
        scores = np.linspace(-5, 5, 41)
        for df in (1.0, 3.3, 40.0):
            exact = np.sqrt(df / stats.chi2.isf(special.ndtr(scores), df))
            np.testing.assert_allclose(mixing.student(df, scores), exact, rtol=1e-3)
    y = jts.simulate("Zero() + Stable(1.4, 2)", 50_000).series.values[0]
    for frequency in (0.1, 0.5):
        assert np.cos(frequency * y).mean() == pytest.approx(
            np.exp(-((2 * frequency) ** 1.4)), abs=0.01
        )


def test_a_non_markov_block_follows_its_function():
    def literal(t, s, z, noise):
        return jax.numpy.maximum(jax.numpy.nanmax(z), jax.numpy.nanmedian(z) + noise)

    ours, plain = (
        jts.simulate(b.Zero() + b.NonMarkov(function, 1), 30).signal
        for function in (b.record, literal)
    )
    np.testing.assert_allclose(ours, plain)
    assert np.ptp(ours) > 0 and (np.diff(ours) >= 0).all()


def test_defaults_adapt_to_the_datas_scale():
    series = jts.TimeSeries.from_array(5 + np.nan_to_num(Y))
    model = "GeometricRandomWalk() + Noise(exp(AR1()))"
    small, large = (
        jts.simulate(model, like=series.with_values(series.values * factor)).series.values
        for factor in (1, 1e6)
    )
    np.testing.assert_allclose(large, 1e6 * small, rtol=1e-9)


@pytest.mark.parametrize(
    "text",
    [
        "NegativeBinomial(MA1(loc=Cycle()) + DiscreteSeasonal(7), dispersion=0.1)",
        "Changepoint(NonMarkov(record), AR1(coefficient=tanh(RandomWalk())), at=3) + StudentT()",
    ],
)
def test_sentences_print_as_they_are_written(text):
    assert repr(b.parse(text)) == text


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("NonMarkov(mystery)", "mystery is no block, prior or function"),
        ("StudentT(RandomWalk())", r"model \+ StudentT\(\)"),
        ("Poisson(AR1()) + AR1()", "enclose the whole model"),
        ("Transformed(Poisson(AR1()), 'log')", "untransformed"),
        ("Changepoint(1, 2)", "two blocks"),
        ("exp(3)", "takes a block"),
        ("Seasonal(Uniform(3, 9))", "Cycle can learn"),
        ("AR1(scale=Relative(exp(AR1())))", "put Relative around"),
    ],
)
def test_bad_sentences_are_named(text, message):
    with pytest.raises(jts.InputError, match=message):
        jts.simulate(text, 5)
