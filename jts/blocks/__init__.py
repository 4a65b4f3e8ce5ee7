"""The grammar of structural models: blocks that compose with `+` and nest as parameters."""

from jts.blocks.arma import ARMA
from jts.blocks.automatic import automatic
from jts.blocks.base import Block, Role, parameter
from jts.blocks.completion import state_space
from jts.blocks.component import Component
from jts.blocks.keyed import Shared
from jts.blocks.language import parse, register
from jts.blocks.linear import (
    AR1,
    MA1,
    Cycle,
    DampedTrend,
    DiscreteSeasonal,
    GlobalTrend,
    Intercept,
    Maybe,
    MeanReverting,
    Noise,
    RandomWalk,
    Seasonal,
    Zero,
)
from jts.blocks.nonlinear import (
    Changepoint,
    GeometricRandomWalk,
    Link,
    Nonlinear,
    NonMarkov,
    Stable,
    StudentT,
    exp,
    record,
    tanh,
)
from jts.blocks.observations import Bernoulli, Counts, NegativeBinomial, Poisson, SelfExciting
from jts.blocks.priors import Horseshoe, LogUniform, Normal, Relative, SpikeAndSlab, Uniform
from jts.blocks.regression import Bend, Delay, Interaction, Offset, Profile, Regression
from jts.blocks.robust import Shifts, Slots, Spikes, Volatility
from jts.blocks.sharing import Pooled
from jts.blocks.switching import Switching
from jts.blocks.transformed import Censored, Either, Transformed
from jts.blocks.vectors import CorrelatedNoise, Factor, MixedFrequency

__all__ = [
    "AR1",
    "ARMA",
    "MA1",
    "Bend",
    "Bernoulli",
    "Block",
    "Censored",
    "Changepoint",
    "Component",
    "CorrelatedNoise",
    "Counts",
    "Cycle",
    "DampedTrend",
    "Delay",
    "DiscreteSeasonal",
    "Either",
    "Factor",
    "GeometricRandomWalk",
    "GlobalTrend",
    "Horseshoe",
    "Interaction",
    "Intercept",
    "Link",
    "LogUniform",
    "Maybe",
    "MeanReverting",
    "MixedFrequency",
    "NegativeBinomial",
    "Noise",
    "NonMarkov",
    "Nonlinear",
    "Normal",
    "Offset",
    "Poisson",
    "Pooled",
    "Profile",
    "RandomWalk",
    "Regression",
    "Relative",
    "Role",
    "Seasonal",
    "SelfExciting",
    "Shared",
    "Shifts",
    "Slots",
    "SpikeAndSlab",
    "Spikes",
    "Stable",
    "StudentT",
    "Switching",
    "Transformed",
    "Uniform",
    "Volatility",
    "Zero",
    "automatic",
    "exp",
    "parameter",
    "parse",
    "record",
    "register",
    "state_space",
    "tanh",
]
