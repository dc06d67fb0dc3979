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

    Args:
        system: A, on the grid of the unknowns d.
        problem: Gives the weights w.
        residual: What the current estimate leaves of the measurement.
        signal_to_noise: The prior's power over σ², on the half spectrum of the grid.
        steps: The number of iterations.
        start: The d to start from. The default is 0.
    """
    mean_weight: Tensor | float = 1
    if problem.weights is not None:
        mean_weight = per_item(item_mean(problem.weights), signal_to_noise)
    penalty = signal_to_noise.reciprocal()
    underdetermined = residual[0].numel() < problem.channels * math.prod(system.grid)
    if underdetermined and not problem.operator.gridded:
        gain = signal_to_noise
    else:
        gain = (mean_weight * system.gram + penalty).reciprocal()

    def normal(d: Tensor) -> Tensor:
        return system.adjoint(problem.weigh(system.forward(d))) + fourier.apply_filter(d, penalty)

    def precondition(d: Tensor) -> Tensor:
        return fourier.apply_filter(d, gain)

    target = system.adjoint(problem.weigh(residual))
    if start is None:
        return conjugate_gradient(normal, target, steps, precondition)
    return start + conjugate_gradient(normal, target - normal(start), steps, precondition)


def best_constant(problem: Problem) -> tuple[Tensor, Tensor]:
    """The constant signal that fits best, (N, C, 1, ...), and what it leaves of the measurement."""
    flat = problem.operator.flat_response(problem.shape, problem.measurement.device)
    flat = flat.expand_as(problem.measurement)
    first_axis = 2 if problem.operator.channelwise else 1
    axes = tuple(range(first_axis, flat.ndim))
    correlation = problem.weigh(flat * problem.measurement).sum(axes, keepdim=True)
    squared_norm = problem.weigh(flat * flat).sum(axes, keepdim=True)
    observable = squared_norm > 1e-6 * flat[0, 0].numel() * flat.abs().max() ** 2
    level = torch.where(observable, correlation / squared_norm, 0)
    residual = problem.measurement - level * flat
    level = level.flatten(1).expand(-1, problem.channels)
    return level.reshape(*level.shape, *[1] * len(problem.shape)), residual


def best_plane(problem: Problem, system: System) -> tuple[Tensor, Tensor]:
    """As `best_constant`, with a slope along each axis if the border is open, on the system's grid.

    The scene keeps that slope past the border, so that the residual has no jump between opposite
    borders.
    """
    scene, residual = best_constant(problem)
    if system.grid == system.shape or not problem.operator.local:
        return scene, residual
    axes = tuple(range(2, residual.ndim))
    for axis, (length, n, end) in enumerate(
        zip(system.grid, system.shape, system.ends, strict=True)
    ):
        index = torch.arange(length).to(residual)
        position = (index - length).where(index > end, index)  # the rest lies before the frame
        ramp = (position - (n - 1) / 2).reshape(-1, *[1] * (len(axes) - 1 - axis))
        measured = system.forward(ramp.expand(1, 1, *system.grid))
        offset = measured.mean()
        measured = measured - offset
        slope = (residual * measured).sum(axes, keepdim=True) / (measured.square().sum() + 1e-30)
        scene = scene + slope * (ramp - offset)
        residual = residual - slope * measured
    return scene, residual
