"""L-BFGS finds an energy's minimum, and Hamiltonian Monte Carlo samples exp(−energy)."""

import functools
import math
from abc import abstractmethod
from collections.abc import Callable
from typing import NamedTuple

import torch
from torch import Tensor

from dawnsi.hardware import precise_dtype
from dawnsi.linalg import normal_cdf
from dawnsi.methods.base import Method
from dawnsi.methods.result import Result
from dawnsi.methods.rng import noise_stream
from dawnsi.methods.variational.energy import Energy
from dawnsi.operators import Operator
from dawnsi.optim.hmc import HamiltonianChains, whitening
from dawnsi.optim.lbfgs import minimise
from dawnsi.problem import Problem

_WARM_UP = 24
_TRAJECTORIES = 48
_SAMPLE_TRAJECTORIES = 6
_POOR_MINIMUM = 3  # energy above the lowest
_GROSS_MISFIT = 50  # χ² a value, at which a solution does not explain the measurement
_RESTART_SCALES = (-0.3, 30, 3000, 0.003)  # on the starting point, after a poor minimum

_Quantities = dict[str, Tensor]


class _WarmChains(NamedTuple):
    """One item's chains. They run in whitened unknowns, which `unwhiten` maps to the energy's."""

    energy: Energy
    unwhiten: Callable[[Tensor], Tensor]
    chains: HamiltonianChains


