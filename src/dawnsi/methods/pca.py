"""The dictionary prior, with its exact posterior."""

import torch
from torch import Tensor

from dawnsi.methods.energy import total_noise
from dawnsi.methods.learned_priors import (
    UNLIKELY,
    LearnedPrior,
    PriorSettings,
    all_signals,
    whole_signals,
)
from dawnsi.noise import Observation
from dawnsi.operators import Operator
from dawnsi.priors import Dictionary
from dawnsi.training import Budget, Simulator


class Pca(LearnedPrior):
    """With a linear operator its posterior is Gaussian, and is worked out exactly."""

    name = "pca"
    Settings = PriorSettings
    prior: Dictionary
    uncertain = True

    def __init__(self, operator: Operator, settings: PriorSettings) -> None:
        super().__init__(operator, settings)
        self.prior = Dictionary((settings.channels, *settings.patch), settings.components)
        self._known: tuple[Operator, tuple[Tensor, Tensor, Tensor]] | None = None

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
        parts = zip(*map(self._moments, _alike(seen)), strict=True)
        mean, variance, seen.choices["gross"] = (torch.cat(x).to(seen.values) for x in parts)
        std = (variance + self.prior.rest.square()).sqrt().clamp(min=1e-6)
        return mean.reshape(-1, *self.prior.shape), std.reshape(-1, *self.prior.shape)

    def deviations(self, seen: Observation, mean: Tensor, white: Tensor) -> Tensor:
        if not seen.operator.linear:
            return super().deviations(seen, mean, white)
        basis = self.prior.basis
        parts = []
        start = 0
        for part in _alike(seen):
            atoms, _, strengths = self._modes(part)
            noise = white[start : start + len(part)].flatten(2)
            start = start + len(part)
            code = noise @ basis.T
            spread = self._variances(part, strengths).sqrt()[:, None]
            parts.append((code * spread) @ atoms + self.prior.rest * (noise - code @ basis))
        return torch.cat(parts).reshape(white.shape).to(white)

    def _moments(self, seen: Observation) -> tuple[Tensor, Tensor, Tensor]:
        atoms, measured, strengths = self._modes(seen)
        miss = seen.values - seen.operator(self.prior.mean.reshape(1, *self.prior.shape).to(atoms))
        pull = seen.weigh(miss).flatten(1) @ measured.T
        noise = total_noise(seen, self.prior).square()
        variances = self._variances(seen, strengths)
        code = variances * pull / noise[:, None]
        miss = miss - (code @ measured).view_as(miss)
        energy = (seen.weigh(miss) * miss).flatten(1).sum(1) / noise + code.square().sum(1)
        gross = 2 * energy / (UNLIKELY * miss[0].numel())
        return self.prior.mean + code @ atoms, variances @ atoms.square(), gross

    def _variances(self, seen: Observation, strengths: Tensor) -> Tensor:
        return 1 / (
            self.settings.weight + strengths / total_noise(seen, self.prior)[:, None].square()
        )

    def _modes(self, seen: Observation) -> tuple[Tensor, Tensor, Tensor]:
        """Atoms that the measurement sees independently: they, their measurements, their power."""
        if seen.weights is None and self._known and self._known[0] is seen.operator:
            return self._known[1]
        atoms = self.prior.basis * self.prior.scales[:, None]
        atoms = atoms if atoms.is_mps else atoms.double()
        measured = seen.operator(atoms.reshape(-1, *self.prior.shape))
        weighted = seen[:1].weigh(measured).flatten(1)
        measured = measured.flatten(1)
        strengths, turn = torch.linalg.eigh(weighted.cpu().double() @ measured.cpu().double().T)
        real = strengths > 1e-13 * strengths.max()  # the others are rounding, which σ would magnify
        modes = (
            turn.T.to(atoms) @ atoms,
            (turn * real).T.to(atoms) @ measured,
            (strengths * real).to(atoms),
        )
        self._known = (seen.operator, modes) if seen.weights is None else None
        return modes


def _alike(seen: Observation) -> list[Observation]:
    """Runs of items that share their weights."""
    same = seen.weights is None or bool((seen.weights == seen.weights[:1]).all())
    return [seen] if same else [seen[item : item + 1] for item in range(len(seen))]
