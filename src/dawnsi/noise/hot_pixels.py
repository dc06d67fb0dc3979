"""Hot and dead pixels: values that stand out from their neighbours as no scene can."""

import itertools
import math

import torch
from torch import Tensor
from torch.nn.functional import pad

from dawnsi import grids
from dawnsi.operators import Operator

_SHARPER = 3  # times as sharp as the PSF's own peak
_ABOVE_NOISE = 10
_OF_RANGE = 0.1
_MAX_SHARE = 0.002  # of the pixels. More than that are single photons, or other noise
_MAX_SHARE_ON_SCENE = 0.05
_SCENE = 3  # in stds: the smoothed range from which a picture shows more than noise
_EVEN = 1.0  # the trimmed variance of surroundings that hold only noise, at the most
_DETAIL_PER_SPECK = 4
_UNEVEN = 0.05  # of a pixel's height, by which its surroundings may vary besides
_SPILL = 0.01  # of its height, which even a sharply imaged point adds to the four pixels beside it
_SPILL_OF_MANY = 1.5  # 2.5 times the std of one pixel's measured spill
_RING = sorted(itertools.product(range(-2, 3), repeat=2), key=lambda at: math.hypot(*at))[1:]
"""The 24 pixels around one, with the nearest first."""


def mask_hot_pixels(operator: Operator, values: Tensor, step: int = 1) -> Tensor:
    """Pictures, (N, C, rows, columns), with NaN for their gross hot and dead pixels.

    It needs no noise model, so it can come before the estimate of one. The pixels of `values` lie
    `step` apart in the measurement.
    """
    if values.ndim != 4 or not operator.local:
        return values
    thresholds = _ABOVE_NOISE * grids.item_roughness(values)
    excess = (values - grids.smooth(values)).abs_()
    if excess.sum().isnan():  # any value beside a gap is a suspect
        excess = excess.nan_to_num(math.inf).where(values.isfinite(), 0)
    suspects = (excess.flatten(1).amax(1) > 0.4 * thresholds).nonzero().flatten().tolist()
    if not suspects:
        return values
    masked = values.clone()
    for item in suspects:
        one = slice(item, item + 1)
        is_suspect = excess[one] > 0.4 * thresholds[item]
        is_hot = _gross(operator, values[one], is_suspect, thresholds[item], step)
        masked[one].masked_fill_(is_hot, torch.nan)
    return masked


def _gross(
    operator: Operator, values: Tensor, is_suspect: Tensor, threshold: Tensor, step: int
) -> Tensor:
    """The mask for one picture."""
    if operator.pointwise:
        sigma = threshold / _ABOVE_NOISE
        height = (isolated_height(values / sigma, _ABOVE_NOISE) * sigma).nan_to_num()
    else:
        height = _height_beyond_psf(operator, values, is_suspect, threshold, step)
    if not height.any():
        return height > 0
    rest = values[(height == 0) & values.isfinite()]
    is_hot = height > _OF_RANGE * (rest.max() - rest.min())
    return is_hot & (operator.pointwise or _are_few(is_hot, _MAX_SHARE))


def isolated_height(scores: Tensor, threshold: float) -> Tensor:
    """For pictures whose noise has a std of 1: how far single pixels lie from even surroundings.

    It is 0 for those within `threshold`, and for those that spill into their neighbours, as the
    image of a point does. Many such pixels on an empty background are single photons, and get 0.
    """
    height = torch.zeros_like(scores)
    suspects = ((scores - grids.smooth(scores)).abs() > 0.65 * threshold).nonzero()
    if not len(suspects):
        return height
    item, channel, row, column = suspects.T
    ring = _around(pad(scores, [2] * 4, mode="reflect"), suspects, 2)
    jump = scores[item, channel, row, column] - _trimmed(ring[:8], 1).mean(0)
    background = _trimmed(ring, 2)
    spill = jump.sign() * (_trimmed(ring[:4], 1).mean(0) - background.mean(0))
    is_even = background.var(0) < _EVEN + (_UNEVEN * jump).square()
    is_isolated = (jump.abs() > threshold) & is_even & (spill < 1.5 + _SPILL * jump.abs())
    # A faint point's spill drowns in the noise, but that of many shows in their sum.
    is_faint = jump.abs() < 5 / _SPILL
    spills = spill[is_isolated & is_faint]
    if spills.sum() > _SPILL_OF_MANY * math.sqrt(len(spills)):
        is_isolated &= ~is_faint
    # Among much detail that is as sharp, a few isolated specks belong to the scene too.
    detail = jump.abs()[(jump.abs() > threshold) & ~is_even].sort().values
    if len(detail) > _DETAIL_PER_SPECK * int(is_isolated.sum()):
        is_isolated &= jump.abs() > 2 * detail[int(0.9 * len(detail))]
    height[item, channel, row, column] = jump.abs().where(is_isolated, 0)
    if _are_few(height > 0, _MAX_SHARE):
        return height
    scene = grids.smooth(grids.fill(scores, scores.isfinite() & (height == 0)), 4)
    stands_out = scene.max() - scene.min() > _SCENE
    if stands_out and _are_few(height > 0, _MAX_SHARE_ON_SCENE):
        return height
    return torch.zeros_like(height)


def _are_few(mask: Tensor, share: float) -> bool:
    return int(mask.sum()) <= max(share * mask.numel(), 3)


def _trimmed(x: Tensor, count: int) -> Tensor:
    """Without its `count` lowest and highest rows, which may be other hot pixels."""
    return x.sort(0).values[count:-count]


def _height_beyond_psf(
    operator: Operator, values: Tensor, is_suspect: Tensor, threshold: Tensor, step: int
) -> Tensor:
    """Of values, alone or in pairs, that are sharper than the PSF allows, and else 0."""
    height = torch.zeros_like(values)
    psf = operator.point_spread(2)
    if psf is None:
        return height
    jump, spread = _jumps(values, is_suspect)
    if not (jump > threshold).any():
        return height
    row, column = (at % step for at in divmod(int(psf.argmax()), psf.shape[1]))
    kernel = pad(values.new_tensor(psf[row::step, column::step].copy()), [2] * 4)[None, None]
    own, own_spread = _jumps(kernel, torch.ones_like(kernel, dtype=torch.bool))
    sharpest = (own / own_spread).where(own > 0.01 * kernel.max(), 1).amax(1, keepdim=True)
    is_sharper = (jump > _SHARPER * sharpest.clamp(min=1) * spread) & (jump > threshold)
    height[is_suspect] = jump.where(is_sharper, 0).amax(0)
    return height


def _jumps(x: Tensor, chosen: Tensor) -> tuple[Tensor, Tensor]:
    """How far each chosen value lies beyond its neighbours, and how far those lie apart: (2, K).

    The first row is for all eight neighbours, and the second without their highest and lowest.
    """
    ring = _around(pad(x, [1] * 4, value=torch.nan), chosen.nonzero(), 1)
    low = ring.sort(0).values[:2]  # NaN sorts last
    high = -(-ring).sort(0).values[:2]
    high[1, ring.isfinite().sum(0) < 5] = torch.nan  # in a corner, too few would be left
    return (x[chosen] - high).maximum(low - x[chosen]), high - low


def _around(padded: Tensor, places: Tensor, radius: int) -> Tensor:
    """The neighbours of `places`, (K, 4), in a picture that is padded by `radius`: (ring, K)."""
    item, channel, row, column = places.T
    down, across = places.new_tensor(_RING[: (2 * radius + 1) ** 2 - 1]).T[..., None] + radius
    return padded[item, channel, row + down, column + across]
