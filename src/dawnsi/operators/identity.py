"""No distortion: the problem is denoising."""

from typing import Any

import torch
from torch import Tensor

from dawnsi import grids
from dawnsi.fourier import Shape
from dawnsi.operators.channelwise import Channelwise
from dawnsi.operators.system import System


class Identity(Channelwise):
    """The measurement is the signal plus noise."""

    name = "identity"
    local = True
    pointwise = True
    filtering = True

    def forward(self, signal: Tensor) -> Tensor:
        return signal

    def adjoint(self, measurement: Tensor) -> Tensor:
        return measurement

    def flat_response(self, shape: Shape, device: torch.device) -> Tensor:
        return torch.ones((), device=device)

    def system(self, shape: Shape, like: Tensor) -> System:
        ones = like.new_ones(*shape[:-1], shape[-1] // 2 + 1)
        return System(self, self.adjoint, shape, shape, lambda: ones, exact=True)

    def signal_limits(self, measurement: Tensor, sigma: Tensor, zero: float) -> tuple[float, float]:
        return grids.smoothed_limits(measurement)

    def general_model(self) -> str | None:
        return None if self.has_missing or self.external else "general-blur"

    def settings(self) -> dict[str, Any]:
        return {}
