"""Hamiltonian Monte Carlo (Neal, 2011), for the density exp(−energy).

Each transition draws a fresh momentum, follows a leapfrog trajectory, and accepts its end by a
Metropolis test. A trajectory is long enough to cross the widest direction of the posterior.
"""

import math
from collections.abc import Callable, Iterator
from typing import NamedTuple

import torch
from torch import Tensor

from dawnsi.linalg import LinearMap, normal_cdf
from dawnsi.optim.lbfgs import Energy, value_and_gradient

_TARGET_ACCEPTANCE = 0.75
_MAX_LEAPFROG_STEPS = 60
_MAX_WHITENED = 1024  # unknowns


class Tuning(NamedTuple):
    step_size: float
    trajectory_length: float


class HamiltonianChains:
    """Markov chains from `start`, (chains, unknowns). `noise()` gives white noise of that shape."""

    def __init__(
        self,
        energy: Energy,
        start: Tensor,
        noise: Callable[[], Tensor],
        tuning: Tuning | None = None,
    ) -> None:
        self.energy = energy
        self.noise = noise
        self.point = start
        self.value, self.gradient = value_and_gradient(energy, start)
        self.tuning = tuning or Tuning(self._first_step(), 0)

    def warm_up(self, transitions: int) -> None:
        """Adapt the step size to the target acceptance, and the length to the chains' spread."""
        for number in range(transitions):
            before = self.point
            gain = 2 / math.sqrt(1 + number)
            step_size, length = self.tuning
            step_size *= math.exp(gain * (self.transition() - _TARGET_ACCEPTANCE))
            # Chains may sit in different modes, so how far they moved also bounds the width.
            moved = (self.point - before).square().mean(0).sqrt()
            spread = torch.minimum(self.point.std(0), 2 * moved)
            self.tuning = Tuning(step_size, max(1.3 * float(spread.max()), 0.7 * length))

    def states(self, transitions: int) -> Iterator[Tensor]:
        """The chains' positions after each of so many further transitions."""
        for _ in range(transitions):
            self.transition()
            yield self.point

    def transition(self) -> float:
        """Move each chain along one trajectory. Returns the mean acceptance probability."""
        step_size, length = self.tuning
        steps = min(max(round(length / step_size), 3), _MAX_LEAPFROG_STEPS)
        step = step_size * (0.5 + self._uniform())
        threshold = self._uniform()
        momentum = self.noise()
        hamiltonian = self.value + momentum.square().sum(1) / 2
        point = self.point
        gradient = self.gradient
        for _ in range(steps):
            momentum = momentum - step / 2 * gradient
            point = point + step * momentum
            value, gradient = value_and_gradient(self.energy, point)
            momentum = momentum - step / 2 * gradient
        log_ratio = hamiltonian - value - momentum.square().sum(1) / 2
        acceptance = log_ratio.exp().nan_to_num(0).clamp(max=1)
        accepted = threshold < acceptance[:, None]
        self.point = point.where(accepted, self.point)
        self.gradient = gradient.where(accepted, self.gradient)
        self.value = value.where(accepted[:, 0], self.value)
        return float(acceptance.mean())

    def _uniform(self) -> Tensor:
        return normal_cdf(self.noise()[:, :1])

    def _first_step(self) -> float:
        """From the energy's steepest curvature, by the power method on differences of gradients."""
        direction = self.noise()
        for _ in range(4):
            direction = 1e-2 * direction / (direction.norm(dim=1, keepdim=True) + 1e-30)
            direction = value_and_gradient(self.energy, self.point + direction)[1] - self.gradient
        curvature = float(direction.norm(dim=1).median()) / 1e-2
        return 0.5 / math.sqrt(curvature + 1e-12) / self.point.shape[1] ** 0.25


def whitening(energy: Energy, point: Tensor) -> tuple[LinearMap, LinearMap]:
    """A linear change of variables that makes the Hessian at `point`, (1, unknowns), the identity.

    Without it, a precise measurement forces steps too short to cross what it leaves open. The
    Hessian is taken by central differences, so large problems keep their variables.

    Returns:
        The map from whitened variables to the energy's, and its inverse.
    """
    size = point.shape[1]
    if size > _MAX_WHITENED:
        return lambda z: z, lambda x: x
    step = 1e-5 if point.dtype == torch.float64 else 1e-2
    shifts = (step * torch.eye(size).to(point)).split(128)
    rows = [
        value_and_gradient(energy, point + d)[1] - value_and_gradient(energy, point - d)[1]
        for d in shifts
    ]
    hessian = torch.cat(rows).cpu().double().nan_to_num() / (2 * step)
    curvatures, eigenvectors = torch.linalg.eigh((hessian + hessian.T) / 2)
    tolerance = 1e-14 if point.dtype == torch.float64 else 1e-6
    floor = curvatures.abs().max() * tolerance + 1e-30
    widths = curvatures.abs().clamp(min=floor).rsqrt()
    colouring = (eigenvectors * widths).T.to(point)
    whitening_matrix = (eigenvectors / widths).to(point)
    return lambda z: point + z @ colouring, lambda x: (x - point) @ whitening_matrix
