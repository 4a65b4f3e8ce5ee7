"""Shared models against dense Gaussians and NUTS."""

import jax
import numpy as np
import pandas as pd
import pytest

import jts
from jts import blocks as b
from jts.inference.density import Data, Density
from jts.inference.shared import joint
from jts.inference.shared.groups import Groups
from jts.inference.space import Space
from jts.kernels.precision import eagerly

pytestmark = pytest.mark.usefixtures("released")
KEYS = pd.DataFrame([(o, d) for o in "abc" for d in "xy"], columns=["o", "d"])
O, D = (pd.factorize(KEYS[name])[0] for name in KEYS)  # noqa: E741


def panel(values, keys=KEYS):
    frame = keys.join(pd.DataFrame(values)).melt(list(keys), var_name="time", value_name="y")
    return jts.TimeSeries.from_frame(frame.astype({"time": int}), keys=list(keys))


def simulated(steps, seed=0):
    rng = np.random.default_rng(seed)
    season, walk = 2 * rng.normal(size=(3, 4)), np.cumsum(0.4 * rng.normal(size=(2, steps)), axis=1)
    signal = season[O][:, np.arange(steps) % 4] + walk[D] + 2 * rng.normal(size=(6, 1))
    return signal + 0.6 * rng.normal(size=signal.shape)


def test_forecasts_with_known_scales_match_a_dense_gaussian():
    y, t = simulated(20), np.arange(23)
    y[0, :17] = y[3, 5] = np.nan
    model = (
        "DiscreteSeasonal(4, 2, by='o') + RandomWalk(0, 0.4, 0, by='d')"
        " + Intercept(Normal(0, 2)) + Noise(0.6)"
    )
    season = 4 * (((t[:, None] - t) % 4 == 0) - 1 / 4)
    covariance = np.kron(O[:, None] == O, season) + np.kron(np.eye(6), 4 + 0.36 * np.eye(23))
    covariance += np.kron(D[:, None] == D, 0.16 * np.minimum.outer(t, t))
    seen, last = np.pad(~np.isnan(y), [(0, 0), (0, 3)]).ravel(), np.tile(t == 22, 6)
    gain = np.linalg.solve(covariance[seen][:, seen], covariance[seen][:, last]).T
    spread = covariance[last][:, last] - gain @ covariance[seen][:, last]

    fit = jts.fit(panel(y), model, method=jts.Conjugate(2000, 1e-3), allow_negative=True)
    forecast = jts.forecast(fit, 3, draws=20_000)
    np.testing.assert_allclose(forecast.mean[:, 2], gain @ y[~np.isnan(y)], atol=0.04)
    np.testing.assert_allclose(np.cov(forecast.draws[..., 2].T), spread, atol=0.09)
    np.testing.assert_allclose(
        forecast.sum(d="x").draws[:, 0], forecast.draws[:, D == 0].sum(axis=1)
    )


@pytest.mark.slow
def test_the_fast_path_agrees_with_nuts():
    series = panel(simulated(16))
    model = "DiscreteSeasonal(4, by='o') + RandomWalk(scale=Shared(), by='d') + Intercept()"
    fast = jts.fit(series, model)
    slow = jts.fit(series, model, method=jts.NUTS(chains=2, warmup=200, draws=300, depth=6))
    assert fast.diagnostics().method[0] == "conjugate" and set(fast.status) == {"ok"}
    ours, theirs = (fit.parameters() for fit in (fast, slow))
    assert (abs(ours["q0.5"] - theirs["q0.5"]) < 0.6 * theirs["sd"]).all()
    np.testing.assert_allclose(
        *(jts.forecast(fit, 2).quantiles() for fit in (fast, slow)), atol=0.35
    )


def test_pooled_scores_keep_their_prior_and_subsampling_is_unbiased():
    with eagerly():
        density = Density.of(
            Space.of(b.parse("Intercept(0) + Noise(Pooled(LogUniform(0.5, 2), by='o'))"))
        )
        places, _, size = joint.Places.of(density, Groups(KEYS), 5)
        u = np.random.default_rng(0).normal(size=(20_000, size))
        z = jax.vmap(lambda u: jax.vmap(lambda own: own.scores(u, 5))(places))(u)[..., 0]
        expected = 0.5 * (O[:, None] == O) + 0.5 * np.eye(6)
        np.testing.assert_allclose(np.cov(np.asarray(z).T), expected, atol=0.04)

        inputs = density, Data(jax.numpy.asarray(simulated(5)), np.arange(5.0), *np.ones(6))
        places, keys = jax.device_put(places), jax.random.split(jax.random.key(0), 4000)
        some = jax.jit(
            jax.vmap(
                lambda key: joint.log_likelihood(jax.numpy.asarray(u[0]), key, *inputs, places, 2)
            )
        )
        whole = joint.log_likelihood(jax.numpy.asarray(u[0]), None, *inputs, places)
        assert float(some(keys).mean()) == pytest.approx(float(whole), rel=0.02)


