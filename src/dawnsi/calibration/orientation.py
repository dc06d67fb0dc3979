"""Whether a PSF is upside down, as when a correlation's kernel is taken for a convolution's.

Both ways up it passes the same power at each frequency, so the residual cannot tell. But the wrong
way scrambles the phases, which spreads each edge into many weak ones.
"""

import numpy as np
import torch
from torch import Tensor

from dawnsi import fourier
from dawnsi.operators import Blur
from dawnsi.optim import WienerFit
from dawnsi.problem import Problem

_LOPSIDED = 0.2  # of the PSF's light, the least that a half turn must move
_SMALLEST, _LARGEST = 64, 256  # the side of the part that is judged
_CLEARLY = 0.97


def upside_down(problem: Problem, items: int) -> Tensor | None:
    """For each of `items`, whose windows `seen` may hold; or None where it cannot be told."""
    shape = fourier.spatial_shape(problem.measurement)
    psf = problem.operator.point_spread(2) if len(shape) == 2 else None
    if psf is None:
        return None
    if min(shape) < _SMALLEST + max(psf.shape) or abs(psf - np.flip(psf)).sum() < 2 * _LOPSIDED:
        return None
    side = [min(n, max(_LARGEST, 3 * k)) for n, k in zip(shape, psf.shape, strict=True)]
    corner = [(n - k) // 2 for n, k in zip(shape, side, strict=True)]
    values = fourier.crop(problem.measurement, tuple(side), corner).mean(1, keepdim=True)
    stated, turned = (
        _spread(Problem(Blur(psf=x, background=0), values, problem.sigma), items)
        for x in (psf, np.flip(psf))
    )
    return turned < _CLEARLY * stated


def _spread(problem: Problem, items: int) -> Tensor:
    """The mean slope of the Wiener estimate over its RMS, which is low where edges are few."""
    fit = WienerFit(problem)
    scene = fourier.trim(fit.system.crop(fit.scene), problem.operator.scene_margin(2))
    slopes = torch.hypot(scene.diff(dim=2)[..., 1:], scene.diff(dim=3)[..., 1:, :])
    slopes = slopes.reshape(items, -1)
    return slopes.mean(1) / slopes.square().mean(1).sqrt()
