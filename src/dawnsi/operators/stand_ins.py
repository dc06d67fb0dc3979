"""Operators that stand in for others: for one that is not at hand, or for one in other units."""

from typing import Any

import numpy as np
import torch
from torch import Tensor

from dawnsi.errors import InputError
from dawnsi.fourier import Shape
from dawnsi.operators.base import Operator


class Absent(Operator):
    """Stands in a loaded model for the user's code, or for an operator that nobody has."""

    name = "python"
    linear = regular = False

    def __init__(self, label: str = "none", fingerprint: list[float] | None = None) -> None:
        super().__init__()
        self.label = label
        self.fingerprint = fingerprint

    def refusal(self) -> InputError:
        if self.label == "none":
            return InputError("This model has no operator. Give --operator, or --measurements.")
        return InputError(
            f"The model was trained with the Python operator {self.label}, which a model file does "
            "not hold. Give it again: --operator python:module:name, or operator=."
        )

    def forward(self, signal: Tensor) -> Tensor:
        raise self.refusal()

    adjoint = forward  # type: ignore[assignment]

    def settings(self) -> dict[str, Any]:
        return {"label": self.label}

    def objection(self, other: Operator) -> str:
        return differs(self, other)

    def spec(self) -> str:
        return "none" if self.label == "none" else f"python:{self.label}"


def differs(trained: Any, other: Operator) -> str:
    """Compares by fingerprint, or by name where the operator has noise of its own."""
    ours = trained.fingerprint
    theirs = getattr(other, "fingerprint", None)
    same = trained.label in ("none", getattr(other, "label", None))
    same = np.allclose(ours, theirs, 1e-3, 1e-3 * ours[0]) if ours and theirs else same
    return "" if same else f"this {other.spec()} gives other values"


class InUnits(Operator):
    """A nonlinear operator between inner units: x stands for low + std · x, and y for std · y."""

    name = "python"
    linear = regular = False

    def __init__(self, operator: Operator, low: float, std: float) -> None:
        super().__init__()
        self.operator = operator
        self.low = low
        self.std = std
        self.has_holes = operator.has_holes

    def forward(self, signal: Tensor) -> Tensor:
        return self.operator(self.low + self.std * signal) / self.std

    def adjoint(self, measurement: Tensor) -> Tensor:
        raise InputError("This method needs a linear operator. Use dawn, map or langevin.")

    def flat_response(self, shape: Shape, device: torch.device) -> Tensor:
        return torch.zeros((), device=device)

    def signal_shape(self, measurement_shape: Shape) -> Shape:
        return self.operator.signal_shape(measurement_shape)

    def marked(self, measurement: Tensor) -> Tensor:
        return self.operator.marked(measurement)

    def holes(self, rng: np.random.Generator, shape: Shape) -> np.ndarray | None:
        return self.operator.holes(rng, shape)

    def settings(self) -> dict[str, Any]:
        return self.operator.settings()


def fingerprint(response: Tensor) -> list[float]:
    values = response.detach().flatten().nan_to_num().double()
    ripple = torch.arange(len(values)).double().cos()
    return [float(values.norm()), float(values @ ripple / ripple.norm())]
