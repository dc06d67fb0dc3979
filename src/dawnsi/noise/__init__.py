"""Noise: how it is stated, and how it is read from a measurement."""

from dawnsi.noise.bands import Bands
from dawnsi.noise.level import Noise, NoiseLike
from dawnsi.noise.observation import Observation
from dawnsi.noise.reader import Reader, Reading, observed
from dawnsi.noise.spikes import without_spikes

__all__ = [
    "Bands",
    "Noise",
    "NoiseLike",
    "Observation",
    "Reader",
    "Reading",
    "observed",
    "without_spikes",
]
