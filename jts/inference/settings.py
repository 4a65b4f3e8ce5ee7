"""Settings of the methods of inference."""

import dataclasses
import math

from jts.errors import InputError, require_count


@dataclasses.dataclass(frozen=True)
class Bank:
    """Settings of the candidate bank. The defaults give each series its own exact posterior.

    Attributes:
        candidates: Points taken from the prior at first.
        refine: Add candidates of its own where a series' weight falls on only a few.
        pooling: The series of a table learn a prior over the candidates together, in which the
            model's own counts as this many series. With `math.inf`, they teach each other nothing.
        trust: A series of n values counts as n·trust/(n + trust) in weighing candidates: tempering.
        foresight: The share of a long series' score that comes from errors many steps ahead.
        memory: Candidates and the overall scale are judged by about this many of the latest values.
        kept: Candidates that each series keeps for forecasting, resampled by weight. By default 32,
            or 8 in a table of over 16,384 series that pools.
        leads: With foresight, the errors of forecasts up to each of these many steps ahead count.
        agreement: With pooling, the share of a series' score that is the mean of the table's.
        generations: With pooling, the rounds in which the best candidates breed 64 more.
    """

    candidates: int = 256
    refine: bool = True
    pooling: float = math.inf
    trust: float = math.inf
    foresight: float = 0.0
    memory: float = math.inf
    kept: int | None = None
    leads: tuple[int, ...] = (3, 10, 31)
    agreement: float = 0.0
    generations: int = 0

    @property
    def identity(self) -> str:
        return repr(self)

    def __post_init__(self) -> None:
        require_count("candidates", self.candidates, most=2**14, least=32)
        if self.kept is not None:
            require_count("kept", self.kept, most=1024)
        if not (0 <= self.foresight <= 1 and 0 <= self.agreement <= 1):
            raise InputError("foresight and agreement must lie between 0 and 1.")
        require_count("generations", self.generations, most=64, least=0)
        object.__setattr__(self, "leads", tuple(self.leads))
        require_count("The number of leads", len(self.leads), most=8)
        for before, lead in zip((1, *self.leads), self.leads, strict=False):
            require_count("Each of the rising leads", lead, most=10**4, least=before + 1)
        if not (self.pooling > 0 and self.trust > 0 and self.memory >= 4):
            raise InputError("pooling and trust must be positive, and memory 4 or more.")


@dataclasses.dataclass(frozen=True)
class _Chains:
    chains: int = 4
    warmup: int = 400
    draws: int = 500

    def __post_init__(self) -> None:
        require_count("chains", self.chains, most=256, least=2)
        require_count("warmup", self.warmup, most=10**6, least=20)
        require_count("draws", self.draws, most=10**6, least=8)


@dataclasses.dataclass(frozen=True)
class NUTS(_Chains):
    """The No-U-Turn sampler, with Metropolis jumps for a changepoint's date and the like.

    Attributes:
        chains: For each series.
        warmup: Steps of each chain that tune it, and are then dropped.
        draws: Kept from each chain.
        acceptance: Raise it, towards 1, if steps diverge.
        depth: A step takes up to 2^depth gradients.
    """

    acceptance: float = 0.85
    depth: int = 8

    def __post_init__(self) -> None:
        super().__post_init__()
        require_count("depth", self.depth, most=14)
        if not 0 < self.acceptance < 1:
            raise InputError(f"acceptance must lie between 0 and 1, not {self.acceptance}.")


@dataclasses.dataclass(frozen=True)
class Metropolis(_Chains):
    """Random-walk Metropolis-Hastings.

    Attributes:
        chains: For each series.
        warmup: Steps of each chain that tune it, and are then dropped.
        draws: Kept from each chain.
        thinning: Steps for each draw kept. By default, three for each unknown.
    """

    thinning: int | None = None

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.thinning is not None:
            require_count("thinning", self.thinning, most=10**4)


@dataclasses.dataclass(frozen=True)
class Variational:
    """A Gaussian fitted to the posterior. It has no learning rate, and stops by itself.

    Attributes:
        steps: It is reported as not converged if it has not stopped after this many.
        subsample: In a shared model, the series that each step looks at. By default, all.
    """

    steps: int = 20_000
    subsample: int | None = None

    def __post_init__(self) -> None:
        require_count("steps", self.steps, most=10**7, least=100)
        if self.subsample is not None:
            require_count("subsample", self.subsample, most=10**8)


@dataclasses.dataclass(frozen=True)
class Conjugate:
    """Closed-form updates of a shared model's terms, one after another until they settle.

    Attributes:
        sweeps: It is reported as not converged if they have not settled after this many.
        tolerance: They have when no term or parameter moves by this share of its sd, typically.
    """

    sweeps: int = 200
    tolerance: float = 0.15

    def __post_init__(self) -> None:
        require_count("sweeps", self.sweeps, most=10**6)
        if not self.tolerance > 0:
            raise InputError(f"tolerance must be positive, not {self.tolerance}.")
