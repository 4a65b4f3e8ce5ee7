"""The three processes of Parimi, Kumar and Smith's paper on sequential nested sampling.

Their formulas take arrays of NumPy or of JAX, so that peers can run them too.
"""

from typing import Any, NamedTuple

import numpy as np

DELAY = 17
KEPLER_STEPS = 4


class Stream(NamedTuple):
    y: np.ndarray
    x: np.ndarray  # what is known before each y


def mackey_glass_mean(theta: Any, x: Any) -> Any:
    """The next value, from the last one and the one 17 steps before that."""
    a, b, c, e = theta[:4]
    return c * x[..., 0] + a * x[..., 1] / (b + abs(x[..., 1]) ** e)


def mackey_glass(length: int, noise: float, seed: int) -> Stream:
    """From a history of zeros and a first value of 0.1. The noise enters the process."""
    rng, values = np.random.default_rng(seed), [0.0] * DELAY + [0.1]
    for _ in range(length):
        x = np.array([values[-1], values[-1 - DELAY]])
        values.append(mackey_glass_mean((0.2, 0.8, 0.9, 10), x) + noise * rng.normal())
    series = np.array(values)
    return Stream(series[DELAY + 1 :], np.column_stack([series[DELAY:-1], series[:length]]))


def orbit(amplitude: Any, period: Any, eccentricity: Any, omega: Any, phase: Any, t: Any) -> Any:
    """A star's radial velocity from one planet. `phase` is the mean anomaly at t = 0."""
    anomaly = phase + 2 * np.pi * t / period
    xp, e = anomaly.__array_namespace__(), eccentricity
    sine, cosine = xp.sin(anomaly), xp.cos(anomaly)
    # Kepler's equation for the lead u − anomaly, by Halley's method. The lead is at most e, so
    # short series give its sine and cosine, at a fraction of the library's cost.
    lead, sin_u, cos_u = 0 * anomaly, sine, cosine
    for _ in range(KEPLER_STEPS):
        gap, slope = lead - e * sin_u, 1 - e * cos_u
        lead = lead - gap * slope / (slope**2 - gap * e * sin_u / 2)
        s = lead**2
        sin_lead = lead * (1 - s / 6 * (1 - s / 20 * (1 - s / 42 * (1 - s / 72))))
        cos_lead = 1 - s / 2 * (1 - s / 12 * (1 - s / 30 * (1 - s / 56 * (1 - s / 90))))
        sin_u, cos_u = sine * cos_lead + cosine * sin_lead, cosine * cos_lead - sine * sin_lead
    radius = 1 - e * cos_u
    cos_f, sin_f = (cos_u - e) / radius, xp.sqrt(1 - e**2) * sin_u / radius
    return amplitude * ((cos_f + e) * xp.cos(omega) - sin_f * xp.sin(omega))


def radial_velocity_mean(theta: Any, t: Any) -> Any:
    offset, amplitude, omega, turn, period, eccentricity = theta[:6]
    return offset + orbit(amplitude, period, eccentricity, omega, -2 * np.pi * turn, t)


def radial_velocity(length: int, noise: float, seed: int) -> Stream:
    """The paper's orbit, whose pericentre is passed at τ = 87.5, a quarter of its period."""
    t = np.arange(float(length))
    clean = radial_velocity_mean((0, 0.15, -np.pi / 2, 0.25, 350, 0.3), t)
    return Stream(clean + noise * np.random.default_rng(seed).normal(size=length), t)


def dwell_law(theta: Any, x: Any) -> tuple[Any, Any]:
    """The median and the shape of a Fisk distribution, from how many get on and off."""
    on, off = x[..., 0], x[..., 1]
    return theta[0] + theta[1] * on + theta[2] * off, theta[3] + theta[4] * on + theta[5] * off


def bus_dwell(length: int, shape: float, seed: int) -> Stream:
    """Simulated seconds at a stop, where boarding slows from 2 to 4 seconds a head."""
    rng = np.random.default_rng(seed)
    x = rng.poisson([2.0, 1.5], (length, 2)).astype(float)
    median, steepness = dwell_law((4, np.linspace(2, 4, length), 1, shape, 0.3, 0.2), x)
    return Stream(median * np.exp(rng.logistic(size=length) / steepness), x)


# Uniform priors. The last of the first two is the log of the noise's scale, whose floor keeps the
# likelihood of noiseless data finite.
LOG_NOISE = (np.log(1e-3), 0.0)
MACKEY_GLASS_BOX = np.array([(0, 1), (0.1, 2), (0, 1), (1, 20), LOG_NOISE]).T
RADIAL_VELOCITY_BOX = np.array(
    [(-0.5, 0.5), (0, 0.5), (-np.pi, np.pi), (0, 1), (100, 600), (0, 0.8), LOG_NOISE]
).T
RADIAL_VELOCITY_PERIODIC = (2, 3)
DWELL_BOX = np.array([(0.1, 20), (0, 10), (0, 10), (0.5, 15), (0, 3), (0, 3)]).T
