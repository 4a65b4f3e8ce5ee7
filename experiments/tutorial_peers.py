"""Pyro's and numpyro-forecast's versions of the tutorial's models, run in their own environment.

Arguments: the peer, a .npy of log1p counts (origins × destinations × hours), the horizon, and a
.npy for the 100 draws. With one destination it is Model1, and otherwise Model2 with subsampling.
"""

import json
import sys
import time

import numpy as np

WEEK, DRAWS, SUBSAMPLE = 168, 100, 10


def with_pyro(values, horizon):
    import pyro
    import pyro.distributions as dist
    import torch
    from pyro.contrib.forecast import Forecaster, ForecastingModel
    from pyro.infer.reparam import LocScaleReparam, SymmetricStableReparam
    from pyro.ops.tensor_utils import periodic_repeat

    origins, destinations, steps = values.shape
    single = destinations == 1

    def plates(*_, size=None):
        shapes = ("origin", origins, -3), ("destination", destinations, -2)
        return [pyro.plate(name, n, subsample_size=size, dim=dim) for name, n, dim in shapes]

    class Model(ForecastingModel):
        def model(self, zeros, covariates):
            (origin, destination), week = plates(), pyro.plate("week", WEEK, dim=-1)
            stability = pyro.sample("stability", dist.Uniform(1, 2))
            scale = pyro.sample("scale", dist.LogNormal(-20, 5))
            with (
                origin if single else destination,
                self.time_plate,
                pyro.poutine.reparam(config={"drift": LocScaleReparam()}),
                pyro.poutine.reparam(config={"drift": SymmetricStableReparam()}),
            ):
                signal = pyro.sample("drift", dist.Stable(stability, 0, scale)).cumsum(-1)
            season = noise = 0
            for plate in [origin] if single else [origin, destination]:
                with plate, week:
                    season = season + pyro.sample(f"{plate.name} season", dist.Normal(0, 5))
            signal = signal + periodic_repeat(season, zeros.shape[-2], dim=-1)
            if single:
                noise = pyro.sample("noise", dist.LogNormal(-5, 5))
            else:
                for plate in (origin, destination):
                    with plate:
                        noise = noise + pyro.sample(f"{plate.name} noise", dist.LogNormal(-5, 5))
                with origin, destination:
                    signal = signal + pyro.sample("pair", dist.Normal(0, 1))
            with origin, destination:
                self.predict(dist.Normal(0, noise.unsqueeze(-1)), signal.unsqueeze(-1))

    def run():
        pyro.set_rng_seed(1)
        data = torch.tensor(values, dtype=torch.float32)[..., None]
        clock = torch.zeros(steps + horizon, 0)
        subsampled = {"num_steps": 1201, "create_plates": lambda *_: plates(size=SUBSAMPLE)}
        options = {"num_steps": 501} if single else subsampled
        fit = Forecaster(Model(), data, clock[:steps], learning_rate=0.1, log_every=0, **options)
        return fit(data, clock, num_samples=DRAWS)[..., 0].numpy()

    return run


def with_numpyro_forecast(values, horizon):
    """Its steps are Gaussian, since NumPyro has no stable distribution. Model2 alone."""
    import jax
    import jax.numpy as jnp
    import numpyro
    import numpyro.distributions as dist
    from numpyro.infer import SVI, Trace_ELBO, autoguide, init_to_value, reparam
    from numpyro_forecast import Horizon, draw_posterior, forecast, innovations, predict

    origins, destinations, steps = values.shape

    def model(covariates, data=None):
        def sample(name, prior, *shape):
            return numpyro.sample(name, prior.expand(shape).to_event(len(shape)))

        span, scale = Horizon.from_data(covariates, data), sample("scale", dist.LogNormal(-20, 5))
        with numpyro.plate("destination", destinations, dim=-1):
            drift = innovations(
                span, "drift", dist.Normal(0, scale), reparam=reparam.LocScaleReparam(0)
            )
        season = sample("origin season", dist.Normal(0, 5), origins, WEEK, 1)
        season += sample("destination season", dist.Normal(0, 5), WEEK, destinations)
        signal = season[:, jnp.arange(len(covariates)) % WEEK] + jnp.cumsum(drift, axis=-2)
        signal += sample("pair", dist.Normal(0, 1), origins, 1, destinations)
        noise = sample("origin noise", dist.LogNormal(-5, 5), origins, 1, 1)
        noise += sample("destination noise", dist.LogNormal(-5, 5), destinations)
        predict(span, dist.Normal(0, noise), signal)

    def run():
        data, clock = jnp.asarray(values).swapaxes(1, 2), jnp.zeros((steps + horizon, 0))
        noises = {
            "origin noise": jnp.full((origins, 1, 1), 0.5),
            "destination noise": jnp.full(destinations, 0.5),
        }
        zeros = {
            "origin season": (origins, WEEK, 1),
            "destination season": (WEEK, destinations),
            "pair": (origins, 1, destinations),
        }
        start = {"scale": 1e-6} | noises | {name: jnp.zeros(shape) for name, shape in zeros.items()}
        guide = autoguide.AutoNormal(model, init_loc_fn=init_to_value(values=start))
        keys = jax.random.split(jax.random.key(1), 3)
        svi = SVI(model, guide, numpyro.optim.Adam(0.03), Trace_ELBO())
        fit = svi.run(keys[0], 501, clock[:steps], data, progress_bar=False)
        posterior = draw_posterior(keys[1], guide, fit.params, num_samples=DRAWS)
        return np.asarray(forecast(keys[2], model, posterior, data, clock)).swapaxes(2, 3)

    return run


if __name__ == "__main__":
    peer, source, horizon, target = sys.argv[1:]
    job = {"pyro": with_pyro, "numpyro-forecast": with_numpyro_forecast}[peer]
    run, start = job(np.load(source), int(horizon)), time.perf_counter()
    draws = run()
    print(json.dumps(time.perf_counter() - start))
    np.save(target, draws)
