"""What a sinogram, (N, C, angles, detectors), tells of itself."""

import torch
from torch import Tensor

from dawnsi import grids
from dawnsi.errors import InputError

_AIR = 0.06  # of the largest line integral, under which the detector's ends count as air


def ends(sinograms: Tensor) -> Tensor:
    """The level at each end of the detector: (2, ..., angles)."""
    width = max(sinograms.shape[-1] // 40, 1)
    return torch.stack([sinograms[..., :width].mean(-1), sinograms[..., -width:].mean(-1)])


def ends_see_air(sinograms: Tensor) -> bool:
    """Whether both ends stay at one level, in every view."""
    levels = ends(sinograms)
    level = levels.median()
    return bool((levels - level).abs().max() < _AIR * (sinograms - level).abs().max())


def check_layout(sinograms: Tensor) -> None:
    """Every view holds the whole mass of the object, so its sum hardly changes."""
    above = sinograms.mean((0, 1)).abs()
    by_view, by_detector = (above.sum(axis).std() / above.sum(axis).mean() for axis in (1, 0))
    if min(above.shape) > 8 and by_view > 0.2 and by_view > 5 * by_detector:
        raise InputError(
            "The sinogram looks transposed: its columns, not its rows, each hold the whole object. "
            "It must be (angles, detectors). Transpose it, or give --axes XY."
        )
    level = ends(sinograms).median()
    middle = sinograms.median()
    if (
        sinograms.min() >= 0
        and ends_see_air(sinograms)
        and sinograms.mean() < 0.95 * level >= 0.9 * middle
    ):
        raise InputError(
            "The sinogram is brightest at its ends, as transmitted counts are. Give --counts, or "
            "use dawnsi.read_scan."
        )


def overflows(sinograms: Tensor, flat: Tensor) -> bool:
    """Whether something casts a shadow where the image cannot. `flat` holds the rays' lengths."""
    outside = (torch.nn.functional.max_pool2d(flat, (1, 5), 1, (0, 2)) < 0.5).expand_as(sinograms)
    smooth = grids.smooth(sinograms.flatten(1, 2), 2).abs().view_as(sinograms)
    least = 1.5 * grids.roughness(sinograms) + 0.02 * smooth.max()
    return bool(outside.any() and (smooth[outside] > least).float().mean() > 0.01)
