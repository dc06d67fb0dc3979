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

_EXPONENT = 2.3  # the prior mean of p
_EXPONENT_STD = 0.15
_INTRINSIC_BLUR = 0.35  # pixels: what a sharp photograph has from its lens and its pixels
_RINGS = 72
_MIN_FREQUENCY = 0.015  # cycles a pixel; near it, the spectrum depends on the layout of the scene
_MISFIT = 0.12  # the std of a photograph's log power in a ring, about the power law


def blur_width(measurements: Tensor, low: float, high: float) -> float:
    """Estimate the standard deviation s of a Gaussian blur.

    Args:
        measurements: (N, C, *spatial), all under the same blur.
        low: The lower end of the prior, which is uniform in log s.
        high: Its upper end.

    Returns:
        The exponential of the posterior mean of log s, in pixels.
    """
    from scipy.optimize import least_squares

    f, power, counts = _radial_spectrum(measurements)
    if len(f) < 8:
        raise InputError("The measurement is too small to show its blur's width. State sigma.")
    scatter = (2 / counts + _MISFIT**2 + (_MIN_FREQUENCY / f).square()).sqrt()
    log_power = (power + 1e-12 * power.max() + 1e-300).log()

    def residuals(values: Tensor, width: float) -> Tensor:
        level, exponent, noise = values
        variance = width**2 + _INTRINSIC_BLUR**2
        signal = level - exponent * (f / f[0]).log() - 4 * math.pi**2 * variance * f.square()
        fit = (torch.logaddexp(signal, noise) - log_power) / scatter
        return torch.cat([fit, (exponent[None] - _EXPONENT) / _EXPONENT_STD])

    widths = torch.logspace(math.log10(low), math.log10(high), 80).double()
    start = [float(log_power[0]), _EXPONENT, float(log_power.min())]
    costs = [
        least_squares(lambda x, s=s: residuals(torch.tensor(x), s).numpy(), start, method="lm").cost
        for s in widths.tolist()
    ]
    posterior = torch.tensor(costs).neg().softmax(0)
    mean_log_width = posterior @ widths.log()
    return round(float(mean_log_width.exp()), 3)


def _radial_spectrum(measurements: Tensor) -> tuple[Tensor, Tensor, Tensor]:
    """For each ring of DCT coefficients: its mean frequency, its mean power, and their number."""
    power = fourier.dct(measurements).square().mean((0, 1)).double()
    axes = [torch.arange(n).double() / (2 * n) for n in power.shape]
    f = torch.stack(torch.meshgrid(axes, indexing="ij")).norm(dim=0)
    used = (f > _MIN_FREQUENCY) & (f < 0.5)
    ring = (f[used].sqrt() * (_RINGS / math.sqrt(0.5))).long()
    sizes = torch.bincount(ring)
    counts = sizes * len(measurements)
    kept = counts >= 6
    f, power = (torch.bincount(ring, x[used])[kept] / sizes[kept] for x in (f, power))
    return f, power, counts[kept]
