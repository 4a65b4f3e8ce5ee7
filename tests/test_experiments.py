"""The formulas that the experiments' results rest on."""

import importlib
from pathlib import Path

import numpy as np
import pytest
from scipy import optimize, special, stats


@pytest.fixture
def module(monkeypatch):
    monkeypatch.syspath_prepend(Path(__file__).parents[1] / "experiments")
    return importlib.import_module


@pytest.mark.parametrize("e", [0, 0.3, 0.8])
def test_orbits_follow_keplers_equation(module, e):
    t = np.linspace(0, 20, 41)
    anomalies = 0.4 + 2 * np.pi * t / 9
    u = np.array([optimize.brentq(lambda u, m=m: u - e * np.sin(u) - m, -1, 20) for m in anomalies])
    true_anomaly = 2 * np.arctan(np.sqrt((1 + e) / (1 - e)) * np.tan(u / 2))
    expected = 2 * (np.cos(true_anomaly + 1.1) + e * np.cos(1.1))
    np.testing.assert_allclose(
        module("paper_models").orbit(2, 9, e, 1.1, 0.4, t), expected, atol=1e-7
    )


@pytest.mark.parametrize("name", ["shells 2", "rosenbrock", "plateau"])
def test_stated_evidences_match_plain_monte_carlo(module, name):
    problem = module("nested_problems").named(name)
    points = np.random.default_rng(0).uniform(
        problem.low, problem.high, (100_000, len(problem.low))
    )
    values = [problem.log_likelihood(point) for point in points]
    assert special.logsumexp(values, b=1e-5) == pytest.approx(problem.log_evidence, abs=0.1)


@pytest.mark.parametrize("name", ["Student-t, 4 degrees", "Poisson, about 0.4", "Bernoulli", None])
def test_the_filters_approximations_are_near_a_particle_filter_or_a_dense_one(module, name):
    job, rng = module("approximations"), np.random.default_rng(0)
    found = job.of_family(name, rng, (6, 60), 4000) if name else job.of_slots(rng, (20, 200))
    evidence, mean, sd = found.values()
    assert abs(evidence) < (0.02 if name else 0.06) and mean < 0.25 and 0.85 < sd < 1.1


@pytest.mark.slow
@pytest.mark.parametrize("name", ["ARMA", "Switching", "SelfExciting"])
def test_the_true_parameters_have_uniform_ranks(module, name):
    job = module("calibration")
    ranks = job.ranks(job.MODELS[name], 100, 60)
    assert min(stats.kstest(own, "uniform").pvalue for _, own in ranks.items()) > 0.002
