"""The generalised Anscombe transform, which gives photon and read noise a variance of about 1."""

import math

from torch import Tensor

from dawnsi.linalg import per_item
from dawnsi.noise.estimate import NoiseEstimate

_SHIFT = 3 / 8
_DARKEST = 2 * math.sqrt(_SHIFT)


def counts(values: Tensor, noise: NoiseEstimate) -> Tensor:
    """The number of photons that has the relative noise of each value, read noise included."""
    sigma, slope, centre = (per_item(x, values) for x in noise[:3])
    return (values - centre) / slope + (sigma / slope).square()


def stabilised(photons: Tensor) -> Tensor:
    """z = 2 √(u + 3/8)."""
    return 2 * (photons + _SHIFT).clamp(min=0).sqrt()


def noise_std(rate: Tensor) -> Tensor:
    """What a std of 1 in z comes to in photons, at this rate."""
    return (rate + _SHIFT).sqrt()


def expected_counts(z: Tensor) -> Tensor:
    """The rate whose counts have the mean z once stabilised (Mäkitalo and Foi, 2011)."""
    z = z.clamp(min=_DARKEST)
    root = math.sqrt(1.5)
    rate = z**2 / 4 + root / 4 / z - 11 / 8 / z**2 + 5 / 8 * root / z**3 - 1 / 8
    return rate.clamp(min=0)
