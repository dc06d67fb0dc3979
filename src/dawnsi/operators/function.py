"""The user's own code as an operator. A model file never holds it, so it is asked for again."""

import functools
import warnings
from collections.abc import Callable
from typing import Any, Self

import numpy as np
import torch
from torch import Tensor, nn

from dawnsi.errors import InputError, format_shape
from dawnsi.fourier import Shape, spatial_shape
from dawnsi.operators.base import Operator, count
from dawnsi.operators.stand_ins import differs, fingerprint
from dawnsi.operators.system import System, probed_gram

_SCALES = (1e-9, 1e-3, 1e3, 1e9)


class Function(Operator):
    """Any map from a batch of signals, (N, C, *spatial), to their measurements, in their own units.

    It may be nonlinear, and it may be a deepinv physics. One that is written in NumPy or has noise
    of its own is a simulator: it has no gradient, and serves only to train.

    Args:
        size: The signal's spatial shape, if the measurement's differs. Training finds it.
    """

    name = "python"
    regular = False

    def __init__(self, function: Callable[[Any], Any], size: Any = None) -> None:
        super().__init__()
        if not callable(function):
            raise InputError(f"An operator is a spec or a function, not {type(function).__name__}.")
        self.label = getattr(function, "__name__", type(function).__name__)
        self._owner = [function] if isinstance(function, nn.Module) else []  # not a submodule
        physics = hasattr(function, "A_dagger")  # deepinv's, whose A leaves out the noise
        self._function = getattr(function, "A") if physics else function  # noqa: B009
        self.size = size and tuple(count(n, "size", 2**28) for n in np.ravel(size).tolist())
        self.linear = False
        self.differentiable = True
        self._numpy = False
        self.channels = 1
        self._dtype: torch.dtype | None = None
        self.fingerprint: list[float] | None = None
        """Sums over its response to one probe, unless it has noise of its own."""
        self.measured: Shape | None = None

    @property
    def ndim(self) -> int | None:
        return len(self.size) if self.size else None

    def measured_ndim(self, ndim: int | None) -> int | None:
        return len(self.measured) - 1 if self.measured else ndim

    def settings(self) -> dict[str, Any]:
        return {"label": self.label, "fingerprint": self.fingerprint}

    def objection(self, other: Operator) -> str:
        return differs(self, other)

    def sized(self, shape: Shape, channels: int = 1) -> Self:
        """Find out, by trying it, what the function takes and gives and whether it is linear."""
        twin = self.copy()
        twin.size = shape
        twin.channels = channels
        x = torch.rand(3, channels, *shape, generator=torch.Generator().manual_seed(0)) + 0.1
        x[2] = 2 * x[0] - 3 * x[1]
        with warnings.catch_warnings(action="ignore"):
            y = twin._first_response(x)
            with torch.no_grad():
                twin.fingerprint = (
                    fingerprint(y[0]) if torch.allclose(y, twin(x), equal_nan=True) else None
                )
                additive = (y[2] - 2 * y[0] + 3 * y[1]).norm() < 1e-4 * y.norm()
                twin.linear = bool(additive) and y.requires_grad and y.shape[1] == channels
                for scale in _SCALES:  # a sensor may saturate only far from 1
                    twin.linear = twin.linear and bool(
                        (twin(scale * x) / scale - y).norm() < 1e-3 * y.norm()
                    )
        twin.differentiable = y.requires_grad
        twin.measured = tuple(y.shape[1:])
        twin.regular = twin.linear and y.ndim == x.ndim > 3
        return twin

    def _first_response(self, x: Tensor) -> Tensor:
        """Also settles how to call it: with tensors of which precisions, or else with arrays."""
        responses = {}
        errors = []
        for self._numpy in (False, True):
            for dtype in (torch.float32, torch.float64):
                self._dtype = dtype
                try:
                    with torch.enable_grad():
                        responses[dtype] = self(x.clone().requires_grad_())
                except Exception as error:  # the user's code may fail in any way
                    errors.append(error)
            if responses:
                self._dtype = None if len(responses) > 1 else next(iter(responses))
                return next(iter(responses.values()))
        raise InputError(
            f"The operator {self.label} fails on a batch of shape "
            f"{format_shape(tuple(x.shape))}, (N, C, *spatial): {errors[0]}"
        ) from errors[0]

    def spec(self) -> str:
        return f"python:{self.label}"

    def signal_shape(self, measurement_shape: Shape) -> Shape:
        if self.size and self.measured and measurement_shape != self.measured[1:]:
            raise InputError(
                f"The measurement is {format_shape(measurement_shape)}, but the operator gives "
                f"{format_shape(self.measured[1:])} for a signal of {format_shape(self.size)}. "
                "State the signal's shape, as in python:module:name,size=64x64 or Function(f, "
                "size)."
            )
        return self.size or measurement_shape

    def forward(self, signal: Tensor) -> Tensor:
        given: Any = signal.to(self._dtype or signal.dtype)
        given = given.detach().cpu().numpy() if self._numpy else given
        for module in self._owner:
            module.to(signal.device)
        y = self._function(given)
        y = y if isinstance(y, Tensor) else torch.tensor(np.asarray(y))
        if y.is_complex() or y.ndim == 0 or len(y) != len(signal):
            raise InputError(
                f"The operator {self.label} must give real numbers, one measurement for each "
                "signal along the first axis. Stack real and imaginary parts as channels."
            )
        return (y if y.ndim > 2 else y.reshape(len(y), 1, -1)).to(signal)

    def adjoint(self, measurement: Tensor) -> Tensor:
        """The gradient of ⟨A x, b⟩, which is exact even where a library's own adjoint is not."""
        shape = self.signal_shape(spatial_shape(measurement))
        with torch.enable_grad():
            x = measurement.new_zeros(*measurement.shape[:2], *shape, requires_grad=True)
            graph = measurement.requires_grad
            return torch.autograd.grad(self(x), x, measurement, create_graph=graph)[0]

    def flat_response(self, shape: Shape, device: torch.device) -> Tensor:
        return self(torch.ones(1, self.channels, *shape, device=device)).detach()

    def system(self, shape: Shape, like: Tensor) -> System:
        def spectrum() -> Tensor:
            each = functools.partial(torch.Tensor.repeat_interleave, repeats=self.channels, dim=1)
            return probed_gram(lambda x: self(each(x)), shape, like) / self.channels

        return System(self, self.adjoint, shape, shape, spectrum)
