"""What the optimiser and the sampler need of a prior."""

import math

from torch import Tensor, nn

from dawnsi.fourier import Shape


class Prior(nn.Module):
    """A density over unknowns u, (N, unknowns), that stand for signals of `shape`, (C, *spatial).

    This one is flat, and u is the signal itself, which gives maximum likelihood.
    """

    def __init__(self, shape: Shape) -> None:
        super().__init__()
        self.shape = shape
        self.unknowns = math.prod(shape)

    def forward(self, u: Tensor) -> tuple[Tensor, Tensor]:
        """The signals, and −log p(u) up to a constant."""
        return u.reshape(-1, *self.shape), u.new_zeros(len(u))

    def leftover(self) -> Tensor | float:
        """The std of the part of a signal that the unknowns cannot express."""
        return 0

    def gaussian_energy(self, u: Tensor) -> Tensor:
        """The energy of a Gaussian of about the same width, whose Hessian preconditions HMC."""
        return u.square().sum(1) / 2
