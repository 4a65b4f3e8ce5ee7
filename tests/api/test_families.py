"""Every family, for each series alone and shared, with every feature."""

import numpy as np
import pandas as pd
import pytest

import jts

pytestmark = pytest.mark.usefixtures("released")
STEPS, EFFECT = 60, 0.5
SIGNALS = {
    "own": "Intercept() + Regression('x')",
    "shared": "Intercept() + Regression('x', by=())",
}
FAMILIES = {"normal": "{} + Noise()", "student": "{} + StudentT(4)", "counts": "Poisson({})"}
QUICK = {("normal", "shared"), ("counts", "own"), ("counts", "shared")}


@pytest.mark.parametrize(
    ("family", "sharing"),
    [
        pytest.param(*cell, marks=() if cell in QUICK else pytest.mark.slow)
        for cell in ((family, sharing) for family in FAMILIES for sharing in SIGNALS)
    ],
)
def test_regressors_updates_saving_components_and_hierarchies(family, sharing, tmp_path):
    rng = np.random.default_rng(0)
    x = rng.uniform(-1, 1, STEPS + 2)
    signal = np.array([[3.0], [3.4]]) + EFFECT * x
    errors = 0.1 * (rng.standard_t(4, signal.shape) if family == "student" else rng.normal(size=62))
    truth = np.exp(signal) if family == "counts" else signal
    y = rng.poisson(truth) if family == "counts" else signal + errors
    table = pd.DataFrame({"shop": np.repeat(["a", "b"], 62), "t": [*range(62)] * 2, "y": y.ravel()})
    regressors = pd.DataFrame({"t": range(62), "x": x})
    old, new = table[table.t < STEPS - 1], table[table.t == STEPS - 1]

    model = FAMILIES[family].format(SIGNALS[sharing])
    series = jts.TimeSeries.from_frame(old, time="t", value="y", keys=["shop"])
    fit = jts.update(jts.fit(series, model, regressors=regressors, hierarchy="shop"), new)
    jts.save(fit, tmp_path / "fit.jts")
    draws = jts.forecast(fit, 2).draws
    np.testing.assert_allclose(jts.forecast(jts.load(tmp_path / "fit.jts"), 2).draws, draws)
    np.testing.assert_allclose(draws[:, 0], draws[:, 1:].sum(axis=1), rtol=1e-5)
    np.testing.assert_allclose(draws[:, 1:].mean(axis=0), truth[:, STEPS:], rtol=0.15)

    parts = jts.decompose(fit).to_frame().query("shop == 'a' and component == 'x'")
    assert np.corrcoef(parts["mean"], x[:STEPS])[0, 1] > 0.97
    found = fit.coefficients().query("shop == 'a'")["relative" if family == "counts" else "mean"]
    assert found.item() == pytest.approx(EFFECT, abs=0.2)
