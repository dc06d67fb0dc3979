"""Noise: how it is stated, and how it is estimated from a measurement."""

from dawnsi.noise.bands import Bands
from dawnsi.noise.correlation import Correlation
from dawnsi.noise.defects import Defects
from dawnsi.noise.estimate import NoiseEstimate, NoiseEstimator
from dawnsi.noise.hot_pixels import mask_hot_pixels
from dawnsi.noise.model import Noise, NoiseLike

__all__ = [
    "Bands",
    "Correlation",
    "Defects",
    "Noise",
    "NoiseEstimate",
    "NoiseEstimator",
    "NoiseLike",
    "mask_hot_pixels",
]
