"""Solving by the energy L = ‖h(x; θ) − b‖² / 2σ² − log p(x) − log p(θ), for any prior.

The optimiser finds its least, and the sampler draws from exp(−L).
"""

import math
from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor

from dawnsi.linalg import per_item
from dawnsi.methods.base import Method
from dawnsi.noise import Observation
from dawnsi.operators import Absent, Operator, Parametric
from dawnsi.operators.function import InUnits
from dawnsi.priors import Prior
from dawnsi.solvers.langevin import Chains
from dawnsi.solvers.optimiser import minimise

_WARM_UP, _FLIGHTS, _FRESH_FLIGHTS = 30, 60, 6
_POOR = 3  # energy above the least
_JOINT_STD = 0.003  # of the normal prior on each of a flow's weights, about its trained value


class Energy:
    """Over the prior's unknowns, then θ in prior stds, then perhaps changes to the prior's
    weights."""

    def __init__(
        self, seen: Observation, prior: Prior, weight: float = 1, joint: bool = False
    ) -> None:
        self.seen, self.prior, self.weight = seen, prior, weight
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

    def __call__(self, point: Tensor) -> Tensor:
        (x, penalty), operator, seen = self.signal(point), self.seen.operator, self.seen
        if self._unknown and isinstance(operator, InUnits):
            operator = InUnits(self._unknown.at(self.parameters(point)), operator.low, operator.std)  # type: ignore[arg-type]
        miss = (operator(x) - seen.values) / per_item(seen.sigma, seen.values)
        others = point[:, self.sizes[0] :].square().sum(1)
        return ((seen.weigh(miss) * miss).flatten(1).sum(1) + others) / 2 + self.weight * penalty


class Inversion(Method):
    """Its settings have `solver` and `steps`."""

    uneven = nonlinear = True
    quick, reach = False, 0
    precise = False
    """Whether to work in float64, where the device has it."""
    usual_steps = 300
    _chains: tuple[Tensor, Chains] | None = None

    def energy(self, seen: Observation) -> Energy:
        raise NotImplementedError

    @property
    def uncertain(self) -> bool:  # type: ignore[override]
        return self.settings.solver == "langevin"

    def objection(self, operator: Operator) -> str:
        if isinstance(operator, Absent):
            return "A prior serves any instrument. Name this one with --operator."
        gradient = getattr(operator, "differentiable", True)
        return "" if gradient else "This method needs the operator's gradient. Write it in PyTorch."

    def usable_sigma(self, sigma: Tensor) -> Tensor:
        return sigma.clamp(min=1e-5)

    def estimate(self, seen: Observation) -> tuple[Tensor, Tensor]:
        alone = self.uncertain or getattr(self.settings, "joint", False)
        parts = [seen[item : item + 1] for item in range(len(seen))] if alone else [seen]
        results = [(self._sampled if self.uncertain else self._optimum)(part) for part in parts]
        mean, std, *theta = (torch.cat(x).to(seen.values) for x in zip(*results, strict=True))
        seen.choices.update(zip(("parameters", "parameters std"), theta, strict=False))
        return mean, std

    def deviations(self, seen: Observation, mean: Tensor, white: Tensor) -> Tensor:
        """Each sample flies on from one of the chains, with noise that its own draw seeds."""
        drawn = []
        for item, draws in enumerate(white):
            chains = self._warm_chains(seen[item : item + 1])
            noise = _streams(draws, chains.point)
            chosen = (torch.special.ndtr(noise()[:, 0]) * len(chains.point)).long()
            own = Chains(
                chains.energy,
                chains.point[chosen.clamp(max=len(chains.point) - 1)],
                noise,
                chains.pace,
            )
            *_, last = own.states(_FRESH_FLIGHTS)
            drawn.append(chains.energy.signal(last)[0])  # type: ignore[attr-defined]
        return torch.stack(drawn).to(mean) - mean[:, None]

    def _start(self, seen: Observation, energy: Energy, white: Tensor) -> Tensor:
        """A nonlinear operator may have no slope at zero, and several solutions."""
        start = torch.zeros_like(white)
        if not seen.operator.linear:
            start[:, : energy.sizes[0]] = white[:, : energy.sizes[0]]
        return minimise(energy, start, self.settings.steps or self.usual_steps)

    def _blank(self, seen: Observation, energy: Energy, rows: int) -> Tensor:
        precise = self.precise and not seen.values.is_mps
        return seen.values.new_empty(
            rows, sum(energy.sizes), dtype=torch.float64 if precise else None
        )

    def _optimum(self, seen: Observation) -> list[Tensor]:
        energy = self.energy(seen)
        white = _streams(seen.values, self._blank(seen, energy, len(seen)))()
        point = self._start(seen, energy, 0.3 * white.abs())
        mean, theta = energy.signal(point)[0], energy.parameters(point)
        return [mean, mean * torch.nan, *([] if theta is None else [theta])]

    def _warm_chains(self, seen: Observation) -> Chains:
        key = torch.cat([seen.values.flatten(), seen.sigma])
        kept: Any = self._chains and self._chains[1].energy
        if (
            self._chains
            and kept.seen.operator is seen.operator
            and torch.equal(self._chains[0], key)
        ):
            return self._chains[1]
        energy = self.energy(seen)
        blank = self._blank(seen, energy, 2 * min(max(2**11 // math.prod(seen.shape), 4), 128))
        noise = _streams(seen.values, blank.flatten()[None])
        white = noise().view_as(blank)[: len(blank) // 2]
        starts = torch.cat([white, -white])
        start = self._start(seen, energy, starts[:1] if seen.operator.linear else starts)
        # Chains cannot leave a local minimum, so those in a poor one start from another's.
        values = energy(start)
        good = (values < values.nan_to_num(math.inf).min() + _POOR).nonzero()[:, 0]
        start = start[good[torch.arange(len(start), device=good.device) % len(good)]]
        chains = Chains(energy, start.expand_as(blank), lambda: noise().view_as(blank))
        chains.warm_up(_WARM_UP)
        self._chains = key, Chains(energy, chains.point, chains.noise, chains.pace)
        return self._chains[1]

    def _sampled(self, seen: Observation) -> list[Tensor]:
        self._chains = None
        warm = self._warm_chains(seen)
        chains, energy = Chains(warm.energy, warm.point, warm.noise, warm.pace), warm.energy
        assert isinstance(energy, Energy)

        def quantities(point: Tensor) -> list[Tensor]:
            return [x for x in (energy.signal(point)[0], energy.parameters(point)) if x is not None]

        origins = [x.mean(0, keepdim=True) for x in quantities(chains.point)]
        sums = [x.new_zeros(2, *x.shape) for x in origins]
        for point in chains.states(_FLIGHTS):
            for total, origin, x in zip(sums, origins, quantities(point), strict=True):
                total[:, 0] += (
                    torch.stack([(x - origin).mean(0), (x - origin).square().mean(0)]) / _FLIGHTS
                )
        return [
            moment
            for origin, (first, second) in zip(origins, sums, strict=True)
            for moment in (origin + first, (second - first.square()).clamp(min=1e-24).sqrt())
        ]


def _streams(items: Tensor, like: Tensor) -> Callable[[], Tensor]:
    """White noise with one row of `like` for each item, seeded by that item alone."""
    seeds = items.flatten(1)[:, 0].float().cpu().view(torch.int32).tolist()
    streams = [torch.Generator().manual_seed(seed % 2**32) for seed in seeds]
    return lambda: torch.stack([torch.randn(like.shape[1], generator=g) for g in streams]).to(like)
