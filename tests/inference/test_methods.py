"""Every method against quadrature, and what is built on their draws."""

import jax
import numpy as np
import numpyro
import pytest
from scipy import special, stats

import jts
from jts.inference import importance, sampling
from jts.inference.density import Data, Density
from jts.inference.space import Space
from jts.kernels.batching import take
from jts.kernels.precision import eagerly

pytestmark = pytest.mark.usefixtures("released")
RNG = np.random.default_rng(3)
Y = np.cumsum(RNG.normal(size=40)) + RNG.normal(size=40)
SERIES = jts.TimeSeries.from_array(Y)
LEVEL = "RandomWalk(scale=dist.Gamma(2, 2)) + Noise(LogUniform(0.1, 10))"
SHIFT = "Changepoint(Intercept(), Intercept())"
SHORT = jts.NUTS(chains=2, warmup=200, draws=600)


@pytest.fixture(scope="module")
def exact():
    """The log evidence, and the mean and sd of the walk's scale."""
    shares, angles = (np.arange(200) + 0.5) / 200, np.pi * np.arange(1, 40) / 40
    steps, noises = stats.gamma.ppf(shares, 2, scale=0.5), 0.1 * 100**shares
    rotated = np.sqrt(2 / 40) * np.sin(np.outer(np.arange(1, 40), angles)).T @ np.diff(Y)
    variances = steps[:, None, None] ** 2 + noises[:, None] ** 2 * (2 - 2 * np.cos(angles))
    logs = stats.norm.logpdf(rotated, 0, variances**0.5).sum(axis=2)
    weights = special.softmax(logs).sum(axis=1)
    mean = weights @ steps
    return special.logsumexp(logs, b=1 / logs.size), mean, (weights @ (steps - mean) ** 2) ** 0.5


@pytest.mark.parametrize(
    "method",
    [
        jts.Bank(kept=512),
        "mh",
        *(pytest.param(m, marks=pytest.mark.slow) for m in ("nested", SHORT, "vi")),
    ],
    ids=str,
)
def test_methods_agree_with_quadrature(method, exact):
    fit = jts.fit(SERIES, LEVEL, method=method)
    found = fit.parameters().set_index("parameter").loc["RandomWalk.scale"]
    assert fit.status[0] == "ok"
    assert found["mean"] == pytest.approx(exact[1], abs=0.25 * exact[2])
    assert found["sd"] == pytest.approx(exact[2], rel=0.25)
    if fit.diagnostics().method[0] in ("bank", "nested"):
        assert fit.log_evidence[0] == pytest.approx(exact[0], abs=0.1)
    else:
        assert np.isnan(fit.log_evidence[0])


@pytest.mark.slow
def test_forecasts_from_draws_match_the_banks_and_series_are_mapped():
    both = jts.TimeSeries.from_dict({"a": dict(enumerate(Y)), "b": dict(enumerate(Y[:25]))})
    ours = jts.fit(both, LEVEL, method="mh")
    bank = jts.fit(both, LEVEL, method=jts.Bank(kept=256, pooling=np.inf))
    np.testing.assert_allclose(
        *(jts.forecast(fit, 3, draws=4096).quantiles() for fit in (ours, bank)), atol=0.2
    )
    np.testing.assert_allclose(ours.fitted().values, bank.fitted().values, atol=0.25)
    exported = ours.to_arviz()
    assert exported["posterior"]["Noise.scale"].shape == (4, 500, 2)
    assert list(exported["posterior"]["series"]) == ["series=a", "series=b"]


@pytest.mark.slow
def test_a_failed_fit_says_so_and_so_does_its_forecast(notes):
    fit = jts.fit(SERIES, LEVEL, method=jts.Metropolis(warmup=20, draws=8, thinning=1))
    assert fit.summary().status[0] == "unconverged" and "did not converge" in notes()
    jts.forecast(fit, 1)
    assert "forecast may be wrong" in notes()


@pytest.mark.parametrize(
    ("model", "method", "message"),
    [
        ("Zero() + Noise(exp(AR1()))", "bank", "cannot be integrated out"),
        ("Zero() + Noise(exp(AR1()))", "mh", "44 unknowns"),
        (SHIFT, "vi", "Changepoint.at"),
        ("Transformed(AR1(), ('none', 'log'))", "nuts", "several transforms"),
        ("AR1()", "gibbs", "method must be one of"),
        (None, "nuts", "automatic model"),
        ("Poisson(Intercept())", None, "counts are whole"),
    ],
)
def test_a_method_that_cannot_serve_says_why(model, method, message):
    with pytest.raises(jts.InputError, match=message):
        jts.fit(SERIES, model, method=method)


