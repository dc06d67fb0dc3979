"""A function of the user's as an operator. A model file never holds it, so solve asks for it."""

import warnings
from collections.abc import Callable
from typing import Any, Self

import torch
from torch import Tensor, nn

from dawnsi.errors import InputError
from dawnsi.fourier import Shape, spatial_shape
from dawnsi.operators import probes
from dawnsi.operators.base import Operator
from dawnsi.operators.bridge import Bridge
from dawnsi.operators.space import Space
from dawnsi.operators.system import System, probed_gram
from dawnsi.operators.validation import counts


class Function(Operator):
    """Any map from a batch of signals, (N, C, *spatial), to their measurements, in their own units.

    It may be nonlinear, and it may be a deepinv physics. One that is written in NumPy or has noise
    of its own is a simulator: it has no gradient, and serves only to train.

    Args:
        function: The map.
        size: The signal's spatial shape, if the measurement's differs. Training finds it.
    """

    linear = False
    gridded = False

    def __init__(self, function: Callable[..., Any], size: Any = None) -> None:
        super().__init__()
        if not callable(function):
            raise InputError(f"An operator is a spec or a function, not {type(function).__name__}.")
        self._name = getattr(function, "__name__", type(function).__name__)
        owner = function if isinstance(function, nn.Module) else None
        if hasattr(function, "A_dagger"):  # a deepinv physics, whose A leaves out the noise
            function = function.A  # type: ignore[attr-defined]
        self._bridge = Bridge(function, f"The operator {self._name}", owner)
        self.size = None if size is None else counts(size, "size", 2**28)

    @property
    def external(self) -> bool:
        return True

    @property
    def label(self) -> str:
        return self._name

    @property
    def ndim(self) -> int | None:
        return len(self.size) if self.size else None

    def settings(self) -> dict[str, Any]:
        return {"size": self.size}

    def forward(self, signal: Tensor) -> Tensor:
        return self._bridge(signal)

    def adjoint(self, measurement: Tensor) -> Tensor:
        """The gradient of ⟨A x, b⟩, which is exact even where a library's own adjoint is not."""
        shape = self.signal_shape(spatial_shape(measurement))
        channels = self.signal_channels(measurement.shape[1])
        with torch.enable_grad():
            x = measurement.new_zeros(len(measurement), channels, *shape, requires_grad=True)
            differentiable = measurement.requires_grad
            return torch.autograd.grad(self(x), x, measurement, create_graph=differentiable)[0]

    def with_domain(self, shape: Shape, channels: int = 1) -> Self:
        """Find out, by trying it, what the function gives and whether it is linear."""
        domain = Space(channels, tuple(shape))
        if domain == self.domain:
            return self
        twin = self.copy()
        twin.size = domain.shape
        twin.domain = domain
        with warnings.catch_warnings(action="ignore"):
            with torch.enable_grad():
                response = twin(probes.probe_signals(domain).requires_grad_())
            twin.range = Space.of(response)
            twin.differentiable = response.requires_grad
            twin.linear = (
                twin.differentiable
                and twin.range.channels == channels
                and probes.is_linear(twin, domain)
            )
        same_rank = len(twin.range.shape) == len(shape)
        twin.gridded = twin.linear and same_rank and len(shape) > 1
        return twin

    def domain_of(self, measured: Space) -> Space:
        return Space(measured.channels, self.size or measured.shape)

    def can_give(self, measured: Space) -> bool:
        return self.range in (None, measured)

    def measured_ndim(self, ndim: int | None) -> int | None:
        return super().measured_ndim(ndim) or ndim

    def system(self, shape: Shape, like: Tensor) -> System:
        channels = self.signal_channels()

        def on_every_channel(x: Tensor) -> Tensor:
            return self(x.repeat_interleave(channels, dim=1))

        def spectrum() -> Tensor:
            return probed_gram(on_every_channel, shape, like) / channels

        return System(self, self.adjoint, shape, shape, spectrum)
