"""Filters for back-projection, as gains on the half spectrum of twice the detectors."""

import functools
import math

import torch
from torch import Tensor

from dawnsi.linalg import per_item


@functools.lru_cache(maxsize=2)
def ramp_filter(detectors: int) -> Tensor:
    """The spectrum of the ramp filter's sampled kernel. Sampling |f| would lose the mean."""
    lag = (detectors - (torch.arange(2 * detectors) - detectors).abs()).double()
    kernel = torch.where(lag % 2 == 1, -((math.pi * lag) ** -2), 0)
    kernel[0] = 1 / 4
    return torch.fft.rfft(kernel).real


def wiener_window(sinograms: Tensor, sigma: Tensor, side: int, weight: float) -> Tensor:
    """Rolls off where the views' own spectrum sinks into the noise: (N, C, 1, frequencies).

    `side` is that of the image, and `weight` multiplies the noise's power.
    """
    views, n = sinograms.shape[-2:]
    taper = torch.hann_window(n, periodic=False, device=sinograms.device).sqrt()
    spectrum = torch.fft.rfft((sinograms - sinograms.mean(-1, keepdim=True)) * taper, 2 * n)
    power = (spectrum * spectrum.conj()).real.mean(2) / taper.square().sum()
    power = torch.nn.functional.avg_pool1d(
        power, n // 32 * 2 + 1, 1, n // 32, count_include_pad=False
    )
    noise = per_item(sigma.square(), power)
    signal = (power - noise).clamp(min=0).cummin(-1).values
    # Near the origin of the spectrum, many views overlap and their noise averages out.
    noise_share = (torch.fft.rfftfreq(2 * n).to(power) * (math.pi * side / views)).clamp(max=1)
    window = (signal + 1e-20) / (signal + weight * noise * noise_share + 1e-20)
    return window[:, :, None]
