"""An operator with unknown parameters θ, which map and langevin find along with the signal."""

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor

from dawnsi import hardware
from dawnsi.errors import InputError
from dawnsi.fourier import Shape
from dawnsi.layout import as_array
from dawnsi.operators.function import Function


class Parametric(Function):
    """A function with unknown parameters, each with a normal prior.

    Args:
        function: `function(signals, theta)`, with `theta` as (N, parameters).
        mean: The prior's mean, as one number for each parameter.
        std: The prior's standard deviation, likewise.
        size: The signal's spatial shape, if the measurement's differs.
    """

    def __init__(
        self, function: Callable[[Tensor, Tensor], Tensor], mean: Any, std: Any, size: Any = None
    ) -> None:
        super().__init__(function, size)
        self.mean = as_array(mean, "The parameters' mean").astype(float).ravel()
        self.std = as_array(std, "The parameters' std").astype(float).ravel()
        if self.mean.shape != self.std.shape or not (self.std > 0).all():
            raise InputError("Give each parameter a mean, and a std above 0.")
        self._theta: Tensor | None = None

    def forward(self, signal: Tensor) -> Tensor:
        theta = self._theta
        if theta is None:
            theta = hardware.upload(self.mean, signal.device, signal.dtype).expand(len(signal), -1)
        return self._bridge(signal, theta)

    def with_domain(self, shape: Shape, channels: int = 1) -> "Parametric":
        twin = super().with_domain(shape, channels)
        twin.linear = False
        twin.gridded = False
        return twin

    def parameter_prior(self) -> tuple[Tensor, Tensor]:
        return torch.from_numpy(self.mean), torch.from_numpy(self.std)

    def with_parameters(self, theta: Tensor) -> "Parametric":
        twin = self.copy()
        twin._theta = theta
        return twin