def test_the_amount_of_pooling_is_learned():
    rng, keys = np.random.default_rng(0), pd.DataFrame({"shop": [f"s{i:02}" for i in range(40)]})
    for spread in (0.05, 1.5):
        seasons = 3 * np.array([1, -1, 1, -1]) + spread * rng.normal(size=(40, 4))
        y = seasons[:, np.arange(24) % 4] + 0.5 * rng.normal(size=(40, 24))
        fit = jts.fit(panel(y, keys), "Pooled(DiscreteSeasonal(4)) + Intercept() + Noise(Shared())")
        found = fit.parameters().groupby("parameter")["q0.5"].first()
        assert found["DiscreteSeasonal2.scale"] == pytest.approx(spread, abs=0.05 + 0.15 * spread)
        assert found["Noise.scale"] == pytest.approx(0.5, rel=0.08)


def test_heavy_steps_take_a_jump_at_once():
    y = 5.0 * (np.arange(60) >= 30) + np.random.default_rng(0).normal(size=(6, 60)) * 0.5
    fit = jts.fit(panel(y), "RandomWalk(loc=Stable(), scale=0, by=())")
    frame = jts.decompose(fit).to_frame()
    level = frame[frame.component == frame.component[0]]["mean"].to_numpy()[:60]
    assert level[30] - level[29] > 4.3 and level[35:].std() < 0.1


def test_counts_find_their_rates_and_add_up_a_hierarchy():
    rates = np.outer(np.arange(1, 7), np.resize([1, 4, 2, 0.5], 200))
    y = np.random.default_rng(0).negative_binomial(5, 5 / (5 + rates))
    model = "NegativeBinomial(DiscreteSeasonal(4, by=()) + Intercept(), Shared())"
    fit = jts.fit(panel(y), model, hierarchy="o/d")
    draws = jts.forecast(fit, 4).draws
    assert fit.parameters().query("parameter.str.endswith('dispersion')")["q0.5"].iloc[
        0
    ] == pytest.approx(0.2, abs=0.04)
    np.testing.assert_allclose(draws[:, -6:].mean(axis=0), rates[:, :4], rtol=0.2)
    assert (draws % 1 == 0).all() and (draws[:, 0] == draws[:, -6:].sum(axis=1)).all()


def test_unsettled_sweeps_say_so():
    fit = jts.fit(panel(simulated(16)), "DiscreteSeasonal(4, by='o')", method=jts.Conjugate(1))
    assert set(fit.status) == {"unconverged"}


@pytest.mark.parametrize(
    ("model", "method", "message"),
    [
        ("AR1(by='city')", None, "shares by city"),
        ("AR1(scale=Shared(by='d'), by='o')", None, "cut across"),
        ("AR1(by='o')", "bank", "ties them together"),
        ("AR1(by='o') + StudentT()", "conjugate", "Gaussian Noise"),
        ("AR1()", "conjugate", "shares nothing"),
        ("AR1(by=3)", None, "names of key columns"),
    ],
)
def test_bad_sharing_is_named(model, method, message):
    with pytest.raises(jts.InputError, match=message):
        jts.fit(panel(simulated(8)), model, method=method)


def test_sharing_prints_as_it_is_written():
    text = (
        "Pooled(Seasonal(12), by='a') + RandomWalk(scale=Pooled(Uniform(0, 1)), by=('a', 'b'))"
        " + AR1(by=()) + Noise(scale=Shared(by='a') + Shared())"
    )
    assert repr(b.parse(text)) == text


def test_crps_matches_the_double_sum():
    rng = np.random.default_rng(0)
    draws, y = rng.normal(size=(30, 4, 2)), rng.normal(size=(4, 2))
    expected = abs(draws - y).mean(axis=0) - abs(draws[:, None] - draws).mean(axis=(0, 1)) / 2
    np.testing.assert_allclose(jts.crps(draws, y), expected)
    np.testing.assert_allclose(jax.jit(jts.crps)(draws, y), expected, atol=1e-5)


