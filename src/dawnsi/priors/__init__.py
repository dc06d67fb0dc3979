"""Priors on signals."""

from dawnsi.priors.stationary import StationaryGaussian

__all__ = ["StationaryGaussian"]
