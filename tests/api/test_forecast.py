from concurrent.futures import ThreadPoolExecutor

import jax
import numpy as np
import pytest

import jts
from jts import blocks as b
from jts import reporting

T = np.arange(96)
RNG = np.random.default_rng(0)
SERIES = {
    "noise": RNG.normal(size=96),
    "growth": np.exp(0.03 * T + 0.4 * np.sin(2 * np.pi * T / 12) + RNG.normal(0, 0.03, 96)),
    "walk": np.cumsum(RNG.normal(size=96)),
}


def series(*names):
    return jts.TimeSeries.from_array(
        [SERIES[n] for n in names], start="2010-01", step="month", names=names
    )


@pytest.fixture(scope="module")
def fit():
    return jts.fit(series(*SERIES))


def test_means_and_quantiles_are_those_of_the_draws(fit):
    result = jts.forecast(fit, 12, draws=500)
    frame = result.to_frame([0.025, 0.5])
    assert result.draws.shape == (500, 3, 12)
    assert list(frame) == ["series", "time", "mean", "q0.025", "q0.5"]
    np.testing.assert_allclose(frame["mean"], result.draws.mean(axis=0).ravel())
    np.testing.assert_allclose(frame["q0.025"], np.quantile(result.draws, 0.025, axis=0).ravel())


def test_the_key_alone_decides_the_draws(fit):
    first = jts.forecast(fit, 12, jax.random.key(1)).draws
    np.testing.assert_array_equal(
        first, jts.forecast(jts.fit(fit.series), 12, jax.random.key(1)).draws
    )
    assert not np.allclose(first, jts.forecast(fit, 12, jax.random.key(2)).draws)


def test_the_order_of_the_series_does_not_matter(fit):
    backwards = jts.fit(series(*reversed(SERIES)))
    np.testing.assert_array_equal(
        jts.forecast(backwards, 12).mean[::-1], jts.forecast(fit, 12).mean
    )


def test_paths_are_joint_in_time_and_move_together_as_the_series_did():
    shocks = np.random.default_rng(0).normal(size=(3, 200))
    shocks[1] = -0.8 * shocks[0] + 0.6 * shocks[1]
    series = jts.TimeSeries.from_array(shocks.cumsum(axis=1))
    draws = jts.forecast(jts.fit(series, jts.blocks.RandomWalk()), 200).draws
    assert np.corrcoef(draws[:, 0, -1], draws[:, 0, -2])[0, 1] > 0.8
    for step in (0, 199):
        found = np.corrcoef(draws[:, :, step].T)
        np.testing.assert_allclose(found, np.corrcoef(shocks[:, -128:]), atol=0.12)


def test_the_summary_says_what_was_found(fit):
    summary = fit.summary().set_index("series")
    assert summary.loc["growth", "transform"] == "log"
    assert "lasting trend" in summary.loc["growth", "components"]
    assert ["season of 12" in words for words in summary.components] == [False, True, False]
    assert "trend" not in summary.loc["noise", "components"]


@pytest.mark.slow
def test_a_season_of_thousands_of_steps_is_followed():
    t = np.arange(5100)
    truth = 5 * np.sin(2 * np.pi * t / 2500)
    y = (truth + np.random.default_rng(1).normal(0, 0.5, len(t)))[:5000]
    y[2940:2960] = np.nan
    long = jts.fit(jts.TimeSeries.from_array(y), season=2500)
    assert abs(jts.forecast(long, 100).mean[0] - truth[5000:]).mean() < 0.35


@pytest.mark.slow
def test_smooth_data_that_always_return_do_not_get_a_random_walks_intervals():
    """One step ahead, these look like a trend that runs on."""
    shocks = np.random.default_rng(2).normal(size=1540)
    y = np.convolve(shocks, np.hanning(41), "valid") + np.random.default_rng(3).normal(
        0, 0.02, 1500
    )
    low, high = jts.forecast(jts.fit(jts.TimeSeries.from_array(y)), 60).quantiles([0.1, 0.9])[
        :, 0, -1
    ]
    assert high - low < 3 * np.ptp(np.quantile(y, [0.1, 0.9]))


@pytest.mark.slow
def test_a_log_model_reports_series_that_it_cannot_take():
    fit = jts.fit(series("growth", "noise"), b.Transformed(b.RandomWalk(), "log"))
    assert fit.summary().status.tolist() == ["ok", "unsuited"]


def test_a_model_that_gives_the_data_no_probability_is_not_passed_off():
    with pytest.raises(jts.InputError, match="no probability"):
        jts.fit(series("noise"), b.Intercept() + b.Noise(0))


def test_fits_on_several_threads_agree(fit):
    with ThreadPoolExecutor(3) as pool:
        evidence = list(pool.map(lambda _: jts.fit(fit.series).log_evidence, range(3)))
    np.testing.assert_array_equal(evidence, [fit.log_evidence] * 3)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda fit: jts.forecast(fit, 0), "horizon must be"),
        (lambda fit: jts.forecast(fit, 2.5), "horizon must be"),
        (lambda fit: jts.forecast(fit, 10**9), "horizon must be"),
        (lambda fit: jts.forecast(fit, 100_000, draws=10), "year 9999"),
        (lambda fit: jts.forecast(fit, 12, draws=10**9), "draws must be"),
        (lambda fit: jts.forecast(fit, 12, key=3), "jax.random.key"),
        (lambda fit: jts.forecast(fit, 12).to_frame([10, 90]), "between 0 and 1"),
        (lambda fit: jts.fit(fit.series, season=1), "2 steps or more"),
        (lambda fit: jts.fit(fit.series, b.AR1(), season=12), "Seasonal blocks"),
    ],
)
def test_mistakes_are_named(fit, call, message):
    with pytest.raises(jts.InputError, match=message):
        call(fit)


def test_long_work_reports_progress(monkeypatch, notes):
    clock = iter(range(0, 1000, 6))
    monkeypatch.setattr(reporting.time, "monotonic", lambda: next(clock))
    assert list(reporting.track("abcd", "Spelling")) == list("abcd")
    assert "Spelling: 25%" in notes()
