"""Tell noise from signal in a measurement, by the frequencies that the operator hardly passes."""

import math
from weakref import WeakKeyDictionary

import torch
from torch import Tensor

from dawnsi import fourier
from dawnsi.fourier import Shape, spatial_shape
from dawnsi.operators import Operator

_NARROWEST = 16  # coefficients in a band
_GROWTH = 1.4
_PROBE_PIXELS = 2**16
_STEEPNESS = (1, 1.5, 2)  # γ: signals may be smoother than the probes
_MIN_NOISE_SHARE = 0.3
_CACHE: WeakKeyDictionary[Operator, dict[tuple, "Bands"]] = WeakKeyDictionary()


class Bands:
    """A measurement's DCT coefficients in bands, from those strongest in signal to the weakest.

    White noise has the same power in every band. The order comes from measuring random scenes with
    a natural spectrum, so it suits any operator.

    Args:
        shape: The spatial shape of the signal.
        interior: Leave out the border, which the scene beyond the frame reaches.
    """

    def __init__(
        self, operator: Operator, shape: Shape, device: torch.device, interior: bool = False
    ) -> None:
        margin = operator.scene_margin(len(shape))
        scene = tuple(n + 2 * m for n, m in zip(shape, margin, strict=True))
        number = -(-_PROBE_PIXELS // math.prod(scene))
        generator = torch.Generator().manual_seed(0)
        channels = operator.signal_channels()
        white = torch.randn(number, channels, *scene, generator=generator).to(device)
        probes = operator.observe(
            fourier.apply_filter(white, fourier.natural_spectrum(scene, device).sqrt())
        )
        size = spatial_shape(probes)
        margin = margin if len(size) == len(shape) else (0,) * len(size)
        self._start = [min(m, n // 4) * interior for n, m in zip(size, margin, strict=True)]
        self._box = tuple(n - 2 * start for n, start in zip(size, self._start, strict=True))
        strength = _smoothed(self._energy(probes).reshape(-1, *self._box).mean(0)).flatten()

        edges = [0]
        while (end := edges[-1] + _band_width(edges[-1], len(strength))) <= len(strength) - 8:
            edges.append(end)
        self.sizes = torch.tensor([*edges, len(strength)], device=device).diff()
        """The number of coefficients in each band, for one channel."""
        self.places = ((self.sizes.cumsum(0) - self.sizes / 2) / len(strength)).log()
        """The log share of coefficients before each band's middle, which compares across sizes."""
        self._band = torch.empty_like(strength, dtype=torch.long)
        self._band[strength.argsort(descending=True)] = torch.repeat_interleave(self.sizes)
        self._strength = self._average(strength[None])[0]
        self._weak = self.sizes.cumsum(0) > 0.3 * len(strength)

    @classmethod
    def of(
        cls, operator: Operator, shape: Shape, device: torch.device, interior: bool = False
    ) -> "Bands":
        """The last few are kept for as long as their operator lives."""
        key = (shape, device, interior and any(operator.scene_margin(len(shape))))
        cached = _CACHE.setdefault(operator, {})
        if key not in cached:
            recent = dict(list(cached.items())[-3:])
            cached = _CACHE[operator] = recent | {key: cls(operator, *key)}
        return cached[key]

    @property
    def weak_share(self) -> float:
        """A natural scene's power in the `weakest` bands, over its mean power in all."""
        mean = (self._strength * self.sizes).sum() / self.sizes.sum()
        return float(self.weakest(self._strength[None])[0] / mean)

    def power(self, measurement: Tensor) -> Tensor:
        """The mean square in each band: (N, C, *spatial) → (N, bands)."""
        return self._average(self._energy(measurement))

    def weakest(self, power: Tensor) -> Tensor:
        """The mean of `power` over the weakest quarter of the coefficients: (N,)."""
        sizes = self.sizes * (self.sizes.cumsum(0) > 0.75 * self.sizes.sum())
        return (power * sizes).sum(1) / sizes.sum()

    def amplitude(self, power: Tensor, sigma: Tensor) -> Tensor:
        """The likeliest factor on `natural_spectrum` for each signal, given the noise: (N,)."""
        ratio = (power / sigma[:, None].square()).clamp(max=1e12).float()
        strength = self._strength / self._strength.max().clamp(min=1e-30)
        factors = torch.logspace(-1, 14, 241).to(power.device)
        profiles = 1 + factors[:, None] * strength
        cost = ratio @ (self.sizes / profiles).T + (self.sizes * profiles.log()).sum(1)
        return factors[cost.argmin(1)] * sigma.square() / self._strength.max().clamp(min=1e-30)

    def noise_level(self, power: Tensor) -> Tensor:
        """The standard deviation of the white noise, from each measurement's `power`: (N,).

        Fits power = a · strength^γ + σ² to the weaker bands by maximum likelihood, with a ≥ 0.
        Where the signal reaches every band, that fit can take the noise for signal, so a share of
        the power in the weakest ones counts as noise regardless.
        """
        min_variance = _MIN_NOISE_SHARE * self.weakest(power)
        power = power[:, self._weak]
        sizes = self.sizes[self._weak]
        strength = self._strength[self._weak]
        unit = power.amax(1, keepdim=True).clamp(min=1e-30)
        power = (power / unit).clamp(min=1e-12)
        # The scale of the fit has a closed form, which leaves one search: over γ and a / σ².
        ratios = torch.logspace(-3, 9, 97).to(power.device)[:, None]
        strength = strength / strength.max().clamp(min=1e-30)
        profiles = torch.cat([1 + ratios * strength**gamma for gamma in _STEEPNESS])
        variances = power @ (sizes / profiles).T / sizes.sum()
        cost = sizes.sum() * variances.log() + (sizes * profiles.log()).sum(1)
        variance = (variances.gather(1, cost.argmin(1, keepdim=True)) * unit)[:, 0]
        return variance.maximum(min_variance).sqrt()

    def _energy(self, measurement: Tensor) -> Tensor:
        box = fourier.crop(measurement, self._box, self._start)
        return fourier.dct(box).square().mean(1).flatten(1)

    def _average(self, energy: Tensor) -> Tensor:
        totals = energy.new_zeros(len(energy), len(self.sizes))
        return totals.scatter_add_(1, self._band.expand_as(energy), energy) / self.sizes


def _band_width(start: int, total: int) -> int:
    return max(_NARROWEST, total // 256, min(int(start * (_GROWTH - 1)), total // 8))


def _smoothed(energy: Tensor) -> Tensor:
    """Average each coefficient with its neighbours, to steady an estimate from few probes."""
    for axis, n in enumerate(energy.shape):
        index = torch.arange(n, device=energy.device)
        radius = min(1 + n // 128, 4)
        steps = range(-radius, radius + 1)
        energy = sum(
            (energy.index_select(axis, (index + step).clamp(0, n - 1)) for step in steps),
            start=torch.zeros_like(energy),
        ) / len(steps)
    return energy
