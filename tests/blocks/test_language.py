import equinox as eqx
import numpy as np
import numpyro.distributions as dist
import pytest

import jts
from jts import blocks as b
from jts.blocks import priors


@pytest.mark.parametrize(
    "model",
    [
        b.automatic([7, 365.2425]),
        b.RandomWalk(loc=b.AR1(coefficient=-0.5) + b.Zero(), scale=1e-7) + b.Noise(b.Relative(2)),
        b.GlobalTrend(b.Normal(-3, b.Uniform(1, 2))) + b.Seasonal(12, harmonics=(1,)),
        b.Transformed(b.Maybe(b.DampedTrend(), 0.25), "log", knee=2.0),
    ],
)
def test_a_model_parses_back_to_itself(model):
    assert eqx.tree_equal(b.parse(repr(model)), model)


@pytest.mark.parametrize(("name", "arguments"), priors.NUMPYRO_ARGUMENTS.items())
def test_numpyro_priors_parse_back(name, arguments):
    prior = getattr(dist, name)(*np.arange(2.0, 2 + len(arguments)))
    back = b.parse(repr(b.Noise(prior))).scale
    assert type(back) is type(prior) and back.log_prob(
        2.5 if name != "Beta" else 0.5
    ) == pytest.approx(prior.log_prob(2.5 if name != "Beta" else 0.5))


@pytest.mark.slow
def test_text_fits_as_the_blocks_do():
    series = jts.TimeSeries.from_array(np.random.default_rng(0).normal(size=30).cumsum())
    written = jts.fit(series, " b.RandomWalk()\n + Noise() ")
    assert written.log_evidence == jts.fit(series, b.RandomWalk() + b.Noise()).log_evidence


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("RandomWlak()", "Did you mean RandomWalk"),
        ("RandomWalk", "needs its brackets"),
        ("RandomWalk(", "cannot be read"),
        ("", "cannot be read"),
        ("RandomWalk(size=1)", "size"),
        ("RandomWalk(scale='a')", "must be a number"),
        ("RandomWalk() + 5", "Only blocks can be added"),
        ("RandomWalk() * AR1()", "holds only"),
        ("Uniform(0, 1)", "is no block"),
        ("print('x')", "print is no block"),
        ("Noise().lower()", "by their names"),
        ("Noise(dist.kl_divergence())", "NumPyro's priors are"),
        ("RandomWalk(" * 20 + ")" * 20, "16 deep"),
        ("+".join(["Zero()"] * 500), "800 blocks"),
        ("(" * 9999, "cannot be read"),
    ],
    ids=lambda text: text[:24],
)
def test_bad_text_is_named(text, message):
    with pytest.raises(jts.InputError, match=message):
        b.parse(text)
