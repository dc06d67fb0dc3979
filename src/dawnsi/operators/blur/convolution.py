"""Convolution with a point spread function."""

import functools
import numbers
from collections.abc import Callable, Sequence
from typing import Any, Literal

import numpy as np
import torch
from torch import Tensor

from dawnsi import fourier, grids
from dawnsi.boundary import cacheable
from dawnsi.errors import InputError
from dawnsi.fourier import Shape, spatial_shape
from dawnsi.layout import as_array
from dawnsi.operators.base import Operator
from dawnsi.operators.blur import psfs
from dawnsi.operators.blur.open_border import OpenBorder, mirrored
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
        psf: Any other PSF, as an array. It is normalised to sum to 1.
        boundary: "open" if the scene goes on beyond the frame, or "periodic". Training and solving
            treat an open scene as unknown. Called on a bare signal, the operator mirrors it.
        background: The level to take off `psf`, such as a camera's offset. A PSF that stands on an
            even background is refused unless this is given.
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
    ) -> None:
        super().__init__()
        if (sigma is None) == (psf is None):
            raise InputError("A blur takes either sigma or psf, as in blur:sigma=3.")
        if str(boundary) not in ("open", "periodic"):
            raise InputError(f"A blur's boundary is 'open' or 'periodic', not {boundary!r}.")
        self.boundary = boundary
        self.psf: np.ndarray | None = None
        self.sigma: tuple[float, ...] = ()
        if psf is None:
            self.sigma = tuple(positive(x, "A blur's sigma", 100) for x in as_list(sigma, "sigma"))
        else:
            self.psf = _normalised(psf, background)
        self._transfers: dict[tuple[Shape, torch.dtype, torch.device], Tensor] = {}
        self._border: OpenBorder | None = None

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
        if _pedestal(self.psf):
            settings["background"] = 0
        return settings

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
        return Blur(psf=true_psf, boundary=self.boundary, background=0)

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


def _pedestal(kernel: np.ndarray) -> float:
    """The even level around the middle of a PSF, if it holds over a tenth of the light; else 0."""
    if min(kernel.shape) < 7 or not np.ptp(kernel):
        return 0
    outer = np.ones(kernel.shape, bool)
    outer[tuple(slice(n // 5, -(n // 5)) for n in kernel.shape)] = False
    low, level, high = np.quantile(kernel[outer], [0.1, 0.5, 0.9])
    is_uniform = low > 0.6 * high
    if is_uniform and level > 0.1 * kernel.mean():
        return float(level)
    return 0


def _normalised(psf: Any, background: Any) -> np.ndarray:
    kernel = as_array(psf, "The PSF").astype(np.float64)
    if not 1 <= kernel.ndim <= 4:
        raise InputError(f"A PSF has 1 to 4 axes, but this one has {kernel.ndim}.")
    if background is None and (level := _pedestal(kernel)):
        raise InputError(
            f"The PSF stands on a background of about {level:.4g}. If it is dark on light, invert "
            f"it. If that is a camera's offset, give background={level:.4g}; if it belongs to the "
            "PSF, background=0."
        )
    if not isinstance(background, numbers.Real | None):
        raise InputError(f"A PSF's background must be a number, not {background!r}.")
    kernel = as_array(kernel - float(background or 0), "The PSF")
    if kernel.sum() <= 1e-6 * np.abs(kernel).sum():
        raise InputError("The PSF must have a positive sum. Is it blank, or inverted?")
    if abs(kernel.sum() - 1) < 1e-12:  # a stored PSF must come back bit for bit
        return kernel
    return kernel / kernel.sum()


@functools.lru_cache(maxsize=8)
def _gaussian(sigmas: tuple[float, ...]) -> np.ndarray:
    radii = [int(_GAUSSIAN_TRUNCATE * sigma + 0.5) for sigma in sigmas]
    lines = [
        np.exp(-0.5 * (np.arange(-r, r + 1) / sigma) ** 2)
        for r, sigma in zip(radii, sigmas, strict=True)
    ]
    kernel = functools.reduce(np.multiply.outer, lines)
    return kernel / kernel.sum()
