"""Integrators for dx/dt = velocity(x, t)."""

import functools
from collections.abc import Callable

import numpy as np
from torch import Tensor

Velocity = Callable[[Tensor, float], Tensor]


def runge_kutta(velocity: Velocity, x: Tensor, steps: int) -> Tensor:
    """Eq. 4 from t = 0 to 1 by the classical fourth-order rule, with four calls a step."""
    h = 1 / steps
    for step in range(steps):
        first = velocity(x, step * h)
        second = velocity(x + h / 2 * first, (step + 0.5) * h)
        third = velocity(x + h / 2 * second, (step + 0.5) * h)
        fourth = velocity(x + h * third, (step + 1) * h)
        x = x + h / 6 * (first + 2 * (second + third) + fourth)
    return x


def stochastic_heun(
    velocity: Velocity, x: Tensor, steps: int, noise: Callable[[], Tensor]
) -> Tensor:
    """The SDE with the same distribution at every t as the ODE of a straight path from N(0, I).

    There the score is (t v − x) / (1 − t), so adding (1 − t) of Langevin dynamics gives

        dx = (v + t v − x) dt + √(2 (1 − t)) dW.
    """

    def drift(x: Tensor, time: float) -> Tensor:
        return (1 + time) * velocity(x, time) - x

    h = 1 / steps
    for step in range(steps):
        first = drift(x, step * h)
        kicked = x + (2 * h * (1 - (step + 0.5) * h)) ** 0.5 * noise()
        x = kicked + h / 2 * (first + drift(kicked + h * first, (step + 1) * h))
    return x


def two_calls(velocity: Velocity, x: Tensor) -> Tensor:
    """A two-stage Runge-Kutta rule for the rescaled path, whose velocity starts at zero.

    Its constants are distilled: fitted by least squares to where 23 calls end, on trained models.
    """
    early = velocity(x, 0.3)
    late = velocity(x.add(early, alpha=0.72), 0.67)
    return _advance(x, [early, late], [0.44, 0.4])


def adams(
    velocity: Velocity, x: Tensor, times: tuple[float, ...], first: Tensor, order: int = 2
) -> Tensor:
    """Adams predictor-corrector steps, with one velocity call at each inner point of `times`.

    `first` is the velocity at the start. Each step extrapolates the last `order` velocities, and is
    redone with the new one once that is known. The last step is only predicted.
    """
    known = [first]
    for step in range(1, len(times)):
        start = times[step - 1]
        end = times[step]
        nodes = times[step - len(known) : step]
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
