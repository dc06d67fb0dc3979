"""No distortion: the problem is denoising."""

from typing import Any

from torch import Tensor

from dawnsi.operators.base import Operator


class Identity(Operator):
    name = "identity"
    local = True

    def forward(self, signal: Tensor) -> Tensor:
        return signal

    def adjoint(self, measurement: Tensor) -> Tensor:
        return measurement

    def settings(self) -> dict[str, Any]:
        return {}
