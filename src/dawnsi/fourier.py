"""Fourier transforms over the spatial axes of (N, C, *spatial), for any number of them."""

import functools
import math
from collections.abc import Sequence

import torch
from torch import Tensor

Shape = tuple[int, ...]
_MAX_MATRIX_DCT = 256  # the longest DCT that a matrix product does faster than an FFT
_SMALL_PRIMES = 2 * 3 * 5 * 7 * 11 * 13


def spatial_shape(x: Tensor) -> Shape:
    return tuple(x.shape[2:])


def rfft(x: Tensor, grid: Shape | None = None) -> Tensor:
    """The orthonormal half spectrum of x, after zero padding up to `grid`."""
    grid = grid or spatial_shape(x)
    return torch.fft.rfftn(x, s=grid, dim=tuple(range(-len(grid), 0)), norm="ortho")


def irfft(spectrum: Tensor, grid: Shape) -> Tensor:
    return torch.fft.irfftn(spectrum, s=grid, dim=tuple(range(-len(grid), 0)), norm="ortho")


def apply_filter(x: Tensor, gain: Tensor) -> Tensor:
    """Periodic convolution, given as a gain on the half spectrum."""
    return irfft(rfft(x) * gain, spatial_shape(x))


def power(spectrum: Tensor) -> Tensor:
    return spectrum.real.square() + spectrum.imag.square()


def radial_frequency(grid: Shape, device: torch.device | None = None) -> Tensor:
    """|f| in cycles a pixel, on the half spectrum of `grid`."""
    axes = [torch.fft.fftfreq(n, device=device) for n in grid[:-1]]
    axes.append(torch.fft.rfftfreq(grid[-1], device=device))
    return functools.reduce(lambda a, b: a[..., None] + b, (f.square() for f in axes)).sqrt()


def natural_spectrum(grid: Shape, device: torch.device | None = None) -> Tensor:
    """Power that falls as photographs' does, a little faster than 1/f²."""
    f = radial_frequency(grid, device) + 1 / max(grid)
    return f.rsqrt() / f.square()


def fast_length(n: int) -> int:
    """The smallest length from n up with no prime factor above 13."""
    # Only such a length divides a high enough power of the primes' product.
    while pow(_SMALL_PRIMES, n.bit_length(), n) != 0:
        n += 1
    return n


def crop(x: Tensor, shape: Shape, start: Sequence[int] | None = None) -> Tensor:
    """The box of `shape` on the trailing axes, from `start` or else from the origin."""
    start = start or [0] * len(shape)
    for axis, (first, n) in enumerate(zip(start, shape, strict=True), start=-len(shape)):
        x = x.narrow(axis, first, n)
    return x


def trim(x: Tensor, padding: Sequence[int]) -> Tensor:
    """Without `padding` pixels on both sides of each spatial axis."""
    shape = tuple(n - 2 * margin for n, margin in zip(spatial_shape(x), padding, strict=True))
    return crop(x, shape, padding)


def resample_spectrum(spectrum: Tensor, source: Shape, grid: Shape) -> Tensor:
    """Carry a positive half spectrum from one grid to another, linearly in its logarithm."""
    if source == grid:
        return spectrum
    result = spectrum.log()
    for axis, (old, new) in enumerate(zip(source, grid, strict=True), start=-len(grid)):
        frequencies = torch.fft.rfftfreq if axis == -1 else torch.fft.fftfreq
        position = frequencies(new, device=spectrum.device) * old
        below = position.floor()
        neighbours = torch.stack([below, below + 1]).long()
        neighbours = neighbours.clamp(max=old // 2) if axis == -1 else neighbours % old
        low, high = (result.index_select(axis, index) for index in neighbours)
        result = low.lerp(high, (position - below).reshape(-1, *[1] * (-1 - axis)))
    return result.exp()


def dct(x: Tensor, inverse: bool = False) -> Tensor:
    """The orthonormal DCT-II. Unlike the FFT, it sees no jump between opposite borders."""
    for axis in range(2, x.ndim):
        n = x.shape[axis]
        x = x.movedim(axis, -1)
        if n <= _MAX_MATRIX_DCT:
            matrix = _dct_matrix(n, x.dtype, x.device)
            x = x @ (matrix.T if inverse else matrix)
        elif inverse:
            x = torch.fft.fft(x * _dct_factor(n, x), 2 * n)[..., :n].real
        else:
            x = _dct_by_fft(x)
        x = x.movedim(-1, axis)
    return x


def _dct_by_fft(x: Tensor) -> Tensor:
    n = x.shape[-1]
    return (torch.fft.rfft(x, 2 * n)[..., :n] * _dct_factor(n, x)).real


def _dct_factor(n: int, like: Tensor) -> Tensor:
    phase = torch.arange(n, device=like.device, dtype=like.dtype) * (-math.pi / (2 * n))
    weight = torch.full_like(phase, math.sqrt(2 / n))
    weight[0] = math.sqrt(1 / n)
    return torch.polar(weight, phase)


@functools.lru_cache(maxsize=16)
def _dct_matrix(n: int, dtype: torch.dtype, device: torch.device) -> Tensor:
    return _dct_by_fft(torch.eye(n, dtype=torch.float64)).to(device, dtype, copy=True).contiguous()
