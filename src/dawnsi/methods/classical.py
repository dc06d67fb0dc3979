"""The methods that need no training. Each sets its own weight or stopping point from the noise."""

import math
from dataclasses import dataclass

import torch
from pydantic import NonNegativeInt, PositiveFloat, PositiveInt
from torch import Tensor

from dawnsi.errors import InputError
from dawnsi.linalg import per_item
from dawnsi.methods.base import Method
from dawnsi.noise import Observation
from dawnsi.operators import Operator, Radon
from dawnsi.solvers import PowerLaw, air_level, early_stopping, total_variation


@dataclass(frozen=True)
class Weighted:
    weight: PositiveFloat = 1
    """A factor on the weight that the method picks. More gives a smoother result."""


@dataclass(frozen=True)
class TvSettings(Weighted):
    steps: PositiveInt = 400
    """The most to take."""
    air: bool = True
    """In CT, allow nothing less dense than the air that the sinogram shows."""


@dataclass(frozen=True)
class Stopped:
    steps: NonNegativeInt = 0
    """With 0, the method picks the number."""


class Classical(Method):
    uncertain = False
    uneven = True

    def __init__(self) -> None:
        super().__init__(self.Settings())

    def reconstruct(self, seen: Observation) -> Tensor:
        raise NotImplementedError

    def usable_sigma(self, sigma: Tensor) -> Tensor:
        return sigma.clamp(min=4e-4)  # of a range of 4: what float32 can still solve

    def estimate(self, seen: Observation) -> tuple[Tensor, Tensor]:
        mean = seen.boxed(self.reconstruct(seen))
        return mean, mean.new_full((), math.nan).expand_as(mean)


class Fbp(Classical):
    """The ramp filter, rolled off where the views' own spectrum sinks into the noise."""

    name = "fbp"
    Settings = Weighted
    adjustable = ("weight",)

    def objection(self, operator: Operator) -> str:
        return "" if isinstance(operator, Radon) else "The method fbp is for CT. Try wiener or tv."

    def reconstruct(self, seen: Observation) -> Tensor:
        assert isinstance(seen.operator, Radon)
        views, n = seen.values.shape[-2:]
        taper = torch.hann_window(n, periodic=False, device=seen.values.device).sqrt()
        spectrum = torch.fft.rfft((seen.values - seen.values.mean(-1, keepdim=True)) * taper, 2 * n)
        power = (spectrum * spectrum.conj()).real.mean(2) / taper.square().sum()
        power = torch.nn.functional.avg_pool1d(
            power, n // 32 * 2 + 1, 1, n // 32, count_include_pad=False
        )
        noise = per_item(seen.sigma.square(), power)
        signal = (power - noise).clamp(min=0).cummin(-1).values
        # Near the origin of the spectrum, many views overlap and their noise averages out.
        sparse = (torch.fft.rfftfreq(2 * n).to(power) * (math.pi * max(seen.shape) / views)).clamp(
            max=1
        )
        window = (signal + 1e-20) / (signal + self.settings.weight * noise * sparse + 1e-20)
        return seen.operator.filtered_back_projection(seen.values, window[:, :, None])


class Wiener(Classical):
    name = "wiener"
    Settings = Weighted
    adjustable = ("weight",)

    def reconstruct(self, seen: Observation) -> Tensor:
        fit = PowerLaw(seen, self.settings.weight, steps=40)
        return fit.system.crop(fit.scene)


class TotalVariation(Classical):
    name = "tv"
    Settings = TvSettings
    adjustable = ("weight", "steps", "air")

    def reconstruct(self, seen: Observation) -> Tensor:
        fit = PowerLaw(seen)
        floor = air_level(seen) if self.settings.air else None
        return total_variation(
            fit, self.settings.steps, self.settings.weight * fit.tv_weight(), floor
        )


class Cgls(Classical):
    name = "cgls"
    Settings = Stopped
    adjustable = ("steps",)
    iterates = staticmethod(early_stopping.cgls)

    def reconstruct(self, seen: Observation) -> Tensor:
        if self.settings.steps:
            seen.choices["steps"] = torch.full_like(seen.sigma, self.settings.steps)
        return early_stopping.stopped(self.iterates(seen), seen, most=300)


class RichardsonLucy(Cgls):
    name = "richardson-lucy"
    iterates = staticmethod(early_stopping.richardson_lucy)
    keeps_zero = True

    def reconstruct(self, seen: Observation) -> Tensor:
        if (seen.values < -5 * per_item(seen.sigma, seen.values)).float().mean() > 0.01:
            raise InputError(
                "Richardson-Lucy is for signals that are never negative, and this measurement is. "
                "Add its offset back, or use tv."
            )
        return super().reconstruct(seen)
