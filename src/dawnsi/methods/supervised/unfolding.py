"""Deep unfolding with a flow prior (Wei, van Gorp, Gonzalez Carabarin et al., arXiv 2107.02848).

Each fold takes a gradient step on the misfit, maps the result to a flow's latent, shrinks it, and
maps it back: x ← g(f(x + μ Aᵀ(b − A x)) / (1 + λ)). The folds are trained end to end.
"""

from dataclasses import dataclass

import torch
from pydantic import PositiveInt
from torch import Tensor, nn

from dawnsi.methods.base import Settings
from dawnsi.methods.paper.base import Published
from dawnsi.methods.result import Result
from dawnsi.methods.variational.learned_priors import (
    SCHEDULE,
    all_signals,
    whole_signals,
    wide_matrices,
)
from dawnsi.operators import Operator
from dawnsi.priors import Dictionary, Flow
from dawnsi.problem import Problem
from dawnsi.training import Batch, Budget, Simulator


@dataclass(frozen=True, kw_only=True)
class UnfoldingSettings(Settings):
    components: PositiveInt
    folds: PositiveInt = 4
    layers: PositiveInt = 2
    width: PositiveInt = 96


class Unfolding(Published):
    """Unrolled proximal gradient descent. Each fold has a flow, a step μ and a shrinkage λ."""

    name = "unfolding"
    Settings = UnfoldingSettings
    any_size = False
    whole_signals = True

    def __init__(self, operator: Operator, settings: UnfoldingSettings) -> None:
        super().__init__(operator, settings)
        shape = (settings.channels, *settings.patch)
        leading = settings.components
        self.flows = nn.ModuleList(
            Flow(
                Dictionary(shape, leading),
                leading,
                settings.layers,
                settings.width,
                autoregressive=False,
            )
            for _ in range(settings.folds)
        )
        self.log_steps = nn.Parameter(torch.zeros(settings.folds))
        self.log_shrinks = nn.Parameter(torch.full((settings.folds,), -0.5))

    @classmethod
    def defaults(cls, training: Simulator, budget: Budget, published: bool) -> UnfoldingSettings:
        return UnfoldingSettings(**whole_signals(training, 48), schedule=SCHEDULE)

    def initialise(self, training: Simulator) -> None:
        super().initialise(training)
        first, *others = self.flows
        first.dictionary.fit(all_signals(training), 0.1)  # type: ignore[operator, union-attr]
        for flow in others:
            flow.dictionary.load_state_dict(first.dictionary.state_dict())  # type: ignore[union-attr]

    def inner_weights(self) -> list[list[nn.Parameter]]:
        return [wide_matrices(self)]

    def loss(self, batch: Batch, step: int, generator: torch.Generator) -> Tensor:
        return (self.infer(batch.problem).mean - batch.signal).square().mean()

    def infer(self, problem: Problem) -> Result:
        data = self.data(problem.measurement)
        x = None
        rates = zip((4 * self.log_steps).exp(), (4 * self.log_shrinks).exp(), strict=True)
        for flow, (step, shrink) in zip(self.flows, rates, strict=True):
            assert isinstance(flow, Flow)
            if x is None:
                x = flow.generate(data.new_zeros(1, flow.unknowns))
            x = x + step * self.back_project(data - self.project(x - self.centre))
            latent, _ = flow.normalise(flow.dictionary.whiten(x))
            x = flow.generate(latent / (1 + shrink))
        assert x is not None
        return Result(x)