def test_a_series_that_stops_or_has_gaps_keeps_its_level():
    rng = np.random.default_rng(0)
    y = (
        100 * np.arange(1, 4)[:, None]
        + np.cumsum(rng.normal(size=40))
        + 0.3 * rng.normal(size=(3, 40))
    )
    seen = np.where(np.arange(40) >= [[40], [40], [30]], np.nan, y)
    fit = jts.fit(panel(seen, KEYS[:3]), "RandomWalk(by=()) + RandomWalk()")
    np.testing.assert_allclose(fit.fitted().values[:, 1:], y[:, :-1], atol=1.5)
    with pytest.raises(jts.InputError, match="common scale"):
        jts.fit(panel(y * [[1], [1], [1e5]], KEYS[:3]), "Noise(Pooled())")


def test_shared_shocks_of_counts_take_neither_the_level_nor_the_season():
    rng, steps = np.random.default_rng(0), np.arange(252)
    rates = np.exp(rng.normal(1, 1, (40, 1)) + 2 * np.sin(steps * np.pi / 6))
    counts = rng.poisson(rates * np.exp(0.1 * rng.normal(size=252)))
    model = "Poisson(DiscreteSeasonal(12, by=()) + Intercept() + AR1(by=()))"
    fit = jts.fit(jts.TimeSeries.from_array(counts[:, :240]), model)
    totals = jts.forecast(fit, 12).mean.sum(axis=0)
    np.testing.assert_allclose(totals, rates[:, 240:].sum(axis=0), rtol=0.2)


def test_confounded_terms_have_their_joint_posterior_and_predictions_look_back_only():
    t, rng = np.arange(14), np.random.default_rng(1)
    x = rng.normal(size=(6, 14))
    y = simulated(14) + 2 * x
    y[0, :5] = y[3, 7] = np.nan
    early, alike = np.minimum.outer(t, t), np.ones((14, 14))
    ar = 0.25 / (1 - 0.36) * 0.6 ** abs(t[:, None] - t)
    slope = np.outer(x.ravel(), x.ravel())
    parts = {
        "moving level of all": np.kron(np.ones((6, 6)), 100 + 0.16 * early),
        "moving level": np.kron(np.eye(6), 64 + 0.04 * early),
        "autocorrelation by o": np.kron(O[:, None] == O, ar),
        "x": slope * np.kron(4 * (D[:, None] == D) + 0.25 * np.eye(6), alike),
    }
    model = (
        "RandomWalk(0, 0.4, Normal(0, 10), by=()) + RandomWalk(0, 0.2, Normal(0, 8))"
        " + AR1(0, 0.6, 0.5, by='o') + Regression('x', prior=Normal(0, 2), by='d')"
        " + Regression('x', prior=Normal(0, 0.5)) + Noise(0.6)"
    )
    fit = jts.fit(panel(y), model, regressors={"x": panel(x)})
    assert fit.diagnostics().method[0] == "conjugate"
    whole, seen = sum(parts.values()) + 0.36 * np.eye(84), ~np.isnan(y).ravel()

    def given(cross, own, used):
        gain = np.linalg.solve(whole[used][:, used], cross[:, used].T).T
        return gain @ y.ravel()[used], np.sqrt(own - np.sum(gain * cross[:, used], axis=1))

    frame = jts.decompose(fit, draws=4096).to_frame([0.1587, 0.8413])
    found = frame[frame.component == "autocorrelation by o"]
    mean, sd = given(ar := parts["autocorrelation by o"], np.diag(ar), seen)
    np.testing.assert_allclose(found["mean"], mean, atol=0.04)
    for name in ("moving level", "autocorrelation by o"):
        found, sd = (
            frame[frame.component == name],
            given(parts[name], np.diag(parts[name]), seen)[1],
        )
        np.testing.assert_allclose((found["q0.8413"] - found["q0.1587"]) / 2, sd, rtol=0.07)

    own = 4 * (D[:, None] == D) + 0.25 * np.eye(6)
    mean, sd = given(np.repeat(own, 14, axis=1) * x.ravel(), 4.25, seen)
    np.testing.assert_allclose(fit.coefficients()[["mean", "sd"]].T, [mean, sd], atol=0.02)

    steps = np.tile(t, 6)
    ahead = [
        given(whole[steps == s], np.diag(whole)[steps == s], seen & (steps < s)) for s in t[1:]
    ]
    mean, sd = np.transpose(ahead, (1, 2, 0))
    mean[0, 4] = y[0, 5]
    np.testing.assert_allclose(fit.fitted().values[:, 1:], mean, atol=1e-6)
    mean[0, 4] = np.nan
    scores = fit.anomalies(flagged_only=False).query("time > 0")["score"]
    np.testing.assert_allclose(scores, ((y[:, 1:] - mean) / sd)[~np.isnan(y[:, 1:])], atol=1e-6)
