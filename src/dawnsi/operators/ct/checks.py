"""Checks that need only the sinogram, (N, C, angles, detectors)."""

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
    """Refuse a sinogram that looks transposed, or like counts rather than line integrals."""
    # Every view holds the whole mass of the object, so its sum hardly changes.
    magnitude = sinograms.mean((0, 1)).abs()
    by_view = _relative_spread(magnitude.sum(1))
    by_detector = _relative_spread(magnitude.sum(0))
    if min(magnitude.shape) > 8 and by_view > 0.2 and by_view > 5 * by_detector:
        raise InputError(
            "The sinogram looks transposed: its columns, not its rows, each hold the whole object. "
            "It must be (angles, detectors). Transpose it, or give --axes XY."
        )
    level = 0.95 * ends(sinograms).median()
    bright_ends = level > sinograms.mean() and level >= 0.9 * sinograms.median()
    if bright_ends and sinograms.min() >= 0 and ends_see_air(sinograms):
        raise InputError(
            "The sinogram is brightest at its ends, as transmitted counts are. Give --counts, or "
            "use dawnsi.read_scan."
        )


def overflows(sinograms: Tensor, flat: Tensor) -> bool:
    """Whether the object extends past the image: rays that miss the image are attenuated.

    `flat` holds the length of each ray within the image.
    """
    longest_nearby = torch.nn.functional.max_pool2d(flat, (1, 5), stride=1, padding=(0, 2))
    outside = (longest_nearby < 0.5).expand_as(sinograms)
    smooth = grids.smooth(sinograms.flatten(1, 2), 2).abs().view_as(sinograms)
    threshold = 1.5 * grids.roughness(sinograms) + 0.02 * smooth.max()
    return bool(outside.any() and (smooth[outside] > threshold).float().mean() > 0.01)


def _relative_spread(values: Tensor) -> Tensor:
    return values.std() / values.mean()
