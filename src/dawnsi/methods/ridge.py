"""A first estimate that needs no operator: the linear regression of signals on measurements."""

import math
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor, nn

from dawnsi.errors import InputError, format_shape
from dawnsi.fourier import Shape
from dawnsi.linalg import by_channel
from dawnsi.methods.base import Settings
from dawnsi.nets import BUILT_IN, UNetShape, VectorNet, build_network
from dawnsi.operators import Space
from dawnsi.problem import Problem
from dawnsi.training import Simulator

_DENSE_UP_TO, _DENSE_MOST = 2**20, 2**24  # entries of the regression's matrix
_LISTED_UP_TO = 256  # measured values, which the networks then get as they are
VECTOR = UNetShape((128,), down=(3,), up=())


@dataclass(frozen=True, kw_only=True)
class RidgeSettings(Settings):
    measured: Shape
    """A measurement's (C, *spatial)."""
    dense: bool
    """Whether f is a full matrix. If not, it only mixes each pixel's channels."""
    vector: bool
    """Whether the networks mix all values, rather than neighbours."""


class RidgeEstimator(nn.Module):
    """f, and what else a network is given of the measurement."""

    centre: Tensor
    spread: Tensor
    matrix: Tensor
    mean: Tensor
    unit: Tensor
    """The RMS error of f: of each value of a vector, and else of each channel."""

    def __init__(self, settings: RidgeSettings) -> None:
        super().__init__()
        self.settings = settings
        measured = settings.measured
        signal = (settings.channels, *settings.patch)
        self.aligned = measured[1:] == settings.patch and not settings.vector
        listed = not self.aligned and (settings.vector or math.prod(measured) <= _LISTED_UP_TO)
        self.channels = settings.channels + 2 * measured[0] * self.aligned
        self.scalars = 2 * math.prod(measured) * listed
        each_in, each_out = (
            x if settings.dense else (x[0], *[1] * (len(x) - 1)) for x in (measured, signal)
        )
        self.register_buffer("centre", torch.zeros(each_in))
        self.register_buffer("spread", torch.ones(each_in))
        self.register_buffer("matrix", torch.zeros(math.prod(each_in), math.prod(each_out)))
        self.register_buffer("mean", torch.zeros(each_out))
        self.register_buffer(
            "unit",
            torch.ones(signal if settings.vector else (signal[0], *[1] * len(settings.patch))),
        )

    @staticmethod
    def can_relate(signal: Space, measured: Space) -> bool:
        """Whether the two share their pixels, or are small enough for a full matrix."""
        sizes = (x.channels * math.prod(x.shape) for x in (signal, measured))
        return signal.shape == measured.shape or math.prod(sizes) <= _DENSE_MOST

    @staticmethod
    def settings_for(training: Simulator) -> dict[str, Any]:
        batch = training.draw(2)
        measured = tuple(batch.measurement.shape[1:])
        signal = tuple(batch.signal.shape[1:])
        entries = math.prod(measured) * math.prod(signal)
        aligned = measured[1:] == signal[1:]
        if not RidgeEstimator.can_relate(Space.of(batch.signal), Space.of(batch.measurement)):
            raise InputError(
                f"Signals of {format_shape(signal)} from measurements of {format_shape(measured)} "
                "are too large to relate without an operator. Bring the measurements to the "
                "signals' size first, by any rough reconstruction."
            )
        patches = training.examples.shapes != {training.patch}
        dense = not aligned or (entries <= _DENSE_UP_TO and not patches)
        sizes = {"channels": signal[0], "patch": training.patch, "measured": measured}
        return sizes | {"dense": dense, "vector": training.is_vector}

    def fit(self, training: Simulator) -> None:
        """Ridge regression, with the weight that does best on draws that it has not seen."""
        values = max(math.prod(self.settings.measured), math.prod(self.settings.patch))
        size = max(min(2**23 // values, 2**13) if self.settings.dense else 2**20 // values, 16)
        batch = training.draw(min(size, len(training.examples)) if self.settings.dense else size)
        y, x = map(self._rows, (batch.problem.measurement, batch.signal))
        self.centre.copy_(y.mean(0).view_as(self.centre))
        spread = (
            y.std(0)
            if self.settings.vector or not self.settings.dense
            else y.std(0).square().mean().sqrt()
        )
        self.spread.copy_((spread + 1e-9).expand(y.shape[1]).view_as(self.spread))
        self.mean.copy_(x.mean(0).view_as(self.mean))
        y = ((y - y.mean(0)) / self.spread.flatten()).cpu().double()
        x = (x - x.mean(0)).cpu().double()
        cut = max(len(y) * 4 // 5, 1)
        strengths, turn = torch.linalg.eigh(y[:cut].T @ y[:cut])
        pull = turn.T @ (y[:cut].T @ x[:cut])
        unseen = y[cut:] @ turn
        ridges = (cut * torch.logspace(-6, 1, 8)).tolist()
        errors = [x[cut:] - unseen @ (pull / (strengths[:, None] + ridge)) for ridge in ridges]
        best = min(range(len(ridges)), key=lambda index: float(errors[index].norm()))
        self.matrix.copy_(turn @ (pull / (strengths[:, None] + ridges[best])))
        error = errors[best].reshape(-1, *self.mean.shape)
        squares = (
            error.square().mean(0) if self.settings.vector else by_channel(error).square().mean(1)
        )
        self.unit.copy_(squares.sqrt().clamp(min=1e-3).view_as(self.unit))

    def forward(self, problem: Problem) -> tuple[Tensor, Tensor, Tensor]:
        """f(b), a network's input, and its further scalars."""
        y = (problem.measurement - self.centre) / self.spread
        known = torch.zeros_like(y) if problem.weights is None else (problem.weights > 0).to(y) - 1
        if self.settings.dense:
            change = (y.flatten(1) @ self.matrix).reshape(-1, *self.mean.shape)
        else:
            change = (y.movedim(1, -1) @ self.matrix).movedim(-1, 1)
        guess = self.mean + change
        both = torch.cat([y, known], 1)
        shown = (
            change / self.unit.square().add(1).sqrt()
            if self.settings.vector
            else guess - self.mean.mean()
        )
        inputs = torch.cat([shown, both], 1) if self.aligned else shown
        return guess, inputs, both.flatten(1)[:, : self.scalars]

    def network(
        self, inputs: int, outputs: int, scalars: int, shape: UNetShape, name: str = BUILT_IN
    ) -> Any:
        patch = self.settings.patch
        scalars = scalars + self.scalars
        if self.settings.vector and name == BUILT_IN:
            return VectorNet(patch[0], inputs, outputs, scalars, shape)
        return build_network(name, len(patch), inputs, outputs, scalars, shape)

    def _rows(self, x: Tensor) -> Tensor:
        return x.flatten(1) if self.settings.dense else by_channel(x).T
