"""Linear estimates: the posterior mean under a stationary Gaussian prior."""

import math

import torch
from torch import Tensor

from dawnsi import fourier
from dawnsi.linalg import conjugate_gradient, item_mean, per_item
from dawnsi.operators import System
from dawnsi.problem import Problem


def gaussian_step(
    system: System,
    problem: Problem,
    residual: Tensor,
    signal_to_noise: Tensor,
    steps: int,
    start: Tensor | None = None,
) -> Tensor:
    """argmin ‖A d − residual‖²_w + ‖d‖² / signal_to_noise, the last on the half spectrum.

    By conjugate gradients, preconditioned with the filter that would solve it if AᵀA were one.
    Where AᵀA is nothing like a filter and has a null space, the prior alone preconditions better.
    """
    share = 1 if problem.weights is None else per_item(item_mean(problem.weights), signal_to_noise)
    penalty = signal_to_noise.reciprocal()
    ease = (share * system.gram + penalty).reciprocal()
    underdetermined = residual[0].numel() < problem.channels * math.prod(system.grid)
    if underdetermined and not problem.operator.gridded:
        ease = signal_to_noise

    def normal(d: Tensor) -> Tensor:
        return system.adjoint(problem.weigh(system.forward(d))) + fourier.apply_filter(d, penalty)

    target = system.adjoint(problem.weigh(residual))
    target = target if start is None else target - normal(start)
    step = conjugate_gradient(normal, target, steps, lambda x: fourier.apply_filter(x, ease))
    return step if start is None else start + step


def best_constant(problem: Problem) -> tuple[Tensor, Tensor]:
    """The constant signal that fits best, (N, C, 1, ...), and what it leaves of the measurement."""
    flat = problem.operator.flat_response(problem.shape, problem.measurement.device).expand_as(
        problem.measurement
    )
    axes = tuple(range(2 if problem.operator.channelwise else 1, flat.ndim))
    fit, size = (
        problem.weigh(flat * x).sum(axes, keepdim=True) for x in (problem.measurement, flat)
    )
    level = torch.where(size > 1e-6 * flat[0, 0].numel() * flat.abs().max() ** 2, fit / size, 0)
    residual = problem.measurement - level * flat
    level = level.flatten(1).expand(-1, problem.channels)
    return level.reshape(*level.shape, *[1] * len(problem.shape)), residual


def best_plane(problem: Problem, system: System) -> tuple[Tensor, Tensor]:
    """As `best_constant`, on the system's grid. Past an open border the scene keeps its slope, so
    that what is left joins up with the opposite border."""
    scene, residual = best_constant(problem)
    if system.grid == system.shape or not problem.operator.local:
        return scene, residual
    axes = tuple(range(2, residual.ndim))
    for axis, (length, n, end) in enumerate(
        zip(system.grid, system.shape, system.ends, strict=True)
    ):
        place = torch.arange(length).to(residual)
        ramp = (place - length * (place > end) - (n - 1) / 2).reshape(
            -1, *[1] * (len(axes) - 1 - axis)
        )
        measured = system.forward(ramp.expand(1, 1, *system.grid))
        offset = measured.mean()
        measured = measured - offset
        slope = (residual * measured).sum(axes, keepdim=True) / (measured.square().sum() + 1e-30)
        scene = scene + slope * (ramp - offset)
        residual = residual - slope * measured
    return scene, residual
