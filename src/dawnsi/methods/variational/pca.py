"""The dictionary prior, with its exact posterior."""

import functools
from typing import NamedTuple

import torch
from torch import Tensor

from dawnsi.hardware import precise_dtype
from dawnsi.methods.result import Result
from dawnsi.methods.variational.energy import total_noise
from dawnsi.methods.variational.learned_priors import (
    GROSS_ENERGY,
    LearnedPrior,
    PriorSettings,
    all_signals,
    whole_signals,
)
from dawnsi.operators import Operator
from dawnsi.priors import Dictionary
from dawnsi.problem import Problem
from dawnsi.training import Budget, Simulator


class _Modes(NamedTuple):
    """The prior's atoms, rotated so that their measurements are orthogonal.

    `eigenvalues` are the squared norms of those measurements.
    """

    atoms: Tensor
    measured: Tensor
    eigenvalues: Tensor


class Pca(LearnedPrior):
    """With a linear operator its posterior is Gaussian, and is worked out exactly."""

    name = "pca"
    Settings = PriorSettings
    prior: Dictionary
    has_std = True

    def __init__(self, operator: Operator, settings: PriorSettings) -> None:
        super().__init__(operator, settings)
        self.prior = Dictionary((settings.channels, *settings.patch), settings.components)

    @classmethod
    def defaults(cls, training: Simulator, budget: Budget, published: bool) -> PriorSettings:
        return PriorSettings(**whole_signals(training, 1024))

    def initialise(self, training: Simulator) -> None:
        self.prior.fit(all_signals(training))

    def negative_log_density(self, signals: Tensor, generator: torch.Generator) -> Tensor:
        return self.prior.whiten(signals).square().sum(1) / 2

    def infer(self, problem: Problem) -> Result:
        if not problem.operator.linear:
            return super().infer(problem)
        parts = zip(*map(self._moments, _with_equal_weights(problem)), strict=True)
        mean, variance, gross = (torch.cat(x).to(problem.measurement) for x in parts)
        std = (variance + self.prior.rest.square()).sqrt().clamp(min=1e-6)
        shape = (-1, *self.prior.shape)

        def sampler(items: slice, white: Tensor) -> Tensor:
            parts = _with_equal_weights(problem[items])
            noises = white.flatten(2).split([len(part) for part in parts])
            drawn = torch.cat(list(map(self._deviations, parts, noises)))
            return drawn.reshape(white.shape).to(white)

        statistics = {"gross_residual": gross}
        return Result(mean.reshape(shape), std.reshape(shape), sampler, statistics=statistics)

    def _moments(self, problem: Problem) -> tuple[Tensor, Tensor, Tensor]:
        """The posterior's mean and variance, (N, values), and the gross residual, (N,)."""
        atoms, measured, eigenvalues = _modes(self.prior, problem)
        expected = problem.operator(self.prior.mean.reshape(1, *self.prior.shape).to(atoms))
        residual = problem.measurement - expected
        projected = problem.weigh(residual).flatten(1) @ measured.T
        noise = total_noise(problem, self.prior).square()
        variances = self._variances(problem, eigenvalues)
        code = variances * projected / noise[:, None]
        residual = residual - (code @ measured).view_as(residual)
        misfit = (problem.weigh(residual) * residual).flatten(1).sum(1) / noise
        gross = 2 * (misfit + code.square().sum(1)) / (GROSS_ENERGY * residual[0].numel())
        return self.prior.mean + code @ atoms, variances @ atoms.square(), gross

    def _deviations(self, problem: Problem, white: Tensor) -> Tensor:
        atoms, _, eigenvalues = _modes(self.prior, problem)
        code = white @ self.prior.basis.T
        spread = self._variances(problem, eigenvalues).sqrt()[:, None]
        return (code * spread) @ atoms + self.prior.rest * (white - code @ self.prior.basis)

    def _variances(self, problem: Problem, eigenvalues: Tensor) -> Tensor:
        """The posterior variance of each mode's coefficient: (N, components)."""
        noise = total_noise(problem, self.prior)[:, None].square()
        return 1 / (self.settings.weight + eigenvalues / noise)


def _modes(prior: Dictionary, problem: Problem) -> _Modes:
    if problem.weights is None:
        return _unweighted_modes(prior, problem.operator)
    return _weighted_modes(prior, problem.operator, problem.weights[:1])


@functools.lru_cache(maxsize=1)
def _unweighted_modes(prior: Dictionary, operator: Operator) -> _Modes:
    """They do not depend on the measurement, and every batch of a stack needs them."""
    return _weighted_modes(prior, operator, 1)


def _weighted_modes(prior: Dictionary, operator: Operator, weights: Tensor | int) -> _Modes:
    atoms = prior.basis * prior.scales[:, None]
    atoms = atoms.to(precise_dtype(atoms.device))
    measured = operator(atoms.reshape(-1, *prior.shape))
    weighted = (measured * weights).flatten(1)
    measured = measured.flatten(1)
    eigenvalues, rotation = torch.linalg.eigh(weighted.cpu().double() @ measured.cpu().double().T)
    resolved = (
        eigenvalues > 1e-13 * eigenvalues.max()
    )  # the rest is rounding, which σ would magnify
    return _Modes(
        rotation.T.to(atoms) @ atoms,
        (rotation * resolved).T.to(atoms) @ measured,
        (eigenvalues * resolved).to(atoms),
    )


def _with_equal_weights(problem: Problem) -> list[Problem]:
    """The whole problem if its items share their weights, and else each item on its own."""
    if problem.weights is None or (problem.weights == problem.weights[:1]).all():
        return [problem]
    return [problem[item : item + 1] for item in range(len(problem))]
