"""One optimiser for every energy: L-BFGS, with each item of a batch on its own path."""

from collections import deque
from collections.abc import Callable

import torch
from torch import Tensor

Energy = Callable[[Tensor], Tensor]
"""(N, unknowns) → (N,)."""

_MEMORY = 8


def value_and_gradient(energy: Energy, point: Tensor) -> tuple[Tensor, Tensor]:
    with torch.enable_grad():
        point = point.detach().requires_grad_()
        value = energy(point)
        return value.detach(), torch.autograd.grad(value.sum(), point)[0]


def minimise(energy: Energy, start: Tensor, steps: int) -> Tensor:
    """Each step takes one gradient. An item whose step fails stays put, and tries a shorter one."""

    def inner(a: Tensor, b: Tensor) -> Tensor:
        return torch.linalg.vecdot(a, b)[:, None]

    point = start
    (value, gradient) = value_and_gradient(energy, start)
    first = gradient.norm(dim=1, keepdim=True)
    scale = 1 / (first + 1e-30)
    length = torch.ones_like(first)
    history: deque[tuple[Tensor, Tensor, Tensor]] = deque(maxlen=_MEMORY)
    finest = 1e-9 if start.dtype == torch.float64 else 1e-6
    for _ in range(steps):
        active = (gradient.norm(dim=1, keepdim=True) > finest * first) & (length > 1e-9)
        if not active.any():
            break
        direction = -gradient
        shares = []
        for moved, turned, weight in reversed(history):
            shares.append(weight * inner(moved, direction))
            direction.addcmul_(shares[-1], turned, value=-1)
        direction *= scale
        for (moved, turned, weight), share in zip(history, reversed(shares), strict=True):
            direction.addcmul_(share - weight * inner(turned, direction), moved)
        step = length * direction
        new_value, new_gradient = value_and_gradient(energy, point + step)
        enough = new_value[:, None] <= value[:, None] + 1e-4 * inner(gradient, step)
        taken = active & enough & new_gradient.sum(1, keepdim=True).isfinite()

        turned = (new_gradient - gradient).where(taken, 0)
        curvature = inner(step, turned)
        if (curved := curvature > 1e-30).any():
            history.append((step.where(taken, 0), turned, curvature.reciprocal().where(curved, 0)))
        scale = (curvature / inner(turned, turned)).where(curved, scale * (1 + taken))
        point = (point + step).where(taken, point)
        gradient = new_gradient.where(taken, gradient)
        value = new_value.where(taken[:, 0], value)
        length = (length / 3).where(~taken, 1)
    return point
