"""Muon: momentum whose update is orthogonalised (Jordan et al., 2024), for convolutions."""

from collections.abc import Sequence

import torch
from torch import Tensor

from dawnsi.hardware import has_fast_bfloat16

_MOMENTUM = 0.95
_STEPS = 4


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
            if not (gradients := [weight.grad for weight in weights if weight.grad is not None]):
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
    x = matrices.bfloat16() if has_fast_bfloat16(matrices.device) else matrices
    x = x * (matrices.flatten(1).norm(dim=1) + 1e-12).reciprocal().to(x.dtype)[:, None, None]
    for _ in range(_STEPS):
        gram = x @ x.mT
        x = x.baddbmm(gram.baddbmm(gram, gram, beta=-4.775, alpha=2.0315), x, beta=3.4445)
    return x.float()


def _matrices(kernels: Sequence[Tensor]) -> Tensor:
    return torch.stack([kernel.detach().movedim(1, -1).flatten(1) for kernel in kernels])
