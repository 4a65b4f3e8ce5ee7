"""Problems for nested samplers, written once for NumPy and for JAX. Every prior is a box."""

import functools
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
import paper_models as paper
from scipy import integrate, special, stats


class Problem(NamedTuple):
    low: np.ndarray
    high: np.ndarray
    log_likelihood: Callable[[Any], Any]  # of one point, as an array of either library
    log_evidence: float | None
    periodic: tuple[int, ...] = ()
    # Each point's mode, and the modes' masses.
    modes: tuple[Callable[[np.ndarray], np.ndarray], np.ndarray] | None = None


def box(half_width: float, d: int) -> tuple[np.ndarray, np.ndarray]:
    return np.full(d, -half_width), np.full(d, half_width)


def gaussian(d: int) -> Problem:
    """Neighbours are correlated by 0.9, and scales run from 0.1 to 1."""
    scales, index = np.geomspace(0.1, 1, d), np.arange(d)
    root = np.linalg.cholesky(0.9 ** abs(index[:, None] - index) * np.outer(scales, scales))
    whitening, centre = np.linalg.inv(root), np.linspace(-2, 2, d)
    constant = -np.log(np.diag(root)).sum() - d / 2 * np.log(2 * np.pi)
    return Problem(
        *box(10, d),
        lambda x: constant - (((x - centre) @ whitening.T) ** 2).sum() / 2,
        -d * np.log(20),
    )


def eggbox() -> Problem:
    def log_likelihood(x: Any) -> Any:
        xp = x.__array_namespace__()
        return (2 + xp.cos(x[0] / 2) * xp.cos(x[1] / 2)) ** 5

    def mode(x: np.ndarray) -> np.ndarray:
        return np.round(x / (2 * np.pi)).astype(int) @ [6, 1]

    grid = (np.indices((2000, 2000)).reshape(2, -1) + 0.5) * 10 * np.pi / 2000
    values = log_likelihood(grid)
    masses = np.bincount(mode(grid.T), special.softmax(values))
    log_evidence = special.logsumexp(values) - np.log(values.size)
    return Problem(
        np.zeros(2), np.full(2, 10 * np.pi), log_likelihood, log_evidence, (), (mode, masses)
    )


def shells(d: int) -> Problem:
    """Two thin spheres, of which the second has twice the mass."""
    centre = 3.5 * np.eye(d)[0]

    def log_likelihood(x: Any) -> Any:
        xp = x.__array_namespace__()
        left, right = (
            -(((xp.sqrt(((x - c) ** 2).sum()) - 2) / 0.1) ** 2) / 2 for c in (-centre, centre)
        )
        return xp.logaddexp(left, right + np.log(2))

    area = 2 * np.pi ** (d / 2) / special.gamma(d / 2)
    one = integrate.quad(lambda r: area * r ** (d - 1) * np.exp(-(((r - 2) / 0.1) ** 2) / 2), 1, 3)[
        0
    ]
    modes = (lambda x: 1 * (x[:, 0] > 0)), np.array([1, 2]) / 3
    return Problem(*box(6, d), log_likelihood, np.log(3 * one / 12**d), (), modes)


def rosenbrock() -> Problem:
    def across(x: float) -> float:
        inside = np.diff(stats.norm(x**2, 200**-0.5).cdf([-5, 5]))[0]
        return np.exp(-((1 - x) ** 2)) * np.sqrt(np.pi) / 10 * inside

    total = integrate.quad(across, -5, 5, points=[-(5**0.5), 5**0.5])[0]
    return Problem(
        *box(5, 2),
        lambda x: -((1 - x[0]) ** 2) - 100 * (x[1] - x[0] ** 2) ** 2,
        np.log(total / 100),
    )


def funnel(d: int) -> Problem:
    """Neal's (2003): the log variance of the other axes has a standard deviation of 3."""

    def log_likelihood(x: Any) -> Any:
        squares = x[0] ** 2 / 9 + (x[1:] ** 2).sum() * x.__array_namespace__().exp(-x[0])
        return -(squares + (d - 1) * x[0] + d * np.log(2 * np.pi)) / 2 - np.log(3)

    def inside(v: float) -> float:
        return stats.norm.pdf(v, scale=3) * special.erf(30 * np.exp(-v / 2) / 2**0.5) ** (d - 1)

    return Problem(*box(30, d), log_likelihood, np.log(integrate.quad(inside, -30, 30)[0] / 60**d))


def plateau() -> Problem:
    """A peak with a flat top, on a flat floor that holds nine tenths of the prior."""

    def log_likelihood(x: Any) -> Any:
        return x.__array_namespace__().clip(-(x**2).sum() / 2, -5, -0.5)

    volume = lambda r: 4 / 3 * np.pi * r**3  # noqa: E731
    slope = integrate.quad(lambda r: 4 * np.pi * r**2 * np.exp(-(r**2) / 2), 1, 10**0.5)[0]
    total = volume(1) * np.exp(-0.5) + slope + (1000 - volume(10**0.5)) * np.exp(-5)
    return Problem(*box(5, 3), log_likelihood, np.log(total / 1000))


def forbidden() -> Problem:
    """A normal that is impossible outside one of the 32 orthants."""

    def log_likelihood(x: Any) -> Any:
        return x.__array_namespace__().where((x > 0).all(), -(x**2).sum() / 2, -np.inf)

    return Problem(*box(6, 5), log_likelihood, 5 * np.log(np.sqrt(2 * np.pi) / 24))


def regression(
    mean: Callable, stream: paper.Stream, bounds: np.ndarray, periodic: tuple
) -> Problem:
    """One of the paper's models. Its evidence is not known."""

    def log_likelihood(theta: Any) -> Any:
        squares = ((stream.y - mean(theta, stream.x)) ** 2).sum()
        scale = theta.__array_namespace__().exp(theta[-1])
        return -squares / (2 * scale**2) - len(stream.y) * (theta[-1] + np.log(2 * np.pi) / 2)

    return Problem(*bounds, log_likelihood, None, periodic)


def mackey_glass(stream: paper.Stream | None = None) -> Problem:
    stream = stream or paper.mackey_glass(100, 0.02, 0)
    return regression(paper.mackey_glass_mean, stream, paper.MACKEY_GLASS_BOX, ())


def radial_velocity(stream: paper.Stream | None = None) -> Problem:
    stream = stream or paper.Stream(*(part[::10] for part in paper.radial_velocity(1000, 0.02, 0)))
    bounds, periodic = paper.RADIAL_VELOCITY_BOX, paper.RADIAL_VELOCITY_PERIODIC
    return regression(paper.radial_velocity_mean, stream, bounds, periodic)


PROBLEMS: dict[str, Callable[[], Problem]] = {
    **{f"gaussian {d}": functools.partial(gaussian, d) for d in (5, 10, 30)},
    "eggbox": eggbox,
    **{f"shells {d}": functools.partial(shells, d) for d in (2, 10)},
    "rosenbrock": rosenbrock,
    "funnel 10": functools.partial(funnel, 10),
    "plateau": plateau,
    "forbidden": forbidden,
    "mackey-glass": mackey_glass,
    "radial velocity": radial_velocity,
}


def named(name: str) -> Problem:
    """One of `PROBLEMS`, or as in mackey_glass:200:0.02, a stream's first steps at some noise."""
    if name in PROBLEMS:
        return PROBLEMS[name]()
    process, steps, noise = name.split(":")
    stream = getattr(paper, process)(int(steps), float(noise), 0)
    return {"mackey_glass": mackey_glass, "radial_velocity": radial_velocity}[process](stream)
