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
    """L-BFGS with a backtracking line search, from `start`, (N, unknowns).

    Each of the `steps` takes one gradient. An item whose step fails the Armijo condition stays
    where it is, and tries a shorter one. The history holds the steps s, the changes y in the
    gradient, and ρ = 1 / sᵀy.
    """

    def inner(a: Tensor, b: Tensor) -> Tensor:
        return torch.linalg.vecdot(a, b)[:, None]

    point = start
    value, gradient = value_and_gradient(energy, start)
    first_norm = gradient.norm(dim=1, keepdim=True)
    scale = 1 / (first_norm + 1e-30)
    step_size = torch.ones_like(first_norm)
    history: deque[tuple[Tensor, Tensor, Tensor]] = deque(maxlen=_MEMORY)
    tolerance = 1e-9 if start.dtype == torch.float64 else 1e-6
    for _ in range(steps):
        active = (gradient.norm(dim=1, keepdim=True) > tolerance * first_norm) & (step_size > 1e-9)
        if not active.any():
            break

        # The two-loop recursion.
        direction = -gradient
        alphas = []
        for s, y, rho in reversed(history):
            alphas.append(rho * inner(s, direction))
            direction.addcmul_(alphas[-1], y, value=-1)
        direction *= scale
        for (s, y, rho), alpha in zip(history, reversed(alphas), strict=True):
            direction.addcmul_(alpha - rho * inner(y, direction), s)

        step = step_size * direction
        new_value, new_gradient = value_and_gradient(energy, point + step)
        armijo = new_value[:, None] <= value[:, None] + 1e-4 * inner(gradient, step)
        accepted = active & armijo & new_gradient.sum(1, keepdim=True).isfinite()

        y = (new_gradient - gradient).where(accepted, 0)
        curvature = inner(step, y)
        convex = curvature > 1e-30
        if convex.any():
            history.append((step.where(accepted, 0), y, curvature.reciprocal().where(convex, 0)))
        fallback_scale = (2 * scale).where(accepted, scale)
        scale = (curvature / inner(y, y)).where(convex, fallback_scale)
        point = (point + step).where(accepted, point)
        gradient = new_gradient.where(accepted, gradient)
        value = new_value.where(accepted[:, 0], value)
        step_size = (step_size / 3).where(~accepted, 1)
    return point
