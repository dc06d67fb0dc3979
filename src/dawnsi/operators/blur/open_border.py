"""Continue a blurred measurement beyond its frame, so that periodic filters do not ring.

Under a stationary Gaussian prior the measurement has a circulant covariance K on a grid that is
larger than the frame. Its expected value outside the frame minimises bᵀK⁻¹b, with the frame fixed.
The outside is one slab an axis. A slab is periodic along all other axes, so on its own it splits
into one small system a frequency. Solving those preconditions CG so well that a few steps suffice.
"""

import functools
import math
from collections.abc import Callable

import torch
from torch import Tensor

from dawnsi import fourier, hardware
from dawnsi.fourier import Shape, spatial_shape
from dawnsi.linalg import conjugate_gradient

_UNPRECONDITIONED_STEPS = 40
_MAX_ENTRIES = 2**23  # in the slabs' inverses; past it, CG runs without the preconditioner
_LEVEL_STEP = math.log(4)  # the preconditioner's log signal-to-noise ratio is rounded to this
_MAX_LEVEL = 12  # in such steps, each way


def mirrored(start: int, stop: int, n: int, device: torch.device) -> Tensor:
    """The indices for symmetric padding.

    Args:
        start: The first position, which may be negative.
        stop: One past the last position, which may lie beyond `n`.
        n: The length of the axis.
        device: Of the result.

    Returns:
        For each position, the index from 0 to n − 1 that it mirrors.
    """
    position = torch.arange(start, stop, device=device) % (2 * n)
    return torch.minimum(position, 2 * n - 1 - position)


