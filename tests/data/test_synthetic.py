import operator

import jax
import jax.numpy as jnp
import numpy as np
import pytest

from jts import synthetic as s

KEY = jax.random.key(0)


def test_a_curve_is_scale_times_distorted_f():
    recipe = s.curve(
        jnp.square,
        3,
        x0=1,
        spacing=0.5,
        scale=10,
        noise=lambda _, shape: jnp.full(shape, 2.0),
        distort=operator.mul,
    )
    series = s.generate(KEY, recipe, start="2024-01-31", step="month", name="load")
    assert series.to_frame().astype(str).values.tolist() == [
        ["2024-01-31", "20.0"],
        ["2024-02-29", "45.0"],
        ["2024-03-31", "80.0"],
    ]
    assert series.names == ("load",)


def test_the_key_decides_the_noise():
    recipe = s.curve(jnp.sin, 2000, scale=3)
    first = s.values(KEY, recipe)
    assert first.dtype == np.float64
    np.testing.assert_array_equal(first, s.values(KEY, recipe))
    drawn = jax.jit(jax.vmap(lambda key: s.values(key, recipe)))(jax.random.split(KEY, 2))
    noise = np.asarray(drawn) - 3 * np.sin(np.arange(2000))
    np.testing.assert_allclose(np.cov(noise), 9 * np.eye(2), atol=0.8)


def test_composition_applies_the_last_first():
    double, shift = s.curve(lambda x: 2 * x, 3), s.curve(lambda x: x + 1, 3)
    assert s.values(KEY, s.compose([double, shift], noise=None)).tolist() == [2, 4, 6]
    noisy = s.values(KEY, s.compose([double, shift], 20_000, own_noise=True, noise=None))
    assert np.var(noisy - 2 * np.arange(1, 20_001)) == pytest.approx(4 + 1, rel=0.05)


def test_segments_join_on_their_values_without_noise():
    flat, line = s.curve(lambda x: 0, 3, noise=None), s.curve(lambda x: 2 * x, 3, noise=None)
    assert s.values(KEY, s.concatenate([flat, line], join=False)).tolist() == [0, 0, 0, 6, 8, 10]
    noisy, scaled = s.curve(lambda x: 0, 3), s.curve(jnp.square, 2, scale=-1, noise=None)
    assert s.values(KEY, s.concatenate([noisy, line, scaled]))[3:].tolist() == [2, 4, 6, -5, -18]


def test_concatenations_nest():
    one, two, three = (s.curve(lambda x, v=v: v, 2, noise=None) for v in (1, 2, 3))
    nested = s.concatenate([one, s.concatenate([two, three], join=False)], join=False)
    assert s.values(KEY, nested).tolist() == [1, 1, 2, 2, 3, 3]
