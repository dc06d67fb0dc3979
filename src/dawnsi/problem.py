"""A batch of measurements, with all that a method needs to know of them."""

from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple

import torch
from torch import Tensor

from dawnsi import grids
from dawnsi.fourier import Shape, spatial_shape
from dawnsi.linalg import LinearMap
from dawnsi.noise import NoiseEstimate
from dawnsi.normalisation import Normalisation
from dawnsi.operators import Operator, System

_UNCHANGED = Normalisation(0, 1, 1)


class Repairs(NamedTuple):
    """Where the values of a measurement stand in for ones that were no plain data."""

    padded: Tensor
    removed: Tensor
    """The padding, and the pixels that it was mixed into."""
    padding: Tensor | None
    """The value that the padding had, (N,). It is None if only hot pixels were found."""
    clipped: Tensor
    """1 or −1 where the measured value was only a lower or an upper bound."""
    hot: Tensor


@dataclass(frozen=True)
class Problem:
    """Find x from b = A x + noise, for N measurements at once, in normalised units.

    Attributes:
        operator: A, with nothing left to resolve.
        measurement: b, as (N, C, *spatial). Missing values are filled in smoothly.
        sigma: The RMS of the noise in each measurement, (N,).
        weights: σ² over each value's own variance, and 0 where it is missing. None stands for 1.
        normalisation: Between these units and the user's.
        hyperparameters: Values that the method must use and not estimate again, each (N, ...).
            They come from its result on the whole picture, so that all tiles are solved alike.
        view: For a tile, the part of the signal that the result must cover.
        noise: For a camera's picture, the full noise model, at the levels of `measurement`.
        repairs: Which of its values are stand-ins, if any.
        floor: The least that each signal can be, (N,), or −∞.
    """

    operator: Operator
    measurement: Tensor
    sigma: Tensor
    weights: Tensor | None = None
    normalisation: Normalisation = _UNCHANGED
    hyperparameters: Mapping[str, Tensor] = field(default_factory=dict)
    view: Any = None
    noise: NoiseEstimate | None = None
    repairs: Repairs | None = None
    floor: Tensor | None = None

    @classmethod
    def of(
        cls, operator: Operator, values: Tensor, zero: Tensor | float, noise: NoiseEstimate
    ) -> "Problem":
        """From `values` that are NaN where they are missing. `values + zero` is the brightness."""
        known = values.isfinite()
        weights = None
        if not known.all():
            values = grids.fill(values, known)
            weights = known.to(values.dtype)
        if noise.slope.any():
            level = grids.smooth(values, 2) if operator.gridded else values
            precision = noise.relative_variance(level + zero).reciprocal()
            weights = precision if weights is None else precision * weights
        return cls(operator, values, noise.sigma, weights)

    def __len__(self) -> int:
        return len(self.measurement)

    def __getitem__(self, items: Any) -> "Problem":
        return replace(
            self,
            measurement=self.measurement[items],
            sigma=self.sigma[items],
            weights=None if self.weights is None else self.weights[items],
            hyperparameters={name: x[items] for name, x in self.hyperparameters.items()},
            noise=None,
            repairs=None,
            floor=None if self.floor is None else self.floor[items],
        )

    def at(self, sigma: Tensor) -> "Problem":
        """The same problem at another noise level."""
        return replace(self, sigma=sigma)

    @property
    def shape(self) -> Shape:
        """The signal's spatial shape."""
        return self.operator.signal_shape(spatial_shape(self.measurement))

    @property
    def channels(self) -> int:
        """The signal's channels."""
        return self.operator.signal_channels(self.measurement.shape[1])

    def system(self) -> System:
        return self.operator.system(self.shape, self.measurement)

    def lower_bound(self) -> Tensor | None:
        return self.operator.lower_bound(self.measurement, self.sigma)

    def weigh(self, x: Tensor) -> Tensor:
        return x if self.weights is None else x * self.weights

    def with_shared_weights(self) -> "Problem":
        """With the same weights in every channel, so that channels can be mixed."""
        if self.weights is None:
            return self
        shared = self.weights.mean(1, keepdim=True)
        return replace(self, weights=shared.expand_as(self.measurement))

    def confidence(self, system: System | None = None, crop: LinearMap | None = None) -> Tensor:
        """How much the data says of each pixel, (N, 1, *spatial): 0 as usual, and −2 nothing.

        `crop` picks the part of the scene, if it is not the frame.
        """
        system = system or self.system()
        crop = crop or system.crop
        ones = torch.ones_like(self.measurement[:1])
        usual = crop(system.adjoint(ones)).mean(1, keepdim=True)
        weighted = usual if self.weights is None else crop(system.adjoint(self.weights))
        share = (weighted.mean(1, keepdim=True) / usual.abs().max()).nan_to_num(1).clamp(0, 9)
        return (2 * share.sqrt() - 2).expand(len(self), *share.shape[1:])

    def in_view(self, signal: Tensor) -> Tensor:
        return signal if self.view is None else signal[(..., *self.view)]
