"""Missing values: the problem is inpainting."""

from typing import Any

import numpy as np
import torch
from torch import Tensor

from dawnsi.errors import InputError, format_shape
from dawnsi.fourier import Shape, spatial_shape
from dawnsi.layout import as_array
from dawnsi.operators.identity import Identity
from dawnsi.operators.system import System
from dawnsi.operators.validation import counts, positive


class Mask(Identity):
    """The signal, with NaN in the measurement where it is missing.

    Args:
        path: Which values are kept: an array or a picture of the signal's size, 0 where missing.
        missing: In place of `path`, the fraction that is missing, at random places. A solve reads
            those places from the NaN.
        size: The side of a random missing block, or one for each axis.
    """

    name = "mask"
    has_missing = True

    def __init__(self, path: Any = None, missing: float | None = None, size: Any = 1) -> None:
        super().__init__()
        if path is not None and missing is not None:
            raise InputError("A mask takes either path or missing, as in mask:missing=0.5.")
        self.kept = None if path is None else _kept(path)
        self.missing = positive(0.5 if missing is None else missing, "missing, a share,", 0.99)
        self.size = counts(size, "size", 4096)
        self.local = self.kept is None

    @property
    def ndim(self) -> int | None:
        if self.kept is not None:
            return self.kept.ndim
        return len(self.size) if len(self.size) > 1 else None

    def settings(self) -> dict[str, Any]:
        if self.kept is not None:
            return {"path": self.kept.astype(int).tolist()}
        return {"missing": self.missing, "size": self.size}

    def forward(self, signal: Tensor) -> Tensor:
        if self.kept is None:
            return signal
        return signal * torch.from_numpy(self._checked_mask(spatial_shape(signal))).to(signal)

    adjoint = forward  # type: ignore[assignment]

    def flat_response(self, shape: Shape, device: torch.device) -> Tensor:
        if self.kept is not None:
            self._checked_mask(shape)
        return torch.ones((), device=device)

    def system(self, shape: Shape, like: Tensor) -> System:
        """Missing values have no weight in a `Problem`, so here the mask is the identity."""
        return Identity().system(shape, like)

    def draw_missing(self, rng: np.random.Generator, shape: Shape) -> np.ndarray:
        if self.kept is not None:
            return ~self._checked_mask(shape)
        from scipy.ndimage import maximum_filter

        # Each pixel seeds a block with the chance that leaves 1 − missing uncovered by any block.
        sides = np.minimum(np.broadcast_to(self.size, len(shape)), shape)
        chance = 1 - (1 - self.missing) ** (1 / sides.prod())
        return maximum_filter(rng.random(shape) < chance, sides.tolist(), mode="wrap")

    def mask_unmeasured(self, measurement: Tensor) -> Tensor:
        return measurement.where(self(torch.ones_like(measurement)) > 0, torch.nan)

    def _checked_mask(self, shape: Shape) -> np.ndarray:
        assert self.kept is not None
        if shape != self.kept.shape:
            raise InputError(
                f"The mask is {format_shape(self.kept.shape)}, but the signal is "
                f"{format_shape(shape)}. Give them one size."
            )
        return self.kept


def _kept(mask: Any) -> np.ndarray:
    array = as_array(mask, "The mask")
    if len(np.unique(array)) > 2 or not array.any():
        raise InputError("A mask has two values: 0 where the signal is missing, and one other.")
    return array != 0
