"""A linear operator as iterative solvers need it."""

import functools
import math
from collections.abc import Callable
from dataclasses import dataclass

import torch
from torch import Tensor

from dawnsi import fourier
from dawnsi.fourier import Shape
from dawnsi.linalg import LinearMap
from dawnsi.operators.probes import white_noise
from dawnsi.operators.space import Space

_PROBES = 16


@dataclass(frozen=True)
class NormalEquations:
    """AᵀA x = Aᵀb with AᵀA as a periodic convolution, so that each frequency stands alone.

    The signal is the box of size `shape` at the origin of `grid`.
    """

    data: Tensor
    """The half spectrum of Aᵀb: (N, C, *frequencies)."""
    gram: Tensor
    """The eigenvalues of AᵀA: (*frequencies)."""
    grid: Shape
    shape: Shape


@dataclass(frozen=True)
class System:
    """A and Aᵀ on all the unknowns that affect the measurement.

    The unknowns lie on `grid`. The signal is the box of size `shape` at its origin, and the rest is
    the scene beyond the frame.
    """

    forward: LinearMap
    adjoint: LinearMap
    grid: Shape
    shape: Shape
    spectrum: Callable[[], Tensor]
    """Computes `gram`, which not every solver needs."""
    exact: bool = False
    """Whether `gram` is known to bound AᵀA from above."""
    mirrored: "Mirrored | None" = None
    """What a prior in Fourier form must solve in its place, if that prior is not to wrap round."""

    @functools.cached_property
    def gram(self) -> Tensor:
        """The half spectrum of a periodic filter that is close to AᵀA."""
        return self.spectrum()

    @property
    def ends(self) -> Shape:
        """Along each axis, the last pixel of the scene. Those after it lie before the frame."""
        return tuple((g + n) // 2 - 1 for g, n in zip(self.grid, self.shape, strict=True))

    def crop(self, scene: Tensor) -> Tensor:
        """The signal within a scene on the grid."""
        return fourier.crop(scene, self.shape)


class Mirrored(System):
    """A system on the signal and its mirror images, which make a periodic scene with no jumps.

    A prior in Fourier form then ties no border to the opposite one, which for a tile is a line
    through the middle of the picture. `adjoint` gives every image the whole of Aᵀb, so that the
    measurement counts as often as the prior does.
    """

    @classmethod
    def of(cls, forward: LinearMap, adjoint: LinearMap, domain: Space, like: Tensor) -> "Mirrored":
        doubled = Space(domain.channels, tuple(2 * n for n in domain.shape))
        return cls(
            lambda scene: forward(_folded(scene)),
            lambda measurement: _unfolded(adjoint(measurement)),
            doubled.shape,
            domain.shape,
            lambda: _even(circulant_gram(forward, adjoint, doubled, like)),
        )

    def crop(self, scene: Tensor) -> Tensor:
        return _folded(scene)


def _unfolded(signal: Tensor) -> Tensor:
    for axis in range(2, signal.ndim):
        signal = torch.cat([signal, signal.flip(axis)], axis)
    return signal


def _folded(scene: Tensor) -> Tensor:
    """The mean of the mirror images."""
    for axis in range(2, scene.ndim):
        first, second = scene.chunk(2, axis)
        scene = (first + second.flip(axis)) / 2
    return scene


def _even(spectrum: Tensor) -> Tensor:
    """A half spectrum, averaged over the signs of its frequencies."""
    for axis in range(spectrum.ndim - 1):
        spectrum = (spectrum + spectrum.flip(axis).roll(1, axis)) / 2
    return spectrum


def impulse_gram(forward: LinearMap, adjoint: LinearMap, grid: Shape, like: Tensor) -> Tensor:
    """The spectrum of AᵀA's response to a central impulse, smoothed by a lag window."""
    impulse = like.new_zeros(1, 1, *grid)
    impulse[(0, 0, *(n // 2 for n in grid))] = 1
    lines = [(1 - (torch.arange(n) - n // 2).abs() / (n // 2 + 1)) ** 2 for n in grid]
    window = functools.reduce(lambda a, b: a[..., None] * b, lines).to(like)
    return torch.fft.rfftn(adjoint(forward(impulse))[0, 0] * window).abs()


def probed_gram(forward: LinearMap, grid: Shape, like: Tensor) -> Tensor:
    """The mean of AᵀA's diagonal, for an operator that is nothing like a filter."""
    white = torch.randn(8, 1, *grid, generator=torch.Generator().manual_seed(0)).to(like)
    level = forward(white).square().sum() / (len(white) * math.prod(grid))
    return level.expand(*grid[:-1], grid[-1] // 2 + 1)


def circulant_gram(forward: LinearMap, adjoint: LinearMap, domain: Space, like: Tensor) -> Tensor:
    """The diagonal of AᵀA in the Fourier basis, estimated from white noise, for any operator.

    That is the closest filter to AᵀA (T. Chan, 1988), and it is exact if AᵀA is one.
    """
    white = white_noise(min(_PROBES, 2 + 2**22 // math.prod(domain.shape)), domain).to(like)
    given = fourier.rfft(white)
    response = fourier.rfft(adjoint(forward(white)))
    power = fourier.power(given).sum((0, 1))
    diagonal = (response * given.conj()).real.sum((0, 1)) / power
    gain = (fourier.power(response).sum((0, 1)) / power).sqrt()
    return diagonal.maximum(0.1 * gain)  # the estimate's own noise must not take it below zero
