"""What to solve with: a method, an operator, and what the method knows from its training."""

import copy
from typing import Any, NamedTuple, Self

import torch

from dawnsi.boundary import public
from dawnsi.calibration import Calibration
from dawnsi.layout import Layout, possible_axes
from dawnsi.methods import Method
from dawnsi.methods.settings import flattened
from dawnsi.noise import Noise
from dawnsi.normalisation import Normalisation
from dawnsi.operators import Operator, Space
from dawnsi.specs import as_operator


class TrainingDomain(NamedTuple):
    """The signals and measurements that a model was trained on."""

    signal: Space
    """Of one training patch."""
    fixed_size: bool
    """Whether the model solves only signals of that size."""
    normalisation: Normalisation
    noise: Noise | None
    scale_invariant: bool = False
    """Whether each measurement is scaled to the range of the examples before it is solved."""
    measured: Space | None = None
    """A measurement's size, for a method that never calls the operator."""
    measured_range: tuple[float, float] | None = None
    """The least and the most that training measured, for such a method."""


class Solver:
    """A method with its operator. Without `training`, the method is one that needs none."""

    def __init__(
        self,
        method: Method,
        operator: Operator,
        calibration: Calibration,
        training: TrainingDomain | None = None,
    ) -> None:
        self.method = method
        self.operator = operator
        self.calibration = calibration
        self.training = training

    @property
    def device(self) -> torch.device:
        return self.calibration.log_sigma.device

    @property
    def ndim(self) -> int | None:
        """The number of the signal's spatial axes, if it is known."""
        return len(self.training.signal.shape) if self.training else self.operator.ndim

    @property
    def measured_ndim(self) -> int | None:
        if self.training and self.training.measured:
            return len(self.training.measured.shape)
        return self.operator.measured_ndim(self.ndim)

    @property
    def scale_invariant(self) -> bool:
        return self.training is not None and self.training.scale_invariant

    @property
    def fixed_domain(self) -> Space | None:
        """The signal's size, if only one can be solved."""
        return self.training.signal if self.training and self.training.fixed_size else None

    @property
    def settings(self) -> dict[str, Any]:
        return flattened(self.method.settings)

    def adjusted(self, **changes: Any) -> Self:
        """The same with other settings, of those that can change after training.

        Args:
            **changes: New values by name, as in `model.adjusted(steps=8)`.

        Returns:
            A copy, which shares the weights.
        """
        twin = copy.copy(self)
        twin.method = self.method.adjusted(changes)
        return twin

    @public
    def using(self, operator: Any) -> Self:
        """The same solver for another operator. Whether it can serve is checked on solving."""
        if operator is None:
            return self
        twin = copy.copy(self)
        twin.operator = as_operator(operator)
        if twin.operator.external and self.training and not self.scale_invariant:
            signal = self.training.signal
            twin.operator = twin.operator.with_domain(signal.shape, signal.channels)
        return twin

    def measurement_axes(self, shape: tuple[int, ...]) -> str | None:
        """The axes of an array of measurements, where they differ from the usual reading."""
        ndim = self.measured_ndim
        one_channel = self.fixed_domain is None or self.fixed_domain.channels == 1
        # Rows of a few numbers are vectors, not one series in colour.
        vectors = len(shape) == 2 and ndim == 1 and one_channel and not self.operator.gridded
        usual = "SX" if vectors else None
        if self.operator.channelwise:
            return usual
        for axes in possible_axes(shape, ndim, first=usual):
            if self._takes(Space(*Layout(axes).item_size(shape))):
                return axes
        return usual

    def info(self) -> dict[str, Any]:
        error_bars = "calibrated" if self.method.calibrated else "not calibrated"
        return {
            "method": self.method.name,
            "operator": self.operator.spec(),
            "error bars": error_bars if self.method.has_std else "none",
        }

    def _takes(self, measured: Space) -> bool:
        trained = self.training.measured if self.training else None
        if trained is None:
            return self.operator.can_give(measured)
        return measured == trained or (
            self.method.any_size and measured.channels == trained.channels
        )

    def __repr__(self) -> str:
        return f"{type(self).__name__}({self.method.name}, {self.operator.spec()})"
