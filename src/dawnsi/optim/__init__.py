"""Optimisers and samplers that work on one batch of measurements, with no training."""

from dawnsi.optim.linear import gaussian_step
from dawnsi.optim.total_variation import total_variation
from dawnsi.optim.wiener import WienerFit

__all__ = ["WienerFit", "gaussian_step", "total_variation"]
