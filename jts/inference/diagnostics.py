"""Whether draws can be believed."""

from typing import Any

import jax
import numpy as np
from jaxtyping import Float
lazy from numpyro import diagnostics

from jts.inference.density import Density
from jts.inference.methods import name_of
from jts.inference.posterior import Posterior
from jts.inference.sampling import Draws
from jts.inference.space import TRANSFORM, Space

WORST_R_HAT, FEWEST_EFFECTIVE, DIVERGENT_SHARE = 1.05, 50, 0.02
FEW_CANDIDATES = 5
# The diagnostics, with what they hold where a method says nothing.
BLANK = {
    "method": "",
    "log_evidence": np.nan,
    "log_evidence_error": np.nan,
    "effective_size": np.nan,
    "r_hat": np.nan,
    "divergences": np.nan,
    "failed": False,
    "sound": True,
}


def of(space: Space, posterior: Posterior) -> dict[str, Any]:
    """Each is one value for all series, or has one for each."""
    known = BLANK | {"method": name_of(posterior.method), "log_evidence": posterior.log_evidence}
    if found := posterior.found:
        sizes, free = found.effective_size, bool(set(space.priors) - {TRANSFORM})
        # A bank that tempers its weights does not claim to give the posterior.
        tempered = np.isfinite(posterior.method.trust) or space.bank_only  # type: ignore[union-attr]
        return known | {
            "log_evidence_error": np.where(sizes > 0, sizes, np.nan) ** -0.5 * free,
            "effective_size": sizes,
            "failed": ~(sizes > 0),
            "sound": (sizes >= FEW_CANDIDATES) | tempered | (not free),
        }
    if state := posterior.factors:
        return known | {
            "failed": not all(np.isfinite(t.mean).all() for t in state.terms),
            "sound": state.converged,
        }
    assert posterior.draws
    draws, named = posterior.draws, Density.of(space).dimensions(0)
    if places := posterior.places:
        draws, named = (
            jax.tree.map(lambda leaf: np.asarray(leaf)[None], draws),
            places.own[:, : len(space.names)].max(initial=0) + 1,
        )
    return (
        known
        | _of_draws(draws, named)
        | {"log_evidence_error": draws.log_evidence_error, "failed": ~draws.possible}
    )


def _of_draws(found: Draws, named: int) -> dict[str, Any]:
    """R-hat is a series' worst score's, and the size its worst of the first `named`."""
    if found.scores.shape[1] == 1:
        # Weights that are all equal are as good as they can be.
        few = (found.effective_size < FEWEST_EFFECTIVE) & (found.log_evidence_error > 0)
        return {"effective_size": found.effective_size, "sound": found.sound & ~few}
    r_hat = np.array([r_hats(scores).max() for scores in found.scores])
    watched = found.scores[..., : max(named, 1)]
    size = np.array([effective_sizes(scores).min() for scores in watched])
    calm = found.divergent.mean(axis=(1, 2)) <= DIVERGENT_SHARE
    return {
        "effective_size": size,
        "r_hat": r_hat,
        "divergences": found.divergent.sum(axis=(1, 2)),
        "sound": (r_hat <= WORST_R_HAT) & (size >= FEWEST_EFFECTIVE) & calm,
    }


def r_hats(draws: Float[np.ndarray, "chains draws k"]) -> Float[np.ndarray, " k"]:
    """Split R-hat. It is NaN for chains that never moved."""
    with np.errstate(invalid="ignore", divide="ignore"):
        return diagnostics.split_gelman_rubin(draws)


def effective_sizes(draws: Float[np.ndarray, "chains draws k"]) -> Float[np.ndarray, " k"]:
    with np.errstate(invalid="ignore", divide="ignore"):
        return diagnostics.effective_sample_size(draws)
