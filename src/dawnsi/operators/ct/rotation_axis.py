"""Find the detector column under the rotation axis."""

import numpy as np
import torch
from torch import Tensor

from dawnsi.errors import InputError
from dawnsi.grids import smooth
from dawnsi.operators.ct.checks import ends, ends_see_air

MIN_ARC = 120  # degrees; over less, a shift of the axis looks like a shift of the object
_MAX_MIRROR_ERROR = 0.12  # of their variance, by which opposite views may differ


def rotation_axis(sinograms: Tensor, angles: np.ndarray, parallel: bool) -> float:
    """From (N, C, angles, detectors) of one scan, with nothing missing. Angles are in degrees.

    In a `parallel` beam, opposite views are each other's mirror image.
    """
    views = sinograms.flatten(0, 1).double()
    inside = ends_see_air(views)

    from_opposite = abs((angles[:, None] - angles) % 360 - 180)
    partner = from_opposite.argmin(1)
    mismatch = from_opposite.min(1)
    tolerance = mismatch.min() + 1e-3
    if np.ptp(angles) > 200:  # well past a half turn, a view within about half a step will do
        tolerance = max(tolerance, 0.6 * 360 / len(angles))
    paired = np.flatnonzero(mismatch <= tolerance)
    if parallel and (len(paired) > len(angles) / 4 or not inside):
        return _mirror_line(views[:, paired], views[:, partner[paired]])

    left, right = ends(views).mean(-1)[..., None, None]
    baseline = torch.lerp(left, right, torch.linspace(0, 1, views.shape[-1]).double())
    return _mean_centroid((views - baseline).sum(0).numpy(), np.radians(angles))


def _mean_centroid(sinogram: np.ndarray, angles: np.ndarray) -> float:
    """The axis c, from a fit of the views' centroids to c + x cos θ + y sin θ."""
    from scipy.ndimage import maximum_filter, uniform_filter

    level = abs(uniform_filter(sinogram, 5))
    mass = sinogram * maximum_filter(level > 0.05 * level.max(), (1, 13))
    if not abs(mass.sum(1)).min() > 0:
        raise InputError("The sinogram shows nothing to find the rotation axis by. Give center=.")
    centroids = mass @ np.arange(mass.shape[1]) / mass.sum(1)
    terms = np.stack([np.ones_like(angles), np.cos(angles), np.sin(angles)], axis=1)
    return round(float(np.linalg.lstsq(terms, centroids)[0][0]), 3)


def _mirror_line(views: Tensor, opposite: Tensor) -> float:
    """The column about which opposite views are most alike, over what both of them cover."""
    n = views.shape[-1]

    def overlap(a: Tensor, b: Tensor) -> Tensor:
        """Σ a[i] · b[k − i], for each k, which is twice the column."""
        product = torch.fft.rfft(a, 2 * n) * torch.fft.rfft(b, 2 * n)
        return torch.fft.irfft(product.sum((0, 1)))

    views, opposite = (smooth(x[:, None], 2)[:, 0] for x in (views, opposite))
    views, opposite = (x - x.mean() for x in (views, opposite))
    ones = torch.ones_like(views)
    energy = overlap(views.square(), ones) + overlap(ones, opposite.square())
    total = overlap(views, ones) + overlap(ones, opposite)
    spread = energy - total.square() / (2 * overlap(ones, ones).clamp(min=1))
    first = n // 4
    cost = ((energy - 2 * overlap(views, opposite)) / spread)[first : 2 * n - first].nan_to_num(9)
    best = int(cost[1:-1].argmin()) + 1
    before, at, after = cost[best - 1 : best + 2].tolist()
    if at > _MAX_MIRROR_ERROR and views.shape[1] > 4:
        raise InputError(
            "Views that should be opposite are not each other's mirror image. Check the arc or the "
            "angles; if they are right, give center=."
        )
    vertex = (before - after) / (2 * (before - 2 * at + after) + 1e-30)  # of their parabola
    return round((first + best + vertex) / 2, 3)
