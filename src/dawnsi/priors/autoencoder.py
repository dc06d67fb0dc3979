"""A variational autoencoder (Kingma and Welling, 2014). The unknowns are its code."""

import torch
from torch import Tensor, nn

from dawnsi.fourier import Shape
from dawnsi.nets import perceptron
from dawnsi.priors.base import Prior


class Autoencoder(Prior):
    """x = mean + decoder(u), for a standard normal code u of `code` numbers."""

    mean: Tensor

    def __init__(self, shape: Shape, code: int, width: int) -> None:
        super().__init__(shape)
        values = self.unknowns
        self.unknowns = code
        self.encoder = perceptron(values, width, 2 * code)
        self.decoder = perceptron(code, width, values)
        self.log_rest = nn.Parameter(torch.tensor(-1.0))
        """The log std of what the decoder leaves out."""
        self.register_buffer("mean", torch.zeros(values))

    def forward(self, u: Tensor) -> tuple[Tensor, Tensor]:
        return (self.mean + self.decoder(u)).reshape(-1, *self.shape), u.square().sum(1) / 2

    def leftover(self) -> Tensor:
        return self.log_rest.exp()

    def negative_bound(self, x: Tensor, generator: torch.Generator) -> Tensor:
        """Minus the evidence lower bound, up to a constant: (N,)."""
        centre, log_std = self.encoder(x.flatten(1) - self.mean).chunk(2, dim=1)
        white = torch.randn(centre.shape, device=x.device, generator=generator)
        decoded, _ = self(centre + log_std.exp() * white)
        residual = (decoded - x).flatten(1) / self.log_rest.exp()
        divergence = (centre.square() + (2 * log_std).exp()) / 2 - log_std
        return (residual.square() / 2 + self.log_rest).sum(1) + divergence.sum(1)
