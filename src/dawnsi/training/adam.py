"""Adam, without `torch.optim.Optimizer`, whose import of the compiler takes seconds."""

from collections.abc import Sequence

import torch
from torch import Tensor
from torch.optim.adam import adam


class Adam:
    def __init__(self, weights: Sequence[Tensor]) -> None:
        self.state = {
            weight: {
                "exp_avg": torch.zeros_like(weight),
                "exp_avg_sq": torch.zeros_like(weight),
                "step": weight.new_zeros(()),
            }
            for weight in weights
        }

    @torch.no_grad()
    def step(self, rate: float) -> None:
        used = [
            (x, x.grad, *state.values()) for x, state in self.state.items() if x.grad is not None
        ]
        if not used:
            return
        weights, gradients, means, squares, steps = map(list, zip(*used, strict=True))
        adam(
            weights, gradients, means, squares, [], steps, fused=True, amsgrad=False,
            beta1=0.9, beta2=0.99, lr=rate, weight_decay=0, eps=1e-8, maximize=False,
        )  # fmt: skip
