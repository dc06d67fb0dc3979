"""Parallel-beam CT."""

import functools
import math
from collections.abc import Callable, Sequence
from typing import Any, Self

import numpy as np
import torch
from torch import Tensor

from dawnsi import fourier
from dawnsi.errors import InputError, format_shape
from dawnsi.fourier import Shape, spatial_shape
from dawnsi.layout import as_array
from dawnsi.operators.base import NormalEquations, Operator, count, positive
from dawnsi.operators.projector import Projector

_MOST = 8192  # angles, detectors, or pixels along a side


class Radon(Operator):
    """Line integrals through an image, as a sinogram of shape (angles, detectors).

    That is the transpose of scikit-image's, with the same orientation and scale. The image turns
    about its geometric centre, and a detector is one pixel wide.

    Args:
        angles: How many angles to spread over the arc, or the angles themselves in degrees.
        arc: In degrees; its end is left out.
        detectors: The default just covers the image's diagonal.
        size: The image's side, or (rows, columns). Training takes it from the examples.
        center: The detector column under the rotation axis. The default is the middle.
    """

    name = "radon"

    def __init__(
        self,
        angles: int | Sequence[float] | np.ndarray = 180,
        arc: float = 180,
        detectors: int | None = None,
        size: int | Sequence[int] | None = None,
        center: float | None = None,
    ) -> None:
        super().__init__()
        self.arc: float | None = None
        if np.ndim(angles) == 0:
            self.arc = positive(arc, "The arc", 3600)
            views = count(angles, "The number of angles", _MOST)
            self.angles = np.arange(views) * (self.arc / views)
        else:
            self.angles = as_array(angles, "The list of angles").astype(np.float64).ravel()
        if len(self.angles) > 1 and (span := self.arc or np.ptp(self.angles)) < 6.3:
            raise InputError(
                f"The angles span only {span:.3g}, which looks like radians. Give them in degrees."
            )
        self.detectors = None if detectors is None else count(detectors, "detectors", _MOST)
        self.center = None if center is None else positive(center, "center", _MOST)
        self.size: Shape | None = None
        if size is not None:
            sides = tuple(count(side, "size", _MOST) for side in np.ravel(size).tolist())
            if len(sides) not in (1, 2):
                raise InputError("size is one number or two, as in size=64 or size=24x40.")
            self.size = (sides[0], sides[-1])
            self.detectors = self._detectors(self.size)
        self._projector: Projector | None = None
        self._flat: tuple[Shape, Tensor] | None = None

    @property
    def ndim(self) -> int:
        return 2

    def settings(self) -> dict[str, Any]:
        settings = {
            "angles": len(self.angles) if self.arc else self.angles.tolist(),
            "arc": self.arc,
            "detectors": self.detectors,
            "size": self.size,
            "center": self.center,
        }
        return {key: value for key, value in settings.items() if value is not None}

    def sized(self, shape: Shape) -> Self:
        self._check_image(shape)
        return self if self.size else type(self)(**self.settings(), size=shape)

    def signal_shape(self, measurement_shape: Shape) -> Shape:
        expected = (len(self.angles), self.detectors or measurement_shape[-1])
        if measurement_shape != expected:
            hint = "Transpose it." if measurement_shape[::-1] == expected else "Check the geometry."
            raise InputError(
                f"The sinogram is {format_shape(measurement_shape)}, but the operator gives "
                f"{format_shape(expected)} (angles × detectors). {hint}"
            )
        if self.size is None and self.detectors is not None:
            raise InputError("With detectors= the sinogram does not settle the image: give size=.")
        return self.size or (int(measurement_shape[1] / math.sqrt(2)),) * 2

    def forward(self, signal: Tensor) -> Tensor:
        shape = spatial_shape(signal)
        self._check_image(shape)
        return self._geometry(shape, self._detectors(shape)).project(signal)

    def adjoint(self, measurement: Tensor) -> Tensor:
        shape = self.signal_shape(spatial_shape(measurement))
        return self._geometry(shape, measurement.shape[-1]).back_project(measurement)

    def flat_response(self, shape: Shape, device: torch.device) -> Tensor:
        if self._flat is None or self._flat[0] != shape:
            self._flat = shape, super().flat_response(shape, device)
        return self._flat[1].to(device)

    def filtered_back_projection(self, measurement: Tensor) -> Tensor:
        """The classical inverse, with a plain ramp filter."""
        ramp = _ramp(measurement.shape[-1], measurement.dtype, measurement.device)
        shares = measurement.new_tensor(self._arc_shares())[:, None]
        return self.adjoint((measurement @ ramp).mul_(shares))

    def normal_equations(
        self, measurement: Tensor, signal_to_noise: Callable[[Shape], Tensor]
    ) -> NormalEquations:
        """By the slice theorem AᵀA ≈ angles / (π|f|), damped by the width of pixel and detector."""
        image = self.filtered_back_projection(measurement)
        shape = spatial_shape(image)
        frequency = fourier.radial_frequency(shape, image.device).clamp(min=0.5 / max(shape))
        density = len(self.angles) / (math.pi * frequency)
        damping = (frequency.sinc() * (0.9 * frequency).sinc()).square()
        return NormalEquations(fourier.rfft(image) * density, density * damping, shape, shape)

    def _arc_shares(self) -> np.ndarray:
        """The radians that each view stands for. A missing wedge is not shared out."""
        directions, index, repeats = np.unique(
            self.angles.round(6) % 180 // 1e-4, return_inverse=True, return_counts=True
        )
        gaps = np.diff(directions, append=directions[0] + 180e4) * 1e-4
        gaps = np.where(gaps > 4 * 180 / len(gaps), np.median(gaps), gaps)
        return (np.radians(gaps + np.roll(gaps, 1)) / 2 / repeats)[index]

    def _check_image(self, shape: Shape) -> None:
        if len(shape) != 2 or shape != (self.size or shape):
            wanted = format_shape(self.size) if self.size else "two axes"
            raise InputError(
                f"This CT geometry takes images of {wanted}, not {format_shape(shape)}."
            )

    def _detectors(self, shape: Shape) -> int:
        return self.detectors or math.ceil(math.sqrt(2) * max(shape))

    def _geometry(self, shape: Shape, detectors: int) -> Projector:
        known = self._projector
        if known is None or (known.shape, known.detectors) != (shape, detectors):
            center = (detectors - 1) / 2 if self.center is None else self.center
            if center > detectors - 1:
                raise InputError(f"center={center:g} lies beyond the {detectors} detectors.")
            known = self._projector = Projector(np.radians(self.angles), shape, detectors, center)
        return known


@functools.lru_cache(maxsize=1)
def _ramp(detectors: int, dtype: torch.dtype, device: torch.device) -> Tensor:
    """The ramp filter as a matrix of its sampled kernel. Sampling |f| would lose the mean."""
    index = torch.arange(detectors, device=device, dtype=dtype)
    lag = (index[:, None] - index).abs_()
    return torch.where(lag % 2 == 1, -1 / (math.pi * lag).square(), (lag == 0) / 4)
