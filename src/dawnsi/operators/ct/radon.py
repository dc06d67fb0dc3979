"""Parallel-beam CT."""

import functools
import math
from collections.abc import Callable, Sequence
from typing import Any, Literal, Self

import numpy as np
import torch
from torch import Tensor

from dawnsi import fourier
from dawnsi.boundary import cacheable
from dawnsi.errors import InputError, format_shape
from dawnsi.fourier import Shape, spatial_shape
from dawnsi.hardware import upload
from dawnsi.layout import as_array
from dawnsi.operators.base import Operator, Sample
from dawnsi.operators.channelwise import Channelwise
from dawnsi.operators.ct import checks
from dawnsi.operators.ct.air import air_level
from dawnsi.operators.ct.filters import ramp_filter, wiener_window
from dawnsi.operators.ct.projector import Projector
from dawnsi.operators.ct.rotation_axis import MIN_ARC, rotation_axis
from dawnsi.operators.space import Space
from dawnsi.operators.system import NormalEquations
from dawnsi.operators.validation import count, counts, positive
from dawnsi.registry import DERIVED_OPERATORS

_MAX_COUNT = 8192  # of angles, detectors, or pixels along a side
_MAX_RAYS = 2**23  # angles × the image's side; each takes about 450 bytes
_AXIS_ERROR = 0.12  # pixels, by which training takes a stated axis to be off
_PEAK = 0.6  # of a general model's range: where the densest parts of its examples lie, smoothed


