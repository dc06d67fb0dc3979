"""Integrators for dx/dt = velocity(x, t)."""

import functools
from collections.abc import Callable

import numpy as np
from torch import Tensor

Velocity = Callable[[Tensor, float], Tensor]


def adams(
    velocity: Velocity, x: Tensor, times: tuple[float, ...], first: Tensor, order: int = 2
) -> Tensor:
    """Adams predictor-corrector steps, with one velocity call at each inner point of `times`.

    `first` is the velocity at the start. Each step extrapolates the last `order` velocities, and is
    redone with the new one once that is known. The last step is only predicted.
    """
    known = [first]
    for step in range(1, len(times)):
        start, end, nodes = times[step - 1], times[step], times[step - len(known) : step]
        predicted = _advance(x, known, _weights(nodes, start, end))
        if step == len(times) - 1:
            return predicted
        known.append(velocity(predicted, end))
        x = _advance(x, known, _weights((*nodes, end), start, end))
        known = known[-order:]
    return x


def _advance(x: Tensor, velocities: list[Tensor], weights: list[float]) -> Tensor:
    for velocity, weight in zip(velocities, weights, strict=True):
        x = x.add(velocity, alpha=weight)
    return x


@functools.cache
def _weights(nodes: tuple[float, ...], start: float, end: float) -> list[float]:
    """The quadrature on `nodes` that is exact over [start, end] for polynomials through them."""
    powers = np.arange(1, len(nodes) + 1)
    basis = np.vander(np.subtract(nodes, start), increasing=True).T
    return np.linalg.solve(basis, (end - start) ** powers / powers).tolist()
