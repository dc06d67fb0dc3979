"""Normalising flows and autoregressive densities, built from zuko's transforms."""

import math
from typing import Any

import torch
from torch import Tensor, nn

from dawnsi.nets import perceptron
from dawnsi.priors.base import Prior
from dawnsi.priors.dictionary import Dictionary

_SPLINES_UP_TO = 8  # components; with more, affine maps are flexible enough and far quicker


class Flow(Prior):
    """z = f(x): whiten; transform the `leading` components; shift the others by what those predict.

    It starts as the Gaussian of the principal components. Its unknowns are the whitened signal,
    which changes no optimum but makes it far easier to find.
    """

    def __init__(
        self, dictionary: Dictionary, leading: int, layers: int, width: int, autoregressive: bool
    ) -> None:
        import zuko

        super().__init__(dictionary.shape)
        self.dictionary = dictionary
        self.leading = leading
        kind: Any = zuko.flows.MAF if autoregressive or leading == 1 else zuko.flows.NICE
        options: dict[str, Any] = {"transforms": 1 if autoregressive else layers}
        if leading > 1:
            options["hidden_features"] = (width, width)
            options["activation"] = nn.SiLU
        if leading <= _SPLINES_UP_TO:
            options["univariate"] = zuko.transforms.MonotonicRQSTransform
            options["shapes"] = [(8,), (8,), (7,)]
        self.transform = kind(leading, **options).transform
        self.shift = None
        if leading < self.unknowns:
            self.shift = perceptron(leading, 2 * width, self.unknowns)
        for step in self.transform.transforms:
            last_layer = step.hyper[-1] if leading > 1 else step
            for weight in last_layer.parameters():
                nn.init.zeros_(weight)

    def normalise(self, white: Tensor) -> tuple[Tensor, Tensor]:
        """z, and log |det ∂z / ∂white|."""
        basis = self.dictionary.basis[: self.leading]
        top = white @ basis.T
        transformed, log_determinant = self.transform().call_and_ladj(top)
        return white + (transformed - top) @ basis - self._predicted(top), log_determinant

    def generate(self, z: Tensor) -> Tensor:
        """The signals for latents z: the inverse of whitening and `normalise`."""
        basis = self.dictionary.basis[: self.leading]
        transformed = z @ basis.T
        top = self.transform().inv(transformed)
        return self.dictionary.unwhiten(z + (top - transformed) @ basis + self._predicted(top))

    def log_density(self, x: Tensor) -> Tensor:
        z, log_determinant = self.normalise(self.dictionary.whiten(x))
        normal = -(z.square().sum(1) + self.unknowns * math.log(2 * math.pi)) / 2
        return normal + log_determinant - self.dictionary.log_volume()

    def forward(self, u: Tensor) -> tuple[Tensor, Tensor]:
        z, log_determinant = self.normalise(u)
        return self.dictionary.unwhiten(u), z.square().sum(1) / 2 - log_determinant

    def _predicted(self, top: Tensor) -> Tensor:
        """The shift that the leading components predict, orthogonal to them."""
        if self.shift is None:
            return torch.zeros_like(top[:, :1])
        shift = self.shift(top)
        basis = self.dictionary.basis[: self.leading]
        return shift - shift @ basis.T @ basis


class LatentFlow(Prior):
    """The same density, with the flow's latent z for its unknowns."""

    def __init__(self, flow: Flow) -> None:
        super().__init__(flow.shape)
        self.flow = flow

    def forward(self, u: Tensor) -> tuple[Tensor, Tensor]:
        return self.flow.generate(u), u.square().sum(1) / 2
