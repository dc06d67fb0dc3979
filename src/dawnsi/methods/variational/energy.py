"""L = ‖h(x; θ) − b‖² / 2σ² − log p(x) − log p(θ), for any prior."""

import torch
from torch import Tensor

from dawnsi.hardware import move
from dawnsi.linalg import per_item
from dawnsi.priors import Prior
from dawnsi.problem import Problem

_JOINT_STD = 0.003  # of the normal prior on each of a flow's weights, about its trained value


class Energy:
    """A function from points, (N, unknowns), to their energy L, (N,).

    A point holds the prior's unknowns, then the operator's parameters θ in units of their prior's
    std, and then, if `joint`, changes to the prior's weights.

    Args:
        problem: The measurements, with their operator and noise.
        prior: The density of the signal.
        weight: A factor on the prior's energy.
        joint: Whether the prior's weights are unknowns too.
    """

    def __init__(
        self, problem: Problem, prior: Prior, weight: float = 1, joint: bool = False
    ) -> None:
        self.problem = problem
        self.prior = prior
        self.weight = weight
        self.sigma = total_noise(problem, prior).detach()
        self._parameter_prior = problem.operator.parameter_prior()
        self._weights = dict(prior.named_parameters()) if joint else {}
        parameters = len(self._parameter_prior[0]) if self._parameter_prior else 0
        self.sizes = [prior.unknowns, parameters, *(x.numel() for x in self._weights.values())]

    def signal(self, point: Tensor) -> tuple[Tensor, Tensor]:
        """The signals, (N, C, *spatial), and the prior's energy, (N,)."""
        u, _, *changes = point.split(self.sizes, dim=1)
        if not changes:
            return self.prior(u)
        pairs = zip(self._weights.items(), changes, strict=True)
        weights = {name: x.detach() + _JOINT_STD * d.view(x.shape) for (name, x), d in pairs}
        return torch.func.functional_call(self.prior, weights, (u,))

    def parameters(self, point: Tensor) -> Tensor | None:
        """θ, (N, parameters), if the operator has any."""
        if self._parameter_prior is None:
            return None
        mean, std = (move(x, point.device, point.dtype) for x in self._parameter_prior)
        return mean + std * point.split(self.sizes, 1)[1]

    def misfit(self, point: Tensor) -> tuple[Tensor, Tensor]:
        """χ², and the prior's energy."""
        x, penalty = self.signal(point)
        problem = self.problem
        theta = self.parameters(point)
        operator = problem.operator if theta is None else problem.operator.with_parameters(theta)
        residual = (operator(x) - problem.measurement) / per_item(self.sigma, problem.measurement)
        return (problem.weigh(residual) * residual).flatten(1).sum(1), penalty

    def __call__(self, point: Tensor, gaussian: bool = False) -> Tensor:
        """The energy; if `gaussian`, with the prior replaced by its Gaussian approximation."""
        misfit, penalty = self.misfit(point)
        if gaussian:
            penalty = self.prior.gaussian_energy(point[:, : self.sizes[0]])
        standardised = point[:, self.sizes[0] :]  # θ and the weights' changes
        return (misfit + standardised.square().sum(1)) / 2 + self.weight * penalty


def total_noise(problem: Problem, prior: Prior) -> Tensor:
    """σ, with what the prior cannot express as further noise, and no less than rounding leaves."""
    sigma = problem.sigma.maximum(1e-7 * problem.measurement.flatten(1).abs().amax(1) + 1e-15)
    leftover = prior.leftover()
    if not leftover or not problem.operator.linear:
        return sigma
    white = torch.randn(8, *prior.shape, generator=torch.Generator().manual_seed(0)).to(sigma)
    return sigma.hypot(leftover * problem.operator(white).square().mean().sqrt())
