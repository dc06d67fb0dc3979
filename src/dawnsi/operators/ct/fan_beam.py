"""Fan-beam CT with a flat detector.

The ray at the angle γ from the middle of the view β is the parallel ray θ = β − γ, at the distance
s = source · sin γ from the axis. So a fan's sinogram is read off a dense parallel one.
"""

import functools
import math
from collections.abc import Sequence
from typing import Any, Literal

import numpy as np
import torch
from torch import Tensor

from dawnsi.errors import InputError
from dawnsi.fourier import Shape, spatial_shape
from dawnsi.operators.ct.radon import Radon, parallel
from dawnsi.operators.sparse import Sparse
from dawnsi.operators.validation import positive

_MAX_LENGTH = 1e9


class FanBeam(Radon):
    """Line integrals along a fan of rays, as a sinogram of shape (angles, detectors).

    With a distant source it becomes `Radon`. Lengths are in any one unit.

    Args:
        angles: How many angles to spread over the arc, or the angles themselves in degrees.
        arc: In degrees; its end is left out.
        source: The distance from the source to the rotation axis.
        distance: The distance from the source to the detector. The default is `source`.
        pitch: The width of one detector.
        pixel: The width of one pixel. The default is a detector's, scaled back to the axis.
        detectors, size, center: As for `Radon`.
    """

    name = "fanbeam"
    parallel_beam = False

    def __init__(
        self,
        angles: int | Sequence[float] | np.ndarray = 360,
        arc: float = 360,
        source: float | None = None,
        distance: float | None = None,
        pitch: float = 1,
        pixel: float | None = None,
        detectors: int | None = None,
        size: int | Sequence[int] | None = None,
        center: float | Literal["auto"] | None = None,
    ) -> None:
        super().__init__(angles, arc, detectors, size, center)
        self.source = positive(source, "source, the distance to the rotation axis,", _MAX_LENGTH)
        self.distance = positive(source if distance is None else distance, "distance", _MAX_LENGTH)
        self.pitch = positive(pitch, "pitch", _MAX_LENGTH)
        if pixel is None:
            pixel = self.pitch * self.source / self.distance
        self.pixel = positive(pixel, "pixel", _MAX_LENGTH)
        if self.distance < self.source:
            raise InputError(
                "distance runs from the source to the detector, so it is at least source."
            )

    def settings(self) -> dict[str, Any]:
        lengths = ("source", "distance", "pitch", "pixel")
        return super().settings() | {name: getattr(self, name) for name in lengths}

    def filtered_back_projection(self, measurement: Tensor, window: Tensor | None = None) -> Tensor:
        geometry, rebinned = self.rebinned(measurement)
        return geometry.filtered_back_projection(rebinned, window)

    def rebinned(self, measurement: Tensor) -> tuple[Radon, Tensor]:
        """The nearest parallel-beam scan, with as many detectors, each one pixel wide."""
        shape = self.signal_shape(spatial_shape(measurement))
        detectors = measurement.shape[-1]
        axis = self._axis(detectors)
        order = np.argsort(self.angles)
        sine = (np.arange(detectors) - axis) * self.pixel / self.source
        gamma = np.arcsin(sine.clip(-0.99, 0.99))
        views = self.angles[order]
        spare = np.ptp(views) - 180
        full_turn = np.ptp(views) + 1.5 * np.diff(views, append=views[-1]).max() >= 360
        # Near the ends of a shorter arc, a parallel view needs fan views that were not taken.
        trim = 0 if full_turn else min(np.degrees(abs(gamma).max()), max(spare / 2, 0))
        kept = views[(views >= views[0] + trim) & (views <= views[-1] - trim)]
        beta = kept[:, None] + np.degrees(gamma)
        if full_turn:
            beta = (beta - views[0]) % 360 + views[0]
            views = np.append(views, views[0] + 360)
            order = np.append(order, order[0])
        rows = np.interp(beta, views, np.arange(len(views))) / max(len(views) - 1, 1)
        columns = (axis + np.tan(gamma) * self.distance / self.pitch) / (detectors - 1)
        grid = measurement.new_tensor(np.stack(np.broadcast_arrays(columns, rows), -1) * 2 - 1)
        values = torch.nn.functional.grid_sample(
            measurement[:, :, order],
            grid.expand(len(measurement), -1, -1, -1),
            padding_mode="border",
            align_corners=True,
        )
        return Radon(kept, detectors=detectors, size=shape, center=axis), values

    def _geometry(self, shape: Shape, detectors: int) -> "_Fan":
        if self.source / self.pixel <= math.hypot(*shape) / 2:
            raise InputError("The source lies inside the image. Give all lengths in one unit.")
        source = self.source / self.pixel
        step = self.pitch / self.distance
        degrees = tuple(self.angles.tolist())
        return _fan(degrees, shape, detectors, self._axis(detectors), source, step)


class _Fan:
    """The fan-beam projector: a dense parallel projection, and then cubic interpolation.

    `source` is in pixels, and `step` is a detector's width over its distance from the source.
    """

    def __init__(
        self,
        degrees: tuple[float, ...],
        shape: Shape,
        detectors: int,
        center: float,
        source: float,
        step: float,
    ) -> None:
        gamma = np.arctan((np.arange(detectors) - center) * step)
        radius = math.hypot(*shape) / 2
        half = math.ceil(min(source * np.sin(abs(gamma)).max(), radius + 2)) + 2
        dense = math.ceil(math.pi * radius)  # views in a half turn: a corner moves a pixel in each
        theta = (np.radians(degrees)[:, None] - gamma).ravel() * (dense / math.pi)
        views, view_weights = _cubic(theta)
        bins, bin_weights = _cubic(np.tile(source * np.sin(gamma), len(degrees)))
        # The parallel views of the second half turn are those of the first, mirrored.
        needed, rows = (views % dense).unique(return_inverse=True)
        rows += len(needed) * (views // dense % 2)
        self._parallel = parallel(tuple((needed * 180 / dense).tolist()), shape, 2 * half + 1, half)
        self._grid = (2 * len(needed), 2 * half + 1)
        self._sinogram = (len(degrees), detectors)
        weights = torch.stack([view_weights, bin_weights])
        self._matrix = Sparse.of_taps(rows, bins.clamp(-half, half) + half, weights, self._grid)

    def project(self, images: Tensor) -> Tensor:
        views = self._parallel.project(images)
        both = torch.cat([views, views.flip(-1)], 2).flatten(0, 1).flatten(1)
        return self._matrix.times(both.T).T.reshape(*images.shape[:2], *self._sinogram)

    def back_project(self, sinograms: Tensor) -> Tensor:
        both = self._matrix.transpose.times(sinograms.flatten(0, 1).flatten(1).T).T
        first, second = both.reshape(*sinograms.shape[:2], *self._grid).chunk(2, dim=2)
        return self._parallel.back_project(first + second.flip(-1))


_fan = functools.lru_cache(maxsize=2)(_Fan)


def _cubic(position: np.ndarray) -> tuple[Tensor, Tensor]:
    """The four nearest whole numbers to each position, and their Catmull-Rom weights."""
    taps = np.floor(position)[:, None] + np.arange(-1, 3)
    d = abs(position[:, None] - taps)
    weights = np.where(d < 1, (1.5 * d - 2.5) * d**2 + 1, ((2.5 - 0.5 * d) * d - 4) * d + 2)
    return torch.from_numpy(taps).long(), torch.from_numpy(weights)
