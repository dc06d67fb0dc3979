"""A batch of measurements, with all that a method needs to know of them."""

from dataclasses import dataclass, field, replace
from typing import Any

import torch
from torch import Tensor

from dawnsi.fourier import Shape, spatial_shape
from dawnsi.linalg import LinearMap
from dawnsi.operators import Operator, System


@dataclass(frozen=True)
class Observation:
    operator: Operator
    values: Tensor
    """(N, C, *spatial), with what is missing filled in smoothly."""
    sigma: Tensor
    """(N,): the noise's RMS."""
    weights: Tensor | None = None
    """σ² over each value's own variance, and 0 where it is missing. None stands for all ones."""
    choices: dict[str, Tensor] = field(default_factory=dict)
    """What a method picked for each item, such as a weight. It keeps what it finds here, so that
    all tiles of a picture are solved alike."""
    unit: float = 1
    """One inner unit, in the user's."""
    box: Any = None
    """For a tile: the part of the signal that the network should see, and that results cover."""

    def __len__(self) -> int:
        return len(self.values)

    def __getitem__(self, items: Any) -> "Observation":
        return replace(
            self,
            values=self.values[items],
            sigma=self.sigma[items],
            weights=None if self.weights is None else self.weights[items],
            choices={name: value[items] for name, value in self.choices.items()},
        )

    def at(self, sigma: Tensor) -> "Observation":
        return replace(self, sigma=sigma)

    def equals(self, other: "Observation") -> bool:
        pairs = [(getattr(self, x), getattr(other, x)) for x in ("values", "sigma", "weights")]
        return (self.operator is other.operator and self.box == other.box) and all(
            a is b if a is None or b is None else torch.equal(a, b) for a, b in pairs
        )

    @property
    def shape(self) -> Shape:
        """The signal's spatial shape."""
        return self.operator.signal_shape(spatial_shape(self.values))

    def system(self) -> System:
        return self.operator.system(self.shape, self.values)

    def weigh(self, x: Tensor) -> Tensor:
        return x if self.weights is None else x * self.weights

    def evenly(self) -> "Observation":
        """With the same weights in every channel, so that channels can be mixed."""
        if self.weights is None:
            return self
        return replace(self, weights=self.weights.mean(1, keepdim=True).expand_as(self.values))

    def confidence(self, system: System | None = None, crop: LinearMap | None = None) -> Tensor:
        """How much the data says of each pixel, (N, 1, *spatial): 0 as usual, and −2 nothing.

        `crop` picks the part of the scene, if it is not the frame.
        """
        system = system or self.system()
        crop = crop or system.crop
        ones = torch.ones_like(self.values[:1])
        usual = crop(system.adjoint(ones)).mean(1, keepdim=True)
        seen = usual if self.weights is None else crop(system.adjoint(self.weights))
        share = (seen.mean(1, keepdim=True) / usual.abs().max()).clamp(0, 9)
        return (2 * share.sqrt() - 2).expand(len(self), *share.shape[1:])

    def boxed(self, signal: Tensor) -> Tensor:
        return signal if self.box is None else signal[(..., *self.box)]
