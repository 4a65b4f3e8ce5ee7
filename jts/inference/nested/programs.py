"""A NumPyro model as a function of the unit cube.

A prior with quantiles is taken through them. Any other continuous one is reached from a wide
reference distribution, and the ratio of the two densities joins the likelihood. Either way the
evidence and the posterior are the model's own.
"""

import functools
import math
from collections.abc import Callable, Collection
from typing import Any

import equinox as eqx
import jax
import jax.numpy as jnp
import numpyro.distributions as dist
from jax.scipy.special import ndtri
from jaxtyping import Array
from numpyro import handlers
from numpyro.contrib.control_flow.scan import scan_wrapper
from numpyro.distributions import constraints
from numpyro.distributions.transforms import biject_to
from numpyro.primitives import Messenger

from jts.errors import InputError
from jts.inference.nested.base import Problem
from jts.reporting import listing

# NumPyro's other quantile functions are missing, or need TensorFlow Probability.
WITH_QUANTILES = (
    dist.Cauchy,
    dist.Exponential,
    dist.Gumbel,
    dist.HalfCauchy,
    dist.HalfNormal,
    dist.Laplace,
    dist.Logistic,
    dist.Normal,
    dist.Uniform,
)
Take = Callable[[tuple[int, ...]], Array]


class Program(Problem):
    model: Callable[..., Any]
    args: tuple
    kwargs: dict[str, Any]
    periodic: tuple[bool, ...] = eqx.field(static=True)
    reweighted: bool = eqx.field(static=True)  # some prior is reached from a reference

    @staticmethod
    def of(model: Callable, args: tuple, kwargs: dict, periodic: Collection) -> "Program":
        filler = _Filler(model, None)
        jax.eval_shape(lambda: filler(*args, **kwargs) is None)
        if not filler.owners:
            raise InputError(
                "The NumPyro model samples no parameter. For a plain log likelihood, also give a"
                " prior transform and ndim."
            )
        if unknown := set(periodic) - set(filler.owners):
            raise InputError(f"periodic names {listing(unknown)}, which the model does not sample.")
        wraps = tuple(name in periodic or name in filler.circular for name in filler.owners)
        return Program(
            model=model, args=args, kwargs=kwargs, periodic=wraps, reweighted=filler.reweighted
        )

    def parameters(self, point: Array) -> dict[str, Array]:
        return {
            name: site["value"]
            for name, site in self._run(point)[0].items()
            if site["type"] == "deterministic" or site.get("is_observed") is False
        }

    def log_likelihood(self, point: Array) -> Array:
        sites, total = self._run(point)
        for site in sites.values():
            if site["type"] == "sample" and site["is_observed"]:
                terms = site["fn"].log_prob(jnp.asarray(site["value"]))
                total += jnp.sum(terms if site["scale"] is None else site["scale"] * terms)
        return jnp.asarray(total)

    def _run(self, point: Array) -> tuple[dict[str, Any], Any]:
        filler = _Filler(self.model, point)
        return handlers.trace(filler).get_trace(*self.args, **self.kwargs), filler.log_ratio


