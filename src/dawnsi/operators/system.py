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
