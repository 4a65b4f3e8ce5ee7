"""Ticks as pairs of 32-bit words, which JAX carries exactly in either precision."""

from typing import Any

import numpy as np
from jaxtyping import Int, UInt32


def from_ticks(ticks: Int[np.ndarray, "*shape"]) -> UInt32[np.ndarray, "*shape 2"]:
    return ticks[..., None].view(np.uint32)


def to_ticks(stamps: UInt32[np.ndarray, "*shape 2"]) -> Int[np.ndarray, "*shape"]:
    return np.asarray(stamps).view(np.int64)[..., 0]


def difference(later: Any, earlier: Any) -> Any:
    """The ticks between two stamps, as floats that are rounded only once. It can be traced."""
    words = (later - earlier).astype(np.int32)
    low, high = words[..., 0], words[..., 1]
    carry = (low < 0).astype(np.int32) - (later[..., 0] < earlier[..., 0])
    return (high + carry).astype(float) * 2.0**32 + low.astype(float)
