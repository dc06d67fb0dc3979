"""One sampler for every energy: Langevin dynamics with momentum, for the density exp(−energy).

The momentum is drawn afresh after each flight, and a Metropolis test on the flight removes the
error of the steps. A flight is long enough to cross the widest direction of the posterior.
"""

import math
from collections.abc import Callable, Iterator

import torch
from torch import Tensor

from dawnsi.linalg import LinearMap
from dawnsi.solvers.optimiser import Energy, value_and_gradient

_ACCEPTED = 0.75
_LONGEST = 60
_MOST_WHITENED = 1024  # unknowns


class Chains:
    """`start` is (chains, unknowns). `noise()` gives white noise of that shape."""

    def __init__(
        self,
        energy: Energy,
        start: Tensor,
        noise: Callable[[], Tensor],
        pace: tuple[float, float] | None = None,
    ) -> None:
        self.energy = energy
        self.noise = noise
        self.point = start
        self.value, self.gradient = value_and_gradient(energy, start)
        self.pace = pace or (self._first_step(), 0)
        """The step, and the duration of a flight."""

    def warm_up(self, flights: int) -> None:
        for number in range(flights):
            before = self.point
            gain = 2 / math.sqrt(1 + number)
            step = self.pace[0] * math.exp(gain * (self.fly() - _ACCEPTED))
            # Chains may sit in different modes, so how far one flight went also bounds the width.
            spread = torch.minimum(
                self.point.std(0), 2 * (self.point - before).square().mean(0).sqrt()
            )
            self.pace = step, max(1.3 * float(spread.max()), 0.7 * self.pace[1])

    def states(self, flights: int) -> Iterator[Tensor]:
        for _ in range(flights):
            self.fly()
            yield self.point

    def fly(self) -> float:
        """Returns the share of the chains that moved."""
        steps = min(max(round(self.pace[1] / self.pace[0]), 3), _LONGEST)
        jitter, chance = (torch.special.ndtr(self.noise()[:, :1]) for _ in range(2))
        step = self.pace[0] * (0.5 + jitter)
        momentum = self.noise()
        total = self.value + momentum.square().sum(1) / 2
        point = self.point
        gradient = self.gradient
        for _ in range(steps):
            momentum = momentum - step / 2 * gradient
            point = point + step * momentum
            value, gradient = value_and_gradient(self.energy, point)
            momentum = momentum - step / 2 * gradient
        odds = (total - value - momentum.square().sum(1) / 2).exp().nan_to_num(0).clamp(max=1)
        moved = chance < odds[:, None]
        self.point = point.where(moved, self.point)
        self.gradient = gradient.where(moved, self.gradient)
        self.value = value.where(moved[:, 0], self.value)
        return float(odds.mean())

    def _first_step(self) -> float:
        """From the energy's steepest curvature, by the power method on differences of gradients."""
        direction = self.noise()
        for _ in range(4):
            direction = 1e-2 * direction / (direction.norm(dim=1, keepdim=True) + 1e-30)
            direction = value_and_gradient(self.energy, self.point + direction)[1] - self.gradient
        curvature = float(direction.norm(dim=1).median()) / 1e-2
        return 0.5 / math.sqrt(curvature + 1e-12) / self.point.shape[1] ** 0.25


def whitening(energy: Energy, point: Tensor) -> tuple[LinearMap, LinearMap]:
    """Maps from and to unknowns in which the energy's curvature at `point`, (1, unknowns), is 1.

    Without them, a precise measurement forces steps too short to cross what it leaves open.
    """
    if (size := point.shape[1]) > _MOST_WHITENED:
        return lambda z: z, lambda x: x
    step = 1e-5 if point.dtype == torch.float64 else 1e-2
    shifts = (step * torch.eye(size).to(point)).split(128)
    rows = [
        value_and_gradient(energy, point + d)[1] - value_and_gradient(energy, point - d)[1]
        for d in shifts
    ]
    hessian = torch.cat(rows).cpu().double().nan_to_num() / (2 * step)
    curvatures, turn = torch.linalg.eigh((hessian + hessian.T) / 2)
    least = curvatures.abs().max() * (1e-14 if point.dtype == torch.float64 else 1e-6) + 1e-30
    widths = curvatures.abs().clamp(min=least).rsqrt()
    outward = (turn * widths).T.to(point)
    inward = (turn / widths).to(point)
    return lambda z: point + z @ outward, lambda x: (x - point) @ inward
