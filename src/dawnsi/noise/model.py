"""A noise level, or a range of them, as the user states it."""

import math
import re
from dataclasses import dataclass, replace
from typing import Any, TypeAlias

import torch
from torch import Tensor

from dawnsi.errors import InputError
from dawnsi.linalg import item_mean, per_item

_NUMBER = r"((?:\d+\.?\d*|\.\d+)(?:e[-+]?\d+)?)\s*(%?)"
_PATTERN = re.compile(rf"{_NUMBER}(?:\s*[-–]\s*{_NUMBER})?", re.IGNORECASE)
_PHOTONS = (10_000, 25)  # at the brightest value: the range that training is ready for by default

NoiseLike: TypeAlias = "Noise | str | float | tuple[float, float]"


@dataclass(frozen=True)
class Noise:
    """White Gaussian noise with a level from `low` to `high`, and perhaps photon noise.

    A `relative` level is a share of the clean measurement's range, max − min. Any other is a
    standard deviation in the measurement's units. With photon noise, a value y counts
    (y − offset) / gain photons, and the Gaussian part is the read noise.
    """

    low: float
    high: float
    relative: bool
    gain: tuple[float, float] | None = None
    """None without photon noise, and (0, 0) if its gain is not stated."""
    offset: float = 0

    def __post_init__(self) -> None:
        for low, high in ((self.low, self.high), self.gain or (0, 0)):
            if not (0 <= low <= high and math.isfinite(high + self.offset)):
                raise InputError(f"The noise '{self}' must be 0 or more, with the lower end first.")

    @classmethod
    def parse(cls, value: Any) -> "Noise":
        """Read "5%", "0-20%", "0.02", a number, a pair of numbers, or "poisson:gain=2,read=1.5"."""
        if isinstance(value, Noise):
            return value
        text = "-".join(map(str, value)) if isinstance(value, tuple | list) else str(value)
        kind, _, rest = text.strip().lower().partition(":")
        if kind in ("poisson", "poisson-gaussian"):
            return cls._photons(text, rest, "0" if kind == "poisson" or rest else "0-2%")
        match = _PATTERN.fullmatch(text.strip())
        if not match or (match[2] and match[3] and not match[4]):
            raise InputError(
                f"Cannot read the noise '{text}'. Write a share of the range (5%), a standard "
                "deviation (0.02), poisson or, for training, a range (0-20%)."
            )
        unit = 100 if "%" in text else 1
        return cls(float(match[1]) / unit, float(match[3] or match[1]) / unit, unit == 100)

    @classmethod
    def _photons(cls, text: str, arguments: str, read: str) -> "Noise":
        items = [item.partition("=") for item in arguments.split(",") if item.strip()]
        stated = {"gain": "0", "read": read, "offset": "0"} | {k.strip(): v for k, _, v in items}
        if len(stated) > 3 or "%" in stated["gain"] + stated["offset"]:
            raise InputError(
                f"Cannot read the noise '{text}'. Photon noise takes gain, read and offset, in the "
                "data's units, as in poisson:gain=2,read=1.5,offset=100."
            )
        gain, gaussian, offset = (
            cls.parse(x) for x in (stated["gain"], stated["read"], stated["offset"].lstrip(" -"))
        )
        return replace(
            gaussian,
            gain=(gain.low, gain.high),
            offset=-offset.low if "-" in stated["offset"][:2] else offset.low,
        )

    @classmethod
    def parse_level(cls, value: Any) -> "Noise":
        """As `parse`, where a range makes no sense."""
        noise = cls.parse(value)
        if noise != noise.at(0) and noise.is_complete:
            raise InputError(f"Give one noise level here, such as 5%, not the range {noise}.")
        return noise

    @property
    def is_complete(self) -> bool:
        """False for photon noise whose gain is not stated."""
        return self.gain != (0, 0)

    def ready_for(self, brightest: float) -> "Noise":
        """With a range for a gain that was not stated, given the brightest clean measurement."""
        if self.is_complete:
            return self
        if brightest <= self.offset:
            raise InputError("Photon noise needs signals above the offset, which is 0 by default.")
        least, most = ((brightest - self.offset) / photons for photons in _PHOTONS)
        return replace(self, gain=(least, most))

    def at(self, fraction: float) -> "Noise":
        """The single level at `fraction` of the way from low to high."""
        level = self.low + fraction * (self.high - self.low)
        gain = self.gain and (self.slope(fraction),) * 2
        return replace(self, low=level, high=level, gain=gain)

    def in_units_of(self, unit: float) -> "Noise":
        by = 1 if self.relative else unit
        gain = self.gain and (self.gain[0] / unit, self.gain[1] / unit)
        return Noise(self.low / by, self.high / by, self.relative, gain, self.offset / unit)

    def sigma(self, clean_range: Tensor, fraction: Tensor | float = 0.0) -> Tensor:
        """The Gaussian std for each measurement, at `fraction` of the way from low to high."""
        unit = clean_range if self.relative else clean_range.new_ones(clean_range.shape)
        return unit * (self.low + fraction * (self.high - self.low))

    def draw(
        self, level: Tensor, clean_range: Tensor, fraction: Tensor, generator: torch.Generator
    ) -> tuple[Tensor, Tensor]:
        """Noise for clean measurements that read `level`, and its RMS in each."""
        sigma = self.sigma(clean_range, fraction)
        white = torch.randn(level.shape, device=level.device, generator=generator)
        if not self.gain:
            return per_item(sigma, level) * white, sigma
        gain = per_item(self.slope(fraction), level).clamp(min=1e-12)
        photons = (level - self.offset).clamp(min=0) / gain
        shot = (_poisson(photons, generator) - photons) * gain
        variance = sigma.square() + item_mean(photons * gain.square())
        return per_item(sigma, level) * white + shot, variance.sqrt()

    def slope(self, fraction: Any) -> Any:
        """The gain at `fraction`, with which the std rises evenly."""
        least, most = self.gain or (0, 0)
        rise = fraction * (math.sqrt(most) - math.sqrt(least))
        return least + rise * (2 * math.sqrt(least) + rise)

    def __str__(self) -> str:
        def span(ends: tuple[float, float], unit: float = 1) -> str:
            return "-".join(dict.fromkeys(f"{end * unit:.4g}" for end in ends))

        gaussian = span((self.low, self.high), 100 if self.relative else 1) + "%" * self.relative
        if not self.gain:
            return gaussian
        parts = {"gain": span(self.gain), "read": gaussian, "offset": f"{self.offset:g}"}
        stated = ",".join(f"{name}={text}" for name, text in parts.items() if text != "0")
        return f"poisson:{stated}".removesuffix(":")


def _poisson(rates: Tensor, generator: torch.Generator) -> Tensor:
    """MPS has no kernel for this, so there the CPU draws, from a seed that `generator` gives."""
    if not rates.is_mps:
        return torch.poisson(rates, generator)
    seed = int(torch.randint(2**31 - 1, (), device=rates.device, generator=generator))
    return torch.poisson(rates.cpu(), torch.Generator().manual_seed(seed)).to(rates.device)
