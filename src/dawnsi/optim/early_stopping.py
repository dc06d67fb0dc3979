"""Iterations that are regularised by stopping: once the residual is down to the noise."""

import itertools
from collections.abc import Iterator

import torch
from torch import Tensor

from dawnsi.linalg import item_mean, per_item
from dawnsi.optim.linear import best_constant, best_plane
from dawnsi.problem import Problem

Iterates = Iterator[tuple[Tensor, Tensor]]
"""Each estimate of the signal, with its residual."""

_DISCREPANCY = 0.97  # of the noise's power: where to stop, as a fit absorbs a little of it
_STALLED = 0.01  # the fall in the residual's power, for each e-fold of steps, that is only noise


def cgls(problem: Problem) -> Iterates:
    """Conjugate gradients on the least-squares problem, from the plane that fits best."""
    system = problem.system()
    x, residual = best_plane(problem, system)
    direction = residual.new_zeros(())
    previous = torch.ones_like(problem.sigma)
    while True:
        gradient = system.adjoint(problem.weigh(residual))
        squared_norm = gradient.square().flatten(1).sum(1)
        beta = squared_norm / previous.clamp(min=1e-30)
        direction = gradient + per_item(beta, gradient) * direction
        image = system.forward(direction)
        curvature = (problem.weigh(image) * image).flatten(1).sum(1)
        step_size = squared_norm / curvature.clamp(min=1e-30)
        x = x + per_item(step_size, direction) * direction
        residual = residual - per_item(step_size, image) * image
        previous = squared_norm
        yield system.crop(x), residual


def richardson_lucy(problem: Problem) -> Iterates:
    """Expectation maximisation for photon counts: x ← x · Aᵀ(b / A x) / Aᵀ1.

    It is accelerated by Nesterov's momentum on log x. Read noise can take values below zero, so a
    constant background is added to both b and A x.
    """
    system = problem.system()
    if problem.weights is None:
        known = torch.ones_like(problem.measurement)
    else:
        known = (problem.weights > 0).float()
    background = per_item(-problem.measurement.flatten(1).amin(1).clamp(max=0) + 1e-6, known)
    counts = known * (problem.measurement + background)
    sensitivity = system.adjoint(known)
    damping = 1e-3 * sensitivity.max()
    x = best_constant(problem)[0].clamp(min=1e-6).expand_as(sensitivity)
    previous = x
    for iteration in itertools.count():
        momentum = min(iteration / (iteration + 3), 0.9)
        extrapolated = x * (x / previous).clamp(0.5, 2) ** momentum
        predicted = system.forward(extrapolated)
        ratio = counts / (predicted.clamp(min=0) + background)
        factor = (system.adjoint(ratio) + damping) / (sensitivity + damping)
        previous = x
        x = (extrapolated * factor).clamp(min=1e-9)
        yield system.crop(extrapolated), problem.measurement - predicted


def stopped(
    iterates: Iterates, problem: Problem, fixed: Tensor | None, max_steps: int
) -> tuple[Tensor, Tensor]:
    """Run an iteration until every item has stopped.

    Args:
        iterates: From `cgls` or `richardson_lucy`.
        problem: The problem that they solve.
        fixed: The steps for each item. With None, they follow from the discrepancy principle.
        max_steps: The limit on the steps that the discrepancy principle takes.

    Returns:
        Each item's last iterate, and its number of steps, (N,).
    """
    steps = torch.zeros_like(problem.sigma)
    result = problem.sigma.new_zeros(())
    expected = _noise_power(problem)
    powers = []
    for number, (x, residual) in enumerate(iterates, start=1):
        result = x.where(per_item(steps == 0, x), result)
        if fixed is None:
            power = item_mean(problem.weigh(residual) * residual) / expected
            powers.append(power)
            fall = powers[number // 2 - 1] / power - 1
            stalled = (fall < 0.7 * _STALLED) & (number > 3)
            done = (power <= _DISCREPANCY) | stalled | (number >= max_steps)
        else:
            done = fixed.round() <= number
        steps = steps.masked_fill((steps == 0) & done, number)
        if steps.all():
            break
    return result, steps


def _noise_power(problem: Problem) -> Tensor:
    """The weighted mean square that the noise alone leaves, (N,).

    Pixels without a photon have no noise, however little their weight assumes.
    """
    variance = problem.sigma.square()
    if problem.weights is None:
        return variance
    known = item_mean((problem.weights > 0).float())
    noise = problem.noise
    if noise is None:
        return variance * known
    level = problem.measurement - per_item(noise.centre, problem.measurement)
    own = per_item(variance, level) + per_item(noise.slope, level) * level
    return item_mean(problem.weights * own.clamp(min=0))