@pytest.mark.parametrize("method", [None, SHORT], ids=["bank", "nuts"])
@pytest.mark.slow
def test_a_changepoints_date_matches_the_closed_form(method):
    y = np.random.default_rng(1).poisson(np.where(np.arange(30) < 12, 5, 2.5))
    rates = np.exp(stats.norm.ppf((np.arange(400) + 0.5) / 400, 1))
    logs = np.cumsum(stats.poisson.logpmf(y[:, None], rates), axis=0)
    exact = special.softmax(
        special.logsumexp([logs[:-1], logs[-1] - logs[:-1]], axis=2).sum(axis=0)
    )
    model = "Poisson(Changepoint(Intercept(Normal(1, 1)), Intercept(Normal(1, 1)), jump=0))"
    fit = jts.fit(jts.TimeSeries.from_array(y, start=1900), model, method=method)
    found = jts.changepoints(fit).set_index("time")["probability"]
    found = found.reindex(range(1901, 1930), fill_value=0)
    assert abs(found.cumsum() - exact.cumsum()).max() < 0.08


def test_components_add_up_and_match_the_smoother():
    text = "RandomWalk(0, 1, Normal(0, 5)) + Seasonal(4, 2, 0.5, 0) + Noise(1)"
    frame = jts.decompose(jts.fit(SERIES, text), draws=2048).to_frame([0.1587])
    table = frame.pivot(index="time", columns="component")
    np.testing.assert_allclose(table["mean"].sum(axis=1), Y, atol=1e-9)
    smoothed = jts.kalman.smooth(jts.blocks.state_space(jts.blocks.parse(text)), Y)
    low = smoothed.mean[:, 0] - smoothed.covariance[:, 0, 0] ** 0.5
    np.testing.assert_allclose(table["q0.1587"]["moving level"], low, atol=0.12)


@pytest.mark.slow
def test_a_series_decomposes_the_same_alone_and_among_others():
    values = np.cumsum(np.random.default_rng(1).normal(size=(6, 30)), axis=1)
    values[1, :7] = values[5, -3:] = np.nan
    series = jts.TimeSeries.from_array(values, names=list("abcdef"))
    parts = jts.decompose(jts.fit(series, "RandomWalk() + Noise()"), draws=100)
    everyone = parts.to_frame().set_index("series")
    for name in "bf":
        alone = parts.to_frame(series=[name])
        np.testing.assert_allclose(everyone.loc[name, "q0.9"], alone["q0.9"], atol=1e-6)


def test_a_long_series_gets_fewer_draws_and_too_many_are_refused():
    fit = jts.fit(jts.TimeSeries.from_array(np.ones(2**16)))
    assert jts.decompose(fit).count == 128
    with pytest.raises(jts.InputError, match="1,024 draws of 65,536 steps"):
        jts.decompose(fit, draws=1024)


def test_the_evidence_of_a_bank_is_not_biased_in_many_dimensions():
    centre = np.random.default_rng(0).normal(size=20)
    effort = importance.Effort(2, 80, 128, 400).suited(20, rugged=False)
    with eagerly():
        found = importance.adapted(
            jax.random.key(0),
            lambda z: stats.norm.logpdf(z, centre, 0.5).sum(1)[:, None],
            20,
            effort,
        )
    exact = stats.norm.logpdf(centre, 0, 1.25**0.5).sum()
    assert special.logsumexp(found.log_weights) == pytest.approx(exact, abs=0.06)


@pytest.mark.slow
def test_the_automatic_model_decomposes_in_the_datas_units(tmp_path):
    y = np.exp(3 + 0.03 * np.arange(48) + 0.3 * np.sin(np.arange(48) * np.pi / 6) + Y.mean() / 100)
    parts = jts.decompose(
        jts.fit(jts.TimeSeries.from_array(y * RNG.lognormal(0, 0.02, 48)), season=12)
    )
    means = parts.to_frame().pivot(index="time", columns="component")["mean"]
    assert np.ptp(means["season of 12"][-12:]) > 2 * np.ptp(means["season of 12"][:12])
    np.testing.assert_allclose(means.drop(columns="noise").sum(axis=1), y, rtol=0.06)
    assert len(jts.plot(parts, tmp_path / "parts.png").axes) == 5


