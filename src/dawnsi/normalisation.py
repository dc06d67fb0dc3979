"""Between the user's units and normalised units, in which signals vary by about 1."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import torch
from numpy.typing import DTypeLike
from torch import Tensor

from dawnsi.hardware import upload


@dataclass(frozen=True)
class Normalisation:
    """Signals span `low` to `high` in the user's units. Normalised, they are (x − low) / std."""

    low: float
    high: float
    std: float

    @classmethod
    def of(cls, signals: Sequence[np.ndarray]) -> "Normalisation":
        """The range of all the signals, and the std of a subsample, at least 1% of that range."""
        low = min(float(x.min()) for x in signals)
        high = max(float(x.max()) for x in signals)
        some = signals[:: 1 + len(signals) // 2048]
        values = np.concatenate([x.flat[:: 1 + x.size // 65521 * 7] for x in some], dtype=float)
        std = max(float(values.std()), (high - low) / 100)
        return cls(low, high, std or 1.0)

    def normalise(
        self, values: np.ndarray, device: torch.device, flat: Tensor | None = None
    ) -> Tensor:
        """Signals in normalised units; or measurements, given the operator's `flat` response."""
        shifted = np.subtract(values, self._offset(flat), dtype=np.float64)
        return upload((shifted / self.std).astype(np.float32, order="C"), device)

    def denormalise(
        self, values: Tensor, dtype: DTypeLike, flat: Tensor | None = None
    ) -> np.ndarray:
        """The inverse of `normalise`."""
        result = np.multiply(values.cpu().numpy(), self.std, dtype=dtype)
        result += self._offset(flat)
        return result

    def zero(self, flat: Tensor) -> Tensor:
        """What to add to a normalised measurement, for it to be 0 where the user's is."""
        return flat * (self.low / self.std)

    def measured_range(self, clean: Tensor, flat: Tensor) -> Tensor:
        """max − min of each measurement in the user's units, over std: (N,)."""
        values = (clean + (flat - flat.mean()) * (self.low / self.std)).flatten(1)
        return values.amax(1) - values.amin(1)

    def _offset(self, flat: Tensor | None) -> float | np.ndarray:
        return self.low if flat is None else self.low * flat.cpu().double().numpy()
