"""Operators that stand in for others: for one that is not at hand, or for one in other units."""

from typing import Any, Self

import numpy as np
import torch
from torch import Tensor

from dawnsi.errors import InputError
from dawnsi.fourier import Shape
from dawnsi.operators.base import Operator, Sample
from dawnsi.operators.space import Space

_NO_OPERATOR = "none"


class Placeholder(Operator):
    """Stands in a model for the user's code, or for an operator that nobody has.

    Args:
        label: The name of the user's function or class.
        fingerprint: Its response to a fixed probe, unless it has noise of its own.
        local: Whether the user's operator is `local`.
        has_missing: Whether values go missing from its measurements.
        plugin: Its name in the registry and its settings, if it was registered.
    """

    linear = False
    gridded = False

    def __init__(
        self,
        label: str = _NO_OPERATOR,
        fingerprint: list[float] | None = None,
        local: bool = False,
        has_missing: bool = False,
        plugin: dict[str, Any] | None = None,
    ) -> None:
        super().__init__()
        self._label = label
        self._fingerprint = fingerprint
        self.local = local
        self.has_missing = has_missing
        self.plugin = plugin
        self._probed_domain: Space | None = None

    @property
    def label(self) -> str:
        return self._label

    @property
    def is_known(self) -> bool:
        return self.label != _NO_OPERATOR

    def settings(self) -> dict[str, Any]:
        if not self.is_known:
            return {"label": self.label}
        return {
            "label": self.label,
            "fingerprint": self._fingerprint,
            "local": self.local,
            "has_missing": self.has_missing,
            "plugin": self.plugin,
        }

    def spec(self) -> str:
        return f"python:{self.label}" if self.is_known else _NO_OPERATOR

    def forward(self, signal: Tensor) -> Tensor:
        raise self._refusal()

    def adjoint(self, measurement: Tensor) -> Tensor:
        raise self._refusal()

    def with_domain(self, shape: Shape, channels: int = 1) -> Self:
        twin = self.copy()
        twin._probed_domain = Space(channels, shape)
        return twin

    def resolve(self, measured: Space, domain: Space | None, sample: Sample) -> Operator:
        if self.is_known:
            raise self._refusal()
        return self

    def can_give(self, measured: Space) -> bool:
        return True

    def measured_ndim(self, ndim: int | None) -> int | None:
        if self.is_known:
            raise self._refusal()
        return ndim

    def objection(self, other: Operator) -> str:
        """Compares by fingerprint, or by name where the operator has noise of its own."""
        if not self.is_known:
            return ""
        if not other.external:
            return f"this {other.spec()} differs"
        assert self._probed_domain is not None
        ours = self._fingerprint
        theirs = other.fingerprint(self._probed_domain)
        if ours and theirs:
            same = np.allclose(ours, theirs[: len(ours)], rtol=1e-3, atol=1e-3 * ours[0])
        else:
            same = other.label == self.label
        return "" if same else f"this {other.spec()} gives other values"

    def _refusal(self) -> InputError:
        if not self.is_known:
            return InputError("This model has no operator. Give --operator, or --measurements.")
        return InputError(
            f"The model was trained with the Python operator {self.label}, which a model file does "
            "not hold. Give it again: --operator python:module:name, or operator=."
        )


class Normalised(Operator):
    """A nonlinear operator h in normalised units: x ↦ h(low + std · x) / std."""

    linear = False
    gridded = False

    def __init__(self, operator: Operator, low: float, std: float) -> None:
        super().__init__()
        self.operator = operator
        self.low = low
        self.std = std
        self.has_missing = operator.has_missing

    def forward(self, signal: Tensor) -> Tensor:
        return self.operator(self.low + self.std * signal) / self.std

    def adjoint(self, measurement: Tensor) -> Tensor:
        raise InputError("This method needs a linear operator. Use dawn, map or langevin.")

    def settings(self) -> dict[str, Any]:
        return self.operator.settings()

    def flat_response(self, shape: Shape, device: torch.device) -> Tensor:
        return torch.zeros((), device=device)

    def signal_shape(self, measurement_shape: Shape) -> Shape:
        return self.operator.signal_shape(measurement_shape)

    def signal_channels(self, measured_channels: int = 1) -> int:
        return self.operator.signal_channels(measured_channels)

    def mask_unmeasured(self, measurement: Tensor) -> Tensor:
        return self.operator.mask_unmeasured(measurement)

    def draw_missing(self, rng: np.random.Generator, shape: Shape) -> np.ndarray | None:
        return self.operator.draw_missing(rng, shape)

    def parameter_prior(self) -> tuple[Tensor, Tensor] | None:
        return self.operator.parameter_prior()

    def with_parameters(self, theta: Tensor) -> Operator:
        return Normalised(self.operator.with_parameters(theta), self.low, self.std)
