"""L = ‖h(x; θ) − b‖² / 2σ² − log p(x) − log p(θ), for any prior."""

import torch
from torch import Tensor

from dawnsi.linalg import per_item
from dawnsi.noise import Observation
from dawnsi.operators import Parametric
from dawnsi.operators.stand_ins import InUnits
from dawnsi.priors import Prior

_JOINT_STD = 0.003  # of the normal prior on each of a flow's weights, about its trained value


class Energy:
    """Over the prior's unknowns, then θ in prior stds, then perhaps changes to the prior's
    weights."""

    def __init__(
        self, seen: Observation, prior: Prior, weight: float = 1, joint: bool = False
    ) -> None:
        self.seen = seen
        self.prior = prior
        self.weight = weight
        self.sigma = total_noise(seen, prior).detach()
        inner = getattr(seen.operator, "operator", None)
        self._unknown = inner if isinstance(inner, Parametric) else None
        self._weights = dict(prior.named_parameters()) if joint else {}
        self.sizes = [prior.unknowns, len(self._unknown.mean) if self._unknown else 0]
        self.sizes += [x.numel() for x in self._weights.values()]

    def signal(self, point: Tensor) -> tuple[Tensor, Tensor]:
        u, _, *changes = point.split(self.sizes, dim=1)
        if not changes:
            return self.prior(u)
        pairs = zip(self._weights.items(), changes, strict=True)
        weights = {name: x.detach() + _JOINT_STD * d.view(x.shape) for (name, x), d in pairs}
        return torch.func.functional_call(self.prior, weights, (u,))

    def parameters(self, point: Tensor) -> Tensor | None:
        if self._unknown is None:
            return None
        return (
            self._unknown.mean.to(point)
            + self._unknown.std.to(point) * point.split(self.sizes, 1)[1]
        )

    def misfit(self, point: Tensor) -> tuple[Tensor, Tensor]:
        """χ², and the prior's energy."""
        (x, penalty) = self.signal(point)
        operator = self.seen.operator
        seen = self.seen
        if (theta := self.parameters(point)) is not None and isinstance(operator, InUnits):
            operator = InUnits(operator.operator.at(theta), operator.low, operator.std)  # type: ignore[operator]
        miss = (operator(x) - seen.values) / per_item(self.sigma, seen.values)
        return (seen.weigh(miss) * miss).flatten(1).sum(1), penalty

    def __call__(self, point: Tensor, rough: bool = False) -> Tensor:
        misfit, penalty = self.misfit(point)
        penalty = self.prior.rough_energy(point[:, : self.sizes[0]]) if rough else penalty
        return (misfit + point[:, self.sizes[0] :].square().sum(1)) / 2 + self.weight * penalty


def total_noise(seen: Observation, prior: Prior) -> Tensor:
    """σ, with what the prior cannot express as further noise, and no less than rounding leaves."""
    sigma = seen.sigma.maximum(1e-7 * seen.values.flatten(1).abs().amax(1) + 1e-15)
    if not (leftover := prior.leftover()) or not seen.operator.linear:
        return sigma
    white = torch.randn(8, *prior.shape, generator=torch.Generator().manual_seed(0)).to(sigma)
    return sigma.hypot(leftover * seen.operator(white).square().mean().sqrt())
