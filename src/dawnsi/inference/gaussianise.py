"""Bring photon noise and correlated noise to the white Gaussian noise that a general model knows.

Correlated noise is whitened by a filter, which then becomes part of the blur. Photon noise without
a blur is stabilised by the Anscombe transform. Where a pixel holds only a photon or so, that leaves
it far from Gaussian, so there the result comes from binned pixels.
"""

from dataclasses import replace
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.nn.functional import avg_pool2d, conv2d, interpolate, pad

from dawnsi import fourier, grids
from dawnsi.methods import Method, Result
from dawnsi.noise import Correlation, NoiseEstimate, anscombe
from dawnsi.operators import Blur, Identity
from dawnsi.operators.blur.preparation import PreparedPSF
from dawnsi.problem import Problem

_SPAN = 4.0  # of the signals that a general model knows, in normalised units
_MAX_SIGMA = 0.18  # of that span
_MIN_GROWTH = 1.2  # of the variance over the range, from which stabilising is worth while
_FEW_PHOTONS = 1.5  # in a pixel, at which it and its bin have the same say
_MAX_BINNINGS = 3
_MIN_SIDE = 32  # pixels, of a picture that is binned
_DARK = 0.02  # photons, which keeps a ratio of rates finite


def infer_gaussianised(method: Method, problem: Problem) -> Result:
    """For one measurement, or its windows."""
    noise = problem.noise
    if noise is None or not applies(problem):
        return method.infer(problem)
    if _is_stabilised(problem):
        return _from_photons(method, problem, noise)
    return _whitened(method, problem, _correlation(noise), _SPAN)


def applies(problem: Problem) -> bool:
    """Whether the problem's noise is changed before the model meets it."""
    if problem.noise is None or problem.measurement.ndim != 4:
        return False
    return _is_stabilised(problem) or _correlation(problem.noise) is not None


def whitened_residual(problem: Problem, predicted: Tensor) -> Tensor:
    """b − A x̂, as it would be under white noise of the problem's σ. It needs `applies`."""
    residual = problem.measurement - predicted
    noise = problem.noise
    assert noise is not None
    if _is_stabilised(problem):
        photons = anscombe.counts(predicted, noise).clamp(min=0)
        residual = residual * noise.sigma[0] / noise.slope[0] / anscombe.noise_std(photons)
    if correlation := _correlation(noise):
        kernel, factor = correlation.whitening()
        residual = _filtered(residual, kernel, problem.operator.periodic) / factor
    return residual


def _correlation(noise: NoiseEstimate) -> Correlation | None:
    return noise.correlations[0] if noise.correlations else None


def _is_stabilised(problem: Problem) -> bool:
    noise = problem.noise
    if noise is None or not problem.operator.pointwise:
        return False
    return bool(noise.slope[0] * _SPAN > (_MIN_GROWTH - 1) * noise.sigma[0].square())


