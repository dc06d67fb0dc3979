"""Batched linear algebra. The first axis always counts independent problems."""

from collections.abc import Callable

import numpy as np
import torch
from torch import Tensor

LinearMap = Callable[[Tensor], Tensor]


def per_item(values: Tensor, like: Tensor) -> Tensor:
    """Shape one value an item, (N,), to broadcast against `like`, (N, ...)."""
    return values.reshape(-1, *[1] * (like.ndim - 1))


def item_mean(x: Tensor) -> Tensor:
    """(N, ...) → (N,)."""
    return x.flatten(1).mean(1)


def item_range(x: Tensor) -> Tensor:
    """max − min of each item: (N, ...) → (N,)."""
    return x.flatten(1).amax(1) - x.flatten(1).amin(1)


def by_channel(x: Tensor) -> Tensor:
    """All values of each channel: (N, C, ...) → (C, values)."""
    return x.transpose(0, 1).flatten(1)


def normal_cdf(x: Tensor) -> Tensor:
    """Turns standard normal draws into uniform ones."""
    return (1 + torch.erf(x * 0.5**0.5)) / 2


def interpolate(x: Tensor, knots: Tensor, values: Tensor) -> Tensor:
    """Piecewise-linear look-up, constant beyond the ends.

    With ascending `knots` (K,) and `values` (K, ...), the result is (*x.shape, ...).
    """
    right = torch.bucketize(x.contiguous(), knots).clamp(max=len(knots) - 1)
    left = (right - 1).clamp(min=0)
    weight = ((x - knots[left]) / (knots[right] - knots[left]).clamp(min=1e-12)).clamp(0, 1)
    return values[left].lerp(values[right], weight.reshape(x.shape + (1,) * (values.ndim - 1)))


def conjugate_gradient(
    matrix: LinearMap, target: Tensor, steps: int, preconditioner: LinearMap = lambda x: x
) -> Tensor:
    """Solve M x = target for a symmetric positive definite M, starting from zero.

    The number of steps is fixed, so that an item's answer does not depend on its batch.
    """

    def inner(a: Tensor, b: Tensor) -> Tensor:
        return per_item(item_mean(a * b), a)

    tiny = torch.finfo(target.dtype).tiny
    solution = torch.zeros_like(target)
    direction = torch.zeros_like(target)
    residual = target
    previous_rho = torch.ones_like(inner(target, target))
    for _ in range(steps):
        preconditioned = preconditioner(residual)
        rho = inner(residual, preconditioned)
        direction = preconditioned + rho / previous_rho.clamp(min=tiny) * direction
        image = matrix(direction)
        curvature = inner(direction, image)
        step_size = torch.where(curvature > tiny, rho / curvature, 0.0)
        solution = solution + step_size * direction
        residual = residual - step_size * image
        previous_rho = rho
    return solution


def largest_eigenvalue(matrix: LinearMap, start: Tensor, steps: int) -> float:
    """A lower bound on a symmetric map's largest eigenvalue, by Lanczos iteration.

    All of `start` is one vector, and not a batch.
    """
    vector = start / start.norm()
    previous = torch.zeros_like(start)
    off_diagonal = 0.0
    tridiagonal = torch.zeros(steps + 1, steps + 1, dtype=torch.float64)
    for step in range(steps):
        image = matrix(vector) - off_diagonal * previous
        diagonal = float((image * vector).sum())
        tridiagonal[step, step] = diagonal
        image = image - diagonal * vector
        off_diagonal = float(image.norm())
        if not off_diagonal > 1e-5 * abs(diagonal):
            break
        tridiagonal[step + 1, step] = off_diagonal
        previous = vector
        vector = image / off_diagonal
    return float(torch.linalg.eigvalsh(tridiagonal[:steps, :steps])[-1])


def row_products(rows: np.ndarray, vector: np.ndarray) -> np.ndarray:
    """`rows @ vector` without NumPy's BLAS, whose threads would spin and hold up PyTorch's."""
    return np.einsum("...k,k->...", rows, np.ascontiguousarray(vector))
