"""What every operator provides, and the test that its adjoint is exact."""

import copy
import functools
import json
from abc import ABC, abstractmethod
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, ClassVar, Self

import numpy as np
import torch
from torch import Tensor, nn

from dawnsi.errors import InputError
from dawnsi.fourier import Shape, rfft, spatial_shape
from dawnsi.operators.system import System, impulse_gram


@dataclass(frozen=True)
class NormalEquations:
    """AᵀA x = Aᵀb with AᵀA as a periodic convolution, so that each frequency stands alone.

    The signal is the box of size `shape` at the origin of `grid`.
    """

    data: Tensor
    """The half spectrum of Aᵀb: (N, C, *frequencies)."""
    gram: Tensor
    """The eigenvalues of AᵀA: (*frequencies)."""
    grid: Shape
    shape: Shape


class Operator(nn.Module, ABC):
    """A forward model. Unless it says otherwise, it is linear and treats each channel alike."""

    name: ClassVar[str]
    """The word that starts its spec."""

    local = False
    """Whether the measurement has the signal's size, and depends on only the nearby signal."""
    linear = True
    filtering = False
    """Whether `normal_equations` is close enough to the truth to need no iteration."""
    has_holes = False
    """Whether values go missing from its measurements."""
    regular = True
    """Whether the measurement is a field like the signal, whose spectrum shows its noise."""

    @property
    def ndim(self) -> int | None:
        """The number of spatial axes that it takes, or None for any."""
        return None

    def spatial_axes(self, shape: Shape) -> int | None:
        """How many axes of an array of signals with this `shape` are spatial, if it can tell."""
        return self.ndim

    def stride(self, ndim: int) -> Shape | None:
        """The pixels of signal for one of measurement, if patches can be measured on their own."""
        return (1,) * ndim if self.local else None

    def measured_ndim(self, ndim: int | None) -> int | None:
        """The number of spatial axes of the measurement, if the signal has `ndim`."""
        return ndim

    @property
    def periodic(self) -> bool:
        """Whether opposite borders of the signal are neighbours."""
        return False

    @abstractmethod
    def forward(self, signal: Tensor) -> Tensor:
        """A x."""

    @abstractmethod
    def adjoint(self, measurement: Tensor) -> Tensor:
        """Aᵀ b."""

    def normal_equations(
        self, measurement: Tensor, signal_to_noise: Callable[[Shape], Tensor]
    ) -> NormalEquations:
        """The problem in Fourier form, exact or approximate.

        `signal_to_noise(grid)` gives the prior's power over σ², for an operator that has to fill
        in data to make the problem periodic.
        """
        image = self.adjoint(measurement)
        shape = spatial_shape(image)
        return NormalEquations(rfft(image), self.system(shape, image).gram, shape, shape)

    def system(self, shape: Shape, like: Tensor) -> System:
        """For signals of `shape`, with the type and device of `like`."""
        spectrum = functools.partial(impulse_gram, self, self.adjoint, shape, like)
        return System(self, self.adjoint, shape, shape, spectrum)

    def opened(self) -> "Operator":
        """The operator for a tile, whose scene goes on beyond it even if the whole is periodic."""
        return self

    def draw(self, rng: np.random.Generator, shape: Shape) -> "Operator":
        """The operator for one batch of training: itself, or a member of its family."""
        return self

    def holes(self, rng: np.random.Generator, shape: Shape) -> np.ndarray | None:
        """Which values of one measurement of `shape` are missing, if any."""
        return None

    def marked(self, measurement: Tensor) -> Tensor:
        """With NaN where this operator never measures, whatever was stored there."""
        return measurement

    def objection(self, other: "Operator") -> str:
        """Why a model that was trained for this operator cannot serve `other`, if so."""
        same = other.name == self.name and json.dumps(other.settings()) == json.dumps(
            self.settings()
        )
        return "" if same else f"this {other.spec()} differs"

    @abstractmethod
    def settings(self) -> dict[str, Any]:
        """The constructor's arguments, as JSON values."""

    def margin(self, ndim: int) -> Shape:
        """How many pixels beyond the frame reach the measurement, along each axis."""
        return (0,) * ndim

    def observe(self, scene: Tensor) -> Tensor:
        """Measure a scene: a signal with `margin` more pixels on every side."""
        return self(scene)

    def flat_response(self, shape: Shape, device: torch.device) -> Tensor:
        """A 1, the measurement of a signal of ones, in any shape that broadcasts."""
        return self(torch.ones(1, 1, *shape, device=device))

    def sized(self, shape: Shape) -> Self:
        """This operator with every size that it left open settled, for signals of `shape`."""
        return self

    def signal_shape(self, measurement_shape: Shape) -> Shape:
        return measurement_shape

    def spec(self) -> str:
        """The operator as the command line writes it, with arrays shown by their size."""

        def show(value: Any) -> str:
            if isinstance(value, list):
                return f"<{'×'.join(map(str, torch.tensor(value).shape))} values>"
            if isinstance(value, tuple):
                return "x".join(map(show, value))
            return f"{value:g}" if isinstance(value, float) else str(value)

        settings = (f"{key}={show(value)}" for key, value in self.settings().items())
        return f"{self.name}:{','.join(settings)}".removesuffix(":")

    def copy(self) -> Self:
        """A twin that shares its arrays."""
        return copy.copy(self)

    def __matmul__(self, first: "Operator") -> "Operator":
        from dawnsi.operators.composition import Composition

        return Composition([first, self])

    def extra_repr(self) -> str:
        return self.spec().partition(":")[2]


def positive(value: Any, name: str, most: float) -> float:
    """Check that a setting is a number in (0, most]."""
    try:
        if 0 < float(value) <= most:
            return float(value)
    except (TypeError, ValueError):
        pass
    raise InputError(f"{name} must be a number above 0 and at most {most:g}, not {value!r}.")


def count(value: Any, name: str, most: int) -> int:
    """Check that a setting is a whole number in [1, most]."""
    if not (number := positive(value, name, most)).is_integer():
        raise InputError(f"{name} must be a whole number, not {value!r}.")
    return int(number)


def dot_test(operator: Operator, shape: Shape, seed: int = 0) -> float:
    """The relative gap between ⟨Ax, y⟩ and ⟨x, Aᵀy⟩, for random x and y in float64.

    `shape` is the signal's spatial shape. An exact adjoint gives less than 1e-12.
    """
    if isinstance(operator, Operator):
        operator = operator.sized(tuple(shape))
    generator = torch.Generator().manual_seed(seed)
    x = torch.randn(2, 2, *shape, dtype=torch.float64, generator=generator)
    ax = operator(x)
    y = torch.randn(ax.shape, dtype=torch.float64, generator=generator)
    gap = (ax * y).sum() - (x * operator.adjoint(y)).sum()
    return float(gap.abs() * y.numel() ** 0.5 / (ax.norm() * y.norm()))
