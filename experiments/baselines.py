"""ARIMA and a small LSTM, trained on the first `train` values to forecast one step ahead."""

import itertools
import warnings
from collections.abc import Callable

import jax
import jax.numpy as jnp
import numpy as np
import optax
from statsmodels.tsa.arima.model import ARIMA

EPOCHS = 1000


def retrained(forecast: Callable[[int], np.ndarray], train: int) -> np.ndarray:
    """The forecasts of a model that is trained anew whenever the history has doubled."""
    found = forecast(train)
    while (train := 2 * train) < len(found):
        found[train:] = forecast(train)[train:]
    return found


def arima(y: np.ndarray, train: int) -> np.ndarray:
    """Predictions and 80% intervals, of the order up to (3, 1, 2) that has the least AIC."""
    # Many orders do not converge, and lose by their AIC.
    with warnings.catch_warnings(action="ignore"):
        fits = [
            ARIMA(y[:train], order=order).fit()
            for order in itertools.product(range(4), range(2), range(3))
        ]
        predicted = min(fits, key=lambda fit: fit.aic).apply(y).get_prediction()
        return np.column_stack([predicted.predicted_mean, predicted.conf_int(alpha=0.2)])


def lstm(
    key: jax.Array, y: np.ndarray, x: np.ndarray | None, train: int, window: int, hidden: int
) -> np.ndarray:
    """From the last `window` values and covariates. Every fifth value is held out to stop training.

    With no covariates it learns the change from the last value, which is far easier.
    """
    last = np.append(y[0], y[:-1])
    base, y = (last, y - last) if x is None else (0, y)
    inputs = np.column_stack([last, np.diff(last, prepend=last[0]), *(() if x is None else x.T)])
    inputs = (inputs - inputs[:train].mean(axis=0)) / inputs[:train].std(axis=0)
    places = np.maximum(np.arange(len(y))[None] - np.arange(window)[::-1, None], 0)
    windows, centre, scale = jnp.asarray(inputs[places]), y[:train].mean(), y[:train].std()
    targets, held = (y[:train] - centre) / scale, np.arange(train) % 5 == 4
    first, second = jax.random.split(key)
    weights = {
        "gates": jax.random.normal(first, (inputs.shape[1] + hidden, 4 * hidden)) / hidden**0.5,
        "biases": jnp.zeros(4 * hidden).at[:hidden].set(1),
        "output": jax.random.normal(second, (hidden + 1,)) / hidden**0.5,
    }

    def predict(weights: dict, windows: jax.Array) -> jax.Array:
        def cell(state: tuple, step: jax.Array) -> tuple[tuple, None]:
            memory, output = state
            sums = jnp.hstack([step, output]) @ weights["gates"] + weights["biases"][None]
            keep, admit, show, content = jnp.split(sums, 4, axis=1)
            memory = jax.nn.sigmoid(keep) * memory + jax.nn.sigmoid(admit) * jnp.tanh(content)
            return (memory, jax.nn.sigmoid(show) * jnp.tanh(memory)), None

        zeros = jnp.zeros((windows.shape[1], hidden))
        output = jax.lax.scan(cell, (zeros, zeros), windows)[0][1]
        return output @ weights["output"][1:] + weights["output"][0]

    def losses(weights: dict) -> tuple[jax.Array, jax.Array]:
        squares = (predict(weights, windows[:, :train]) - targets) ** 2
        return squares[~held].mean(), squares[held].mean()

    optimiser = optax.adam(0.01)

    def epoch(state: tuple, _: None) -> tuple[tuple, tuple]:
        gradient, held_out = jax.grad(losses, has_aux=True)(state[0])
        changes, moments = optimiser.update(gradient, state[1])
        return (optax.apply_updates(state[0], changes), moments), (state[0], held_out)

    tried, held_out = jax.lax.scan(epoch, (weights, optimiser.init(weights)), length=EPOCHS)[1]
    best = jax.tree.map(lambda leaf: leaf[jnp.argmin(held_out)], tried)
    return base + centre + scale * np.asarray(predict(best, windows))
