"""Iterations that are regularised by stopping: once the residual is down to the noise."""

from collections.abc import Iterator

import torch
from torch import Tensor

from dawnsi.linalg import item_mean, per_item
from dawnsi.noise import Observation
from dawnsi.solvers.linear import best_constant, best_plane

Iterates = Iterator[tuple[Tensor, Tensor]]
"""Each estimate of the signal, with its residual."""

_FITTED = 0.97  # of the noise's power, as a fit takes up a little of it
_STALLED = 0.01  # the fall in the residual's power, for each e-fold of steps, that is only noise


def cgls(seen: Observation) -> Iterates:
    """Conjugate gradients on the least-squares problem, from the plane that fits best."""
    x, residual = best_plane(seen, system := seen.system())
    direction = residual.new_zeros(())
    previous = torch.ones_like(seen.sigma)
    while True:
        gradient = system.adjoint(seen.weigh(residual))
        size = gradient.square().flatten(1).sum(1)
        direction = gradient + per_item(size / previous.clamp(min=1e-30), gradient) * direction
        image = system.forward(direction)
        length = size / (seen.weigh(image) * image).flatten(1).sum(1).clamp(min=1e-30)
        x = x + per_item(length, direction) * direction
        residual = residual - per_item(length, image) * image
        previous = size
        yield system.crop(x), residual


def richardson_lucy(seen: Observation) -> Iterates:
    """Expectation maximisation for photon counts, hastened by Nesterov's momentum on log x.

    Values below zero, which read noise brings, are lifted by a background that the model then has.
    """
    system = seen.system()
    known = torch.ones_like(seen.values) if seen.weights is None else (seen.weights > 0).float()
    lift = per_item(-seen.values.flatten(1).amin(1).clamp(max=0) + 1e-6, known)
    counts = known * (seen.values + lift)
    reached = system.adjoint(known)
    least = 1e-3 * reached.max()
    x = before = best_constant(seen)[0].clamp(min=1e-6).expand_as(reached)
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
        yield system.crop(ahead), seen.values - predicted


def stopped(iterates: Iterates, seen: Observation, most: int) -> Tensor:
    """The iterate at each item's number of steps, which is chosen unless `seen` has it already."""
    fixed = seen.choices.get("steps")
    steps = torch.zeros_like(seen.sigma)
    powers = []
    result = seen.sigma.new_zeros(())
    for number, (x, residual) in enumerate(iterates, start=1):
        result = x.where(per_item(steps == 0, x), result)
        if fixed is None:
            known = 1 if seen.weights is None else item_mean((seen.weights > 0).float())
            powers.append(item_mean(seen.weigh(residual) * residual) / known / seen.sigma.square())
            fall = powers[number // 2 - 1] / powers[-1] - 1
            done = (
                (powers[-1] <= _FITTED)
                | ((fall < 0.7 * _STALLED) & (number > 3))
                | (number >= most)
            )
        else:
            done = fixed.round() <= number
        steps = steps.masked_fill((steps == 0) & done, number)
        if steps.all():
            break
    seen.choices["steps"] = steps
    return result
