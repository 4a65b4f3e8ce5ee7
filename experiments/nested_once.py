"""Run one nested sampler on one problem for some seeds, and print a line of JSON for each.

It runs in jts's environment or the peers', so each is imported only where it is used. All work in
64 bits. The first seed includes compilation.
"""

import json
import sys
import time
from collections.abc import Callable, Iterator

import numpy as np
from nested_problems import Problem, named

LIVE = 500


def with_jts(problem: Problem) -> Callable[[int], dict]:
    import jax

    from jts import nested

    def transform(u):
        return problem.low + (problem.high - problem.low) * u

    def run(seed: int) -> dict:
        result = nested.run(
            jax.random.key(seed),
            problem.log_likelihood,
            transform,
            len(problem.low),
            periodic=problem.periodic,
        )
        return {
            "log Z": result.log_evidence,
            "error": result.log_evidence_error,
            "calls": result.calls,
            "unsharpened": result.nested_log_evidence,
            "status": result.status,
            "draws": (result.draws, result.weights),
        }

    return run


def with_blackjax(problem: Problem) -> Callable[[int], dict]:
    import blackjax
    import jax
    import jax.numpy as jnp

    jax.config.update("jax_enable_x64", True)
    low, high, d = problem.low, problem.high, len(problem.low)

    def log_prior(x):
        return jnp.where(((x >= low) & (x <= high)).all(), -np.log(high - low).sum(), -jnp.inf)

    # The inner steps are those that its documentation asks for.
    sampler = blackjax.nss(log_prior, problem.log_likelihood, max(5, 2 * d), num_delete=50)

    @jax.jit
    def loop(key):
        def step(carry):
            state, number, calls = carry
            state, info = sampler.step(jax.random.fold_in(key, number), state)
            slices = info.update_info
            return state, number + 1, calls + (slices.num_expansions + 2 + slices.num_shrink).sum()

        def is_open(carry):
            totals = carry[0].integrator
            return ~(totals.logZ_live - totals.logZ < -3) & (carry[1] < 5000)

        start = sampler.init(jax.random.uniform(key, (LIVE, d), minval=low, maxval=high))
        state, _, calls = jax.lax.while_loop(is_open, step, (start, 1, LIVE))
        return jnp.logaddexp(state.integrator.logZ, state.integrator.logZ_live), calls

    return lambda seed: dict(zip(["log Z", "calls"], loop(jax.random.key(seed)), strict=True))


def with_dynesty(problem: Problem) -> Callable[[int], dict]:
    import dynesty

    def run(seed: int) -> dict:
        sampler = dynesty.NestedSampler(
            lambda x: float(problem.log_likelihood(x)),
            lambda u: problem.low + (problem.high - problem.low) * u,
            len(problem.low),
            nlive=LIVE,
            periodic=list(problem.periodic) or None,
            rstate=np.random.default_rng(seed),
        )
        sampler.run_nested(print_progress=False)
        results = sampler.results
        return {
            "log Z": results.logz[-1],
            "error": results.logzerr[-1],
            "calls": sum(results.ncall),
        }

    return run


def with_jaxns(problem: Problem) -> Callable[[int], dict]:
    import jax

    jax.config.update("jax_enable_x64", True)
    from jaxns.core import NestedSampler
    from jaxns.model import Model
    from jaxns.priors import Prior
    from tensorflow_probability.substrates import jax as tfp

    def model():
        x = Prior(
            tfp.distributions.Uniform(problem.low * 1.0, problem.high * 1.0), name="x"
        ).realise()
        return problem.log_likelihood(x)

    sampler = NestedSampler(model=Model(prior_model=model))

    def run(seed: int) -> dict:
        results = sampler.run(key=jax.random.PRNGKey(seed)).to_result()
        return {
            "log Z": results.log_Z_mean,
            "error": results.log_Z_uncert,
            "calls": results.total_num_likelihood_evaluations,
        }

    return run


SAMPLERS = {
    "jts": with_jts,
    "blackjax": with_blackjax,
    "dynesty": with_dynesty,
    "jaxns": with_jaxns,
}


def measured(sampler: str, name: str, seeds: int, first_seed: int) -> Iterator[dict]:
    problem = named(name)
    run = SAMPLERS[sampler](problem)
    for seed in range(first_seed, first_seed + seeds):
        start = time.perf_counter()
        result = run(seed)
        draws, weights = result.pop("draws", (None, None))
        row = {label: float(value) for label, value in result.items()}
        row["seconds"] = time.perf_counter() - start
        if problem.modes and draws is not None:
            mode, masses = problem.modes
            row["mass error"] = abs(np.bincount(mode(draws), weights, len(masses)) - masses).max()
        yield row


if __name__ == "__main__":
    for row in measured(*sys.argv[1:3], *map(int, sys.argv[3:])):
        print(json.dumps(row), flush=True)
