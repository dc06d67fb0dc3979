"""Iterations that are regularised by stopping: once the residual is down to the noise."""

from collections.abc import Iterator

import torch
from torch import Tensor

from dawnsi.linalg import item_mean, per_item
from dawnsi.optim.linear import best_constant, best_plane
from dawnsi.problem import Problem

Iterates = Iterator[tuple[Tensor, Tensor]]
"""Each estimate of the signal, with its residual."""

_FITTED = 0.97  # of the noise's power, as a fit takes up a little of it
_STALLED = 0.01  # the fall in the residual's power, for each e-fold of steps, that is only noise


def cgls(problem: Problem) -> Iterates:
    """Conjugate gradients on the least-squares problem, from the plane that fits best."""
    x, residual = best_plane(problem, system := problem.system())
    direction = residual.new_zeros(())
    previous = torch.ones_like(problem.sigma)
    while True:
        gradient = system.adjoint(problem.weigh(residual))
        size = gradient.square().flatten(1).sum(1)
        direction = gradient + per_item(size / previous.clamp(min=1e-30), gradient) * direction
        image = system.forward(direction)
        length = size / (problem.weigh(image) * image).flatten(1).sum(1).clamp(min=1e-30)
        x = x + per_item(length, direction) * direction
        residual = residual - per_item(length, image) * image
        previous = size
        yield system.crop(x), residual


def richardson_lucy(problem: Problem) -> Iterates:
    """Expectation maximisation for photon counts, hastened by Nesterov's momentum on log x.

    Values below zero, which read noise brings, are lifted by a background that the model then has.
    """
    system = problem.system()
    known = (
        torch.ones_like(problem.measurement)
        if problem.weights is None
        else (problem.weights > 0).float()
    )
    lift = per_item(-problem.measurement.flatten(1).amin(1).clamp(max=0) + 1e-6, known)
    counts = known * (problem.measurement + lift)
    reached = system.adjoint(known)
    least = 1e-3 * reached.max()
    x = before = best_constant(problem)[0].clamp(min=1e-6).expand_as(reached)
    number = 0
    while True:
        ahead = x * (x / before).clamp(0.5, 2) ** min(number / (number + 3), 0.9)
        predicted = system.forward(ahead)
        factor = (system.adjoint(counts / (predicted.clamp(min=0) + lift)) + least) / (
            reached + least
        )
        before = x
        x = (ahead * factor).clamp(min=1e-9)
        number = number + 1
        yield system.crop(ahead), problem.measurement - predicted


def stopped(
    iterates: Iterates, problem: Problem, fixed: Tensor | None, most: int
) -> tuple[Tensor, Tensor]:
    """Each item's last iterate, and its number of steps.

    Args:
        fixed: The steps for each item. With None, they follow from the discrepancy principle.
        most: The limit on the steps that are chosen.
    """
    steps = torch.zeros_like(problem.sigma)
    result = problem.sigma.new_zeros(())
    known = 1 if problem.weights is None else item_mean((problem.weights > 0).float())
    powers = []
    for number, (x, residual) in enumerate(iterates, start=1):
        result = x.where(per_item(steps == 0, x), result)
        if fixed is None:
            power = item_mean(problem.weigh(residual) * residual) / known / problem.sigma.square()
            powers.append(power)
            fall = powers[number // 2 - 1] / power - 1
            stalled = (fall < 0.7 * _STALLED) & (number > 3)
            done = (power <= _FITTED) | stalled | (number >= most)
        else:
            done = fixed.round() <= number
        steps = steps.masked_fill((steps == 0) & done, number)
        if steps.all():
            break
    return result, steps
