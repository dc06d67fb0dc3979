"""A noise level, or a range of them, as the user states it."""

import math
import re
from dataclasses import dataclass
from typing import Any, TypeAlias

from torch import Tensor

from dawnsi.errors import InputError

_NUMBER = r"((?:\d+\.?\d*|\.\d+)(?:e[-+]?\d+)?)\s*(%?)"
_PATTERN = re.compile(rf"{_NUMBER}(?:\s*[-–]\s*{_NUMBER})?", re.IGNORECASE)

NoiseLike: TypeAlias = "Noise | str | float | tuple[float, float]"


@dataclass(frozen=True)
class Noise:
    """White Gaussian noise with a level from `low` to `high`.

    A `relative` level is a share of the clean measurement's range, max − min. Any other is a
    standard deviation in the measurement's units.
    """

    low: float
    high: float
    relative: bool

    def __post_init__(self) -> None:
        if not (0 <= self.low <= self.high and math.isfinite(self.high)):
            raise InputError(f"The noise '{self}' must be 0 or more, with the lower end first.")

    @classmethod
    def parse(cls, value: Any) -> "Noise":
        """Read "5%", "0-20%", "0.02", "0.01-0.05", a number or a pair of numbers."""
        if isinstance(value, Noise):
            return value
        text = "-".join(map(str, value)) if isinstance(value, tuple | list) else str(value)
        match = _PATTERN.fullmatch(text.strip())
        if not match or (match[2] and match[3] and not match[4]):
            raise InputError(
                f"Cannot read the noise '{text}'. Write a share of the range (5%), a standard "
                "deviation (0.02) or, for training, a range of either (0-20%)."
            )
        unit = 100 if "%" in text else 1
        return cls(float(match[1]) / unit, float(match[3] or match[1]) / unit, unit == 100)

    @classmethod
    def parse_level(cls, value: Any) -> "Noise":
        """As `parse`, where a range makes no sense."""
        noise = cls.parse(value)
        if noise.low != noise.high:
            raise InputError(f"Give one noise level here, such as 5%, not the range {noise}.")
        return noise

    def at(self, fraction: float) -> "Noise":
        """The single level at `fraction` of the way from low to high."""
        level = self.low + fraction * (self.high - self.low)
        return Noise(level, level, self.relative)

    def in_units_of(self, unit: float) -> "Noise":
        return self if self.relative else Noise(self.low / unit, self.high / unit, False)

    def sigma(self, clean_range: Tensor, fraction: Tensor | float = 0.0) -> Tensor:
        """The std for each measurement, at `fraction` of the way from low to high."""
        unit = clean_range if self.relative else clean_range.new_ones(clean_range.shape)
        return unit * (self.low + fraction * (self.high - self.low))

    def __str__(self) -> str:
        unit, sign = (100, "%") if self.relative else (1, "")
        ends = dict.fromkeys(f"{level * unit:.4g}" for level in (self.low, self.high))
        return "-".join(ends) + sign
