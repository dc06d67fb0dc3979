"""A family of operators. Training draws a member for each batch, and one model serves them all."""

from typing import Any

import numpy as np
import torch
from torch import Tensor

from dawnsi.errors import InputError
from dawnsi.fourier import Shape
from dawnsi.operators.base import Operator, Sample
from dawnsi.operators.channelwise import Channelwise
from dawnsi.operators.space import Space


class Family(Channelwise):
    """A subclass provides `draw`, and `objection` to say which operators are its members."""

    is_family = True

    def forward(self, signal: Tensor) -> Tensor:
        raise self._refusal()

    def adjoint(self, measurement: Tensor) -> Tensor:
        raise self._refusal()

    def resolve(self, measured: Space, domain: Space | None, sample: Sample) -> Operator:
        raise self._refusal()

    def flat_response(self, shape: Shape, device: torch.device) -> Tensor:
        return self.draw(np.random.default_rng(0), shape).flat_response(shape, device)

    def spec(self) -> str:
        settings = ",".join(f"{key}={_formatted(value)}" for key, value in self.settings().items())
        return f"{self.name.removesuffix('-family')}:{settings}"

    def _refusal(self) -> InputError:
        return InputError(
            f"{self.spec()} stands for many operators. To measure or to solve, name the one "
            "at hand with --operator."
        )


def _formatted(value: Any) -> str:
    if isinstance(value, tuple):
        return "-".join(f"{end:g}" for end in dict.fromkeys(value))
    return str(value)
