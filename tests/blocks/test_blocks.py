import dataclasses

import numpy as np
import pytest
from oracles import observations

import jts
from jts import blocks as b
from jts.blocks import binding, completion, component

STEPS = 12
T = np.arange(STEPS)
EARLIER = np.minimum.outer(T, T)
LAG = abs(np.subtract.outer(T, T))
# Adds up the inputs from step 1 on.
CUMULATE = np.tril(np.ones((STEPS, STEPS))) * (T > 0)


def moments(model):
    return observations(b.state_space(model), STEPS)


def waves(period, orders, decay, scale, drift):
    share = np.array(orders, float) ** (-2 * decay)
    correlation = (
        np.cos(2 * np.pi * LAG[..., None] * np.array(orders) / period) @ share / share.sum()
    )
    return correlation * (scale**2 + drift**2 * EARLIER / period)


AR = 4 / (1 - 0.6**2) * 0.6**LAG
SEASON = b.Seasonal(5.5, scale=2, drift=0.5, decay=1)


@pytest.mark.parametrize(
    ("model", "mean", "covariance"),
    [
        (b.Zero(), 0, 0),
        (b.Noise(3), 0, 9 * np.eye(STEPS)),
        (b.Intercept(b.Normal(5, 2)), 5, 4),
        (b.RandomWalk(loc=0.5, scale=2, initial=1), 1 + T / 2, 4 * EARLIER),
        (b.AR1(loc=2, coefficient=0.6, scale=2), 5, AR),
        (b.GlobalTrend(3, b.Normal(1, 2)), 3 + T, 4 * np.outer(T, T)),
        (b.DampedTrend(0.6, 2, initial=0), 0, CUMULATE @ AR @ CUMULATE.T),
        (b.MA1(3, 0.5, 2), 3, 5 * (LAG == 0) + 2 * (LAG == 1)),
        (b.DiscreteSeasonal(4, 3), 0, 9 * ((LAG % 4 == 0) - 1 / 4)),
        (b.DiscreteSeasonal(5, 3), 0, 9 * ((LAG % 5 == 0) - 1 / 5)),
        (b.Cycle(5.5, 2, 0.3), 2 * np.cos(0.3 + 2 * np.pi * T / 5.5), 0),
        (SEASON, 0, waves(5.5, [1, 2], 1, 2, 0.5)),
        (b.Seasonal(4, 2, 0.5, 0), 0, waves(4, [1, 2], 0, 2, 0.5)),
        (b.Seasonal(9, 1, 0, 0, harmonics=(2, 4)), 0, waves(9, [2, 4], 0, 1, 0)),
        (SEASON + b.AR1(coefficient=0.6, scale=2), 0, waves(5.5, [1, 2], 1, 2, 0.5) + AR),
        (
            b.RandomWalk(
                loc=b.AR1(coefficient=0.6, scale=2) + SEASON + b.Noise(1), scale=3, initial=0
            ),
            0,
            9 * EARLIER
            + CUMULATE @ (AR + waves(5.5, [1, 2], 1, 2, 0.5) + np.eye(STEPS)) @ CUMULATE.T,
        ),
    ],
    ids=lambda value: repr(value) if isinstance(value, b.Block) else "",
)
def test_blocks_have_the_moments_of_their_formulas(model, mean, covariance):
    found = moments(model)
    np.testing.assert_allclose(found[0], mean, atol=1e-10)
    np.testing.assert_allclose(found[1], covariance, atol=1e-9)


def test_noise_and_an_intercept_are_implied():
    assert repr(completion.complete(b.Seasonal(4))) == "Intercept() + Seasonal(4) + Noise()"
    assert repr(completion.complete(b.RandomWalk() + b.Noise(0))) == "RandomWalk() + Noise(scale=0)"
    assert repr(completion.complete(b.Zero() + b.AR1())) == "Zero() + AR1() + Noise()"
    assert repr(completion.complete(b.AR1(loc=2))) == "AR1(loc=2) + Noise()"


def test_every_free_parameter_has_its_own_name():
    model = b.RandomWalk(loc=b.AR1(scale=1)) + b.Seasonal(4, drift=0) + b.Seasonal(7, 1, 1)
    assert list(binding.survey(model).priors) == [
        "RandomWalk.loc.AR1.coefficient",
        "RandomWalk.scale",
        "Seasonal1.scale",
        "Seasonal1.decay",
        "Seasonal2.decay",
    ]


def test_the_automatic_model_prints_as_public_blocks():
    model = b.automatic([7, 365.25])
    assert eval(repr(model), vars(b).copy()) == model


def test_blocks_are_immutable():
    with pytest.raises(dataclasses.FrozenInstanceError):
        b.RandomWalk().scale = 2


@pytest.mark.slow
def test_a_users_block_is_fitted_like_ours():
    class Bouncing(b.Block):
        scale: object = b.parameter(b.Role.SCALE, b.Relative(b.LogUniform(0.1, 100)))

        def lower(self):
            return component.state(0.0, self.scale**2, coefficient=-1.0)

    y = 10 + 5 * (-1) ** np.arange(30) + np.random.default_rng(0).normal(0, 0.1, 30)
    fit = jts.fit(jts.TimeSeries.from_array(y), Bouncing())
    np.testing.assert_allclose(jts.forecast(fit, 2).mean, [[15, 5]], atol=0.1)


@pytest.mark.parametrize(
    ("build", "message"),
    [
        (lambda: b.Noise(-1), "not negative"),
        (lambda: b.Noise("big"), "a number, a prior or a block"),
        (lambda: b.AR1(coefficient=1), "use RandomWalk"),
        (lambda: b.AR1(coefficient=b.Relative(0.5)), "no units"),
        (lambda: b.Seasonal(1), "2 steps or more"),
        (lambda: b.Seasonal(12, harmonics=7), "from 1 to 6"),
        (lambda: b.LogUniform(0, 1), "0 < low"),
        (lambda: b.Transformed(b.Noise(), "cube"), "Choose transforms"),
        (lambda: b.Noise(b.RandomWalk()), "must be positive, so write exp"),
        (lambda: completion.complete(b.Transformed(b.AR1(), "log") + b.Noise()), "whole model"),
        (lambda: b.state_space(b.RandomWalk()), "RandomWalk.scale"),
    ],
)
def test_mistakes_are_named(build, message):
    with pytest.raises(jts.InputError, match=message):
        build()
