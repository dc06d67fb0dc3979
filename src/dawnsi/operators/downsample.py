"""Coarser pixels: the problem is super-resolution."""

import math
from typing import Any

import torch
from torch import Tensor

from dawnsi.errors import InputError, format_shape
from dawnsi.fourier import Shape, spatial_shape
from dawnsi.operators.channelwise import Channelwise
from dawnsi.operators.validation import counts


class Downsample(Channelwise):
    """The mean of each block, as a detector with larger pixels takes it.

    Each side of the signal must be a multiple of the block's, and is divided by it.

    Args:
        factor: A block's side, or one for each axis.
    """

    name = "downsample"

    def __init__(self, factor: Any = 2) -> None:
        super().__init__()
        self.factor = counts(factor, "factor", 64)

    @property
    def ndim(self) -> int | None:
        return len(self.factor) if len(self.factor) > 1 else None

    def settings(self) -> dict[str, Any]:
        return {"factor": self.factor if self.ndim else self.factor[0]}

    def sampling_stride(self, ndim: int) -> Shape:
        return self.factor if self.ndim else self.factor * ndim

    def signal_shape(self, measurement_shape: Shape) -> Shape:
        sides = self.sampling_stride(len(measurement_shape))
        return tuple(n * k for n, k in zip(measurement_shape, sides, strict=True))

    def forward(self, signal: Tensor) -> Tensor:
        shape = spatial_shape(signal)
        for axis, side in enumerate(self.sampling_stride(len(shape)), start=2):
            if signal.shape[axis] % side:
                raise InputError(
                    f"{format_shape(shape)} does not divide into blocks of {side}. Crop it."
                )
            signal = signal.unflatten(axis, (-1, side)).mean(axis + 1)
        return signal

    def adjoint(self, measurement: Tensor) -> Tensor:
        sides = self.sampling_stride(measurement.ndim - 2)
        for axis, side in enumerate(sides, start=2):
            measurement = measurement.repeat_interleave(side, axis)
        return measurement / math.prod(sides)

    def flat_response(self, shape: Shape, device: torch.device) -> Tensor:
        return torch.ones((), device=device)
