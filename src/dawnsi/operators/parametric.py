"""An operator with unknown parameters θ, which map and langevin find along with the signal."""

from collections.abc import Callable
from typing import Any

import numpy as np
import torch
from torch import Tensor

from dawnsi.errors import InputError
from dawnsi.operators.function import Function


class Parametric(Function):
    """`function(signals, theta)`, with `theta` as (N, parameters), and a normal prior on each.

    Args:
        mean, std: The prior, as one number for each parameter.
    """

    def __init__(
        self, function: Callable[[Tensor, Tensor], Tensor], mean: Any, std: Any, size: Any = None
    ) -> None:
        self.mean, self.std = (torch.tensor(np.ravel(x), dtype=torch.float64) for x in (mean, std))
        if self.mean.shape != self.std.shape or not (self.std > 0).all():
            raise InputError("Give each parameter a mean, and a std above 0.")
        super().__init__(lambda x: function(x, self.mean.to(x).expand(len(x), -1)), size)
        self.label = getattr(function, "__name__", "function")
        self._full = function

    def sized(self, shape: tuple[int, ...], channels: int = 1) -> "Parametric":
        twin = super().sized(shape, channels)
        twin.linear = twin.regular = False
        return twin

    def at(self, theta: Tensor) -> Function:
        twin = self.copy()
        twin._function = lambda x: self._full(x, theta)
        return twin
