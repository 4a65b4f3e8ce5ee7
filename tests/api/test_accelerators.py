"""The programs that an accelerator would run can be lowered for one, and are right on a CPU."""

import equinox as eqx
import jax
import numpy as np
import pandas as pd
import pytest

import jts
from jts.kernels import compiling, devices

pytestmark = [pytest.mark.slow, pytest.mark.usefixtures("released")]


def table():
    index = pd.MultiIndex.from_product(
        [["a", "b", "c"], pd.date_range("2024-01-01", periods=40)], names=["shop", "day"]
    )
    return pd.Series(np.random.default_rng(0).poisson(20, 120), index, name="sold").reset_index()


def forecast(model=None, **options):
    return lambda: jts.forecast(jts.fit(table(), model, **options), 3).mean[-3:]


def evidence():
    found = jts.nested.run(jax.random.key(0), lambda x: -x @ x / 2, lambda u: 20 * u - 10, 2)
    return 20 * np.exp(found.log_evidence) * 400 / (2 * np.pi)


def parts():
    found = jts.decompose(jts.fit(table(), "RandomWalk()")).to_frame()
    return found[found["component"] == "moving level"]["mean"].mean()


JOBS = {
    "automatic": forecast(),
    "hierarchy": forecast("RandomWalk()", hierarchy="shop"),
    "components": parts,
    "nuts": forecast("Poisson(RandomWalk())", method=jts.NUTS(chains=2, warmup=50, draws=50)),
    "conjugate": forecast("RandomWalk(by=()) + Intercept()"),
    "regimes": forecast("Switching(Intercept(), Intercept())"),
    "factor": forecast("Factor(AR1())"),
    "nested": evidence,
}


@pytest.mark.parametrize("name", JOBS)
def test_each_program_lowers_for_cuda_and_tpu(name, monkeypatch):
    seen = {}

    def lowered(program, *args, **kwargs):
        if program not in seen:
            traced = jax.jit(lambda: eqx.filter(program(*args, **kwargs), eqx.is_array)).trace()
            seen[program] = [traced.lower(lowering_platforms=(p,)) for p in ("cuda", "tpu")]
        return program(*args, **kwargs)

    monkeypatch.setattr(compiling, "on_cpu", lambda: False)
    monkeypatch.setattr(devices, "is_cpu", lambda: False)
    monkeypatch.setattr(compiling, "accelerated", lowered)
    np.testing.assert_allclose(JOBS[name](), 20, rtol=0.25)
    texts = [each.as_text() for both in seen.values() for each in both]
    assert texts and not any("lapack" in text or "xla_cpu" in text for text in texts)