class OpenBorder:
    """Extrapolates the measurements of one blur and one size.

    Args:
        gram: The PSF's power spectrum on `grid`.
        frame: The spatial shape of a measurement.
        grid: The shape to extend it to.
        symmetric: Whether the PSF is its own mirror image along each axis.
    """

    def __init__(self, gram: Tensor, frame: Shape, grid: Shape, symmetric: bool) -> None:
        self._steps = 3 if symmetric else 6  # for a symmetric PSF, a mirror is a close first guess
        self.gram = gram
        self.frame = frame
        self.grid = grid
        self._outside = gram.new_ones(grid)
        fourier.crop(self._outside, frame).zero_()
        self._gaps = {
            axis: g - n for axis, (g, n) in enumerate(zip(grid, frame, strict=True)) if g > n
        }
        entries = sum(math.prod(grid) // grid[axis] * gap**2 for axis, gap in self._gaps.items())
        self._entries = entries // 2
        self._uses = 0
        self._natural = fourier.natural_spectrum(grid, gram.device)
        self._inverses: dict[int, dict[int, Tensor]] = {}

    def fill(self, measurement: Tensor, signal_to_noise: Tensor) -> Tensor:
        """Extend measurements by their expected values outside the frame.

        Args:
            measurement: (N, C, *frame).
            signal_to_noise: The prior's power spectrum over σ², on the grid.

        Returns:
            (N, C, *grid), with the measurement at the origin.
        """
        if not self._gaps:
            return measurement
        mean = measurement.mean(tuple(range(2, measurement.ndim)), keepdim=True)
        filled = self._cross_fade(measurement - mean)
        precision = (1 + self.gram * signal_to_noise).reciprocal()
        precision = precision.to(precision.dtype.to_complex())

        def apply_precision(x: Tensor) -> Tensor:
            return fourier.apply_filter(x, precision).mul_(self._outside)

        if self._entries > _MAX_ENTRIES:
            correction = conjugate_gradient(
                apply_precision, apply_precision(filled), _UNPRECONDITIONED_STEPS
            )
            return mean + filled - correction

        # The slabs are solved for a natural spectrum of about the right strength, so that their
        # inverses can be kept.
        strength = ((signal_to_noise / self._natural).log() * self.gram).flatten(2).sum(2)
        levels = (strength / self.gram.sum() / _LEVEL_STEP).nan_to_num().round()
        levels = levels.clamp(-_MAX_LEVEL, _MAX_LEVEL).long()
        solve = self._solver(levels.expand(filled.shape[:2]).flatten())

        def precondition(x: Tensor) -> Tensor:
            return self._solve_slabs(x.flatten(0, 1), solve).reshape(x.shape)

        correction = conjugate_gradient(
            apply_precision, apply_precision(filled), self._steps, precondition
        )
        return mean + filled - correction

    def _solver(self, levels: Tensor) -> Callable[[int, Tensor], Tensor]:
        """Applies each item's inverse for the slab on an axis, to (frequencies, gap, items)."""
        self._uses += 1
        fits_in_memory = self._entries * max(len(levels), 2 * _MAX_LEVEL + 1) <= 4 * _MAX_ENTRIES
        if hardware.queued(levels.device) and self._uses > _MAX_LEVEL and fits_in_memory:
            per_item = {
                axis: table[levels + _MAX_LEVEL] for axis, table in self._all_inverses.items()
            }
            return lambda axis, lines: torch.einsum("nfij,fjn->fin", per_item[axis], lines)
        needed = levels.unique().tolist()
        self._inverses |= {x: self._invert(x) for x in needed if x not in self._inverses}
        groups = [((levels == level).nonzero()[:, 0], self._inverses[level]) for level in needed]

        def solve(axis: int, lines: Tensor) -> Tensor:
            for members, inverses in groups:
                lines[..., members] = inverses[axis] @ lines[..., members]
            return lines

        return solve

    @functools.cached_property
    def _all_inverses(self) -> dict[int, Tensor]:
        """For every level, so that a GPU in training need not tell the host which it needs."""
        by_level = [self._invert(level) for level in range(-_MAX_LEVEL, _MAX_LEVEL + 1)]
        return {axis: torch.stack([x[axis] for x in by_level]) for axis in self._gaps}

    def _cross_fade(self, x: Tensor) -> Tensor:
        """The first guess: from the mirror image of each border to that of the opposite one."""
        for axis, gap in self._gaps.items():
            n = self.frame[axis]
            after = x.index_select(2 + axis, mirrored(n, n + gap, n, x.device))
            before = x.index_select(2 + axis, mirrored(-gap, 0, n, x.device))
            angle = (torch.arange(gap, device=x.device, dtype=x.dtype) + 0.5) * (math.pi / gap)
            fade = ((1 - angle.cos()) / 2).reshape(-1, *[1] * (len(self.grid) - 1 - axis))
            x = torch.cat([x, after.lerp(before, fade)], 2 + axis)
        return x

    def _invert(self, level: int) -> dict[int, Tensor]:
        """For each slab, the inverse of K⁻¹ on it: (frequencies along it, gap, gap)."""
        variance = 1 + (self.gram * self._natural).cpu().double() * math.exp(level * _LEVEL_STEP)
        kernel = torch.fft.irfftn(1 / variance + 1e-6, self.grid)
        inverses = {}
        for axis, gap in self._gaps.items():
            lags = torch.arange(gap)[:, None] - torch.arange(gap)
            lines = _along_slab(kernel.movedim(axis, 0)[None])[0].flatten(1).T
            inverse = torch.linalg.inv(lines[:, lags % self.grid[axis]])
            inverses[axis] = inverse.to(self.gram.dtype.to_complex()).to(self.gram.device)
        return inverses

    def _solve_slabs(self, x: Tensor, solve: Callable[[int, Tensor], Tensor]) -> Tensor:
        result = torch.zeros_like(x)
        for axis in self._gaps:
            outside = slice(self.frame[axis], None)
            slab = x.movedim(1 + axis, 1)[:, outside]
            target = result.movedim(1 + axis, 1)[:, outside]
            spectrum = _along_slab(slab)
            lines = solve(axis, spectrum.flatten(2).permute(2, 1, 0).contiguous())
            spectrum = lines.permute(2, 1, 0).reshape(spectrum.shape)
            if x.ndim > 2:
                target += fourier.irfft(spectrum, spatial_shape(slab))
            else:
                target += spectrum.real[..., 0]
        return result


def _along_slab(x: Tensor) -> Tensor:
    """The spectrum of (B, gap, *others) along the others. In 1D there is one frequency."""
    if x.ndim > 2:
        return fourier.rfft(x)
    return x[..., None].to(x.dtype.to_complex())
