"""Principal components, also known as EOF or POD."""

import math

import torch
from torch import Tensor

from dawnsi.fourier import Shape
from dawnsi.priors.base import Prior


class Dictionary(Prior):
    """x = mean + Σ αₖ sₖ uₖ, with the `basis` u, the `scales` s and a standard normal α.

    `rest` is the std of what that leaves out.
    """

    mean: Tensor
    basis: Tensor
    """(components, values), orthonormal."""
    scales: Tensor
    rest: Tensor

    def __init__(self, shape: Shape, components: int) -> None:
        super().__init__(shape)
        self.values = math.prod(shape)
        self.unknowns = components
        self.register_buffer("mean", torch.zeros(self.values))
        self.register_buffer("basis", torch.zeros(components, self.values))
        self.register_buffer("scales", torch.ones(components))
        self.register_buffer("rest", torch.zeros(()))

    def fit(self, signals: Tensor, floor: float = 0) -> None:
        """`floor` is the std of white noise that is thought of as added to every signal."""
        flat = signals.flatten(1)
        self.mean.copy_(flat.mean(0))
        centred = flat - self.mean
        omitted = self.values - self.unknowns
        rest = 0.0
        if omitted:  # what the components of nine tenths leave of the last tenth
            fitted, held_out = centred.tensor_split([len(flat) * 9 // 10])
            basis = _components(fitted, self.unknowns)[0]
            rest = float((held_out - held_out @ basis.T @ basis).square().sum(1).mean()) / omitted
        basis, variances = _components(centred, self.unknowns)
        self.basis.copy_(basis)
        self.scales.copy_((variances.clamp(min=rest) + floor**2).sqrt())
        self.rest.fill_(math.sqrt(rest + floor**2))

    def forward(self, u: Tensor) -> tuple[Tensor, Tensor]:
        x = self.mean + (u * self.scales) @ self.basis
        return x.reshape(-1, *self.shape), u.square().sum(1) / 2

    def leftover(self) -> Tensor:
        return self.rest

    def whiten(self, x: Tensor) -> Tensor:
        """An invertible map to vectors whose covariance is 1, in the same directions."""
        return self._scaled(x.flatten(1) - self.mean, 1 / self.scales, 1 / self.rest)

    def unwhiten(self, white: Tensor) -> Tensor:
        return (self.mean + self._scaled(white, self.scales, self.rest)).reshape(-1, *self.shape)

    def log_volume(self) -> Tensor:
        """log |det| of `unwhiten`."""
        return self.scales.log().sum() + (self.values - self.unknowns) * self.rest.log()

    def _scaled(self, x: Tensor, along: Tensor, across: Tensor) -> Tensor:
        """Multiply x by `along` in each direction of the basis, and by `across` in all others."""
        return x * across + (x @ self.basis.T * (along - across)) @ self.basis


def _components(centred: Tensor, number: int) -> tuple[Tensor, Tensor]:
    """The strongest directions, as rows, and their variances."""
    if len(centred) >= centred.shape[1]:
        variances, vectors = torch.linalg.eigh((centred.T @ centred).cpu().double())
        basis = vectors.flip(1).T
        variances = variances.flip(0)
    else:
        _, singular, basis = torch.linalg.svd(centred.cpu(), full_matrices=False)
        variances = singular.square()
    return basis[:number].to(centred), (variances[:number] / (len(centred) - 1)).to(centred)
