"""ARMA, regimes and self-excitation, against statsmodels and brute force."""

import itertools

import jax
import numpy as np
import pytest
import statsmodels.api as sm
from scipy import special, stats

import jts
from jts import blocks as b
from jts.core import Panel, log_likelihood


def of(model, y, **regressors):
    return float(log_likelihood(model, Panel(y[None], regressors))[0])


def two_regimes(rng, steps, stay=(0.95, 0.9)):
    path = [int(rng.random() < (1 - stay[0]) / (2 - sum(stay)))]
    for _ in range(steps - 1):
        path.append(path[-1] ^ int(rng.random() > stay[path[-1]]))
    return np.array(path)


@pytest.mark.parametrize(
    "text",
    [
        "ARMA(2, 1, ar=(0.5, -0.2), ma=Uniform(0, 0.5))",
        "Switching(Intercept() + Noise(), RandomWalk(), stay=(0.9, dist.Beta(8, 2)))",
        "NegativeBinomial(Seasonal(7) + SelfExciting(steps=2))",
        "Factor(AR1(), by='land') + MixedFrequency(3, how='mean')",
    ],
)
def test_they_print_as_they_are_written(text):
    assert repr(b.parse(text)) == text


@pytest.mark.parametrize(
    ("text", "words"),
    [
        ("ARMA(2, 0, ar=(0.6, 0.5))", "not stationary"),
        ("ARMA(2, 0, ar=(0.6,))", "takes 2 numbers"),
        ("Switching(Intercept())", "number of regimes"),
        ("Switching(Intercept(), Intercept(), stay=2)", "probabilities"),
        ("Poisson(RandomWalk(loc=Switching(Intercept(), Intercept())))", "cannot be summed out"),
        ("Bernoulli(SelfExciting())", "is a term of the model in Poisson"),
        ("Poisson(MixedFrequency(3))", "Gaussian noise"),
    ],
)
def test_what_has_no_meaning_is_refused(text, words):
    with pytest.raises(jts.InputError, match=words):
        jts.fit(jts.TimeSeries.from_array([1, 0, 1, 1, 0, 1, 0, 0]), text)


def test_arma_has_the_likelihood_of_statsmodels():
    y = np.random.default_rng(0).normal(size=80)
    y[[7, 30, 31]] = np.nan
    peer = sm.tsa.SARIMAX(y, order=(2, 0, 2), tolerance=0).loglike([0.6, 0.3, -0.4, 0.2, 1.5**2])
    model = b.Zero() + b.ARMA(2, 2, (0.6, 0.3), (-0.4, 0.2), 1.5)
    assert of(model, y) == pytest.approx(peer, abs=1e-6)


@pytest.mark.slow
def test_each_draw_of_arma_is_stationary_and_invertible():
    drawn = jts.simulate(b.ARMA(3, 2), 5, draws=200).parameters
    for name, sign in (("ar", -1), ("ma", 1)):
        roots = [np.roots([1, *sign * row]) for row in drawn.filter(like=f".{name}.").to_numpy()]
        assert 0.95 < np.abs(roots).max() < 1


def test_switching_has_the_likelihood_of_statsmodels():
    y, x = np.random.default_rng(0).normal(size=(2, 120))
    means, slopes, sds = (-1.0, 0.0, 2.0), (0.5, -0.3, 0.1), (0.5, 1.0, 2.0)
    chances = np.array([[0.8, 0.05, 0.15], [0.06, 0.7, 0.24], [0.2, 0.2, 0.6]])
    peer = sm.tsa.MarkovRegression(y, 3, exog=x, switching_variance=True)
    regimes = (
        b.Intercept(mean) + b.Regression("x", prior=slope) + b.Noise(sd)
        for mean, slope, sd in zip(means, slopes, sds, strict=True)
    )
    model = b.Switching(*regimes, stay=(0.8, 0.7, 0.6), leave=(0.25, 0.2, 0.5))
    expected = peer.loglike(np.r_[chances.T[:2].ravel(), means, slopes, np.square(sds)])
    assert of(model, y, x=x) == pytest.approx(expected, abs=1e-6)


def test_a_switching_mean_with_an_autoregression_is_exact():
    y, means, chances = (
        np.array([0.3, 2, 1.5, np.nan, -1, 0.4, 2.2]),
        np.array([0, 2.0]),
        np.array([[0.9, 0.1], [0.3, 0.7]]),
    )
    y, logs = y[~np.isnan(y)], []
    covariance = sm.tsa.ArmaProcess([1, -0.5, 0.2]).acovf(len(y))[
        abs(np.subtract.outer(*[np.arange(len(y))] * 2))
    ]
    for path in map(np.array, itertools.product((0, 1), repeat=len(y))):
        prior = (0.75, 0.25)[path[0]] * chances[path[:-1], path[1:]].prod()
        logs.append(np.log(prior) + stats.multivariate_normal(means[path], covariance).logpdf(y))
    model = b.Switching(b.Intercept(0), b.Intercept(2), stay=(0.9, 0.7)) + b.ARMA(
        2, 0, (0.5, -0.2), scale=1
    )
    assert of(model, y) == pytest.approx(special.logsumexp(logs), abs=1e-6)


def test_a_walk_keeps_its_state_while_its_drift_and_scale_switch():
    y = np.random.default_rng(0).normal(size=40).cumsum()
    walks = (b.RandomWalk(loc, scale, initial=b.Normal(0, 1)) for loc, scale in ((1, 0.5), (-1, 2)))
    model = b.Switching(*walks, stay=(0.9, 0.7)) + b.Noise(0)
    peer = sm.tsa.MarkovRegression(np.diff(y), 2, switching_variance=True)
    expected = peer.loglike([0.9, 0.3, 1, -1, 0.25, 4]) + stats.norm.logpdf(y[0])
    assert of(model, y) == pytest.approx(expected, abs=1e-6)


