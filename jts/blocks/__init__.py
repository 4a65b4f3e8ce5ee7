"""The grammar of structural models: blocks that compose with `+` and nest as parameters."""

from jts.blocks.automatic import automatic
from jts.blocks.base import Block, Role, parameter
from jts.blocks.binding import state_space
from jts.blocks.component import Component
from jts.blocks.language import parse, register
from jts.blocks.linear import (
    AR1,
    DampedTrend,
    GlobalTrend,
    Intercept,
    Maybe,
    Noise,
    RandomWalk,
    Seasonal,
    Zero,
)
from jts.blocks.priors import LogUniform, Normal, Relative, Uniform
from jts.blocks.transformed import Transformed

__all__ = [
    "AR1",
    "Block",
    "Component",
    "DampedTrend",
    "GlobalTrend",
    "Intercept",
    "LogUniform",
    "Maybe",
    "Noise",
    "Normal",
    "RandomWalk",
    "Relative",
    "Role",
    "Seasonal",
    "Transformed",
    "Uniform",
    "Zero",
    "automatic",
    "parameter",
    "parse",
    "register",
    "state_space",
]