@pytest.mark.slow
def test_volatility_is_calibrated():
    """Simulation-based calibration, pooled over the parameters. experiments/grammar.py has more."""
    model = "Zero() + Noise(exp(RandomWalk(0, LogUniform(0.05, 0.5), Normal(0, 1))))"
    drawn = jts.simulate(model, 16, draws=48)
    fit = jts.fit(drawn.series, model, method=jts.NUTS(chains=2, warmup=100, draws=100, depth=6))
    truth = drawn.parameters.iloc[:, 0]
    draws = [values[truth.name] for _, values in fit.drawn()]
    ranks = [np.mean(own < value) for own, value in zip(draws, truth, strict=True)]
    assert stats.kstest(ranks, "uniform").pvalue > 0.01


@pytest.mark.slow
def test_annealing_finds_the_evidence_of_a_path():
    y, rng = np.array([0.3, -2.0, 1.5, 4.0, -3.0]), np.random.default_rng(0)
    scales = np.exp(np.cumsum(rng.normal(size=(400_000, 5)) * 0.5, axis=1))
    expected = np.log(stats.norm.pdf(y, 0, scales).prod(axis=1).mean())
    with eagerly():
        model = jts.blocks.parse("Zero() + Noise(exp(RandomWalk(0, 0.5, Normal(0, 0.5))))")
        data = take(Data(y[None], np.arange(5.0)[None], *np.ones((6, 1))), 0)
        found, error = sampling.log_evidence(
            jax.random.key(0), Density.of(Space.of(model)), data, None
        )
    assert found == pytest.approx(expected, abs=0.25) and error < 0.2


def test_the_numpyro_model_can_be_extended():
    x = RNG.normal(size=40)
    inner = jts.numpyro_model(LEVEL, SERIES.with_values(Y[None] + 5 * x))

    def log_density(slope):
        values = {"RandomWalk.scale": 1.0, "Noise.scale": 1.0}
        return numpyro.infer.util.log_density(inner, (slope * x,), {}, values)[0]

    covariance = 3 * np.eye(39) - np.eye(39, k=1) - np.eye(39, k=-1)
    priors = stats.gamma.logpdf(1, 2, scale=0.5) + stats.loguniform.logpdf(1, 0.1, 10)
    expected = stats.multivariate_normal(cov=covariance).logpdf(np.diff(Y)) + priors
    assert jax.jit(log_density)(5.0) == pytest.approx(expected, abs=0.01)


def test_compare_scores_the_same_values_under_proper_priors():
    y = 50 + RNG.normal(size=20)
    width, sigma = 3 * np.ptp(y), f"Noise(LogUniform({abs(np.diff(y)).mean() / 1000}, 10))"
    spelled = f"Intercept(Uniform({y.mean() - width / 2}, {y.mean() + width / 2})) + {sigma}"
    series = jts.TimeSeries.from_array(y)
    result = jts.compare(series, ["Intercept()", spelled, "Transformed(Intercept(), 'log')"])
    assert np.ptp(result.log_evidence) < 0.25
    assert result.to_frame().probability.sum() == pytest.approx(1)
    with pytest.raises(jts.InputError, match="counts"):
        jts.compare(series, ["Intercept()", "Poisson(Intercept())"])


@pytest.mark.slow
def test_an_average_draws_on_each_model_by_its_probability():
    series = jts.TimeSeries.from_array([[4.9, 5.2, 4.8, 5.0], [0.1, 0.0, 0.3, -0.2]])
    result = jts.compare(series, [f"Intercept({level}) + Noise(8)" for level in (0, 5)])
    chances = special.softmax(stats.norm.logpdf(series.values[..., None], [0, 5], 8).sum(1), axis=1)
    np.testing.assert_allclose(result.probabilities, chances)
    mean = jts.forecast(result.average(allow_negative=True), 8, draws=4096).mean
    np.testing.assert_allclose(mean.mean(axis=1), 5 * chances[:, 1], atol=0.2)


@pytest.mark.slow
def test_search_finds_each_series_own_structure():
    noise = np.random.default_rng(0).normal(size=(2, 80))
    values = [np.cumsum(noise[0]), noise[1] + 0.2 * np.arange(80) - 5]
    result = jts.search(jts.TimeSeries.from_array(values), budget=7)
    assert list(map(repr, result.best)) == ["RandomWalk()", "GlobalTrend()"]
    assert len(result.to_frame()) <= 14


@pytest.mark.slow
def test_a_constant_series_decomposes_into_its_constant():
    values = np.array([[3.0] * 12, np.arange(12) % 5 + 0.5])
    for rows in (values[:1], values):
        parts = jts.decompose(jts.fit(jts.TimeSeries.from_array(rows), "RandomWalk()"))
        first = parts.to_frame().head(24).groupby("component")["mean"].unique()
        assert first.map(list).to_dict() == {"constant": [3], "noise": [0]}
        assert jts.plot(parts).axes
