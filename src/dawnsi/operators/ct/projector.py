"""The parallel-beam projector, by the Fourier slice theorem.

A view's spectrum is a line through the image's, times that of a square pixel and of a detector one
pixel wide. The line is read off an oversampled FFT by Kaiser-Bessel interpolation, and followed to
the detector's first zero at one cycle a pixel, so that sharp edges do not ring. Each step is
transposed for the back-projection, which makes the adjoint exact.
"""

import math

import numpy as np
import torch
from torch import Tensor
from torch.nn.functional import pad

from dawnsi.fourier import Shape, fast_length
from dawnsi.operators.sparse import Sparse, apply_linear

_TAPS = 4
_BETA = math.pi * math.sqrt((0.75 * _TAPS) ** 2 - 0.8)  # for a grid twice the image (Beatty, 2005)
_VALUES_AT_ONCE = 2**20  # of the oversampled grid


class Projector:
    def __init__(self, angles: np.ndarray, shape: Shape, detectors: int, center: float) -> None:
        self.shape = shape
        self.detectors = detectors
        self.views = len(angles)
        reach = math.hypot(*shape) / 2 + max(center, detectors - 1 - center) + 3
        self._length = fast_length(max(math.ceil(reach), detectors))
        rows, columns = self._grid = tuple(2 * fast_length(max(n, _TAPS)) for n in shape)
        self._start = [g // 2 - n // 2 for g, n in zip(self._grid, shape, strict=True)]

        f = torch.arange(self._length, dtype=torch.float64) / self._length
        directions = torch.tensor(np.stack([-np.sin(angles), np.cos(angles)]))
        down, across = (directions[:, :, None] * f).flatten(1)
        (row_taps, row_weights) = _taps(down * rows, rows)
        (column_taps, column_weights) = _taps(across * columns, columns)
        weights = torch.stack([row_weights, column_weights])
        self._matrix = Sparse.of_taps(row_taps, column_taps, weights, (rows, columns))

        # The FFT counts from pixel n // 2, and the geometry from the middle of the image.
        middle = (down * (1 - shape[0] % 2) + across * (1 - shape[1] % 2)) / 2
        turns = middle.reshape(self.views, -1) + f * center
        size = (down.float().sinc() * across.float().sinc()).reshape(self.views, -1)
        size *= f.sinc() * (1 + (f > 0)) / self._length
        phase = turns.frac_().float() * (-2 * math.pi)
        self._factor = torch.complex(size * phase.cos(), size * phase.sin())
        self._taper = torch.outer(*map(_inverse_taper, shape, self._grid))
        self._moved: dict[str, tuple[Tensor, Tensor]] = {}

    def project(self, images: Tensor) -> Tensor:
        """(N, C, rows, columns) → (N, C, angles, detectors)."""
        return apply_linear(images, self._project, self._back_project)

    def back_project(self, sinograms: Tensor) -> Tensor:
        return apply_linear(sinograms, self._back_project, self._project)

    def _project(self, images: Tensor) -> Tensor:
        (top, left) = self._start
        (rows, columns) = self._grid
        parts = []
        taper, factor = self._tables(images)
        for x in self._parts(images):
            x = pad(x * taper, (left, columns - left - self.shape[1]))
            x = pad(torch.fft.fft(x).mT, (top, rows - top - self.shape[0]))
            spectrum = torch.fft.fft(x).permute(2, 1, 0).reshape(-1, len(x))
            lines = self._matrix.times(spectrum).T.reshape(len(x), self.views, -1)
            views = torch.fft.ifft(lines * factor, norm="forward")
            parts.append(views.real[..., : self.detectors])
        return torch.cat(parts).unflatten(0, images.shape[:2])

    def _back_project(self, sinograms: Tensor) -> Tensor:
        (top, left) = self._start
        parts = []
        taper, factor = self._tables(sinograms)
        for x in self._parts(sinograms):
            lines = torch.fft.fft(x, self._length) * factor.conj()
            spectrum = self._matrix.transpose.times(lines.flatten(1).T).T.unflatten(1, self._grid)
            half = torch.fft.ifft(spectrum, norm="forward")[..., left : left + self.shape[1]]
            image = torch.fft.ifft(half, dim=1, norm="forward")[:, top : top + self.shape[0]]
            parts.append(image.real * taper)
        return torch.cat(parts).unflatten(0, sinograms.shape[:2])

    def _tables(self, like: Tensor) -> tuple[Tensor, Tensor]:
        if (key := f"{like.dtype} {like.device}") not in self._moved:
            self._moved = {key: (self._taper.to(like), self._factor.to(like.device))}
        return self._moved[key]

    def _parts(self, x: Tensor) -> tuple[Tensor, ...]:
        return x.flatten(0, 1).split(max(1, _VALUES_AT_ONCE // math.prod(self._grid)))


def _taps(position: Tensor, length: int) -> tuple[Tensor, Tensor]:
    """The grid points around each position, and their weights: each (points, taps).

    The sign alternates since the image lies in the middle of the grid, not at its origin.
    """
    first = (position - _TAPS / 2).ceil()
    offsets = torch.arange(_TAPS, dtype=torch.int32)
    distance = ((position - first).float()[:, None] - offsets) * (2 / _TAPS)
    squares = (1 - distance.square_()) * (_BETA / 2) ** 2
    bessel = torch.zeros_like(squares)
    for k in reversed(range(14)):  # the power series of I₀, which is far quicker than torch's
        bessel.mul_(squares).add_(math.factorial(k) ** -2)
    taps = first.int()[:, None] + offsets
    return taps % length, bessel.mul_(1 - 2 * (taps & 1))


def _inverse_taper(n: int, length: int) -> Tensor:
    """One over the kernel's Fourier transform, which the interpolation multiplies the image by."""
    place = (torch.arange(n, dtype=torch.float64) - n // 2) / length
    root = (_BETA**2 - (math.pi * _TAPS * place).square()).sqrt()
    return root / (_TAPS * root.sinh())
