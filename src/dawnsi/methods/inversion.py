"""Solving by an energy: the optimiser finds its least, and the sampler draws from exp(−energy)."""

import math
from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor

from dawnsi.methods.base import Method
from dawnsi.methods.energy import Energy
from dawnsi.methods.streams import more_noise
from dawnsi.noise import Observation
from dawnsi.operators import Absent, Operator
from dawnsi.solvers.langevin import Chains, whitening
from dawnsi.solvers.optimiser import minimise

_WARM_UP = 24
_FLIGHTS = 48
_FRESH_FLIGHTS = 6
_POOR = 3  # energy above the least
_UNFIT = 50  # χ² a value, at which a solution does not explain the measurement
_OTHER_STARTS = (-0.3, 30, 3000, 0.003)


class Inversion(Method):
    """Its settings have `solver` and `steps`."""

    uneven = nonlinear = True
    quick = False
    reach = 0
    precise = False
    """Whether to work in float64, where the device has it."""
    usual_steps = 300
    _kept: Any = None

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

    def estimate(self, seen: Observation) -> tuple[Tensor, Tensor]:
        alone = self.uncertain or getattr(self.settings, "joint", False)
        parts = [seen[item : item + 1] for item in range(len(seen))] if alone else [seen]
        results = [(self._sampled if self.uncertain else self._optimum)(part) for part in parts]
        found = {name: torch.cat([x[name] for x in results]).to(seen.values) for name in results[0]}
        mean = found.pop("signal")
        std = found.pop("signal std")
        seen.choices.update(found)
        return mean, std

    def deviations(self, seen: Observation, mean: Tensor, white: Tensor) -> Tensor:
        """Each sample flies on from one of the chains, with noise that its own draw seeds."""
        drawn = []
        for item, draws in enumerate(white):
            energy, place, chains = self._warm_chains(seen[item : item + 1])
            noise = more_noise(draws, chains.point.shape[1:], chains.point.dtype)
            chosen = (torch.special.ndtr(noise()[:, 0]) * (len(chains.point) - 1e-3)).long()
            *_, last = Chains(chains.energy, chains.point[chosen], noise, chains.pace).states(
                _FRESH_FLIGHTS
            )
            drawn.append(energy.signal(place(last))[0] + energy.prior.leftover() * draws)
        return torch.stack(drawn).to(mean) - mean[:, None]

    def unfit(self, energy: Energy, point: Tensor) -> Tensor:
        """Over 1 where a solution is far off the data, and the prior is not what holds it there."""
        misfit, penalty = energy.misfit(point)
        return (misfit / (_UNFIT * (energy.seen.values[0].numel() + penalty.abs()))).nan_to_num(9)

    def _minimised(self, energy: Energy, white: Tensor) -> Tensor:
        """A nonlinear operator may have no slope at zero, and minima that explain nothing."""
        steps = self.settings.steps or self.usual_steps
        white = white.clone()
        white[:, 0 if energy.seen.operator.linear else energy.sizes[0] :] = 0
        best = minimise(energy, white, steps)
        for scale in () if energy.seen.operator.linear else _OTHER_STARTS:
            if not (lost := self.unfit(energy, best) > 1).any() or (
                self.uncertain and not lost.all()
            ):
                break
            other = minimise(energy, scale * white, steps)
            best = other.where(
                (lost & (energy(other) < energy(best).nan_to_num(math.inf)))[:, None], best
            )
        return best

    def _dtype(self, seen: Observation) -> torch.dtype:
        return torch.float64 if self.precise and not seen.values.is_mps else seen.values.dtype

    def _found(self, energy: Energy, point: Tensor) -> dict[str, Tensor]:
        found = {"signal": energy.signal(point)[0], "parameters": energy.parameters(point)}
        found["gross"] = 2 * self.unfit(energy, point)
        return {name: x for name, x in found.items() if x is not None}

    def _optimum(self, seen: Observation) -> dict[str, Tensor]:
        energy = self.energy(seen)
        white = more_noise(seen.values, (sum(energy.sizes),), self._dtype(seen))()
        found = self._found(energy, self._minimised(energy, 0.3 * white.abs()))
        return found | {"signal std": found["signal"] * torch.nan}

    def _warm_chains(self, seen: Observation) -> tuple[Energy, Callable[[Tensor], Tensor], Chains]:
        """The chains run in whitened unknowns, which the second result turns into the energy's."""
        if self._kept and self._kept[0].seen.operator is seen.operator:
            before = self._kept[0].seen
            if torch.equal(before.values, seen.values) and torch.equal(before.sigma, seen.sigma):
                return self._kept
        energy = self.energy(seen)
        number = 2 * min(max(2**11 // math.prod(seen.shape), 4), 128)
        noise = more_noise(seen.values, (number, sum(energy.sizes)), self._dtype(seen))
        white = noise()[0, : number // 2]
        start = self._minimised(
            energy, white[:1] if seen.operator.linear else torch.cat([white, -white])
        )
        # Chains cannot leave a local minimum, so those in a poor one start from another's.
        values = energy(start).nan_to_num(math.inf)
        good = (values <= values.min() + _POOR).nonzero()[:, 0]
        start = start[good[torch.arange(number, device=good.device) % len(good)]]
        place, whiten = whitening(lambda x: energy(x, rough=True), start[:1])
        chains = Chains(lambda z: energy(place(z)), whiten(start), lambda: noise()[0])
        chains.warm_up(_WARM_UP)
        self._kept = energy, place, chains
        return self._kept

    def _sampled(self, seen: Observation) -> dict[str, Tensor]:
        self._kept = None
        energy, place, warm = self._warm_chains(seen)
        origins = {
            k: x.mean(0, keepdim=True) for k, x in self._found(energy, place(warm.point)).items()
        }
        sums = {k: x.new_zeros(2, *x.shape) for k, x in origins.items()}
        spreads = []
        for point in Chains(warm.energy, warm.point, warm.noise, warm.pace).states(_FLIGHTS):
            for name, x in (found := self._found(energy, place(point))).items():
                step = x - origins[name]
                sums[name][:, 0] += torch.stack([step.mean(0), step.square().mean(0)]) / _FLIGHTS
            spreads.append(found["signal"].var(0).mean())
        early, _, late = (x.mean() for x in torch.stack(spreads).chunk(3))
        found = {name: origins[name] + first for name, (first, _) in sums.items()}
        for name in found.keys() - {"gross"}:
            found[f"{name} std"] = (sums[name][1] - sums[name][0].square()).clamp(min=1e-24).sqrt()
        found["signal std"] = (found["signal std"].square() + energy.prior.leftover() ** 2).sqrt()
        return found | {"drift": (late / early).nan_to_num(9)[None]}