class Variational(Method):
    """Minimises or samples an `Energy`. A subclass provides it.

    Its settings have `solver`, which is "map" or "langevin", and the `steps` of L-BFGS.
    """

    heteroscedastic = True
    nonlinear = True
    quick = False
    precise = False
    """Whether to work in float64, where the device has it."""
    default_steps = 300
    """Of L-BFGS, unless the settings state them."""

    @abstractmethod
    def energy(self, problem: Problem) -> Energy: ...

    @property
    def has_std(self) -> bool:  # type: ignore[override]
        return self.settings.solver == "langevin"

    def objection(self, operator: Operator) -> str:
        if not operator.is_known:
            return "A prior serves any instrument. Name this one with --operator."
        if not operator.differentiable:
            return "This method needs the operator's gradient. Write it in PyTorch."
        return ""

    def clamp_sigma(self, sigma: Tensor) -> Tensor:
        return sigma

    def infer(self, problem: Problem) -> Result:
        if self.has_std:
            return self._sampled(problem)
        if getattr(self.settings, "joint", False):  # each item fits its own copy of the weights
            parts = [self._optimum(problem[item : item + 1]) for item in range(len(problem))]
        else:
            parts = [self._optimum(problem)]
        found = _concatenated(parts, problem.measurement)
        statistics = {"gross_residual": found.pop("gross_residual")}
        return Result(found.pop("signal"), details=found, statistics=statistics)

    def gross_misfit(self, energy: Energy, point: Tensor) -> Tensor:
        """A score, (N,), that is above 1 where the misfit is far more than the prior explains."""
        misfit, penalty = energy.misfit(point)
        size = energy.problem.measurement[0].numel()
        return (misfit / (_GROSS_MISFIT * (size + penalty.abs()))).nan_to_num(9)

    def _optimum(self, problem: Problem) -> _Quantities:
        energy = self.energy(problem)
        white = noise_stream(problem.measurement, (sum(energy.sizes),), self._dtype(problem))()
        return self._quantities(energy, self._minimised(energy, 0.3 * white.abs()))

    def _sampled(self, problem: Problem) -> Result:
        """The result keeps one item's chains at a time, since they are many times its size."""

        @functools.lru_cache(maxsize=1)
        def warm_chains(item: int) -> _WarmChains:
            return self._warm_chains(problem[item : item + 1])

        parts = [self._chain_moments(warm_chains(item)) for item in range(len(problem))]
        found = _concatenated(parts, problem.measurement)
        mean = found.pop("signal")
        std = found.pop("signal std")
        statistics = {name: found.pop(name) for name in ("gross_residual", "chain_drift")}

        def sampler(items: slice, white: Tensor) -> Tensor:
            pairs = zip(range(len(problem))[items], white, strict=True)
            drawn = [_draw(warm_chains(item), draws) for item, draws in pairs]
            return torch.stack(drawn).to(mean) - mean[items, None]

        return Result(mean, std, sampler, details=found, statistics=statistics)

    def _minimised(self, energy: Energy, white: Tensor) -> Tensor:
        """The energy's minimum from each row of `white`, which only a nonlinear operator uses.

        Such an operator may have no gradient at zero, and local minima that do not fit the data.
        From those, the search is restarted at other scales.
        """
        steps = self.settings.steps or self.default_steps
        if energy.problem.operator.linear:
            return minimise(energy, torch.zeros_like(white), steps)
        start = white.clone()
        start[:, energy.sizes[0] :] = 0
        best = minimise(energy, start, steps)
        for scale in _RESTART_SCALES:
            failed = self.gross_misfit(energy, best) > 1
            retry = failed.all() if self.has_std else failed.any()
            if not retry:
                break
            other = minimise(energy, scale * start, steps)
            better = failed & (energy(other) < energy(best).nan_to_num(math.inf))
            best = other.where(better[:, None], best)
        return best

    def _warm_chains(self, problem: Problem) -> _WarmChains:
        """One item's chains, started at the energy's minima and warmed up."""
        energy = self.energy(problem)
        number = 2 * min(max(2**11 // math.prod(problem.shape), 4), 128)
        noise = noise_stream(problem.measurement, (number, sum(energy.sizes)), self._dtype(problem))
        white = noise()[0, : number // 2]
        starts = white[:1] if problem.operator.linear else torch.cat([white, -white])
        minima = self._minimised(energy, starts)
        # Chains cannot leave a local minimum, so those in a poor one start from another's.
        values = energy(minima).nan_to_num(math.inf)
        good = (values <= values.min() + _POOR_MINIMUM).nonzero()[:, 0]
        start = minima[good[torch.arange(number, device=good.device) % len(good)]]
        unwhiten, whiten = whitening(lambda x: energy(x, gaussian=True), start[:1])
        chains = HamiltonianChains(lambda z: energy(unwhiten(z)), whiten(start), lambda: noise()[0])
        chains.warm_up(_WARM_UP)
        return _WarmChains(energy, unwhiten, chains)

    def _chain_moments(self, warm: _WarmChains) -> _Quantities:
        """The mean and the std of each quantity over the chains, and how their spread grew."""
        energy, unwhiten, start = warm
        # Sums are taken about the first state, so that the variance does not cancel in rounding.
        first = self._quantities(energy, unwhiten(start.point))
        origins = {name: x.mean(0, keepdim=True) for name, x in first.items()}
        means = {name: torch.zeros_like(x) for name, x in origins.items()}
        squares = {name: torch.zeros_like(x) for name, x in origins.items()}
        spreads = []
        chains = HamiltonianChains(start.energy, start.point, start.noise, start.tuning)
        for point in chains.states(_TRAJECTORIES):
            state = self._quantities(energy, unwhiten(point))
            for name, x in state.items():
                offset = x - origins[name]
                means[name] += offset.mean(0) / _TRAJECTORIES
                squares[name] += offset.square().mean(0) / _TRAJECTORIES
            spreads.append(state["signal"].var(0).mean())
        found = {name: origins[name] + means[name] for name in origins}
        for name in origins.keys() - {"gross_residual"}:
            found[f"{name} std"] = (squares[name] - means[name].square()).clamp(min=1e-24).sqrt()
        found["signal std"] = (found["signal std"].square() + energy.prior.leftover() ** 2).sqrt()
        early, _, late = (x.mean() for x in torch.stack(spreads).chunk(3))
        return found | {"chain_drift": (late / early).nan_to_num(9)[None]}

    def _quantities(self, energy: Energy, point: Tensor) -> _Quantities:
        found = {"signal": energy.signal(point)[0]}
        parameters = energy.parameters(point)
        if parameters is not None:
            found["parameters"] = parameters
        return found | {"gross_residual": 2 * self.gross_misfit(energy, point)}

    def _dtype(self, problem: Problem) -> torch.dtype:
        measurement = problem.measurement
        return precise_dtype(measurement.device) if self.precise else measurement.dtype


def _draw(warm: _WarmChains, white: Tensor) -> Tensor:
    """Each sample goes on from one of the chains, with noise that its own `white` seeds."""
    energy, unwhiten, chains = warm
    noise = noise_stream(white, chains.point.shape[1:], chains.point.dtype)
    chosen = (normal_cdf(noise()[:, 0]) * (len(chains.point) - 1e-3)).long()
    branches = HamiltonianChains(chains.energy, chains.point[chosen], noise, chains.tuning)
    *_, last = branches.states(_SAMPLE_TRAJECTORIES)
    return energy.signal(unwhiten(last))[0] + energy.prior.leftover() * white


def _concatenated(parts: list[_Quantities], like: Tensor) -> _Quantities:
    return {name: torch.cat([part[name] for part in parts]).to(like) for name in parts[0]}