def _whitened(
    method: Method, problem: Problem, correlation: Correlation | None, span: float
) -> Result:
    operator = problem.operator
    psf = operator.point_spread(2)
    if correlation is None or (psf is None and not operator.pointwise):
        return _in_range(method, problem, span)
    kernel, factor = correlation.whitening()
    combined = kernel
    if psf is not None:
        wide = pad(torch.tensor(psf)[None, None], [len(kernel) // 2] * 4)
        combined = conv2d(wide, torch.tensor(kernel)[None, None], padding="same")[0, 0].numpy()
    boundary: Any = "periodic" if operator.periodic else "open"
    inner = replace(
        problem,
        operator=Blur(psf=PreparedPSF.of(combined), boundary=boundary),
        measurement=_filtered(problem.measurement, kernel, operator.periodic),
        sigma=problem.sigma * factor,
    )
    return _in_range(method, inner, span)


def _in_range(method: Method, problem: Problem, span: float) -> Result:
    """For a signal from 0 to `span`, in units in which the model knows both it and its noise."""
    unit = max(span, float(problem.sigma.max()) / _MAX_SIGMA) / _SPAN
    inner = replace(problem, measurement=problem.measurement / unit, sigma=problem.sigma / unit)
    result = method.infer(inner)
    return result.scaled(torch.full_like(result.mean, unit), result.mean * unit)


def _from_photons(method: Method, problem: Problem, noise: NoiseEstimate) -> Result:
    gain = float(noise.slope[0])
    black = float(noise.centre[0] - noise.sigma[0].square() / gain)
    black = min(black, 0.2 * gain)  # the darkest part of the picture lies at 0
    inflation = problem.sigma / method.clamp_sigma(noise.sigma)
    limits = (-black / gain, (_SPAN - black) / gain)
    photons = (problem.measurement - black) / gain
    result = _binned_where_dark(method, photons, inflation, limits, _correlation(noise), 0)
    return result.scaled(torch.full_like(photons, gain), result.mean * gain + black)


def _binned_where_dark(
    method: Method,
    photons: Tensor,
    sigma: Tensor,
    limits: tuple[float, float],
    correlation: Correlation | None,
    binnings: int,
) -> Result:
    """The rate of `photons`, which lies within `limits`."""
    fine = _stabilised(method, photons, sigma, limits, correlation)
    shape = fourier.spatial_shape(photons)
    if binnings == _MAX_BINNINGS or min(shape) < _MIN_SIDE or fine.mean.min() > 4 * _FEW_PHOTONS:
        return fine
    per_bin = 4 / correlation.whitening()[1] ** 2 if correlation else 4
    wider = (per_bin * limits[0], per_bin * limits[1])
    coarse = _binned_where_dark(
        method, per_bin * _binned(photons), sigma, wider, None, binnings + 1
    )
    assert fine.std is not None and coarse.std is not None

    def enlarged(x: Tensor) -> Tensor:
        return _enlarged(x, shape) / per_bin

    coarse_mean = enlarged(coarse.mean).clamp(min=0)
    level = fine.mean.maximum(coarse_mean) / _FEW_PHOTONS
    weight = ((17 / (1 + level.square()) - 1) / 16).clamp(min=0)

    def sampler(items: slice, white: Tensor) -> Tensor:
        assert fine.sampler and coarse.sampler
        draws = white.shape[:2]
        binned_white = 2 * _binned(white.flatten(0, 1)).unflatten(0, draws)
        from_bins = enlarged(coarse.sampler(items, binned_white).flatten(0, 1)).unflatten(0, draws)
        return fine.sampler(items, white).lerp(from_bins, weight[items, None])

    mean = fine.mean.lerp(coarse_mean, weight)
    std = fine.std.lerp(enlarged(coarse.std).abs(), weight)
    # The bins hide detail, of which the difference between the two results is a measure.
    hidden = weight * grids.smooth((fine.mean - coarse_mean).square(), 2)
    return Result(mean, std, sampler).widened(hidden, mean)


def _stabilised(
    method: Method,
    photons: Tensor,
    sigma: Tensor,
    limits: tuple[float, float],
    correlation: Correlation | None,
) -> Result:
    low, high = anscombe.stabilised(torch.tensor(limits)).tolist()
    problem = Problem(Identity(), anscombe.stabilised(photons) - low, sigma)
    result = _whitened(method, problem, correlation, high - low)
    rate = anscombe.expected_counts(result.mean + low)
    # The inverse is unbiased only for true Poisson counts, so the local mean is restored.
    rate = rate * (_local_mean(photons).clamp(min=0) + _DARK) / (_local_mean(rate) + _DARK)
    return result.scaled(anscombe.noise_std(rate), rate)


def _local_mean(x: Tensor) -> Tensor:
    """Over a Gaussian window with a std of about 8 pixels."""
    coarse = grids.smooth(avg_pool2d(x, 4, ceil_mode=True), 8)
    return fourier.crop(interpolate(coarse, scale_factor=4, mode="bilinear"), x.shape[2:])


def _binned(x: Tensor) -> Tensor:
    """The mean of each 2 × 2 pixels."""
    return avg_pool2d(x, 2, ceil_mode=True)


def _enlarged(x: Tensor, shape: fourier.Shape) -> Tensor:
    return fourier.crop(interpolate(x, scale_factor=2, mode="bicubic"), shape)


def _filtered(x: Tensor, kernel: np.ndarray, periodic: bool) -> Tensor:
    wide = pad(x, [len(kernel) // 2] * 4, mode="circular" if periodic else "reflect")
    return conv2d(wide.flatten(0, 1)[:, None], x.new_tensor(kernel)[None, None]).reshape(x.shape)
