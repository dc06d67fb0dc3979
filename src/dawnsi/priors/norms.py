"""Priors that penalise a norm of the signal, or of its gradient."""

from typing import Literal

import torch
from torch import Tensor

from dawnsi.fourier import Shape
from dawnsi.priors.base import Prior

Kind = Literal["tikhonov", "gradient", "l1", "tv"]
_SMOOTHING = 0.01  # of the scale 1 / weight, below which a kink is smoothed


class Norm(Prior):
    """weight · ½‖x‖², ½‖∇x‖², ‖x‖₁ or Σ|∇x|. The weight is one for all, or one an item."""

    def __init__(self, shape: Shape, kind: Kind, weight: Tensor) -> None:
        super().__init__(shape)
        self.kind = kind
        self.weight = weight

    @staticmethod
    def degree(kind: Kind) -> int:
        """The p for which the penalty grows as the p-th power of the signal."""
        return 2 if kind in ("tikhonov", "gradient") else 1

    def forward(self, u: Tensor) -> tuple[Tensor, Tensor]:
        x = u.reshape(-1, *self.shape)
        if self.kind in ("tikhonov", "l1"):
            squares = u.square()
        else:
            steps = [x.diff(dim=a, append=x.narrow(a, x.shape[a] - 1, 1)) for a in range(2, x.ndim)]
            squares = torch.cat(steps, 1).square().sum(1).flatten(1)
        weight = self.weight[:, None].to(u)
        if self.degree(self.kind) == 2:
            return x, (weight * squares).sum(1) / 2
        return x, (weight.square() * squares + _SMOOTHING**2).sqrt().sum(1)

    def gaussian_energy(self, u: Tensor) -> Tensor:
        if self.degree(self.kind) == 2:
            return self(u)[1]
        kind: Kind = "tikhonov" if self.kind == "l1" else "gradient"
        return Norm(self.shape, kind, self.weight.square() / 2)(u)[1]