class _Filler(Messenger):
    """Gives each latent site its value from the next axes of a point. With none, it counts them."""

    def __init__(self, model: Callable, point: Array | None) -> None:
        super().__init__(model)
        self.point = point
        self.owners: list[str] = []
        self.circular: set[str] = set()
        self.scanned: dict[str, tuple[int, ...]] = {}  # the shapes of all their steps
        self.log_ratio: Any = 0.0
        self.reweighted = False

    def process_message(self, site: dict[str, Any]) -> None:
        if site["type"] == "control_flow" and site["fn"] is scan_wrapper:
            _, _, xs, length, _ = site["args"]
            length = len(jax.tree.leaves(xs)[0]) if length is None else length
            step = functools.partial(self._in_scan, length)
            site["kwargs"]["substitute_stack"].append(("substitute", step))
        elif site["type"] == "control_flow" or (
            site["type"] == "plate" and site["args"][1] not in (None, site["args"][0])
        ):
            raise InputError("A model with NumPyro's cond or subsampling cannot be nested-sampled.")
        if site["type"] != "sample":
            return
        name, prior = site["name"], site["fn"]
        if name in self.scanned:
            # A scan has ended, and gives all the steps of the site at once.
            if (shape := jnp.shape(site["value"])) != self.scanned[name]:
                raise InputError(
                    f"{name} is sampled in a scan within a scan. Flatten them into one."
                )
        elif site["value"] is None:
            shape = _shape(site)
        else:
            return
        value, log_ratio = _value(name, prior, shape, functools.partial(self._take, name, prior))
        site["value"] = site["value"] if name in self.scanned else value
        self.log_ratio += jnp.sum(log_ratio)
        self.reweighted |= not isinstance(log_ratio, float)
        if site["scale"] is not None:
            self.log_ratio += jnp.sum((site["scale"] - 1) * prior.log_prob(site["value"]))

    def _in_scan(self, length: int, site: dict[str, Any]) -> Array | None:
        if site["value"] is not None:
            return None
        (name, prior), step = (site["name"], site["fn"]), site["infer"]["_scan_current_index"]
        self.scanned[name] = (length, *_shape(site))
        return _value(
            name, prior, _shape(site), lambda own: self._take(name, prior, (length, *own))[step]
        )[0]

    def _take(self, name: str, prior: Any, shape: tuple[int, ...]) -> Array:
        if name not in self.owners:
            self.owners += [name] * math.prod(shape)
        if _is_circular(prior):
            self.circular.add(name)
        if self.point is None or not math.prod(shape):
            return jnp.full(shape, 0.5)
        return self.point[self.owners.index(name) :][: math.prod(shape)].reshape(shape)


def _shape(site: dict[str, Any]) -> tuple[int, ...]:
    return site["fn"].shape(site["kwargs"].get("sample_shape", ()))


def _value(name: str, prior: Any, shape: tuple[int, ...], take: Take) -> tuple[Array, Any]:
    """A value of `shape`, and the log of its prior density over that with which it was drawn."""
    if isinstance(prior, dist.Independent | dist.ExpandedDistribution):
        return _value(name, prior.base_dist, shape, take)
    # Masked entries are no part of the model, and any proper prior serves for them.
    if isinstance(prior, dist.MaskedDistribution) and prior._mask is not False:
        return _value(name, prior.base_dist, shape, take)
    if type(prior) in WITH_QUANTILES:
        return prior.icdf(take(shape)), 0.0
    if isinstance(prior, dist.MultivariateNormal):
        return prior.loc + (prior.scale_tril @ ndtri(take(shape))[..., None])[..., 0], 0.0
    if isinstance(prior, dist.TransformedDistribution):
        inner = shape
        for transform in reversed(prior.transforms):
            inner = transform.inverse_shape(inner)
        value, log_ratio = _value(name, prior.base_dist, inner, take)
        for transform in prior.transforms:
            value = transform(value)
        return value, log_ratio
    if prior.has_enumerate_support:
        options = prior.enumerate_support(expand=False).ravel()
        chances = jnp.exp(prior.log_prob(options.reshape(-1, *[1] * len(shape))))
        return options[jnp.sum(jnp.cumsum(chances, axis=0)[:-1] < take(shape)[None], axis=0)], 0.0
    if prior.support.is_discrete:
        raise InputError(f"{name} takes endlessly many whole values. Sum it out of the model.")
    if _is_circular(prior):
        value = jnp.pi * (2 * take(shape) - 1)
        return value, prior.log_prob(value) + math.log(2 * math.pi)
    bijection = biject_to(prior.support)
    scores = ndtri(take(bijection.inverse_shape(shape)))
    free = jnp.sinh(2 * scores)
    value = bijection(free)
    log_reference = dist.Normal().log_prob(scores) - jnp.log(2 * jnp.cosh(2 * scores))
    log_density = prior.log_prob(value) + bijection.log_abs_det_jacobian(free, value)
    # Far out in the reference's tails, values overflow. The prior is cut off there.
    log_ratio = jnp.sum(log_density) - jnp.sum(log_reference)
    usable = jnp.isfinite(log_ratio)
    return jnp.where(usable, value, bijection(0 * free)), jnp.where(usable, log_ratio, -jnp.inf)


def _is_circular(prior: Any) -> bool:
    support = prior.support
    return getattr(support, "base_constraint", support) is constraints.circular
