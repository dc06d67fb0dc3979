"""Solvers that work on one batch of measurements, with no training."""

from dawnsi.solvers.air import air_level
from dawnsi.solvers.linear import gaussian_step
from dawnsi.solvers.power_law import PowerLaw
from dawnsi.solvers.total_variation import total_variation

__all__ = ["PowerLaw", "air_level", "gaussian_step", "total_variation"]
