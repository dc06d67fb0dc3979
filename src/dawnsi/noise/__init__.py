"""Gaussian noise: how its level is stated, and how it is read from a measurement."""

from dawnsi.noise.bands import Bands
from dawnsi.noise.level import Noise, NoiseLike

__all__ = ["Bands", "Noise", "NoiseLike"]
