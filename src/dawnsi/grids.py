"""Local arithmetic over the spatial axes of (N, C, *spatial), for any number of them."""

import torch
from torch import Tensor

from dawnsi.fourier import Shape, crop, spatial_shape

MEDIAN_SECOND_DIFFERENCE = 0.6745 * 6**0.5  # of white noise with a std of 1


def smooth(x: Tensor, passes: int = 1) -> Tensor:
    """Filter by [1, 2, 1] / 4 along each axis, repeating the border."""
    for _ in range(passes):
        for axis in range(2, x.ndim):
            n = x.shape[axis]
            padded = torch.cat([x.narrow(axis, 0, 1), x, x.narrow(axis, n - 1, 1)], axis)
            x = (padded.narrow(axis, 0, n) + padded.narrow(axis, 2, n)).add_(x, alpha=2).div_(4)
    return x


def fill(x: Tensor, known: Tensor) -> Tensor:
    """Interpolate smoothly where `known` is false, from the coarsest scale down."""
    x = torch.where(known, x, 0)
    if known.all() or max(spatial_shape(x)) == 1:
        return x
    total = x
    number = known.to(x.dtype).expand_as(x)
    for axis in range(2, x.ndim):
        total = _halved(total, axis)
        number = _halved(number, axis)
    filled = fill(total / number, number > 0)
    for axis in range(2, x.ndim):
        filled = filled.repeat_interleave(2, axis)
    filled = crop(filled, spatial_shape(x))
    for _ in range(4):
        filled = torch.where(known, x, smooth(filled))
    return filled


def _halved(x: Tensor, axis: int) -> Tensor:
    if x.shape[axis] % 2:
        x = torch.cat([x, x.narrow(axis, x.shape[axis] - 1, 1)], axis)
    return x.unflatten(axis, (-1, 2)).sum(axis + 1)


def differences(x: Tensor, ends: Shape | None = None) -> Tensor:
    """Forward differences, (N, axes, C, *spatial).

    They wrap around, except that along each axis the one after the pixel `ends[axis]` is 0. By
    default that is the last pixel.
    """
    result = x.new_empty(len(x), x.ndim - 2, *x.shape[1:])
    for axis in range(2, x.ndim):
        n = x.shape[axis]
        target = result[:, axis - 2]
        torch.sub(
            x.narrow(axis, 1, n - 1), x.narrow(axis, 0, n - 1), out=target.narrow(axis, 0, n - 1)
        )
        torch.sub(x.select(axis, 0), x.select(axis, -1), out=target.select(axis, -1))
        target.select(axis, ends[axis - 2] if ends else -1).zero_()
    return result


def add_transposed_differences(x: Tensor, field: Tensor) -> Tensor:
    """Add the transpose of `differences` to x in place, for a `field` that is 0 at its `ends`."""
    for axis in range(2, x.ndim):
        n = x.shape[axis]
        part = field[:, axis - 2]
        x.sub_(part).narrow(axis, 1, n - 1).add_(part.narrow(axis, 0, n - 1))
        x.select(axis, 0).add_(part.select(axis, -1))
    return x


def laplacian(grid: Shape, like: Tensor) -> Tensor:
    """The half spectrum of DᵀD, for periodic differences D."""
    axes = [torch.fft.fftfreq(n) for n in grid[:-1]] + [torch.fft.rfftfreq(grid[-1])]
    lines = [(2 * (torch.pi * f).sin()).square().to(like) for f in axes]
    return torch.stack(torch.meshgrid(lines, indexing="ij")).sum(0)


def roughness(x: Tensor) -> Tensor:
    """A quick estimate of white noise's std, from second differences along the last axis."""
    return x.diff(n=2).abs().nanmedian() / MEDIAN_SECOND_DIFFERENCE


def item_roughness(x: Tensor, lines: int = 24) -> Tensor:
    """The same for each item, (N,), from about so many of its `lines`."""
    every = x.flatten(1, -2)
    some = every[:, :: max(every.shape[1] // lines, 1)]
    return some.diff(n=2).abs().flatten(1).nanmedian(1).values / MEDIAN_SECOND_DIFFERENCE


def smoothed_limits(x: Tensor) -> tuple[float, float]:
    """The minimum and the maximum, after smoothing away the noise of single pixels."""
    low, high = smooth(x).aminmax()
    return float(low), float(high)
