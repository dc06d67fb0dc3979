"""One operator after another."""

from typing import Any, Self

import numpy as np
import torch
from torch import Tensor

from dawnsi.errors import InputError
from dawnsi.fourier import Shape
from dawnsi.operators.base import Operator, Sample
from dawnsi.operators.mask import Mask
from dawnsi.operators.space import Space
from dawnsi.operators.storage import rebuild
from dawnsi.operators.system import System, impulse_gram, probed_gram


class Composition(Operator):
    """Applies several operators in turn. `second @ first` makes one too.

    Args:
        parts: The operators, from the first that acts on the signal to the last.
    """

    name = "composition"

    def __init__(self, parts: list[Any]) -> None:
        super().__init__()
        self.parts = _flattened(parts)
        if any(isinstance(part, Mask) and part.kept is None for part in self.parts[:-1]):
            raise InputError("A random mask must come last.")
        if any(part.is_family or part.parameter_prior() for part in self.parts):
            raise InputError(
                "A range or an unknown parameter cannot be part of a composition. Write the whole "
                "operator as one Parametric function."
            )
        self.has_missing = self.parts[-1].has_missing
        for flag in ("local", "linear", "gridded", "channelwise", "differentiable"):
            setattr(self, flag, all(getattr(part, flag) for part in self.parts))

    @property
    def ndim(self) -> int | None:
        if not self.gridded or not self.channelwise:
            return self.parts[0].ndim or super().ndim
        return next((part.ndim for part in self.parts if part.ndim), None)

    @property
    def periodic(self) -> bool:
        return any(part.periodic for part in self.parts)

    @property
    def fixed_size(self) -> bool:
        return not self.channelwise and not self.local

    @property
    def external(self) -> bool:
        return any(part.external for part in self.parts)

    @property
    def label(self) -> str:
        return self.spec().removeprefix("python:")

    def settings(self) -> dict[str, Any]:
        return {"parts": [{"name": part.name, "settings": part.settings()} for part in self.parts]}

    def spec(self) -> str:
        return " + ".join(part.spec() for part in self.parts)

    def forward(self, signal: Tensor) -> Tensor:
        return self._forward_rest(self.parts[0](signal))

    def adjoint(self, measurement: Tensor) -> Tensor:
        return self.parts[0].adjoint(self._adjoint_rest(measurement))

    def observe(self, scene: Tensor) -> Tensor:
        if not self.channelwise:
            return self(scene)
        return self._forward_rest(self.parts[0].observe(scene))

    def with_domain(self, shape: Shape, channels: int = 1) -> Self:
        domain = Space(channels, tuple(shape))
        if domain == self.domain:
            return self
        parts = []
        x = torch.ones(1, channels, *shape)
        for part in self.parts:
            parts.append(part.with_domain(tuple(x.shape[2:]), x.shape[1]))
            x = parts[-1](x)
        twin = type(self)(parts)
        if not self.channelwise:
            twin.domain = domain
            twin.range = Space.of(x)
        return twin

    def resolve(self, measured: Space, domain: Space | None, sample: Sample) -> Operator:
        if self.channelwise and (domain is None or self.local):
            return self
        return super().resolve(measured, domain, sample)

    def domain_of(self, measured: Space) -> Space:
        for part in reversed(self.parts):
            if part.channelwise:
                measured = Space(measured.channels, part.signal_shape(measured.shape))
            else:
                measured = part.domain_of(measured)
        return measured

    def can_give(self, measured: Space) -> bool:
        return self.channelwise or super().can_give(measured)

    def signal_shape(self, measurement_shape: Shape) -> Shape:
        for part in reversed(self.parts):
            measurement_shape = part.signal_shape(measurement_shape)
        return measurement_shape

    def measured_ndim(self, ndim: int | None) -> int | None:
        for part in self.parts:
            ndim = part.measured_ndim(ndim)
        return ndim

    def sampling_stride(self, ndim: int) -> Shape | None:
        strides: Any = [part.sampling_stride(ndim) for part in self.parts]
        if None in strides:
            return None
        return tuple(np.prod(strides, axis=0).tolist())

    def scene_margin(self, ndim: int) -> Shape:
        return self.parts[0].scene_margin(ndim) if self.channelwise else (0,) * ndim

    def for_tiles(self) -> "Composition":
        if not self.periodic:
            return self
        return Composition([part.for_tiles() for part in self.parts])

    def flat_response(self, shape: Shape, device: torch.device) -> Tensor:
        if self.sampling_stride(len(shape)) and not self.external:
            return torch.ones((), device=device)
        return super().flat_response(shape, device)

    def draw_missing(self, rng: np.random.Generator, shape: Shape) -> np.ndarray | None:
        return self.parts[-1].draw_missing(rng, shape)

    def mask_unmeasured(self, measurement: Tensor) -> Tensor:
        return self.parts[-1].mask_unmeasured(measurement)

    def system(self, shape: Shape, like: Tensor) -> System:
        if not self.channelwise:
            return super().system(shape, like)
        first = self.parts[0].system(shape, like)

        def forward(scene: Tensor) -> Tensor:
            return self._forward_rest(first.forward(scene))

        def adjoint(measurement: Tensor) -> Tensor:
            return first.adjoint(self._adjoint_rest(measurement))

        def spectrum() -> Tensor:
            # An impulse says nothing of an operator that may miss just that pixel.
            if any(isinstance(part, Mask) for part in self.parts[1:]):
                return first.gram * probed_gram(self._forward_rest, shape, like).mean()
            if not self.gridded:
                return probed_gram(forward, first.grid, like)
            return impulse_gram(forward, adjoint, first.grid, like)

        return System(forward, adjoint, first.grid, shape, spectrum)

    def _forward_rest(self, x: Tensor) -> Tensor:
        """Apply every part after the first."""
        for part in self.parts[1:]:
            x = part(x)
        return x

    def _adjoint_rest(self, y: Tensor) -> Tensor:
        for part in reversed(self.parts[1:]):
            y = part.adjoint(y)
        return y


def _flattened(parts: Any) -> list[Operator]:
    """From operators, compositions, and the descriptions in a model file."""
    if not isinstance(parts, list | tuple) or not parts:
        raise InputError("A composition takes a list of operators.")
    flat: list[Operator] = []
    for part in parts:
        operator = rebuild(**part) if isinstance(part, dict) else part
        if not isinstance(operator, Operator):
            raise InputError(f"A composition takes operators, not {type(part).__name__}.")
        if isinstance(operator, Composition):
            flat.extend(operator.parts)
        else:
            flat.append(operator)
    return flat
