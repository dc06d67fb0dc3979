"""Convolution with a point spread function."""

import functools
import math
from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Any, Literal

import numpy as np
import torch
from torch import Tensor

from dawnsi import fourier, grids
from dawnsi.boundary import cacheable
from dawnsi.errors import InputError
from dawnsi.fourier import Shape, spatial_shape
from dawnsi.operators.base import Operator
from dawnsi.operators.blur import psfs
from dawnsi.operators.blur.open_border import OpenBorder, mirrored
from dawnsi.operators.blur.preparation import PreparedPSF, pedestal, prepare_psf, resampled
from dawnsi.operators.channelwise import Channelwise
from dawnsi.operators.system import NormalEquations, System
from dawnsi.operators.validation import as_list, positive

_GAUSSIAN_TRUNCATE = 4.0  # in standard deviations, as in scipy.ndimage.gaussian_filter
_PSF_ERROR = 0.05  # the largest relative error that training gives a stated PSF
_CACHED_TRANSFERS = 8


class Blur(Channelwise):
    """Convolution, centred as `scipy.ndimage.convolve` does. The result has the signal's size.

    Args:
        sigma: The standard deviation of a Gaussian PSF in pixels: one number, or one an axis.
        psf: Any other PSF, as an array. It is normalised to sum to 1. One that wraps around the
            corners of its array is centred, and a noisy bead is cleaned and cropped. A list that
            already sums to 1, as `settings` gives it, is used as it is.
        boundary: "open" if the scene goes on beyond the frame, or "periodic". Training and solving
            treat an open scene as unknown. Called on a bare signal, the operator mirrors it.
        background: The level to take off `psf`, such as a camera's offset. A noisy background
            is estimated. A PSF on one without noise is refused unless this is given.
        oversampling: How many of the PSF's pixels span one of the picture: one number, or one an
            axis. It need not be whole, and it overrides `pixel_size`.
        pixel_size: Of the PSF, in µm: one number, or one an axis. The PSF is resampled for a file
            that states another. A spec takes it from the PSF's own file.
        center: "auto" moves the PSF's centroid to the middle, and "keep" never moves the PSF.
    """

    name = "blur"
    local = True
    filtering = True

    def __init__(
        self,
        sigma: float | Sequence[float] | None = None,
        psf: Any = None,
        boundary: Literal["open", "periodic"] = "open",
        background: float | None = None,
        oversampling: float | Sequence[float] | None = None,
        pixel_size: float | Sequence[float] | None = None,
        center: Literal["auto", "keep"] | None = None,
    ) -> None:
        super().__init__()
        if (sigma is None) == (psf is None):
            raise InputError("A blur takes either sigma or psf, as in blur:sigma=3.")
        if str(boundary) not in ("open", "periodic"):
            raise InputError(f"A blur's boundary is 'open' or 'periodic', not {boundary!r}.")
        self.boundary = boundary
        self.pixel_size: tuple[float, ...] = ()
        self._prepared: PreparedPSF | None = None
        self.sigma: tuple[float, ...] = ()
        if psf is None:
            self.sigma = tuple(positive(x, "A blur's sigma", 100) for x in as_list(sigma, "sigma"))
            if any(option is not None for option in (oversampling, pixel_size, center)):
                raise InputError("oversampling, pixel_size and center go with psf, not with sigma.")
        else:
            self._prepared = prepare_psf(psf, background, center)
            ndim = self._prepared.kernel.ndim
            if oversampling is not None:
                factors = _per_axis(oversampling, "oversampling", ndim)
                factors = [positive(factor, "A PSF's oversampling", 1000) for factor in factors]
                self._prepared = resampled(self._prepared, factors)
            elif pixel_size is not None:
                self.pixel_size = _pixel_size(pixel_size, ndim)
        self._transfers: dict[tuple[Shape, torch.dtype, torch.device], Tensor] = {}
        self._border: OpenBorder | None = None

    @property
    def psf(self) -> np.ndarray | None:
        """The kernel that was prepared from the argument `psf`. A Gaussian blur has None."""
        if self._prepared is None:
            return None
        return self._prepared.kernel

    @property
    def ndim(self) -> int | None:
        if self.psf is not None:
            return self.psf.ndim
        if len(self.sigma) > 1:
            return len(self.sigma)
        return None

    @property
    def periodic(self) -> bool:
        return self.boundary == "periodic"

    def settings(self) -> dict[str, Any]:
        if self.psf is None:
            sigma = self.sigma if self.ndim else self.sigma[0]
            return {"sigma": sigma, "boundary": self.boundary}
        settings: dict[str, Any] = {"psf": self.psf.tolist(), "boundary": self.boundary}
        if pedestal(self.psf):
            settings["background"] = 0
        return settings

    def summary(self) -> dict[str, Any]:
        if self._prepared is None:
            return {}
        return {"psf": self._prepared.summary()}

    def at_pixel_size(self, size: Sequence[float]) -> "Blur":
        """The blur for pictures with other pixels than its PSF has.

        Args:
            size: Their pixel size in µm along each axis, with NaN where it is not known. The PSF
                lies along the last axes.

        Returns:
            A blur whose PSF is resampled along the axes where both sizes are known.
        """
        if self._prepared is None or not 0 < len(self.pixel_size) <= len(size):
            return self
        size = size[-len(self.pixel_size) :]
        factors = np.divide(size, self.pixel_size)
        own = _in_microns(self.pixel_size)
        if np.isnan(factors).all():
            step = f"The PSF's pixels are {own}. The picture states no size, so the same is taken."
            psf = replace(self._prepared, steps=(*self._prepared.steps, step))
        else:
            reason = f"Its pixels were {own}, and the picture's are {_in_microns(size)}."
            psf = resampled(self._prepared, np.nan_to_num(factors, nan=1).tolist(), reason)
        return Blur(psf=psf, boundary=self.boundary)

    def for_tiles(self) -> "Blur":
        if not self.periodic:
            return self
        settings: Any = self.settings() | {"boundary": "open"}
        return Blur(**settings)

    def kernel(self, ndim: int = 2) -> np.ndarray:
        """The PSF as an array.

        Args:
            ndim: The number of the signal's spatial axes.

        Returns:
            The values, which sum to 1. The origin is at index n // 2 along an axis of length n.
        """
        if ndim < 1:
            raise InputError("An operator takes (N, C, *spatial). For a bare image, use simulate.")
        if self.ndim not in (None, ndim):
            raise InputError(f"The blur has {self.ndim} axes, but the signal has {ndim}.")
        if self.psf is not None:
            return self.psf
        if self.ndim:
            return _gaussian(self.sigma)
        return _gaussian(self.sigma * ndim)

    def scene_margin(self, ndim: int) -> Shape:
        shape = self.kernel(ndim).shape
        if self.periodic:
            return (0,) * ndim
        return tuple(n // 2 for n in shape)

    def forward(self, signal: Tensor) -> Tensor:
        for axis, margin in enumerate(self.scene_margin(signal.ndim - 2), start=2):
            if margin:
                n = signal.shape[axis]
                indices = mirrored(-margin, n + margin, n, signal.device)
                signal = signal.index_select(axis, indices)
        return self.observe(signal)

    def observe(self, scene: Tensor) -> Tensor:
        margin = self.scene_margin(scene.ndim - 2)
        frame = tuple(n - 2 * m for n, m in zip(spatial_shape(scene), margin, strict=True))
        grid = self._grid(frame)
        blurred = fourier.irfft(fourier.rfft(scene, grid) * self._transfer(grid, scene), grid)
        return fourier.crop(blurred, frame, margin)

    def flat_response(self, shape: Shape, device: torch.device) -> Tensor:
        return torch.ones((), device=device)

    def adjoint(self, measurement: Tensor) -> Tensor:
        frame = spatial_shape(measurement)
        grid = self._grid(frame)
        margins = self.scene_margin(len(frame))
        spectrum = fourier.rfft(measurement, grid) * self._transfer(grid, measurement).conj()
        result = fourier.irfft(spectrum, grid)
        if self.periodic:
            return result
        # The adjoint of mirror padding adds each margin back onto the pixels that it copied.
        for axis, (n, margin) in enumerate(zip(frame, margins, strict=True), start=2):
            positions = torch.arange(-margin, n + margin, device=result.device)
            scene = result.index_select(axis, positions % grid[axis - 2])
            result = torch.zeros_like(scene.narrow(axis, 0, n))
            result.index_add_(axis, mirrored(-margin, n + margin, n, result.device), scene)
        return result

    def normal_equations(
        self, measurement: Tensor, signal_to_noise: Callable[[Shape], Tensor]
    ) -> NormalEquations:
        frame = spatial_shape(measurement)
        grid = self._grid(frame)
        transfer = self._transfer(grid, measurement)
        gram = fourier.power(transfer)
        if not self.periodic:
            border = self._open_border(gram, frame, grid)
            measurement = border.fill(measurement, signal_to_noise(grid))
        return NormalEquations(fourier.rfft(measurement) * transfer.conj(), gram, grid, frame)

    def system(self, shape: Shape, like: Tensor) -> System:
        grid = self._grid(shape)
        transfer = self._transfer(grid, like)
        conjugate = transfer.conj().resolve_conj()
        return System(
            lambda scene: fourier.crop(fourier.apply_filter(scene, transfer), shape),
            lambda measurement: fourier.irfft(fourier.rfft(measurement, grid) * conjugate, grid),
            grid,
            shape,
            lambda: fourier.power(transfer),
            exact=True,
        )

    def point_spread(self, ndim: int) -> np.ndarray:
        return self.kernel(ndim)

    def signal_limits(self, measurement: Tensor, sigma: Tensor, zero: float) -> tuple[float, float]:
        return grids.smoothed_limits(measurement)

    def general_model(self) -> str | None:
        if self.ndim in (None, 2) and not self.external:
            return "general-blur"
        return None

    def perturbed(self, rng: np.random.Generator, ndim: int) -> Operator:
        error = _PSF_ERROR * rng.random()
        true_psf = psfs.perturbed(self.kernel(ndim), error, rng)
        return Blur(psf=PreparedPSF.of(true_psf), boundary=self.boundary)

    def _open_border(self, gram: Tensor, frame: Shape, grid: Shape) -> OpenBorder:
        """The last one is cached, since it holds the inverses of its preconditioner."""
        border = self._border
        wanted = (frame, gram.dtype, gram.device)
        if border and (border.frame, border.gram.dtype, border.gram.device) == wanted:
            return border
        kernel = self.kernel(len(frame))
        symmetric = all(np.allclose(kernel, np.flip(kernel, axis)) for axis in range(kernel.ndim))
        self._border = OpenBorder(gram, frame, grid, symmetric)
        return self._border

    def _grid(self, frame: Shape) -> Shape:
        """The size of the FFT, on which the convolution does not wrap into the frame."""
        if self.periodic:
            return frame
        margin = self.scene_margin(len(frame))
        return tuple(fourier.fast_length(n + 2 * m) for n, m in zip(frame, margin, strict=True))

    @cacheable
    def _transfer(self, grid: Shape, like: Tensor) -> Tensor:
        """The PSF's half spectrum on `grid`. A PSF larger than the grid wraps around it."""
        key = (grid, like.dtype, like.device)
        if key not in self._transfers:
            kernel = self.kernel(len(grid))
            indices = [(np.arange(k) - k // 2) % n for k, n in zip(kernel.shape, grid, strict=True)]
            wrapped = np.zeros(grid)
            np.add.at(wrapped, np.ix_(*indices), kernel)
            if len(self._transfers) > _CACHED_TRANSFERS:
                self._transfers.clear()
            transfer = torch.fft.rfftn(torch.tensor(wrapped, dtype=like.dtype))
            self._transfers[key] = transfer.to(like.device)
        return self._transfers[key]


def _per_axis(value: Any, name: str, ndim: int) -> list[Any]:
    values = as_list(value, name)
    if len(values) == 1:
        return values * ndim
    if len(values) != ndim:
        raise InputError(f"{name} is one number, or one for each of the PSF's {ndim} axes.")
    return values


def _pixel_size(value: Any, ndim: int) -> tuple[float, ...]:
    """NaN stands for an axis along which the size is not known."""
    sizes = []
    for size in _per_axis(value, "pixel_size", ndim):
        if isinstance(size, float) and math.isnan(size):
            sizes.append(size)
        else:
            sizes.append(positive(size, "A PSF's pixel_size", 1e12))
    return tuple(sizes)


def _in_microns(sizes: Sequence[float]) -> str:
    return " × ".join(f"{size:.4g}" for size in sizes).replace("nan", "?") + " µm"


@functools.lru_cache(maxsize=8)
def _gaussian(sigmas: tuple[float, ...]) -> np.ndarray:
    radii = [int(_GAUSSIAN_TRUNCATE * sigma + 0.5) for sigma in sigmas]
    lines = [
        np.exp(-0.5 * (np.arange(-r, r + 1) / sigma) ** 2)
        for r, sigma in zip(radii, sigmas, strict=True)
    ]
    kernel = functools.reduce(np.multiply.outer, lines)
    return kernel / kernel.sum()
