"""The distance-driven parallel-beam projector.

A pixel's shadow is a box of width max(|cos θ|, |sin θ|) on the detector, so it falls on at most two
bins. Both directions read the same `_shadows`, which makes the adjoint exact.
"""

from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor
from torch.nn.functional import embedding_bag, pad

from dawnsi.fourier import Shape

_MOST_STORED = 2**23  # pixel-angle pairs, of 32 bytes each; larger geometries are never stored
_LEAST_BATCH = 4  # images; for fewer, working out the shadows afresh is faster
_BLOCK = 2**20  # pixel-angle pairs computed at once


class _Sparse(NamedTuple):
    """A matrix in compressed rows."""

    columns: Tensor
    starts: Tensor
    values: Tensor

    def times(self, vectors: Tensor) -> Tensor:
        """(B, columns) → (B, rows). An embedding bag is a sparse product on every device."""
        table = vectors.T.contiguous()
        return embedding_bag(
            self.columns, table, self.starts, mode="sum", per_sample_weights=self.values
        ).T


class Projector:
    def __init__(self, angles: np.ndarray, shape: Shape, detectors: int, center: float) -> None:
        self.angles, self.shape, self.detectors, self.center = angles, shape, detectors, center
        self._pixels = shape[0] * shape[1]
        self._bins = detectors + 3  # spare bins, one before and two after, catch what misses
        self._stored: dict[tuple[torch.dtype, torch.device], tuple[_Sparse, _Sparse]] = {}

    def project(self, images: Tensor) -> Tensor:
        """(N, C, rows, columns) → (N, C, angles, detectors)."""
        return _Transposable.apply(images, self._project, self._back_project)

    def back_project(self, sinograms: Tensor) -> Tensor:
        return _Transposable.apply(sinograms, self._back_project, self._project)

    def _project(self, images: Tensor) -> Tensor:
        flat = images.reshape(-1, self._pixels)
        if matrices := self._matrices(flat):
            result = matrices[0].times(flat)
        else:
            result = flat.new_zeros(len(flat), len(self.angles), self._bins)
            for views, first, share in self._shadows(flat):
                for image, sinogram in zip(flat, result[:, views], strict=True):
                    spilled = image * share
                    sinogram.scatter_add_(1, first, image - spilled)
                    sinogram[:, 1:].scatter_add_(1, first, spilled)
        return result.reshape(*images.shape[:2], -1, self._bins)[..., 1:-2].contiguous()

    def _back_project(self, sinograms: Tensor) -> Tensor:
        padded = pad(sinograms, (1, 2)).flatten(0, 1)
        if matrices := self._matrices(padded):
            result = matrices[1].times(padded.flatten(1))
        else:
            result = padded.new_zeros(len(padded), self._pixels)
            for views, first, share in self._shadows(padded):
                for image, sinogram in zip(result, padded[:, views], strict=True):
                    near, far = sinogram.gather(1, first), sinogram[:, 1:].gather(1, first)
                    image += near.lerp_(far, share).sum(0)
        return result.reshape(*sinograms.shape[:2], *self.shape).contiguous()

    def _shadows(self, like: Tensor) -> Iterator[tuple[slice, Tensor, Tensor]]:
        """For blocks of views: each pixel's first bin, and the share that spills into the next."""
        rows, columns = (like.new_tensor(np.arange(n) - (n - 1) / 2) for n in self.shape)
        step = max(1, _BLOCK // self._pixels)
        for start in range(0, len(self.angles), step):
            views = slice(start, start + step)
            cos, sin = (like.new_tensor(f(self.angles[views]))[:, None] for f in (np.cos, np.sin))
            width = torch.maximum(cos.abs(), sin.abs())
            across = columns * cos + (self.center + 1.5 - width / 2)
            edge = (across[:, None, :] - (rows * sin)[:, :, None]).flatten(1)
            edge.clamp_(0, self.detectors + 1)
            first = edge.long()
            yield views, first, edge.frac_().add_(width - 1).div_(width).clamp_(min=0)

    def _matrices(self, like: Tensor) -> tuple[_Sparse, _Sparse] | None:
        """A and Aᵀ in sparse form, if they are small enough to keep and pay for this batch."""
        if self._pixels * len(self.angles) > _MOST_STORED or len(like) < _LEAST_BATCH:
            return None
        key = (like.dtype, like.device)
        if key not in self._stored:
            self._stored = {key: self._build(like)}
        return self._stored[key]

    def _build(self, like: Tensor) -> tuple[_Sparse, _Sparse]:
        views = len(self.angles)
        bins = like.new_empty(self._pixels, views, 2, dtype=torch.int32)
        weights = like.new_empty(bins.shape)
        origins = torch.arange(views, device=like.device) * self._bins
        for block, first, share in self._shadows(like):
            bins[:, block, 0] = first.T + origins[block]
            weights[:, block, 1] = share.T
        bins[..., 1], weights[..., 0] = bins[..., 0] + 1, 1 - weights[..., 1]
        bins, weights = bins.flatten(), weights.flatten()
        starts = torch.arange(0, len(bins), 2 * views, dtype=torch.int32, device=like.device)
        rays, order = bins.sort(stable=True)
        every_ray = torch.arange(views * self._bins, dtype=torch.int32, device=like.device)
        ray_starts = torch.searchsorted(rays, every_ray, out_int32=True)
        forward = _Sparse(order.int() // (2 * views), ray_starts, weights[order])
        return forward, _Sparse(bins, starts, weights)


class _Transposable(torch.autograd.Function):
    """A linear map whose gradient is its transpose."""

    @staticmethod
    def forward(ctx: Any, x: Tensor, function: Any, transpose: Any) -> Tensor:
        ctx.maps = (transpose, function)
        return function(x)

    @staticmethod
    def backward(ctx: Any, gradient: Tensor) -> tuple[Tensor, None, None]:
        return _Transposable.apply(gradient, *ctx.maps), None, None