@pytest.mark.slow
def test_regimes_are_found_and_forecast():
    rng = np.random.default_rng(1)
    y = 100 + 4 * (path := two_regimes(rng, 300)) + rng.normal(size=300)
    fit = jts.fit(jts.TimeSeries.from_array(y), b.Switching(b.Intercept(), b.Intercept()))
    peer = sm.tsa.MarkovRegression(y, 2).fit(start_params=[0.9, 0.1, 100, 104, 1])
    found = fit.parameters().set_index("parameter")["mean"]
    np.testing.assert_allclose(found.filter(like="value"), peer.params[2:4], atol=0.05)
    assert found["Switching.stay.1"] == pytest.approx(peer.params[0], abs=0.02)
    high = jts.regimes(fit).query("regime == 'regime 2'")["probability"]
    np.testing.assert_allclose(high, peer.smoothed_marginal_probabilities[:, 1], atol=0.1)
    mean = jts.forecast(fit, 60).mean[0]
    assert abs(mean[0] - 100 - 4 * path[-1]) < 0.8 and abs(mean[-1] - y.mean()) < 0.5
    assert np.corrcoef(fit.fitted().values[0, 1:], y[1:])[0, 1] > 0.6


@pytest.mark.slow
def test_hamiltons_data_give_his_recessions():
    from statsmodels.tsa.regime_switching.tests.test_markov_autoregression import rgnp

    y = np.array(rgnp)
    peer = sm.tsa.MarkovAutoregression(y, 2, order=4, switching_ar=False)
    his = peer.smooth(
        [
            0.754673,
            0.095915,
            -0.358811,
            1.163516,
            np.exp(-0.262658) ** 2,
            0.013486,
            -0.057521,
            -0.246983,
            -0.212923,
        ]
    )
    model = "Switching(Intercept(), Intercept()) + ARMA(4, 0)"
    low = jts.regimes(jts.fit(jts.TimeSeries.from_array(y), model)).query("regime == 'regime 1'")
    ours, theirs = low["probability"].to_numpy()[4:], his.smoothed_marginal_probabilities[:, 0]
    assert np.mean((ours > 0.5) == (theirs > 0.5)) > 0.9


def test_self_excitation_has_the_likelihood_of_a_plain_loop():
    y = np.random.default_rng(0).poisson(3, 50).astype(float)
    past, logs = 2 / (1 - 0.6), 0
    for count in y:
        logs += stats.poisson.logpmf(count, 2 + 0.6 * past)
        past += (1 - np.exp(-1 / 4)) * (count - past)
    model = b.Poisson(b.Intercept(np.log(2)) + b.SelfExciting(0.6, 4))
    assert of(model, y) == pytest.approx(logs, abs=1e-6)


@pytest.mark.slow
def test_a_burst_of_counts_raises_the_forecast_and_dies_away():
    truth = "Intercept(0.7) + SelfExciting(0.7, 2)"
    y = jts.simulate(truth, 600, key=jax.random.key(1)).series.values[0].copy()
    assert y.mean() == pytest.approx(np.exp(0.7) / 0.3, rel=0.2)
    y[-3:] = 14, 18, 20
    fit = jts.fit(jts.TimeSeries.from_array(y), b.SelfExciting())
    found = fit.parameters().set_index("parameter")["mean"]
    assert found.filter(like="branching").item() == pytest.approx(0.7, abs=0.12)
    mean = jts.forecast(fit, 40).mean[0]
    assert mean[0] > 1.6 * y.mean() and mean[-1] == pytest.approx(y.mean(), rel=0.2)


@pytest.mark.slow
def test_counts_switch_too():
    rng = np.random.default_rng(0)
    y = rng.poisson(np.array([2, 9])[path := two_regimes(rng, 200)])
    fit = jts.fit(jts.TimeSeries.from_array(y), "Poisson(Switching(Intercept(), Intercept()))")
    high = jts.regimes(fit).query("regime == 'regime 2'")["probability"]
    assert np.mean((high > 0.5) == path) > 0.95
    assert jts.forecast(fit, 50).mean[0, -1] == pytest.approx(y.mean(), rel=0.25)


def test_every_lag_of_an_autoregression_follows_the_regime_in_hand():
    y, lags = np.random.default_rng(0).normal(size=60), ((0.5, -0.3), (-0.2, 0.6))
    model = b.Zero() + b.Switching(*(b.ARMA(2, 0, own, scale=1) for own in lags), stay=(0.5, 0.5))
    past = np.column_stack([y[1:-1], y[:-2]])
    expected = np.log(stats.norm.pdf(y[2:, None], past @ np.transpose(lags)).mean(axis=1)).sum()
    assert of(model, y) - of(model, y[:2]) == pytest.approx(expected, abs=1e-6)


@pytest.mark.slow
@pytest.mark.parametrize("regime", ["Intercept() + Noise()", "Regression('x')"])
def test_regimes_are_ordered_by_what_tells_them_apart(regime):
    rng = np.random.default_rng(3)
    path, x, noise = two_regimes(rng, 300), *rng.normal(size=(2, 300))
    y = x * (1.5 + 1.5 * path) + noise / 2 if "x" in regime else noise * (1 + 3 * path)
    table = {"time": np.arange(300), "y": y} | ({"x": x} if "x" in regime else {})
    fit = jts.fit(
        table, f"Switching({regime}, {regime})", regressors=["x"] if "x" in table else None
    )
    high = jts.regimes(fit).query("regime == 'regime 2'")["probability"]
    assert (fit.status == "ok").all() and np.mean((high > 0.5) == path) > 0.85
