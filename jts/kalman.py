"""Kalman filter, smoother and simulation, with missing values. See `StateSpace`."""

from jts.kernels.kalman import Gaussian, StateSpace, filter, sample_states, simulate, smooth

__all__ = ["Gaussian", "StateSpace", "filter", "sample_states", "simulate", "smooth"]
