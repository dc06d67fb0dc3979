"""The unknown width of a Gaussian blur.

Fitting the picture and the width together prefers no blur at all, since a blurred picture is the
likelier one under any smoothness prior. So the picture is integrated out. Under a Gaussian prior
each DCT coefficient of the measurement then has the variance a f⁻ᵖ exp(−4π² s² f²) + σ².
"""

import math

import torch
from torch import Tensor

from dawnsi import fourier
from dawnsi.errors import InputError

_EXPONENT, _EXPONENT_STD = 2.3, 0.15  # the prior on p
_OWN_BLUR = 0.35  # pixels: what a sharp photograph has from its lens and its pixels
_RINGS, _LOWEST = 72, 0.015  # cycles a pixel, near which the layout of the scene rules
_MISFIT = 0.12  # how far, in log power, a photograph's ring strays from a power law


def blur_width(measurements: Tensor, least: float, most: float) -> float:
    """The posterior mean of s, under a prior that is even in log s from `least` to `most`."""
    from scipy.optimize import least_squares

    power = fourier.dct(measurements).square().mean((0, 1)).double()
    axes = [torch.arange(n).double() / (2 * n) for n in power.shape]
    places = torch.stack(torch.meshgrid(axes, indexing="ij"))
    f = places.norm(dim=0)
    used = (f > _LOWEST) & (f < 0.5)
    ring = (f[used].sqrt() * (_RINGS / math.sqrt(0.5))).long()
    sizes = torch.bincount(ring)
    full = sizes * measurements.shape[0] >= 6
    if full.sum() < 8:
        raise InputError("The measurement is too small to show its blur's width. State sigma.")
    f, power = (torch.bincount(ring, x[used])[full] / sizes[full] for x in (f, power))
    scatter = (
        2 / (sizes[full] * measurements.shape[0]) + _MISFIT**2 + (_LOWEST / f).square()
    ).sqrt()
    log_power = (power + 1e-12 * power.max() + 1e-300).log()

    def misses(values: Tensor, width: float) -> Tensor:
        level, exponent, noise = values
        variance = width**2 + _OWN_BLUR**2
        signal = level - exponent * (f / f[0]).log() - 4 * math.pi**2 * variance * f.square()
        fit = (torch.logaddexp(signal, noise) - log_power) / scatter
        return torch.cat([fit, (exponent[None] - _EXPONENT) / _EXPONENT_STD])

    widths = torch.logspace(math.log10(least), math.log10(most), 80).double()
    start = [float(log_power[0]), _EXPONENT, float(log_power.min())]
    costs = [
        least_squares(lambda x, s=s: misses(torch.tensor(x), s).numpy(), start, method="lm").cost
        for s in widths.tolist()
    ]
    return round(float((torch.tensor(costs).neg().softmax(0) @ widths.log()).exp()), 3)