class Radon(Channelwise):
    """Line integrals through an image, as a sinogram of shape (angles, detectors).

    That is the transpose of scikit-image's, with the same orientation and scale. The image turns
    about its geometric centre, and a detector is one pixel wide.

    Args:
        angles: How many angles to spread over the arc, or the angles themselves in degrees.
        arc: In degrees; its end is left out.
        detectors: The default just covers the image's diagonal.
        size: The image's side, or (rows, columns). Training takes it from the examples.
        center: The detector column under the rotation axis. The default is the middle. With
            "auto", `solve` finds it from the sinogram.
    """

    name = "radon"
    filtering = True
    quantised = False
    has_approximate_inverse = True
    parallel_beam = True

    def __init__(
        self,
        angles: int | Sequence[float] | np.ndarray = 180,
        arc: float = 180,
        detectors: int | None = None,
        size: int | Sequence[int] | None = None,
        center: float | Literal["auto"] | None = None,
    ) -> None:
        super().__init__()
        self.arc: float | None = None
        if np.ndim(angles) == 0:
            self.arc = positive(arc, "The arc", 3600)
            views = count(angles, "The number of angles", _MAX_COUNT)
            self.angles = np.arange(views) * (self.arc / views)
        else:
            listed = as_array(angles, "The list of angles").astype(np.float64).squeeze()
            if listed.ndim > 1:
                raise InputError("The angles must be one list, such as one column of a table.")
            self.angles = listed.ravel()
        if len(self.angles) > 1:
            span = self.arc or np.ptp(self.angles)
            if span < 6.3:
                raise InputError(
                    f"The angles span only {span:.3g}, which looks like radians. Give them in "
                    "degrees."
                )
        self.detectors = None if detectors is None else count(detectors, "detectors", _MAX_COUNT)
        self.center: Any = center
        if center is not None and str(center) != "auto":
            self.center = positive(center, "center", _MAX_COUNT)
        self.size: Shape | None = None
        if size is not None:
            sides = counts(size, "size", _MAX_COUNT)
            if len(sides) not in (1, 2):
                raise InputError("size is one number or two, as in size=64 or size=24x40.")
            self.size = (sides[0], sides[-1])
            self.detectors = self._detectors(self.size)
        self._flat: tuple[Shape, Tensor] | None = None

    @property
    def ndim(self) -> int:
        return 2

    @property
    def fixed_size(self) -> bool:
        return True

    def settings(self) -> dict[str, Any]:
        settings = {
            "angles": len(self.angles) if self.arc else self.angles.tolist(),
            "arc": self.arc,
            "detectors": self.detectors,
            "size": self.size,
            "center": self.center,
        }
        return {key: value for key, value in settings.items() if value is not None}

    def with_domain(self, shape: Shape, channels: int = 1) -> Self:
        self._check_image(shape)
        return self if self.size else self.changed(size=shape)

    def changed(self, **settings: Any) -> Self:
        """The same geometry, with some of the constructor's arguments replaced."""
        return type(self)(**self.settings() | settings)

    def signal_shape(self, measurement_shape: Shape) -> Shape:
        expected = (len(self.angles), self.detectors or measurement_shape[-1])
        if measurement_shape != expected:
            hint = "Transpose it." if measurement_shape[::-1] == expected else "Check the geometry."
            raise InputError(
                f"The sinogram is {format_shape(measurement_shape)}, but the operator gives "
                f"{format_shape(expected)} (angles × detectors). {hint}"
            )
        if self.size is not None:
            return self.size
        side = self.detectors or int(measurement_shape[1] / math.sqrt(2))
        return (side, side)

    def forward(self, signal: Tensor) -> Tensor:
        shape = spatial_shape(signal)
        self._check_image(shape)
        return self._geometry(shape, self._detectors(shape)).project(signal)

    def adjoint(self, measurement: Tensor) -> Tensor:
        shape = self.signal_shape(spatial_shape(measurement))
        return self._geometry(shape, measurement.shape[-1]).back_project(measurement)

    @cacheable
    def flat_response(self, shape: Shape, device: torch.device) -> Tensor:
        if self._flat is None or self._flat[0] != shape:
            self._flat = shape, super().flat_response(shape, device)
        return self._flat[1].to(device)

    def filtered_back_projection(self, measurement: Tensor, window: Tensor | None = None) -> Tensor:
        """The classical inverse: ramp-filter each view, and back-project.

        Args:
            measurement: Sinograms, (N, C, angles, detectors).
            window: A further gain, on the half spectrum of twice the detectors.

        Returns:
            The images, (N, C, rows, columns).
        """
        detectors = measurement.shape[-1]
        device = measurement.device
        dtype = measurement.dtype
        ramp = upload(ramp_filter(detectors), device, dtype)
        if window is not None:
            ramp = ramp * window
        filtered = torch.fft.irfft(torch.fft.rfft(measurement, 2 * detectors) * ramp)
        weights = upload(self._view_weights(), device, dtype)[:, None]
        return self.adjoint(filtered[..., :detectors] * weights)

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

    def approximate_inverse(self, measurement: Tensor, sigma: Tensor, weight: float) -> Tensor:
        side = max(self.signal_shape(spatial_shape(measurement)))
        window = wiener_window(measurement, sigma, side, weight)
        return self.filtered_back_projection(measurement, window)

    def lower_bound(self, measurement: Tensor, sigma: Tensor) -> Tensor:
        shape = self.signal_shape(spatial_shape(measurement))
        return air_level(measurement, sigma, self.flat_response(shape, measurement.device))

    def signal_limits(self, measurement: Tensor, sigma: Tensor, zero: float) -> tuple[float, float]:
        """From air to a little over the densest part of a smooth back-projection."""
        side = max(self.signal_shape(spatial_shape(measurement)))
        finest = min(0.1, len(self.angles) / (2 * side))
        window = (-(torch.fft.rfftfreq(2 * measurement.shape[-1]) / finest).square()).exp()
        image = self.filtered_back_projection(measurement, window)
        low, high = np.quantile(image.numpy(), [0.002, 0.998]).tolist()
        air = self.lower_bound(measurement, sigma)
        if air.isfinite():
            low = float(air)
        # Line integrals put air at exactly 0, which is surer than any estimate close to it.
        if abs(low - zero) < 0.01 * (high - low):
            low = zero
        return low, low + (high - low) / _PEAK

    def resolve(self, measured: Space, domain: Space | None, sample: Sample) -> Self:
        """Check the sinogram's layout, find the rotation axis if asked, and size the image."""
        self.signal_shape(measured.shape)
        sinograms = sample()
        checks.check_layout(sinograms)
        geometry = self._with_axis(sinograms)._with_size(sinograms)
        return geometry.with_domain(domain.shape) if domain else geometry

    def general_model(self) -> str:
        return "general-ct"

    def summary(self) -> dict[str, Any]:
        return {"center": self.center}

    def perturbed(self, rng: np.random.Generator, ndim: int) -> Operator:
        if not self.detectors:
            return self
        return self.changed(center=self._axis(self.detectors) + rng.normal(0, _AXIS_ERROR))

    def downscaled(self, side: int, shape: Shape) -> Operator:
        """Scans with views in proportion to the size of the patch."""
        views = len(self.angles)
        fewest = round(views * side / max(self.size or shape))
        family = DERIVED_OPERATORS["radon-family"]
        fewest = min(max(fewest, 8), views)
        return family(angles=(fewest, views), arc=round(self.covered_arc()))

    def covered_arc(self) -> float:
        """The degrees of a half turn that the views cover."""
        return float(np.degrees(self._view_weights().sum()))

    def _with_axis(self, sinograms: Tensor) -> Self:
        if self.center != "auto":
            return self
        if self.covered_arc() < MIN_ARC:
            raise InputError(
                f"The rotation axis cannot be found from less than {MIN_ARC}°. Give center=."
            )
        return self.changed(center=rotation_axis(sinograms, self.angles, self.parallel_beam))

    def _with_size(self, sinograms: Tensor) -> Self:
        """The square inside the detector's circle, or the detector's width for a wider object."""
        if self.size or self.detectors:
            return self
        shape = self.signal_shape(spatial_shape(sinograms))
        detectors = sinograms.shape[-1]
        geometry = self
        if self._detectors(shape) != detectors:
            geometry = self.changed(size=shape, detectors=detectors)
        if checks.overflows(sinograms, geometry.flat_response(shape, sinograms.device)):
            return self.changed(size=detectors, detectors=detectors)
        return geometry

    def _view_weights(self) -> np.ndarray:
        """The radians that each view stands for. A missing wedge is not shared out."""
        directions, index, repeats = np.unique(
            self.angles.round(6) % 180 // 1e-4, return_inverse=True, return_counts=True
        )
        gaps = np.diff(directions, append=directions[0] + 180e4) * 1e-4
        # Among few views, the wedge itself would inflate the mean gap.
        typical = 180 / len(gaps) if len(gaps) > 16 else np.median(gaps)
        wedge = gaps > 4 * typical
        gaps = np.where(wedge, np.median(gaps), gaps)
        return (np.radians(gaps + np.roll(gaps, 1)) / 2 / repeats)[index]

    def _check_image(self, shape: Shape) -> None:
        if len(shape) != 2 or shape != (self.size or shape):
            wanted = format_shape(self.size) if self.size else "two axes"
            raise InputError(
                f"This CT geometry takes images of {wanted}, not {format_shape(shape)}."
            )

    def _detectors(self, shape: Shape) -> int:
        return self.detectors or math.ceil(math.sqrt(2) * max(shape))

    def _axis(self, detectors: int) -> float:
        """The detector column under the rotation axis."""
        if self.center == "auto":
            raise InputError("center=auto is found from a sinogram, in solve. Here, give a column.")
        if (self.center or 0) > detectors - 1:
            raise InputError(f"center={self.center:g} lies beyond the {detectors} detectors.")
        return self.center or (detectors - 1) / 2

    def _geometry(self, shape: Shape, detectors: int) -> Any:
        return parallel(tuple(self.angles.tolist()), shape, detectors, self._axis(detectors))


@functools.lru_cache(maxsize=2)
def parallel(degrees: tuple[float, ...], shape: Shape, detectors: int, center: float) -> Projector:
    if len(degrees) * max(*shape, detectors // 2) > _MAX_RAYS:
        raise InputError(
            f"{len(degrees):,} views of {format_shape(shape)} are past the limit of "
            f"{_MAX_RAYS:,} for views × side. Bin the detector."
        )
    return Projector(np.radians(degrees), shape, detectors, center)
