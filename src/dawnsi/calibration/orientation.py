"""Whether a PSF is upside down, as when a correlation's kernel is taken for a convolution's.

Both ways up it passes the same power at each frequency, so the residual cannot tell. But the wrong
way scrambles the phases, which spreads each edge into many weak ones.
"""

import numpy as np
import torch
from torch import Tensor

from dawnsi import fourier
from dawnsi.operators import Blur
from dawnsi.operators.blur import geometry
from dawnsi.operators.blur.preparation import PreparedPSF
from dawnsi.optim import WienerFit
from dawnsi.problem import Problem

_MIN_ASYMMETRY = 0.2  # the share of the PSF's light that a rotation by 180° must move
_MIN_SIDE = 64  # pixels, besides the PSF's own side
_CROP_SIDE = 256
_THRESHOLD = 0.97  # on the gradient's density with the rotated PSF, over that with the stated one


def upside_down(problem: Problem, items: int) -> Tensor | None:
    """Test whether the PSF gives sparser gradients after a rotation by 180°.

    Args:
        problem: The measurements, or several windows of each.
        items: The number of measurements.

    Returns:
        A boolean for each measurement. None if there is no 2D PSF, if it is nearly symmetric, or
        if the picture is too small to tell.
    """
    shape = fourier.spatial_shape(problem.measurement)
    if len(shape) != 2:
        return None
    psf = problem.operator.point_spread(2)
    if psf is None:
        return None
    asymmetry = abs(psf - np.flip(psf)).sum() / 2
    if asymmetry < _MIN_ASYMMETRY or min(shape) < _MIN_SIDE + max(psf.shape):
        return None
    side = [min(n, max(_CROP_SIDE, 3 * k)) for n, k in zip(shape, psf.shape, strict=True)]
    corner = [(n - k) // 2 for n, k in zip(shape, side, strict=True)]
    values = fourier.crop(problem.measurement, tuple(side), corner).mean(1, keepdim=True)
    stated = _gradient_density(psf, values, problem.sigma, items)
    rotated = _gradient_density(np.flip(psf), values, problem.sigma, items)
    is_sparser = rotated < _THRESHOLD * stated
    if is_sparser.any() and geometry.is_symmetric(psf):  # the rotation only shifts it
        return None
    return is_sparser


def _gradient_density(psf: np.ndarray, values: Tensor, sigma: Tensor, items: int) -> Tensor:
    """The mean of the Wiener estimate's |∇x| over its RMS, which is low where edges are few."""
    problem = Problem(Blur(psf=PreparedPSF.of(psf)), values, sigma)
    fit = WienerFit(problem)
    scene = fourier.trim(fit.system.crop(fit.scene), problem.operator.scene_margin(2))
    gradient = torch.hypot(scene.diff(dim=2)[..., 1:], scene.diff(dim=3)[..., 1:, :])
    gradient = gradient.reshape(items, -1)
    return gradient.mean(1) / gradient.square().mean(1).sqrt()
