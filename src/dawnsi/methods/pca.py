"""The dictionary prior, with its exact posterior."""

import torch
from torch import Tensor

from dawnsi.linalg import per_item
from dawnsi.methods.learned_priors import LearnedPrior, PriorSettings, all_signals, whole_signals
from dawnsi.noise import Observation
from dawnsi.operators import Operator
from dawnsi.priors import Dictionary
from dawnsi.training import Budget, Simulator


class Pca(LearnedPrior):
    """With a linear operator its posterior is Gaussian, and is worked out exactly."""

    name, Settings = "pca", PriorSettings
    prior: Dictionary
    uncertain = True

    def __init__(self, operator: Operator, settings: PriorSettings) -> None:
        super().__init__(operator, settings)
        self.prior = Dictionary((settings.channels, *settings.patch), settings.components)
        self._kept: tuple[Operator, tuple[Tensor, Tensor, Tensor]] | None = None

    @classmethod
    def defaults(cls, training: Simulator, budget: Budget, published: bool) -> PriorSettings:
        return PriorSettings(**whole_signals(training, 1024))

    def prepare(self, training: Simulator) -> None:
        self.prior.fit(all_signals(training))

    def negative_log(self, signals: Tensor, generator: torch.Generator) -> Tensor:
        return self.prior.whiten(signals).square().sum(1) / 2

    def estimate(self, seen: Observation) -> tuple[Tensor, Tensor]:
        if not seen.operator.linear:
            return super().estimate(seen)
        mean, variance = (torch.cat(x) for x in zip(*map(self._moments, _alike(seen)), strict=True))
        std = (variance + self.prior.rest.square()).sqrt().clamp(min=1e-6)
        return mean.reshape(-1, *self.prior.shape), std.reshape(-1, *self.prior.shape)

    def deviations(self, seen: Observation, mean: Tensor, white: Tensor) -> Tensor:
        if not seen.operator.linear:
            return super().deviations(seen, mean, white)
        basis, parts, start = self.prior.basis, [], 0
        for part in _alike(seen):
            atoms, _, strengths = self._modes(part)
            noise, start = white[start : start + len(part)].flatten(2), start + len(part)
            code = noise @ basis.T
            spread = self._variances(part, strengths).sqrt()[:, None]
            parts.append((code * spread) @ atoms + self.prior.rest * (noise - code @ basis))
        return torch.cat(parts).reshape(white.shape)

    def _moments(self, seen: Observation) -> tuple[Tensor, Tensor]:
        atoms, measured, strengths = self._modes(seen)
        centre = seen.operator(self.prior.mean.reshape(1, *self.prior.shape))
        pull = seen.weigh(seen.values - centre).flatten(1) @ measured.T
        variances = self._variances(seen, strengths)
        code = variances * pull / per_item(seen.sigma.square(), pull)
        return self.prior.mean + code @ atoms, variances @ atoms.square()

    def _variances(self, seen: Observation, strengths: Tensor) -> Tensor:
        return 1 / (self.settings.weight + strengths / seen.sigma[:, None].square())

    def _modes(self, seen: Observation) -> tuple[Tensor, Tensor, Tensor]:
        """Atoms that the measurement sees independently: they, their measurements, their power."""
        if seen.weights is None and self._kept and self._kept[0] is seen.operator:
            return self._kept[1]
        atoms = self.prior.basis * self.prior.scales[:, None]
        measured = seen.operator(atoms.reshape(-1, *self.prior.shape))
        weighted, measured = seen[:1].weigh(measured).flatten(1), measured.flatten(1)
        strengths, turn = torch.linalg.eigh(weighted.cpu().double() @ measured.cpu().double().T)
        modes = (
            turn.T.to(atoms) @ atoms,
            turn.T.to(atoms) @ measured,
            strengths.clamp(min=0).to(atoms),
        )
        self._kept = (seen.operator, modes) if seen.weights is None else None
        return modes


def _alike(seen: Observation) -> list[Observation]:
    """Runs of items that share their weights."""
    same = seen.weights is None or bool((seen.weights == seen.weights[:1]).all())
    return [seen] if same else [seen[item : item + 1] for item in range(len(seen))]
