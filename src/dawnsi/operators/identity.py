"""No distortion: the problem is denoising."""

from typing import Any

import torch
from torch import Tensor

from dawnsi.fourier import Shape
from dawnsi.operators.base import Operator
from dawnsi.operators.system import System


class Identity(Operator):
    name = "identity"
    local = filtering = True

    def forward(self, signal: Tensor) -> Tensor:
        return signal

    def adjoint(self, measurement: Tensor) -> Tensor:
        return measurement

    def flat_response(self, shape: Shape, device: torch.device) -> Tensor:
        return torch.ones((), device=device)

    def system(self, shape: Shape, like: Tensor) -> System:
        ones = like.new_ones(*shape[:-1], shape[-1] // 2 + 1)
        return System(self, self.adjoint, shape, shape, lambda: ones, exact=True)

    def settings(self) -> dict[str, Any]:
        return {}
