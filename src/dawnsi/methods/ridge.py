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

_PREFERRED_DENSE_ENTRIES = 2**20  # up to this size, the regression takes a full matrix by choice
_MAX_DENSE_ENTRIES = 2**24
_MAX_SCALAR_VALUES = 256  # a measurement this small is also given to the networks as scalars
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
    """The first estimate f(b) = mean + ((b − centre) / spread) · matrix, and a network's inputs.

    Attributes:
        aligned: Whether the measurement shares the signal's pixels, and so is an input channel.
        channels: How many input channels it gives a network.
        scalars: How many scalars it gives a network.
    """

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
        # A network is given the measured values and their mask, as channels or else as scalars.
        self.channels = settings.channels
        self.scalars = 0
        if self.aligned:
            self.channels += 2 * measured[0]
        elif settings.vector or math.prod(measured) <= _MAX_SCALAR_VALUES:
            self.scalars = 2 * math.prod(measured)
        each_in = measured if settings.dense else _per_channel(measured)
        each_out = signal if settings.dense else _per_channel(signal)
        self.register_buffer("centre", torch.zeros(each_in))
        self.register_buffer("spread", torch.ones(each_in))
        self.register_buffer("matrix", torch.zeros(math.prod(each_in), math.prod(each_out)))
        self.register_buffer("mean", torch.zeros(each_out))
        each_unit = signal if settings.vector else _per_channel(signal)
        self.register_buffer("unit", torch.ones(each_unit))

    @staticmethod
    def can_relate(signal: Space, measured: Space) -> bool:
        """Whether the two share their pixels, or are small enough for a full matrix."""
        sizes = (x.channels * math.prod(x.shape) for x in (signal, measured))
        return signal.shape == measured.shape or math.prod(sizes) <= _MAX_DENSE_ENTRIES

    @staticmethod
    def settings_for(training: Simulator) -> dict[str, Any]:
        """The fields of `RidgeSettings` that follow from the examples and their measurements."""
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
        dense = not aligned or (entries <= _PREFERRED_DENSE_ENTRIES and not patches)
        sizes = {"channels": signal[0], "patch": training.patch, "measured": measured}
        return sizes | {"dense": dense, "vector": training.is_vector}

    def fit(self, training: Simulator) -> None:
        """Ridge regression, with the penalty that does best on a held-out fifth of the draws."""
        values = max(math.prod(self.settings.measured), math.prod(self.settings.patch))
        if self.settings.dense:
            size = max(min(2**23 // values, 2**13), 16)
            size = min(size, len(training.examples))
        else:
            size = max(2**20 // values, 16)
        batch = training.draw(size)
        y, x = map(self._rows, (batch.problem.measurement, batch.signal))
        self.centre.copy_(y.mean(0).view_as(self.centre))
        spread = y.std(0)
        if self.settings.dense and not self.settings.vector:
            spread = spread.square().mean().sqrt()
        self.spread.copy_((spread + 1e-9).expand(y.shape[1]).view_as(self.spread))
        self.mean.copy_(x.mean(0).view_as(self.mean))
        y = ((y - y.mean(0)) / self.spread.flatten()).cpu().double()
        x = (x - x.mean(0)).cpu().double()

        split = max(len(y) * 4 // 5, 1)
        eigenvalues, eigenvectors = torch.linalg.eigh(y[:split].T @ y[:split])
        cross_covariance = eigenvectors.T @ (y[:split].T @ x[:split])
        held_out = y[split:] @ eigenvectors

        def coefficients(penalty: float) -> Tensor:
            return cross_covariance / (eigenvalues[:, None] + penalty)

        penalties = (split * torch.logspace(-6, 1, 8)).tolist()
        errors = [x[split:] - held_out @ coefficients(penalty) for penalty in penalties]
        best = min(range(len(penalties)), key=lambda index: float(errors[index].norm()))
        self.matrix.copy_(eigenvectors @ coefficients(penalties[best]))

        error = errors[best].reshape(-1, *self.mean.shape)
        if self.settings.vector:
            squares = error.square().mean(0)
        else:
            squares = by_channel(error).square().mean(1)
        self.unit.copy_(squares.sqrt().clamp(min=1e-3).view_as(self.unit))

    def forward(self, problem: Problem) -> tuple[Tensor, Tensor, Tensor]:
        """f(b); a network's input, (N, channels, *spatial); and its scalars, (N, scalars)."""
        y = (problem.measurement - self.centre) / self.spread
        if problem.weights is None:
            mask = torch.zeros_like(y)
        else:
            mask = (problem.weights > 0).to(y) - 1  # −1 where a value is missing
        if self.settings.dense:
            change = (y.flatten(1) @ self.matrix).reshape(-1, *self.mean.shape)
        else:
            change = (y.movedim(1, -1) @ self.matrix).movedim(-1, 1)
        estimate = self.mean + change
        measured = torch.cat([y, mask], 1)
        if self.settings.vector:
            inputs = change / self.unit.square().add(1).sqrt()
        else:
            inputs = estimate - self.mean.mean()
        if self.aligned:
            inputs = torch.cat([inputs, measured], 1)
        return estimate, inputs, measured.flatten(1)[:, : self.scalars]

    def network(
        self, inputs: int, outputs: int, scalars: int, shape: UNetShape, name: str = BUILT_IN
    ) -> Any:
        """A network that takes this estimator's scalars after `scalars` of the caller's."""
        patch = self.settings.patch
        scalars = scalars + self.scalars
        if self.settings.vector and name == BUILT_IN:
            return VectorNet(patch[0], inputs, outputs, scalars, shape)
        return build_network(name, len(patch), inputs, outputs, scalars, shape)

    def _rows(self, x: Tensor) -> Tensor:
        return x.flatten(1) if self.settings.dense else by_channel(x).T


def _per_channel(shape: Shape) -> Shape:
    """(C, *spatial) → (C, 1, ...)."""
    return (shape[0], *[1] * (len(shape) - 1))
