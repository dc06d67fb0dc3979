"""One operator after another."""

import functools
from typing import Any, Self

import numpy as np
import torch
from torch import Tensor, nn

from dawnsi.errors import InputError
from dawnsi.fourier import Shape, spatial_shape
from dawnsi.operators.base import Operator
from dawnsi.operators.families import Family
from dawnsi.operators.mask import Mask
from dawnsi.operators.system import System, impulse_gram, probed_gram


class Composition(Operator):
    """Applies its `parts` from first to last. `second @ first` makes one too."""

    name = "composition"

    def __init__(self, parts: list[Any]) -> None:
        from dawnsi.operators import rebuilt

        super().__init__()
        given = [rebuilt(**part) if isinstance(part, dict) else part for part in parts]
        self.parts: Any = nn.ModuleList(x for part in given for x in getattr(part, "parts", [part]))
        if any(isinstance(part, Mask) and part.kept is None for part in self.parts[:-1]):
            raise InputError("A random mask must come last.")
        if any(hasattr(part, "at") or isinstance(part, Family) for part in self.parts):
            raise InputError(
                "A range or an unknown parameter cannot be part of a composition. Write the whole "
                "operator as one Parametric function."
            )
        self.has_holes = bool(self.parts[-1].has_holes)
        for flag in ("local", "linear", "regular"):
            setattr(self, flag, all(getattr(part, flag) for part in self.parts))

    @property
    def ndim(self) -> int | None:
        stated = (part.ndim for part in self.parts if part.ndim)
        return next(stated, None) if self.regular else self.parts[0].ndim

    @property
    def periodic(self) -> bool:
        return any(part.periodic for part in self.parts)

    def measured_ndim(self, ndim: int | None) -> int | None:
        return functools.reduce(lambda n, part: part.measured_ndim(n), self.parts, ndim)

    def settings(self) -> dict[str, Any]:
        return {"parts": [{"name": part.name, "settings": part.settings()} for part in self.parts]}

    def spec(self) -> str:
        return " + ".join(part.spec() for part in self.parts)

    def stride(self, ndim: int) -> Shape | None:
        strides = [part.stride(ndim) for part in self.parts]
        return None if None in strides else tuple(np.prod(strides, axis=0).tolist())

    def opened(self) -> "Composition":
        return Composition([part.opened() for part in self.parts]) if self.periodic else self

    def flat_response(self, shape: Shape, device: torch.device) -> Tensor:
        if self.stride(len(shape)):
            return torch.ones((), device=device)
        return super().flat_response(shape, device)

    def margin(self, ndim: int) -> Shape:
        return self.parts[0].margin(ndim)

    def holes(self, rng: np.random.Generator, shape: Shape) -> np.ndarray | None:
        return self.parts[-1].holes(rng, shape)

    def marked(self, measurement: Tensor) -> Tensor:
        return self.parts[-1].marked(measurement)

    def sized(self, shape: Shape) -> Self:
        parts = []
        x = torch.ones(1, 1, *shape)
        for part in self.parts:
            parts.append(part.sized(spatial_shape(x)))
            x = parts[-1](x)
        return type(self)(parts)

    def signal_shape(self, measurement_shape: Shape) -> Shape:
        for part in reversed(self.parts):
            measurement_shape = part.signal_shape(measurement_shape)
        return measurement_shape

    def forward(self, signal: Tensor) -> Tensor:
        return self._rest(self.parts[0](signal))

    def observe(self, scene: Tensor) -> Tensor:
        return self._rest(self.parts[0].observe(scene))

    def adjoint(self, measurement: Tensor) -> Tensor:
        return self.parts[0].adjoint(self._rest_adjoint(measurement))

    def system(self, shape: Shape, like: Tensor) -> System:
        first = self.parts[0].system(shape, like)

        def forward(scene: Tensor) -> Tensor:
            return self._rest(first.forward(scene))

        def adjoint(measurement: Tensor) -> Tensor:
            return first.adjoint(self._rest_adjoint(measurement))

        def spectrum() -> Tensor:
            # An impulse says nothing of an operator that may have a hole just there.
            if any(isinstance(part, Mask) for part in self.parts[1:]):
                return first.gram * probed_gram(self._rest, shape, like).mean()
            if not self.regular:
                return probed_gram(forward, first.grid, like)
            return impulse_gram(forward, adjoint, first.grid, like)

        return System(forward, adjoint, first.grid, shape, spectrum)

    def _rest(self, x: Tensor) -> Tensor:
        return functools.reduce(lambda value, part: part(value), self.parts[1:], x)

    def _rest_adjoint(self, y: Tensor) -> Tensor:
        return functools.reduce(lambda value, part: part.adjoint(value), self.parts[:0:-1], y)
