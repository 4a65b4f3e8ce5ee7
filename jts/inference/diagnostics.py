"""Whether draws can be believed."""

from typing import Any

import numpy as np
from jaxtyping import Float

from jts.inference.sampling import Found

WORST_R_HAT, FEWEST_EFFECTIVE, DIVERGENT_SHARE = 1.05, 50, 0.02


def of(found: Found, named: int) -> dict[str, Any]:
    """For each series. R-hat is its worst score's, and the size its worst of the first `named`."""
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
    from numpyro import diagnostics

    with np.errstate(invalid="ignore", divide="ignore"):
        return diagnostics.split_gelman_rubin(draws)


def effective_sizes(draws: Float[np.ndarray, "chains draws k"]) -> Float[np.ndarray, " k"]:
    from numpyro import diagnostics

    with np.errstate(invalid="ignore", divide="ignore"):
        return diagnostics.effective_sample_size(draws)
