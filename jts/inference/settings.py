"""Settings of the candidate bank."""

import dataclasses
import math

from jts.errors import InputError, require_count


@dataclasses.dataclass(frozen=True)
class Bank:
    """Settings of the candidate bank. The defaults give the exact posterior, with pooling.

    Attributes:
        candidates: Points taken from the prior at first, and the size of a large panel's bank.
        refine: Add candidates where a series' weight falls on only a few.
        pooling: The prior over candidates counts as this many series, beside the panel's own.
            `math.inf` turns pooling off.
        trust: A series of n values counts as n·trust/(n + trust) in weighing candidates.
        foresight: The share of a long series' score that comes from errors many steps ahead.
        memory: The overall scale is learned from about this many of the latest values.
        kept: Candidates that each series keeps for forecasting, resampled by weight.
    """

    candidates: int = 256
    refine: bool = True
    pooling: float = 150.0
    trust: float = math.inf
    foresight: float = 0.0
    memory: float = math.inf
    kept: int = 32

    def __post_init__(self) -> None:
        require_count("candidates", self.candidates, most=2**14, least=32)
        require_count("kept", self.kept, most=1024)
        if not 0 <= self.foresight <= 1:
            raise InputError(f"foresight must lie between 0 and 1, not {self.foresight}.")
        if not (self.pooling > 0 and self.trust > 0 and self.memory >= 4):
            raise InputError("pooling and trust must be positive, and memory 4 or more.")
