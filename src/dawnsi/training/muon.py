"""Muon: momentum whose update is orthogonalised (Jordan et al., 2024), for convolutions."""

from collections.abc import Sequence

import torch
from torch import Tensor

_MOMENTUM = 0.95
_STEPS = 3


class Muon:
    """`torch.optim.Muon` takes only matrices, one at a time. This batches kernels of one shape."""

    def __init__(self, networks: Sequence[Sequence[Tensor]]) -> None:
        """The kernels come network by network, since a network can sit out a step."""
        self.groups = [
            [weight for weight in weights if weight.shape == shape]
            for weights in networks
            for shape in dict.fromkeys(weight.shape for weight in weights)
        ]
        self.momenta = [torch.zeros_like(_matrices(group)) for group in self.groups]

    @torch.no_grad()
    def step(self, rate: float, decay: float) -> None:
        for weights, momentum in zip(self.groups, self.momenta, strict=True):
            gradients = [weight.grad for weight in weights if weight.grad is not None]
            if not gradients:
                continue
            gradient = _matrices(gradients)
            momentum.lerp_(gradient, 1 - _MOMENTUM)
            updates = orthogonalise(gradient.lerp_(momentum, _MOMENTUM))
            size = rate * max(1, updates.shape[1] / updates.shape[2]) ** 0.5
            for weight, update in zip(weights, updates, strict=True):
                kernel = weight.movedim(1, -1)
                kernel.mul_(1 - rate * decay).add_(update.reshape(kernel.shape), alpha=-size)


def orthogonalise(matrices: Tensor) -> Tensor:
    """Bring the singular values of each of (B, rows, columns) near 1, by Newton-Schulz steps."""
    if matrices.shape[1] > matrices.shape[2]:
        return orthogonalise(matrices.mT).mT
    # Each step multiplies from the left by a polynomial in the small Gram matrix, so the steps are
    # gathered there, and the wide matrices are touched only twice.
    gram = matrices @ matrices.mT
    squared_norm = gram.diagonal(dim1=1, dim2=2).sum(1)[:, None, None] + 1e-24
    eye = torch.eye(gram.shape[1], device=gram.device)
    gram = gram / squared_norm
    total = eye * squared_norm.rsqrt()
    for step in range(_STEPS):
        factor = gram.baddbmm(gram, gram, beta=-4.775, alpha=2.0315).add_(eye, alpha=3.4445)
        total = factor @ total
        if step + 1 < _STEPS:
            gram = factor @ gram @ factor
    return total @ matrices


def _matrices(kernels: Sequence[Tensor]) -> Tensor:
    return torch.stack([kernel.detach().movedim(1, -1).flatten(1) for kernel in kernels])
